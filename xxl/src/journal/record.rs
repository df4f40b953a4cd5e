//! The in-memory state of one run, including how much of it is persisted.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::lines::LogBuffer;
use super::store::{RunChange, RunRow};
use crate::lock_mutex;
use crate::outcome::RunOutcome;
use crate::wire::{LogPage, RunId};

pub struct RunRecord {
    /// The sequence number, in order of acceptance. It is the primary key in the store.
    pub seq: i64,
    pub id: RunId,
    /// A Unix timestamp in seconds.
    pub accepted_at: i64,
    state: Mutex<RunRecordState>,
}

struct RunRecordState {
    lines: LogBuffer,
    last_line_at: Instant,
    last_saved_line: i64,
    outcome: Option<RunOutcome>,
    delivered: bool,
}

impl RunRecord {
    pub(super) fn new(
        RunRow { seq, id, accepted_at, outcome, delivered }: RunRow,
        lines: LogBuffer,
    ) -> Self {
        let state = RunRecordState {
            lines,
            last_line_at: Instant::now(),
            last_saved_line: 0,
            outcome,
            delivered,
        };
        Self { seq, id, accepted_at, state: Mutex::new(state) }
    }

    pub fn outcome(&self) -> Option<RunOutcome> {
        lock_mutex(&self.state).outcome.clone()
    }

    pub fn get_idle_duration(&self) -> Duration {
        lock_mutex(&self.state).last_line_at.elapsed()
    }

    pub(super) fn append(&self, text: &str) {
        let mut state = lock_mutex(&self.state);
        if state.outcome.is_none() {
            state.lines.push(text);
            state.last_line_at = Instant::now();
        }
    }

    pub(super) fn finish(&self, outcome: RunOutcome) {
        self.append(&format!("result: {} {}", outcome.get_label(), outcome.message));
        lock_mutex(&self.state).outcome = Some(outcome);
    }

    pub(super) fn is_delivered(&self) -> bool {
        lock_mutex(&self.state).delivered
    }

    pub(super) fn mark_delivered(&self) {
        lock_mutex(&self.state).delivered = true;
    }

    pub(super) fn read_page(&self, first_line_number: i64) -> LogPage {
        let state = lock_mutex(&self.state);
        state.lines.build_page(first_line_number, state.outcome.is_some())
    }

    pub(super) fn take_unsaved_change(&self) -> RunChange {
        let state = lock_mutex(&self.state);
        RunChange {
            row: RunRow {
                seq: self.seq,
                id: self.id,
                accepted_at: self.accepted_at,
                outcome: state.outcome.clone(),
                delivered: state.delivered,
            },
            lines: state.lines.iter_after(state.last_saved_line).cloned().collect(),
            gap: state.lines.get_gap(),
        }
    }

    pub(super) fn mark_saved(&self, change: &RunChange) {
        if let Some((number, _)) = change.lines.last() {
            lock_mutex(&self.state).last_saved_line = *number;
        }
    }

    /// Makes the next commit save the whole log again, for a store that has been replaced.
    pub(super) fn mark_unsaved(&self) {
        lock_mutex(&self.state).last_saved_line = 0;
    }

    /// Frees the in-memory log of a finished run, after it is persisted or when the memory limit is
    /// exceeded.
    pub(super) fn release_lines(&self) {
        lock_mutex(&self.state).lines = LogBuffer::default();
    }
}
