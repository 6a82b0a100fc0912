//! Requests to the node's CA.

use super::{Net, address};
use hybrid_core::aws::{Reply, Request};
use hybrid_core::finding::Code;
use hybrid_core::http::{CallError, Exchange};

impl Net {
    pub async fn ask_ca(&self, exchange: &Exchange) -> Result<Reply, CallError> {
        let mut net = exchange
            .authorities
            .as_ref()
            .map_or_else(|| self.clone(), |its| self.trusting(its));
        net.identity = exchange.identity.clone();
        // So that a server which takes no connection is known not to have seen a token.
        net.connect_deadline = Some(self.deadline.mul_f64(0.6));
        let request = Request {
            method: if exchange.body.is_some() {
                "POST"
            } else {
                "GET"
            },
            url: exchange.url.clone(),
            headers: exchange.headers.clone(),
            body: exchange.body.clone().unwrap_or_default().into(),
        };
        net.attempt(&request).await.map_err(|failure| {
            if failure.is_unsent {
                return net.unreachable(&request.url, &failure.obstacle);
            }
            let cause = format!(
                "it took a request and gave no whole answer ({})",
                failure.obstacle
            );
            CallError::Garbled(Code::Unreachable.at(
                address(&request.url),
                cause,
                "read its log, and check any load balancer on the way",
            ))
        })
    }
}
