//! `compare`, with an earlier build standing in for Java's.

mod evidence;
mod hooks;
mod mutants;
mod privacy;
mod verdicts;

use selection_executor::domain::ids::SessionId;
use serde_json::{Value, json};

use crate::support::{CommandOutput, TestContext, assert_contains, build_command};

const LEDGER: &str = "fi_monthly_income_difference";
const LOCKS: &str = "fi_resident_income_payment_lock";
const ITEMS: &str = "selection_session_item";
const CLASSES: [&str; 5] = ["equal", "changedSince", "different", "onlyStored", "onlyOurs"];
const PAID: &str = "payment_status = 40, financial_version = financial_version + 1";

/// Twelve payable rows of company 101, and no session.
async fn create_ledger() -> TestContext {
    let world = TestContext::new().await;
    for id in 1..=12 {
        world.insert_ledger_row(id, "").await;
    }
    world
}

/// Builds the session and removes our attempts, so that it looks as if Java had built it.
async fn build_as_java(world: &TestContext, id: SessionId) -> SessionId {
    world.build_session(id).await;
    world.execute_sql("DELETE FROM selection_build_attempt").await;
    id
}

/// [`create_ledger`] with a session that Java built.
async fn create_history() -> (TestContext, SessionId) {
    let world = create_ledger().await;
    let id = build_as_java(&world, world.create_new_session(&[101]).await).await;
    (world, id)
}

/// The session's part of the JSON report. Asserts the exit status that goes with its verdict.
async fn compare_session(world: &TestContext, id: SessionId) -> Value {
    let output = world.run_cli(&format!("compare {id} --json")).await;
    let session = output.parse_json()["sessions"][0].clone();
    let expected_status = match session["verdict"].as_str() {
        Some("EQUAL") => 0,
        Some("DIFFERENT") => 1,
        _ => 3,
    };
    assert_eq!(output.code, expected_status, "{output:?}");
    assert_eq!(output.parse_json()["ok"], expected_status == 0);
    session
}

#[track_caller]
fn assert_classes(session: &Value, verdict: &str, counts: [i64; 5], columns: Value) {
    let found = CLASSES.map(|class| session[class].as_i64().unwrap());
    let expected = (&json!(verdict), counts, &columns);
    assert_eq!((&session["verdict"], found, &session["columns"]), expected, "{session:#}");
}

async fn set_item(world: &TestContext, diff: i64, changes: &str) {
    world.execute_sql(format!("UPDATE {ITEMS} SET {changes} WHERE diff_id = {diff}")).await;
}

/// Gives the lock table an `update_time`, which is long before any build unless a test sets it.
async fn add_lock_times(world: &TestContext) {
    let column = "update_time DATETIME NOT NULL DEFAULT '2026-03-01 00:00:00'";
    world.execute_sql(format!("ALTER TABLE {LOCKS} ADD {column}")).await;
}

async fn insert_lock(world: &TestContext, diff: i64, station: i64, status: &str) {
    let columns = "(diff_id, station_id, bill_yearmonth, lock_status)";
    let row = format!("({diff}, {station}, '2026-01', '{status}')");
    world.execute_sql(format!("INSERT INTO {LOCKS} {columns} VALUES {row}")).await;
}

#[tokio::test]
async fn every_kind_of_session_equals_its_own_build_on_both_platforms() {
    for world in TestContext::create_on_both_schemas([60, 60, 20]).await {
        let all = |partner: i64| (1..=20).map(|n| partner * 100 + n).collect::<Vec<_>>();
        for partner in 1..=3 {
            world.build_session(world.create_new_session(&all(partner)).await).await;
        }
        world.build_session(world.create_revise_session(&all(1)).await).await;
        let adjusted = world.build_session(world.create_new_session(&all(2)[..8]).await).await;
        world.adjust_scope(adjusted, &all(2)[4..12]).await.unwrap();
        world.build_session(adjusted).await;
        world.update_session(adjusted, "current_operation_version = 0").await;
        let old = world.build_session(world.create_new_session(&[101]).await).await;
        world.update_session(old, "selection_algorithm_version = 'v3'").await;
        let unbuilt = world.create_new_session(&[102]).await;

        let before = world.read_checksums().await;
        let report = world.run_cli("compare --json").await.parse_json();
        assert_eq!(world.read_checksums().await, before);
        for session in report["sessions"].as_array().unwrap() {
            let id = SessionId(session["sessionId"].as_i64().unwrap());
            match [old, unbuilt].contains(&id) {
                true => assert_classes(session, "SKIPPED", [0; 5], json!({})),
                false => {
                    let items = world.query_items(id, "diff_id").await.len() as i64;
                    assert_classes(session, "EQUAL", [items, 0, 0, 0, 0], json!({}));
                    assert_eq!(
                        (&session["adjusted"], &session["builtByUs"]),
                        (&json!(id == adjusted), &json!(true))
                    );
                    assert_eq!(session["storedPayable"]["count"], session["ourPayable"]["count"]);
                }
            }
        }
        assert_eq!((&report["ok"], &report["sessionsCompared"]), (&json!(true), &json!(5)));
        world.execute_sql("DELETE FROM selection_build_attempt").await;
        let report = world.run_cli("compare --json").await.parse_json();
        assert_eq!(report["withoutEvidence"]["modes"], json!([]));
        assert_eq!(report["withoutEvidence"]["partners"], json!([]));
    }
}

