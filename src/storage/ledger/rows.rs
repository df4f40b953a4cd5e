//! Reads ledger rows as candidates.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::db::{FromCell, NULL, Query, Row, Sql};
use crate::domain::ids::{CompanyId, DiffId, PartnerId, StationId};
use crate::domain::item::{Candidate, Locator, QualificationInputs};
use crate::domain::month::Month;
use crate::domain::packed_values::PackedValues;
use crate::domain::scope::{LedgerSelection, PAYMENT_STATUSES};
use crate::schema::catalog::COPIED_COLUMNS;
use crate::schema::catalog::TableId::{Items, Ledger, Locks};
use crate::schema::profile::Fill;
use crate::schema::{Column, MappedSchema, sql, statement};
use crate::storage::select_into::{create_month_decoder, select_into};
use crate::storage::{KeySet, locks};

/// Lists a candidate's copied columns in order: the item column's name (logical, or physical for a
/// `fill`), and the ledger column if it exists.
pub fn list_copied_columns(platform: &MappedSchema) -> Vec<(&str, Option<&Column>)> {
    let ledger = &platform[Ledger];
    let logical_names = Ledger.list_copied_names().into_iter();
    let fill_columns =
        platform[Items].list_fills().filter_map(|(column, fill)| match &fill.value {
            Fill::Copy { row, .. } => {
                Some((column.name.as_str(), ledger.find_physical_column(row)))
            }
            _ => None,
        });
    logical_names
        .map(|(source, name)| (name, ledger.get_column(source)))
        .chain(fill_columns)
        .collect()
}

pub(super) fn build_company_predicate(platform: &MappedSchema, selection: &LedgerSelection) -> Sql {
    sql!(
        platform[Ledger],
        "{partner_org_id} = :partner AND {project_company_id} IN (:companies)",
        partner = selection.partner,
        companies = selection.companies
    )
}

pub(super) fn build_status_predicate(platform: &MappedSchema) -> Sql {
    sql!(platform[Ledger], "{payment_status} IN (:statuses)", statuses = &PAYMENT_STATUSES[..])
}

pub(super) fn build_month_predicate(platform: &MappedSchema, selection: &LedgerSelection) -> Sql {
    let table = &platform[Ledger];
    sql!(
        table,
        "{share_month} BETWEEN :first AND :last",
        first = table.encode_month("share_month", selection.start),
        last = table.encode_month("share_month", selection.end)
    )
}

pub(super) fn build_bill_predicate(platform: &MappedSchema) -> Sql {
    sql!(platform[Ledger], "{partner_bill_id} IS NOT NULL")
}

/// Builds the predicate for the partner and companies of `selection`, and the payable payment
/// statuses.
pub(super) fn build_scope_predicate(platform: &MappedSchema, selection: &LedgerSelection) -> Sql {
    let has_company = build_company_predicate(platform, selection);
    let has_status = build_status_predicate(platform);
    sql!(platform[Ledger], ":has_company AND :has_status", has_company, has_status)
}

/// Builds the part of the candidate predicate that both ledger indexes cover.
pub(super) fn build_selection_predicate(
    platform: &MappedSchema,
    selection: &LedgerSelection,
) -> Sql {
    let is_in_scope = build_scope_predicate(platform, selection);
    let has_month = build_month_predicate(platform, selection);
    sql!(platform[Ledger], ":is_in_scope AND :has_month", is_in_scope, has_month)
}

/// Reads the candidates of a selection. The caller filters out locked rows.
pub struct CandidateReader<'a> {
    platform: &'a MappedSchema,
    copied_columns: Vec<Sql>,
    /// The indexes of the FLOAT columns in `copied_columns`.
    float_indexes: Arc<[usize]>,
    selection: Arc<LedgerSelection>,
    is_candidate: Sql,
}

