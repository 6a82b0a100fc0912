//! When to watch the Node, and when to write to it. Nothing here can fail a pass or delay one.

use super::clones::{Clones, Standing};
use super::node_patch::{self, Labels, STATE_LABEL};
use super::throttle::Throttle;
use crate::calls::{Call, Response};
use crate::health::Health;
use crate::kubernetes::{Access, NodeView, Watch};
use crate::reconcile::OwnNode;
use crate::store::record::Record;
use crate::timing::Now;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::http::CallError;
use hybrid_core::protocol::diagnosis::{ANSWER_ANNOTATION, Diagnosis, QUESTION_ANNOTATION};
use hybrid_core::protocol::report::{OsReport, Report, SETTINGS_ANNOTATION, UpdateReport};
use hybrid_core::secret::fingerprint;
use serde_json::Value;
use std::time::Duration;

/// Jitter adds up to a ninth, which makes five minutes.
const HEARTBEAT: Duration = Duration::from_secs(270);
const BETWEEN_REPAIRS: Duration = Duration::from_mins(1);
/// Silence is counted when a watch ends, so one must end before any proxy takes it for idle.
const WATCH_WHILE_IN_DOUBT: Duration = Duration::from_secs(25);
/// A cluster is often out of reach for a while after a boot.
const QUIET_FAILURE: Duration = Duration::from_mins(10);

struct Written {
    uid: String,
    report: Report,
    /// Its fingerprint.
    outline: Option<String>,
    heartbeat_at: Duration,
}

/// The Node, as far as an update depends on it.
pub struct SeenNode {
    pub access: Access,
    pub uid: String,
    pub offer: Option<String>,
    /// Its report says that the node is about to reboot for that offer.
    pub shows_reboot: bool,
    /// An operator is waiting for a diagnosis.
    pub is_asked: bool,
}

#[derive(Default)]
pub struct Reporter {
    pub clones: Clones,
    /// The last verdict that was published.
    pub health: Option<Health>,
    pub update: Option<UpdateReport>,
    pub os: Option<OsReport>,
    /// The answer to an operator, which is sent once.
    diagnosis: Option<String>,
    /// What the settings' annotation is to hold, or that there is to be none. `None` leaves it as it is.
    pub outline: Option<Option<String>>,
    own: Option<OwnNode>,
    /// `None` while there is no Node, or it cannot be read.
    node: Option<NodeView>,
    /// The last annotation seen, which outlasts a failed watch.
    heard: Option<String>,
    watching_since: Option<Duration>,
    writing: Option<Written>,
    /// A watch has ended since the patch under way was sent.
    saw_while_writing: bool,
    written: Option<Written>,
    repair_at: Duration,
    watches: Throttle,
    writes: Throttle,
    /// Since when calls have failed, until the console has been told.
    failing: Option<(Duration, Option<Finding>)>,
    /// When to look again, if no call ends first.
    pub wake_at: Duration,
}

impl Reporter {
    pub fn new(clones: Clones) -> Self {
        Self {
            clones,
            watches: Throttle::new(Duration::from_secs(5), 20),
            writes: Throttle::new(Duration::from_mins(1), 10),
            wake_at: Duration::MAX,
            ..Self::default()
        }
    }

    /// Takes what a pass has found. The keys serve until they expire, even if later passes find none.
    pub fn follow(&mut self, own: OwnNode) {
        if !self.is_for(&own.access) {
            (self.node, self.watching_since) = (None, None);
        }
        self.own = Some(own);
    }

    fn is_for(&self, access: &Access) -> bool {
        self.own
            .as_ref()
            .is_some_and(|own| own.access.node_url() == access.node_url())
    }

    /// `None` while the Node cannot be read, and on a clone.
    pub fn seen_node(&self, record: &Record, now: Now) -> Option<SeenNode> {
        let own = self
            .own
            .as_ref()
            .filter(|own| own.keys_expire_at > now.wall)?;
        let node = self
            .node
            .as_ref()
            .filter(|_| self.clones.standing(record, &own.access.node) != Standing::Clone)?;
        Some(SeenNode {
            access: own.access.clone(),
            uid: node.uid.clone(),
            offer: node.offer.clone(),
            is_asked: node.is_asked && self.diagnosis.is_none() && self.writing.is_none(),
            shows_reboot: node.offer.as_ref().is_some_and(|offer| {
                node.read_report()
                    .and_then(|report| report.update)
                    .is_some_and(|update| update.reboots && update.offer == *offer)
            }),
        })
    }

