//! Common differences from the default schema. Without a profile, each one either builds correctly
//! or is rejected with the required profile entry. With that entry it builds correctly.

use selection_executor::commands::session;

use super::{
    CREATE_COMMAND, ITEMS, LEDGER, LOCKS, apply_valid_profile, assert_built_items, assert_rejected,
    build_items, create_three_row_ledger,
};
use crate::support::{TestContext, assert_contains, build_number_table, compute_md5};

#[tokio::test]
async fn a_soft_delete_column_requires_a_where_entry() {
    let mut world = create_three_row_ledger().await;
    for (mark, definition, deleted_value, exists) in [
        ("deleted", "TINYINT NOT NULL DEFAULT 0", "1", "deleted = 0"),
        ("is_deleted", "BIT(1) NOT NULL DEFAULT 0", "1", "is_deleted = 0"),
        ("DEL_FLAG", "CHAR(1) NOT NULL DEFAULT '0'", "'2'", "DEL_FLAG = 0"),
        ("deleted_at", "DATETIME NULL", "NOW()", "deleted_at IS NULL"),
    ] {
        world.execute_sql(format!("ALTER TABLE {LEDGER} ADD {mark} {definition}")).await;
        world.update_row(LEDGER, 2, &format!("{mark} = {deleted_value}")).await;
        world.restart_with_profile("").await;
        let cause = format!("{LEDGER}.{mark} appears to be a soft-delete column");
        let entry = format!("where = {exists:?}");
        assert_rejected(&world, "run", &[&cause, &format!("[tables.{LEDGER}]"), &entry]).await;

        for (entry, rows) in [(&*entry, &["1", "3"][..]), ("where = 'TRUE'", &["1", "2", "3"])] {
            apply_valid_profile(&mut world, &format!("[tables.{LEDGER}]\n{entry}")).await;
            assert_eq!(build_items(&world, "diff_id").await, rows);
        }
        world.execute_sql(format!("ALTER TABLE {LEDGER} DROP {mark}")).await;
    }
}

#[tokio::test]
async fn a_soft_delete_column_is_detected_in_every_table() {
    let world = TestContext::new().await;
    let mut tables = world.query_rows("SHOW TABLES").await;
    tables.retain(|table| table != "selection_build_attempt");
    let mut causes = Vec::new();
    for table in tables {
        world.execute_sql(format!("ALTER TABLE {table} ADD deleted_at DATETIME NULL")).await;
        causes.push(format!("{table}.deleted_at appears to be a soft-delete column"));
    }
    assert_eq!(causes.len(), 16);
    let (for_requests, for_builds): (Vec<_>, Vec<_>) =
        causes.iter().map(String::as_str).partition(|cause| cause.starts_with("md_operator_grant"));
    assert_rejected(&world, "run", &for_builds).await;
    assert_contains(world.run_cli("doctor").await.stdout, for_requests[0]);
}

/// Inserts a lock on row 1, a lock on row 2's station through another row, and a released lock on
/// row 3.
async fn insert_locks(world: &TestContext, month: &str, live: &str, released: &str) {
    world
        .execute_sql(format!(
            "INSERT INTO {LOCKS} (diff_id, station_id, bill_yearmonth, lock_status) VALUES
               (1, 1, '{month}', '{live}'), (99, 2, '{month}', '{live}'), (3, 3, '{month}', '{released}')"
        ))
        .await;
}

async fn assert_locks_are_applied(world: &TestContext) {
    assert_built_items(
        world,
        &[("diff_id", ["2", "3"]), ("hard_block_reason", ["STATION_LOCKED", "NULL"])],
    )
    .await;
}

