//! How far the way to an endpoint goes, and why it ends there.

use super::{Net, address};
use hybrid_core::http::Request;
use hybrid_core::text;
use hybrid_engine::calls::obstacle::Obstacle;
use hybrid_engine::doctor::{Hop, Probe};
use jiff::{SignedDuration, Timestamp};

use std::{io, time::Duration};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, timeout, timeout_at};

/// For a second connection to a server that has just answered.
const SECOND_LOOK: Duration = Duration::from_secs(1);

impl Net {
    /// Takes at most twice the deadline, and a second.
    pub async fn probe(&self, url: String) -> Probe {
        let (address, proxy) = (address(&url), self.proxy_for(&url));
        let walked = self.walk(url, proxy.as_ref().unwrap_or(&address)).await;
        let result = walked.map_err(|(stage, why)| {
            let is_at_proxy = proxy.is_some() && !why.is_about_a_certificate();
            (if is_at_proxy { Hop::Proxy } else { stage }, why)
        });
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
    ) -> Result<Option<SignedDuration>, (Hop, Obstacle)> {
        let end = Instant::now() + self.deadline;
        let found = Vec::from_iter(self.by(end, Hop::Dns, lookup_host(first_hop)).await?);
        self.by(end, Hop::Tcp, TcpStream::connect(&*found)).await?;
        let reply = self
            .exchange(&Request::get(url))
            .await
            .map_err(|why| (Hop::Tls, why))?;
        Ok(reply.date.map(|date| Timestamp::now().duration_since(date)))
    }

    async fn by<T>(
        &self,
        end: Instant,
        stage: Hop,
        step: impl Future<Output = io::Result<T>>,
    ) -> Result<T, (Hop, Obstacle)> {
        let result = timeout_at(end, step)
            .await
            .map_err(|_| (stage, self.silence()))?;
        result.map_err(|error| (stage, Obstacle::Other(error.to_string())))
    }

    /// Adds what the HTTP library does not pass on: a proxy's status, or a certificate's issuer.
    pub(super) async fn explain(&self, url: &str, obstacle: Obstacle) -> Obstacle {
        let better = match &obstacle {
            Obstacle::UnknownIssuer(_) => timeout(SECOND_LOOK, self.issuer(url)).await,
            Obstacle::Other(_) => timeout(SECOND_LOOK, self.proxys_refusal(url)).await,
            _ => Ok(None),
        };
        better.ok().flatten().unwrap_or(obstacle)
    }

    async fn proxys_refusal(&self, url: &str) -> Option<Obstacle> {
        // A password for a proxy that speaks TLS must not go out in the clear.
        let proxy = self
            .proxy
            .on_the_way_to(url)
            .filter(|proxy| proxy.uri().scheme_str() == Some("http"))?;
        let target = address(url);
        let login = proxy.basic_auth().and_then(|header| header.to_str().ok());
        let login = login.map_or(String::new(), |login| {
            format!("Proxy-Authorization: {login}\r\n")
        });
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
        let mut stream = TcpStream::connect(address(&proxy.uri().to_string()))
            .await
            .ok()?;
        stream.write_all(request.as_bytes()).await.ok()?;
        let mut start = [0; "HTTP/1.1 200".len()];
        stream.read_exact(&mut start).await.ok()?;
        let status: u16 = text::decode(&start)?.split_once(' ')?.1.parse().ok()?;
        (status >= 300).then_some(Obstacle::ProxyRefusal(status))
    }
}
