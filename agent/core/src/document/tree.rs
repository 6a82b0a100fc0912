//! A parsed document in which every value knows its place and keeps its spelling.
//!
//! Deriving `Deserialize` would stop at the first problem, quote the bad value in the error, and
//! turn the label `010` into a number.

use crate::finding::{Code, Finding, Findings};
use crate::secret::Secret;
use crate::text::{nearest, redacted};
use serde_json::Value as Json;
use std::{collections::BTreeMap, fmt, rc::Rc};

#[derive(Clone, Debug)]
pub struct Place {
    link: Rc<Link>,
    /// The value there came from an environment variable, and so may be a secret.
    pub is_variable: bool,
}

#[derive(Debug)]
struct Link {
    parent: Option<Place>,
    name: String,
    line: Option<u64>,
}

impl Place {
    pub fn root(origin: &str) -> Self {
        Self::below(None, origin.into(), None)
    }

    pub fn key(&self, key: &str, line: Option<u64>) -> Self {
        Self::below(Some(self), format!(".{}", redacted(key)), line)
    }

    pub fn item(&self, index: usize, line: Option<u64>) -> Self {
        Self::below(Some(self), format!("[{index}]"), line)
    }

    fn below(parent: Option<&Self>, name: String, line: Option<u64>) -> Self {
        let line = line.or(parent.and_then(|parent| parent.link.line));
        Self {
            link: Rc::new(Link {
                parent: parent.cloned(),
                name,
                line,
            }),
            is_variable: false,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut path = String::new();
        let mut link = &self.link;
        while let Some(parent) = &link.parent {
            path.insert_str(0, &link.name);
            link = &parent.link;
        }
        f.write_str(&link.name)?;
        if let Some(line) = self.link.line {
            write!(f, " line {line}")?;
        }
        match path.strip_prefix('.').unwrap_or(&path) {
            "" => Ok(()),
            path => write!(f, ", {path}"),
        }
    }
}

/// A value of a document, and where it stands.
#[derive(Clone, Debug)]
pub struct Element {
    pub place: Place,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Scalar(Secret, Spelling),
    List(Vec<Element>),
    Map(Vec<(String, Element)>),
}

/// What the document's own syntax makes of a scalar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    Text,
    Number,
    Boolean,
    Binary,
}

impl Element {
    /// A value that was cut out of this one's text, such as a flag's.
    pub fn derived(&self, text: &str) -> Element {
        self.holding(Value::Scalar(Secret::new(text.into()), Spelling::Text))
    }

    /// An entry that this element gives rise to, in a place of its own.
    pub fn entry(&self, key: &str, value: Value) -> (String, Element) {
        let place = self.place.key(key, None);
        (key.into(), Element { place, value })
    }

    pub fn empty(place: Place) -> Element {
        let value = Value::Map(Vec::new());
        Element { place, value }
    }

    pub fn holding(&self, value: Value) -> Element {
        let place = self.place.clone();
        Element { place, value }
    }

