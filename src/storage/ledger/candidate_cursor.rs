//! Reads a selection's candidates in id order, with keyset pagination.

use anyhow::{Result, bail};
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::rows::{CandidateReader, build_scope_predicate, build_selection_predicate};
use crate::db::{Pool, Query, QueryExecutor};
use crate::domain::checkpoint::ProgressEstimate;
use crate::domain::ids::DiffId;
use crate::domain::item::Candidate;
use crate::domain::scope::LedgerSelection;
use crate::schema::catalog::TableId::Ledger;
use crate::schema::{MappedSchema, statement};
use crate::storage::{KeySet, locks};

/// The maximum number of rows that are read from a list of their ids. Above it, scanning all of the
/// partner's rows in id order adds little cost and needs no list.
const MAX_LISTED_IDS: usize = 20_000;

pub struct CandidateCursor<'a> {
    db: &'a Pool,
    platform: &'a MappedSchema,
    reader: CandidateReader<'a>,
    /// The unread ids, or `None` if the selection has more than `MAX_LISTED_IDS` rows.
    listed_ids: Option<Vec<DiffId>>,
    cursor: i64,
    /// Computed by an index-only scan. Reading stops at its last row, even if the ledger grows.
    estimate: ProgressEstimate,
}

pub struct CandidatePage {
    pub candidates: Vec<Candidate>,
    /// The highest id covered: every candidate up to it is in this page or an earlier one.
    pub last_id: i64,
}

impl<'a> CandidateCursor<'a> {
    /// Opens a cursor over the candidates whose id is greater than `cursor`.
    pub async fn open(
        db: &'a Pool,
        platform: &'a MappedSchema,
        selection: &LedgerSelection,
        cursor: i64,
    ) -> Result<Self> {
        let (months, mut ids) = db
            .run(
                list_stored_months(platform, selection)
                    .and(list_selected_ids(platform, selection, cursor)),
            )
            .await?;
        for month in months.iter().map(Option::as_deref).unique().collect_vec() {
            if let Err(reason) =
                platform[Ledger].get_month_format().parse_month(month.unwrap_or("NULL"))
                && let Some(row) = db.run(find_row_by_month(platform, selection, month)).await?
            {
                bail!(
                    "ledger row {row} is unreadable: {reason}; correct it, or month_format in the profile"
                );
            }
        }
        ids.sort_unstable();
        let listed_ids = (ids.len() <= MAX_LISTED_IDS).then_some(ids);
        let (remaining, first, last_row) = match &listed_ids {
            Some(ids) => (ids.len() as i64, ids.first().copied(), ids.last().copied()),
            None => db.run(read_id_bounds(platform, selection, cursor)).await?,
        };
        let outlook = ProgressEstimate { remaining_count: remaining, last_row };
        let cursor = first.map_or(cursor, |first| first.0 - 1);
        Ok(Self {
            db,
            platform,
            reader: CandidateReader::new(platform, selection),
            listed_ids,
            cursor,
            estimate: outlook,
        })
    }

    pub fn estimate(&self) -> ProgressEstimate {
        self.estimate
    }

