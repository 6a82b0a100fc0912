//! How one running node differs from the fleet file. What cannot be compared is not equal.

use super::labels_and_taints::LabelsAndTaints;
use super::os::{self, OsChange, Standing};
use super::survey::History;
use crate::cluster::cordon;
use crate::cluster::node::Node;
use crate::cluster::record::Record;
use crate::cluster::stamp::Stamp;
use crate::file::{Enrollment, Wanted};
use crate::status::row::{Row, State};
use hybrid_core::protocol::changes::{Change, Kind, changes};
use hybrid_core::protocol::item::{Item, Risk};
use hybrid_core::protocol::outline::Outline;
use jiff::Timestamp;
use std::collections::BTreeSet;

/// What `apply` replaces with an older one only if it is told to.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum, derive_more::Display)]
pub enum Older {
    /// A checkout that is older than the one last applied to the node
    #[display("--allow-older commit")]
    Commit,
    /// One that ends sooner than the node's, and was not issued later
    #[display("--allow-older certificate")]
    Certificate,
    /// A version of Bottlerocket that is older than the one that the node runs
    #[display("--allow-older os")]
    Os,
}

pub struct Comparison<'a> {
    pub wanted: &'a Wanted,
    pub node: &'a Node,
    pub record: Option<&'a Record>,
    /// `None` unless its agent takes updates.
    pub reported: Option<Outline>,
    /// Those that only an offer makes.
    pub changes: Vec<Change>,
    pub labels_and_taints: LabelsAndTaints,
    pub os: Option<OsChange>,
    /// What the changes would replace with an older one, each with a line that says so.
    pub older: Vec<(Older, String)>,
    /// Why nothing can be done to the node.
    pub obstacle: Option<String>,
    /// What the operator should know, though it is no difference.
    pub notices: Vec<String>,
    pub is_healthy: bool,
}

impl<'a> Comparison<'a> {
    pub fn new(
        wanted: &'a Wanted,
        node: &'a Node,
        record: Option<&'a Record>,
        history: &History,
        now: Timestamp,
    ) -> Self {
        let (row, reported) = (
            Row::of_node(node, wanted.member.reports, now),
            node.outline(),
        );
        let mut it = Self {
            wanted,
            node,
            record,
            labels_and_taints: LabelsAndTaints::new(wanted, node, reported.as_ref(), record),
            reported: None,
            os: None,
            changes: Vec::new(),
            older: Vec::new(),
            obstacle: None,
            notices: Vec::new(),
            is_healthy: !row.has_failed(),
        };
        match &reported {
            Some(reported) => it.compare(reported),
            None if wanted.outline.takes_updates() => {}
            None => it
                .notice("only taints and reserved labels are compared, since agent.updates is off"),
        }
        it.reported = reported;
        match os::standing(wanted, node, history.lowers_os) {
            Standing::Right => {}
            Standing::Notice(text) => it.notices.push(text),
            Standing::Differs(change) => it.os = Some(change),
        }
        if cordon::is_ours(node) {
            it.notice("hybridctl has it cordoned; the next apply lifts that, once the node's update has ended");
        }
        it.note_older(row.last_apply, &history.newer_commits);
        if row.state == State::Silent {
            it.obstacle = Some("it is silent; check the VM, its console and its clock".into());
        } else if node.is_on_trial() {
            it.obstacle = Some("an earlier update is still on trial".into());
        }
        it
    }

    /// The file asks for updates, and the node takes none.
    pub fn needs_job(&self) -> bool {
        self.reported.is_none() && self.wanted.outline.takes_updates()
    }

