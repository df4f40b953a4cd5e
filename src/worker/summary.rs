//! What a run reports.

use std::fmt;

use serde::Serialize;

use crate::domain::outcome::AttemptOutcome;
use crate::domain::task::Task;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RunMode {
    Scan,
    Manual,
    Kick,
    Shadow,
}

#[derive(Clone, Debug, Serialize)]
pub struct RunSummary {
    pub mode: RunMode,
    pub selected: usize,
    pub success: usize,
    pub failed: usize,
    pub skipped: usize,
    /// False if the admin's alarm should fire.
    pub ok: bool,
    pub notes: Vec<String>,
    /// What each task that succeeded has come to.
    pub results: Vec<String>,
    /// The database was unreachable or unusable, so the run does nothing else.
    #[serde(skip)]
    pub is_selection_failed: bool,
}

impl RunSummary {
    pub fn new(mode: RunMode) -> Self {
        let (notes, results) = Default::default();
        Self {
            mode,
            selected: 0,
            success: 0,
            failed: 0,
            skipped: 0,
            ok: true,
            notes,
            results,
            is_selection_failed: false,
        }
    }

    pub fn add_task_outcome(&mut self, task: &Task, outcome: &AttemptOutcome) {
        self.add_outcome(&task.format_label(), outcome);
    }

    /// Counts whatever `label` names as selected, with that outcome.
    pub fn add_outcome(&mut self, label: &str, outcome: &AttemptOutcome) {
        let reason = outcome.reason();
        self.selected += 1;
        if outcome.is_success() {
            self.success += 1;
            self.results.push(format!("{label}: {reason}"));
        } else if outcome.is_failure() {
            self.failed += 1;
            self.add_failure(format!("{label} failed: {reason}"));
        } else {
            self.skipped += 1;
            // Whoever names a task wants to know why nothing happened to it.
            if self.mode != RunMode::Scan {
                self.add_note(format!("{label} skipped: {reason}"));
            }
        }
    }

    pub fn add_note(&mut self, note: String) {
        self.notes.push(note);
    }

    pub fn add_failure(&mut self, error: impl ToString) {
        self.ok = false;
        self.add_note(error.to_string());
    }
}

impl fmt::Display for RunSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mode, selected, success, failed, skipped, notes, results, .. } = self;
        write!(
            f,
            "mode={mode} selected={selected} success={success} failed={failed} skipped={skipped}"
        )?;
        notes.iter().chain(results).try_for_each(|line| write!(f, "\n{line}"))
    }
}
