//! `hybridctl check`: what would go wrong on a node, found before a machine is spent on it.

pub mod advice;
mod commands;
mod containers;
mod guestinfo;
mod node;
pub mod secrets_in;
mod summary;

pub use guestinfo::guestinfo_size;

use crate::bottlerocket::host::{DEFAULT_CONTAINER, Version};
use crate::bottlerocket::model::Reader;
use crate::bottlerocket::objections;
use crate::bottlerocket::settings::Settings;
use crate::bottlerocket::variant::{Build, Variant};
use crate::document::layers::{self, Unpacker};
use crate::document::{toml, tree::Element};
use crate::finding::{Code, Finding, Findings};
use crate::spec::Spec;
use crate::text;
use crate::userdata::{self, Checked, Context};
use jiff::Timestamp;
use std::collections::BTreeSet;

/// What the settings are checked for.
#[derive(Clone, Copy)]
pub struct Target {
    pub os_version: Option<Version>,
    pub variant: Option<Variant>,
    pub allow_unknown: bool,
    pub now: Timestamp,
}

impl Target {
    pub fn context<'a>(&self, origin: &'a str, settings: &'a Settings) -> Context<'a> {
        Context {
            origin,
            container: DEFAULT_CONTAINER,
            settings,
            os_version: self.os_version,
            host: None,
            now: self.now,
            in_use: false,
        }
    }

    pub fn reader(&self) -> Reader {
        Reader {
            os_version: self.os_version,
            allow_unknown: self.allow_unknown,
            strict_types: false,
        }
    }

    pub fn build(&self) -> Build {
        Build {
            version: self.os_version,
            variant: self.variant,
        }
    }

