//! What is known of each node, from its Node and the report on it. All that a node wrote loses its
//! control characters here, before anything prints it.

use crate::cluster::names::{self, Index};
use crate::cluster::node::Node;
use crate::cluster::stamp::Stamp;
use crate::file::Member;
use crate::machine::vm::Power;
use crate::machine::{mark::Owner, vm::Vm};
use derive_more::Display;
use hybrid_core::protocol::report::{ANNOTATION, Report, UpdateReport};
use hybrid_core::protocol::status::{self, Renewal};
use hybrid_core::text::strip_controls;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use std::collections::BTreeSet;

/// Three reports have not come.
const SILENCE: SignedDuration = SignedDuration::from_mins(15);

/// In the order in which they are listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "kebab-case")]
pub enum State {
    Invalid,
    Degraded,
    Doubled,
    Silent,
    #[default]
    Missing,
    Waiting,
    Unlisted,
    Unknown,
    Configured,
}

#[derive(Default, Serialize)]
pub struct Row {
    pub name: String,
    pub site: Option<String>,
    pub pool: Option<String>,
    pub node_name: Option<String>,
    pub ready: bool,
    pub state: State,
    /// One line for each cause.
    pub reason: String,
    pub warnings: Vec<String>,
    pub agent_version: Option<String>,
    pub os_version: Option<String>,
    /// It runs an older OS than `os.version`.
    #[serde(skip)]
    pub is_outdated: bool,
    pub variant: Option<String>,
    pub kubelet_version: Option<String>,
    pub credentials_expire_at: Option<Timestamp>,
    pub certificate_expires_at: Option<Timestamp>,
    pub address: Option<String>,
    pub machine: Option<String>,
    pub reported_at: Option<Timestamp>,
    pub update: Option<UpdateReport>,
    pub renewal: Option<Renewal>,
    pub last_apply: Option<Stamp>,
    /// These two are vCenter's word.
    pub power: Option<Power>,
    pub esxi_host: Option<String>,
}

/// Nodes that are not in the file are added if `is_whole`.
pub fn all(members: &[Member], nodes: &[Node], is_whole: bool, now: Timestamp) -> Vec<Row> {
    let index = Index::new(members, nodes);
    let selected = members.iter().filter(|member| member.is_selected);
    let mut rows =
        Vec::from_iter(selected.map(|member| Row::of_member(member, index.nodes_of(member), now)));
    if is_whole {
        let listed = BTreeSet::from_iter(
            members
                .iter()
                .flat_map(|member| index.nodes_of(member))
                .map(|node| node.name()),
        );
        let others = nodes
            .iter()
            .filter(|node| node.is_hybrid() && !listed.contains(node.name()));
        rows.extend(others.map(|node| Row::unlisted(node, members, &index, now)));
    }
    rows
}

/// Gives each row the state of its node's VM. Of two, that is the one which is not off.
pub fn add_vms(rows: &mut [Row], owner: &Owner, vms: &[Vm]) {
    let mut ours = Vec::from_iter(
        vms.iter()
            .filter_map(|vm| Some((&*owner.mark_of(vm)?.node, vm))),
    );
    ours.sort_by_key(|(_, vm)| vm.power != Power::Off);
    let ours = std::collections::BTreeMap::from_iter(ours);
    for row in rows {
        if let Some(vm) = ours.get(&*row.name) {
            (row.power, row.esxi_host) = (Some(vm.power), vm.host.as_deref().map(strip_controls));
        }
    }
}

/// Puts problems first.
pub fn sort(rows: &mut [Row]) {
    rows.sort_by_cached_key(|row| {
        (
            !row.has_failed(),
            row.warnings.is_empty(),
            row.state,
            row.name.clone(),
        )
    });
}

impl Row {
    pub fn has_failed(&self) -> bool {
        match self.state {
            State::Unlisted => false,
            State::Unknown | State::Configured => !self.ready,
            _ => true,
        }
    }

    /// Whether its certificate ends by then, and is not being renewed.
    pub fn expires_by(&self, end: Timestamp) -> bool {
        let renews = self
            .renewal
            .as_ref()
            .is_some_and(|renewal| !renewal.failing);
        let ends = self.certificate_expires_at.is_some_and(|at| at <= end);
        ends && (!renews || self.state == State::Silent)
    }

