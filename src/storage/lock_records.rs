//! Reads complete lock rows for diagnostics. The `locks` module has the queries that a build uses.

use super::key_set::KeySet;
use super::locks;
use super::select_into::select_into;
use crate::db::{Query, Sql};
use crate::domain::ids::{DiffId, OrderId, StationId};
use crate::domain::month::Month;
use crate::schema::catalog::TableId::Locks;
use crate::schema::profile::codes::CodeSet;
use crate::schema::{MappedSchema, sql, statement};

/// One lock row. `id`, `row` and `order` are `None` if the platform's table lacks their columns.
#[derive(Debug)]
pub struct LockRecord {
    pub id: Option<String>,
    pub diff_id: Option<DiffId>,
    pub station: Option<StationId>,
    pub month: Option<Month>,
    pub order: Option<OrderId>,
    /// The logical name of the status, or the stored code if the profile does not map it.
    pub status: String,
    pub is_live: bool,
}

/// Returns both live and released locks.
pub fn find_by_ledger_rows<'a>(
    platform: &'a MappedSchema,
    rows: &KeySet,
) -> Query<'a, Vec<LockRecord>> {
    if !locks::has_diff_id_column(platform) {
        return Query::from_value(Vec::new());
    }
    rows.query_by_list(|key_condition| {
        select_locks(platform, sql!(platform[Locks], "{diff_id} :key_condition", key_condition))
    })
}

/// Returns both live and released locks.
pub fn find_by_stations<'a>(
    platform: &'a MappedSchema,
    stations: &KeySet,
) -> Query<'a, Vec<LockRecord>> {
    stations.query_by_list(|key_condition| {
        select_locks(platform, sql!(platform[Locks], "{station_id} :key_condition", key_condition))
    })
}

fn select_locks(platform: &MappedSchema, predicate: Sql) -> Query<'_, Vec<LockRecord>> {
    let table = &platform[Locks];
    let (columns, read_lock) = select_into!(table, LockRecord {
        id: "{id}",
        diff_id: "{diff_id}",
        station: "{station_id}",
        month: "{bill_yearmonth}" => |row| Ok(table.get_month_format().parse_month(&row.read_text()?).ok()),
        order: "{payment_order_id}",
        status: "{lock_status}" => |row| {
            Ok(platform.codes().format_code(CodeSet::LockStatus, &row.read_text()?))
        },
        is_live: locks::build_unreleased_predicate(platform),
    });
    let select = statement!(
        "locks.records",
        table,
        "SELECT :columns FROM {table} WHERE :predicate AND {rows}",
        columns,
        predicate
    );
    select.fetch_all(read_lock)
}
