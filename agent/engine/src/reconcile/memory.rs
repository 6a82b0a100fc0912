//! What one pass hands to the next.

use super::remote::Remote;
use crate::action::Action;
use crate::calls::{Response, Subject};
use crate::enrollment::Enroller;
use crate::store::Store;
use crate::store::budget::Budget;
use crate::store::record::Record;
use crate::timing::{Now, Retry};
use hybrid_core::aws_profile::Issued;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::cluster::Described;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::http::{CallError, Reply};
use hybrid_core::secret::{Secret, fingerprint};

use jiff::Timestamp;
use std::{collections::BTreeMap, net::IpAddr, time::Duration};

const AFTER_A_REFUSED_RESTART: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Memory {
    /// Whether the agent reports on its Node, and so needs keys of its own.
    pub reports: bool,
    /// `state.json` was lost, so an append that shows in its file counts as done.
    pub has_lost_state: bool,
    /// An update may yet be rolled back.
    pub is_on_trial: bool,

    /// The node's address, and since when the machine has not had it.
    pub(super) missing_address: Option<(IpAddr, Duration)>,
    /// `None` unless user-data enrolls.
    pub enroller: Option<Enroller>,
    /// How the last conversation with the CA ended.
    pub(super) renewal: Remote<()>,
    /// The static keys of the last commit, with their times.
    pub(super) committed_keys: Option<Issued>,
    pub(super) waits: BTreeMap<Awaited, Wait>,
    /// The last commit that restarted something, until a pass finds it in place.
    pub(super) unconfirmed_commit: Option<Settings>,
    /// The time of kubelet's files when their apply was last repeated.
    pub(super) repeated_render: Option<Timestamp>,
    /// The fingerprint of what was last written to each file, and to each setting under `aws`.
    written: BTreeMap<String, String>,
    /// Not stored, since a reboot rightly empties some of these files.
    rewrites: Budget,
    /// By the fingerprint of their requests.
    pub(super) sessions: BTreeMap<String, Session>,
    /// The cluster that `cluster` describes.
    pub cluster_subject: Option<Subject>,
    pub(super) cluster: Remote<Described>,
    pub(super) reachable: Remote<()>,
    pub(super) control_restart: Retry,
    pub(super) kubelet: KubeletHistory,
    /// On a clone, the kubelets that started while it had credentials.
    pub(super) kubelets_with_token: Option<Vec<String>>,
}

/// Something that passes wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    Apply(&'static str),
    RecognisableKubeletFiles,
    CommitToStay,
    ControlToStart,
    ControlToFetch,
    KubeletToStayUp,
    KubeletToLoseToken,
    FirstVerdictOnPair,
}

#[derive(Clone, Copy)]
pub struct Wait {
    pub since: Duration,
    pub retry: Retry,
}

#[derive(Default)]
pub struct Session {
    pub remote: Remote<Issued>,
    /// It stands until AWS grants a session: an outage in between proves nothing.
    pub refusal: Option<Finding>,
    /// The call under way only tries the pair. The keys at hand are fresh, and stay.
    pub keeps_keys: bool,
}

/// Kubelet's starts since its files were last rendered.
#[derive(Default)]
pub struct KubeletHistory {
    pub rendered_at: Option<Timestamp>,
    /// The process of the last pass, and when it was first seen.
    pub running: Option<(String, Duration)>,
    pub exits: u32,
    pub log: Remote<Secret>,
}

impl Session {
    fn record(&mut self, result: Result<Issued, CallError>, now: Now) {
        match &result {
            Ok(_) => self.refusal = None,
            Err(CallError::Refused(finding)) => self.refusal = Some(finding.clone()),
            Err(_) => {}
        }
        let kept = self.remote.value.clone().filter(|_| self.keeps_keys);
        self.remote
            .record(result.map(|new| kept.unwrap_or(new)), now);
    }
}

