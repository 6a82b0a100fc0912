//! Whether the control container could start again, and then fetch credentials.

use super::{Net, address};
use futures_util::future::select_ok;
use hybrid_core::aws::Service;
use hybrid_core::http::{CallError, Reply, Request};
use hybrid_engine::calls::{Response, replies};

impl Net {
    pub async fn reach(&self, region: &str, registries: &[String]) -> Result<Response, CallError> {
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
