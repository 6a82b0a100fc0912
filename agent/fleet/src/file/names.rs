//! Which nodes a pool has: by name, by range, and from an inventory.

use super::inventory::Inventory;
use super::sources::Sources;
use super::{Pool, layer, secrets};
use hybrid_core::document::tree::{Element, Place, Value};
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::names;
use hybrid_core::text::redacted;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;

const MAX_NODES: usize = 50_000;

pub struct Names<'a> {
    sources: &'a Sources<'a>,
    /// The pool of each node so far.
    owners: BTreeMap<String, String>,
    /// How many more names may be given.
    room: usize,
    /// By their files, and the headers that were chosen for the names.
    pub inventories: BTreeMap<(String, Option<String>), Rc<Inventory>>,
}

impl<'a> Names<'a> {
    pub fn new(sources: &'a Sources<'a>) -> Self {
        Self {
            sources,
            owners: BTreeMap::new(),
            room: MAX_NODES,
            inventories: BTreeMap::new(),
        }
    }

    /// Takes `nodes` and `inventory` out of the pool's layer. An error is the inventory's, without which the pool means nothing.
    pub fn add_to(&mut self, pool: &mut Pool, findings: &mut Findings) -> Result<(), Finding> {
        let errors = findings.errors.len();
        secrets::require(&mut pool.layer, "site", self.sources, findings);
        for (pattern, mut own) in pool
            .layer
            .take("nodes")
            .map_or(Vec::new(), |nodes| listed(nodes, findings))
        {
            layer::prepare(&mut own, &["site"], findings);
            secrets::require(&mut own, "site", self.sources, findings);
            let names = findings
                .keep(self.expand(&pattern, &own.place))
                .unwrap_or_default();
            // One bad range is one mistake.
            let added = names
                .into_iter()
                .try_for_each(|name| self.add(pool, name, own.clone()));
            findings.keep(added);
        }
        if let Some(mut given) = pool.layer.take("inventory") {
            secrets::require(&mut given, "file", self.sources, findings);
            self.add_inventory(pool, &given, findings)?;
        }
        if pool.nodes.is_empty() && findings.errors.len() == errors {
            let remedy = "list them under `nodes`, or give an `inventory`";
            findings.warn(Code::MissingKey.at(&pool.layer.place, "this pool has no nodes", remedy));
        }
        Ok(())
    }

    /// The names in the inventories that no pool has taken.
    pub fn in_no_pool(&self) -> Vec<String> {
        let names = self
            .inventories
            .values()
            .flat_map(|inventory| inventory.names());
        let left = names.filter(|name| !self.owners.contains_key(*name));
        left.map(|name| redacted(name).into()).collect()
    }

    fn add(&mut self, pool: &mut Pool, name: String, own: Element) -> Result<(), Finding> {
        check_name(&name, &own.place)?;
        let other = self.owners.insert(name.clone(), pool.name.clone());
        let taken = other.map(|other| {
            let cause = format!("{name} is already a node of the pool {}", redacted(&other));
            Code::BadName.at(
                &own.place,
                cause,
                "name each node once, and split a range around one that has a layer of its own",
            )
        });
        // Even so, its other problems are worth finding.
        pool.nodes.push((name, own));
        taken.map_or(Ok(()), Err)
    }

    fn reserve(&mut self, count: usize, place: impl Display) -> Result<(), Finding> {
        self.room = self.room.checked_sub(count).ok_or_else(|| {
            let cause = "with this, the fleet is past the limit of 50,000 nodes";
            Code::Limit.at(place, cause, "check its numbers, or split the fleet")
        })?;
        Ok(())
    }

    /// `web-[08-10]` is web-08, web-09 and web-10.
    fn expand(&mut self, pattern: &str, place: &Place) -> Result<Vec<String>, Finding> {
        let malformed = || {
            let remedy =
                "write a range from its lower end, as in web-[01-20], where 01 sets the width";
            Code::BadName.at(
                place,
                format!("`{}` is no name and no range", redacted(pattern)),
                remedy,
            )
        };
        let mut parts = pattern.split('[');
        let mut names = vec![parts.next().unwrap_or_default().to_owned()];
        let ranges: Option<Vec<Range>> = parts.map(Range::parse).collect();
        let ranges = ranges
            .filter(|ranges| ranges.is_empty() || pattern.len() < 256)
            .ok_or_else(malformed)?;
        let count = ranges.iter().fold(1, |count: usize, range| {
            count.saturating_mul((range.last - range.first).saturating_add(1))
        });
        self.reserve(count, place)?;
        for range in &ranges {
            names = names.iter().flat_map(|name| range.after(name)).collect();
        }
        Ok(names)
    }

