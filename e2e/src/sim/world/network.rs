//! All that a simulated machine can reach: AWS, its cluster, a registry and a proxy, on loopback.

use super::cluster::{self, ClusterFault};
use super::{Shared, World};
use crate::base64;
use crate::http::{self, Request, Response};
use crate::pki::{Authority, Identity, valid_for};
use crate::tls::{self, Endpoint};
use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;

/// Not 127.0.0.1, which Bottlerocket exempts from the proxy.
const OUTSIDE: &str = "127.0.0.2";
pub const PROXY_PASSWORD: &str = "proxy-s3cr3tmarker";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Proxy {
    #[default]
    Tunnels,
    Refuses,
    Hangs,
    /// It answers for AWS, under a CA of its own.
    Inspects,
    /// The same, with a certificate that has expired.
    InspectsOutOfDate,
}

pub struct Network {
    pub aws: Endpoint,
    pub cluster: Endpoint,
    cluster_identity: Identity,
    pub cluster_fault: Option<ClusterFault>,
    pub registry: Endpoint,
    pub proxy: Endpoint,
    pub proxy_mode: Proxy,
    pub proxy_authority: Authority,
    pub tunnels: usize,
    /// What the registry answers, except about manifests and tokens.
    pub registry_answer: Response,
    pub registry_wants_login: bool,
    /// How many more requests the registry answers with a 429.
    pub registry_refusals: usize,
    /// While the cloud is unreachable, connections get no answer, where otherwise they are closed.
    pub drops_packets: bool,
}

impl Network {
    pub fn start(shared: &Shared) -> Self {
        let public = Authority::root("Public Root");
        let outside = public.issue_server(&[OUTSIDE]);
        let mut world = shared.lock().unwrap();
        let cluster_identity = world.cloud.cluster_authority.issue_server(&["127.0.0.1"]);
        let serve = |host: &str, identity, answer: fn(&mut World, &Request) -> Response| {
            let weak = Arc::downgrade(shared);
            Endpoint::listen(&format!("{host}:0"), move |mut stream| {
                let Some(shared) = weak.upgrade() else { return };
                let world = || shared.lock().unwrap();
                if world().cloud.reachable {
                    tls::exchange(tls::accept(stream, &identity), |request| {
                        Some(answer(&mut world(), request))
                    });
                } else if world().network().drops_packets {
                    http::hang(&mut stream);
                }
            })
        };
        let weak = Arc::downgrade(shared);
        let network = Self {
            aws: serve(OUTSIDE, outside.clone(), |world, request| {
                world.cloud.answer_as_aws(request)
            }),
            cluster: Endpoint::listen("127.0.0.1:0", {
                let weak = weak.clone();
                move |stream| {
                    let Some(shared) = weak.upgrade() else { return };
                    let identity = shared.lock().unwrap().network().cluster_identity.clone();
                    drop(shared);
                    cluster::serve(stream, &identity, &weak);
                }
            }),
            cluster_identity,
            cluster_fault: None,
            registry: serve(OUTSIDE, outside, super::registry::answer),
            proxy: Endpoint::listen("127.0.0.1:0", move |stream| {
                _ = weak.upgrade().map(|shared| proxy(stream, &shared))
            }),
            proxy_mode: Proxy::default(),
            proxy_authority: Authority::root("Proxy Root"),
            tunnels: 0,
            registry_answer: Response::text(401, ""),
            registry_wants_login: false,
            registry_refusals: 0,
            drops_packets: false,
        };
        world.store.public_roots = public.certificate;
        world.cloud.cluster_url = network.cluster.url();
        world
            .environment
            .insert("AWS_ENDPOINT_URL".into(), network.aws.url());
        // Examples name clusters that do not exist. With this, glibc asks no DNS server about them.
        world
            .environment
            .insert("RES_OPTIONS".into(), "attempts:0".into());
        network
    }
}

impl World {
    pub fn network(&mut self) -> &mut Network {
        self.network.as_mut().unwrap()
    }

    /// The end of a rotation: the cluster signs with this CA, and EKS lists no other.
    pub fn finish_ca_rotation(&mut self, successor: Authority) {
        self.network().cluster_identity = successor.issue_server(&["127.0.0.1"]);
        self.cloud.cluster_certificate = successor.certificate.clone();
        self.cloud.cluster_authority = successor;
    }
}

fn proxy(mut client: TcpStream, shared: &Shared) -> Option<()> {
    let request = Request::read_head(&mut client)?;
    let (mode, inspector, known) = {
        let mut world = shared.lock().unwrap();
        let network = world.network();
        network.tunnels += 1;
        let known = [&network.aws, &network.registry].map(|endpoint| endpoint.address.to_string());
        let authority = &network.proxy_authority;
        let inspector = match network.proxy_mode {
            Proxy::Inspects => Some(authority.issue_server(&[OUTSIDE])),
            Proxy::InspectsOutOfDate => Some(authority.issue_for(OUTSIDE, valid_for(-60))),
            _ => None,
        };
        (network.proxy_mode, inspector, known)
    };
    let password = format!("Basic {}", base64(format!("node:{PROXY_PASSWORD}")));
    if mode == Proxy::Hangs {
        http::hang(&mut client);
        return None;
    } else if mode == Proxy::Refuses
        || request.header("proxy-authorization") != password
        || !known.contains(&request.target)
    {
        Response::text(403, format!("{:?}", request.headers)).send(&mut client);
        return None;
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
    if let Some(inspector) = inspector {
        tls::exchange(tls::accept(client, &inspector), |request| {
            Some(shared.lock().unwrap().cloud.answer_as_aws(request))
        });
        return None;
    }
    let server = TcpStream::connect(&request.target).ok()?;
    http::splice(&client, &server);
    Some(())
}