    fn of_member(member: &Member, nodes: &[&Node], now: Timestamp) -> Self {
        let row = match nodes {
            [] => Self {
                reason: "the cluster has no Node for it; create its VM, or read the VM's console"
                    .into(),
                ..Self::default()
            },
            [node] => Self::of_node(node, member.reports, now),
            _ => Self {
                state: State::Doubled,
                ready: nodes.iter().all(|node| node.is_ready()),
                reason: names::doubled(nodes),
                ..Self::default()
            },
        };
        Self {
            name: member.name.clone(),
            site: member.site.clone(),
            pool: Some(member.pool.clone()),
            is_outdated: row
                .os_version
                .as_ref()
                .and_then(|text| text.parse().ok())
                .is_some_and(|running| Some(running) < member.os_version),
            ..row
        }
    }

    fn unlisted(node: &Node, members: &[Member], index: &Index, now: Timestamp) -> Self {
        let name = names::pin(node)
            .or(names::claim(node))
            .filter(|name| !name.is_empty());
        let member = members.iter().find(|member| Some(&*member.name) == name);
        let (name, reason) = match name {
            Some(name) if member.is_some_and(|member| index.nodes_of(member).is_empty()) => (
                node.name(),
                format!(
                    "it is labelled {name}, which the fleet file expects to join by Roles Anywhere under its own name; correct the file, or replace the VM"
                ),
            ),
            Some(name) if member.is_some() => (
                node.name(),
                format!(
                    "its label claims the name {name}, which belongs to another Node; retire it"
                ),
            ),
            _ => (
                name.unwrap_or(node.name()),
                "it is not in the fleet file; add it, or retire it".into(),
            ),
        };
        Self {
            name: name.into(),
            state: State::Unlisted,
            reason,
            ..Self::of_node(node, true, now)
        }
    }

    pub fn of_node(node: &Node, reports: bool, now: Timestamp) -> Self {
        let mut row = Self {
            node_name: Some(node.name().into()),
            ready: node.is_ready(),
            state: State::Unknown,
            os_version: node.os_version().map(strip_controls),
            variant: node.variant().map(strip_controls),
            kubelet_version: node.kubelet_version().map(strip_controls),
            last_apply: Stamp::of(node),
            address: node.address().map(strip_controls),
            ..Self::default()
        };
        match node.annotation(ANNOTATION).map(Report::read) {
            _ if !reports => row.reason = "the fleet file turns its reports off".into(),
            None => row.reason =
                "it has never reported; its agent is older than 0.2.0, or its key is in a TPM, or it has no credentials yet"
                    .into(),
            Some(Err(why)) => row.reason = format!("its report cannot be read: {why}"),
            Some(Ok(report)) => row.take(report, now),
        }
        // A machine that is switched off leaves its last report standing.
        if node.is_out_of_touch() && row.state == State::Configured {
            (row.state, row.reason) = (State::Unknown, "its kubelet has stopped posting, so its last report may no longer hold; check the VM".into());
        }
        if !row.ready && row.state >= State::Unknown {
            let rest = if row.state == State::Unknown {
                format!("\n{}", row.reason)
            } else {
                String::new()
            };
            row.reason = format!(
                "the Node is not Ready; `kubectl describe node {}` says why{rest}",
                node.name()
            );
        }
        row
    }

    fn take(&mut self, report: Report, now: Timestamp) {
        let status = report.status;
        self.state = match status.state {
            status::State::Configured => State::Configured,
            status::State::Waiting => State::Waiting,
            status::State::Degraded => State::Degraded,
            status::State::Invalid => State::Invalid,
        };
        self.reason = Vec::from_iter(status.reason.lines().map(strip_controls)).join("\n");
        self.warnings = status
            .warnings
            .iter()
            .map(|line| strip_controls(line))
            .collect();
        self.update = report.update.map(|mut update| {
            (update.offer, update.reason) = (
                strip_controls(&update.offer),
                strip_controls(&update.reason),
            );
            update
        });
        self.renewal = status.renewal;
        self.agent_version = Some(strip_controls(&report.version));
        (self.machine, self.reported_at) = (report.machine, Some(report.at));
        (self.credentials_expire_at, self.certificate_expires_at) =
            (status.credentials_expire_at, status.certificate_expires_at);
        // A report from the future would otherwise never grow old.
        if now.duration_since(report.at).abs() > SILENCE {
            let last = if self.state == State::Configured {
                String::new()
            } else {
                format!("\n{}", self.reason)
            };
            self.reason = format!(
                "its last report is dated {:.0}, when it was {}; check the VM, its console and its clock{last}",
                report.at, self.state
            );
            self.state = State::Silent;
        }
    }
}
