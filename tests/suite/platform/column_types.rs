//! Every comparison is exact in the column's own type, or the column is rejected by name.
//! MariaDB compares text with a number exactly, so only MySQL shows most of these faults.

use selection_executor::commands::demo::sample_data;
use selection_executor::commands::session;
use selection_executor::commands::session::{AdjustScopeRequest, CreateSessionRequest};
use selection_executor::domain::ids::{CompanyId, OperatorId, OrderId, PartnerId, SessionId};

use super::{
    ITEMS, LEDGER, LOCKS, apply_valid_profile, assert_rejected, build_items,
    create_three_row_ledger, get_build_failure,
};
use crate::support::{TestContext, assert_contains};

const BILLS: &str = "fi_resident_income_payment_order_bill";
/// Near this value, 256 consecutive integers convert to the same double.
const ID_OFFSET: i64 = 1_874_000_000_000_000_000;
const SNOWFLAKE_PROFILE: &str = r#"[tables]
    fi_async_task.ids = "snowflake"
    selection_session.ids = "snowflake"
    selection_session_item.ids = "snowflake"
    selection_session_project_account.ids = "snowflake""#;

/// Lists each platform table with its BIGINT id columns, as `name:is_nullable`.
async fn list_id_columns(world: &TestContext) -> Vec<(String, Vec<String>)> {
    let rows = world
        .query_rows(
            r"SELECT table_name, GROUP_CONCAT(column_name, ':', is_nullable) FROM information_schema.columns
             WHERE table_schema = DATABASE() AND data_type = 'bigint' AND table_name <> 'selection_build_attempt'
               AND (column_name = 'id' OR column_name LIKE '%\_id') GROUP BY table_name",
        )
        .await;
    let parse_row = |row: &String| {
        let (table, columns) = row.split_once(' ').unwrap();
        (table.to_owned(), columns.split(',').map(String::from).collect())
    };
    rows.iter().map(parse_row).collect()
}

/// Loads the sample with consecutive 19-digit ids. With `uses_text`, all id columns that no cursor
/// orders by become VARCHAR.
async fn create_context_with_long_ids(uses_text: bool) -> TestContext {
    let mut world = TestContext::with_sample([60, 30, 0]).await;
    for (table, columns) in list_id_columns(&world).await {
        let columns = columns.iter().map(|column| column.split_once(':').unwrap());
        let shifts: Vec<_> =
            columns.clone().map(|(name, _)| format!("{name} = {name} + {ID_OFFSET}")).collect();
        world.execute_sql(format!("UPDATE {table} SET {}", shifts.join(", "))).await;
        let is_ordered =
            |name| matches!((table.as_str(), name), (LEDGER | BILLS, "id") | (ITEMS, "diff_id"));
        let changes: Vec<_> = columns
            .filter(|(name, _)| uses_text && !is_ordered(name))
            .map(|(name, is_nullable)| {
                format!(
                    "MODIFY {name} VARCHAR(20) {}",
                    if is_nullable == "YES" { "NULL" } else { "NOT NULL" }
                )
            })
            .collect();
        if !changes.is_empty() {
            world.execute_sql(format!("ALTER TABLE {table} {}", changes.join(", "))).await;
        }
    }
    let quote = if uses_text { "\"" } else { "" };
    let scope: Vec<_> =
        (101..=115).map(|company| format!("{quote}{}{quote}", ID_OFFSET + company)).collect();
    world
        .execute_sql(format!(
            "UPDATE fi_resident_income_payment_order SET project_company_scope_json = '[{}]'",
            scope.join(",")
        ))
        .await;
    world.restart_with_profile(SNOWFLAKE_PROFILE).await;
    world
}

fn build_request(companies: &[i64], is_revise: bool) -> CreateSessionRequest {
    CreateSessionRequest {
        operator_id: OperatorId(ID_OFFSET + 1),
        partner_org_id: PartnerId(ID_OFFSET + 1),
        project_company_id_list: companies
            .iter()
            .map(|company| CompanyId(ID_OFFSET + company))
            .collect(),
        revise_payment_order_id: is_revise.then_some(OrderId(ID_OFFSET + 1)),
        ..sample_data::build_request(1)
    }
}

async fn build_session(world: &TestContext, request: &CreateSessionRequest) -> SessionId {
    let id = session::create_session(&world.services, request).await.unwrap().session.session_id;
    let summary = world.run_scan().await;
    assert_eq!(summary.success, 1, "{summary}");
    id
}

