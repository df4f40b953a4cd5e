//! An index of the ledger rows, stations and months in a work set.
//!
//! Collisions are resolved here, in source order, before any item is written. Therefore batch size,
//! concurrency and crashes cannot change the result.

use std::collections::BTreeMap;
use std::fmt;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::checkpoint::{StoredItem, StoredItemState};
use super::ids::{DiffId, OrderBillId, StationId};
use super::item::{BlockReason, Candidate, StationAssignment, StationMatch};
use super::month::Month;
use super::totals::TotalsContribution;

/// An order bill that is about to be retained.
#[derive(Debug)]
pub struct RetainedBill {
    pub id: OrderBillId,
    pub diff_id: DiffId,
    pub station: StationId,
    pub month: Month,
    pub contribution: TotalsContribution,
}

/// A source row that can be neither written nor skipped, and so fails the build.
#[derive(Clone, Debug, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct RowFailure {
    #[serde(rename = "diffId")]
    pub diff: DiffId,
    pub kind: RowFailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum RowFailureKind {
    NoStation,
    Collision,
    /// The item table would reject one of its values. Only a dry run reports this.
    InvalidValue,
}

#[derive(Default)]
pub struct StationMonthIndex {
    /// The head of each station's linked list in `entries`. An entry takes 16 bytes, less than half
    /// of an entry in a map keyed by station and month.
    stations: FxHashMap<StationId, StationMonths>,
    entries: Vec<StationMonthEntry>,
    retained: BTreeMap<DiffId, OrderBillId>,
    /// The rows that earlier rounds published, and whether this round removes them.
    published: FxHashMap<DiffId, bool>,
}

struct StationMonths {
    /// The index of the station's newest entry.
    head_index: u32,
    /// The union of [`get_month_bit`] over the list, so that most lookups of an unused month skip
    /// the traversal.
    month_bits: u32,
}

fn get_month_bit(month: Month) -> u32 {
    1 << (month.to_index() % u32::BITS)
}

#[derive(Clone, Copy)]
struct StationMonthEntry {
    diff: DiffId,
    /// The index of the station's previous entry, or `u32::MAX` if there is none.
    previous_index: u32,
    month: Month,
    /// Whether the item is a retained bill, or has a resolved platform station.
    is_resolved: bool,
}

impl StationMonthIndex {
    pub fn add_stored_item(&mut self, item: &StoredItem, state: StoredItemState) {
        let is_unresolved = item.block.is_some_and(BlockReason::is_station_unresolved);
        self.insert_entry(
            item.station,
            item.month,
            item.diff_id,
            item.order_bill.is_some() || !is_unresolved,
        );
        self.retained.extend(item.order_bill.map(|bill| (item.diff_id, bill)));
        if matches!(state, StoredItemState::Kept | StoredItemState::Removed) {
            self.published.insert(item.diff_id, state == StoredItemState::Removed);
        }
    }

    /// Overrides the resolution that [`Self::add_stored_item`] derived from the block reason of the
    /// stored item with this `station` and `month`.
    pub fn set_resolved(&mut self, station: StationId, month: Month, is_resolved: bool) {
        let mut index = self.stations.get(&station).map_or(u32::MAX, |months| months.head_index);
        while let Some(entry) = self.entries.get_mut(index as usize) {
            if entry.month == month {
                entry.is_resolved = is_resolved;
            }
            index = entry.previous_index;
        }
    }

    pub fn add_retained_bill(&mut self, bill: &RetainedBill) -> Result<(), RowFailure> {
        let RetainedBill { id, diff_id: diff, station, month, .. } = *bill;
        let subject = format_args!("order bill {id} (ledger row {diff})");
        if self.has_row(diff) {
            return Err(self.create_collision_error(diff, subject, "its ledger row", diff));
        }
        if let Some(entry) = self.find_entry(station, month) {
            return Err(self.create_collision_error(
                diff,
                subject,
                &format_station_month(station, month),
                entry.diff,
            ));
        }
        self.insert_entry(station, month, diff, true);
        self.retained.insert(diff, id);
        Ok(())
    }

    /// Whether ledger row `diff` has an item that this round keeps, so that a REVISE round skips
    /// the row.
    pub fn is_row_kept(&self, diff: DiffId) -> bool {
        self.has_row(diff) && !self.is_removed(diff)
    }

