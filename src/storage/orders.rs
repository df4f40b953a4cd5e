//! Reads payment orders and the bills of their published versions.

use anyhow::{Result, ensure};

use super::select_into::{create_month_decoder, select_into};
use super::sessions;
use crate::db::{Query, Row, Sql, ToSql};
use crate::domain::ids::{OrderId, SessionId};
use crate::domain::round::Revision;
use crate::domain::scope::CompanyScope;
use crate::domain::session::Order;
use crate::domain::station_month_index::RetainedBill;
use crate::domain::totals::TotalsContribution;
use crate::schema::catalog::TableId::{Bills, Orders, Sessions};
use crate::schema::profile::codes::{CodeSet, REJECTED};
use crate::schema::{MappedSchema, sql, statement};

pub fn find_order(platform: &MappedSchema, id: OrderId) -> Query<'_, Option<Order>> {
    select_order(platform, id.to_sql()).try_map(Option::transpose)
}

/// Reads the order that `session` revises, using a subquery on the session's row. The inner
/// `Result` is an error if the order's row cannot be decoded.
pub fn find_revised_order(
    platform: &MappedSchema,
    session: SessionId,
) -> Query<'_, Option<Result<Order>>> {
    let order = platform[Sessions].get_column_sql("target_payment_order_id");
    let order = sessions::build_session_subquery(platform, order, session.to_sql());
    select_order(platform, platform[Orders].convert_id("id", &order))
}

fn select_order(platform: &MappedSchema, id: Sql) -> Query<'_, Option<Result<Order>>> {
    let table = &platform[Orders];
    let (columns, read_order) = select_into!(table, Order {
        id: "{id}",
        partner: "{partner_org_id}",
        companies_json: "{project_company_scope_json}",
        status: "{status}" => Row::read_or_default,
        is_rejected: "{status}" => |row| {
            let status: String = row.read_or_default()?;
            Ok(platform.codes().decode_code(CodeSet::OrderStatus, &status) == Some(REJECTED))
        },
        data_version: "{data_version}" => Row::read_or_default,
        submit_round: "{submit_round}" => Row::read_or_default,
    });
    let select = statement!(
        "orders.find",
        table,
        "SELECT :columns FROM {table} WHERE {id} = :id AND {rows}",
        columns,
        id
    );
    select.fetch_optional(move |row| Ok(row.read_entity("payment order", read_order)))
}

/// Builds the FROM and WHERE clauses that select the bills of `revision`, restricted to `companies`
/// if it is `Some`.
pub fn build_bill_source(
    platform: &MappedSchema,
    revision: &Revision,
    companies: Option<&CompanyScope>,
) -> Sql {
    let table = &platform[Bills];
    sql!(
        table,
        "{table} {index(payment_order_id, data_version)}
         WHERE {payment_order_id} = :order AND {data_version} = :version AND {submit_round} = :round
           AND {rows} AND :is_in_scope",
        order = revision.order,
        version = revision.data_version,
        round = revision.submit_round,
        is_in_scope = companies.map_or(true.to_sql(), |companies| sql!(
            table,
            "{project_company_id} IN (:companies)",
            companies
        ))
    )
}

/// Counts the bills whose id is greater than `cursor`. If `companies` is `None`, the query can be
/// an index-only scan.
pub fn count_bills<'a>(
    platform: &MappedSchema,
    revision: &Revision,
    companies: Option<&CompanyScope>,
    cursor: i64,
) -> Query<'a, i64> {
    let bills = build_bill_source(platform, revision, companies);
    statement!(
        "bills.count",
        platform[Bills],
        "SELECT COUNT(*) FROM :bills AND {id} > :cursor",
        bills,
        cursor
    )
    .fetch_one(|row| row.read())
}

/// The count of a set of order bills, and the XOR of their ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BillChecksum {
    pub bill_count: i64,
    id_xor: u64,
}

impl BillChecksum {
    pub(super) fn from_row(row: &mut Row<'_>) -> Result<Self> {
        Ok(Self { bill_count: row.read()?, id_xor: row.read_or_default()? })
    }
}

pub fn checksum_bills<'a>(
    platform: &MappedSchema,
    revision: &Revision,
    companies: &CompanyScope,
) -> Query<'a, BillChecksum> {
    let bills = build_bill_source(platform, revision, Some(companies));
    statement!(
        "bills.checksum",
        platform[Bills],
        "SELECT COUNT(*), BIT_XOR({id}) FROM :bills",
        bills
    )
    .fetch_one(BillChecksum::from_row)
}

pub fn read_next_bills<'a>(
    platform: &MappedSchema,
    revision: &Revision,
    companies: &CompanyScope,
    cursor: i64,
    size: usize,
) -> Query<'a, Vec<RetainedBill>> {
    let table = &platform[Bills];
    let read_month = create_month_decoder(table);
    let (columns, read_bill) = select_into!(table, RetainedBill {
        id: "{id}",
        diff_id: "{diff_id}",
        station: "{station_id}",
        month: "{bill_yearmonth}" => read_month,
        contribution: "{split_type}, {current_payment_amount}" => |row| {
            Ok(TotalsContribution::for_retained_bill(row.read()?, row.read()?))
        },
    });
    let select = statement!(
        "bills.next",
        table,
        "SELECT :columns, {project_company_id} FROM :bills AND {id} > :cursor ORDER BY {id} LIMIT :size",
        columns,
        bills = build_bill_source(platform, revision, Some(companies)),
        cursor,
        size
    );
    let companies = companies.clone();
    select.fetch_all(move |row| {
        row.read_entity("order bill", |row| {
            let bill = read_bill(row)?;
            let company = row.read()?;
            ensure!(
                companies.contains(company),
                "project company {company} is outside the session's scope"
            );
            Ok(bill)
        })
    })
}
