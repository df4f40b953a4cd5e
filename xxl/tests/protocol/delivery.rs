use serde_json::json;
use tempfile::TempDir;

use crate::support::{Dialect, MockAdmin, wait_until};
use crate::{TestExecutor, advance_clock};

#[tokio::test]
async fn undelivered_result_persists_beyond_the_retention_period() {
    let executor = TestExecutor::new().await;
    executor.admin.state().is_down = true;
    executor.console.trigger_job(1, "kept").await;
    executor.wait_for_metric("xxl_undelivered_results 1").await;
    executor.console.trigger_job(2, "forces a commit of run 1").await;
    executor.open_store().execute("UPDATE run SET accepted_at = 0", []).unwrap();
    let executor = executor.restart(&[]).await.restart(&[]).await;
    executor.admin.state().is_down = false;
    assert_eq!(executor.admin.wait_for_result(1).await, (200, "kept".into()));
}

#[tokio::test]
async fn results_fail_over_from_an_unresponsive_admin() {
    let hung = MockAdmin::start(Dialect::V2_3).await;
    let healthy = MockAdmin::start(Dialect::V2_3).await;
    let executor =
        TestExecutor::start_with_admins(healthy, &[&hung], TempDir::new().unwrap().into(), &[])
            .await;
    hung.list_registered_addresses().await;
    hung.state().is_hung = true;
    for log_id in 1..=20 {
        executor.console.trigger_job(log_id, "ok").await;
    }
    for log_id in 1..=20 {
        executor.admin.wait_for_result(log_id).await;
    }
    executor.admin.list_registered_addresses().await;
    assert!(hung.state().results.is_empty());
}

#[tokio::test]
async fn rejected_result_does_not_block_other_results() {
    let executor = TestExecutor::new().await;
    executor.admin.state().is_down = true;
    executor.admin.state().rejected_log_id = Some(3);
    for log_id in 1..=6 {
        executor.console.trigger_job(log_id, "ok").await;
    }
    executor.wait_for_metric("xxl_undelivered_results 6").await;
    executor.admin.state().is_down = false;
    executor.wait_for_metric("xxl_undelivered_results 1").await;
    assert_eq!(executor.admin.state().results.keys().copied().collect::<Vec<_>>(), [1, 2, 4, 5, 6]);
    executor.admin.state().rejected_log_id = None;
    executor.admin.wait_for_result(3).await;
}

#[tokio::test]
async fn accepted_result_is_resent_after_60_seconds() {
    let executor = TestExecutor::new().await;
    executor.console.trigger_job(1, "ok").await;
    executor.admin.wait_for_result(1).await;
    executor.wait_for_metric("xxl_undelivered_results 0").await;
    executor.admin.state().results.clear();
    advance_clock(60).await;
    assert_eq!(executor.admin.wait_for_result(1).await, (200, "ok".into()));
    assert_eq!(executor.admin.state().delivery_count, 2);
}

#[tokio::test]
async fn reused_log_id_resolves_to_the_newest_run() {
    let executor = TestExecutor::new().await;
    executor.admin.state().is_down = true;
    executor.console.trigger_job(1, "fail in the old database").await;
    executor.wait_for_metric("xxl_undelivered_results 1").await;
    let executor = executor.restart(&[]).await;
    executor.console.trigger_with_overrides(1, "new database", json!({"logDateTime": 5})).await;
    executor.admin.state().is_down = false;
    assert_eq!(executor.admin.wait_for_result(1).await, (200, "new database".into()));
    let log = executor.restart(&[]).await.console.read_log(1).await;
    assert!(log.contains("new database") && !log.contains("old"), "{log}");
}

#[tokio::test]
async fn running_run_is_not_reported_after_its_log_id_is_reused() {
    let executor = TestExecutor::new().await;
    executor.start_blocked_run(1).await;
    executor.console.trigger_with_overrides(1, "new database", json!({"logDateTime": 5})).await;
    executor.handler.release.add_permits(1);
    assert_eq!(executor.admin.wait_for_result(1).await, (200, "new database".into()));
    assert_eq!(executor.stop().await.0.state().delivery_count, 1);
}

#[tokio::test]
async fn in_flight_result_is_not_retried_after_its_log_id_is_reused() {
    let executor = TestExecutor::new().await;
    executor.console.trigger_job(7, "completes the initial probe").await;
    executor.wait_for_metric("xxl_runs_total{outcome=\"success\"} 1").await;
    executor.wait_for_metric("xxl_undelivered_results 0").await;
    executor.admin.state().is_hung = true;
    executor.console.trigger_job(1, "fail in the old database").await;
    wait_until("the result is in flight", async || {
        (executor.admin.state().hung_callback_count > 0).then_some(())
    })
    .await;
    executor.console.trigger_with_overrides(1, "wait", json!({"logDateTime": 5})).await;
    executor.admin.state().is_hung = false;
    executor.wait_for_metric("xxl_undelivered_results 0").await;
    executor.handler.release.add_permits(1);
    assert_eq!(executor.admin.wait_for_result(1).await, (200, "released".into()));
}

#[tokio::test]
async fn crashed_run_is_not_reported_after_its_log_id_is_reused() {
    let executor = TestExecutor::new().await;
    executor.console.trigger_job(1, "old database").await;
    executor.console.trigger_with_overrides(1, "new database", json!({"logDateTime": 5})).await;
    let store = executor.open_store();
    let (admin, directory) = executor.stop().await;
    let simulate_crash_sql =
        "UPDATE run SET code = NULL, message = NULL, delivered = 0 WHERE seq = 1";
    store.execute(simulate_crash_sql, []).unwrap();
    admin.state().results.clear();

    let executor = TestExecutor::start_with_admins(admin, &[], directory, &[]).await;
    executor.console.trigger_job(2, "next").await;
    executor.admin.wait_for_result(2).await;
    assert!(!executor.admin.state().results.contains_key(&1));
}

#[tokio::test]
async fn runs_continue_in_memory_during_a_disk_outage_and_are_persisted_afterwards() {
    let executor = TestExecutor::new().await;
    let store = executor.open_store();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    for log_id in 1..=3 {
        executor.console.trigger_job(log_id, "from memory").await;
        assert_eq!(executor.admin.wait_for_result(log_id).await.0, 200);
        assert!(executor.console.read_log(log_id).await.contains("result: success from memory"));
    }
    executor.wait_for_metric("xxl_journal_degraded 1").await;
    // The delay lets the stalled write fail too, as it would on a full disk.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    store.execute_batch("ROLLBACK").unwrap();
    executor.wait_for_metric("xxl_journal_degraded 0").await;
    let count_delivered_runs =
        || store.query_row("SELECT COUNT(*) FROM run WHERE delivered", [], |row| row.get(0));
    wait_until("all runs are persisted", async || (count_delivered_runs() == Ok(3)).then_some(()))
        .await;
    assert!(
        executor
            .restart(&[])
            .await
            .console
            .read_log(3)
            .await
            .contains("result: success from memory")
    );
}
