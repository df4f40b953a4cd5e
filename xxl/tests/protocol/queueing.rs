use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use serde_json::json;
use xxl::{Executor, Handler, Run, RunOutcome};

use crate::support::{Dialect, MockAdmin, MockConsole};
use crate::{TestExecutor, advance_clock, build_settings};

#[tokio::test]
async fn runs_are_serial_within_a_job_and_concurrent_across_jobs() {
    let executor = TestExecutor::new().await;
    executor.start_blocked_run(1).await;
    executor.console.trigger_job(2, "second").await;
    executor.console.trigger_with_overrides(3, "other job", json!({"jobId": 2})).await;
    executor.admin.wait_for_result(3).await;
    executor.handler.release.add_permits(1);
    executor.admin.wait_for_result(2).await;
    assert_eq!(executor.get_events(), ["start 1", "start 3", "end 3", "end 1", "start 2", "end 2"]);
}

#[tokio::test]
async fn discard_later_rejects_triggers_only_while_the_job_is_busy() {
    let executor = TestExecutor::new().await;
    let discard = json!({"executorBlockStrategy": "DISCARD_LATER"});
    executor.start_blocked_run(1).await;
    assert_eq!(executor.console.try_trigger(2, "", discard.clone()).await.unwrap()["code"], 500);
    executor.handler.release.add_permits(1);
    executor.admin.wait_for_result(1).await;
    executor.console.trigger_with_overrides(3, "", discard).await;
    executor.admin.wait_for_result(3).await;
    assert!(!executor.admin.state().results.contains_key(&2));
}

#[tokio::test]
async fn cover_early_run_starts_after_the_previous_run_has_stopped() {
    let executor = TestExecutor::new().await;
    executor.start_blocked_run(1).await;
    executor.console.trigger_job(2, "queued").await;
    executor
        .console
        .trigger_with_overrides(3, "cover", json!({"executorBlockStrategy": "COVER_EARLY"}))
        .await;
    assert_eq!(executor.admin.wait_for_result(3).await.0, 200);
    assert_eq!(executor.admin.wait_for_result(1).await.0, 500);
    assert!(
        executor.admin.wait_for_result(2).await.1.ends_with("(COVER_EARLY) before it started.")
    );
    assert_eq!(executor.get_events(), ["start 1", "end 1", "start 3", "end 3"]);
}

#[tokio::test]
async fn queue_continues_after_timeout_reports_502_and_panic_reports_500() {
    let executor = TestExecutor::new().await;
    executor.console.trigger_with_overrides(1, "wait", json!({"executorTimeout": 1})).await;
    executor.console.trigger_job(2, "panic").await;
    executor.console.trigger_job(3, "ok").await;
    assert_eq!(executor.admin.wait_for_result(3).await.0, 200);
    assert_eq!(executor.admin.wait_for_result(1).await.0, 502);
    let (code, message) = executor.admin.wait_for_result(2).await;
    assert!(code == 500 && message.contains("intentional panic"), "{message}");
}

#[tokio::test]
async fn kill_fails_queued_runs_without_waiting_for_an_unresponsive_handler() {
    let executor = TestExecutor::new().await;
    executor.console.trigger_job(1, "hang").await;
    executor.console.wait_for_log_text(1, "started").await;
    executor.console.trigger_job(2, "queued").await;
    executor.console.kill_job().await;
    assert_eq!(executor.admin.wait_for_result(2).await.0, 500);
    assert!(!executor.admin.state().results.contains_key(&1));
    advance_clock(10).await;
    assert!(executor.admin.wait_for_result(1).await.1.contains("did not return within 10 s"));
}

#[tokio::test]
async fn queued_ticks_are_merged_and_other_triggers_are_executed() {
    let executor = TestExecutor::new().await;
    executor.start_blocked_run(1).await;
    for log_id in 2..=721 {
        executor
            .console
            .trigger_job(log_id, if log_id % 300 == 0 { "manual" } else { "tick" })
            .await;
    }
    executor.handler.release.add_permits(1);
    for log_id in 1..=721 {
        assert_eq!(executor.admin.wait_for_result(log_id).await.0, 200);
    }
    let started: Vec<_> =
        executor.get_events().into_iter().filter(|event| event.starts_with("start")).collect();
    assert_eq!(started, ["start 1", "start 2", "start 300", "start 600"]);
}

#[tokio::test]
async fn duplicate_trigger_is_deduplicated_across_restarts() {
    let executor = TestExecutor::new().await;
    executor.start_blocked_run(1).await;
    executor
        .console
        .trigger_with_overrides(1, "wait", json!({"executorBlockStrategy": "COVER_EARLY"}))
        .await;
    executor.handler.release.add_permits(1);
    assert_eq!(executor.admin.wait_for_result(1).await.0, 200);
    assert_eq!(executor.get_events(), ["start 1", "end 1"]);

    let executor = executor.restart(&[]).await;
    executor.console.trigger_job(1, "wait").await;
    executor.console.trigger_job(2, "next").await;
    executor.admin.wait_for_result(2).await;
    assert_eq!(executor.get_events(), ["start 2", "end 2"]);
}

#[tokio::test]
async fn shutdown_rejects_triggers_reports_every_run_and_deregisters() {
    let executor = TestExecutor::new().await;
    executor.admin.list_registered_addresses().await;
    executor.console.trigger_job(1, "hang").await;
    executor.console.wait_for_log_text(1, "started").await;
    executor.console.trigger_job(2, "queued").await;
    executor.shutdown.cancel();
    executor.admin.wait_for_result(2).await;
    assert_eq!(executor.console.send_beat().await.unwrap()["code"], 500);
    let response = executor.console.try_trigger(3, "late", json!({})).await.unwrap();
    assert_eq!(response["msg"], "the executor is shutting down");

    advance_clock(10).await;
    let (admin, _) = executor.stop().await;
    let state = admin.state();
    assert!(state.results[&1].1.contains("shutdown") && state.registry.is_empty());
}

#[tokio::test]
async fn handler_blocking_its_runtime_does_not_block_requests() {
    let handlers = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let (release, released) = mpsc::channel();
    let released = Arc::new(Mutex::new(released));
    let block = move |run: Run| {
        run.log("blocking");
        let was_released = released.lock().unwrap().recv_timeout(Duration::from_secs(20)).is_ok();
        async move { RunOutcome::success(format!("released: {was_released}")) }
    };
    let handler = Handler::new("block", block).with_runtime(handlers.handle().clone());
    let admin = MockAdmin::start(Dialect::V2_3).await;
    let directory = tempfile::tempdir().unwrap();
    let executor =
        Executor::bind(&build_settings(&admin.url, &directory, &[]), [handler]).await.unwrap();
    let address = format!("http://{}", executor.local_addr().unwrap());
    let console = MockConsole::new(address, Dialect::V2_3, "block");
    tokio::spawn(executor.serve(axum::Router::new(), std::future::pending()));

    console.trigger_job(1, "").await;
    console.wait_for_log_text(1, "blocking").await;
    assert_eq!(console.send_beat().await.unwrap()["code"], 200);
    release.send(()).unwrap();
    assert_eq!(admin.wait_for_result(1).await, (200, "released: true".into()));
    handlers.shutdown_background();
}
