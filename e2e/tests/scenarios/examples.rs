//! The files in `settings-examples/`.

use crate::support::*;

fn example(name: &str) -> String {
    std::fs::read_to_string(
        hybrid_e2e::repository()
            .join("settings-examples")
            .join(name),
    )
    .unwrap()
}

/// Boots an example, and holds each base64 value to the readable file beside it.
fn boots(name: &str, provider: &str, readable: &[(&str, &str)]) {
    let (machine, settings) = (Machine::default(), example(&format!("{name}.toml")));
    let (code, output) = check("settings.toml", &settings);
    assert!(code == 0 && !output.contains("warning"), "{output}");
    machine.boot(&settings);
    assert_joins(&machine, provider);
    assert_eq!(machine.status()["warnings"], json!([]));
    for (key, suffix) in readable {
        assert_eq!(
            machine.setting(key),
            base64(example(&format!("{name}.{suffix}"))),
            "{key}"
        );
    }
}

const USER_DATA: (&str, &str) = ("host-containers.hybrid-setup.user-data", "user-data.yaml");

#[test]
fn ssm() {
    boots(
        "ssm",
        "ssm",
        &[
            USER_DATA,
            ("host-containers.control.user-data", "control.json"),
        ],
    );
}

#[test]
fn roles_anywhere() {
    boots(
        "iam-roles-anywhere",
        "iam-ra",
        &[USER_DATA, ("aws.config", "aws-config.ini")],
    );
}

#[test]
fn node_configs() {
    boots("nodeconfig-ssm", "ssm", &[USER_DATA]);
    boots("nodeconfig-iam-roles-anywhere", "iam-ra", &[USER_DATA]);
}
