//! Live, released and deleted locks, which `compare` reads to explain a mismatch.

use chrono::NaiveDateTime;

use super::key_set::KeySet;
use super::locks::{build_unreleased_predicate, has_diff_id_column};
use crate::db::{Query, Sql};
use crate::domain::ids::{DiffId, StationId};
use crate::domain::month::Month;
use crate::schema::catalog::TableId::Locks;
use crate::schema::{MappedSchema, sql, statement};

/// A value that is NULL or unreadable is `None`: builds report such locks where they matter.
#[derive(Clone, Debug)]
pub struct HistoricalLock {
    pub row: Option<DiffId>,
    pub station: Option<StationId>,
    pub month: Option<Month>,
    /// In the platform's code.
    pub status: String,
    pub is_unreleased: bool,
    /// It satisfies the profile's `where`.
    pub is_visible: bool,
    pub updated_at: Option<NaiveDateTime>,
}

/// The locks of these ledger rows, and possibly of rows between them.
pub fn find_by_rows<'a>(platform: &MappedSchema, rows: &KeySet) -> Query<'a, Vec<HistoricalLock>> {
    if !has_diff_id_column(platform) {
        return Query::from_value(Vec::new());
    }
    rows.query_by_range_or_list(|among| {
        select_locks(
            platform,
            sql!(platform[Locks], "{index(diff_id)} WHERE {diff_id} :among", among),
        )
    })
}

pub fn find_by_stations<'a>(
    platform: &MappedSchema,
    stations: &KeySet,
) -> Query<'a, Vec<HistoricalLock>> {
    stations.query_by_list(|among| {
        let filter = sql!(platform[Locks], "{index(station_id)} WHERE {station_id} :among", among);
        select_locks(platform, filter)
    })
}

fn select_locks<'a>(platform: &MappedSchema, filter: Sql) -> Query<'a, Vec<HistoricalLock>> {
    let month_format = platform[Locks].get_month_format();
    let select = statement!(
        "locks.history",
        platform[Locks],
        "SELECT {diff_id}, {station_id}, {bill_yearmonth}, {lock_status}, :is_unreleased,
           {rows} IS TRUE, {update_time}
         FROM {table} :filter",
        is_unreleased = build_unreleased_predicate(platform),
        filter
    );
    select.fetch_all(move |row| {
        Ok(HistoricalLock {
            row: row.read().ok(),
            station: row.read().ok(),
            month: month_format.parse_month(&row.read_or_default::<String>()?).ok(),
            status: row.read_or_default()?,
            is_unreleased: row.read()?,
            is_visible: row.read()?,
            updated_at: row.read_time()?,
        })
    })
}
