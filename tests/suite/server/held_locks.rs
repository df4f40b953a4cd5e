//! Another transaction holds a lock on a row or a table.

use serde_json::json;
use sqlx::{AssertSqlSafe, Executor, MySqlConnection};

use super::{create_small_sessions, run_scan};
use crate::support::{
    CommandOutput, Dialect, MockAdmin, ServeProcess, TestContext, TestDatabase, assert_contains,
    build_command,
};

const SHORT_LEASE: [(&str, &str); 1] = [("LEASE_SECONDS", "3")];

/// Runs `sql` in a transaction, which holds its locks until the returned connection is dropped.
async fn acquire_locks(database: &TestDatabase, sql: String) -> MySqlConnection {
    let mut lock_holder = database.connect().await;
    lock_holder.execute(AssertSqlSafe(format!("START TRANSACTION; {sql}"))).await.unwrap();
    lock_holder
}

async fn lock_row(
    database: &TestDatabase,
    table: &str,
    id: impl std::fmt::Display,
) -> MySqlConnection {
    acquire_locks(database, format!("SELECT id FROM {table} WHERE id = {id} FOR UPDATE")).await
}

#[tokio::test]
async fn a_locked_task_fails_the_run_without_blocking_other_tasks() {
    let world = TestContext::new().await;
    let admin = MockAdmin::start(Dialect::V2_3).await;
    let ids = create_small_sessions(&world, 2).await;
    let task = world.query_task(ids[0], "id").await;
    let lock_holder = lock_row(&world, "fi_async_task", &task).await;
    let server = ServeProcess::start(&world.url, &admin, &SHORT_LEASE).await;

    server.console.trigger_job(1, "").await;
    let (code, message) = admin.wait_for_result(1).await;
    assert_eq!(code, 500, "{message}");
    assert_contains(&message, "selected=2 success=1 failed=1");
    assert_contains(
        &message,
        &format!("the row of task {task}, which is locked by another transaction"),
    );
    world.assert_task(ids[0], &[("task_status", "0"), ("retry_count", "0")]).await;
    assert_contains(
        server.get_path("/metrics").await.1,
        r#"selection_tasks_left_alone_total{cause="locked"} 1"#,
    );

    // If the lock is released within the lease duration, the run waits and succeeds.
    server.console.trigger_job(2, "").await;
    server.console.wait_for_log_text(2, &format!("the row of task {task}")).await;
    drop(lock_holder);
    assert_eq!(admin.wait_for_result(2).await.0, 200);
    assert_eq!(world.query_session(ids[0], "status").await, "READY");
}

#[tokio::test]
async fn a_locked_session_is_logged_on_each_retry_and_fails_its_task() {
    let world = TestContext::new().await;
    let id = create_small_sessions(&world, 1).await[0];
    let lock_holder = lock_row(&world, "selection_session", id).await;

    let output = run_scan(&world.url, &SHORT_LEASE).await;
    let cause = format!("the row of session {id}, which is locked by another transaction");
    assert_contains(&output.stdout, &cause);
    // Each lock wait lasts a third of the lease duration, and their total is limited to one lease
    // duration.
    let waits =
        output.stderr.lines().filter(|line| line.contains("trying again") && line.contains(&cause));
    assert!((1..=3).contains(&waits.count()), "{output:?}");
    world.assert_task(id, &[("task_status", "3"), ("retry_count", "1")]).await;

    drop(lock_holder);
    world.build_session(id).await;
}

#[tokio::test]
async fn a_session_lock_acquired_during_the_build_fails_the_task() {
    let world = TestContext::new().await;
    let id = create_small_sessions(&world, 1).await[0];
    let barrier = world.block_writes("INSERT ON selection_session_item", "TRUE").await;
    let locking = async {
        world.wait_for_blocked_write().await;
        let lock_holder = lock_row(&world, "selection_session", id).await;
        drop(barrier);
        lock_holder
    };
    let (output, _lock_holder) = tokio::join!(run_scan(&world.url, &SHORT_LEASE), locking);
    assert_contains(&output.stdout, &format!("the row of session {id}"));
    assert_eq!(world.query_task(id, "task_status").await, "3");
    assert_eq!(world.query_items(id, "id").await.len(), 0);
}

