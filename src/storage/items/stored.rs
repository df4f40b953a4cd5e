//! Reads, deletes and updates a session's stored items. The statements include soft-deleted items,
//! because those still occupy their unique keys.

use anyhow::{Result, ensure};

use crate::db::{NULL, Query, QueryExecutor, Row, Sql, ToSql};
use crate::domain::checkpoint::StoredItem;
use crate::domain::ids::{DiffId, ItemId, SessionId};
use crate::domain::packed_values::PackedValues;
use crate::domain::session::Session;
use crate::domain::totals::{ItemStatus, TotalsContribution};
use crate::schema::catalog::TableId::Items;
use crate::schema::profile::Fill;
use crate::schema::profile::codes::CodeSet;
use crate::schema::{Column, MappedSchema, sql, statement, values};
use crate::storage::key_set::KeySet;
use crate::storage::select_into::{create_month_decoder, select_into};
use crate::storage::work_set::WorkSetWrite;

const PAGE_SIZE: usize = 10_000;

/// Builds the predicate for items that count towards the payable total. In a NEW session it is
/// always true, regardless of `included_in_revise`.
pub fn build_inclusion_predicate(platform: &MappedSchema, session: &Session) -> Sql {
    if session.is_revise() {
        sql!(platform[Items], "NOT ({included_in_revise} <=> 0)")
    } else {
        sql!(platform[Items], "TRUE")
    }
}

/// Builds the predicate for items that the platform's UI displays, provided that their company is
/// in the published scope.
pub(super) fn build_visibility_predicate(platform: &MappedSchema) -> Sql {
    sql!(platform[Items], "(NOT COALESCE({removed_in_revise} <> 0, FALSE) AND {rows})")
}

/// Builds an expression for the item's block reason, or NULL. In a NOT NULL column, the default
/// value means that there is no reason.
pub(super) fn build_block_reason_sql(platform: &MappedSchema) -> Sql {
    let null_substitute =
        platform[Items].get_column("hard_block_reason").map(Column::get_null_substitute);
    sql!(platform[Items], "NULLIF({hard_block_reason}, :null_substitute)", null_substitute)
}

/// Reads the first page for [`for_each_item`], so that it can share a round trip with other queries.
pub fn read_first_page<'a>(
    platform: &'a MappedSchema,
    session: &Session,
) -> Query<'a, Vec<StoredItem>> {
    read_page(platform, session, DiffId(i64::MIN))
}

/// Calls `visit` for every committed item of `session`, starting with `first_page` and reading the
/// remaining pages.
pub async fn for_each_item(
    connection: &mut impl QueryExecutor,
    platform: &MappedSchema,
    session: &Session,
    first_page: Vec<StoredItem>,
    mut visit: impl FnMut(StoredItem),
) -> Result<()> {
    let mut items = first_page;
    loop {
        let last_of_full_page = items.get(PAGE_SIZE - 1).map(|item| item.diff_id);
        items.into_iter().for_each(&mut visit);
        match last_of_full_page {
            Some(last) => items = connection.run(read_page(platform, session, last)).await?,
            None => return Ok(()),
        }
    }
}

fn read_page<'a>(
    platform: &'a MappedSchema,
    session: &Session,
    after: DiffId,
) -> Query<'a, Vec<StoredItem>> {
    let clause = sql!(
        platform[Items],
        "{diff_id} > :after ORDER BY {diff_id} LIMIT :PAGE_SIZE",
        after,
        PAGE_SIZE
    );
    select_items(platform, session, &[], clause, |item, _| item)
}

/// An item that satisfies the profile's `where`, with the values of additional columns.
pub struct ComparedItem {
    pub item: StoredItem,
    pub values: PackedValues,
}

/// Reads up to `size` items whose `diff_id` is greater than `after`, in that order.
pub fn read_compared_page<'a>(
    platform: &'a MappedSchema,
    session: &Session,
    columns: &[Sql],
    after: DiffId,
    size: usize,
) -> Query<'a, Vec<ComparedItem>> {
    let clause = sql!(
        platform[Items],
        "{rows} AND {diff_id} > :after ORDER BY {diff_id} LIMIT :size",
        after,
        size
    );
    select_items(platform, session, columns, clause, read_compared_item)
}

/// Reads the items whose `diff_id` is in `rows`.
pub fn read_compared_items<'a>(
    platform: &'a MappedSchema,
    session: &Session,
    columns: &[Sql],
    rows: &KeySet,
) -> Query<'a, Vec<ComparedItem>> {
    rows.query_by_range_or_list(|key_condition| {
        select_items(
            platform,
            session,
            columns,
            sql!(platform[Items], "{rows} AND {diff_id} :key_condition", key_condition),
            read_compared_item,
        )
    })
}

fn read_compared_item(item: StoredItem, row: &mut Row<'_>) -> ComparedItem {
    ComparedItem { item, values: PackedValues::new(&row.read_remaining()) }
}

pub fn has_items<'a>(platform: &MappedSchema, session: SessionId) -> Query<'a, bool> {
    let select = statement!(
        "items.any",
        platform[Items],
        "SELECT EXISTS (SELECT 1 FROM {table} WHERE {session_id} = :session AND {rows})",
        session
    );
    select.fetch_one(|row| row.read())
}

