//! The host's proxy, and which requests go through it.

use hybrid_core::bottlerocket::settings::{self, Settings, comparable};
use hybrid_core::no_proxy;
use hybrid_core::secret::Secret;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use reqwest::Url;

#[derive(Clone, Debug)]
pub struct Proxy {
    /// Empty if there is none. It may hold a password.
    pub url: Secret,
    /// As `NO_PROXY` lists them.
    exemptions: String,
}

impl Proxy {
    /// `variable` reads the environment, which has the proxy as it was when the container started.
    pub fn of(live: &Settings, variable: impl Fn(&str) -> String) -> Self {
        let url = live
            .text(settings::PROXY)
            .map_or_else(|| variable("HTTPS_PROXY"), Into::into);
        // These are the hosts that Bottlerocket lets kubelet reach directly.
        let mut exempt = live
            .get(settings::NO_PROXY)
            .map(comparable)
            .unwrap_or_default();
        exempt.extend(["localhost,127.0.0.1".into(), variable("NO_PROXY")]);
        let api_server = live
            .text(settings::API_SERVER)
            .and_then(|url| Url::parse(url).ok());
        exempt.extend(api_server.and_then(|url| Some(url.host_str()?.into())));

        Self {
            url: Secret::new(url),
            exemptions: exempt.join(","),
        }
    }

    /// The proxy, if the way to `url` leads through it.
    pub fn on_the_way_to(&self, url: &str) -> Option<Intercept> {
        let matcher = Matcher::builder().https(self.url.expose()).build();
        let is_exempt = no_proxy::exempts(&self.exemptions, &Url::parse(url).ok()?);
        matcher.intercept(&url.parse().ok()?).filter(|_| !is_exempt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_is_passed_by_as_kubelet_passes_it() {
        let entries = [
            "*.corp.example",
            "10.0.0.0/8",
            "a.example:443",
            "b.example:8443",
            "192.0.2.1:443",
            "[2001:db8::1]:443",
            "2001:db8::2",
        ];
        let mut live = Settings::of(settings::NO_PROXY, Vec::from(entries));
        live.set(settings::API_SERVER, "https://cluster.example");
        live.set(settings::PROXY, "http://node:password@proxy.example:3128");
        let proxy = Proxy::of(&live, |_| "other.example".into());
        let way = |host| proxy.on_the_way_to(&format!("https://{host}/"));
        for host in [
            "a.corp.example",
            "10.1.2.3",
            "cluster.example",
            "other.example",
            "a.example",
            "sub.a.example",
            "b.example:8443",
            "192.0.2.1",
            "[2001:db8::1]",
            "[2001:db8::2]",
        ] {
            assert!(way(host).is_none(), "{host}");
        }
        for host in [
            "acorp.example",
            "corp.example",
            "11.1.2.3",
            "a.example:8443",
            "b.example",
            "[2001:db8::1]:8443",
        ] {
            assert_eq!(
                way(host).unwrap().uri(),
                "http://proxy.example:3128/",
                "{host}"
            );
        }
    }
}
