//! Vault in memory, with the answers that a real one was seen to give.

use crate::certificates::set_life;
use crate::fake_host::finding;
use hybrid_core::finding::Code;
use hybrid_core::http::{CallError, Reply, Request};
use hybrid_core::pki::{self, Certificate};
use hybrid_core::secret::Secret;
use hybrid_engine::calls::Response;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, CertifiedIssuer, DnType,
    IsCa, KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub const TOKEN: &str = "hvs.s3cr3t-token";
const INTERNAL_ERROR: &str = "1 error occurred:\n\t* internal error\n\n";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Trouble {
    #[default]
    None,
    Absent,
    Sealed,
    /// Every request but that for its health is over a quota.
    Throttles,
    /// Raft has no quorum. Its health is good, and it takes no other request.
    NoLeader,
    /// A standby has yet to catch up with the leader.
    Lags,
    /// The leader cannot store a token's use, so the token keeps it.
    LosesQuorum,
    /// It fails once it has counted the token's use.
    FailsToSign,
    /// It acts on a request, and the answer never comes.
    LosesAnswers,
    DisabledEntity,
    /// Its role makes a certificate for another name.
    SignsWrongly,
}

type Ca = CertifiedIssuer<'static, KeyPair>;

pub struct FakeVault {
    pub url: &'static str,
    pub trouble: Trouble,
    pub life: SignedDuration,
    root: Ca,
    issuer: Ca,
    logins: Ca,
    /// How many uses each has left.
    pub tokens: BTreeMap<String, u8>,
    /// Each request that has looked at an enrollment token has added it here.
    pub seen_tokens: Vec<String>,
    /// All that it was sent.
    pub requests: Vec<String>,
    /// The certificates for AWS.
    pub issued: Vec<Certificate>,
}

fn ca(name: &str, parent: Option<&Ca>) -> Ca {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    match parent {
        Some(parent) => Ca::signed_by(parameters, key, parent),
        None => Ca::self_signed(parameters, key),
    }
    .unwrap()
}

fn first(pem: &str) -> Certificate {
    pki::certificates(pem.as_bytes(), "").unwrap().remove(0)
}

impl FakeVault {
    pub fn new() -> Self {
        let root = ca("root", None);
        Self {
            url: "https://vault.example/",
            trouble: Trouble::None,
            life: SignedDuration::from_hours(30 * 24),
            issuer: ca("nodes", Some(&root)),
            logins: ca("logins", None),
            root,
            tokens: [(TOKEN.into(), 1)].into(),
            seen_tokens: Vec::new(),
            requests: Vec::new(),
            issued: Vec::new(),
        }
    }

    pub fn anchor(&self) -> Certificate {
        first(&self.root.pem())
    }

    pub fn replace_issuer(&mut self) {
        self.issuer = ca("later nodes", Some(&self.root));
    }

    pub fn answer(&mut self, exchange: &Request, now: Timestamp) -> Result<Response, CallError> {
        if self.trouble == Trouble::Absent || !exchange.url.starts_with(self.url) {
            return Err(CallError::Unreachable(finding(Code::Unreachable)));
        }
        self.requests.push(format!(
            "{} {:?} {:?}",
            exchange.url,
            exchange.headers.expose(),
            exchange.body
        ));
        let (status, body) = self.serve(exchange, now);
        if self.trouble == Trouble::LosesAnswers && exchange.method == "POST" {
            return Err(CallError::Garbled(finding(Code::Unreachable)));
        }
        Ok(Response::Ca(Reply {
            status,
            error_type: None,
            date: Some(now),
            body: Secret::new(body.to_string()),
        }))
    }

    fn serve(&mut self, exchange: &Request, now: Timestamp) -> (u16, Value) {
        let error = |status, text: &str| (status, json!({"errors": [text]}));
        let (path, is_sealed) = (
            exchange.url.split_once("/v1/").unwrap().1,
            self.trouble == Trouble::Sealed,
        );
        if path.starts_with("sys/health") {
            return (
                if is_sealed { 503 } else { 200 },
                json!({"initialized": true, "sealed": is_sealed}),
            );
        } else if is_sealed {
            return error(503, "Vault is sealed");
        } else if self.trouble == Trouble::Throttles {
            return error(429, "rate limit quota exceeded");
        } else if self.trouble == Trouble::NoLeader {
            return error(
                500,
                "local node not active but active cluster node not found",
            );
        } else if self.trouble == Trouble::Lags {
            return error(412, "required index state not present");
        } else if self.trouble == Trouble::LosesQuorum {
            return error(500, INTERNAL_ERROR);
        } else if path == "auth/hybrid/login" {
            let login = first(exchange.identity.as_ref().unwrap().expose());
            return if !login.is_signed_by(&first(&self.logins.pem())) {
                error(
                    400,
                    "failed to match all constraints for this login certificate",
                )
            } else if now > login.not_after {
                error(500, "failed to verify client's certificate")
            } else if self.trouble == Trouble::DisabledEntity {
                error(403, "permission denied")
            } else {
                self.tokens.insert("login.s3cr3t".into(), 2);
                (200, json!({"auth": {"client_token": "login.s3cr3t"}}))
            };
        }
        let headers = exchange.headers.expose();
        let (_, token) = headers
            .iter()
            .find(|(name, _)| name == "x-vault-token")
            .unwrap();
        let is_of_login = token.starts_with("login.");
        self.seen_tokens
            .extend((!is_of_login).then(|| token.clone()));
        match self.tokens.get_mut(token) {
            Some(left @ 1..) => *left -= 1,
            _ => {
                return error(
                    403,
                    "2 errors occurred:\n\t* permission denied\n\t* invalid token\n\n",
                );
            }
        }
        let (issuer, life) = match path {
            _ if self.trouble == Trouble::FailsToSign => return error(500, INTERNAL_ERROR),
            "login/sign/node" => (&self.logins, SignedDuration::from_hours(90 * 24)),
            "pki/sign/node" if is_of_login => (&self.issuer, self.life),
            _ => return error(403, "permission denied"),
        };
        let body: Value = exchange.body.parse().unwrap();
        let mut request =
            CertificateSigningRequestParams::from_pem(body["csr"].as_str().unwrap()).unwrap();
        set_life(
            &mut request.params,
            [now - SignedDuration::from_secs(30), now + life],
        );
        // It sets the moment to renew, so a life can be replayed only if it follows the seed.
        request.params.serial_number = Some(fastrand::u64(1..).into());
        request.params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        if self.trouble == Trouble::SignsWrongly {
            request
                .params
                .distinguished_name
                .push(DnType::CommonName, "node-02");
        }
        let certificate = request.signed_by(issuer).unwrap().pem();
        self.issued
            .extend(path.starts_with("pki").then(|| first(&certificate)));
        (
            200,
            json!({"data": {"certificate": certificate, "ca_chain": [issuer.pem(), self.root.pem()]}}),
        )
    }
}
