//! A READY work set equals a fresh build, whatever was stored or changed before it was published.

use std::num::NonZeroU32;

use selection_executor::commands::demo::sample_data;
use selection_executor::commands::session;
use selection_executor::commands::session::CreateSessionRequest;
use selection_executor::domain::ids::{OrderId, SessionId};
use selection_executor::worker::StopReason;
use selection_executor::worker::{Worker, WorkerSettings};

use crate::support::{TestContext, assert_contains, build_worker_settings};

const LEDGER: &str = "fi_monthly_income_difference";
const BILLS: &str = "fi_resident_income_payment_order_bill";
const ACCOUNTS: &str = "selection_session_project_account";
const ITEM_INSERT: &str = "INSERT ON selection_session_item";
const LATE_ITEM: &str = "NEW.bill_yearmonth = '2026-11'";
const LATE_ROW_ID: i64 = 9_000_000;

fn build_revise_request() -> CreateSessionRequest {
    CreateSessionRequest {
        revise_payment_order_id: Some(OrderId(1)),
        ..sample_data::build_request(1)
    }
}

async fn assert_equals_fresh_build(
    world: &TestContext,
    id: SessionId,
    request: &CreateSessionRequest,
) {
    assert_eq!(world.query_session(id, "status, failure_reason").await, "READY NULL");
    world.cancel_session(id).await;
    assert_eq!(world.compute_digest(id).await, world.compute_reference_digest(request).await);
}

/// Ledger row 1 is linked to the station of the last row, which has no `station_id` to fall back on.
/// So the build fails in its last batch.
async fn fail_on_a_late_collision() -> (TestContext, SessionId) {
    let world = TestContext::with_sample([150, 0, 0]).await;
    world.execute_sql(format!("DELETE FROM {LEDGER} WHERE id = 1; DELETE FROM fi_resident_income_payment_lock WHERE diff_id = 1")).await;
    world.insert_ledger_row(LATE_ROW_ID, "station_id = NULL").await;
    world.insert_ledger_row(LATE_ROW_ID + 1, "id = 1").await;
    world.execute_sql(format!("UPDATE md_station_link SET station_id = {LATE_ROW_ID} WHERE locator_id = {LATE_ROW_ID} + 1")).await;
    let id = world.create_session(&sample_data::build_request(1)).await;
    assert_contains(world.run_compensation(id).await, "with ledger row 1");
    assert_eq!(world.query_session(id, "status, last_diff_id > 0").await, "BUILD_FAILED 1");
    (world, id)
}

#[tokio::test]
async fn a_corrected_station_link_also_corrects_the_items_behind_the_cursor() {
    let (world, id) = fail_on_a_late_collision().await;
    world.execute_sql(format!("UPDATE md_station_link SET station_id = locator_id WHERE locator_id = {LATE_ROW_ID} + 1")).await;
    world.run_compensation(id).await;
    assert_equals_fresh_build(&world, id, &sample_data::build_request(1)).await;
}

#[tokio::test]
async fn deleting_the_older_of_two_colliding_rows_lets_the_build_finish() {
    let (world, id) = fail_on_a_late_collision().await;
    world.execute_sql(format!("DELETE FROM {LEDGER} WHERE id = 1")).await;
    world.run_compensation(id).await;
    assert_equals_fresh_build(&world, id, &sample_data::build_request(1)).await;
}

#[tokio::test]
async fn rebuilding_does_not_give_a_failing_task_new_retries() {
    let (world, id) = fail_on_a_late_collision().await;
    for expected_retry_count in ["2", "3", "3"] {
        world.update_task(id, "next_execute_time = NOW()").await;
        world.run_scan().await;
        assert_eq!(world.query_task(id, "retry_count").await, expected_retry_count);
    }
}

#[tokio::test]
async fn a_changed_profile_rebuilds_the_retained_items() {
    let mut world = TestContext::with_sample([150, 0, 0]).await;
    let id = world.create_session(&build_revise_request()).await;
    let gate = world.block_writes(ITEM_INSERT, LATE_ITEM).await;
    let running = world.start_run("");
    world.wait_for_session(id, "failure_phase", "REVISE_NEW_CANDIDATE").await;
    world.wait_for_blocked_write().await;
    running.stop(StopReason::Shutdown).await;
    drop(gate);

    world
        .restart_with_profile(&format!(
            "tables.{BILLS}.columns.current_payment_amount.sql = 'pre_rent + 1'"
        ))
        .await;
    world.run_scan().await;
    assert_equals_fresh_build(&world, id, &build_revise_request()).await;
}

#[tokio::test]
async fn a_phase_left_by_the_previous_round_is_not_trusted() {
    let world = TestContext::new().await;
    world.insert_order_bill(1, "").await;
    world.insert_order_bill(2, "project_company_id = 102").await;
    let id = world.build_session(world.create_revise_session(&[101]).await).await;
    world.adjust_scope(id, &[101, 102]).await.unwrap();
    world.update_session(id, "failure_phase = 'REVISE_NEW_CANDIDATE'").await;
    world.build_session(id).await;
    assert_eq!(world.query_items(id, "source_order_bill_id").await, ["1", "2"]);
}

#[tokio::test]
async fn a_cursor_that_another_worker_moved_is_not_trusted() {
    let world = TestContext::with_sample([150, 0, 0]).await;
    let id = world.create_session(&sample_data::build_request(1)).await;
    let gate = world.block_writes(ITEM_INSERT, LATE_ITEM).await;
    let running = world.start_run("");
    world.wait_for_session(id, "last_diff_id > 0", "1").await;
    running.stop(StopReason::Shutdown).await;
    drop(gate);

    world.update_session(id, "last_diff_id = last_diff_id + 100").await;
    world.run_scan().await;
    assert_equals_fresh_build(&world, id, &sample_data::build_request(1)).await;
}

