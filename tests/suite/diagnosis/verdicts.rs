//! Following a verdict leads to a READY session.

use super::{assert_verdict, compensate_as_advised, scene};
use crate::support::{TestContext, assert_contains};

/// Runs the command that `advice` gives between backticks.
async fn run_advised_command(world: &TestContext, advice: &serde_json::Value) {
    let command = advice["verdict"]["advice"].as_str().unwrap().split('`').nth(1).unwrap();
    let output = world.run_cli(command.trim_start_matches("selection-executor ")).await;
    assert_eq!(output.code, 0, "{output:?}");
}

#[tokio::test]
async fn a_failure_that_a_dry_run_cannot_test_is_quoted() {
    let cases = [
        (
            "CREATE TRIGGER audit BEFORE INSERT ON selection_session_item FOR EACH ROW
             SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'audit is closed'",
            "DROP TRIGGER audit",
            "a trigger",
        ),
        (
            "ALTER TABLE selection_session_item ADD CONSTRAINT audit CHECK (station_id > 5)",
            "ALTER TABLE selection_session_item DROP CONSTRAINT audit",
            "a CHECK constraint",
        ),
        (
            "CREATE TABLE station (id BIGINT PRIMARY KEY);
             ALTER TABLE selection_session_item
               ADD CONSTRAINT audit FOREIGN KEY (station_id) REFERENCES station (id)",
            "INSERT INTO station VALUES (1)",
            "a foreign key",
        ),
    ];
    for (failing_sql, correcting_sql, cause) in cases {
        let (world, id) = scene().await;
        // MySQL 5.7 parses a CHECK and does not enforce it.
        if cause.contains("CHECK") && world.query_row("SELECT VERSION()").await.starts_with("5.7") {
            continue;
        }
        world.execute_sql(failing_sql).await;
        assert_eq!(world.run_cli("run").await.code, 1);

        let diagnosis = assert_verdict(&world, id, "COMPENSATE").await;
        let advice = diagnosis["verdict"]["advice"].as_str().unwrap();
        assert_contains(advice, &format!("It comes from {cause}, which a dry run cannot test"));
        assert_contains(advice, &world.query_task(id, "error_message").await);
        assert_eq!(diagnosis["checks"][7]["status"], "warning");
        world.execute_sql(correcting_sql).await;
        compensate_as_advised(&world, id).await;
    }
}

#[tokio::test]
async fn a_session_whose_task_is_marked_as_deleted_is_recreated() {
    let (world, id) = scene().await;
    world.update_task(id, "deleted = 1").await;
    let diagnosis = assert_verdict(&world, id, "RECREATE").await;
    assert_contains(&diagnosis, "its task is marked as deleted");

    run_advised_command(&world, &diagnosis).await;
    assert_ne!(world.build_session(world.create_new_session(&[101]).await).await, id);
}

#[tokio::test]
async fn a_session_without_an_open_task_is_requested_again_only_once_it_would_build() {
    for closing_sql in ["DELETE FROM fi_async_task", "UPDATE fi_async_task SET task_status = 4"] {
        let (world, id) = scene().await;
        world.execute_sql(closing_sql).await;
        world.insert_ledger_row(2, "share_month = '2026-1'").await;
        assert_contains(
            assert_verdict(&world, id, "FIX_CAUSE").await,
            "ledger row 2 is unreadable",
        );
        world.update_row("fi_monthly_income_difference", 2, "share_month = '2026-01'").await;

        world.execute_sql("UPDATE md_operator_grant SET operator_id = -operator_id").await;
        assert_contains(assert_verdict(&world, id, "FIX_CAUSE").await, "operator 1 has no grant");
        world.execute_sql("UPDATE md_operator_grant SET operator_id = -operator_id").await;

        assert_verdict(&world, id, "REQUEST_AGAIN").await;
        assert_eq!(world.build_session(world.create_new_session(&[101]).await).await, id);
    }
}

#[tokio::test]
async fn a_revise_session_is_requested_again_only_while_its_order_is_rejected() {
    let world = TestContext::new().await;
    world.insert_order_bill(1, "").await;
    let id = world.create_revise_session(&[101]).await;
    world.execute_sql("DELETE FROM fi_async_task").await;
    world.update_row("fi_resident_income_payment_order", 1, "status = 'APPROVED'").await;
    assert_contains(
        assert_verdict(&world, id, "FIX_CAUSE").await,
        "order 1 is APPROVED, not REJECTED",
    );

    world.update_row("fi_resident_income_payment_order", 1, "status = 'REJECTED'").await;
    assert_verdict(&world, id, "REQUEST_AGAIN").await;
    assert_eq!(world.build_session(world.create_revise_session(&[101]).await).await, id);
}

