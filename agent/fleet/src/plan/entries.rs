//! A whole plan: of a fleet file against the cluster, or against an older file.

use super::File;
use super::entry::{Action, Entry};
use super::survey::Survey;
use crate::cluster::names::{self, Index};
use crate::cluster::{node::Node, owner};
use crate::file::{Member, NAME_LABEL};
use hybrid_core::finding::Findings;
use std::collections::BTreeSet;

/// After an error, no entry may be acted on.
pub fn of_fleet<'a>(file: &'a File, survey: &Survey, findings: &mut Findings) -> Vec<Entry<'a>> {
    let index = Index::new(&file.members, &survey.nodes);
    let of_member = |wanted| Entry::of_member(wanted, &file.name, &index, survey);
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
    let is_unlisted =
        |node: &&Node| file.is_whole && node.is_hybrid() && !shown.contains(node.name());
    entries.extend(survey.nodes.iter().filter(is_unlisted).map(Entry::unlisted));
    // A machine that joined before this fleet file existed has no label with its name.
    if survey.nodes.iter().any(|node| {
        node.is_hybrid()
            && !shown.contains(node.name())
            && names::claim(node).or(owner::of(node)).is_none()
    }) {
        for entry in entries
            .iter_mut()
            .filter(|entry| entry.action == Action::Create)
        {
            entry.notices.push(format!("if its machine has joined already, make no VM, and give its Node the label {NAME_LABEL}=NAME"));
        }
    }
    super::machines::amend(&mut entries, file, survey, findings);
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
            Some((before, after)) => {
entry.add_all(&after.changes_since(before));
super::os::change_between(before, after).iter().for_each(|line| entry.add(Action::Update, line));
let machines = after.member.machine.as_ref().zip(before.member.machine.as_ref());
machines.iter().flat_map(|(new, old)| new.changes_since(old)).for_each(|line| entry.add(Action::Rebuild, &line));
}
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
