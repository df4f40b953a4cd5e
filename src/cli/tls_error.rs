//! Error messages for failed TLS connections to the database.

use std::error::Error;

use xxl::TlsFailure;

/// Returns a message with cause and remedy, if `error` is a TLS error.
pub fn explain_tls_error(error: &sqlx::Error) -> Option<String> {
    let Some(problem) = TlsFailure::find(error) else {
        // The driver reports these itself: the server does not support TLS, or no CA certificate is
        // available.
        return matches!(error, sqlx::Error::Tls(_)).then(|| {
            format!(
                "TLS to the database failed ({}): enable TLS on the server and pass its CA as \
                 ssl-ca=FILE, or use ssl-mode=preferred without ssl-ca",
                error.source().map_or_else(String::new, ToString::to_string)
            )
        });
    };
    let remedy = match problem {
        TlsFailure::UnknownIssuer => {
            "pass the issuing CA as ssl-ca=FILE in the URL; to encrypt without verification, \
             use ssl-mode=required without ssl-ca"
        }
        TlsFailure::CaUsedAsServer => {
            "install a server certificate with CA:FALSE; to encrypt without verification, use \
             ssl-mode=required without ssl-ca"
        }
        TlsFailure::Version1 => {
            "install a v3 certificate on the server, or set ssl-mode=disabled in the URL"
        }
        TlsFailure::WrongName => {
            "use a name from its subjectAltName as the host or as tls-sni-servername=NAME, or \
             verify only the CA with ssl-mode=verify_ca"
        }
        TlsFailure::OutsideValidity => "renew the certificate, or correct the system clock",
        TlsFailure::NoCommonProtocol | TlsFailure::NotTls | TlsFailure::Other(_) => {
            "check the server's TLS settings, or set ssl-mode=disabled in the URL"
        }
    };
    Some(format!("TLS to the database failed because {problem}: {remedy}"))
}
