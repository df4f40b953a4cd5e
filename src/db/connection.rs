//! A pooled connection that is cancellation-safe: it can be dropped at any `.await`.
//!
//! Dropping a query's future does not stop the statement on the server. A connection that is
//! dropped during a statement is therefore killed, and one that is dropped in a transaction is
//! rolled back. [`Pool::wait_for_cleanup`] waits for both.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use sqlx::mysql::{MySqlArguments, MySqlColumn};
use sqlx::{Arguments, AssertSqlSafe, Column, Either, Executor, MySqlConnection, SqlSafeStr};
use sqlx::{Row as _, Statement as _, TypeInfo};
use tokio::time::timeout;

use super::auto_increment::AutoIncrementColumn;
use super::error::{DbError, is_auto_increment_failure};
use super::open::{AccessMode, IS_READ_ONLY, OpenConnection};
use super::packet::{PacketLimit, PacketRequest, estimate_parameter_size};
use super::pool::{CLEANUP_TIMEOUT, ConnectionPermit, Pool};
use super::query::{ExecuteResult, PreparedStatement, Query, ResponsePart, Statement};
use super::row::Row;
use super::sql::{Sql, SqlValue};
use super::watchdog::{Watchdog, kill_connection};

/// An error from the driver (left) or from the watchdog (right).
type RequestFailure = Either<sqlx::Error, DbError>;

/// Executes queries, each in one round trip.
#[async_trait]
pub trait QueryExecutor: Send {
    async fn run<'a, T: Send + 'a>(&mut self, query: Query<'a, T>) -> Result<T>;
}

pub struct Connection {
    /// `None` only during `drop`.
    acquired: Option<(OpenConnection, ConnectionPermit)>,
    db: Pool,
    statement_timeout: Duration,
    pub(super) in_transaction: bool,
    /// Whether a statement was sent and its completion has not been received.
    has_pending_request: bool,
    is_reusable: bool,
}

impl Pool {
    pub async fn get_connection(&self) -> Result<Connection> {
        Ok(Connection {
            acquired: Some(self.acquire_connection().await?),
            db: self.clone(),
            statement_timeout: self.get_statement_timeout(),
            in_transaction: false,
            has_pending_request: false,
            is_reusable: true,
        })
    }

    /// Runs one query outside any transaction.
    pub async fn run<'a, T: Send + 'a>(&self, query: Query<'a, T>) -> Result<T> {
        if query.statements.is_empty() {
            return query.reader.finish();
        }
        self.get_connection().await?.run(self.require_primary().then(query)).await
    }

