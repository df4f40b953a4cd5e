//! Turns batches of source rows into steps: what to write, and the checkpoint that goes with it.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::{Stream, stream};
use tokio::sync::mpsc;

use super::reader;
use super::reader::{SourceBatch, SourceRows};
use super::resolver::CandidateResolver;
use crate::domain::checkpoint::{Checkpoint, Position, ProgressEstimate};
use crate::domain::config::RoundConfig;
use crate::domain::ids::{DiffId, ItemId};
use crate::domain::item::{Candidate, Item};
use crate::domain::round::Round;
use crate::domain::station_month_index::{RetainedBill, RowFailure, StationMonthIndex};
use crate::domain::totals::WorkSetTotals;
use crate::storage::context::AppContext;

/// Where planning begins.
pub struct PlannerState {
    pub checkpoint: Checkpoint,
    pub station_months: StationMonthIndex,
    /// Of the stored items that stay.
    pub totals: WorkSetTotals,
    /// The round's items that an older algorithm marked as unavailable.
    pub flagged_items: Vec<ItemId>,
    /// No step has more rows than this.
    pub max_batch_size: usize,
}

impl PlannerState {
    pub fn from_empty_work_set(round: &Round, config: &RoundConfig) -> Self {
        let checkpoint = Checkpoint {
            position: Position::from_round_start(round.revision.is_some()),
            processed_count: 0,
            inserted_count: 0,
            config_hash: Some(config.hash.clone()),
            estimate: ProgressEstimate::default(),
        };
        let (occupancy, totals, flagged) = Default::default();
        Self {
            checkpoint,
            station_months: occupancy,
            totals,
            flagged_items: flagged,
            max_batch_size: usize::MAX,
        }
    }
}

/// One transaction's worth of work.
pub struct PlannedBatch {
    pub write: BatchWrite,
    pub checkpoint: Checkpoint,
    /// Of the work set as it is after this step.
    pub totals: WorkSetTotals,
    /// Rows that fail the build. A step that has any must not be written.
    pub faults: Vec<RowFailure>,
}

pub enum BatchWrite {
    Retained(Vec<RetainedBill>),
    ClearFlags(Vec<ItemId>),
    Candidates(Vec<Item>),
}

impl BatchWrite {
    pub fn count_new_items(&self) -> usize {
        match self {
            Self::Retained(bills) => bills.len(),
            Self::ClearFlags(_) => 0,
            Self::Candidates(items) => items.len(),
        }
    }
}

/// The candidates that a REVISE work set already covered.
#[derive(Default)]
pub struct ExcludedCandidates {
    pub count: usize,
    pub examples: BTreeSet<DiffId>,
}

impl ExcludedCandidates {
    /// Keeps the lowest ids as examples, in whatever order the rows come.
    fn add(&mut self, row: DiffId) {
        self.count += 1;
        self.examples.insert(row);
        if self.examples.len() > 5 {
            self.examples.pop_last();
        }
    }
}

/// The steps, and the future that produces them. An error takes its place among the steps, so
/// that everything before it is still written.
pub fn plan_batches<'a>(
    services: &'a AppContext,
    round: &'a Round,
    config: &'a RoundConfig,
    start: PlannerState,
) -> (impl Stream<Item = Result<PlannedBatch>>, impl Future<Output = ExcludedCandidates> + 'a) {
    let (batches_in, mut batches) = mpsc::channel(1);
    let (steps_in, mut steps) = mpsc::channel(1);
    let from = (start.checkpoint.position, start.max_batch_size);
    let reading = async move {
        if let Err(error) = reader::read_batches(services, round, config, from, &batches_in).await {
            let _ = batches_in.send(Err(error)).await;
        }
    };
    let deciding = async move {
        let resolver = CandidateResolver::new(services, round, config);
        let mut planner =
            Planner { round, resolver, state: start, left_out: ExcludedCandidates::default() };
        // Room comes first, so that no finished step waits here beside the one in the channel.
        while let Ok(room) = steps_in.reserve().await
            && let Some(batch) = batches.recv().await
        {
            let step = async { planner.step(batch?).await }.await;
            let failed = step.is_err();
            room.send(step);
            if failed {
                break;
            }
        }
        planner.left_out
    };
    let steps = stream::poll_fn(move |waker| steps.poll_recv(waker));
    (steps, async { tokio::join!(reading, deciding).1 })
}

struct Planner<'a> {
    round: &'a Round,
    resolver: CandidateResolver<'a>,
    state: PlannerState,
    left_out: ExcludedCandidates,
}

impl Planner<'_> {
    async fn step(&mut self, batch: SourceBatch) -> Result<PlannedBatch> {
        let mut faults = Vec::new();
        let (processed, write) = match batch.rows {
            SourceRows::Retained(bills) => {
                for bill in &bills {
                    faults.extend(self.state.station_months.add_retained_bill(bill).err());
                    self.state.totals.add(bill.contribution);
                }
                (bills.len(), BatchWrite::Retained(bills))
            }
            SourceRows::None => {
                (0, BatchWrite::ClearFlags(std::mem::take(&mut self.state.flagged_items)))
            }
            SourceRows::Candidates(rows) => self.candidates(rows, &mut faults).await?,
        };
        let PlannerState { checkpoint, totals, .. } = &mut self.state;
        (checkpoint.position, checkpoint.estimate) = (batch.end_position, batch.estimate);
        checkpoint.processed_count += processed as i64;
        checkpoint.inserted_count += write.count_new_items() as i64;
        Ok(PlannedBatch { write, checkpoint: checkpoint.clone(), totals: *totals, faults })
    }

    /// How many of `rows` were candidates, and their items.
    async fn candidates(
        &mut self,
        mut rows: Vec<Candidate>,
        faults: &mut Vec<RowFailure>,
    ) -> Result<(usize, BatchWrite)> {
        let mut processed = 0;
        if self.round.revision.is_some() {
            // First, so that nothing is looked up for them.
            for row in rows.extract_if(.., |row| self.state.station_months.is_row_kept(row.id)) {
                self.left_out.add(row.id);
                processed += 1;
            }
        }
        let is_revise = self.round.revision.is_some();
        let candidates = self.resolver.resolve_candidates(rows).await?;
        processed += candidates.len();
        let mut placed = Vec::with_capacity(candidates.len());
        for candidate in candidates {
            match self.state.station_months.assign_station(
                &candidate.row,
                candidate.station_match,
                is_revise,
            ) {
                Ok(Some(placement)) => placed.push((candidate, placement)),
                Ok(None) => self.left_out.add(candidate.row.id),
                Err(fault) => faults.push(fault),
            }
        }
        let items = self.resolver.create_items(placed).await?;
        items.iter().for_each(|item| self.state.totals.add(item.get_contribution()));
        Ok((processed, BatchWrite::Candidates(items)))
    }
}
