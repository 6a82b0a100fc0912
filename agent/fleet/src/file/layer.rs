//! Layers, and how they merge.

use super::labels_and_taints;
use hybrid_core::bottlerocket::{model, settings::segments};
use hybrid_core::document::tree::{Element, Value};
use hybrid_core::finding::{Code, Findings};
use hybrid_core::userdata;

pub const NODE_CONFIG_KEYS: [&str; 5] = ["cluster", "containerd", "hybrid", "instance", "kubelet"];
pub const DELETE_LOCAL_DATA: &str = "deleteLocalData";
const OWN_KEYS: [&str; 15] = [
    "admin",
    "agent",
    "caBundleFiles",
    "drain",
    "image",
    "labels",
    "machine",
    "network",
    "os",
    "proxy",
    "registryMirror",
    "settings",
    "taints",
    "unmanaged",
    "write_files",
];

/// Checks its keys, and spells each as every command will look for it. `more` are the keys that only this kind of layer has.
pub fn prepare(layer: &mut Element, more: &[&str], findings: &mut Findings) {
    let mut known = [&NODE_CONFIG_KEYS[..], &OWN_KEYS, more].concat();
    known.sort_unstable();
    layer.allow_keys(&known, findings);
    for key in NODE_CONFIG_KEYS {
        if let Some(table) = layer.get_mut(key) {
            userdata::respell_keys(&format!("{key}."), table);
        }
    }
    // No setting is made from these, so nothing later would find a mistake in them.
    if let Some(context) = layer
        .at(&["cluster", "context"])
        .filter(|context| context.get("fromEnv").is_none())
    {
        findings.keep(context.text());
    }
    if let Some(drain) = layer.get("drain") {
        drain.allow_keys(&[DELETE_LOCAL_DATA], findings);
        drain.flag(DELETE_LOCAL_DATA, findings);
    }
    unmanaged(layer, findings);
}

/// The keys and tables of settings that something else owns, less `settings.`.
pub fn unmanaged(layer: &Element, findings: &mut Findings) -> Vec<String> {
    let read = |text: &str| {
        let key = text.trim().strip_prefix("settings.")?;
        model::has_key(&segments(key)).then(|| model::stored_key(key))
    };
    let form = "one of Bottlerocket's settings as `plan` names it, or a table of them, such as settings.motd";
    layer
        .items_of("unmanaged", findings)
        .iter()
        .filter_map(|item| findings.keep(item.parsed(form, read)))
        .collect()
}

/// Tables merge, and lists replace.
pub fn merge(all: &mut Element, mut later: Element, findings: &mut Findings) {
    if !matches!(later.value, Value::Map(_)) {
        return;
    }
    labels_and_taints::remove_unset(all, &mut later, findings);
    labels_and_taints::warn_of_dropped(all, &later, findings);
    refuse_blanks(all, &later, findings);
    all.merge(&later);
}

/// Refuses an empty value over an earlier one: the writer may mean to keep that, or to remove it.
fn refuse_blanks(earlier: &Element, later: &Element, findings: &mut Findings) {
    let Value::Map(entries) = &later.value else {
        return;
    };
    for (key, element) in entries {
        match (earlier.get(key), &element.value) {
            (Some(_), Value::Null) => {
                let remedy = "remove the key, or move the earlier value to the layers that need it";
                findings.error(Code::BadValue.at(
                    &element.place,
                    "this is empty, and cannot unset an earlier layer's value",
                    remedy,
                ));
            }
            (Some(before), _) => refuse_blanks(before, element, findings),
            (None, _) => {}
        }
    }
}
