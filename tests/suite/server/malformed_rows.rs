//! Malformed rows, and columns that cannot store a failure message.

use selection_executor::domain::ids::SessionId;

use super::{create_small_sessions, run_scan};
use crate::support::{
    CommandOutput, Dialect, MockAdmin, ServeProcess, TestContext, assert_contains,
};

const NULLABLE_TASK_COLUMNS: [(&str, &str); 7] = [
    ("create_time", "DATETIME"),
    ("update_time", "DATETIME"),
    ("next_execute_time", "DATETIME"),
    ("running_attempt", "INT"),
    ("retry_count", "INT"),
    ("max_retry_count", "INT"),
    ("request_version", "INT"),
];
const NULLABLE_SESSION_COLUMNS: [&str; 7] = [
    "state_version",
    "current_operation_version",
    "build_lease_version",
    "build_total_count",
    "last_diff_id",
    "processed_count",
    "inserted_count",
];

#[tokio::test]
async fn tasks_with_null_counters_or_null_or_zero_dates_succeed() {
    let world = TestContext::new().await;
    let tasks = NULLABLE_TASK_COLUMNS
        .map(|(column, column_type)| format!("MODIFY {column} {column_type} NULL"));
    let sessions =
        NULLABLE_SESSION_COLUMNS.map(|column| format!("MODIFY {column} BIGINT NULL DEFAULT 0"));
    world.execute_sql(format!("ALTER TABLE fi_async_task {}", tasks.join(", "))).await;
    world.execute_sql(format!("ALTER TABLE selection_session {}", sessions.join(", "))).await;
    let all_null = NULLABLE_TASK_COLUMNS.map(|(column, _)| format!("{column} = NULL"));
    let zero_dates =
        ["create_time", "update_time", "next_execute_time"].map(|column| format!("{column} = 0"));
    let mut cases = [all_null.as_slice(), &zero_dates].concat();
    // The statuses are pending, failed, and RUNNING after a worker crash.
    for changes in [all_null.join(", "), zero_dates.join(", ")] {
        cases.extend([0, 3, 1].map(|status| format!("{changes}, task_status = {status}")));
    }
    let ids = create_small_sessions(&world, cases.len() as i64).await;
    for (id, changes) in ids.iter().zip(&cases) {
        let task = world.query_task(*id, "id").await;
        world
            .execute_sql(format!("UPDATE IGNORE fi_async_task SET {changes} WHERE id = {task}"))
            .await;
    }
    world
        .update_session(
            ids[0],
            &NULLABLE_SESSION_COLUMNS.map(|column| format!("{column} = NULL")).join(", "),
        )
        .await;

    let output = run_scan(&world.url, &[]).await;
    for (id, changes) in ids.iter().zip(&cases) {
        assert_eq!(world.query_session(*id, "status").await, "READY", "{changes}\n{output:?}");
        assert_eq!(world.query_task(*id, "task_status").await, "2", "{changes}\n{output:?}");
    }
    assert_eq!(output.code, 0, "{output:?}");
}

