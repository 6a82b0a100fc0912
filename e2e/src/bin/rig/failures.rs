//! Bad changes, each of which costs one node its trial and no other node anything, and nodes that `apply` cures.

use crate::programs::work;
use crate::site::Site;
use hybrid_e2e::pki::Authority;
use hybrid_e2e::settings_file::user_data_change;
use hybrid_e2e::sim::{ImageFault, Proxy};
use serde_json::{Value, json};

pub fn run() {
    let mut site = Site::start(&["db-01", "db-02"]);
    site.estate.run("apply --yes").expect(0, "3 unchanged");
    let [missing, crashing] = ["missing", "crashing"].map(|tag| site.estate.image(tag));
    for machine in site.machines.values() {
        machine.world().images.extend([
            (missing.clone(), ImageFault::Missing),
            (crashing.clone(), ImageFault::Crashes),
        ]);
    }
    let defaults = |layer: Value| json!({"defaults": layer});

    println!("An image that crashes");
    fails(
        &mut site,
        "db-01 rolled-back",
        "or it exits",
        defaults(json!({"image": crashing})),
    );
    println!("A certificate that AWS refuses");
    ["db-01", "db-02"].iter().for_each(|name| {
        let identity = Authority::root("Other").issue(name);
        site.estate
            .put(&format!("{name}.bad"), identity.certificate + &identity.key);
    });
    let pair = json!({"iamRolesAnywhere": {"certificateFile": "{node}.bad", "privateKeyFile": "{node}.bad"}});
    fails(
        &mut site,
        "db-01 rolled-back",
        "AWS refuses the new pair",
        json!({"defaults": {"labels": {"a": "b"}}, "pools": {"db": {"hybrid": pair}}}),
    );

    println!("An image that cannot be pulled");
    fails(
        &mut site,
        "web-01 rolled-back",
        "its image cannot be pulled",
        defaults(json!({"image": missing})),
    );
    println!("An option, unset before, on which the real kubelet exits");
    fails(
        &mut site,
        "web-01 rolled-back",
        "kubelet",
        defaults(json!({"kubelet": {"config": {"kubeReserved": {"memory": "100Ti"}}}})),
    );
    assert!(
        std::fs::read_to_string(work("kubelet.log"))
            .unwrap()
            .contains("invalid Node Allocatable configuration")
    );
    println!("A change after which control does not come back");
    fails(
        &mut site,
        "web-01 rolled-back",
        "the control container does not run",
        defaults(json!({"settings": {"host-containers": {"control": {"source": missing}}}})),
    );
    println!(
        "An aws.config on which the real authenticator fails, while kubelet still has a token"
    );
    let config = hybrid_e2e::base64(
        "[default]\nrole_arn = arn:aws:iam::111122223333:role/a\nsource_profile = missing\n",
    );
    fails(
        &mut site,
        "web-01 rolled-back",
        "kubelet does not renew",
        defaults(json!({"settings": {"aws": {"config": config}}})),
    );
    assert!(
        std::fs::read_to_string(work("kubelet.log"))
            .unwrap()
            .contains("failed to load assume role")
    );

    println!("A proxy that refuses");
    site.plane.machine.world().network().proxy_mode = Proxy::Refuses;
    let url = site.plane.machine.world().proxy_settings()["network"]["https-proxy"].take();
    fails(
        &mut site,
        "web-01 refused",
        "refuses a tunnel",
        defaults(json!({"proxy": {"url": url}})),
    );

    cures(&mut site);
    site.assert_nothing_is_left_and_nothing_leaks();
}

fn fails(site: &mut Site, canary: &str, reason: &str, edit: Value) {
    let (name, _) = canary.split_once(' ').unwrap();
    let others = |site: &Site| {
        let others = site.machines.iter().filter(|(other, _)| *other != name);
        Vec::from_iter(
            others.map(|(_, machine)| (machine.commit_count(), machine.world().agent.starts)),
        )
    };
    let (file, settings, untouched) = (site.estate.file.clone(), site.settings(), others(site));
    site.estate.edit(edit);
    // The first canary is a node of the larger pool.
    let (nodes, rest) = match name {
        "web-01" => ("--pool web", "1 node: 1 r"),
        _ => ("--max-unavailable 3", "not-started"),
    };
    let ran = site
        .estate
        .run(&format!("apply --yes --allow-unguarded {nodes}"))
        .expect(1, rest);
    let line = ran
        .out
        .lines()
        .find(|line| line.starts_with(canary))
        .expect(&ran.said);
    println!("  {line}");
    assert!(line.contains(reason));
    assert_eq!(site.report(name)["state"], "configured");
    assert_eq!((site.settings(), others(site)), (settings, untouched));
    site.estate.restore(file);
    site.estate.assert_no_changes();
    site.estate.run("status").expect(0, "3 configured\n");
}

fn cures(site: &mut Site) {
    println!("A bad certificate and a bad option, set by hand, are cured at once");
    let user_data = |name: &str| {
        site.machines[name]
            .read("/local/host-containers/hybrid-setup/user-data")
            .unwrap()
    };
    let (foreign, quoted) = (Authority::root("Other").issue("db-02"), |pem: &str| {
        json!(pem).to_string()
    });
    let with_bad_pair = user_data("db-02")
        .replace(
            &quoted(&site.estate.read("db-02.crt")),
            &quoted(&foreign.certificate),
        )
        .replace(
            &quoted(&site.estate.read("db-02.key")),
            &quoted(&foreign.key),
        );
    let option =
        |memory: &str| json!({"kubelet": {"config": {"kubeReserved": {"memory": memory}}}});
    let with_bad_option = format!(
        "{}---\n{}",
        user_data("web-01"),
        json!({"spec": option("100Ti")})
    );
    for (name, broken, code) in [
        ("db-02", with_bad_pair, "pair-refused"),
        ("web-01", with_bad_option, "kubelet-exits"),
    ] {
        site.machines[name].apply(&user_data_change(broken));
        site.machines[name].wait(code, || {
            site.report(name)["reason"]
                .to_string()
                .contains(code)
                .then_some(())
        });
    }
    site.estate.edit(json!({"pools": {"web": option("100Mi")}}));
    site.estate
        .run("apply --yes")
        .expect(0, "2 applied, 1 unchanged");
    site.estate.run("status").expect(0, "3 configured");
    site.estate.assert_no_changes();
}
