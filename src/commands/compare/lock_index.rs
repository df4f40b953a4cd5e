//! The live and released locks of some ledger rows and stations.

use rustc_hash::FxHashMap;

use super::classify::{LockFacts, StationMonth};
use crate::db::Query;
use crate::domain::ids::DiffId;
use crate::schema::MappedSchema;
use crate::storage::lock_history::{self, HistoricalLock};
use crate::storage::{KeySet, locks};

pub struct LockIndex {
    /// `None` if the lock table names no ledger rows.
    by_row: Option<FxHashMap<DiffId, Vec<HistoricalLock>>>,
    by_station_month: FxHashMap<StationMonth, Vec<HistoricalLock>>,
}

impl LockIndex {
    /// Whether a row's own locks can only be found by its station and month.
    pub fn needs_every_station(platform: &MappedSchema) -> bool {
        !locks::has_diff_id_column(platform)
    }

    pub fn read<'a>(
        platform: &'a MappedSchema,
        rows: &KeySet,
        stations: &KeySet,
    ) -> Query<'a, Self> {
        let reads = lock_history::find_by_rows(platform, rows)
            .and(lock_history::find_by_stations(platform, stations));
        reads.map(|(row_locks, station_locks)| Self {
            by_row: locks::has_diff_id_column(platform)
                .then(|| group_locks(row_locks, |lock| lock.row)),
            by_station_month: group_locks(station_locks, |lock| lock.station.zip(lock.month)),
        })
    }

    /// The locks that decide whether `row` is a candidate.
    pub fn find_row_locks(
        &self,
        row: DiffId,
        station_months: &[StationMonth],
    ) -> impl Iterator<Item = &HistoricalLock> {
        let own_locks = self.by_row.as_ref().and_then(|by_row| by_row.get(&row));
        let station_months = if self.by_row.is_some() { &[] } else { station_months };
        own_locks.into_iter().flatten().chain(self.find_station_locks(station_months))
    }

    pub fn find_station_locks(
        &self,
        station_months: &[StationMonth],
    ) -> impl Iterator<Item = &HistoricalLock> {
        station_months.iter().filter_map(|key| self.by_station_month.get(key)).flatten()
    }
}

fn group_locks<K: Eq + std::hash::Hash>(
    locks: Vec<HistoricalLock>,
    get_key: impl Fn(&HistoricalLock) -> Option<K>,
) -> FxHashMap<K, Vec<HistoricalLock>> {
    let mut groups = FxHashMap::<K, Vec<_>>::default();
    for lock in locks {
        if let Some(key) = get_key(&lock) {
            groups.entry(key).or_default().push(lock);
        }
    }
    groups
}

/// Some platforms release a lock by marking it as deleted.
impl From<&HistoricalLock> for LockFacts {
    fn from(lock: &HistoricalLock) -> Self {
        Self { is_live: lock.is_unreleased && lock.is_visible, updated_at: lock.updated_at }
    }
}
