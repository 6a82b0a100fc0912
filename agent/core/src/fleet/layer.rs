//! Layers: how they merge, and the names and files that they refer to.

use super::Load;
use crate::document::tree::{Node, Place, Spelling, Value};
use crate::finding::{Finding, Findings};
use crate::names::made_of;
use crate::secret::Secret;
use crate::text;

pub const NODE_CONFIG_KEYS: [&str; 5] = ["cluster", "containerd", "hybrid", "instance", "kubelet"];
const KEYS: [&str; 13] = [
    "admin",
    "agent",
    "caBundleFiles",
    "cluster",
    "containerd",
    "hybrid",
    "image",
    "instance",
    "kubelet",
    "proxy",
    "registryMirror",
    "settings",
    "write_files",
];
const NAME: &str = "{node}";

pub fn check_keys(layer: &Node, findings: &mut Findings) {
    layer.allow_keys(&KEYS, findings);
}

/// It stands at the later layer's place.
pub fn merged(earlier: &Node, later: &Node, findings: &mut Findings) -> Node {
    let mut all = later.holding(earlier.value.clone());
    if let Value::Map(_) = later.value {
        refuse_blanks(earlier, later, findings);
        all.merge(later);
    }
    all
}

/// It could mean "as before" or "none".
fn refuse_blanks(earlier: &Node, later: &Node, findings: &mut Findings) {
    let Value::Map(entries) = &later.value else {
        return;
    };
    for (key, node) in entries {
        match (earlier.get(key), &node.value) {
            (Some(_), Value::Null) => {
                let remedy = "remove the key, or move the earlier value to the layers that need it";
                findings.error(node.finding(
                    "bad-value",
                    "this is empty, and cannot unset an earlier layer's value",
                    remedy,
                ));
            }
            (Some(before), _) => refuse_blanks(before, node, findings),
            (None, _) => {}
        }
    }
}

/// Puts a node's name in. For a pool, which has none, drops the values that need one.
pub fn fill_in(node: &mut Node, name: Option<&str>) -> bool {
    match &mut node.value {
        Value::Scalar(text, _) if text.expose().contains(NAME) => match name {
            Some(name) => *text = Secret::new(text.expose().replace(NAME, name)),
            None => return false,
        },
        Value::Map(entries) if is_bare_name(entries) => {
            *node = node.derived(NAME);
            return fill_in(node, name);
        }
        Value::List(items) => items.retain_mut(|item| fill_in(item, name)),
        Value::Map(entries) if !entries.is_empty() => {
            entries.retain_mut(|(_, item)| fill_in(item, name));
            return !entries.is_empty();
        }
        _ => {}
    }
    true
}

/// Without quotes, YAML reads `{node}` as a map.
fn is_bare_name(entries: &[(String, Node)]) -> bool {
    matches!(entries, [(key, inner)] if key == "node" && matches!(inner.value, Value::Null))
}

/// The bytes of the file that `name` names, and a place that says which file it was.
pub fn bytes(name: &Node, load: Load) -> Result<(Vec<u8>, Place), Finding> {
    let path = name.text()?;
    // What has no extension may be the secret itself, typed under the wrong key.
    let has_extension = path
        .rsplit_once('.')
        .is_some_and(|(_, extension)| made_of(extension, "", 1..=8));
    let shown = if has_extension && !path.contains(char::is_control) {
        path
    } else {
        "the file"
    };
    let content = load(path).map_err(|why| {
        let cause = format!("{shown} cannot be read ({why})");
        name.finding(
            "unreadable",
            cause,
            "give a file's name, relative to the fleet file",
        )
    })?;
    Ok((content, Place::root(&format!("{} ({shown})", name.place))))
}

/// The same, as text.
pub fn file(name: &Node, load: Load) -> Result<Node, Finding> {
    let (content, place) = bytes(name, load)?;
    let text = text::decode(&content).ok_or_else(|| text::not_text(&place.to_string()))?;
    Ok(Node {
        place,
        value: Value::Scalar(Secret::new(text.replace("\r\n", "\n")), Spelling::Text),
    })
}

/// Replaces `KEYFile` in a table by `KEY`, with the file's one line as its value.
pub fn inline(table: &mut Node, key: &str, load: Load) -> Result<(), Finding> {
    if let Some(name) = table.take(&format!("{key}File")) {
        if table.get(key).is_some() {
            return Err(name.finding("bad-value", format!("`{key}` is given too"), "keep one"));
        }
        let content = file(&name, load)?;
        let line = content.checked("a file of one line", |line| {
            !line.is_empty() && !line.contains('\n')
        })?;
        table.merge(&table.map([(key, content.derived(&line))]));
    }
    Ok(())
}
