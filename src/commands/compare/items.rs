//! Pairs the items that the planner gives with the stored ones. Both come in ledger order, so only a
//! batch of each is in memory.

use anyhow::Result;
use futures_util::TryStreamExt;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::mpsc;

use super::classify::ItemFacts;
use super::columns::{ComparedColumn, is_repeatable};
use super::context::SessionContext;
use super::difference::{Difference, Subject};
use super::evidence::EvidenceCollector;
use super::mismatches::{Mismatch, MismatchClassifier, PlannedItem};
use super::reconciliation::PayableAmounts;
use super::recorder::Recorder;
use super::stored_values::IndexedDifference;
use crate::builder::planner;
use crate::builder::planner::{BatchWrite, PlannedBatch, PlannerState};
use crate::db::{Sql, SqlValue};
use crate::domain::checkpoint::StoredItem;
use crate::domain::ids::DiffId;
use crate::domain::item::Item;
use crate::domain::station_month_index::RetainedBill;
use crate::domain::totals::TotalsContribution;
use crate::schema::catalog::TableId::Items;
use crate::storage::expressions;
use crate::storage::items::{self, ComparedItem, ItemColumn};

/// Rows of a stored page and of a planned batch.
const BATCH_SIZE: usize = 4096;

pub async fn compare_items(context: SessionContext<'_>, recorder: &mut Recorder<'_>) -> Result<()> {
    let SessionContext { services, session, round, config, .. } = context;
    let platform = &*services.platform;
    let mut planned = items::build_candidate_columns(platform, session, round, config);
    planned.retain(|written| {
        is_repeatable(&platform[Items], written.name, written.column)
            && (session.is_revise() || written.name != "included_in_revise")
    });
    let columns = (planned.iter())
        .map(|written| context.create_column(Items, written.name, written.column))
        .collect_vec();
    let selected = columns.iter().map(|compared| compared.column.sql.clone()).collect_vec();

    let (page_sender, pages) = mpsc::channel(1);
    let start = PlannerState {
        max_batch_size: BATCH_SIZE,
        ..PlannerState::from_empty_work_set(round, config)
    };
    let (mut steps, planning) = planner::plan_batches(services, round, config, start);
    let mut pairing = Pairing {
        context,
        planned: &planned,
        columns: &columns,
        selected: &selected,
        pages,
        page: Vec::new().into_iter(),
        retained_rows: FxHashSet::default(),
        has_amounts: platform[Items].get_column("current_payment_amount").is_some(),
        classifier: MismatchClassifier::new(context, &columns),
        evidence: EvidenceCollector::new(context, &columns),
        recorder,
    };
    let comparing = async {
        while let Some(step) = steps.try_next().await? {
            pairing.compare_step(step).await?;
        }
        pairing.finish().await
    };
    let reading = read_pages(context, &selected, page_sender);
    tokio::try_join!(reading, async { Ok(planning.await) }, comparing).map(drop)
}

async fn read_pages(
    SessionContext { services, session, .. }: SessionContext<'_>,
    selected: &[Sql],
    pages: mpsc::Sender<Vec<ComparedItem>>,
) -> Result<()> {
    let mut cursor = Some(DiffId(i64::MIN));
    while let Some(after) = cursor
        && let Ok(permit) = pages.reserve().await
    {
        let select =
            items::read_compared_page(&services.platform, session, selected, after, BATCH_SIZE);
        let page = services.db.run(select).await?;
        cursor = page.get(BATCH_SIZE - 1).map(|stored| stored.item.diff_id);
        permit.send(page);
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum PlannedRow<'a> {
    Retained(&'a RetainedBill),
    Candidate(&'a Item),
}

impl PlannedRow<'_> {
    fn get_share(self) -> TotalsContribution {
        match self {
            Self::Retained(bill) => bill.contribution,
            Self::Candidate(item) => item.get_contribution(),
        }
    }

    fn to_planned_item(self) -> PlannedItem {
        match self {
            Self::Retained(bill) => PlannedItem {
                facts: ItemFacts { station_month: (bill.station, bill.month), block: None },
                candidate_company: None,
            },
            Self::Candidate(item) => {
                // A script's own code stands for the built-in reason that it replaced.
                let replaced_block =
                    item.get_custom_block().and(item.built_in_blocks.iter().next());
                let block = item.block.or(replaced_block);
                PlannedItem {
                    facts: ItemFacts { station_month: (item.station, item.row.month), block },
                    candidate_company: Some(item.row.company),
                }
            }
        }
    }
}

struct Pairing<'a, 'r> {
    context: SessionContext<'a>,
    /// These three lists have the same columns in the same order.
    planned: &'a [ItemColumn<'a>],
    columns: &'a [ComparedColumn<'a>],
    selected: &'a [Sql],
    pages: mpsc::Receiver<Vec<ComparedItem>>,
    page: std::vec::IntoIter<ComparedItem>,
    /// The ledger rows of the retained bills, which are compared first and out of ledger order.
    retained_rows: FxHashSet<DiffId>,
    /// If the item table has no amount column, both payable totals are 0.
    has_amounts: bool,
    classifier: MismatchClassifier<'a>,
    evidence: EvidenceCollector<'a>,
    recorder: &'a mut Recorder<'r>,
}

