//! Counts and columns in what `hybridctl` prints.

use std::{collections::BTreeMap, fmt::Display};

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Each line's cells, padded to the widest of their column.
pub fn aligned(lines: &[Vec<String>]) -> Vec<String> {
    let mut padded = vec![String::new(); lines.len()];
    for at in 0..lines.first().map_or(0, Vec::len) {
        let widths = lines.iter().map(|line| line[at].chars().count());
        let width = widths.max().unwrap_or(0);
        for (text, line) in padded.iter_mut().zip(lines) {
            *text += &format!("{:width$}  ", line[at]);
        }
    }
    padded
}

/// How often each kind comes, as in "3 applied, 1 skipped".
pub fn tallied<T: Ord + Display>(kinds: impl Iterator<Item = T>) -> String {
    let mut counts = BTreeMap::<T, usize>::new();
    kinds.for_each(|kind| *counts.entry(kind).or_default() += 1);
    let each = counts.iter().map(|(kind, count)| format!("{count} {kind}"));
    Vec::from_iter(each).join(", ")
}
