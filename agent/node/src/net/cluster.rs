//! The requests about the machine's own Node, its Lease and its update.

use super::{LARGEST_REPLY, Net, obstacle, read_body};
use crate::timer;
use hybrid_core::aws::Request;
use hybrid_core::http::CallError;
use hybrid_core::protocol::offer::UPDATE_KEY;
use hybrid_core::secret::Secret;
use hybrid_core::text;
use hybrid_engine::calls::obstacle::Obstacle;
use hybrid_engine::calls::replies::cluster_failure;
use hybrid_engine::kubernetes::{Access, NodeView, ONLY_METADATA, Patch, Verdict, Vitals, Watch};
use serde_json::Value;
use std::time::Duration;
use tokio::time::timeout;

/// A Secret holds at most 1 MiB, which comes as base64.
const LARGEST_OBJECT: usize = 2 << 20;

impl Net {
    /// A watch lasts for minutes, and should not keep the host's CA bundle in memory meanwhile.
    pub(super) fn for_cluster(self, access: &Access) -> Self {
        self.trusting(&access.authority)
    }

    fn request(
        &self,
        access: &Access,
        method: &'static str,
        url: String,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Request, CallError> {
        let token = self
            .cluster_token(&access.cluster, &access.region, &access.keys)
            .map_err(CallError::Garbled)?;
        let headers = [
            ("authorization", format!("Bearer {}", token.expose())),
            ("accept", ONLY_METADATA.into()),
            ("content-type", content_type.into()),
            (
                "user-agent",
                concat!("hybrid-agent/", env!("CARGO_PKG_VERSION")).into(),
            ),
        ];
        let headers = Secret::new(headers.map(|(name, value)| (name.into(), value)).into());
        Ok(Request {
            method,
            url,
            headers,
            body,
        })
    }

    pub(super) async fn watch_node(&self, watch: &Watch) -> Result<Option<NodeView>, CallError> {
        let request = self.request(
            &watch.access,
            "GET",
            watch.url(),
            "application/json",
            Vec::new(),
        )?;
        let broken = |error| self.unreachable(&request.url, &obstacle(&error));
        let silent = || self.unreachable(&request.url, &self.silence());
        let mut response = timeout(self.deadline, self.open(&request))
            .await
            .map_err(|_| silent())?
            .map_err(broken)?;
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
                            Verdict::Unchanged => {}
                            Verdict::Changed => return Ok(seen),
                            Verdict::Failed => return Err(failure),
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

    /// One try: the core spreads the next ones out.
    async fn write(&self, request: Request) -> Result<hybrid_core::aws::Reply, CallError> {
        self.exchange(&request)
            .await
            .map_err(|why| self.unreachable(&request.url, &why))
    }

    /// The status, and the whole object.
    async fn read(&self, access: &Access, url: String) -> Result<(u16, Value), CallError> {
        let mut request = self.request(access, "GET", url, "application/json", Vec::new())?;
        let mut headers = request.headers.into_exposed();
        headers.retain(|(name, _)| name != "accept");
        request.headers = Secret::new(headers);
        let read = async {
            let response = self.open(&request).await?;
            let status = response.status().as_u16();
            let body = read_body(response, LARGEST_OBJECT)
                .await?
                .unwrap_or_default();
            Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
        };
        let result = timeout(self.deadline, read)
            .await
            .map_err(|_| self.silence());
        let result = result.and_then(|read| read.map_err(|error| obstacle(&error)));
        result.map_err(|why| self.unreachable(&request.url, &why))
    }

    pub(super) async fn fetch_offer(
        &self,
        access: &Access,
    ) -> Result<Option<Secret<Vec<u8>>>, CallError> {
        match self.read(access, access.offer_url()).await? {
            (200, secret) => Ok(secret["data"][UPDATE_KEY]
                .as_str()
                .and_then(text::from_strict_base64)
                .map(Secret::new)),
            (403 | 404, _) => Ok(None),
            (status, _) => Err(cluster_failure(status)),
        }
    }

    pub(super) async fn read_vitals(&self, access: &Access) -> Result<Vitals, CallError> {
        let node = self.read(access, access.node_url()).await?;
        match (node, self.read(access, access.lease_url()).await?) {
            ((200 | 404, node), (200 | 404, lease)) => Ok(Vitals::read(&node, &lease)),
            ((200 | 404, _), (status, _)) | ((status, _), _) => Err(cluster_failure(status)),
        }
    }

    pub(super) async fn patch_node(&self, patch: &Patch) -> Result<Option<NodeView>, CallError> {
        let (access, body) = (&patch.access, patch.body.to_string().into());
        let reply = self
            .write(self.request(access, "PATCH", patch.url(), Patch::CONTENT_TYPE, body)?)
            .await?;
        let node = match reply.status {
            404 => return Ok(None),
            200 => NodeView::read(&reply.json()).ok_or_else(|| cluster_failure(200))?,
            status => return Err(cluster_failure(status)),
        };
        for event in patch.event.iter().chain(&patch.update_event) {
            // The Node has the report. An Event only repeats it, so a lost one is not sent again.
            let _ = self
                .write(self.request(
                    access,
                    "POST",
                    patch.event_url(),
                    "application/json",
                    event.to_string().into(),
                )?)
                .await;
        }
        Ok(Some(node))
    }
}
