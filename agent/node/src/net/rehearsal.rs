//! Reaches the registries, AWS and the cluster by settings that the host does not have yet.

use super::names::Resolver;
use super::{LARGEST_REPLY, Net, Proxy, address, obstacle, read_body};
use http_auth::ChallengeParser;
use hybrid_core::finding::Code;
use hybrid_core::http::{CallError, Request};
use hybrid_engine::calls::obstacle::Obstacle;
use hybrid_engine::calls::replies;
use hybrid_engine::rehearsal::{Image, Rehearsal};
use reqwest::header::{ACCEPT, AUTHORIZATION, WWW_AUTHENTICATE};
use reqwest::{Method, Response, Url, redirect};
use serde_json::Value;
use std::time::Duration;

const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const REMEDY: &str = "correct the new proxy, mirror, name servers or CAs";

impl Net {
    pub async fn rehearse(self, rehearsal: &Rehearsal) -> Result<(), CallError> {
        let net = Self {
            // The container's own variables are of the old proxy.
            proxy: Proxy::of(&rehearsal.settings, |_| String::new()),
            resolver: rehearsal.names.clone().map(Resolver),
            ..self.trusting(&rehearsal.authorities)
        };
        let result = net.reach_all(rehearsal).await;
        // `doctor` would try the old values.
        result.map_err(|error| {
            let why = Code::Unreachable.at(
                &error.finding().place,
                error.finding().cause.clone(),
                REMEDY,
            );
            match error {
                CallError::Busy(_) => CallError::Busy(why),
                _ => CallError::Unreachable(why),
            }
        })
    }

    async fn reach_all(self, rehearsal: &Rehearsal) -> Result<(), CallError> {
        for image in &rehearsal.images {
            self.find_manifest(image).await?;
        }
        let url = self.endpoint(rehearsal.service, &rehearsal.cluster.region, None);
        let reply = self.send(&Request::get(url.clone())).await?;
        if !replies::is_from_service(&reply) {
            let cause = format!("something on the way answers {} in its place", reply.status);
            return Err(CallError::Garbled(Code::Unreachable.at(
                address(&url),
                cause,
                REMEDY,
            )));
        }
        if let Some(vault) = &rehearsal.vault {
            vault.read_health(&self.ask_ca(&vault.health()).await?, jiff::Timestamp::now())?;
        }
        self.for_cluster(&rehearsal.cluster)
            .read_vitals(&rehearsal.cluster)
            .await
            .map(drop)
    }

    pub async fn find_manifest_within(
        &self,
        image: &Image,
        time: Duration,
    ) -> Result<(), CallError> {
        let late = Code::Unreachable.at(
            &image.name,
            format!(
                "it could not be pulled: {}",
                Obstacle::Silence(time.as_secs())
            ),
            REMEDY,
        );
        tokio::time::timeout(time, self.find_manifest(image))
            .await
            .unwrap_or(Err(CallError::Unreachable(late)))
    }

    async fn find_manifest(&self, image: &Image) -> Result<(), CallError> {
        let (mut causes, mut is_busy) = (Vec::new(), false);
        for url in &image.manifest_urls {
            causes.push(match self.ask_for_manifest(url, image).await {
                Ok(200) => return Ok(()),
                Ok(status) => {
                    is_busy |= is_busy_status(status);
                    format!("{} answers {status}", address(url))
                }
                Err(why) => {
                    let why = self.unreachable(url, &self.explain(url, why).await);
                    format!("{}: {}", address(url), why.finding().cause)
                }
            });
        }
        let cause = format!("it could not be pulled: {}", causes.join(", and "));
        let why = Code::Unreachable.at(&image.name, cause, REMEDY);
        Err(if is_busy {
            CallError::Busy(why)
        } else {
            CallError::Unreachable(why)
        })
    }

