//! The outcome table, row by row.

use selection_executor::domain::ids::SessionId;
use selection_executor::worker::{RunSummary, StopReason};

use crate::support::{
    RunHandle, TestContext, WriteBarrier, assert_contains, intercept_master_data,
};

const TASK: &str = "task_status, retry_count, claim_token";
/// Rounded to 5 s, which is finer than any two delays differ.
const DUE_IN: &str = "CEIL(TIMESTAMPDIFF(SECOND, NOW(), next_execute_time) / 5) * 5";

fn counts(summary: &RunSummary) -> (usize, usize, usize, bool) {
    assert_eq!(summary.selected, summary.success + summary.failed + summary.skipped);
    (summary.success, summary.failed, summary.skipped, summary.ok)
}

const SUCCESS: (usize, usize, usize, bool) = (1, 0, 0, true);
const FAILED: (usize, usize, usize, bool) = (0, 1, 0, false);
const SKIPPED: (usize, usize, usize, bool) = (0, 0, 1, true);

async fn small() -> (TestContext, SessionId) {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    let id = world.create_new_session(&[101]).await;
    (world, id)
}

/// Without another task whose code fits, a wrong code could as well be a wrong template.
async fn prove_the_task_code_template(world: &TestContext) {
    world.build_session(world.create_new_session(&[102]).await).await;
}

/// A build that has committed its first batch and is stuck in an insert of the second.
async fn held() -> (TestContext, SessionId, RunHandle, WriteBarrier) {
    let world = TestContext::with_sample([150, 0, 0]).await;
    let id = world
        .create_session(&selection_executor::commands::demo::sample_data::build_request(1))
        .await;
    let gate = world
        .block_writes("INSERT ON selection_session_item", "NEW.bill_yearmonth = '2026-12'")
        .await;
    let running = world.start_run("");
    world.wait_for_session(id, "last_diff_id > 0", "1").await;
    world.wait_for_blocked_write().await;
    (world, id, running, gate)
}

#[tokio::test]
async fn a_published_build_is_a_success() {
    let (world, id) = small().await;
    let summary = world.run_scan().await;
    let result = "mode=scan selected=1 success=1 failed=0 skipped=0\ntask 1 (SESSION_BUILD:1): READY, 1 items";
    assert!(summary.to_string().starts_with(result), "{summary}");
    assert_eq!(
        world.query_task(id, &format!("{TASK}, running_attempt, error_message")).await,
        "2 0 NULL 1 NULL"
    );
    let cleared = "active_task_id, build_lease_expire_time, failure_phase, failure_reason";
    assert_eq!(
        world.query_session(id, &format!("status, state_version, {cleared}")).await,
        "READY 1 NULL NULL NULL NULL"
    );
    let counts = "build_total_count, processed_count, inserted_count, build_worker_id IS NULL";
    assert_eq!(world.query_session(id, counts).await, "1 1 1 0");
    assert_eq!(
        world.query_row("SELECT attempt, origin, outcome FROM selection_build_attempt").await,
        "1 scan, test SUCCEEDED"
    );
    assert_contains(
        world.read_log(),
        "effective parameter: {\"businessKeys\":[],\"dryRun\":false,\"maxTaskCount\":100",
    );
    assert_contains(world.read_log(), "task 1 (SESSION_BUILD:1): NEW_CANDIDATE 1/1, ");
}

#[tokio::test]
async fn a_lost_claim_leaves_task_and_session_alone() {
    let (world, id, running, gate) = held().await;
    world.update_task(id, "running_attempt = 2, claim_token = 'another'").await;
    drop(gate);
    assert_eq!(counts(&running.join().await), SKIPPED);
    assert_eq!(world.query_task(id, TASK).await, "1 0 another");
    assert_eq!(world.query_session(id, "status").await, "BUILDING");
}

