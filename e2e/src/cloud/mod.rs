//! What AWS and the cluster know: who was given which credentials, and which Nodes exist.

use crate::settings_file::{ACTIVATION_CODE, ACTIVATION_ID};
use crate::{fixture, pki::Authority};
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};
use x509_parser::{certificate::X509Certificate, parse_x509_certificate, time::ASN1Time};

/// Every secret that the cloud issues holds this, so that tests can look for leaks.
pub const SECRET_MARKER: &str = "s3cr3tmarker";

#[derive(Clone, Debug, PartialEq)]
pub struct Session {
    pub key_id: String,
    pub secret: String,
    pub token: String,
    pub name: String,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub provider_id: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub taints: BTreeSet<String>,
    pub address: String,
}

pub struct Cloud {
    pub authority: Authority,
    /// DER.
    pub trust_anchors: Vec<Vec<u8>>,
    /// The trust policy in the EKS guide.
    pub session_name_must_be_cn: bool,
    /// ID and code.
    pub activations: Vec<(String, String)>,
    pub instances: BTreeSet<String>,
    pub sessions: Vec<Session>,
    pub session_life: SignedDuration,
    pub reachable: bool,
    pub nodes: BTreeMap<String, Node>,
    /// Names under which a kubelet tried to register with another name's credentials.
    pub refused_names: BTreeSet<String>,
}

impl Default for Cloud {
    fn default() -> Self {
        let authority = Authority::root("Simulated Root");
        let roots = [
            fixture("cases/pki/root.crt"),
            fixture("cases/pki/site-root.crt"),
            authority.certificate.clone(),
        ];
        Self {
            authority,
            trust_anchors: roots
                .map(|root| pem::parse(root).unwrap().into_contents())
                .into(),
            session_name_must_be_cn: true,
            activations: vec![(ACTIVATION_ID.into(), ACTIVATION_CODE.into())],
            instances: BTreeSet::new(),
            sessions: Vec::new(),
            session_life: SignedDuration::from_hours(1),
            reachable: true,
            nodes: BTreeMap::new(),
            refused_names: BTreeSet::new(),
        }
    }
}

impl Cloud {
    pub fn register_instance(&mut self, activation_id: &str, code: &str) -> Option<String> {
        let known = self
            .activations
            .contains(&(activation_id.into(), code.into()));
        (known && self.reachable).then(|| {
            let id = format!("mi-0{:016x}", fastrand::u64(..));
            self.instances.insert(id.clone());
            id
        })
    }

    pub fn open_session(&mut self, name: &str) -> Session {
        let serial = self.sessions.len() + 1;
        let session = Session {
            key_id: format!("FAKEACCESSKEYID{serial:05}"),
            secret: format!("fake/{SECRET_MARKER}+key/{serial}"),
            token: format!("fake//{SECRET_MARKER}+token/{serial}=="),
            name: name.into(),
            expires_at: Timestamp::now() + self.session_life,
        };
        self.sessions.push(session.clone());
        session
    }

    /// The session with exactly these keys, expired or not.
    pub fn session(&self, key_id: &str, secret: &str, token: &str) -> Option<&Session> {
        let given = |s: &&Session| s.key_id == key_id && s.secret == secret && s.token == token;
        self.sessions.iter().rev().find(given)
    }

    /// Roles Anywhere's verdict on a leaf and its intermediates, all DER. Gives the session name.
    pub fn admit_certificate(
        &self,
        leaf: &[u8],
        intermediates: &[Vec<u8>],
        session_name: Option<&str>,
    ) -> Result<String, String> {
        fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
            Some(parse_x509_certificate(der).ok()?.1)
        }
        let leaf = parse(leaf).ok_or("Malformed certificate")?;
        let signs = leaf
            .key_usage()
            .ok()
            .flatten()
            .is_some_and(|u| u.value.digital_signature());
        if leaf.is_ca() || !signs {
            return Err("Untrusted certificate. Insufficient certificate".into());
        }
        let issued = |issuer: &X509Certificate, subject: &X509Certificate| {
            issuer.is_ca()
                && subject.validity().is_valid_at(ASN1Time::now())
                && subject.verify_signature(Some(issuer.public_key())).is_ok()
        };
        let mut anchors = self.trust_anchors.iter().filter_map(|der| parse(der));
        let mut path = vec![leaf.clone()];
        let offered: Vec<_> = intermediates.iter().filter_map(|der| parse(der)).collect();
        for _ in 0..offered.len().min(5) {
            let parent = offered.iter().find(|ca| issued(ca, path.last().unwrap()));
            path.extend(parent.cloned());
        }
        if !anchors.any(|anchor| path.iter().any(|subject| issued(&anchor, subject))) {
            return Err("Untrusted signing certificate".into());
        }
        let name = session_name.map_or_else(|| format!("{:x}", leaf.serial), String::from);
        let common_name = leaf.subject().iter_common_name().next();
        if self.session_name_must_be_cn
            && common_name.and_then(|cn| cn.as_str().ok()) != Some(&name)
        {
            return Err(format!(
                "Unable to assume role for {}",
                crate::settings_file::ROLE
            ));
        }
        Ok(name)
    }

    /// An identity may write only the Node of its own name, and a Node keeps what it began with.
    pub fn register_node(&mut self, session_name: &str, node: &Node) -> bool {
        if session_name != node.name {
            self.refused_names.insert(node.name.clone());
            return false;
        }
        self.nodes.entry(node.name.clone()).or_insert(node.clone());
        true
    }
}
