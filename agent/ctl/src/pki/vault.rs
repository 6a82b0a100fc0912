//! The operator's way to Vault.

use anyhow::{Context, anyhow};
use hybrid_core::finding::Code;
use hybrid_core::http::{CallError, Reply, Request};
use hybrid_core::names::made_of;
use hybrid_core::secret::Secret;
use hybrid_core::tls;
use hybrid_core::vault::Vault;
use jiff::SignedDuration;
use reqwest::{Client, redirect};
use serde_json::json;
use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(15);
const LARGEST_REPLY: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Minting {
    /// Vault's token role for enrollment
    #[arg(long, value_name = "NAME", default_value = "enroll", value_parser = role)]
    token_role: String,
}

fn role(text: &str) -> Result<String, &'static str> {
    made_of(text, "_-", 1..=255)
        .then(|| text.into())
        .ok_or("give letters, digits, `-` and `_`")
}

/// Whoever holds `VAULT_TOKEN`.
pub struct Operator<'a> {
    token: Secret,
    role: &'a str,
}

impl Minting {
    pub fn operator(&self) -> anyhow::Result<Operator<'_>> {
        let token = std::env::var("VAULT_TOKEN")
            .unwrap_or_default()
            .trim()
            .to_owned();
        if !hybrid_core::names::is_vault_token(&token) {
            let remedy = "run `export VAULT_TOKEN=$(vault print token)`";
            return Err(Code::UnresolvedSecret
                .at(
                    "VAULT_TOKEN",
                    "this variable is unset, or holds no Vault token",
                    remedy,
                )
                .into());
        }
        Ok(Operator {
            token: Secret::new(token),
            role: &self.token_role,
        })
    }
}

impl Operator<'_> {
    /// Gives a token that only `node` can enroll with, and the life that Vault has granted it.
    pub async fn mint(
        &self,
        vault: &Vault,
        node: &str,
        life: SignedDuration,
    ) -> anyhow::Result<(Secret, SignedDuration)> {
        let path = format!("auth/token/create/{}", self.role);
        let asked =
            json!({"entity_alias": node, "num_uses": 1, "ttl": format!("{}s", life.as_secs())});
        let reply = send(&vault.post(&path, Some(&self.token), &asked)).await?;
        let token = vault.read_token(&reply, "a request for a token").map_err(|why| match why {
            CallError::Refused(why) => anyhow!("{}; check that the token role {} exists, and that VAULT_TOKEN may update {path}", why.problem(), self.role),
            other => told(other),
        })?;
        let granted = reply.json()["auth"]["lease_duration"].as_i64();
        Ok((
            token,
            granted.map_or(life, SignedDuration::from_secs).min(life),
        ))
    }
}

pub fn told(error: CallError) -> anyhow::Error {
    let why = error.finding();
    anyhow!("{}; {}", why.problem(), why.remedy)
}

pub async fn send(request: &Request) -> anyhow::Result<Reply> {
    let sent = async {
        let trust = crate::tls::trust(request.authorities.as_deref().map(str::as_bytes));
        let identity = request
            .identity
            .as_ref()
            .and_then(|pem| tls::identity(pem.expose().as_bytes()));
        let client = Client::builder()
            .timeout(DEADLINE)
            // A redirect would carry the token to another host.
            .redirect(redirect::Policy::none())
            .tls_backend_preconfigured(tls::client_config(trust, identity));
        let method = request.method.parse().unwrap_or_default();
        let mut outgoing = client
            .build()?
            .request(method, &request.url)
            .body(request.body.clone());
        for (name, value) in request.headers.expose() {
            outgoing = outgoing.header(name, value);
        }
        let (mut response, mut body) = (outgoing.send().await?, Vec::new());
        while let Some(chunk) = response
            .chunk()
            .await?
            .filter(|_| body.len() < LARGEST_REPLY)
        {
            body.extend_from_slice(&chunk);
        }
        let date = response
            .headers()
            .get("date")
            .and_then(|date| hybrid_core::http::date(date.as_bytes()));
        reqwest::Result::Ok(Reply {
            status: response.status().as_u16(),
            date,
            body: Secret::new(String::from_utf8_lossy(&body).into()),
            error_type: None,
        })
    };
    sent.await.context(
        "Vault cannot be reached; check `url` and `caFile` under `enroll`, and any HTTPS_PROXY",
    )
}
