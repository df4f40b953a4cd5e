//! Keeps the executor registered with each admin. Every admin has a separate loop, so an
//! unresponsive admin delays no other.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::Url;
use tokio::net::{UdpSocket, lookup_host};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::admin::AdminClient;
use crate::metrics::ExecutorMetrics;
use crate::settings::format_address;

/// An admin removes an executor after 90 s without a heartbeat.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(3);

pub struct Registration {
    /// The address to register: configured, or derived once from the route to the first routable
    /// admin.
    pub address: OnceCell<String>,
    pub port: u16,
    pub admins: Vec<Arc<AdminClient>>,
    pub metrics: ExecutorMetrics,
}

impl Registration {
    /// Sends heartbeats to `admin` until `shutdown` is cancelled, then deregisters.
    pub async fn maintain_registration(&self, admin: &AdminClient, shutdown: &CancellationToken) {
        shutdown.run_until_cancelled(self.run_heartbeat_loop(admin)).await;
        if let Some(address) = self.address.get()
            && let Err(error) = admin.deregister(address).await
        {
            tracing::warn!(admin = %admin.url(), "cannot deregister: {error:#}");
        }
    }

    /// Logs a warning if the configured address has a local host but not the listening port, which
    /// happens when it is copied from the Java executor. Such an address is valid behind a local
    /// proxy.
    pub async fn warn_about_port_mismatch(&self) {
        let Some(url) = self.address.get().and_then(|address| Url::parse(address).ok()) else {
            return;
        };
        if let Some(host) = url.host_str()
            && let Some(address_port) = url.port_or_known_default()
            && address_port != self.port
            && is_local_host(host).await
        {
            tracing::warn!(
                "XXL_JOB_EXECUTOR_ADDRESS {url} names this machine with port {address_port}, but \
                 the executor listens on port {}. Unless a proxy forwards it, no trigger arrives: \
                 correct the address or XXL_JOB_EXECUTOR_PORT",
                self.port
            );
        }
    }

    async fn run_heartbeat_loop(&self, admin: &AdminClient) {
        let gauge = self.metrics.get_registration_gauge(admin.url().as_str());
        let mut previous_result = None;
        loop {
            let result = self.send_heartbeat(admin).await.map_err(|error| format!("{error:#}"));
            gauge.set(result.is_ok().into());
            if previous_result.as_ref() != Some(&result) {
                match &result {
                    Ok(address) => tracing::info!(admin = %admin.url(), address, "registered"),
                    Err(error) => tracing::warn!(admin = %admin.url(), "cannot register: {error}"),
                }
            }
            tokio::time::sleep(if result.is_ok() { HEARTBEAT_INTERVAL } else { RETRY_INTERVAL })
                .await;
            previous_result = Some(result);
        }
    }

    async fn send_heartbeat(&self, admin: &AdminClient) -> Result<&str> {
        let address = self.address.get_or_try_init(|| self.find_address()).await?;
        admin.register(address).await?;
        Ok(address)
    }

    async fn find_address(&self) -> Result<String> {
        for admin in &self.admins {
            if let Ok(Some(ip)) = tokio::time::timeout(RETRY_INTERVAL, find_source_ip(admin)).await
            {
                return Ok(format_address(&ip, self.port));
            }
        }
        None.context("no route to any host in XXL_JOB_ADMIN_ADDRESSES")
    }
}

/// Binding a socket succeeds only for a local address.
async fn is_local_host(host: &str) -> bool {
    UdpSocket::bind(format!("{host}:0")).await.is_ok()
}

/// Returns the source IP of the route to `admin`. Connecting a UDP socket sends no packet; the
/// kernel only selects a route.
async fn find_source_ip(admin: &AdminClient) -> Option<String> {
    let target = format!("{}:{}", admin.url().host_str()?, admin.url().port_or_known_default()?);
    // Like the JVM, this prefers IPv4 if the host has both address families.
    let remote = lookup_host(target).await.ok()?.min_by_key(|address| address.is_ipv6())?;
    let wildcard: IpAddr =
        if remote.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((wildcard, 0)).await.ok()?;
    socket.connect(remote).await.ok()?;
    Some(socket.local_addr().ok()?.ip().to_string())
}