impl Pairing<'_, '_> {
    async fn compare_step(&mut self, step: PlannedBatch) -> Result<()> {
        let PlannedBatch { write, checkpoint, mut totals, faults, .. } = step;
        faults.iter().for_each(|fault| self.recorder.comparison.add_fault(fault));
        match write {
            BatchWrite::Retained(bills) => self.compare_retained(&bills).await?,
            BatchWrite::ClearFlags(_) => {}
            BatchWrite::Candidates(items) => {
                let failing_rows = faults.iter().map(|fault| fault.diff).collect();
                self.compare_candidates(&items, failing_rows).await?;
            }
        }
        if !self.has_amounts {
            totals.payable_amount = 0.into();
        }
        self.recorder.comparison.our_totals = totals;
        self.recorder
            .observer
            .report_progress(checkpoint.processed_count, checkpoint.estimate_total_count());
        Ok(())
    }

    async fn finish(mut self) -> Result<()> {
        self.find_stored(DiffId(i64::MAX)).await?;
        self.recorder.comparison.evidence = self.evidence.finish();
        self.classifier.finish(self.recorder).await
    }

    async fn compare_retained(&mut self, bills: &[RetainedBill]) -> Result<()> {
        let SessionContext { services, session, round, .. } = self.context;
        let platform = &*services.platform;
        let Some(revision) = &round.revision else { return Ok(()) };
        let mut written = items::build_retained_columns(platform, session);
        written.retain(|written| {
            self.columns.iter().any(|compared| compared.column.name == written.column.name)
        });
        let rows = bills.iter().map(|bill| bill.diff_id).collect();
        let (our_values, stored_items) = tokio::try_join!(
            services.db.run(items::read_retained_values(
                platform,
                (round, revision),
                &written,
                bills
            )),
            services.db.run(items::read_compared_items(platform, session, self.selected, &rows))
        )?;
        let our_values: FxHashMap<_, _> = our_values.into_iter().collect();
        let mut stored_items: FxHashMap<_, _> =
            stored_items.into_iter().map(|stored| (stored.item.diff_id, stored)).collect();
        for bill in bills {
            self.retained_rows.insert(bill.diff_id);
            let values = our_values.get(&bill.diff_id);
            // A bill that was deleted between the two reads has no values.
            let stored = stored_items.remove(&bill.diff_id).filter(|_| values.is_some());
            let columns = self.find_differences(stored.as_ref(), |index| {
                Some(self.columns[index].column.column_type.decode_value(values?.get(index)))
            });
            self.record_row(bill.diff_id, Some(PlannedRow::Retained(bill)), stored, columns)
                .await?;
        }
        Ok(())
    }

    /// `failing_rows` would fail our build, and so have no item.
    async fn compare_candidates(
        &mut self,
        items: &[Item],
        failing_rows: Vec<DiffId>,
    ) -> Result<()> {
        let evaluated = self.evaluate_expressions(items).await?;
        let mut rows = Vec::from_iter(failing_rows.into_iter().map(|diff| (diff, None)));
        rows.extend(items.iter().map(|item| (item.row.id, Some(item))));
        rows.sort_by_key(|(diff, _)| *diff);
        for (diff, item) in rows {
            let stored = self.find_stored(diff).await?;
            let Some(item) = item else {
                self.record_row(diff, None, stored, Vec::new()).await?;
                continue;
            };
            let columns = self.find_differences(stored.as_ref(), |index| {
                let written = &self.planned[index];
                if written.is_expression {
                    Some(
                        written
                            .column
                            .column_type
                            .decode_value(evaluated[&written.build_sql(item)].as_deref()),
                    )
                } else {
                    written.get_value(item)
                }
            });
            if let Some(stored) = &stored
                && columns.iter().all(|(_, column)| column.is_ignored)
            {
                self.evidence.add_equal_candidate(stored);
            }
            self.record_row(diff, Some(PlannedRow::Candidate(item)), stored, columns).await?;
        }
        Ok(())
    }

