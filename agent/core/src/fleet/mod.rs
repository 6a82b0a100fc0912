//! A fleet file, as first-boot settings for each of its nodes and pools.

mod documents;
mod host;
mod layer;
mod render;

pub use render::{Rendered, Renderer};

use crate::document::tree::{Element, Place, Value};
use crate::document::yaml;
use crate::finding::{Code, Finding, Findings};
use crate::names;
use crate::text::{self, redacted};
use std::collections::BTreeMap;

pub const MAX_BYTES: usize = 16 << 20;
const MAX_VALUES: usize = 1_000_000;
const NAME_FORM: &str =
    "at most 63 lower-case letters, digits, `-` and `.`, with a letter or digit at each end";

/// Gives the content of a file that the fleet names, or why it cannot.
pub type Load<'a> = &'a dyn Fn(&str) -> Result<Vec<u8>, String>;

pub struct Pool {
    pub name: String,
    /// With the defaults merged in.
    layer: Element,
    /// Each name, with that node's own layer.
    pub nodes: Vec<(String, Element)>,
}

/// The pools that can be made out. There may be errors besides.
pub fn parse(bytes: &[u8], origin: &str, findings: &mut Findings) -> Vec<Pool> {
    let Some(mut root) = findings.keep(document(bytes, origin)) else {
        return Vec::new();
    };
    root.allow_keys(&["defaults", "pools"], findings);
    let mut defaults = root.map([]);
    if let Some(given) = root.take("defaults") {
        layer::check_keys(&given, findings);
        defaults = given;
    }
    let pools = findings
        .keep(root.require("pools"))
        .map_or(&[][..], |pools| pools.entries(findings));
    let mut owners = BTreeMap::new();
    let mut parsed = Vec::new();
    for (name, given) in pools {
        let mut own = given.clone();
        let nodes = own
            .take("nodes")
            .map_or(Vec::new(), |nodes| read_nodes(nodes, findings));
        layer::check_keys(&own, findings);
        for (node, layer) in &nodes {
            if let Some(other) = owners.insert(node.clone(), name) {
                let cause = format!("{node} is already a node of the pool {}", redacted(other));
                findings.error(Code::BadName.at(
                    &layer.place,
                    cause,
                    "give each node a name of its own",
                ));
            }
        }
        if nodes.is_empty() {
            findings.warn(Code::MissingKey.at(
                &given.place,
                "this pool has no nodes",
                "list them under `nodes`",
            ));
        }
        if let Some(name) = findings.keep(checked_name(name, &given.place)) {
            let layer = layer::merged(&defaults, &own, findings);
            parsed.push(Pool { name, layer, nodes });
        }
    }
    parsed
}

fn document(bytes: &[u8], origin: &str) -> Result<Element, Finding> {
    if bytes.len() > MAX_BYTES {
        return Err(Code::Limit.at(
            origin,
            "this is past the limit of 16 MiB",
            "split the fleet",
        ));
    }
    let text = text::decode(bytes).ok_or_else(|| text::not_text(origin))?;
    let documents = yaml::parse(
        &text,
        origin,
        &mut yaml::Allowance::new(MAX_VALUES, 4 * MAX_BYTES),
    )?;
    let [root] = <[Element; 1]>::try_from(documents).map_err(|_| {
        Code::BadValue.at(
            origin,
            "this is empty, or holds several documents",
            "give one, with `pools`",
        )
    })?;
    Ok(root)
}

/// A name becomes a label's value, and a file's name beside `NAME.update.toml`.
fn checked_name(name: &str, place: &Place) -> Result<String, Finding> {
    if names::is_node_name(name) && names::is_label_value(name) && !name.ends_with(".update") {
        return Ok(name.into());
    }
    let cause = format!("`{}` cannot be a name", redacted(name));
    Err(Code::BadName.at(place, cause, format!("use {NAME_FORM}")))
}

fn read_nodes(nodes: Element, findings: &mut Findings) -> Vec<(String, Element)> {
    let mut entries = match nodes.value {
        Value::Map(entries) => entries,
        Value::List(items) => {
            let named = |item: &Element| {
                Ok((
                    item.parsed("a node's name", |name| Some(name.into()))?,
                    item.map([]),
                ))
            };
            items
                .iter()
                .filter_map(|item| findings.keep(named(item)))
                .collect()
        }
        _ => findings
            .keep(Err(
                nodes.expected("a list of names, or a map from names to layers")
            ))
            .unwrap_or_default(),
    };
    entries.retain(|(name, layer)| {
        layer::check_keys(layer, findings);
        findings.keep(checked_name(name, &layer.place)).is_some()
    });
    entries
}
