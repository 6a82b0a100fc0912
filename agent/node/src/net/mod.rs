//! HTTP to the world outside, through the host's proxy and under its CA bundle.

mod aws;
mod ca;
mod cluster;
mod issuer;
mod names;
mod probe;
mod proxy;
mod reach;
mod rehearsal;
mod ssm;

use hybrid_core::aws::Endpoints;
use hybrid_core::bottlerocket::host::HostView;
use hybrid_core::bottlerocket::path::{CA_BUNDLE, HostPath};
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::finding::Code;
use hybrid_core::http::{CallError, Reply, Request};
use hybrid_core::secret::Secret;
use hybrid_core::text;
use hybrid_core::tls::{self, Trust};
use hybrid_engine::calls::obstacle::Obstacle;
use proxy::Proxy;
use reqwest::{Client, ClientBuilder, Response, Url, redirect};
use rustls::CertificateError;
use std::{env, error::Error, io, time::Duration};
use tokio::time::{sleep, timeout};

/// A Secret holds at most 1 MiB, which comes as base64.
const LARGEST_REPLY: usize = 2 << 20;
const TRIES_WHILE_BUSY: u32 = 3;

/// Holds no connection or client, so an idle agent keeps none in memory.
#[derive(Clone, Debug)]
pub struct Net {
    proxy: Proxy,
    endpoints: Endpoints,
    /// PEM.
    authorities: Vec<u8>,
    /// In place of the host's own, for a rehearsal.
    resolver: Option<names::Resolver>,

    connect_deadline: Option<Duration>,
    deadline: Duration,
}

struct Failure {
    obstacle: Obstacle,
    /// The server has surely not seen the request.
    is_unsent: bool,
}

impl Net {
    pub fn new(live: &Settings, host: &dyn HostView, deadline: Duration) -> Self {
        Self {
            proxy: Proxy::of(live, |name| env::var(name).unwrap_or_default()),
            endpoints: Endpoints::of(live),
            authorities: host.file(&HostPath::known(CA_BUNDLE)).bytes().into(),
            resolver: None,

            connect_deadline: None,
            deadline,
        }
    }

    /// For a server with a CA of its own.
    pub fn trusting(&self, authorities: &str) -> Self {
        Self {
            authorities: authorities.into(),
            ..self.clone()
        }
    }

    /// The proxy's host and port, if the way to `url` leads through it.
    fn proxy_for(&self, url: &str) -> Option<String> {
        Some(address(&self.proxy.on_the_way_to(url)?.uri().to_string()))
    }

    /// `identity` is the PEM of a pair that has been checked.
    fn client_for(&self, url: &str, identity: Option<&Secret>) -> reqwest::Result<ClientBuilder> {
        let trust = Trust::Only(tls::certificates(&self.authorities));
        let identity = identity.and_then(|pem| tls::identity(pem.expose().as_bytes()));
        let mut client = Client::builder()
            .tls_backend_preconfigured(tls::client_config(trust, identity))
            .redirect(redirect::Policy::none())
            // A client makes one request, and a pool's timer would wake an idle agent.
            .pool_max_idle_per_host(0)
            .no_proxy();
        if let Some(resolver) = &self.resolver {
            client = client.dns_resolver(resolver.clone());
        }
        if let Some(deadline) = self.connect_deadline {
            client = client.connect_timeout(deadline);
        }

        // A redirect may lead to a host with another way, so each URL is judged by itself.
        let proxy = self.proxy.clone();
        if proxy.on_the_way_to(url).is_some() {
            // A proxy that cannot be used must not be passed by in silence.
            reqwest::Proxy::all(proxy.url.expose())?;
        }
        Ok(client.proxy(reqwest::Proxy::custom(move |url| {
            proxy
                .on_the_way_to(url.as_str())
                .map(|_| proxy.url.expose().clone())
        })))
    }

    /// Gives the answer's head, and leaves its body unread.
    async fn open(&self, request: &Request) -> reqwest::Result<Response> {
        let client = self
            .client_for(&request.url, request.identity.as_ref())?
            .build()?;
        let mut outgoing = client.request(request.method.parse().unwrap_or_default(), &request.url);
        for (name, value) in request.headers.expose() {
            outgoing = outgoing.header(name, value);
        }
        outgoing.body(request.body.clone()).send().await
    }

