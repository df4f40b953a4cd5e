//! The bulk-copy baseline: one statement that copies a finished work set. It measures the cost of
//! the item table's indexes and of logging alone.

use selection_executor::domain::ids::SessionId;
use selection_executor::schema::catalog::TableId::Items;
use sqlx::{AssertSqlSafe, Executor};

use crate::measure::measure_seconds;
use crate::support::TestContext;

pub async fn measure_bulk_copy(world: &TestContext, session_id: SessionId) -> f64 {
    let items = &world.services.platform[Items];
    let mut connection = world.connect().await;
    let [id, session] =
        ["id", "session_id"].map(|logical_name| &items.get_column(logical_name).unwrap().name);
    let table = &items.name;
    let new_id = if items.has_snowflake_ids() { format!("{id} + (1 << 50)") } else { "0".into() };
    let create_staging_table = format!(
        "CREATE TEMPORARY TABLE finished SELECT * FROM {table} WHERE {session} = {session_id} ORDER BY {id};
         UPDATE finished SET {session} = {session} + 1000000, {id} = {new_id}"
    );
    connection.execute(AssertSqlSafe(create_staging_table)).await.unwrap();
    let copy = AssertSqlSafe(format!("INSERT INTO {table} SELECT * FROM finished"));
    measure_seconds(async { connection.execute(copy).await.unwrap() }).await
}
