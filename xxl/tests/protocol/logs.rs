use serde_json::json;

use crate::{TestExecutor, advance_clock};

#[tokio::test]
async fn log_is_paginated_by_line_number_and_ends_with_the_result() {
    let executor = TestExecutor::new().await;
    executor.start_blocked_run(1).await;
    let page = executor.console.read_log_page(1, 1).await;
    assert_eq!((&page["toLineNum"], &page["isEnd"]), (&json!(2), &json!(false)));
    let expected_empty_page =
        json!({"fromLineNum": 3, "toLineNum": 2, "logContent": "", "isEnd": false});
    assert_eq!(executor.console.read_log_page(1, 3).await, expected_empty_page);

    executor.handler.release.add_permits(1);
    executor.admin.wait_for_result(1).await;
    let page = executor.console.read_log_page(1, 3).await;
    assert!(page["logContent"].as_str().unwrap().ends_with(" result: success released\n"));
    assert_eq!((&page["toLineNum"], &page["isEnd"]), (&json!(3), &json!(true)));
}

#[tokio::test]
async fn oversized_log_is_returned_as_head_gap_marker_and_tail() {
    let mut executor = TestExecutor::new().await;
    executor.console.trigger_job(1, "large-log").await;
    executor.admin.wait_for_result(1).await;
    // The log is checked before and after a restart.
    for _ in 0..2 {
        let page = executor.console.read_log_page(1, 1).await;
        let log = executor.console.read_log(1).await;
        assert_eq!(page["toLineNum"], 50_003);
        assert!(log.len() < 600_000 && log.contains("line 1 of") && log.contains("line 50000 of"));
        let gap = log
            .lines()
            .find_map(|line| line.strip_prefix("... ")?.split(' ').next()?.parse::<usize>().ok());
        assert_eq!(log.lines().count() - 1 + gap.unwrap(), 50_003);
        executor = executor.restart(&[]).await;
    }
}

#[tokio::test]
async fn idle_runs_log_a_keepalive_line_before_the_console_times_out() {
    let executor = TestExecutor::new().await;
    executor.start_blocked_run(1).await;
    executor.console.trigger_job(2, "queued").await;
    advance_clock(25).await;
    executor.console.wait_for_log_text(1, "still running").await;
    executor.console.wait_for_log_text(2, "still queued, with 1 ahead").await;
}

#[tokio::test]
async fn logs_use_at_most_four_files_and_expire_after_the_retention_period() {
    let executor = TestExecutor::new().await;
    for log_id in 1..=150 {
        executor.console.trigger_job(log_id, "ok").await;
        executor.admin.wait_for_result(log_id).await;
    }
    assert!(std::fs::read_dir(executor.directory.path()).unwrap().count() <= 4);
    let backdate_sql = "UPDATE run SET accepted_at = accepted_at - 3600 * IIF(log_id = 1, 25, 23)";
    executor.open_store().execute(backdate_sql, []).unwrap();

    let executor = executor.restart(&["--xxl-job-executor-logretentiondays", "1"]).await;
    executor.console.wait_for_log_text(1, "it has expired").await;
    assert!(executor.console.read_log(2).await.contains("result: success"));
    let lines =
        executor
            .open_store()
            .query_row("SELECT COUNT(DISTINCT seq) FROM line", [], |row| row.get(0));
    assert_eq!(lines, Ok(149));
}

#[tokio::test]
async fn retention_of_minus_one_disables_log_expiry() {
    let executor = TestExecutor::new().await;
    executor.console.trigger_job(1, "old").await;
    executor.admin.wait_for_result(1).await;
    let store = executor.open_store();
    let (admin, directory) = executor.stop().await;
    store.execute("UPDATE run SET accepted_at = 0", []).unwrap();

    let executor = TestExecutor::start_with_admins(
        admin,
        &[],
        directory,
        &["--xxl-job-executor-logretentiondays", "-1"],
    )
    .await;
    // Expiry runs after the first commit, and this run's result requires a second commit.
    executor.console.trigger_job(2, "new").await;
    executor.admin.wait_for_result(2).await;
    assert!(executor.console.read_log(1).await.contains("result: success old"));
}