#[tokio::test]
async fn a_task_that_cannot_be_believed_is_rejected_and_fails_its_session() {
    for (damage, cause) in [
        ("task_data = '{broken'", "task_data is unreadable"),
        ("task_data = NULL", "task_data is unreadable"),
        ("task_data = REPLACE(task_data, 'SESSION_BUILD', 'OTHER')", "taskScene"),
        ("task_data = REPLACE(task_data, '\"sessionId\":1', '\"sessionId\":2')", "business_key"),
        ("task_code = 'RIPSB:0'", "task_code"),
    ] {
        let (world, id) = small().await;
        prove_the_task_code_template(&world).await;
        world.update_task(id, damage).await;
        assert_eq!(counts(&world.run_scan().await), FAILED);
        assert_eq!(world.query_task(id, TASK).await, "3 3 NULL");
        assert_contains(world.query_task(id, "error_message").await, cause);
        assert_contains(
            world.query_session(id, "status, failure_reason").await,
            &format!("BUILD_FAILED {cause}"),
        );
    }
}

#[tokio::test]
async fn a_task_without_a_session_is_rejected() {
    let (world, id) = small().await;
    world.execute_sql("DELETE FROM selection_session").await;
    assert_eq!(counts(&world.run_scan().await), FAILED);
    assert_eq!(
        world.query_task(id, "retry_count, error_message").await,
        "3 session 1 does not exist"
    );
}

#[tokio::test]
async fn old_task_data_with_missing_and_unknown_keys_is_built() {
    let (world, id) = small().await;
    world
        .update_task(
            id,
            r#"task_data = '{"sessionId":1,"taskScene":"SESSION_BUILD","traceId":"x"}'"#,
        )
        .await;
    world.update_session(id, "active_task_id = NULL").await;
    assert_eq!(counts(&world.run_scan().await), SUCCESS);
    assert_eq!(world.query_items(id, "diff_id").await, ["1"]);
}

#[tokio::test]
async fn a_session_past_building_closes_its_task_untouched() {
    let (world, id) = small().await;
    for status in ["READY", "ADJUSTING", "SUBMITTING", "COMPLETED", "EXPIRED", "CANCELLED"] {
        world
            .update_session(
                id,
                &format!(
                    "status = '{status}', active_task_id = 99, selection_algorithm_version = 'v1'"
                ),
            )
            .await;
        world.update_task(id, "task_status = 0").await;
        let before = world.query_session(id, "*").await;
        assert_eq!(counts(&world.run_scan().await), SUCCESS);
        assert_eq!(
            (world.query_task(id, TASK).await, world.query_session(id, "*").await),
            ("2 0 NULL".into(), before)
        );
    }
}

#[tokio::test]
async fn a_session_cancelled_in_mid_build_gets_no_further_item() {
    let (world, id, running, gate) = held().await;
    world.cancel_session(id).await;
    let (items, session) = (world.compute_digest(id).await, world.query_session(id, "*").await);
    drop(gate);
    assert_eq!(counts(&running.join().await), SUCCESS);
    assert_eq!(
        (world.compute_digest(id).await, world.query_session(id, "*").await),
        (items, session)
    );
    assert_eq!(world.query_task(id, TASK).await, "2 0 NULL");
}

#[tokio::test]
async fn an_old_round_is_cancelled() {
    let (world, id) = small().await;
    world.update_session(id, "active_task_id = 99").await;
    let before = world.query_session(id, "*").await;
    assert_eq!(counts(&world.run_scan().await), SKIPPED);
    assert_eq!(
        (world.query_task(id, TASK).await, world.query_session(id, "*").await),
        ("4 0 NULL".into(), before)
    );
}

