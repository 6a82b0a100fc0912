//! The API server's time. Reports and offers are dated by it, and the clock of a desk may be far off.

use jiff::Timestamp;

use kube::Client;
use std::time::Instant;

#[derive(Clone, Copy)]
pub struct Clock(Timestamp, Instant);

impl Clock {
    /// Any answer has the date. With none, this machine's clock serves.
    pub async fn read(client: &Client) -> Self {
        let ask = async {
            let response = client
                .send(
                    http::Request::get("/version")
                        .body(Vec::new().into())
                        .ok()?,
                )
                .await
                .ok()?;
            hybrid_core::http::date(response.headers().get("date")?.as_bytes())
        };
        Self(ask.await.unwrap_or_else(Timestamp::now), Instant::now())
    }

    pub fn now(self) -> Timestamp {
        self.at(Instant::now())
    }

    pub fn at(self, moment: Instant) -> Timestamp {
        self.0
            .checked_add(moment.saturating_duration_since(self.1))
            .unwrap_or(self.0)
    }
}
