//! Reads the partner account and partner bill that a stored item was built from.

use rustc_hash::FxHashMap;

use crate::db::Query;
use crate::domain::ids::{DiffId, SessionId};
use crate::domain::item::Locator;
use crate::schema::catalog::TableId::{Items, Ledger};
use crate::schema::{MappedSchema, statement};
use crate::storage::key_set::KeySet;

/// Maps each of `rows` to its account and bill locators. Reads them from the items, or from the
/// ledger if the item table lacks either column.
pub fn read_locators<'a>(
    platform: &MappedSchema,
    session: SessionId,
    rows: &KeySet,
) -> Query<'a, FxHashMap<DiffId, [Option<Locator>; 2]>> {
    let items = &platform[Items];
    let has_copies =
        items.get_column("partner_account_id").and(items.get_column("partner_bill_id")).is_some();
    let query = rows.query_by_list(|key_condition| {
        let select = if has_copies {
            statement!(
                "items.locators",
                items,
                "SELECT {diff_id}, {partner_account_id}, {partner_bill_id}
                 FROM {table} {index(session_id, diff_id)}
                 WHERE {session_id} = :session AND {diff_id} :key_condition",
                session,
                key_condition
            )
        } else {
            statement!(
                "ledger.locators",
                platform[Ledger],
                "SELECT {id}, {partner_account_id}, {partner_bill_id} FROM {table} WHERE {id} :key_condition",
                key_condition
            )
        };
        select.fetch_all(|row| {
            let diff_id = row.read()?;
            let account = row.read::<Option<_>>()?.map(Locator::Account);
            Ok((diff_id, [account, row.read::<Option<_>>()?.map(Locator::Bill)]))
        })
    });
    query.map(FxHashMap::from_iter)
}
