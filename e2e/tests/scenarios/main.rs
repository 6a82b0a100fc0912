//! The built programs, on the simulated host. One binary, so that scenarios run side by side.

mod api_faults;
mod cases;
mod check;
mod commands;
mod discovery;
mod doctor;
mod examples;
mod files;
mod fleet;
mod joining;
mod kills;
mod kubelet;
mod node_config;
mod outages;
mod ova;
mod released;
mod roles_anywhere;
mod rotation;
mod sessions;
mod soak;
mod ssm;
mod ssm_commands;
mod support;
mod transcript;
mod user_data;