    /// The status, after any login that the registry asks for.
    async fn ask_for_manifest(&self, url: &str, image: &Image) -> Result<u16, Obstacle> {
        let login = image
            .login
            .as_ref()
            .map(|login| format!("Basic {}", login.expose()));
        let first = self.ask_registry(Method::HEAD, url, None).await?;
        let challenge = first
            .headers()
            .get(WWW_AUTHENTICATE)
            .and_then(|header| header.to_str().ok());
        let authorization = match challenge.and_then(token_url) {
            _ if first.status() != 401 => return Ok(first.status().as_u16()),
            None => login,
            Some(realm) => {
                let response = self
                    .ask_registry(Method::GET, realm.as_str(), login)
                    .await?;
                if is_busy_status(response.status().as_u16()) {
                    return Ok(response.status().as_u16());
                }
                let body = read_body(response, LARGEST_REPLY)
                    .await
                    .map_err(|error| obstacle(&error))?;
                let reply: Value =
                    serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
                reply["token"]
                    .as_str()
                    .or(reply["access_token"].as_str())
                    .map(|token| format!("Bearer {token}"))
            }
        };
        Ok(self
            .ask_registry(Method::HEAD, url, authorization)
            .await?
            .status()
            .as_u16())
    }

    async fn ask_registry(
        &self,
        method: Method,
        url: &str,
        authorization: Option<String>,
    ) -> Result<Response, Obstacle> {
        let send = async {
            let client = self
                .client_for(url, None)?
                .redirect(redirect::Policy::default())
                .timeout(self.deadline)
                .build()?;
            let request = client.request(method, url).header(ACCEPT, MANIFESTS);
            authorization
                .iter()
                .fold(request, |request, value| {
                    request.header(AUTHORIZATION, value)
                })
                .send()
                .await
        };
        send.await.map_err(|error| {
            if error.is_timeout() {
                self.silence()
            } else {
                obstacle(&error)
            }
        })
    }
}

fn is_busy_status(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..)
}

/// Where a registry that wants a token says to get one.
fn token_url(header: &str) -> Option<Url> {
    let challenge = ChallengeParser::new(header)
        .flatten()
        .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
    let (realm, others): (Vec<_>, Vec<_>) = challenge
        .params
        .iter()
        .map(|(name, value)| (*name, value.to_unescaped()))
        .partition(|(name, _)| *name == "realm");
    Url::parse_with_params(&realm.first()?.1, others).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Host;
    use hybrid_core::bottlerocket::settings::{PROXY, Settings};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    /// Gives the start of the request.
    async fn answer_once(listener: &TcpListener, head: String) -> [u8; 7] {
        let ((mut stream, _), mut start) = (listener.accept().await.unwrap(), [0; 7]);
        stream.read_exact(&mut start).await.unwrap();
        let reply = format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n");
        stream.write_all(reply.as_bytes()).await.unwrap();
        _ = stream.read_to_end(&mut Vec::new()).await;
        start
    }

    #[tokio::test]
    async fn a_redirect_from_an_exempt_registry_goes_through_the_proxy() {
        let listen = async |host| TcpListener::bind((host, 0)).await.unwrap();
        let (registry, proxy, store) = (
            listen("127.0.0.1").await,
            listen("127.0.0.1").await,
            listen("127.0.0.2").await,
        );
        let [registry_at, proxy_at, store_at] =
            [&registry, &proxy, &store].map(|listener| listener.local_addr().unwrap());
        let (root, live) = (
            tempfile::tempdir().unwrap(),
            Settings::of(PROXY, format!("http://{proxy_at}")),
        );
        let mut net = Net::new(
            &live,
            &Host::open(root.path()).unwrap(),
            Duration::from_mins(1),
        );
        net.proxy = Proxy::of(&live, |_| String::new());

        let url = format!("http://{registry_at}/v2/");
        let servers = async {
            answer_once(
                &registry,
                format!("307 Moved\r\nlocation: https://{store_at}/"),
            )
            .await;
            tokio::select! {
                start = answer_once(&proxy, "403 Forbidden".into()) => start,
                _ = store.accept() => panic!("the proxy is passed by"),
            }
        };
        let (_, start) = tokio::join!(net.ask_registry(Method::HEAD, &url, None), servers);
        assert_eq!(&start, b"CONNECT");
    }
}
