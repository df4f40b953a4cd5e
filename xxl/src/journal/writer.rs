//! The only thread that writes to the store. Each commit contains all changes since the previous
//! one, so many runs share an fsync. Between commits, the thread deletes expired runs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::oneshot;

use super::folder::{DataDirectory, OpenedStore, is_disk_error};
use super::record::RunRecord;
use super::runs::{CommitId, Journal, RecoveredRuns, compute_cutoff_timestamp};
use super::store::{RunStore, is_corruption};
use crate::lock_mutex;
use crate::metrics::ExecutorMetrics;

/// The maximum delay before changes that request no commit, such as log lines, are saved.
const FLUSH_INTERVAL: Duration = Duration::from_millis(200);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(60);

/// Opens the journal in `directory` and starts its writer thread. On return, the receiver contains
/// the previous process's runs, unless a disk error has delayed opening the store.
pub fn open_journal(
    directory: &Path,
    retention: Option<Duration>,
    metrics: &ExecutorMetrics,
) -> Result<(Arc<Journal>, oneshot::Receiver<RecoveredRuns>)> {
    let journal = Arc::new(Journal::new(retention, metrics));
    let (recovery_sender, recovery_receiver) = oneshot::channel();
    let mut writer = JournalWriter {
        journal: journal.clone(),
        store: None,
        directory: DataDirectory::new(directory, metrics.damaged_files.clone()),
        recovery_sender: Some(recovery_sender),
        next_maintenance_at: Instant::now(),
    };
    if let Err(error) = writer.open_store() {
        if !is_disk_error(&error) {
            return Err(error);
        }
        // New sequence numbers must exceed the stored ones, which cannot be read yet. The Unix time
        // in microseconds exceeds all of them.
        lock_mutex(&journal.memory).last_seq = chrono::Utc::now().timestamp_micros();
        journal.mark_degraded(&format!("{error:#}"));
    }
    std::thread::Builder::new().name("journal".into()).spawn(move || writer.run_commit_loop())?;
    Ok((journal, recovery_receiver))
}

struct JournalWriter {
    journal: Arc<Journal>,
    /// `None` while the store cannot be opened. It is declared before `directory`, so that it is
    /// closed before the directory's lock is released.
    store: Option<RunStore>,
    directory: DataDirectory,
    /// Sends the previous process's runs when the store is first opened.
    recovery_sender: Option<oneshot::Sender<RecoveredRuns>>,
    next_maintenance_at: Instant,
}

impl JournalWriter {
    /// Returns the store, and opens it first if necessary.
    fn open_store(&mut self) -> Result<&mut RunStore> {
        if let Some(store) = self.store.take() {
            return Ok(self.store.insert(store));
        }
        let OpenedStore { writer, reader, contents } = self.directory.open_store()?;
        *lock_mutex(&self.journal.reader) = Some(reader);
        if let Some(recovery_sender) = self.recovery_sender.take() {
            // The receiver has been dropped if the executor has already stopped.
            let _ = recovery_sender.send(self.journal.load_contents(contents));
        }
        Ok(self.store.insert(writer))
    }

    fn run_commit_loop(mut self) {
        let journal = self.journal.clone();
        loop {
            let (mut memory, _) = (journal.wake_writer)
                .wait_timeout_while(lock_mutex(&journal.memory), FLUSH_INTERVAL, |memory| {
                    !memory.is_commit_due
                })
                .unwrap_or_else(PoisonError::into_inner);
            memory.is_commit_requested = false;
            memory.is_commit_due = false;
            memory.started_commits += 1;
            let commit = CommitId(memory.started_commits);
            let closed = memory.is_closed;
            let changed = std::mem::take(&mut memory.changed);
            drop(memory);

            match self.commit_changes(&changed) {
                Ok(()) => {
                    if journal.degraded.set(0) == 1 {
                        tracing::info!("runs are saved to disk again");
                    }
                    journal.committed.send_replace(commit);
                }
                Err(error) => {
                    lock_mutex(&journal.memory).changed.extend(changed);
                    journal.mark_degraded(&format!("{error:#}"));
                    self.discard_store_if_damaged(&error);
                    std::thread::sleep(FLUSH_INTERVAL);
                }
            }
            if closed {
                return;
            }
            if Instant::now() >= self.next_maintenance_at {
                self.run_maintenance();
            }
        }
    }

    /// Deletes a batch of expired runs. While more remain, maintenance is repeated after each
    /// commit.
    fn run_maintenance(&mut self) {
        self.directory.count_damaged_files();
        if let Some((store, retention)) = self.store.as_mut().zip(self.journal.retention) {
            match store.delete_expired_runs(compute_cutoff_timestamp(retention)) {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => {
                    tracing::warn!("cannot expire runs: {error:#}");
                    self.discard_store_if_damaged(&error);
                }
            }
        }
        self.next_maintenance_at = Instant::now() + MAINTENANCE_INTERVAL;
    }

    /// Startup reads only part of the store, so corruption elsewhere is detected by a later write.
    /// The next commit then creates a new store.
    fn discard_store_if_damaged(&mut self, error: &anyhow::Error) {
        if !is_corruption(error) || self.directory.rename_damaged_store(error).is_err() {
            return;
        }
        self.store = None;
        *lock_mutex(&self.journal.reader) = None;
        let memory = &mut *lock_mutex(&self.journal.memory);
        for record in memory.open.values() {
            record.mark_unsaved();
            memory.changed.insert(record.seq, record.clone());
        }
    }

    fn commit_changes(&mut self, changed: &BTreeMap<i64, Arc<RunRecord>>) -> Result<()> {
        let store = self.open_store()?;
        if changed.is_empty() {
            return Ok(());
        }
        let changes: Vec<_> =
            changed.values().map(|record| (record, record.take_unsaved_change())).collect();
        store.save_changes(changes.iter().map(|(_, change)| change))?;
        let mut memory = lock_mutex(&self.journal.memory);
        for (record, change) in &changes {
            record.mark_saved(change);
            if change.row.outcome.is_some() {
                memory.open.remove(&(record.id.log_id, record.seq));
                record.release_lines();
            }
        }
        Ok(())
    }
}
