//! Where AWS's services are, and what their refusals mean.

pub mod profile;
pub mod session;

use crate::finding::{Code, Finding};
use crate::secret::Secret;
use jiff::Timestamp;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Eks,
    RolesAnywhere,
    Ssm,
    Sts,
}

impl Service {
    pub fn name(self) -> &'static str {
        match self {
            Service::Eks => "eks",
            Service::RolesAnywhere => "rolesanywhere",
            Service::Ssm => "ssm",
            Service::Sts => "sts",
        }
    }

    pub fn default_url(self, region: &str) -> String {
        let domains = [
            ("cn-", "amazonaws.com.cn"),
            ("eusc-", "amazonaws.eu"),
            ("us-iso-", "c2s.ic.gov"),
            ("us-isob-", "sc2s.sgov.gov"),
            ("us-isof-", "csp.hci.ic.gov"),
            ("eu-isoe-", "cloud.adc-e.uk"),
        ];
        let partition = domains
            .iter()
            .find(|(prefix, _)| region.starts_with(prefix));
        let domain = partition.map_or("amazonaws.com", |(_, domain)| domain);
        format!("https://{}.{region}.{domain}", self.name())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: &'static str,
    pub url: String,
    pub headers: Secret<Vec<(String, String)>>,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub status: u16,
    /// The `X-Amzn-ErrorType` header.
    pub error_type: Option<String>,
    pub date: Option<Timestamp>,
    pub body: Secret,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(self.body.expose()).unwrap_or_default()
    }

    /// The text of an element of STS's XML.
    pub fn element(&self, name: &str) -> Option<&str> {
        let (_, rest) = self.body.expose().split_once(&format!("<{name}>"))?;
        rest.split('<').next()
    }

    fn field(&self, json_names: [&str; 2], element: &str) -> String {
        let json = self.json();
        let text = json_names.iter().find_map(|name| json[name].as_str());
        text.or(self.element(element)).unwrap_or_default().into()
    }

    pub fn error_code(&self) -> String {
        let given = self
            .error_type
            .clone()
            .unwrap_or_else(|| self.field(["code", "__type"], "Code"));
        let name = given
            .split(':')
            .next()
            .and_then(|name| name.rsplit('#').next());
        let is_name =
            |name: &&str| name.len() < 50 && name.chars().all(|c| c.is_ascii_alphabetic());
        name.filter(is_name).unwrap_or_default().into()
    }

    /// Worth another try at once.
    pub fn is_busy(&self) -> bool {
        self.status == 429
            || self.status >= 500
            || (self.status == 400 && self.error_code().contains("Throttl"))
    }

    pub fn accepted(self, service: Service) -> Result<Self, Finding> {
        if (200..300).contains(&self.status) {
            return Ok(self);
        }
        let (kind, message) = (
            self.error_code(),
            plain_words(&self.field(["message", "Message"], "Message")),
        );
        let says = |text: &str| message.contains(text);
        let (code, remedy) = if self.is_busy() {
            (
                Code::AwsBusy,
                "the agent tries again; if this lasts, check the account's quota",
            )
        } else if says("Untrusted signing certificate") {
            (
                Code::CertificateUntrusted,
                "put every intermediate CA after the certificate, and check that the trust anchor holds its root",
            )
        } else if says("Untrusted certificate") {
            (
                Code::CertificateUntrusted,
                "issue it with basicConstraints=CA:FALSE and keyUsage=digitalSignature, and check that it is not revoked",
            )
        } else if says("Signature expired") || says("not yet current") || kind == "RequestExpired" {
            (
                Code::ClockSkew,
                "set settings.ntp.time-servers to servers that the node can reach",
            )
        } else if kind.starts_with("ExpiredToken") {
            (
                Code::CredentialsExpired,
                "check the clock, and that the node's provider can be reached",
            )
        } else if service == Service::RolesAnywhere {
            (
                Code::AwsRefused,
                "check the three ARNs, that the profile accepts a role session name, and that the role's trust policy allows this CN and session name",
            )
        } else {
            (
                Code::AwsRefused,
                "check the region and names, and that the node's role allows this call",
            )
        };
        let cause = format!("AWS answered {} {kind} ({message})", self.status);
        Err(code.at(service.name(), cause, remedy))
    }
}

/// A refused signature comes back with the whole request, session token included. So only words
/// and ARNs are kept, which also keeps the times out of a message that repeats.
pub fn plain_words(message: &str) -> String {
    let is_plain = |word: &&str| {
        let letters = word.trim_end_matches(['.', ',', ':']);
        let is_word = |part: &str| part.len() < 28 && part.chars().all(|c| c.is_ascii_alphabetic());
        (letters.split(':').all(is_word) && letters.contains(char::is_lowercase))
            || word.starts_with("arn:aws")
    };
    let words = message
        .lines()
        .next()
        .unwrap_or_default()
        .split_whitespace();
    words
        .filter(is_plain)
        .take(30)
        .collect::<Vec<_>>()
        .join(" ")
}
