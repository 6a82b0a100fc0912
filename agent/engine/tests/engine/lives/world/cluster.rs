//! What the cluster makes of the agent's reports, and the promises that they keep.

use super::aws::DEADLINE;
use super::{Event, World};
use crate::fake_host::finding;
use crate::fake_node::FakeNode;
use crate::lives::{MINUTE, SECOND};
use hybrid_core::finding::Code;
use hybrid_core::http::CallError;
use hybrid_core::protocol::status::Status;
use hybrid_core::secret::Secret;
use hybrid_engine::calls::replies::cluster_failure;
use hybrid_engine::calls::{Call, Response};
use hybrid_engine::kubernetes::{Access, Vitals};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Down,
    Silent,
    Refuses(u16),
}

impl World {
    pub fn cluster_trouble(&self) -> Option<Trouble> {
        let (trouble, until) = self.faults.cluster_trouble;
        let is_cut_off = self.now < self.faults.network_down_until;
        (self.now < until)
            .then_some(trouble)
            .or(is_cut_off.then_some(Trouble::Down))
    }

    fn node_of(&mut self, access: &Access) -> &mut FakeNode {
        self.nodes
            .entry((access.server.clone(), access.node.clone()))
            .or_default()
    }

    pub fn start_node_call(&mut self, call: Call) {
        let usual = self.rng.u64(1..=self.faults.call_delay);
        let delay = match (self.cluster_trouble(), &call) {
            (Some(Trouble::Silent), _) => DEADLINE,
            (None, Call::WatchNode(watch))
                if self.node_of(&watch.access).watch(watch, false).is_none() =>
            {
                watch.seconds * SECOND + usual
            }
            _ => usual,
        };
        self.after(delay, Event::Answer(call, false));
    }

    /// For when a Node has changed, or the cluster has gone.
    pub fn end_watches(&mut self) {
        for (at, event) in &mut self.events {
            if matches!(event, Event::Answer(Call::WatchNode(_), _)) {
                *at = self.now + 1;
            }
        }
    }

    pub fn answer_as_cluster(
        &mut self,
        call: &Call,
        access: &Access,
    ) -> Result<Response, CallError> {
        let session = self.sessions.get(access.keys.id.expose());
        let is_the_node =
            session.is_some_and(|(name, end)| *name == access.node && *end > self.now);
        match (self.cluster_trouble(), call) {
            (Some(Trouble::Refuses(status)), _) => Err(cluster_failure(status)),
            (Some(_), _) => Err(CallError::Unreachable(finding(Code::ReportFailed))),
            _ if !self.site.is_trusted(&access.cluster, &access.authority) => {
                Err(CallError::Unreachable(finding(Code::ReportFailed)))
            }
            _ if !is_the_node || !self.aws_answers() => Err(cluster_failure(401)),
            (None, Call::PatchNode(patch)) => {
                self.assert_no_secret(&(&patch.body, &patch.event));
                Ok(self.node_of(access).patch(patch))
            }
            (None, Call::WatchNode(watch)) => Ok(self.node_of(access).watch(watch, true).unwrap()),
            (None, Call::FetchOffer(_)) => Ok(Response::Offer(
                self.updates.secret.clone().map(Secret::new),
            )),
            (None, Call::ReadVitals(_)) => {
                let works = self
                    .kubelet
                    .as_ref()
                    .is_some_and(|kubelet| !kubelet.will_exit)
                    && self.authenticate().is_some();
                self.lease_renewed_at = if works {
                    self.now / (10 * SECOND)
                } else {
                    self.lease_renewed_at
                };
                // A Node stays Ready for a while after its kubelet has gone.
                let node = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
                Ok(Response::Vitals(Vitals::read(
                    &node,
                    &json!({"spec": {"renewTime": self.lease_renewed_at.to_string()}}),
                )))
            }
            _ => unreachable!(),
        }
    }

    /// For a node that has been left alone for some time.
    pub fn assert_reported(&mut self, key: &(String, String), status: &Status) {
        if self.cluster_trouble().is_some() {
            return;
        }
        let (report, patches) = (self.nodes[key].report(), self.nodes[key].patches);
        let at: Timestamp = report["at"].as_str().expect("a report").parse().unwrap();
        assert!(
            self.wall().duration_since(at) < SignedDuration::from_secs(305),
            "{report}"
        );
        assert_eq!(report["state"], status.state.to_string());
        assert_eq!(
            self.nodes[key].label("os.bottlerocket.aws/version"),
            Some(&*self.os.version_id)
        );
        self.run_for(4 * MINUTE);
        let now = &self.nodes[key];
        assert!(
            now.patches <= patches + 1 || now.report()["warnings"] != report["warnings"],
            "an idle agent keeps writing"
        );
    }
}
