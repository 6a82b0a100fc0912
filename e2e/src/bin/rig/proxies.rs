//! What stands between a desk and its cluster: proxies, and a gateway such as Rancher's.

use hybrid_e2e::base64;
use hybrid_e2e::http::{Request, Response};
use hybrid_e2e::pki::Identity;
use hybrid_e2e::tls::{self, Client, Endpoint};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const LOGIN: &str = "jdoe:p@ss-s3cr3tmarker";
/// The same, as a URL has it.
pub const LOGIN_IN_URL: &str = "jdoe:p%40ss-s3cr3tmarker";
pub const GATEWAY_PATH: &str = "/k8s/clusters/c-1";

/// It speaks HTTP and SOCKS 5 on one port, and wants a login.
pub struct Proxy {
    pub endpoint: Endpoint,
    was_asked: Arc<AtomicBool>,
}

impl Proxy {
    pub fn start() -> Self {
        let was_asked = Arc::new(AtomicBool::new(false));
        let flag = was_asked.clone();
        let endpoint = Endpoint::listen("127.0.0.1:0", move |mut client| {
            flag.store(true, Ordering::SeqCst);
            let mut first = [0];
            let is_socks = client.peek(&mut first).is_ok() && first == [5];
            let target = if is_socks {
                greet_by_socks(&mut client)
            } else {
                greet_by_http(&mut client)
            };
            if let Some(server) = target.and_then(|target| TcpStream::connect(target).ok()) {
                hybrid_e2e::http::splice(&client, &server);
            }
        });
        Self {
            endpoint,
            was_asked,
        }
    }

    /// Since the last call.
    pub fn was_asked(&self) -> bool {
        self.was_asked.swap(false, Ordering::SeqCst)
    }
}

fn greet_by_http(client: &mut TcpStream) -> Option<String> {
    let request = Request::read_head(client)?;
    if request.header("proxy-authorization") != format!("Basic {}", base64(LOGIN)) {
        Response::text(407, "").send(client);
        return None;
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
    Some(request.target)
}

fn bytes(client: &mut TcpStream, count: usize) -> Option<Vec<u8>> {
    let mut read = vec![0; count];
    client.read_exact(&mut read).ok().map(|()| read)
}

/// A text that follows its length, after `skipped` other bytes.
fn text(client: &mut TcpStream, skipped: usize) -> Option<String> {
    let length = bytes(client, skipped + 1)?[skipped];
    String::from_utf8(bytes(client, length.into())?).ok()
}

fn greet_by_socks(client: &mut TcpStream) -> Option<String> {
    text(client, 1)?;
    client.write_all(&[5, 2]).ok()?;
    let is_known = format!("{}:{}", text(client, 1)?, text(client, 0)?) == LOGIN;
    client
        .write_all(&[1, (!is_known).into()])
        .ok()
        .filter(|()| is_known)?;
    let (host, port) = (text(client, 4)?, bytes(client, 2)?);
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).ok()?;
    Some(format!("{host}:{}", u16::from_be_bytes([port[0], port[1]])))
}

/// It has an address and a CA of its own, and passes on the reads under its path.
pub fn gateway(address: &str, identity: Identity, cluster: Client) -> Endpoint {
    let cluster = Arc::new(cluster);
    Endpoint::listen(address, move |stream| {
        tls::exchange(tls::accept(stream, &identity), |request| {
            let Some(path) = request.target.strip_prefix(GATEWAY_PATH) else {
                return Some(Response::text(404, ""));
            };
            let token = request
                .header("authorization")
                .trim_start_matches("Bearer ");
            let (status, body) = cluster.send(
                token,
                "GET",
                path,
                "application/json",
                &serde_json::Value::Null,
            );
            // A long answer comes in chunks, each after a line with its size.
            let is_chunked = body.ends_with("0\r\n\r\n");
            let body = if is_chunked {
                body.split("\r\n").skip(1).step_by(2).collect()
            } else {
                body
            };
            Some(Response::text(status, body).with("content-type", "application/json"))
        });
    })
}
