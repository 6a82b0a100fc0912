//! What holds of the crate as a whole.

use crate::input::repository_file;
use hybrid_core::finding::Code;
use std::collections::{BTreeMap, BTreeSet};
use std::{fs, path::Path};

#[test]
fn troubleshooting_has_every_finding_code_and_no_other() {
    let page = repository_file("docs/troubleshooting.md");
    let (_, tables) = page.split_once("## Finding codes").unwrap();
    let first_cells = tables
        .lines()
        .filter_map(|line| line.strip_prefix('|')?.split('|').next());
    let documented = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    assert_eq!(
        BTreeSet::from_iter(documented),
        BTreeSet::from_iter(Code::ALL.iter().map(|code| code.name()))
    );
}

fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .map(|entry| source(&entry.unwrap().path()))
            .collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

/// The first name of each path that starts with `crate::`, as in `crate::a::b` or `crate::{a, c}`.
fn imports(source: &str) -> BTreeSet<String> {
    let code = source.lines().filter(|line| !line.trim().starts_with("//"));
    let code: String = code.collect();
    let first_names = code.split("crate::").skip(1).flat_map(|rest| {
        let group = rest.strip_prefix('{').and_then(|r| r.split('}').next());
        let paths = group.map_or(vec![rest], |group| group.split(',').collect());
        paths.into_iter().filter_map(|path| {
            let mut names = path
                .trim()
                .split(|c: char| !c.is_alphanumeric() && c != '_');
            names.next().map(String::from)
        })
    });
    first_names.collect()
}

#[test]
fn the_modules_form_no_cycle() {
    let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap();
    let mut left = BTreeMap::from_iter(entries.map(|entry| {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        (name, imports(&source(&path)))
    }));
    assert!(left["userdata"].contains("spec"));
    let is_leaf = |name: &String, left: &BTreeMap<String, BTreeSet<String>>| {
        let mut others = left[name].iter().filter(|other| *other != name);
        !others.any(|other| left.contains_key(other))
    };
    while let Some(leaf) = left.keys().find(|name| is_leaf(name, &left)).cloned() {
        left.remove(&leaf);
    }
    assert!(left.is_empty(), "{left:#?}");
}
