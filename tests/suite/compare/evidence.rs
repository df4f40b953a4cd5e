//! What a comparison confirms, and which sessions it chooses.

use super::*;

async fn read_missing_evidence(world: &TestContext) -> Value {
    let output = world.run_cli("compare --json").await;
    assert_eq!(output.code, 0, "{output:?}");
    output.parse_json()["withoutEvidence"].clone()
}

#[track_caller]
fn is_listed(list: &Value, entry: &str) -> bool {
    list.as_array().unwrap().contains(&json!(entry))
}

#[tokio::test]
async fn a_january_history_confirms_no_look_back_rule_and_no_calendar_cycle() {
    let mut world = TestContext::new().await;
    world.execute_sql("UPDATE md_partner SET bill_month_rule = 'LAST_MONTH'").await;
    world.insert_ledger_row(1, "share_month = '2026-12'").await;
    world.insert_ledger_row(2, "share_month = '2026-11', project_company_id = 102").await;
    build_as_java(&world, world.create_new_session(&[101]).await).await;
    let swapped = r#"codes.bill_month_rule = { LAST_MONTH = "LAST_QUARTER_END", LAST_QUARTER_END = "LAST_MONTH" }"#;
    world.restart_with_profile(swapped).await;
    let missing = read_missing_evidence(&world).await;
    assert!(is_listed(&missing["monthRules"], "LAST_MONTH"));
    assert!(is_listed(&missing["monthRules"], "LAST_QUARTER_END"));
    assert!(is_listed(&missing["cycles"], "QUARTERLY"));
    let text = world.run_cli("compare").await.stdout;
    assert!(text.starts_with("Proven for 1 item of 1 session: "), "{text}");
    assert_contains(text.lines().next().unwrap(), "6 cycles, 6 month rules and 3 lock codes.");

    world.restart_with_profile("").await;
    let december = world.create_new_session(&[102]).await;
    world.update_session(december, "create_time = '2026-12-02 10:00:00'").await;
    build_as_java(&world, december).await;
    let missing = read_missing_evidence(&world).await;
    assert!(!is_listed(&missing["monthRules"], "LAST_MONTH"));
    assert!(!is_listed(&missing["cycles"], "QUARTERLY"));
    world.restart_with_profile(swapped).await;
    assert_eq!(world.run_cli("compare").await.code, 1);
}

#[tokio::test]
async fn our_own_builds_are_no_evidence() {
    let world = create_ledger().await;
    world.build_session(world.create_new_session(&[101]).await).await;
    let missing = read_missing_evidence(&world).await;
    assert_eq!(missing["partners"], json!([1]));
    assert_eq!(missing["modes"], json!(["NEW", "REVISE", "adjusted"]));
    let text = world.run_cli("compare").await.stdout;
    assert!(text.starts_with("Not proven: nothing differs, but no item that Java built"), "{text}");
}

#[tokio::test]
async fn retained_items_confirm_no_cycle() {
    let world = TestContext::new().await;
    world.insert_order_bill(1, "").await;
    let id = world.create_revise_session(&[101]).await;
    world.update_session(id, "create_time = '2026-12-02 10:00:00'").await;
    build_as_java(&world, id).await;
    let missing = read_missing_evidence(&world).await;
    assert!(is_listed(&missing["cycles"], "QUARTERLY"));
    assert_eq!(missing["modes"], json!(["NEW", "adjusted"]));
}

#[tokio::test]
async fn a_lock_code_is_confirmed_by_a_row_that_java_treated_accordingly() {
    let world = create_ledger().await;
    insert_lock(&world, 1, 1, "ACTIVE").await;
    insert_lock(&world, 2, 2, "RELEASED").await;
    insert_lock(&world, 99, 99, "RESERVED").await;
    build_as_java(&world, world.create_new_session(&[101]).await).await;
    assert_eq!(read_missing_evidence(&world).await["lockCodes"], json!(["RESERVED"]));
}

#[tokio::test]
async fn the_locks_of_a_submission_do_not_confirm_a_released_code() {
    let (mut world, id) = create_history().await;
    insert_lock(&world, 1, 1, "ACTIVE").await;
    world.update_session(id, "status = 'COMPLETED', update_time = NOW()").await;
    let profile = r#"codes.lock_status = { ACTIVE = "UNUSED", RELEASED = ["RELEASED", "ACTIVE"] }"#;
    world.restart_with_profile(profile).await;
    assert!(is_listed(&read_missing_evidence(&world).await["lockCodes"], "ACTIVE"));
}

#[tokio::test]
async fn the_default_choice_reaches_past_the_newest_sessions() {
    let world = create_ledger().await;
    world.insert_ledger_row(13, "partner_org_id = 2, project_company_id = 201").await;
    let old = build_as_java(&world, world.create_new_session(&[201]).await).await;
    for company in 101..=120 {
        world.create_new_session(&[101, company]).await;
    }
    world.create_new_session(&[101, 102, 103]).await;
    world.run_scan().await;
    world.execute_sql("DELETE FROM selection_build_attempt").await;
    let report = world.run_cli("compare --json").await.parse_json();
    let sessions = report["sessions"].as_array().unwrap();
    assert_eq!(sessions.len(), 20);
    assert_eq!(sessions[19]["sessionId"], old.0);
    assert_eq!(report["withoutEvidence"]["partners"], json!([]));
}