    /// Reads about `size` rows, and returns the unlocked candidates. Returns `None` after the last
    /// page.
    pub async fn read_next_page(&mut self, size: usize) -> Result<Option<CandidatePage>> {
        let Some(DiffId(last)) = self.estimate.last_row.filter(|last| last.0 > self.cursor) else {
            return Ok(None);
        };
        // Rows and locks must be read from one snapshot. A payment changes a row's status and
        // releases its lock, so the old status combined with the released lock would be a false
        // candidate.
        let mut snapshot = self.db.begin_snapshot().await?;
        let mut candidates;
        let locked;
        let through;
        let read_count;
        if let Some(listed_ids) = &mut self.listed_ids {
            let ids = listed_ids.drain(..size.min(listed_ids.len())).collect_vec();
            through = ids.last().map_or(last, |id| id.0);
            read_count = ids.len();
            let ids = KeySet::from_iter(ids);
            (candidates, locked) = snapshot
                .commit_with(
                    self.reader.read_by_ids(&ids).and(locks::find_locked_rows(self.platform, &ids)),
                )
                .await?;
        } else {
            candidates = snapshot.run(self.reader.read_id_range(self.cursor, last, size)).await?;
            through = candidates.get(size - 1).map_or(last, |row| row.id.0);
            read_count = candidates.len();
            // An index range scan is much cheaper than thousands of id lookups, unless the range
            // contains many locks of other rows.
            let range_query = locks::find_locked_rows_in_range(
                self.platform,
                self.cursor + 1..=through,
                2 * size,
            );
            let lock_query = match snapshot.run(range_query).await? {
                Some(locked_rows) => Query::from_value(locked_rows),
                None => locks::find_locked_rows(
                    self.platform,
                    &candidates.iter().map(|row| row.id).collect(),
                ),
            };
            locked = snapshot.commit_with(lock_query).await?;
        }
        self.cursor = through;
        self.estimate.remaining_count =
            if through == last { 0 } else { self.estimate.remaining_count - read_count as i64 };

        let mut locked_ids = FxHashSet::default();
        for (row, status) in locked {
            if candidates.binary_search_by_key(&row, |candidate| candidate.id).is_ok() {
                status?;
                locked_ids.insert(row);
            }
        }
        candidates.retain(|row| !locked_ids.contains(&row.id));
        Ok(Some(CandidatePage { candidates, last_id: through }))
    }
}

/// Reads all stored months of the companies' rows, selected or not, to detect one in another
/// format. Grouping in index order allows a loose index scan.
fn list_stored_months<'a>(
    platform: &MappedSchema,
    selection: &LedgerSelection,
) -> Query<'a, Vec<Option<String>>> {
    let select = statement!(
        "ledger.months",
        platform[Ledger],
        "SELECT {share_month} FROM {table} {index(partner_org_id, project_company_id)}
         WHERE :is_in_scope GROUP BY {partner_org_id}, {project_company_id}, {payment_status}, 1",
        is_in_scope = build_scope_predicate(platform, selection)
    );
    select.fetch_column()
}

/// Reads the count and the minimum and maximum id of the selected rows after `cursor`.
fn read_id_bounds<'a>(
    platform: &MappedSchema,
    selection: &LedgerSelection,
    cursor: i64,
) -> Query<'a, (i64, Option<DiffId>, Option<DiffId>)> {
    let select = statement!(
        "ledger.count",
        platform[Ledger],
        "SELECT COUNT(*), MIN({id}), MAX({id})
         FROM {table} {index(partner_org_id, project_company_id)} WHERE :is_selected AND {id} > :cursor",
        is_selected = build_selection_predicate(platform, selection),
        cursor
    );
    select.fetch_one(|row| Ok((row.read()?, row.read()?, row.read()?)))
}

fn list_selected_ids<'a>(
    platform: &MappedSchema,
    selection: &LedgerSelection,
    cursor: i64,
) -> Query<'a, Vec<DiffId>> {
    let select = statement!(
        "ledger.list",
        platform[Ledger],
        "SELECT {id} FROM {table} {index(partner_org_id, project_company_id)}
         WHERE :is_selected AND {id} > :cursor LIMIT :limit",
        is_selected = build_selection_predicate(platform, selection),
        cursor,
        limit = MAX_LISTED_IDS + 1
    );
    select.fetch_column()
}

/// Finds a row whose stored month is `month` and that satisfies all other candidate conditions.
fn find_row_by_month<'a>(
    platform: &MappedSchema,
    selection: &LedgerSelection,
    month: Option<&str>,
) -> Query<'a, Option<DiffId>> {
    let select = statement!(
        "ledger.odd_month",
        platform[Ledger],
        "SELECT {id} FROM {table} {index(partner_org_id, project_company_id)}
         WHERE :is_in_scope AND CAST({share_month} AS CHAR) <=> :month
           AND {partner_bill_id} IS NOT NULL AND {rows} LIMIT 1",
        is_in_scope = build_scope_predicate(platform, selection),
        month
    );
    select.fetch_optional(|row| row.read())
}
