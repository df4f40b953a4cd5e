//! Joins the sampled rows by the id columns that are mapped so far.

use std::collections::HashMap;

use super::sample::{Row, Sample};
use crate::domain::identity::{TASK_SCENE, split_business_key};
use crate::domain::session::SessionStatus;
use crate::schema::catalog::TableId;
use crate::schema::catalog::TableId::*;

pub struct ForeignKey {
    pub table: TableId,
    pub column: &'static str,
    pub target_table: TableId,
    pub target_column: &'static str,
}

const fn reference_id(table: TableId, column: &'static str, target_table: TableId) -> ForeignKey {
    ForeignKey { table, column, target_table, target_column: "id" }
}

pub const FOREIGN_KEYS: [ForeignKey; 7] = [
    reference_id(Items, "session_id", Sessions),
    reference_id(Accounts, "session_id", Sessions),
    reference_id(Items, "diff_id", Ledger),
    reference_id(Items, "source_order_bill_id", Bills),
    reference_id(Sessions, "target_payment_order_id", Orders),
    reference_id(Tasks, "business_key", Sessions),
    ForeignKey {
        target_column: "project_company_id",
        ..reference_id(Accounts, "project_company_id", ProjectAccounts)
    },
];

impl ForeignKey {
    /// Returns the key of the target row. A task's business key has it after a prefix.
    pub fn get_value<'a>(&self, row: Row<'a>) -> Option<&'a str> {
        let value = row.get_text(self.column)?;
        if self.table == Tasks {
            let (scene, session_id) = split_business_key(value);
            (scene == TASK_SCENE).then_some(session_id)
        } else {
            Some(value)
        }
    }
}

pub struct Joins<'a> {
    pub sample: &'a Sample,
    pairs: HashMap<(TableId, TableId), Vec<(Row<'a>, Row<'a>)>>,
}

impl<'a> Joins<'a> {
    pub fn new(sample: &'a Sample) -> Self {
        let mut joins = Self { sample, pairs: HashMap::new() };
        for key in &FOREIGN_KEYS {
            let targets: HashMap<&str, Row> = joins
                .iter_rows(key.target_table)
                .filter_map(|row| Some((row.get_text(key.target_column)?, row)))
                .collect();
            let pairs = joins
                .iter_rows(key.table)
                .filter_map(|row| Some((row, *targets.get(key.get_value(row)?)?)))
                .filter(|(row, target)| {
                    key.target_table != Ledger || is_current_copy(*row, *target)
                });
            joins.pairs.insert((key.table, key.target_table), pairs.collect());
        }
        joins
    }

    /// Iterates over the sampled rows of a table, which has none if it was not found.
    pub fn iter_rows(&self, table: TableId) -> impl Iterator<Item = Row<'a>> + use<'a> {
        self.sample.get(&table).into_iter().flat_map(|table| table.iter_rows())
    }

    /// Returns each row of `table` with the row of `target_table` that it refers to. An item is
    /// paired with its ledger row only if it was built from the row's current version.
    pub fn get_pairs(&self, table: TableId, target_table: TableId) -> &[(Row<'a>, Row<'a>)] {
        self.pairs.get(&(table, target_table)).map_or(&[], Vec::as_slice)
    }
}

fn is_current_copy(item: Row, ledger_row: Row) -> bool {
    let is_retained = item.get_text("source_order_bill_id").is_some_and(|id| id != "0");
    let copy_time = item.get_text("source_update_time").or(item.get_text("create_time"));
    // Times compare as text, in whole seconds: the item's copy may lack the fraction.
    let times = ledger_row.get_text("update_time").zip(copy_time);
    let versions =
        ledger_row.get_number("financial_version").zip(item.get_number("source_financial_version"));
    !is_retained
        && times.is_none_or(|(current, copied)| current.get(..19) <= copied.get(..19))
        && versions.is_none_or(|(current, copied)| current <= copied)
}

/// Whether no user or later job has changed the session's rows since they were inserted.
pub fn is_unedited(session: Row) -> bool {
    let status = session.get_text("status").and_then(|text| text.parse::<SessionStatus>().ok());
    status.is_some_and(|status| status.is_unbuilt() || status == SessionStatus::Ready)
        && session.get_number("current_operation_version").unwrap_or(0) == 0
}
