//! A scripted build that is killed and resumed equals an undisturbed one.

use nix::sys::signal::Signal;
use selection_executor::commands::demo::sample_data;
use selection_executor::commands::session::CreateSessionRequest;
use selection_executor::domain::ids::{OrderId, SessionId};

use super::{ScriptFiles, create_command, create_scripted_world};
use crate::support::{ChildProcess, TestContext, assert_contains};

/// Limits a batch to 100 rows.
const ROWS_PER_SECOND: &str = "400";

/// Kills an executor while it commits the batch after the stored one. Returns false if that commit
/// is the publication.
async fn kill_after_one_batch(
    world: &TestContext,
    id: SessionId,
    command: &mut tokio::process::Command,
) -> bool {
    let processed = world.query_session(id, "processed_count").await;
    let condition = format!(
        "NEW.status = 'READY' OR (OLD.processed_count > {processed} AND NEW.processed_count > OLD.processed_count)"
    );
    let gate = world.block_writes("UPDATE ON selection_session", &condition).await;
    let mut process =
        ChildProcess::spawn_without_output(command.env("MAX_ROWS_PER_SECOND", ROWS_PER_SECOND));
    world.wait_for_blocked_write().await;
    process.signal_and_wait(Signal::SIGKILL).await;
    drop(gate);
    let triggers =
        "SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE()";
    world.execute_sql(format!("DROP TRIGGER {}", world.query_row(triggers).await)).await;
    world.expire_lease(id).await;
    world.query_session(id, "processed_count").await != processed
}

/// Returns the number of kills.
async fn build_with_a_kill_after_every_batch(world: &TestContext, id: SessionId) -> usize {
    let mut kill_count = 1;
    while kill_after_one_batch(world, id, &mut create_command(world, &["run"])).await {
        kill_count += 1;
    }
    assert_eq!(world.run_scan().await.success, 1, "{}", world.read_log());
    kill_count
}

async fn get_result(world: &TestContext, id: SessionId) -> [String; 2] {
    let columns =
        "status, processed_count, inserted_count, submit_blocked_flag, submit_block_reason,
        approval_level, base_info_json";
    [world.compute_digest(id).await, world.query_session(id, columns).await]
}

#[tokio::test]
async fn new_and_revise_builds_survive_a_kill_after_every_batch() {
    let mut world = TestContext::with_sample([35, 0, 0]).await;
    world.enable_script().await;
    for order in [None, Some(OrderId(1))] {
        let request = CreateSessionRequest {
            revise_payment_order_id: order,
            ..sample_data::build_request(1)
        };
        let undisturbed = world.build_session(world.create_session(&request).await).await;
        let expected = get_result(&world, undisturbed).await;
        world.cancel_session(undisturbed).await;

        let id = world.create_session(&request).await;
        assert!(build_with_a_kill_after_every_batch(&world, id).await >= 4);
        assert_eq!(get_result(&world, id).await, expected);
    }
}

#[tokio::test]
async fn an_adjustment_survives_a_kill_after_every_batch() {
    let mut world = TestContext::with_sample([35, 0, 0]).await;
    world.enable_script().await;
    let mut results = Vec::new();
    for is_killed in [false, true] {
        let id = world.build_session(world.create_revise_session(&[101, 102, 103]).await).await;
        world.adjust_scope(id, &Vec::from_iter(102..=120)).await.unwrap();
        if is_killed {
            assert!(build_with_a_kill_after_every_batch(&world, id).await >= 3);
        } else {
            world.build_session(id).await;
        }
        results.push(get_result(&world, id).await);
        world.cancel_session(id).await;
    }
    assert_eq!(results[0], results[1]);
}

/// Rows 1 and 2 get the same stored reason, but only row 2 is on a resolved station. So row 901 is a
/// conflict, and row 902 is covered.
async fn insert_colliding_rows(world: &TestContext, later_company: i64) {
    world.insert_ledger_row(1, "partner_account_id = 9999").await;
    world.insert_ledger_row(2, "small_bill_id = NULL, payment_status = 70").await;
    world.insert_ledger_row(901, &format!("project_company_id = {later_company}")).await;
    world.insert_ledger_row(902, &format!("project_company_id = {later_company}")).await;
    world
        .execute_sql(
            "UPDATE md_station_link SET station_id = station_id - 900 WHERE station_id > 900",
        )
        .await;
}

const COLLISION_COLUMNS: &str = "diff_id, station_id, hard_block_reason";
const COLLISION_ITEMS: [&str; 3] =
    ["1 1 MANUAL_REVIEW", "2 2 MANUAL_REVIEW", "901 901 MANUAL_REVIEW"];

#[tokio::test]
async fn a_resumed_revision_knows_which_blocked_items_have_a_resolved_station() {
    let world = create_scripted_world().await;
    insert_colliding_rows(&world, 101).await;
    for id in 10..130 {
        world.insert_ledger_row(id, "").await;
    }
    let id = world.create_revise_session(&[101]).await;
    assert!(kill_after_one_batch(&world, id, &mut create_command(&world, &["run"])).await);
    assert_eq!(world.run_scan().await.success, 1);

    assert_contains(world.read_log(), "resuming REVISE_NEW_CANDIDATE at cursor");
    let mut items = world.query_items(id, COLLISION_COLUMNS).await;
    items.retain(|item| !item.ends_with("NULL"));
    assert_eq!(items, COLLISION_ITEMS);
}

#[tokio::test]
async fn an_adjustment_knows_which_published_items_have_a_resolved_station() {
    let world = create_scripted_world().await;
    insert_colliding_rows(&world, 102).await;
    let id = world.build_session(world.create_revise_session(&[101]).await).await;
    world.adjust_scope(id, &[101, 102]).await.unwrap();
    world.build_session(id).await;

    assert_eq!(world.query_items(id, COLLISION_COLUMNS).await, COLLISION_ITEMS);
}

#[tokio::test]
async fn a_script_that_changes_between_attempts_applies_to_the_whole_work_set() {
    let world = TestContext::with_sample([20, 0, 0]).await;
    let id = world.create_session(&sample_data::build_request(1)).await;
    let [first, second] = ["first", "second"].map(|text| {
        ScriptFiles::new(
            &format!("fn compute_cycle(input) {{ #{{ cycle_description: \"{text}\" }} }}"),
            "",
        )
    });
    let mut command = world.build_command(&["run"]);
    command.env("PLATFORM_PROFILE", first.0.path().join("profile.toml"));
    assert!(kill_after_one_batch(&world, id, &mut command).await);
    let descriptions = "SELECT DISTINCT cycle_description FROM selection_session_item";
    assert_eq!(world.query_rows(descriptions).await, ["first"]);

    assert_eq!(second.run_command(&world, &["run"]).await.code, 0);
    assert_eq!(world.query_rows(descriptions).await, ["second"]);
}
