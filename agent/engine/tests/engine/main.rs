//! The core's decisions, on a host that is only data and a clock that is only a number.

mod aws_files;
mod certificates;
mod disk;
mod enrolled;
mod fake_host;
mod fake_node;
mod fake_transaction;
mod fake_vault;
mod formats;
mod input;
mod kubelet;
mod limits;
mod lives;

mod planner;
mod properties;
mod released;
mod scripts;
mod sessions;
mod stored;
mod structure;
mod transactions;

/// The lives spend much of their time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
