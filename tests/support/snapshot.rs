//! Snapshots of the tables that the executor writes. Restoring a snapshot simulates a promoted
//! replica that lacks all later commits.

use std::collections::BTreeMap;

use itertools::Itertools;
use sqlx::{AssertSqlSafe, Executor, MySqlConnection, Row};

use super::TestDatabase;

const TABLES: [&str; 5] = [
    "fi_async_task",
    "selection_build_attempt",
    "selection_session",
    "selection_session_item",
    "selection_session_project_account",
];

/// For each of `TABLES`, a map from a row's id to its values as SQL literals.
#[derive(Clone)]
pub struct DatabaseSnapshot([BTreeMap<i64, String>; TABLES.len()]);

impl DatabaseSnapshot {
    pub async fn capture(database: &TestDatabase) -> Self {
        let mut connection = database.connect().await;
        let begin = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY";
        connection.execute(begin).await.unwrap();
        let mut tables = Self(Default::default());
        for (table, rows) in TABLES.iter().zip(&mut tables.0) {
            *rows = read_rows(&mut connection, table).await;
        }
        connection.execute("COMMIT").await.unwrap();
        tables
    }

    /// Rewrites the rows that differ from the snapshot, in one transaction. No other transaction
    /// may commit concurrently.
    pub async fn restore_to(&self, database: &TestDatabase) {
        let mut connection = database.connect().await;
        let begin = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION";
        connection.execute(begin).await.unwrap();
        for (table, expected) in TABLES.iter().zip(&self.0) {
            let stored = read_rows(&mut connection, table).await;
            let stale = stored.iter().filter(|(id, row)| expected.get(id) != Some(row));
            let missing = expected.iter().filter(|(id, row)| stored.get(id) != Some(row));
            let stale = stale.map(|(id, _)| id).collect_vec();
            let missing = missing.map(|(_, row)| row).collect_vec();
            // The DELETE forces the primary key, because a scan would wait for rows that open
            // transactions have locked.
            let deletes = stale.chunks(1000).map(|ids| {
                let ids = ids.iter().join(",");
                format!("DELETE {table} FROM {table} FORCE INDEX (PRIMARY) WHERE id IN ({ids})")
            });
            let inserts = missing
                .chunks(1000)
                .map(|rows| format!("INSERT INTO {table} VALUES ({})", rows.iter().join("),(")));
            for statement in deletes.chain(inserts).collect_vec() {
                connection.execute(AssertSqlSafe(statement)).await.unwrap();
            }
        }
        connection.execute("COMMIT").await.unwrap();
    }

    /// Restores the snapshot and resets `AUTO_INCREMENT`, so that the lost rows' ids are reused as
    /// on a replica. The reset waits for open transactions.
    pub async fn restore_on_replica(&self, database: &TestDatabase) {
        self.restore_to(database).await;
        for table in TABLES {
            database.execute_sql(format!("ALTER TABLE {table} AUTO_INCREMENT = 1")).await;
        }
    }
}

async fn read_rows(connection: &mut MySqlConnection, table: &str) -> BTreeMap<i64, String> {
    let columns = connection.fetch_all(AssertSqlSafe(format!("SHOW COLUMNS FROM {table}"))).await;
    let quote_column =
        |column: &sqlx::mysql::MySqlRow| format!("QUOTE({})", column.get_unchecked::<&str, _>(0));
    let values = columns.unwrap().iter().map(quote_column).join(", ");
    let select = format!("SELECT id, CONCAT_WS(',', {values}) FROM {table}");
    let rows = connection.fetch_all(AssertSqlSafe(select)).await.unwrap();
    rows.iter().map(|row| (row.get_unchecked(0), row.get_unchecked(1))).collect()
}
