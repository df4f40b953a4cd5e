//! Each test applies one kind of schema difference to every applicable table and column. The same
//! sessions must produce the same results before and after.

use itertools::Itertools;
use selection_executor::commands::demo::sample_data;
use selection_executor::commands::session;
use selection_executor::schema::catalog::{ColumnSpec, TableId, ValueEncoding};
use strum::VariantArray;

use super::apply_valid_profile;
use crate::support::{TestContext, TestDatabase, assert_contains};

/// Builds a NEW session with a batch large enough for prepared statements, and a REVISE session.
/// Returns the summary of each after its first build, after adding companies and after removing
/// some.
async fn collect_results(world: &TestContext) -> Vec<String> {
    let mut results = Vec::new();
    for request in
        [sample_data::build_request(2), TestContext::build_request(&[201, 202, 216], true)]
    {
        let id =
            session::create_session(&world.services, &request).await.unwrap().session.session_id;
        for next_scope in [&[201, 202, 203, 217][..], &[202, 217], &[]] {
            let scan = world.run_scan().await;
            let session = session::show_session(&world.services, id).await.unwrap();
            assert!(scan.ok && session.status.to_string() == "READY", "{scan}\n{session}");
            assert_eq!((&session.phase, &session.failure_reason), (&None, &None));
            assert_eq!(session.revise_payment_order_id, request.revise_payment_order_id);
            assert_eq!(session.submit_block_reason, None);
            results.push(format!(
                "{}, {} to {}",
                session.payable.count, session.start_month, session.end_month
            ));
            results.extend(
                session
                    .items
                    .iter()
                    .map(|group| {
                        format!(
                            "{} {:?} {} {}",
                            group.status, group.block_reason, group.included, group.count
                        )
                    })
                    .sorted(),
            );
            results.push(format!("amount {:.2}", session.payable.amount));
            if !next_scope.is_empty() {
                let adjustment = session::AdjustScopeRequest {
                    operator_id: request.operator_id,
                    project_company_id_list: TestContext::build_request(next_scope, false)
                        .project_company_id_list,
                    state_version: session.state_version,
                };
                session::adjust_scope(&world.services, id, &adjustment).await.unwrap();
            }
        }
        assert_eq!(world.run_cli(&format!("diagnose {id}")).await.code, 0);
        world.cancel_session(id).await;
    }
    for (line, expected) in [("doctor", "Usable"), ("session list", ""), ("migrate", "up to date")]
    {
        let output = world.run_cli(line).await;
        assert_eq!(output.code, 0, "{output:?}");
        assert_contains(output.stdout, expected);
    }
    results
}

/// Returns a context without sessions, and the results of `collect_results` on its default tables.
async fn create_baseline() -> (TestContext, Vec<String>) {
    let world = TestContext::with_sample([0, 200, 0]).await;
    let expected = collect_results(&world).await;
    for table in TableId::VARIANTS.iter().filter(|table| table.is_written()) {
        world.execute_sql(format!("DELETE FROM {table}")).await;
    }
    (world, expected)
}

fn list_platform_tables() -> impl Iterator<Item = TableId> {
    TableId::VARIANTS.iter().copied().filter(|table| *table != TableId::Attempts)
}

/// Redefines each column for which `definition`, a SQL expression over
/// `information_schema.columns`, is not NULL.
async fn redefine_columns(world: &TestContext, definition: &str) {
    let changes = world.query_rows(format!(
        "SET group_concat_max_len = 100000;
         SELECT CONCAT('ALTER TABLE ', table_name, ' ', GROUP_CONCAT('MODIFY ', column_name, ' ', {definition}))
         FROM information_schema.columns
         WHERE table_schema = DATABASE() AND table_name <> 'selection_build_attempt' AND {definition} IS NOT NULL
         GROUP BY table_name"
    ));
    world.execute_sql(changes.await.join("; ")).await;
}

#[tokio::test]
async fn compatible_types_and_character_sets_require_no_profile_entry() {
    let (mut world, expected) = create_baseline().await;
    let definition = "CONCAT(CASE
          WHEN column_name LIKE '%json' OR column_name = 'task_data' THEN 'JSON'
          WHEN data_type = 'tinyint' AND column_name <> 'task_status' THEN 'BIT(1)'
          WHEN data_type LIKE '%int' THEN CONCAT(data_type, ' UNSIGNED')
          WHEN data_type = 'decimal' THEN 'DECIMAL(50,30)'
          WHEN data_type = 'datetime' THEN ELT(1 + ordinal_position MOD 2, 'TIMESTAMP', 'DATETIME(6)')
          ELSE CONCAT(column_type, ' CHARACTER SET ', ELT(1 + LENGTH(table_name) MOD 3, 'gbk', 'utf8mb3', 'utf8mb4 BINARY'))
        END,
        IF(is_nullable = 'YES' OR data_type = 'datetime', ' NULL', ' NOT NULL'),
        IF(extra = 'auto_increment', ' AUTO_INCREMENT', ''))";
    redefine_columns(&world, definition).await;
    apply_valid_profile(&mut world, "").await;
    assert_eq!(collect_results(&world).await, expected);
}

