//! The in-memory runs, and the tracking of their unsaved changes.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{Notify, watch};

use super::lines::LogBuffer;
use super::record::RunRecord;
use super::store::{RunRow, RunStore, StoreContents, UndeliveredRow};
use crate::lock_mutex;
use crate::metrics::ExecutorMetrics;
use crate::outcome::RunOutcome;
use crate::wire::{LogPage, RunId};

/// If expiry is disabled, a result that the admins keep rejecting is still discarded after this
/// period.
const DEFAULT_RETENTION: Duration = Duration::from_hours(30 * 24);
/// The maximum wait for disk I/O. It is well below the admin's request timeout of 3 s.
const DISK_TIMEOUT: Duration = Duration::from_secs(1);
/// While the disk is unavailable, the logs of the oldest finished runs beyond this limit are
/// dropped.
const MAX_UNSAVED_LOGS: usize = 5000;
const MAX_UNSAVED_RUNS: usize = 20_000;

/// Identifies the commit that will persist a change.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommitId(pub(super) u64);

pub struct Journal {
    pub(super) memory: Mutex<JournalState>,
    commit_requested: Notify,
    pub(super) wake_writer: Condvar,
    pub(super) committed: watch::Sender<CommitId>,
    /// `None` while the store cannot be opened.
    pub(super) reader: Mutex<Option<RunStore>>,
    /// Serializes reads, so that a stalled disk blocks at most one thread.
    read_mutex: Arc<tokio::sync::Mutex<()>>,
    pub(super) degraded: Gauge,
    /// `None` disables the expiry of runs.
    pub(super) retention: Option<Duration>,
}

#[derive(Default)]
pub(super) struct JournalState {
    /// The runs whose log is not completely persisted, keyed by log id and sequence number.
    pub(super) open: BTreeMap<(i64, i64), Arc<RunRecord>>,
    pub(super) changed: BTreeMap<i64, Arc<RunRecord>>,
    /// Whether a caller is waiting for the next commit.
    pub(super) is_commit_requested: bool,
    /// Whether the writer thread must start the next commit immediately.
    pub(super) is_commit_due: bool,
    pub(super) is_closed: bool,
    pub(super) last_seq: i64,
    pub(super) started_commits: u64,
}

/// The runs that the previous process stored.
pub struct RecoveredRuns {
    /// The ids of the most recent runs, oldest first.
    pub recent: Vec<RunId>,
    pub undelivered: Vec<UndeliveredRun>,
}

pub struct UndeliveredRun {
    /// A record without an outcome was running or queued when the process exited.
    pub record: Arc<RunRecord>,
    /// Whether a later run has the same log id.
    pub is_superseded: bool,
}

impl Journal {
    pub(super) fn new(retention: Option<Duration>, metrics: &ExecutorMetrics) -> Self {
        Self {
            memory: Mutex::default(),
            commit_requested: Notify::new(),
            wake_writer: Condvar::new(),
            committed: watch::Sender::default(),
            reader: Mutex::default(),
            read_mutex: Arc::default(),
            degraded: metrics.journal_degraded.clone(),
            retention,
        }
    }

    /// Loads the store's unfinished runs into memory, and continues from its highest sequence
    /// number.
    pub(super) fn load_contents(
        &self,
        StoreContents { recent, undelivered }: StoreContents,
    ) -> RecoveredRuns {
        let mut memory = lock_mutex(&self.memory);
        memory.last_seq = memory.last_seq.max(recent.last().map_or(0, |(seq, _)| *seq));
        let load_run = |UndeliveredRow { row, lines, is_superseded }| {
            let record = Arc::new(RunRecord::new(row, lines));
            if record.outcome().is_none() {
                memory.open.insert((record.id.log_id, record.seq), record.clone());
            }
            UndeliveredRun { record, is_superseded }
        };
        RecoveredRuns {
            undelivered: undelivered.into_iter().map(load_run).collect(),
            recent: recent.into_iter().map(|(_, id)| id).collect(),
        }
    }

    pub fn add_run(&self, id: RunId, first_line: &str) -> (Arc<RunRecord>, CommitId) {
        let mut lines = LogBuffer::default();
        lines.push(first_line);
        let mut memory = lock_mutex(&self.memory);
        memory.last_seq += 1;
        let seq = memory.last_seq;
        let accepted_at = chrono::Utc::now().timestamp();
        let row = RunRow { seq, id, accepted_at, outcome: None, delivered: false };
        let record = Arc::new(RunRecord::new(row, lines));
        memory.open.insert((id.log_id, seq), record.clone());
        memory.changed.insert(seq, record.clone());
        memory.evict_oldest_runs();
        (record, self.request_commit(&mut memory))
    }

    pub fn append(&self, record: &Arc<RunRecord>, text: &str) {
        record.append(text);
        lock_mutex(&self.memory).changed.insert(record.seq, record.clone());
    }

    pub fn finish_run(&self, record: &Arc<RunRecord>, outcome: RunOutcome) -> CommitId {
        record.finish(outcome);
        let mut memory = lock_mutex(&self.memory);
        memory.changed.insert(record.seq, record.clone());
        self.request_commit(&mut memory)
    }

    /// This change requests no commit: if a crash loses it, the result is sent again and the admin
    /// ignores the duplicate.
    pub fn mark_delivered(&self, record: &Arc<RunRecord>) {
        record.mark_delivered();
        lock_mutex(&self.memory).changed.insert(record.seq, record.clone());
    }

