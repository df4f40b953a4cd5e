//! Creates the tables, columns and indexes of `migrations/` that the database lacks, using the
//! physical table names.
//!
//! DDL commits implicitly, so a migration history table could be inconsistent with the schema after
//! a crash. Instead, each statement runs only if its object is missing, which makes the migration
//! idempotent and safe to interrupt.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use itertools::Itertools;
use sqlparser::dialect::MySqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer};
use strum::VariantArray;

use super::{MappedSchema, MappedTable, SchemaSettings, introspection, sql};
use crate::db::{Connection, DbError, Pool, QueryExecutor, Sql, Statement, ToSql};
use crate::domain::digests::HashAlgorithm;
use crate::schema::catalog::{ADDED_INDEX, TableId};

const MIGRATION_SCRIPT: &str = concat!(
    include_str!("../../migrations/0001_platform.sql"),
    include_str!("../../migrations/0002_ownership.sql"),
    include_str!("../../migrations/0003_master_data.sql"),
);
/// A table that exists only while the platform's tables are being created. It distinguishes an
/// interrupted first migration from an existing platform with a missing table.
const BOOTSTRAP_MARKER_TABLE: &str = "selection_executor_bootstrap";
/// The timeout is long because adding an index scans the whole table.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(3600);
/// The delay between two attempts of an ALTER, in which the statements queued behind the first
/// attempt execute.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Migrates the schema, and returns a description of each added object.
pub async fn migrate_schema(db: &Pool, settings: &SchemaSettings) -> Result<Vec<String>> {
    let mut connection = db.get_connection().await?.with_timeout(STATEMENT_TIMEOUT);
    // Closing the connection discards its `lock_wait_timeout` and releases its named lock.
    connection.close_on_drop();
    let database: String = connection
        .run(build_statement("SELECT DATABASE()".into()).fetch_one(|row| row.read()))
        .await?;
    let lock_name =
        format!("selection-migrate:{}", HashAlgorithm::Md5.compute_hex_digest(&database)).to_sql();
    // While an ALTER waits for its metadata lock, it blocks every later statement on that table.
    let set_lock_timeout = build_statement("SET SESSION lock_wait_timeout = 1".into()).execute();
    let acquire_lock = build_statement(format!(
        "SELECT GET_LOCK({lock_name}, {})",
        STATEMENT_TIMEOUT.as_secs() / 2
    ));
    let is_locked: bool = connection
        .run(set_lock_timeout.then(acquire_lock.fetch_one(|row| row.read_or_default())))
        .await?;
    ensure!(
        is_locked,
        "timeout waiting for the lock {lock_name}: another `migrate` is still running"
    );

    let mut migration = Migration { db, connection, added_objects: Vec::new() };
    migration.add_missing_objects(settings).await?;
    Ok(migration.added_objects)
}

fn build_statement(sql: String) -> Statement {
    Statement::new("migrate", Sql::from_trusted(sql))
}

/// Returns the text after `prefix` of the statement in `migrations/` that starts with `prefix`.
fn find_definition(prefix: &str) -> Sql {
    let tokens = Tokenizer::new(&MySqlDialect {}, MIGRATION_SCRIPT).with_unescape(false).tokenize();
    let tokens = tokens.expect("the migration files are valid SQL");
    let definition = tokens.split(|token| *token == Token::SemiColon).find_map(|statement| {
        // Comments are whitespace tokens.
        let text =
            statement.iter().skip_while(|token| matches!(token, Token::Whitespace(_))).join("");
        text.strip_prefix(prefix).map(String::from)
    });
    Sql::from_trusted(definition.unwrap_or_else(|| panic!("no migration starts with {prefix}")))
}

struct Migration<'a> {
    db: &'a Pool,
    connection: Connection,
    added_objects: Vec<String>,
}

