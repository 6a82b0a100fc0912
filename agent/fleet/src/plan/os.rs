//! How the OS that a node runs stands to `os.version`.

use crate::cluster::node::Node;
use crate::file::Wanted;
use hybrid_core::bottlerocket::host::Version;
use hybrid_core::protocol::offer::BootStep;

/// Bottlerocket's update operator takes the Nodes that have this label.
const OF_UPDATE_OPERATOR: &str = "bottlerocket.aws/updater-interface-version";

pub struct OsChange {
    pub from: Version,
    pub to: Version,
    /// An error says why the node cannot be updated.
    pub step: Result<BootStep, &'static str>,
}

pub enum Standing {
    Right,
    /// It runs another version, and that is no difference.
    Notice(String),
    Differs(OsChange),
}

pub fn standing(wanted: &Wanted, node: &Node, may_go_back: bool) -> Standing {
    let reported = node.report().and_then(|report| report.os);
    let running = reported
        .map(|os| os.version)
        .or(node.os_version().and_then(|text| text.parse().ok()));
    // The new VM that another variant needs comes with its own version.
    let has_other_variant = wanted
        .variant()
        .zip(node.variant())
        .is_some_and(|(wanted, running)| wanted != running);
    let Some((from, to)) = running
        .zip(wanted.member.os_version)
        .filter(|(from, to)| from != to && !has_other_variant)
    else {
        return Standing::Right;
    };
    let step = match reported {
        _ if node.label(OF_UPDATE_OPERATOR).is_some() => {
            return Standing::Notice(format!(
                "it runs Bottlerocket {from}, and is left to the update operator, whose label it has"
            ));
        }
        _ if from > to && !may_go_back => {
            return Standing::Notice(format!(
                "it runs Bottlerocket {from}, which is newer than os.version; it goes back to {to} only with --allow-older os"
            ));
        }
        Some(os) if os.staged == Some(to) => Ok(BootStep::Switch(to)),
        Some(_) => Ok(BootStep::Download(to)),
        None if node.outline().is_some() => {
            Err("its agent is too old to update the OS, so change `image`")
        }
        None => Err("its OS is updated only with agent.updates"),
    };
    Standing::Differs(OsChange { from, to, step })
}

fn line(from: impl std::fmt::Display, to: Version, note: &str) -> String {
    format!("os.version: {from} -> {to} ({note})")
}

const REBOOTS: &str = "reboots the node, so needs --allow-drain";

impl OsChange {
    pub fn line(&self) -> String {
        line(self.from, self.to, self.step.err().unwrap_or(REBOOTS))
    }
}

/// For a node that two fleet files have, whatever it runs.
pub fn change_between(older: &Wanted, newer: &Wanted) -> Option<String> {
    let (from, to) = (older.member.os_version, newer.member.os_version?);
    match from {
        _ if from == Some(to) || older.variant() != newer.variant() => None,
        Some(from) if from > to => Some(line(
            from,
            to,
            "a node goes back only with --allow-older os",
        )),
        Some(from) => Some(line(from, to, REBOOTS)),
        None => Some(line("any", to, REBOOTS)),
    }
}
