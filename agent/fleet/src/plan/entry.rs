//! What is to happen to each node. All that a node wrote loses its control characters here, before anything prints it.

use super::File;
use super::labels_and_taints::LabelsAndTaints;
use crate::cluster::names::{self, Index};
use crate::cluster::node::Node;
use crate::cluster::record::{Record, Records};
use crate::file::{Enrollment, Member, Wanted};
use crate::status::row::{Row, State};
use hybrid_core::bottlerocket::host::Version;
use hybrid_core::names::is_instance_id;
use hybrid_core::protocol;
use hybrid_core::protocol::changes::Change;
use hybrid_core::protocol::item::{Item, Risk};
use hybrid_core::protocol::outline::Outline;
use hybrid_core::text::strip_controls;
use jiff::Timestamp;
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display,
)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[display("to update")]
    Update,
    #[display("to rebuild")]
    Rebuild,
    #[display("to create")]
    Create,
    #[display("to retire")]
    Retire,
    #[default]
    #[display("unchanged")]
    None,
}

/// What `apply` replaces with an older one only if it is told to.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum, derive_more::Display)]
pub enum Older {
    /// One that ends sooner than the node's, and was not issued later
    #[display("--allow-older certificate")]
    Certificate,
}

#[derive(Default, Serialize)]
pub struct Entry<'a> {
    pub name: String,
    pub node_name: Option<String>,
    pub action: Action,
    #[serde(serialize_with = "texts")]
    pub changes: Vec<(Action, String)>,
    /// What the operator should know, though it is no difference.
    pub notices: Vec<String>,
    #[serde(skip)]
    pub wanted: Option<&'a Wanted>,
    /// The Node that is to be pinned to this name.
    #[serde(skip)]
    pub pin: Option<Node>,
    /// Why `apply` passes over some or all of the changes.
    #[serde(skip)]
    pub obstacle: Option<String>,
    /// What its offer would replace with an older one.
    #[serde(skip)]
    older: Option<Older>,
    /// It gets no offer, since `apply` was not given a flag that the offer needs.
    #[serde(skip)]
    pub lacks_flag: bool,
    #[serde(skip)]
    pub work: Option<Work>,
}

/// What `apply` does to a node.
pub struct Work {
    pub node: Node,
    /// The node's outline and how the file differs from it, if it is to be offered an update.
    pub offer: Option<(Outline, Vec<Change>)>,
    pub labels_and_taints: LabelsAndTaints,
    pub is_healthy: bool,
    /// An earlier `apply` has left it in a trial.
    pub is_busy: bool,
}

