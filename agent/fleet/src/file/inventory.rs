//! A table of machines, in CSV as spreadsheets and people save it.

use super::sources::{self, Sources};
use csv::{ReaderBuilder, StringRecord};
use hybrid_core::document::tree::{Element, Place, Value};
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::names::is_node_name;
use hybrid_core::text::first_few;
use hybrid_core::text::{self, nearest, redacted};
use std::collections::BTreeMap;
use std::collections::BTreeSet;

const MAX_ROWS: usize = 200_000;
/// Title rows may come first.
const HEADER_WITHIN: usize = 50;
/// The usual headers of the names' column, best first. RVTools writes `VM`, and address managers `hostname`.
const NAME_HEADERS: [&str; 8] = [
    "name",
    "vm",
    "vinfovmname",
    "vm name",
    "vmname",
    "hostname",
    "host name",
    "host_name",
];
const SAVE_AS_UTF_8: &str = "save the file as \"CSV UTF-8\"";
const MOST_LINES_NAMED: usize = 5;
/// A row put after the last. A quote that is never closed swallows it.
const END: &str = "\u{4}";

pub struct Inventory {
    file: String,
    /// In lower case.
    columns: Vec<String>,
    name_column: usize,
    /// Each row's, in lower case, as kubelet makes a host name.
    names: Vec<String>,
    /// Each with its line.
    rows: Vec<(u64, StringRecord)>,
}

/// The rows that are not blank, each with its line.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, StringRecord)> {
    let mut reader = ReaderBuilder::new();
    reader
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true);
    let records = reader
        .from_reader(text.as_bytes())
        .into_records()
        .map_while(Result::ok);
    let filled = records.filter(|record| record.iter().any(|cell| !cell.trim().is_empty()));
    filled.map(move |record| {
        // The reader counts from before the empty lines that it passed over.
        let (line, byte) = record
            .position()
            .map_or((0, 0), |at| (at.line(), at.byte() as usize));
        let skipped = text
            .bytes()
            .skip(byte)
            .take_while(|byte| *byte == b'\n')
            .count();
        (line + skipped as u64, record)
    })
}

/// The reader takes a quote for one only at the very start of a cell, and people type a blank there.
fn without_blanks_before_quotes(text: &str) -> String {
    let mut is_quoted = false;
    let parts = text.split('"').map(|part| {
        let trimmed = part.trim_end_matches(' ');
        // An empty part lies between the two quotes that stand for one.
        is_quoted = !is_quoted && (part.is_empty() || trimmed.ends_with([',', ';', '\t', '\n']));
        if is_quoted { trimmed } else { part }
    });
    Vec::from_iter(parts).join("\"")
}

/// What a reader sees in a cell. East Asian keyboards have a second, wide form of each letter.
fn letters(cell: &str) -> impl Iterator<Item = char> {
    let narrow = |c: char| match c {
        '！'..='～' => char::from_u32(u32::from(c) - 0xfee0).unwrap_or(c),
        _ => c,
    };
    cell.chars().map(narrow).filter(|c| c.is_alphanumeric())
}

fn headings(record: &StringRecord) -> Vec<String> {
    record
        .iter()
        .map(|cell| cell.trim().to_lowercase())
        .collect()
}

struct Header {
    line: u64,
    delimiter: u8,
    name_column: usize,
    columns: Vec<String>,
}

impl Header {
    fn find(text: &str, chosen: Option<&str>, file: &str) -> Result<Self, Finding> {
        let first_rows = |delimiter| {
            records(text, delimiter)
                .take(HEADER_WITHIN)
                .map(move |(line, record)| (line, delimiter, headings(&record)))
        };
        let mut rows = Vec::from_iter([b',', b';', b'\t'].into_iter().flat_map(first_rows));
        rows.sort_by_key(|(line, ..)| *line);
        let with = |header: &str| {
            let header = header.trim().to_lowercase();
            rows.iter().find_map(|(line, delimiter, columns)| {
                let name_column = columns.iter().position(|column| *column == header)?;
                Some(Self {
                    line: *line,
                    delimiter: *delimiter,
                    name_column,
                    columns: columns.clone(),
                })
            })
        };
        let found = chosen.map_or_else(|| NAME_HEADERS.into_iter().find_map(with), with);
        found.ok_or_else(|| {
            if text.starts_with("PK\u{3}") || text.starts_with("\u{fffd}\u{fffd}\u{11}") {
                return Code::BadCsv.at(
                    file,
                    "this is a spreadsheet's own file",
                    "save its sheet as CSV",
                );
            }
            let wanted = chosen.map_or("`name`, `VM` or `hostname`".into(), |header| {
                format!("`{}`", redacted(header))
            });
            let cause =
                format!("no row has a cell that says {wanted}, between commas, semicolons or tabs");
            Code::BadCsv.at(
                file,
                cause,
                "give the header of the nodes' names as `nameColumn`, beside `file`",
            )
        })
    }
}

fn is_damaged(cell: &str) -> bool {
    cell.contains(char::REPLACEMENT_CHARACTER)
}

