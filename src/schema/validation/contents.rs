//! Validates the profile's SQL for one table on the server, and a sample of the table's newest
//! rows. An invalid value outside the sample fails the build that reads it.

use anyhow::Result;
use itertools::Itertools;
use strum::VariantArray;

use super::inserts::{format_fill_options, get_insert_severity};
use crate::db::{Connection, DbError, NULL, QueryExecutor, Sql, ToSql};
use crate::domain::identity::TASK_TYPE;
use crate::domain::month::MonthFormat;
use crate::domain::task::TaskStatus;
use crate::schema::catalog::{ColumnSpec, TableId, ValueEncoding, ValueType};
use crate::schema::mapping::record_if_rejected;
use crate::schema::profile::Fill;
use crate::schema::{Column, ColumnDefault, Finding, MappedTable, Severity, sql, statement};

const SAMPLE_ROWS: usize = 200;

pub(super) async fn check_contents(
    connection: &mut Connection,
    table: &MappedTable,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    if !check_profile_sql(connection, table, findings).await? {
        return Ok(());
    }
    let interpreted = table
        .list_mapped_columns()
        .filter(|(spec, column)| is_interpreted(spec, column))
        .collect_vec();
    let defaulted = table
        .list_unmapped_columns()
        .filter_map(|column| build_non_default_predicate(table, column))
        .collect_vec();
    let values = interpreted.iter().map(|(_, column)| column.sql.clone());
    let select = values.chain(defaulted.iter().map(|(_, differs)| differs.clone())).collect_vec();
    if select.is_empty() {
        return Ok(());
    }
    let rows = match read_sample(connection, table, &select).await {
        Err(error) if DbError::is_access_denied(&error) => {
            let description = format!("this account has no SELECT privilege on {}", table.name);
            findings.push(Finding::new(
                Severity::BlocksReading,
                description,
                "grant SELECT on that table",
            ));
            return Ok(());
        }
        rows => rows?,
    };
    let mut columns = (0..select.len())
        .map(|index| rows.iter().filter_map(|row| row[index].as_deref()).collect_vec());
    for ((spec, column), values) in interpreted.into_iter().zip(columns.by_ref()) {
        let subject = format!("{}.{}", table.name, column.name);
        match spec.encoding {
            ValueEncoding::Code(set) if table.profile.codes.is_scripted(set) => {}
            ValueEncoding::Code(set) => {
                // If no sampled row is usable, the profile is wrong and every task would fail.
                let is_unmapped =
                    |value: &&str| table.profile.codes.decode_code(set, value).is_none();
                let has_usable_row = values.len() < rows.len() || !values.iter().all(is_unmapped);
                let is_per_partner = table.id == TableId::CycleRules
                    || (table.id.is_master_data() && has_usable_row);
                let severity = if is_per_partner {
                    Severity::BlocksPartnerBuilds
                } else {
                    Severity::BlocksReading
                };
                let unmapped_errors = values
                    .iter()
                    .unique()
                    .filter_map(|value| table.profile.codes.require_name(set, value).err());
                findings.extend(unmapped_errors.take(10).map(|error| {
                    let description =
                        format!("{subject} contains the unmapped {set} {:?}", error.code);
                    Finding::new(severity, description, error.format_remedy())
                }));
            }
            ValueEncoding::Month => findings.extend(check_month_format(table, &subject, &values)),
            ValueEncoding::Plain => findings.extend(find_padded_id(table, spec, &subject, &values)),
        }
    }
    for ((column, _), _) in
        defaulted.iter().zip(columns).filter(|(_, differs)| differs.contains(&"1"))
    {
        let description = format!(
            "{}.{} contains values other than its default, and is unmapped",
            table.name, column.name
        );
        let entry = format!("{}; or false to use its default", format_fill_options(table, column));
        findings.push(Finding::with_profile_entry(
            get_insert_severity(table),
            description,
            table.id,
            entry,
        ));
    }
    Ok(())
}

/// Validates the SQL fills and the `where` of `table`. Returns whether the table is readable with
/// its `where`.
async fn check_profile_sql(
    connection: &mut Connection,
    table: &MappedTable,
    findings: &mut Vec<Finding>,
) -> Result<bool> {
    for (column, fill) in table.list_fills() {
        let Fill::Sql(text) = &fill.value else { continue };
        // Each placeholder is replaced by a literal, as in an INSERT. The server would validate a
        // NULL or a column reference differently.
        let expression = table.render_expression(text, |_| "1".to_sql());
        let described = connection
            .describe_columns(&statement!("check", table, "SELECT :expression", expression))
            .await;
        record_if_rejected(
            described,
            table.id,
            &format!("fill.{}", column.name),
            fill.line,
            findings,
        )?;
    }
    let Some(filter) = &table.table_profile.filter else { return Ok(true) };
    let select = statement!("check", table, "SELECT 1 FROM {table} WHERE {rows} LIMIT 0");
    let result = connection.run(select.execute()).await;
    Ok(record_if_rejected(result, table.id, "where", filter.line, findings)?.is_some())
}

