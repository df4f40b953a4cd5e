//! The DDL that `migrate` executes, and its effect on the pool.

use std::collections::BTreeMap;

use selection_executor::db::{Pool, QueryExecutor, Sql, Statement};
use selection_executor::schema::SchemaSettings;
use selection_executor::schema::introspection::{TableDefinition, read_table_definitions};
use selection_executor::schema::migration::migrate_schema;

use crate::support::TestDatabase;

/// Sorts the columns by name, because `migrate` adds them in the order of the catalog.
async fn read_sorted_definitions(pool: &Pool) -> BTreeMap<String, TableDefinition> {
    let mut tables = pool.run(read_table_definitions(None, None)).await.unwrap();
    for table in tables.values_mut() {
        table.columns.sort_by_key(|column| column.name.clone());
    }
    tables
}

#[tokio::test]
async fn migrate_creates_the_same_tables_as_the_migration_files() {
    let expected_database = TestDatabase::create().await;
    expected_database.execute_sql(include_str!("../../migrations/0001_platform.sql")).await;
    expected_database.execute_sql(include_str!("../../migrations/0002_ownership.sql")).await;
    expected_database.execute_sql(include_str!("../../migrations/0003_master_data.sql")).await;
    let expected = read_sorted_definitions(&expected_database.create_pool(30, 1)).await;

    let database = TestDatabase::create().await;
    let pool = database.create_pool(30, 2);
    migrate_schema(&pool, &SchemaSettings::default()).await.unwrap();
    assert_eq!(read_sorted_definitions(&pool).await, expected);
}

#[tokio::test]
async fn migrate_leaves_no_changed_session_variable_in_the_pool() {
    let database = TestDatabase::create().await;
    let pool = database.create_pool(30, 2);
    // The second migration also requires that the first has released its named lock.
    for _ in 0..2 {
        migrate_schema(&pool, &SchemaSettings::default()).await.unwrap();
    }
    for mut connection in
        [pool.get_connection().await.unwrap(), pool.get_connection().await.unwrap()]
    {
        let select =
            Statement::new("test", Sql::from_trusted("SELECT @@SESSION.lock_wait_timeout"));
        let timeout_seconds: u64 =
            connection.run(select.fetch_one(|row| row.read())).await.unwrap();
        assert_eq!(timeout_seconds, 10, "expected a third of the lease duration");
    }
}
