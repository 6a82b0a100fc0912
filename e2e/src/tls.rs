//! Loopback servers, with TLS and without, and a client for a cluster.

use crate::http::{self, Request, Response, Server};
use crate::pki::Identity;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

pub struct Endpoint {
    pub address: SocketAddr,
    _server: Server,
}

impl Endpoint {
    pub fn listen(address: &str, serve: impl Fn(TcpStream) + Send + Clone + 'static) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let address = listener.local_addr().unwrap();
        let accept = move || listener.accept().map(|(stream, _)| stream);
        let _server = Server::start(accept, move || drop(TcpStream::connect(address)), serve);
        Self { address, _server }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }
}

pub fn accept(stream: TcpStream, identity: &Identity) -> StreamOwned<ServerConnection, TcpStream> {
    let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key);
    StreamOwned::new(
        ServerConnection::new(Arc::new(config.unwrap())).unwrap(),
        stream,
    )
}

/// Serves one request. With no answer, it hangs.
pub fn exchange(mut stream: impl Read + Write, answer: impl FnOnce(&Request) -> Option<Response>) {
    let request = Request::read_head(&mut stream).and_then(|head| head.read_body(&mut stream));
    match request.map(|request| answer(&request)) {
        Some(Some(response)) => response.send(&mut stream),
        Some(None) => http::hang(&mut stream),
        None => {}
    }
}

pub struct Client {
    address: SocketAddr,
    config: Arc<ClientConfig>,
}

impl Client {
    pub fn new(url: &str, authority: &str) -> Self {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(authority.as_bytes()) {
            roots.add(certificate.unwrap()).unwrap();
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        Self {
            address: url.trim_start_matches("https://").parse().unwrap(),
            config: config.into(),
        }
    }

    pub fn connect(&self) -> StreamOwned<ClientConnection, TcpStream> {
        let connection =
            ClientConnection::new(self.config.clone(), self.address.ip().into()).unwrap();
        let stream = TcpStream::connect(self.address).unwrap();
        // Otherwise each request waits 40 ms for an acknowledgement.
        stream.set_nodelay(true).unwrap();
        StreamOwned::new(connection, stream)
    }

    /// Gives the status, and the body as it came, perhaps in chunks.
    pub fn send(
        &self,
        token: &str,
        method: &str,
        path: &str,
        content_type: &str,
        body: &serde_json::Value,
    ) -> (u16, String) {
        let headers = [
            ("host", "cluster"),
            ("connection", "close"),
            ("authorization", &format!("Bearer {token}")),
            ("content-type", content_type),
        ];
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        http::call(self.connect(), method, path, &headers, &body).unwrap()
    }

    /// As the cluster's administrator. A PATCH is a merge patch.
    pub fn administer(&self, method: &str, path: &str, body: &serde_json::Value) -> (u16, String) {
        let content_type = match method {
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        self.send(crate::ADMIN_TOKEN, method, path, content_type, body)
    }
}
