//! Whether an update has passed. The guard takes the agent's word for the agent's own state, and
//! asks AWS and the cluster itself, with what kubelet would use.

use crate::calls::{Call, Response, Subject};
use crate::kubernetes::Vitals;
use crate::reconcile::{Pace, Remote, node_access};
use crate::timing::Now;
use crate::update::journal::{self, Pulse, Trial};
use hybrid_core::aws::profile::{Issued, Keys};
use hybrid_core::bottlerocket::host::HostView;
use hybrid_core::bottlerocket::path::{AWS_CREDENTIALS, HostPath};
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::finding::Code;
use hybrid_core::http::CallError;
use hybrid_core::identity::claim::{Claim, Proof};
use hybrid_core::identity::ssm;
use hybrid_core::protocol::format;
use hybrid_core::protocol::keys::environment_file;
use std::time::Duration;

#[derive(Default)]
pub struct Judge {
    /// What keeps the trial from passing.
    pub lacking: Option<String>,
    /// Since when the agent has been well, with every step done.
    well_since: Option<Duration>,
    /// A session of the guard's own, and the request for it.
    session: Option<(Subject, Remote<Issued>)>,
    vitals: Remote<Vitals>,
    /// Whether the call under way began after the agent had become well.
    awaits_vitals: bool,
    first_renewal: Option<Option<String>>,
    /// When the cluster last answered.
    answered_at: Duration,
}

/// `None` unless the agent runs, and has started since its entry was last applied.
pub fn pulse(agent: &str, host: &dyn HostView) -> Option<Pulse> {
    let pulse: Pulse = format::decode(host.file(&journal::pulse_path(agent)).bytes())?;
    let user_data = host.file(&HostPath::user_data_of(agent));
    (pulse.started_on == user_data.modified() && host.runs_agent(agent)).then_some(pulse)
}

/// The pulse of an agent that is at rest with no new error.
pub fn steady_agent(trial: &Trial, agent: &str, host: &dyn HostView) -> Result<Pulse, String> {
    let Some(pulse) = pulse(agent, host) else {
        return Err(if host.runs_agent(agent) {
            "the agent tells its guard nothing: its image is of a release that takes no updates, or it hangs"
        } else {
            "the agent does not run: its image cannot be pulled, or it exits"
        }
        .into());
    };
    let mut errors = pulse.errors.iter();
    match errors.find(|(code, _)| !trial.earlier_errors.contains(*code)) {
        Some((_, error)) => Err(format!("the agent says {error}")),
        None if pulse.steady_for.is_none() => {
            Err("the agent is waiting for an apply, or for kubelet to stay up".into())
        }
        None => Ok(pulse),
    }
}

impl Judge {
    pub fn start_anew(&mut self, lacking: String) {
        *self = Self {
            lacking: Some(lacking),
            session: self.session.take(),
            ..Self::default()
        };
    }

    /// Whether the trial has passed, and the call that is due.
    pub fn judge(
        &mut self,
        trial: &Trial,
        agent: &str,
        live: &Settings,
        host: &dyn HostView,
        now: Now,
    ) -> (bool, Option<Call>) {
        let mut call = None;
        match steady_agent(trial, agent, host) {
            Ok(pulse) => {
                self.lacking = self
                    .examine(trial, &pulse, live, host, &mut call, now)
                    .err()
            }
            Err(lacking) => self.start_anew(lacking),
        }
        (self.lacking.is_none(), call)
    }

