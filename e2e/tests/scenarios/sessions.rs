//! The agent's own Roles Anywhere sessions, and Pod Identity.

use crate::support::*;
use hybrid_e2e::http::Request;

const WITH_POD_IDENTITY: &str = "agent: {pod_identity: true}\n";

fn with_pods(identity: &Identity) -> SettingsFile {
    SettingsFile::roles_anywhere(identity)
        .with_user_data(native_user_data(identity) + WITH_POD_IDENTITY)
}

fn without_sh() -> Machine {
    let machine = Machine::new("aws-k8s-1.31", "1.36.0");
    let name = json!({"kubernetes": {"hostname-override": "placeholder"}});
    machine.boot(&settings_for(&machine, "iam-ra").with(name).to_toml());
    assert_joins(&machine, "iam-ra");
    machine
}

#[test]
fn the_stand_in_takes_the_real_helpers_signatures_and_no_others() {
    let mut cloud = hybrid_e2e::cloud::Cloud::default();
    for name in [
        "rsa2048",
        "rsa2048-chain",
        "p256",
        "p256-chain",
        "rsa2048-custom-endpoint",
    ] {
        let wire = fixture(&format!("recorded/rolesanywhere/{name}/request.http"));
        let mut bytes = wire.as_bytes();
        let mut request = Request::read_head(&mut bytes)
            .unwrap()
            .read_body(&mut bytes)
            .unwrap();
        cloud.clock_offset = SignedDuration::ZERO;
        assert!(
            cloud
                .certificate_that_signed(&request)
                .unwrap_err()
                .contains("expired")
        );
        cloud.clock_offset = "2026-01-15T12:35:00Z"
            .parse::<jiff::Timestamp>()
            .unwrap()
            .duration_since(cloud.now());
        cloud.certificate_that_signed(&request).unwrap();
        request.body.push(b' ');
        assert_eq!(
            cloud.certificate_that_signed(&request).unwrap_err(),
            "Invalid signature"
        );
    }
}

#[test]
fn every_kind_of_key_gets_a_session_through_a_chain() {
    for algorithm in [
        &rcgen::PKCS_RSA_SHA256,
        &rcgen::PKCS_ECDSA_P256_SHA256,
        &rcgen::PKCS_ECDSA_P384_SHA384,
        &rcgen::PKCS_ECDSA_P521_SHA512,
    ] {
        let machine = Machine::default();
        let issuer = machine.world().cloud.authority.intermediate("Issuer");
        let mut identity = issuer.issue_with("node-01", valid_for(YEAR), algorithm);
        identity.certificate += &issuer.certificate;
        machine.boot(&with_pods(&identity).to_toml());
        assert_joins(&machine, "iam-ra");
        until_pods_have_the_newest(&machine);
        assert_eq!(machine.mode(POD_IDENTITY), 0o600);
        assert_eq!(machine.setting("aws.credentials"), Value::Null);
        assert_eq!(calls(&machine, "CreateSession"), 1);
        let delivered = machine.read(POD_IDENTITY);
        assert_at_rest(&machine);
        assert_eq!(machine.read(POD_IDENTITY), delivered);
    }
}

#[test]
fn short_sessions_are_refreshed_with_a_warning() {
    let machine = Machine::default();
    machine.world().cloud.session_life = SignedDuration::from_secs(3);
    machine.boot(&with_pods(&identity(&machine)).to_toml());
    machine.until("two refreshes", |world| world.cloud.sessions.len() > 2);
    until_pods_have_the_newest(&machine);
    machine.until_status("a warning", |status| has_warning(status, "short-session"));
}

#[test]
fn pod_identity_follows_ssm_and_replaces_the_bootstrap_scripts_link() {
    let machine = Machine::default();
    std::fs::create_dir_all(machine.path("/var/eks-hybrid")).unwrap();
    std::os::unix::fs::symlink(
        format!("{}/root/.aws", control::CONTROL_ROOT),
        machine.path("/var/eks-hybrid/.aws"),
    )
    .unwrap();
    machine.boot(
        &SettingsFile::ssm()
            .with_user_data(WITH_POD_IDENTITY)
            .to_toml(),
    );
    assert_joins(&machine, "ssm");
    machine.rotate();
    until_pods_have_the_newest(&machine);
}

#[test]
fn a_host_without_sh_joins_and_an_update_across_1_37_hands_over_to_the_helper() {
    let machine = without_sh();
    assert_eq!(calls(&machine, "CreateSession"), 1);
    assert_at_rest(&machine);
    machine.release(Unit::Agent);
    for (version, has_static_keys) in [("1.37.0", false), ("1.36.0", true)] {
        machine.world().store.os.version = version.into();
        machine.reboot();
        machine.until("the keys come or go", |w| {
            w.read(render::AWS_CREDENTIALS).unwrap().is_empty() != has_static_keys
        });
        assert_joins(&machine, "iam-ra");
    }
}

