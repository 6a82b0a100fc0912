//! What holds of the manual and of `--help` as a whole.

use crate::folder::{Folder, HEAD};
use crate::support::*;
use hybrid_e2e::manual::{blocks, documented, pages, text_of, transcript, unseen};
use hybrid_e2e::repository;
use regex_lite::Regex;
use std::fs;

#[test]
fn every_command_has_an_example_and_every_argument_a_description() {
    let mut commands = vec![vec!["hybridctl".to_owned()], vec!["hybrid-agent".into()]];
    let mut seen = 0;
    while let Some(words) = commands.pop() {
        let mut program = std::process::Command::new(hybrid_e2e::binaries::path(&words[0]));
        let (_, help) = outcome(program.args(&words[1..]).arg("-h"));
        assert!(help.contains("\nExample"), "{words:?}");
        // A long name has its description on the next line.
        let help = Regex::new(r"\n {10,}").unwrap().replace_all(&help, "  ");
        for section in help.split("\n\n").filter(|section| {
            !section.starts_with("Example")
                && section
                    .lines()
                    .next()
                    .is_some_and(|title| title.ends_with(':'))
        }) {
            for line in section.lines().skip(1) {
                let (name, description) = line.trim().split_once("  ").unwrap_or((line, ""));
                assert!(
                    description.trim().starts_with(char::is_alphabetic),
                    "{words:?}: {line}"
                );
                if section.starts_with("Commands:") && name != "help" {
                    commands.push([&words[..], &[name.into()]].concat());
                }
            }
        }
        seen += 1;
    }
    assert!(seen >= 26, "{seen}");
}