fn texts<S: serde::Serializer>(
    changes: &[(Action, String)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(changes.iter().map(|(_, text)| text))
}

impl Work {
    pub fn is_unguarded(&self) -> bool {
        self.offer
            .iter()
            .flat_map(|(_, changes)| changes)
            .any(|change| change.risk == Risk::Unguarded)
    }
}

impl<'a> Entry<'a> {
    fn new(name: &str, wanted: Option<&'a Wanted>) -> Self {
        Self {
            name: strip_controls(name),
            wanted,
            ..Self::default()
        }
    }

    fn add(&mut self, action: Action, text: &str) {
        let change = (action, strip_controls(text));
        if !self.changes.contains(&change) {
            self.changes.push(change);
        }
        if self.action != Action::Rebuild {
            self.action = action;
        }
    }

    fn add_all(&mut self, changes: &[Change]) {
        for change in changes {
            match change.risk {
                Risk::NewMachine => self.add(Action::Rebuild, &change.text),
                _ => self.add(Action::Update, &change.text),
            }
        }
    }

    fn skip(&mut self, why: String) {
        self.notices.push(format!("skipped: {why}"));
        self.obstacle = Some(why);
    }

    /// An offer is the node's whole state, so one that needs a flag is made whole or not at all.
    pub fn withhold_unless(&mut self, allowed: &[Older]) {
        if let Some(older) = self.older.filter(|older| !allowed.contains(older))
            && self.work.take().is_some()
        {
            self.lacks_flag = true;
            self.obstacle = Some(format!(
                "the file is older than what the node has; bring your folder up to date, or give {older}"
            ));
        }
    }

    fn note_older(&mut self, wanted: &Wanted, reported: &Outline, node: &Node) {
        let report = node.report();
        if let Some(why) = report.and_then(|report| wanted.older_certificate(reported, &report)) {
            let flag = self.older.insert(Older::Certificate).to_string();
            self.add(
                Action::Update,
                &format!("certificate: the one in the file {why} (needs {flag})"),
            );
        }
    }

    fn create(&mut self, what: &str) {
        self.add(
            Action::Create,
            &format!(
                "{what}: create its VM from nodes/{}.guestinfo, which `hybridctl render` writes",
                self.name
            ),
        );
        self.obstacle = Some("it has no Node".into());
    }

    fn retire(name: &str) -> Self {
        let mut entry = Self::new(name, None);
        entry.add(Action::Retire, "not in the file: hybridctl node retire");
        entry.obstacle = Some("it is not in the fleet file".into());
        entry
    }

    fn of_member(wanted: &'a Wanted, index: &Index, records: &Records, now: Timestamp) -> Self {
        let member = &wanted.member;
        let mut entry = Self::new(&member.name, Some(wanted));
        let is_proven = !index.proven(&member.name).is_empty();
        match (index.nodes_of(member), index.claimed(&member.name)) {
            ([], []) => entry.create("no Node"),
            ([node], _)
                if is_proven || is_instance_id(node.name()) || node.name() == member.name =>
            {
                if !is_proven {
                    let address = node.address().map_or(String::new(), |address| {
                        format!(" at {}", strip_controls(address))
                    });
                    entry.notices.push(format!(
                        "first pin: {}{address} gets this name for good",
                        node.name()
                    ));
                    entry.pin = Some((*node).clone());
                }
                entry.compare(wanted, node, records.get(node.name()), now);
            }
            // Only a label ties it to the name, so it is sent nothing.
            ([], [node, ..]) | ([node], _) => {
                entry.add(
                    Action::Rebuild,
                    &format!(
                        "the provider or the node's name: its Node is {} (needs a new VM)",
                        node.name()
                    ),
                );
                entry.obstacle = Some("it needs a new VM".into());
            }
            (nodes, _) => entry.skip(names::doubled(nodes)),
        }
        entry
    }

    fn compare(&mut self, wanted: &Wanted, node: &Node, record: Option<&Record>, now: Timestamp) {
        self.node_name = Some(node.name().into());
        let row = Row::of_node(node, wanted.member.reports, now);
        let running = node.os_version().and_then(|text| text.parse().ok());
        if let (Some::<Version>(running), Some(promised)) = (running, wanted.os_version)
            && running < promised
        {
            self.notices.push(format!(
                "it runs Bottlerocket {running}, and os.version says {promised}; update its OS"
            ));
        }
        let reported = node.outline();
        let labels_and_taints = LabelsAndTaints::new(wanted, node, reported.as_ref(), record);
        let is_busy = row.update.iter().any(|update| update.result.is_none());
        let mut offer = None;
        if let Some(reported) = reported {
            let Some((changes, is_unsure)) =
                self.compare_outlines(wanted, &reported, &labels_and_taints.before)
            else {
                return;
            };
            if is_unsure || is_busy || changes.iter().any(|change| change.risk != Risk::NewMachine)
            {
                self.note_older(wanted, &reported, node);
                offer = Some((reported, changes));
            }
        } else if wanted.outline.takes_updates() {
            self.add(Action::Update, "agent.updates: off on the node, or its agent is too old (needs a Job, once: see docs/updates.md)");
            self.obstacle = Some("its agent takes no updates".into());
        } else {
            self.notice("only taints and reserved labels are compared, since agent.updates is off");
        }
        let of_node = labels_and_taints.changes(node);
        self.add_all(&of_node);
        if row.state == State::Silent {
            return self.skip("it is silent; check the VM, its console and its clock".into());
        }
        if is_busy {
            self.notice("an earlier update is still on trial, and is not counted yet");
        }
        if offer.is_some() || !of_node.is_empty() || record != Some(&labels_and_taints.after()) {
            self.work = Some(Work {
                node: node.clone(),
                offer,
                labels_and_taints,
                is_healthy: is_busy || !row.has_failed(),
                is_busy,
            });
        }
    }

    /// Gives the changes, and whether some secret could not be compared. `None` if the node must get no offer.
    fn compare_outlines(
        &mut self,
        wanted: &Wanted,
        reported: &Outline,
        record: &Record,
    ) -> Option<(Vec<Change>, bool)> {
        let recorded = &record.secret_hashes;
        let hashes = [&wanted.outline, reported].map(|outline| &outline.secret_hashes);
        let differs = |item: &Item| {
            let then = recorded.get(item);
            then.is_some_and(|then| then.each_ref().map(Some) != hashes.map(|now| now.get(item)))
        };
        let mut changes = protocol::changes::changes(reported, &wanted.outline, &differs);
        let stale_ca = wanted.excuse_followed_ca(reported, &mut changes);
        self.notices.extend(stale_ca.map(Into::into));
        self.add_all(&changes);
        match wanted.enrollment(reported) {
            Enrollment::Change(change) => {
                self.add(Action::Update, &change.text);
                changes.push(change);
            }
            Enrollment::Notice(notice) => self.notices.push(notice),
            Enrollment::Obstacle(why) => {
                self.skip(why);
                return None;
            }
            Enrollment::Unremarkable => {}
        }
        let is_unrecorded = |item| hashes[1].contains_key(item) && !recorded.contains_key(item);
        let is_unsure = hashes[0].keys().any(is_unrecorded);
        if is_unsure {
            self.notice("no record yet, so secrets and the content of files are not compared; `apply` sends them, and the node takes what differs");
        }
        Some((changes, is_unsure))
    }

    fn notice(&mut self, text: &str) {
        self.notices.push(text.into());
    }
}

pub fn of_fleet<'a>(
    file: &'a File,
    nodes: &[Node],
    records: &Records,
    now: Timestamp,
) -> Vec<Entry<'a>> {
    let index = Index::new(&file.members, nodes);
    let of_member = |wanted| Entry::of_member(wanted, &index, records, now);
    let mut entries = Vec::from_iter(file.wanted.iter().map(of_member));
    // A member with no Node of its own is shown with those that claim its name.
    let shown = file
        .members
        .iter()
        .flat_map(|member| match index.nodes_of(member) {
            [] => index.claimed(&member.name),
            nodes => nodes,
        });
    let shown = BTreeSet::from_iter(shown.map(|node| node.name()));
    for node in nodes
        .iter()
        .filter(|node| file.is_whole && node.is_hybrid() && !shown.contains(node.name()))
    {
        // By a name that `node retire` takes.
        let name = names::pin(node)
            .filter(|name| !name.is_empty())
            .unwrap_or(node.name());
        entries.push(Entry {
            node_name: Some(node.name().into()),
            ..Entry::retire(name)
        });
    }
    entries
}

pub fn of_files<'a>(old: &File, new: &'a File) -> Vec<Entry<'a>> {
    let [olds, news] =
        [old, new].map(|file| BTreeSet::from_iter(file.members.iter().map(|member| &*member.name)));
    let (earlier, later) = (old.by_name(), new.by_name());
    let of_member = |member: &Member| {
        let (before, after) = (
            earlier.get(&*member.name),
            later.get(&*member.name).copied(),
        );
        let mut entry = Entry::new(&member.name, after);
        match before.zip(after) {
            _ if !olds.contains(&*member.name) => entry.create("new"),
            Some((before, after)) => entry.add_all(&after.changes_since(before)),
            None => entry.notices.push("not compared, since it needs a variable that is not set; `hybridctl check` names it".into()),
        }
        entry
    };
    let selected = new.members.iter().filter(|member| member.is_selected);
    let dropped = olds.difference(&news).filter(|_| new.is_whole);
    selected
        .map(of_member)
        .chain(dropped.map(|name| Entry::retire(name)))
        .collect()
}
