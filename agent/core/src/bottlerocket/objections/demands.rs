//! `demands.tsv`: what the programs behind the API demand of one value.
//!
//! In a key, `*` is any name, `a|b` is either, and `[]` is each table of a list. A row with a `when`
//! holds only for those releases of the OS or of Kubernetes.

use super::{Objection, Review};
use crate::bottlerocket::host::Version;
use crate::bottlerocket::kubelet::escaped;
use crate::bottlerocket::model::quantity;
use crate::bottlerocket::settings::{self, comparable, items, segments};
use crate::bottlerocket::variant::Build;
use crate::finding::Code;
use crate::names::{self, made_of};
use crate::text;
use jiff::SignedDuration;
use serde_json::Value;
use std::{collections::BTreeMap, sync::LazyLock};

pub const NAME_THE_VARIANT: &str = "name the machine's variant with --variant, and this is checked";

/// Whether one word of a value meets the demand, given the demand's argument.
type Demand = fn(&str, &str) -> bool;

#[derive(Clone, Copy)]
enum When {
    Always,
    OsFrom(Version),
    OsBefore(Version),
    KubernetesBefore(u32),
}

struct Row {
    pattern: Vec<Vec<&'static str>>,
    demand: Demand,
    argument: &'static str,
    when: When,
    code: Code,
    cause: &'static str,
    remedy: &'static str,
}

/// By the first name of their key.
static ROWS: LazyLock<BTreeMap<&str, Vec<Row>>> = LazyLock::new(|| {
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for row in include_str!("demands.tsv").lines().filter_map(Row::parse) {
        rows.entry(row.pattern[0][0]).or_default().push(row);
    }
    rows
});

impl Row {
    fn parse(line: &'static str) -> Option<Self> {
        let columns = Vec::from_iter(line.split('\t'));
        let [key, demand, when, code, cause, remedy] = columns[..] else {
            return None;
        };
        let (demand, argument) = demand.split_once(' ').unwrap_or((demand, ""));
        let when = if let Some(version) = when.strip_prefix("os>=") {
            When::OsFrom(version.parse().ok()?)
        } else if let Some(version) = when.strip_prefix("os<") {
            When::OsBefore(version.parse().ok()?)
        } else if let Some(minor) = when.strip_prefix("kubernetes<1.") {
            When::KubernetesBefore(minor.parse().ok()?)
        } else {
            when.is_empty().then_some(When::Always)?
        };
        let choices = |name: &'static str| name.split('|').collect();
        Some(Self {
            pattern: segments(key).into_iter().map(choices).collect(),
            demand: demand_named(demand)?,
            argument,
            when,
            code: *Code::ALL.iter().find(|known| known.name() == code)?,
            cause,
            remedy,
        })
    }

    fn matches(&self, path: &[&str]) -> bool {
        let fits =
            |(choices, name): (&Vec<&str>, &&str)| choices[0] == "*" || choices.contains(name);
        self.pattern.len() == path.len() && self.pattern.iter().zip(path).all(fits)
    }

    /// The code and remedy for this build, if the row holds for it.
    fn verdict(&self, build: Build) -> Option<(Code, &'static str)> {
        let holds = match (self.when, build.variant) {
            (When::Always, _) => true,
            (When::OsFrom(version), _) => build.is_at_least(version),
            (When::OsBefore(version), _) => !build.is_at_least(version),
            (When::KubernetesBefore(minor), Some(variant)) => variant.kubernetes_minor < minor,
            (When::KubernetesBefore(_), None) => {
                return Some((Code::NeedsVariant, NAME_THE_VARIANT));
            }
        };
        holds.then_some((self.code, self.remedy))
    }
}

