//! Builds that are killed, cut off, frozen or disturbed end with the items of an undisturbed one.

use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;
use selection_executor::commands::demo::sample_data;
use selection_executor::commands::session::CreateSessionRequest;
use selection_executor::domain::ids::{OrderId, SessionId};
use selection_executor::storage::context::AppContext;
use sqlx::Executor;

use crate::support::{
    ChildProcess, Proxy, TestContext, assert_contains, build_command, create_pool, wait_until,
};

const ITEM: &str = "INSERT ON selection_session_item";
const SESSION: &str = "UPDATE ON selection_session";
const SECOND_BATCH: &str = "NEW.last_diff_id > OLD.last_diff_id AND OLD.last_diff_id > 0";

async fn scene(revise: bool) -> (TestContext, SessionId, String) {
    let world = TestContext::with_sample([400, 0, 0]).await;
    let request = CreateSessionRequest {
        revise_payment_order_id: revise.then_some(OrderId(1)),
        ..sample_data::build_request(1)
    };
    let expected = world.compute_reference_digest(&request).await;
    let id = world.create_session(&request).await;
    (world, id, expected)
}

/// Kills a real process when a write that fits the condition is under way, after `reached` holds.
async fn kill_at(world: &TestContext, id: SessionId, event: &str, condition: &str, reached: &str) {
    let gate = world.block_writes(event, condition).await;
    let mut process = ChildProcess::spawn_without_output(&mut build_command(&world.url, &["run"]));
    world.wait_for_session(id, reached, "1").await;
    world.wait_for_blocked_write().await;
    process.signal_and_wait(Signal::SIGKILL).await;
    drop(gate);
    assert_eq!(world.run_scan().await.selected, 0, "its claim is still fresh");
    world.expire_lease(id).await;
}

#[tokio::test]
async fn a_build_killed_in_any_phase_resumes_there_at_its_cursor() {
    for (revise, event, condition, phase) in [
        (false, ITEM, "NEW.bill_yearmonth = '2026-09'", "NEW_CANDIDATE"),
        // Not inside its insert: there MariaDB holds the table's AUTO-INC lock, which the first
        // batch may still need.
        (true, SESSION, SECOND_BATCH, "REVISE_RETAINED_SEED"),
        (true, SESSION, "NEW.failure_phase = 'REVISE_NEW_CANDIDATE'", "REVISE_UNAVAILABLE_DETECT"),
        (true, ITEM, "NEW.bill_yearmonth = '2026-09'", "REVISE_NEW_CANDIDATE"),
    ] {
        let (world, id, expected) = scene(revise).await;
        let moved = format!(
            "failure_phase <=> '{phase}' AND (last_diff_id > 0 OR failure_phase LIKE '%DETECT')"
        );
        kill_at(&world, id, event, condition, &moved).await;
        let (cursor, committed) =
            (world.query_session(id, "last_diff_id").await, world.query_items(id, "id").await);
        assert_eq!(
            world.query_session(id, "build_total_count > processed_count, inserted_count").await,
            format!("1 {}", committed.len())
        );

        assert_eq!(world.run_scan().await.success, 1);
        assert_contains(world.read_log(), &format!("resuming {phase} at cursor {cursor} "));
        assert_eq!(world.compute_digest(id).await, expected);
        let finished = world.query_items(id, "id").await;
        assert!(committed.iter().all(|item| finished.contains(item)));
        let counts = "processed_count, inserted_count";
        assert_eq!(
            world.query_session(id, counts).await,
            world.query_session(SessionId(1), counts).await
        );
        assert_eq!(
            world
                .query_rows(
                    "SELECT outcome FROM selection_build_attempt WHERE task_id = 2 ORDER BY id"
                )
                .await,
            ["LOST", "SUCCEEDED"]
        );
    }
}

