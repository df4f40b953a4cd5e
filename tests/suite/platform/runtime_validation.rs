//! Invalid data that start-up validation cannot detect fails the build that reads it, and never
//! makes a locked row payable.

use super::{
    LEDGER, LOCKS, apply_valid_profile, assert_rejected, build_items, create_three_row_ledger,
    get_build_failure,
};
use crate::support::{TestContext, assert_contains};

async fn replace_locks(world: &TestContext, values: &str) {
    world
        .execute_sql(format!(
            "DELETE FROM {LOCKS};
             INSERT INTO {LOCKS} (diff_id, station_id, bill_yearmonth, lock_status) VALUES ({values})"
        ))
        .await;
}

#[tokio::test]
async fn a_lock_with_an_unknown_status_or_unreadable_month_is_never_treated_as_released() {
    let mut world = create_three_row_ledger().await;
    let nullable =
        "MODIFY diff_id BIGINT, MODIFY bill_yearmonth CHAR(7), MODIFY lock_status VARCHAR(16)";
    world.execute_sql(format!("ALTER TABLE {LOCKS} {nullable}")).await;
    apply_valid_profile(&mut world, "").await;
    for (lock, value) in [
        ("2, 2, '2026-01', 'FROZEN'", r#"lock_status "FROZEN""#),
        ("2, 2, '2026-01', NULL", r#"lock_status "NULL""#),
        ("99, 2, '2026-01', 'FROZEN'", r#"lock_status "FROZEN""#),
        ("99, 2, '202601', 'ACTIVE'", r#"unreadable month: "202601""#),
        ("99, 2, '2026-1', 'RESERVED'", r#"unreadable month: "2026-1""#),
        ("NULL, 2, NULL, 'ACTIVE'", r#"unreadable month: "NULL""#),
    ] {
        replace_locks(&world, lock).await;
        let reason = get_build_failure(&world).await;
        assert_contains(&reason, "ledger row 2");
        assert_contains(&reason, value);
    }
    for (lock, expected) in [
        ("99, 2, 'never', 'RELEASED'", "NULL"),
        ("99, 77, 'never', 'FROZEN'", "NULL"),
        ("NULL, 2, '2026-01', 'ACTIVE'", "STATION_LOCKED"),
    ] {
        replace_locks(&world, lock).await;
        assert_eq!(
            build_items(&world, "hard_block_reason").await,
            ["NULL", expected, "NULL"],
            "{lock}"
        );
    }
}

#[tokio::test]
async fn a_lock_table_without_ledger_ids_locks_by_platform_station_and_month() {
    let mut world = create_three_row_ledger().await;
    world.update_row(LEDGER, 1, "station_id = 901").await;
    world
        .execute_sql(format!(
            "ALTER TABLE {LOCKS} DROP KEY idx_lock_diff, DROP diff_id;
             INSERT INTO {LOCKS} (station_id, bill_yearmonth, lock_status) VALUES
               (1, '2026-01', 'RESERVED'), (2, '2026-02', 'ACTIVE'), (3, '2026-01', 'RELEASED')"
        ))
        .await;
    assert_rejected(
        &world,
        "run",
        &[&format!("column {LOCKS}.diff_id is missing"), "or false if it does not exist"],
    )
    .await;
    apply_valid_profile(&mut world, &format!("tables.{LOCKS}.columns.diff_id = false")).await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    world.assert_items(id, &[("diff_id", ["2", "3"]), ("final_item_status", ["PAYABLE"; 2])]).await;
    world.assert_session(id, &[("processed_count", "2"), ("build_total_count", "2")]).await;
    assert_eq!(world.run_cli("diagnose 1").await.code, 0);
}

#[tokio::test]
async fn a_ledger_row_with_an_unreadable_month_fails_the_build() {
    let mut world = create_three_row_ledger().await;
    world.execute_sql(format!("ALTER TABLE {LEDGER} MODIFY share_month VARCHAR(10)")).await;
    apply_valid_profile(&mut world, "").await;
    // In the server's collation, these values sort before, within and after the session's month
    // range.
    for month in ["NULL", "''", "'01/2026'", "'2026-01-15'", "'2026-13'", "'202601'", "'2026年1月'"]
    {
        world.update_row(LEDGER, 2, &format!("share_month = {month}")).await;
        let reason = get_build_failure(&world).await;
        assert_contains(&reason, "ledger row 2 is unreadable");
        assert_contains(&reason, &format!("{:?}", month.trim_matches('\'')));
    }
    world.update_row(LEDGER, 2, "project_company_id = 102").await;
    assert_eq!(build_items(&world, "diff_id").await, ["1", "3"]);
}

#[tokio::test]
async fn an_unknown_master_data_code_added_after_startup_fails_the_build() {
    for (change, cause) in [
        (
            "UPDATE md_partner SET payment_cycle = 'WEEKLY'",
            r#"partner 1: unmapped payment_cycle "WEEKLY""#,
        ),
        (
            "UPDATE md_partner SET payment_cycle = 'COMPOSITE';
             INSERT INTO md_composite_cycle_rule VALUES (1, 1, NULL, NULL, NULL, 'WEEKLY')",
            r#"partner 1: unmapped payment_cycle "WEEKLY""#,
        ),
        (
            "UPDATE md_station_link SET locator_type = 'METER' WHERE station_id = 2",
            r#"locator_type "METER""#,
        ),
    ] {
        let world = create_three_row_ledger().await;
        world.execute_sql(change).await;
        assert_contains(get_build_failure(&world).await, cause);
    }
}

#[tokio::test]
async fn doctor_fails_if_master_data_has_no_station_links() {
    let mut world = create_three_row_ledger().await;
    assert_eq!(world.run_cli("doctor").await.code, 0);
    world.restart_with_profile("tables.md_station_link.where = 'station_id > 3'").await;
    let output = world.run_cli("doctor").await;
    assert_eq!(output.code, 1, "{output:?}");
    assert_contains(output.stdout, "no station link");
}