fn demand_named(name: &str) -> Option<Demand> {
    Some(match name {
        "never" => |_, _| false,
        "one-of" => |word, choices| choices.split('|').any(|choice| choice == word.trim()),
        "none-of" => |word, choices| choices.split('|').all(|choice| choice != word),
        "starts-with" => |word, start| word.starts_with(start),
        "lacks" => |word, these| {
            !word.contains(|c: char| these.contains(c) || (c.is_control() && c != '\t'))
        },
        "at-least" => |word, least| magnitude(word) >= magnitude(least),
        "zero-or-at-least" => {
            |word, least| magnitude(word) == Some(0.0) || magnitude(word) >= magnitude(least)
        }
        "not-zero" => |word, _| quantity(word) != Some(0.0),
        "unescaped" => |word, _| escaped(word) == word,
        "yaml-text" => |word, _| names::is_yaml_text(word),
        "ascending" => |word, _| word.split(',').all(ascends),
        "https-url" => {
            |word, _| url::Url::parse(word).is_ok() && word.to_lowercase().starts_with("https://")
        }
        "base64-of-text" => |word, _| {
            text::decode_utf8(&text::from_strict_base64(word).unwrap_or_default()).is_some()
        },
        "namespaced-sysctl" => |word, _| is_namespaced(word),
        "registry-name" => |word, _| word == "*" || made_of(word, ".-_:[]", 1..=260),
        "registry-pattern" => |word, _| {
            made_of(word, "*.-_:/[]", 1..=512)
                && url::Url::parse(&format!("https://{word}")).is_ok()
        },
        _ => return None,
    })
}

/// A number, or a duration in seconds.
fn magnitude(word: &str) -> Option<f64> {
    let seconds = || {
        word.parse()
            .ok()
            .map(|time: SignedDuration| time.as_secs_f64())
    };
    word.parse().ok().or_else(seconds)
}

fn ascends(range: &str) -> bool {
    range
        .split('-')
        .map(|end| end.parse::<u32>().ok())
        .is_sorted()
}

/// A sysctl, or a group of them that ends in `*`, of which each pod has a copy of its own.
fn is_namespaced(pattern: &str) -> bool {
    const OF_IPC: &str = "sem shm shmall shmmax shmmni shm_rmid_forced msg msgmax msgmnb msgmni";
    let pattern = pattern.replace('/', ".");
    let name = pattern.strip_suffix('*').unwrap_or(&pattern);
    let is_word = |word: &str| {
        made_of(word, "-_", 1..=253) && !word.starts_with(['-', '_']) && word == word.to_lowercase()
    };
    let (parents, last) = name.rsplit_once('.').unwrap_or_default();
    let is_whole = |word: &str| is_word(word) && !word.ends_with(['-', '_']);
    let ends_well = if name == pattern {
        is_whole(last)
    } else {
        last.is_empty() || is_word(last)
    };
    ends_well
        && parents.split('.').all(is_whole)
        && (name.starts_with("net.")
            || name.starts_with("fs.mqueue.")
            || (parents == "kernel" && OF_IPC.split(' ').any(|known| known == last)))
}

pub(super) fn review(review: &mut Review) {
    for (key, value) in review.known.iter() {
        // The kernel takes a sysctl's name with slashes too.
        let dotted = key
            .strip_prefix("kernel.sysctl.")
            .map(|name| name.trim_matches('"').replace('/', "."));
        let path = dotted
            .as_ref()
            .map_or_else(|| segments(key), |name| vec!["kernel", "sysctl", name]);
        judge(review, &path, key, value);
        for (index, table) in items(value).enumerate() {
            for (name, value) in table.as_object().into_iter().flatten() {
                let path = [&path[..], &["[]", name]].concat();
                judge(review, &path, &format!("{key}[{index}].{name}"), value);
            }
        }
    }
}

fn judge(review: &mut Review, path: &[&str], key: &str, value: &Value) {
    let rows = path.first().and_then(|table| ROWS.get(table));
    for row in rows.into_iter().flatten().filter(|row| row.matches(path)) {
        let is_met = comparable(value)
            .iter()
            .all(|word| (row.demand)(word, row.argument));
        if let Some((code, remedy)) = row.verdict(review.build).filter(|_| !is_met) {
            // The API wants the rest of an entry with any part of it, so an entry stands or falls whole.
            let named = row.pattern.iter().position(|choices| choices[0] == "*");
            let entry = &path[..named.map_or(path.len(), |at| at + 1)];
            review.found.push(Objection {
                keys: vec![settings::joined(entry)],
                finding: code.at(format!("settings.{key}"), row.cause, remedy),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_line_of_the_table_is_read() {
        let lines = include_str!("demands.tsv").lines().skip(1);
        assert_eq!(super::ROWS.values().flatten().count(), lines.count());
    }
}