#[tokio::test]
async fn rows_that_java_left_without_snapshots_are_never_trusted() {
    for config in ["build_config_hash", "NULL"] {
        let (world, id, expected) = scene(false).await;
        kill_at(&world, id, ITEM, "NEW.bill_yearmonth = '2026-09'", "last_diff_id > 0").await;
        let cursor = world.query_session(id, "last_diff_id").await;
        world
            .execute_sql(format!(
                "INSERT INTO selection_session_item (session_id, diff_id, partner_org_id, \
             project_company_id, bill_yearmonth,
               station_id, payment_status, initial_split_type, final_split_type, final_item_status)
             SELECT {id}, diff_id, 1, project_company_id, bill_yearmonth, station_id, 20, 10, \
             10, 'PAYABLE'
             FROM selection_session_item WHERE session_id = 1 AND diff_id > {cursor} ORDER BY \
             diff_id LIMIT 100"
            ))
            .await;
        world
            .update_session(id, &format!("build_worker_id = 'java', build_config_hash = {config}"))
            .await;
        world.update_task(id, "claim_token = NULL, update_time = NOW() - INTERVAL 11 MINUTE").await;
        assert_eq!(world.run_scan().await.success, 1);
        assert_eq!(world.compute_digest(id).await, expected);
        assert_eq!(world.read_log().contains("discarding 100 unconfirmed"), config != "NULL");
        assert_eq!(
            world.query_session(id, "processed_count").await,
            world.query_session(SessionId(1), "processed_count").await
        );
    }
}

#[tokio::test]
async fn a_changed_configuration_rebuilds_the_whole_round() {
    for switch in [false, true] {
        let (world, id, _) = scene(true).await;
        kill_at(
            &world,
            id,
            ITEM,
            "NEW.bill_yearmonth = '2026-11'",
            "last_diff_id > 0 AND failure_phase <=> 'REVISE_NEW_CANDIDATE'",
        )
        .await;
        let retained = format!(
            "SELECT id FROM selection_session_item WHERE session_id = {id} AND \
             source_order_bill_id > 0 ORDER BY id"
        );
        let before = world.query_rows(&retained).await;
        if !switch {
            world.execute_sql("UPDATE md_partner SET payment_cycle = 'MONTHLY'").await;
        }
        let services = AppContext { is_partner_only_enabled: switch, ..world.services.clone() };
        world.start_run_with_context(&services, "").join().await;
        assert_contains(world.read_log(), "building the whole round again");
        let after = world.query_rows(&retained).await;
        assert!(after.len() == before.len() && after.iter().all(|item| !before.contains(item)));

        world.cancel_session(id).await;
        let fresh = world
            .create_session(&CreateSessionRequest {
                revise_payment_order_id: Some(OrderId(1)),
                ..sample_data::build_request(1)
            })
            .await;
        world.start_run_with_context(&services, "").join().await;
        assert_eq!(world.compute_digest(id).await, world.compute_digest(fresh).await);
        assert_eq!(
            world.query_session(id, "processed_count").await,
            world.query_session(fresh, "processed_count").await
        );
    }
}

#[tokio::test]
async fn every_item_is_one_version_of_a_row_that_keeps_changing() {
    let world = TestContext::with_sample([600, 0, 0]).await;
    let version = "financial_version = financial_version + 1, pre_rent = financial_version,
        current_payment_amount = financial_version MOD 2, pre_rent_check_result = 10, \
        farmer_rent_different = 0";
    world.execute_sql(format!("UPDATE fi_monthly_income_difference SET {version}")).await;
    let (id, done) =
        (world.create_session(&sample_data::build_request(1)).await, AtomicBool::new(false));
    let mut writer = world.connect().await;
    writer.execute("SET innodb_lock_wait_timeout = 1").await.unwrap();
    let writing = async {
        while !done.load(Ordering::Relaxed) {
            writer
                .execute(sqlx::AssertSqlSafe(format!(
                    "UPDATE fi_monthly_income_difference SET {version}"
                )))
                .await
                .unwrap();
        }
    };
    // Held with its transactions open for longer than the writer would wait for a lock.
    let gate = world.block_writes(ITEM, "NEW.bill_yearmonth = '2026-03'").await;
    tokio::join!(writing, async {
        let running = world.start_run("");
        world.wait_for_blocked_write().await;
        tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
        drop(gate);
        assert_eq!(running.join().await.success, 1);
        done.store(true, Ordering::Relaxed);
    });
    let agree = "pre_rent = source_financial_version AND current_payment_amount = \
        source_financial_version MOD 2
        AND initial_split_type = IF(current_payment_amount > 0, 10, 20)";
    let summary = format!(
        "SELECT MIN({agree}), COUNT(DISTINCT d.financial_version - source_financial_version) > 1 \
         FROM selection_session_item
         JOIN (SELECT id AS diff_id, financial_version FROM fi_monthly_income_difference) d \
         USING (diff_id) WHERE session_id = {id}"
    );
    assert_eq!(world.query_row(summary).await, "1 1");
}