    /// Builds a query that fails if the pool has [`AccessMode::BatchWrite`] and the server is read-only.
    ///
    /// A demoted primary still serves stale reads and accepts writes from a privileged account, and
    /// a pool can have connections to both servers. Every transaction and every autocommit query
    /// therefore includes this check in its first round trip.
    pub(super) fn require_primary<'a>(&self) -> Query<'a, ()> {
        if self.settings().access == AccessMode::Read {
            return Query::from_value(());
        }
        let select = Statement::new("primary", Sql::from_trusted(format!("SELECT {IS_READ_ONLY}")));
        select.fetch_one(|row| if row.read()? { Err(DbError::ReadOnly.into()) } else { Ok(()) })
    }
}

/// Acquires a connection from the pool for each query.
#[async_trait]
impl QueryExecutor for Pool {
    async fn run<'a, T: Send + 'a>(&mut self, query: Query<'a, T>) -> Result<T> {
        Self::run(self, query).await
    }
}

#[async_trait]
impl QueryExecutor for Connection {
    async fn run<'a, T: Send + 'a>(&mut self, query: Query<'a, T>) -> Result<T> {
        let Query { statements, mut reader } = query;
        if statements.is_empty() {
            return reader.finish();
        }
        let requests = self.get_packet_limit().build_requests(&statements)?;
        for PacketRequest { text, statement_indexes } in requests {
            let reply_count = AtomicU64::new(0);
            let mut finished_count = 0;
            let get_index = |finished_count: usize| {
                statement_indexes[finished_count.min(statement_indexes.len() - 1)]
            };
            let (driver, watchdog) = self.start_request(&reply_count);
            let read_replies = async {
                let mut replies = driver.fetch_many(AssertSqlSafe(text));
                while let Some(reply) = replies.try_next().await? {
                    reply_count.fetch_add(1, Ordering::Relaxed);
                    let index = get_index(finished_count);
                    match reply {
                        Either::Right(row) => {
                            reader.consume_part(index, ResponsePart::Row(Row::new(&row)))
                        }
                        Either::Left(result) => {
                            let execute_result = ExecuteResult {
                                row_count: result.rows_affected(),
                                insert_id: result.last_insert_id(),
                            };
                            reader.consume_part(index, ResponsePart::Completed(execute_result));
                            finished_count += 1;
                        }
                    }
                }
                Ok(())
            };
            let response = await_response(read_replies, watchdog).await;
            let Statement { error_context: about, auto_increment, .. } =
                &statements[get_index(finished_count)];
            self.finish_request(response, about, auto_increment.as_ref()).await?;
        }
        reader.finish().inspect_err(|error| {
            if error.downcast_ref().is_some_and(DbError::is_outage) {
                self.db.invalidate_connections();
            }
        })
    }
}

impl Connection {
    /// Overrides the statement timeout, for statements whose duration is proportional to the size
    /// of a table.
    #[must_use]
    pub fn with_timeout(mut self, statement_timeout: Duration) -> Self {
        self.statement_timeout = statement_timeout;
        self
    }

    /// Prevents the connection from returning to the pool. Call it before changing a session variable.
    pub fn close_on_drop(&mut self) {
        self.is_reusable = false;
    }

    pub fn get_packet_limit(&self) -> PacketLimit {
        self.acquired.as_ref().expect("the connection is present until drop").0.packet_limit
    }

    pub(super) async fn run_prepared(
        &mut self,
        statement: &PreparedStatement,
        values: Vec<SqlValue<'_>>,
    ) -> Result<()> {
        let PreparedStatement { text, error_context: about, auto_increment } = statement;
        let byte_count = values.iter().map(estimate_parameter_size).sum();
        self.get_packet_limit().check_size(text.len().max(byte_count), about)?;
        let mut arguments = MySqlArguments::default();
        arguments.reserve(values.len(), byte_count);
        for value in values {
            arguments.add(value).map_err(anyhow::Error::from_boxed)?;
        }
        let query = sqlx::query_with(AssertSqlSafe(text.clone()), arguments);
        let reply_count = AtomicU64::new(0);
        let (driver, watchdog) = self.start_request(&reply_count);
        let response = await_response(driver.execute(query), watchdog).await;
        self.finish_request(response.map(drop), about, auto_increment.as_ref()).await
    }

    /// Returns the name and type of each column of `select`, without reading rows. `select` must
    /// have no LIMIT clause.
    pub async fn describe_columns(&mut self, select: &Statement) -> Result<Vec<(String, String)>> {
        let reply_count = AtomicU64::new(0);
        let (driver, watchdog) = self.start_request(&reply_count);
        let prepare = driver.prepare(AssertSqlSafe(select.text()).into_sql_str());
        let response = await_response(prepare, watchdog).await;
        match self.record_response(response, &select.error_context) {
            Err(error) if DbError::is_prepared_statement_limit(&error) => {}
            prepared => return Ok(list_column_types(prepared?.columns())),
        }
        // The driver exposes column metadata only through a row, so the outer join produces one row
        // of NULLs.
        let text = format!(
            "SELECT described.* FROM (SELECT 1) AS one_row
             LEFT JOIN ({}\nLIMIT 0) AS described ON TRUE",
            select.text()
        );
        let (driver, watchdog) = self.start_request(&reply_count);
        let response = await_response(driver.fetch_all(AssertSqlSafe(text)), watchdog).await;
        let rows = self.record_response(response, &select.error_context)?;
        Ok(rows.iter().flat_map(|row| list_column_types(row.columns())).collect())
    }

