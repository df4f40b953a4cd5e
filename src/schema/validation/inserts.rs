//! Helpers for findings about the tables that the executor inserts into.

use itertools::Itertools;

use crate::schema::catalog::TableId;
use crate::schema::profile::Fill;
use crate::schema::{Column, MappedTable, Severity};

/// Returns the severity of a finding that prevents inserts into `table`.
pub(super) fn get_insert_severity(table: &MappedTable) -> Severity {
    match table.id {
        TableId::Tasks | TableId::Sessions => Severity::BlocksRequests,
        _ => Severity::BlocksBuilds,
    }
}

/// Formats the alternative `fill` entries for the unmapped `column`.
pub(super) fn format_fill_options(table: &MappedTable, column: &Column) -> String {
    let options = Fill::get_supported_keys(table.id).iter().map(|key| format!("{{ {key} = ... }}"));
    format!("fill.{} = {}", column.name, options.format(" or "))
}
