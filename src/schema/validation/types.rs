//! Rejects column types in which a comparison, an ordering or an amount cannot be exact.

use crate::schema::catalog::{ColumnSpec, ValueEncoding, ValueType};
use crate::schema::{Column, ColumnType, Finding, MappedTable, Severity};

pub(super) fn check_column_type(
    table: &MappedTable,
    spec: &ColumnSpec,
    column: &Column,
) -> Option<Finding> {
    let is_exact_number = column.column_type.is_number() && !column.is_floating_point();
    let is_required = spec.required_by.is_some();
    let (problem, expected_type) = match spec.value_type {
        ValueType::Amount if !is_exact_number => ("cannot store an exact amount", "DECIMAL(18,2)"),
        ValueType::Id if column.is_floating_point() => ("cannot store an exact id", "SIGNED"),
        ValueType::OrderedId if !is_exact_number => ("is not ordered as an integer", "SIGNED"),
        ValueType::Time
            if is_required && !matches!(column.column_type, ColumnType::Time { .. }) =>
        {
            ("cannot be compared with NOW()", "DATETIME")
        }
        ValueType::Text
            if is_required
                && spec.encoding == ValueEncoding::Plain
                && column.column_type.is_number() =>
        {
            ("cannot store text", "CHAR")
        }
        _ => return None,
    };
    let description =
        format!("{}.{} is {}, which {problem}", table.name, column.name, column.declared_type);
    let conversion = format!("CAST({} AS {expected_type})", column.name);
    let remedy = if table.table_profile.select.is_some() {
        format!("convert it in the select, as in {conversion}")
    } else if table.id.is_written() {
        format!(
            "this type is not supported. If another column has the value, map it as columns.{} \
             under [tables.{}] in the profile",
            spec.name, table.id
        )
    } else {
        format!(
            r#"in the profile, under [tables.{}], write columns.{} = {{ sql = "{conversion}" }}"#,
            table.id, spec.name
        )
    };
    Some(Finding::new(Severity::BlocksReading, description, remedy))
}
