//! The connection pool.
//!
//! The driver's pool lacks four required behaviours: never reusing a connection whose statement was
//! cancelled, invalidating all connections after a failover, continuing with fewer connections at
//! the server's connection limit, and keeping a minimum of idle connections open.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::error::DbError;
use super::open::{AccessMode, OpenConnection};
use crate::db::config::ConnectionConfig;

/// The timeout for a ROLLBACK or a KILL. If it elapses, the server's idle timeout ends the
/// transaction.
pub(super) const CLEANUP_TIMEOUT: Duration = Duration::from_secs(4);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(2);
/// The delay before the next connection attempt after a too-many-connections error.
const CONNECTION_LIMIT_BACKOFF: Duration = Duration::from_secs(1);
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct PoolSettings {
    pub connection_config: ConnectionConfig,
    /// The lease duration, from which the pool's default timeouts are derived.
    pub lease_duration: Duration,
    pub access: AccessMode,
    pub max_connections: usize,
    /// The number of idle connections that are never closed, because connecting takes several round
    /// trips.
    pub min_idle_connections: usize,
}

/// A connection pool. Clones share the same connections.
#[derive(Clone)]
pub struct Pool(Arc<PoolInner>);

struct PoolInner {
    settings: PoolSettings,
    permits: Arc<Semaphore>,
    state: Mutex<PoolState>,
    connection_released: Notify,
    cleanup_tasks: TaskTracker,
}

#[derive(Default)]
struct PoolState {
    /// Idle connections, in ascending order of `last_used`.
    idle: Vec<OpenConnection>,
    /// Incremented when a connection detects an outage. Connections acquired in an earlier
    /// generation are dropped on release.
    generation: u64,
    /// The time and the message of the last too-many-connections error.
    last_limit_error: Option<(Instant, String)>,
}

/// The semaphore permit and pool generation of an acquired connection.
pub(super) struct ConnectionPermit {
    pub generation: u64,
    _permit: OwnedSemaphorePermit,
}

impl Pool {
    /// Creates an empty pool. Connections are opened on demand.
    pub fn new(settings: PoolSettings) -> Self {
        let cleanup_tasks = TaskTracker::new();
        cleanup_tasks.close();
        let permits = Semaphore::new(settings.max_connections).into();
        let pool = Arc::new(PoolInner {
            settings,
            permits,
            state: Mutex::default(),
            connection_released: Notify::new(),
            cleanup_tasks,
        });
        let weak_pool = Arc::downgrade(&pool);
        tokio::spawn(async move {
            while let Some(pool) = weak_pool.upgrade() {
                Self(pool).maintain_idle_connections().await;
                sleep(MAINTENANCE_INTERVAL).await;
            }
        });
        Self(pool)
    }

    pub fn settings(&self) -> &PoolSettings {
        &self.0.settings
    }

    pub fn lease_duration(&self) -> Duration {
        self.settings().lease_duration
    }

    /// Returns the statement timeout. It prevents a heartbeat from renewing the lease of a hung
    /// statement indefinitely.
    pub fn get_statement_timeout(&self) -> Duration {
        self.settings().connection_config.statement_timeout.unwrap_or(self.get_default_timeout())
    }

    /// Returns the timeout for a statement whose duration is proportional to the size of a work
    /// set.
    pub fn get_long_statement_timeout(&self) -> Duration {
        self.settings()
            .connection_config
            .statement_timeout
            .unwrap_or(10 * self.get_default_timeout())
    }

    /// Returns the timeout for acquiring a connection, which also applies to statements unless the
    /// URL has `socketTimeout`.
    fn get_default_timeout(&self) -> Duration {
        (2 * self.lease_duration()).max(Duration::from_secs(20))
    }

    /// Returns a counter that is incremented whenever a connection of the pool detects an outage.
    pub(super) fn get_generation(&self) -> u64 {
        self.lock_state().generation
    }

    /// Waits until every cancelled statement is killed and every dropped transaction is rolled
    /// back, or until the cleanup timeout elapses.
    pub async fn wait_for_cleanup(&self) {
        let _ = timeout(CLEANUP_TIMEOUT, self.0.cleanup_tasks.wait()).await;
    }

    /// Sends `COM_QUIT` on the idle connections. The other connections end when the process exits.
    pub async fn close(&self) {
        let _ = timeout(Duration::from_millis(200), self.wait_for_cleanup()).await;
        let idle = std::mem::take(&mut self.lock_state().idle);
        join_all(idle.into_iter().map(OpenConnection::close)).await;
    }