#[tokio::test]
async fn an_adjustment_is_requested_again_if_its_task_is_closed_and_abandoned_if_it_is_deleted() {
    let (world, id) = scene().await;
    world.adjust_scope(world.build_session(id).await, &[101, 102]).await.unwrap();
    world.update_task(id, "task_status = 4").await;
    assert_verdict(&world, id, "REQUEST_AGAIN").await;
    assert_eq!(world.build_session(world.create_new_session(&[101]).await).await, id);

    world.adjust_scope(id, &[101, 102, 103]).await.unwrap();
    world.update_task(id, "deleted = 1").await;
    run_advised_command(&world, &assert_verdict(&world, id, "ABANDON_ADJUSTMENT").await).await;
    assert_eq!(world.query_session(id, "status").await, "READY");
}

#[tokio::test]
async fn waiting_for_a_scan_builds_a_new_session_and_that_of_a_dead_worker() {
    let (world, id) = scene().await;
    assert_verdict(&world, id, "WAIT").await;
    world.update_task(id, "task_status = 1, claim_token = 'dead', update_time = NOW()").await;
    assert_verdict(&world, id, "WAIT").await;
    world.expire_lease(id).await;
    world.run_scan().await;
    assert_verdict(&world, id, "NONE").await;
    assert_eq!(world.query_session(id, "status").await, "READY");
}

#[tokio::test]
async fn a_session_with_an_unknown_status_is_not_reported_as_needing_nothing() {
    let (world, id) = scene().await;
    world.update_session(id, "status = 'PAUSED'").await;
    world.run_scan().await;
    assert_contains(assert_verdict(&world, id, "FIX_CAUSE").await, "PAUSED");

    world.update_session(id, "status = 'INIT'").await;
    compensate_as_advised(&world, id).await;
}

#[tokio::test]
async fn a_session_of_a_later_algorithm_is_left_to_java() {
    let (world, id) = scene().await;
    world.update_session(id, "selection_algorithm_version = 'v6'").await;
    let unbuilt = assert_verdict(&world, id, "FIX_CAUSE").await;
    assert_contains(&unbuilt["verdict"], "have the Java job build it");
    world.execute_sql("DELETE FROM fi_async_task").await;
    let without_task = assert_verdict(&world, id, "FIX_CAUSE").await;
    world.update_session(id, "status = 'READY'").await;
    let ready = assert_verdict(&world, id, "NONE").await;

    for diagnosis in [unbuilt, without_task, ready] {
        assert!(!diagnosis.to_string().contains("cancel"), "{diagnosis:#}");
    }
}

#[tokio::test]
async fn a_finding_that_stops_builds_is_the_cause_until_the_profile_settles_it() {
    let (mut world, id) = scene().await;
    world
        .execute_sql("ALTER TABLE selection_session_item ADD create_by VARCHAR(16) NOT NULL")
        .await;
    let diagnosis = assert_verdict(&world, id, "FIX_CAUSE").await;
    assert_contains(&diagnosis["verdict"], "create_by is NOT NULL without a default");

    world
        .restart_with_profile("tables.selection_session_item.fill.create_by.value = 'executor'")
        .await;
    world.update_task(id, "create_time = NOW() - INTERVAL 1 HOUR").await;
    compensate_as_advised(&world, id).await;
}

#[tokio::test]
async fn an_unknown_month_rule_is_the_cause_until_it_is_corrected() {
    let (world, id) = scene().await;
    let rule =
        world.query_row("SELECT bill_month_rule FROM md_partner WHERE partner_org_id = 1").await;
    let set_rule =
        |rule| format!("UPDATE md_partner SET bill_month_rule = '{rule}' WHERE partner_org_id = 1");
    world.execute_sql(set_rule("EVERY_TUESDAY")).await;
    world.run_scan().await;
    assert_contains(&assert_verdict(&world, id, "FIX_CAUSE").await["verdict"], "EVERY_TUESDAY");

    world.execute_sql(set_rule(&rule)).await;
    compensate_as_advised(&world, id).await;
}
