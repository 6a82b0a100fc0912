//! Whether kubelet's rendered files, and the kubelet that runs, carry the node's settings.

pub use crate::bottlerocket::host::Process;

use crate::bottlerocket::host::HostView;
use crate::bottlerocket::path::{HostPath, KUBELET_CONFIG, KUBELET_ENV, KUBELET_UNIT};
use crate::bottlerocket::settings::{self, Settings, comparable};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeSet;

/// Kubelet has this once the cluster has approved its request for one.
pub const SERVING_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";

/// A start time is worked out from two readings that each count hundredths of a second.
const START_TIME_ERROR: SignedDuration = SignedDuration::from_millis(25);

impl Process {
    /// The provider ID is not among the arguments, so only the start time can vouch for it.
    pub fn predates(&self, rendered_at: Timestamp, settings: &Settings) -> bool {
        let arguments = || self.arguments.iter().map(String::as_str);
        let labels = flag(arguments(), "--node-labels");
        flag(arguments(), "--hostname-override") != settings.text(settings::NODE_NAME)
            || labels.is_some_and(|labels| !lists(labels, settings, settings::LABELS))
            || self
                .started_at
                .is_some_and(|at| rendered_at.duration_since(at) > START_TIME_ERROR)
    }
}

#[derive(Debug, PartialEq)]
pub enum Rendered {
    /// They carry the settings, and were last written at this time.
    Current(Timestamp),
    Behind,
    /// Unreadable, being rewritten, or laid out by an OS newer than we know.
    Unrecognised,
}

pub fn rendered_at(host: &dyn HostView) -> Option<Timestamp> {
    host.file(&HostPath::known(KUBELET_CONFIG)).modified()
}

pub fn rendered(host: &dyn HostView, settings: &Settings) -> Rendered {
    let [unit, config, env] =
        [KUBELET_UNIT, KUBELET_CONFIG, KUBELET_ENV].map(|p| host.watched_file(&HostPath::known(p)));
    let name = unit.text().contains("/kubelet").then(|| {
        let name = flag(unit.text().split_whitespace(), "--hostname-override");
        name == settings.text(settings::NODE_NAME)
    });
    let provider_id = (config.text().contains("KubeletConfiguration")).then(|| {
        let (found, wanted) = (
            line_value(config.text(), "providerID:"),
            settings.text(settings::PROVIDER_ID),
        );
        found == wanted || found == wanted.map(escaped).as_deref()
    });
    let labels = line_value(env.text(), "NODE_LABELS=").map(|labels| {
        let taints = line_value(env.text(), "NODE_TAINTS=").unwrap_or_default();
        lists(labels, settings, settings::LABELS) && lists(taints, settings, settings::TAINTS)
    });
    let verdicts = [name, provider_id, labels];
    let modified = [unit, config, env]
        .iter()
        .filter_map(|f| f.modified())
        .max();
    match modified {
        _ if verdicts.contains(&Some(false)) => Rendered::Behind,
        Some(modified) if !verdicts.contains(&None) => Rendered::Current(modified),
        _ => Rendered::Unrecognised,
    }
}

/// A value as Bottlerocket's templates write it: they escape it as if for HTML.
pub fn escaped(value: &str) -> String {
    let escape = |character| match character {
        '&' => "&amp;".into(),
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '"' => "&quot;".into(),
        '\'' | '`' | '=' => format!("&#x{:X};", u32::from(character)),
        _ => character.to_string(),
    };
    value.chars().map(escape).collect()
}

pub fn line_value<'a>(file: &'a str, prefix: &str) -> Option<&'a str> {
    let value = file.lines().find_map(|line| line.strip_prefix(prefix))?;
    Some(value.trim().trim_matches('"'))
}

fn flag<'a>(mut words: impl Iterator<Item = &'a str>, name: &str) -> Option<&'a str> {
    let rest = words.find_map(|word| word.strip_prefix(name))?;
    let value = rest.strip_prefix('=').or_else(|| words.next())?;
    Some(value.trim_matches('"'))
}

/// Whether a list such as `a=1,b=2` has every label or taint of a settings table.
fn lists(list: &str, settings: &Settings, table: &str) -> bool {
    // A taint without a value may be written `key:Effect` or `key=:Effect`.
    let listed: BTreeSet<String> = list.split(',').map(|i| i.replace("=:", ":")).collect();
    settings.table(table).all(|(key, values)| {
        let is_listed =
            |value: &String| listed.contains(&format!("{key}={value}").replace("=:", ":"));
        comparable(values).iter().all(is_listed)
    })
}
