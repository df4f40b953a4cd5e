//! Unmapped columns and id generation in the tables that the executor inserts into.

use super::{
    CREATE_COMMAND, ITEMS, LEDGER, apply_valid_profile, assert_built_items, assert_rejected,
    build_items, create_three_row_ledger, get_build_failure,
};
use crate::support::assert_contains;

const ACCOUNTS: &str = "selection_session_project_account";
const BILLS: &str = "fi_resident_income_payment_order_bill";
/// Each table that the executor inserts into, with the first command that does so.
const WRITTEN_TABLES: [(&str, &str); 4] = [
    ("selection_session", CREATE_COMMAND),
    ("fi_async_task", CREATE_COMMAND),
    (ITEMS, "run"),
    (ACCOUNTS, "run"),
];

#[tokio::test]
async fn an_unmapped_column_without_a_default_requires_a_fill() {
    for (table, line) in WRITTEN_TABLES {
        let mut world = create_three_row_ledger().await;
        world.execute_sql(format!("ALTER TABLE {table} ADD create_by VARCHAR(16) NOT NULL")).await;
        let cause = format!("{table}.create_by is NOT NULL without a default");
        let heading = format!("[tables.{table}]");
        assert_rejected(&world, line, &[&cause, &heading, "fill.create_by ="]).await;
        world.restart_with_profile(&format!("{heading}\nfill.create_by = false")).await;
        assert_rejected(&world, line, &[&cause, "line 2"]).await;

        apply_valid_profile(
            &mut world,
            &format!("{heading}\nfill.create_by = {{ value = \"it's {{me}}?\" }}"),
        )
        .await;
        assert_eq!(build_items(&world, "diff_id").await.len(), 3);
        assert_eq!(
            world.query_rows(format!("SELECT DISTINCT create_by FROM {table}")).await,
            ["it's {me}?"]
        );
    }
}

#[tokio::test]
async fn a_tenant_column_with_non_default_values_requires_a_fill() {
    let mut world = create_three_row_ledger().await;
    build_items(&world, "diff_id").await;
    for (table, _) in WRITTEN_TABLES {
        world
            .execute_sql(format!("ALTER TABLE {table} ADD tenant_id BIGINT NOT NULL DEFAULT 0"))
            .await;
    }
    apply_valid_profile(&mut world, "").await;
    for (table, line) in WRITTEN_TABLES {
        world.execute_sql(format!("UPDATE {table} SET tenant_id = 7")).await;
        let cause = format!("{table}.tenant_id contains values other than its default");
        assert_rejected(&world, line, &[&cause, "fill.tenant_id ="]).await;
    }

    let entry = |(table, _)| match table {
        "selection_session" => format!("tables.{table}.fill.tenant_id.value = 8\n"),
        _ => format!("tables.{table}.fill.tenant_id.session = 'tenant_id'\n"),
    };
    apply_valid_profile(&mut world, &WRITTEN_TABLES.map(entry).concat()).await;
    build_items(&world, "diff_id").await;
    for (table, _) in WRITTEN_TABLES {
        assert_eq!(
            world.query_rows(format!("SELECT DISTINCT tenant_id FROM {table} ORDER BY 1")).await,
            ["7", "8"]
        );
    }
}

#[tokio::test]
async fn timestamps_generated_columns_and_unused_defaults_require_no_fill() {
    let mut world = create_three_row_ledger().await;
    build_items(&world, "diff_id").await;
    world
        .execute_sql(format!(
            r"ALTER TABLE {ITEMS} ADD touched TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3),
                ADD doubled BIGINT AS (2 * diff_id), ADD tripled BIGINT AS (3 * diff_id) STORED,
                ADD remark TEXT NULL, ADD note VARCHAR(9) NOT NULL DEFAULT 'it''s \\', ADD word VARCHAR(9) DEFAULT 'NULL',
                ADD blank VARCHAR(9) NOT NULL DEFAULT '', ADD rate DECIMAL(5,2) NOT NULL DEFAULT -1.5,
                ADD share FLOAT NOT NULL DEFAULT 0.1, ADD is_new BIT(1) NOT NULL DEFAULT 1,
                ADD since DATETIME NOT NULL DEFAULT '1970-01-01', ADD kind ENUM('甲', '乙') NOT NULL DEFAULT '乙'"
        ))
        .await;
    apply_valid_profile(&mut world, "").await;
    assert_built_items(&world, &[("doubled", ["2", "4", "6"]), ("kind", ["乙"; 3])]).await;

    world.execute_sql(format!("UPDATE {ITEMS} SET remark = 'by hand' WHERE diff_id = 2")).await;
    assert_rejected(
        &world,
        "run",
        &["remark contains values other than", "or false to use its default"],
    )
    .await;
    apply_valid_profile(&mut world, &format!("tables.{ITEMS}.fill.remark = false")).await;
    assert_eq!(build_items(&world, "remark").await, ["NULL"; 3]);
}