    /// Whether this OS can be a hybrid node at all.
    pub fn check_os(&self, findings: &mut Findings) {
        let build = self.build();
        if let Some(variant) = self.variant
            && let Some(why) = variant.why_absent(self.allow_unknown)
        {
            findings.error(Code::WrongVariant.at(
                variant,
                format!("Bottlerocket has no such variant for hybrid nodes: {why}"),
                "give one such as vmware-k8s-1.33",
            ));
        }
        if let Some(version) = build
            .version
            .filter(|_| !build.is_at_least(Version::FIRST_HYBRID))
        {
            let remedy = format!("use {} or later", Version::FIRST_HYBRID);
            let cause = "only the aws-k8s variants of this version can join";
            let finding = Code::OsTooOld.at(format!("Bottlerocket {version}"), cause, remedy);
            match build.variant {
                None => findings.warn(finding),
                Some(variant) if variant.is_aws => {}
                Some(_) => findings.error(finding),
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Report {
    pub findings: Findings,
    /// What the node will do. Empty if there are errors.
    pub summary: Vec<String>,
    /// What a settings file holds.
    pub settings: Option<Settings>,
}

/// A `settings.toml`, even as guestinfo carries it, or bare user-data.
pub fn file(bytes: &[u8], origin: &str, target: &Target) -> Report {
    let mut report = Report::default();
    target.check_os(&mut report.findings);
    match settings_text(bytes, origin) {
        Ok(Some(text)) => {
            settings_file(&text, origin, target, &mut report);
            guestinfo::check(bytes, origin, &mut report.findings);
        }
        Ok(None) => {
            let unknown = Settings::default();
            let context = target.context(origin, &unknown);
            node::check(
                userdata::read(bytes, &context),
                &context,
                target.build(),
                false,
                &mut report,
            );
        }
        Err(finding) => report.findings.error(finding),
    }
    if !report.findings.errors.is_empty() {
        report.summary.clear();
    }
    report
}

/// `None` for bare user-data.
pub fn settings_text(bytes: &[u8], origin: &str) -> Result<Option<String>, Finding> {
    layers::check_size(bytes, origin)?;
    let content = Unpacker::default().peel(bytes, origin)?;
    if text::decode(&content).is_some_and(|text| says_nothing(&text)) {
        let cause = "this is empty, as after a command that failed to write it";
        let remedy = "write it again; an agent that joins by SSM needs no user-data, so check its settings instead";
        return Err(Code::WrongFile.at(origin, cause, remedy));
    }
    let named_so = origin.to_lowercase().ends_with(".toml");
    if !named_so && !text::decode(&content).is_some_and(|text| userdata::is_settings_file(&text)) {
        return Ok(None);
    }
    layers::check_size(&content, origin)?;
    if Unpacker::default().open_guestinfo(bytes, origin)? != *content {
        let cause = "these settings are encoded more often than Bottlerocket undoes";
        return Err(Code::BadEncoding.at(
            origin,
            cause,
            "use base64 once, with at most gzip inside it",
        ));
    }
    // Unlike the agent, Bottlerocket reads no UTF-16.
    let text = text::decode_utf8(&content).ok_or_else(|| text::not_text(origin))?;
    Ok(Some(text.into()))
}

/// Whether it is only blanks, comments, and what `yq` or `jq` prints for no input.
fn says_nothing(text: &str) -> bool {
    let is_unseen = |c: char| c.is_whitespace() || c.is_control() || "\u{feff}\u{200b}".contains(c);
    text.split(['\n', '\r'])
        .map(|line| line.trim_matches(is_unseen))
        .all(|line| {
            (line.starts_with('#') && line != "#cloud-config")
                || ["", "---", "...", "null", "~", "{}", "[]", "\"\""].contains(&line)
        })
}

fn settings_file(text: &str, origin: &str, target: &Target, report: &mut Report) {
    let findings = &mut report.findings;
    let misplaced = |kind| {
        let cause = format!("this is {kind}, and Bottlerocket boots only from settings in TOML");
        let remedy = format!(
            "give its base64 as settings.host-containers.{DEFAULT_CONTAINER}.user-data, or check it under a name that does not end in .toml"
        );
        Code::WrongFile.at(origin, cause, remedy)
    };
    let parsed = toml::parse(text, origin).map_err(|error| {
        let kind = userdata::kind_of(text).filter(|_| !userdata::is_settings_file(text));
        kind.map_or(error, misplaced)
    });
    let Some(root) = findings.keep(parsed) else {
        return;
    };
    root.allow_keys(&["settings"], findings);
    let reader = Reader {
        strict_types: true,
        ..target.reader()
    };
    let table = findings.keep(root.require("settings"));
    let Some(nested) = table.and_then(|table| reader.read("", table, findings)) else {
        return;
    };
    let given = report.settings.insert(Settings::from_nested(nested));
    let mut parts = settings(given, None, target);
    // A value that was refused has been reported, and should not be called missing as well.
    let mut refused = Settings::of("", table.map(Element::to_json));
    refused.retain(|key| given.get(key).is_none());
    let refused = BTreeSet::from_iter(refused.keys().map(|key| format!("settings.{key}")));
    let is_news = |finding: &Finding| !refused.contains(&finding.place);
    if !report.findings.errors.is_empty() {
        parts.findings.errors.retain(is_news);
        parts.findings.warnings.retain(is_news);
    }
    report.findings.absorb(parts.findings);
    report.summary = parts.summary;
}

/// `spec` saves reading the agent's user-data, for a caller that has just made it.
pub fn settings(given: &Settings, spec: Option<Spec>, target: &Target) -> Report {
    let mut report = Report::default();
    let of_variant = objections::to_variant(given, target.build());
    report.findings.add_all(of_variant);
    commands::check(given, target.build(), &mut report.findings);
    let Some(name) = report.findings.keep(containers::agent(given)) else {
        return report;
    };
    let table = format!("host-containers.{name}");
    let [source, user_data] = ["source", "user-data"].map(|key| format!("{table}.{key}"));
    let is_update = given.keys().all(|key| key == source || key == user_data);
    if is_update {
        report
            .summary
            .push("only an update for a running node: it cannot boot one".into());
    }
    containers::check(given, &table, is_update, &mut report.findings);
    let origin = format!("settings.{user_data}");
    let context = Context {
        container: &name,
        ..target.context(&origin, given)
    };
    let bytes = || {
        given
            .text(&user_data)
            .and_then(text::from_strict_base64)
            .unwrap_or_default()
    };
    let checked = match spec {
        Some(_) => Checked {
            spec,
            findings: Findings::default(),
        },
        None => userdata::read(&bytes(), &context),
    };
    node::check(checked, &context, target.build(), !is_update, &mut report);
    report
}
