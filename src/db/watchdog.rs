//! Inspects or kills a pooled connection on the server, over a second connection.
//!
//! A firewall or a failover can leave a connection half-open, which the client cannot distinguish
//! from a slow statement. The process list of the server that holds the connection's named lock
//! distinguishes them. Behind a proxy, the second connection may reach another server or wait for a
//! backend; both results are inconclusive.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Executor, MySqlConnection, Row};
use tokio::time::{sleep, timeout};

use super::error::DbError;
use super::open::{AccessMode, ConnectionIdentity, OpenConnection, SERVER_IDENTITY};
use super::pool::{Pool, PoolSettings};
use super::sql::ToSql;

const MIN_PROBE_INTERVAL: Duration = Duration::from_secs(2);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(6);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// A single probe could run between the end of a statement and the arrival of its response.
const FAILED_PROBE_LIMIT: u32 = 2;

/// Detects a dead connection during one request.
pub(super) struct Watchdog<'a> {
    pub db: &'a Pool,
    pub connection: &'a ConnectionIdentity,
    /// The pool's generation when the connection was acquired.
    pub generation: u64,
    /// The number of rows and statement results received for the request.
    pub reply_count: &'a AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ProbeResult {
    /// The connection's server is executing its statement.
    Executing,
    /// The connection is idle or absent in its server's process list.
    NotExecuting,
    /// Connecting to the address failed or timed out.
    Unreachable,
    /// The probe reached another server, after a failover or through a load-balancing proxy.
    OtherServer,
    /// The address is reachable, but the probe was rejected or timed out.
    Inconclusive,
}

impl Watchdog<'_> {
    /// Resolves when the connection is dead, or `statement_timeout` has elapsed.
    pub async fn wait_for_failure(self, statement_timeout: Duration) -> DbError {
        let mut last_probe = None;
        let probe_result = timeout(statement_timeout, self.probe_until_dead(&mut last_probe)).await;
        if probe_result.is_ok() {
            DbError::Disconnected(
                "no response, and the server is unreachable or is not executing the statement"
                    .into(),
            )
        } else if last_probe == Some(ProbeResult::OtherServer) {
            DbError::Disconnected(format!(
                "no response within {} s, and new connections reach another server",
                statement_timeout.as_secs_f64()
            ))
        } else {
            DbError::Timeout(statement_timeout)
        }
    }

    async fn probe_until_dead(&self, last_probe: &mut Option<ProbeResult>) {
        let mut interval = MIN_PROBE_INTERVAL;
        let mut failed_probe_count = 0;
        while failed_probe_count < FAILED_PROBE_LIMIT {
            let initial_reply_count = self.reply_count.load(Ordering::Relaxed);
            let has_no_new_replies =
                || self.reply_count.load(Ordering::Relaxed) == initial_reply_count;
            sleep(interval).await;
            *last_probe =
                if has_no_new_replies() { Some(Box::pin(self.probe_server()).await) } else { None };
            let has_failed = match last_probe {
                Some(ProbeResult::NotExecuting | ProbeResult::Unreachable) => true,
                // If another connection of the pool has also failed, a failover has occurred.
                Some(ProbeResult::OtherServer) => self.db.get_generation() != self.generation,
                Some(ProbeResult::Executing | ProbeResult::Inconclusive) | None => false,
            };
            if has_failed && has_no_new_replies() {
                interval = MIN_PROBE_INTERVAL;
                failed_probe_count += 1;
            } else {
                interval = (2 * interval).min(MAX_PROBE_INTERVAL);
                failed_probe_count = 0;
            }
        }
    }

    async fn probe_server(&self) -> ProbeResult {
        // A proxy completes the handshake itself, and reports a failed backend on the watched
        // connection. So only a failure up to the handshake counts as unreachable.
        match timeout(PROBE_TIMEOUT, self.db.settings().connection_config.connect()).await {
            Err(_) | Ok(Err(sqlx::Error::Io(_))) => ProbeResult::Unreachable,
            Ok(Err(_)) => ProbeResult::Inconclusive,
            Ok(Ok(driver)) => match timeout(PROBE_TIMEOUT, self.read_process_list(driver)).await {
                Ok(Ok(result)) => result,
                _ => ProbeResult::Inconclusive,
            },
        }
    }

    async fn read_process_list(&self, driver: MySqlConnection) -> sqlx::Result<ProbeResult> {
        // One statement, because a proxy may route each statement to another server.
        let select = format!(
            "SELECT {SERVER_IDENTITY}, EXISTS (
               SELECT 1 FROM information_schema.processlist
               WHERE id = IS_USED_LOCK({}) AND command <> 'Sleep'
                 AND COALESCE(state, '') NOT IN ('Sending to client', 'Writing to net'))",
            self.connection.lock_name.to_sql()
        );
        let mut probe_connection =
            OpenConnection::initialize(driver, self.db.lease_duration()).await?;
        let rows = fetch_rows(&mut probe_connection, &select).await?;
        probe_connection.close().await;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        Ok(if row.try_get_unchecked::<&str, _>(0)? != self.connection.server {
            ProbeResult::OtherServer
        } else if row.try_get_unchecked::<&str, _>(1)? == "1" {
            ProbeResult::Executing
        } else {
            ProbeResult::NotExecuting
        })
    }
}

/// Kills the connection that holds `lock_name`, and waits until the server has rolled it back.
///
/// The KILL contains no literal connection id, which ProxySQL would interpret as a proxy session
/// id, and another backend as an unrelated client. The executing server evaluates `IS_USED_LOCK`,
/// so on any other server the KILL matches no connection.
pub(super) async fn kill_connection(pool: &PoolSettings, lock_name: &str) -> anyhow::Result<()> {
    // This connection bypasses the pool, which may be exhausted.
    let mut connection =
        OpenConnection::open(&pool.connection_config, pool.lease_duration, AccessMode::Read)
            .await?;
    let lock_owner_sql = format!("IS_USED_LOCK({})", lock_name.to_sql());
    let select = format!("SELECT 1 FROM DUAL WHERE {lock_owner_sql} IS NOT NULL");
    while !fetch_rows(&mut connection, &select).await?.is_empty() {
        // KILL fails if the connection has already ended, which the next SELECT detects.
        let _ = fetch_rows(&mut connection, &format!("KILL {lock_owner_sql}")).await;
        sleep(Duration::from_millis(10)).await;
    }
    connection.close().await;
    Ok(())
}

async fn fetch_rows(connection: &mut OpenConnection, sql: &str) -> sqlx::Result<Vec<MySqlRow>> {
    let text = AssertSqlSafe(format!("/* selection-executor watchdog */ {sql}"));
    connection.driver.fetch_all(text).await
}
