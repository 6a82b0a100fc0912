//! Carries out each kind of call that the engine asks for.

use crate::api::Api;
use crate::doctor;
use crate::host::Host;
use crate::net::Net;
use futures_util::future::OptionFuture;
use hybrid_core::http::CallError;
use hybrid_engine::calls::{Call, Response};
use hybrid_engine::os_update;
use std::path::PathBuf;

#[derive(Clone)]
pub struct Caller {
    pub api: Api,
    /// The name of this host container.
    pub container: String,
    /// The directory of `--host-root`.
    pub host_root: Option<PathBuf>,
}

impl Caller {
    pub fn make(
        mut self,
        call: Call,
        net: Net,
        host: &Host,
    ) -> impl Future<Output = Result<Response, CallError>> + use<> {
        let kubelet_log =
            OptionFuture::from((call == Call::ReadKubeletLog).then(|| host.kubelet_log()));
        async move {
            Ok(match &call {
                Call::CreateSession(request) => {
                    Response::Session(net.create_session(request).await?)
                }
                Call::DescribeCluster { name, region, keys } => {
                    Response::Cluster(net.describe_cluster(name, region, keys).await?)
                }
                Call::Reach(region, registries) => net.reach(region, registries).await?,
                Call::WatchNode(watch) => {
                    Response::Node(net.for_cluster(&watch.access).watch_node(watch).await?)
                }
                Call::PatchNode(patch) => {
                    Response::Node(net.for_cluster(&patch.access).patch_node(patch).await?)
                }
                Call::FetchOffer(access) => {
                    Response::Offer(net.for_cluster(access).fetch_offer(access).await?)
                }
                Call::ReadVitals(access) => {
                    Response::Vitals(net.for_cluster(access).read_vitals(access).await?)
                }
                Call::AskCa(request) => Response::Ca(net.ask_ca(request).await?),
                Call::Rehearse(rehearsal) => {
                    net.rehearse(rehearsal).await.map(|()| Response::Reached)?
                }
                Call::Os(call) => Response::Os(
                    os_update::carry_out(&mut self.api, *call)
                        .await
                        .map_err(CallError::Unreachable)?,
                ),
                Call::Diagnose => Response::Diagnosis(
                    doctor::run_apart(&self.container, self.host_root.as_deref()).await,
                ),
                Call::ReadKubeletLog => Response::KubeletLog(kubelet_log.await.unwrap_or_default()),
            })
        }
    }
}
