//! Gathers the facts about mismatching rows in batches, and records each row's classification.

use anyhow::Result;
use chrono::TimeDelta;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::classify::{
    ColumnFacts, Dating, ItemFacts, Origin, RowFacts, SessionFacts, StationMonth, classify_row,
    may_follow_from_collision,
};
use super::columns::{ComparedColumn, find_origins};
use super::context::SessionContext;
use super::difference::{Cause, ColumnDifference, Difference, RowClass, Subject};
use super::hook_examples::{HookExampleCollector, find_hook};
use super::lock_index::LockIndex;
use super::reconciliation::PayableAmounts;
use super::recorder::Recorder;
use super::scripted_blocks::ScriptedBlocks;
use super::stored_values::{IndexedDifference, StoredValues};
use super::values::get_time_resolution;
use crate::domain::ids::{CompanyId, DiffId};
use crate::domain::item::{BlockReason, Item};
use crate::domain::script::Hook;
use crate::schema::ColumnType;
use crate::schema::catalog::TableId::{Items, Ledger};
use crate::storage::items::ComparedItem;
use crate::storage::ledger::{self, RowVersion};

const BATCH_SIZE: usize = 4096;
/// The ledger's columns by which an item's station and cycle are looked up.
const LOCATORS: [&str; 4] =
    ["partner_account_id", "partner_bill_id", "small_account_id", "bill_yearmonth"];

#[derive(Clone, Copy)]
pub struct PlannedItem {
    pub facts: ItemFacts,
    /// `None` for a retained bill.
    pub candidate_company: Option<CompanyId>,
}

/// A row that only one side has, or in which some columns disagree.
pub struct Mismatch {
    pub diff: DiffId,
    /// `None` if we would leave the row out, or fail on it.
    pub planned: Option<PlannedItem>,
    pub stored: Option<ComparedItem>,
    pub columns: Vec<IndexedDifference>,
    pub amounts: PayableAmounts,
    /// Our item, if both sides have the row as a candidate.
    pub item: Option<Box<Item>>,
}

impl Mismatch {
    fn get_stored_facts(&self) -> Option<ItemFacts> {
        let item = &self.stored.as_ref()?.item;
        Some(ItemFacts { station_month: (item.station, item.month), block: item.block })
    }

    fn list_items(&self) -> impl Iterator<Item = ItemFacts> + use<> {
        self.get_stored_facts().into_iter().chain(self.planned.map(|planned| planned.facts))
    }
}

/// A row whose class improves if another row of its station and month has changed. That row may
/// come later in ledger order.
struct DeferredRow {
    difference: Difference,
    station_months: [Option<StationMonth>; 2],
    /// Its class if the other row's change is dated.
    best_class: RowClass,
    amounts: PayableAmounts,
}

pub struct MismatchClassifier<'a> {
    context: SessionContext<'a>,
    columns: &'a [ComparedColumn<'a>],
    /// For each of `columns`.
    origins: Vec<Vec<Origin>>,
    scripted_blocks: Option<ScriptedBlocks<'a>>,
    hook_examples: HookExampleCollector,
    session_facts: SessionFacts,
    pending: Vec<Mismatch>,
    deferred: Vec<DeferredRow>,
    /// Those that an explained row has entered or left.
    changed_station_months: FxHashMap<StationMonth, Dating>,
}

