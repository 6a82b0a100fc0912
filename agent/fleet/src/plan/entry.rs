//! What is to happen to each node. All that a node wrote loses its control characters here, before anything prints it.

use super::comparison::Comparison;
use super::survey::Survey;

use crate::cluster::names::{self, Index};
use crate::cluster::node::Node;
use crate::cluster::owner;
use crate::file::{NAME_LABEL, Wanted};
use hybrid_core::names::is_instance_id;
use hybrid_core::protocol::changes::Change;
use hybrid_core::protocol::item::Risk;
use hybrid_core::text::strip_controls;
use serde::Serialize;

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
    /// Why a node that cannot be compared stays as it is.
    #[serde(skip)]
    pub obstacle: Option<String>,
    /// A secret of its is not at hand.
    #[serde(skip)]
    pub is_partly_compared: bool,
    /// A Node that is in no fleet.
    #[serde(skip)]
    pub is_stranger: bool,
    #[serde(skip)]
    pub has_new_taint_that_evicts: bool,
    /// With `--allow-drain`, `apply` would reboot it.
    #[serde(skip)]
    pub reboots: bool,
    /// `apply` would write to its Node.
    #[serde(skip)]
    pub is_to_be_changed: bool,
    /// Those of the VM that `apply` would make.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub macs: Vec<String>,
    #[serde(skip)]
    pub(crate) work: Option<Box<super::work::Work>>,
}

fn texts<S: serde::Serializer>(
    changes: &[(Action, String)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(changes.iter().map(|(_, text)| text))
}

impl<'a> Entry<'a> {
    pub(super) fn new(name: &str, wanted: Option<&'a Wanted>) -> Self {
        Self {
            name: strip_controls(name),
            wanted,
            ..Self::default()
        }
    }

    /// Whether `apply` may drain the node, to destroy its VM.
    pub fn may_lose_its_vm(&self) -> bool {
        self.work
            .as_ref()
            .is_some_and(|work| work.kind.may_destroy())
    }

    /// For a node that has no Node to compare.
    pub(super) fn restate(&mut self, action: Action, text: &str) {
        (self.action, self.node_name, self.obstacle) = (action, None, None);
        self.changes = vec![(action, strip_controls(text))];
        self.notices.retain(|_| action == Action::Create);
    }

    pub(super) fn add(&mut self, action: Action, text: &str) {
        let change = (action, strip_controls(text));
        if !self.changes.contains(&change) {
            self.changes.push(change);
        }
        if self.action != Action::Rebuild {
            self.action = action;
        }
    }

    pub(super) fn add_all(&mut self, changes: &[Change]) {
        for change in changes {
            match change.risk {
                Risk::NewMachine => self.add(Action::Rebuild, &change.text),
                _ => self.add(Action::Update, &change.text),
            }
        }
    }

    pub(super) fn create(&mut self, what: &str) {
        let how = match self
            .wanted
            .is_some_and(|wanted| wanted.member.machine.is_some())
        {
            true => "`hybridctl apply` makes its VM".into(),
            false => format!(
                "create its VM from nodes/{}.guestinfo, which `hybridctl render` writes",
                self.name
            ),
        };
        self.add(Action::Create, &format!("{what}: {how}"));
        self.obstacle = Some("it has no Node".into());
    }

    pub(super) fn retire(name: &str) -> Self {
        let mut entry = Self::new(name, None);
        entry.add(Action::Retire, "not in the file: hybridctl node retire");
        entry.obstacle = Some("it is not in the fleet file".into());
        entry
    }

    pub(super) fn of_member(
        wanted: &'a Wanted,
        fleet: &str,
        index: &Index,
        survey: &Survey,
    ) -> Self {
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
                }
                if let Some(other) = owner::of(node).filter(|owner| *owner != fleet) {
                    entry.add(Action::Update, &format!("adopted from the fleet `{other}`"));
                }
                entry.compare(wanted, node, survey);
                entry.is_to_be_changed = owner::pinning(fleet, member, node).is_some()
                    || entry
                        .changes
                        .iter()
                        .any(|(action, _)| *action == Action::Update);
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
            (nodes, _) => {
                entry.add(Action::Update, &names::doubled(nodes));
                entry.obstacle = Some(names::doubled(nodes));
            }
        }
        entry
    }

    fn compare(&mut self, wanted: &Wanted, node: &Node, survey: &Survey) {
        let comparison = Comparison::new(
            wanted,
            node,
            survey.records.get(node.name()),
            &survey.history,
            survey.now,
        );
        self.node_name = Some(node.name().into());
        self.is_partly_compared = !wanted.uncompared.names.is_empty();
        for (needs_new_machine, text) in comparison.lines() {
            self.add(
                if needs_new_machine {
                    Action::Rebuild
                } else {
                    Action::Update
                },
                &text,
            );
        }
        self.notices
            .extend(comparison.notices.iter().map(|text| strip_controls(text)));
        self.reboots =
            comparison.os.is_some() || comparison.changes.iter().any(super::steps::needs_reboot);
        self.has_new_taint_that_evicts = !comparison.labels_and_taints.evicting(node).is_empty();
    }

    pub(super) fn unlisted(node: &Node) -> Self {
        // By a name that `node retire` takes.
        let name = names::pin(node)
            .filter(|name| !name.is_empty())
            .unwrap_or(node.name());
        let notice = format!(
            "in no fleet; if it is a node of this file, give its Node the label {NAME_LABEL}=NAME"
        );
        let entry = match owner::of(node) {
            Some(_) => Self::retire(name),
            None => Self {
                notices: vec![notice],
                is_stranger: true,
                ..Self::new(name, None)
            },
        };
        Self {
            node_name: Some(node.name().into()),
            ..entry
        }
    }
}
