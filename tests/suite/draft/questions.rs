//! Where names or rows are ambiguous, the draft asks for the table, the column or the filter.

use super::create_world_with_history;
use super::output::DraftOutput;
use crate::support::{TestContext, assert_contains};

#[tokio::test]
async fn a_rule_table_with_some_station_columns_is_not_the_station_table() {
    let world = TestContext::new().await;
    world
        .execute_sql(
            "DROP TABLE md_station;
             CREATE TABLE cycle_composite_rule (id BIGINT PRIMARY KEY, config_id BIGINT,
               record_type TINYINT COMMENT '备案方式，空为不限', rent_pay_method TINYINT)",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    assert_eq!(draft.list_questions(), ["tables.md_station.name"], "{}", draft.text);
    assert_eq!(draft.entries.len(), 1, "{}", draft.text);
}

#[tokio::test]
async fn words_with_a_common_prefix_are_not_synonyms() {
    let world = TestContext::new().await;
    world
        .execute_sql(
            "ALTER TABLE selection_session CHANGE operator_id operation_id BIGINT NOT NULL;
             ALTER TABLE selection_session_item CHANGE revise_origin revision_origin VARCHAR(32)",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    assert_contains(
        draft.get_candidates("tables.selection_session.columns.operator_id"),
        "operation_id",
    );
    assert_eq!(draft.get_value("tables.selection_session_item.columns.revise_origin"), r#""?""#);
}

#[tokio::test]
async fn a_table_whose_name_differs_in_case_gets_a_name_entry() {
    let world = TestContext::new().await;
    world.execute_sql("RENAME TABLE fi_async_task TO FI_ASYNC_TASK").await;
    let draft = DraftOutput::run(&world.url).await;
    assert_eq!(draft.get_value("tables.fi_async_task.name"), r#""FI_ASYNC_TASK""#);
}

#[tokio::test]
async fn the_locks_update_time_is_stated_by_name_or_else_asked() {
    const KEY: &str = "tables.fi_resident_income_payment_lock.columns.update_time";
    let world = TestContext::new().await;
    world.execute_sql("ALTER TABLE fi_resident_income_payment_lock ADD lock_time DATETIME").await;
    assert_contains(
        DraftOutput::run(&world.url).await.get_candidates(KEY),
        r#""lock_time"  or  false"#,
    );

    world
        .execute_sql("ALTER TABLE fi_resident_income_payment_lock ADD gmt_modified DATETIME")
        .await;
    assert_eq!(DraftOutput::run(&world.url).await.get_value(KEY), r#""gmt_modified""#);
}

#[tokio::test]
async fn a_column_with_the_logical_name_is_asked_if_another_is_as_plausible() {
    let world = create_world_with_history().await;
    world
        .execute_sql(
            "ALTER TABLE fi_monthly_income_difference ADD net DECIMAL(18,2);
             UPDATE fi_monthly_income_difference SET net = current_payment_amount, current_payment_amount = net + 1;
             ALTER TABLE fi_resident_income_payment_lock ADD platform_station_id BIGINT;
             ALTER TABLE selection_session_item ADD hard_block_code VARCHAR(64);
             UPDATE selection_session_item SET hard_block_code = hard_block_reason, hard_block_reason = 'free text'",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    for (key, candidates) in [
        (
            "fi_monthly_income_difference.columns.current_payment_amount",
            r#""net"  or  "current_payment_amount""#,
        ),
        (
            "fi_resident_income_payment_lock.columns.station_id",
            r#""station_id"  or  "platform_station_id""#,
        ),
        (
            "selection_session_item.columns.hard_block_reason",
            r#""hard_block_code"  or  "hard_block_reason""#,
        ),
    ] {
        assert_contains(draft.get_candidates(&format!("tables.{key}")), candidates);
    }
}

#[tokio::test]
async fn a_flag_that_work_sets_never_have_and_an_ambiguous_mark_are_asked() {
    let world = create_world_with_history().await;
    world
        .execute_sql(
            "ALTER TABLE fi_monthly_income_difference ADD frozen TINYINT NOT NULL DEFAULT 0;
             UPDATE fi_monthly_income_difference SET frozen = id NOT IN (SELECT diff_id FROM selection_session_item);
             ALTER TABLE fi_resident_income_payment_lock ADD deleted TINYINT DEFAULT 0;
             UPDATE fi_resident_income_payment_lock SET deleted = NULL WHERE id = 1;
             ALTER TABLE md_partner ADD dataFlag TINYINT NOT NULL DEFAULT 1 COMMENT '1:有效 -1:删除';
             ALTER TABLE md_station ADD del_flag TINYINT NOT NULL DEFAULT 1",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    for (table, candidates) in [
        ("fi_monthly_income_difference", r#""frozen = 0""#),
        ("fi_resident_income_payment_lock", "deleted = 0 OR deleted IS NULL"),
        ("md_partner", r#""dataFlag = 1"  or  "TRUE""#),
    ] {
        assert_contains(draft.get_candidates(&format!("tables.{table}.where")), candidates);
    }
    assert_eq!(draft.get_value("tables.md_station.where"), r#""del_flag = 1""#);
}

#[tokio::test]
async fn a_backup_table_is_ignored_but_a_second_match_or_another_key_is_asked() {
    const LOCK_TABLE: &str = "tables.fi_resident_income_payment_lock.name";
    let world = TestContext::with_sample([10, 0, 0]).await;
    world
        .execute_sql(
            "RENAME TABLE fi_resident_income_payment_lock TO pay_lock, md_latest_bill TO small_bill;
             CREATE TABLE pay_lock_bak_0105 LIKE pay_lock;
             ALTER TABLE small_bill DROP PRIMARY KEY, ADD PRIMARY KEY (small_account_id, station_id, bill_yearmonth)",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    assert_eq!(draft.get_value(LOCK_TABLE), r#""pay_lock""#);
    assert_contains(draft.get_candidates("tables.md_latest_bill.name"), r#""small_bill""#);

    world.execute_sql("CREATE TABLE refund_lock LIKE pay_lock").await;
    let options = ["--master-data-url", "http://127.0.0.1/unused"];
    let draft = DraftOutput::run_with_options(&world.url, &options).await;
    assert_contains(draft.get_candidates(LOCK_TABLE), r#""refund_lock""#);
    assert!(!draft.text.contains("md_latest_bill"), "{}", draft.text);
}

#[tokio::test]
async fn special_characters_in_names_and_comments_stay_text() {
    let world = create_world_with_history().await;
    world
        .execute_sql(
            r#"ALTER TABLE selection_session_item ADD `备注 "x".y` DECIMAL(9,2),
                 CHANGE cycle_description `it's` VARCHAR(255) COMMENT 'a\n[tables.md_station]\nname = "b"';
               ALTER TABLE selection_session_item ADD twin VARCHAR(255);
               UPDATE selection_session_item SET twin = `it's`"#,
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    let key = "tables.selection_session_item.columns.cycle_description";
    assert_contains(draft.get_candidates(key), r#""it's""#);
    assert_eq!(draft.get_value(r#"tables.selection_session_item.fill.备注 "x".y"#), "false");
    assert!(draft.entries.keys().all(|key| !key.contains("md_station")), "{}", draft.text);
}