    pub(super) async fn acquire_connection(
        &self,
    ) -> Result<(OpenConnection, ConnectionPermit), DbError> {
        let acquire_timeout = self.get_default_timeout();
        // The future is boxed, so that the TLS handshake state is not inlined into every query
        // future.
        timeout(acquire_timeout, Box::pin(self.reuse_or_open_connection())).await.unwrap_or_else(
            |_| {
                Err(match self.lock_state().last_limit_error.clone() {
                    Some((_, message)) => DbError::TooManyConnections(message),
                    None => DbError::Timeout(acquire_timeout),
                })
            },
        )
    }

    async fn reuse_or_open_connection(
        &self,
    ) -> Result<(OpenConnection, ConnectionPermit), DbError> {
        let PoolSettings { connection_config: address, lease_duration: lease, access, .. } =
            self.settings();
        let semaphore_permit =
            self.0.permits.clone().acquire_owned().await.expect("the semaphore is never closed");
        loop {
            let (idle, generation, is_at_limit) = {
                let mut state = self.lock_state();
                // The server closes a connection that is idle for `lease`, for example while this
                // process is suspended.
                state.idle.retain(|connection| connection.last_response_at.elapsed() < *lease);
                (
                    state.idle.pop(),
                    state.generation,
                    state.has_limit_error_within(CONNECTION_LIMIT_BACKOFF),
                )
            };
            let result = match idle {
                Some(connection) => Ok(connection),
                None if is_at_limit => {
                    let _ =
                        timeout(CONNECTION_LIMIT_BACKOFF, self.0.connection_released.notified())
                            .await;
                    continue;
                }
                None => OpenConnection::open(address, *lease, *access).await,
            };
            match result {
                Err(DbError::TooManyConnections(message)) => {
                    self.lock_state().last_limit_error = Some((Instant::now(), message))
                }
                result => {
                    return result.map(|connection| {
                        (connection, ConnectionPermit { generation, _permit: semaphore_permit })
                    });
                }
            }
        }
    }

    pub(super) fn release_connection(&self, connection: OpenConnection, permit: ConnectionPermit) {
        self.add_idle_connection(connection, permit.generation);
    }

    fn add_idle_connection(&self, connection: OpenConnection, generation: u64) {
        let mut state = self.lock_state();
        if generation == state.generation {
            let index =
                state.idle.partition_point(|other| other.last_used_at <= connection.last_used_at);
            state.idle.insert(index, connection);
            self.0.connection_released.notify_one();
        }
    }

    /// Drops all idle connections and invalidates the acquired ones, so that new connections reach
    /// the current primary.
    pub(super) fn invalidate_connections(&self) {
        let mut state = self.lock_state();
        state.generation += 1;
        state.idle.clear();
    }

    pub(super) fn spawn_cleanup(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.cleanup_tasks.spawn(task);
    }

    /// Closes surplus idle connections, and sends a keepalive on the others before the server's
    /// idle timeout elapses.
    async fn maintain_idle_connections(&self) {
        let PoolSettings { lease_duration: lease, min_idle_connections: kept_open, .. } =
            *self.settings();
        let (expired, keepalive_due, generation): (Vec<_>, Vec<_>, _) = {
            let mut state = self.lock_state();
            // At the server's connection limit, idle connections are closed early to free them for
            // other pools and processes.
            let (min_idle_count, idle_timeout) = if state.has_limit_error_within(lease) {
                (kept_open.min(1), MAINTENANCE_INTERVAL)
            } else {
                (kept_open, lease / 2)
            };
            let surplus_count = state.idle.len().saturating_sub(min_idle_count);
            let expired = state.idle.extract_if(..surplus_count, |connection| {
                connection.last_used_at.elapsed() > idle_timeout
            });
            let expired = expired.collect();
            let keepalive_due = state
                .idle
                .extract_if(.., |connection| connection.last_response_at.elapsed() > lease / 4);
            (expired, keepalive_due.collect(), state.generation)
        };
        let ping = async |mut connection: OpenConnection| {
            let result = timeout(KEEPALIVE_TIMEOUT, connection.send_keepalive()).await;
            if let Ok(Ok(())) = result {
                self.add_idle_connection(connection, generation)
            } else {
                self.invalidate_connections()
            }
        };
        let close_expired = join_all(expired.into_iter().map(OpenConnection::close));
        tokio::join!(close_expired, join_all(keepalive_due.into_iter().map(ping)));
    }

    fn lock_state(&self) -> MutexGuard<'_, PoolState> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PoolState {
    fn has_limit_error_within(&self, duration: Duration) -> bool {
        self.last_limit_error
            .as_ref()
            .is_some_and(|(error_time, _)| error_time.elapsed() < duration)
    }
}
