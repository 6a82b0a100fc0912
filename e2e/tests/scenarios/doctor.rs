use crate::support::*;
use hybrid_e2e::pki::Authority;

fn boot(machine: &Machine, settings: SettingsFile) {
    boot_in_own_cluster(machine, settings);
    machine.until_status("the agent has made a pass", |status| {
        !status["provider"].is_null()
    });
}

fn healthy(provider: &str) -> Machine {
    let machine = Machine::default();
    boot(&machine, settings_for(&machine, provider));
    assert_joins(&machine, provider);
    machine
}

#[track_caller]
fn assert_first_failure(machine: &Machine, name: &str, saying: &str) {
    let checks = machine.doctor();
    let first = checks.iter().find(|check| check["result"] == "fail");
    let fits = |check: &Value| {
        check["name"] == name && check["remedy"] != "" && check.to_string().contains(saying)
    };
    assert!(first.is_some_and(fits), "{first:?}");
}

#[track_caller]
fn assert_only_warns(machine: &Machine, name: &str, saying: &str) {
    let checks = machine.doctor();
    assert_eq!(checks.iter().find(|check| check["result"] == "fail"), None);
    let check = checks.iter().find(|check| check["name"] == name).unwrap();
    assert!(
        check["result"] == "warn" && check.to_string().contains(saying),
        "{check}"
    );
}

#[test]
fn every_check_passes_on_a_healthy_node_and_nothing_changes() {
    for provider in PROVIDERS {
        let machine = Machine::default();
        let proxy = machine.world().proxy_settings();
        boot(&machine, settings_for(&machine, provider).with(proxy));
        assert_joins(&machine, provider);
        let commits = machine.commit_count();
        let checks = machine.doctor();
        assert_eq!(checks.iter().find(|check| check["result"] != "pass"), None);
        assert_eq!(checks.last().unwrap()["name"], "version-skew");
        assert!(machine.world().network().tunnels > 0);
        assert_eq!(machine.commit_count(), commits);
        assert!(
            String::from_utf8(machine.exec(&["doctor"]).stdout)
                .unwrap()
                .ends_with("No check fails.\n")
        );
    }
}

#[test]
fn control_disabled_and_never_registered() {
    let machine = Machine::default();
    machine.world().cloud.activations.clear();
    boot(&machine, SettingsFile::ssm());
    assert_first_failure(&machine, "activation", "never registered");
    assert_as_documented(&machine, "troubleshooting.md", "doctor");
    let skipped = doctors_check(&machine, "node");
    assert_eq!(
        (&skipped["result"], &skipped["detail"]),
        (&json!("skip"), &json!("the check `activation` failed"))
    );
    machine.apply(&json!({"host-containers": {"control": {"enabled": false}}}));
    assert_first_failure(&machine, "settings", "control-disabled");
}

#[test]
fn a_clock_ten_minutes_off() {
    for (provider, minutes, side) in [
        ("ssm", 10, "10 min behind"),
        ("iam-ra", -10, "10 min ahead"),
    ] {
        let machine = healthy(provider);
        machine.world().cloud.clock_offset = SignedDuration::from_mins(minutes);
        assert_first_failure(&machine, "clock", side);
    }
}

#[test]
fn a_name_that_does_not_resolve() {
    let machine = healthy("ssm");
    // The label is too long to be sent, so no real resolver is asked.
    let url = format!("https://{}.invalid", "a".repeat(64));
    machine
        .world()
        .environment
        .insert("AWS_ENDPOINT_URL_SSM".into(), url);
    assert_first_failure(&machine, "dns", ".invalid:443");
}

#[test]
fn a_proxy_that_refuses_hangs_or_inspects() {
    let machine = healthy("ssm");
    let proxy = machine.world().proxy_settings();
    machine.apply(&proxy);
    machine.joined();
    for (mode, name, saying) in [
        (Proxy::Refuses, "proxy", "it answers 403"),
        (Proxy::Hangs, "proxy", "no answer"),
        (Proxy::Inspects, "tls-ssm", "settings.pki"),
        (Proxy::Inspects, "tls-ssm", "CN=Proxy Root"),
        // The detail ends there: with the time in it, each try would be news on the console.
        (Proxy::InspectsOutOfDate, "tls-ssm", "certificate expired\""),
    ] {
        machine.world().network().proxy_mode = mode;
        assert_first_failure(&machine, name, saying);
    }
}

