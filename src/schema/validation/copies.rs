//! Validates that every copied column has a source column, and can store all its values. The server
//! rounds a decimal without an error, even in strict mode.

use anyhow::Result;

use super::contents::read_sample;
use super::inserts::get_insert_severity;
use crate::db::Connection;
use crate::schema::catalog::{
    ACCOUNT_FIELDS, COPIED_COLUMNS, SNAPSHOT_COLUMNS, TableId, ValueEncoding,
};
use crate::schema::profile::Fill;
use crate::schema::{Column, ColumnType, Finding, MappedSchema, MappedTable, Severity};

/// A source column and its target column, each with its table.
struct ColumnCopy<'a> {
    from: (&'a MappedTable, &'a Column),
    to: (&'a MappedTable, &'a Column),
    line: Option<usize>,
}

pub(super) async fn check_copies(
    connection: &mut Connection,
    platform: &MappedSchema,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    let can_sample = findings.iter().all(|finding| finding.severity < Severity::BlocksPlanning);
    let mut copies = list_builtin_copies(platform);
    copies.extend(list_fill_copies(platform, findings));
    for ColumnCopy { from: (source_table, source), to: (table, column), line } in copies {
        let is_lossy = match (&source.column_type, &column.column_type) {
            (
                ColumnType::Text { capacity: Some(from) },
                ColumnType::Text { capacity: Some(to) },
            ) => to.max_characters < from.max_characters,
            (
                ColumnType::Decimal { scale },
                to @ (ColumnType::Decimal { scale: Some(_) } | ColumnType::Integer { .. }),
            ) => {
                let scale = match scale {
                    None if can_sample => infer_scale(connection, source_table, source).await?,
                    scale => scale.unwrap_or(0),
                };
                scale > if let ColumnType::Decimal { scale: Some(scale) } = to { *scale } else { 0 }
            }
            _ => false,
        };
        if is_lossy {
            let description = format!(
                "{}.{} is {}, and would truncate or round {}.{}, which is {}",
                table.name,
                column.name,
                column.declared_type,
                source_table.name,
                source.name,
                source.declared_type
            );
            let remedy = format!(
                "in the profile, map the correct columns; or under [tables.{}] define the source as \
                 {{ sql = ... }}, truncated or rounded as the platform does",
                source_table.id
            );
            findings.push(
                Finding::new(get_insert_severity(table), description, remedy).with_line(line),
            );
        }
    }
    Ok(())
}

fn list_builtin_copies(platform: &MappedSchema) -> Vec<ColumnCopy<'_>> {
    let from_ledger = TableId::Ledger.list_copied_names().into_iter();
    // The build converts codes and months, and truncates the description.
    let is_plain_snapshot = |name: &str| {
        name != "cycle_description"
            && SNAPSHOT_COLUMNS
                .iter()
                .any(|spec| spec.name == name && spec.encoding == ValueEncoding::Plain)
    };
    let from_bills = (TableId::Bills.list_copied_names().into_iter())
        .filter(|(name, _)| COPIED_COLUMNS.contains(name) || is_plain_snapshot(name));
    let from_accounts = (TableId::ProjectAccounts.list_copied_names().into_iter())
        .filter(|_| !platform.settings.has_master_data_service);
    let column_pairs = (from_ledger.map(|names| (TableId::Ledger, TableId::Items, names)))
        .chain(from_bills.map(|names| (TableId::Bills, TableId::Items, names)))
        .chain(from_accounts.map(|names| (TableId::ProjectAccounts, TableId::Accounts, names)));
    let copy = |(from, to, (source, name)): (TableId, TableId, _)| {
        let from = &platform[from];
        let to = &platform[to];
        Some(ColumnCopy {
            from: (from, from.get_column(source)?),
            to: (to, to.get_column(name)?),
            line: None,
        })
    };
    column_pairs.filter_map(copy).collect()
}

fn list_fill_copies<'a>(
    platform: &'a MappedSchema,
    findings: &mut Vec<Finding>,
) -> Vec<ColumnCopy<'a>> {
    let mut copies = Vec::new();
    for table in platform.list_used_tables() {
        for (column, fill) in table.list_fills() {
            let mut report_missing = |description| {
                findings.push(
                    Finding::new(Severity::BlocksPlanning, description, "correct that fill entry")
                        .with_line(fill.line),
                );
            };
            let sources = match (&fill.value, table.id) {
                (Fill::Session(name), _) => vec![(TableId::Sessions, name)],
                (Fill::Copy { row, bill }, TableId::Items) => {
                    vec![(TableId::Ledger, row), (TableId::Bills, bill)]
                }
                (Fill::Copy { row, .. }, _) if platform.settings.has_master_data_service => {
                    if !ACCOUNT_FIELDS.contains(&row.as_str()) {
                        report_missing(format!(
                            "the master-data service returns only {}, not {row}",
                            ACCOUNT_FIELDS.join(", ")
                        ));
                    }
                    continue;
                }
                (Fill::Copy { row, .. }, _) => vec![(TableId::ProjectAccounts, row)],
                _ => continue,
            };
            for (from, name) in sources.into_iter().map(|(id, name)| (&platform[id], name)) {
                match from.find_physical_column(name) {
                    Some(source) => copies.push(ColumnCopy {
                        from: (from, source),
                        to: (table, column),
                        line: Some(fill.line),
                    }),
                    None if from.exists() => {
                        report_missing(format!("column {}.{name} is missing", from.name))
                    }
                    None => {}
                }
            }
        }
    }
    copies
}

/// Infers the scale of the expression `column` from sampled values. The server reports no scale for
/// an expression, but formats each value with all its fractional digits.
async fn infer_scale(
    connection: &mut Connection,
    table: &MappedTable,
    column: &Column,
) -> Result<u32> {
    let rows = read_sample(connection, table, std::slice::from_ref(&column.sql)).await?;
    let split_values = rows.iter().flatten().flatten().filter_map(|value| value.split_once('.'));
    Ok(split_values.map(|(_, fraction)| fraction.len() as u32).max().unwrap_or(0))
}
