//! Whether kubelet stays up. systemd restarts it every five seconds for ever, and tells nobody.

use super::memory::{Awaited, KubeletHistory};
use super::pass::Pass;
use super::remote::ROUTINE;
use crate::calls::Call;
use crate::last_words::{self, STARTED};
use hybrid_core::bottlerocket::kubelet;
use hybrid_core::bottlerocket::path::{CONTAINERD_CONFIG, HostPath};
use hybrid_core::finding::Code;
use std::time::Duration;

/// A shorter gap is an ordinary restart, and no change of state.
const ORDINARY_GAP: Duration = Duration::from_secs(5);
/// Time for four of systemd's tries.
const PATIENCE: Duration = Duration::from_secs(20);
/// A kubelet that has run this long makes up for earlier exits.
const STABLE: Duration = Duration::from_secs(2 * 60);
const TOO_MANY_EXITS: u32 = 3;
const BETWEEN_READS_OF_LOG: Duration = Duration::from_mins(1);
const QUICKEST_POLL: Duration = Duration::from_millis(250);
const SLOWEST_POLL: Duration = Duration::from_secs(5);

/// For a host whose kubelet has all of its settings, and so should be running.
pub fn watch(pass: &mut Pass) {
    if !pass.host.lists_processes() {
        return;
    }
    let age = observe(pass);
    let keeps_exiting = pass.memory.kubelet.exits >= TOO_MANY_EXITS;
    // No file changes when a process ends, so a young kubelet is looked at again and again.
    if let Some(age) = age.filter(|age| *age >= STARTED && !keeps_exiting) {
        if age < STABLE {
            pass.recheck_in(age);
        }
        return;
    }
    let waited = pass.wait(Awaited::KubeletToStayUp).duration;
    pass.recheck_in(match age {
        Some(age) if age < STARTED => STARTED - age,
        _ => (waited / 4).clamp(QUICKEST_POLL, SLOWEST_POLL),
    });
    if keeps_exiting || waited >= PATIENCE {
        return report_exits(pass);
    }
    pass.plan.settling = true;
    if waited >= ORDINARY_GAP {
        let cause = "it is not running yet";
        let remedy = "wait a few seconds";
        pass.report(Code::KubeletStarting.at("kubelet", cause, remedy));
    }
}

fn report_exits(pass: &mut Pass) {
    let log = &pass.memory.kubelet.log;
    let words = log
        .value
        .as_ref()
        .and_then(|log| last_words::find(log.expose(), pass.settings, pass.spec));
    pass.call(log.due(BETWEEN_READS_OF_LOG, ROUTINE), Call::ReadKubeletLog);
    let (cause, remedy) = match words {
        Some(words) => (
            format!("it keeps exiting, and its last words were: {words}"),
            last_words::REMEDY,
        ),
        None => (
            "it keeps exiting or does not start, so the node runs no new pods and goes NotReady"
                .into(),
            "take back the last change to its options, or give them valid values",
        ),
    };
    pass.report(Code::KubeletExits.at("kubelet", cause, remedy));
}

/// Counts an exit if the last pass's kubelet has gone. Gives the age of the one that runs now.
fn observe(pass: &mut Pass) -> Option<Duration> {
    let (now, history) = (pass.now, &mut pass.memory.kubelet);
    let of_containerd = pass
        .host
        .file(&HostPath::known(CONTAINERD_CONFIG))
        .modified();
    let rendered_at = kubelet::rendered_at(pass.host).max(of_containerd);
    // An apply for either restarts kubelet, and may have mended it.
    if history.rendered_at != rendered_at {
        *history = KubeletHistory {
            rendered_at,
            ..KubeletHistory::default()
        };
    }
    let oldest = pass
        .host
        .kubelets()
        .into_iter()
        .min_by_key(|kubelet| kubelet.started_at);
    let has_gone =
        |(id, _): &mut (String, _)| oldest.as_ref().is_none_or(|kubelet| kubelet.id != *id);
    history.exits += u32::from(history.running.take_if(has_gone).is_some());
    let process = oldest?;
    let (_, first_seen) = history.running.get_or_insert((process.id, now.elapsed));
    let by_its_start = process
        .started_at
        .and_then(|at| now.wall.duration_since(at).try_into().ok());
    let age = now
        .elapsed
        .saturating_sub(*first_seen)
        .max(by_its_start.unwrap_or_default());
    if age >= STABLE {
        history.exits = 0;
    }
    Some(age)
}
