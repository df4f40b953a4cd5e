//! Reads a round's source rows in batches, phase after phase, from where it stands.

use anyhow::Result;
use tokio::sync::mpsc::Sender;

use crate::domain::checkpoint::{Phase, Position, ProgressEstimate};
use crate::domain::config::RoundConfig;
use crate::domain::item::Candidate;
use crate::domain::round::{Revision, Round};
use crate::domain::station_month_index::RetainedBill;
use crate::storage::context::AppContext;
use crate::storage::ledger::CandidateCursor;
use crate::storage::orders;

/// Small, so that the page shows true progress early.
const FIRST_BATCH: usize = 256;
/// A phase of up to this many rows is over before anyone sees its progress, and takes one batch.
const SMALL_PHASE: usize = 1000;
/// Below this, a later batch would spend much of its time on its look-ups and its commit.
const MIN_BATCH: usize = 1280;
/// Beyond this, fewer commits no longer pay for the memory and for the work lost in a crash.
const MAX_BATCH: usize = 8192;

pub struct SourceBatch {
    pub rows: SourceRows,
    /// Where the cursor stands once these rows are dealt with.
    pub end_position: Position,
    pub estimate: ProgressEstimate,
}

pub enum SourceRows {
    Retained(Vec<RetainedBill>),
    /// `REVISE_UNAVAILABLE_DETECT`, which reads no source rows.
    None,
    Candidates(Vec<Candidate>),
}

pub async fn read_batches(
    services: &AppContext,
    round: &Round,
    config: &RoundConfig,
    (start, max_batch): (Position, usize),
    batches: &Sender<Result<SourceBatch>>,
) -> Result<()> {
    let cursor = if start.phase.reads_ledger() { start.cursor } else { 0 };
    let selection = round.added.restrict_to_month(config.target_month);
    let walk = CandidateCursor::open(&services.db, &services.platform, &selection, cursor).await?;
    SourceReader { services, round, walk, batches, max_batch, last_size: 0 }.read_from(start).await
}

struct SourceReader<'a> {
    services: &'a AppContext,
    round: &'a Round,
    walk: CandidateCursor<'a>,
    batches: &'a Sender<Result<SourceBatch>>,
    max_batch: usize,
    last_size: usize,
}

impl SourceReader<'_> {
    async fn read_from(mut self, Position { phase, cursor }: Position) -> Result<()> {
        if let (Some(revision), Phase::ReviseRetainedSeed) = (&self.round.revision, phase) {
            self.read_bills(revision, cursor).await?;
        }
        if !phase.reads_ledger() {
            self.send(SourceRows::None, Phase::ReviseUnavailableDetect, 0, 0).await;
            // So that a failure in the first batch is stored under the right phase.
            self.send(SourceRows::Candidates(Vec::new()), Phase::ReviseNewCandidate, 0, 0).await;
        }
        let phase = phase.max(Phase::ReviseNewCandidate);
        loop {
            let size = self.next_size(self.walk.estimate().remaining_count);
            let Some(page) = self.walk.read_next_page(size).await? else { return Ok(()) };
            self.send(SourceRows::Candidates(page.candidates), phase, page.last_id, 0).await;
        }
    }

    async fn read_bills(&mut self, revision: &Revision, mut cursor: i64) -> Result<()> {
        let (AppContext { db, platform, .. }, companies) =
            (self.services, &self.round.added.companies);
        // The index alone can count them unless some of the order's companies are out of scope.
        let is_narrowed = !revision.order_scope.without(companies).is_empty();
        let mut left = db
            .run(orders::count_bills(platform, revision, is_narrowed.then_some(companies), cursor))
            .await?;
        loop {
            let size = self.next_size(left);
            let bills = db
                .run(orders::read_next_bills(platform, revision, companies, cursor, size))
                .await?;
            let Some(last) = bills.last() else { return Ok(()) };
            (cursor, left) = (last.id.0, left - bills.len() as i64);
            self.send(SourceRows::Retained(bills), Phase::ReviseRetainedSeed, cursor, left).await;
        }
    }

    /// Grows quickly, and shrinks again towards the end of a phase so that all writers finish it
    /// together.
    fn next_size(&mut self, left_in_phase: i64) -> usize {
        let left = usize::try_from(left_in_phase).unwrap_or(0);
        let wanted = (left / 4).next_multiple_of(FIRST_BATCH).clamp(MIN_BATCH, MAX_BATCH);
        let least = if left <= SMALL_PHASE { SMALL_PHASE } else { FIRST_BATCH };
        self.last_size = wanted.min(self.last_size * 5).max(least).min(self.max_batch);
        self.last_size
    }

    async fn send(&self, rows: SourceRows, phase: Phase, cursor: i64, bills_left: i64) {
        let mut outlook = self.walk.estimate();
        outlook.remaining_count += bills_left;
        // The receiver goes only when planning has failed, and that error ends the build.
        let _ = self
            .batches
            .send(Ok(SourceBatch {
                rows,
                end_position: Position { phase, cursor },
                estimate: outlook,
            }))
            .await;
        // Reading on before there is room would only keep one more batch in memory.
        let _ = self.batches.reserve().await;
    }
}
