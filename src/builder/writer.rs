//! Inserts steps side by side and commits them in order, each with the fenced update of the
//! checkpoint as its last statement. So the items behind the cursor are always exactly the
//! committed ones.
//!
//! A step that waits for its turn still holds its locks. If an earlier step needs one of them, as
//! a unique check over freshly deleted keys can, the two wait for each other where InnoDB cannot
//! see it. So a step waits only briefly: then it rolls back, and for a stretch steps take turns.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::{Stream, StreamExt};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{Semaphore, watch};

use super::planner::{BatchWrite, PlannedBatch};
use super::progress::ProgressReporter;
use super::rate_limiter::RateLimiter;
use crate::db::{DbError, QueryExecutor};
use crate::domain::checkpoint::Checkpoint;
use crate::domain::config::RoundConfig;
use crate::domain::ids::ItemId;
use crate::domain::round::Round;
use crate::domain::session::Session;
use crate::domain::totals::WorkSetTotals;
use crate::schema::catalog::TableId::{Items, Sessions};
use crate::storage::context::AppContext;
use crate::storage::items::{self, CandidateInsert, RetainedColumn};
use crate::storage::sessions::{self, Lease};
use crate::storage::tasks::{self, Claim};
use crate::storage::{WorkSetTransaction, WorkSetWrite};

const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(2);
const STEPS_ALONE: usize = 8;
const DISCARDS_PER_TRANSACTION: usize = 10_000;

/// How all the builds of a process write.
#[derive(Clone)]
pub struct WriterConfig {
    /// Connections that insert side by side for one build.
    pub writer_count: usize,
    pub rate_limiter: Arc<RateLimiter>,
    pub rows_built: Counter,
}

pub struct BatchWriter<'a> {
    services: &'a AppContext,
    writing: &'a WriterConfig,
    round: &'a Round,
    config_hash: String,
    lease: &'a Lease,
    /// The claim of a task whose count of failures the first step resets.
    reset_failures_of: Option<&'a Claim>,
    progress: &'a ProgressReporter,
    candidates: CandidateInsert<'a>,
    retained: Vec<RetainedColumn<'a>>,
    /// What the session holds, as far as this worker knows.
    stored: Mutex<Checkpoint>,
    /// One permit for each step that may be inserting.
    inserting: Semaphore,
    /// Steps get their connections in order. If there are few, a later step must not hold the one
    /// that an earlier step needs.
    connecting: tokio::sync::Mutex<()>,
    /// The number of the step that may commit.
    turn: watch::Sender<usize>,
    /// Steps before this number start only when it is their turn.
    alone_until: AtomicUsize,
}

/// A step's transaction, and the statements that have not been sent yet.
type PendingBatch<'a> = (WorkSetTransaction, WorkSetWrite<'a>);

