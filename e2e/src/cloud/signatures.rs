//! Signature Version 4, from the verifier's side.

use super::{Cloud, Session};
use crate::http::Request;
use crate::sha256;
use aws_lc_rs::hmac;
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::collections::BTreeMap;

/// The keys of the person who runs `hybridctl` or the EC2 suite.
pub const OPERATOR: (&str, &str) = ("FAKEOPERATORKEYID", "fake/s3cr3tmarker+operator");

/// What a request says of its own signature.
pub struct Claim {
    pub algorithm: String,
    pub key_id: String,
    pub scope: String,
    pub signed_headers: Vec<String>,
    pub signature: Vec<u8>,
    pub string_to_sign: String,
    date: String,
    token: String,
    presigned: bool,
}

fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'_')
        .remove(b'.')
        .remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Claim {
    pub fn of(request: &Request) -> Option<Self> {
        let mut query = request.query();
        let presigned = query.contains_key("X-Amz-Signature");
        let mut fields: BTreeMap<String, String> = query
            .iter()
            .map(|(k, v)| (k.replace("X-Amz-", ""), v.clone()))
            .collect();
        query.remove("X-Amz-Signature");
        if !presigned {
            let (algorithm, rest) = request.header("authorization").split_once(' ')?;
            let parts = rest
                .split(',')
                .filter_map(|part| part.trim().split_once('='));
            let headers = [
                ("Algorithm", algorithm),
                ("Date", request.header("x-amz-date")),
                ("Security-Token", request.header("x-amz-security-token")),
            ];
            fields = parts
                .chain(headers)
                .map(|(k, v)| (k.into(), v.into()))
                .collect();
        }
        let (key_id, scope) = fields.get("Credential")?.split_once('/')?;
        let (algorithm, date, names) = (
            fields.get("Algorithm")?,
            fields.get("Date")?,
            fields.get("SignedHeaders")?,
        );
        let query: Vec<String> = query
            .iter()
            .map(|(k, v)| format!("{}={}", escape(k), escape(v)))
            .collect();
        let headers: String = names
            .split(';')
            .map(|name| format!("{name}:{}\n", request.header(name)))
            .collect();
        let canonical = [
            &request.method,
            request.path(),
            &query.join("&"),
            &headers,
            names,
            &sha256(&request.body),
        ]
        .join("\n");
        Some(Self {
            algorithm: algorithm.clone(),
            key_id: key_id.into(),
            scope: scope.into(),
            signed_headers: names.split(';').map(Into::into).collect(),
            signature: hex::decode(fields.get("Signature")?).ok()?,
            string_to_sign: format!("{algorithm}\n{date}\n{scope}\n{}", sha256(canonical)),
            date: date.clone(),
            token: fields.get("Security-Token").cloned().unwrap_or_default(),
            presigned,
        })
    }

    pub fn check_time(&self, now: Timestamp) -> Result<(), String> {
        let signed =
            DateTime::strptime("%Y%m%dT%H%M%SZ", &self.date).map_err(|_| "Malformed date")?;
        let age = now.duration_since(TimeZone::UTC.to_timestamp(signed).unwrap());
        if age > SignedDuration::from_mins(if self.presigned { 15 } else { 5 }) {
            return Err(format!(
                "Signature expired: {} is now earlier than {now}",
                self.date
            ));
        } else if age < SignedDuration::from_mins(-5) {
            return Err(format!(
                "Signature not yet current: {} is still later than {now}",
                self.date
            ));
        }
        Ok(())
    }

    fn is_signed_with(&self, secret: &str) -> bool {
        let step = |key: Vec<u8>, part: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes())
                .as_ref()
                .to_vec()
        };
        self.scope
            .split('/')
            .chain([&*self.string_to_sign])
            .fold(format!("AWS4{secret}").into(), step)
            == self.signature
    }
}

impl Cloud {
    /// The node's session that signed, or `None` for the operator. An error has its type and message.
    pub fn signer(
        &self,
        request: &Request,
        service: &str,
    ) -> Result<Option<&Session>, (&'static str, String)> {
        let claim = Claim::of(request).ok_or(("MissingAuthenticationToken", String::new()))?;
        let is_its =
            |session: &&Session| session.key_id == claim.key_id && session.token == claim.token;
        let session = self.sessions.iter().rev().find(is_its);
        let secret = session
            .map(|session| &*session.secret)
            .or((claim.key_id == OPERATOR.0).then_some(OPERATOR.1));
        let secret = secret.ok_or((
            "InvalidClientTokenId",
            "The security token is invalid".into(),
        ))?;
        claim
            .check_time(self.now())
            .map_err(|why| ("InvalidSignatureException", why))?;
        if !claim.is_signed_with(secret)
            || !claim.scope.ends_with(&format!("/{service}/aws4_request"))
        {
            return Err((
                "InvalidSignatureException",
                format!("The signature does not match {:?}", request.headers),
            ));
        }
        match session {
            Some(session) if session.expires_at <= self.now() => Err((
                "ExpiredTokenException",
                "The security token is expired".into(),
            )),
            session => Ok(session),
        }
    }
}
