//! The core's decisions, on a host that is only data and a clock that is only a number.

mod aws_files;
mod bench;
mod stored;
mod timers;
