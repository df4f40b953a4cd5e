//! Validates one table's definition, without reading its rows.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::inserts::{format_fill_options, get_insert_severity};
use super::types::check_column_type;
use crate::domain::month::MonthFormat;
use crate::schema::catalog::{ADDED_INDEX, ColumnSpec, KeySpec, TableId, ValueEncoding};
use crate::schema::introspection::IndexDefinition;
use crate::schema::profile::{ColumnMapping, Fill};
use crate::schema::{
    Column, ColumnDefault, ColumnType, Finding, MappedSchema, MappedTable, Severity,
    is_soft_delete_column, is_soft_delete_column_name,
};

const SNOWFLAKE_DIGITS: u64 = 19;
const MIGRATE_REMEDY: &str = "run `selection-executor migrate`";

pub(super) fn check_structure(table: &MappedTable) -> Vec<Finding> {
    let mut findings = check_required_objects(table);
    let Some(live) = &table.definition else { return findings };
    findings.extend(table.list_mapped_columns().filter_map(|(spec, column)| {
        check_column_type(table, spec, column).or_else(|| check_value_encoding(table, spec, column))
    }));
    let is_transactional =
        live.engine.as_deref().map_or(!table.id.is_written(), |engine| engine == "InnoDB");
    if !is_transactional && !table.id.is_master_data() {
        let description =
            format!("{} is {}", table.name, live.engine.as_deref().unwrap_or("a view"));
        let entry = r#"name = "..." with the InnoDB table that stores these rows"#;
        findings.push(Finding::with_profile_entry(
            Severity::BlocksBuilds,
            description,
            table.id,
            entry,
        ));
    }
    if table.id == TableId::Tasks
        && table.get_column(ADDED_INDEX[0]).is_some()
        && table.find_index(ADDED_INDEX).is_none()
    {
        let description = format!("{} has no index on business_key", table.name);
        findings.push(Finding::new(Severity::NeedsMigration, description, MIGRATE_REMEDY));
    }
    findings.extend(check_soft_delete_columns(table));
    if table.id.is_written() {
        findings.extend(check_id_generation(table).into_iter().chain(find_unfilled_columns(table)));
        findings.extend(find_invalid_fills(table).chain(find_duplicate_mappings(table)));
    }
    findings
}

pub(super) fn check_required_objects(table: &MappedTable) -> Vec<Finding> {
    let Some(live) = &table.definition else { return Vec::from_iter(report_missing_table(table)) };
    let missing_columns = table.columns.iter().filter(|(_, column)| column.is_none());
    let mut findings =
        missing_columns.filter_map(|(spec, _)| report_missing_column(table, spec)).collect_vec();
    if live.engine.is_some() {
        findings.extend(
            table.id.list_keys().iter().filter_map(|key| check_key(table, &live.indexes, key)),
        );
    }
    findings
}

fn report_missing_table(table: &MappedTable) -> Option<Finding> {
    let description =
        format!("table {} is missing, or this account has no privilege on it", table.name);
    let entry = r#"name = "..." with its physical name"#;
    let is_mapped = table.profile.get_table(table.id).is_some();
    Some(match table.id {
        // The server rejected the `select`, which another finding reports.
        _ if table.table_profile.select.is_some() => return None,
        TableId::Attempts => Finding::new(Severity::NeedsMigration, description, MIGRATE_REMEDY),
        id if id.is_master_data() && !is_mapped => {
            let mut finding =
                Finding::with_profile_entry(Severity::BlocksReading, description, id, entry);
            finding.remedy +=
                &format!("; or set MASTER_DATA_URL; or, to create it empty, {MIGRATE_REMEDY}");
            finding
        }
        id => Finding::with_profile_entry(Severity::BlocksReading, description, id, entry)
            .with_line(table.table_profile.name.as_ref().map(|name| name.line)),
    })
}

