//! `hybridctl status`. The cluster rig has real agents behind each state.

use crate::desk::Desk;
use crate::support::*;
use hybrid_e2e::ADMIN_TOKEN;
use hybrid_e2e::cloud::Node;
use jiff::Timestamp;

fn in_days(days: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(24 * days)
}

#[test]
fn a_running_agents_report_is_shown_with_no_secret_at_hand() {
    for (provider, ssm, certified) in [
        ("ssm", &["node-01"][..], &[][..]),
        ("iam-ra", &[], &["node-01"]),
    ] {
        let desk = Desk::at(reporting(provider), ssm, certified);
        let (code, output) = desk.status("--json");
        let (row, own) = (
            &output.parse::<Value>().expect(&output)["nodes"][0],
            desk.machine.status(),
        );
        for key in [
            "node_name",
            "state",
            "reason",
            "warnings",
            "credentials_expire_at",
            "certificate_expires_at",
        ] {
            assert_eq!(row[key], own[key], "{key}");
        }
        assert_eq!(
            (
                code,
                json!([
                    row["name"],
                    row["ready"],
                    row["agent_version"],
                    row["os_version"]
                ])
            ),
            (
                0,
                json!(["node-01", true, env!("CARGO_PKG_VERSION"), "1.50.0"])
            )
        );
    }
}

#[test]
fn problems_come_first_and_the_flags_choose_among_the_nodes() {
    let desk = Desk::new(&[], &["a", "b", "c", "d", "e"]);
    desk.add("a", &[], json!({"certificate_expires_at": in_days(200)}));
    desk.add("b", &[], json!({"certificate_expires_at": in_days(7), "warnings": ["certificate-expiring: soon; rotate it"]}));
    desk.add(
        "c",
        &[],
        json!({"state": "degraded", "reason": "first: why; mend it\nsecond: why; mend that"}),
    );
    desk.add(
        "d",
        &[],
        json!({"at": Timestamp::now() - SignedDuration::from_mins(16)}),
    );
    desk.add("f", &[], json!({}));
    let all = [
        "c c degraded",
        "d d silent",
        "e - missing",
        "b b configured",
        "f f unlisted",
        "a a configured",
    ]
    .map(String::from);
    assert_eq!(desk.rows(""), (1, all.to_vec()));
    assert_eq!(desk.rows("--unhealthy"), (1, all[..3].to_vec()));
    assert_eq!(
        desk.rows("--node a --node b --expiring 30d"),
        (1, all[3..4].to_vec())
    );
    assert_eq!(
        desk.rows("--node a --node b --expiring 6d"),
        (0, Vec::new())
    );
    assert_eq!(desk.rows("--node a --node b").0, 0);
    assert_eq!(desk.status("--expiring 30").0, 2);
    assert!(desk.status("").1.ends_with(
        "\n6 nodes: 1 degraded, 1 silent, 1 missing, 1 unlisted, 2 configured; 1 with warnings\n"
    ));
    assert!(
        desk.status("--node c")
            .1
            .contains("reason       second: why; mend that")
    );
    desk.machine.world().cloud.has_cni = false;
    let (code, output) = desk.status("--node a");
    assert!(code == 1 && output.contains("not Ready"), "{output}");
}

#[test]
fn a_label_takes_no_name_that_is_proven_or_pinned() {
    let desk = Desk::new(&["pinned", "twice"], &["db"]);
    for (node, labels) in [
        ("db", (NAME, "twice")),
        ("mi-1", (PIN, "pinned")),
        ("mi-2", (NAME, "pinned")),
        ("mi-3", (NAME, "db")),
        ("mi-4", (NAME, "twice")),
        ("mi-5", (NAME, "twice")),
    ] {
        desk.add(node, &[labels], json!({}));
    }
    let cloud_node = Node {
        name: "ip-10".into(),
        ..Node::default()
    };
    desk.machine
        .world()
        .cloud
        .register_node("ip-10", &cloud_node);
    assert_eq!(
        desk.rows("").1,
        [
            "twice - doubled",
            "mi-2 mi-2 unlisted",
            "mi-3 mi-3 unlisted",
            "db db configured",
            "pinned mi-1 configured"
        ]
    );
    assert!(
        desk.status("--node twice")
            .1
            .contains("mi-4 and mi-5 have this name")
    );
}

