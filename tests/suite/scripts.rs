//! Rule scripts, on the platform of `tests/scripted/`.

mod failures;
mod hooks;
mod lookups;
mod resuming;

use selection_executor::domain::ids::SessionId;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{
    CommandOutput, MASTER_DATA_TOKEN, MockMasterDataService, TestContext, assert_contains,
    build_scripted_profile, build_unscripted_profile,
};

/// The script unblocks rows without a small bill, so the partner-only switch must be explicit.
fn create_command(world: &TestContext, arguments: &[&str]) -> Command {
    let mut command = world.build_command(arguments);
    command.env("PARTNER_ONLY_PAYMENT_ENABLED", "false");
    command
}

/// A profile with a script beside it, which it names by a relative path.
struct ScriptFiles(TempDir);

impl ScriptFiles {
    fn new(script: &str, profile_tables: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let profile = format!("[rules]\nscript = \"rules.rhai\"\n{profile_tables}");
        std::fs::write(directory.path().join("profile.toml"), profile).unwrap();
        std::fs::write(directory.path().join("rules.rhai"), script).unwrap();
        Self(directory)
    }

    async fn run_command(&self, world: &TestContext, arguments: &[&str]) -> CommandOutput {
        let mut command = world.build_command(arguments);
        CommandOutput::from_command(
            command.env("PLATFORM_PROFILE", self.0.path().join("profile.toml")),
        )
        .await
    }
}

/// Station 3 is in the north, and stations 1 and 2 in the south. Base months are 2027-01.
async fn create_scripted_world() -> TestContext {
    let mut world = TestContext::new().await;
    world.execute_sql("INSERT INTO md_station VALUES (1, 1, 1), (2, 1, 1), (3, 1, 1)").await;
    world.enable_script().await;
    world
}

async fn get_base_info(world: &TestContext, id: SessionId) -> Value {
    serde_json::from_str(&world.query_session(id, "base_info_json").await).unwrap()
}

#[tokio::test]
async fn compute_cycle_overrides_the_returned_columns_and_keeps_the_others() {
    let world = create_scripted_world().await;
    for id in [1, 3, 4] {
        world.insert_ledger_row(id, "").await;
    }
    let id = world.build_session(world.create_new_session(&[101]).await).await;

    let columns =
        "payment_cycle, resolved_payment_cycle, cycle_config_source, payable_cutoff_month,
        cycle_description, settlement_zone";
    assert_eq!(
        world.query_items(id, columns).await,
        [
            "QUARTERLY QUARTERLY PARTNER_DEFAULT 2026-12 QUARTERLY, payable through 2026-12 SOUTH",
            "QUARTERLY HEATING_SEASON ZONE 2026-03 采暖季，至 2026-03 NORTH",
            "QUARTERLY QUARTERLY PARTNER_DEFAULT 2026-12 QUARTERLY, payable through 2026-12 NULL",
        ]
    );
    let factors: Value =
        serde_json::from_str(&world.query_items(id, "cycle_factor_json").await[1]).unwrap();
    assert_eq!(factors, json!({"limit": 2500.5, "verified": true, "zone": "NORTH"}));
}

#[tokio::test]
async fn compute_cycle_gets_the_station_of_an_unresolved_item_by_its_ledger_id() {
    let world = create_scripted_world().await;
    world.insert_ledger_row(3, "partner_account_id = 99").await;
    // It loses station 1 to the row before it, and keeps its own station_id.
    world.insert_ledger_row(4, "partner_account_id = 1, share_month = '2026-02'").await;
    world
        .insert_ledger_row(5, "partner_account_id = 1, share_month = '2026-02', station_id = 3")
        .await;
    world.execute_sql("INSERT INTO md_station_link VALUES (1, 'ACCOUNT', 1, 1)").await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;

    let columns = "station_id, settlement_zone, JSON_EXTRACT(cycle_factor_json, '$.verified')";
    assert_eq!(
        world.query_items(id, columns).await,
        ["3 NORTH false", "1 SOUTH NULL", "3 NORTH false"]
    );
}