    /// The calls that are due.
    pub fn calls(&mut self, record: &mut Record, now: Now) -> Vec<Call> {
        self.wake_at = Duration::MAX;
        let Some(own) = self.own.clone().filter(|own| own.keys_expire_at > now.wall) else {
            return Vec::new();
        };
        let standing = self.clones.standing(record, &own.access.node);
        let write = self.write(&own, standing, record, now);
        write
            .into_iter()
            .chain(self.watch(own, standing, now))
            .collect()
    }

    fn is_due(&mut self, at: Duration, now: Now) -> bool {
        if at > now.elapsed {
            self.wake_at = self.wake_at.min(at);
        }
        at <= now.elapsed
    }

    /// A watch ends when the next heartbeat is due, so an idle agent needs no timer for that.
    fn watch(&mut self, own: OwnNode, standing: Standing, now: Now) -> Option<Call> {
        if self.watching_since.is_some()
            || self.writing.is_some()
            || !self.is_due(self.watches.next(), now)
        {
            return None;
        }
        let heartbeat = self
            .written
            .as_ref()
            .and_then(|written| written.heartbeat_at.checked_sub(now.elapsed));
        let time = match standing {
            Standing::Owner => heartbeat.unwrap_or(HEARTBEAT),
            Standing::InDoubt | Standing::Clone => WATCH_WHILE_IN_DOUBT,
        };
        self.watches.spend(now);
        self.watching_since = Some(now.elapsed);
        Some(Call::WatchNode(Box::new(Watch {
            access: own.access,
            seconds: time.as_secs() + 1,
            known: self.node.clone(),
        })))
    }

    fn write(
        &mut self,
        own: &OwnNode,
        standing: Standing,
        record: &mut Record,
        now: Now,
    ) -> Option<Call> {
        if standing == Standing::Clone || self.writing.is_some() {
            return None;
        }
        let (node, health) = self.node.clone().zip(self.health.clone())?;
        self.wake_at = self
            .clones
            .echo_due()
            .filter(|due| *due > now.elapsed)
            .unwrap_or(Duration::MAX);
        let report = self.report(&health, standing, now)?;
        let outline = self
            .outline
            .as_ref()
            .map_or(node.outline.clone(), |text| text.as_ref().map(fingerprint));
        let labels = labels(own, &node, &health, record);
        let written = self
            .written
            .as_ref()
            .filter(|written| written.uid == node.uid);
        let is_routine = self.diagnosis.is_some()
            || written.is_none_or(|written| {
                report.is_news_after(&written.report)
                    || written.outline != outline
                    || written.heartbeat_at <= now.elapsed
            });
        let is_undone =
            written.is_some_and(|written| self.is_undone(&node, &labels, written, standing));
        // An operator is waiting for this, and each offer brings only a few.
        let turn = if self.diagnosis.is_some()
            || written.is_some_and(|written| written.report.update != report.update)
        {
            self.writes.retry.due
        } else {
            self.writes.next()
        };
        let due = if is_routine {
            Duration::ZERO
        } else {
            is_undone.then_some(self.repair_at)?
        };
        if !self.is_due(due.max(turn), now) {
            return None;
        }
        if !is_routine {
            self.repair_at = now.elapsed + BETWEEN_REPAIRS;
        }
        self.writes.spend(now);
        let mut patch = node_patch::make(own, &node, &labels, &report, &health);
        self.annotate(
            &mut patch.body["metadata"]["annotations"],
            outline != node.outline,
        );
        self.writing = Some(Written {
            uid: node.uid,
            report,
            outline,
            heartbeat_at: now.elapsed + HEARTBEAT.mul_f64(1.0 + now.jitter / 9.0),
        });
        Some(Call::PatchNode(Box::new(patch)))
    }

    fn report(&mut self, health: &Health, standing: Standing, now: Now) -> Option<Report> {
        let mut report = Report::new(health.status(), now.wall.round(jiff::Unit::Second).ok()?);
        (report.update, report.os) = (self.update.clone(), self.os);
        report.certificate_starts_at = health.certificate_starts_at;
        self.clones.complete(&mut report, standing, now);
        Some(report)
    }

    /// Sends it only if an operator is waiting for one.
    pub fn answer(&mut self, diagnosis: Diagnosis) {
        let is_asked = self.node.as_ref().is_some_and(|node| node.is_asked);
        self.diagnosis = is_asked.then(|| diagnosis.text());
    }

    /// Adds what is too large to go with every report.
    fn annotate(&mut self, annotations: &mut Value, has_new_outline: bool) {
        if has_new_outline {
            annotations[SETTINGS_ANNOTATION] = self.outline.clone().flatten().into();
        }
        if let Some(diagnosis) = self.diagnosis.take() {
            annotations[ANSWER_ANNOTATION] = diagnosis.into();
            annotations[QUESTION_ANNOTATION] = Value::Null;
        }
    }

