//! Which proxy leads to the cluster, by kubectl's rules.

use super::kubeconfig::{Access, given};
use anyhow::{Context, ensure};
use hybrid_core::no_proxy;
use percent_encoding::percent_decode_str;
use url::Url;

const NEVER_PROXIED: &str = "127.0.0.0/8,::1";
const SOCKS_PORT: u16 = 1080;

pub struct Proxy {
    /// With its port, and without its login.
    pub address: http::Uri,
    pub is_socks: bool,
    pub login: Option<(String, String)>,
}

fn variable(name: &str) -> Option<String> {
    let spellings = [name.to_uppercase(), name.to_lowercase()];
    spellings
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .find(|value| !value.is_empty())
}

impl Proxy {
    /// No error quotes the proxy's URL, since that may hold a password.
    pub fn of(access: &Access) -> anyhow::Result<Option<Self>> {
        if let Some(url) = given(&access.cluster.proxy_url) {
            return Self::parse(url)
                .context("the kubeconfig's proxy-url cannot be used")
                .map(Some);
        }
        let (server, name) = (
            &access.server,
            format!("{}_PROXY", access.server.scheme().to_uppercase()),
        );
        let exempt = format!(
            "{NEVER_PROXIED},{}",
            variable("NO_PROXY").unwrap_or_default()
        );
        let is_direct =
            server.host_str() == Some("localhost") || no_proxy::exempts(&exempt, server);
        let url = variable(&name).filter(|_| !is_direct);
        url.map(|url| {
            Self::parse(&url).with_context(|| format!("the proxy in {name} cannot be used"))
        })
        .transpose()
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{text}"))
            .context("give a URL, with any `/`, `#` or `?` in its password percent-encoded")?;
        let is_socks = matches!(url.scheme(), "socks5" | "socks5h");
        ensure!(
            is_socks || matches!(url.scheme(), "http" | "https"),
            "give one that starts with http://, https:// or socks5://"
        );
        let (host, port) = (
            url.host_str().unwrap_or_default(),
            url.port_or_known_default().unwrap_or(SOCKS_PORT),
        );
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(Self {
            address: format!("{}://{host}:{port}", url.scheme()).parse()?,
            is_socks,
            login: (!url.username().is_empty()).then(|| {
                (
                    decoded(url.username()),
                    decoded(url.password().unwrap_or_default()),
                )
            }),
        })
    }
}