impl Migration<'_> {
    async fn add_missing_objects(&mut self, settings: &SchemaSettings) -> Result<()> {
        let is_executor_table = |id: TableId| id == TableId::Attempts || id.is_master_data();
        let is_unmapped = |id: &TableId| settings.profile.get_table(*id).is_none();
        let existing_tables =
            self.connection.run(introspection::read_table_definitions(None, None)).await?;
        if (existing_tables.is_empty() || existing_tables.contains_key(BOOTSTRAP_MARKER_TABLE))
            && settings.profile.tables.is_empty()
        {
            self.execute_ddl(
                BOOTSTRAP_MARKER_TABLE,
                format!("CREATE TABLE IF NOT EXISTS {BOOTSTRAP_MARKER_TABLE} (id INT PRIMARY KEY)"),
            )
            .await?;
            let platform_table_ids = TableId::VARIANTS.iter().filter(|id| !is_executor_table(**id));
            for id in platform_table_ids.filter(|id| !existing_tables.contains_key(&id.to_string()))
            {
                self.create_table(*id).await?;
            }
            self.execute_ddl(
                BOOTSTRAP_MARKER_TABLE,
                format!("DROP TABLE {BOOTSTRAP_MARKER_TABLE}"),
            )
            .await?;
        }
        let platform = MappedSchema::inspect(self.db, settings).await?;
        let platform_tables = platform
            .list_used_tables()
            .filter(|table| !is_executor_table(table.id) || !is_unmapped(&table.id));
        let missing =
            platform_tables.flat_map(super::validation::find_missing_objects).join("\n  ");
        ensure!(
            missing.is_empty(),
            "nothing was changed, because the platform's tables do not match the profile:\n  \
             {missing}\nPlatform tables are created only in an empty database: they may exist under \
             other names, and an empty lock table would cause duplicate payments. Check DATABASE_URL \
             and PLATFORM_PROFILE; `selection-executor profile draft` detects the names."
        );
        for id in TableId::VARIANTS {
            if platform[*id].exists() {
                self.add_columns_and_index(&platform[*id]).await?;
            } else if is_unmapped(id) {
                self.create_table(*id).await?;
            }
        }
        Ok(())
    }

    async fn create_table(&mut self, id: TableId) -> Result<()> {
        let prefix = format!("CREATE TABLE {id} ");
        self.execute_ddl(id.into(), format!("{prefix}{}", find_definition(&prefix))).await?;
        self.added_objects.push(format!("table {id}"));
        Ok(())
    }

    async fn add_columns_and_index(&mut self, table: &MappedTable) -> Result<()> {
        let missing_columns = table.columns.iter().filter(|(spec, column)| {
            spec.is_addition && column.is_none() && table.find_mapping(spec.name).is_none()
        });
        for name in missing_columns.map(|(spec, _)| spec.name).collect_vec() {
            let definition =
                find_definition(&format!("ALTER TABLE {} ADD COLUMN {name} ", table.id));
            let alter = sql!(
                table,
                "ALTER TABLE {table} ADD COLUMN :name :definition",
                name = Sql::quote_identifier(name),
                definition
            );
            self.execute_ddl(&table.name, alter.to_string()).await?;
            self.added_objects.push(format!("column {}.{name}", table.name));
        }
        if table.id == TableId::Tasks
            && table.find_index(ADDED_INDEX).is_none()
            && let Some(column) = table.get_column(ADDED_INDEX[0])
        {
            let name = Sql::quote_identifier(&column.name);
            let alter =
                sql!(table, "ALTER TABLE {table} ADD KEY idx_task_business_key (:name)", name);
            self.execute_ddl(&table.name, alter.to_string()).await?;
            self.added_objects
                .push(format!("index {}.idx_task_business_key ({})", table.name, column.name));
        }
        Ok(())
    }

    /// Executes `sql`. While the metadata lock of `table` is unavailable, retries for one lease
    /// duration.
    async fn execute_ddl(&mut self, table: &str, sql: String) -> Result<()> {
        let started_at = Instant::now();
        loop {
            let result = self.connection.run(build_statement(sql.clone()).execute()).await;
            if !result.as_ref().is_err_and(DbError::is_lock_wait) {
                return result.map(drop);
            }
            ensure!(
                started_at.elapsed() < self.db.lease_duration(),
                "cannot alter {table}: an open transaction or a long statement has held its \
                 metadata lock for {} s. Find it in information_schema.innodb_trx, and run migrate \
                 again once it has ended",
                started_at.elapsed().as_secs()
            );
            tracing::info!("{table} is locked by an open transaction; retrying");
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}