    /// Each difference, with whether it needs a new VM.
    pub fn lines(&self) -> Vec<(bool, String)> {
        let mut of_node = self.labels_and_taints.changes(self.node);
        of_node.retain(|change| {
            !self.wanted.cannot_tell(change)
                && !self
                    .changes
                    .iter()
                    .any(|offered| offered.item == change.item)
        });
        let changes = self
            .changes
            .iter()
            .chain(&of_node)
            .map(|change| (change.risk == Risk::NewMachine, change.text.clone()));
        let job = self.needs_job().then(|| "agent.updates: off on the node, or its agent is too old (needs a Job, once: see docs/recipes.md)".into());
        let others = self.os.iter().map(OsChange::line).chain(job).chain(
            self.older
                .iter()
                .map(|(flag, text)| format!("{text} (needs {flag})")),
        );
        changes
            .chain(
                others
                    .chain(self.obstacle.clone())
                    .map(|text| (false, text)),
            )
            .collect()
    }

    fn compare(&mut self, reported: &Outline) {
        let (wanted, recorded) = (self.wanted, &self.labels_and_taints.before.secret_hashes);
        let hashes = [&wanted.outline, reported].map(|outline| &outline.secret_hashes);
        let differs = |item: &Item| {
            recorded
                .get(item)
                .is_some_and(|then| then.each_ref().map(Some) != hashes.map(|now| now.get(item)))
        };
        let mut changes = changes(reported, &wanted.outline, &differs);
        for item in hashes[0]
            .keys()
            .filter(|item| hashes[1].contains_key(item) && !recorded.contains_key(item))
        {
            let text = "secrets and the content of files: not compared before the first `apply`, which sends them";
            changes.push(Change {
                item: Some(item.clone()),
                ..Change::of_node(text.into())
            });
        }
        changes.retain(|change| !wanted.leaves_alone(change) && !wanted.cannot_tell(change));
        for name in &wanted.uncompared.names {
            self.notices.push(format!(
                "not compared, since it is not here or cannot be opened: {name}"
            ));
        }
        let is_never_pruned = |change: &mut Change| {
            change.kind == Kind::Drift && change.item.as_ref().is_some_and(Item::is_of_joining)
        };
        self.notices.extend(
            changes
                .extract_if(.., is_never_pruned)
                .map(|change| change.text),
        );
        self.notices.extend(
            wanted
                .excuse_followed_ca(reported, &mut changes)
                .map(Into::into),
        );
        match wanted.enrollment(reported) {
            Enrollment::Change(change) => changes.push(change),
            Enrollment::Notice(notice) => self.notices.push(notice),
            Enrollment::Obstacle(why) => self.obstacle = Some(why),
            Enrollment::Unremarkable => {}
        }
        if reported.foreign.is_none() {
            self.notice("settings that were made by hand are not looked for, since that takes an agent of release 0.4.0 on Bottlerocket 1.33 or later");
        }
        for item in &reported.lingering {
            self.notices.push(match item.needs_reboot() {
                true => format!(
                    "settings.{item} has changed, and is untried until the node's next reboot"
                ),
                false => format!(
                    "settings.{item} is gone, but the kernel keeps its value until a reboot"
                ),
            });
        }
        self.changes = changes;
    }

    fn note_older(&mut self, last_apply: Option<Stamp>, newer_commits: &BTreeSet<String>) {
        let is_offered = self
            .changes
            .iter()
            .any(|change| change.risk != Risk::NewMachine);
        if let Some((reported, report)) = self
            .reported
            .as_ref()
            .filter(|_| is_offered)
            .zip(self.node.report())
            && let Some(why) = self.wanted.older_certificate(reported, &report)
        {
            self.older.push((
                Older::Certificate,
                format!("certificate: the one in the file {why}"),
            ));
        }
        if let Some(Stamp {
            by,
            commit: Some(commit),
            ..
        }) = last_apply
            && newer_commits.contains(&commit.id)
            && (is_offered
                || self.os.is_some()
                || self.labels_and_taints.patch(self.node).is_some())
        {
            self.older.push((
                Older::Commit,
                format!(
                    "this checkout is older than commit {:.12}, which {by} applied",
                    commit.id
                ),
            ));
        }
    }

    fn notice(&mut self, text: &str) {
        self.notices.push(text.into());
    }
}