#[tokio::test]
async fn the_gates_reject_at_once() {
    let (world, id) = small().await;
    let lists = [
        "[60,20,70]",
        "[20,60]",
        "[20,60,70,80]",
        r#"["20",60,70]"#,
        "[20.0,60,70]",
        "[20,60,",
        "[]",
    ];
    let gates = lists.map(|list| ("payment_status_scope_json", format!("'{list}'"))).into_iter();
    let versions =
        ["'v3'", "'V5'", "NULL"].map(|version| ("selection_algorithm_version", version.into()));
    let good = "payment_status_scope_json = '[20, 60, 70]', selection_algorithm_version = 'v5'";
    for (column, value) in
        gates.chain(versions).chain([("payment_status_scope_json", "NULL".into())])
    {
        world.update_session(id, &format!("{good}, status = 'INIT', {column} = {value}")).await;
        assert_eq!(counts(&world.run_compensation(id).await), FAILED, "{value}");
        assert_eq!(world.query_task(id, TASK).await, "3 3 NULL");
        assert_contains(
            world.query_session(id, "status, build_lease_version, failure_reason").await,
            &format!("BUILD_FAILED 0 {column} is"),
        );
    }
    world.update_session(id, good).await;
    world.build_session(id).await;
}

#[tokio::test]
async fn another_workers_live_lease_postpones_and_is_honoured_even_by_a_rejection() {
    let (world, id) = small().await;
    world
        .update_session(
            id,
            "status = 'BUILDING', build_worker_id = 'java', \
        build_lease_expire_time = NOW() + INTERVAL 10 MINUTE",
        )
        .await;
    let before = world.query_session(id, "*").await;
    assert_eq!(counts(&world.run_scan().await), SKIPPED);
    assert_eq!(world.query_task(id, &format!("{TASK}, {DUE_IN}")).await, "0 0 NULL 5");

    prove_the_task_code_template(&world).await;
    world.update_task(id, "task_code = 'RIPSB:0'").await;
    assert_eq!(counts(&world.run_compensation(id).await), FAILED);
    assert_eq!(world.query_session(id, "*").await, before);
}

#[tokio::test]
async fn a_lease_lost_in_mid_build_postpones_the_task() {
    let (world, id, running, gate) = held().await;
    world.update_session(id, "build_worker_id = 'another', build_lease_version = 2").await;
    let (items, session) = (world.compute_digest(id).await, world.query_session(id, "*").await);
    drop(gate);
    assert_eq!(counts(&running.join().await), SKIPPED);
    assert_eq!(world.query_task(id, &format!("{TASK}, {DUE_IN}")).await, "0 0 NULL 5");
    assert_eq!(
        (world.compute_digest(id).await, world.query_session(id, "*").await),
        (items, session)
    );
}

#[tokio::test]
async fn a_stopped_run_ends_its_sql_and_keeps_the_cursor() {
    for (reason, task, session, failed) in [
        (StopReason::Shutdown, "0 0 NULL 0", "BUILDING 1", 0),
        (StopReason::Covered, "0 0 NULL 0", "BUILDING 1", 0),
        (StopReason::Killed, "0 0 NULL 600", "BUILDING 1", 0),
        (StopReason::TimedOut, "3 1 NULL 30", "BUILD_FAILED NULL", 1),
    ] {
        let (world, id, running, gate) = held().await;
        let cursor = world.query_session(id, "last_diff_id").await;
        assert_eq!(counts(&running.stop(reason).await), (0, failed, 1 - failed, false));
        assert_eq!(world.count_blocked_writes().await, 0);
        assert_eq!(world.query_task(id, &format!("{TASK}, {DUE_IN}")).await, task);
        assert_eq!(
            world.query_session(id, "status, build_lease_expire_time < NOW()").await,
            session
        );
        drop(gate);
        world.build_session(id).await;
        assert_contains(world.read_log(), &format!("resuming NEW_CANDIDATE at cursor {cursor} "));
    }
}

