//! Nodes that get their certificates from a real Vault, on lives of half a minute.

use crate::programs::work;
use crate::vault::{URL, Vault};
use hybrid_e2e::documented;
use hybrid_e2e::estate::{Estate, Ran};
use hybrid_e2e::sim::{Machine, disguises};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const OWN: &str = "/local/host-containers/hybrid-setup";

/// A fleet of the one node `db-01` or `db-02`, with its own AWS and cluster.
struct Site {
    name: &'static str,
    machine: Machine,
    estate: Estate,
}

impl Site {
    /// Its fleet file delivers a pair.
    fn new(name: &'static str, vault: &Vault) -> Self {
        let machine = Machine::default();
        machine.world().cloud.add_trust_anchor(&vault.issuer);
        let mut estate = Estate::new(&machine, &[], &[name]);
        estate.edit(json!({"defaults": {"agent": {"metrics_file": "/var/metrics"}}, "pools": {"web": null}}));
        estate.put("vault-tls.pem", &vault.authority);
        Self {
            name,
            machine,
            estate,
        }
    }

    fn enroll(&mut self) {
        let enroll = json!({"url": URL, "caFile": "vault-tls.pem", "tokenFile": "tokens/{node}"});
        let role = json!({"certificateFile": null, "privateKeyFile": null, "enroll": enroll});
        self.estate
            .edit(json!({"pools": {"db": {"hybrid": {"iamRolesAnywhere": role}}}}));
    }

    fn pki(&self, vault: &Vault, line: &str) -> Ran {
        let ran = Ran::of(
            self.estate
                .command(&format!("pki {line}"))
                .env("VAULT_TOKEN", &vault.operators_token)
                .output()
                .unwrap(),
        );
        assert!(!ran.said.contains("hvs."));
        ran
    }

    fn pair(&self) -> Option<String> {
        self.machine.read(&format!("{OWN}/pki/enrolled.pem"))
    }

    fn until_reported(&self) {
        self.machine.wait("it reports", || {
            self.estate
                .run("status")
                .out
                .contains("1 configured")
                .then_some(())
        });
    }

    fn until_renewed(&self) {
        let before = self.pair();
        self.machine.wait("the pair is renewed", || {
            (self.pair() != before).then_some(())
        });
        self.machine.until_status("all is well", |status| {
            status["state"] == "configured" && status["warnings"] == json!([])
        });
    }

    fn check(&self, name: &str) -> Value {
        self.machine
            .doctor()
            .into_iter()
            .find(|check| check["name"] == name)
            .unwrap()
    }

    /// Meanwhile kubelet can always get credentials and is not restarted, and no key shows anywhere.
    fn without_a_gap(&self, work_on_it: impl FnOnce()) {
        let (is_over, restarts) = (
            AtomicBool::new(false),
            self.machine.world().kubelet_restarts,
        );
        let keys = std::thread::scope(|scope| {
            let watcher = scope.spawn(|| {
                let mut keys = BTreeSet::new();
                while !is_over.load(Ordering::Relaxed) {
                    let world = self.machine.world();
                    // Bottlerocket tears its own files while it applies, and a swap may fall between the helper's two reads.
                    if world.applier.is_idle() {
                        assert_eq!(
                            world
                                .authenticate()
                                .or_else(|_| world.authenticate())
                                .as_deref(),
                            Ok(self.name)
                        );
                    }
                    drop(world);
                    let stored = self
                        .machine
                        .read(&format!("{OWN}/enrollment.json"))
                        .unwrap_or_default();
                    keys.extend(
                        stored
                            .split("BEGIN PRIVATE KEY-----\\n")
                            .skip(1)
                            .map(|rest| rest[48..64].to_owned()),
                    );
                    std::thread::sleep(Duration::from_millis(10));
                }
                keys
            });
            let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work_on_it));
            is_over.store(true, Ordering::Relaxed);
            ended.and(watcher.join()).unwrap()
        });
        let (console, audit) = (
            self.machine.console(),
            std::fs::read_to_string(work("audit")).unwrap(),
        );
        let world = self.machine.world();
        let public = format!("{console}{:?}{:?}", world.cloud.nodes, world.cloud.events);
        let all = format!("{public}{audit}{:?}", world.store.commits);
        assert!(
            keys.len() >= 2 && audit.contains("CERTIFICATE REQUEST") && !public.contains("hvs.")
        );
        assert!(
            !keys
                .iter()
                .flat_map(|key| disguises(key))
                .any(|form| all.contains(&form))
        );
        assert_eq!(world.kubelet_restarts, restarts);
    }
}

