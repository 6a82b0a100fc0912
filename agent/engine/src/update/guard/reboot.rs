//! The reboots of a trial: one into the new OS or boot settings, and one back if that fails.
//!
//! Bottlerocket calls a boot good before kubelet starts, so it would never go back by itself.

use super::view::View;
use super::{Guard, RETRY};
use crate::action::Action;
use crate::calls::{Call, Response};
use crate::os_update::OsCall;
use crate::program::Level;
use crate::timing::{Now, Retry};
use crate::update::journal::{Leg, Reboot, Trial};
use hybrid_core::bottlerocket::host::{HostView, Os, boot_id};
use hybrid_core::finding::Finding;
use hybrid_core::http::CallError;
use std::time::Duration;

/// A machine that still runs after this has lost the request.
const TIME_TO_SHUT_DOWN: Duration = Duration::from_secs(30);
const MOST_SWITCHES_TRIED: u32 = 3;

/// What this run of the guard has done about a reboot.
#[derive(Default)]
pub struct Rebooting {
    /// How the activation of the spare bank has ended.
    activation: Option<Result<(), String>>,
    has_switched_back: bool,
    failed_switches: u32,
}

/// Whether the next boot may already be the new one. The trial then has no time limit, since
/// a roll-back would leave that boot to come untried, on a node that is no longer drained.
pub fn is_committed(trial: &Trial) -> bool {
    trial
        .reboot
        .as_ref()
        .is_some_and(|reboot| match reboot.leg {
            Leg::Before => reboot.switch.is_some(),
            Leg::Leaving(_) => true,
            Leg::Trying | Leg::Returning(_) => false,
        })
}

fn runs_new_os(reboot: &Reboot, os: &Os) -> bool {
    reboot
        .switch
        .is_some_and(|switch| os.version() == Some(switch.to))
}

impl Guard {
    fn set_leg(&mut self, leg: Leg) {
        if let Some(reboot) = self
            .journal
            .trial
            .as_mut()
            .and_then(|trial| trial.reboot.as_mut())
        {
            reboot.leg = leg;
        }
    }

    /// Brings the journal into line with the boot that runs, and says whether that changed it.
    pub(super) fn follow_boot(
        &mut self,
        trial: &Trial,
        os: &Os,
        host: &dyn HostView,
        now: Now,
    ) -> bool {
        let Some(reboot) = &trial.reboot else {
            return false;
        };
        match (&reboot.leg, reboot.switch) {
// The power was cut just after the activation.
(Leg::Before, _) if runs_new_os(reboot, os) => self.arrive(trial, now),
(Leg::Leaving(boot), _) if *boot != boot_id(host) => self.arrive(trial, now),
(Leg::Trying, Some(switch)) if !runs_new_os(reboot, os) => self.roll_back(format!(
"the node came back on {}, so {} did not boot, or could not migrate the settings; see the VM's console", os.version_id, switch.to
)),
_ => return false,
}
        true
    }

    /// The trial's time starts again, since a reboot may take any part of it.
    fn arrive(&mut self, trial: &Trial, now: Now) {
        self.set_leg(Leg::Trying);
        self.took_over = Some((now.elapsed, Duration::ZERO));
        if let Some(progress) = self.journal.progress_mut() {
            (progress.spent, progress.deadline) = (
                Duration::ZERO,
                now.wall.checked_add(trial.timeout).unwrap_or(now.wall),
            );
        }
    }

    /// For a trial or a roll-back whose steps are done.
    pub(super) fn must_reboot(&self, trial: &Trial, view: View) -> bool {
        trial
            .reboot
            .as_ref()
            .is_some_and(|reboot| match &reboot.leg {
                leg if !trial.is_rolling_back() => *leg != Leg::Trying,
                Leg::Returning(boot) => *boot == boot_id(view.host),
                // Only the version on trial is ever left, so the banks cannot be switched twice.
                _ if reboot.switch.is_some() => {
                    runs_new_os(reboot, view.os)
                        && self.rebooting.failed_switches < MOST_SWITCHES_TRIED
                }
                _ => reboot.first_boot != boot_id(view.host),
            })
    }

    /// Takes the next step towards the reboot that is due.
    pub(super) fn reboot(&mut self, trial: &Trial, view: View) -> Option<Action> {
        let (reboot, boot) = (trial.reboot.as_ref()?, boot_id(view.host));
        match (
            &reboot.leg,
            reboot.switch,
            self.rebooting.activation.clone(),
        ) {
            // With no record of it, a reboot on the same OS would be repeated for ever.
            (Leg::Leaving(_) | Leg::Returning(_), switch, _) => {
                return (switch.is_some() || self.journal.is_saved()).then_some(Action::Reboot);
            }
            (_, Some(_), _) if trial.is_rolling_back() && !self.rebooting.has_switched_back => {
                return Some(Action::SwitchBank);
            }
            _ if trial.is_rolling_back() => self.set_leg(Leg::Returning(boot)),
            (_, Some(switch), None) => self.start(Call::Os(OsCall::Activate(switch.to))),
            (_, _, Some(Err(why))) => self.roll_back(why),
            _ => self.set_leg(Leg::Leaving(boot)),
        }
        None
    }

    pub(super) fn activated(&mut self, answer: Result<Response, CallError>, now: Now) {
        match answer {
            Ok(Response::Os(result)) => self.rebooting.activation = Some(result),
            _ => self.retry = Retry::after(RETRY, now),
        }
    }

    pub(super) fn acted_for_reboot(
        &mut self,
        action: &Action,
        result: Result<(), Finding>,
        now: Now,
    ) {
        let is_switch = *action == Action::SwitchBank;
        match result {
            Ok(()) if is_switch => self.rebooting.has_switched_back = true,
            Ok(()) => self.retry = Retry::after(TIME_TO_SHUT_DOWN, now),
            Err(why) => {
                self.log(Level::Warning, &why.to_string());
                self.rebooting.failed_switches += u32::from(is_switch);
                self.retry = Retry::after(RETRY, now);
            }
        }
    }
}
