//! Reads the sample: the newest rows of each table, some work sets, and the rows they refer to.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::slice;

use anyhow::Result;
use itertools::Itertools;

use super::codes::list_code_columns;
use super::joins::{FOREIGN_KEYS, is_unedited};
use super::sample::{Sample, SampledTable};
use crate::db::{DbError, Pool, run_with_retries};
use crate::domain::identity::TASK_TYPE;
use crate::schema::catalog::TableId;
use crate::schema::catalog::TableId::{Accounts, Items, Sessions, Tasks};
use crate::storage::samples::{Direction, RowFilter};

const NEWEST_ROW_COUNT: usize = 500;
const WORK_SET_COUNT: usize = 12;
/// Read from each end of a work set, and of the tasks of our type.
const ROWS_PER_DIRECTION: usize = 100;
const KEYS_PER_STATEMENT: usize = 1000;

pub struct SampleReader<'a> {
    db: &'a Pool,
    /// Each table, column index and value whose rows have been read.
    requested_keys: HashSet<(TableId, usize, String)>,
}

impl<'a> SampleReader<'a> {
    pub fn new(db: &'a Pool) -> Self {
        Self { db, requested_keys: HashSet::new() }
    }

    /// Marks the table as unreadable if the server denies the read.
    pub async fn read_newest_rows(&self, table: &mut SampledTable) -> Result<()> {
        let sampler = table.build_sampler();
        let query = || sampler.read_rows(None, Direction::Descending, NEWEST_ROW_COUNT);
        match run_with_retries(|| self.db.run(query())).await {
            Err(error) if DbError::is_access_denied(&error) => table.is_unreadable = true,
            rows => table.add_rows(rows?),
        }
        Ok(())
    }

    /// Reads the rows that the columns mapped so far refer to.
    pub async fn read_related_rows(&mut self, sample: &mut Sample) -> Result<()> {
        if let Some(tasks) = sample.get_mut(&Tasks) {
            self.read_matching_rows(tasks, "task_type", vec![TASK_TYPE.into()]).await?;
        }
        for session_id in choose_sessions(sample) {
            for table in sample.values_mut().filter(|table| matches!(table.id, Items | Accounts)) {
                self.read_matching_rows(table, "session_id", vec![session_id.clone()]).await?;
            }
        }
        for key in &FOREIGN_KEYS {
            let rows = sample.get(&key.table).into_iter().flat_map(SampledTable::iter_rows);
            let values = rows.filter_map(|row| key.get_value(row)).map_into().collect();
            if let Some(target) = sample.get_mut(&key.target_table) {
                self.read_matching_rows(target, key.target_column, values).await?;
            }
        }
        Ok(())
    }

    async fn read_matching_rows(
        &mut self,
        table: &mut SampledTable,
        logical_name: &str,
        mut values: Vec<String>,
    ) -> Result<()> {
        let Some(column_index) = table.get_index(logical_name).filter(|_| !table.is_unreadable)
        else {
            return Ok(());
        };
        values.retain(|value| self.requested_keys.insert((table.id, column_index, value.clone())));
        for values in values.chunks(KEYS_PER_STATEMENT) {
            let filter = Some(RowFilter { column_index, values });
            let limit = ROWS_PER_DIRECTION.max(2 * values.len());
            for direction in [Direction::Descending, Direction::Ascending] {
                let sampler = table.build_sampler();
                let rows =
                    run_with_retries(|| self.db.run(sampler.read_rows(filter, direction, limit)))
                        .await?;
                let is_complete = rows.len() < limit;
                table.add_rows(rows);
                if is_complete {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Reads the distinct codes of each table's newest rows, and of each chosen work set.
    pub async fn read_codes(&self, sample: &mut Sample) -> Result<()> {
        let session_ids = choose_sessions(sample);
        for table in sample.values_mut() {
            let indexes =
                list_code_columns(table).into_iter().map(|(_, index)| index).collect_vec();
            if indexes.is_empty() || table.is_unreadable {
                continue;
            }
            let mut filters = vec![None];
            if let Some(column_index) = table.get_index("session_id") {
                let build_filter = |id| RowFilter { column_index, values: slice::from_ref(id) };
                filters.extend(session_ids.iter().map(build_filter).map(Some));
            }
            for filter in filters {
                let sampler = table.build_sampler();
                let query = || sampler.read_distinct_values(filter, &indexes);
                for row in run_with_retries(|| self.db.run(query())).await? {
                    for (index, cell) in indexes.iter().zip_eq(row) {
                        table.codes.entry(*index).or_default().extend(cell);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Chooses the ids of built sessions: first one of each partner and mode, then any. Unedited and
/// new sessions are preferred.
fn choose_sessions(sample: &Sample) -> Vec<String> {
    let sessions = (sample.get(&Sessions).into_iter().flat_map(SampledTable::iter_rows))
        .filter(|session| session.get_text("status") != Some("INIT"))
        .sorted_by_key(|session| Reverse((is_unedited(*session), session.get_number("id"))));
    let firsts =
        sessions.clone().unique_by(|row| (row.get_text("partner_org_id"), row.get_text("mode")));
    let ids = firsts.chain(sessions).filter_map(|session| session.get_text("id"));
    ids.unique().take(WORK_SET_COUNT).map_into().collect()
}
