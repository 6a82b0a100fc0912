//! Finds out who signed a certificate that is not trusted. The TLS library's error does not say.

use super::{Net, address};
use hybrid_engine::calls::obstacle::Obstacle;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use std::sync::{Arc, OnceLock};

/// Notes the server's certificate, and refuses it like any other. So nothing is ever sent.
#[derive(Debug, Default)]
struct Onlooker(OnceLock<Obstacle>);

impl ServerCertVerifier for Onlooker {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // The last of the chain names the root that the node would have to trust.
        let _ = self
            .0
            .set(Obstacle::issuer_of(chain.last().unwrap_or(leaf)));
        Err(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(CertificateError::UnknownIssuer.into())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        default_provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}

impl Net {
    pub(super) async fn issuer(&self, url: &str) -> Option<Obstacle> {
        let onlooker = Arc::new(Onlooker::default());
        let config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .ok()?
            .dangerous()
            .with_custom_certificate_verifier(onlooker.clone())
            .with_no_client_auth();
        let client = self
            .client_for(url, None)
            .ok()?
            .tls_backend_preconfigured(config);
        let request = client
            .build()
            .ok()?
            .head(format!("https://{}/", address(url)));
        let _ = request.send().await;
        onlooker.0.get().cloned()
    }
}