    /// Requests a commit of all changes so far.
    pub fn flush(&self) -> CommitId {
        self.request_commit(&mut lock_mutex(&self.memory))
    }

    /// Waits until `commit` is persisted, or the disk is detected as full or stalled.
    pub async fn wait_until_saved(&self, commit: CommitId) {
        let mut committed = self.committed.subscribe();
        let completion =
            committed.wait_for(|last_commit| *last_commit >= commit || self.degraded.get() == 1);
        if tokio::time::timeout(DISK_TIMEOUT, completion).await.is_err() {
            self.mark_degraded("disk I/O timed out after 1 s");
        }
    }

    /// Returns whether [`Self::wait_until_saved`] would return immediately.
    pub fn is_saved(&self, commit: CommitId) -> bool {
        *self.committed.borrow() >= commit || self.degraded.get() == 1
    }

    /// Saves the remaining changes and stops the writer thread.
    pub async fn close(&self) {
        let last_commit = {
            let mut memory = lock_mutex(&self.memory);
            memory.is_closed = true;
            self.start_commit(&mut memory)
        };
        self.wait_until_saved(last_commit).await;
    }

    pub fn is_too_old_to_report(&self, record: &RunRecord) -> bool {
        record.accepted_at < compute_cutoff_timestamp(self.retention.unwrap_or(DEFAULT_RETENTION))
    }

    /// Reads the log of the newest run with `log_id`, starting at `first_line_number`.
    pub async fn read_page(
        self: &Arc<Self>,
        log_id: i64,
        first_line_number: i64,
    ) -> Result<LogPage> {
        let key_range = (log_id, i64::MIN)..=(log_id, i64::MAX);
        let (memory_seq, memory_page) =
            match lock_mutex(&self.memory).open.range(key_range).next_back() {
                Some((_, record)) => (record.seq, Some(record.read_page(first_line_number))),
                None => (0, None),
            };
        let read = async {
            let permit = self.read_mutex.clone().lock_owned().await;
            let journal = self.clone();
            let read = move || {
                let _permit = permit;
                let reader = lock_mutex(&journal.reader);
                let store = reader.as_ref().context("runs.sqlite is not open")?;
                match store.find_newest_run(log_id)? {
                    Some(seq) if seq > memory_seq => store.read_lines(seq).map(Some),
                    _ => Ok(None),
                }
            };
            tokio::task::spawn_blocking(read).await?
        };
        let stored =
            tokio::time::timeout(DISK_TIMEOUT, read).await.context("disk I/O timed out after 1 s");
        match (stored.flatten(), memory_page) {
            (Ok(Some(lines)), _) => Ok(lines.build_page(first_line_number, true)),
            (_, Some(page)) => Ok(page),
            (Err(error), None) => Err(error),
            (Ok(None), None) => {
                // The console displays only `logContent`, so the notice is sent as a log line.
                let mut notice = LogBuffer::default();
                notice.push("log not found: it has expired, or the run was on another executor");
                Ok(notice.build_page(first_line_number, true))
            }
        }
    }

    /// Starts each requested commit after yielding to the tasks that are ready, so that their
    /// changes join it. An fsync costs the same for one change as for many, and a change that
    /// narrowly misses a commit waits for two. If the runtime is blocked, the writer thread still
    /// commits at its flush interval.
    pub async fn schedule_commits(self: Arc<Self>) {
        loop {
            self.commit_requested.notified().await;
            tokio::task::yield_now().await;
            let commit = self.start_commit(&mut lock_mutex(&self.memory));
            self.wait_until_saved(commit).await;
        }
    }

    fn start_commit(&self, memory: &mut JournalState) -> CommitId {
        memory.is_commit_due = true;
        self.wake_writer.notify_one();
        memory.get_next_commit()
    }

    fn request_commit(&self, memory: &mut JournalState) -> CommitId {
        if !std::mem::replace(&mut memory.is_commit_requested, true) {
            self.commit_requested.notify_one();
        }
        memory.get_next_commit()
    }

    pub(super) fn mark_degraded(&self, reason: &str) {
        if self.degraded.set(1) == 0 {
            tracing::error!("runs are kept in memory only, and a crash would lose them: {reason}");
        }
        self.committed.send_modify(|_| ());
    }
}

pub(super) fn compute_cutoff_timestamp(age: Duration) -> i64 {
    (chrono::Utc::now() - age).timestamp()
}

impl JournalState {
    /// Returns the first commit that has not started, because a started one may lack the latest
    /// change.
    fn get_next_commit(&self) -> CommitId {
        CommitId(self.started_commits + 1)
    }

    /// Limits memory use while the disk is unavailable. An undelivered result is never dropped.
    fn evict_oldest_runs(&mut self) {
        if self.open.len() > MAX_UNSAVED_LOGS
            && let Some((&key, run)) = self.open.iter().find(|(_, run)| run.outcome().is_some())
        {
            run.release_lines();
            self.open.remove(&key);
        }
        if self.changed.len() > MAX_UNSAVED_RUNS
            && let Some((&seq, _)) = self.changed.iter().find(|(_, run)| run.is_delivered())
        {
            self.changed.remove(&seq);
        }
    }
}