impl<'a> CandidateReader<'a> {
    pub fn new(platform: &'a MappedSchema, selection: &LedgerSelection) -> Self {
        let is_selected = build_selection_predicate(platform, selection);
        let is_candidate = sql!(
            platform[Ledger],
            ":is_selected AND :has_bill AND {rows}",
            is_selected,
            has_bill = build_bill_predicate(platform)
        );
        let sources =
            list_copied_columns(platform).into_iter().map(|(_, source)| source).collect_vec();
        let is_float = |column: &Column| column.declared_type.starts_with("float");
        let copied_columns = sources.iter().map(|source| match source {
            // The server prints only six digits of a FLOAT, and all digits of a DOUBLE.
            Some(column) if is_float(column) => Sql::from_trusted(format!("{} + 0e0", column.sql)),
            Some(column) => column.sql.clone(),
            None => NULL,
        });
        Self {
            platform,
            copied_columns: copied_columns.collect(),
            float_indexes: sources
                .iter()
                .positions(|source| source.is_some_and(is_float))
                .collect(),
            selection: selection.clone().into(),
            is_candidate,
        }
    }

    /// Reads the candidates in `ids`, in id order. The result may include other candidates in the
    /// same id range.
    pub fn read_by_ids(&self, ids: &KeySet) -> Query<'a, Vec<Candidate>> {
        let table = &self.platform[Ledger];
        ids.query_by_range_or_list(|key_condition| {
            self.select_candidates(
                sql!(table, "{index(id)}"),
                sql!(table, "{id} :key_condition ORDER BY {id}", key_condition),
                0,
            )
        })
    }

    /// Reads the first `size` candidates with an id in `(after, through]`.
    pub(super) fn read_id_range(
        &self,
        after: i64,
        through: i64,
        size: usize,
    ) -> Query<'a, Vec<Candidate>> {
        let table = &self.platform[Ledger];
        let clause = sql!(
            table,
            "{id} > :after AND {id} <= :through ORDER BY {id} LIMIT :size",
            after,
            through,
            size
        );
        self.select_candidates(sql!(table, "{index(partner_org_id, id)}"), clause, size)
    }

    fn select_candidates(
        &self,
        index: Sql,
        clause: Sql,
        capacity: usize,
    ) -> Query<'a, Vec<Candidate>> {
        let table = &self.platform[Ledger];
        let read_month = create_month_decoder(table);
        let (key_columns, read_keys) = select_into!(table, CandidateKeys {
            id: "{id}",
            partner: "{partner_org_id}",
            company: "{project_company_id}",
            month: "{share_month}" => read_month,
            station: "{station_id}",
        });
        let select = statement!(
            "ledger.candidates",
            table,
            "SELECT :key_columns, :copied_columns FROM {table} :index WHERE :is_candidate AND :clause",
            key_columns,
            copied_columns = self.copied_columns,
            index,
            is_candidate = self.is_candidate,
            clause
        );
        let input_indexes = RULE_INPUT_COLUMNS.map(find_copied_index);
        let selection = self.selection.clone();
        let float_indexes = self.float_indexes.clone();
        select.fold(Vec::with_capacity(capacity), move |candidates, row| {
            let keys = row.read_entity("ledger row", read_keys)?;
            let CandidateKeys { id, partner, company, .. } = keys;
            let candidate = read_candidate(keys, row, input_indexes, &float_indexes)
                .with_context(|| format!("ledger row {id} is unreadable"))?;
            ensure!(
                partner == selection.partner && selection.companies.contains(company),
                "the server selected ledger row {id} of partner {partner} and company {company}, which is \
                 outside the session's scope: check the types of partner_org_id and project_company_id"
            );
            candidates.push(candidate);
            Ok(())
        })
    }
}

/// The columns of a candidate that precede its copied columns.
struct CandidateKeys {
    id: DiffId,
    partner: PartnerId,
    company: CompanyId,
    month: Month,
    station: Option<StationId>,
}

/// The copied columns that are also inputs of the rules.
const RULE_INPUT_COLUMNS: [&str; 7] = [
    "partner_bill_id",
    "partner_account_id",
    "small_bill_id",
    "small_account_id",
    "farmer_rent_different",
    "pre_rent_check_result",
    "current_payment_amount",
];

