use std::{fs, path::Path};

fn sources(directory: &Path) -> String {
    let content = |entry: fs::DirEntry| match entry.path() {
        path if path.ends_with("tests") => String::new(),
        path if path.is_dir() => sources(&path),
        path => fs::read_to_string(path).unwrap(),
    };
    fs::read_dir(directory)
        .unwrap()
        .flatten()
        .map(content)
        .collect()
}

#[test]
fn troubleshooting_has_every_finding_code() {
    let root = hybrid_e2e::repository();
    let page = fs::read_to_string(root.join("docs/troubleshooting.md")).unwrap();
    let source = sources(&root.join("agent")).replace(".finding(", "Finding::new(");
    let calls = source.split("Finding::new(").skip(1);
    let codes: Vec<&str> = calls
        .filter_map(|call| call.trim_start().strip_prefix('"')?.split('"').next())
        .collect();
    assert!(codes.len() > 50);
    for code in codes {
        assert!(page.contains(&format!("`{code}`")), "{code}");
    }
}
