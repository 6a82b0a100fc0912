//! The OS's two banks, the update API, and the operator who drains a node before its reboot.

use super::{Event, World};
use crate::fake_host::finding;
use crate::lives::{MINUTE, SECOND};
use hybrid_core::bottlerocket::host::Version;
use hybrid_core::bottlerocket::kubelet::line_value;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::http::CallError;
use hybrid_core::protocol::offer::BootStep;
use hybrid_engine::calls::Response;
use hybrid_engine::os_update::{self, OsCall, UpdateApi};
use serde_json::{Value, json};
use std::task::{Context, Poll, Waker};

pub const LOCK: &str = "updates.version-lock";
pub const BOOT_SETTING: &str = "boot.kernel.console";

/// What is wrong with a release, by the last number of its version. The others are good.
pub const MISSING: u32 = 5;
pub const KUBELET_EXITS: u32 = 6;
pub const LACKS_CONTROL: u32 = 7;
pub const FAILS_TO_MIGRATE: u32 = 8;

#[derive(Default)]
pub struct Banks {
    spare: Option<Version>,
    /// The next boot takes the spare bank.
    pub switches: bool,
    /// That of the update API, which a boot forgets.
    status: Value,
    /// The value that the kernel has for [`BOOT_SETTING`].
    booted_with: Option<Value>,
    pub is_drained: bool,
    /// The Node has been deleted, and its cordon with it.
    pub has_lost_cordon: bool,
    /// The operator has changed the OS by hand during the open trial.
    pub was_changed_by_hand: bool,
    /// How many the open trial has asked for.
    pub reboots: usize,
    /// Someone else sets the lock just before the next download is written.
    pub lock_slips: bool,
    /// How many new versions have passed, and how many were left again.
    pub results: [usize; 2],
}

impl UpdateApi for World {
    async fn status(&mut self) -> Result<(u16, Vec<u8>), Finding> {
        Ok(match &self.banks.status {
            _ if self.now < self.faults.api_down_until => {
                return Err(finding(Code::ApiUnreachable));
            }
            _ if self.rng.u8(..4) == 0 => (423, Vec::new()),
            Value::Null => (404, Vec::new()),
            status => (200, status.to_string().into()),
        })
    }

    async fn post(&mut self, name: &str) -> Result<u16, Finding> {
        let lock = line_value(&self.disk.text("/etc/updog.toml"), "version_lock =")
            .and_then(|text| text.trim_matches('"').parse::<Version>().ok());
        let chosen =
            lock.filter(|version| version.2 != MISSING && Some(*version) != self.os.version());
        let (has_failed, banks) = (self.now < self.faults.network_down_until, &mut self.banks);
        let (state, mut stderr) = (
            banks.status["update_state"]
                .as_str()
                .unwrap_or("Idle")
                .to_owned(),
            "",
        );
        banks.status["update_state"] = match (name, &*state) {
            _ if has_failed => &*state,
            ("refresh-updates", _) => {
                banks.status["chosen_update"] =
                    chosen.map(|version| json!({"version": version})).into();
                if state == "Idle" && chosen.is_some() {
                    "Available"
                } else {
                    &*state
                }
            }
            ("prepare-update", "Available" | "Staged") => {
                match chosen.filter(|_| !std::mem::take(&mut banks.lock_slips)) {
                    Some(version) => banks.spare = Some(version),
                    None => stderr = "No update required\n",
                }
                banks.status["staging_partition"] = json!({"image": banks.status["chosen_update"]});
                "Staged"
            }
            ("activate-update", "Staged") => {
                assert_eq!(
                    json!(banks.spare),
                    banks.status["staging_partition"]["image"]["version"],
                    "another version is activated"
                );
                banks.switches = true;
                "Ready"
            }
            _ => return Ok(409),
        }
        .into();
        let stderr = if has_failed {
            "cannot fetch https://s3cr3t@mirror.example"
        } else {
            stderr
        };
        banks.status["most_recent_command"] = json!({"cmd_status": if has_failed { "Failed" } else { "Success" }, "timestamp": self.rng.u64(..).to_string(), "stderr": stderr});
        // It is carried out, and its answer lost.
        self.faults
            .unanswered
            .pop()
            .map_or(Ok(204), |_| Err(finding(Code::ApiUnreachable)))
    }