#[tokio::test]
async fn a_hook_makes_a_code_known_under_the_terms_in_effect_at_the_base_month() {
    let mut world = create_scripted_world().await;
    world.execute_sql("UPDATE md_partner SET bill_month_rule = 'SAME_MONTH_LAST_YEAR', payment_cycle = 'ROLLING'").await;
    world.restart_with_profile(&build_scripted_profile()).await;
    world.insert_ledger_row(1, "").await;
    world.insert_ledger_row(2, "share_month = '2026-02'").await;
    let columns =
        "diff_id, bill_month_rule, rule_target_month, payment_cycle, resolved_payment_cycle,
        payable_cutoff_month, cycle_status, cycle_not_calculable_reason";

    for (created, expected) in [
        ("2027-01-31", "1 SAME_MONTH_LAST_YEAR 2026-01 ROLLING ROLLING 2026-10 CALCULATED NULL"),
        ("2027-02-01", "2 SAME_MONTH_LAST_YEAR 2026-02 ROLLING ROLLING 2026-04 CALCULATED NULL"),
    ] {
        let id = world.create_new_session(&[101]).await;
        world.update_session(id, &format!("create_time = '{created}'")).await;
        let output = world.run_cli("run").await;
        assert_eq!(output.code, 0, "{output:?}");
        assert_eq!(world.query_items(id, columns).await, [expected]);
        world.cancel_session(id).await;
    }
}

#[tokio::test]
async fn a_code_that_neither_the_hook_nor_the_profile_covers_fails_the_build() {
    let world = create_scripted_world().await;
    world.insert_ledger_row(1, "").await;
    let id = world.create_new_session(&[101]).await;
    for (change, expected) in [
        (
            "bill_month_rule = 'NEXT_YEAR'",
            r#"hook compute_target_month: partner 1 has the unmapped bill_month_rule "NEXT_YEAR""#,
        ),
        (
            "bill_month_rule = 'UNLIMITED', payment_cycle = 'WEEKLY'",
            r#"hook compute_cycle: partner 1 has the unmapped payment_cycle "WEEKLY""#,
        ),
    ] {
        world.execute_sql(format!("UPDATE md_partner SET {change}")).await;
        assert_eq!(world.run_compensation(id).await.failed, 1);
        assert_contains(world.query_session(id, "failure_reason").await, expected);
    }
}

#[tokio::test]
async fn decide_item_sets_the_block_and_the_status_follows() {
    let world = create_scripted_world().await;
    world.insert_ledger_row(1, "small_bill_id = NULL").await;
    world.insert_ledger_row(2, "small_bill_id = NULL, payment_status = 70").await;
    world.insert_ledger_row(3, "partner_account_id = 99").await;
    world.insert_ledger_row(4, "farmer_rent_different = 1, current_payment_amount = 0").await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;

    let columns = "final_item_status, final_split_type, hard_block_flag, hard_block_reason, failed_check_count";
    assert_eq!(
        world.query_items(id, columns).await,
        [
            "PAYABLE 10 0 NULL 0",
            "BLOCKED 20 1 MANUAL_REVIEW 0",
            "BLOCKED 20 1 MANUAL_REVIEW 0",
            "UNQUALIFIED 20 0 NULL 2"
        ]
    );
}

#[tokio::test]
async fn a_revision_takes_inclusion_from_the_hook_and_retained_fills_from_the_bill() {
    let world = create_scripted_world().await;
    world.insert_order_bill(1, "").await;
    world.insert_ledger_row(2, "").await;
    world.insert_ledger_row(3, "share_month = '2026-10'").await;
    world.insert_ledger_row(4, "project_company_id = 116").await;
    let id = world.build_session(world.create_revise_session(&[101, 116]).await).await;

    assert_eq!(
        world.query_items(id, "included_in_revise, settlement_zone, failed_check_count").await,
        ["1 BILLED -1", "0 SOUTH 0", "1 NORTH 0", "1 NULL 0"]
    );
    assert_eq!(get_base_info(&world, id).await["payableCount"], 3);
}

