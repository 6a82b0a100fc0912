//! Layers: how they merge, and the names and files that they refer to.

use super::Load;
use crate::document::tree::{Element, Place, Spelling, Value};
use crate::finding::{Code, Finding, Findings};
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

pub fn check_keys(layer: &Element, findings: &mut Findings) {
    layer.allow_keys(&KEYS, findings);
}

/// `later` merged over `earlier`. Findings about the result as a whole point at `later`.
pub fn merged(earlier: &Element, later: &Element, findings: &mut Findings) -> Element {
    let mut all = later.holding(earlier.value.clone());
    if let Value::Map(_) = later.value {
        refuse_blanks(earlier, later, findings);
        all.merge(later);
    }
    all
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

/// Puts a node's name in. For a pool, which has none, drops the values that need one.
pub fn fill_in(element: &mut Element, name: Option<&str>) -> bool {
    match &mut element.value {
        Value::Scalar(text, _) if text.expose().contains(NAME) => match name {
            Some(name) => *text = Secret::new(text.expose().replace(NAME, name)),
            None => return false,
        },
        Value::Map(entries) if is_bare_name(entries) => {
            *element = element.derived(NAME);
            return fill_in(element, name);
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
fn is_bare_name(entries: &[(String, Element)]) -> bool {
    matches!(entries, [(key, inner)] if key == "node" && matches!(inner.value, Value::Null))
}

/// The bytes of the file that `name` names, and a place that says which file it was.
pub fn bytes(name: &Element, load: Load) -> Result<(Vec<u8>, Place), Finding> {
    let path = name.text()?;
    // What has no extension may be the secret itself, typed under the wrong key.
    let has_extension = path
        .rsplit_once('.')
        .is_some_and(|(_, extension)| made_of(extension, "", 1..=8));
    let label = if has_extension && !path.contains(char::is_control) {
        path
    } else {
        "the file"
    };
    let content = load(path).map_err(|why| {
        let cause = format!("{label} cannot be read ({why})");
        Code::Unreadable.at(
            &name.place,
            cause,
            "give a file's name, relative to the fleet file",
        )
    })?;
    Ok((content, Place::root(&format!("{} ({label})", name.place))))
}

/// The same, as text.
pub fn file(name: &Element, load: Load) -> Result<Element, Finding> {
    let (content, place) = bytes(name, load)?;
    let text = text::decode(&content).ok_or_else(|| text::not_text(&place.to_string()))?;
    Ok(Element {
        place,
        value: Value::Scalar(Secret::new(text.replace("\r\n", "\n")), Spelling::Text),
    })
}

/// Replaces `KEYFile` in a table by `KEY`, with the file's one line as its value.
pub fn inline(table: &mut Element, key: &str, load: Load) -> Result<(), Finding> {
    if let Some(name) = table.take(&format!("{key}File")) {
        if table.get(key).is_some() {
            return Err(Code::BadValue.at(
                &name.place,
                format!("`{key}` is given too"),
                "keep one",
            ));
        }
        let content = file(&name, load)?;
        let line = content.checked("a file of one line", |line| {
            !line.is_empty() && !line.contains('\n')
        })?;
        table.merge(&table.map([(key, content.derived(&line))]));
    }
    Ok(())
}
