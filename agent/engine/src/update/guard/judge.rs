//! Whether an update has passed. The guard takes the agent's word for the agent's own state, and
//! asks AWS and the cluster itself, with what kubelet would use.

use super::view::View;
use crate::calls::{Call, Response, Subject};
use crate::kubernetes::Vitals;
use crate::reconcile::{Pace, Remote, node_access};
use crate::timing::Now;
use crate::update::journal::{self, Heartbeat, Trial};
use hybrid_core::aws_profile::{Issued, Keys};
use hybrid_core::bottlerocket::host::HostView;
use hybrid_core::bottlerocket::host::container_exists;
use hybrid_core::bottlerocket::path::{AWS_CREDENTIALS, HostPath};
use hybrid_core::finding::Code;
use hybrid_core::http::{CallError, Reply};
use hybrid_core::identity::claim::{Claim, Proof};
use hybrid_core::identity::ssm;
use hybrid_core::protocol::format;
use hybrid_core::protocol::keys::environment_file;
use hybrid_core::vault::Vault;
use std::time::Duration;

#[derive(Default)]
pub struct Judge {
    /// What keeps the trial from passing.
    pub blocked_by: Option<String>,
    /// Since when the agent has been well, with every step done.
    well_since: Option<Duration>,
    /// A session of the guard's own, and the request for it.
    session: Option<(Subject, Remote<Issued>)>,
    vitals: Remote<Vitals>,
    /// Whether the call under way began after the agent had become well.
    awaits_vitals: bool,
    /// The last answer of the node's Vault.
    vault: Remote<Reply>,
    due_calls: Vec<Call>,
    first_renewal: Option<Option<String>>,
    /// When the agent was last seen not to run.
    down_at: Option<Duration>,
    /// When the cluster last answered.
    answered_at: Duration,
}

/// `None` unless the agent runs, and has started since its entry was last applied.
pub fn heartbeat(agent: &str, host: &dyn HostView) -> Option<Heartbeat> {
    let heartbeat: Heartbeat = format::decode(host.file(&journal::heartbeat_path(agent)).bytes())?;
    let user_data = host.file(&HostPath::user_data_of(agent));
    (heartbeat.started_on == user_data.modified() && host.runs_agent(agent)).then_some(heartbeat)
}

/// The heartbeat of an agent that is at rest with no new error.
pub fn steady_agent(trial: &Trial, agent: &str, host: &dyn HostView) -> Result<Heartbeat, String> {
    let Some(heartbeat) = heartbeat(agent, host) else {
        return Err(if host.runs_agent(agent) {
            "the new agent runs but sends no heartbeat: its image is of a release that takes no updates, or it hangs"
        } else {
            "the agent does not run: its image cannot be pulled, or it exits"
        }
        .into());
    };
    let (errors, excused) = match &heartbeat.faults {
        Some(faults) => (faults, &trial.earlier_faults),
        None => (&heartbeat.errors, &trial.earlier_errors),
    };
    match errors.iter().find(|(name, _)| !excused.contains(*name)) {
        Some((_, error)) => Err(format!("the agent says {error}")),
        None if heartbeat.steady_for.is_none() => {
            Err("the agent is waiting for an apply, or for kubelet to stay up".into())
        }
        None => Ok(heartbeat),
    }
}

impl Judge {
    pub fn start_anew(&mut self, blocked_by: String) {
        *self = Self {
            blocked_by: Some(blocked_by),
            session: self.session.take(),
            down_at: self.down_at,
            ..Self::default()
        };
    }

    /// Whether the trial has passed, and the calls that are due.
    pub fn judge(&mut self, trial: &Trial, view: View) -> (bool, Vec<Call>) {
        let (agent, host, now) = (view.agent, view.host, view.now);
        let is_down = |name: &&String| !container_exists(name, host);
        let steady = match trial.proofs.containers.iter().find(is_down) {
            Some(name) => Err(format!(
                "the {name} container does not run: its image cannot be pulled, or it exits"
            )),
            None => steady_agent(trial, agent, host),
        };
        match steady {
            Ok(heartbeat) => self.blocked_by = self.examine(trial, &heartbeat, view).err(),
            Err(blocked_by) => self.start_anew(blocked_by),
        }
        // The time may run out in one of the moments for which an agent that keeps exiting runs.
        if !host.runs_agent(agent) {
            self.down_at = Some(now.elapsed);
        } else if let (Some(why), Some(down_at)) = (&mut self.blocked_by, self.down_at)
            && now.elapsed < down_at + trial.window()
        {
            *why += "; it has only just started, so its image is slow to pull, or it exits";
        }
        (
            self.blocked_by.is_none(),
            std::mem::take(&mut self.due_calls),
        )
    }

    fn examine(&mut self, trial: &Trial, heartbeat: &Heartbeat, view: View) -> Result<(), String> {
        let (live, host, now) = (view.live, view.host, view.now);
        let since = *self.well_since.get_or_insert(now.elapsed);
        let between = trial.window() / 6;
        let pace = Pace::doubling(between, between);
        let claim = Claim::in_use(live, host).ok_or("the host has no whole identity")?;
        let keys = self.keys(&claim, pace, view)?;
        let access = node_access(live, &claim, keys).ok_or("the settings name no cluster")?;
        if self.vitals.due(between, pace) <= now.elapsed {
            self.due_calls.push(Call::ReadVitals(access.into()));
            self.awaits_vitals = true;
        }
        if let Some(vault) = &trial.proofs.vault {
            self.reach(vault, pace, now)?;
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
        if !heartbeat.errors.contains_key(Code::KubeletExits.name()) {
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
            .min(heartbeat.steady_for.unwrap_or_default());
        if well_for < trial.window() {
            return Err(format!(
                "the agent has not been well for {} s",
                trial.window().as_secs()
            ));
        }
        Ok(())
    }

    /// The node would otherwise find out only when its certificate is due.
    fn reach(&mut self, vault: &Vault, pace: Pace, now: Now) -> Result<(), String> {
        let health = self.vault.value.as_ref().map(|reply| {
            vault.read_health(
                &Reply {
                    date: None,
                    ..reply.clone()
                },
                now.wall,
            )
        });
        let why = match health {
            Some(Ok(())) => return Ok(()),
            Some(Err(error)) => Some(error.into()),
            None => self.vault.finding(),
        };
        if self.vault.due(pace.first, pace) <= now.elapsed {
            self.due_calls.push(Call::AskCa(vault.health().into()));
        }
        Err(why.map_or("its Vault has not answered".into(), |why| {
            format!("the node cannot reach its Vault: {}", why.problem())
        }))
    }

    /// Keys that prove that kubelet will get credentials from now on, and not only that it has some.
    fn keys(&mut self, claim: &Claim, pace: Pace, view: View) -> Result<Keys, String> {
        let View { host, now, .. } = view;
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
            self.due_calls
                .extend((session.due(pace.first, pace) <= now.elapsed).then_some(request));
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
            (Ok(Response::Ca(reply)), _) => self.vault.record(Ok(reply), now),
            (Err(error), _) if call.subject() == Subject::Ca => self.vault.record(Err(error), now),
            (Err(error), _) if awaits_vitals => self.vitals.record(Err(error), now),
            _ => {}
        }
    }
}
