//! Carries out each kind of call that the engine asks for.

use super::{Net, address};
use futures_util::future::select_ok;
use hybrid_core::aws::Service;
use hybrid_core::http::{CallError, Reply, Request};
use hybrid_engine::calls::{Call, Response, replies};
use hybrid_engine::os_update::{self, UpdateApi};

impl Net {
    pub async fn make(self, call: &Call, mut api: impl UpdateApi) -> Result<Response, CallError> {
        Ok(match call {
            Call::CreateSession(request) => Response::Session(self.create_session(request).await?),
            Call::DescribeCluster { name, region, keys } => {
                Response::Cluster(self.describe_cluster(name, region, keys).await?)
            }
            Call::Reach(region, registries) => self.reach(region, registries).await?,
            Call::WatchNode(watch) => {
                Response::Node(self.for_cluster(&watch.access).watch_node(watch).await?)
            }
            Call::PatchNode(patch) => {
                Response::Node(self.for_cluster(&patch.access).patch_node(patch).await?)
            }
            Call::FetchOffer(access) => {
                Response::Offer(self.for_cluster(access).fetch_offer(access).await?)
            }
            Call::ReadVitals(access) => {
                Response::Vitals(self.for_cluster(access).read_vitals(access).await?)
            }
            Call::Os(call) => Response::Os(
                os_update::carry_out(&mut api, *call)
                    .await
                    .map_err(CallError::Unreachable)?,
            ),
            Call::AskCa(request) => Response::Ca(self.ask_ca(request).await?),
            Call::Rehearse(rehearsal) => {
                self.rehearse(rehearsal).await.map(|()| Response::Reached)?
            }
        })
    }

    async fn reach(&self, region: &str, registries: &[String]) -> Result<Response, CallError> {
        let ask = async |url: String, judge: fn(&str, &Reply) -> Result<(), CallError>| {
            judge(
                &address(&url),
                &self.send(&Request::get(url.clone())).await?,
            )
        };
        let each = registries
            .iter()
            .map(|url| Box::pin(ask(url.clone(), replies::registry_answers)));
        let any_registry = select_ok(Vec::from_iter(each));
        let ssm = ask(
            self.endpoint(Service::Ssm, region, None),
            replies::ssm_answers,
        );
        tokio::try_join!(ssm, any_registry).map(|_| Response::Reached)
    }
}
