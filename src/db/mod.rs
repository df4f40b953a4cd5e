//! Database connections, the pool and query execution. This module is independent of any table.
//!
//! A [`Query`] is a list of statements with a reader for their results. A [`Connection`] or a
//! [`Transaction`] executes all its statements in one round trip, so callers combine independent
//! queries with [`Query::and`]. Only a query that exceeds `max_allowed_packet` needs several round
//! trips.

mod auto_increment;
pub mod config;
mod connection;
mod error;
mod open;
mod packet;
mod pool;
mod query;
mod retry;
mod row;
mod sql;
mod transaction;
mod watchdog;

pub use self::auto_increment::AutoIncrementColumn;
pub use self::connection::{Connection, QueryExecutor};
pub use self::error::DbError;
pub use self::open::{AccessMode, IS_READ_ONLY};
pub use self::packet::PacketLimit;
pub use self::pool::{Pool, PoolSettings};
pub use self::query::{ExecuteResult, PreparedStatement, Query, Statement};
pub use self::retry::{RetryPolicy, run_with_retries};
pub use self::row::{FromCell, Row};
pub use self::sql::{NOW, NULL, Sql, SqlValue, ToSql};
pub use self::transaction::Transaction;
