//! `cargo demo`: the real agent joins a simulated host by each provider.

use hybrid_e2e::settings_file::{PKI, SettingsFile, native_user_data, user_data_change};
use hybrid_e2e::sim::{Machine, Unit, model::full_name};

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
    println!("Building the agent, to run it on simulated Bottlerocket hosts...");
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