#[tokio::test]
async fn it_needs_only_select_and_no_migration() {
    let (world, id) = create_history().await;
    world
        .execute_sql(
            "ALTER TABLE fi_async_task DROP claim_token, DROP request_version, DROP KEY idx_task_business_key;
             ALTER TABLE selection_session DROP failure_reason, DROP build_config_hash;
             DROP TABLE selection_build_attempt",
        )
        .await;
    let url = world.create_account("reader", "SELECT").await;
    let ran = CommandOutput::from_command_line(&url, &format!("compare SESSION_BUILD:{id}")).await;
    assert_eq!(ran.code, 0, "{ran:?}");
    assert_contains(&ran.stdout, "12 equal; payable total 148.08 stored, 148.08 ours");
    assert_contains(&ran.stdout, "No evidence yet for these modes: REVISE, adjusted");
}

#[tokio::test]
async fn having_compared_nothing_proves_nothing() {
    let world = TestContext::new().await;
    let output = world.run_cli("compare").await;
    assert_eq!(output.code, 3);
    assert!(output.stdout.starts_with("Not proven: there is no finished session"), "{output:?}");
    world.create_new_session(&[101]).await;
    let output = world.run_cli("compare").await;
    assert_eq!(output.code, 3);
    assert_contains(&output.stdout, "it is INIT, and has no finished work set");
    let ran = world.run_cli("compare 99").await;
    assert_eq!(ran.code, 1);
    assert_contains(ran.stderr, "session 99 does not exist");
}

