//! A plan for people: one line for each change, under the shortest name for the nodes that get it.

use super::entry::{Action, Entry};
use crate::wording::{counted, tallied};
use hybrid_core::text::first_few;
use std::collections::BTreeMap;

/// `--json` has them all.
const MOST_NAMES: usize = 6;
/// A longer heading gets a line of its own.
const WIDEST_HEADING: usize = 32;

fn symbol(action: Action) -> char {
    match action {
        Action::Update => '~',
        Action::Rebuild => '!',
        Action::Create => '+',
        Action::Retire => '-',
        Action::None => 'i',
    }
}

/// Each pool and site, and the whole plan, under the positions of its entries.
fn named_groups<'a>(entries: &'a [Entry]) -> BTreeMap<Vec<usize>, &'a str> {
    let mut groups = BTreeMap::<(u8, &str), Vec<usize>>::new();
    let running = entries
        .iter()
        .enumerate()
        .filter(|(_, entry)| entry.action != Action::Create);
    for (at, wanted) in running.filter_map(|(at, entry)| Some((at, entry.wanted?))) {
        let site = wanted.member.site.as_deref().map(|site| (1, site));
        // Of two groups with the same nodes, the later one names them.
        for group in [(0, "all"), (2, &*wanted.member.pool)]
            .into_iter()
            .chain(site)
        {
            groups.entry(group).or_default().push(at);
        }
    }
    groups
        .into_iter()
        .map(|((_, name), members)| (members, name))
        .collect()
}

fn heading(members: &[usize], entries: &[Entry], groups: &BTreeMap<Vec<usize>, &str>) -> String {
    if let Some(name) = groups.get(members).filter(|_| members.len() > 2) {
        return format!("{name} ({})", counted(members.len(), "node"));
    }
    let names = members.iter().map(|at| &entries[*at].name);
    first_few(names, MOST_NAMES).unwrap_or_default()
}

fn summary(entries: &[Entry]) -> String {
    let actions = || {
        entries
            .iter()
            .filter(|entry| !entry.is_stranger)
            .map(|entry| entry.action)
    };
    let nodes = counted(actions().count(), "node");
    let doubt = match entries
        .iter()
        .filter(|entry| entry.is_partly_compared)
        .count()
    {
        0 => String::new(),
        count => format!(
            " Some secrets or VMs of {} were not compared.",
            counted(count, "node")
        ),
    };
    match actions().all(|action| action == Action::None) {
        true => format!("No changes to {nodes}.{doubt}"),
        false => format!("{nodes}: {}.{doubt}", tallied(actions())),
    }
}

pub fn show(entries: &[Entry]) -> Vec<String> {
    let mut by_text = BTreeMap::<(Action, &str), Vec<usize>>::new();
    for (at, entry) in entries.iter().enumerate() {
        let changes = entry
            .changes
            .iter()
            .map(|(action, text)| (*action, &**text));
        for line in changes.chain(entry.notices.iter().map(|text| (Action::None, &**text))) {
            by_text.entry(line).or_default().push(at);
        }
    }
    let mut by_nodes = BTreeMap::<_, Vec<&str>>::new();
    for ((action, text), members) in by_text {
        by_nodes
            .entry((action, std::cmp::Reverse(members.len()), members))
            .or_default()
            .push(text);
    }
    let groups = named_groups(entries);
    let headed = |((action, _, members), texts): ((Action, _, Vec<usize>), _)| {
        (
            format!("{} {}", symbol(action), heading(&members, entries, &groups)),
            texts,
        )
    };
    let blocks = Vec::from_iter(by_nodes.into_iter().map(headed));
    let widths = blocks.iter().map(|(heading, _)| heading.chars().count());
    let width = widths
        .filter(|width| *width <= WIDEST_HEADING)
        .max()
        .unwrap_or(2);
    let mut lines = Vec::new();
    for (mut heading, texts) in blocks {
        if heading.chars().count() > width {
            lines.push(std::mem::take(&mut heading));
        }
        lines.extend(
            texts
                .iter()
                .map(|text| format!("{:width$}  {text}", std::mem::take(&mut heading))),
        );
    }
    lines.push(summary(entries));
    lines
}