/// Up to the first node's report. Gives the settings that it booted from.
fn first_node() -> (Vault, Site, String) {
    let mut vault = Vault::start();
    let mut site = Site::new("db-01", &vault);
    site.enroll();
    let nodes = |names: &[&str]| json!({"pools": {"db": {"nodes": names}}});
    site.estate.edit(nodes(&["db-01", "db-09"]));
    verify(&site, &mut vault);
    site.estate.edit(nodes(&["db-01"]));

    println!("A node enrolls and joins");
    site.pki(&vault, "token").expect(0, "1 token");
    let settings = site.estate.settings("db-01");
    site.machine.boot(&settings);
    assert_eq!(site.machine.joined().name, "db-01");
    site.until_reported();
    (vault, site, settings)
}

pub fn run_first_node() {
    drop(first_node());
}

pub fn run() {
    let (mut vault, mut site, settings) = first_node();
    println!("It gets no second token, and the spent one is no longer rendered");
    site.pki(&vault, "token").expect(0, "No token for 1 node");
    assert_ne!(site.estate.settings("db-01"), settings);

    println!("A second machine finds that token spent");
    let second = site.machine.neighbour();
    second.boot(&settings);
    second.until_state(
        "degraded",
        "someone else has used it and may hold this node's name",
    );
    assert!(
        second
            .doctor()
            .iter()
            .find(|check| check["result"] == "fail")
            .unwrap()["name"]
            == "renewal"
    );
    drop(second);

    site.without_a_gap(|| {
        faults(&site, &mut vault);
        println!("It renews three times, and says nothing");
        let said = site.machine.console();
        (0..3).for_each(|_| site.until_renewed());
        assert_eq!(site.machine.console(), said);
        assert_eq!(
            ["ca", "renewal", "certificate"].map(|name| site.check(name)["result"].take()),
            ["pass"; 3]
        );
    });

    println!("It is off until its certificate has ended, and recovers");
    let end: jiff::Timestamp = site.machine.status()["certificate_expires_at"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    site.machine.world().power_off();
    hybrid_e2e::poll(|| (jiff::Timestamp::now() > end + Duration::from_secs(2)).then_some(()))
        .unwrap();
    site.machine.world().power_on().unwrap();
    site.machine.joined();

    println!("It loses its login, and `apply` brings it a new token");
    site.until_renewed();
    lose_login(&site.machine);
    site.machine.wait("the plan asks for a token", || {
        site.estate
            .run("plan")
            .said
            .contains("the file has no new token")
            .then_some(())
    });
    site.pki(&vault, "token").expect(0, "1 token");
    site.estate
        .run("apply --yes")
        .expect(0, "a new enrollment token")
        .expect(0, "1 applied");
    site.machine.settings_at_rest();
    site.estate.assert_no_changes();
    behind_a_proxy(&mut site);
    drop(site);
    move_to_enrollment(&vault);
    vault.stop();
    enroll_without_a_quorum();
}

fn behind_a_proxy(site: &mut Site) {
    println!("A proxy that cuts Vault off is refused");
    let url = site.machine.world().proxy_settings()["network"]["https-proxy"].take();
    site.estate
        .edit(json!({"defaults": {"proxy": {"url": url}}}));
    let apply = "apply --yes --allow-unguarded";
    site.estate
        .run(apply)
        .expect(1, "1 refused")
        .expect(1, "127.0.0.2:8200");
    site.estate
        .edit(json!({"defaults": {"proxy": {"noProxy": ["127.0.0.2"]}}}));
    site.estate.run(apply).expect(0, "1 applied");
    site.until_renewed();
}

fn enroll_without_a_quorum() {
    println!("A node keeps its token while Raft has no quorum, and then enrolls with it");
    let mut vault = Vault::start_on_raft();
    let mut site = Site::new("db-01", &vault);
    site.enroll();
    site.pki(&vault, "token").expect(0, "1 token");
    vault.restart_among(&[8201, 8202, 8203]);
    site.machine.boot(&site.estate.settings("db-01"));
    let status = site
        .machine
        .until_state("degraded", "500 (local node not active");
    assert!(!status.to_string().contains("token-spent"), "{status}");
    vault.restart_among(&[8201]);
    assert_eq!(site.machine.joined().name, "db-01");
}

/// The agent stays down meanwhile, or a renewal in progress would store the login again.
fn lose_login(machine: &Machine) {
    let mut world = machine.world();
    world.agent.kill();
    let store = format!("{OWN}/enrollment.json");
    let mut held: Value = world.read(&store).unwrap().parse().unwrap();
    held["login"].take();
    held["new_login"].take();
    std::fs::write(world.path(&store), held.to_string()).unwrap();
}

fn verify(site: &Site, vault: &mut Vault) {
    println!("`pki verify` passes on the example, and fails on each of its traps");
    let shape = |text: &str| {
        Vec::from_iter(
            text.lines()
                .skip(1)
                .map(|line| line.replace(|c: char| c.is_ascii_digit(), "")),
        )
    };
    let shown = documented("certificates.md", "pki verify");
    assert_eq!(
        shape(&site.pki(vault, "verify").expect(0, "").said),
        shape(shown.split_once('\n').unwrap().1)
    );
    let policy = |rules: &str| format!("echo '{rules}' | vault policy write node -");
    for (mistake, saying) in [
        (
            "vault patch pki/roles/node allow_any_name=true".into(),
            "a login got a certificate for db-01 at pki/sign/node",
        ),
        (
            "vault patch login/roles/node allow_any_name=true".into(),
            "a token got a certificate for db-01 at login/sign/node",
        ),
        (
            "vault patch pki/roles/node cn_validations=email,hostname".into(),
            "a certificate for other@hybridctl-verify",
        ),
        (
            policy(r#"path "+/sign/node" { capabilities = ["update"] }"#),
            "a login got a longer life with `not_after` at pki/sign/node",
        ),
        (
            policy(r#"path "+/sign/*" { capabilities = ["update"], allowed_parameters = {csr = []} }"#),
            "a login may use pki/sign/any-other-role",
        ),
        (r#"vault patch pki/roles/node allowed_domains="$(vault read -field=allowed_domains pki/roles/node | tr -d '[]'),db-09""#.into(), "a certificate for db-09"),
        (
            "vault patch pki/roles/node key_usage=KeyAgreement".into(),
            "no node could use pki/sign/node",
        ),
    ] {
        vault.run(&mistake);
        site.pki(vault, "verify").expect(1, saying);
        vault.set_up();
    }
    let default = vault.run("vault read -field=default pki/config/issuers");
    // It outlasts one certificate, and not two.
    vault.run("vault patch pki/roles/node ttl=720h max_ttl=720h; vault write pki/root/generate/internal common_name=Soon issuer_name=soon ttl=744h; vault write pki/config/issuers default=soon");
    let last_day = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(744)).strftime("%F");
    site.pki(vault, "verify")
        .expect(1, &format!("the nodes' CA ends on {last_day}"));
    vault.run(&format!("vault write pki/config/issuers default={default}"));
    vault.set_up();

    let script = hybrid_e2e::repository().join("settings-examples/vault/setup.sh");
    assert!(
        vault
            .run(&format!("! CA_MOUNT=corp {} 2>&1", script.display()))
            .contains("serves something else")
    );
}

fn faults(site: &Site, vault: &mut Vault) {
    let reports = |cause: &str| {
        println!("It reports `{cause}`, and keeps its pair");
        let pair = site.pair();
        site.machine.until_status(cause, |status| {
            status.to_string().contains(cause) && status["renewal"]["failing"] == true
        });
        assert!(
            site.machine
                .read("/var/metrics")
                .unwrap()
                .contains("renewal_failing 1")
                && site.pair() == pair
        );
    };
    site.estate
        .run("status --expiring 30d")
        .expect(0, "1 configured");
    site.estate
        .run("status --node db-01")
        .expect(0, "renewal      due at");
    site.estate.assert_no_changes();
    site.until_renewed();
    vault.run("vault operator seal");
    reports("it is sealed");
    // Only this once, since a node that changes so often soon slows its reports down.
    site.machine.wait("the Node has it too", || {
        site.estate
            .run("status --node db-01")
            .said
            .contains("it is sealed")
            .then_some(())
    });
    assert!(
        site.check("ca")["detail"]
            .to_string()
            .contains("it is sealed")
    );
    vault.unseal();
    site.until_renewed();

    vault.stop();
    reports("Connection refused");
    vault.launch();
    vault.unseal();
    site.until_renewed();

    let disabling = documented("certificates.md", "disabled=true");
    vault.run(&disabling);
    reports("answers 403 (permission denied) to the node's login");
    assert!(
        site.check("renewal")["detail"]
            .to_string()
            .contains("permission denied")
    );
    vault.run(&disabling.replace("=true", "=false"));
    site.until_renewed();
}

fn move_to_enrollment(vault: &Vault) {
    let mut site = Site::new("db-02", vault);
    site.machine.boot(&site.estate.settings("db-02"));
    site.machine.joined();
    site.until_reported();
    site.enroll();
    site.without_a_gap(|| {
        println!("A move to enrollment with a dead token is rolled back");
        site.pki(vault, "token").expect(0, "1 token");
        vault.run(&format!(
            "vault token revoke {}",
            site.estate.read("tokens/db-02")
        ));
        site.estate.run("apply --yes").expect(
            1,
            "rolled-back: the trial did not pass in 15 s: the agent says token-spent",
        );
        assert_eq!(site.pair(), None);

        println!("With a good one it passes, and the delivered key goes");
        site.pki(vault, "token").expect(0, "1 token");
        site.estate.run("apply --yes").expect(0, "1 applied");
        assert!(
            site.machine
                .world()
                .helper_flag("--private-key")
                .unwrap()
                .ends_with("enrolled.pem")
        );
        site.machine.wait("the old key is gone", || {
            site.machine
                .read(&format!("{OWN}/pki/node.key"))
                .is_none()
                .then_some(())
        });
        std::fs::remove_dir_all(site.estate.path("tokens")).unwrap();
        site.estate.assert_no_changes();
        site.until_renewed();
    });
}
