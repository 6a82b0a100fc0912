//! The scenarios of the rigs, which put real programs in the simulator's place. The scripts in
//! `e2e/rigs` install those programs, and run this inside namespaces of their own.

mod channel;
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
    let scenario = match std::env::args().nth(1).as_deref() {
        _ if !isolated || std::os::unix::process::parent_id() != 1 => None,
        Some("container") => Some(container::run as fn()),
        Some("container-updates") => Some(container_updates::run as fn()),
        Some("cluster") => Some(cluster::run as fn()),
        Some("kubelet-options") => Some(kubelet_options::run as fn()),
        Some("kubeconfigs") => Some(kubeconfigs::run as fn()),
        Some("diagnosis") => Some(diagnosis::run as fn()),
        Some("reports") => Some(reports::run as fn()),
        Some("retirement") => Some(retirement::run as fn()),
        Some("three-nodes") => Some(rollouts::over_three_nodes as fn()),
        Some("first-enrollment") => Some(enrollment::run_first_node as fn()),
        Some("rollouts") => Some(rollouts::run as fn()),
        Some("reverts") => Some(reverts::run as fn()),
        Some("os-updates") => Some(os_updates::run as fn()),
        Some("machine-updates") => Some(machines::run_updates as fn()),
        Some("failures") => Some(failures::run as fn()),
        Some("interruptions") => Some(interruptions::run as fn()),
        Some("plan-speed") => Some(plan_speed::run as fn()),
        Some("status-speed") => Some(status_speed::run as fn()),
        Some("enrollment") => Some(enrollment::run as fn()),
        Some("drill") => Some(drill::run as fn()),
        Some("upgrade") => Some(upgrade::run as fn()),
        Some("journald") => Some(journald::run as fn()),
        Some("ec2") => Some(ec2::run as fn()),
        Some("machines") => Some(machines::run as fn()),
        Some("machine-kills") => Some(machines::run_kills as fn()),
        Some("machine-guards") => Some(machines::run_guards as fn()),
        Some("vm-listing") => Some(machines::run_listing as fn()),
        Some("vsphere") => Some(vsphere::run as fn()),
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
