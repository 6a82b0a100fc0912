//! HTTP to the world outside, through the host's proxy and under its CA bundle.

mod aws;
mod probe;
mod ssm;

use hybrid_core::aws::{Reply, Request};
use hybrid_core::bottlerocket::host::HostView;
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::{self, Settings, comparable};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::secret::Secret;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Certificate, Client, Proxy, Url, redirect};
use std::{env, error::Error, time::Duration};
use tokio::time::{sleep, timeout};

const CA_BUNDLE: &str = "/etc/pki/tls/certs/ca-bundle.crt";
const LARGEST_REPLY: usize = 1 << 20;
const TRIES_WHILE_BUSY: u32 = 3;

/// Holds no connection or client, so an idle agent keeps none in memory.
#[derive(Clone, Debug)]
pub struct Net {
    /// It may hold a password.
    proxy: Secret,
    no_proxy: String,
    /// PEM.
    authorities: Vec<u8>,
    deadline: Duration,
}

impl Net {
    pub fn new(live: &Settings, host: &dyn HostView, deadline: Duration) -> Self {
        let variable = |name| env::var(name).unwrap_or_default();
        let proxy = live
            .text(settings::PROXY)
            .map_or_else(|| variable("HTTPS_PROXY"), Into::into);
        Self {
            proxy: Secret::new(proxy),
            no_proxy: exemptions(live, variable("NO_PROXY")),
            authorities: host.file(&HostPath::known(CA_BUNDLE)).bytes().into(),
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
        let matcher = Matcher::builder()
            .https(self.proxy.expose())
            .no(&self.no_proxy)
            .build();
        let intercept = matcher.intercept(&url.parse().ok()?)?;
        Some(address(&intercept.uri().to_string()))
    }

    /// Any answer counts. The error is fit to show.
    async fn exchange(&self, request: &Request) -> Result<Reply, String> {
        let exchange = async {
            let authorities = Certificate::from_pem_bundle(&self.authorities)?;
            let mut client = Client::builder()
                .tls_certs_only(authorities)
                .redirect(redirect::Policy::none())
                .no_proxy();
            if self.proxy_for(&request.url).is_some() {
                client = client.proxy(Proxy::all(self.proxy.expose())?);
            }
            let mut outgoing = client
                .build()?
                .request(request.method.parse()?, &request.url);
            for (name, value) in request.headers.expose() {
                outgoing = outgoing.header(name, value);
            }
            let mut response = outgoing.body(request.body.clone()).send().await?;
            let mut body = Vec::new();
            while body.len() < LARGEST_REPLY
                && let Some(chunk) = response.chunk().await?
            {
                body.extend(chunk);
            }
            let header = |name| response.headers().get(name)?.to_str().ok();
            Ok::<_, Box<dyn Error + Send + Sync>>(Reply {
                status: response.status().as_u16(),
                error_type: header("x-amzn-errortype").map(Into::into),
                date: header("date").and_then(|date| {
                    jiff::fmt::rfc2822::DateTimeParser::new()
                        .parse_timestamp(date)
                        .ok()
                }),
                body: Secret::new(String::from_utf8_lossy(&body).into()),
            })
        };
        match timeout(self.deadline, exchange).await {
            Ok(reply) => reply.map_err(|error| causes(&*error)),
            Err(_) => Err(self.silence()),
        }
    }

    fn silence(&self) -> String {
        format!("no answer in {} s", self.deadline.as_secs())
    }

    /// Tries again while the server says that it is busy.
    pub async fn send(&self, request: &Request) -> Result<Reply, Finding> {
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
        let reply = timeout(self.deadline, tries)
            .await
            .unwrap_or_else(|_| Err(self.silence()));
        reply.map_err(|why| {
            let through = self
                .proxy_for(&request.url)
                .map_or(String::new(), |proxy| format!(" through {proxy}"));
            let cause = format!("it cannot be reached{through} ({why})");
            Code::Unreachable.at(
                address(&request.url),
                cause,
                "ask `hybrid-agent doctor` where the way ends",
            )
        })
    }
}

/// The hosts that Bottlerocket lets kubelet reach directly, between commas.
fn exemptions(live: &Settings, from_environment: String) -> String {
    let mut exempt = live
        .get(settings::NO_PROXY)
        .map(comparable)
        .unwrap_or_default();
    exempt.extend(["localhost,127.0.0.1".into(), from_environment]);
    let api_server = live
        .text(settings::API_SERVER)
        .and_then(|url| Url::parse(url).ok());
    exempt.extend(api_server.and_then(|url| Some(url.host_str()?.into())));
    // The host's Go programs read `*.a` as `.a`.
    exempt.join(",").replace("*.", ".")
}

pub fn get(url: String) -> Request {
    Request {
        method: "GET",
        url,
        ..Request::default()
    }
}

fn address(url: &str) -> String {
    let parts = Url::parse(url)
        .ok()
        .and_then(|url| Some((url.host_str()?.to_owned(), url.port_or_known_default()?)));
    parts.map_or("(not a URL)".into(), |(host, port)| {
        format!("{host}:{port}")
    })
}

/// Less the outermost, which quotes the URL.
fn causes(error: &(dyn Error + 'static)) -> String {
    let causes =
        std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string);
    let telling: Vec<String> = causes
        .filter(|cause| !cause.starts_with("client error"))
        .collect();
    match telling.is_empty() {
        true => "the request cannot be made".into(),
        // The time would make each try a new line on the console.
        false => telling
            .join(": ")
            .split(": verification time")
            .next()
            .unwrap_or_default()
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_is_passed_by_as_kubelet_passes_it() {
        let mut live = Settings::of(settings::NO_PROXY, vec!["*.corp.example", "10.0.0.0/8"]);
        live.set(settings::API_SERVER, "https://cluster.example");
        let net = Net {
            proxy: Secret::new("http://node:password@proxy.example:3128".into()),
            no_proxy: exemptions(&live, "other.example".into()),
            authorities: Vec::new(),
            deadline: Duration::ZERO,
        };
        let way = |host| net.proxy_for(&format!("https://{host}/"));
        for host in [
            "a.corp.example",
            "10.1.2.3",
            "cluster.example",
            "other.example",
        ] {
            assert_eq!(way(host), None, "{host}");
        }
        for host in ["acorp.example", "11.1.2.3"] {
            assert_eq!(way(host).as_deref(), Some("proxy.example:3128"), "{host}");
        }
    }
}
