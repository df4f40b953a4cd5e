//! Each symptom that an operator meets, with the action that `diagnose` gives for it.

mod values;
mod verdicts;

use selection_executor::commands::diagnose::{Action, Diagnosis, Symptom, diagnose_session};
use selection_executor::domain::ids::SessionId;

use crate::support::{TestContext, assert_contains, intercept_master_data};

async fn scene() -> (TestContext, SessionId) {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    let id = world.create_new_session(&[101]).await;
    (world, id)
}

async fn expect(
    world: &TestContext,
    id: SessionId,
    symptoms: &[Symptom],
    action: Action,
) -> Diagnosis {
    let before = world.read_checksums().await;
    let diagnosis = diagnose_session(&world.services, id, |_| Ok(())).await.unwrap();
    assert_eq!(
        (&diagnosis.symptoms[..], diagnosis.verdict.action),
        (symptoms, action),
        "{diagnosis}"
    );
    assert_eq!(diagnosis.checks.len(), 8);
    assert_eq!(world.read_checksums().await, before);
    diagnosis
}

/// Diagnoses with the binary, and returns its JSON.
async fn assert_verdict(world: &TestContext, id: SessionId, action: &str) -> serde_json::Value {
    let diagnosis = world.run_cli(&format!("diagnose {id} --json")).await.parse_json();
    assert_eq!(diagnosis["verdict"]["action"], action, "{diagnosis:#}");
    diagnosis
}

/// Expects COMPENSATE, and that a run with its parameter makes the session READY.
async fn compensate_as_advised(world: &TestContext, id: SessionId) {
    let diagnosis = assert_verdict(world, id, "COMPENSATE").await;
    let parameter = diagnosis["verdict"]["parameter"].as_str().unwrap();
    let output = world.run_cli(&format!("run {parameter}")).await;
    assert_eq!(world.query_session(id, "status").await, "READY", "{output:?}");
}

async fn fail_once(world: &TestContext, id: SessionId) {
    let failing =
        intercept_master_data(&world.services, async |_| anyhow::bail!("master data is away"));
    world.start_run_with_context(&failing, &TestContext::format_selector(id)).join().await;
}

#[tokio::test]
async fn a_failed_build_whose_cause_has_passed_is_compensated_with_the_given_parameter() {
    let (world, id) = scene().await;
    fail_once(&world, id).await;
    let still_away =
        intercept_master_data(&world.services, async |_| anyhow::bail!("master data is away"));
    let verdict = diagnose_session(&still_away, id, |_| Ok(())).await.unwrap().verdict;
    assert_eq!((verdict.action, verdict.parameter), (Action::FixCause, None));

    let diagnosis = expect(&world, id, &[Symptom::BuildFailed], Action::Compensate).await;
    assert_contains(&diagnosis, "(manual, test): FAILED master data is away");
    assert_eq!(world.start_run(&diagnosis.verdict.parameter.unwrap()).join().await.success, 1);
    expect(&world, id, &[], Action::None).await;
}

#[tokio::test]
async fn a_long_running_task_is_judged_by_its_lease() {
    let (world, id) = scene().await;
    world.update_task(id, "task_status = 1, update_time = NOW() - INTERVAL 1 HOUR").await;
    world
        .update_session(
            id,
            "status = 'BUILDING', build_lease_expire_time = NOW() + INTERVAL 5 MINUTE",
        )
        .await;
    assert_eq!(
        expect(&world, id, &[Symptom::TaskRunning], Action::Wait).await.verdict.parameter,
        None
    );
    world.update_session(id, "build_lease_expire_time = NOW()").await;
    expect(&world, id, &[Symptom::TaskRunning], Action::Compensate).await;
    compensate_as_advised(&world, id).await;
}

#[tokio::test]
async fn a_closed_task_does_not_mean_a_built_session() {
    let (world, id) = scene().await;
    world.update_session(id, "status = 'EXPIRED'").await;
    world.run_scan().await;
    expect(&world, id, &[Symptom::SuccessButNotReady], Action::None).await;
    world.update_session(id, "status = 'INIT'").await;
    expect(&world, id, &[Symptom::SuccessButNotReady], Action::RequestAgain).await;
    world.build_session(world.create_new_session(&[101]).await).await;
}

#[tokio::test]
async fn a_cursor_that_stands_still_is_one_batch_failing() {
    let (world, id) = scene().await;
    world.insert_ledger_row(2, "share_month = '2026-1'").await;
    world.run_compensation(id).await;
    world.run_compensation(id).await;
    let diagnosis =
        expect(&world, id, &[Symptom::CursorStuck, Symptom::BuildFailed], Action::FixCause).await;
    assert_contains(&diagnosis, "cursor 0 (the last ledger row that was processed)");
    assert_contains(diagnosis.verdict, "ledger row 2 is unreadable");
}

