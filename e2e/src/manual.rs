//! The manual's examples, for tests that run them.

use crate::repository;
use regex_lite::Regex;

/// Relative to `docs`.
pub fn pages() -> Vec<String> {
    let names = std::fs::read_dir(repository().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names
        .chain(["../README.md".into(), "../CONTRIBUTING.md".into()])
        .collect()
}

pub fn text_of(page: &str) -> String {
    std::fs::read_to_string(repository().join("docs").join(page)).unwrap()
}

/// The language and the text of each fenced block of a page.
pub fn blocks(page: &str) -> Vec<(String, String)> {
    let text = text_of(page);
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .map(|block| block.split_once('\n').unwrap())
        .map(|(kind, text)| (kind.into(), text.into()))
        .collect()
}

/// The one block of a page in `docs` that holds `marker`.
#[track_caller]
pub fn documented(page: &str, marker: &str) -> String {
    let mut found = blocks(page);
    found.retain(|(_, text)| text.contains(marker));
    assert_eq!(found.len(), 1, "{marker}");
    found.remove(0).1
}

/// Each command of a `console` block, with the output that it shows.
pub fn transcript(page: &str, marker: &str) -> Vec<(String, String)> {
    let block = format!("\n{}", documented(page, marker));
    let steps = block
        .split("\n$ ")
        .skip(1)
        .map(|step| step.split_once('\n').unwrap_or((step, "")));
    steps
        .map(|(command, shown)| (command.into(), shown.into()))
        .collect()
}

/// The lines of `shown` that `said` lacks. Dates, IDs and the width of columns may differ, and `...` stands for more.
pub fn unseen<'a>(shown: &'a str, said: &str) -> Vec<&'a str> {
    let variable =
        Regex::new(r"\d{4}-\d\d-\d\d(T[\d:.]+Z)?|mi-[0-9a-f]{17}|[0-9a-f-]{36}|the trial did not pass in \d+| +")
            .unwrap();
    let plain = |line: &str| variable.replace_all(line.trim(), "_").into_owned();
    let said = Vec::from_iter(said.lines().map(plain));
    shown
        .lines()
        .filter(|line| *line != "..." && !said.contains(&plain(line)))
        .collect()
}
