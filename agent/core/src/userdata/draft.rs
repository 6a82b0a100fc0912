//! What the documents read so far have asked for.

use super::write_files;
use crate::bottlerocket::host::Version;
use crate::document::layers::Unpacker;
use crate::document::tree::{Element, Place};
use crate::document::yaml::Allowance;
use crate::finding::{Code, Findings};
use crate::spec::{Provider, Spec};
use std::collections::BTreeMap;

/// The `spec` of every NodeConfig so far, merged, by dotted name.
pub struct Fields {
    pub place: Place,
    pub values: BTreeMap<&'static str, Element>,
}

#[derive(Default)]
pub struct Draft {
    pub spec: Spec,

    /// Each key that an earlier agent refuses, with the first release that knows it.
    pub later_keys: Vec<(Place, Version)>,
    pub enroll_place: Option<Place>,
    pub files: write_files::Files,
    pub node_config: Option<Fields>,
    pub findings: Findings,
    /// What Bottlerocket cannot do: errors, unless `ignore_unsupported` turns up somewhere.
    pub unsupported: Findings,
    pub ignore_unsupported: bool,
    /// The user-data is for another release of the agent, which may know keys that this one does not.
    pub allows_unknown: bool,
    pub unpacker: Unpacker,
    pub allowance: Allowance,
    /// What first chose the provider.
    pub chosen_by: Option<&'static str>,
}

impl Draft {
    pub fn choose(&mut self, provider: Provider, by: &'static str, place: &Place) {
        match self.chosen_by {
            None => (self.spec.provider, self.chosen_by) = (provider, Some(by)),
            Some(earlier) if self.spec.provider != provider => {
                let cause = format!("{earlier} and {by} ask for different providers");
                self.findings
                    .error(Code::BothProviders.at(place, cause, "keep one"));
            }
            Some(_) => {}
        }
    }
}