    fn add_inventory(
        &mut self,
        pool: &mut Pool,
        given: &Element,
        findings: &mut Findings,
    ) -> Result<(), Finding> {
        given.allow_keys(&["file", "nameColumn", "where"], findings);
        let (file, header) = (
            given.require("file")?,
            given.get("nameColumn").map(Element::text).transpose()?,
        );
        let key = (file.text()?.into(), header.map(Into::into));
        let inventory = match self.inventories.get(&key) {
            Some(read) => read.clone(),
            None => Rc::new(Inventory::read(file, header, self.sources)?),
        };
        self.inventories.insert(key, inventory.clone());
        let errors = findings.errors.len();
        let chosen = inventory.rows_where(given.get("where"), findings)?;
        // A failed export looks like this, and Terraform would take it as an order to destroy the pool.
        if chosen.is_empty() && findings.errors.len() == errors {
            let cause = match inventory.names().count() {
                0 => "the inventory has no rows, so it gives this pool no node",
                _ => "no row of the inventory matches `where`, so it gives this pool no node",
            };
            let remedy = "export it again, or correct `where`; if these machines are gone, take `inventory` or the pool out";
            findings.error(Code::BadCsv.at(&given.place, cause, remedy));
        }
        let is_listed = |row: &usize| self.owners.get(inventory.name(*row)) == Some(&pool.name);
        self.reserve(
            chosen.iter().filter(|row| !is_listed(row)).count(),
            &file.place,
        )?;
        let (mut rows, mut faults) = (BTreeMap::new(), Vec::new());
        for row in chosen {
            let (name, place) = (inventory.name(row), inventory.place(row));
            if let Some(earlier) = rows
                .insert(name.to_owned(), row)
                .filter(|_| !name.is_empty())
            {
                let cause = format!("{} is also at {}", redacted(name), inventory.place(earlier));
                faults.push((
                    row,
                    Code::BadName.at(&place, cause, "keep one row for each node"),
                ));
            } else if self.owners.get(name) != Some(&pool.name) {
                faults.extend(
                    self.add(pool, name.into(), Element::empty(place))
                        .err()
                        .map(|why| (row, why)),
                );
            }
        }
        inventory
            .together(faults)
            .for_each(|finding| findings.error(finding));
        pool.inventory = Some((inventory, rows));
        Ok(())
    }
}

struct Range<'a> {
    first: usize,
    last: usize,
    width: usize,
    after: &'a str,
}

impl<'a> Range<'a> {
    fn after(&self, name: &str) -> impl Iterator<Item = String> {
        let Self { width, after, .. } = *self;
        (self.first..=self.last).map(move |number| format!("{name}{number:0width$}{after}"))
    }

    /// From what follows a `[`.
    fn parse(text: &'a str) -> Option<Self> {
        let (inside, after) = text.split_once(']')?;
        let (start, end) = inside.split_once('-')?;
        // A number too large to hold is past the limit, not malformed.
        let number = |digits: &str| {
            (!digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit()))
                .then(|| digits.parse().unwrap_or(usize::MAX))
        };
        let (first, last) = (number(start)?, number(end)?);
        (first <= last && first < usize::MAX).then_some(Self {
            first,
            last,
            width: start.len(),
            after,
        })
    }
}

/// A name becomes a label's value, and a file's name beside `NAME.update.toml`.
pub fn check_name(name: &str, place: &Place) -> Result<(), Finding> {
    if names::is_node_name(name) && names::is_label_value(name) && !name.ends_with(".update") {
        return Ok(());
    }
    let cause = format!("`{}` cannot be a name", redacted(name));
    Err(Code::BadName.at(place, cause, format!("use {}", names::NODE_NAME_FORM)))
}

fn listed(nodes: Element, findings: &mut Findings) -> Vec<(String, Element)> {
    match nodes.value {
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
        _ => {
            findings.error(nodes.expected("a list of names, or a map from names to layers"));
            Vec::new()
        }
    }
}
