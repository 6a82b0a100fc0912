//! The table of user-data cases in `fixtures/cases`.

use crate::support::*;
use hybrid_e2e::{fixture_path, pki::strict_blocks};

struct Case {
    file: String,
    accepted: bool,
    items: Vec<String>,
}

fn cases() -> Vec<Case> {
    let case = |row: &str| {
        let columns: Vec<&str> = row.split('\t').collect();
        Case {
            file: columns[0].into(),
            accepted: columns[1] == "accept",
            items: columns[2].split("; ").map(Into::into).collect(),
        }
    };
    fixture("cases/expected.tsv")
        .lines()
        .skip(1)
        .map(case)
        .collect()
}

impl Case {
    fn item(&self, name: &str) -> Option<&str> {
        self.items.iter().find_map(|item| item.strip_prefix(name))
    }

    /// The host that the table assumes.
    fn settings(&self) -> SettingsFile {
        let user_data = std::fs::read(fixture_path(&format!("cases/{}", self.file))).unwrap();
        let is_node_config = String::from_utf8_lossy(&user_data).contains("kind: NodeConfig");
        let host = json!({"network": {"hostname": "node-01"}});
        let settings = SettingsFile::cluster().with(host).with_user_data(user_data);
        match self.item("provider=") {
            Some("ssm") if self.item("activation-id=").is_none() => settings.with_activation(),
            Some("ssm") => settings,
            _ if is_node_config => settings,
            _ if self.item("file=/root").is_some() => {
                settings.with_helper("/root/.aws/node.crt", "/root/.aws/node.key")
            }
            _ => settings.with_helper(CERTIFICATE, KEY),
        }
    }
}

fn assert_file(machine: &Machine, path: &str, mode_and_content: &str) {
    let (mode, content) = mode_and_content.split_once(',').unwrap();
    let found = machine
        .read(path)
        .unwrap_or_else(|| panic!("{path} is missing"));
    assert_eq!(format!("{:04o}", machine.mode(path)), mode, "{path}");
    match content.strip_prefix('@') {
        Some(name) => {
            let expected = pem::parse_many(fixture(&format!("cases/{name}"))).unwrap();
            assert!(
                strict_blocks(&found) == Some(expected),
                "{path} is not {name}"
            );
        }
        None => assert_eq!(found, serde_json::from_str::<String>(content).unwrap()),
    }
}

fn assert_no_files(machine: &Machine) {
    for directory in ["/var/lib/site", "/etc/roles-anywhere", PKI] {
        assert!(!machine.path(directory).exists(), "{directory}");
    }
}

fn assert_item(machine: &Machine, item: &str) {
    let status = machine.status();
    let (name, value) = item.split_once('=').unwrap();
    match name {
        "provider" => assert_joins(machine, value),
        "node" => assert!(
            status["node_name"]
                .as_str()
                .unwrap()
                .starts_with(value.trim_end_matches('*'))
        ),
        "files" => assert_no_files(machine),
        "file" => {
            let (path, rest) = value.split_once(',').unwrap();
            assert_file(machine, path, rest);
        }
        "helper-cert" | "helper-key" | "intermediate" => {
            let (flag, expected) = match name {
                "helper-cert" => ("--certificate", value.into()),
                "helper-key" => ("--private-key", value.into()),
                _ => ("--intermediates", format!("0644,{value}")),
            };
            let path = machine.world().helper_flag(flag).unwrap();
            assert_file(machine, &path, &expected);
        }
        "activation-id" | "activation-code" | "region" => {
            let file = machine
                .read("/local/host-containers/control/user-data")
                .unwrap();
            assert_eq!(
                serde_json::from_str::<Value>(&file).unwrap()["ssm"][name],
                value
            );
        }
        "warn" => assert!(has_warning(&status, value), "{status}"),
        "pod-identity" => machine.until("Pod Identity has credentials", |world| {
            world
                .session_in(&world.read(value).unwrap_or_default())
                .is_some()
        }),
        _ => {
            let found = machine.setting(name.strip_prefix("set:").expect(item));
            let expected = serde_json::from_str(value).unwrap_or(json!(value));
            assert!(
                found == expected || found == json!([expected]),
                "{item}: {found}"
            );
        }
    }
}

/// `hybridctl check` on the bare file, and on the settings around it.
fn verdicts(case: &Case) -> [(i32, String); 2] {
    let bare = std::fs::read(fixture_path(&format!("cases/{}", case.file))).unwrap();
    [
        check("input", bare),
        check("settings.toml", case.settings().to_toml()),
    ]
}

#[test]
fn every_accepted_row_holds() {
    let accepted: Vec<Case> = cases().into_iter().filter(|case| case.accepted).collect();
    assert_eq!(accepted.len(), 18);
    std::thread::scope(|scope| {
        for some in accepted.chunks(5) {
            scope.spawn(|| some.iter().for_each(assert_holds));
        }
    });
}

fn assert_holds(case: &Case) {
    println!("{}", case.file);
    // A node takes empty user-data, but an empty file by itself could be anything.
    let is_empty = case.file == "prototype-ssm-empty.txt";
    for (code, output) in verdicts(case).into_iter().skip(is_empty.into()) {
        assert_eq!(code, 0, "{output}");
        assert!(
            output.contains(case.item("warn=").unwrap_or("valid")),
            "{output}"
        );
    }
    let machine = Machine::default();
    // A trust policy may leave the CN free, and then another CN is only a warning.
    machine.world().cloud.session_name_must_be_cn = case.item("warn=").is_none();
    machine.boot(&case.settings().to_toml());
    machine.joined();
    case.items
        .iter()
        .for_each(|item| assert_item(&machine, item));
    assert_eq!(machine.world().kubelet_restarts, 1);
    assert_eq!(machine.world().agent.starts, 1);
    assert_at_rest(&machine);
}

#[test]
fn every_rejected_row_is_refused_by_name() {
    let rejected: Vec<Case> = cases().into_iter().filter(|case| !case.accepted).collect();
    assert_eq!(rejected.len(), 9);
    for case in rejected {
        let names_it = |text: &str| text.to_lowercase().contains(&case.items[0].to_lowercase());
        for (code, output) in verdicts(&case) {
            assert!(code == 78 && names_it(&output), "{}: {output}", case.file);
        }
        let machine = booted(case.settings());
        let status = machine.until_state("invalid", "");
        assert!(names_it(status["reason"].as_str().unwrap()), "{status}");
        assert_eq!(machine.run_once(), 78);
        assert_eq!(machine.commit_count(), 0);
        assert_no_files(&machine);
    }
}

#[test]
fn the_prototypes_settings_files_join_as_they_are() {
    for (file, provider) in [
        ("prototype-ssm.toml", "ssm"),
        ("prototype-iamra.toml", "iam-ra"),
    ] {
        let (machine, settings) = (
            Machine::default(),
            fixture(&format!("cases/settings/{file}")),
        );
        assert_eq!(check(file, &settings).0, 0);
        machine.boot(&settings);
        assert_joins(&machine, provider);
        assert!(has_warning(&machine.status(), "no-cluster-dns"));
        assert_eq!(machine.world().kubelet_restarts, 1);
    }
}