impl<'a> BatchWriter<'a> {
    pub fn new(
        services: &'a AppContext,
        writing: &'a WriterConfig,
        (round, session, config): (&'a Round, &Session, &RoundConfig),
        (lease, reset_failures_of): (&'a Lease, Option<&'a Claim>),
        progress: &'a ProgressReporter,
    ) -> Self {
        let platform = &*services.platform;
        let columns = items::build_candidate_columns(platform, session, round, config);
        Self {
            services,
            writing,
            round,
            config_hash: config.hash.clone(),
            lease,
            reset_failures_of,
            progress,
            candidates: CandidateInsert::new(platform, session.id, columns),
            retained: round
                .revision
                .as_ref()
                .map(|_| items::build_retained_columns(platform, session))
                .unwrap_or_default(),
            stored: Mutex::new(Checkpoint::from_session(session)),
            inserting: Semaphore::new(writing.writer_count),
            connecting: tokio::sync::Mutex::new(()),
            turn: watch::Sender::new(0),
            // A foreign key check locks the session's row, which an earlier step must update.
            alone_until: AtomicUsize::new(
                if platform[Items].has_foreign_key_to(&platform[Sessions]) {
                    usize::MAX
                } else {
                    0
                },
            ),
        }
    }

    /// After an error, this keeps the same batches from colliding again.
    pub fn serialize_first_batches(&self) {
        self.alone_until.fetch_max(STEPS_ALONE, Ordering::Relaxed);
    }

    pub fn get_stored_checkpoint(&self) -> Checkpoint {
        self.stored.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Deletes the items that `checkpoint` does not cover, and stores `checkpoint`.
    pub async fn discard_items(&self, mut ids: Vec<ItemId>, checkpoint: Checkpoint) -> Result<()> {
        if ids.is_empty() {
            let checkpoint = checkpoint.with_signature(self.round, &self.config_hash);
            return self.commit((self.begin().await?, WorkSetWrite::empty()), checkpoint).await;
        }
        ids.sort_unstable();
        for ids in
            ids.chunks(DISCARDS_PER_TRANSACTION.min(self.writing.rate_limiter.get_max_batch_size()))
        {
            self.writing.rate_limiter.acquire_rows(ids.len()).await;
            // Deleting moves no cursor, so nothing would show that a failover has undone it. Each
            // delete therefore stores a random hash, which the next fence misses if that commit is
            // lost. The first batch stores the real hash again.
            let config_hash = Some(uuid::Uuid::new_v4().simple().to_string());
            let delete = items::delete_items(&self.services.platform, self.round.session, ids);
            self.commit(
                (self.begin().await?, delete),
                Checkpoint { config_hash, ..checkpoint.clone() },
            )
            .await?;
        }
        Ok(())
    }

    /// Yields the round's items so far, and the work set's totals, as each step is committed. After
    /// an error, drop the stream: that rolls back every later step.
    pub fn write_batches(
        &self,
        steps: impl Stream<Item = Result<PlannedBatch>>,
    ) -> impl Stream<Item = Result<(i64, WorkSetTotals)>> {
        let writing = steps.enumerate().map(|(number, step)| self.write_step(number, step));
        // One step more than may insert, so that no writer stands still during a commit.
        writing.buffered(self.writing.writer_count + 1)
    }

    async fn write_step(
        &self,
        number: usize,
        step: Result<PlannedBatch>,
    ) -> Result<(i64, WorkSetTotals)> {
        let PlannedBatch { write, checkpoint, totals, faults } = step?;
        match faults.as_slice() {
            [] => {}
            [only] => return Err(anyhow!("{only}")),
            [first, more @ ..] => {
                return Err(anyhow!(
                    "{first}; {} more in this batch, which `diagnose` lists",
                    more.len()
                ));
            }
        }
        self.writing.rate_limiter.acquire_rows(write.count_new_items()).await;
        if let Err(error) = self.insert_and_commit(number, &write, &checkpoint).await {
            return Err(self.name_failing_row(error, &write).await);
        }
        self.turn.send_replace(number + 1);
        self.writing.rows_built.inc_by(write.count_new_items() as u64);
        self.progress.report_commit(&checkpoint);
        Ok((checkpoint.inserted_count, totals))
    }

    async fn insert_and_commit(
        &self,
        number: usize,
        write: &BatchWrite,
        checkpoint: &Checkpoint,
    ) -> Result<()> {
        let mut unfinished = self.insert_and_await_turn(number, write).await?;
        if let Some(claim) = self.reset_failures_of.filter(|_| number == 0) {
            let (transaction, rest) = &mut unfinished;
            transaction.write(std::mem::replace(rest, WorkSetWrite::empty())).await?;
            transaction
                .run(tasks::reset_retry_count_if_owner(&self.services.platform, claim))
                .await?
                .require_held("the task's claim")?;
        }
        self.commit(unfinished, checkpoint.clone().with_signature(self.round, &self.config_hash))
            .await
    }

    async fn insert_and_await_turn(
        &self,
        number: usize,
        write: &BatchWrite,
    ) -> Result<PendingBatch<'a>> {
        let my_turn =
            || async { self.turn.subscribe().wait_for(|turn| *turn == number).await.map(drop) };
        let all = 0..write.count_new_items();
        if number >= self.alone_until.load(Ordering::Relaxed) {
            let permit = self.inserting.acquire().await?;
            let (mut transaction, rest) = self.insert(write, all.clone()).await?;
            if *self.turn.borrow() == number && matches!(write, BatchWrite::Candidates(_)) {
                return Ok((transaction, rest));
            }
            transaction.write(rest).await?;
            drop(permit);
            // Well before the server would drop the idle connection.
            let patience = MAX_WAIT_FOR_TURN.min(self.services.db.lease_duration() / 3);
            if tokio::time::timeout(patience, my_turn()).await.is_ok() {
                return Ok((transaction, WorkSetWrite::empty()));
            }
            self.alone_until.fetch_max(number + STEPS_ALONE, Ordering::Relaxed);
        }
        my_turn().await?;
        self.insert(write, all).await
    }

    async fn begin(&self) -> Result<WorkSetTransaction> {
        let _in_order = self.connecting.lock().await;
        Ok(WorkSetTransaction::new(self.services.db.begin_transaction().await?))
    }

    /// Starts to write that `part` of a step's new items.
    async fn insert(&self, write: &BatchWrite, part: Range<usize>) -> Result<PendingBatch<'a>> {
        let (platform, mut transaction) = (&*self.services.platform, self.begin().await?);
        let rest = match write {
            BatchWrite::Retained(bills) => {
                let revision =
                    self.round.revision.as_ref().context("only a REVISE round retains bills")?;
                items::insert_retained(platform, self.round, revision, &self.retained, &bills[part])
            }
            BatchWrite::ClearFlags(ids) => {
                items::clear_unavailable_flags(platform, self.round.session, ids)
            }
            BatchWrite::Candidates(items) => {
                self.candidates.start_insert(&mut transaction, &items[part]).await?
            }
        };
        Ok((transaction, rest))
    }

