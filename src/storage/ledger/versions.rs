//! What the ledger says about how recently its rows have changed.

use chrono::NaiveDateTime;

use super::rows::{build_bill_predicate, build_selection_predicate};
use crate::db::Query;
use crate::domain::ids::{DiffId, PartnerBillId, PartnerId, StationId};
use crate::domain::month::Month;
use crate::domain::scope::LedgerSelection;
use crate::schema::catalog::TableId::Ledger;
use crate::schema::{MappedSchema, statement};
use crate::storage::KeySet;

/// Each part is `None` if the platform has no such column, or it cannot be read.
#[derive(Clone, Copy, Debug)]
pub struct RowVersion {
    pub version: Option<i64>,
    pub updated_at: Option<NaiveDateTime>,
    pub month: Option<Month>,
    pub partner_bill: Option<PartnerBillId>,
}

/// These rows and maybe some between them, even those that are marked as deleted.
pub fn read_versions<'a>(
    platform: &MappedSchema,
    rows: &KeySet,
) -> Query<'a, Vec<(DiffId, RowVersion)>> {
    let months = platform[Ledger].get_month_format();
    rows.query_by_range_or_list(|among| {
        let select = statement!(
            "ledger.versions",
            platform[Ledger],
            "SELECT {id}, {financial_version}, {update_time}, {share_month}, {partner_bill_id}
             FROM {table} {index(id)} WHERE {id} :among",
            among
        );
        select.fetch_all(move |row| {
            let (id, version, updated_at) = (row.read()?, row.read().ok(), row.read_time()?);
            let month = months.parse_month(&row.read_or_default::<String>()?).ok();
            Ok((id, RowVersion { version, updated_at, month, partner_bill: row.read().ok() }))
        })
    })
}

/// A row that satisfies the candidate condition, its locks aside.
pub struct SelectedRow {
    pub id: DiffId,
    pub station: Option<StationId>,
    pub month: Option<Month>,
    pub updated_at: Option<NaiveDateTime>,
}

/// Any `limit` of the selection's rows, locked ones included.
pub fn sample_selected_rows<'a>(
    platform: &MappedSchema,
    selection: &LedgerSelection,
    limit: usize,
) -> Query<'a, Vec<SelectedRow>> {
    let month_format = platform[Ledger].get_month_format();
    let select = statement!(
        "ledger.sample",
        platform[Ledger],
        "SELECT {id}, {station_id}, {share_month}, {update_time}
         FROM {table} {index(partner_org_id, project_company_id)}
         WHERE :is_selected AND :has_bill AND {rows} LIMIT :limit",
        is_selected = build_selection_predicate(platform, selection),
        has_bill = build_bill_predicate(platform),
        limit
    );
    select.fetch_all(move |row| {
        Ok(SelectedRow {
            id: row.read()?,
            station: row.read().ok(),
            month: month_format.parse_month(&row.read_or_default::<String>()?).ok(),
            updated_at: row.read_time()?,
        })
    })
}

/// Every partner that has a ledger row; none if no index gives them without a scan.
pub fn list_partners<'a>(platform: &MappedSchema) -> Query<'a, Vec<PartnerId>> {
    if platform[Ledger].find_index(&["partner_org_id"]).is_none() {
        return Query::from_value(Vec::new());
    }
    let select = statement!(
        "ledger.partners",
        platform[Ledger],
        "SELECT DISTINCT {partner_org_id} FROM {table}"
    );
    select
        .fetch_column::<Option<PartnerId>>()
        .map(|partners| partners.into_iter().flatten().collect())
}
