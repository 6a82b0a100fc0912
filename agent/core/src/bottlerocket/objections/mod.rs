//! Settings that Bottlerocket's API takes, and to which a template or a program behind it objects.
//!
//! What concerns one value is a row of `demands.tsv`. What concerns several is in the modules here.

mod demands;
mod kubelet;
mod registries;
mod tables;

use crate::bottlerocket::model;
use crate::bottlerocket::settings::Settings;
use crate::bottlerocket::variant::Build;
use crate::finding::{Code, Finding};

pub struct Objection {
    /// The settings and tables that take part in it.
    keys: Vec<String>,
    pub finding: Finding,
}

impl Objection {
    pub fn concerns(&self, key: &str) -> bool {
        self.keys
            .iter()
            .any(|own| super::settings::is_within(key, own))
    }
}

#[derive(derive_more::Constructor)]
struct Review<'a> {
    known: &'a Settings,
    build: Build,
    found: Vec<Objection>,
}

impl Review<'_> {
    /// The finding is placed at the first of `keys`.
    fn object(&mut self, code: Code, keys: &[&str], cause: &str, remedy: &str) {
        let place = format!("settings.{}", keys.first().unwrap_or(&""));
        self.found.push(Objection {
            keys: keys.iter().map(|key| key.to_string()).collect(),
            finding: code.at(place, cause, remedy),
        });
    }
}

/// To settings that may be only some of a machine's.
pub fn to_values(known: &Settings, build: Build) -> Vec<Objection> {
    let mut review = Review::new(known, build, Vec::new());
    demands::review(&mut review);
    kubelet::review(&mut review);
    review.found
}

/// To all of a machine's settings.
pub fn to_whole(known: &Settings, build: Build) -> Vec<Objection> {
    let mut review = Review::new(known, build, to_values(known, build));
    tables::review(&mut review);
    registries::review(&mut review);
    review.found
}

/// For settings that the API has yet to see.
pub fn to_variant(given: &Settings, build: Build) -> impl Iterator<Item = Finding> {
    let tables = model::tables_of_some_variants().iter();
    let used = tables.filter(|(table, _)| given.table(table).next().is_some());
    used.filter_map(move |(table, variants)| {
        let place = format!("settings.{table}");
        let cause = format!(
            "only the {variants} variants have this, and the boot of any other stops at it"
        );
        let Some(variant) = build.variant else {
            return Some(Code::NeedsVariant.at(place, cause, demands::NAME_THE_VARIANT));
        };
        let has_it = match *variants {
            "aws" => variant.is_aws,
            _ => variant.has_nvidia,
        };
        (!has_it).then(|| Code::WrongVariant.at(place, cause, format!("remove it for {variant}")))
    })
}
