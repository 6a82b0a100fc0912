//! The CAs that this machine trusts.

use hybrid_core::tls::{self, Trust};
use rustls::pki_types::CertificateDer;

/// `SSL_CERT_FILE` and `SSL_CERT_DIR` replace them.
pub fn of_system() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// Those in this PEM, or with none the system's.
pub fn trust(pem: Option<&[u8]>) -> Trust {
    Trust::Only(pem.map_or_else(of_system, tls::certificates))
}
