//! The built programs, on the simulated host. One binary, so that scenarios run side by side.

mod api_faults;
mod cases;
mod check;
mod commands;
mod examples;
mod files;
mod joining;
mod kills;
mod node_config;
mod roles_anywhere;
mod ssm;
mod support;
mod transcript;
mod user_data;