#[tokio::test]
async fn an_id_without_auto_increment_requires_an_ids_entry() {
    let mut world = create_three_row_ledger().await;
    for (table, line) in WRITTEN_TABLES {
        world.execute_sql(format!("ALTER TABLE {table} MODIFY id BIGINT NOT NULL")).await;
        assert_rejected(
            &world,
            line,
            &[&format!("{table}.id is not AUTO_INCREMENT"), r#"ids = "snowflake""#],
        )
        .await;
    }
    apply_valid_profile(
        &mut world,
        &WRITTEN_TABLES.map(|(table, _)| format!("tables.{table}.ids = 'snowflake'\n")).concat(),
    )
    .await;
    assert_built_items(
        &world,
        &[
            ("diff_id", ["1", "2", "3"]),
            ("LENGTH(id)", ["19"; 3]),
            ("LENGTH(session_id)", ["19"; 3]),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_duplicate_generated_id_is_retried_and_overwrites_no_row() {
    for (table, _) in WRITTEN_TABLES {
        let mut world = create_three_row_ledger().await;
        build_items(&world, "diff_id").await;
        let first_row = format!("SELECT * FROM {table} WHERE id = 1");
        let before = world.query_row(&first_row).await;
        // A rollback does not release a named lock, so only the first attempt has a duplicate id.
        let lock = &world.name.clone();
        world
            .execute_sql(format!(
                "CREATE TRIGGER clash BEFORE INSERT ON {table} FOR EACH ROW
                 IF IS_FREE_LOCK('{lock}') THEN DO GET_LOCK('{lock}', 0); SET NEW.id = 1; END IF"
            ))
            .await;
        apply_valid_profile(&mut world, &format!("tables.{table}.ids = 'snowflake'")).await;
        assert_eq!(build_items(&world, "diff_id").await, ["1", "2", "3"], "{table}");
        assert_eq!(
            world.query_row(format!("SELECT IS_FREE_LOCK('{lock}')")).await,
            "0",
            "the trigger did not produce a duplicate id"
        );
        assert_eq!(world.query_row(&first_row).await, before);
    }
}

#[tokio::test]
async fn a_finding_that_affects_only_requests_does_not_block_builds() {
    let world = create_three_row_ledger().await;
    let id = world.create_new_session(&[101]).await;
    world.execute_sql("ALTER TABLE selection_session ADD create_by VARCHAR(16) NOT NULL").await;
    assert_rejected(&world, CREATE_COMMAND, &["fill.create_by = { value = ... } or { sql = ... }"])
        .await;
    assert_eq!(world.run_cli("run").await.code, 0);
    world.assert_session(id, &[("status", "READY"), ("inserted_count", "3")]).await;
}

#[tokio::test]
async fn a_copy_into_shorter_text_or_a_smaller_scale_is_rejected() {
    let mut world = create_three_row_ledger().await;
    world
        .execute_sql(format!(
            "ALTER TABLE {LEDGER} ADD farmer VARCHAR(20), MODIFY pre_rent DECIMAL(18,3);
             ALTER TABLE {BILLS} ADD farmer VARCHAR(30), MODIFY paid_amount DECIMAL(18,4);
             ALTER TABLE {ITEMS} ADD farmer VARCHAR(20);
             ALTER TABLE {ACCOUNTS} MODIFY account_no VARCHAR(19);
             UPDATE {LEDGER} SET pre_rent = 1.005"
        ))
        .await;
    let profile = format!(
        "tables.{ITEMS}.fill.farmer.copy = 'farmer'
         tables.{LEDGER}.columns.available_payable_amount.sql = '{{pre_rent}} / 3'"
    );
    world.restart_with_profile(&profile).await;
    let expected_errors = [
        format!(
            "line 1: {ITEMS}.farmer is varchar(20), and would truncate or round {BILLS}.farmer"
        ),
        format!("round {LEDGER}.pre_rent"),
        format!("round {LEDGER}.available_payable_amount"),
        format!("round {BILLS}.paid_amount"),
        "round md_project_account.account_no".into(),
    ];
    assert_rejected(&world, "run", &expected_errors.each_ref().map(String::as_str)).await;

    let converting_profile = format!(
        "tables.{ITEMS}.fill.farmer = false
         tables.{LEDGER}.columns.pre_rent.sql = 'ROUND({{pre_rent}}, 2)'
         tables.{BILLS}.columns.paid_amount.sql = 'ROUND(paid_amount, 2)'
         tables.md_project_account.columns.account_no.sql = 'LEFT(account_no, 19)'"
    );
    apply_valid_profile(&mut world, &converting_profile).await;
    assert_eq!(build_items(&world, "pre_rent").await, ["1.01"; 3]);
}

#[tokio::test]
async fn a_fill_expression_is_updated_with_the_columns_it_references() {
    let mut world = create_three_row_ledger().await;
    world
        .execute_sql(format!(
            "ALTER TABLE selection_session ADD label VARCHAR(40) NOT NULL;
             ALTER TABLE {ACCOUNTS} ADD is_off TINYINT NOT NULL"
        ))
        .await;
    let profile = format!(
        r#"tables.selection_session.fill.label.sql = "CONCAT({{status}}, ' v', {{state_version}})"
           tables.{ACCOUNTS}.fill.is_off.sql = "1 - {{enabled}}""#
    );
    apply_valid_profile(&mut world, &profile).await;
    let id = world.create_new_session(&[101, 102]).await;
    assert_eq!(world.query_session(id, "label").await, "INIT v0");
    world.adjust_scope(world.build_session(id).await, &[101]).await.unwrap();
    assert_eq!(world.query_session(id, "label").await, "READY v2");
    assert_eq!(
        world
            .query_rows(format!("SELECT is_off FROM {ACCOUNTS} ORDER BY project_company_id"))
            .await,
        ["0", "1"]
    );
}

#[tokio::test]
async fn a_row_that_violates_the_profile_where_is_never_committed() {
    for (table, _) in WRITTEN_TABLES {
        let mut world = create_three_row_ledger().await;
        world
            .execute_sql(format!("ALTER TABLE {table} ADD valid TINYINT NOT NULL DEFAULT 0"))
            .await;
        let profile = format!("[tables.{table}]\nwhere = 'valid = 1'\n");
        world.restart_with_profile(&profile).await;
        let output = world.run_cli(&format!("{CREATE_COMMAND} --wait")).await;
        assert_eq!(output.code, 1);
        assert_contains(
            output.stderr,
            &format!("would not satisfy the profile's where under [tables.{table}]"),
        );
        assert_eq!(world.query_number(format!("SELECT COUNT(*) FROM {table}")).await, 0);

        apply_valid_profile(&mut world, &format!("{profile}fill.valid.value = 1")).await;
        assert_contains(
            world.run_cli(&format!("{CREATE_COMMAND} --wait")).await.stdout,
            "is READY",
        );
    }
}

#[tokio::test]
async fn an_out_of_range_value_fails_the_build_but_a_description_is_truncated() {
    let mut world = create_three_row_ledger().await;
    world
        .execute_sql(format!(
            "ALTER TABLE {ITEMS} MODIFY partner_station_id INT UNSIGNED NOT NULL,
               MODIFY pre_rent DECIMAL(6,2), MODIFY cycle_description VARCHAR(9)"
        ))
        .await;
    apply_valid_profile(&mut world, "").await;
    let reset_values = format!("UPDATE {LEDGER} SET partner_station_id = 1, pre_rent = 1");
    for (column, value) in
        [("partner_station_id", "NULL"), ("partner_station_id", "-1"), ("pre_rent", "10000")]
    {
        world.execute_sql(&reset_values).await;
        world.update_row(LEDGER, 2, &format!("{column} = {value}")).await;
        let reason = get_build_failure(&world).await;
        assert_contains(&reason, "ledger row 2 does not fit");
        assert_contains(&reason, column);
    }
    world.execute_sql(&reset_values).await;
    assert_eq!(build_items(&world, "cycle_description").await, ["QUARTERLY"; 3]);

    world.insert_order_bill(7, "partner_station_id = 1").await;
    world.insert_order_bill(8, "partner_station_id = -1").await;
    assert_contains(
        world.run_compensation(world.create_revise_session(&[101]).await).await,
        "order bill 8 does not fit",
    );
}
