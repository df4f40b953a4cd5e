//! The value type of each logical column, regardless of its physical type.

use super::tables::TableId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    /// An id that is only compared for equality, so a text column can store it.
    Id,
    /// A number that a cursor or a priority orders by, so its column must be numeric.
    OrderedId,
    Integer,
    Amount,
    Time,
    Text,
}

const INTEGER_SUFFIXES: [&str; 6] =
    ["_version", "_count", "_flag", "_different", "_revise", "split_type"];

impl ValueType {
    pub(super) fn from_column_name(table: TableId, name: &str) -> Self {
        match (table, name) {
            (TableId::Ledger | TableId::Bills, "id")
            | (TableId::Items, "diff_id")
            | (_, "priority") => Self::OrderedId,
            (_, "build_worker_id" | "worker_id" | "selection_algorithm_version") => Self::Text,
            (_, "pre_rent") => Self::Amount,
            (
                _,
                "attempt"
                | "deleted"
                | "enabled"
                | "end_cursor"
                | "filing_mode"
                | "pay_method_change_type"
                | "payment_cycle_blocked"
                | "payment_status"
                | "pre_rent_check_result"
                | "rent_pay_method"
                | "running_attempt"
                | "submit_round"
                | "task_status",
            ) => Self::Integer,
            _ if name == "id" || name.ends_with("_id") => Self::Id,
            _ if name.ends_with("_amount") => Self::Amount,
            _ if name.ends_with("_time") => Self::Time,
            _ if INTEGER_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) => Self::Integer,
            _ => Self::Text,
        }
    }
}