    /// Has the server evaluate the profile's `fill` expressions, each distinct one once.
    async fn evaluate_expressions(
        &self,
        items: &[Item],
    ) -> Result<FxHashMap<Sql, Option<Vec<u8>>>> {
        let columns = self.planned.iter().filter(|column| column.is_expression);
        let distinct: FxHashSet<Sql> =
            columns.flat_map(|column| items.iter().map(|item| column.build_sql(item))).collect();
        self.context.services.db.run(expressions::evaluate_expressions(distinct)).await
    }

    /// `get_our_value` takes a column's index, and returns `None` for a clock value.
    fn find_differences<'v>(
        &self,
        stored: Option<&ComparedItem>,
        get_our_value: impl Fn(usize) -> Option<SqlValue<'v>>,
    ) -> Vec<IndexedDifference> {
        let Some(stored) = stored else { return Vec::new() };
        let differences = self.columns.iter().enumerate().filter_map(|(index, column)| {
            Some((index, column.find_difference(&get_our_value(index)?, stored.values.get(index))?))
        });
        differences.collect()
    }

    /// What the item adds to the stored totals.
    fn get_stored_share(&self, item: &StoredItem) -> Option<TotalsContribution> {
        item.contribution.filter(|_| self.context.round.target.contains(item.company))
    }

    /// The stored item of that ledger row. Those before it are ones that we would not build.
    async fn find_stored(&mut self, diff: DiffId) -> Result<Option<ComparedItem>> {
        let SessionContext { session, round, .. } = self.context;
        while let Some(stored) = self.take_next_stored(diff).await {
            if let Some(share) = self.get_stored_share(&stored.item) {
                self.recorder.comparison.stored_totals.add(share);
            }
            if stored.item.diff_id == diff {
                return Ok(Some(stored));
            }
            // A session that ended during an adjustment keeps that round's unpublished rows.
            let is_unpublished =
                session.status.is_abandoned() && !round.target.contains(stored.item.company);
            if !is_unpublished && !self.retained_rows.contains(&stored.item.diff_id) {
                self.record_row(stored.item.diff_id, None, Some(stored), Vec::new()).await?;
            }
        }
        Ok(None)
    }

    /// The next stored item, unless its ledger row comes after `last`.
    async fn take_next_stored(&mut self, last: DiffId) -> Option<ComparedItem> {
        while self.page.as_slice().is_empty() {
            let page = self.pages.recv().await?;
            self.classifier.inspect_page(&page);
            self.page = page.into_iter();
        }
        if self.page.as_slice()[0].item.diff_id <= last { self.page.next() } else { None }
    }

    async fn record_row(
        &mut self,
        diff: DiffId,
        planned: Option<PlannedRow<'_>>,
        stored: Option<ComparedItem>,
        columns: Vec<IndexedDifference>,
    ) -> Result<()> {
        let is_paired = planned.is_some() && stored.is_some();
        if is_paired && columns.iter().all(|(_, column)| column.is_ignored) {
            // No amounts: if those of an equal row differ, the reconciliation reports a remainder.
            let columns = columns.into_iter().map(|(_, column)| column).collect();
            let difference = Difference::from_columns(Subject::Item(diff), columns);
            return self.recorder.record(difference, PayableAmounts::default());
        }
        let amounts = PayableAmounts::from_shares(
            stored.as_ref().and_then(|stored| self.get_stored_share(&stored.item)),
            planned.map(PlannedRow::get_share).filter(|_| self.has_amounts),
        );
        let item = match planned {
            Some(PlannedRow::Candidate(item)) if is_paired => Some(Box::new(item.clone())),
            _ => None,
        };
        let planned = planned.map(PlannedRow::to_planned_item);
        let mismatch = Mismatch { diff, planned, stored, columns, amounts, item };
        self.classifier.add(mismatch, self.recorder).await
    }
}