#[tokio::test]
async fn more_processed_than_inserted_is_normal() {
    let (world, _) = scene().await;
    world.insert_order_bill(1, "").await;
    let id = world.build_session(world.create_revise_session(&[101]).await).await;
    expect(&world, id, &[Symptom::ProcessedAboveInserted], Action::None).await;
}

#[tokio::test]
async fn an_old_algorithm_needs_a_new_session() {
    let (world, id) = scene().await;
    world.update_session(id, "selection_algorithm_version = 'v3'").await;
    world.run_scan().await;
    expect(&world, id, &[Symptom::AlgorithmVersion, Symptom::BuildFailed], Action::Recreate).await;
    world.cancel_session(id).await;
    world.build_session(world.create_new_session(&[101]).await).await;
}

#[tokio::test]
async fn no_candidates_is_explained_and_needs_nothing() {
    let (world, id) = scene().await;
    world.execute_sql("UPDATE md_partner SET bill_month_rule = 'LAST_MONTH'").await;
    let diagnosis =
        expect(&world, world.build_session(id).await, &[Symptom::NoCandidates], Action::None).await;
    assert_contains(
        diagnosis.verdict,
        "1 ledger rows now. 0 of them have a selected month (the partner's rule allows only 2026-12)",
    );
}

#[tokio::test]
async fn a_revise_that_lacks_or_repeats_rows_is_named() {
    let world = TestContext::new().await;
    world.insert_order_bill(1, "").await;
    world.insert_order_bill(2, "station_id = 1").await;
    let id = world.create_revise_session(&[101]).await;
    world.run_scan().await;
    expect(&world, id, &[Symptom::ReviseMismatch, Symptom::BuildFailed], Action::FixCause).await;

    world.execute_sql("UPDATE fi_resident_income_payment_order_bill SET station_id = id").await;
    world.build_session(id).await;
    world.execute_sql("DELETE FROM selection_session_item WHERE diff_id = 2").await;
    assert_contains(
        expect(&world, id, &[Symptom::ReviseMismatch, Symptom::SourcesChanged], Action::Recreate)
            .await,
        "has 2 bills in scope, and 1 are retained",
    );
}

#[tokio::test]
async fn every_row_without_a_station_is_listed_not_just_the_first() {
    let world = TestContext::with_sample([80, 0, 0]).await;
    let id = world
        .create_session(&selection_executor::commands::demo::sample_data::build_request(1))
        .await;
    let broken = "FROM fi_monthly_income_difference WHERE id % 50 = 0 AND payment_status = 20 \
        AND id NOT IN (SELECT diff_id FROM fi_resident_income_payment_lock)";
    let broken = world.query_rows(format!("SELECT id {broken} ORDER BY id")).await;
    world
        .execute_sql(format!(
            "UPDATE fi_monthly_income_difference SET station_id = NULL, \
        partner_account_id = 77, partner_bill_id = 77 WHERE id IN ({})",
            broken.join(",")
        ))
        .await;
    world.run_scan().await;
    let diagnosis =
        expect(&world, id, &[Symptom::StationUnresolved, Symptom::BuildFailed], Action::FixCause)
            .await;
    assert!(broken.len() > 5);
    assert_eq!(
        diagnosis.failing_rows.examples.iter().map(|row| row.diff.to_string()).collect::<Vec<_>>(),
        broken
    );

    let dry_run =
        world.start_run(&format!("{{businessKey:'SESSION_BUILD:{id}',dryRun:true}}")).join().await;
    assert_contains(dry_run, "selected=1 success=0 failed=0 skipped=1");
    assert_contains(world.read_log(), &diagnosis.to_string());
}

#[tokio::test]
async fn a_session_that_stays_init_lacks_a_scan_or_a_task() {
    let (world, id) = scene().await;
    expect(&world, id, &[], Action::Wait).await;
    world.update_task(id, "create_time = NOW() - INTERVAL 1 HOUR").await;
    assert_contains(
        expect(&world, id, &[Symptom::LongInit], Action::Compensate).await.verdict,
        "the scan job is started",
    );
    world.execute_sql("DELETE FROM fi_async_task").await;
    expect(&world, id, &[Symptom::LongInit], Action::RequestAgain).await;
    assert_eq!(world.build_session(world.create_new_session(&[101]).await).await, id);
}

#[tokio::test]
async fn a_damaged_adjustment_is_abandoned_with_the_given_command() {
    let (world, id) = scene().await;
    world.adjust_scope(world.build_session(id).await, &[102]).await.unwrap();
    world.update_task(id, "task_data = JSON_SET(task_data, '$.targetScopeHash', 'x')").await;
    world.run_scan().await;
    let advice =
        expect(&world, id, &[Symptom::BuildFailed], Action::AbandonAdjustment).await.verdict.text;
    let command = advice.split('`').nth(1).unwrap().trim_start_matches("selection-executor ");
    assert_contains(
        crate::support::CommandOutput::from_command_line(&world.url, command).await.stdout,
        "is READY",
    );
}