    /// Calls [`Self::record_response`], and replaces the server's error if the range of
    /// `auto_increment` is exhausted.
    async fn finish_request(
        &mut self,
        response: Result<(), RequestFailure>,
        error_context: &str,
        auto_increment: Option<&AutoIncrementColumn>,
    ) -> Result<()> {
        let may_be_exhausted =
            matches!(&response, Err(Either::Left(error)) if is_auto_increment_failure(error));
        let result = self.record_response(response, error_context);
        if may_be_exhausted
            && let Some(column) = auto_increment
            && self.run(column.count_remaining_ids()).await? == Some(0)
        {
            return Err(column.build_exhaustion_error().into());
        }
        result
    }

    /// Marks a request as pending. Returns the driver's connection, and a watchdog future that
    /// resolves if the connection is dead or the statement times out.
    fn start_request<'a>(
        &'a mut self,
        reply_count: &'a AtomicU64,
    ) -> (&'a mut MySqlConnection, BoxFuture<'a, DbError>) {
        self.has_pending_request = true;
        let (connection, permit) =
            self.acquired.as_mut().expect("the connection is present until drop");
        connection.last_used_at = Instant::now();
        connection.last_response_at = connection.last_used_at;
        let watchdog = Watchdog {
            db: &self.db,
            connection: &connection.identity,
            generation: permit.generation,
            reply_count,
        };
        (&mut connection.driver, Box::pin(watchdog.wait_for_failure(self.statement_timeout)))
    }

    fn record_response<T>(
        &mut self,
        response: Result<T, RequestFailure>,
        error_context: &str,
    ) -> Result<T> {
        let response = response
            .map_err(|failure| failure.right_or_else(|error| DbError::new(&error, error_context)));
        self.has_pending_request = !matches!(
            response,
            Ok(_) | Err(DbError::Rejected { .. } | DbError::LockWait(_) | DbError::ReadOnly)
        );
        if response.as_ref().is_err_and(DbError::is_outage) {
            self.db.invalidate_connections();
        }
        Ok(response?)
    }
}

fn list_column_types(columns: &[MySqlColumn]) -> Vec<(String, String)> {
    columns.iter().map(|column| (column.name().into(), column.type_info().name().into())).collect()
}

async fn await_response<T>(
    request: impl Future<Output = sqlx::Result<T>>,
    watchdog: BoxFuture<'_, DbError>,
) -> Result<T, RequestFailure> {
    tokio::select! {
        biased;
        response = request => response.map_err(Either::Left),
        error = watchdog => Err(Either::Right(error)),
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some((mut connection, permit)) = self.acquired.take() else { return };
        let db = self.db.clone();
        let has_pending_request = self.has_pending_request;
        if !has_pending_request && !self.is_reusable {
            return db.spawn_cleanup(connection.close());
        }
        if !has_pending_request && !self.in_transaction {
            return db.release_connection(connection, permit);
        }
        self.db.spawn_cleanup(async move {
            if !has_pending_request
                && let Ok(Ok(_)) =
                    timeout(CLEANUP_TIMEOUT, connection.driver.execute("ROLLBACK")).await
            {
                return db.release_connection(connection, permit);
            }
            let OpenConnection { identity, driver, .. } = connection;
            drop(driver);
            let kill = Box::pin(kill_connection(db.settings(), &identity.lock_name));
            if !matches!(timeout(CLEANUP_TIMEOUT, kill).await, Ok(Ok(()))) {
                tracing::debug!(
                    "cannot kill a dropped connection; the server's idle timeout will close it"
                );
            }
        });
    }
}