#[tokio::test]
async fn decide_publication_runs_for_a_first_build_an_adjustment_and_a_removal() {
    let world = create_scripted_world().await;
    world.insert_ledger_row(1, "").await;
    world.insert_ledger_row(2, "project_company_id = 102").await;
    world.execute_sql("DELETE FROM md_project_account WHERE project_company_id = 103").await;
    let id = world.create_new_session(&[101]).await;
    world.update_session(id, r#"base_info_json = '{"remark":"kept","payableCount":9}'"#).await;
    let columns = "submit_blocked_flag, submit_block_reason, approval_level";

    world.build_session(id).await;
    assert_eq!(world.query_session(id, columns).await, "1 NEW needs 2 payable items 1");
    assert_eq!(
        get_base_info(&world, id).await,
        json!({"remark": "kept", "payableCount": 1, "banks": ["样例银行"]})
    );

    // The hook omits the block here, so the built-in one applies.
    world.adjust_scope(id, &[101, 102, 103]).await.unwrap();
    world.build_session(id).await;
    assert_eq!(world.query_session(id, columns).await, "1 PROJECT_ACCOUNT_MISSING: 103 2");
    assert_eq!(get_base_info(&world, id).await["banks"], json!(["样例银行", "样例银行", null]));

    world.adjust_scope(id, &[101, 102]).await.unwrap();
    assert_eq!(world.query_session(id, columns).await, "0 NULL 2");
    assert_eq!(
        get_base_info(&world, id).await,
        json!({
            "remark": "kept", "payableCount": 2, "banks": ["样例银行", "样例银行"],
            "projectCompanyIdList": [101, 102]
        })
    );
}

#[tokio::test]
async fn station_locators_decide_which_link_takes_precedence() {
    let mut world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    world.insert_ledger_row(2, "").await;
    world.execute_sql("INSERT INTO md_station_link VALUES (1, 'BILL', 1, 71)").await;
    for (locators, expected) in [
        (r#"["ACCOUNT", "BILL"]"#, ["1 NULL", "2 NULL"]),
        (r#"["BILL", "ACCOUNT"]"#, ["71 NULL", "2 NULL"]),
        (r#"["BILL"]"#, ["71 NULL", "2 STATION_MAPPING_MISSING"]),
    ] {
        world.restart_with_profile(&format!("[rules]\nstation_locators = {locators}")).await;
        let id = world.build_session(world.create_new_session(&[101]).await).await;
        assert_eq!(world.query_items(id, "station_id, hard_block_reason").await, expected);
        world.cancel_session(id).await;
    }
}

#[tokio::test]
async fn the_service_gives_a_script_the_same_inputs_as_the_tables() {
    let mut world = TestContext::with_sample([0, 40, 0]).await;
    world.enable_script().await;
    let request = selection_executor::commands::demo::sample_data::build_request(2);
    let service = MockMasterDataService::start(&world).await;
    service.lock_state().recorded = Some(Vec::new());
    // A JSON number has no trailing zeros.
    world.execute_sql("UPDATE partner_terms SET review_limit = 12.34").await;
    for cycle in ["COMPOSITE", "ROLLING"] {
        world.execute_sql(format!("UPDATE md_partner SET payment_cycle = '{cycle}'")).await;
        let expected = world.compute_reference_digest(&request).await;
        let id = world.create_session(&request).await;
        let mut command = create_command(&world, &["run"]);
        command.env("MASTER_DATA_URL", &service.url).env("MASTER_DATA_TOKEN", MASTER_DATA_TOKEN);
        let output = CommandOutput::from_command(&mut command).await;
        assert_eq!(world.compute_digest(id).await, expected, "{output:?}");
        world.cancel_session(id).await;
    }
    let recorded = service.lock_state().recorded.take().unwrap();
    let (_, request, _) = recorded.iter().find(|call| call.0 == "/cycle-facts").unwrap();
    assert_eq!((&request["partnerOrgId"], &request["baseMonth"]), (&json!(2), &json!("2027-01")));
}

#[tokio::test]
async fn compare_confirms_a_scripted_build_only_with_its_script() {
    let mut world = TestContext::with_sample([40, 0, 0]).await;
    world.enable_script().await;
    let id = world
        .build_session(
            world
                .create_session(&selection_executor::commands::demo::sample_data::build_request(1))
                .await,
        )
        .await;

    let scripted = world.run_cli(&format!("compare {id}")).await;
    assert_eq!(scripted.code, 0, "{scripted:?}");
    world.restart_with_profile(&build_unscripted_profile()).await;
    let unscripted = world.run_cli(&format!("compare {id}")).await;
    assert_eq!(unscripted.code, 1, "{unscripted:?}");
}

#[tokio::test]
async fn explain_says_when_a_hook_decided() {
    let world = create_scripted_world().await;
    world.execute_sql("UPDATE md_partner SET bill_month_rule = 'SAME_MONTH_LAST_YEAR'").await;
    world.insert_ledger_row(1, "small_bill_id = NULL").await;
    world.insert_ledger_row(2, "share_month = '2026-02'").await;
    world.insert_ledger_row(3, "partner_account_id = 99").await;
    world.insert_ledger_row(4, "").await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    world.insert_ledger_row(5, "partner_account_id = 99").await;
    let explain =
        async |row: i64| world.run_cli(&format!("explain {id} --diff {row}")).await.stdout;

    assert_contains(explain(1).await, "left unblocked by the script's decide_item");
    assert_contains(
        explain(2).await,
        "allows only 2026-01, not 2026-02. That was decided by the script's compute_target_month",
    );
    let blocked = explain(3).await;
    assert_contains(&blocked, "blocked as MANUAL_REVIEW by the script's decide_item");
    assert_contains(&blocked, "the built-in rules give STATION_MAPPING_MISSING");
    assert_contains(&blocked, "was decided by the script's compute_cycle");
    let built_in = explain(4).await;
    assert!(built_in.contains("It qualifies") && !built_in.contains("the script's"), "{built_in}");
    assert_contains(explain(5).await, "would make it MANUAL_REVIEW, as the script's decide_item");
}

#[tokio::test]
async fn hooks_that_read_unique_columns_get_each_row() {
    let world = TestContext::with_sample([30, 0, 0]).await;
    let script = r#"
        fn compute_cycle(input) { #{ cycle_factor_json: input.station } }
        fn decide_item(input) {
            #{ block: if is_large(input.ledger) { `OVER_${input.ledger.id}` } else { input.blocks.get(0) } }
        }
        fn is_large(row) { row.current_payment_amount > 2000.00 }"#;
    let id = world
        .create_session(&selection_executor::commands::demo::sample_data::build_request(1))
        .await;
    let output = ScriptFiles::new(script, "").run_command(&world, &["run"]).await;
    assert_eq!(output.code, 0, "{output:?}");

    let counts = "SELECT COUNT(*) > 200,
        SUM((hard_block_reason <=> CONCAT('OVER_', diff_id)) <> (current_payment_amount > 2000)),
        SUM(station_id <= 30 AND NOT JSON_EXTRACT(cycle_factor_json, '$.station_id') + 0 <=> station_id)
        FROM selection_session_item";
    assert_eq!(world.query_row(format!("{counts} WHERE session_id = {id}")).await, "1 0 0");
}

#[tokio::test]
async fn doctor_warns_about_a_fill_that_reads_another_table() {
    let mut world = TestContext::with_sample([5, 0, 0]).await;
    world
        .execute_sql("ALTER TABLE selection_session_item ADD filing INT NULL, ADD note TEXT NULL")
        .await;
    let profile = r#"[tables.selection_session_item.fill]
        note = { sql = "CONCAT('SELECT 1 FROM t', (SELECT TRIM(LEADING '0' FROM {station_id})))" }
        filing = { sql = "(SELECT filing_mode FROM md_station WHERE station_id = {station_id})" }"#;
    world.restart_with_profile(profile).await;

    let output = world.run_cli("doctor").await;
    assert_contains(
        &output.stdout,
        "profile line 3: fill.filing of selection_session_item reads another table",
    );
    assert_contains(&output.stdout, "{ script = true }");
    assert!(!output.stdout.contains("fill.note"), "{output:?}");
    world.build_session(world.create_new_session(&[101]).await).await;
}
