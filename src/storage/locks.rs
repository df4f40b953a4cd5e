//! Reads the payment locks on ledger rows, and on their stations and months.
//!
//! These queries exclude only locks whose status is mapped to RELEASED. Every other lock must be
//! decodable, so that an unknown status or an invalid month is never treated as unlocked.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::key_set::KeySet;
use super::select_into::select_into;
use crate::db::{Query, Sql, ToSql};
use crate::domain::ids::{DiffId, StationId};
use crate::domain::month::Month;
use crate::schema::catalog::TableId::Locks;
use crate::schema::profile::codes::{CodeSet, RELEASED};
use crate::schema::{Column, MappedSchema, sql, statement};

/// A lock that has not been released.
#[derive(Clone, Debug)]
pub struct LiveLock {
    /// The locked ledger row, or `None` if the lock has no `diff_id`.
    pub diff_id: Option<DiffId>,
    /// The locked month, or an error if the lock's status or month is invalid.
    pub month: Result<Month, Arc<anyhow::Error>>,
}

/// Returns whether the lock table has a `diff_id` column. Without it, a lock is identified by
/// station and month only.
pub fn has_diff_id_column(platform: &MappedSchema) -> bool {
    platform[Locks].get_column("diff_id").is_some()
}

pub fn build_unreleased_predicate(platform: &MappedSchema) -> Sql {
    let table = &platform[Locks];
    let released = table.list_codes("lock_status", &[RELEASED]);
    if released.is_empty() {
        return true.to_sql();
    }
    sql!(table, "({lock_status} NOT IN (:released) OR {lock_status} IS NULL)", released)
}

/// A ledger row with a live lock. The result is an error if the lock's status is unknown.
pub type LockedRow = (DiffId, Result<()>);

/// Finds the locked rows in `rows`. The result may include other locked rows in the same id range.
pub fn find_locked_rows<'a>(
    platform: &'a MappedSchema,
    rows: &KeySet,
) -> Query<'a, Vec<LockedRow>> {
    rows.query_by_range_or_list(|key_condition| {
        select_locked_rows(platform, &key_condition, Sql::default())
    })
}

/// Finds the locked rows of all partners in the range `ids`. Returns `None` if there are more than
/// `limit`, or if `diff_id` is a string column, which has no numeric order.
pub fn find_locked_rows_in_range(
    platform: &MappedSchema,
    ids: RangeInclusive<i64>,
    limit: usize,
) -> Query<'_, Option<Vec<LockedRow>>> {
    if platform[Locks].get_column("diff_id").is_some_and(Column::is_string) {
        return Query::from_value(None);
    }
    let key_condition = Sql::from_trusted(format!("BETWEEN {} AND {}", ids.start(), ids.end()));
    let query = select_locked_rows(
        platform,
        &key_condition,
        Sql::from_trusted(format!("LIMIT {}", limit + 1)),
    );
    query.map(move |rows| (rows.len() <= limit).then_some(rows))
}

fn select_locked_rows<'a>(
    platform: &'a MappedSchema,
    key_condition: &dyn ToSql,
    limit: Sql,
) -> Query<'a, Vec<LockedRow>> {
    if !has_diff_id_column(platform) {
        return Query::from_value(Vec::new());
    }
    let select = statement!(
        "locks.of_rows",
        platform[Locks],
        "SELECT {diff_id}, {lock_status} FROM {table} {index(diff_id)}
         WHERE {diff_id} :key_condition AND :is_unreleased AND {rows} :limit",
        key_condition,
        is_unreleased = build_unreleased_predicate(platform),
        limit
    );
    select.fetch_all(|row| {
        let id = row.read()?;
        let status =
            platform.codes().require_name(CodeSet::LockStatus, &row.read_text()?).map(drop);
        Ok((id, status.map_err(|error| anyhow!("a lock on ledger row {id} has an {error}"))))
    })
}

/// Finds the live locks on `stations`, for all months.
///
/// Released locks remain in the table, so the server scans their index entries. A month predicate
/// would skip them, but it would also miss a lock whose month has another format.
pub fn find_station_locks<'a>(
    platform: &'a MappedSchema,
    stations: &KeySet,
) -> Query<'a, Vec<(StationId, LiveLock)>> {
    let table = &platform[Locks];
    let month_format = table.get_month_format();
    let parse_month = move |month: &str, status: &str| {
        platform
            .codes()
            .require_name(CodeSet::LockStatus, status)
            .map_err(|error| anyhow!("an {error}"))?;
        month_format.parse_month(month).map_err(|error| {
            anyhow!("an unreadable month: {error}; see month_format in the profile")
        })
    };
    let (columns, read_lock) = select_into!(table, LiveLock {
        diff_id: "{diff_id}",
        month: "{bill_yearmonth}, {lock_status}" => |row| {
            Ok(parse_month(&row.read_text()?, &row.read_text()?).map_err(Arc::new))
        },
    });
    stations.query_by_list(|key_condition| {
        let select = statement!(
            "locks.of_stations",
            table,
            "SELECT {station_id}, :columns FROM {table} {index(station_id)}
             WHERE {station_id} :key_condition AND :is_unreleased AND {rows}",
            columns,
            key_condition,
            is_unreleased = build_unreleased_predicate(platform)
        );
        select.fetch_all(move |row| Ok((row.read()?, read_lock(row)?)))
    })
}
