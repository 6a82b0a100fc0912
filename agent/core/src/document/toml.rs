//! TOML text as an [`Element`] tree.

use crate::document::tree::{Element, Place, Spelling, Value};
use crate::finding::{Code, Finding};
use crate::secret::Secret;
use crate::text::{paste_damage, redacted};
use std::ops::Range;
use toml_edit::{ImDocument, Item, TableLike};

/// The parser spends hundreds of bytes on each value.
const MAX_SEPARATORS: usize = 100_000;

pub fn parse(text: &str, origin: &str) -> Result<Element, Finding> {
    if text.bytes().filter(|b| b",=[.".contains(b)).count() > MAX_SEPARATORS {
        let cause = format!("this is past the limit of {MAX_SEPARATORS} keys and values");
        return Err(Code::Limit.at(origin, cause, "make it smaller"));
    }
    let lines = Lines(text.match_indices('\n').map(|(at, _)| at).collect());
    let document = ImDocument::parse(text).map_err(|error| {
        let line = lines.of(error.span()).unwrap_or(1);
        let place = format!("{origin} line {line}");
        let refuse = |why: &str, remedy| {
            let cause = format!("this is not valid TOML ({})", redacted(why));
            Code::BadToml.at(&place, cause, remedy)
        };
        if text
            .lines()
            .take(line as usize)
            .any(|line| line.contains('\r'))
        {
            return refuse(
                "a line ends in CR alone",
                "save it with LF or CRLF line ends",
            );
        }
        let why = paste_damage(text, line).unwrap_or_else(|| error.message().replace('\n', ", "));
        refuse(
            if why.is_empty() {
                "an unexpected character"
            } else {
                &why
            },
            "use straight quotes and plain spaces, start comments with #, and give each key once",
        )
    })?;
    Ok(lines.table(document.as_table(), Place::root(origin)))
}

/// The offsets of the line breaks.
struct Lines(Vec<usize>);

impl Lines {
    fn of(&self, span: Option<Range<usize>>) -> Option<u64> {
        let start = span?.start;
        Some(self.0.partition_point(|at| *at < start) as u64 + 1)
    }

    fn table(&self, table: &dyn TableLike, place: Place) -> Element {
        let entry = |(key, item): (&str, &Item)| {
            let line = self.of(table.key(key).and_then(|key| key.span()));
            (key.to_owned(), self.item(item, place.key(key, line)))
        };
        let value = Value::Map(table.iter().map(entry).collect());
        Element { place, value }
    }

    fn item(&self, item: &Item, place: Place) -> Element {
        let value = match item {
            Item::None => Value::Null,
            Item::Value(value) => return self.value(value, place),
            Item::Table(table) => return self.table(table, place),
            Item::ArrayOfTables(tables) => {
                let tables = tables.iter().enumerate();
                let elements = tables.map(|(i, t)| self.table(t, place.item(i, self.of(t.span()))));
                Value::List(elements.collect())
            }
        };
        Element { place, value }
    }

    fn value(&self, value: &toml_edit::Value, place: Place) -> Element {
        use toml_edit::Value as Toml;
        let scalar = |text: String, spelling| Value::Scalar(Secret::new(text), spelling);
        let value = match value {
            Toml::String(text) => scalar(text.value().clone(), Spelling::Text),
            Toml::Integer(number) => scalar(number.value().to_string(), Spelling::Number),
            Toml::Float(number) => scalar(format!("{:?}", number.value()), Spelling::Number),
            Toml::Datetime(moment) => scalar(moment.value().to_string(), Spelling::Number),
            Toml::Boolean(truth) => scalar(truth.value().to_string(), Spelling::Boolean),
            Toml::InlineTable(table) => return self.table(table, place),
            Toml::Array(items) => {
                let items = items.iter().enumerate();
                let elements = items.map(|(i, v)| self.value(v, place.item(i, self.of(v.span()))));
                Value::List(elements.collect())
            }
        };
        Element { place, value }
    }
}
