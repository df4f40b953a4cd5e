//! The only transaction that can write items and account snapshots.
//!
//! Those tables have no fencing column. Their writes are therefore [`WorkSetWrite`]s, which only a
//! [`WorkSetTransaction`] executes. That type has no `commit` method: it can be committed only
//! after a fenced update of the session, and it rolls back if that update matches no row.

use anyhow::Result;
use async_trait::async_trait;

use super::types::FenceStatus;
use crate::db::{DbError, PreparedStatement, Query, QueryExecutor, SqlValue, Transaction};

/// Statements that change a work set. A plain transaction cannot run them:
///
/// ```compile_fail,E0308
/// # use selection_executor::{db::{QueryExecutor, Transaction}, storage::WorkSetWrite};
/// async fn unfenced(mut transaction: Transaction, write: WorkSetWrite<'_>) {
///     transaction.run(write).await;
/// }
/// ```
#[must_use]
pub struct WorkSetWrite<'a, T = ()>(pub(super) Query<'a, T>);

/// An update of the session that matches only while the writer may change its work set.
#[must_use]
pub struct WorkSetFence<'a>(pub(super) Query<'a, FenceStatus>);

impl<'a> WorkSetWrite<'a> {
    pub fn empty() -> Self {
        Self(Query::from_value(()))
    }

    /// Executes `self` and then `next` in one round trip.
    pub fn then(self, next: Self) -> Self {
        Self(self.0.then(next.0))
    }

    /// Executes `writes` in order, in one round trip.
    pub fn all(writes: impl IntoIterator<Item = Self>) -> Self {
        Self(Query::all(writes.into_iter().map(|write| write.0)).map(drop))
    }

    /// Executes this write and then `query` in one round trip.
    pub fn and_read<T: Send + 'a>(self, query: Query<'a, T>) -> WorkSetWrite<'a, T> {
        WorkSetWrite(self.0.then(query))
    }
}

pub struct WorkSetTransaction(Transaction);

impl WorkSetTransaction {
    pub fn new(transaction: Transaction) -> Self {
        Self(transaction)
    }

    pub async fn write<'a, T: Send + 'a>(&mut self, write: WorkSetWrite<'a, T>) -> Result<T> {
        self.0.run(write.0).await
    }

    pub(super) async fn write_prepared(
        &mut self,
        statement: &PreparedStatement,
        values: Vec<SqlValue<'_>>,
    ) -> Result<()> {
        self.0.run_prepared(statement, values).await
    }

    /// Executes `last_write` and `fence` in one round trip. Returns a committable transaction only
    /// if `fence` matches the session's row.
    pub async fn write_and_check_fence(
        mut self,
        last_write: WorkSetWrite<'_>,
        fence: WorkSetFence<'_>,
    ) -> Result<Transaction> {
        match self.0.run(last_write.0.then(fence.0)).await? {
            FenceStatus::Held => Ok(self.0),
            FenceStatus::Lost => {
                Err(DbError::ConcurrentChange("the session's lease or checkpoint").into())
            }
        }
    }
}

/// Executes reads, and writes to tables outside the work set.
#[async_trait]
impl QueryExecutor for WorkSetTransaction {
    async fn run<'a, T: Send + 'a>(&mut self, query: Query<'a, T>) -> Result<T> {
        self.0.run(query).await
    }
}
