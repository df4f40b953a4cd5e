//! Text formatting shared by the explanations.

use std::fmt::Display;

use itertools::Itertools;

use super::facts::StationFacts;
use crate::domain::ids::{DiffId, StationId};
use crate::domain::item::{Item, Locator};
use crate::domain::month::Month;
use crate::storage::items::records::ItemRecord;
use crate::storage::lock_records::LockRecord;

/// Joins `parts` as "a", "a and b", or "a, b and c".
pub fn format_list(parts: impl IntoIterator<Item = impl Display>) -> String {
    match &parts.into_iter().map(|part| part.to_string()).collect_vec()[..] {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        parts => parts.concat(),
    }
}

pub fn format_nullable(value: Option<impl Display>) -> String {
    value.map_or("NULL".into(), |value| value.to_string())
}

pub fn format_locator(locator: Locator) -> String {
    match locator {
        Locator::Account(id) => format!("partner account {id}"),
        Locator::Bill(id) => format!("partner bill {id}"),
    }
}

/// Formats `locks` as in "lock 5 (ACTIVE, payment order 77)". Returns an empty string for no locks.
pub fn format_locks<'a>(locks: impl Iterator<Item = &'a LockRecord>) -> String {
    let describe_lock = |lock: &LockRecord| {
        let name = lock.id.as_ref().map_or("a lock".into(), |id| format!("lock {id}"));
        let order =
            lock.order.map_or("no order recorded".into(), |id| format!("payment order {id}"));
        format!("{name} ({}, {order})", lock.status)
    };
    format_list(locks.map(describe_lock).unique())
}

pub fn format_live_row_locks(facts: &StationFacts, row_id: DiffId) -> String {
    format_locks(facts.locks.iter().filter(|lock| lock.is_live && lock.diff_id == Some(row_id)))
}

pub fn find_live_locks(
    facts: &StationFacts,
    station: StationId,
    month: Month,
) -> impl Iterator<Item = &LockRecord> {
    let station_month = (Some(station), Some(month));
    facts
        .locks
        .iter()
        .filter(move |lock| lock.is_live && (lock.station, lock.month) == station_month)
}

/// Returns the item's block reason or, if it has none, its status.
pub fn get_outcome_name(item: &Item) -> String {
    let custom_code = item.get_custom_block().and_then(|code| code.to_text());
    custom_code
        .unwrap_or_else(|| item.block.map_or(<&str>::from(item.get_status()), Into::into).into())
}

/// Identifies `item` by its origin: an order bill or a ledger row.
pub fn format_item(item: &ItemRecord) -> String {
    let row = item.stored.diff_id;
    match item.stored.order_bill {
        Some(bill) => format!("the item retained from order bill {bill} (ledger row {row})"),
        None => format!("the item of ledger row {row}"),
    }
}

pub fn format_station_month_item(
    facts: &StationFacts,
    station: StationId,
    month: Month,
) -> Option<&ItemRecord> {
    facts.items.values().find(|item| (item.stored.station, item.stored.month) == (station, month))
}