#[test]
fn everything_unreachable() {
    let machine = healthy("iam-ra");
    machine.world().cloud.reachable = false;
    machine.world().network().drops_packets = true;
    assert_first_failure(&machine, "tls-rolesanywhere", "no answer in 3 s");
    machine.world().api_fault = Some(ApiFault::Hang);
    assert_first_failure(&machine, "os-version", "api-unreachable");
}

#[test]
fn an_expired_certificate_and_a_missing_intermediate() {
    let machine = Machine::default();
    boot(
        &machine,
        SettingsFile::cluster()
            .with_helper(CERTIFICATE, KEY)
            .with_user_data("iamra: true"),
    );
    let issuer = machine.world().cloud.authority.intermediate("Issuer");
    for (life, name, saying) in [
        (-60, "certificate", "expired"),
        (YEAR, "certificate-chain", "intermediate"),
    ] {
        let identity = issuer.issue_for("node-01", valid_for(life));
        machine.write(CERTIFICATE, identity.certificate);
        machine.write(KEY, identity.key);
        assert_first_failure(&machine, name, saying);
    }
}

#[test]
fn a_session_name_that_is_not_the_nodes() {
    let machine = Machine::default();
    machine.world().cloud.session_name_must_be_cn = false;
    let config =
        helper_config(CERTIFICATE, KEY, "node-01").replace(" --role-session-name node-01", "");
    boot(
        &machine,
        settings_for(&machine, "iam-ra").with(json!({"aws": {"config": base64(config)}})),
    );
    machine.until_state("configured", "");
    assert_first_failure(&machine, "identity", "--role-session-name node-01");
}

#[test]
fn a_deregistered_instance_in_either_of_ssms_answers_but_not_throttling() {
    let machine = healthy("ssm");
    let script = |kind: &str, times| {
        let error = Response::json(400, json!({"__type": format!("com.amazonaws.ssm#{kind}")}));
        machine.world().cloud.scripted = vec![("DescribeInstanceInformation", error); times].into();
    };
    let ping = || doctors_check(&machine, "ssm-ping")["result"].take();
    // On a busy computer, three tries may not fit in the call's deadline.
    machine.wait("the third try is answered", || {
        script("ThrottlingException", 2);
        (ping() == "pass").then_some(())
    });
    script("ThrottlingException", 3);
    assert_eq!(ping(), "warn");
    script("InvalidInstanceId", 1);
    assert_first_failure(&machine, "ssm-ping", "not registered");
    machine.world().cloud.instances.clear();
    assert_first_failure(&machine, "ssm-ping", "not registered");
}

#[test]
fn a_wrong_cluster_ca() {
    let machine = healthy("ssm");
    machine.apply(&json!({"kubernetes": {"cluster-certificate": base64(Authority::root("kubernetes").certificate)}}));
    assert_first_failure(&machine, "tls-cluster", "cluster-certificate");
}

#[test]
fn a_node_with_the_placeholder_provider_id_and_one_that_is_gone() {
    let machine = healthy("iam-ra");
    machine
        .world()
        .cloud
        .nodes
        .get_mut("node-01")
        .unwrap()
        .provider_id = Some("eks-hybrid:///us-west-2/lab/placeholder".into());
    assert_first_failure(&machine, "provider-id", "kubectl delete node node-01");
    machine.world().cloud.nodes.clear();
    assert_first_failure(&machine, "node", "no Node");
}

#[test]
fn a_node_that_lacks_a_label_or_a_cni() {
    let machine = healthy("iam-ra");
    // The agent would put the labels back.
    let user_data = machine.read(&format!("{OWN}/user-data")).unwrap();
    machine.apply(&user_data_change(user_data + "agent: {report: false}\n"));
    after_a_pass(&machine);
    machine.joined();
    let unlabel = |key: &str| {
        let nodes = &mut machine.world().cloud.nodes;
        nodes
            .get_mut("node-01")
            .unwrap()
            .labels
            .remove(key)
            .unwrap()
    };
    unlabel("os.bottlerocket.aws/version");
    assert_only_warns(&machine, "labels", "kubectl label --overwrite node node-01");
    unlabel("eks.amazonaws.com/compute-type");
    assert_first_failure(&machine, "labels", "eks.amazonaws.com/compute-type=hybrid");
    machine.world().cloud.has_cni = false;
    assert_first_failure(&machine, "node-ready", "network not ready");
    machine.world().cloud.kubelet_posts = false;
    assert_first_failure(&machine, "node-ready", "stopped posting");
    assert!(!json!(machine.doctor()).to_string().contains("CNI"));
}

