//! The trusted root certificates, and the classification of TLS errors.

use std::error::Error;
use std::sync::OnceLock;
use std::{fmt, io, iter};

use rustls::pki_types::CertificateDer;
use rustls::{AlertDescription, CertificateError, RootCertStore};

pub(crate) static ROOT_CERTIFICATES: OnceLock<Vec<CertificateDer<'static>>> = OnceLock::new();

/// Makes every HTTP client of this crate trust `roots` instead of loading the system's root
/// certificates. Only the first call has an effect.
pub fn set_root_certificates(mut roots: Vec<CertificateDer<'static>>) {
    // A single invalid certificate would make reqwest reject the whole list.
    roots.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
    let _ = ROOT_CERTIFICATES.set(roots);
}

/// The cause of a failed TLS handshake. `Display` prints only the cause, because the remedy depends
/// on the caller's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TlsFailure {
    UnknownIssuer,
    /// The certificate has `CA:TRUE`, the default of `openssl req -x509`. rustls rejects it even if
    /// it is trusted.
    CaUsedAsServer,
    Version1,
    WrongName,
    OutsideValidity,
    NoCommonProtocol,
    NotTls,
    Other(String),
}

impl TlsFailure {
    /// Searches `error` and its source chain for a TLS failure.
    pub fn find(error: &(dyn Error + 'static)) -> Option<Self> {
        list_causes(error).find_map(|cause| cause.downcast_ref()).map(Self::from_rustls)
    }

    fn from_rustls(error: &rustls::Error) -> Self {
        use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};
        match error {
            InvalidCertificate(error) => Self::from_certificate(error),
            PeerIncompatible(_)
            | AlertReceived(
                AlertDescription::ProtocolVersion | AlertDescription::HandshakeFailure,
            ) => Self::NoCommonProtocol,
            InvalidMessage(_) => Self::NotTls,
            other => Self::Other(other.to_string()),
        }
    }

    fn from_certificate(error: &CertificateError) -> Self {
        match error {
            // `BadSignature` means that the issuer is a different CA with the name of a trusted
            // one.
            CertificateError::UnknownIssuer | CertificateError::BadSignature => Self::UnknownIssuer,
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                Self::WrongName
            }
            CertificateError::Expired
            | CertificateError::ExpiredContext { .. }
            | CertificateError::NotValidYet
            | CertificateError::NotValidYetContext { .. } => Self::OutsideValidity,
            CertificateError::Other(other) => match other.0.downcast_ref() {
                Some(webpki::Error::CaUsedAsEndEntity) => Self::CaUsedAsServer,
                Some(webpki::Error::UnsupportedCertVersion) => Self::Version1,
                _ => Self::Other(format!("the server's certificate is invalid ({other})")),
            },
            other => Self::Other(format!("the server's certificate is invalid ({other})")),
        }
    }
}

impl fmt::Display for TlsFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnknownIssuer => "the server's certificate is self-signed or from an unknown CA",
            Self::CaUsedAsServer => {
                "the server's certificate is a self-signed or other CA certificate (CA:TRUE), \
                 which cannot identify a server"
            }
            Self::Version1 => "the server's certificate is X.509 v1, and only v3 is supported",
            Self::WrongName => "the server's certificate is for another host name",
            Self::OutsideValidity => "the server's certificate has expired or is not valid yet",
            Self::NoCommonProtocol => {
                "the server offers no TLS 1.2 or 1.3 cipher that the executor supports"
            }
            Self::NotTls => "the server did not respond with TLS",
            Self::Other(cause) => cause,
        })
    }
}

/// Iterates over `error` and its source chain. An `io::Error` is unwrapped explicitly, because its
/// `source` method skips the wrapped error.
pub(crate) fn list_causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    })
}
