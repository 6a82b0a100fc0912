//! `hybrid-agent doctor`: from what the host and the network show, to the first thing that is wrong.
//!
//! [`Survey`] says what to ask, the node gathers the [`Evidence`], and [`diagnose`] judges it.

mod aws;
mod checks;
mod cluster;
mod network;
mod renewal;
mod survey;
mod traffic;

use crate::report::recorded::START_THE_AGENT;
use hybrid_core::protocol::diagnosis::Check;
use hybrid_core::secret::Secret;
pub use network::{Hop, Probe};

pub use survey::{Destination, Survey};

use hybrid_core::aws_profile::Issued;
use hybrid_core::cluster::Described;
use hybrid_core::finding::Finding;
use hybrid_core::http::{CallError, Reply};
use hybrid_core::protocol::status::Status;

/// `None` where the question could not be asked.
pub type Asked<T> = Option<Result<T, Finding>>;

#[derive(Default)]
pub struct Evidence {
    /// One for each of the survey's targets.
    pub probes: Vec<Probe>,
    /// For each image of the host containers, whether a registry has it.
    pub images: Vec<Result<(), CallError>>,
    pub kubelet_log: Secret,
    pub session: Asked<Issued>,
    /// What Vault says of its health.
    pub vault: Option<Result<Reply, CallError>>,
    pub caller_arn: Asked<String>,
    /// SSM's ping status, if it knows the instance.
    pub ping: Asked<Option<String>>,
    pub described: Asked<Described>,
    pub self_review: Asked<Reply>,
    pub node: Asked<Reply>,
    pub server_version: Asked<Reply>,
    /// The API server's addresses in the VPC, and whether each took a connection.
    pub server_addresses: Vec<(String, bool)>,
    /// `None` unless the agent is running.
    pub agent: Option<Status>,
}

pub fn diagnose(survey: &Survey, evidence: &Evidence) -> Vec<Check> {
    let mut checks = checks::Checks {
        survey,
        evidence,
        done: Vec::new(),
    };
    let settings = survey.check(&mut checks);
    let ways = network::check(&settings, &mut checks);
    checks.run("registry", &[&settings], network::registry);
    renewal::check(&mut checks);
    let known_to_aws = aws::check(&settings, &ways, &mut checks);
    cluster::check(&settings, &ways.cluster, &known_to_aws, &mut checks);
    checks.done
}
