//! The host's processes, from its `proc` directory.

use hybrid_core::bottlerocket::host::Process;
use jiff::Timestamp;
use std::{fs, path::Path, time::Duration};

/// `USER_HZ` is 100 on every architecture that Bottlerocket runs on.
const MILLISECONDS_PER_TICK: u64 = 10;

fn uptime(proc: &Path) -> Option<Duration> {
    hybrid_core::bottlerocket::host::uptime(&fs::read_to_string(proc.join("uptime")).ok()?)
}

pub fn named(proc: &Path, program: &str) -> Vec<Process> {
    let booted_at = uptime(proc).and_then(|uptime| Timestamp::now().checked_sub(uptime).ok());
    let pid_namespace = |directory: &Path| fs::read_link(directory.join("ns/pid")).ok();
    let host_namespace = pid_namespace(&proc.join("1"));
    let process = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        // Reading another process's command line can block on its memory, so `stat` comes first.
        let stat = fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
        if !stat.is_empty() && !stat.contains(&format!("({program})")) {
            return None;
        }
        let command = fs::read_to_string(entry.path().join("cmdline")).ok()?;
        let arguments: Vec<String> = command.split('\0').map(Into::into).collect();
        // A pod may run a kubelet of its own, as kind does.
        let on_host = host_namespace.is_none() || pid_namespace(&entry.path()) == host_namespace;
        if arguments.first()?.rsplit('/').next() != Some(program) || !on_host {
            return None;
        }
        let ticks = start_ticks(&stat);
        let since_boot =
            ticks.map(|t| Duration::from_millis(t.saturating_mul(MILLISECONDS_PER_TICK)));
        Some(Process {
            id: format!("{pid}@{}", ticks.unwrap_or(0)),
            arguments,
            started_at: booted_at
                .zip(since_boot)
                .and_then(|(at, d)| at.checked_add(d).ok()),
        })
    };
    let entries = fs::read_dir(proc).into_iter().flatten().flatten();
    entries.filter_map(process).collect()
}

/// Field 22, counted from the end of the name, which may hold spaces.
fn start_ticks(stat: &str) -> Option<u64> {
    let (_, fields) = stat.rsplit_once(')')?;
    fields.split_whitespace().nth(19)?.parse().ok()
}
