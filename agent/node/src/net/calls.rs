//! Carries out each kind of call that the core asks for.

use super::{Net, address, get};
use futures_util::future::select_ok;
use hybrid_core::aws::{Reply, Service};
use hybrid_core::http::CallError;
use hybrid_engine::calls::replies;
use hybrid_engine::calls::{Call, Response};

impl Net {
    pub async fn make(self, call: &Call) -> Result<Response, CallError> {
        match call {
            Call::CreateSession(request) => {
                self.create_session(request).await.map(Response::Session)
            }
            Call::DescribeCluster { name, region, keys } => self
                .describe_cluster(name, region, keys)
                .await
                .map(Response::Cluster),
            Call::Reach { region, registries } => self.reach(region, registries).await,
            Call::WatchNode(watch) => self
                .for_cluster(&watch.access)
                .watch_node(watch)
                .await
                .map(Response::Node),
            Call::PatchNode(patch) => self
                .for_cluster(&patch.access)
                .patch_node(patch)
                .await
                .map(Response::Node),
            Call::FetchOffer(access) => self
                .for_cluster(access)
                .fetch_offer(access)
                .await
                .map(Response::Offer),
            Call::ReadVitals(access) => self
                .for_cluster(access)
                .read_vitals(access)
                .await
                .map(Response::Vitals),
            Call::AskCa(exchange) => self.ask_ca(exchange).await.map(Response::Ca),
            Call::Rehearse(rehearsal) => self.rehearse(rehearsal).await.map(|()| Response::Reached),
        }
    }

    async fn reach(&self, region: &str, registries: &[String]) -> Result<Response, CallError> {
        let ask = async |url: String, judge: fn(&str, &Reply) -> Result<(), CallError>| {
            judge(&address(&url), &self.send(&get(url.clone())).await?)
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
