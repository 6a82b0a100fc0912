//! What holds of the source as a whole.

use crate::input::repository_file;
use hybrid_core::finding::Code;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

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

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path())
}

/// The name that follows each `prefix`, as in `crate::a::b` or `crate::{a, c}`.
fn names_after(prefix: &str, file: &Path) -> Vec<String> {
    let source = fs::read_to_string(file).unwrap_or_default();
    let code = String::from_iter(source.lines().filter(|line| !line.trim().starts_with("//")));
    let first_names = code.split(prefix).skip(1).flat_map(|rest| {
        let group = rest.strip_prefix('{').and_then(|r| r.split(';').next());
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

/// What a module and all below it name of its siblings, whose paths start with `prefix`.
fn imports(module: &Path, prefix: &str, is_top: bool) -> BTreeSet<String> {
    let mut names = BTreeSet::from_iter(names_after(prefix, module));
    if is_top {
        names.extend(names_after("super::", module));
    }
    for path in entries(module) {
        names.extend(imports(&path, prefix, is_top && path.ends_with("mod.rs")));
    }
    names
}

/// Gives how many modules import a sibling.
fn assert_no_cycle(directory: &Path, prefix: &str) -> usize {
    let (mut left, mut count) = (BTreeMap::new(), 0);
    for path in entries(directory) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        count += assert_no_cycle(&path, &format!("{prefix}{name}::"));
        let mut imports = imports(&path, prefix, true);
        imports.remove(&name);
        left.insert(name, imports);
    }
    let is_leaf = |name: &String, left: &BTreeMap<String, BTreeSet<String>>| {
        !left[name].iter().any(|other| left.contains_key(other))
    };
    count += left.keys().filter(|name| !is_leaf(name, &left)).count();
    left.remove("bin");
    while let Some(leaf) = left.keys().find(|name| is_leaf(name, &left)).cloned() {
        left.remove(&leaf);
    }
    assert!(left.is_empty(), "{}: {left:#?}", directory.display());
    count
}

#[test]
fn no_modules_of_one_parent_form_a_cycle() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for root in [
        "agent/core/src",
        "agent/engine/src",
        "agent/engine/tests/engine",
        "agent/fleet/src",
        "agent/fleet/tests/rollout",
        "agent/ctl/src",
        "agent/node/src",
        "e2e/src",
        "e2e/src/bin/rig",
        "e2e/ec2/src",
        "e2e/tests/scenarios",
    ] {
        assert!(
            assert_no_cycle(&repository.join(root), "crate::") > 0,
            "{root}"
        );
    }
}

/// `engine` and `fleet` meet only in `core`, and the simulator is a second opinion on all three.
#[test]
fn each_crate_uses_only_those_that_its_arrows_lead_to() {
    for (directory, allowed) in [
        ("agent/core", &[][..]),
        ("agent/engine", &["hybrid-core"]),
        ("agent/fleet", &["hybrid-core"]),
        ("agent/node", &["hybrid-core", "hybrid-engine"]),
        ("agent/ctl", &["hybrid-core", "hybrid-fleet"]),
        ("e2e", &[]),
    ] {
        let manifest = repository_file(&format!("{directory}/Cargo.toml"));
        let names = manifest
            .lines()
            .filter_map(|line| line.split([' ', '.']).next());
        let ours = Vec::from_iter(names.filter(|name| name.starts_with("hybrid")));
        assert_eq!(ours, allowed, "{directory}");
        assert!(!manifest.contains("path = "), "{directory}");
    }
}

#[test]
fn the_crates_that_decide_have_no_library_for_io() {
    for name in ["core", "engine", "fleet"] {
        let manifest = repository_file(&format!("agent/{name}/Cargo.toml"));
        for library in ["aws-config", "kube", "nix", "reqwest", "tempfile", "tokio"] {
            assert!(
                !manifest.contains(&format!("\n{library}")),
                "{name}: {library}"
            );
        }
    }
}
