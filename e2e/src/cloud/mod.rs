//! What AWS and the cluster know: who was given which credentials, and which Nodes exist.

mod aws;
mod cluster;
pub mod cluster_rules;
mod node;
mod objects;
mod roles_anywhere;
mod signatures;
pub mod ssm;

pub use cluster::NODE_TOKEN;
pub use node::Node;
pub use signatures::OPERATOR;

use crate::http::Response;
use crate::settings_file::{ACTIVATION_CODE, ACTIVATION_ID};
use crate::{fixture, pki::Authority};
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use crate::leaks::SECRET_MARKER;

#[derive(Clone, Debug, PartialEq)]
pub struct Session {
    pub key_id: String,
    pub secret: String,
    pub token: String,
    pub name: String,
    pub expires_at: Timestamp,
}

pub struct Cloud {
    pub authority: Authority,
    /// DER.
    pub trust_anchors: Vec<Vec<u8>>,
    /// The trust policy in the EKS guide.
    pub session_name_must_be_cn: bool,
    pub activations: Vec<ssm::Activation>,
    /// Each instance's activation.
    pub instances: BTreeMap<String, String>,
    pub sessions: Vec<Session>,
    /// Added to the numbers in keys, so that several machines' sessions can go into one list.
    pub first_serial: usize,
    pub session_life: SignedDuration,
    pub reachable: bool,
    pub nodes: BTreeMap<String, Node>,
    /// Names under which a kubelet tried to register with another name's credentials.
    pub refused_names: BTreeSet<String>,
    /// By their paths.
    pub objects: BTreeMap<String, serde_json::Value>,
    /// The second in which kubelet last renewed its Lease.
    pub lease_renewed_at: i64,
    pub events: Vec<serde_json::Value>,
    /// The method and path of each request that a node has made of the cluster.
    pub cluster_requests: Vec<String>,
    /// The same of the administrator.
    pub operator_requests: Vec<String>,
    /// The next request of the administrator's that starts so gets this status.
    pub operator_refusals: Vec<(&'static str, u16)>,
    /// How far the cluster's clock is ahead of the operator's.
    pub cluster_clock_offset: SignedDuration,
    /// How far AWS's clock is ahead of the machine's.
    pub clock_offset: SignedDuration,
    /// The names of the AWS calls so far.
    pub calls: Vec<String>,
    /// Each is given, in place of the real answer, to the next call of that name.
    pub scripted: VecDeque<(&'static str, Response)>,
    /// Calls that the node's role does not allow.
    pub denied: BTreeSet<&'static str>,
    pub cluster_authority: Authority,
    pub cluster_url: String,
    /// PEM. A real cluster brings its own.
    pub cluster_certificate: String,
    /// The role that sessions belong to.
    pub role: &'static str,
    pub has_access_entry: bool,
    /// Without one, no Node is Ready.
    pub has_cni: bool,
    /// Once kubelet stops posting, the control plane makes the Node's conditions Unknown.
    pub kubelet_posts: bool,
    /// The minor version, as EKS spells it.
    pub kubernetes_minor: &'static str,
}

impl Default for Cloud {
    fn default() -> Self {
        let authority = Authority::root("Simulated Root");
        let cluster_authority = Authority::root("kubernetes");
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
            activations: vec![ssm::Activation::new(ACTIVATION_ID, ACTIVATION_CODE)],
            instances: BTreeMap::new(),
            sessions: Vec::new(),
            first_serial: 0,
            session_life: SignedDuration::from_hours(1),
            reachable: true,
            nodes: BTreeMap::new(),
            refused_names: BTreeSet::new(),
            objects: BTreeMap::new(),
            lease_renewed_at: 0,
            events: Vec::new(),
            cluster_requests: Vec::new(),
            operator_requests: Vec::new(),
            operator_refusals: Vec::new(),
            cluster_clock_offset: SignedDuration::ZERO,
            clock_offset: SignedDuration::ZERO,
            calls: Vec::new(),
            scripted: VecDeque::new(),
            denied: BTreeSet::new(),
            cluster_certificate: cluster_authority.certificate.clone(),
            cluster_authority,
            role: "HybridNode",
            cluster_url: String::new(),
            has_access_entry: true,
            has_cni: true,
            kubelet_posts: true,
            kubernetes_minor: "34+",
        }
    }
}

impl Cloud {
    pub fn add_trust_anchor(&mut self, certificate: &str) {
        self.trust_anchors
            .push(pem::parse(certificate).unwrap().into_contents());
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::now() + self.clock_offset
    }

    pub fn open_session(&mut self, name: &str) -> Session {
        let serial = self.first_serial + self.sessions.len() + 1;
        let session = Session {
            key_id: format!("FAKEACCESSKEYID{serial:05}"),
            secret: format!("fake/{SECRET_MARKER}+key/{serial}"),
            token: format!("fake//{SECRET_MARKER}+token/{serial}=="),
            name: name.into(),
            expires_at: self.now() + self.session_life,
        };
        self.sessions.push(session.clone());
        session
    }

    /// The session with exactly these keys, expired or not.
    pub fn session(&self, key_id: &str, secret: &str, token: &str) -> Option<&Session> {
        let given = |s: &&Session| s.key_id == key_id && s.secret == secret && s.token == token;
        self.sessions.iter().rev().find(given)
    }

    /// An identity may write only the Node of its own name, and a Node keeps what it began with.
    pub fn register_node(&mut self, session_name: &str, node: &Node) -> bool {
        if !self.has_access_entry {
            return false;
        }
        if session_name != node.name {
            self.refused_names.insert(node.name.clone());
            return false;
        }
        let new = Node {
            uid: fastrand::u64(..),
            ..node.clone()
        };
        self.nodes.entry(node.name.clone()).or_insert(new);
        true
    }
}
