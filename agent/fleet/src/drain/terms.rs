//! What the operator has allowed, and so what refuses a drain.

use super::obstacle::Obstacle;
use super::seen::{Owner, Seen};
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    /// Otherwise it only reboots, and keeps its disks.
    pub is_vm_to_go: bool,
    /// The operator says that the VM is off.
    pub is_dead: bool,
    /// `--delete-local-data`.
    pub flag_deletes_local_data: bool,
    /// `drain.deleteLocalData` in the fleet file.
    pub file_deletes_local_data: bool,
    /// The operator named this node, and not just its pool or site.
    pub is_named: bool,
    pub timeout: Duration,
}

impl Terms {
    /// What no waiting will mend.
    pub(super) fn refusals(&self, seen: &Seen) -> Vec<Obstacle> {
        let mut found = Vec::new();
        if self.is_dead && seen.is_ready {
            found.push(Obstacle::NotDead);
        }
        if !self.flag_deletes_local_data && !self.file_deletes_local_data {
            found.extend(losses_of_pods(seen));
        }
        if self.is_vm_to_go && !(self.flag_deletes_local_data && self.is_named) {
            found.extend(
                seen.tied_volumes()
                    .map(|volume| Obstacle::TiedVolume(volume.to_string())),
            );
        }
        found
    }

    /// A roll-back restarts kubelet, which would register a deleted Node again.
    pub(super) fn awaits_trial(&self, seen: &Seen) -> bool {
        seen.is_on_trial && !self.is_dead
    }

    /// A node that is only cut off keeps its pods running, even those that are terminating.
    pub(super) fn pods_out_of_reach(&self, seen: &Seen) -> Vec<Obstacle> {
        let is_cut_off = !seen.is_ready && !self.is_dead;
        let pods = seen
            .pods
            .iter()
            .filter(|pod| is_cut_off && pod.is_movable());
        pods.map(|pod| Obstacle::MayStillRun(pod.to_string()))
            .collect()
    }
}

fn losses_of_pods(seen: &Seen) -> Vec<Obstacle> {
    let mut found = Vec::new();
    for pod in &seen.pods {
        if !pod.is_movable() || pod.is_terminating || pod.is_safe_to_evict {
            continue;
        }
        if pod.owner == Owner::Nobody {
            found.push(Obstacle::NoController(pod.to_string()));
        }
        found.extend(
            pod.empty_dirs
                .iter()
                .map(|name| Obstacle::EmptyDir(pod.to_string(), name.clone())),
        );
    }
    found
}