    fn examine(
        &mut self,
        trial: &Trial,
        pulse: &Pulse,
        live: &Settings,
        host: &dyn HostView,
        call: &mut Option<Call>,
        now: Now,
    ) -> Result<(), String> {
        let since = *self.well_since.get_or_insert(now.elapsed);
        let between = trial.window() / 6;
        let pace = Pace {
            first: between,
            while_unreachable: between,
            while_answered: between,
        };
        let claim = Claim::in_use(live, host).ok_or("the host has no whole identity")?;
        let keys = self.keys(&claim, host, pace, call, now)?;
        let access = node_access(live, &claim, keys).ok_or("the settings name no cluster")?;
        if self.vitals.due(between, pace) <= now.elapsed {
            (*call, self.awaits_vitals) = (Some(Call::ReadVitals(access.into())), true);
        }
        if let Some(why) = self.vitals.finding() {
            return Err(format!(
                "the cluster does not take a new token: {}",
                why.problem()
            ));
        }
        let vitals = self
            .vitals
            .value
            .as_ref()
            .ok_or("the cluster has not answered")?;
        let first_renewal = self
            .first_renewal
            .get_or_insert(vitals.lease_renewed_at.clone());
        // A kubelet that was down before is no new error.
        if !pulse.errors.contains_key(Code::KubeletExits.name()) {
            if trial.was_ready && !vitals.is_ready {
                return Err("the Node was Ready before, and is not now".into());
            }
            if vitals.lease_renewed_at == *first_renewal {
                return Err("kubelet does not renew the Node's Lease".into());
            }
        }
        // The cluster's answer must be from the end of the time, and not from its start.
        let well_for = self
            .answered_at
            .saturating_sub(since)
            .min(pulse.steady_for.unwrap_or_default());
        if well_for < trial.window() {
            return Err(format!(
                "the agent has not been well for {} s",
                trial.window().as_secs()
            ));
        }
        Ok(())
    }

    /// Keys that prove that kubelet will get credentials from now on, and not only that it has some.
    fn keys(
        &mut self,
        claim: &Claim,
        host: &dyn HostView,
        pace: Pace,
        call: &mut Option<Call>,
        now: Now,
    ) -> Result<Keys, String> {
        let file = host.file(&HostPath::known(AWS_CREDENTIALS));
        let request = match &claim.proof {
            Proof::Certificate(certified) => {
                certified.request.clone().map_err(|why| why.problem())?
            }
            Proof::Ssm(Some(issued))
                if ssm::credentials_written_at(host)
                    >= host.file(&environment_file("control")).modified() =>
            {
                let is_delivered = host.is_link(&HostPath::known(AWS_CREDENTIALS))
                    || Keys::read(file.text()).as_ref() == Some(&issued.keys);
                return is_delivered
                    .then(|| issued.keys.clone())
                    .ok_or("the control container's credentials have not reached kubelet".into());
            }
            Proof::Ssm(_) => {
                return Err(
                    "the control container has fetched no credentials since it was restarted"
                        .into(),
                );
            }
            Proof::Tpm(_) => {
                return Err("the key is in a TPM, with which the guard cannot sign".into());
            }
        };
        let request = Call::CreateSession(request.into());
        self.session
            .take_if(|(subject, _)| *subject != request.subject());
        let (_, session) = self
            .session
            .get_or_insert((request.subject(), Remote::default()));
        let Some(issued) = session
            .value
            .clone()
            .filter(|issued| issued.expires_at > now.wall)
        else {
            *call = (session.due(pace.first, pace) <= now.elapsed).then_some(request);
            return Err(session
                .finding()
                .map_or("AWS has not answered".into(), |why| {
                    format!("AWS grants no new session: {}", why.problem())
                }));
        };
        // Static keys outrank the signing helper.
        Ok(Keys::read(file.text()).unwrap_or(issued.keys))
    }

    pub fn answered(&mut self, call: &Call, result: Result<Response, CallError>, now: Now) {
        let session = self
            .session
            .as_mut()
            .filter(|(subject, _)| *subject == call.subject());
        let awaits_vitals =
            call.subject() == Subject::Vitals && std::mem::take(&mut self.awaits_vitals);
        match (result, session) {
            (Ok(Response::Session(issued)), Some((_, session))) => session.record(Ok(issued), now),
            (Err(error), Some((_, session))) => session.record(Err(error), now),
            (Ok(Response::Vitals(vitals)), _) if awaits_vitals => {
                self.answered_at = now.elapsed;
                self.vitals.record(Ok(vitals), now);
            }
            (Err(error), _) if awaits_vitals => self.vitals.record(Err(error), now),
            _ => {}
        }
    }
}
