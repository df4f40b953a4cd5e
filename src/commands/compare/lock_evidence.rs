//! Which `lock_status` codes Java has demonstrably treated as the profile says.

use std::collections::BTreeSet;

use anyhow::Result;
use chrono::NaiveDateTime;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::context::SessionContext;
use super::lock_index::LockIndex;
use crate::schema::catalog::TableId::Items;
use crate::storage::context::AppContext;
use crate::storage::{items, ledger};

/// Evidence is a lower bound, so a sample can only leave a rare code unconfirmed.
const MAX_SAMPLED_ROWS: usize = 8000;

#[derive(Clone, Debug, Default)]
pub struct LockEvidence {
    codes: BTreeSet<String>,
    /// Released codes of undated locks on stored items. A submission after the build would have put
    /// its live locks on the same items.
    undated_codes: BTreeSet<String>,
    build_began_at: NaiveDateTime,
}

impl LockEvidence {
    /// A released code is confirmed by an item that Java built although its row had such a lock. A
    /// live code is confirmed by a row that Java left out, and that had no other live lock.
    pub async fn read(context: SessionContext<'_>) -> Result<Self> {
        let SessionContext { services, session, round, config, history, .. } = context;
        let AppContext { db, platform, .. } = services;
        let build_began_at = history.get_first_start();
        let selection = round.added.restrict_to_month(config.target_month);
        let rows =
            db.run(ledger::sample_selected_rows(platform, &selection, MAX_SAMPLED_ROWS)).await?;
        let ids = rows.iter().map(|row| row.id).collect();
        let needs_stations = LockIndex::needs_every_station(platform);
        let stations =
            rows.iter().filter_map(|row| row.station).filter(|_| needs_stations).collect();
        let index = db.run(LockIndex::read(platform, &ids, &stations)).await?;

        let mut locked_rows = Vec::new();
        for row in rows {
            let station_months = Vec::from_iter(row.station.zip(row.month));
            let locks =
                index.find_row_locks(row.id, &station_months).filter(|lock| lock.is_visible);
            let locks = locks.cloned().collect_vec();
            let is_unchanged = row.updated_at.is_none_or(|time| time < build_began_at)
                && locks
                    .iter()
                    .all(|lock| lock.updated_at.is_none_or(|time| time < build_began_at));
            if is_unchanged && !locks.is_empty() {
                locked_rows.push((row.id, locks));
            }
        }
        let ids = locked_rows.iter().map(|(id, _)| *id).collect();
        let any_column = [platform[Items].get_column_sql("id")];
        let stored =
            db.run(items::read_compared_items(platform, session, &any_column, &ids)).await?;
        let stored: FxHashMap<_, _> =
            stored.into_iter().map(|stored| (stored.item.diff_id, stored.item)).collect();

        let mut evidence = Self { build_began_at, ..Self::default() };
        for (id, locks) in locked_rows {
            let live_locks = locks.iter().filter(|lock| lock.is_unreleased);
            let live_codes = live_locks.map(|lock| &lock.status).unique().collect_vec();
            match (stored.get(&id), &live_codes[..]) {
                (Some(item), []) if item.order_bill.is_none() => {
                    for lock in &locks {
                        let is_dated = lock.updated_at.is_some();
                        let codes = if is_dated {
                            &mut evidence.codes
                        } else {
                            &mut evidence.undated_codes
                        };
                        codes.insert(lock.status.clone());
                    }
                }
                // REVISE also leaves out the rows whose station and month it already covers.
                (None, [code]) if !session.is_revise() => {
                    evidence.codes.insert((*code).clone());
                }
                _ => {}
            }
        }
        Ok(evidence)
    }

    pub fn has_undated_codes(&self) -> bool {
        !self.undated_codes.is_empty()
    }

    /// `last_submission` is `None` if no session of the partner was ever submitted, and `Some(None)`
    /// if one was at an unknown time.
    pub fn confirms_code(
        &self,
        code: &str,
        last_submission: Option<Option<NaiveDateTime>>,
    ) -> bool {
        let is_before_build = |time: Option<_>| time.is_some_and(|time| time < self.build_began_at);
        self.codes.contains(code)
            || (self.undated_codes.contains(code) && last_submission.is_none_or(is_before_build))
    }
}