#[tokio::test]
async fn custom_lock_status_codes_require_a_mapping() {
    for (column, codes, cause, entry) in [
        ("VARCHAR(16)", ["LOCKED", "RELEASED"], r#"lock_status "LOCKED""#, "{ ACTIVE = 'LOCKED' }"),
        (
            "VARCHAR(16)",
            ["active", "free"],
            r#"lock_status "free""#,
            "{ ACTIVE = 'active', RELEASED = 'free' }",
        ),
        ("TINYINT", ["0", "2"], r#"lock_status "0""#, "{ ACTIVE = 0, RELEASED = [1, 2] }"),
    ] {
        let mut world = create_three_row_ledger().await;
        world
            .execute_sql(format!("ALTER TABLE {LOCKS} MODIFY lock_status {column} NOT NULL"))
            .await;
        insert_locks(&world, "2026-01", codes[0], codes[1]).await;
        assert_rejected(&world, "run", &[cause, "[codes] lock_status"]).await;
        apply_valid_profile(&mut world, &format!("codes.lock_status = {entry}")).await;
        assert_locks_are_applied(&world).await;
    }
}

/// Each entry has a column type, the value of January 2026 in that type, and the matching
/// `month_format`.
const MONTH_FORMATS: [(&str, &str, &str); 4] = [
    ("CHAR(7)", "202601", "yyyyMM"),
    ("INT", "202601", "yyyyMM"),
    ("DATE", "2026-01-01", "date"),
    ("DATETIME", "2026-01-01", "date"),
];

#[tokio::test]
async fn a_custom_lock_month_format_requires_month_format() {
    let mut world = create_three_row_ledger().await;
    for (column, january, format) in MONTH_FORMATS {
        world
            .execute_sql(format!(
                "DELETE FROM {LOCKS}; ALTER TABLE {LOCKS} MODIFY bill_yearmonth {column} NOT NULL"
            ))
            .await;
        insert_locks(&world, january, "ACTIVE", "RELEASED").await;
        world.restart_with_profile("").await;
        let heading = format!("[tables.{LOCKS}]");
        let entry = format!("month_format = {format:?}");
        assert_rejected(&world, "run", &[&format!("{LOCKS}.bill_yearmonth"), &heading, &entry])
            .await;
        apply_valid_profile(&mut world, &format!("{heading}\n{entry}")).await;
        assert_locks_are_applied(&world).await;
    }
}

#[tokio::test]
async fn a_custom_ledger_month_format_requires_month_format() {
    let mut world = create_three_row_ledger().await;
    for (column, january, format) in MONTH_FORMATS {
        world
            .execute_sql(format!(
                "ALTER TABLE {LEDGER} MODIFY share_month VARCHAR(19) NOT NULL;
                 UPDATE {LEDGER} SET share_month = IF(id = 3, REPLACE('{january}', '2026', '2025'), '{january}');
                 ALTER TABLE {LEDGER} MODIFY share_month {column} NOT NULL"
            ))
            .await;
        world.restart_with_profile("").await;
        let heading = format!("[tables.{LEDGER}]");
        let entry = format!("month_format = {format:?}");
        assert_rejected(&world, "run", &[&format!("{LEDGER}.share_month"), &heading, &entry]).await;
        apply_valid_profile(&mut world, &format!("{heading}\n{entry}")).await;
        assert_built_items(&world, &[("diff_id", ["1", "2"]), ("bill_yearmonth", ["2026-01"; 2])])
            .await;
    }
}

#[tokio::test]
async fn defaults_of_mapped_columns_do_not_change_the_work_set() {
    let mut world = create_three_row_ledger().await;
    world.insert_order_bill(3, "").await;
    let revised = world.compute_reference_digest(&TestContext::build_request(&[101], true)).await;
    let flags = [
        "payment_cycle_blocked",
        "hard_block_flag",
        "removed_in_revise",
        "retained_unavailable_flag",
    ];
    for (included, default, stored) in
        [("NULL DEFAULT 0", "", "NULL"), ("NOT NULL DEFAULT 0", "DEFAULT 1", "0")]
    {
        let changes =
            flags.map(|flag| format!("MODIFY {flag} TINYINT NOT NULL {default}")).join(", ");
        world
            .execute_sql(format!(
                "DELETE FROM {ITEMS}; ALTER TABLE {ITEMS} MODIFY included_in_revise TINYINT {included}, {changes};
                 ALTER TABLE selection_session MODIFY submit_blocked_flag TINYINT NOT NULL {default},
                   MODIFY state_version BIGINT NOT NULL {default}, MODIFY last_diff_id BIGINT NOT NULL {default};
                 ALTER TABLE fi_async_task MODIFY deleted TINYINT NOT NULL {default},
                   MODIFY task_status TINYINT NOT NULL {default};
                 ALTER TABLE selection_session_project_account MODIFY enabled TINYINT NOT NULL DEFAULT 0"
            ))
            .await;
        apply_valid_profile(&mut world, "").await;
        let id = world.build_session(world.create_new_session(&[101]).await).await;
        let session = session::show_session(&world.services, id).await.unwrap();
        assert_eq!(session.payable.count, 3);
        assert!(!session.submit_blocked);
        assert_eq!(session.state_version, 1);
        world.assert_items(id, &flags.map(|flag| (flag, ["0"; 3]))).await;
        world.assert_items(id, &[("included_in_revise", [stored; 3])]).await;
        world.cancel_session(id).await;
        assert_eq!(
            world.compute_reference_digest(&TestContext::build_request(&[101], true)).await,
            revised
        );
    }
}

#[tokio::test]
async fn an_unknown_cycle_month_rule_or_locator_code_requires_a_mapping() {
    for (change, cause, entry) in [
        (
            "UPDATE md_partner SET payment_cycle = 'Q'",
            r#"payment_cycle "Q""#,
            "payment_cycle.QUARTERLY = ['Q', 'QUARTERLY']",
        ),
        (
            "UPDATE md_partner SET bill_month_rule = '0'",
            r#"bill_month_rule "0""#,
            "bill_month_rule.UNLIMITED = 0",
        ),
        (
            "UPDATE md_station_link SET locator_type = 'A'",
            r#"locator_type "A""#,
            "locator_type.ACCOUNT = 'A'",
        ),
    ] {
        let mut world = create_three_row_ledger().await;
        world.execute_sql(change).await;
        assert_rejected(&world, "run", &[cause, "[codes]"]).await;
        apply_valid_profile(&mut world, &format!("[codes]\n{entry}")).await;
        assert_built_items(
            &world,
            &[
                ("final_item_status", ["PAYABLE"; 3]),
                ("cycle_status", ["CALCULATED"; 3]),
                ("cycle_description", ["QUARTERLY, payable through 2026-12"; 3]),
            ],
        )
        .await;
    }
}

#[tokio::test]
async fn a_custom_scope_hash_or_key_allows_the_first_build_and_is_never_overwritten() {
    let default_hash =
        |companies| format!("'{}'", compute_md5(&format!("1|2026-01|2026-12|{companies}")));
    let sha256 = |companies| format!("SHA2('1|2026-01|2026-12|{companies}', 256)");
    type HashExpression<'a> = &'a dyn Fn(&'static str) -> String;
    for (hash, key, digest, entry) in [
        (
            &sha256 as HashExpression,
            "CONCAT('1:', scope_hash)",
            "scope_hash",
            "{ sha256 = '{partner}|{startMonth}|{endMonth}|{companies}' }",
        ),
        (
            &default_hash,
            "CONCAT('NEW/', scope_hash, '/1')",
            "active_scope_key",
            "'{mode}/{scopeHash}/{operator}'",
        ),
    ] {
        let mut world = create_three_row_ledger().await;
        world
            .execute_sql("ALTER TABLE selection_session MODIFY scope_hash CHAR(64) NOT NULL")
            .await;
        let id = world.create_new_session(&[101, 102]).await;
        world
            .update_session(
                id,
                &format!("scope_hash = {}, active_scope_key = {key}", hash("101,102")),
            )
            .await;
        assert_eq!(world.run_cli("run").await.code, 0);
        world.assert_session(id, &[("status", "READY"), ("inserted_count", "3")]).await;

        let adjust = "session adjust-scope 1 --operator 1 --state-version 1 --wait --companies";
        for line in [CREATE_COMMAND, &format!("{adjust} 101"), &format!("{adjust} 101,103")] {
            assert_rejected(&world, line, &[&format!("set {digest} under [digests]")]).await;
        }
        apply_valid_profile(&mut world, &format!("digests.{digest} = {entry}")).await;
        assert_eq!(
            world.run_cli(&format!("{CREATE_COMMAND} --json")).await.parse_json()["created"],
            false
        );
        assert_contains(world.run_cli(&format!("{adjust} 101,103")).await.stdout, "is READY");
        let has_expected_hash = format!("scope_hash = {}", hash("101,103"));
        let has_expected_key = format!("active_scope_key = {key}");
        world.assert_session(id, &[(&has_expected_hash, "1"), (&has_expected_key, "1")]).await;
    }
}

#[tokio::test]
async fn the_progress_total_is_a_row_count_with_19_digit_ids() {
    let mut world = TestContext::new().await;
    // The row count exceeds the limit up to which a build lists candidate ids, so the total comes
    // from an index count.
    let high = build_number_table(0..150);
    let low = build_number_table(1..=140);
    world
        .execute_sql(format!(
            "INSERT INTO {LEDGER} (id, partner_org_id, project_company_id, share_month, station_id,
               partner_bill_id, payment_status, update_time)
             SELECT 1800000000000000000 + n * 10000000000000, 1, IF(n <= 3, 101, 102), '2026-01', n, n, 20, NOW()
             FROM (SELECT 140 * high.n + low.n AS n FROM {high} high, {low} low) AS ids;
             ALTER TABLE selection_session MODIFY build_total_count INT NOT NULL;
             CREATE TABLE totals (session_id BIGINT, total BIGINT);
             CREATE TRIGGER note AFTER UPDATE ON selection_session FOR EACH ROW
               INSERT INTO totals VALUES (NEW.id, NEW.build_total_count)"
        ))
        .await;
    apply_valid_profile(&mut world, "").await;
    for (companies, rows) in [(&[101][..], "3"), (&[101, 102], "21000")] {
        let id = world.build_session(world.create_new_session(companies).await).await;
        let totals =
            format!("SELECT DISTINCT total FROM totals WHERE session_id = {id} AND total > 0");
        assert_eq!(world.query_rows(totals).await, [rows]);
    }
}
