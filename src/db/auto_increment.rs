//! The range of an AUTO_INCREMENT column.
//!
//! No error number is specific to an exhausted range: depending on the engine and the statement,
//! the server reports a lock failure, a duplicate key or an out-of-range value. Only the
//! AUTO_INCREMENT counter identifies the cause.

use super::error::DbError;
use super::query::{Query, Statement};
use super::sql::{Sql, ToSql};

#[derive(Clone, Debug)]
pub struct AutoIncrementColumn {
    /// The table name, schema-qualified unless the table is in the connection's default schema.
    pub table_name: String,
    pub column_name: String,
    pub max_id: u64,
}

impl AutoIncrementColumn {
    /// Counts the ids that the server can still generate. Returns `None` for a view, which has no
    /// counter.
    pub fn count_remaining_ids<'a>(&self) -> Query<'a, Option<u64>> {
        let (schema_name, table) = match self.table_name.split_once('.') {
            Some((schema_name, table)) => (schema_name.to_sql(), table.to_sql()),
            None => (Sql::from_trusted("DATABASE()"), self.table_name.to_sql()),
        };
        let select = Sql::from_trusted(format!(
            "SELECT auto_increment, @@auto_increment_increment FROM information_schema.tables
             WHERE table_schema = {schema_name} AND table_name = {table} AND auto_increment IS NOT NULL"
        ));
        let max_id = self.max_id;
        // MySQL's counter stays at `max_id` after that id is taken, so it does not count as free.
        Statement::new("auto_increment", select)
            .fetch_optional(move |row| Ok(max_id.saturating_sub(row.read()?) / row.read::<u64>()?))
    }

    pub fn build_exhaustion_error(&self) -> DbError {
        DbError::AutoIncrementExhausted {
            column: format!("{}.{}", self.table_name, self.column_name),
            max_id: self.max_id,
        }
    }
}