    async fn commit(
        &self,
        (transaction, rest): PendingBatch<'_>,
        checkpoint: Checkpoint,
    ) -> Result<()> {
        let fence = sessions::advance_if_leased(
            &self.services.platform,
            self.lease,
            &self.get_stored_checkpoint(),
            &checkpoint,
        );
        transaction.write_and_check_fence(rest, fence).await?.commit().await?;
        *self.stored.lock().unwrap_or_else(PoisonError::into_inner) = checkpoint;
        Ok(())
    }

    /// The server says which column a value did not fit, but not in which row. Halving the batch in
    /// transactions that are never committed finds it.
    async fn name_failing_row(
        &self,
        mut error: anyhow::Error,
        write: &BatchWrite,
    ) -> anyhow::Error {
        if DbError::is_duplicate_key(&error) && self.services.platform[Items].has_snowflake_ids() {
            return anyhow::Error::new(DbError::ConcurrentChange("a generated id"))
                .context(error.to_string());
        }
        let mut suspects = 0..write.count_new_items();
        if !DbError::is_invalid_value(&error) || suspects.is_empty() {
            return error;
        }
        while suspects.len() > 1 {
            let middle = suspects.start.midpoint(suspects.end);
            let trial = async {
                let (mut transaction, rest) = self.insert(write, suspects.start..middle).await?;
                transaction.write(rest).await
            };
            match trial.await {
                Ok(()) => suspects.start = middle,
                Err(cause) if DbError::is_invalid_value(&cause) => {
                    (suspects.end, error) = (middle, cause)
                }
                Err(cause) => return cause,
            }
        }
        error.context(match write {
            BatchWrite::Retained(bills) => {
                format!("order bill {} does not fit the item table", bills[suspects.start].id)
            }
            BatchWrite::Candidates(items) => {
                format!("ledger row {} does not fit the item table", items[suspects.start].row.id)
            }
            BatchWrite::ClearFlags(_) => "an item's flags cannot be cleared".into(),
        })
    }
}
