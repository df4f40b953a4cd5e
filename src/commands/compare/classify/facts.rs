//! The typed inputs of the classification.

use chrono::{NaiveDateTime, TimeDelta};

use crate::commands::compare::difference::ColumnDifference;
use crate::domain::ids::{PartnerBillId, StationId};
use crate::domain::item::BlockReason;
use crate::domain::month::Month;
use crate::storage::ledger::RowVersion;

/// A work set has at most one item for each.
pub type StationMonth = (StationId, Month);

/// What an item column's value is derived from, and therefore which changes can explain a
/// difference in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Copied or computed from the ledger row alone.
    Ledger,
    Station,
    /// `hard_block_flag` and `hard_block_reason`.
    Block,
    /// `final_item_status` and `final_split_type`, which users can edit.
    Status,
    /// `included_in_revise`, which users can edit.
    Inclusion,
    /// `removed_in_revise`, which only users set.
    Removal,
    MonthRule,
    /// The cycle columns and the configuration versions.
    Cycle,
}

/// What holds for all rows of a session.
#[derive(Clone, Debug, Default)]
pub struct SessionFacts {
    pub is_revise: bool,
    /// `current_operation_version` is above 0.
    pub may_be_edited: bool,
    /// The revised order's `data_version` is above the session's `source_data_version`.
    pub has_newer_order: bool,
    pub ledger_has_update_time: bool,
    /// The resolution of the item's `source_update_time`, which may be coarser than the ledger's.
    pub time_resolution: TimeDelta,
    /// The only month that the partner's current rule allows.
    pub target_month: Option<Month>,
    /// The only month that an earlier rule allowed, if the stored items show such a rule.
    pub earlier_target_month: Option<Month>,
}

/// One side's item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ItemFacts {
    pub station_month: StationMonth,
    pub block: Option<BlockReason>,
}

/// What a stored item recorded about its sources.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordedSources {
    pub ledger_version: Option<i64>,
    pub ledger_updated_at: Option<NaiveDateTime>,
    pub partner_bill: Option<PartnerBillId>,
    pub has_older_configuration: bool,
    pub has_other_month_rule: bool,
    /// Its block reason is a script's own code, which may stand for any built-in reason.
    pub has_opaque_block: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockFacts {
    pub is_live: bool,
    pub updated_at: Option<NaiveDateTime>,
}

#[derive(Clone, Debug)]
pub struct ColumnFacts<'a> {
    pub difference: ColumnDifference,
    /// Several for a `fill` expression, and none for a constant.
    pub origins: &'a [Origin],
}

/// A row that only one side has, or in which some columns disagree.
#[derive(Clone, Debug, Default)]
pub struct RowFacts<'a> {
    /// The build that covered the row's company began no earlier than this.
    pub build_began_at: NaiveDateTime,
    /// A retained bill, or an item outside the session's scope. No source change affects either.
    pub is_independent_of_ledger: bool,
    pub stored: Option<ItemFacts>,
    /// `None` if we would leave the row out, or fail on it.
    pub planned: Option<ItemFacts>,
    pub recorded: RecordedSources,
    /// `None` if the ledger has no such row.
    pub ledger: Option<RowVersion>,
    /// The locks that decide whether the row is a candidate.
    pub row_locks: Vec<LockFacts>,
    /// Other rows' locks on its station and month.
    pub station_locks: Vec<LockFacts>,
    /// A ledger column by which the station or the cycle is looked up differs.
    pub has_other_locator: bool,
    pub columns: Vec<ColumnFacts<'a>>,
    /// The stored columns that do not follow from the item's own stored values.
    pub contradictions: Vec<ColumnFacts<'a>>,
}

impl RowFacts<'_> {
    pub fn is_one_sided(&self) -> bool {
        self.stored.is_none() || self.planned.is_none()
    }

    /// The stored block and the planned block. An opaque stored block counts as the planned one.
    pub fn get_blocks(&self) -> [Option<BlockReason>; 2] {
        let [stored, planned] = [self.stored, self.planned].map(|item| item?.block);
        [if self.recorded.has_opaque_block { planned } else { stored }, planned]
    }

    /// The stored and the planned station and month.
    pub fn get_station_months(&self) -> [Option<StationMonth>; 2] {
        [self.stored, self.planned].map(|item| Some(item?.station_month))
    }

    pub fn has_other_station_month(&self) -> bool {
        let [stored, planned] = self.get_station_months();
        stored != planned
    }
}
