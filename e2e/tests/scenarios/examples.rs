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
    let machine = Machine::default();
    machine.boot(&example(&format!("{name}.toml")));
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
