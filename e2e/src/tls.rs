//! Loopback servers, with TLS and without.

use crate::http::{self, Request, Response, Server};
use crate::pki::Identity;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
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
