//! The VMs of the nodes that have left the file.

use super::File;
use super::entry::{Action, Entry};
use super::holdings::Holdings;
use super::work::{Kind, Work};
use crate::cluster::names;
use crate::file::Driver;
use crate::machine::vm::Power;
use crate::plan::joining::runs_on;
use std::collections::{BTreeMap, BTreeSet};

/// The retirement of each node that has a VM of ours, by its name. A node that is being replaced has two.
pub fn retirements<'a>(holdings: &Holdings<'a>) -> BTreeMap<&'a str, Vec<Work>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (name, (node, made)) in &holdings.made {
        let (site, pool) = (made.site.clone(), made.pool.clone());
        all.insert(
            *name,
            vec![Work {
                kind: Kind::Retire,
                node_name: Some(node.name().into()),
                command: Some(made.command.clone()),
                site,
                pool,
                ..Work::default()
            }],
        );
    }
    for (name, vms) in &holdings.ours {
        let works = vms.iter().map(|(vm, mark)| {
            let unsealed = || {
                holdings.nodes.values().find(|node| {
                    names::claim(node) == Some(name) && runs_on(node, vm) == Some(true)
                })
            };
            let node_name = mark
                .node_name
                .clone()
                .or_else(|| Some(unsealed()?.name().into()));
            Work {
                kind: Kind::Retire,
                old: Some((*vm).clone()),
                node_name,
                site: mark.site.clone(),
                pool: mark.pool.clone(),
                ..Work::default()
            }
        });
        all.insert(name, works.collect());
    }
    all
}

/// The cluster's word is not enough to run a program on the operator's machine.
pub fn unknown_command(work: &Work, members: &[crate::file::Member]) -> Option<String> {
    let driver = Driver::Command(work.command.clone()?);
    let is_given = members
        .iter()
        .filter_map(|member| member.machine.as_ref())
        .any(|machine| machine.driver == driver);
    (!is_given).then(|| "no node of the file has the command that made its VM; put the node back, and run `hybridctl node retire --allow-destroy`".into())
}

/// Says so if more than one node, and more than a tenth of a pool or site, have left.
fn mass_departure(all: &BTreeMap<&str, Vec<Work>>, listed: &BTreeSet<&str>) -> Option<String> {
    let mut counts = BTreeMap::<_, (usize, usize)>::new();
    for (name, work) in all
        .iter()
        .filter_map(|(name, works)| Some((name, works.first()?)))
    {
        for group in [("pool", &work.pool)]
            .into_iter()
            .chain(work.site.as_ref().map(|site| ("site", site)))
        {
            let (left, total) = counts.entry(group).or_default();
            (*left, *total) = (*left + usize::from(!listed.contains(name)), *total + 1);
        }
    }
    let ((kind, group), (left, total)) = counts
        .into_iter()
        .find(|(_, (left, total))| *left > 1 && left * 10 > *total)?;
    Some(format!(
        "{left} of the {total} nodes of the {kind} {group} have left the file, which may be a broken export, so no VM is destroyed; put them back, or name them to `hybridctl node retire --allow-destroy`"
    ))
}

pub fn amend(entries: &mut Vec<Entry>, file: &File, holdings: &Holdings) {
    let listed = BTreeSet::from_iter(file.members.iter().map(|member| &*member.name));
    let mut all = retirements(holdings);
    let veto = mass_departure(&all, &listed);
    all.retain(|name, _| file.is_whole && !listed.contains(name));
    for (name, mut works) in all {
        let Some(work) = works.pop() else { continue };
        let node = holdings.node(work.node_name.as_deref());
        let is_unreached =
            node.is_none() && work.old.as_ref().is_some_and(|vm| vm.power != Power::Off);
        let by_name =
            |why| format!("{why}, so it goes only by `hybridctl node retire --allow-destroy`");
        let obstacle = match works.is_empty() {
            false => Some(by_name("its replacement is unfinished")),
            true if is_unreached => Some(by_name("its VM has no Node, and is not off")),
            true => unknown_command(&work, &file.members),
        };
        entries.retain(|entry| {
            entry.wanted.is_some() || node.is_none() || entry.node_name != work.node_name
        });
        let mut entry = Entry::retire(name);
        let text = obstacle
            .as_deref()
            .unwrap_or("it is drained, and its VM destroyed (needs --allow-destroy)");
        entry.restate(Action::Retire, &format!("not in the file: {text}"));
        (entry.node_name, entry.is_to_be_changed) =
            (node.map(|node| node.name().into()), obstacle.is_none());
        (entry.work, entry.obstacle) = (obstacle.is_none().then(|| work.into()), obstacle);
        entries.push(entry);
    }
    for entry in entries {
        if let Some((work, veto)) = entry
            .work
            .as_mut()
            .zip(veto.as_ref())
            .filter(|(work, _)| work.kind.may_destroy())
        {
            work.veto = Some(veto.clone());
            entry.notices.push(hybrid_core::text::strip_controls(veto));
        }
    }
}