#[tokio::test]
async fn unreadable_tasks_are_reported_and_do_not_starve_valid_tasks() {
    let world = TestContext::new().await;
    let admin = MockAdmin::start(Dialect::V2_3).await;
    world
        .execute_sql(
            "ALTER TABLE fi_async_task MODIFY running_attempt BIGINT UNSIGNED NOT NULL DEFAULT 0",
        )
        .await;
    let ids = create_small_sessions(&world, 6).await;
    let (healthy, malformed) = ids.split_last().unwrap();
    for id in malformed {
        world
            .update_task(
                *id,
                "running_attempt = 18446744073709551615, next_execute_time = '2020-01-01'",
            )
            .await;
    }
    let server = ServeProcess::start(&world.url, &admin, &[]).await;

    server.console.trigger_job(1, r#"{"maxTaskCount":2}"#).await;
    let (code, message) = admin.wait_for_result(1).await;
    assert_eq!(code, 500, "{message}");
    assert_eq!(world.query_session(*healthy, "status").await, "READY", "{message}");
    for id in malformed {
        let task = world.query_task(*id, "id").await;
        assert_contains(&message, &format!("task {task} is unreadable: column running_attempt is"));
        assert_eq!(world.query_task(*id, "task_status").await, "0");
    }
    let metrics = server.get_path("/metrics").await.1;
    // Each poll for due tasks increments the counter again, so its exact value varies.
    let counter = metrics.split_once(r#"selection_tasks_left_alone_total{cause="unreadable"} "#);
    assert!(!counter.unwrap().1.starts_with('0'), "{metrics}");
    assert_contains(&metrics, "selection_database_up 1");

    let targeted_run = CommandOutput::from_command_line(
        &world.url,
        &format!("run {}", TestContext::format_selector(malformed[0])),
    )
    .await;
    assert_contains(&targeted_run.stdout, "is unreadable");
    assert!(
        targeted_run.code == 1 && !targeted_run.stdout.contains("matched no task"),
        "{targeted_run:?}"
    );
}

#[tokio::test]
async fn an_unreadable_session_or_task_data_fails_only_its_own_task() {
    let world = TestContext::new().await;
    world.execute_sql("ALTER TABLE selection_session MODIFY partner_org_id BIGINT NULL").await;
    world.execute_sql("ALTER TABLE fi_async_task MODIFY task_data BLOB NULL").await;
    let ids = create_small_sessions(&world, 5).await;
    world.update_session(ids[0], "partner_org_id = NULL").await;
    world.update_session(ids[1], "status = 'PAUSED'").await;
    world.update_task(ids[2], "task_data = X'7BFFFE'").await;
    world
        .update_task(
            ids[3],
            "business_key = CONCAT(business_key, 'x'), task_status = 1, update_time = '2020-01-01'",
        )
        .await;

    let output = run_scan(&world.url, &[]).await;
    assert_contains(&output.stdout, "selected=5 success=1 failed=4");
    assert_contains(
        &output.stdout,
        &format!("session {} is unreadable: column partner_org_id is NULL", ids[0]),
    );
    assert_contains(
        &output.stdout,
        &format!("{}) failed: the session has the unknown status", ids[1]),
    );
    assert_eq!(world.query_session(ids[4], "status").await, "READY");
    assert_eq!(
        world.query_number("SELECT COUNT(*) FROM fi_async_task WHERE task_status = 1").await,
        0
    );
    let listed = CommandOutput::from_command_line(&world.url, "session list").await;
    assert_contains(listed.stdout, "READY");
}

/// Creates a session whose task fails with a message that contains Chinese text and an emoji.
async fn create_failing_session(world: &TestContext) -> SessionId {
    let id = create_small_sessions(world, 1).await[0];
    world.update_session(id, "selection_algorithm_version = '😀按月结算😀'").await;
    id
}

async fn set_message_column_type(world: &TestContext, column_type: &str) {
    for (table, column) in
        [("fi_async_task", "error_message"), ("selection_session", "failure_reason")]
    {
        world
            .execute_sql(format!(
                "UPDATE {table} SET {column} = ''; ALTER TABLE {table} MODIFY {column} {column_type}"
            ))
            .await;
    }
}

#[tokio::test]
async fn a_failure_is_recorded_in_a_column_of_any_width_and_character_set() {
    let world = TestContext::new().await;
    let id = create_failing_session(&world).await;
    for column_type in [
        "VARCHAR(20)",
        "VARCHAR(1000) CHARACTER SET utf8mb3",
        "VARCHAR(255) CHARACTER SET latin1 NOT NULL",
        "VARCHAR(255) CHARACTER SET gbk",
        "TINYTEXT",
    ] {
        set_message_column_type(&world, column_type).await;
        world.update_task(id, "task_status = 0, retry_count = 0, next_execute_time = NOW()").await;
        let output = run_scan(&world.url, &[]).await;
        assert_contains(&output.stdout, "😀按月结算😀");
        let message_prefix = &output.stdout.split_once("failed: ").unwrap().1[..12];
        world
            .assert_task(id, &[("task_status", "3"), ("LEFT(error_message, 12)", message_prefix)])
            .await;
        world
            .assert_session(
                id,
                &[("status", "BUILD_FAILED"), ("LEFT(failure_reason, 12)", message_prefix)],
            )
            .await;
    }
}

#[tokio::test]
async fn a_failure_is_recorded_even_if_its_column_rejects_the_message() {
    let world = TestContext::new().await;
    let admin = MockAdmin::start(Dialect::V2_3).await;
    let id = create_failing_session(&world).await;
    let server = ServeProcess::start(&world.url, &admin, &[]).await;
    world
        .execute_sql(
            "CREATE TRIGGER reject_long_message BEFORE UPDATE ON fi_async_task FOR EACH ROW
             IF CHAR_LENGTH(NEW.error_message) > 8 THEN SIGNAL SQLSTATE '22001' SET MYSQL_ERRNO = 1406; END IF",
        )
        .await;

    server.console.trigger_job(1, "").await;
    assert_contains(admin.wait_for_result(1).await.1, "按月结算");
    world.assert_task(id, &[("task_status", "3"), ("error_message", "see log")]).await;
    assert_eq!(world.query_session(id, "status").await, "BUILD_FAILED");
    assert_contains(
        world.query_row("SELECT detail FROM selection_build_attempt").await,
        "按月结算",
    );
}

#[tokio::test]
async fn an_error_while_recording_a_failure_is_reported_with_both_causes() {
    let world = TestContext::new().await;
    create_failing_session(&world).await;
    world
        .execute_sql(
            "CREATE TRIGGER no_failures BEFORE UPDATE ON fi_async_task FOR EACH ROW
             IF NEW.task_status = 3 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not today'; END IF",
        )
        .await;
    let output = run_scan(&world.url, &[]).await;
    for fragment in ["failed=1", "按月结算", "could not be recorded", "not today"] {
        assert_contains(&output.stdout, fragment);
    }
    assert!(!output.stdout.contains("Failed("), "{output:?}");
}
