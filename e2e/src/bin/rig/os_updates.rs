//! A fleet goes to another version of Bottlerocket, and bad versions stop at the canary.

use crate::control_plane::{get, pin_a_pod_to};
use crate::programs::run as sh;
use crate::site::Site;
use hybrid_e2e::estate::Ran;
use hybrid_e2e::sim::{KUBELET_EXITS, LACKS_CONTROL, Unit};
use serde_json::json;

const APPLY: &str = "apply --yes --allow-drain";

pub fn run() {
    let mut site = Site::start(&["db-01", "db-02"]);
    go_up_and_down(&mut site);
    for (pool, version, gone_for, result, cause, reboots) in [
        ("db", "1.60.0", None, "refused", "does not offer 1.60.0", 0),
        (
            "db",
            "1.53.0",
            Some("prepare"),
            "refused",
            "prepare-update failed (Metadata error",
            0,
        ),
        (
            "db",
            "1.53.0",
            Some("activate"),
            "rolled-back",
            "activate-update failed (Metadata error",
            0,
        ),
        ("db", KUBELET_EXITS, None, "rolled-back", "kubelet", 2),
        (
            "web",
            LACKS_CONTROL,
            None,
            "rolled-back",
            "the control container does not run",
            2,
        ),
    ] {
        println!("{version} is {result} at the canary: {cause}");
        site.machines
            .values()
            .for_each(|machine| machine.world().repository.is_gone_for = gone_for);
        let before = boots(&site);
        want(&mut site, version);
        let ran = site
            .estate
            .run(&format!("{APPLY} --pool {pool} --max-unavailable 2"))
            .expect(1, &format!("1 {result}"));
        println!("{}", ran.expect(1, cause).out);
        assert_eq!(boots(&site), before + reboots);
        assert_runs(&mut site, "1.50.0");
    }
    site.assert_nothing_is_left_and_nothing_leaks();
}

fn want(site: &mut Site, version: &str) {
    site.estate
        .edit(json!({"defaults": {"os": {"version": version}}}));
}

fn boots(site: &Site) -> usize {
    site.machines
        .values()
        .map(|machine| machine.world().boots)
        .sum()
}

/// Every node does, is well, and takes pods.
fn assert_runs(site: &mut Site, version: &str) {
    want(site, version);
    for (name, machine) in &site.machines {
        machine.joined();
        assert_eq!(machine.world().store.os.version, version);
        assert!(site.node(name)["spec"]["unschedulable"].is_null());
    }
    assert_eq!(
        site.estate.run("plan --check").said,
        "No changes to 3 nodes.\n"
    );
    site.estate
        .run("status --outdated")
        .expect(0, "3 configured\n");
}

fn go_up_and_down(site: &mut Site) {
    println!("A disruption budget holds the reboot up");
    pin_a_pod_to("db-01");
    want(site, "1.53.0");
    let before = boots(site);
    site.estate
        .run(&format!("{APPLY} --node db-01 --timeout 2s"))
        .expect(1, "default/postgres cannot be evicted");
    assert!(boots(site) == before && site.machines["db-01"].world().banks.spare == "1.53.0");
    sh("kubectl delete poddisruptionbudget keep");

    println!("Both pools go up, each node drained and alone in its pool");
    site.machines
        .values()
        .for_each(|machine| _ = machine.world().held.insert(Unit::Reboot));
    let mut apply = site.estate.command(APPLY).spawn().unwrap();
    while apply.try_wait().unwrap().is_none() {
        for (name, machine) in site
            .machines
            .iter()
            .filter(|(_, machine)| machine.world().banks.is_rebooting)
        {
            let is_cordoned = |name| site.node(name)["spec"]["unschedulable"] == true;
            assert!(is_cordoned(name) && !(is_cordoned("db-01") && is_cordoned("db-02")));
            assert!(name != "db-01" || get("pods")["items"] == json!([]));
            machine.reboot();
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    print!(
        "{}",
        Ran::of(apply.wait_with_output().unwrap())
            .expect(0, "3 applied")
            .said
    );
    site.machines
        .values()
        .for_each(|machine| machine.release(Unit::Reboot));
    assert_eq!(boots(site), before + 3);
    assert_runs(site, "1.53.0");

    println!("And down again");
    want(site, "1.50.0");
    site.estate
        .run(&format!("{APPLY} --allow-older os"))
        .expect(0, "3 applied");
    assert_runs(site, "1.50.0");
}
