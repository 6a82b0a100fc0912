//! Several fleets in one cluster, several checkouts of one fleet, and a desk whose link or clock is poor.

use crate::support::*;
use hybrid_e2e::sim::ClusterFault;

const FLEET: &str = "node-restriction.kubernetes.io/hybrid-fleet";

/// A change that needs no trial.
fn role(name: &str) -> Value {
    json!({"defaults": {"labels": {"node-role.kubernetes.io/own": name}}})
}

fn git(estate: &Estate, line: &str) {
    let mut git = std::process::Command::new("git");
    git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"])
        .args(line.split(' '));
    git.env("GIT_CONFIG_GLOBAL", "/dev/null")
        .current_dir(estate.path(""));
    Ran::of(git.output().unwrap()).expect(0, "");
}

fn commit(estate: &Estate) {
    git(estate, "add -A");
    git(estate, "commit -m change");
}

#[test]
fn a_fleet_owns_its_nodes() {
    for provider in PROVIDERS {
        let (mut ours, machine) = updatable(provider, json!({}));
        let mut theirs = Estate::new(&machine, &["web-01"], &[]);
        theirs.edit(json!({"name": "data"}));
        theirs
            .run("plan")
            .expect(0, "in no fleet")
            .expect(0, "1 node: 1 to create.");
        ours.edit(role("ours"));
        ours.run("apply --yes").expect(0, "1 applied");
        assert_eq!(node_of(&machine).labels[FLEET], "default");
        for command in ["plan --json", "status --json"] {
            assert_eq!(theirs.run(command).column("name"), "web-01 web-01");
        }

        ours.edit(json!({"name": "data", "defaults": {"labels": null}}));
        for command in ["plan", "status", "apply --yes"] {
            ours.run(command)
                .expect(78, "belongs to the fleet `default`");
        }
        ours.run("apply --yes --adopt")
            .expect(0, "adopted from the fleet `default`");
        let node = node_of(&machine);
        assert!(
            node.labels[FLEET] == "data"
                && !node.labels.contains_key("node-role.kubernetes.io/own")
        );
        assert!(
            machine
                .world()
                .cloud
                .objects
                .keys()
                .any(|path| path.ends_with("/leases/apply-data"))
        );
        ours.assert_no_changes();
        theirs.run("plan").expect(0, "1 to retire");
        theirs.edit(json!({"name": "Data Team"}));
        theirs.run("check").expect(78, "the fleet's name");
    }
}

#[test]
fn an_older_checkout_needs_the_flag() {
    let (mut estate, machine) = updatable("ssm", json!({}));
    git(&estate, "init -b main");
    for name in ["first", "second"] {
        estate.edit(role(name));
        commit(&estate);
    }
    estate.run("apply --yes").expect(0, "1 applied");
    estate
        .run("status --node node-01")
        .expect(0, "by admin, from commit ");
    git(&estate, "checkout HEAD~");
    estate
        .run("plan --check")
        .expect(3, "which admin applied (needs --allow-older commit)");
    estate
        .run("apply --yes")
        .expect(3, "bring your folder up to date");
    git(&estate, "checkout main");
    git(&estate, "revert --no-edit HEAD");
    estate.run("apply --yes").expect(0, "1 applied");

    // This clone has never seen the commit that was applied.
    git(&estate, "reset --hard HEAD~");
    git(&estate, "reflog expire --expire=now --all");
    git(&estate, "gc --prune=now");
    estate.run("apply --yes").expect(3, "--allow-older commit");
    estate
        .run("apply --yes --allow-older commit")
        .expect(0, "1 applied");
    assert_eq!(
        node_of(&machine).labels["node-role.kubernetes.io/own"],
        "second"
    );
}

#[test]
fn an_earlier_commit_is_read_with_its_own_inventory() {
    let machine = Machine::default();
    let mut estate = Estate::new(&machine, &["web-01"], &[]);
    estate.edit(json!({"pools": {"web": {"nodes": null, "inventory": {"file": "./link.csv"}, "labels": {"rack": "{rack}"}}}}));
    estate.put("nodes.csv", "name,rack\nweb-01,r1\n");
    std::os::unix::fs::symlink("nodes.csv", estate.path("link.csv")).unwrap();
    estate
        .run("plan --against git:HEAD")
        .expect(1, "in no git repository");
    git(&estate, "init -b main");
    commit(&estate);
    estate
        .run("plan --against git:main --check")
        .expect(0, "No changes");
    estate.put("nodes.csv", "name,rack\nweb-01,r2\nweb-02,r2\n");
    estate
        .run("plan --against git:main --check")
        .expect(3, "rack=r1 -> rack=r2")
        .expect(3, "1 to create");
    estate
        .run("plan --against git:--help")
        .expect(1, "git knows no commit `--help`");
    estate.put("old.yaml", estate.read("fleet.yaml"));
    estate
        .run("plan --against old.yaml")
        .expect(78, "both fleet files would read this one inventory");
}

