//! Large batches number their own items, in a table that others insert into as well.

use std::time::Duration;

use futures_util::future::try_join_all;
use selection_executor::db::{Pool, PoolSettings, QueryExecutor, Sql, Statement};
use selection_executor::domain::ids::SessionId;

use crate::support::{TestContext, assert_contains, build_number_table};

/// One small batch and one of 1,280, of rows with the ids 1 to 1,536.
async fn world_with_a_large_batch() -> TestContext {
    let world = TestContext::new().await;
    let (high, low) = (build_number_table(0..16), build_number_table(1..=96));
    world
        .execute_sql(format!(
            "INSERT INTO fi_monthly_income_difference (id, partner_org_id, project_company_id,
               share_month, station_id, partner_bill_id, payment_status, update_time)
             SELECT n, 1, 101, '2026-01', n, n, 20, NOW()
             FROM (SELECT 96 * high.n + low.n AS n FROM {high} high, {low} low) AS ids"
        ))
        .await;
    world
}

/// How the ids advance from one ledger row to the next, well inside the large batch.
async fn steps(world: &TestContext, id: SessionId) -> Vec<String> {
    world
        .query_rows(format!(
            "SELECT DISTINCT b.id - a.id FROM selection_session_item a
             JOIN selection_session_item b ON b.session_id = a.session_id AND b.diff_id = a.diff_id + 1
             WHERE a.session_id = {id} AND a.diff_id BETWEEN 300 AND 1500 ORDER BY 1"
        ))
        .await
}

#[tokio::test]
async fn another_writer_gets_no_id_from_a_run_that_is_half_filled() {
    let world = world_with_a_large_batch().await;
    let id = world.create_new_session(&[101]).await;
    let gate = world.block_writes("INSERT ON selection_session_item", "NEW.diff_id = 700").await;
    let running = world.start_run(&TestContext::format_selector(id));
    world.wait_for_blocked_write().await;
    world
        .execute_sql(
            "INSERT INTO selection_session_item (session_id, diff_id, partner_org_id,
               project_company_id, bill_yearmonth, station_id, payment_status, initial_split_type,
               final_split_type, final_item_status)
             VALUES (999, 1, 1, 101, '2026-01', 1, 20, 10, 10, 'PAYABLE')",
        )
        .await;
    drop(gate);
    running.join().await;

    assert_eq!(world.query_session(id, "status, inserted_count").await, "READY 1536");
    assert_eq!(world.query_items(id, "id").await.len(), 1536);
    // MySQL 5.7 numbers every row itself, so there the other writer's id lies among ours.
    let is_5_7 = world.query_row("SELECT VERSION()").await.starts_with("5.7");
    assert_eq!(steps(&world, id).await, if is_5_7 { &["1", "2"][..] } else { &["1"] });
}

#[tokio::test]
async fn ids_stay_on_the_grid_of_one_primary_among_three() {
    let world = world_with_a_large_batch().await;
    let settings = world.services.db.settings().clone();
    let db = Pool::new(PoolSettings {
        max_connections: 12,
        min_idle_connections: 12,
        lease_duration: Duration::from_secs(600),
        ..settings
    });
    let on_every_connection = async |sql: &'static str| {
        let mut answers = Vec::new();
        for mut connection in try_join_all((0..12).map(|_| db.get_connection())).await.unwrap() {
            answers.extend(
                connection
                    .run(Statement::new("test", Sql::from_trusted(sql)).fetch_column::<i64>())
                    .await
                    .unwrap(),
            );
        }
        answers
    };
    on_every_connection("SET auto_increment_increment = 3, auto_increment_offset = 2").await;
    let id = world.create_new_session(&[101]).await;
    world
        .start_run_with_context(
            &world.create_context_with_pool(db.clone()),
            &TestContext::format_selector(id),
        )
        .join()
        .await;

    assert_eq!(world.query_items(id, "id MOD 3").await, ["2"; 1536]);
    assert_eq!(steps(&world, id).await, ["3"]);
    assert_eq!(on_every_connection("SELECT @@auto_increment_increment").await, [3; 12]);
}

#[tokio::test]
async fn a_table_that_numbers_its_rows_in_another_way_numbers_them_all() {
    let world = world_with_a_large_batch().await;
    world
        .execute_sql(
            "CREATE TRIGGER own_ids BEFORE INSERT ON selection_session_item FOR EACH ROW
             SET NEW.id = COALESCE(NULLIF(NEW.id, 0), NEW.diff_id * 7)",
        )
        .await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    assert_eq!(world.query_items(id, "id = diff_id * 7").await, ["1"; 1536]);
}

/// Scans with the binary after `table` has been left with `next_id` as the counter of an INT id.
async fn assert_exhaustion_is_named(world: &TestContext, id: SessionId, table: &str, next_id: i32) {
    world
        .execute_sql(format!(
            "ALTER TABLE {table} MODIFY id INT NOT NULL AUTO_INCREMENT, AUTO_INCREMENT = {next_id}"
        ))
        .await;
    let expected = format!("the AUTO_INCREMENT range of {table}.id is exhausted");
    // The engines report the last ids and the ones after them with different errors.
    for _ in 0..2 {
        let output = world.run_cli(&format!("run {}", TestContext::format_selector(id))).await;
        assert_contains(&output.stdout, &expected);
        assert!(!output.stderr.contains("resuming from"), "{output:?}");
        assert_contains(world.query_session(id, "failure_reason").await, &expected);
    }
}

#[tokio::test]
async fn an_exhausted_item_id_range_is_named() {
    // Within the first batch, and within the id run of the large one.
    for remaining_id_count in [100, 1000] {
        let world = world_with_a_large_batch().await;
        let id = world.create_new_session(&[101]).await;
        let next_id = i32::MAX - remaining_id_count;
        assert_exhaustion_is_named(&world, id, "selection_session_item", next_id).await;
    }
}

#[tokio::test]
async fn an_exhausted_id_range_is_named_for_retained_bills_and_account_snapshots() {
    for table in ["selection_session_item", "selection_session_project_account"] {
        let world = TestContext::new().await;
        for bill in 1..=3 {
            world.insert_order_bill(bill, "").await;
        }
        let id = world.create_revise_session(&[101, 102, 103]).await;
        assert_exhaustion_is_named(&world, id, table, i32::MAX - 1).await;
    }
}
