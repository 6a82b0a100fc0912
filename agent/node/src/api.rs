//! Bottlerocket's API, over HTTP on its Unix socket.
//!
//! The server echoes rejected values, so no reply's body ever goes into an error.

use crate::host::Host;
use crate::net::read_body;
use hybrid_core::bottlerocket::host::{Generator, Os, Strength};
use hybrid_core::bottlerocket::path::{API_SOCKET, pending_file};
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::secret::Secret;
use hybrid_engine::os_update::{BETWEEN_LOOKS, UpdateApi};
use hybrid_engine::transaction::{self, Transaction};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::{error::Error, time::Duration};

const UNREADABLE: &str = "the reply is cut short or unreadable";

/// Far more than all of a host's settings, whose largest part is 2 MiB of user-data.
const LARGEST_REPLY: usize = 16 << 20;

/// An agent that starts drops its abandoned transactions, and must not take its guard's for those.
pub const OF_AGENT: &str = "hybrid-agent-";
pub const OF_GUARD: &str = "hybrid-guard-";

#[derive(Clone)]
pub struct Api {
    client: Client,
    /// Starts the name of each transaction.
    prefix: &'static str,
}

impl Api {
    pub fn new(host: &Host, deadline: Duration, prefix: &'static str) -> reqwest::Result<Self> {
        let client = Client::builder()
            .unix_socket(host.outside_path(API_SOCKET))
            .tls_certs_only([])
            .no_proxy()
            // A new connection for each call finds a restarted server's new socket.
            .pool_max_idle_per_host(0)
            .timeout(deadline)
            .build()?;
        Ok(Self { client, prefix })
    }

    pub async fn os(&self) -> Result<Os, Finding> {
        self.get("/os").await
    }

    /// `None` from an API that lacks the route.
    pub async fn generators(&self) -> Result<Option<BTreeMap<String, Generator>>, Finding> {
        match self
            .get::<BTreeMap<String, Value>>("/v2/metadata/setting-generators")
            .await
        {
            Err(why) if why.is(Code::ApiUnreachable) => Err(why),
            listed => Ok(listed.ok().and_then(|listed| {
                let read = |(key, generator): (String, Value)| {
                    Some((
                        key.strip_prefix("settings.")?.into(),
                        serde_json::from_value(generator).ok()?,
                    ))
                };
                listed.into_iter().map(read).collect()
            })),
        }
    }

    pub async fn settings(&self) -> Result<Settings, Finding> {
        self.get("/settings").await.map(Settings::from_nested)
    }

    /// Gives a warning if a secret had to be logged.
    pub async fn commit(
        &self,
        host: &Host,
        changes: &Settings,
        strength: Strength,
    ) -> Result<Option<Finding>, Finding> {
        let mut transaction = Open {
            api: self,
            host,
            strength,
            // A request that timed out may still arrive, and must not join a later transaction.
            name: format!("{}{:016x}", self.prefix, fastrand::u64(..)),
            what: format!("a change to {}", Vec::from_iter(changes.keys()).join(", ")),
        };
        transaction::commit(&mut transaction, changes, fastrand::u64(..)).await
    }

    /// Always with a key: with none, the applier restarts every service and host container.
    pub async fn reapply(&self, keys: &[impl AsRef<str>]) -> Result<(), Finding> {
        let keys = Vec::from_iter(keys.iter().map(|key| format!("settings.{}", key.as_ref())));
        let request = self.request(Method::POST, "/tx/apply");
        let request = request.query(&[("keys", keys.join(","))]);
        send(request, "a repeated apply").await.map(drop)
    }

    pub async fn reboot(&self) -> Result<(), Finding> {
        send(self.request(Method::POST, "/actions/reboot"), "a reboot")
            .await
            .map(drop)
    }

    pub async fn drop_own_transactions(&self) -> Result<(), Finding> {
        let names: Vec<String> = self.get("/tx/list").await?;
        for name in names.iter().filter(|n| n.starts_with(self.prefix)) {
            let request = self.request(Method::DELETE, "/tx").query(&[("tx", name)]);
            send(request, "DELETE /tx").await?;
        }
        Ok(())
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client
            .request(method, format!("http://localhost{path}"))
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Finding> {
        read_json(self.request(Method::GET, path), &format!("GET {path}")).await
    }
}

impl UpdateApi for Api {
    async fn status(&mut self) -> Result<(u16, Vec<u8>), Finding> {
        let response = self
            .request(Method::GET, "/updates/status")
            .send()
            .await
            .map_err(|error| unreachable(&error))?;
        let code = response.status().as_u16();
        let body = read_body(response, LARGEST_REPLY)
            .await
            .map_err(|error| unreachable(&error))?;
        Ok((code, body.unwrap_or_default()))
    }

