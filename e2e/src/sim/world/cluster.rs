//! The connections of the stand-in cluster, which may be watches that last for minutes.

use super::World;
use crate::cloud::Cloud;
use crate::http::{self, Request, Response};
use crate::pki::Identity;
use crate::tls;
use rustls::{ServerConnection, StreamOwned};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::{Mutex, Weak};
use std::time::{Duration, Instant};

type Stream = StreamOwned<ServerConnection, TcpStream>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClusterFault {
    Down,
    Hangs,
    Answers(u16),
    /// Each write but the renewal of a Lease takes this long.
    SlowWrites(Duration),
}

fn fault(world: &Weak<Mutex<World>>) -> Option<ClusterFault> {
    let Some(shared) = world.upgrade() else {
        return Some(ClusterFault::Down);
    };
    let mut world = shared.lock().unwrap();
    match (world.cloud.reachable, world.network()) {
        (true, network) => network.cluster_fault,
        (false, network) if network.drops_packets => Some(ClusterFault::Hangs),
        (false, _) => Some(ClusterFault::Down),
    }
}

pub fn serve(mut stream: TcpStream, identity: &Identity, world: &Weak<Mutex<World>>) -> Option<()> {
    let fault = fault(world);
    if let Some(ClusterFault::Down | ClusterFault::Hangs) = fault {
        return (fault == Some(ClusterFault::Hangs)).then(|| http::hang(&mut stream));
    }
    let mut stream = tls::accept(stream, identity);
    let request = Request::read_head(&mut stream)?.read_body(&mut stream)?;
    if let Some(ClusterFault::SlowWrites(time)) = fault
        && request.method != "GET"
        && !request.path().contains("/leases")
        && !request.path().ends_with("reviews")
    {
        std::thread::sleep(time);
    }
    let answer = match fault {
        Some(ClusterFault::Answers(status)) => Ok(Response::text(status, "")),
        _ => {
            let shared = world.upgrade()?;
            let mut world = shared.lock().unwrap();
            if request.path().contains("kube-node-lease")
                && world.cloud.kubelet_posts
                && world.kubelet_renews_its_lease()
            {
                world.cloud.lease_renewed_at = jiff::Timestamp::now().as_second();
            }
            world.cloud.answer_as_cluster(&request)
        }
    };
    match answer {
        Ok(response) => response.send(&mut stream),
        Err(node) => watch(&mut stream, &request, node.as_deref(), world)?,
    }
    stream.conn.send_close_notify();
    stream.flush().ok()
}

fn chunk(stream: &mut Stream, bytes: &[u8]) -> Option<()> {
    stream
        .write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
        .ok()
}

fn watched(cloud: &Cloud, only: Option<&str>) -> BTreeMap<String, serde_json::Value> {
    let names = cloud
        .nodes
        .keys()
        .filter(|name| only.is_none_or(|only| only == *name));
    names
        .filter_map(|name| Some((name.clone(), cloud.node_object(name)?)))
        .collect()
}

/// `None` breaks the connection off.
fn watch(
    stream: &mut Stream,
    request: &Request,
    node: Option<&str>,
    world: &Weak<Mutex<World>>,
) -> Option<()> {
    let end =
        Instant::now() + Duration::from_secs(request.query().get("timeoutSeconds")?.parse().ok()?);
    stream
        .write_all(b"HTTP/1.1 200 \r\ntransfer-encoding: chunked\r\n\r\n")
        .ok()?;
    stream
        .sock
        .set_read_timeout(Some(Duration::from_millis(20)))
        .ok()?;
    let mut last = BTreeMap::new();
    while Instant::now() < end {
        let now = watched(&world.upgrade()?.lock().unwrap().cloud, node);
        if !matches!(fault(world), None | Some(ClusterFault::SlowWrites(_))) {
            return None;
        }
        for name in BTreeSet::from_iter(last.keys().chain(now.keys())) {
            let (kind, object) = match (last.get(name), now.get(name)) {
                (None, Some(new)) => ("ADDED", new),
                (Some(old), Some(new)) if old != new => ("MODIFIED", new),
                (Some(old), None) => ("DELETED", old),
                _ => continue,
            };
            // A chunk need not be a whole event.
            let line = format!("{}\n", json!({"type": kind, "object": object}));
            line.as_bytes()
                .chunks(line.len() / 2 + 1)
                .try_for_each(|half| chunk(stream, half))?;
        }
        last = now;
        // The wait between two looks, which ends early if the client has gone.
        stream
            .read(&mut [0])
            .err()
            .filter(|error| error.kind() == ErrorKind::WouldBlock)?;
    }
    chunk(stream, b"")
}
