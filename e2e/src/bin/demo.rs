//! `cargo demo`: the real agent joins a simulated host by each provider, and `hybridctl` changes a small fleet.

use hybrid_e2e::estate::Estate;
use hybrid_e2e::settings_file::{PKI, SettingsFile, native_user_data, user_data_change};
use hybrid_e2e::sim::{ImageFault, Machine, Unit, model::full_name};
use serde_json::json;

/// Tells what happens on a machine, as it happens.
struct Narrator {
    machine: Machine,
    console_lines: usize,
    commits: usize,
}

impl Narrator {
    fn new(title: &str, machine: Machine) -> Self {
        println!("\n== {title} ==");
        Self {
            machine,
            console_lines: 0,
            commits: 0,
        }
    }

    fn step(&mut self, title: &str, action: impl FnOnce(&Machine) -> String) {
        println!("\n{title}");
        let result = action(&self.machine);
        for commit in &self.machine.world().store.commits[self.commits..] {
            for (index, key) in commit.keys().enumerate() {
                println!(
                    "  {:<8} {}",
                    if index == 0 { "commit" } else { "" },
                    full_name(key)
                );
            }
            self.commits += 1;
        }
        for line in self.machine.console().lines().skip(self.console_lines) {
            let message = line
                .split_once("hybrid-agent")
                .map_or(line, |(_, rest)| rest);
            println!("  console  {}", message.trim_start_matches([':', ' ']));
            self.console_lines += 1;
        }
        println!("  result   {result}");
    }
}

fn join(machine: &Machine) -> String {
    let node = machine.joined();
    let restarts = machine.world().kubelet_restarts;
    let id = node.provider_id.unwrap_or_default();
    format!(
        "Node {} is registered as {id}; kubelet restarts so far: {restarts}",
        node.name
    )
}

fn main() {
    println!("Building the programs, to run them on simulated Bottlerocket hosts...");
    single_machines();
    fleet();
}

fn fleet() {
    println!("\n== A fleet of three ==");
    let site = Machine::default();
    let mut estate = Estate::new(&site, &["web-01"], &["db-01", "db-02"]);
    estate.edit(json!({"defaults": {"image": "registry.example/hybrid-agent:1"}}));
    let others = [site.neighbour(), site.neighbour()];
    let machines = [
        ("web-01", &site),
        ("db-01", &others[0]),
        ("db-02", &others[1]),
    ];
    for (name, machine) in machines {
        machine.world().images.insert(
            "registry.example/hybrid-agent:typo".into(),
            ImageFault::Missing,
        );
        machine.boot(&estate.settings(name));
    }
    for (_, machine) in machines {
        let node = machine.joined();
        site.world()
            .cloud
            .nodes
            .entry(node.name.clone())
            .or_insert(node);
    }
    site.wait("all three report", || {
        estate
            .run("status")
            .out
            .contains("3 configured")
            .then_some(())
    });
    let show = |estate: &Estate, title: &str, line: &str, code: i32| {
        let (command, flags) = line.split_once(' ').unwrap_or((line, ""));
        let typed = format!("hybridctl {command} fleet.yaml {flags}");
        println!("\n{title}\n$ {}", typed.trim_end());
        let mut program = estate.command(line);
        let status = program
            .stdout(std::io::stdout())
            .stderr(std::io::stdout())
            .status()
            .unwrap();
        assert_eq!(status.code(), Some(code));
    };
    show(&estate, "Each agent reports on its own Node.", "status", 0);
    estate.edit(json!({"pools": {"db": {"labels": {"tier": "gold"}, "kubelet": {"config": {"maxPods": 60}}}}}));
    show(
        &estate,
        "The operator gives the pool db a label and a kubelet option.",
        "apply --yes",
        0,
    );
    estate.edit(json!({"defaults": {"image": "registry.example/hybrid-agent:typo"}}));
    show(
        &estate,
        "The operator mistypes the agent's image. Here a trial takes 15 s, and not 5 minutes.",
        "apply --yes",
        1,
    );
    show(
        &estate,
        "The one node that tried it has gone back by itself.",
        "status",
        0,
    );
}

fn single_machines() {
    let mut ssm = Narrator::new("SSM", Machine::default().holding(&[Unit::Control]));
    ssm.step(
        "The machine boots. The control container is still starting.",
        |machine| {
            machine.boot(&SettingsFile::ssm().to_toml());
            machine.until_status("it waits", |s| s["provider"] == "ssm");
            "nothing is written".into()
        },
    );
    ssm.step("The control container registers with SSM.", |machine| {
        machine.release(Unit::Control);
        join(machine)
    });
    ssm.step("SSM rotates the credentials.", |machine| {
        let session = machine.rotate();
        format!(
            "the host has the new ones, good until {:.0}",
            session.expires_at
        )
    });
    ssm.step("The machine reboots.", |machine| {
        machine.reboot();
        join(machine)
    });

    let mut roles = Narrator::new("IAM Roles Anywhere", Machine::default());
    let issue = |machine: &Machine| machine.world().cloud.authority.issue("node-01");
    roles.step(
        "The machine boots with a certificate and key in its user-data.",
        |machine| {
            machine.boot(&SettingsFile::roles_anywhere(&issue(machine)).to_toml());
            join(machine)
        },
    );
    roles.step(
        "The operator sets user-data with a new certificate.",
        |machine| {
            let renewed = issue(machine);
            machine.apply(&user_data_change(native_user_data(&renewed)));
            machine.until("the pair is replaced", |world| {
                world.read(&format!("{PKI}/node.key")).as_ref() == Some(&renewed.key)
            });
            format!("the new pair is in {PKI}; {}", join(machine))
        },
    );
}
