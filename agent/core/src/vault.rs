//! What is sent to Vault, and what its answers mean.

use crate::aws::plain_words;
use crate::bottlerocket::settings::items;
use crate::finding::{Code, Finding};
use crate::http::{CallError, JSON, Reply, Request};
use crate::names::is_vault_token;
use crate::pki::{MOST_SKEW, NewKey, Pair};
use crate::secret::{Secret, fingerprint};
use jiff::Timestamp;
use serde_json::{Value, json};

/// A Vault server, and the paths at which it serves nodes.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Vault {
    /// With no `/` at its end.
    pub url: String,
    /// In PEM. Without it, the server is trusted as any other is.
    pub authorities: Option<String>,
    pub namespace: Option<String>,
    pub auth_mount: String,
    pub role: String,
    /// Signs the certificate that AWS sees.
    pub sign_path: String,
    /// Signs the longer-lived one with which a node logs in to renew.
    pub login_sign_path: String,
}

impl Vault {
    /// By their keys under `vault`.
    pub fn paths(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let always = [
            ("authMount", &self.auth_mount),
            ("role", &self.role),
            ("signPath", &self.sign_path),
            ("loginSignPath", &self.login_sign_path),
        ];
        let namespace = self.namespace.iter().map(|name| ("namespace", name));
        always
            .into_iter()
            .chain(namespace)
            .map(|(key, text)| (key, &**text))
    }

    pub fn at(url: String) -> Self {
        Self {
            url,
            authorities: None,
            namespace: None,
            auth_mount: "hybrid".into(),
            role: "node".into(),
            sign_path: "pki/sign/node".into(),
            login_sign_path: "login/sign/node".into(),
        }
    }

    /// Differs whenever a renewal might go another way.
    pub fn fingerprint(&self) -> String {
        fingerprint(json!([self.url, self.authorities, Vec::from_iter(self.paths())]).to_string())
    }

    pub fn failure(&self, cause: impl Into<String>, remedy: &str) -> Finding {
        Code::RenewalFailing.at(format!("the CA at {}", self.url), cause, remedy)
    }

    pub fn enrolling(&self) -> Finding {
        let cause = "the agent is getting a certificate from it, and will prove that with AWS";
        Code::Enrolling.at(
            format!("the CA at {}", self.url),
            cause,
            "wait a few seconds, and run `hybrid-agent doctor` if this lasts",
        )
    }

    pub fn post(&self, path: &str, token: Option<&Secret>, body: &Value) -> Request {
        let mut request = Request::post(format!("{}/v1/{path}", self.url), JSON, body);
        request.authorities = self.authorities.clone();
        if let Some(token) = token {
            request = request.header("x-vault-token", token.expose());
        }
        if let Some(name) = &self.namespace {
            request = request.header("x-vault-namespace", name);
        }
        request
    }

    /// It spends no token. A standby passes requests on, and so counts as well.
    pub fn health(&self) -> Request {
        let url = format!(
            "{}/v1/sys/health?standbyok=true&perfstandbyok=true",
            self.url
        );
        Request {
            authorities: self.authorities.clone(),
            ..Request::get(url)
        }
    }

    pub fn log_in(&self, login: &Pair) -> Request {
        let request = self.post(
            &format!("auth/{}/login", self.auth_mount),
            None,
            &json!({"name": self.role}),
        );
        Request {
            identity: Some(login.pem()),
            ..request
        }
    }

    /// `more` has any further parameters.
    pub fn sign(&self, path: &str, token: &Secret, key: &NewKey, mut more: Value) -> Request {
        more["csr"] = key.request.as_str().into();
        self.post(path, Some(token), &more)
    }

    pub fn read_health(&self, reply: &Reply, now: Timestamp) -> Result<(), CallError> {
        let (json, busy) = (reply.json(), |cause, remedy| {
            Err(CallError::Busy(self.failure(cause, remedy)))
        });
        if json["initialized"] == false {
            return busy(
                "it is not initialised",
                "initialise it, or correct its address",
            );
        } else if json["sealed"] == true {
            return busy("it is sealed", "unseal it");
        } else if reply.status != 200 || json["sealed"] != false {
            return Err(self.unusable(reply, "a check of its health"));
        }
        if reply
            .date
            .is_some_and(|date| date.duration_since(now).abs() > MOST_SKEW)
        {
            return busy(
                "its clock and this machine's are over 5 minutes apart",
                "correct the one that is wrong, which on a node follows settings.ntp.time-servers",
            );
        }
        Ok(())
    }

    /// The token in the answer to `what`.
    pub fn read_token(&self, reply: &Reply, what: &str) -> Result<Secret, CallError> {
        let json = reply.json();
        let token = json["auth"]["client_token"]
            .as_str()
            .filter(|token| reply.status == 200 && is_vault_token(token));
        token
            .map(|token| Secret::new(token.into()))
            .ok_or_else(|| self.unusable(reply, what))
    }

    pub fn read_certificate(
        &self,
        reply: &Reply,
        key: &NewKey,
        now: Timestamp,
    ) -> Result<Pair, CallError> {
        let json = reply.json();
        let leaf = json["data"]["certificate"]
            .as_str()
            .filter(|_| reply.status == 200);
        let leaf = leaf.ok_or_else(|| self.unusable(reply, "a request for a certificate"))?;
        let chain = items(&json["data"]["ca_chain"]).filter_map(Value::as_str);
        key.certified_by(
            &Vec::from_iter([leaf].into_iter().chain(chain)).join("\n"),
            now,
        )
        .map_err(|why| {
            CallError::Refused(self.failure(
                format!("the certificate that it gives is of no use: {why}"),
                "correct its role, and run `hybridctl pki verify`",
            ))
        })
    }

    fn unusable(&self, reply: &Reply, what: &str) -> CallError {
        let json = reply.json();
        let errors = Vec::from_iter(items(&json["errors"]).filter_map(Value::as_str));
        // Vault may quote a request, so only plain words are kept.
        let words = plain_words(&errors.join(" ").replace('\n', " "))
            .replace("errors occurred: ", "")
            .replace("error occurred: ", "");
        let said = if words.is_empty() {
            words
        } else {
            format!(" ({words})")
        };
        let cause = format!("it answers {}{said} to {what}", reply.status);
        match reply.status {
            408 | 412 | 429 | 500.. => CallError::Busy(self.failure(cause, "read its log, while a node tries again by itself")),
            400.. if json["errors"].is_array() => CallError::Refused(self.failure(
                cause,
                "run `hybridctl pki verify`, and check that the node's entity is not disabled and that the CA outlasts a new certificate",
            )),
            _ => CallError::Garbled(self.failure(cause, "check its address, and that any load balancer passes TLS through")),
        }
    }
}

/// Whether Vault gives this answer before it counts a token's use.
pub fn precedes_the_token(reply: &Reply) -> bool {
    let says_it_has_no_leader = |error: &str| error.contains("local node not active");
    match reply.status {
        // A standby's redirect, a standby that lags, a quota, and the seal.
        307 | 412 | 429 | 503 => true,
        500 => items(&reply.json()["errors"])
            .filter_map(Value::as_str)
            .any(says_it_has_no_leader),
        _ => false,
    }
}
