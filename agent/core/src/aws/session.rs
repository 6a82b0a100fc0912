//! Roles Anywhere's `CreateSession`, which no AWS SDK offers.

use super::Service;
use crate::aws_profile::{Issued, Keys};
use crate::finding::{Code, Finding};
use crate::http::{Reply, Request};
use crate::pki::Pair;
use crate::secret::{Secret, fingerprint};
use crate::text::{redacted, to_base64};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use std::collections::BTreeMap;
use url::{Position, Url};

/// A signature wants all but RFC 3986's unreserved characters encoded.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

const FINGERPRINT_PREFIX: &str = "request-";

#[derive(Clone, Debug, PartialEq)]
pub struct SessionRequest {
    pub pair: Pair,
    pub region: String,
    /// The helper's `--endpoint`.
    pub endpoint: Option<String>,
    pub trust_anchor_arn: String,
    pub profile_arn: String,
    pub role_arn: String,
    pub session_name: Option<String>,
    pub duration_seconds: u32,
}

pub struct Signed {
    pub request: Request,
    pub string_to_sign: String,
}

fn failed(cause: &str, remedy: &str) -> Finding {
    Code::AwsRefused.at(Service::RolesAnywhere, cause, remedy)
}

impl SessionRequest {
    /// Differs whenever the session would. Nodes store it, so what goes into it must never change.
    pub fn fingerprint(&self) -> String {
        // The certificate stands for its key.
        let certificates = [&self.pair.leaf].into_iter().chain(&self.pair.chain);
        let fields = json!([
            Vec::from_iter(certificates.map(|certificate| fingerprint(&certificate.der))),
            self.region,
            self.endpoint,
            self.trust_anchor_arn,
            self.profile_arn,
            self.role_arn,
            self.session_name,
            self.duration_seconds,
        ]);
        format!("{FINGERPRINT_PREFIX}{}", fingerprint(fields.to_string()))
    }

    /// Whether this fingerprint is one of release 0.3.0 or earlier, which cannot be made again.
    pub fn is_earlier_fingerprint(stored: &str) -> bool {
        !stored.starts_with(FINGERPRINT_PREFIX)
    }

    /// Whether the session in the reply has the name by which the cluster must know the node.
    pub fn check_name(&self, reply: &Reply) -> Result<(), Finding> {
        let json = reply.json();
        let arn = json["credentialSet"][0]["assumedRoleUser"]["arn"].as_str();
        match arn
            .and_then(|arn| arn.rsplit('/').next())
            .zip(self.session_name.as_deref())
        {
            Some((given, asked)) if given != asked => Err(failed(
                &format!("it names the session {}, and not {asked}", redacted(given)),
                "let the profile accept a role session name",
            )),
            _ => Ok(()),
        }
    }

    fn url(&self, endpoint: &str) -> Result<Url, Finding> {
        let arns = [
            ("profileArn", &self.profile_arn),
            ("roleArn", &self.role_arn),
            ("trustAnchorArn", &self.trust_anchor_arn),
        ];
        let query =
            arns.map(|(name, arn)| format!("{name}={}", utf8_percent_encode(arn, RESERVED)));
        let url = format!(
            "{}/sessions?{}",
            endpoint.trim_end_matches('/'),
            query.join("&")
        );
        let remedy = "correct the helper's --endpoint";
        Url::parse(&url).map_err(|_| failed("its endpoint is not a URL", remedy))
    }

    /// `headers` are further ones to send and sign, with names in lower case.
    pub fn sign(
        &self,
        endpoint: &str,
        now: Timestamp,
        mut headers: BTreeMap<String, String>,
    ) -> Result<Signed, Finding> {
        let url = self.url(endpoint)?;
        let mut body = json!({"durationSeconds": self.duration_seconds});
        if let Some(name) = &self.session_name {
            body["roleSessionName"] = name.as_str().into();
        }
        let (body, date) = (body.to_string(), now.strftime("%Y%m%dT%H%M%SZ").to_string());
        let chain = Vec::from_iter(self.pair.chain.iter().map(|ca| to_base64(&ca.der)));
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let ours = [
            ("content-type", "application/json".into()),
            ("host", host.into()),
            ("x-amz-date", date.clone()),
            ("x-amz-x509", to_base64(&self.pair.leaf.der)),
            ("x-amz-x509-chain", chain.join(",")),
        ];
        let given = ours.into_iter().filter(|(_, value)| !value.is_empty());
        headers.extend(given.map(|(name, value)| (name.into(), value)));
        let line = |(name, value)| format!("{name}:{value}\n");
        let lines = String::from_iter(headers.iter().map(line));
        let names = headers.keys().cloned().collect::<Vec<_>>().join(";");
        let (path, query) = (url.path(), url.query().unwrap_or_default());
        let canonical = format!(
            "POST\n{path}\n{query}\n{lines}\n{names}\n{}",
            fingerprint(&body)
        );
        let (key, serial) = (&self.pair.key, &self.pair.leaf.serial);
        let algorithm = format!(
            "AWS4-X509-{}-SHA256",
            if key.is_rsa() { "RSA" } else { "ECDSA" }
        );
        let scope = format!("{date:.8}/{}/rolesanywhere/aws4_request", self.region);
        let string_to_sign = format!("{algorithm}\n{date}\n{scope}\n{}", fingerprint(canonical));
        let signature = key.sign_sha256(string_to_sign.as_bytes()).map(hex::encode);
        let signature =
            signature.ok_or_else(|| failed("the key cannot sign", "supply another pair"))?;
        let credential = format!("Credential={serial}/{scope}, SignedHeaders={names}");
        let authorization = format!("{algorithm} {credential}, Signature={signature}");
        headers.insert("authorization".into(), authorization);
        let request = Request {
            method: "POST",
            url: url.into(),
            headers: Secret::new(headers.into_iter().collect()),
            body,
            ..Request::default()
        };
        Ok(Signed {
            request,
            string_to_sign,
        })
    }
}

pub fn read_reply(reply: Reply, now: Timestamp) -> Result<Issued, Finding> {
    let json = reply.accepted(Service::RolesAnywhere)?.json();
    let field = |name| {
        json["credentialSet"][0]["credentials"][name]
            .as_str()
            .unwrap_or_default()
    };
    let keys = Keys::new(
        field("accessKeyId"),
        field("secretAccessKey"),
        field("sessionToken"),
    );
    let expires_at = field("expiration").parse().ok().filter(|at| *at > now);
    let issued = keys.zip(expires_at).map(|(keys, expires_at)| Issued {
        keys,
        retrieved_at: now,
        expires_at,
    });
    issued.ok_or_else(|| {
        failed(
            "its answer holds no unexpired credentials",
            "check the clock, and any proxy in between",
        )
    })
}