#[test]
fn an_odd_mtu_and_a_skewed_version_are_warnings() {
    let machine = healthy("ssm");
    std::fs::remove_file(machine.path("/sys/class/net/lo/mtu")).unwrap();
    machine.write("/sys/class/net/lo/mtu", "1501\n");
    assert_only_warns(&machine, "mtu", "1501");
    // Kubelet is 1.33. It may be three versions behind the cluster, and none ahead.
    for (minor, variant) in [("37+", "k8s-1.37"), ("32+", "k8s-1.32")] {
        machine.world().cloud.kubernetes_minor = minor;
        assert_only_warns(&machine, "version-skew", variant);
    }
    machine.world().cloud.kubernetes_minor = "36+";
    assert_eq!(machine.doctor().last().unwrap()["result"], "pass");
}

#[test]
fn a_serving_certificate_that_is_missing_expired_or_another_clusters() {
    const SERVING: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
    let machine = healthy("ssm");
    machine.write(SERVING, "");
    assert_only_warns(&machine, "serving-certificate", "kubectl get csr");
    machine.write(
        SERVING,
        Authority::root("kubernetes").issue("node").certificate,
    );
    assert_first_failure(&machine, "serving-certificate", "another cluster");
    let expired = machine
        .world()
        .cloud
        .cluster_authority
        .issue_for("node", valid_for(-60));
    machine.write(SERVING, expired.certificate);
    assert_first_failure(&machine, "serving-certificate", "valid only from");
}

#[test]
fn a_stale_node_ip() {
    let machine = healthy("ssm");
    machine.apply(&json!({"kubernetes": {"node-ip": "192.0.2.7"}}));
    assert_first_failure(&machine, "node-ip", "no longer an address");
}

#[test]
fn no_access_entry_reaches_the_console_unasked() {
    let machine = Machine::default();
    machine.world().cloud.has_access_entry = false;
    machine.world().head_start = Duration::from_secs(3 * 60);
    boot(&machine, SettingsFile::ssm());
    machine.until_state("configured", "");
    assert_first_failure(&machine, "cluster-authentication", "HYBRID_LINUX");
    machine.wait("the console says why", || {
        machine
            .console()
            .contains("doctor: cluster-authentication")
            .then_some(())
    });
}

#[test]
fn expired_credentials_are_blamed_on_whoever_holds_them_up() {
    let machine = healthy("ssm");
    machine.world().cloud.sessions[0].expires_at = jiff::Timestamp::now();
    assert_first_failure(&machine, "credentials", "SSM has not renewed");
    machine.world().api_fault = Some(ApiFault::RefusePatches);
    machine.world().rotate_at_once();
    machine.until_state("degraded", "api-refused");
    assert_first_failure(&machine, "credentials", "api-refused");
}

#[test]
fn a_closed_sts_is_no_fault_and_hides_none() {
    for provider in PROVIDERS {
        let machine = healthy(provider);
        let closed = hybrid_e2e::tls::Endpoint::listen("127.0.0.1:0", drop);
        machine
            .world()
            .environment
            .insert("AWS_ENDPOINT_URL_STS".into(), closed.url());
        let checks = machine.doctor();
        let not_passed = checks.iter().filter(|check| check["result"] != "pass");
        assert_eq!(
            Vec::from_iter(
                not_passed.map(|check| format!("{} {}", check["name"], check["result"]))
            ),
            [r#""tls-sts" "skip""#, r#""identity" "skip""#]
        );
        machine.world().cloud.has_cni = false;
        assert_first_failure(&machine, "node-ready", "network not ready");
    }
}

#[test]
fn a_changed_hardware_fingerprint() {
    let machine = healthy("ssm");
    let path = format!("{}/Vault/Store/InstanceFingerprint", control::SSM_DIRECTORY);
    machine.write(
        &path,
        machine.read(&path).unwrap().replace("1e32e6e2", "00000000"),
    );
    assert_first_failure(
        &machine,
        "ssm-fingerprint",
        "MachineFingerprintDoesNotMatch",
    );
}

#[test]
fn a_taint_that_came_after_the_node_registered() {
    let machine = Machine::default();
    let taints = |table: Value| json!({"kubernetes": {"node-taints": table}});
    boot(
        &machine,
        SettingsFile::ssm().with(taints(json!({"early": [":NoExecute"]}))),
    );
    assert_joins(&machine, "ssm");
    machine.apply(&taints(json!({"late": ["db:NoSchedule"]})));
    assert_only_warns(&machine, "taints", "lacks the taint late=db:NoSchedule\"");
}
