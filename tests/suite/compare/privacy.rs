//! `fill` columns may hold personal data, and account numbers are never shown.

use super::*;

const PERSONAL_VALUES: [&str; 4] =
    ["370101199001011234", "13800000001", "WRONG_ID", "WRONG_MOBILE"];
const PROFILE: &str = r#"
    [tables.selection_session_item.fill]
    id_no = { copy = "id_no" }
    mobile = { copy = "mobile" }
    bank_region = { copy = "bank_region" }

    [tables.selection_session_project_account.fill]
    payer = { copy = "account_no" }
    label = { copy = "label" }
"#;

/// A session in which every `fill` column and the account number differ.
async fn create_differing_session() -> TestContext {
    let mut world = TestContext::new().await;
    for table in [LEDGER, ITEMS, "fi_resident_income_payment_order_bill"] {
        let columns = "id_no VARCHAR(32), ADD mobile VARCHAR(32), ADD bank_region VARCHAR(32)";
        world.execute_sql(format!("ALTER TABLE {table} ADD {columns}")).await;
    }
    world
        .execute_sql(
            "ALTER TABLE md_project_account ADD label VARCHAR(64);
             UPDATE md_project_account SET label = CONCAT('No. ', account_no);
             ALTER TABLE selection_session_project_account ADD payer VARCHAR(64), ADD label VARCHAR(64)",
        )
        .await;
    let values = "id_no = '370101199001011234', mobile = '13800000001', bank_region = 'Jinan'";
    world.insert_ledger_row(1, values).await;
    world.restart_with_profile(PROFILE).await;
    build_as_java(&world, world.create_new_session(&[101]).await).await;
    set_item(&world, 1, "id_no = 'WRONG_ID', mobile = 'WRONG_MOBILE', bank_region = 'Linyi'").await;
    let changes = "account_no = '6222555', payer = '6222666', label = 'No. 6222777'";
    world.execute_sql(format!("UPDATE selection_session_project_account SET {changes}")).await;
    world
}

/// The text report, the JSON report, both `--out` formats and standard error.
async fn collect_outputs(world: &TestContext, flags: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    let mut outputs = String::new();
    for (file_name, format) in [("out.csv", ""), ("out.jsonl", " --json")] {
        let path = directory.path().join(file_name);
        let output =
            world.run_cli(&format!("compare --out {}{format}{flags}", path.display())).await;
        assert_eq!(output.code, 1, "{output:?}");
        outputs.extend([output.stdout, output.stderr, std::fs::read_to_string(path).unwrap()]);
    }
    outputs
}

#[track_caller]
fn assert_no_account_number(output: &str) {
    assert!(!output.contains("9990000000") && !output.contains("6222"), "{output}");
}

#[tokio::test]
async fn fill_values_reach_no_report_file_or_log() {
    let world = create_differing_session().await;
    let directory = tempfile::tempdir().unwrap();
    let mut command = world.build_command(&["run"]);
    let shadow = CommandOutput::from_command(
        command.env("SHADOW", "true").env("XXL_JOB_EXECUTOR_LOGPATH", directory.path()),
    )
    .await;
    for output in [
        collect_outputs(&world, "").await,
        [shadow.stdout, shadow.stderr].concat(),
        world.run_cli("diagnose 1").await.stdout,
    ] {
        assert!(!PERSONAL_VALUES.iter().any(|value| output.contains(value)), "{output}");
        assert_no_account_number(&output);
        assert_contains(&output, "id_no: 1 row");
    }
}

#[tokio::test]
async fn a_fill_column_that_the_export_lists_is_shown() {
    let mut world = create_differing_session().await;
    world
        .restart_with_profile(&format!("export.columns = [{{ column = 'bank_region' }}]{PROFILE}"))
        .await;
    let output = collect_outputs(&world, "").await;
    assert_contains(&output, r#"stored "Linyi", ours "Jinan""#);
    assert!(!PERSONAL_VALUES.iter().any(|value| output.contains(value)), "{output}");
}

#[tokio::test]
async fn show_values_shows_fill_values_but_no_account_number() {
    let world = create_differing_session().await;
    let output = collect_outputs(&world, " --show-values").await;
    for value in PERSONAL_VALUES {
        assert_contains(&output, value);
    }
    assert_no_account_number(&output);
}
