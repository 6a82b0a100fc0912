//! `labels` and `taints`, which merge by key.

use hybrid_core::bottlerocket::model::Reader;
use hybrid_core::bottlerocket::settings::{self, LABELS, Settings, TAINTS};
use hybrid_core::document::tree::{Element, Value};
use hybrid_core::finding::{Code, Findings};
use hybrid_core::names;
use hybrid_core::text::{redacted, split_off};
use std::collections::{BTreeMap, BTreeSet};

/// Ties an `mi-` ID to its VM.
pub const NAME_LABEL: &str = "hybrid-agent/name";
/// The same name, from `hybridctl apply`. Kubernetes lets no node set this one.
pub const PIN_LABEL: &str = "node-restriction.kubernetes.io/hybrid-name";
/// The name of the fleet that owns the Node, from `hybridctl apply` too.
pub const FLEET_LABEL: &str = "node-restriction.kubernetes.io/hybrid-fleet";

/// Takes out of both layers the labels and taints that the later one gives as `null`.
pub fn remove_unset(all: &mut Element, later: &mut Element, findings: &mut Findings) {
    for kind in ["label", "taint"] {
        let table = format!("{kind}s");
        let Some(Value::Map(entries)) = later.get_mut(&table).map(|table| &mut table.value) else {
            continue;
        };
        for (key, unset) in entries.extract_if(.., |(_, value)| matches!(value.value, Value::Null))
        {
            for path in [
                &[&*table][..],
                &["settings", "kubernetes", &format!("node-{table}")],
            ] {
                all.at_mut(path).and_then(|table| table.take(&key));
            }
            let mark = format!("the {kind} {}", redacted(&key));
            if let Some(list) = all
                .get("kubelet")
                .into_iter()
                .flat_map(lists)
                .flatten()
                .find(|list| marks_in(list).contains(&mark))
            {
                let cause = format!("{mark} comes from the list at {}, and stays", list.place);
                findings.warn(Code::NoEffect.at(
                    &unset.place,
                    cause,
                    format!("move it from there to `{table}`"),
                ));
            }
        }
    }
}

/// The two that can hold labels and taints.
fn lists(kubelet: &Element) -> [Option<&Element>; 2] {
    [
        kubelet.get("flags"),
        kubelet
            .get("config")
            .and_then(|config| config.get("registerWithTaints")),
    ]
}

/// A list replaces an earlier one whole, and takes its labels and taints with it.
pub fn warn_of_dropped(all: &Element, later: &Element, findings: &mut Findings) {
    let (Some(earlier), Some(later)) = (all.get("kubelet"), later.get("kubelet")) else {
        return;
    };
    for (earlier, later) in lists(earlier)
        .into_iter()
        .zip(lists(later))
        .filter_map(|(a, b)| a.zip(b))
    {
        let dropped = Vec::from_iter(marks_in(earlier).difference(&marks_in(later)).cloned());
        if !dropped.is_empty() {
            let cause = format!(
                "this list replaces the one at {}, which drops {}",
                earlier.place,
                dropped.join(" and ")
            );
            let remedy = "give them under `labels` and `taints`, which merge by key";
            findings.warn(Code::Overridden.at(&later.place, cause, remedy));
        }
    }
}

/// Such as "the label tier", for each that a list of flags or of taints sets.
fn marks_in(list: &Element) -> BTreeSet<String> {
    let items = list.items(&mut Findings::default());
    let taints = items.iter().filter_map(|item| item.get("key")?.text().ok());
    let mut marks = BTreeSet::from_iter(taints.map(|key| format!("the taint {}", redacted(key))));
    let words = items
        .iter()
        .filter_map(|item| shlex::split(item.text().ok()?));
    let mut words = words.flatten();
    while let Some(word) = words.next() {
        let (flag, value) = split_off(&word, '=');
        let kind = match &*flag.trim_start_matches('-').replace('_', "-") {
            "node-labels" => "label",
            "register-with-taints" => "taint",
            _ => continue,
        };
        let value = value
            .map(String::from)
            .or_else(|| words.next())
            .unwrap_or_default();
        let keys = value
            .split_terminator(',')
            .filter_map(|mark| mark.split(['=', ':']).next());
        marks.extend(keys.map(|key| format!("the {kind} {}", redacted(key))));
    }
    marks
}

/// The layer's labels that a node may not give itself.
pub fn reserved_labels(layer: &Element, findings: &mut Findings) -> BTreeMap<String, String> {
    let mut reserved = BTreeMap::new();
    for (key, value) in layer.entries_of("labels", findings) {
        if key == PIN_LABEL || key == FLEET_LABEL {
            let cause = "`hybridctl apply` sets this label itself";
            findings.error(Code::BadName.at(&value.place, cause, "remove it"));
        } else if names::is_reserved_label(key) && names::is_label_key(key) {
            let text = value.checked(
                "a label's value: at most 63 letters, digits, `.`, `_` and `-`",
                names::is_label_value,
            );
            reserved.extend(findings.keep(text).map(|text| (key.clone(), text)));
        }
    }
    reserved
}

/// Takes the two keys out of the layer, as settings. The labels go into kubelet's flags as well, so
/// that the agent's user-data has them.
pub fn take(layer: &mut Element, model: Reader, findings: &mut Findings) -> Settings {
    let mut marks = Settings::default();
    if let Some(taints) = layer.take("taints") {
        marks.set(TAINTS, model.read(TAINTS, &taints, findings));
    }
    let Some(labels) = layer.take("labels") else {
        return marks;
    };
    let mut entries = labels.entries(findings).to_vec();
    entries.retain(|(key, value)| {
        if key == NAME_LABEL {
            let cause = "this label always holds the node's name";
            findings.error(Code::BadName.at(&value.place, cause, "remove it"));
        } else if names::is_reserved_label(key) && names::is_label_key(key) {
            let cause =
                "a node may not give itself this label, so it is not in the node's settings";
            findings.warn(Code::NoEffect.at(
                &value.place,
                cause,
                "nothing, if you run `hybridctl apply` once the node has joined, since that sets it",
            ));
        } else {
            return true;
        }
        false
    });
    marks.set(
        LABELS,
        model.read(LABELS, &labels.holding(Value::Map(entries)), findings),
    );
    let flag = |(key, value): (&str, &serde_json::Value)| {
        labels.derived(&format!(
            "--node-labels={key}={}",
            settings::comparable(value).concat()
        ))
    };
    let mut flags = Vec::from_iter(marks.table(LABELS).map(flag));
    if !flags.is_empty() {
        let own = layer
            .get("kubelet")
            .and_then(|kubelet| kubelet.get("flags"));
        flags.extend_from_slice(own.map_or(&[][..], |own| own.items(findings)));
        let flags = own.unwrap_or(&labels).holding(Value::List(flags));
        layer.merge(&layer.map([("kubelet", labels.map([("flags", flags)]))]));
    }
    marks
}
