//! Requests to the node's CA.

use super::{Net, address};
use hybrid_core::finding::Code;
use hybrid_core::http::{CallError, Reply, Request};

impl Net {
    pub async fn ask_ca(&self, request: &Request) -> Result<Reply, CallError> {
        let mut net = request
            .authorities
            .as_ref()
            .map_or_else(|| self.clone(), |authorities| self.trusting(authorities));

        // So that a server which takes no connection is known not to have seen a token.
        net.connect_deadline = Some(self.deadline.mul_f64(0.6));

        net.attempt(request).await.map_err(|failure| {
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
