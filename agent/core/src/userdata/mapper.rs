//! Turns a NodeConfig's options into settings, and notes those that Bottlerocket cannot take.

use super::Context;
use super::draft::Draft;
use crate::bottlerocket::model::{self, Reader};
use crate::bottlerocket::settings::Settings;
use crate::document::tree::Element;
use crate::finding::{Code, Findings};
use derive_more::{Deref, DerefMut};

/// Collects the settings that kubelet's and containerd's options map to.
#[derive(Deref, DerefMut)]
pub struct Mapper<'a> {
    pub model: Reader,
    #[deref(forward)]
    #[deref_mut(forward)]
    pub draft: &'a mut Draft,
    pub mapped: Settings,
    pub context: &'a Context<'a>,
}

impl Mapper<'_> {
    pub fn set(&mut self, key: &str, element: &Element) {
        self.spec
            .options
            .secret_settings
            .extend(model::from_variables(key, element));
        let mut found = Findings::default();
        self.mapped
            .set(key, self.model.read(key, element, &mut found));
        for finding in found.errors {
            if finding.is(Code::SettingTooNew) || finding.is(Code::UnknownKey) {
                self.draft.unsupported.error(finding);
            } else if self.context.in_use {
                // An earlier release accepted it, and the node must not lose all else over it.
                let cause = format!("{}, so the agent does not set it", finding.cause);
                self.findings
                    .warn(Code::HeldBack.at(finding.place, cause, finding.remedy));
            } else {
                self.findings.error(finding);
            }
        }
    }

    pub fn unsupported(&mut self, element: &Element, cause: String, way_out: &str) {
        self.draft
            .unsupported
            .error(Code::Unsupported.at(&element.place, cause, way_out));
    }
}