    /// A map that stands where this element does.
    pub fn map<'a>(&self, entries: impl IntoIterator<Item = (&'a str, Element)>) -> Element {
        self.holding(Value::Map(
            entries
                .into_iter()
                .map(|(key, element)| (key.into(), element))
                .collect(),
        ))
    }

    /// Takes a key out of a map.
    pub fn take(&mut self, key: &str) -> Option<Element> {
        let Value::Map(entries) = &mut self.value else {
            return None;
        };
        let (_, element) = entries.remove(entries.iter().position(|(name, _)| name == key)?);
        (!matches!(element.value, Value::Null)).then_some(element)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Element> {
        match &mut self.value {
            Value::Map(entries) => entries
                .iter_mut()
                .find(|(name, _)| name == key)
                .map(|(_, element)| element),
            _ => None,
        }
    }

    pub fn of_json(json: &Json, place: Place) -> Self {
        let scalar = |text: String, spelling| Value::Scalar(Secret::new(text), spelling);
        let item = |(at, item)| Self::of_json(item, place.item(at, None));
        let entry =
            |(key, value): (&String, _)| (key.clone(), Self::of_json(value, place.key(key, None)));
        let value = match json {
            Json::Null => Value::Null,
            Json::Bool(_) => scalar(json.to_string(), Spelling::Boolean),
            Json::Number(_) => scalar(json.to_string(), Spelling::Number),
            Json::String(text) => scalar(text.clone(), Spelling::Text),
            Json::Array(items) => Value::List(items.iter().enumerate().map(item).collect()),
            Json::Object(entries) => Value::Map(entries.iter().map(entry).collect()),
        };
        Self { place, value }
    }

    /// A number or a switch stays one only if JSON spells it the same, so `010` stays text.
    pub fn to_json(&self) -> Json {
        match &self.value {
            Value::Null => Json::Null,
            Value::Scalar(text, spelling) => {
                let typed = matches!(spelling, Spelling::Number | Spelling::Boolean)
                    .then(|| text.expose().parse::<Json>());
                let same = |json: &Json| Json::to_string(json) == *text.expose();
                typed
                    .and_then(Result::ok)
                    .filter(same)
                    .unwrap_or_else(|| text.expose().as_str().into())
            }
            Value::List(items) => items.iter().map(Element::to_json).collect(),
            Value::Map(entries) => Json::Object(
                entries
                    .iter()
                    .map(|(key, element)| (key.clone(), element.to_json()))
                    .collect(),
            ),
        }
    }

    pub fn is_empty(&self) -> bool {
        match &self.value {
            Value::Null => true,
            Value::Scalar(text, _) => text.expose().is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Map(entries) => entries.iter().all(|(_, element)| element.is_empty()),
        }
    }

    /// Maps merge key by key. Any other value replaces this one, unless it is null.
    pub fn merge(&mut self, later: &Element) {
        match (&mut self.value, &later.value) {
            (_, Value::Null) => {}
            (Value::Map(entries), Value::Map(more)) => {
                let keys = entries.iter().map(|(key, _)| key.clone());
                let positions: BTreeMap<String, usize> = keys.zip(0..).collect();
                for (key, element) in more {
                    match positions.get(key) {
                        Some(at) => entries[*at].1.merge(element),
                        None => entries.push((key.clone(), element.clone())),
                    }
                }
            }
            _ => *self = later.clone(),
        }
    }

    pub fn expected(&self, what: &str) -> Finding {
        let cause = match self.value {
            Value::Null => "this is empty",
            Value::Scalar(..) => "this value is not of the right form",
            Value::List(_) => "this is a list",
            Value::Map(_) => "this is a map",
        };
        Code::BadValue.at(&self.place, cause, format!("give {what}"))
    }

    pub fn spelling(&self) -> Option<Spelling> {
        match self.value {
            Value::Scalar(_, spelling) => Some(spelling),
            _ => None,
        }
    }

    pub fn text(&self) -> Result<&str, Finding> {
        match &self.value {
            Value::Scalar(text, _) => Ok(text.expose()),
            _ => Err(self.expected("text, in quotes if it holds `: ` or brackets")),
        }
    }

    /// The scalar as `read` understands it, or a finding that asks for `what`.
    pub fn parsed<T>(
        &self,
        what: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, Finding> {
        let value = self.text().ok().and_then(|text| read(text.trim()));
        value.ok_or_else(|| self.expected(what))
    }

    /// The scalar, if it is `valid`.
    pub fn checked(&self, what: &str, valid: impl Fn(&str) -> bool) -> Result<String, Finding> {
        self.parsed(what, |text| valid(text).then(|| text.to_owned()))
    }

    pub fn boolean(&self) -> Result<bool, Finding> {
        self.parsed("true or false", |text| match &*text.to_lowercase() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        })
    }

    pub fn items(&self, findings: &mut Findings) -> &[Element] {
        match &self.value {
            Value::List(items) => return items,
            Value::Null => {}
            _ => findings.error(self.expected("a list, each item starting with `- `")),
        }
        &[]
    }

    pub fn entries(&self, findings: &mut Findings) -> &[(String, Element)] {
        match &self.value {
            Value::Map(entries) => return entries,
            Value::Null => {}
            _ => findings.error(self.expected("a map of `key: value` lines")),
        }
        &[]
    }

    /// Reports an element that is no map, and each key that is not `known`.
    pub fn allow_keys(&self, known: &[&str], findings: &mut Findings) {
        for (key, element) in self.entries(findings) {
            if !known.contains(&key.as_str()) {
                findings.error(element.unknown_key(key, known));
            }
        }
    }

    pub fn unknown_key(&self, key: &str, known: &[&str]) -> Finding {
        let remedy = match nearest(key, known.iter().copied()) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("check its indentation, or use one of {}", known.join(", ")),
        };
        Code::UnknownKey.at(&self.place, "this key is not known here", remedy)
    }

    /// A key with no value counts as absent.
    pub fn get(&self, key: &str) -> Option<&Element> {
        let Value::Map(entries) = &self.value else {
            return None;
        };
        let (_, element) = entries.iter().find(|(name, _)| name == key)?;
        (!matches!(element.value, Value::Null)).then_some(element)
    }

    pub fn at(&self, path: &[&str]) -> Option<&Element> {
        path.iter().try_fold(self, |table, key| table.get(key))
    }

    pub fn at_mut(&mut self, path: &[&str]) -> Option<&mut Element> {
        path.iter().try_fold(self, |table, key| table.get_mut(key))
    }

    /// Those of the list under `key`, if there is one.
    pub fn items_of(&self, key: &str, findings: &mut Findings) -> &[Element] {
        self.get(key).map_or(&[], |list| list.items(findings))
    }

    /// Those of the map under `key`, if there is one.
    pub fn entries_of(&self, key: &str, findings: &mut Findings) -> &[(String, Element)] {
        self.get(key).map_or(&[], |map| map.entries(findings))
    }

    pub fn require(&self, key: &str) -> Result<&Element, Finding> {
        self.get(key).ok_or_else(|| {
            Code::MissingKey.at(&self.place, format!("`{key}` is missing"), "add it")
        })
    }

    pub fn flag(&self, key: &str, findings: &mut Findings) -> Option<bool> {
        findings.keep(self.get(key)?.boolean())
    }
}
