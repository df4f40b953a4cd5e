//! Reads individual items, with the configuration snapshot of their build.

use super::stored::{build_block_reason_sql, project_stored_item};
use crate::db::{Query, Row, Sql};
use crate::domain::checkpoint::StoredItem;
use crate::domain::ids::{PartnerAccountId, PartnerBillId};
use crate::domain::item::{Locator, QualificationInputs};
use crate::domain::session::Session;
use crate::schema::catalog::TableId::Items;
use crate::schema::profile::codes::CodeSet;
use crate::schema::{MappedSchema, sql, statement};
use crate::storage::key_set::KeySet;
use crate::storage::select_into::{read_non_empty, select_into};

/// A stored item. Codes are decoded to logical names where the profile maps them. They remain
/// strings, because other jobs and older algorithm versions write values that the executor does
/// not.
#[derive(Debug)]
pub struct ItemRecord {
    pub stored: StoredItem,
    pub status: String,
    pub block_reason: Option<String>,
    pub partner_station: Option<String>,
    pub account: Option<PartnerAccountId>,
    pub bill: Option<PartnerBillId>,
    pub has_small_bill: bool,
    pub qualification: QualificationInputs,
    pub ledger_version: Option<String>,
    pub month_rule: Option<String>,
    pub cycle: StoredCycle,
}

#[derive(Debug)]
pub struct StoredCycle {
    pub configured: Option<String>,
    pub resolved: Option<String>,
    pub config_version: Option<String>,
    pub factor_json: Option<String>,
    pub cutoff: Option<String>,
    pub not_calculable_reason: Option<String>,
}

impl ItemRecord {
    /// Iterates over the item's locators: the account, then the bill.
    pub fn list_locators(&self) -> impl Iterator<Item = Locator> + use<> {
        self.account.map(Locator::Account).into_iter().chain(self.bill.map(Locator::Bill))
    }
}

pub fn find_by_ledger_rows<'a>(
    platform: &'a MappedSchema,
    session: &Session,
    rows: &KeySet,
) -> Query<'a, Vec<ItemRecord>> {
    rows.query_by_list(|key_condition| {
        let clause = sql!(platform[Items], "{diff_id} :key_condition", key_condition);
        select_records(
            platform,
            session,
            sql!(platform[Items], "{index(session_id, diff_id)}"),
            clause,
        )
    })
}

pub fn find_by_stations<'a>(
    platform: &'a MappedSchema,
    session: &Session,
    stations: &KeySet,
) -> Query<'a, Vec<ItemRecord>> {
    // The platform's unique key may have `station_id` and `bill_yearmonth` in either order.
    let index = match platform[Items].find_index(&["session_id", "station_id"]) {
        Some(_) => sql!(platform[Items], "{index(session_id, station_id)}"),
        None => sql!(platform[Items], "{index(session_id, bill_yearmonth, station_id)}"),
    };
    stations.query_by_list(|key_condition| {
        select_records(
            platform,
            session,
            index.clone(),
            sql!(platform[Items], "{station_id} :key_condition", key_condition),
        )
    })
}

/// Finds any item that was built from a ledger row, and therefore records its build's
/// configuration.
pub fn find_any_candidate<'a>(
    platform: &'a MappedSchema,
    session: &Session,
) -> Query<'a, Option<ItemRecord>> {
    let clause = sql!(platform[Items], "{source_order_bill_id} IS NULL LIMIT 1");
    let query = select_records(
        platform,
        session,
        sql!(platform[Items], "{index(session_id, source_order_bill_id)}"),
        clause,
    );
    query.map(|mut items| items.pop())
}

fn select_records<'a>(
    platform: &'a MappedSchema,
    session: &Session,
    index: Sql,
    clause: Sql,
) -> Query<'a, Vec<ItemRecord>> {
    let table = &platform[Items];
    let read_name = |row: &mut Row<'_>, set| {
        Ok(read_non_empty(row)?.map(|code| platform.codes().format_code(set, &code)))
    };
    let (stored_columns, read_stored_item) = project_stored_item(platform, session);
    let (qualification_columns, read_qualification) = select_into!(
        table,
        QualificationInputs {
            rent_difference: "{farmer_rent_different}",
            rent_check: "{pre_rent_check_result}",
            amount: "{current_payment_amount}",
        }
    );
    let (cycle_columns, read_cycle) = select_into!(table, StoredCycle {
        configured: "{payment_cycle}" => |row| read_name(row, CodeSet::PaymentCycle),
        resolved: "{resolved_payment_cycle}" => |row| read_name(row, CodeSet::PaymentCycle),
        config_version: "{payment_cycle_config_version}",
        factor_json: "{cycle_factor_json}",
        cutoff: "{payable_cutoff_month}" => |row| {
            Ok(row.read::<Option<_>>()?.map(|text| table.get_month_format().normalize_month(text)))
        },
        not_calculable_reason: "{cycle_not_calculable_reason}" => |row| read_name(row, CodeSet::CycleReason),
    });
    let (columns, read_record) = select_into!(table, ItemRecord {
        stored: stored_columns => read_stored_item,
        status: "{final_item_status}" => Row::read_or_default,
        block_reason: build_block_reason_sql(platform) => |row| read_name(row, CodeSet::BlockReason),
        partner_station: "{partner_station_id}",
        account: "{partner_account_id}",
        bill: "{partner_bill_id}",
        has_small_bill: "{small_bill_id} IS NOT NULL",
        qualification: qualification_columns => read_qualification,
        ledger_version: "{source_financial_version}",
        month_rule: "{bill_month_rule}" => |row| read_name(row, CodeSet::BillMonthRule),
        cycle: cycle_columns => read_cycle,
    });
    let select = statement!(
        "items.records",
        table,
        "SELECT :columns FROM {table} :index WHERE {session_id} = :session AND :clause",
        columns,
        index,
        session = session.id,
        clause
    );
    select.fetch_all(move |row| row.read_entity("item", read_record))
}
