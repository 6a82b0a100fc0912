use crate::expiry::expire_credentials;
use crate::support::*;

#[test]
fn after_an_ssm_outage_control_is_restarted_once_the_registry_answers_too() {
    let machine = joined("ssm");
    machine.world().network().registry_answer = Response::text(429, "");
    expire_credentials(&machine);
    let mut world = machine.world();
    world.cloud.reachable = false;
    assert_eq!(world.fetch_credentials(), None);
    world.cloud.reachable = true;
    drop(world);
    for (answer, next) in [
        ("it answers 429", Response::text(404, "<html>")),
        ("it answers 404", Response::text(401, "")),
    ] {
        machine.until_status(answer, |status| has_warning(status, answer));
        assert!(machine.world().container_restarts.is_empty());
        machine.world().network().registry_answer = next;
    }
    assert_joins(&machine, "ssm");
    assert_eq!(
        machine.world().container_restarts,
        [("control".into(), 1)].into()
    );
    assert_eq!(machine.world().kubelet_restarts, 1);
}

#[test]
fn a_host_without_sh_recovers_from_an_outage_past_expiry() {
    let machine = Machine::new("aws-k8s-1.31", "1.36.0");
    machine.world().cloud.session_life = SignedDuration::from_secs(4);
    let name = json!({"kubernetes": {"hostname-override": "node-01"}});
    machine.boot(&settings_for(&machine, "iam-ra").with(name).to_toml());
    machine.until("kubelet works", World::kubelet_works);
    machine.world().cloud.reachable = false;
    machine.until_state("degraded", "credentials-expired");
    machine.world().cloud.session_life = SignedDuration::from_hours(1);
    machine.world().cloud.reachable = true;
    assert_joins(&machine, "iam-ra");
}