    /// Assigns a station to `row`. Returns `None` if a REVISE work set already contains that
    /// station and month.
    pub fn assign_station(
        &mut self,
        row: &Candidate,
        station_match: StationMatch,
        is_revise: bool,
    ) -> Result<Option<StationAssignment>, RowFailure> {
        let create_collision_error = |shared_key: &str, other_diff_id: DiffId| {
            self.create_collision_error(
                row.id,
                format_args!("ledger row {}", row.id),
                shared_key,
                other_diff_id,
            )
        };
        if self.has_row(row.id) {
            return Err(create_collision_error("its id, under another company,", row.id));
        }
        let mut placement = assign_linked_station(row, station_match)?;
        if let Some(entry) = self.find_entry(placement.station, row.month) {
            let create_error = || {
                create_collision_error(
                    &format_station_month(placement.station, row.month),
                    entry.diff,
                )
            };
            if self.is_removed(entry.diff) {
                return Err(create_error());
            }
            if is_revise && entry.is_resolved {
                return Ok(None);
            }
            let station = row.station.ok_or_else(create_error)?;
            if let Some(second_entry) = self.find_entry(station, row.month) {
                let mut failure = create_error();
                if second_entry.diff != entry.diff {
                    let other = self.describe_row(second_entry.diff);
                    failure.message += &format!(", and its own station_id {station} with {other}");
                }
                return Err(failure);
            }
            placement =
                StationAssignment { station, block: Some(BlockReason::StationMonthConflict) };
        }
        self.insert_entry(placement.station, row.month, row.id, placement.block.is_none());
        Ok(Some(placement))
    }

    fn has_row(&self, diff: DiffId) -> bool {
        self.retained.contains_key(&diff) || self.published.contains_key(&diff)
    }

    fn is_removed(&self, diff: DiffId) -> bool {
        self.published.get(&diff) == Some(&true)
    }

    fn find_entry(&self, station: StationId, month: Month) -> Option<StationMonthEntry> {
        let get_entry = |index: u32| self.entries.get(index as usize).copied();
        let months = self
            .stations
            .get(&station)
            .filter(|months| months.month_bits & get_month_bit(month) != 0)?;
        std::iter::successors(get_entry(months.head_index), |entry| get_entry(entry.previous_index))
            .find(|entry| entry.month == month)
    }

    fn insert_entry(&mut self, station: StationId, month: Month, diff: DiffId, is_resolved: bool) {
        let index =
            u32::try_from(self.entries.len()).expect("a work set has fewer than 2^32 items");
        let months = self
            .stations
            .entry(station)
            .or_insert(StationMonths { head_index: u32::MAX, month_bits: 0 });
        months.month_bits |= get_month_bit(month);
        let previous_index = std::mem::replace(&mut months.head_index, index);
        self.entries.push(StationMonthEntry { diff, previous_index, month, is_resolved });
    }

    fn create_collision_error(
        &self,
        diff: DiffId,
        subject: fmt::Arguments<'_>,
        shared_key: &str,
        other_diff_id: DiffId,
    ) -> RowFailure {
        let message =
            format!("{subject} shares {shared_key} with {}", self.describe_row(other_diff_id));
        RowFailure { diff, kind: RowFailureKind::Collision, message }
    }

    fn describe_row(&self, diff: DiffId) -> String {
        let suffix = if self.is_removed(diff) { " of a company being removed" } else { "" };
        match self.retained.get(&diff) {
            Some(bill) => format!("order bill {bill} (ledger row {diff}){suffix}"),
            None => format!("ledger row {diff}{suffix}"),
        }
    }
}

fn format_station_month(station: StationId, month: Month) -> String {
    format!("station {station} and month {month}")
}

fn assign_linked_station(
    row: &Candidate,
    station_match: StationMatch,
) -> Result<StationAssignment, RowFailure> {
    let (block, link_description) = match station_match {
        StationMatch::One(station) => return Ok(StationAssignment { station, block: None }),
        StationMatch::Missing => (BlockReason::StationMappingMissing, "no platform station"),
        StationMatch::Ambiguous => {
            (BlockReason::StationMappingAmbiguous, "several platform stations")
        }
    };
    let station = row.station.ok_or_else(|| RowFailure {
        diff: row.id,
        kind: RowFailureKind::NoStation,
        message: format!(
            "ledger row {} has no station_id, and master data links its partner_account_id {} and \
             partner_bill_id {} to {link_description}",
            row.id,
            row.partner_account.map_or("NULL".into(), |account| account.to_string()),
            row.partner_bill,
        ),
    })?;
    Ok(StationAssignment { station, block: Some(block) })
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn collision_detection_matches_a_reference_map() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut occupancy = StationMonthIndex::default();
        let mut map = HashMap::new();
        for id in 0..5000 {
            let station = StationId(random.i64(0..40));
            let month = Month::new(random.u32(2020..2030), random.u32(1..=12)).unwrap();
            let bill = RetainedBill {
                id: OrderBillId(id),
                diff_id: DiffId(id),
                station,
                month,
                contribution: TotalsContribution::for_retained_bill(Some(10), None),
            };
            let first = *map.entry((station, month)).or_insert(id);
            match occupancy.add_retained_bill(&bill) {
                Ok(()) => assert_eq!(first, id),
                Err(failure) => {
                    assert!(failure.message.ends_with(&format!("(ledger row {first})")))
                }
            }
        }
    }
}
