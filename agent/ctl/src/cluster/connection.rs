//! A client for one context of a kubeconfig: its proxy, its TLS and its login.

use super::failed;
use super::kubeconfig::{Access, given};
use super::plugin::Plugin;
use super::proxy::Proxy;
use anyhow::Context;
use http::{Request, Uri, header::AUTHORIZATION};
use hybrid_core::text::to_base64;
use hybrid_core::tls::{self, Trust};
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::TokioExecutor;
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use std::sync::Arc;
use std::time::Duration;
use tower::{BoxError, Service, ServiceBuilder};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));

pub async fn connect(mut access: Access) -> anyhow::Result<Client> {
    let (proxy, plugin) = (Proxy::of(&access)?, Plugin::take(&mut access)?);
    let identity = match &plugin {
        Some(plugin) => plugin
            .credentials()
            .await
            .map_err(|why| failed("log in to the cluster")(kube::Error::Service(why.into())))?
            .identity(),
        None => access.identity()?,
    };
    let identity = identity.map(|pem| {
        tls::identity(&pem)
            .context("the kubeconfig's user has no client certificate with its own key")
    });
    let trust = match access.cluster.insecure_skip_tls_verify {
        Some(true) => Trust::Anyone,
        _ => crate::tls::trust(access.authorities.as_deref()),
    };
    let tls = tls::client_config(trust, identity.transpose()?);
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    match proxy {
        None => client(tcp, tls, access, plugin),
        Some(Proxy {
            address,
            is_socks: true,
            login,
        }) => {
            let socks = login
                .into_iter()
                .fold(SocksV5::new(address, tcp), |socks, (user, password)| {
                    socks.with_auth(user, password)
                });
            client(socks, tls, access, plugin)
        }
        Some(Proxy { address, login, .. }) => {
            let of_cluster = tls::certificates(access.authorities.as_deref().unwrap_or_default());
            let to_proxy = tls::client_config(
                Trust::Only([crate::tls::of_system(), of_cluster].concat()),
                None,
            );
            let mut tunnel = Tunnel::new(address, HttpsConnector::from((tcp, to_proxy)));
            if let Some((user, password)) = login {
                tunnel = tunnel.with_auth(
                    format!("Basic {}", to_base64(format!("{user}:{password}"))).try_into()?,
                );
            }
            client(tunnel, tls, access, plugin)
        }
    }
}

fn client<C>(
    connector: C,
    tls: ClientConfig,
    access: Access,
    plugin: Option<Plugin>,
) -> anyhow::Result<Client>
where
    C: Service<Uri, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin,
{
    let mut https = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http();
    if let Some(name) = given(&access.cluster.tls_server_name) {
        let name = ServerName::try_from(name.to_owned())
            .context("the kubeconfig's tls-server-name is no host name")?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(connector));
    connector.set_connect_timeout(PATIENCE);
    connector.set_read_timeout(PATIENCE);
    connector.set_write_timeout(PATIENCE);
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector);
    let plugin = plugin.map(Arc::new);
    let send = move |mut request: Request<Body>| {
        let (http, plugin) = (http.clone(), plugin.clone());
        async move {
            if let Some(plugin) = plugin
                && let Some(value) = plugin.credentials().await?.authorization()
            {
                request.headers_mut().insert(AUTHORIZATION, value);
            }
            Ok::<_, BoxError>(http.request(request).await?)
        }
    };
    let mut config = Config::new(access.server.as_str().parse()?);
    config.auth_info = access.user;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(
            config
                .auth_layer()
                .map_err(failed("log in to the cluster"))?,
        )
        .layer(config.extra_headers_layer()?)
        .service_fn(send);
    Ok(Client::new(service, config.default_namespace))
}
