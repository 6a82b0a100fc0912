//! How far the way to an endpoint goes.

use super::{Net, address, get};
use hybrid_core::doctor::{Probe, Stage};
use jiff::{SignedDuration, Timestamp};
use std::io;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, timeout_at};

impl Net {
    /// Takes at most twice the deadline.
    pub async fn probe(&self, url: String) -> Probe {
        let (address, proxy) = (address(&url), self.proxy_for(&url));
        let result = match (
            self.walk(url, proxy.as_ref().unwrap_or(&address)).await,
            &proxy,
        ) {
            (Err((stage, why)), Some(proxy))
                if stage != Stage::Tls || !why.contains("certificate") =>
            {
                Err((
                    Stage::Proxy,
                    format!("the proxy at {proxy} does not pass the request on ({why})"),
                ))
            }
            (result, _) => result,
        };
        Probe {
            address,
            proxy,
            result,
        }
    }

    async fn walk(
        &self,
        url: String,
        first_hop: &str,
    ) -> Result<Option<SignedDuration>, (Stage, String)> {
        let end = Instant::now() + self.deadline;
        let found = self.by(end, Stage::Dns, lookup_host(first_hop)).await?;
        self.by(
            end,
            Stage::Tcp,
            TcpStream::connect(&*found.collect::<Vec<_>>()),
        )
        .await?;
        let reply = self
            .exchange(&get(url))
            .await
            .map_err(|why| (Stage::Tls, why))?;
        Ok(reply.date.map(|date| Timestamp::now().duration_since(date)))
    }

    async fn by<T>(
        &self,
        end: Instant,
        stage: Stage,
        step: impl Future<Output = io::Result<T>>,
    ) -> Result<T, (Stage, String)> {
        let result = timeout_at(end, step)
            .await
            .map_err(|_| (stage, self.silence()))?;
        result.map_err(|error| (stage, error.to_string()))
    }
}
