//! The counts and checksums with which publication verifies that the stored items are those that
//! the round wrote.

use crate::db::{Query, ToSql};
use crate::domain::ids::{ItemId, SessionId};
use crate::domain::scope::CompanyScope;
use crate::schema::catalog::TableId::Items;
use crate::schema::{MappedSchema, sql, statement};
use crate::storage::orders::BillChecksum;
use crate::storage::select_into::select_into;

#[derive(Clone, Copy, Debug)]
pub struct ItemInventory {
    pub item_count: i64,
    pub max_id: Option<ItemId>,
}

/// Counts the session's items that satisfy the profile's `where`.
pub fn count_items<'a>(platform: &MappedSchema, session: SessionId) -> Query<'a, ItemInventory> {
    let table = &platform[Items];
    let (columns, read_inventory) = select_into!(
        table,
        ItemInventory { item_count: "COUNT(*)", max_id: "MAX(CAST({id} AS SIGNED))" }
    );
    let select = statement!(
        "items.inventory",
        table,
        "SELECT :columns FROM {table} {index(session_id, diff_id)}
         WHERE {session_id} = :session AND {rows}",
        columns,
        session
    );
    select.fetch_one(read_inventory)
}

/// Computes the checksum of the bills that `session` retains for `companies`. If `companies` is
/// `None`, the query is an index-only scan.
pub fn checksum_retained_bills<'a>(
    platform: &MappedSchema,
    session: SessionId,
    companies: Option<&CompanyScope>,
) -> Query<'a, BillChecksum> {
    let table = &platform[Items];
    let company_predicate = companies.map_or(true.to_sql(), |companies| {
        sql!(table, "{project_company_id} IN (:companies)", companies)
    });
    let select = statement!(
        "items.retained_checksum",
        table,
        "SELECT COUNT(*), BIT_XOR(CAST({source_order_bill_id} AS SIGNED))
         FROM {table} {index(session_id, source_order_bill_id)}
         WHERE {session_id} = :session AND {source_order_bill_id} IS NOT NULL AND :company_predicate",
        session,
        company_predicate
    );
    select.fetch_one(BillChecksum::from_row)
}

/// Finds the ids of the session's items that are greater than `max_id`.
pub fn find_ids_above<'a>(
    platform: &MappedSchema,
    session: SessionId,
    max_id: ItemId,
) -> Query<'a, Vec<ItemId>> {
    let select = statement!(
        "items.ids_above",
        platform[Items],
        "SELECT {id} FROM {table} {index(session_id, diff_id)}
         WHERE {session_id} = :session AND CAST({id} AS SIGNED) > :max_id AND {rows}",
        session,
        max_id
    );
    select.fetch_column()
}

/// The item counts of one company: ids up to the highest published id, and ids above it.
pub struct CompanyItemCounts {
    pub old_count: i64,
    pub new_count: i64,
}

pub fn count_items_by_company<'a>(
    platform: &MappedSchema,
    session: SessionId,
    max_id: ItemId,
) -> Query<'a, Vec<CompanyItemCounts>> {
    let select = statement!(
        "items.count_by_company",
        platform[Items],
        "SELECT SUM(CAST({id} AS SIGNED) <= :max_id), SUM(CAST({id} AS SIGNED) > :max_id)
         FROM {table} {index(session_id, diff_id)} WHERE {session_id} = :session AND {rows}
         GROUP BY {project_company_id}",
        max_id,
        session
    );
    select.fetch_all(|row| Ok(CompanyItemCounts { old_count: row.read()?, new_count: row.read()? }))
}
