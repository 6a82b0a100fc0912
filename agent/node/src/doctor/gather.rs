//! Asks all that a survey calls for, as much of it at once as can be.

use crate::host::Host;
use crate::net::Net;
use futures_util::future::{OptionFuture, join_all};
use hybrid_core::aws::Service;
use hybrid_core::aws_profile::Keys;
use hybrid_core::bottlerocket::settings::{API_SERVER, CLUSTER_CERTIFICATE, CLUSTER_NAME, items};
use hybrid_core::http::JSON;
use hybrid_core::http::{Reply, Request};
use hybrid_engine::doctor::{Asked, Destination, Evidence, Survey};
use hybrid_engine::rehearsal::Image;
use serde_json::json;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::{net::TcpStream, time::timeout};

const CALL_DEADLINE: Duration = Duration::from_secs(3);
const CONNECT_DEADLINE: Duration = Duration::from_secs(1);

struct Gatherer<'a> {
    survey: &'a Survey<'a>,
    aws: Net,
    cluster: Net,
}

pub async fn evidence(survey: &Survey<'_>, host: &Host) -> Evidence {
    let aws = Net::new(&survey.known, host, CALL_DEADLINE);
    let cluster = aws.trusting(survey.known.decoded(CLUSTER_CERTIFICATE).expose());
    let gatherer = Gatherer {
        survey,
        aws,
        cluster,
    };
    let probes = survey.targets.iter().map(|target| match target {
        Destination::Aws(service, region) => {
            let session = survey
                .session
                .as_ref()
                .filter(|_| *service == Service::RolesAnywhere);
            gatherer.aws.probe(gatherer.aws.endpoint(
                *service,
                region,
                session.and_then(|s| s.endpoint.as_deref()),
            ))
        }
        Destination::Cluster => gatherer.cluster.probe(gatherer.cluster_url("/livez")),
    });
    let vault = async { Some(gatherer.aws.ask_ca(&survey.vault_health()?).await) };
    let images = Image::all(&survey.known, None);
    let images = images
        .iter()
        .map(|image| gatherer.aws.find_manifest_within(image, 2 * CALL_DEADLINE));
    let (probes, vault, images, kubelet_log, answers) = tokio::join!(
        join_all(probes),
        vault,
        join_all(images),
        host.kubelet_log(),
        gatherer.as_the_node()
    );
    Evidence {
        probes,
        vault,
        images,
        kubelet_log,
        ..answers
    }
}

impl Gatherer<'_> {
    async fn as_the_node(&self) -> Evidence {
        let survey = self.survey;
        let (Some(Destination::Aws(provider, provider_region)), Some(region), Some(name)) =
            (survey.targets.first(), &survey.region, &survey.node_name)
        else {
            return Evidence::default();
        };
        let session = OptionFuture::from(
            survey
                .session
                .as_ref()
                .map(|request| self.aws.create_session(request)),
        )
        .await
        .map(|result| result.map_err(Into::into));
        let fresh = session
            .as_ref()
            .and_then(|session| Some(&session.as_ref().ok()?.keys));
        // As for kubelet, static keys outrank the helper.
        let Some(keys) = survey.keys.as_ref().or(fresh) else {
            return Evidence {
                session,
                ..Evidence::default()
            };
        };
        let cluster_name = survey.known.text(CLUSTER_NAME).unwrap_or_default();
        let ping =
            (*provider == Service::Ssm).then(|| self.aws.ping_status(name, provider_region, keys));
        let (caller_arn, ping, described, from_cluster) = tokio::join!(
            self.aws.caller_arn(region, keys),
            OptionFuture::from(ping),
            self.aws.describe_cluster(cluster_name, region, keys),
            self.ask_cluster(cluster_name, region, name, keys),
        );
        Evidence {
            caller_arn: Some(caller_arn),
            ping,
            described: Some(described.map_err(Into::into)),
            session,
            ..from_cluster
        }
    }

    fn cluster_url(&self, path: &str) -> String {
        let server = self.survey.known.text(API_SERVER).unwrap_or_default();
        format!("{}{path}", server.trim_end_matches('/'))
    }

    async fn ask_cluster(&self, cluster: &str, region: &str, name: &str, keys: &Keys) -> Evidence {
        let token = self
            .aws
            .cluster_token(cluster, region, keys, jiff::Timestamp::now())
            .ok();
        let Some(token) = token.filter(|_| self.survey.targets.contains(&Destination::Cluster))
        else {
            return Evidence::default();
        };
        let login = format!("Bearer {}", token.expose());
        let at = |path: &str| Request::get(self.cluster_url(path));
        let send = async |request: Request| {
            let request = request.header("authorization", &login);
            Some(self.cluster.send(&request).await.map_err(Into::into))
        };
        // A review is a question: the cluster stores nothing.
        let reviews = self.cluster_url("/apis/authentication.k8s.io/v1/selfsubjectreviews");
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let (self_review, node, server_version, server_addresses) = tokio::join!(
            send(Request::post(reviews, JSON, review)),
            send(at(&format!("/api/v1/nodes/{name}"))),
            send(at("/version")),
            async {
                connect_to_each(send(at("/api/v1/namespaces/default/endpoints/kubernetes")).await)
                    .await
            },
        );
        Evidence {
            self_review,
            node,
            server_version,
            server_addresses,
            ..Evidence::default()
        }
    }
}

async fn connect_to_each(endpoints: Asked<Reply>) -> Vec<(String, bool)> {
    let endpoints = endpoints.and_then(Result::ok).unwrap_or_default().json();
    let addresses = items(&endpoints["subsets"]).flat_map(|subset| {
        let port = subset["ports"][0]["port"]
            .as_u64()
            .and_then(|port| u16::try_from(port).ok());
        items(&subset["addresses"]).filter_map(move |address| {
            Some(SocketAddr::new(
                address["ip"].as_str()?.parse().ok()?,
                port?,
            ))
        })
    });
    let connect = async |address: SocketAddr| {
        let connected = timeout(CONNECT_DEADLINE, TcpStream::connect(address)).await;
        (address.to_string(), matches!(connected, Ok(Ok(_))))
    };
    join_all(addresses.map(connect)).await
}