#[tokio::test]
async fn a_lock_on_the_item_table_fails_the_build() {
    let world = TestContext::new().await;
    let id = create_small_sessions(&world, 1).await[0];
    let _lock_holder =
        acquire_locks(&world, "LOCK TABLES selection_session_item READ".into()).await;
    assert_contains(
        run_scan(&world.url, &SHORT_LEASE).await.stdout,
        "lock wait timeout on a batch of items",
    );
    assert_eq!(world.query_session(id, "status").await, "BUILD_FAILED");
}

#[tokio::test]
async fn the_job_timeout_ends_a_lock_wait_and_fails_only_a_claimed_task() {
    let world = TestContext::new().await;
    let admin = MockAdmin::start(Dialect::V2_3).await;
    let id = create_small_sessions(&world, 1).await[0];
    let lock_holder = lock_row(&world, "selection_session", id).await;
    // With this lease the lock wait timeout is far longer than the test.
    let server = ServeProcess::start(&world.url, &admin, &[("LEASE_SECONDS", "3600")]).await;

    server.console.trigger_with_overrides(1, "", json!({"executorTimeout": 3})).await;
    assert_eq!(admin.wait_for_result(1).await.0, 502);
    world.assert_task(id, &[("task_status", "0"), ("claim_token", "NULL")]).await;

    drop(lock_holder);
    let barrier = world.block_writes("INSERT ON selection_session_item", "TRUE").await;
    server.console.trigger_with_overrides(2, "", json!({"executorTimeout": 4})).await;
    world.wait_for_blocked_write().await;
    let _lock_holder = lock_row(&world, "selection_session", id).await;
    drop(barrier);
    assert_eq!(admin.wait_for_result(2).await.0, 502);
    world.assert_task(id, &[("task_status", "3"), ("claim_token", "NULL")]).await;
}

#[tokio::test]
async fn migrate_reports_a_metadata_lock_timeout_and_does_not_starve_other_writers() {
    let world = TestContext::new().await;
    let waiter_count_query = "SELECT COUNT(*) FROM information_schema.processlist
        WHERE db = DATABASE() AND state = 'Waiting for table metadata lock'";
    let migrate = async |lease| {
        CommandOutput::from_command(
            build_command(&world.url, &["migrate"]).env("LEASE_SECONDS", lease),
        )
        .await
    };
    world
        .execute_sql(
            "ALTER TABLE fi_async_task DROP COLUMN claim_token, DROP KEY idx_task_business_key",
        )
        .await;
    let lock_holder = acquire_locks(&world, "SELECT COUNT(*) FROM fi_async_task".into()).await;

    let timed_out = migrate("2").await;
    assert_eq!(timed_out.code, 1);
    assert_contains(&timed_out.stderr, "cannot alter fi_async_task");
    assert_contains(&timed_out.stderr, "open transaction");

    // The INSERT queues behind the ALTER TABLE, and must complete while the open transaction still
    // holds its metadata lock.
    let inserting = async {
        world.wait_for_row(waiter_count_query, "1").await;
        let insert = "SET SESSION lock_wait_timeout = 5;
            INSERT INTO fi_async_task (task_code, task_type, business_key) VALUES ('a', 'OTHER', 'b')";
        world.connect().await.execute(insert).await.unwrap();
        drop(lock_holder);
    };
    let (migrated, ()) = tokio::join!(migrate("3600"), inserting);
    assert_contains(&migrated.stdout, "claim_token");
    assert_contains(&migrated.stdout, "idx_task_business_key");
}
