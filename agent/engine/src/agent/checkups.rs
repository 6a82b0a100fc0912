//! When the agent runs `doctor` on its own node, and what it keeps of that: the failures for its
//! report, and its console's lines for an operator who asks.

use crate::timing::{Now, Retry};
use hybrid_core::bottlerocket::host::HostView;
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::protocol::diagnosis::Diagnosis;
use std::collections::VecDeque;
use std::time::Duration;

const TIME_TO_JOIN: Duration = Duration::from_mins(3);
/// The least time between two runs, and before the first on a host that has long been up.
const SHORTEST_GAP: Duration = Duration::from_secs(10);
const FIRST_REPEAT: Duration = Duration::from_mins(1);
const SLOWEST_REPEAT: Duration = Duration::from_mins(10);
/// A registry that has lost an image, for one, shows nowhere else until the next reboot.
const WHILE_WELL: Duration = Duration::from_hours(6);
const LINES_KEPT: usize = 100;
/// These repeat what the agent's state says.
const KNOWN_ALREADY: [&str; 3] = ["agent", "kubelet", "user-data"];

#[derive(Default)]
pub struct Checkups {
    /// The next run that nobody has asked for. `None` until the host's uptime is known.
    routine: Option<Retry>,
    /// The next run of any kind.
    earliest: Duration,
    is_running: bool,
    was_well: bool,
    pub warnings: Vec<Finding>,
    log: VecDeque<String>,
}

fn uptime(host: &dyn HostView) -> Option<Duration> {
    let file = host.file(&HostPath::known("/proc/uptime"));
    hybrid_core::bottlerocket::host::uptime(file.text())
}

impl Checkups {
    pub fn note_line(&mut self, line: &str, now: Now) {
        if self.log.len() == LINES_KEPT {
            self.log.pop_front();
        }
        self.log.push_back(format!("{:.0} {line}", now.wall));
    }

    /// A node that has recovered may have left its failures behind.
    pub fn note_state(&mut self, is_well: bool, now: Now) {
        let has_recovered = !std::mem::replace(&mut self.was_well, is_well) && is_well;
        if has_recovered && !self.warnings.is_empty() {
            self.routine = Some(Retry::after(SHORTEST_GAP, now));
        }
    }

    /// How long until the next run. With zero, the caller must start it. A routine one waits until the node `is_at_rest`.
    pub fn wait(
        &mut self,
        is_asked: bool,
        is_at_rest: bool,
        host: &dyn HostView,
        now: Now,
    ) -> Duration {
        let first = |uptime| Retry {
            count: 0,
            due: now.elapsed + TIME_TO_JOIN.saturating_sub(uptime).max(SHORTEST_GAP),
        };
        self.routine = self.routine.or_else(|| uptime(host).map(first));
        let due = match self.routine {
            _ if self.is_running => return Duration::MAX,
            _ if is_asked => self.earliest,
            Some(routine) if is_at_rest => routine.due.max(self.earliest),
            _ => return Duration::MAX,
        };
        if due <= now.elapsed {
            (self.is_running, self.earliest) = (true, now.elapsed + SHORTEST_GAP);
        }
        due.saturating_sub(now.elapsed)
    }

    /// Gives the diagnosis with the log.
    pub fn ended(&mut self, diagnosis: Diagnosis, now: Now) -> Diagnosis {
        let new = diagnosis
            .failures()
            .filter(|check| !KNOWN_ALREADY.contains(&&*check.name));
        self.warnings = new
            .map(|check| {
                Code::CheckFailed.at(
                    format!("doctor: {}", check.name),
                    &check.detail,
                    &check.remedy,
                )
            })
            .collect();
        let routine = self.routine.get_or_insert_default();
        if diagnosis.failures().next().is_some() {
            routine.back_off(FIRST_REPEAT, SLOWEST_REPEAT, now);
        } else {
            *routine = Retry {
                count: 0,
                due: now.elapsed + WHILE_WELL.mul_f64(1.0 + now.jitter / 5.0),
            };
        }
        self.is_running = false;
        Diagnosis {
            log: self.log.clone().into(),
            ..diagnosis
        }
    }
}
