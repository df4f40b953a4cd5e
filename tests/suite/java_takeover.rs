//! A Java worker does not fence its writes to items, so it may add some after it was taken over.

use selection_executor::domain::ids::SessionId;

use crate::support::{TestContext, assert_contains};

async fn assign_to_java(world: &TestContext, id: SessionId, lease_end: &str) {
    world.update_task(id, "task_status = 1, running_attempt = running_attempt + 1, update_time = NOW() - INTERVAL 11 MINUTE").await;
    let lease = format!(
        "status = 'BUILDING', build_worker_id = 'java-7', build_lease_version = build_lease_version + 1,
         build_lease_expire_time = {lease_end}"
    );
    world.update_session(id, &lease).await;
}

async fn take_over_from_java() -> (TestContext, SessionId) {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    world.insert_ledger_row(2, "project_company_id = 102").await;
    let id = world.create_new_session(&[101]).await;
    assign_to_java(&world, id, "NOW() - INTERVAL 1 MINUTE").await;
    let summary = world.run_scan().await;
    assert_eq!((summary.success, summary.ok), (1, true), "{summary}");
    (world, id)
}

async fn insert_late_item(world: &TestContext, id: SessionId) {
    world
        .execute_sql(format!(
            "INSERT INTO selection_session_item (session_id, diff_id, partner_org_id, project_company_id,
               bill_yearmonth, station_id, payment_status, initial_split_type, final_split_type, final_item_status)
             VALUES ({id}, 77, 1, 101, '2026-01', 77, 20, 10, 10, 'PAYABLE')"
        ))
        .await;
}

#[tokio::test]
async fn the_result_and_the_history_name_the_java_worker() {
    let (world, _) = take_over_from_java().await;
    assert_contains(world.read_log(), r#"taken over from the Java worker "java-7""#);
    let history = "SELECT origin = 'Java', outcome FROM selection_build_attempt WHERE task_id = 1 ORDER BY id";
    assert_eq!(world.query_rows(history).await, ["1 LOST", "0 SUCCEEDED"]);
}

#[tokio::test]
async fn late_items_fail_the_scan_and_are_removed_from_an_unedited_work_set() {
    let (world, id) = take_over_from_java().await;
    assert!(world.run_scan().await.ok);
    insert_late_item(&world, id).await;
    let ran = world.run_cli("run").await;
    assert_eq!(ran.code, 1, "{ran:?}");
    assert_contains(ran.stdout, "1 items that this executor did not write. They have been removed");
    assert_eq!(world.query_items(id, "diff_id").await, ["1"]);
    assert!(world.run_scan().await.ok);
}

#[tokio::test]
async fn late_items_stay_in_an_edited_work_set_and_fail_every_scan_for_an_hour() {
    let (world, id) = take_over_from_java().await;
    world.update_session(id, "current_operation_version = 1").await;
    insert_late_item(&world, id).await;
    for _ in 0..2 {
        assert_contains(world.run_scan().await, "They stay");
    }
    assert_eq!(world.query_items(id, "diff_id").await, ["1", "77"]);
    world
        .execute_sql("UPDATE selection_build_attempt SET end_time = end_time - INTERVAL 61 MINUTE")
        .await;
    assert!(world.run_scan().await.ok);
}

#[tokio::test]
async fn the_items_of_a_later_adjustment_are_not_late_items() {
    let (world, id) = take_over_from_java().await;
    world.adjust_scope(id, &[101, 102]).await.unwrap();
    world.build_session(id).await;
    assert!(world.run_scan().await.ok);
    insert_late_item(&world, id).await;
    assert_contains(world.run_scan().await, "now has 1 items that this executor did not write");
}

#[tokio::test]
async fn an_adjustment_cannot_be_abandoned_under_a_live_java_lease() {
    let world = TestContext::new().await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    world.adjust_scope(id, &[101, 102]).await.unwrap();
    assign_to_java(&world, id, "NOW() + INTERVAL 9 MINUTE").await;
    assert_contains(
        world.adjust_scope(id, &[101]).await.unwrap_err(),
        r#"the Java worker "java-7" holds a live lease"#,
    );
    assert_eq!(world.query_session(id, "status").await, "BUILDING");

    world.expire_lease(id).await;
    world.adjust_scope(id, &[101]).await.unwrap();
    assert_eq!(world.query_session(id, "status").await, "READY");
}

#[tokio::test]
async fn a_late_item_with_a_lower_id_is_reported() {
    let (world, id) = take_over_from_java().await;
    world.update_session(id, "current_operation_version = 1").await;
    insert_late_item(&world, id).await;
    world.execute_sql("UPDATE selection_session_item SET id = -1 WHERE diff_id = 77").await;
    assert_contains(world.run_scan().await, "now has 1 items that this executor did not write");
}