impl Inventory {
    /// `name_header` is that of the names' column, if the fleet file chooses one.
    pub fn read(
        name: &Element,
        name_header: Option<&str>,
        sources: &Sources,
    ) -> Result<Self, Finding> {
        let (bytes, _) = sources.bytes(name, super::MAX_BYTES)?;
        let file = sources::label(name);
        // A cell that is no UTF-8 matters only if the fleet uses it.
        let text = text::decode_lossily(&bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let text = format!("{}\n{END}", without_blanks_before_quotes(&text));
        let Header {
            line: header_line,
            delimiter,
            name_column,
            columns,
        } = Header::find(&text, name_header, file)?;
        let mut rows = Vec::from_iter(
            records(&text, delimiter)
                .skip_while(|(line, _)| *line <= header_line)
                .take(MAX_ROWS + 2),
        );
        if rows.len() > MAX_ROWS + 1 {
            return Err(Code::Limit.at(
                file,
                "this is past the limit of 200,000 rows, and a fleet has at most 50,000 nodes",
                "export only the nodes",
            ));
        }
        match rows.pop() {
            Some((_, last)) if last.get(0) == Some(END) => {}
            last => {
                let place = format!("{file} line {}", last.map_or(header_line, |(line, _)| line));
                return Err(Code::BadCsv.at(place, "a quote is not closed", "close it"));
            }
        }
        let mut inventory = Self {
            file: file.into(),
            columns,
            name_column,
            names: Vec::new(),
            rows,
        };
        inventory.tidy_rows(delimiter.into(), header_line)?;
        let name = |(_, row): &(u64, StringRecord)| {
            row.get(name_column)
                .unwrap_or_default()
                .to_ascii_lowercase()
        };
        inventory.names = inventory.rows.iter().map(name).collect();
        Ok(inventory)
    }

    fn tidy_rows(&mut self, delimiter: char, header_line: u64) -> Result<(), Finding> {
        let (columns, rows) = (&self.columns, &mut self.rows);
        let last_named = columns.iter().rposition(|column| !column.is_empty());
        let width = last_named.map_or(1, |at| at + 1);
        let lengths = rows.iter().map(|(_, row)| row.len());
        let usual_length = lengths.fold(columns.len(), usize::min);
        let is_header = |row: &StringRecord| {
            row.get(self.name_column)
                .is_some_and(|cell| cell.trim().to_lowercase() == columns[self.name_column])
        };
        // Notes have line breaks and separators too, but rarely a line that is a whole row with a name in its place.
        let is_a_row = |line: &str| {
            let cells = Vec::from_iter(line.split(delimiter));
            cells.len() >= width
                && cells
                    .get(self.name_column)
                    .is_some_and(|name| is_node_name(&name.trim().to_ascii_lowercase()))
        };
        // Joined exports repeat the header.
        rows.retain(|(_, row)| !(is_header(row) && headings(row) == *columns));
        for (line, row) in rows {
            let swallows_a_row = row.as_slice().contains('\n')
                && Vec::from_iter(&*row)
                    .join(&delimiter.to_string())
                    .lines()
                    .skip(1)
                    .any(is_a_row);
            row.trim();
            let (cause, remedy) = if swallows_a_row {
                (
                    "a quote here is closed only on a later line, and seems to swallow a row"
                        .into(),
                    "remove the stray quote, or keep the cell to one line",
                )
            } else if is_header(row) {
                (
                    format!("this is a header too, and differs from the one at line {header_line}"),
                    "keep one",
                )
            } else if row.len() > usual_length
                && row.iter().skip(width).any(|cell| !cell.is_empty())
            {
                (
                    "this row has more cells than the header".into(),
                    "put quotes around a cell that holds the separator",
                )
            } else {
                continue;
            };
            return Err(Code::BadCsv.at(format!("{} line {line}", self.file), cause, remedy));
        }
        Ok(())
    }

    pub fn place(&self, row: usize) -> Place {
        Place::root(&format!("{} line {}", self.file, self.rows[row].0))
    }

    /// The first few of these rows, as in `vms.csv lines 2, 3 and 40 more`.
    pub fn lines(&self, rows: &[usize]) -> String {
        let lines = first_few(rows.iter().map(|row| self.rows[*row].0), MOST_LINES_NAMED);
        let plural = if rows.len() == 1 { "" } else { "s" };
        format!("{} line{plural} {}", self.file, lines.unwrap_or_default())
    }

    /// One finding for each remedy that these rows need: the first one's, at the lines of all.
    pub fn together(&self, found: Vec<(usize, Finding)>) -> impl Iterator<Item = Finding> {
        let mut by_remedy = BTreeMap::new();
        for (row, finding) in found {
            by_remedy
                .entry(finding.remedy.clone())
                .or_insert((finding, Vec::new()))
                .1
                .push(row);
        }
        by_remedy.into_values().map(|(first, rows)| Finding {
            place: self.lines(&rows),
            ..first
        })
    }

    pub fn name(&self, row: usize) -> &str {
        &self.names[row]
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        (0..self.rows.len()).map(|row| self.name(row))
    }

    pub fn has_column(&self, name: &str) -> bool {
        !name.is_empty() && self.columns.contains(&name.to_lowercase())
    }

    /// `asked_at` is where the fleet file names it.
    pub fn column(&self, name: &str, asked_at: &Place) -> Result<usize, Finding> {
        let lower = name.to_lowercase();
        let mut found = (0..self.columns.len()).filter(|at| self.columns[*at] == lower);
        let (file, shown) = (&self.file, redacted(name));
        match (found.next(), found.next()) {
            (Some(column), None) => Ok(column),
            (Some(_), Some(_)) => Err(Code::BadCsv.at(
                asked_at,
                format!("{file} has two columns `{shown}`"),
                "rename one",
            )),
            (None, _) => {
                let remedy = match nearest(name, self.columns.iter().map(String::as_str)) {
                    Some(known) if is_damaged(known) => SAVE_AS_UTF_8.into(),
                    Some(known) => format!("did you mean `{}`?", redacted(known)),
                    None => "add the column, or correct this name".into(),
                };
                Err(Code::UnknownKey.at(
                    asked_at,
                    format!("{file} has no column `{shown}`"),
                    remedy,
                ))
            }
        }
    }

    pub fn cell(&self, row: usize, column: usize) -> Result<&str, Finding> {
        let header = redacted(&self.columns[column]);
        match self.rows[row].1.get(column) {
            Some(cell) if is_damaged(cell) => Err(Code::NotText.at(
                self.place(row),
                format!("the cell in the column `{header}` is not UTF-8 text"),
                SAVE_AS_UTF_8,
            )),
            Some(cell) => Ok(cell),
            None => Err(Code::BadCsv.at(
                self.place(row),
                format!("this row ends before the column `{header}`"),
                "give it all of its cells, or remove it if it is no machine",
            )),
        }
    }

    /// Whether the row has one of these values there. An error if that cannot be told.
    fn has(
        &self,
        row: usize,
        column: usize,
        choices: &[String],
        lookalikes: &mut Vec<(usize, Finding)>,
    ) -> Result<bool, Finding> {
        let text = self.rows[row]
            .1
            .get(column)
            .unwrap_or_default()
            .to_lowercase();
        let lookalike = choices
            .iter()
            .find(|choice| **choice != text && letters(choice).eq(letters(&text)));
        if is_damaged(&text)
            && lookalike.is_none()
            && choices.iter().all(|choice| choice.is_ascii())
        {
            return Ok(false);
        }
        self.cell(row, column)?;
        let is_wanted = choices.contains(&text);
        if let Some(choice) = lookalike.filter(|_| !is_wanted) {
            let cause = format!(
                "this row is left out of a pool, since its `{}` only looks like `{}`",
                redacted(&self.columns[column]),
                redacted(choice)
            );
            lookalikes.push((
                row,
                Code::NoEffect.at(
                    "",
                    cause,
                    "type that cell again, without punctuation or wide letters",
                ),
            ));
        }
        Ok(is_wanted)
    }

    /// One of several roles may have been renamed, and then the pool keeps only some of its nodes.
    fn warn_of_unmatched(
        &self,
        choices: &[String],
        column: usize,
        place: &Place,
        findings: &mut Findings,
    ) {
        let cells = self.rows.iter().filter_map(|(_, row)| row.get(column));
        let cells = BTreeSet::from_iter(cells.map(str::to_lowercase));
        for choice in choices.iter().filter(|choice| !cells.contains(*choice)) {
            let cause = format!("no row of {} has `{}` here", self.file, redacted(choice));
            findings.warn(Code::NoEffect.at(place, cause, "correct this value, or take it out"));
        }
    }

    /// The rows that have one of the wanted values in each of the columns, in any letter case.
    pub fn rows_where(
        &self,
        wanted: Option<&Element>,
        findings: &mut Findings,
    ) -> Result<Vec<usize>, Finding> {
        let mut rows = Vec::from_iter(0..self.rows.len());
        let (mut doubts, mut lookalikes) = (BTreeMap::new(), Vec::new());
        for (name, given) in wanted.map_or(&[][..], |wanted| wanted.entries(findings)) {
            let column = self.column(name, &given.place)?;
            let choices = match &given.value {
                Value::List(choices) => choices,
                _ => std::slice::from_ref(given),
            };
            let choices: Result<Vec<String>, _> = choices
                .iter()
                .map(|choice| choice.text().map(str::to_lowercase))
                .collect();
            let choices = choices?;
            if choices.len() > 1 {
                self.warn_of_unmatched(&choices, column, &given.place, findings);
            }
            // Another column may yet leave out a row that is in doubt.
            rows.retain(|row| {
                self.has(*row, column, &choices, &mut lookalikes)
                    .unwrap_or_else(|why| {
                        doubts.insert(*row, why);
                        true
                    })
            });
        }
        let doubtful = Vec::from_iter(
            rows.iter()
                .filter_map(|row| Some((*row, doubts.get(row)?.clone()))),
        );
        self.together(doubtful)
            .for_each(|finding| findings.error(finding));
        self.together(lookalikes)
            .for_each(|finding| findings.warn(finding));
        rows.retain(|row| !doubts.contains_key(row));
        Ok(rows)
    }
}
