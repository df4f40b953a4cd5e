//! What a build tells the person who is watching it.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::planner::ExcludedCandidates;
use super::run_log::RunLog;
use crate::domain::checkpoint::{Checkpoint, Phase, Position};
use crate::domain::session::Session;

pub struct ProgressReporter {
    log: RunLog,
    state: Mutex<ProgressState>,
}

struct ProgressState {
    steps: u64,
    started: Instant,
    processed_at_start: i64,
    last_line: Option<(Instant, Phase)>,
}

impl ProgressReporter {
    pub fn new(log: RunLog) -> Self {
        let state = ProgressState {
            steps: 0,
            started: Instant::now(),
            processed_at_start: 0,
            last_line: None,
        };
        Self { log, state: Mutex::new(state) }
    }

    /// The steps committed so far in this attempt.
    pub fn get_batch_count(&self) -> u64 {
        self.state().steps
    }

    pub fn report_start(&self, session: &Session, start: &Checkpoint, unconfirmed: usize) {
        let mut state = self.state();
        (state.started, state.processed_at_start) = (Instant::now(), start.processed_count);
        let Position { phase, cursor } = start.position;
        if start.position != Position::from_session(session) {
            self.log.write_line(
                "building the whole round again: the stored progress is of another configuration \
                 or worker, is incomplete, or precedes a failure",
            );
        } else if start.processed_count > 0 {
            self.log.write_line(&format!(
                "resuming {phase} at cursor {cursor} with {} done",
                start.processed_count
            ));
        }
        if unconfirmed > 0 {
            self.log.write_line(&format!("discarding {unconfirmed} unconfirmed items"));
        }
    }

    /// Prints a line for each new phase, and otherwise less often as the build goes on.
    pub fn report_commit(&self, checkpoint: &Checkpoint) {
        let mut state = self.state();
        state.steps += 1;
        let (Position { phase, cursor }, elapsed) = (checkpoint.position, state.started.elapsed());
        let interval = (elapsed / 10).clamp(Duration::from_secs(1), Duration::from_secs(15));
        if state.last_line.is_some_and(|(at, last)| last == phase && at.elapsed() < interval) {
            return;
        }
        state.last_line = Some((Instant::now(), phase));
        let (done, total, seconds) =
            (checkpoint.processed_count, checkpoint.estimate_total_count(), elapsed.as_secs_f64());
        let rate = (done - state.processed_at_start) as f64 / seconds;
        self.log.write_line(&format!(
            "{phase} {done}/{total}, {rate:.0} rows/s, cursor {cursor}, {seconds:.1} s"
        ));
    }

    pub fn write_note(&self, line: &str) {
        self.log.write_line(line);
    }

    pub fn report_excluded_candidates(
        &self,
        ExcludedCandidates { count, examples }: &ExcludedCandidates,
    ) {
        if *count > 0 {
            let examples: Vec<String> = examples.iter().map(ToString::to_string).collect();
            self.log.write_line(&format!(
                "left out {count} candidates that the work set already covers, such as ledger rows {}",
                examples.join(", ")
            ));
        }
    }

    fn state(&self) -> MutexGuard<'_, ProgressState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