#[tokio::test]
async fn planted_differences_land_in_their_class_and_column() {
    let (world, id) = create_history().await;
    set_item(&world, 1, "current_payment_amount = 12.35").await;
    world.execute_sql(format!("DELETE FROM {ITEMS} WHERE diff_id = 2")).await;
    world.insert_ledger_row(13, "payment_status = 40").await;
    world
        .execute_sql(format!(
            "INSERT INTO {ITEMS} SET session_id = {id}, diff_id = 13, partner_org_id = 1,
               project_company_id = 101, bill_yearmonth = '2026-01', station_id = 13, payment_status = 20,
               initial_split_type = 10, final_split_type = 10, final_item_status = 'PAYABLE'"
        ))
        .await;
    world.update_row(LEDGER, 3, "current_payment_amount = 0, update_time = NOW()").await;
    world.update_row(LEDGER, 4, PAID).await;
    world.update_row(LEDGER, 5, PAID).await;
    set_item(&world, 5, "final_item_status = 'UNQUALIFIED'").await;
    // A change explains only what follows from it.
    world.update_row(LEDGER, 6, "pre_rent = 1, financial_version = 1").await;
    set_item(&world, 6, "payable_cutoff_month = '2026-09'").await;
    world.insert_ledger_row(14, "update_time = NOW()").await;

    let columns =
        json!({"current_payment_amount": 1, "final_item_status": 1, "payable_cutoff_month": 1});
    assert_classes(&compare_session(&world, id).await, "DIFFERENT", [6, 3, 3, 1, 1], columns);

    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("differences.jsonl");
    let ran = world.run_cli(&format!("compare {id} --out {}", out.display())).await;
    assert_contains(&ran.stdout, r#"ledger row 1: stored "12.35", ours "12.34""#);
    let lines = std::fs::read_to_string(out).unwrap();
    let rows = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rows: Vec<_> =
        rows.map(|row| format!("{} {}", row["diffId"], row["class"].as_str().unwrap())).collect();
    let expected = [
        "1 different",
        "2 onlyOurs",
        "3 changedSince",
        "4 changedSince",
        "5 different",
        "6 different",
        "13 onlyStored",
        "14 changedSince",
    ];
    assert_eq!(rows, expected);
}

#[tokio::test]
async fn a_csv_of_differences_holds_no_formula() {
    let (world, id) = create_history().await;
    set_item(&world, 1, "cycle_description = '=1+1, \"户\"'").await;
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("differences.csv");
    world.run_cli(&format!("compare {id} --out {}", out.display())).await;
    let row =
        format!(r#"{id},1,,different,,cycle_description,"'=1+1, ""户""","QUARTERLY, payable"#);
    assert_contains(std::fs::read_to_string(out).unwrap(), &row);
}

#[tokio::test]
async fn locks_explain_only_what_they_could_have_caused() {
    let world = TestContext::new().await;
    for id in 1..=7 {
        world.insert_ledger_row(id, "").await;
    }
    add_lock_times(&world).await;
    insert_lock(&world, 1, 1, "ACTIVE").await;
    insert_lock(&world, 92, 2, "ACTIVE").await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    world.execute_sql("UPDATE fi_resident_income_payment_lock SET lock_status = 'RELEASED'").await;
    insert_lock(&world, 3, 3, "RESERVED").await;
    insert_lock(&world, 94, 4, "RESERVED").await;
    world.execute_sql(format!("UPDATE {LOCKS} SET update_time = NOW()")).await;
    assert_classes(&compare_session(&world, id).await, "EQUAL", [3, 4, 0, 0, 0], json!({}));

    insert_lock(&world, 5, 5, "RELEASED").await;
    set_item(&world, 5, "pre_rent = 1").await;
    set_item(&world, 6, "hard_block_reason = 'STATION_LOCKED'").await;
    let columns = json!({"pre_rent": 1, "hard_block_reason": 1});
    assert_classes(&compare_session(&world, id).await, "DIFFERENT", [1, 4, 2, 0, 0], columns);
}

#[tokio::test]
async fn a_paid_session_is_equal_though_its_collisions_would_end_otherwise() {
    let world = TestContext::with_sample([150, 0, 0]).await;
    world.insert_ledger_row(900_001, "").await;
    world.insert_ledger_row(900_002, "partner_account_id = 900001").await;
    let id = world
        .build_session(
            world
                .create_session(&selection_executor::commands::demo::sample_data::build_request(1))
                .await,
        )
        .await;
    assert_contains(
        world.query_items(id, "hard_block_reason").await.concat(),
        "STATION_MONTH_CONFLICT",
    );
    let payable = format!("SELECT diff_id FROM {ITEMS} WHERE final_item_status = 'PAYABLE'");
    world.execute_sql(format!("UPDATE {LEDGER} SET {PAID} WHERE id IN ({payable})")).await;
    let session = compare_session(&world, id).await;
    assert_eq!(session["verdict"], "EQUAL", "{session:#}");
    assert!(
        session["changedSince"].as_u64().unwrap() > world.query_rows(payable).await.len() as u64
    );
}

#[tokio::test]
async fn a_newer_configuration_explains_its_columns_and_its_months() {
    let (world, id) = create_history().await;
    world
        .execute_sql("UPDATE md_partner SET payment_cycle = 'MONTHLY', cycle_config_version = 7")
        .await;
    assert_classes(&compare_session(&world, id).await, "INCONCLUSIVE", [0, 12, 0, 0, 0], json!({}));
    world
        .execute_sql("UPDATE md_partner SET bill_month_rule = 'LAST_MONTH', config_version = 8")
        .await;
    assert_classes(&compare_session(&world, id).await, "INCONCLUSIVE", [0, 12, 0, 0, 0], json!({}));
    assert_contains(world.run_cli("compare").await.stdout, "Not proven: too much has changed");
}

#[tokio::test]
async fn a_newer_month_rule_explains_only_months_that_the_old_one_left_out() {
    let (world, id) = create_history().await;
    world.insert_ledger_row(13, "share_month = '2026-12'").await;
    world
        .execute_sql("UPDATE md_partner SET bill_month_rule = 'LAST_MONTH', config_version = 8")
        .await;
    assert_classes(&compare_session(&world, id).await, "DIFFERENT", [0, 12, 0, 0, 1], json!({}));

    world.run_cli(&format!("session cancel {id}")).await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    world
        .execute_sql("UPDATE md_partner SET bill_month_rule = 'UNLIMITED', config_version = 9")
        .await;
    assert_classes(&compare_session(&world, id).await, "INCONCLUSIVE", [0, 13, 0, 0, 0], json!({}));
}

#[tokio::test]
async fn a_changed_row_excuses_neither_a_lost_link_nor_an_unfounded_block() {
    let (world, id) = create_history().await;
    world.update_row(LEDGER, 1, "pre_rent = 1, financial_version = 1").await;
    world.execute_sql("DELETE FROM md_station_link WHERE station_id = 1").await;
    world.update_row(LEDGER, 2, PAID).await;
    let blocked = "hard_block_flag = 1, hard_block_reason = 'SMALL_MAPPING_MISSING',
        final_item_status = 'BLOCKED', final_split_type = 20";
    set_item(&world, 2, blocked).await;
    let columns = json!({"hard_block_reason": 1, "hard_block_flag": 2, "final_item_status": 2, "final_split_type": 2});
    assert_classes(&compare_session(&world, id).await, "DIFFERENT", [10, 0, 2, 0, 0], columns);
}

#[tokio::test]
async fn a_paid_winner_does_not_excuse_a_loser_that_is_payable() {
    let (world, _) = create_history().await;
    world.insert_ledger_row(900_001, "project_company_id = 102").await;
    world.insert_ledger_row(900_002, "project_company_id = 102, partner_account_id = 900001").await;
    let id = world.build_session(world.create_new_session(&[102]).await).await;
    world.update_row(LEDGER, 900_001, PAID).await;
    assert_classes(&compare_session(&world, id).await, "INCONCLUSIVE", [0, 2, 0, 0, 0], json!({}));
    set_item(&world, 900_002, "final_item_status = 'PAYABLE', final_split_type = 10").await;
    assert_eq!(compare_session(&world, id).await["different"], 1);
}

#[tokio::test]
async fn a_row_that_became_payable_does_not_excuse_a_missing_submit_block() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "current_payment_amount = 0").await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    world.update_session(id, "submit_blocked_flag = 0, submit_block_reason = NULL").await;
    world.update_row(LEDGER, 1, "current_payment_amount = 1, financial_version = 1").await;
    let columns = json!({"submit_blocked_flag": 1});
    assert_classes(&compare_session(&world, id).await, "DIFFERENT", [0, 1, 1, 0, 0], columns);
}

