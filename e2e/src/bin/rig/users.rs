//! `hybridctl`, run with only the rights that the manual lists.

use crate::control_plane::{AWS_OF_OPERATOR, USERS};
use crate::programs::{attempt, command, put, run as sh};
use hybrid_e2e::binaries;
use hybrid_e2e::estate::Ran;
use hybrid_e2e::sim::Machine;
use std::process::Command;

/// `hybridctl` as one of the [`USERS`].
pub fn hybridctl_command(machine: &Machine, user: &str, arguments: &str) -> Command {
    put(
        "user.kubeconfig",
        machine.world().kubeconfig(&format!("{user}-token")),
    );
    let mut command = command(&format!(
        "{} {arguments} --kubeconfig user.kubeconfig",
        binaries::path("hybridctl").display()
    ));
    command.envs(AWS_OF_OPERATOR);
    command
}

/// Gives the exit code and all that was said.
pub fn hybridctl(machine: &Machine, user: &str, arguments: &str) -> (i32, String) {
    let ran = Ran::of(
        hybridctl_command(machine, user, arguments)
            .output()
            .unwrap(),
    );
    (ran.code, ran.said)
}

pub fn grant_documented_roles(machine: &Machine) {
    put(
        "roles.yaml",
        hybrid_e2e::documented("network.md", "kind: ClusterRole"),
    );
    sh("kubectl create -f roles.yaml");
    for user in USERS {
        sh(&format!(
            "kubectl create clusterrolebinding {user} --clusterrole {user} --user {user}"
        ));
        if !user.ends_with("status") && !user.ends_with("doctor") {
            sh(&format!(
                "kubectl create rolebinding {user} -n hybrid-system --role {user} --user {user}"
            ));
        }
        machine.wait("the role is in force", || {
            attempt(&format!("kubectl auth can-i list nodes --as {user}")).ok()
        });
    }
}
