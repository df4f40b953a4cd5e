//! The HTTP client for requests to the admin, and to any other service that a handler calls.

use anyhow::{Result, ensure};
use reqwest::{Certificate, Client, ClientBuilder, Response, Url, redirect};

use crate::tls::{ROOT_CERTIFICATES, TlsFailure, list_causes};

/// Some gateways reject requests without a `User-Agent` header.
const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));

/// Returns a client builder for requests to `urls` that contain a token. The client verifies TLS
/// certificates, follows no redirects and uses no proxy.
pub fn create_http_client_builder<'a>(urls: impl IntoIterator<Item = &'a Url>) -> ClientBuilder {
    let builder =
        Client::builder().user_agent(USER_AGENT).redirect(redirect::Policy::none()).no_proxy();
    // Without an HTTPS URL no root certificate is needed, and loading them would take most of the
    // startup time.
    if urls.into_iter().all(|url| url.scheme() != "https") {
        return builder.tls_certs_only([]);
    }
    match ROOT_CERTIFICATES.get() {
        Some(roots) => {
            builder.tls_certs_only(roots.iter().filter_map(|root| Certificate::from_der(root).ok()))
        }
        None => builder,
    }
}

/// Formats the cause of `error` and, for a TLS failure, the remedy. The message omits the URL.
pub fn describe_http_error(error: &reqwest::Error) -> String {
    if let Some(status) = error.status() {
        return format!("the server returned HTTP {status}");
    }
    let Some(problem) = TlsFailure::find(error) else {
        let cause = list_causes(error).skip(1).last();
        return match cause {
            _ if error.is_timeout() => "the request timed out".into(),
            Some(cause) => format!("the request failed: {cause}"),
            None => "the request failed".into(),
        };
    };
    let remedy = match problem {
        TlsFailure::UnknownIssuer => {
            "add its CA, or the certificate itself if self-signed, to the system's trusted \
             certificates, or set SSL_CERT_FILE to a PEM file that contains it"
        }
        TlsFailure::CaUsedAsServer | TlsFailure::Version1 => {
            "give the server a v3 certificate with CA:FALSE and its host in subjectAltName"
        }
        TlsFailure::WrongName => {
            "put a name from the certificate's subjectAltName in the URL, or reissue it for this host"
        }
        TlsFailure::OutsideValidity => "renew it, or correct this machine's clock",
        TlsFailure::NotTls => "check the port, or use http:// in the URL",
        TlsFailure::NoCommonProtocol | TlsFailure::Other(_) => "check the server's TLS settings",
    };
    format!("TLS failed because {problem}: {remedy}")
}

/// Reads the body of `response`, and fails as soon as it exceeds `max_bytes`.
pub async fn read_response_body(mut response: Response, max_bytes: usize) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= max_bytes, "the response body is larger than {max_bytes} bytes");
    }
    Ok(body)
}
