//! The dry run rejects exactly the values and ids that the server does.

use selection_executor::domain::ids::SessionId;

use super::{assert_verdict, compensate_as_advised};
use crate::support::{TestContext, assert_contains};

const LEDGER: &str = "fi_monthly_income_difference";
const BILLS: &str = "fi_resident_income_payment_order_bill";
const ITEMS: &str = "selection_session_item";
const ACCOUNTS: &str = "selection_session_project_account";

struct Case {
    column_type: &'static str,
    invalid_sql: &'static str,
    /// As close to `invalid_sql` as the type allows.
    valid_sql: &'static str,
    mismatch: &'static str,
}

const fn define_case(
    column_type: &'static str,
    invalid_sql: &'static str,
    valid_sql: &'static str,
    mismatch: &'static str,
) -> Case {
    Case { column_type, invalid_sql, valid_sql, mismatch }
}

const CASES: [Case; 11] = [
    define_case("VARCHAR(20) NOT NULL", "NULL", "''", "is NULL"),
    define_case("VARCHAR(6)", "'张三身份证号码'", "'张三身份证号  '", "has 7 characters"),
    define_case("TINYTEXT", "REPEAT('张', 86)", "REPEAT('张', 85)", "has 258 bytes"),
    define_case("VARCHAR(20) CHARSET utf8mb3", "'secret😀'", "'张？'", "the character set utf8"),
    define_case("VARCHAR(20) CHARSET gbk", "'secret한'", "'张，é'", "the character set gbk"),
    define_case("MEDIUMINT", "'-8388609'", "'-8388608'", "is out of range"),
    define_case("INT UNSIGNED", "'4294967296'", "'4294967295'", "is out of range"),
    define_case("BIGINT", "'secret'", "'12'", "is not a number"),
    define_case("DECIMAL(6,2)", "'9999.995'", "'-9999.994'", "is out of range"),
    define_case("ENUM('it''s','B')", "'secret'", "'IT''S'", "not one of the listed members"),
    define_case("VARBINARY(5)", "'secret'", "'12345'", "has 6 bytes"),
];

/// `diagnose` names the cause both before and after the build fails, and prints none of `hidden`.
async fn assert_cause_is_named(
    world: &TestContext,
    id: SessionId,
    expected: &[&str],
    hidden: &str,
) {
    assert_verdict(world, id, "FIX_CAUSE").await;
    assert_eq!(
        world.run_cli(&format!("run {}", TestContext::format_selector(id))).await.code,
        1,
        "{expected:?}"
    );
    let output = assert_verdict(world, id, "FIX_CAUSE").await.to_string();
    expected.iter().for_each(|part| assert_contains(&output, part));
    assert!(!output.contains(hidden), "{output}");
}

/// Runs each case with the value in row 2 of `source_table`, which errors call `row_name`.
async fn run_cases(source_table: &str, row_name: &str, cases: &[Case]) {
    let mut world = TestContext::new().await;
    // A binary source, since the start-up check rejects a copy of text into a shorter column.
    for table in [LEDGER, BILLS, ITEMS] {
        world.execute_sql(format!("ALTER TABLE {table} ADD remark VARBINARY(300)")).await;
    }
    world.insert_ledger_row(2, "").await;
    world.insert_order_bill(2, "").await;
    let profile = format!("tables.{ITEMS}.fill.remark.copy = 'remark'");
    for case in cases {
        world
            .execute_sql(format!(
                "DELETE FROM {ITEMS}; ALTER TABLE {ITEMS} MODIFY remark {}",
                case.column_type
            ))
            .await;
        world.restart_with_profile(&profile).await;
        world.update_row(source_table, 2, &format!("remark = {}", case.invalid_sql)).await;
        let id =
            world.create_session(&TestContext::build_request(&[101], source_table == BILLS)).await;
        let column = format!("does not fit {ITEMS}.remark");
        let hidden = case.invalid_sql.trim_matches('\'');
        let hidden = if hidden == "NULL" { "secret" } else { hidden };
        assert_cause_is_named(&world, id, &[row_name, &column, case.mismatch], hidden).await;

        world.update_row(source_table, 2, &format!("remark = {}", case.valid_sql)).await;
        compensate_as_advised(&world, id).await;
        world.cancel_session(id).await;
    }
}

#[tokio::test]
async fn a_ledger_value_that_does_not_fit_is_the_cause_until_it_is_corrected() {
    run_cases(LEDGER, "ledger row 2", &CASES).await;
}

#[tokio::test]
async fn a_retained_value_that_does_not_fit_is_the_cause_until_it_is_corrected() {
    run_cases(BILLS, "order bill 2", &CASES[..4]).await;
}

#[tokio::test]
async fn the_result_of_a_fill_expression_is_tested() {
    let mut world = TestContext::new().await;
    world.execute_sql(format!("ALTER TABLE {ITEMS} ADD remark VARCHAR(8)")).await;
    world
        .restart_with_profile(&format!(
            "tables.{ITEMS}.fill.remark.sql = \"CONCAT('secret', {{partner_bill_id}})\""
        ))
        .await;
    world.insert_ledger_row(1, "").await;
    world.insert_ledger_row(2, "partner_bill_id = 100").await;
    let id = world.create_new_session(&[101]).await;
    assert_cause_is_named(&world, id, &["ledger row 2 does not fit", "has 9 characters"], "secret")
        .await;

    world.update_row(LEDGER, 2, "partner_bill_id = 99").await;
    compensate_as_advised(&world, id).await;
}

#[tokio::test]
async fn an_account_that_does_not_fit_is_the_cause_until_it_is_corrected() {
    let mut world = TestContext::new().await;
    world
        .execute_sql(format!(
            "ALTER TABLE {ACCOUNTS} MODIFY account_name VARCHAR(128) CHARSET utf8mb3"
        ))
        .await;
    world.restart_with_profile("").await;
    world.execute_sql("UPDATE md_project_account SET account_name = 'secret😀'").await;
    let id = world.create_new_session(&[101]).await;
    let expected =
        format!("the account snapshot of company 101 does not fit {ACCOUNTS}.account_name");
    assert_cause_is_named(&world, id, &[&expected], "secret").await;

    world.execute_sql("UPDATE md_project_account SET account_name = '户名'").await;
    compensate_as_advised(&world, id).await;
}

#[tokio::test]
async fn an_exhausted_id_range_is_the_cause_until_it_is_widened() {
    for table in [ITEMS, ACCOUNTS] {
        let world = TestContext::new().await;
        for row in 1..=3 {
            world.insert_ledger_row(row, "").await;
        }
        let retype_id = format!("ALTER TABLE {table} MODIFY id");
        world
            .execute_sql(format!(
                "{retype_id} INT AUTO_INCREMENT, AUTO_INCREMENT = {}",
                i32::MAX - 1
            ))
            .await;
        let id = world.create_new_session(&[101, 102, 103]).await;
        let expected = format!("the AUTO_INCREMENT range of {table}.id is exhausted");
        assert_cause_is_named(
            &world,
            id,
            &[&expected, "0 ids remain"],
            "locked by another transaction",
        )
        .await;

        world.execute_sql(format!("{retype_id} BIGINT AUTO_INCREMENT")).await;
        compensate_as_advised(&world, id).await;
    }
}
