//! Builds the clauses of INSERT and UPDATE statements. Absent columns are omitted, and unmapped
//! columns get the values of the profile's `fill` entries.

use itertools::Itertools;

use super::column::{Column, ColumnDefault};
use super::mapped_table::{MappedTable, parenthesize_sql};
use crate::db::{NULL, Sql, SqlValue, ToSql};
use crate::domain::template;
use crate::schema::profile::Fill;

/// Logical column names with their values; see [`values!`](super::values).
pub type ColumnValues = Vec<(&'static str, Sql)>;

const DEFAULT: &str = "DEFAULT";

impl Column {
    /// The value that a `value` or `counter` fill writes to a new row. `None` for any other fill.
    pub fn evaluate_constant_fill<'a>(&self, fill: &'a Fill) -> Option<SqlValue<'a>> {
        match fill {
            Fill::Counter => Some(self.parse_value("0")),
            Fill::Value { text, .. } => Some(self.parse_value(text)),
            Fill::Default | Fill::Script | Fill::Sql(_) | Fill::Copy { .. } | Fill::Session(_) => {
                None
            }
        }
    }
}

impl MappedTable {
    /// Builds the assignments of a SET clause. It also updates each counter fill, and each SQL fill
    /// that references one of `values`.
    pub fn build_set_clause(&self, values: &ColumnValues) -> Sql {
        let is_changed = |name: &&str| values.iter().any(|(logical_name, _)| logical_name == name);
        let dependent_fills = self.list_fills().filter_map(|(column, fill)| match &fill.value {
            Fill::Sql(sql) if self.find_template_columns(sql).iter().any(is_changed) => {
                // Assignments are evaluated from left to right, so the column already has its new
                // value.
                let new_value = |name: &str| match self.get_column(name) {
                    Some(column) => column.sql.clone(),
                    None => find_value(values, name),
                };
                Some((column, self.render_expression(sql, new_value)))
            }
            Fill::Counter => Some((column, increment_counter(column))),
            _ => None,
        });
        format_assignments(self.map_to_columns(values).chain(dependent_fills))
    }

    /// Builds the assignments that reset an existing row, even a soft-deleted one, to the state of
    /// a new row with `values`.
    pub fn build_reset_clause(
        &self,
        values: &ColumnValues,
        get_copied_value: impl Fn(&Fill) -> Sql,
    ) -> Sql {
        let mut row = self.build_full_row(values, get_copied_value);
        for (column, value) in &mut row {
            if self.find_fill(column).is_some_and(|fill| fill.value == Fill::Counter) {
                *value = increment_counter(column);
            }
        }
        let is_unwritten =
            |column: &&Column| row.iter().all(|(other, _)| other.name != column.name);
        let soft_delete_columns = self
            .list_unmapped_columns()
            .filter(is_unwritten)
            .filter(|column| self.is_referenced_by_filter(column));
        let soft_delete_columns =
            soft_delete_columns.map(|column| (column, Sql::from_trusted(DEFAULT))).collect_vec();
        format_assignments(row.into_iter().chain(soft_delete_columns))
    }

    /// Builds the column list and VALUES clause of an INSERT. `get_copied_value` returns the value
    /// of a `copy` or `session` fill.
    pub fn build_insert_clause(
        &self,
        values: &ColumnValues,
        get_copied_value: impl Fn(&Fill) -> Sql,
    ) -> Sql {
        let (columns, values): (Vec<_>, Vec<_>) =
            self.build_full_row(values, get_copied_value).into_iter().unzip();
        let names = columns.iter().map(|column| Sql::quote_identifier(&column.name)).join(", ");
        Sql::from_trusted(format!("({names}) VALUES ({})", values.to_sql()))
    }

    /// Lists the values that [`Self::build_insert_clause`] writes, by logical name or, for a `fill`, by
    /// physical name. A value is `None` if the server computes it from a non-constant default.
    pub fn list_insert_values(
        &self,
        values: &ColumnValues,
        get_copied_value: impl Fn(&Fill) -> Sql,
    ) -> Vec<(&str, &Column, Option<Sql>)> {
        let row =
            self.build_full_row(values, get_copied_value).into_iter().map(|(column, value)| {
                let mapped_column =
                    self.list_mapped_columns().find(|(_, present)| present.name == column.name);
                let value = match (value.as_str(), column.get_null_substitute()) {
                    (DEFAULT, SqlValue::Null) => None,
                    (DEFAULT, constant) => Some(constant.to_sql()),
                    _ => Some(value),
                };
                (mapped_column.map_or(column.name.as_str(), |(spec, _)| spec.name), column, value)
            });
        row.collect()
    }

    fn build_full_row(
        &self,
        values: &ColumnValues,
        get_copied_value: impl Fn(&Fill) -> Sql,
    ) -> Vec<(&Column, Sql)> {
        let filled = self.list_fills().filter_map(|(column, fill)| {
            let value = match &fill.value {
                Fill::Sql(sql) => self.render_expression(sql, |name| find_value(values, name)),
                Fill::Copy { .. } | Fill::Session(_) => {
                    column.convert_for_write(get_copied_value(&fill.value))
                }
                other => column.evaluate_constant_fill(other)?.to_sql(),
            };
            Some((column, replace_null_with_default(column, value)))
        });
        self.map_to_columns(values).chain(filled).collect()
    }

    fn map_to_columns<'a>(
        &'a self,
        values: &ColumnValues,
    ) -> impl Iterator<Item = (&'a Column, Sql)> {
        values.iter().filter_map(|(logical_name, value)| {
            let column = self.get_column(logical_name).filter(|column| !column.is_generated)?;
            Some((
                column,
                replace_null_with_default(column, column.convert_for_write(value.clone())),
            ))
        })
    }

    /// Lists the logical columns that `sql`, from the profile, references in braces.
    pub fn find_template_columns<'s>(&self, sql: &'s str) -> Vec<&'s str> {
        template::list_template_fields(sql, |name| self.is_logical_column(name))
    }

    pub fn is_logical_column(&self, name: &str) -> bool {
        self.columns.iter().any(|(spec, _)| spec.name == name)
    }

    /// Renders `sql` from the profile, replacing each logical column in braces with the result of
    /// `get_value`.
    pub fn render_expression(&self, sql: &str, get_value: impl Fn(&str) -> Sql) -> Sql {
        let is_field = |name: &str| self.is_logical_column(name);
        parenthesize_sql(&template::render_template(sql, is_field, |name, _| {
            get_value(name).to_string()
        }))
    }
}

fn increment_counter(column: &Column) -> Sql {
    Sql::from_trusted(format!("COALESCE({}, 0) + 1", column.sql))
}

fn find_value(values: &ColumnValues, name: &str) -> Sql {
    values
        .iter()
        .find(|(logical_name, _)| *logical_name == name)
        .map_or(NULL, |(_, value)| value.clone())
}

/// Returns DEFAULT if `value` is NULL and `column` is NOT NULL with a default, and otherwise
/// `value`.
fn replace_null_with_default(column: &Column, value: Sql) -> Sql {
    let has_default = !matches!(column.default, ColumnDefault::Missing | ColumnDefault::Null);
    if value == NULL && !column.is_nullable && has_default {
        Sql::from_trusted(DEFAULT)
    } else {
        value
    }
}

fn format_assignments<'a>(pairs: impl Iterator<Item = (&'a Column, Sql)>) -> Sql {
    Sql::from_trusted(pairs.map(|(column, value)| format!("{} = {value}", column.sql)).join(", "))
}
