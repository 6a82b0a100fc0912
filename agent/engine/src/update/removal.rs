//! How each setting that an update drops gets back to what the node would have had without it.
//! Bottlerocket's API has no route for that.

use super::journal::Removal;
use super::stock::Stock;
use crate::store::originals::Originals;
use hybrid_core::bottlerocket::model;
use hybrid_core::bottlerocket::settings::{CONFIG, CONTROL_USER_DATA, NODE_IP, Settings, segments};
use hybrid_core::cluster::DISCOVERED;
use hybrid_core::identity::helper;
use hybrid_core::protocol::item::Item;
use hybrid_core::spec::activation::control_user_data;
use hybrid_core::text::to_base64;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// Gives the values to commit, and the rest. An error is the reason for a refusal.
pub fn plan(
    dropped: &BTreeSet<String>,
    live: &Settings,
    stock: &Stock,
    originals: &Originals,
) -> Result<(Settings, Removal), String> {
    let (mut values, mut removal) = (Settings::default(), Removal::default());
    for key in dropped {
        // The agent looks the cluster's up, and a Node keeps its identity.
        if DISCOVERED.contains(&&**key)
            || (key != NODE_IP && Item::of_setting(key).needs_new_machine())
        {
            continue;
        }
        if let Some(value) = stock
            .defaults
            .get(key)
            .cloned()
            .or_else(|| what_stays(key, dropped, live))
        {
            values.set(key, value);
        } else if let Some(generator) = stock.generators.get(key) {
            removal.regenerated.insert(key.clone(), generator.clone());
        } else {
            values.set(
                key,
                originals
                    .sysctls
                    .get(key)
                    .cloned()
                    .map(Value::from)
                    .or_else(|| switch_off(key)),
            );
            removal.unset.insert(key.clone());
        }
    }
    // The API could read none of its settings with half of such an entry.
    for key in live.keys().filter(|key| !removal.unset.contains(*key)) {
        if let Some(needed) = model::companions(key)
            .iter()
            .find(|other| removal.unset.contains(*other))
        {
            return Err(format!(
                "settings.{key} stays, and cannot do without settings.{needed}; take both away, or neither"
            ));
        }
    }
    Ok((values.differing_from(live), removal))
}

/// For a key that something which stays depends on.
fn what_stays(key: &str, dropped: &BTreeSet<String>, live: &Settings) -> Option<Value> {
    match (key, &segments(key)[..]) {
        (CONFIG, _) => {
            let command = helper::command_in(live)?;
            helper::with_command(&Settings::default(), Some(command.expose()))
                .get(CONFIG)
                .cloned()
        }
        (CONTROL_USER_DATA, _) => {
            let activation = control_user_data(live).ok()?.remove("ssm")?;
            Some(to_base64(json!({"ssm": activation}).to_string()).into())
        }
        // Half an entry breaks the template.
        (_, ["pki", name, "trusted"]) => {
            (!dropped.contains(&format!("pki.{name}.data"))).then(|| false.into())
        }
        _ => None,
    }
}

/// Unlinking these alone would stop no container or pod.
pub fn switch_off(key: &str) -> Option<Value> {
    let is_switch = matches!(
        segments(key)[..],
        ["host-containers", _, "enabled"] | ["kubernetes", "static-pods", _, "enabled"]
    );
    is_switch.then(|| false.into())
}