#[test]
fn reports_are_dated_by_the_clusters_clock_and_a_node_that_is_off_is_not_configured() {
    let (estate, machine) = updatable("iam-ra", json!({}));
    let machine = machine.holding(&[Unit::Agent]);
    let (mut world, ahead) = (machine.world(), SignedDuration::from_mins(16));
    world.agent.kill();
    world.cloud.cluster_clock_offset = ahead;
    for node in world.cloud.nodes.values_mut() {
        let mut report = node.report();
        report["at"] = json!(jiff::Timestamp::now() + ahead);
        node.annotations
            .insert("hybrid-agent/status".into(), report.to_string());
    }
    drop(world);
    let status = estate.run("status --json").expect(0, "kubelet_version");
    assert_eq!(
        ["state", "pool", "site", "variant"].map(|key| status.column(key)),
        ["configured", "db", "null", "vmware-k8s-1.33"].map(|value| format!("node-01 {value}"))
    );
    estate.run("apply --yes").expect(0, "1 unchanged");
    machine.world().cloud.kubelet_posts = false;
    estate
        .run("status")
        .expect(1, "1 node: 1 unknown; 1 not Ready");
}

#[test]
fn slow_writes_do_not_cost_the_lock() {
    let (mut estate, machine) = updatable("ssm", json!({}));
    estate.edit(json!({"defaults": {"settings": {"motd": "new"}}}));
    let first = estate.command("apply --yes").spawn().unwrap();
    machine.until("it has the lock", |world| {
        world
            .cloud
            .objects
            .keys()
            .any(|path| path.contains("/leases/"))
    });
    machine.world().network().cluster_fault =
        Some(ClusterFault::SlowWrites(Duration::from_secs(3)));
    estate
        .run("apply --yes")
        .expect(1, "is applying changes to this fleet");
    machine.world().network().cluster_fault = None;
    Ran::of(first.wait_with_output().unwrap()).expect(0, "1 applied");
}

#[test]
fn ctrl_c_does_not_wait_for_a_cluster_that_hangs() {
    let (mut estate, machine) = updatable("ssm", json!({}));
    let machine = machine.holding(&[Unit::Guard]);
    estate.edit(json!({"defaults": {"settings": {"motd": "new"}}}));
    let apply = estate.command("apply --yes").spawn().unwrap();
    machine.wait("the offer is made", || {
        node_of(&machine).annotations.remove("hybrid-agent/offer")
    });
    machine.world().network().cluster_fault = Some(ClusterFault::Hangs);
    let started = std::time::Instant::now();
    press_ctrl_c(&apply);
    Ran::of(apply.wait_with_output().unwrap()).expect(1, "1 unfinished");
    // One request alone would wait for 30 s.
    assert!(started.elapsed() < Duration::from_secs(25));
}

#[test]
fn check_says_what_would_keep_a_node_from_ever_being_changed() {
    let machine = Machine::default();
    let mut estate = Estate::new(&machine, &["web-01"], &[]);
    let file = |at: usize, size: usize| json!({"path": format!("/var/lib/site/configuration/of/the/application/number-{at}"), "content": "a".repeat(size)});
    for (count, size, limit) in [(700, 1, "128 KiB"), (21, 50 << 10, "1 MiB")] {
        estate.edit(json!({"defaults": {"write_files": Vec::from_iter((0..count).map(|at| file(at, size)))}}));
        estate.run("check").expect(78, limit);
    }
    estate.edit(json!({"defaults": {"write_files": null, "agent": null}}));
    estate
        .run("check")
        .expect(0, "takes a privileged Job on each");
    estate.edit(json!({"defaults": {"agent": {"updates": false}}}));
    assert!(!estate.run("check").said.contains("no-updates"));
}

#[test]
fn a_node_that_joined_without_a_fleet_file_is_taken_in() {
    let machine = Machine::default();
    boot_in_own_cluster(&machine, SettingsFile::ssm());
    until_reported(&machine, "configured");
    let mut estate = estate_of(&machine, "ssm");
    estate.edit(
        json!({"defaults": {"kubelet": {"flags": ["--register-with-taints=late=1:NoSchedule"]}}}),
    );
    estate.run("plan").expect(
        0,
        "make no VM, and give its Node the label hybrid-agent/name=NAME",
    );
    machine
        .world()
        .cloud
        .nodes
        .values_mut()
        .for_each(|node| drop(node.labels.insert(NAME.into(), "node-01".into())));
    estate.run("plan").expect(0, "needs a Job");
    run_the_job(&estate, &machine);
    estate
        .run("apply --yes")
        .expect(0, "taints: + late=1:NoSchedule");
    assert_eq!(
        Vec::from_iter(node_of(&machine).taints),
        ["late=1:NoSchedule"]
    );
    estate.assert_no_changes();
}
