//! The scenarios of the rigs, which put real programs in the simulator's place. The scripts in
//! `e2e/rigs` install those programs, and run this inside namespaces of their own.

mod channel;
mod cloud_commands;
mod cluster;
mod container;
mod container_updates;
mod control_plane;
mod diagnosis;
mod drill;
mod ec2;
mod ec2_front;
mod enrollment;
mod failures;
mod govc;
mod hypervisor;
mod interruptions;
mod journald;
mod kubeconfigs;
mod kubelet_options;
mod machines;
mod os_updates;
mod plan_speed;
mod programs;
mod proxies;
mod reports;
mod retirement;
mod reverts;
mod rollouts;
mod site;
mod status_speed;
mod upgrade;
mod users;
mod vault;
mod vcenter;
mod vsphere;

use std::process::ExitCode;

fn main() -> ExitCode {
    let interfaces = nix::ifaddrs::getifaddrs().unwrap();
    let isolated = interfaces
        .into_iter()
        .all(|interface| interface.interface_name == "lo");
    let scenario: Option<fn()> = match std::env::args().nth(1).as_deref() {
        _ if !isolated || std::os::unix::process::parent_id() != 1 => None,
        Some("container") => Some(container::run),
        Some("container-updates") => Some(container_updates::run),
        Some("cloud-commands") => Some(cloud_commands::run),
        Some("cluster") => Some(cluster::run),
        Some("kubelet-options") => Some(kubelet_options::run),
        Some("kubeconfigs") => Some(kubeconfigs::run),
        Some("diagnosis") => Some(diagnosis::run),
        Some("reports") => Some(reports::run),
        Some("retirement") => Some(retirement::run),
        Some("three-nodes") => Some(rollouts::over_three_nodes),
        Some("first-enrollment") => Some(enrollment::run_first_node),
        Some("rollouts") => Some(rollouts::run),
        Some("reverts") => Some(reverts::run),
        Some("os-updates") => Some(os_updates::run),
        Some("machine-updates") => Some(machines::run_updates),
        Some("failures") => Some(failures::run),
        Some("interruptions") => Some(interruptions::run),
        Some("plan-speed") => Some(plan_speed::run),
        Some("status-speed") => Some(status_speed::run),
        Some("enrollment") => Some(enrollment::run),
        Some("drill") => Some(drill::run),
        Some("upgrade") => Some(upgrade::run),
        Some("journald") => Some(journald::run),
        Some("ec2") => Some(ec2::run),
        Some("machines") => Some(machines::run),
        Some("machine-kills") => Some(machines::run_kills),
        Some("machine-guards") => Some(machines::run_guards),
        Some("vm-listing") => Some(machines::run_listing),
        Some("vsphere") => Some(vsphere::run),
        _ => None,
    };
    let Some(scenario) = scenario else {
        eprintln!("Run this through a script in e2e/rigs.");
        return ExitCode::FAILURE;
    };
    if std::panic::catch_unwind(scenario).is_err() {
        programs::print_logs();
        return ExitCode::FAILURE;
    }
    println!("passed");
    ExitCode::SUCCESS
}
