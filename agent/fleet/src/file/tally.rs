//! The findings of many nodes, with each problem said once, where it can be mended.

use super::cells::Cells;
use super::inventory::Inventory;
use super::merged::Merged;
use crate::file::{Member, Pool};
use hybrid_core::bottlerocket::netdog::STORE_COMMAND;
use hybrid_core::bottlerocket::settings::{self, segments};
use hybrid_core::document::tree::{Element, Place};
use hybrid_core::finding::Code;
use hybrid_core::finding::{Finding, Findings};
use hybrid_core::userdata;
use std::collections::BTreeMap;
use std::rc::Rc;

/// More than [`Findings`] lists, so that it says when there are more.
const MOST_PROBLEMS: usize = 1000;
const MOST_NAMED_AT_A_LAYER: usize = 5;
const MOST_NAMED: usize = 50;

struct Problem {
    finding: Finding,
    is_error: bool,
    /// Its place is in a layer, and does not differ from node to node.
    is_at_a_layer: bool,
    count: usize,
    nodes: Vec<String>,
    /// The rows that it comes from, in the first inventory that has one.
    rows: Option<(Rc<Inventory>, Vec<usize>)>,
}

#[derive(Default)]
pub struct Tally {
    problems: Vec<Problem>,
    /// By code, place and cause.
    positions: BTreeMap<(Code, String, String), usize>,
    counts: [usize; 2],
}

impl Tally {
    /// A node that is not selected counts only where it clashes with one that is.
    pub fn add_of(&mut self, member: &Member, merged: &Merged, pool: &Pool, mut found: Findings) {
        if !member.is_selected {
            found.errors.retain(|error| error.is(Code::SameIdentity));
            found.warnings.clear();
        }
        self.add(
            &member.name,
            &merged.layer,
            merged.cells.as_ref(),
            &pool.layer.place,
            found,
        );
    }

    /// `layer` is the node's merged one, and `pool` the place of its pool.
    pub fn add(
        &mut self,
        node: &str,
        layer: &Element,
        cells: Option<&Cells>,
        pool: &Place,
        found: Findings,
    ) {
        let errors = found.errors.into_iter().map(|finding| (finding, true));
        for (mut finding, is_error) in
            errors.chain(found.warnings.into_iter().map(|finding| (finding, false)))
        {
            let setting = finding.place.strip_prefix("settings.");
            let origin = setting.and_then(|setting| origin_of(setting, layer));
            let is_at_a_layer =
                origin.is_some() || (setting.is_none() && finding.place != layer.place.to_string());
            finding.place = match (origin, setting) {
                (Some(origin), _) => format!("{}, as {}", origin.place, finding.place),
                (None, Some(_)) => format!("{pool}, as {}", finding.place),
                (None, None) if is_at_a_layer => finding.place,
                (None, None) => pool.to_string(),
            };
            // Each cell of a column may be wrong in its own words.
            let is_of_a_cell = is_at_a_layer && cells.is_some_and(|cells| cells.bear_on(&finding));
            let cause = if is_of_a_cell {
                String::new()
            } else {
                finding.cause.clone()
            };
            let cells = cells.filter(|_| is_of_a_cell || finding.is(Code::SameIdentity));
            let key = (finding.code, finding.place.clone(), cause);
            let count = &mut self.counts[usize::from(is_error)];
            if *count >= MOST_PROBLEMS && !self.positions.contains_key(&key) {
                continue;
            }
            let at = *self.positions.entry(key).or_insert(self.problems.len());
            if at == self.problems.len() {
                *count += 1;
                self.problems.push(Problem {
                    finding,
                    is_error,
                    is_at_a_layer,
                    count: 0,
                    nodes: Vec::new(),
                    rows: None,
                });
            }
            let problem = &mut self.problems[at];
            problem.count += 1;
            if let Some(cells) = cells {
                let (inventory, rows) = problem
                    .rows
                    .get_or_insert((cells.inventory.clone(), Vec::new()));
                rows.extend(Rc::ptr_eq(inventory, &cells.inventory).then_some(cells.row));
            }
            if problem.nodes.len() < MOST_NAMED {
                problem.nodes.push(node.into());
            }
        }
    }

    pub fn has_errors(&self) -> bool {
        self.counts[1] > 0
    }

    pub fn report(self, findings: &mut Findings) {
        for mut problem in self.problems {
            let (count, nodes, names) = (problem.count, &problem.nodes, problem.nodes.join(", "));
            problem.finding.place += &match count {
                1 if names_node(&problem.finding.place, &names) => String::new(),
                1 => format!(" (node {names})"),
                _ if problem.is_at_a_layer && count > MOST_NAMED_AT_A_LAYER => {
                    format!(" ({count} nodes, such as {})", nodes[0])
                }
                _ if count > nodes.len() => format!(" ({count} nodes: {names} and more)"),
                _ => format!(" ({count} nodes: {names})"),
            };
            if let Some((inventory, rows)) = &problem.rows {
                problem.finding.place += &format!(", from {}", inventory.lines(rows));
            }
            match problem.is_error {
                true => findings.error(problem.finding),
                false => findings.warn(problem.finding),
            }
        }
    }
}

/// Where the text names the node. `web-1` is not named by `web-10`, nor `web` by `web-hosts.csv`.
fn mention(text: &str, node: &str) -> Option<usize> {
    let continues = |c: char| c.is_alphanumeric() || c == '-';
    text.match_indices(node).map(|(at, _)| at).find(|&at| {
        !text[..at].ends_with(continues) && !text[at + node.len()..].starts_with(continues)
    })
}

fn names_node(place: &str, node: &str) -> bool {
    mention(place, node).is_some()
}

pub fn with_placeholder(text: &str, node: &str) -> String {
    match mention(text, node).filter(|_| !node.is_empty()) {
        Some(at) => format!(
            "{}{{node}}{}",
            &text[..at],
            with_placeholder(&text[at + node.len()..], node)
        ),
        None => text.into(),
    }
}

/// The value of the layer that a setting was made from.
fn origin_of<'a>(setting: &str, layer: &'a Element) -> Option<&'a Element> {
    let setting = setting.split([',', '[']).next()?;
    if let Some(passed) = layer.at(&[&["settings"], &segments(setting)[..]].concat()) {
        return Some(passed);
    }
    if let Some(option) = userdata::kubelet::option_of(setting) {
        let in_config = [&["kubelet", "config"], &segments(&option)[..]].concat();
        return layer
            .at(&in_config)
            .or(layer.at(&["kubelet", "flags"]))
            .or(layer.at(&["kubelet"]));
    }
    match setting {
        _ if setting == super::host::agent_key("source") => layer.at(&["image"]),
        _ if setting.starts_with("container-registry") => layer.at(&["registryMirror"]),
        settings::PROXY => layer.at(&["proxy", "url"]),
        settings::NO_PROXY => layer.at(&["proxy", "noProxy"]),
        STORE_COMMAND => layer.at(&["network"]),
        _ => None,
    }
}
