//! `fill` entries in a draft, and the stored values that it must not print.

use super::create_world_with_history;
use super::output::{DraftOutput, parse_entries};
use crate::support::{TestContext, assert_contains};

#[tokio::test]
async fn no_stored_value_of_an_unmapped_column_is_printed_whatever_its_name() {
    let world = create_world_with_history().await;
    world
        .execute_sql(
            "ALTER TABLE selection_session ADD create_by VARCHAR(32);
             ALTER TABLE fi_async_task ADD update_by VARCHAR(32);
             ALTER TABLE selection_session_item ADD a VARCHAR(32), ADD b BIGINT, ADD staff INT;
             UPDATE selection_session SET create_by = '张三', submit_block_reason = '账号6222020200112233已停用';
             UPDATE fi_async_task SET update_by = 'wangwu';
             UPDATE selection_session_item SET a = 'lisi', b = 6222020200112233, staff = 480913;
             UPDATE selection_session_item SET hard_block_reason = '农户赵六无账户' WHERE hard_block_flag;
             UPDATE selection_session SET active_revise_key = CONCAT('sunqi:', target_payment_order_id)",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    for value in ["张三", "wangwu", "lisi", "6222020200112233", "480913", "赵六", "sunqi"] {
        assert!(!draft.text.contains(value), "{value} in:\n{}", draft.text);
    }
    assert_contains(
        draft.get_candidates("tables.selection_session.fill.create_by"),
        r#"{ value = "..." }"#,
    );
    assert_contains(&draft.text, "as free text");
}

#[tokio::test]
async fn the_commented_export_lists_fill_columns_and_allows_printing_their_constants() {
    let world = create_world_with_history().await;
    world
        .execute_sql(
            "ALTER TABLE selection_session_item ADD channel VARCHAR(32);
             UPDATE selection_session_item SET channel = 'WEB'",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    assert!(!draft.text.contains("WEB"), "{}", draft.text);
    assert!(!draft.entries.contains_key("export.columns"), "{}", draft.text);

    let lines = draft.text.lines().skip_while(|line| *line != "# [export]");
    let export: Vec<_> = lines.map_while(|line| line.strip_prefix("# ")).collect();
    let export = export.join("\n");
    assert_contains(&parse_entries(&export)["export.columns"], r#"{ column = "channel" }"#);
    let draft = DraftOutput::run_with_answers(&world.url, &export).await;
    let candidates = draft.get_candidates("tables.selection_session_item.fill.channel");
    assert_contains(candidates, r#"{ value = "WEB" }"#);
}

#[tokio::test]
async fn a_copy_is_found_although_ledger_rows_have_changed_and_an_inexact_copy_is_asked() {
    let world = create_world_with_history().await;
    world
        .execute_sql(
            "ALTER TABLE fi_monthly_income_difference ADD town VARCHAR(20);
             ALTER TABLE fi_resident_income_payment_order_bill ADD town VARCHAR(20);
             ALTER TABLE selection_session_item ADD place VARCHAR(20), ADD postal VARCHAR(20);
             UPDATE fi_monthly_income_difference SET town = CONCAT('t', id);
             UPDATE fi_resident_income_payment_order_bill SET town = CONCAT('t', diff_id);
             UPDATE selection_session_item SET place = CONCAT('t', diff_id), postal = IF(id MOD 25, place, 'other');
             UPDATE fi_monthly_income_difference SET town = 'moved', paid_amount = 5,
               financial_version = financial_version + 1 WHERE id MOD 3 = 0",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    assert_eq!(draft.get_value("tables.selection_session_item.fill.place"), r#"{ copy = "town" }"#);
    assert_contains(
        draft.get_candidates("tables.selection_session_item.fill.postal"),
        r#"ledger = "town""#,
    );
    assert_eq!(draft.entries.len(), 2, "{}", draft.text);
}

#[tokio::test]
async fn a_task_time_that_equals_a_session_time_is_not_taken_for_its_copy() {
    let world = create_world_with_history().await;
    world
        .execute_sql(
            "ALTER TABLE fi_async_task ADD finish_time DATETIME;
             UPDATE selection_session SET build_heartbeat_time = '2026-01-01' + INTERVAL id HOUR;
             UPDATE fi_async_task t JOIN selection_session s ON t.business_key = CONCAT('SESSION_BUILD:', s.id)
               SET t.finish_time = s.build_heartbeat_time",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    assert_eq!(
        draft.get_candidates("tables.fi_async_task.fill.finish_time"),
        r#"{ sql = "NOW()" }  or  { sql = "..." }  or  false"#
    );
}

#[tokio::test]
async fn an_optimistic_lock_is_a_counter_and_a_generated_column_needs_no_fill() {
    let world = TestContext::new().await;
    world
        .execute_sql(
            "ALTER TABLE selection_session ADD rev INT NOT NULL DEFAULT 0 COMMENT '乐观锁版本号';
             ALTER TABLE fi_async_task ADD version INT NOT NULL DEFAULT 0;
             ALTER TABLE selection_session_item ADD doubled DECIMAL(20,2) AS (paid_amount * 2)",
        )
        .await;
    let draft = DraftOutput::run(&world.url).await;
    assert_eq!(draft.get_value("tables.selection_session.fill.rev"), "{ counter = true }");
    assert!(
        draft.get_candidates("tables.fi_async_task.fill.version").starts_with("{ counter = true }")
    );
    assert_eq!(draft.entries.len(), 2, "{}", draft.text);
}
