//! Opens a connection, and sets its session variables so that the server's defaults do not affect
//! query results.

use std::time::{Duration, Instant};

use sqlx::{AssertSqlSafe, Executor, MySqlConnection, Row};
use tokio::time::timeout;

use super::error::DbError;
use super::packet::PacketLimit;
use crate::db::config::ConnectionConfig;

/// SQL expression that is 1 on a read-only server and 0 otherwise. MariaDB 12 returns `@@read_only`
/// as ON or OFF.
pub const IS_READ_ONLY: &str =
    "(CONCAT(@@read_only) NOT IN ('0', 'OFF') OR CONCAT(@@innodb_read_only) NOT IN ('0', 'OFF'))";

/// SQL expression that distinguishes the servers behind one address. MariaDB has no `server_uuid`.
pub(super) const SERVER_IDENTITY: &str =
    "CONCAT_WS(' ', @@hostname, @@port, @@server_id /*!50709 , @@server_uuid */)";

/// The access mode of a pool's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessMode {
    /// Requires the primary.
    Write,
    /// Accepts the primary or a read-only replica.
    Read,
}

/// Identifies a connection on the server, so that a second connection can inspect or kill it.
pub(super) struct ConnectionIdentity {
    /// A named lock that is held until the connection closes. Connection ids are reused after a
    /// server restart, so a stored id could refer to another application's connection.
    pub lock_name: String,
    /// The [`SERVER_IDENTITY`] of the server that holds the lock.
    pub server: String,
}

pub(super) struct OpenConnection {
    pub driver: MySqlConnection,
    pub identity: ConnectionIdentity,
    pub packet_limit: PacketLimit,
    /// Whether the server was read-only when the connection was opened.
    is_read_only: bool,
    /// The time of the last request, including keepalives.
    pub last_response_at: Instant,
    /// The time of the last request other than a keepalive.
    pub last_used_at: Instant,
}

/// Builds the SET statements for every session variable that could change a result or abort a
/// statement. Only MariaDB executes the comments marked `M!`, and only MySQL those with a version
/// number.
///
/// A suspended process cannot enforce client-side timeouts, so the server-side timeouts, derived
/// from `lease_duration`, end its transaction. Strict mode prevents silent truncation.
fn build_session_settings_sql(lease_duration: Duration) -> String {
    let idle_seconds = lease_duration.as_secs();
    let lock_wait_seconds = (idle_seconds / 3).max(1);
    format!(
        "SET SESSION autocommit = 1, completion_type = 'NO_CHAIN',
           sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',
           sql_select_limit = 18446744073709551615, max_join_size = 18446744073709551615,
           sql_big_selects = 1, sql_safe_updates = 0, sql_auto_is_null = 0,
           unique_checks = 1, foreign_key_checks = 1, timestamp = DEFAULT,
           group_concat_max_len = 16777216, max_sort_length = 1024, div_precision_increment = 4,
           eq_range_index_dive_limit = 10,
           wait_timeout = {idle_seconds}, net_read_timeout = {idle_seconds}, net_write_timeout = {idle_seconds},
           innodb_lock_wait_timeout = {lock_wait_seconds}, lock_wait_timeout = {lock_wait_seconds}
           /*!50709 , max_execution_time = 0, range_optimizer_max_mem_size = 0 */
           /*!80003 , information_schema_stats_expiry = 0 */
           /*M! , max_statement_time = 0, in_predicate_conversion_threshold = 0,
             idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0,
             idle_write_transaction_timeout = 0, max_session_mem_used = 9223372036854775807,
             system_versioning_asof = DEFAULT */;
         SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE"
    )
}

impl OpenConnection {
    pub async fn open(
        config: &ConnectionConfig,
        lease_duration: Duration,
        access: AccessMode,
    ) -> Result<Self, DbError> {
        let connect = async { Self::initialize(config.connect().await?, lease_duration).await };
        let connection = timeout(config.connect_timeout, connect).await.map_err(|_| {
            DbError::Disconnected(format!(
                "connect timeout after {} s",
                config.connect_timeout.as_secs()
            ))
        })?;
        let connection =
            connection.map_err(|error| match config.explain_connect_error(&error) {
                Some(message) => DbError::Driver(message),
                None => DbError::new(&error, "connecting"),
            })?;
        if connection.is_read_only && access == AccessMode::Write {
            connection.close().await;
            return Err(DbError::ReadOnly);
        }
        Ok(connection)
    }

    /// Configures the session of a new connection, and takes its named lock.
    pub async fn initialize(
        mut driver: MySqlConnection,
        lease_duration: Duration,
    ) -> sqlx::Result<Self> {
        let lock_name = format!("selection-executor:{}", uuid::Uuid::new_v4().simple());
        let setup_sql = format!(
            "{}; SELECT GET_LOCK('{lock_name}', 0), {SERVER_IDENTITY}, @@max_allowed_packet,
               {IS_READ_ONLY}",
            build_session_settings_sql(lease_duration)
        );
        let row = driver.fetch_all(AssertSqlSafe(setup_sql)).await?.pop();
        let row = row.ok_or(sqlx::Error::RowNotFound)?;
        let max_allowed_packet = row.try_get_unchecked::<u32, _>(2)?;
        Ok(Self {
            driver,
            identity: ConnectionIdentity { lock_name, server: row.try_get_unchecked(1)? },
            packet_limit: PacketLimit(max_allowed_packet as usize),
            is_read_only: row.try_get_unchecked(3)?,
            last_response_at: Instant::now(),
            last_used_at: Instant::now(),
        })
    }

    /// Resets the server's idle timer. It sends a statement, because ProxySQL does not forward
    /// `COM_PING`.
    pub async fn send_keepalive(&mut self) -> sqlx::Result<()> {
        self.driver.execute("/* selection-executor keepalive */ DO 0").await?;
        self.last_response_at = Instant::now();
        Ok(())
    }

    /// Sends `COM_QUIT`. Without it the server logs an aborted connection.
    pub async fn close(self) {
        let _ = timeout(Duration::from_secs(1), sqlx::Connection::close(self.driver)).await;
    }
}
