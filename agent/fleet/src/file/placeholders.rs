//! `{node}`, and `{column}` in a pool with an inventory.

use super::inventory::Inventory;
use hybrid_core::document::tree::{Element, Place, Value};
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::names::made_of;
use hybrid_core::secret::Secret;
use std::cell::RefCell;
use std::{collections::BTreeMap, rc::Rc};

const NODE: &str = "node";

/// What the placeholders stand for. A pool's own settings have no node.
pub struct Values<'a> {
    node: Option<&'a str>,
    inventory: Option<&'a Inventory>,
    row: Option<usize>,
    /// Of the values that have taken a cell.
    pub filled: RefCell<Vec<Place>>,
}

/// What reads a value, where that bears on a cell in it.
#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Nothing,
    /// A file's content, in which braces are common.
    Content,
    /// A parser of flags or TOML, to which a cell must stay one word.
    Parser,
    /// We do, as the name of a file.
    FileSystem,
    /// A login, of which no part may show in a message.
    Login,
}

impl<'a> Values<'a> {
    pub fn new(
        node: Option<&'a str>,
        inventory: Option<&'a (Rc<Inventory>, BTreeMap<String, usize>)>,
    ) -> Self {
        Self {
            node,
            inventory: inventory.map(|(table, _)| &**table),
            row: inventory
                .zip(node)
                .and_then(|((_, rows), node)| rows.get(node).copied()),
            filled: RefCell::default(),
        }
    }

    fn is_known(&self, name: &str) -> bool {
        name == NODE || self.inventory.is_some_and(|table| table.has_column(name))
    }

    /// Without quotes, YAML reads `{node}` as a map. This makes it text, before it could merge as a map.
    pub fn mark_bare_ones(&self, parent: &mut Element) {
        let visit = |child: &mut Element, may_be_one: bool| match &child.value {
            Value::Map(entries)
                if may_be_one
                    && entries.len() == 1
                    && matches!(entries[0].1.value, Value::Null)
                    && self.is_known(&entries[0].0) =>
            {
                *child = child.derived(&format!("{{{}}}", entries[0].0));
            }
            _ => self.mark_bare_ones(child),
        };
        match &mut parent.value {
            // There, a key with no value takes a label or taint out.
            Value::Map(entries) => entries
                .iter_mut()
                .for_each(|(key, child)| visit(child, key != "labels" && key != "taints")),
            Value::List(items) => items.iter_mut().for_each(|item| visit(item, true)),
            _ => {}
        }
    }

    /// Drops each value that cannot be filled in.
    pub fn fill_in(&self, layer: &mut Element, findings: &mut Findings) {
        if let Value::Map(entries) = &mut layer.value {
            entries.retain_mut(|(key, child)| {
                self.fill(child, reader_of("", key, Reader::Nothing), key, findings)
            });
        }
    }

    fn fill(
        &self,
        element: &mut Element,
        reader: Reader,
        key: &str,
        findings: &mut Findings,
    ) -> bool {
        match &mut element.value {
            Value::Scalar(text, _) if text.expose().contains('{') => {
                let filled = findings
                    .keep(self.filled(text.expose(), reader, &element.place))
                    .flatten();
                filled.map(|filled| *text = Secret::new(filled)).is_some()
            }
            Value::List(items) => {
                items.retain_mut(|item| self.fill(item, reader, key, findings));
                true
            }
            Value::Map(entries) if !entries.is_empty() => {
                entries.retain_mut(|(name, child)| {
                    // An inventory may give each machine's MAC address.
                    if key == "interfaces" {
                        let Some(Some(filled)) =
                            findings.keep(self.filled(name, reader, &child.place))
                        else {
                            return false;
                        };
                        *name = filled;
                    }
                    self.fill(child, reader_of(key, name, reader), name, findings)
                });
                !entries.is_empty()
            }
            _ => true,
        }
    }

    /// In one pass, so that a cell is never read for placeholders. `None` if it needs a node, and there is none.
    fn filled(&self, text: &str, reader: Reader, place: &Place) -> Result<Option<String>, Finding> {
        let mut parts = text.split('{');
        let mut before = parts.next().unwrap_or_default();
        let mut filled = before.to_owned();
        for part in parts {
            let is_word = |name: &str| {
                name.starts_with(|c: char| c.is_alphabetic() || c == '#')
                    && name
                        .chars()
                        .all(|c| c.is_alphanumeric() || " -_.#()[]/%&".contains(c))
            };
            let may_be_a_typo = self.inventory.is_some() && reader != Reader::Content;
            match part.split_once('}') {
                Some((name, after))
                    if !before.ends_with('$')
                        && (self.is_known(name) || (may_be_a_typo && is_word(name))) =>
                {
                    let Some(node) = self.node else {
                        return Ok(None);
                    };
                    filled.extend([self.value(name, node, reader, place)?, after]);
                }
                _ => filled.extend(["{", part]),
            }
            before = part;
        }
        Ok(Some(filled))
    }

    fn value(
        &self,
        name: &str,
        node: &'a str,
        reader: Reader,
        place: &Place,
    ) -> Result<&'a str, Finding> {
        let Some(inventory) = self.inventory.filter(|_| name != NODE) else {
            return Ok(node);
        };
        let column = inventory
            .column(name, place)
            .map_err(|finding| match reader {
                Reader::Login => Code::UnknownKey.at(
                    place,
                    "this has braces around a word that is no column of the inventory",
                    "correct the word, or give the secret as {fromEnv: NAME}",
                ),
                _ => finding,
            })?;
        let row = self.row.ok_or_else(|| {
            let cause =
                format!("{{{name}}} needs the node's row, and the inventory has none that matches");
            Code::MissingKey.at(
                place,
                cause,
                "add the row, or give this value in the node's own layer",
            )
        })?;
        self.filled.borrow_mut().push(place.clone());
        let cell = inventory.cell(row, column).map_err(|finding| Finding {
            place: place.to_string(),
            ..finding
        })?;
        let (cause, remedy) = match reader {
            Reader::Parser if !made_of(cell, "._:/%+-", 0..=255) || cell.starts_with("--") => (
                "would be read here as more than one value",
                "keep that cell to letters, digits and . _ : / % + -",
            ),
            Reader::FileSystem if cell.split('/').any(|name| name == "..") => (
                "would lead out of that directory",
                "take the `..` out of that cell",
            ),
            _ => return Ok(cell),
        };
        Err(Code::BadValue.at(place, format!("the cell for {{{name}}} {cause}"), remedy))
    }
}

fn reader_of(table: &str, key: &str, outer: Reader) -> Reader {
    match (table, key) {
        ("write_files", "content") => Reader::Content,
        ("kubelet", "flags") | ("containerd", "config") => Reader::Parser,
        ("proxy", "url") | ("network", "https-proxy") => Reader::Login,
        _ if super::secrets::is_secret(table, key) && key != "fromText" => Reader::Login,
        _ if key.ends_with("File") || key.ends_with("Files") => Reader::FileSystem,
        _ => outer,
    }
}