#[tokio::test]
async fn a_session_that_cannot_be_read_is_named_and_stops_no_other() {
    let ((world, _), folder) = (create_history().await, tempfile::tempdir().unwrap());
    let odd = world.create_new_session(&[102]).await;
    world.execute_sql("ALTER TABLE selection_session MODIFY operator_id BIGINT NULL").await;
    world.update_session(odd, "operator_id = NULL").await;
    let said = world.run_cli("compare").await.stdout;
    assert_contains(&said, &format!("SKIPPED      session {odd}"));
    assert_contains(&said, "Proven for 12 items of 1 session");

    let mut shadow = world.build_command(&["run"]);
    let ran = CommandOutput::from_command(
        shadow.env("SHADOW", "true").env("XXL_JOB_EXECUTOR_LOGPATH", folder.path()),
    )
    .await;
    assert_eq!(ran.code, 1);
    assert_contains(&ran.stdout, "operator_id is NULL");
    assert_contains(&ran.stdout, "EQUAL");
}

#[tokio::test]
async fn an_accounts_bits_and_bytes_are_copied_as_they_are() {
    let mut world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    for table in ["md_project_account", "selection_session_project_account"] {
        world
            .execute_sql(format!(
                "ALTER TABLE {table} MODIFY account_no VARBINARY(64), ADD is_main BIT(1)"
            ))
            .await;
    }
    world.execute_sql("UPDATE md_project_account SET account_no = x'ff00c3', is_main = 1").await;
    world
        .restart_with_profile(
            r#"tables.selection_session_project_account.fill.is_main = { copy = "is_main" }"#,
        )
        .await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    let stored = "SELECT HEX(account_no), is_main + 0 FROM selection_session_project_account";
    assert_eq!(world.query_row(stored).await, "FF00C3 1");
    assert_classes(&compare_session(&world, id).await, "EQUAL", [1, 0, 0, 0, 0], json!({}));
}

