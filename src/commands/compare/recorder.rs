//! Counts each row, and passes those that disagree on to an observer.

use anyhow::Result;

use super::comparison::Comparison;
use super::difference::{Difference, RowClass};
use super::reconciliation::PayableAmounts;
use crate::domain::ids::SessionId;

/// Receives the events of a running comparison.
pub trait Observer: Send + Sync {
    fn report_progress(&mut self, _processed: i64, _total: i64) {}

    /// An error ends the comparison.
    fn report_difference(&mut self, _session: SessionId, _difference: &Difference) -> Result<()> {
        Ok(())
    }
}

/// For a caller that needs only the result.
impl Observer for () {}

pub struct Recorder<'a> {
    pub comparison: Comparison,
    pub observer: &'a mut dyn Observer,
    /// If so, the comparison's error says nothing about the session.
    pub has_observer_failed: bool,
}

impl Recorder<'_> {
    pub fn record(&mut self, row: Difference, amounts: PayableAmounts) -> Result<()> {
        if row.class != RowClass::Equal || !row.columns.is_empty() {
            self.observer
                .report_difference(self.comparison.session_id, &row)
                .inspect_err(|_| self.has_observer_failed = true)?;
        }
        self.comparison.add_row(row, amounts);
        Ok(())
    }
}