async fn list_items(world: &TestContext, id: SessionId) -> Vec<String> {
    world
        .query_rows(format!(
            "SELECT diff_id, project_company_id, station_id, source_order_bill_id, final_item_status,
               hard_block_reason, current_payment_amount FROM {ITEMS} WHERE session_id = '{id}' ORDER BY diff_id"
        ))
        .await
}

#[tokio::test]
async fn text_ids_give_the_same_items_as_bigint_ids() {
    let mut work_sets = Vec::new();
    for uses_text in [false, true] {
        let world = create_context_with_long_ids(uses_text).await;
        let one_company = build_session(&world, &build_request(&[103], false)).await;
        let revision = build_session(&world, &build_request(&[101, 102, 117], true)).await;
        let mut items =
            vec![list_items(&world, one_company).await, list_items(&world, revision).await];

        let adjustment = AdjustScopeRequest {
            operator_id: OperatorId(ID_OFFSET + 1),
            project_company_id_list: build_request(&[102, 104, 105], true).project_company_id_list,
            state_version: 1,
        };
        session::adjust_scope(&world.services, revision, &adjustment).await.unwrap();
        assert_eq!(world.run_scan().await.success, 1);
        items.push(list_items(&world, revision).await);
        let shown = session::show_session(&world.services, one_company).await.unwrap();
        assert_eq!(shown.by_company[0].totals.all.count, items[0].len() as i64);
        assert!(items.iter().all(|items| !items.is_empty()));
        work_sets.push(items);
    }
    assert_eq!(work_sets[0], work_sets[1]);
}

#[tokio::test]
async fn a_text_company_id_does_not_match_adjacent_ids() {
    let mut world = create_three_row_ledger().await;
    world
        .execute_sql(format!(
            "ALTER TABLE {LEDGER} MODIFY project_company_id VARCHAR(20);
             UPDATE {LEDGER} SET project_company_id = {ID_OFFSET} + id;
             INSERT INTO md_operator_grant VALUES (1, 1, {ID_OFFSET} + 2)"
        ))
        .await;
    apply_valid_profile(&mut world, "").await;
    let request = CreateSessionRequest {
        project_company_id_list: vec![CompanyId(ID_OFFSET + 2)],
        ..sample_data::build_request(1)
    };
    let id = world.build_session(world.create_session(&request).await).await;
    assert_eq!(world.query_items(id, "diff_id").await, ["2"]);
}

#[tokio::test]
async fn a_grant_with_a_text_operator_id_does_not_match_adjacent_ids() {
    let world = create_context_with_long_ids(true).await;
    let request = CreateSessionRequest {
        operator_id: OperatorId(ID_OFFSET + 2),
        ..build_request(&[101], false)
    };
    assert_contains(
        session::create_session(&world.services, &request).await.unwrap_err(),
        "has no grant",
    );
}

#[tokio::test]
async fn a_text_ledger_id_is_rejected_by_name_and_builds_once_converted() {
    let mut world = create_three_row_ledger().await;
    world.insert_ledger_row(10, "").await;
    world
        .execute_sql(format!(
            "ALTER TABLE {LEDGER} MODIFY id VARCHAR(20) NOT NULL;
             INSERT INTO {LOCKS} (diff_id, station_id, bill_yearmonth, lock_status) VALUES (2, 2, '2026-01', 'ACTIVE')"
        ))
        .await;
    let entry = r#"columns.id = { sql = "CAST(id AS SIGNED)" }"#;
    assert_rejected(&world, "run", &[&format!("{LEDGER}.id is varchar(20)"), entry]).await;
    apply_valid_profile(&mut world, &format!("[tables.{LEDGER}]\n{entry}")).await;
    assert_eq!(build_items(&world, "diff_id").await, ["1", "3", "10"]);
}

#[tokio::test]
async fn an_inexact_column_type_is_rejected_by_name() {
    for (table, column, column_type) in [
        (LEDGER, "current_payment_amount", "float"),
        (ITEMS, "current_payment_amount", "double"),
        (BILLS, "pre_rent", "varchar(20)"),
        (LOCKS, "station_id", "double"),
        (ITEMS, "diff_id", "varchar(20)"),
        ("md_composite_cycle_rule", "priority", "varchar(4)"),
        ("selection_session", "build_lease_expire_time", "bigint"),
    ] {
        let world = create_three_row_ledger().await;
        world.execute_sql(format!("ALTER TABLE {table} MODIFY {column} {column_type}")).await;
        assert_rejected(&world, "run", &[&format!("{table}.{column} is {column_type}")]).await;
    }
}