/// Selects items. `map_item` receives each item, and its row positioned at the first of
/// `extra_columns`.
fn select_items<'a, T: Send + 'a>(
    platform: &'a MappedSchema,
    session: &Session,
    extra_columns: &[Sql],
    clause: Sql,
    map_item: fn(StoredItem, &mut Row<'_>) -> T,
) -> Query<'a, Vec<T>> {
    let (stored_columns, read_item) = project_stored_item(platform, session);
    let select = statement!(
        "items.page",
        platform[Items],
        "SELECT :stored_columns, :extra_columns FROM {table} {index(session_id, diff_id)}
         WHERE {session_id} = :session AND :clause",
        stored_columns,
        extra_columns,
        session = session.id,
        clause
    );
    select.fetch_all(move |row| Ok(map_item(row.read_entity("item", read_item)?, row)))
}

/// Returns the select list of a [`StoredItem`], which starts with its id, and its decoder.
pub(super) fn project_stored_item<'a>(
    platform: &'a MappedSchema,
    session: &Session,
) -> (Vec<Sql>, impl Fn(&mut Row<'_>) -> Result<StoredItem> + Copy + use<'a>) {
    let table = &platform[Items];
    let read_month = create_month_decoder(table);
    let parse_block =
        |code: String| platform.codes().decode_code(CodeSet::BlockReason, &code)?.parse().ok();
    let (contribution_columns, read_contribution) = select_into!(table, TotalsContribution {
        status: "{final_item_status}" => |row| {
            Ok(row.read_or_default::<String>()?.parse().unwrap_or(ItemStatus::Other))
        },
        is_included: build_inclusion_predicate(platform, session),
        amount: "{current_payment_amount}",
    });
    select_into!(table, StoredItem {
        id: "{id}",
        order_bill: "{source_order_bill_id}",
        diff_id: "{diff_id}",
        company: "{project_company_id}",
        station: "{station_id}",
        month: "{bill_yearmonth}" => read_month,
        block: "{hard_block_reason}" => |row| Ok(row.read::<Option<_>>()?.and_then(parse_block)),
        is_flagged_unavailable: "{retained_unavailable_flag} <> 0 OR {retained_unavailable_reason} <> ''"
            => Row::read_or_default,
        is_deleted: "{rows} IS NOT TRUE",
        contribution: vec![build_visibility_predicate(platform), contribution_columns.to_sql()] => |row| {
            Ok(row.read_or_default::<bool>()?.then_some(read_contribution(row)?))
        },
    })
}

/// Deletes `ids` by primary key, so that it never waits for the uncommitted rows of a worker whose
/// lease was taken over. It also filters by `session`, because an id may be reused after a
/// failover.
pub fn delete_items<'a>(
    platform: &MappedSchema,
    session: SessionId,
    ids: &[ItemId],
) -> WorkSetWrite<'a> {
    let deletes = KeySet::from_iter(ids.iter().copied()).query_by_list(|key_condition| {
        let delete = statement!(
            "items.delete",
            platform[Items],
            "DELETE {table} FROM {table} {index(id)} WHERE {id} :key_condition AND {session_id} = :session",
            key_condition,
            session
        );
        delete.fetch_column::<i64>()
    });
    WorkSetWrite(deletes.map(drop))
}

pub fn clear_unavailable_flags<'a>(
    platform: &MappedSchema,
    session: SessionId,
    ids: &[ItemId],
) -> WorkSetWrite<'a> {
    let table = &platform[Items];
    let changes = table.build_set_clause(&values![
        retained_unavailable_flag = false,
        retained_unavailable_reason = NULL
    ]);
    let updates = KeySet::from_iter(ids.iter().copied()).query_by_list(|key_condition| {
        let update = statement!(
            "items.clear_flags",
            table,
            "UPDATE {table} {index(id)} SET :changes WHERE {id} :key_condition AND {session_id} = :session",
            changes,
            key_condition,
            session
        );
        update.fetch_column::<i64>()
    });
    WorkSetWrite(updates.map(drop))
}

/// Fails if a new item of `rows` does not satisfy the profile's `where`, which would hide it from
/// the platform. Only the first item is checked, unless `where` references a column that varies per
/// item.
pub(super) fn require_visible<'a>(
    platform: &MappedSchema,
    session: SessionId,
    rows: impl Iterator<Item = DiffId>,
) -> WorkSetWrite<'a> {
    let table = &platform[Items];
    if !table.has_filter() {
        return WorkSetWrite::empty();
    }
    let varying_fills = table
        .list_fills()
        .filter(|(_, fill)| matches!(fill.value, Fill::Copy { .. } | Fill::Sql(_)));
    let mut varying = table
        .list_mapped_columns()
        .map(|(_, column)| column)
        .chain(varying_fills.map(|(column, _)| column));
    let check_limit =
        if varying.any(|column| table.is_referenced_by_filter(column)) { usize::MAX } else { 1 };
    let hidden_ids = KeySet::from_iter(rows.take(check_limit)).query_by_list(|key_condition| {
        let select = statement!(
            "items.check",
            table,
            "SELECT {diff_id} FROM {table} {index(session_id, diff_id)}
             WHERE {session_id} = :session AND {diff_id} :key_condition AND {rows} IS NOT TRUE LIMIT 1",
            session,
            key_condition
        );
        select.fetch_column::<DiffId>()
    });
    WorkSetWrite(hidden_ids.try_map(|hidden_ids| {
        ensure!(
            hidden_ids.is_empty(),
            "the item of ledger row {} {}",
            hidden_ids[0],
            Items.describe_filter_violation()
        );
        Ok(())
    }))
}