    /// An owner leaves another machine's report alone, or two owners would never stop writing.
    fn is_undone(
        &self,
        node: &NodeView,
        labels: &Labels,
        ours: &Written,
        standing: Standing,
    ) -> bool {
        let theirs = node.read_report();
        if standing == Standing::Owner
            && theirs
                .as_ref()
                .is_some_and(|report| self.clones.other_machine(report).is_some())
        {
            return false;
        }
        theirs.as_ref() != Some(&ours.report)
            || node.outline != ours.outline
            || labels
                .iter()
                .any(|(key, value)| node.labels.get(key) != value.as_ref())
    }

    pub fn answered(
        &mut self,
        call: &Call,
        result: Result<Response, CallError>,
        record: &mut Record,
        now: Now,
    ) {
        let (access, since, writing) = match call {
            Call::WatchNode(watch) => (&watch.access, self.watching_since, None),
            Call::PatchNode(patch) => (&patch.access, None, self.writing.take()),
            _ => return,
        };
        if !self.is_for(access) {
            return;
        }
        let is_watch = writing.is_none();
        self.watching_since.take_if(|_| is_watch);
        let throttle = if is_watch {
            &mut self.watches
        } else {
            &mut self.writes
        };
        throttle.note(result.is_ok(), now);
        let node = match result {
            Ok(Response::Node(node)) => node,
            Ok(_) => return,
            Err(error) => {
                self.node.take_if(|_| is_watch);
                return self.note_failure(error.into(), now);
            }
        };
        if writing.is_some() && node.is_some() {
            (self.written, self.failing) = (writing, None);
        }
        if let Some(since) = since.filter(|_| node.is_some()) {
            let standing = self.clones.standing(record, &access.node);
            self.clones
                .count_silence(now.elapsed - since, standing, record);
        }
        // A patch's answer outranks what was known before it, even after a restore has set versions back.
        let was_overtaken = std::mem::replace(
            &mut self.saw_while_writing,
            is_watch && self.writing.is_some(),
        );
        let is_stale = (is_watch || was_overtaken)
            && node
                .as_ref()
                .zip(self.node.as_ref())
                .is_some_and(|(new, known)| new.is_older_than(known));
        if !is_stale {
            self.see(node, &access.node, record, now);
        }
    }

    fn see(&mut self, node: Option<NodeView>, name: &str, record: &mut Record, now: Now) {
        if let Some(node) = node.as_ref().filter(|node| node.report != self.heard) {
            self.heard = node.report.clone();
            if let Some(report) = node.read_report() {
                let replaces_ours = self
                    .written
                    .as_ref()
                    .is_some_and(|written| written.uid == node.uid);
                self.clones.hear(
                    &report,
                    replaces_ours,
                    self.clones.standing(record, name),
                    record,
                    now,
                );
            }
        }
        self.clones.echo_if_due(now);
        self.node = node;
    }

    fn note_failure(&mut self, why: Finding, now: Now) {
        if let (_, Some(untold)) = self.failing.get_or_insert((now.elapsed, Some(why.clone()))) {
            *untold = why;
        }
    }

    /// Given once, for the console, when calls have been failing for some time.
    pub fn lasting_failure(&mut self, now: Now) -> Option<Finding> {
        let is_failing = self.watches.is_failing() || self.writes.is_failing();
        self.failing.take_if(|_| !is_failing);
        let (_, untold) = self
            .failing
            .as_mut()
            .filter(|(since, _)| now.elapsed >= *since + QUIET_FAILURE)?;
        let why = untold.take()?;
        let cause = format!(
            "the agent cannot report on its Node, so `hybridctl status` will call it silent: {}",
            why.cause
        );
        Some(Code::ReportFailed.at(why.place, cause, why.remedy))
    }
}

/// A dropped label is taken off each Node once. If it comes back after that, it is someone else's.
fn labels(own: &OwnNode, node: &NodeView, health: &Health, record: &mut Record) -> Labels {
    let mut labels = Labels::new();
    for (key, cleared) in &mut record.dropped_labels {
        if !node.labels.contains_key(key) {
            *cleared = Some(node.uid.clone());
        } else if cleared.as_ref() != Some(&node.uid) {
            labels.insert(key.clone(), None);
        }
    }
    labels.extend(
        own.labels
            .iter()
            .map(|(key, value)| (key.clone(), Some(value.clone()))),
    );
    labels.insert(STATE_LABEL.into(), Some(health.state.to_string()));
    labels
}