#[tokio::test]
async fn enum_columns_are_compared_and_written_by_label() {
    let mut world = create_three_row_ledger().await;
    world.update_row(LEDGER, 2, "payment_status = 30").await;
    world.insert_order_bill(4, "split_type = 20, payment_status = 60").await;
    world
        .execute_sql(format!(
            "ALTER TABLE {LEDGER} MODIFY payment_status VARCHAR(2);
             ALTER TABLE {LEDGER} MODIFY payment_status ENUM('10', '20', '30', '60', '70');
             ALTER TABLE {BILLS} MODIFY split_type VARCHAR(2), MODIFY payment_status VARCHAR(2);
             ALTER TABLE {BILLS} MODIFY split_type ENUM('10', '20'), MODIFY payment_status ENUM('20', '60');
             ALTER TABLE {ITEMS} MODIFY final_split_type ENUM('20', '10'), MODIFY removed_in_revise ENUM('0', '1');
             ALTER TABLE fi_async_task MODIFY task_status ENUM('4', '3', '2', '1', '0');
             ALTER TABLE selection_session_project_account MODIFY enabled ENUM('0', '1')"
        ))
        .await;
    apply_valid_profile(&mut world, "").await;
    let id = world.build_session(world.create_revise_session(&[101]).await).await;
    world
        .assert_items(
            id,
            &[
                ("diff_id", ["1", "3", "4"]),
                ("payment_status", ["20", "20", "60"]),
                ("initial_split_type", ["10", "10", "20"]),
                ("final_split_type", ["10", "10", "20"]),
                ("removed_in_revise", ["0"; 3]),
            ],
        )
        .await;
    assert_eq!(world.query_task(id, "task_status").await, "2");
    assert_eq!(session::show_session(&world.services, id).await.unwrap().total, 3);
    assert_eq!(world.query_row("SELECT enabled FROM selection_session_project_account").await, "1");
}

#[tokio::test]
async fn a_float_fill_is_copied_with_all_its_digits() {
    let mut world = create_three_row_ledger().await;
    world
        .execute_sql(format!(
            "ALTER TABLE {LEDGER} ADD capacity FLOAT; ALTER TABLE {BILLS} ADD capacity FLOAT;
             ALTER TABLE {ITEMS} ADD capacity DECIMAL(20, 10);
             UPDATE {LEDGER} SET capacity = ELT(id, 12345.67, 5.1, NULL)"
        ))
        .await;
    apply_valid_profile(&mut world, &format!("tables.{ITEMS}.fill.capacity.copy = 'capacity'"))
        .await;
    assert_eq!(build_items(&world, "capacity").await, ["12345.6700000000", "5.1000000000", "NULL"]);
}

#[tokio::test]
async fn padded_text_ids_are_rejected_and_match_once_converted() {
    let mut world = create_three_row_ledger().await;
    world.execute_sql(format!("ALTER TABLE {LEDGER} MODIFY project_company_id VARCHAR(8); UPDATE {LEDGER} SET project_company_id = '00101'")).await;
    let entry = r#"columns.project_company_id = { sql = "CAST({project_company_id} AS SIGNED)" }"#;
    assert_rejected(&world, "run", &[r#""00101""#, entry]).await;
    apply_valid_profile(&mut world, &format!("[tables.{LEDGER}]\n{entry}")).await;
    assert_eq!(build_items(&world, "diff_id").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn a_row_of_another_company_fails_the_build_even_if_the_server_selects_it() {
    let mut world = create_three_row_ledger().await;
    world.update_row(LEDGER, 2, "project_company_id = 102").await;
    // The unbalanced parentheses make the statement's OR bypass the company predicate.
    world.restart_with_profile(&format!("tables.{LEDGER}.where = 'TRUE) OR (id = 2'")).await;
    assert_contains(get_build_failure(&world).await, "ledger row 2 of partner 1 and company 102");
}

#[tokio::test]
async fn a_text_item_id_requires_snowflake_ids_and_sufficient_length() {
    let mut world = create_three_row_ledger().await;
    world.execute_sql(format!("ALTER TABLE {ITEMS} MODIFY id VARCHAR(32) NOT NULL")).await;
    assert_rejected(&world, "run", &[r#"ids = "snowflake""#]).await;
    apply_valid_profile(&mut world, &format!("tables.{ITEMS}.ids = 'snowflake'")).await;
    assert_eq!(build_items(&world, "LENGTH(id)").await, ["19"; 3]);

    world
        .execute_sql(format!(
            "DELETE FROM {ITEMS}; ALTER TABLE {ITEMS} MODIFY id VARCHAR(10) NOT NULL"
        ))
        .await;
    assert_rejected(&world, "run", &["too small for a snowflake id"]).await;
}