#[tokio::test]
async fn a_wrong_profile_entry_or_formula_is_different_and_is_named() {
    let (mut world, id) = create_history().await;
    let swapped = r#"codes.payment_cycle = { QUARTERLY = "YEARLY", YEARLY = "QUARTERLY" }"#;
    let wrong_column = format!(r#"tables.{LEDGER}.columns.pre_rent = "current_payment_amount""#);
    let unnamed = r#"codes.cycle_status.CALCULATED = "DONE""#;
    for (profile, column, cause) in [
        (swapped, "cycle_description", "ignore = [\"cycle_description\"]"),
        (&wrong_column, "pre_rent", "check columns.pre_rent under [tables.fi_monthly"),
        (unnamed, "cycle_status", r#"cycle_status = { CALCULATED = "CALCULATED" }"#),
    ] {
        world.restart_with_profile(profile).await;
        assert_classes(
            &compare_session(&world, id).await,
            "DIFFERENT",
            [0, 0, 12, 0, 0],
            json!({column: 12}),
        );
        assert_contains(world.run_cli("compare").await.stdout, cause);
    }
    world.restart_with_profile(&format!("{unnamed}\ncompare.ignore = [\"cycle_status\"]")).await;
    let session = compare_session(&world, id).await;
    assert_classes(&session, "EQUAL", [12, 0, 0, 0, 0], json!({}));
    assert_eq!(session["ignoredColumns"], json!({"cycle_status": 12}));

    world.restart_with_profile("").await;
    world.execute_sql(format!("UPDATE {ITEMS} SET payable_cutoff_month = '2027-03'")).await;
    assert_contains(world.run_cli("compare").await.stdout, "The cycle formula differs");
    world.execute_sql("UPDATE md_station_link SET station_id = 77 WHERE locator_id = 1").await;
    assert_contains(
        world.run_cli("compare").await.stdout,
        "the likely cause is a link that has changed",
    );
}

#[tokio::test]
async fn a_wrong_fill_is_different() {
    let [_, world] = TestContext::create_on_both_schemas([20, 0, 0]).await;
    let id = world
        .build_session(world.create_revise_session(&(101..=120).collect::<Vec<_>>()).await)
        .await;
    let items = world.query_items(id, "diff_id").await.len() as i64;
    world
        .execute_sql(
            "UPDATE pick_line SET resident_name = 'other' WHERE payout_line_id IS NOT NULL LIMIT 1;
             UPDATE pick_line SET rule_json = JSON_SET(rule_json, '$.rule', 9) WHERE payout_line_id IS NULL LIMIT 2",
        )
        .await;
    let columns = json!({"resident_name": 1, "rule_json": 2});
    assert_classes(
        &compare_session(&world, id).await,
        "DIFFERENT",
        [items - 3, 0, 3, 0, 0],
        columns,
    );
}

#[tokio::test]
async fn a_wrong_account_or_submit_block_is_different_and_no_number_is_shown() {
    let (world, id) = create_history().await;
    world.execute_sql("UPDATE selection_session_project_account SET account_no = '6222555'").await;
    world.update_session(id, "submit_blocked_flag = 1").await;
    let session = compare_session(&world, id).await;
    assert_classes(
        &session,
        "DIFFERENT",
        [12, 0, 2, 0, 0],
        json!({"account_no": 1, "submit_blocked_flag": 1}),
    );
    let shown = format!("{session} {}", world.run_cli("compare").await.stdout);
    assert!(!shown.contains("6222555") && !shown.contains("9990000000"), "{shown}");
}

#[tokio::test]
async fn a_session_that_we_could_not_build_is_different() {
    let (world, id) = create_history().await;
    world.insert_ledger_row(13, "station_id = NULL, partner_account_id = 99").await;
    let session = compare_session(&world, id).await;
    assert_classes(&session, "DIFFERENT", [12, 0, 0, 0, 1], json!({}));
    assert_contains(&session["firstFailingRow"], "ledger row 13 has no station_id");
    world.execute_sql("DELETE FROM md_partner WHERE partner_org_id = 1").await;
    assert_contains(
        &compare_session(&world, id).await["reason"],
        "our build would fail: partner 1",
    );

    let mut unreachable = build_command(&world.url, &["compare"]);
    let service = crate::support::serve_router(axum::Router::new()).await;
    let ran = CommandOutput::from_command(unreachable.env("MASTER_DATA_URL", service)).await;
    assert_eq!((ran.code, ran.stdout.as_str()), (1, ""), "an outage is no verdict");
}

#[tokio::test]
async fn diagnose_says_which_sources_have_changed() {
    let (world, id) = create_history().await;
    set_item(&world, 1, "final_split_type = 20, final_item_status = 'UNQUALIFIED'").await;
    world.update_session(id, "current_operation_version = 1").await;
    assert_contains(
        world.run_cli(&format!("diagnose {id}")).await.stdout,
        "NONE: The work set is READY.",
    );
    world.update_row(LEDGER, 4, "current_payment_amount = 1, financial_version = 1").await;
    let said = world.run_cli(&format!("diagnose {id}")).await.stdout;
    assert_contains(&said, "ledger row 4: its ledger row has changed (current_payment_amount");
    assert_contains(&said, "SOURCES_CHANGED");
}