fn report_missing_column(table: &MappedTable, spec: &ColumnSpec) -> Option<Finding> {
    let logical_name = spec.name;
    let mapping = table.find_mapping(logical_name);
    let physical_name = match mapping.map(|entry| &entry.value) {
        Some(ColumnMapping::Absent | ColumnMapping::Sql(_)) => return None,
        Some(ColumnMapping::Named(physical_name)) => physical_name,
        None if spec.may_be_missing => return None,
        None => logical_name,
    };
    let description = format!("column {}.{physical_name} is missing", table.name);
    if spec.is_addition && mapping.is_none() {
        return Some(Finding::new(Severity::NeedsMigration, description, MIGRATE_REMEDY));
    }
    if let Some(select) = &table.table_profile.select {
        let description = format!("{} has no column {logical_name}", table.name);
        let remedy = format!("add it to the select with AS {logical_name}");
        return spec.required_by.map(|_| {
            Finding::new(Severity::BlocksReading, description, remedy).with_line(select.line)
        });
    }
    let absent_option =
        if spec.required_by.is_none() { ", or false if it does not exist" } else { "" };
    let entry = format!(r#"columns.{logical_name} = "..." with its physical name{absent_option}"#);
    Some(
        Finding::with_profile_entry(Severity::BlocksReading, description, table.id, entry)
            .with_line(mapping.map(|entry| entry.line)),
    )
}

/// Reports a column type that cannot store the configured month format, or any code of its code
/// set.
fn check_value_encoding(
    table: &MappedTable,
    spec: &ColumnSpec,
    column: &Column,
) -> Option<Finding> {
    let subject = format!("{}.{} is {}", table.name, column.name, column.declared_type);
    match spec.encoding {
        ValueEncoding::Month => {
            let format = match column.column_type {
                ColumnType::Time { .. } => MonthFormat::Date,
                _ if column.column_type.is_number() => MonthFormat::Compact,
                _ => table.get_month_format(),
            };
            let description = format!(
                "{subject}, which cannot store a month in the format {}",
                table.get_month_format()
            );
            let entry = format!("month_format = \"{format}\"");
            (format != table.get_month_format()).then(|| {
                Finding::with_profile_entry(Severity::BlocksReading, description, table.id, entry)
            })
        }
        // If only some names lack a numeric code, a build that needs one fails with that name in
        // its error.
        ValueEncoding::Code(set)
            if column.column_type.is_number()
                && table.list_codes(spec.name, set.get_names()).is_empty() =>
        {
            let remedy = format!(
                "in the profile, under [codes], write {set} = {{ {} = ... }}",
                set.get_names().join(" = ..., ")
            );
            Some(Finding::new(
                Severity::BlocksReading,
                format!("{subject}, and no {set} has a numeric code"),
                remedy,
            ))
        }
        _ => None,
    }
}

fn check_key(table: &MappedTable, indexes: &[IndexDefinition], key: &KeySpec) -> Option<Finding> {
    let physical_names: Option<Vec<String>> = key
        .columns
        .iter()
        .map(|logical_name| Some(table.get_column(logical_name)?.name.to_lowercase()))
        .collect();
    let physical_names = physical_names?;
    let column_list = physical_names.join(", ");
    if !key.is_unique {
        let description = format!("{} has no index that begins with ({column_list})", table.name);
        let warning = Finding::new(Severity::Warning, description, "builds are slower without one");
        return table.find_index(key.columns).is_none().then_some(warning);
    }
    // An additional key part preserves uniqueness if its value is the same in all rows that the
    // executor writes for a session.
    let is_constant = |name: &str| {
        let column = table.find_physical_column(name).filter(|column| !column.is_nullable);
        column.is_some_and(|column| {
            let fill = table.find_fill(column).map(|fill| &fill.value);
            matches!(fill, Some(Fill::Value { .. } | Fill::Session(_)))
                || table.is_referenced_by_filter(column)
                || column.name == "deleted"
                // Partitioning by session adds this column to every unique key.
                || table.is_logical_column("session_id") && table.get_column("session_id") == Some(column)
        })
    };
    let expected_parts = BTreeSet::from_iter(&physical_names);
    let enforces_key = |index: &IndexDefinition| {
        let parts = BTreeSet::from_iter(&index.columns);
        index.is_unique
            && parts.is_superset(&expected_parts)
            && parts.difference(&expected_parts).all(|part| is_constant(part))
    };
    let description = format!(
        "{} has no unique key on ({column_list}), which is required to prevent duplicates",
        table.name
    );
    let entry = "name and columns for the table that has that key";
    (!indexes.iter().any(enforces_key))
        .then(|| Finding::with_profile_entry(Severity::BlocksBuilds, description, table.id, entry))
}

fn check_soft_delete_columns(table: &MappedTable) -> impl Iterator<Item = Finding> {
    let is_soft_delete_column = |column: &&Column| is_soft_delete_column(column);
    // A `where` on other columns, such as a tenant id, does not account for a soft-delete column.
    let is_handled = table.table_profile.select.is_some()
        || table.filter_contains_word("TRUE")
        || table
            .list_unmapped_columns()
            .filter(is_soft_delete_column)
            .any(|column| table.is_referenced_by_filter(column));
    table.list_unmapped_columns().filter(move |_| !is_handled).filter(is_soft_delete_column).map(|column| {
        let mut description = format!("{}.{} appears to be a soft-delete column", table.name, column.name);
        let predicate = if matches!(column.column_type, ColumnType::Time { .. }) {
            "IS NULL"
        } else if is_soft_delete_column_name(&column.name) {
            "= 0"
        } else {
            description += &format!(", by its comment {:?}", column.comment);
            "= ..."
        };
        let entry = format!(
            r#"where = "{} {predicate}" or another predicate for non-deleted rows; where = "TRUE" (or "... AND TRUE") if it is not a soft-delete column"#,
            column.name
        );
        Finding::with_profile_entry(Severity::BlocksReading, description, table.id, entry)
    })
}

fn check_id_generation(table: &MappedTable) -> Option<Finding> {
    let id = table.get_column("id")?;
    let fits_snowflake = id.declared_type.starts_with("bigint")
        || id.get_max_characters().is_some_and(|length| length >= SNOWFLAKE_DIGITS);
    let is_auto_increment = id.default == ColumnDefault::AutoIncrement;
    let is_valid = if table.has_snowflake_ids() { fits_snowflake } else { is_auto_increment };
    if is_valid {
        return None;
    }
    let column = format!("{}.{}", table.name, id.name);
    let finding = |description, entry| {
        Finding::with_profile_entry(get_insert_severity(table), description, table.id, entry)
    };
    Some(if fits_snowflake {
        finding(
            format!("{column} is not AUTO_INCREMENT, so inserts would generate no id"),
            r#"ids = "snowflake""#,
        )
    } else if is_auto_increment {
        finding(
            format!("{column} is not a BIGINT, which snowflake ids require"),
            r#"ids = "auto_increment""#,
        )
    } else {
        let description = format!(
            "{column} is {}, which is not AUTO_INCREMENT and too small for a snowflake id",
            id.declared_type
        );
        Finding::new(
            get_insert_severity(table),
            description,
            "only AUTO_INCREMENT and snowflake ids are supported",
        )
    })
}

fn find_unfilled_columns(table: &MappedTable) -> impl Iterator<Item = Finding> {
    let without_default =
        table.list_unmapped_columns().filter(|column| column.default == ColumnDefault::Missing);
    without_default.filter_map(|column| {
        let fill = table.find_fill(column);
        let description = format!(
            "{}.{} is NOT NULL without a default, and is unmapped",
            table.name, column.name
        );
        let entry = format_fill_options(table, column);
        let finding =
            Finding::with_profile_entry(get_insert_severity(table), description, table.id, entry);
        // A session's script fills are written at publication, and not by its INSERT.
        let is_written_later = |fill: &Fill| *fill == Fill::Script && table.id == TableId::Sessions;
        fill.is_none_or(|fill| fill.value == Fill::Default || is_written_later(&fill.value))
            .then(|| finding.with_line(fill.map(|fill| fill.line)))
    })
}

fn find_invalid_fills(table: &MappedTable) -> impl Iterator<Item = Finding> {
    table.table_profile.fill.iter().filter_map(|(name, fill)| {
        let reason = match table.definition.as_ref()?.find_column(name) {
            None => "is missing",
            Some(column)
                if table.list_unmapped_columns().all(|unmapped| unmapped.name != column.name) =>
            {
                "is a mapped column, which the executor already writes"
            }
            Some(column) if column.is_generated && fill.value != Fill::Default => {
                "is generated, so it cannot be written"
            }
            Some(_) => return None,
        };
        let description = format!("column {}.{name} {reason}", table.name);
        Some(
            Finding::new(Severity::BlocksReading, description, "correct or remove its fill entry")
                .with_line(fill.line),
        )
    })
}

fn find_duplicate_mappings(table: &MappedTable) -> impl Iterator<Item = Finding> {
    let pairs = table.list_mapped_columns().collect_vec().into_iter().array_combinations();
    pairs.filter(|[(_, first), (_, second)]| first.name == second.name).map(
        |[(first, column), (second, _)]| {
            let description = format!(
                "{}.{} is mapped to both {} and {}",
                table.name, column.name, first.name, second.name
            );
            let line = table
                .find_mapping(second.name)
                .or(table.find_mapping(first.name))
                .map(|entry| entry.line);
            Finding::new(Severity::BlocksReading, description, "map each to a separate column")
                .with_line(line)
        },
    )
}

pub(super) fn check_ignored_columns(platform: &MappedSchema) -> impl Iterator<Item = Finding> {
    let tables = [TableId::Items, TableId::Accounts, TableId::Sessions].map(|id| &platform[id]);
    let is_known = move |name: &str| {
        tables.iter().any(|table| {
            table.is_logical_column(name) || table.find_physical_column(name).is_some()
        })
    };
    let unknown =
        platform.profile().ignored_by_compare.iter().filter(move |entry| !is_known(&entry.value));
    unknown.map(|entry| {
        let description = format!("{} is not a column of items, accounts or sessions", entry.value);
        Finding::new(Severity::BlocksReading, description, "correct it under [compare] ignore")
            .with_line(entry.line)
    })
}