    async fn pause(&mut self) {}
}

impl World {
    pub fn answer_as_update_api(&mut self, call: OsCall) -> Result<Response, CallError> {
        let Poll::Ready(result) = std::pin::pin!(os_update::carry_out(self, call))
            .poll(&mut Context::from_waker(Waker::noop()))
        else {
            unreachable!()
        };
        result.map(Response::Os).map_err(CallError::Unreachable)
    }

    pub fn has_release(&self, fault: u32) -> bool {
        self.os.version().unwrap().2 == fault
    }

    /// Downloads a version, and has it tried a while later.
    pub fn offer_os(&mut self, patch: u32) {
        let Version(major, minor, _) = self.os.version().unwrap();
        let version = Version(major, minor, patch);
        self.offer_boot_step(BootStep::Download(version));
        let delay = self.rng.u64(10 * SECOND..2 * MINUTE);
        self.after(delay, Event::OfferSwitch(version));
    }

    pub fn offer_boot_step(&mut self, step: BootStep) {
        self.offer_with(self.intent, String::new(), Settings::default(), Some(step));
    }

    /// As `hybridctl` does, in the write that withdraws the offer.
    pub fn lift_cordon(&mut self) {
        self.banks.is_drained &= self.banks.has_lost_cordon
            || self
                .nodes
                .values()
                .any(|node| node.report()["update"]["reboots"] == true);
    }

    pub fn ask_for_reboot(&mut self) {
        assert!(self.banks.is_drained, "the node reboots undrained");
        self.soon(Event::Reboot);
    }

    pub fn switch_bank(&mut self) {
        assert!(
            self.banks.was_changed_by_hand
                || json!(self.os.version_id) == self.journal()["trial"]["reboot"]["switch"]["to"],
            "the banks are switched twice"
        );
        self.banks.switches = true;
    }

    pub fn boot_a_bank(&mut self) {
        let banks = &mut self.banks;
        // After a failed migration, someone resets the machine.
        if std::mem::take(&mut banks.switches) && banks.spare.unwrap().2 != FAILS_TO_MIGRATE {
            let running = self.os.version();
            self.os.version_id = std::mem::replace(&mut banks.spare, running)
                .unwrap()
                .to_string();
        }
        (banks.status, banks.booted_with) = (Value::Null, self.live.get(BOOT_SETTING).cloned());
        self.disk.put(
            "/proc/sys/kernel/random/boot_id",
            self.rng.u64(..).to_string(),
            self.wall(),
        );
    }

    /// For the end of a trial that has a reboot.
    pub fn assert_boot_is_as_reported(&mut self, trial: &Value, result: &str) {
        let switch = &trial["reboot"]["switch"];
        assert!(
            std::mem::take(&mut self.banks.reboots) <= 2,
            "more than two reboots for one update"
        );
        assert!(
            !self.banks.switches,
            "the next boot would bring an untried OS"
        );
        if switch.is_null() {
            return assert!(
                result == "refused"
                    || self.banks.booted_with.as_ref() == self.live.get(BOOT_SETTING),
                "{result}, and the kernel has another value"
            );
        } else if self.banks.was_changed_by_hand {
            return;
        }
        assert_eq!(
            switch[if result == "applied" { "to" } else { "from" }],
            self.os.version_id
        );
        self.banks.results[0] += usize::from(result == "applied");
        self.banks.results[1] += usize::from(result == "rolled-back");
        if result != "applied" {
            return;
        }
        // A trial proves nothing of what did not work before it.
        let had = |name: &str, text| trial.pointer(name).unwrap().to_string().contains(text);
        assert!(
            !self.has_release(KUBELET_EXITS) || had("/earlier_errors", "kubelet-exits"),
            "an OS with no kubelet has passed"
        );
        assert!(
            !self.has_release(LACKS_CONTROL) || !had("/proofs/containers", "control"),
            "an OS with no control container has passed"
        );
    }

    /// For one that has passed on a node which was as unwell before.
    pub fn leave_bad_release(&mut self) {
        if (self.has_release(KUBELET_EXITS) || self.has_release(LACKS_CONTROL))
            && self.journal()["trial"].is_null()
        {
            self.os.version_id.replace_range(5.., "0");
            self.reboot();
        }
    }
}
