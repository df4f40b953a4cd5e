//! Totals of a work set by status, company and month.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use rust_decimal::Decimal;
use serde::Serialize;

use super::text_table::format_table;
use crate::domain::ids::CompanyId;
use crate::domain::scope::CompanyScope;
use crate::domain::totals::{ItemStatus, format_amount};
use crate::storage::items::{ItemSlice, StatusGroup};

#[derive(Clone, Copy, Debug, Serialize)]
pub struct ItemTotal {
    pub count: i64,
    /// The sum of the items' `current_payment_amount`.
    pub amount: Decimal,
}

impl ItemTotal {
    pub fn from_slices<'a>(slices: impl IntoIterator<Item = &'a ItemSlice>) -> Self {
        let zero = Self { count: 0, amount: Decimal::new(0, 2) };
        slices.into_iter().fold(zero, |sum, ItemSlice { group, .. }| Self {
            count: sum.count + group.count,
            amount: sum.amount + group.amount,
        })
    }
}

/// The totals of a set of items: overall, and for each status that a build assigns.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusBreakdown {
    #[serde(flatten)]
    pub all: ItemTotal,
    /// The payable, included items, which a submit pays.
    pub payable: ItemTotal,
    /// Payable new candidates that a REVISE session lists but does not include.
    pub payable_not_included: ItemTotal,
    pub unqualified: ItemTotal,
    pub blocked: ItemTotal,
}

impl StatusBreakdown {
    pub fn from_slices(slices: &[&ItemSlice]) -> Self {
        let filter_by_status = |status: ItemStatus| {
            slices.iter().copied().filter(move |slice| slice.group.status == <&str>::from(status))
        };
        Self {
            all: ItemTotal::from_slices(slices.iter().copied()),
            payable: ItemTotal::from_slices(
                filter_by_status(ItemStatus::Payable).filter(|slice| slice.group.included),
            ),
            payable_not_included: ItemTotal::from_slices(
                filter_by_status(ItemStatus::Payable).filter(|slice| !slice.group.included),
            ),
            unqualified: ItemTotal::from_slices(filter_by_status(ItemStatus::Unqualified)),
            blocked: ItemTotal::from_slices(filter_by_status(ItemStatus::Blocked)),
        }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CompanyTotals {
    pub project_company_id: CompanyId,
    #[serde(flatten)]
    pub totals: StatusBreakdown,
}

#[derive(Debug, Serialize)]
pub struct MonthTotals {
    pub month: String,
    #[serde(flatten)]
    pub totals: StatusBreakdown,
}

pub(super) fn sum_by_status(slices: &[ItemSlice]) -> Vec<StatusGroup> {
    let groups = group_slices(slices, |ItemSlice { group, .. }| {
        (&group.status, &group.block_reason, Reverse(group.included))
    });
    let merge_slices = |slices: Vec<&ItemSlice>| {
        let ItemTotal { count, amount } = ItemTotal::from_slices(slices.iter().copied());
        StatusGroup { count, amount, ..slices[0].group.clone() }
    };
    groups.into_values().map(merge_slices).collect()
}

/// Returns one entry per company in `scope`, including companies without items.
pub(super) fn sum_by_company(slices: &[ItemSlice], scope: &CompanyScope) -> Vec<CompanyTotals> {
    let companies = group_slices(slices, |slice| slice.company);
    let build_totals = |company: &CompanyId| CompanyTotals {
        project_company_id: *company,
        totals: StatusBreakdown::from_slices(companies.get(company).map_or(&[], Vec::as_slice)),
    };
    scope.ids().iter().map(build_totals).collect()
}

pub(super) fn sum_by_month(slices: &[ItemSlice]) -> Vec<MonthTotals> {
    let months = group_slices(slices, |slice| &slice.month).into_iter();
    months
        .map(|(month, slices)| MonthTotals {
            month: month.clone(),
            totals: StatusBreakdown::from_slices(&slices),
        })
        .collect()
}

fn group_slices<'a, K: Ord>(
    slices: &'a [ItemSlice],
    key: impl Fn(&'a ItemSlice) -> K,
) -> BTreeMap<K, Vec<&'a ItemSlice>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    slices.iter().for_each(|slice| groups.entry(key(slice)).or_default().push(slice));
    groups
}

/// Writes a blank line and a table. The last column, `Payable *`, appears only if some payable item
/// is not included.
pub(super) fn write_table(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    rows: Vec<(String, &StatusBreakdown)>,
) -> fmt::Result {
    let mut headings = vec![title, "Items", "Unqualified", "Blocked", "Payable", "Payable amount"];
    if rows.iter().any(|(_, totals)| totals.payable_not_included.count > 0) {
        headings.push("Payable *");
    }
    let rows = rows.into_iter().map(|(label, totals)| {
        let StatusBreakdown { all, payable, payable_not_included, unqualified, blocked } = totals;
        let mut cells = vec![label];
        cells.extend([all, unqualified, blocked, payable].map(|total| total.count.to_string()));
        cells.extend([format_amount(payable.amount), payable_not_included.count.to_string()]);
        cells.truncate(headings.len());
        cells
    });
    writeln!(f, "\n{}", format_table(&headings, rows))
}
