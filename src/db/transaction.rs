//! Transactions. `START TRANSACTION` is sent in the same round trip as the first query, and
//! dropping an uncommitted transaction rolls it back.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use super::connection::{Connection, QueryExecutor};
use super::pool::Pool;
use super::query::{PreparedStatement, Query, Statement};
use super::sql::{Sql, SqlValue};

pub struct Transaction {
    connection: Connection,
    /// The statements that start the transaction. `None` once they are sent.
    begin_query: Option<Query<'static, ()>>,
}

fn build_control_query<'a>(sql: &'static str) -> Query<'a, ()> {
    Statement::new("transaction", Sql::from_trusted(sql)).execute().map(drop)
}

impl Pool {
    /// Begins a READ COMMITTED transaction, whose plain reads are non-locking.
    pub async fn begin_transaction(&self) -> Result<Transaction> {
        let begin_query = build_control_query("START TRANSACTION").then(self.require_primary());
        Ok(Transaction { connection: self.get_connection().await?, begin_query: Some(begin_query) })
    }

    /// Begins a read-only REPEATABLE READ transaction, whose reads share one consistent snapshot.
    pub async fn begin_snapshot(&self) -> Result<Transaction> {
        let begin_query = build_control_query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            .then(build_control_query("START TRANSACTION READ ONLY"))
            .then(self.require_primary());
        Ok(Transaction { connection: self.get_connection().await?, begin_query: Some(begin_query) })
    }

    /// Runs all statements of `query` in one consistent snapshot.
    pub async fn run_in_snapshot<'a, T: Send + 'a>(&self, query: Query<'a, T>) -> Result<T> {
        self.begin_snapshot().await?.commit_with(query).await
    }
}

#[async_trait]
impl QueryExecutor for Transaction {
    async fn run<'a, T: Send + 'a>(&mut self, query: Query<'a, T>) -> Result<T> {
        self.connection.in_transaction = true;
        match self.begin_query.take() {
            Some(begin_query) => self.connection.run(begin_query.then(query)).await,
            None => self.connection.run(query).await,
        }
    }
}

impl Transaction {
    /// Overrides the statement timeout, for statements whose duration is proportional to the size
    /// of a table.
    #[must_use]
    pub fn with_timeout(self, statement_timeout: Duration) -> Self {
        Self { connection: self.connection.with_timeout(statement_timeout), ..self }
    }

    /// Executes `statement` with `values` bound to its placeholders.
    pub async fn run_prepared(
        &mut self,
        statement: &PreparedStatement,
        values: Vec<SqlValue<'_>>,
    ) -> Result<()> {
        self.run(Query::from_value(())).await?;
        self.connection.run_prepared(statement, values).await
    }

    pub async fn commit(self) -> Result<()> {
        self.commit_with(Query::from_value(())).await
    }

    /// Runs `final_query` and COMMIT in one round trip. Only a server error prevents the commit, so
    /// `final_query` may only read, or write rows that are already locked and validated.
    pub async fn commit_with<'a, T: Send + 'a>(mut self, final_query: Query<'a, T>) -> Result<T> {
        let (value, ()) = self.run(final_query.and(build_control_query("COMMIT"))).await?;
        self.connection.in_transaction = false;
        Ok(value)
    }
}