    async fn post(&mut self, name: &str) -> Result<u16, Finding> {
        let response = self
            .request(Method::POST, &format!("/actions/{name}"))
            .send()
            .await;
        Ok(response
            .map_err(|error| unreachable(&error))?
            .status()
            .as_u16())
    }

    async fn pause(&mut self) {
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
}

/// A transaction that is under way.
struct Open<'a> {
    api: &'a Api,
    host: &'a Host,
    strength: Strength,
    name: String,
    /// For errors.
    what: String,
}

impl Open<'_> {
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.api.request(method, path).query(&[("tx", &self.name)])
    }
}

impl Transaction for Open<'_> {
    async fn patch(&mut self, changes: &Settings) -> Result<(), Finding> {
        let mut request = self.request(Method::PATCH, "/settings");
        if self.strength == Strength::Weak {
            request = request.query(&[("strength", "weak")]);
        }
        send(request.json(changes.to_nested().expose()), &self.what).await?;
        Ok(())
    }

    async fn pending(&mut self) -> Result<Settings, Finding> {
        let nested = read_json(self.request(Method::GET, "/tx"), &self.what).await;
        nested.map(Settings::from_nested)
    }

    fn read_file(&mut self, key: &str) -> io::Result<Vec<u8>> {
        let file = self.host.open_existing(&pending_file(&self.name, key))?;
        let mut content = Vec::new();
        file.take(LARGEST_REPLY as u64).read_to_end(&mut content)?;
        Ok(content)
    }

    fn overwrite_file(&mut self, key: &str, content: &Secret) -> io::Result<()> {
        let path = pending_file(&self.name, key);
        self.host
            .overwrite_in_place(&path, content.expose().as_bytes())
    }

    async fn commit_and_apply(&mut self) -> Result<(), Finding> {
        send(
            self.request(Method::POST, "/tx/commit_and_apply"),
            &self.what,
        )
        .await?;
        Ok(())
    }

    async fn discard(&mut self) {
        // What is left is dropped later, with the other abandoned transactions.
        let _ = send(self.request(Method::DELETE, "/tx"), &self.what).await;
    }
}

async fn read_json<T: DeserializeOwned>(request: RequestBuilder, what: &str) -> Result<T, Finding> {
    let body = read_body(send(request, what).await?, LARGEST_REPLY)
        .await
        .map_err(|error| unreachable(&error))?;
    let body = body.ok_or_else(|| {
        let cause = format!("the API's answer to {what} is past the limit of 16 MiB");
        Code::Limit.at(
            API_SOCKET,
            cause,
            "make the host's largest settings smaller",
        )
    })?;
    serde_json::from_slice(&body).map_err(|_| not_answering(UNREADABLE))
}

async fn send(request: RequestBuilder, what: &str) -> Result<Response, Finding> {
    let response = request.send().await.map_err(|error| unreachable(&error))?;
    if response.status().is_success() {
        return Ok(response);
    }
    // A server that is starved of processor time says this.
    if response.status() == StatusCode::REQUEST_TIMEOUT {
        return Err(not_answering("it is too busy"));
    }
    Err(Code::ApiRefused.at(
        API_SOCKET,
        format!(
            "Bottlerocket's API answered {} to {what}",
            response.status()
        ),
        "the agent tries again; if this lasts, check that this OS version takes these settings",
    ))
}

fn unreachable(error: &reqwest::Error) -> Finding {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let why = match causes
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .last()
    {
        _ if error.is_timeout() => "no answer in time".into(),
        Some(cause) => cause.to_string(),
        None => UNREADABLE.into(),
    };
    not_answering(&why)
}

fn not_answering(why: &str) -> Finding {
    let cause = format!("Bottlerocket's API is not answering ({why})");
    let remedy = "the agent keeps trying; if this lasts, reboot the node";
    Code::ApiUnreachable.at(API_SOCKET, cause, remedy)
}