fn through(proxy: &Proxy, world: &TestContext) -> AppContext {
    world.create_context_with_pool(create_pool(&proxy.url, 30, 16))
}

#[tokio::test]
async fn a_cut_connection_is_retried_within_the_attempt() {
    let (world, id, expected) = scene(false).await;
    let (proxy, gate) = (
        Proxy::start(&world.url).await,
        world.block_writes(ITEM, "NEW.bill_yearmonth = '2026-09'").await,
    );
    let running = world.start_run_with_context(&through(&proxy, &world), "");
    world.wait_for_blocked_write().await;
    proxy.close_connections();
    drop(gate);
    assert_eq!(running.join().await.success, 1);
    assert_eq!(
        (world.query_task(id, "running_attempt").await, world.compute_digest(id).await),
        ("1".into(), expected)
    );
}

#[tokio::test]
async fn a_wait_for_item_ids_that_times_out_is_retried_within_the_attempt() {
    let (world, id, expected) = scene(false).await;
    // On MariaDB, this keeps the table's AUTO-INC lock from its first row to its end.
    let copy = "INSERT INTO selection_session_item (session_id, diff_id, partner_org_id,
           project_company_id, bill_yearmonth, station_id, payment_status, initial_split_type,
           final_split_type, final_item_status)
         SELECT 999, station_id, 1, 101, '2026-01', station_id, 20, 10, 10, 'PAYABLE'
         FROM md_station WHERE station_id <= 2 ORDER BY station_id";
    let gate = world.block_writes(ITEM, "NEW.session_id = 999 AND NEW.diff_id = 2").await;
    let short_lease = world.create_context_with_pool(world.create_pool(9, 16));
    tokio::join!(world.execute_sql(copy), async {
        world.wait_for_blocked_write().await;
        let running = world.start_run_with_context(&short_lease, "");
        wait_until("the build tries again or ends", async || {
            let has_ended = world.query_task(id, "task_status > 1").await == "1";
            (has_ended || world.read_log().contains("resuming from")).then_some(())
        })
        .await;
        drop(gate);
        running.join().await;
    });
    assert_eq!(
        world.query_task(id, "task_status, running_attempt, error_message").await,
        "2 1 NULL"
    );
    assert_eq!(world.compute_digest(id).await, expected);
}

#[tokio::test]
async fn losing_the_answer_to_any_commit_changes_nothing() {
    let world = TestContext::with_sample([150, 0, 0]).await;
    let (expected, proxy) = (
        world.compute_reference_digest(&sample_data::build_request(1)).await,
        Proxy::start(&world.url).await,
    );
    let services = through(&proxy, &world);
    for commits in 0.. {
        let id = world.create_session(&sample_data::build_request(1)).await;
        proxy.drop_commit_response_after(commits);
        let summary = world.start_run_with_context(&services, "").join().await;
        assert_eq!(summary.success, 1, "commit {commits}: {summary}");
        assert_eq!(world.compute_digest(id).await, expected);
        assert_eq!(world.query_task(id, "task_status, running_attempt").await, "2 1");
        assert_eq!(
            world.query_session(id, "status, state_version, inserted_count").await,
            world.query_session(SessionId(1), "'READY', 1, inserted_count").await
        );
        world.cancel_session(id).await;
        if !proxy.has_dropped_commit_response() {
            return assert!(commits >= 6, "claim, lease, two batches, publish and settle");
        }
    }
}

#[tokio::test]
async fn a_request_whose_commit_went_unanswered_is_not_reported_as_refused() {
    let (world, id, _) = scene(false).await;
    let proxy = Proxy::start(&world.url).await;
    proxy.drop_commit_response_after(0);
    let error = selection_executor::commands::session::cancel_session(&through(&proxy, &world), id)
        .await
        .unwrap_err();
    assert_contains(error, "may or may not have been applied");
    assert_eq!(world.query_session(id, "status").await, "CANCELLED");
}