    /// Any answer counts.
    async fn exchange(&self, request: &Request) -> Result<Reply, Obstacle> {
        self.attempt(request)
            .await
            .map_err(|failure| failure.obstacle)
    }

    async fn attempt(&self, request: &Request) -> Result<Reply, Failure> {
        let exchange = async {
            let response = self.open(request).await?;
            let header = |name| response.headers().get(name)?.to_str().ok();
            Ok(Reply {
                status: response.status().as_u16(),
                error_type: header("x-amzn-errortype").map(Into::into),
                date: date_of(&response),
                body: Secret::new(text::searchable(
                    &read_body(response, LARGEST_REPLY)
                        .await?
                        .unwrap_or_default(),
                )),
            })
        };
        match timeout(self.deadline, exchange).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(error)) => Err(Failure {
                obstacle: self.explain(&request.url, obstacle(&error)).await,
                is_unsent: error.is_connect() || error.is_builder(),
            }),
            Err(_) => Err(Failure {
                obstacle: self.silence(),
                is_unsent: false,
            }),
        }
    }

    fn silence(&self) -> Obstacle {
        Obstacle::Silence(self.deadline.as_secs())
    }

    /// Tries again while the server says that it is busy.
    pub async fn send(&self, request: &Request) -> Result<Reply, CallError> {
        let tries = async {
            for attempt in 1..TRIES_WHILE_BUSY {
                match self.exchange(request).await? {
                    reply if reply.is_busy() => {
                        sleep(Duration::from_millis(fastrand::u64(50..200 << attempt))).await
                    }
                    reply => return Ok(reply),
                }
            }
            self.exchange(request).await
        };
        let reply = timeout(self.deadline, tries).await;
        reply
            .unwrap_or_else(|_| Err(self.silence()))
            .map_err(|why| self.unreachable(&request.url, &why))
    }

    fn unreachable(&self, url: &str, why: &Obstacle) -> CallError {
        let through = self
            .proxy_for(url)
            .map_or(String::new(), |proxy| format!(" through the proxy {proxy}"));
        let cause = format!("it cannot be reached{through} ({why})");
        let remedy = "run `hybrid-agent doctor` to see where the way ends";
        CallError::Unreachable(Code::Unreachable.at(address(url), cause, remedy))
    }
}

fn date_of(response: &Response) -> Option<jiff::Timestamp> {
    hybrid_core::http::date(response.headers().get("date")?.as_bytes())
}

/// `None` if the body is past the limit.
pub async fn read_body(mut response: Response, limit: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}

fn address(url: &str) -> String {
    let parts = Url::parse(url)
        .ok()
        .and_then(|url| Some((url.host_str()?.to_owned(), url.port_or_known_default()?)));
    parts.map_or("(not a URL)".into(), |(host, port)| {
        format!("{host}:{port}")
    })
}

/// Goes by the innermost cause. The outermost error quotes the URL, which may hold a token.
fn obstacle(error: &reqwest::Error) -> Obstacle {
    fn cause_of<'a>(&error: &&'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
        // An I/O error's `source` passes over the error that it wraps.
        match error
            .downcast_ref::<io::Error>()
            .and_then(io::Error::get_ref)
        {
            Some(wrapped) => Some(wrapped),
            None => error.source(),
        }
    }
    let Some(cause) = std::iter::successors(error.source(), cause_of).last() else {
        return Obstacle::Other("the request cannot be made".into());
    };
    let Some(rustls::Error::InvalidCertificate(fault)) = cause.downcast_ref() else {
        return Obstacle::Other(cause.to_string());
    };
    match fault {
        CertificateError::UnknownIssuer => Obstacle::UnknownIssuer(None),
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
            Obstacle::CertificateExpired
        }
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => {
            Obstacle::CertificateNotYetValid
        }
        _ => Obstacle::CertificateInvalid,
    }
}
