//! Delivers each result to any admin that accepts it.
//!
//! Each admin has two send loops. The first sends new results in batches. If a batch fails, the
//! second loop retries its results individually with backoff, so a result that the admin rejects
//! blocks no other result. After a failure, a loop sends nothing until a probe of its admin
//! succeeds, so that healthy admins receive the results.
//!
//! An admin looks up a run's row by log id only, and log ids restart when its database is
//! recreated. Therefore only the newest run with a log id may report a result; older runs are
//! superseded.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::iter::from_fn;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::admin::AdminClient;
use crate::journal::{CommitId, Journal, RunRecord};
use crate::lock_mutex;
use crate::wire::Callback;

/// At this number of undelivered results, triggers are rejected, so that no result has to be
/// evicted.
const MAX_UNDELIVERED: i64 = 10_000;
const BATCH_SIZE: usize = 50;
/// A result is discarded only if it is older than the retention period and has failed this many
/// times.
const MIN_FAILURES_BEFORE_DISCARD: u32 = 10;
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(3);
const RETRY_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// From 2.3.0, an admin responds before it stores a result, and loses the result if it restarts in
/// between. It ignores duplicates, so each result is sent again after this delay, unless
/// `MAX_REPEATS` results are already scheduled.
const REPEAT_DELAY: Duration = Duration::from_secs(60);
const MAX_REPEATS: usize = 1000;

struct PendingResult {
    record: Arc<RunRecord>,
    commit: CommitId,
    failure_count: u32,
    is_repeat: bool,
}

#[derive(Default)]
struct Queues {
    new_results: VecDeque<PendingResult>,
    /// Retries and repeats, keyed by due time and sequence number.
    scheduled_results: BTreeMap<(Instant, i64), PendingResult>,
    /// Maps a log id to the sequence number of the run that may report under it, from the run's
    /// acceptance until its last send.
    reporting_runs: HashMap<i64, i64>,
}

impl Queues {
    fn is_reporting_run(&self, record: &RunRecord) -> bool {
        self.reporting_runs.get(&record.id.log_id) == Some(&record.seq)
    }
}

pub struct Outbox {
    queues: Mutex<Queues>,
    result_queued: Notify,
    journal: Arc<Journal>,
    undelivered: Gauge,
}

impl Outbox {
    pub fn new(journal: Arc<Journal>, undelivered: Gauge) -> Self {
        Self { queues: Mutex::default(), result_queued: Notify::new(), journal, undelivered }
    }

    /// Registers `record` as the only run that may report under its log id. Queued results of
    /// earlier runs are dropped here. Those of runs that are still running or being sent are
    /// dropped when they next reach the outbox.
    pub fn register_pending_result(&self, record: &RunRecord) {
        let log_id = record.id.log_id;
        let mut queues = lock_mutex(&self.queues);
        if queues.reporting_runs.insert(log_id, record.seq).is_none() {
            return;
        }
        let should_retain = |result: &PendingResult| {
            let is_superseded = result.record.id.log_id == log_id;
            if is_superseded {
                self.mark_delivered(result);
            }
            !is_superseded
        };
        queues.new_results.retain(should_retain);
        queues.scheduled_results.retain(|_, result| should_retain(result));
    }

    /// Queues a finished run's result, to be sent once `commit` is on disk.
    pub fn enqueue_result(&self, record: Arc<RunRecord>, commit: CommitId) {
        let mut queues = lock_mutex(&self.queues);
        if !queues.is_reporting_run(&record) {
            tracing::warn!(
                log.id = record.id.log_id,
                "dropped a result: a newer run has the same log id"
            );
            return self.journal.mark_delivered(&record);
        }
        self.undelivered.inc();
        queues.new_results.push_back(PendingResult {
            record,
            commit,
            failure_count: 0,
            is_repeat: false,
        });
        self.result_queued.notify_one();
    }

    pub fn is_full(&self) -> bool {
        self.undelivered.get() >= MAX_UNDELIVERED
    }