fn find_copied_index(name: &str) -> usize {
    COPIED_COLUMNS
        .iter()
        .position(|column| *column == name)
        .expect("every rule input is a copied column")
}

fn read_candidate(
    CandidateKeys { id, company, month, station, .. }: CandidateKeys,
    row: &mut Row<'_>,
    input_indexes: [usize; 7],
    float_indexes: &[usize],
) -> Result<Candidate> {
    let mut values = row.read_remaining();
    for index in float_indexes {
        if let Some(value) = &mut values[*index] {
            // Formats the value as the shortest text that round-trips to the same FLOAT.
            *value = str::from_utf8(value)?.parse::<f32>()?.to_string().into_bytes().into();
        }
    }
    let [bill, account, small_bill, small_account, rent_difference, rent_check, amount] =
        input_indexes;
    Ok(Candidate {
        id,
        company,
        month,
        station,
        partner_bill: decode_copied_value(&values, bill)?,
        partner_account: decode_copied_value(&values, account)?,
        has_small_bill: values[small_bill].is_some(),
        small_account: decode_copied_value(&values, small_account)?,
        qualification: QualificationInputs {
            rent_difference: decode_copied_value(&values, rent_difference)?,
            rent_check: decode_copied_value(&values, rent_check)?,
            amount: decode_copied_value(&values, amount)?,
        },
        copied_values: PackedValues::new(&values),
    })
}

fn decode_copied_value<T: FromCell>(values: &[Option<Cow<'_, [u8]>>], index: usize) -> Result<T> {
    Row::decode_cell(COPIED_COLUMNS[index], values[index].as_deref())
}

/// Counts rows to explain an empty work set: all rows of the selected companies, those that also
/// have a selected month and status, and those that also have a partner bill and no live lock.
pub fn count_rows_by_filter<'a>(
    platform: &MappedSchema,
    selection: &LedgerSelection,
) -> Query<'a, [i64; 3]> {
    let is_locked = sql!(
        platform[Locks],
        "(SELECT 1 FROM {table} WHERE {diff_id} = :row AND :is_unreleased AND {rows} LIMIT 1) IS NOT NULL",
        row = platform[Locks].convert_id("diff_id", &platform[Ledger].get_column_sql("id")),
        is_unreleased = locks::build_unreleased_predicate(platform)
    );
    let select = statement!(
        "ledger.funnel",
        platform[Ledger],
        "SELECT COUNT(*), COUNT(IF(:is_selected, 1, NULL)),
           COUNT(IF(:is_selected AND {partner_bill_id} IS NOT NULL AND NOT :is_locked, 1, NULL))
         FROM {table} WHERE {partner_org_id} = :partner AND {project_company_id} IN (:companies) AND {rows}",
        is_selected = build_selection_predicate(platform, selection),
        is_locked,
        partner = selection.partner,
        companies = selection.companies
    );
    select.fetch_one(|row| Ok([row.read()?, row.read()?, row.read()?]))
}

/// Reads the locators of the 200 newest ledger rows, each with its partner.
pub fn read_newest_locators<'a>(platform: &MappedSchema) -> Query<'a, Vec<(PartnerId, Locator)>> {
    let select = statement!(
        "ledger.newest",
        platform[Ledger],
        "SELECT {partner_org_id}, {partner_account_id}, {partner_bill_id} FROM {table} {index(id)}
         WHERE {partner_org_id} IS NOT NULL AND {partner_bill_id} IS NOT NULL AND {rows}
         ORDER BY {id} DESC LIMIT 200"
    );
    select.fold(Vec::new(), |locators, row| {
        let partner = row.read()?;
        if let Some(account) = row.read()? {
            locators.push((partner, Locator::Account(account)));
        }
        locators.push((partner, Locator::Bill(row.read()?)));
        Ok(())
    })
}
