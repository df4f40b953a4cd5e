//! Counts and sums over a work set.

use rust_decimal::Decimal;
use serde::Serialize;

use super::stored::{
    build_block_reason_sql, build_inclusion_predicate, build_visibility_predicate,
};
use crate::db::{Query, Row};
use crate::domain::ids::{CompanyId, SessionId};
use crate::domain::scope::CompanyScope;
use crate::domain::session::Session;
use crate::domain::totals::ItemStatus;
use crate::schema::catalog::TableId::Items;
use crate::schema::profile::codes::CodeSet;
use crate::schema::{MappedSchema, sql, statement};
use crate::storage::select_into::select_into;

/// The totals of the visible items that have the same status and block reason.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusGroup {
    pub status: String,
    pub block_reason: Option<String>,
    /// False for new candidates that a REVISE session displays but does not include.
    pub included: bool,
    pub count: i64,
    /// The sum of the items' `current_payment_amount`.
    pub amount: Decimal,
}

/// A status group of the visible items of one company and month.
#[derive(Debug)]
pub struct ItemSlice {
    pub company: CompanyId,
    /// The month as `yyyy-MM`, or the stored text if it cannot be parsed.
    pub month: String,
    pub group: StatusGroup,
}

/// Aggregates the visible items of `scope` in one scan. All totals are computed from the result.
pub fn read_slices<'a>(
    platform: &'a MappedSchema,
    session: &Session,
    scope: &CompanyScope,
) -> Query<'a, Vec<ItemSlice>> {
    let table = &platform[Items];
    let (group_columns, read_group) = select_into!(table, StatusGroup {
        status: "{final_item_status}" => Row::read_or_default,
        block_reason: build_block_reason_sql(platform) => |row| {
            let code = row.read::<Option<String>>()?;
            Ok(code.map(|code| platform.codes().format_code(CodeSet::BlockReason, &code)))
        },
        included: build_inclusion_predicate(platform, session),
        count: "COUNT(*)",
        amount: "SUM({current_payment_amount})" => |row| {
            Ok(row.read::<Option<_>>()?.unwrap_or(Decimal::new(0, 2)))
        },
    });
    let (columns, read_slice) = select_into!(table, ItemSlice {
        company: "{project_company_id}",
        month: "{bill_yearmonth}" => |row| Ok(table.get_month_format().normalize_month(row.read_or_default()?)),
        group: group_columns => read_group,
    });
    // The first five columns are those that are not aggregates.
    let select = statement!(
        "items.slices",
        table,
        "SELECT :columns FROM {table} {index(session_id, diff_id)}
         WHERE {session_id} = :session AND :is_visible AND {project_company_id} IN (:scope)
         GROUP BY 1, 2, 3, 4, 5",
        columns,
        session = session.id,
        is_visible = build_visibility_predicate(platform),
        scope
    );
    select.fetch_all(read_slice)
}

/// Counts over all items of a session, including those that a revision removed.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ItemCounts {
    pub items: i64,
    pub retained: i64,
    pub payable: i64,
    pub unqualified: i64,
    pub blocked: i64,
    pub duplicate_ledger_rows: i64,
    pub duplicate_station_months: i64,
}

pub fn count_items_by_status<'a>(
    platform: &MappedSchema,
    session: SessionId,
) -> Query<'a, ItemCounts> {
    let table = &platform[Items];
    let count_status = |status: ItemStatus| {
        sql!(table, "SUM({final_item_status} = :status)", status = <&str>::from(status))
    };
    let (columns, read_counts) = select_into!(table, ItemCounts {
        items: "COUNT(*)",
        retained: "COUNT({source_order_bill_id})",
        payable: count_status(ItemStatus::Payable) => Row::read_or_default,
        unqualified: count_status(ItemStatus::Unqualified) => Row::read_or_default,
        blocked: count_status(ItemStatus::Blocked) => Row::read_or_default,
        duplicate_ledger_rows: "COUNT(*) - COUNT(DISTINCT {diff_id})",
        duplicate_station_months: "COUNT(*) - COUNT(DISTINCT {station_id}, {bill_yearmonth})",
    });
    let select = statement!(
        "items.census",
        table,
        "SELECT :columns FROM {table} {index(session_id, diff_id)}
         WHERE {session_id} = :session AND {rows}",
        columns,
        session
    );
    select.fetch_one(read_counts)
}
