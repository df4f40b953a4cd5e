//! The HTTP server. It limits the connections, memory and time that a client can consume.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::error::BodyError;

/// A connection beyond this limit is closed immediately.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_BODY_BYTES: usize = 1024 * 1024;
/// The timeout for a request's head, including idle time, and separately for its body. The JDK
/// closes idle connections after 5 s, so it never reuses one that the server is about to close.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// This limit closes the connection of a client that sends requests but reads no responses.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(300);
/// The time for draining a client's input after the last response. It equals the admin's request
/// timeout.
const LINGER_TIMEOUT: Duration = Duration::from_secs(3);
const GZIP_MAGIC_NUMBER: [u8; 2] = [0x1f, 0x8b];

pub async fn bind_listener(ip: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    // The IPv6 wildcard address also accepts IPv4. The IPv4 wildcard is the fallback for hosts
    // without IPv6.
    let ips =
        ip.map_or(vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()], |ip| vec![ip]);
    let addresses: Vec<SocketAddr> = ips.into_iter().map(|ip| (ip, port).into()).collect();
    TcpListener::bind(addresses.as_slice()).await
}

/// Serves until the future is dropped, which closes every connection.
pub async fn serve_connections(listener: TcpListener, router: Router) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((stream, _)) if connections.len() < MAX_CONNECTIONS => {
                connections.spawn(serve_connection(stream, router.clone()));
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Errors are ignored, because they affect only this client.
async fn serve_connection(mut stream: TcpStream, router: Router) {
    let _ = stream.set_nodelay(true);
    serve_requests(&mut stream, router).await;
    // Closing a socket with unread data resets the connection, so a client that is still sending a
    // rejected body would not receive the error response. The remaining input is therefore read and
    // discarded.
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER_TIMEOUT, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}

async fn serve_requests(stream: &mut TcpStream, router: Router) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(READ_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection = pin!(connection);
    if timeout(MAX_CONNECTION_AGE, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(MAX_CONNECTION_AGE, connection).await;
    }
}

/// Reads `body` within the server's size and time limits. A compressed body is rejected.
pub async fn read_body(headers: &HeaderMap, body: Body) -> Result<Bytes, BodyError> {
    let bytes = timeout(READ_TIMEOUT, axum::body::to_bytes(body, MAX_BODY_BYTES))
        .await
        .map_err(|_| BodyError::Timeout)?
        .map_err(|_| BodyError::TooLarge)?;
    match detect_compression(headers, &bytes) {
        Some(encoding) => Err(BodyError::Compressed(encoding.into())),
        None => Ok(bytes),
    }
}

/// A gateway may remove `Content-Encoding`, or keep it after decompressing, so detection inspects
/// `body` too.
fn detect_compression<'a>(headers: &'a HeaderMap, body: &[u8]) -> Option<&'a str> {
    if body.starts_with(&GZIP_MAGIC_NUMBER) {
        return Some("gzip");
    }
    let encoding = headers.get(CONTENT_ENCODING)?.to_str().ok()?;
    let is_compression = ["deflate", "br", "zstd"].contains(&encoding.to_lowercase().as_str());
    (is_compression && str::from_utf8(body).is_err()).then_some(encoding)
}