/// Runs `change` while a REVISE build is held in a late batch.
async fn build_during(change: &str) -> (TestContext, SessionId) {
    let world = TestContext::with_sample([150, 0, 0]).await;
    let id = world.create_session(&build_revise_request()).await;
    let gate = world.block_writes(ITEM_INSERT, LATE_ITEM).await;
    let running = world.start_run("");
    world.wait_for_session(id, "failure_phase", "REVISE_NEW_CANDIDATE").await;
    world.wait_for_blocked_write().await;
    let first_item = world.query_items(id, "id").await.remove(0);
    world.execute_sql(change.replace("$FIRST_ITEM", &first_item)).await;
    drop(gate);
    running.join().await;
    (world, id)
}

#[tokio::test]
async fn items_deleted_during_an_attempt_are_built_again() {
    let (world, id) =
        build_during("DELETE FROM selection_session_item WHERE id = $FIRST_ITEM").await;
    assert_equals_fresh_build(&world, id, &build_revise_request()).await;
}

#[tokio::test]
async fn bills_deleted_during_an_attempt_are_not_retained() {
    let (world, id) =
        build_during(&format!("UPDATE {BILLS} SET deleted = 1 WHERE id % 7 = 0")).await;
    assert_equals_fresh_build(&world, id, &build_revise_request()).await;
}

#[tokio::test]
async fn a_month_rule_changed_during_an_attempt_applies_to_the_whole_work_set() {
    let (world, id) = build_during("UPDATE md_partner SET bill_month_rule = 'LAST_MONTH'").await;
    assert_equals_fresh_build(&world, id, &build_revise_request()).await;
}

#[tokio::test]
async fn an_order_published_again_during_an_attempt_fails_the_build() {
    let (world, id) =
        build_during("UPDATE fi_resident_income_payment_order SET data_version = 4").await;
    assert_eq!(world.query_session(id, "status").await, "BUILD_FAILED");
    assert_contains(
        world.query_session(id, "failure_reason").await,
        "is at data_version 4, but the session revises version 3",
    );
}

#[tokio::test]
async fn a_work_set_that_is_stale_after_every_rebuild_fails() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    let id = world.create_new_session(&[101]).await;
    world
        .execute_sql(
            "CREATE TRIGGER purge_items AFTER UPDATE ON selection_session FOR EACH ROW
             DELETE FROM selection_session_item WHERE session_id = NEW.id",
        )
        .await;
    assert_contains(
        world.run_compensation(id).await,
        "the session has 0 items, but the round accounts for 1",
    );
    assert_eq!(world.query_session(id, "status").await, "BUILD_FAILED");
}

async fn create_session_with_snapshot() -> (TestContext, SessionId) {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    let id = world.create_new_session(&[101, 102]).await;
    world
        .execute_sql(format!(
            "INSERT INTO {ACCOUNTS} VALUES (NULL, {id}, 101, 'chosen', 'bank', '42', 1)"
        ))
        .await;
    (world, id)
}

#[tokio::test]
async fn an_account_snapshot_that_the_platform_stored_stays() {
    let (world, id) = create_session_with_snapshot().await;
    world.build_session(id).await;
    let accounts =
        format!("SELECT project_company_id, account_no = '42' FROM {ACCOUNTS} ORDER BY 1");
    assert_eq!(world.query_rows(accounts).await, ["101 1", "102 0"]);
    assert_eq!(world.query_session(id, "submit_blocked_flag").await, "0");
}

#[tokio::test]
async fn an_account_snapshot_does_not_show_that_a_session_was_published() {
    let (world, id) = create_session_with_snapshot().await;
    world.execute_sql("DELETE FROM fi_async_task").await;
    assert_contains(
        world.adjust_scope(id, &[101, 102]).await.unwrap_err(),
        "its status is INIT, expected READY",
    );
    session::create_session(&world.services, &TestContext::build_request(&[101, 102], false))
        .await
        .unwrap();
    assert_eq!(world.query_task(id, "task_status").await, "0");

    world.cancel_session(id).await;
    let explanation = world.run_cli(&format!("explain {id} --diff 1 --json")).await.parse_json();
    assert_eq!(explanation["rows"][0]["reason"], "NOT_BUILT");
}

#[tokio::test]
async fn resuming_an_interrupted_rebuild_does_not_reset_the_retry_count() {
    let (world, id) = fail_on_a_late_collision().await;
    let barrier = world.block_writes(ITEM_INSERT, "NEW.bill_yearmonth = '2026-03'").await;
    let failed_cursor = world.query_session(id, "last_diff_id").await;
    // The first batch of the rebuild is shorter, so that it ends before the failed attempt's cursor.
    let settings =
        WorkerSettings { max_rows_per_second: NonZeroU32::new(800), ..build_worker_settings() };
    let running = world.start_run_on_worker(
        Worker::new(world.services.clone(), settings),
        &TestContext::format_selector(id),
    );
    world.wait_for_blocked_write().await;
    world
        .wait_for_session(id, &format!("last_diff_id BETWEEN 1 AND {failed_cursor} - 1"), "1")
        .await;
    running.stop(StopReason::TimedOut).await;
    drop(barrier);
    world.run_compensation(id).await;
    assert_eq!(world.query_task(id, "retry_count").await, "3");
}

#[tokio::test]
async fn a_leftover_inserted_count_does_not_fail_an_empty_round() {
    let world = TestContext::new().await;
    let id = world.create_new_session(&[101]).await;
    world.update_session(id, "inserted_count = 7").await;
    world.build_session(id).await;
    assert_eq!(world.query_session(id, "inserted_count").await, "0");
}
