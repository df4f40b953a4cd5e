//! `compare` on a platform whose rules need a script.

use super::*;
use crate::support::build_unscripted_profile;

/// The scripted platform, on which stations 3, 6, 9 and 12 have a cycle of their own.
async fn create_scripted_history() -> (TestContext, SessionId) {
    let mut world = create_ledger().await;
    world.execute_sql(format!("INSERT INTO md_station SELECT id, 1, 1 FROM {LEDGER}")).await;
    world.update_row(LEDGER, 1, "small_bill_id = NULL").await;
    world.update_row(LEDGER, 2, "small_bill_id = NULL, payment_status = 70").await;
    world.enable_script().await;
    add_lock_times(&world).await;
    insert_lock(&world, 94, 4, "ACTIVE").await;
    let id = build_as_java(&world, world.create_new_session(&[101]).await).await;
    (world, id)
}

fn find_examples<'a>(session: &'a Value, hook: &str) -> Vec<&'a Value> {
    let examples = session["hookExamples"].as_array().unwrap();
    examples.iter().filter(|example| example["hook"] == hook).collect()
}

#[tokio::test]
async fn script_fills_and_the_scripted_publication_are_compared() {
    let (world, id) = create_scripted_history().await;
    assert_classes(&compare_session(&world, id).await, "EQUAL", [12, 0, 0, 0, 0], json!({}));
    set_item(&world, 5, "settlement_zone = 'WEST', failed_check_count = 3").await;
    let base_info = "JSON_SET(base_info_json, '$.payableCount', 99)";
    let changes =
        format!("approval_level = 2, submit_blocked_flag = 1, base_info_json = {base_info}");
    world.update_session(id, &changes).await;
    let session = compare_session(&world, id).await;
    let columns = json!({
        "settlement_zone": 1, "failed_check_count": 1,
        "approval_level": 1, "submit_blocked_flag": 1, "base_info_json": 1,
    });
    assert_classes(&session, "DIFFERENT", [11, 0, 2, 0, 0], columns);
    assert_contains(&find_examples(&session, "decide_publication")[0]["input"], "payable_count");
    assert!(!session.to_string().contains("WEST"), "{session:#}");
}

#[tokio::test]
async fn without_the_script_the_report_names_each_hook_with_inputs_and_results() {
    let (mut world, id) = create_scripted_history().await;
    world.restart_with_profile(&build_unscripted_profile()).await;
    let session = compare_session(&world, id).await;
    let cycle_examples = find_examples(&session, "compute_cycle");
    assert_eq!(cycle_examples.len(), 1, "the four northern stations have the same results");
    assert_eq!(cycle_examples[0]["diffId"], 3);
    let input: Value = serde_json::from_str(cycle_examples[0]["input"].as_str().unwrap()).unwrap();
    assert_eq!(input["base_month"], "2027-01");
    assert_eq!(input["station"]["station_id"], 3);
    assert_eq!(find_examples(&session, "decide_item").len(), 3);

    let text = world.run_cli("compare").await.stdout;
    assert_contains(&text, "in the hook compute_cycle");
    assert_contains(&text, r#"payable_cutoff_month: stored "2026-03", ours "2026-12""#);
    assert!(!text.contains("PARTNER_DEFAULT ="), "{text}");
    assert!(!text.contains("owner 3"), "{text}");
    assert_contains(
        world.run_cli("compare --show-values").await.stdout,
        r#""climate_zone":"NORTH""#,
    );
}

#[tokio::test]
async fn renaming_a_code_is_advised_only_if_it_is_the_whole_explanation() {
    let (world, _) = create_history().await;
    world.execute_sql(format!("UPDATE {ITEMS} SET cycle_config_source = 'PARTNER'")).await;
    let advice = r#"cycle_config_source = { PARTNER_DEFAULT = "PARTNER" }"#;
    assert_contains(world.run_cli("compare").await.stdout, advice);
    set_item(&world, 12, "cycle_config_source = 'STATION'").await;
    let text = world.run_cli("compare").await.stdout;
    assert!(!text.contains(advice), "{text}");
    assert_contains(text, "in the hook compute_cycle");
}

#[tokio::test]
async fn another_target_month_names_its_hook() {
    let world = TestContext::new().await;
    world.execute_sql("UPDATE md_partner SET bill_month_rule = 'LAST_MONTH'").await;
    world.insert_ledger_row(1, "share_month = '2026-11'").await;
    let id = world.create_new_session(&[101]).await;
    world.update_session(id, "create_time = '2026-12-02'").await;
    build_as_java(&world, id).await;
    world.update_session(id, "create_time = '2027-01-02'").await;
    let text = world.run_cli("compare").await.stdout;
    assert_contains(&text, "in the hook compute_target_month");
    assert_contains(&text, r#"rule_target_month: stored "2026-11", ours "2026-12""#);
}

#[tokio::test]
async fn the_status_of_a_changed_item_must_follow_from_its_values_under_the_hook() {
    let (world, id) = create_scripted_history().await;
    for row in [1, 2] {
        world.update_row(LEDGER, row, PAID).await;
    }
    insert_lock(&world, 95, 5, "RESERVED").await;
    let status = "IF(diff_id = 94, 'RELEASED', lock_status)";
    world
        .execute_sql(format!("UPDATE {LOCKS} SET lock_status = {status}, update_time = NOW()"))
        .await;
    assert_classes(&compare_session(&world, id).await, "EQUAL", [8, 4, 0, 0, 0], json!({}));

    // By the hook, row 2 is blocked because it is a retry without a small bill.
    let unblocked = "hard_block_flag = 0, hard_block_reason = NULL, final_item_status = 'PAYABLE',
        final_split_type = 10";
    set_item(&world, 2, unblocked).await;
    let session = compare_session(&world, id).await;
    assert_eq!(session["columns"]["final_item_status"], 1);
    assert_eq!(session["examples"]["different"][0]["diffId"], 2);
}
