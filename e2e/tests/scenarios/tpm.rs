//! A Roles Anywhere key that is in the machine's TPM.

use crate::support::*;

const HANDLE: &str = "0x81000001";

fn with_certificate(certificate: &str) -> String {
    format!(
        "iamra: true\nwrite_files:\n{}",
        file_entry(CERTIFICATE, certificate)
    )
}

fn settings(machine: &Machine, more: &str) -> String {
    let identity = identity(machine);
    machine.world().tpm.insert(HANDLE.into(), identity.key);
    let cluster = machine.world().cluster_settings();
    SettingsFile::cluster()
        .with(cluster)
        .with_helper(CERTIFICATE, &format!("handle:{HANDLE}"))
        .with_user_data(with_certificate(&identity.certificate) + more)
        .with(json!({"kubernetes": {"hostname-override": "node-01"}}))
        .to_toml()
}

#[test]
fn the_node_joins_with_its_final_identity() {
    let machine = Machine::default();
    // Time for kubelet to register early, were the certificate there.
    machine.world().applier.restart_delay = std::time::Duration::from_millis(500);
    let settings = settings(&machine, "");
    let (code, output) = check("s.toml", &settings);
    assert!(code == 0 && !output.contains("warning"), "{output}");
    machine.boot(&settings);
    assert_joins(&machine, "iam-ra");
    assert!(machine.status()["certificate_expires_at"].is_string());
    assert_at_rest(&machine);
    let checks = machine.doctor();
    assert!(
        checks.iter().all(|check| check["result"] != "fail"),
        "{checks:#?}"
    );

    let expired = machine
        .world()
        .cloud
        .authority
        .issue_for("node-01", hybrid_e2e::pki::valid_for(-60));
    machine.apply(&user_data_change(with_certificate(&expired.certificate)));
    assert_eq!(machine.run_once(), 75);
    assert!(
        machine.status()["reason"]
            .to_string()
            .contains("certificate-expired")
    );
    assert!(machine.world().kubelet_works());
}

#[test]
fn what_needs_the_agents_own_session_is_refused() {
    let (code, output) = check(
        "s.toml",
        settings(&Machine::default(), "agent: {pod_identity: true}"),
    );
    assert!(code == 78 && output.contains("TPM"), "{output}");
}

#[test]
fn a_dropped_label_is_named_because_the_agent_cannot_take_it_off() {
    let machine = Machine::default();
    let identity = identity(&machine);
    machine.world().tpm.insert(HANDLE.into(), identity.key);
    let user_data = |labels: &str| {
        let kubelet = json!({"kubelet": {"flags": [format!("--node-labels={labels}")]}});
        format!(
            "{}\n---\n{}",
            node_config(kubelet),
            with_certificate(&identity.certificate)
        )
    };
    let settings = SettingsFile::cluster()
        .with_helper(CERTIFICATE, &format!("handle:{HANDLE}"))
        .with_user_data(user_data("a=1,tier=db"));
    machine.boot(&settings.to_toml());
    machine.joined();
    machine.apply(&user_data_change(user_data("a=1")));
    machine.run_once();
    let status = machine.status();
    assert!(has_warning(&status, "node-labels.tier"), "{status:#}");
}