impl<'a> MismatchClassifier<'a> {
    pub fn new(context: SessionContext<'a>, columns: &'a [ComparedColumn<'a>]) -> Self {
        let SessionContext { services, session, order, config, .. } = context;
        let items = &services.platform[Items];
        let session_facts = SessionFacts {
            is_revise: session.is_revise(),
            may_be_edited: session.operation_version > 0,
            has_newer_order: (order.zip(session.order_version))
                .is_some_and(|(order, revised_version)| order.data_version > revised_version),
            ledger_has_update_time: services.platform[Ledger].get_column("update_time").is_some(),
            time_resolution: match items
                .get_column("source_update_time")
                .map(|column| &column.column_type)
            {
                Some(ColumnType::Time { precision }) => get_time_resolution(*precision),
                _ => TimeDelta::seconds(1),
            },
            target_month: config.target_month,
            earlier_target_month: None,
        };
        Self {
            context,
            columns,
            origins: (columns.iter())
                .map(|compared| find_origins(&services.platform, compared.name, compared.column))
                .collect(),
            scripted_blocks: ScriptedBlocks::new(context),
            hook_examples: HookExampleCollector::default(),
            session_facts,
            pending: Vec::new(),
            deferred: Vec::new(),
            changed_station_months: FxHashMap::default(),
        }
    }

    fn read_values<'s>(&'s self, stored: &'s ComparedItem) -> StoredValues<'s> {
        let SessionContext { services, config, .. } = self.context;
        StoredValues {
            platform: &services.platform,
            config,
            scripted_blocks: self.scripted_blocks.as_ref(),
            columns: self.columns,
            stored,
        }
    }

    /// Looks for an earlier month rule in a page of stored items. It must see the first page before
    /// any row is classified, because rows that only we have can precede all stored ones.
    pub fn inspect_page(&mut self, page: &[ComparedItem]) {
        let candidate = page.iter().find(|stored| stored.item.order_bill.is_none());
        let month =
            candidate.and_then(|stored| self.read_values(stored).find_earlier_target_month());
        self.session_facts.earlier_target_month = self.session_facts.earlier_target_month.or(month);
    }

    pub async fn add(&mut self, mismatch: Mismatch, recorder: &mut Recorder<'_>) -> Result<()> {
        self.pending.push(mismatch);
        if self.pending.len() >= BATCH_SIZE {
            self.classify_pending(recorder).await
        } else {
            Ok(())
        }
    }

    pub async fn finish(mut self, recorder: &mut Recorder<'_>) -> Result<()> {
        self.classify_pending(recorder).await?;
        for DeferredRow { mut difference, station_months, best_class, amounts } in self.deferred {
            let keys = station_months.iter().flatten();
            let collision = keys.filter_map(|key| self.changed_station_months.get(key)).min();
            if let Some(class) = collision.map(|dating| best_class.min((*dating).into()))
                && class > difference.class
            {
                difference.class = class;
                difference.because = Some(Cause::Collision);
            }
            recorder.record(difference, amounts)?;
        }
        recorder.comparison.hook_examples = self.hook_examples.finish(self.context).await?;
        Ok(())
    }

    async fn classify_pending(&mut self, recorder: &mut Recorder<'_>) -> Result<()> {
        let mismatches = std::mem::take(&mut self.pending);
        let (versions, locks) = self.read_sources(&mismatches).await?;
        for mut mismatch in mismatches {
            let subject = Subject::Item(mismatch.diff);
            let amounts = mismatch.amounts;
            let row = self.collect_facts(&mut mismatch, &versions, &locks);
            let result = classify_row(&self.session_facts, &row, None);
            let class = result.class;
            let best_class = if may_follow_from_collision(&self.session_facts, &row) {
                classify_row(&self.session_facts, &row, Some(Dating::Dated)).class
            } else {
                class
            };
            let station_months = row.get_station_months();
            let dating = match class {
                RowClass::ChangedSince => Some(Dating::Dated),
                RowClass::Unverified => Some(Dating::Undated),
                _ => None,
            };
            if let Some(dating) = dating.filter(|_| row.has_other_station_month()) {
                for key in station_months.into_iter().flatten() {
                    let known = self.changed_station_months.entry(key).or_insert(dating);
                    *known = dating.min(*known);
                }
            }
            let difference =
                Difference { subject, class, because: result.cause, columns: result.columns };
            if class < RowClass::Unverified && difference.because != Some(Cause::Contradiction) {
                self.collect_hook_examples(&mismatch, &difference);
            }
            if best_class > class {
                self.deferred.push(DeferredRow { difference, station_months, best_class, amounts });
            } else {
                recorder.record(difference, amounts)?;
            }
        }
        Ok(())
    }

    fn collect_hook_examples(&mut self, mismatch: &Mismatch, difference: &Difference) {
        let subject = difference.subject;
        let stored = mismatch.stored.as_ref();
        if let Some(column) =
            stored.and_then(|stored| self.read_values(stored).compare_target_month())
        {
            self.hook_examples.add(Hook::ComputeTargetMonth, subject, None, vec![column]);
        }
        // On another station, the hooks would have had other inputs.
        let has_same_station = mismatch.list_items().map(|item| item.station_month).all_equal();
        let Some(item) = mismatch.item.as_deref().filter(|_| has_same_station) else { return };
        for hook in [Hook::ComputeCycle, Hook::DecideItem] {
            let is_hook_result = |difference: &&ColumnDifference| {
                let index =
                    self.columns.iter().position(|column| column.label == difference.column);
                !difference.is_ignored
                    && index.is_some_and(|index| find_hook(&self.origins[index]) == Some(hook))
            };
            let columns = difference.columns.iter().filter(is_hook_result).cloned().collect_vec();
            if !columns.is_empty() {
                self.hook_examples.add(hook, subject, Some(item), columns);
            }
        }
    }

    async fn read_sources(
        &self,
        mismatches: &[Mismatch],
    ) -> Result<(FxHashMap<DiffId, RowVersion>, LockIndex)> {
        let services = self.context.services;
        let rows = mismatches.iter().map(|mismatch| mismatch.diff).collect();
        let needs_every_station = LockIndex::needs_every_station(&services.platform);
        let needs_station_locks = |mismatch: &&Mismatch| {
            needs_every_station
                || mismatch.list_items().any(|item| item.block == Some(BlockReason::StationLocked))
                || (mismatch.stored.as_ref())
                    .is_some_and(|stored| self.read_values(stored).has_opaque_block())
        };
        let items = mismatches.iter().filter(needs_station_locks).flat_map(Mismatch::list_items);
        let stations = items.map(|item| item.station_month.0).collect();
        let locks = LockIndex::read(&services.platform, &rows, &stations);
        let (versions, locks) =
            services.db.run(ledger::read_versions(&services.platform, &rows).and(locks)).await?;
        Ok((versions.into_iter().collect(), locks))
    }

    fn collect_facts(
        &self,
        mismatch: &mut Mismatch,
        versions: &FxHashMap<DiffId, RowVersion>,
        locks: &LockIndex,
    ) -> RowFacts<'_> {
        let SessionContext { round, history, .. } = self.context;
        let stored_item = mismatch.stored.as_ref().map(|stored| &stored.item);
        let values = mismatch.stored.as_ref().map(|stored| self.read_values(stored));
        let company = (stored_item.map(|item| item.company))
            .or(mismatch.planned.and_then(|planned| planned.candidate_company));
        let station_months =
            mismatch.list_items().map(|item| item.station_month).dedup().collect_vec();
        let with_origins = |differences: Vec<IndexedDifference>| {
            let columns = differences.into_iter();
            columns
                .map(|(index, difference)| ColumnFacts {
                    difference,
                    origins: &self.origins[index],
                })
                .collect()
        };
        RowFacts {
            build_began_at: company
                .map_or(history.get_first_start(), |company| history.get_start(company)),
            is_independent_of_ledger: mismatch
                .planned
                .is_some_and(|planned| planned.candidate_company.is_none())
                || stored_item.is_some_and(|item| {
                    item.order_bill.is_some() || !round.target.contains(item.company)
                }),
            stored: mismatch.get_stored_facts(),
            planned: mismatch.planned.map(|planned| planned.facts),
            recorded: (values.as_ref())
                .map(|values| values.read_recorded_sources(&mismatch.columns))
                .unwrap_or_default(),
            ledger: versions.get(&mismatch.diff).copied(),
            row_locks: (locks.find_row_locks(mismatch.diff, &station_months))
                .map(Into::into)
                .collect(),
            station_locks: (locks.find_station_locks(&station_months))
                .filter(|lock| lock.row != Some(mismatch.diff))
                .map(Into::into)
                .collect(),
            has_other_locator: (mismatch.columns.iter())
                .any(|(_, difference)| LOCATORS.contains(&difference.column.as_str())),
            contradictions: with_origins(
                values.map(|values| values.find_contradictions()).unwrap_or_default(),
            ),
            columns: with_origins(std::mem::take(&mut mismatch.columns)),
        }
    }
}