#[test]
fn a_busy_service_is_tried_again_at_once_and_a_refusal_shows_no_secret() {
    let machine = Machine::default().holding(&[Unit::Agent]);
    machine.boot(&with_pods(&identity(&machine)).to_toml());
    let script = |responses: Vec<Response>| {
        machine.world().cloud.scripted = responses
            .into_iter()
            .map(|r| ("CreateSession", r))
            .collect();
        machine.world().cloud.calls.clear();
    };
    let echo = json!({
        "code": "AccessDeniedException",
        "message": "Invalid signature token:fake//s3cr3tmarker+token/1==",
    });
    for (response, reason) in [
        (
            Response::json(403, echo),
            "403 AccessDeniedException (Invalid signature)",
        ),
        (
            Response::json(201, json!({"credentialSet": []})),
            "no unexpired credentials",
        ),
        (Response::text(200, "<html>"), "no unexpired credentials"),
    ] {
        script(vec![response; 9]);
        assert_eq!(machine.run_once(), 75);
        assert!(
            machine.status()["reason"]
                .as_str()
                .unwrap()
                .contains(reason),
            "{}",
            machine.status()
        );
    }
    script(vec![Response::text(429, ""), Response::text(500, "")]);
    assert_eq!(machine.run_once(), 0);
    assert_eq!(calls(&machine, "CreateSession"), 3);
}

#[test]
fn a_proxy_that_inspects_tls_works_once_its_ca_is_trusted() {
    let machine = Machine::default();
    machine.world().network().proxy_mode = Proxy::Inspects;
    let proxy = machine.world().proxy_settings();
    machine.boot(&with_pods(&identity(&machine)).with(proxy).to_toml());
    machine.until_state("degraded", "UnknownIssuer");
    let authority = base64(&machine.world().network().proxy_authority.certificate);
    machine.apply(&json!({"pki": {"proxy": {"data": authority, "trusted": true}}}));
    assert_joins(&machine, "iam-ra");
    until_pods_have_the_newest(&machine);
}

#[test]
fn a_proxy_that_hangs_is_a_failure_with_a_deadline() {
    let machine = Machine::default();
    machine.world().network().proxy_mode = Proxy::Hangs;
    let proxy = machine.world().proxy_settings();
    machine.boot(&with_pods(&identity(&machine)).with(proxy).to_toml());
    machine.wait("a call hangs", || {
        (machine.world().network().tunnels > 0).then_some(())
    });
    machine.world().network().proxy_mode = Proxy::Tunnels;
    assert_joins(&machine, "iam-ra");
    assert_eq!(calls(&machine, "CreateSession"), 1);
}

#[test]
fn a_no_proxy_entry_with_a_port_is_honoured() {
    let machine = Machine::default();
    let mut proxy = machine.world().proxy_settings();
    proxy["network"]["no-proxy"] = json!([machine.world().network().aws.address]);
    machine.boot(&with_pods(&identity(&machine)).with(proxy).to_toml());
    until_pods_have_the_newest(&machine);
    assert_eq!(machine.world().network().tunnels, 0);
}

#[test]
fn the_agents_own_calls_go_to_the_endpoints_that_aws_config_asks_for() {
    let machine = Machine::default();
    // Every call then ends at the machine's own proxy, which knows no such host.
    let proxy = machine.world().proxy_settings();
    machine.world().environment.remove("AWS_ENDPOINT_URL");
    let config = helper_config(CERTIFICATE, KEY, "node-01")
        + "use_fips_endpoint = true\nuse_dualstack_endpoint = true\n";
    let settings = with_pods(&identity(&machine))
        .with(proxy)
        .with(json!({"aws": {"config": base64(config)}}));
    machine.boot(&settings.to_toml());
    let status = machine.until_state("degraded", "rolesanywhere-fips.us-west-2.api.aws:443");
    assert!(status["reason"].to_string().contains("it answers 403"));
}

#[test]
fn a_restart_while_aws_is_silent_has_a_status_before_any_call_ends() {
    let machine = Machine::default();
    machine.boot(&with_pods(&identity(&machine)).to_toml());
    assert_joins(&machine, "iam-ra");
    let mut world = machine.world();
    world.agent.kill();
    std::fs::remove_file(world.path(&format!("{OWN}/status.json"))).unwrap();
    (world.cloud.reachable, world.network().drops_packets) = (false, true);
    drop(world);
    // A call that had run to its deadline would have left a warning.
    assert_eq!(machine.until_state("configured", "")["warnings"], json!([]));
    machine.until_status("the calls end", |status| {
        has_warning(status, "no answer in 10 s")
    });
    assert!(!machine.console().contains("degraded"));
}

#[test]
fn a_session_under_another_name_is_a_refusal() {
    let machine = Machine::default();
    let answer = fixture("recorded/rolesanywhere/response-201.json")
        .replace("/node-01", "/1234abcd")
        .replace("2026-01-15", "2099-01-15");
    let scripted = std::iter::repeat_n(("CreateSession", Response::text(201, answer)), 9);
    machine.world().cloud.scripted.extend(scripted);
    machine.boot(&settings_for(&machine, "iam-ra").to_toml());
    machine.until_state("degraded", "it names the session 1234abcd, and not node-01");
}