#[test]
fn what_a_node_writes_stays_text_and_junk_spoils_only_its_row() {
    let desk = Desk::new(&[], &["a", "b", "c", "d", "e"]);
    let hostile = format!("\x1b[2J\r\u{9b}31m\u{202e}\x07{}", "x".repeat(500));
    desk.add("a", &[], json!({"state": "degraded", "reason": hostile, "warnings": [hostile], "version": hostile, "machine": hostile}));
    desk.add("b", &[], json!({"state": null}));
    desk.add("c", &[], json!({"at": in_days(365)}));
    desk.add("d", &[], json!({}));
    desk.add("e", &[], json!({}));
    let end_of_time =
        json!({"type": "Other", "status": "True", "lastHeartbeatTime": "9999-12-31T23:59:59Z"});
    desk.machine
        .world()
        .cloud
        .nodes
        .get_mut("d")
        .unwrap()
        .conditions
        .insert("Other".into(), end_of_time);
    desk.machine
        .world()
        .cloud
        .nodes
        .get_mut("e")
        .unwrap()
        .annotations
        .values_mut()
        .for_each(|text| *text = "[".repeat(100_000));
    assert_eq!(
        desk.rows("").1,
        [
            "a a degraded",
            "c c silent",
            "b b unknown",
            "e e unknown",
            "d d configured"
        ]
    );
    for flags in ["", "--json", "--node a"] {
        let (_, output) = desk.folder.shell(&format!(
            "CLICOLOR_FORCE=1 hybridctl status fleet.yaml --kubeconfig kubeconfig {flags}"
        ));
        assert!(
            output.contains("xxx")
                && output
                    .chars()
                    .all(|c| c == '\n' || (' '..='~').contains(&c)),
            "{output:?}"
        );
    }
    desk.add(&"long".repeat(15), &[], json!({}));
    for width in [72, 80, 100] {
        let (_, output) = desk.folder.shell(&format!(
            "COLUMNS={width} hybridctl status fleet.yaml --kubeconfig kubeconfig"
        ));
        assert!(
            output.contains("cannot be read")
                && output.lines().rev().skip(1).all(|line| line.len() <= width),
            "{output}"
        );
    }
}

#[test]
fn a_node_whose_reports_are_off_is_not_called_silent() {
    let desk = Desk::new(&[], &["a"]);
    desk.add("a", &[], json!({"at": in_days(-3)}));
    desk.folder
        .edit(r#""image""#, r#""agent":{"report":false},"image""#);
    assert_eq!(desk.rows(""), (0, vec!["a a unknown".into()]));
}

#[test]
fn another_clusters_kubeconfig_is_refused() {
    let (desk, other) = (Desk::new(&[], &["a"]), Desk::new(&[], &["a"]));
    other.add("a", &[], json!({}));
    desk.folder
        .write("kubeconfig", other.folder.read("kubeconfig"));
    let is_refused = || {
        let (code, output) = desk.status("");
        assert!(
            code == 78 && output.contains("cluster-mismatch"),
            "{output}"
        );
    };
    is_refused();
    // With less in the fleet file, the CA tells them apart, and then the Nodes' provider IDs.
    let mut fleet: Value = desk.folder.read("fleet.yaml").parse().unwrap();
    fleet["defaults"]["cluster"]["apiServerEndpoint"].take();
    desk.folder.write("fleet.yaml", fleet.to_string());
    is_refused();
    fleet["defaults"]["cluster"]["certificateAuthority"].take();
    desk.folder.write("fleet.yaml", fleet.to_string());
    assert_eq!(desk.status("").0, 0);
    desk.folder.edit(r#""lab""#, r#""prod""#);
    is_refused();
}

#[test]
fn a_context_and_an_exec_plugin_work_and_a_bad_kubeconfig_shows_no_token() {
    let desk = Desk::new(&[], &["a"]);
    desk.add("a", &[], json!({}));
    let version = "client.authentication.k8s.io/v1beta1";
    let mut config: Value = desk.folder.read("kubeconfig").parse().unwrap();
    config["current-context"] = "other".into();
    config["users"][0]["user"] =
        json!({"exec": {"apiVersion": version, "command": "cat", "args": ["credential"]}});
    desk.folder.write("kubeconfig", config.to_string());
    desk.folder.write(
        "credential",
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": ADMIN_TOKEN}})
            .to_string(),
    );
    assert_eq!((desk.status("").0, desk.status("--context lab").0), (1, 0));
    // `shell` fails the test if this marker shows.
    for (file, saying) in [
        ("credential", "gives no credentials"),
        ("kubeconfig", "not valid"),
    ] {
        desk.folder.write(file, "\"s3cr3tmarker\"");
        let (code, output) = desk.status("--context lab");
        assert!(code == 1 && output.contains(saying), "{output}");
    }
}

#[test]
fn a_node_of_the_other_provider_is_not_called_an_impostor() {
    let desk = Desk::new(&[], &["db"]);
    desk.add("mi-1", &[(NAME, "db")], json!({}));
    assert!(
        desk.status("--json")
            .1
            .contains("expects to join by Roles Anywhere")
    );
}