/// Whether the rules interpret the values of `column`: a required month, text id or closed code
/// set. Other values are only copied.
fn is_interpreted(spec: &ColumnSpec, column: &Column) -> bool {
    match spec.encoding {
        ValueEncoding::Month => spec.required_by.is_some(),
        ValueEncoding::Code(set) => set.is_closed() && spec.required_by.is_some(),
        ValueEncoding::Plain => {
            spec.value_type == ValueType::Id && spec.required_by.is_some() && column.is_string()
        }
    }
}

/// If inserts leave the unmapped `column` at a constant or NULL default, returns it with a
/// predicate that is true where its value differs from that default.
fn build_non_default_predicate<'a>(
    table: &MappedTable,
    column: &'a Column,
) -> Option<(&'a Column, Sql)> {
    let is_filled = table.find_fill(column).is_some();
    let default = match &column.default {
        _ if is_filled || !table.id.is_written() => return None,
        ColumnDefault::Null => NULL,
        ColumnDefault::Constant(text) => column.parse_value(text).to_sql(),
        _ => return None,
    };
    // A FLOAT is compared as text, because it is not exactly equal to the decimal literal that it
    // was stored from.
    let value = if column.declared_type.starts_with("float") {
        sql!(table, "CONCAT(:value)", value = column.sql)
    } else {
        column.sql.clone()
    };
    Some((column, sql!(table, "NOT (:value <=> :default)", value, default)))
}

/// Reads `values` from the newest non-deleted rows, or from arbitrary rows if no index provides
/// that order.
pub(super) async fn read_sample(
    connection: &mut Connection,
    table: &MappedTable,
    values: &[Sql],
) -> Result<Vec<Vec<Option<String>>>> {
    let newest_rows_clause = match table.id {
        // The newest rows may all be tasks of other types, whose values differ.
        TableId::Tasks if table.find_index(&["task_type", "task_status", "deleted", "next_execute_time"]).is_some() => sql!(
            table,
            "{index(task_type, task_status)} WHERE {task_type} = :TASK_TYPE AND {task_status} = :SUCCESS
               AND {rows} ORDER BY {next_execute_time} DESC",
            TASK_TYPE,
            SUCCESS = TaskStatus::Success as i64,
        ),
        TableId::Tasks => sql!(table, "WHERE {task_type} = :TASK_TYPE AND {rows} ORDER BY {id} DESC", TASK_TYPE),
        _ if table.is_logical_column("id") && table.find_index(&["id"]).is_some() => {
            sql!(table, "{index(id)} WHERE {rows} ORDER BY {id} DESC")
        }
        _ => sql!(table, "WHERE {rows}"),
    };
    let select = statement!(
        "check",
        table,
        "SELECT :values FROM {table} :newest_rows_clause LIMIT :SAMPLE_ROWS",
        values,
        newest_rows_clause,
        SAMPLE_ROWS
    );
    connection.run(select.fetch_all(|row| values.iter().map(|_| row.read()).collect())).await
}

/// Reports a text id with leading zeros or spaces. Ids are compared as canonical integer text, so
/// it would never match.
fn find_padded_id(
    table: &MappedTable,
    spec: &ColumnSpec,
    subject: &str,
    values: &[&str],
) -> Option<Finding> {
    let is_padded =
        |value: &&&str| value.trim().parse::<i64>().is_ok_and(|id| id.to_string() != **value);
    let example = values.iter().find(is_padded)?;
    let description =
        format!("{subject} contains ids such as {example:?}, which are not plain integers");
    Some(if table.id.is_written() {
        Finding::new(
            Severity::BlocksReading,
            description,
            "padded ids are not supported in a table that the executor writes",
        )
    } else {
        let entry = format!(r#"columns.{0} = {{ sql = "CAST({{{0}}} AS SIGNED)" }}"#, spec.name);
        Finding::with_profile_entry(Severity::BlocksReading, description, table.id, entry)
    })
}

/// Reports month `values` that are in another format than the configured one. A few invalid values
/// do not indicate another format, and fail only the builds that read them.
fn check_month_format(table: &MappedTable, subject: &str, values: &[&str]) -> Option<Finding> {
    let count_parsable = |format: MonthFormat| {
        values.iter().filter(|value| format.parse_month(value).is_ok()).count()
    };
    let configured_format = table.get_month_format();
    let best_format =
        *MonthFormat::VARIANTS.iter().max_by_key(|format| count_parsable(**format))?;
    let example = values.iter().find(|value| configured_format.parse_month(value).is_err())?;
    let description = format!(
        "{subject} contains months such as {example:?}, but the expected format is {configured_format}"
    );
    let entry = if count_parsable(best_format) > count_parsable(configured_format) {
        format!("month_format = \"{best_format}\"")
    } else if count_parsable(configured_format) == 0 && values.len() >= 10 {
        "a column with { sql = ... } that converts them to a supported month_format".into()
    } else {
        return None;
    };
    let line = table.table_profile.month_format.as_ref().or(table.profile.month_format.as_ref());
    Some(
        Finding::with_profile_entry(Severity::BlocksReading, description, table.id, entry)
            .with_line(line.map(|entry| entry.line)),
    )
}