#[tokio::test]
async fn zero_and_empty_defaults_instead_of_null_require_no_profile_entry() {
    let (mut world, expected) = create_baseline().await;
    // Only NULL can repeat in a unique key.
    let definition = "IF(is_nullable = 'YES' AND data_type <> 'text' AND table_name REGEXP '^selection_|task$'
          AND column_name NOT IN ('active_scope_key', 'active_revise_key', 'source_order_bill_id'),
        CONCAT(column_type, ' NOT NULL DEFAULT ', QUOTE(CASE
          WHEN data_type LIKE '%char' THEN '' WHEN data_type = 'datetime' THEN '1970-01-01' ELSE '0' END)),
        NULL)";
    redefine_columns(&world, definition).await;
    apply_valid_profile(&mut world, "").await;
    assert_eq!(collect_results(&world).await, expected);
}

#[tokio::test]
async fn every_optional_column_can_be_missing() {
    let (mut world, mut expected) = create_baseline().await;
    let mut profile = String::new();
    for table in list_platform_tables() {
        // `diff_id` is kept, because without it locks exclude different rows.
        let is_optional = |column: &ColumnSpec| {
            column.required_by.is_none() && !column.may_be_missing && column.name != "diff_id"
        };
        let dropped = table
            .list_columns()
            .into_iter()
            .filter(is_optional)
            .map(|column| column.name)
            .collect_vec();
        if !dropped.is_empty() {
            world
                .execute_sql(format!("ALTER TABLE {table} DROP {}", dropped.join(", DROP ")))
                .await;
            profile.extend(
                dropped.iter().map(|column| format!("tables.{table}.columns.{column} = false\n")),
            );
        }
    }
    apply_valid_profile(&mut world, &profile).await;
    // The amount column was dropped, so the totals are 0.
    expected
        .iter_mut()
        .filter(|line| line.starts_with("amount"))
        .for_each(|line| *line = "amount 0.00".into());
    assert_eq!(collect_results(&world).await, expected);
}

#[tokio::test]
async fn every_month_column_can_be_a_date() {
    let (mut world, expected) = create_baseline().await;
    for table in list_platform_tables() {
        for ColumnSpec { name, .. } in
            table.list_columns().iter().filter(|column| column.encoding == ValueEncoding::Month)
        {
            world.execute_sql(format!("ALTER TABLE {table} MODIFY {name} CHAR(10); UPDATE {table} SET {name} = CONCAT({name}, '-01')")).await;
        }
    }
    redefine_columns(
        &world,
        "IF(column_type = 'char(10)', IF(ordinal_position MOD 2, 'DATE', 'DATETIME'), NULL)",
    )
    .await;
    apply_valid_profile(&mut world, "month_format = 'date'").await;
    assert_eq!(collect_results(&world).await, expected);
}

#[tokio::test]
async fn every_table_can_be_in_another_schema_under_a_name_that_needs_quoting() {
    let (mut world, expected) = create_baseline().await;
    let other = TestDatabase::create().await;
    let mut profile = String::new();
    for (table, number) in list_platform_tables().zip(1..) {
        let name = if number == 1 { "order".into() } else { format!("表 {number}-A") };
        world.execute_sql(format!("RENAME TABLE {table} TO {}.`{name}`", other.name)).await;
        profile += &format!("tables.{table}.name = '{}.{name}'\n", other.name);
    }
    apply_valid_profile(&mut world, &profile).await;
    assert_eq!(collect_results(&world).await, expected);
}

#[tokio::test]
async fn every_read_only_table_can_be_a_view_or_a_select() {
    let (mut world, expected) = create_baseline().await;
    let read_only = || list_platform_tables().filter(|table| !table.is_written());
    for table in read_only() {
        world.execute_sql(format!("RENAME TABLE {table} TO source_{table}; CREATE VIEW {table} AS SELECT * FROM source_{table}")).await;
    }
    let select = |table| format!("tables.{table}.select = 'SELECT * FROM source_{table}; '\n");
    for profile in [String::new(), read_only().map(select).collect()] {
        apply_valid_profile(&mut world, &profile).await;
        assert_eq!(collect_results(&world).await, expected);
    }
}