impl Memory {
    /// An answer on a subject that passes have since dropped is ignored.
    pub fn answered(
        &mut self,
        subject: &Subject,
        result: Result<Response, CallError>,
        store: &mut Store,
        now: Now,
    ) {
        let session = match subject {
            Subject::Session(request) => self.sessions.get_mut(request),
            _ => None,
        };
        let is_our_cluster = self.cluster_subject.as_ref() == Some(subject);
        match (result, session) {
            (Ok(Response::Session(issued)), Some(session)) => session.record(Ok(issued), now),
            (Err(error), Some(session)) => session.record(Err(error), now),
            (Ok(Response::Cluster(described)), _) if is_our_cluster => {
                self.cluster.record(Ok(described), now)
            }
            (Err(error), _) if is_our_cluster => self.cluster.record(Err(error), now),
            (Ok(Response::KubeletLog(log)), _) => self.kubelet.log.record(Ok(log), now),
            (Ok(Response::Ca(reply)), _) => self.ca_answered(Ok(reply), store, now),
            (Err(error), _) if *subject == Subject::Ca => self.ca_answered(Err(error), store, now),
            (result, _) if *subject == Subject::Reach => {
                self.reachable.record(result.map(drop), now)
            }
            _ => {}
        }
    }

    fn ca_answered(&mut self, reply: Result<Reply, CallError>, store: &mut Store, now: Now) {
        if let Some(enroller) = &mut self.enroller
            && let Some(end) = enroller.answered(reply, &mut store.enrollment, now.wall)
        {
            self.renewal.record(end, now);
        }
    }

    /// The back-off of each failed call starts anew, since a wrong clock may have been their cause.
    pub fn clock_was_set(&mut self) {
        self.cluster.hasten();
        self.renewal.hasten();
        for session in self.sessions.values_mut() {
            session.remote.hasten();
        }
    }

    pub fn succeeded(&mut self, action: &Action, record: &mut Record, now: Timestamp) {
        if let Some((target, content)) = rewrite_of(action) {
            if self.written.insert(target.clone(), content.clone()) == Some(content) {
                self.rewrites.spend(&target, now);
            } else {
                self.rewrites.open(&target);
            }
        } else if let Action::Commit(changes) = action {
            self.unconfirmed_commit = Some(changes.clone());

            for key in changes.keys() {
                if record.was_in_place || record.put_backs.is_open(key) {
                    record.put_backs.spend(key, now);
                } else {
                    record.put_backs.open(key);
                }
            }
        }
    }

    pub fn failed(&mut self, action: &Action, why: &Finding, store: &mut Store, now: Now) {
        // With no answer from the API, the commit or the restart may have happened.
        if why.is(Code::ApiUnreachable)
            && store.record.was_in_place
            && rewrite_of(action).is_none()
            && let Action::Commit(changes) = action
        {
            changes
                .keys()
                .for_each(|key| store.record.put_backs.spend(key, now.wall));
        }
        if *action == Action::RestartControl && !why.is(Code::ApiUnreachable) {
            store.state.control_restarted_at = None;
            self.reachable
                .record(Err(CallError::Unreachable(why.clone())), now);
            self.control_restart = Retry::after(AFTER_A_REFUSED_RESTART, now);
        }
    }

    /// If this action has been repeated too often: what it writes, and when it may be tried again.
    pub(super) fn over_budget(
        &self,
        action: &Action,
        now: Timestamp,
    ) -> Option<(String, Timestamp)> {
        let (target, content) = rewrite_of(action)?;
        let next = self.rewrites.next_try(&target, now)?;
        (self.written.get(&target) == Some(&content)).then_some((target, next))
    }
}

/// For a write that restarts nothing, its target and a fingerprint of its content. Only the same
/// content again is a put-back, so a rotation is never held up.
fn rewrite_of(action: &Action) -> Option<(String, String)> {
    match action {
        Action::Write(files) => {
            let contents = files
                .iter()
                .map(|(_, data)| fingerprint(data.content.expose()));
            Some((files.last()?.0.as_str().into(), contents.collect()))
        }
        Action::Commit(changes) if changes.keys().all(|key| key.starts_with("aws.")) => {
            let (key, value) = changes.iter().next()?;
            Some((format!("settings.{key}"), fingerprint(value.to_string())))
        }
        _ => None,
    }
}
