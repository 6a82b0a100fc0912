//! The requests about the machine's own Node, its Lease and its update.

use super::{LARGEST_REPLY, Net, date_of, obstacle};
use crate::timer;
use hybrid_core::http::{CallError, JSON, Request};
use hybrid_core::protocol::offer::UPDATE_KEY;
use hybrid_core::secret::Secret;
use hybrid_core::text;
use hybrid_engine::calls::obstacle::Obstacle;
use hybrid_engine::calls::replies::{cluster_failure, time_to_sign_with};
use hybrid_engine::kubernetes::{
    Access, NodeView, ONLY_METADATA, Patch, Vitals, Watch, WatchEvent,
};
use jiff::Timestamp;
use serde_json::Value;
use std::time::Duration;
use tokio::time::timeout;

impl Net {
    /// A watch lasts for minutes, and should not keep the host's CA bundle in memory meanwhile.
    pub fn for_cluster(self, access: &Access) -> Self {
        self.trusting(&access.authority)
    }

    fn as_the_node(
        &self,
        access: &Access,
        request: &Request,
        at: Timestamp,
    ) -> Result<Request, CallError> {
        let token = self
            .cluster_token(&access.cluster, &access.region, &access.keys, at)
            .map_err(CallError::Garbled)?;
        Ok(request
            .clone()
            .header("authorization", &format!("Bearer {}", token.expose()))
            .header(
                "user-agent",
                concat!("hybrid-agent/", env!("CARGO_PKG_VERSION")),
            ))
    }

    pub async fn watch_node(&self, watch: &Watch) -> Result<Option<NodeView>, CallError> {
        let request = Request::get(watch.url()).header("accept", ONLY_METADATA);
        let broken = |error| self.unreachable(&request.url, &obstacle(&error));
        let silent = || self.unreachable(&request.url, &self.silence());
        let open = async |at| {
            let signed = self.as_the_node(&watch.access, &request, at)?;
            timeout(self.deadline, self.open(&signed))
                .await
                .map_err(|_| silent())?
                .map_err(broken)
        };
        let mut response = open(Timestamp::now()).await?;
        if let Some(at) = time_to_sign_with(
            response.status().as_u16(),
            date_of(&response),
            Timestamp::now(),
        ) {
            response = open(at).await?;
        }
        let failure = cluster_failure(response.status().as_u16());
        if !response.status().is_success() {
            return Err(failure);
        }
        let read = async {
            let (mut seen, mut line) = (None, Vec::new());
            while let Some(chunk) = response.chunk().await.map_err(broken)? {
                for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                    line.extend(piece);
                    if line.ends_with(b"\n") || line.len() > LARGEST_REPLY {
                        match watch.take(&std::mem::take(&mut line), &mut seen) {
                            WatchEvent::Unchanged => {}
                            WatchEvent::Changed => return Ok(seen),
                            WatchEvent::Failed => return Err(failure),
                        }
                    }
                }
            }
            if line.is_empty() {
                Ok(seen)
            } else {
                Err(failure)
            }
        };
        let patience = Duration::from_secs(watch.seconds) + self.deadline;
        timer::within(patience, read)
            .await
            .map_err(|error| self.unreachable(&request.url, &Obstacle::Other(error.to_string())))?
            .ok_or_else(silent)?
    }

    /// One try: the engine spreads the next ones out. Gives the status and the object.
    async fn ask(&self, access: &Access, request: Request) -> Result<(u16, Value), CallError> {
        let send = async |at| {
            let signed = self.as_the_node(access, &request, at)?;
            self.exchange(&signed)
                .await
                .map_err(|why| self.unreachable(&request.url, &why))
        };
        let mut reply = send(Timestamp::now()).await?;
        if let Some(at) = time_to_sign_with(reply.status, reply.date, Timestamp::now()) {
            reply = send(at).await?;
        }
        Ok((reply.status, reply.json()))
    }

    pub async fn fetch_offer(&self, access: &Access) -> Result<Option<Secret<Vec<u8>>>, CallError> {
        match self.ask(access, Request::get(access.offer_url())).await? {
            (200, secret) => Ok(secret["data"][UPDATE_KEY]
                .as_str()
                .and_then(text::from_strict_base64)
                .map(Secret::new)),
            (403 | 404, _) => Ok(None),
            (status, _) => Err(cluster_failure(status)),
        }
    }

    pub async fn read_vitals(&self, access: &Access) -> Result<Vitals, CallError> {
        let node = self.ask(access, Request::get(access.node_url())).await?;
        match (
            node,
            self.ask(access, Request::get(access.lease_url())).await?,
        ) {
            ((200 | 404, node), (200 | 404, lease)) => Ok(Vitals::read(&node, &lease)),
            ((200 | 404, _), (status, _)) | ((status, _), _) => Err(cluster_failure(status)),
        }
    }

    pub async fn patch_node(&self, patch: &Patch) -> Result<Option<NodeView>, CallError> {
        let request = Request {
            method: "PATCH",
            ..Request::post(patch.url(), Patch::CONTENT_TYPE, &patch.body)
        };
        let node = match self
            .ask(&patch.access, request.header("accept", ONLY_METADATA))
            .await?
        {
            (404, _) => return Ok(None),
            (200, node) => NodeView::read(&node).ok_or_else(|| cluster_failure(200))?,
            (status, _) => return Err(cluster_failure(status)),
        };
        for event in patch.event.iter().chain(&patch.update_event) {
            // The Node has the report. An Event only repeats it, so a lost one is not sent again.
            let _ = self
                .ask(&patch.access, Request::post(patch.event_url(), JSON, event))
                .await;
        }
        Ok(Some(node))
    }
}
