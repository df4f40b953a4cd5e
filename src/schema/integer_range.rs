//! The value range of an integer column, and of a table's AUTO_INCREMENT ids.

use std::ops::RangeInclusive;

use super::column::{Column, ColumnDefault};
use super::mapped_table::MappedTable;
use crate::db::AutoIncrementColumn;

impl Column {
    /// Returns `None` unless the type is TINYINT, SMALLINT, MEDIUMINT, INT or BIGINT.
    pub(super) fn get_integer_range(&self) -> Option<RangeInclusive<i128>> {
        let bit_count = match self.declared_type.split(['(', ' ']).next()? {
            "tinyint" => 8,
            "smallint" => 16,
            "mediumint" => 24,
            "int" => 32,
            "bigint" => 64,
            _ => return None,
        };
        let minimum =
            if self.declared_type.contains("unsigned") { 0 } else { -(1 << (bit_count - 1)) };
        Some(minimum..=minimum + (1 << bit_count) - 1)
    }
}

impl MappedTable {
    /// Returns the `id` column, if its values come from AUTO_INCREMENT.
    pub fn get_auto_increment_column(&self) -> Option<AutoIncrementColumn> {
        let column = self.get_column("id")?;
        if column.default != ColumnDefault::AutoIncrement || self.has_snowflake_ids() {
            return None;
        }
        Some(AutoIncrementColumn {
            table_name: self.name.clone(),
            column_name: column.name.clone(),
            max_id: u64::try_from(*column.get_integer_range()?.end()).ok()?,
        })
    }
}
