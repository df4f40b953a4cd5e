//! Reads arbitrary ledger rows, and evaluates the candidate conditions of a selection on them.

use chrono::NaiveDateTime;
use rust_decimal::Decimal;

use super::rows::{
    build_bill_predicate, build_company_predicate, build_month_predicate, build_status_predicate,
};
use crate::db::{Query, Row};
use crate::domain::ids::{
    CompanyId, DiffId, PartnerAccountId, PartnerBillId, PartnerId, StationId,
};
use crate::domain::item::Locator;
use crate::domain::month::Month;
use crate::domain::scope::LedgerSelection;
use crate::schema::catalog::TableId::Ledger;
use crate::schema::{MappedSchema, statement};
use crate::storage::KeySet;
use crate::storage::select_into::select_into;

/// The current state of a ledger row.
#[derive(Debug)]
pub struct LedgerRow {
    pub id: DiffId,
    pub partner: PartnerId,
    pub company: Option<CompanyId>,
    /// The parsed month, or the stored text if it cannot be parsed.
    pub month: Result<Month, String>,
    pub station: Option<StationId>,
    pub partner_station: Option<String>,
    pub account: Option<PartnerAccountId>,
    pub bill: Option<PartnerBillId>,
    pub payment_status: Option<String>,
    pub amount: Option<Decimal>,
    pub version: Option<String>,
    pub updated_at: Option<NaiveDateTime>,
    pub conditions: CandidateConditions,
}

/// The result of each term of the candidate predicate, as evaluated by the server.
#[derive(Debug)]
pub struct CandidateConditions {
    pub company: bool,
    pub month: bool,
    pub month_rule: bool,
    pub status: bool,
    pub bill: bool,
}

impl LedgerRow {
    /// Iterates over the row's locators: the account, then the bill.
    pub fn list_locators(&self) -> impl Iterator<Item = Locator> + use<> {
        self.account.map(Locator::Account).into_iter().chain(self.bill.map(Locator::Bill))
    }
}

/// Reads the rows `ids`, and evaluates the conditions of `selection` on each. `target_month` is the
/// only month that the partner's month rule allows, if it has one.
pub fn evaluate_candidate_conditions<'a>(
    platform: &'a MappedSchema,
    ids: &KeySet,
    selection: &LedgerSelection,
    target_month: Option<Month>,
) -> Query<'a, Vec<LedgerRow>> {
    let table = &platform[Ledger];
    let (condition_columns, read_conditions) = select_into!(table, CandidateConditions {
        company: build_company_predicate(platform, selection) => Row::read_or_default,
        month: build_month_predicate(platform, selection) => Row::read_or_default,
        month_rule: build_month_predicate(platform, &selection.restrict_to_month(target_month)) => Row::read_or_default,
        status: build_status_predicate(platform) => Row::read_or_default,
        bill: build_bill_predicate(platform) => Row::read_or_default,
    });
    let (columns, read_ledger_row) = select_into!(table, LedgerRow {
        id: "{id}",
        partner: "{partner_org_id}",
        company: "{project_company_id}",
        month: "{share_month}" => |row| {
            let text: String = row.read_or_default()?;
            Ok(table.get_month_format().parse_month(&text).map_err(|_| text))
        },
        station: "{station_id}",
        partner_station: "{partner_station_id}",
        account: "{partner_account_id}",
        bill: "{partner_bill_id}",
        payment_status: "{payment_status}",
        amount: "{current_payment_amount}",
        version: "{financial_version}",
        updated_at: "{update_time}" => Row::read_time,
        conditions: condition_columns => read_conditions,
    });
    ids.query_by_list(|key_condition| {
        let select = statement!(
            "ledger.rows",
            table,
            "SELECT :columns FROM {table} WHERE {id} :key_condition AND {rows}",
            columns,
            key_condition
        );
        select.fetch_all(move |row| row.read_entity("ledger row", read_ledger_row))
    })
}
