//! A fleet on the last release's own agent goes to today's and back, on the real API server.

use crate::site::Site;
use hybrid_e2e::pki::Authority;
use hybrid_e2e::sim::{ImageFault, assert_no_secret};
use serde_json::json;

const RELEASED: &str = "0.3.0";
const PROGRAM: &str = "last-release";
const TODAY: &str = env!("CARGO_PKG_VERSION");

pub fn run() {
    let mut site = Site::start_with(&["db-01"], |estate, machine| {
        let image = estate.image(RELEASED);
        estate.edit(json!({"defaults": {"image": image, "agent": {"pod_identity": true}}}));
        let mut world = machine.world();
        world.images.insert(image, ImageFault::Runs(PROGRAM));
    });
    site.estate.run("apply --yes").expect(0, "2 unchanged");
    assert_all_run(&site, RELEASED);

    println!("The release's guard rolls a bad upgrade back, and its agent opens today's files");
    fails_on_each_node(&mut site, RELEASED, TODAY);

    println!("The upgrade passes");
    move_to(&mut site, TODAY);

    println!("From then on, new keys stay out of the journal");
    let journals =
        |site: &Site| Vec::from_iter(site.machines.values().map(|m| m.world().journal()));
    let before = journals(&site);
    site.machines["web-01"].rotate();
    site.estate.issue(&site.plane.machine, "db-01");
    site.estate.run("apply --yes").expect(0, "1 applied");
    for (now, before) in journals(&site).iter().zip(&before) {
        let added = now.strip_prefix(before).expect("the journal is left whole");
        assert!(added.contains("apiserver"));
        assert_no_secret(added);
    }

    println!("Today's guard rolls a bad return to the release back");
    fails_on_each_node(&mut site, TODAY, RELEASED);

    println!("The fleet goes back to the release");
    move_to(&mut site, RELEASED);
    site.machines["web-01"].rotate();
    site.assert_nothing_is_left_and_nothing_leaks();
}

fn set_image(site: &mut Site, version: &str) {
    let image = site.estate.image(version);
    site.estate.edit(json!({"defaults": {"image": image}}));
}

fn move_to(site: &mut Site, version: &str) {
    set_image(site, version);
    site.estate.run("apply --yes").expect(0, "2 applied");
    assert_all_run(site, version);
}

/// The other agent runs, and stores what it learns, before the trial fails.
fn fails_on_each_node(site: &mut Site, running: &str, other: &str) {
    let (file, settings) = (site.estate.file.clone(), site.settings());
    set_image(site, other);
    let foreign = Authority::root("Other").issue("db-01");
    site.estate
        .put("foreign", foreign.certificate + &foreign.key);
    site.estate.edit(json!({"pools": {
        "web": {"kubelet": {"config": {"kubeReserved": {"memory": "100Ti"}}}},
        "db": {"hybrid": {"iamRolesAnywhere": {"certificateFile": "foreign", "privateKeyFile": "foreign"}}},
    }}));
    for (name, cause) in [("db-01", "AWS refuses the new pair"), ("web-01", "kubelet")] {
        let ran = site.estate.run(&format!("apply --yes --node {name}"));
        ran.expect(1, "1 rolled-back").expect(1, cause);
    }
    assert!(site.settings() == settings);
    site.estate.restore(file);
    assert_all_run(site, running);
}

fn assert_all_run(site: &Site, version: &str) {
    site.settings();
    for (name, machine) in &site.machines {
        machine.wait(&format!("{name} is well on {version}"), || {
            let report = site.report(name);
            let is_well = report["state"] == "configured" && report["warnings"] == json!([]);
            (is_well && report["version"] == version).then_some(())
        });
    }
    site.estate.assert_no_changes();
}
