//! Where AWS's services are, and what their refusals mean.

pub mod session;

use crate::bottlerocket::settings::{CONFIG, Settings};
use crate::finding::{Code, Finding};
use crate::http::Reply;

#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Service {
    Eks,
    RolesAnywhere,
    Ssm,
    Sts,
}

impl Service {
    /// Known only for SSM and Roles Anywhere.
    pub fn has_fips_in(self, region: &str) -> bool {
        region.starts_with("us-") || (self == Self::Ssm && region.starts_with("ca-"))
    }
}

/// The start of a partition's region names, its domain, and its domain for IPv4 and IPv6 together.
const PARTITIONS: [(&str, &str, &str); 6] = [
    ("cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    ("eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
    ("us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
    ("us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
    ("eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
];

/// The kind of endpoint that the host's `aws.config` asks for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Endpoints {
    pub fips: bool,
    dual_stack: bool,
}

impl Endpoints {
    pub fn of(live: &Settings) -> Self {
        let config = live.decoded(CONFIG);
        let is_on = |name| {
            crate::aws_profile::get(config.expose(), name)
                .is_some_and(|value| value.eq_ignore_ascii_case("true"))
        };
        Self {
            fips: is_on("use_fips_endpoint"),
            dual_stack: is_on("use_dualstack_endpoint"),
        }
    }

    pub fn url(self, service: Service, region: &str) -> String {
        let partition = PARTITIONS
            .into_iter()
            .find(|(start, ..)| region.starts_with(start));
        let (_, domain, dual_stack) = partition.unwrap_or(("", "amazonaws.com", "api.aws"));
        let is_gov_cloud = region.starts_with("us-gov-");
        match (self.fips, self.dual_stack, service) {
            (false, false, _) => format!("https://{service}.{region}.{domain}"),
            (false, true, _) => format!("https://{service}.{region}.{dual_stack}"),
            (true, true, _) => format!("https://{service}-fips.{region}.{dual_stack}"),
            // In GovCloud these services' usual endpoints are the FIPS ones.
            (true, false, Service::Eks | Service::Ssm | Service::Sts) if is_gov_cloud => {
                format!("https://{service}.{region}.{domain}")
            }
            (true, false, Service::Eks) if partition.is_none() => {
                format!("https://fips.{service}.{region}.{domain}")
            }
            (true, false, _) => format!("https://{service}-fips.{region}.{domain}"),
        }
    }
}

impl Reply {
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

    /// Whether this is an error in one of AWS's own forms.
    pub fn is_refusal(&self) -> bool {
        (400..500).contains(&self.status)
            && !(self.error_code().is_empty() && self.message().is_empty())
    }

    fn message(&self) -> String {
        plain_words(&self.field(["message", "Message"], "Message"))
    }

    pub fn accepted(self, service: Service) -> Result<Self, Finding> {
        if (200..300).contains(&self.status) {
            return Ok(self);
        }
        let (kind, message) = (self.error_code(), self.message());
        // Roles Anywhere gives one error type for every cause, so its message picks the remedy.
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
        Err(code.at(service, cause, remedy))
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