/// In an empty folder most of them fail, but none for how it is spelt.
#[test]
fn every_hybridctl_command_of_the_manual_is_one_that_it_takes() {
    let (command, machine) = (
        Regex::new(r"(?m)(?:^|^\$ |\| |\) )hybridctl ([^#|>\n]*?)(?: \d<.*|#.*|>.*)?$").unwrap(),
        Machine::default(),
    );
    let endpoint = machine.world().network().aws.url();
    let mut lines = std::collections::BTreeSet::new();
    for (_, text) in pages()
        .iter()
        .flat_map(|page| blocks(page))
        .filter(|(kind, _)| kind == "sh" || kind == "console")
    {
        lines.extend(
            command
                .captures_iter(&text)
                .map(|found| found[1].trim().to_owned()),
        );
    }
    assert!(lines.len() > 25);
    for line in lines {
        let folder = tempfile::tempdir().unwrap();
        let aws = [
            ("AWS_ACCESS_KEY_ID", "fake"),
            ("AWS_SECRET_ACCESS_KEY", "fake"),
            ("AWS_ENDPOINT_URL", &endpoint),
            ("AWS_MAX_ATTEMPTS", "1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        let (code, said) = outcome(
            hybridctl(folder.path())
                .envs(aws)
                .stdin(std::process::Stdio::null())
                .args(shlex::split(&line).unwrap()),
        );
        assert!([0, 1, 78].contains(&code), "{line}: {said}");
    }
}

#[test]
fn every_yaml_and_toml_block_is_valid_or_has_a_test_of_its_own() {
    let indented = |text: &str| String::from_iter(text.lines().map(|line| format!("    {line}\n")));
    let in_pool = |text: &str| {
        format!(
            "{HEAD}pools:\n  web:\n    nodes: [web-07]\n{}",
            indented(text)
        )
    };
    let mut settings = SettingsFile::ssm();
    settings.0["host-containers"]
        .as_object_mut()
        .unwrap()
        .remove("hybrid-setup");
    for page in pages() {
        for (_, text) in blocks(&page)
            .into_iter()
            .filter(|(kind, _)| kind == "yaml" || kind == "toml")
        {
            let file = match (&*page, text.lines().next().unwrap()) {
                // The drill, the cluster rig, `enrollment` and `alerts` use these.
                ("recipes.md", _)
                | ("network.md", "apiVersion: rbac.authorization.k8s.io/v1")
                | ("certificates.md", "hybrid:")
                | ("operations.md", "groups:") => continue,
                ("by-hand.md" | "../README.md", _) => text,
                ("vsphere.md", _) => text.replace("vc.pem", "fleet/corp-root.pem"),
                ("fleet.md", "pools:") => {
                    format!("{HEAD}sites: {{ams: {{}}, fra: {{}}, lon: {{}}}}\n{text}")
                }
                ("fleet.md", "network:") => in_pool(&text),

                ("user-data.md", _) => text,
                ("migrating.md", _) => {
                    settings.to_toml()
                        + &text
                            .replace("REGISTRY", "registry.example")
                            .replace('…', &base64("iamra: false"))
                }
                other => panic!("nothing checks {other:?}"),
            };
            let folder = Folder::new();
            ["lab.json", "cmdb.csv"]
                .iter()
                .for_each(|name| folder.write(name, folder.read(&format!("fleet/{name}"))));
            let name = if page == "migrating.md" {
                "file.toml"
            } else {
                "file.yaml"
            };
            folder.write(name, &file);
            let (code, said) = folder.run(&format!("check {name}"));
            assert_eq!(code, 0, "{page}: {file}\n{said}");
        }
    }
}

#[test]
fn the_fleet_that_is_made_by_hand_prints_what_the_manual_shows() {
    let folder = Folder::new();
    folder.write("fleet.yaml", documented("by-hand.md", "defaults:"));
    ["lab.json", "activation.secret"]
        .iter()
        .for_each(|name| folder.write(name, folder.read(&format!("fleet/{name}"))));
    folder.replay("by-hand.md", "$ hybridctl check");
}

#[test]
fn a_mistake_in_settings_is_named_as_the_manual_shows() {
    let folder = Folder::new();
    let mistake = json!({"kubernetes": {"container-log-max-files": 1}});
    folder.write("settings.toml", SettingsFile::ssm().with(mistake).to_toml());
    let (command, shown) = transcript("check.md", "$ hybridctl check").remove(0);
    assert_eq!(
        folder.run(command.trim_start_matches("hybridctl ")),
        (78, shown)
    );
}

#[test]
fn a_fleets_status_is_as_the_manual_shows_it() {
    let machine = Machine::default();
    let estate = Estate::new(&machine, &["web-01"], &[]);
    machine.boot(&estate.settings("web-01"));
    until_reported(&machine, "configured");
    let shown = transcript("status.md", "$ hybridctl status").remove(0).1;
    assert_eq!(unseen(&shown, &estate.run("status").said), [""; 0]);
}

#[test]
fn the_manual_is_short() {
    let words = |page: &String| text_of(page).split_whitespace().count();
    let all: usize = pages().iter().map(words).sum();
    assert!(all <= 22_000, "{all} words");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let anchor = |heading: &str| {
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(|c: char| !c.is_alphanumeric() && !" -".contains(c), "")
            .replace(' ', "-")
    };
    for page in pages()
        .iter()
        .map(|name| repository().join("docs").join(name))
    {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() {
                page.clone()
            } else {
                page.parent().unwrap().join(&found[1])
            };
            let has = |name: regex_lite::Match| {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == name.as_str())
            };
            assert!(
                target.exists() && found.get(2).is_none_or(has),
                "{}: {}",
                page.display(),
                &found[0]
            );
        }
    }
}

#[test]
fn a_nodes_status_is_as_the_manual_shows_it() {
    assert_as_documented(&joined("ssm"), "operations.md", "status");
}

#[test]
fn the_completions_know_the_flags() {
    let (_, script) = outcome(hybridctl(std::path::Path::new("/")).args(["completions", "zsh"]));
    assert!(script.contains("--code-file"));
}

/// The rigs build that file with buildah, since Docker's engine cannot run in them.
#[test]
fn the_readme_builds_this_release_as_the_dockerfile_says() {
    let header = text_of("../Dockerfile").replace("VERSION", env!("CARGO_PKG_VERSION"));
    let shown = documented("../README.md", "docker build");
    assert_eq!(
        header.strip_prefix("# ").unwrap().lines().next(),
        shown.lines().next()
    );
}
