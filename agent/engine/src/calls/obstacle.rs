//! Why no reply came.

use hybrid_core::text::strip_controls;
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// For this many seconds.
    Silence(u64),
    /// The status with which a proxy refused a tunnel.
    ProxyRefusal(u16),
    /// With the name of the CA that signed the server's certificate, if that is known.
    UnknownIssuer(Option<String>),
    CertificateExpired,
    CertificateNotYetValid,
    /// It is for another name, or is damaged.
    CertificateInvalid,
    /// In the words of the operating system or of a library. They are shown, and never read.
    Other(String),
}

impl Obstacle {
    /// An unknown issuer, named from the certificate that the server showed.
    pub fn issuer_of(der: &[u8]) -> Self {
        let parsed = x509_parser::parse_x509_certificate(der).ok();
        let issuer = parsed.map(|(_, certificate)| certificate.issuer().to_string());
        // The server chose this text.
        let printable = |name: String| strip_controls(&name).chars().take(200).collect();
        Self::UnknownIssuer(issuer.map(printable))
    }

    /// Whether the connection got as far as the server's certificate.
    pub fn is_about_a_certificate(&self) -> bool {
        !matches!(
            self,
            Self::Silence(_) | Self::ProxyRefusal(_) | Self::Other(_)
        )
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silence(seconds) => write!(f, "no answer in {seconds} s"),
            Self::ProxyRefusal(407) => f.write_str("it answers 407: it wants a user name and password, or other ones, before it opens a tunnel"),
            Self::ProxyRefusal(status) => write!(f, "it answers {status}, and refuses a tunnel to this host"),
            Self::UnknownIssuer(issuer) => {
                let issuer = issuer.as_ref().map_or("a CA".into(), |name| format!("`{name}`"));
                write!(f, "UnknownIssuer: its certificate is signed by {issuer}, which the node does not trust")
            }
            Self::CertificateExpired => f.write_str("by the node's clock, its certificate expired"),
            Self::CertificateNotYetValid => f.write_str("by the node's clock, its certificate is not valid yet"),
            Self::CertificateInvalid => f.write_str("its certificate is for another name, or does not verify"),
            Self::Other(words) => f.write_str(words),
        }
    }
}