    pub async fn wait_until_empty(&self) {
        while self.undelivered.get() > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Sends results to `admin` until the future is dropped.
    pub async fn deliver_results(self: Arc<Self>, admin: Arc<AdminClient>) {
        tokio::join!(
            self.run_send_loop(&admin, Self::dequeue_new_batch),
            self.run_send_loop(&admin, Self::dequeue_due_result)
        );
    }

    async fn run_send_loop(
        &self,
        admin: &AdminClient,
        dequeue: impl AsyncFn(&Self) -> Vec<PendingResult>,
    ) {
        // A probe can succeed while the admin fails to store results, so only a delivery resets the
        // backoff.
        let mut failure_count = 0;
        loop {
            if admin.probe().await.is_ok() {
                while self.send_batch(admin, dequeue(self).await).await {
                    failure_count = 0;
                }
            }
            failure_count += 1;
            sleep(compute_backoff(failure_count).min(MAX_PROBE_INTERVAL)).await;
        }
    }

    /// Waits until new results are persisted, and dequeues up to `BATCH_SIZE` of them.
    async fn dequeue_new_batch(&self) -> Vec<PendingResult> {
        loop {
            let pending_commit = {
                let new_results = &mut lock_mutex(&self.queues).new_results;
                let is_saved = |result: &mut PendingResult| self.journal.is_saved(result.commit);
                let batch: Vec<_> =
                    from_fn(|| new_results.pop_front_if(is_saved)).take(BATCH_SIZE).collect();
                if !batch.is_empty() {
                    return batch;
                }
                new_results.front().map(|result| result.commit)
            };
            match pending_commit {
                Some(commit) => self.journal.wait_until_saved(commit).await,
                None => self.result_queued.notified().await,
            }
        }
    }

    async fn dequeue_due_result(&self) -> Vec<PendingResult> {
        loop {
            if let Some(first) = lock_mutex(&self.queues).scheduled_results.first_entry()
                && first.key().0 <= Instant::now()
            {
                return vec![first.remove()];
            }
            sleep(RETRY_POLL_INTERVAL).await;
        }
    }

    /// Returns whether `admin` accepted `batch`.
    async fn send_batch(&self, admin: &AdminClient, batch: Vec<PendingResult>) -> bool {
        let callbacks = || {
            let queues = lock_mutex(&self.queues);
            (batch.iter().map(|result| &result.record))
                .filter(|record| queues.is_reporting_run(record))
                .filter_map(|record| Some(Callback::new(record.id, &record.outcome()?)))
                .collect()
        };
        let response = admin.send_results(callbacks).await;
        if let Err(error) = &response {
            tracing::warn!(admin = %admin.url(), results = batch.len(), "cannot deliver results: {error:#}");
        }
        let mut queues = lock_mutex(&self.queues);
        for result in batch {
            if queues.is_reporting_run(&result.record) {
                self.schedule_next_send(&mut queues, result, response.is_ok());
            } else {
                self.mark_delivered(&result);
            }
        }
        response.is_ok()
    }

    fn schedule_next_send(
        &self,
        queues: &mut Queues,
        mut result: PendingResult,
        was_accepted: bool,
    ) {
        let log_id = result.record.id.log_id;
        let may_discard = result.is_repeat || self.journal.is_too_old_to_report(&result.record);
        let delay = if was_accepted {
            self.mark_delivered(&result);
            let should_repeat = !result.is_repeat && queues.scheduled_results.len() < MAX_REPEATS;
            result.is_repeat = true;
            result.failure_count = 0;
            should_repeat.then_some(REPEAT_DELAY)
        } else if may_discard && result.failure_count >= MIN_FAILURES_BEFORE_DISCARD {
            tracing::warn!(
                log.id = log_id,
                "discarded a result after {} failed deliveries",
                result.failure_count + 1
            );
            self.mark_delivered(&result);
            None
        } else {
            result.failure_count += 1;
            Some(compute_backoff(result.failure_count))
        };
        if let Some(delay) = delay {
            queues.scheduled_results.insert((Instant::now() + delay, result.record.seq), result);
        } else {
            queues.reporting_runs.remove(&log_id);
        }
    }

    /// Records `result` as delivered and decrements the `undelivered` gauge. It does nothing for a
    /// repeat, whose first delivery is already recorded.
    fn mark_delivered(&self, result: &PendingResult) {
        if !result.is_repeat {
            self.journal.mark_delivered(&result.record);
            self.undelivered.dec();
        }
    }
}

/// Returns 0.1 s for the first failure, and doubles for each later one up to 51 s.
fn compute_backoff(failure_count: u32) -> Duration {
    Duration::from_millis(50 << failure_count.min(10))
}