#[tokio::test]
async fn a_lock_that_a_row_gains_after_it_was_read_does_not_block_its_own_station() {
    let world = std::sync::Arc::new(TestContext::new().await);
    world.insert_ledger_row(1, "").await;
    let (id, locker) = (world.create_new_session(&[101]).await, world.clone());
    let locking = crate::support::intercept_master_data(&world.services, move |call| {
        let world = locker.clone();
        async move {
            if call == "station_links" {
                world
                    .execute_sql(
                        "INSERT INTO fi_resident_income_payment_lock VALUES (NULL, 1, 1, \
                    '2026-01', 1, 'RESERVED')",
                    )
                    .await;
            }
            Ok(())
        }
    });
    world.start_run_with_context(&locking, "").join().await;
    assert_eq!(world.query_items(id, "hard_block_reason").await, ["NULL"]);
}

#[tokio::test]
async fn batches_that_wait_for_each_other_unseen_take_turns() {
    let (world, id, expected) = scene(false).await;
    // The first batch needs a row lock that a later one takes first and keeps until its turn.
    let first = world.query_number("SELECT MIN(diff_id) FROM selection_session_item").await;
    let gate = world.block_writes(ITEM, &format!("NEW.diff_id = {first}")).await;
    world
        .execute_sql(format!(
            "CREATE TRIGGER contend AFTER {ITEM} FOR EACH ROW IF NEW.diff_id = {first} OR \
         NEW.bill_yearmonth = '2026-04'
         THEN UPDATE md_station SET filing_mode = 99 WHERE station_id = 1; END IF"
        ))
        .await;
    let running = world.start_run("");
    let uncommitted = "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED;
        SELECT filing_mode FROM md_station WHERE station_id = 1";
    world.wait_for_row(uncommitted, "99").await;
    drop(gate);
    assert_eq!(running.join().await.success, 1);
    assert_eq!(world.compute_digest(id).await, expected);
    assert!(!world.read_log().contains("resuming"), "{}", world.read_log());
}

#[tokio::test]
async fn a_slow_build_keeps_its_task_but_a_hung_statement_does_not() {
    let (world, id, _) = scene(false).await;
    let short_lease = world.create_context_with_pool(world.create_pool(4, 16));
    let _gate = world.block_writes(ITEM, "TRUE").await;
    let running = world.start_run_with_context(&short_lease, "");
    world.wait_for_blocked_write().await;
    tokio::time::sleep(std::time::Duration::from_secs(9)).await;
    assert_eq!(world.start_run_with_context(&short_lease, "").join().await.selected, 0);
    assert_contains(running.join().await, "the database did not respond within 20 s");
    assert_eq!(
        (world.count_blocked_writes().await, world.query_session(id, "status").await),
        (0, "BUILD_FAILED".into())
    );
}

#[tokio::test]
async fn a_frozen_worker_is_taken_over_and_writes_nothing_when_it_wakes() {
    const LEASE: i64 = 4;
    for (event, condition) in [
        ("UPDATE ON fi_async_task", "OLD.task_status = 0"),
        (SESSION, "OLD.status = 'INIT'"),
        (ITEM, "NEW.bill_yearmonth = '2026-09'"),
        (SESSION, SECOND_BATCH),
        (SESSION, "NEW.status = 'READY'"),
        ("UPDATE ON fi_async_task", "NEW.task_status = 2"),
    ] {
        let (world, id, expected) = scene(false).await;
        let gate = world.block_writes(event, condition).await;
        let mut frozen = ChildProcess::spawn_without_output(
            build_command(&world.url, &["run"]).env("LEASE_SECONDS", LEASE.to_string()),
        );
        world.wait_for_blocked_write().await;
        frozen.send_signal(Signal::SIGSTOP);
        // Its statement ends now, and leaves it frozen inside the transaction with all its locks.
        drop(gate);
        let frozen_at = world.query_row("SELECT NOW()").await;

        let rescuer = world.create_context_with_pool(world.create_pool(LEASE as u64, 16));
        // Its last write and the commit travel together, so that one needs no other worker.
        wait_until("the task is finished", async || {
            world.start_run_with_context(&rescuer, "").join().await;
            (world.query_task(id, "task_status").await == "2").then_some(())
        })
        .await;
        let claimed = format!(
            "SELECT TIMESTAMPDIFF(SECOND, '{frozen_at}', MAX(start_time)) FROM selection_build_attempt"
        );
        assert!(world.query_number(claimed).await <= 2 * LEASE + 5, "{condition}");
        assert_eq!(world.compute_digest(id).await, expected);

        let settled = world.read_checksums().await;
        frozen.signal_and_wait(Signal::SIGCONT).await;
        assert_eq!(world.read_checksums().await, settled, "{condition}");
    }
}