#[tokio::test]
async fn errors_back_off_until_the_retries_run_out() {
    let (world, id) = small().await;
    let failing =
        intercept_master_data(&world.services, async |_| anyhow::bail!("{}", "错".repeat(3000)));
    for expected in ["3 1 NULL 30", "3 2 NULL 300", "3 3 NULL 1800"] {
        assert_eq!(counts(&world.start_run_with_context(&failing, "").join().await), FAILED);
        assert_eq!(world.query_task(id, &format!("{TASK}, {DUE_IN}")).await, expected);
        assert_eq!(world.run_scan().await.selected, 0);
        world.update_task(id, "next_execute_time = NOW()").await;
    }
    assert_eq!(world.query_task(id, "CHAR_LENGTH(error_message)").await, "1000");
    assert_eq!(
        world.query_session(id, "status, failure_phase, CHAR_LENGTH(failure_reason)").await,
        "BUILD_FAILED NEW_CANDIDATE 1000"
    );
    assert_eq!(world.run_scan().await.selected, 0);
    world.build_session(id).await;
    assert_eq!(world.query_task(id, TASK).await, "2 0 NULL");
}

#[tokio::test]
async fn a_panic_fails_one_task_and_stops_no_other() {
    let (world, _) = small().await;
    world.insert_ledger_row(2, "partner_org_id = 2, project_company_id = 201").await;
    let composite = world.create_new_session(&[201]).await;
    let panicking = intercept_master_data(&world.services, async |call| {
        if call == "cycle_facts" { panic!("on purpose") } else { Ok(()) }
    });
    let summary = world.start_run_with_context(&panicking, "").join().await;
    assert_eq!(counts(&summary), (1, 1, 0, false));
    assert_contains(summary, "task 2 (SESSION_BUILD:2) failed: the build panicked: on purpose");
    assert_eq!(world.query_task(composite, TASK).await, "3 1 NULL");
    assert_eq!(world.query_session(composite, "status").await, "BUILD_FAILED");
}

#[tokio::test]
async fn an_attempt_that_moved_the_cursor_starts_the_count_again() {
    let (world, id) = small().await;
    world.update_task(id, "task_status = 3, retry_count = 2").await;
    let failing = intercept_master_data(&world.services, async |call| {
        if call == "project_accounts" { anyhow::bail!("away") } else { Ok(()) }
    });
    for expected in ["3 1 NULL", "3 2 NULL"] {
        world.start_run_with_context(&failing, &TestContext::format_selector(id)).join().await;
        assert_eq!(world.query_task(id, TASK).await, expected);
    }
}

#[tokio::test]
async fn taking_over_counts_a_failure_and_fails_the_task_on_the_last() {
    let (world, id) = small().await;
    let dead = "task_status = 1, claim_token = 'dead', update_time = NOW() - INTERVAL 40 SECOND";
    world.update_task(id, dead).await;
    let failing = intercept_master_data(&world.services, async |_| anyhow::bail!("away"));
    world.start_run_with_context(&failing, "").join().await;
    assert_eq!(world.query_task(id, TASK).await, "3 2 NULL");

    world.update_task(id, &format!("{dead}, next_execute_time = NOW()")).await;
    assert_eq!(counts(&world.run_scan().await), FAILED);
    assert_eq!(world.query_task(id, TASK).await, "3 3 NULL");
    assert_contains(
        world.query_session(id, "status, failure_reason").await,
        "BUILD_FAILED its worker died",
    );
}

#[tokio::test]
async fn a_request_accepted_during_the_claim_is_not_lost() {
    let (world, id, running, gate) = held().await;
    assert_eq!(
        world
            .create_session(&selection_executor::commands::demo::sample_data::build_request(1))
            .await,
        id
    );
    drop(gate);
    assert_eq!(counts(&running.join().await), SUCCESS);
    assert_eq!(world.query_task(id, &format!("{TASK}, {DUE_IN}")).await, "0 0 NULL 0");
    assert_eq!(counts(&world.run_scan().await), SUCCESS);
    assert_eq!(world.query_task(id, TASK).await, "2 0 NULL");
}
