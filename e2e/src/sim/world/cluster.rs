//! The connections of the stand-in cluster, which may be watches that last for minutes.

use super::World;
use crate::http::{self, Request, Response};
use crate::pki::Identity;
use crate::tls;
use rustls::{ServerConnection, StreamOwned};
use serde_json::json;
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
    let answer = match fault {
        Some(ClusterFault::Answers(status)) => Ok(Response::text(status, "")),
        _ => {
            let shared = world.upgrade()?;
            let mut world = shared.lock().unwrap();
            if request.path().contains("kube-node-lease")
                && world.cloud.kubelet_posts
                && world.kubelet_works()
            {
                world.cloud.lease_renewed_at = jiff::Timestamp::now().as_second();
            }
            world.cloud.answer_as_cluster(&request)
        }
    };
    match answer {
        Ok(response) => response.send(&mut stream),
        Err(node) => watch(&mut stream, &request, &node, world)?,
    }
    stream.conn.send_close_notify();
    stream.flush().ok()
}

fn chunk(stream: &mut Stream, bytes: &[u8]) -> Option<()> {
    stream
        .write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
        .ok()
}

/// `None` breaks the connection off.
fn watch(
    stream: &mut Stream,
    request: &Request,
    node: &str,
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
    let mut last = None;
    while Instant::now() < end {
        let now = world.upgrade()?.lock().unwrap().cloud.node_object(node);
        let event = match (&last, &now) {
            _ if fault(world).is_some() => return None,
            (None, Some(new)) => Some(("ADDED", new)),
            (Some(old), Some(new)) if old != new => Some(("MODIFIED", new)),
            (Some(old), None) => Some(("DELETED", old)),
            _ => None,
        };
        if let Some((kind, object)) = event {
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
