//! Step 1 of the classification: which of a row's sources have changed since the build began.

use chrono::NaiveDateTime;

use super::facts::{LockFacts, RowFacts, SessionFacts};
use crate::domain::item::BlockReason;

/// How well a change is established, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dating {
    /// A version or a time shows that it happened after the build began.
    Dated,
    /// It is possible, but the platform records no version or time for it.
    Undated,
}

/// What the lock table says about a row that only one side treats as locked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LockState {
    /// Both sides treat the row alike, or no lock concerns the difference.
    #[default]
    Irrelevant,
    Changed(Dating),
    /// The lock that we honour was already live when the build began.
    LiveBeforeBuild,
    /// The stored item is STATION_LOCKED, and no lock can have been live during the build.
    Absent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub ledger: Option<Dating>,
    pub configuration: Option<Dating>,
    pub lock: LockState,
}

pub fn detect_changes(session: &SessionFacts, row: &RowFacts<'_>) -> Changes {
    if row.is_independent_of_ledger {
        return Changes::default();
    }
    Changes {
        ledger: detect_ledger_change(session, row),
        configuration: has_configuration_changed(session, row).then_some(Dating::Dated),
        lock: detect_lock_change(row),
    }
}

fn detect_ledger_change(session: &SessionFacts, row: &RowFacts<'_>) -> Option<Dating> {
    let ledger = row.ledger?;
    let recorded = row.recorded;
    // An update between the task's creation and the build's read is already in the item. A time
    // that is merely later than the item's proves nothing: the two may be in different zones.
    let has_newer_time = ledger.updated_at.is_some_and(|updated_at| {
        let is_recorded = |recorded| updated_at - recorded < session.time_resolution;
        updated_at >= row.build_began_at && !recorded.ledger_updated_at.is_some_and(is_recorded)
    });
    let versions = recorded.ledger_version.zip(ledger.version);
    // Under a wrong id mapping, the two versions belong to different ledger rows.
    let is_same_row = row.stored.is_some_and(|item| ledger.month == Some(item.station_month.1))
        && recorded.partner_bill.zip(ledger.partner_bill).is_none_or(|(old, new)| old == new);
    if has_newer_time || (is_same_row && versions.is_some_and(|(old, new)| old < new)) {
        Some(Dating::Dated)
    } else if versions.is_none() && !session.ledger_has_update_time {
        Some(Dating::Undated)
    } else {
        None
    }
}

fn has_configuration_changed(session: &SessionFacts, row: &RowFacts<'_>) -> bool {
    match (row.stored, row.planned) {
        (Some(_), Some(_)) => row.recorded.has_older_configuration,
        (Some(stored), None) => {
            row.recorded.has_other_month_rule
                && session.target_month.is_some_and(|month| month != stored.station_month.1)
        }
        (None, Some(planned)) => {
            session.earlier_target_month.is_some_and(|month| month != planned.station_month.1)
        }
        (None, None) => false,
    }
}

fn detect_lock_change(row: &RowFacts<'_>) -> LockState {
    let began_at = row.build_began_at;
    let [was_blocked, is_blocked] =
        row.get_blocks().map(|block| block == Some(BlockReason::StationLocked));
    let [_, planned_block] = row.get_blocks();
    if row.stored.is_none() {
        date_release(&row.row_locks, began_at).map_or(LockState::Irrelevant, LockState::Changed)
    } else if row.planned.is_none() {
        date_live_locks(&row.row_locks, began_at)
    } else if is_blocked && !was_blocked {
        date_live_locks(&row.station_locks, began_at)
    } else if was_blocked && !is_blocked {
        date_release(&row.station_locks, began_at).map_or(LockState::Absent, LockState::Changed)
    } else if row.recorded.has_opaque_block && planned_block.is_none() {
        date_release(&row.station_locks, began_at).map_or(LockState::Irrelevant, LockState::Changed)
    } else {
        LockState::Irrelevant
    }
}

/// `None` if the lock has not changed since `began_at`.
fn date_lock(lock: &LockFacts, began_at: NaiveDateTime) -> Option<Dating> {
    match lock.updated_at {
        Some(updated_at) => (updated_at >= began_at).then_some(Dating::Dated),
        None => Some(Dating::Undated),
    }
}

/// One lock that was released after `began_at` suffices for the row to have been locked.
fn date_release(locks: &[LockFacts], began_at: NaiveDateTime) -> Option<Dating> {
    locks.iter().filter(|lock| !lock.is_live).filter_map(|lock| date_lock(lock, began_at)).min()
}

/// Every live lock must be newer than `began_at` for the row to have been free.
fn date_live_locks(locks: &[LockFacts], began_at: NaiveDateTime) -> LockState {
    let live_locks = locks.iter().filter(|lock| lock.is_live);
    let datings: Option<Vec<Dating>> = live_locks.map(|lock| date_lock(lock, began_at)).collect();
    match datings {
        Some(datings) => {
            datings.into_iter().max().map_or(LockState::Irrelevant, LockState::Changed)
        }
        None => LockState::LiveBeforeBuild,
    }
}
