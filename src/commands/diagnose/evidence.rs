//! The evidence that a diagnosis collects about one session.

use std::collections::BTreeMap;

use serde::Serialize;

use super::last_failure::LastFailure;
use crate::commands::check::CheckResult;
use crate::commands::compare::Comparison;
use crate::domain::round::Eligibility;
use crate::domain::session::Session;
use crate::domain::station_month_index::{RowFailure, RowFailureKind};
use crate::domain::task::Task;
use crate::storage::attempts::AttemptRecord;
use crate::storage::items::ItemCounts;
use crate::storage::server::ServerInfo;

const MAX_EXAMPLES_PER_CAUSE: usize = 20;

pub(super) struct SessionEvidence {
    pub server: ServerInfo,
    pub session: Session,
    /// The tasks of all rounds, newest first.
    pub tasks: Vec<Task>,
    pub current_task: Option<Task>,
    /// The eligibility of the current task or, if there is none, of the task that a repeated create
    /// request would insert.
    pub eligibility: Option<Eligibility>,
    /// Whether the session has a later algorithm version, which only the Java job can build or
    /// verify.
    pub has_later_algorithm: bool,
    /// The reason that workers skip the current task, although it is open.
    pub skip_reason: Option<String>,
    pub last_failure: Option<LastFailure>,
    /// The reason that a create request for the session's payment order would be rejected now.
    pub order_conflict: Option<String>,
    pub is_adjusting: bool,
    /// The attempts of each task, newest first.
    pub attempts: Vec<AttemptRecord>,
    pub item_counts: ItemCounts,
    pub checks: CompensationChecks,
    pub failing_rows: FailingRows,
    /// The comparison of a READY work set with a rebuild from the current source data.
    pub comparison: Option<Comparison>,
    /// The reason that a READY work set is empty.
    pub empty_work_set_reason: Option<String>,
}

/// The eight checks that precede a compensation.
pub(super) struct CompensationChecks {
    pub environment: CheckResult,
    pub algorithm: CheckResult,
    pub payment_statuses: CheckResult,
    pub session_status: CheckResult,
    pub lease: CheckResult,
    pub revise_source: CheckResult,
    pub round: CheckResult,
    pub root_cause: CheckResult,
}

impl CompensationChecks {
    pub fn into_list(self) -> Vec<CheckResult> {
        vec![
            self.environment,
            self.algorithm,
            self.payment_statuses,
            self.session_status,
            self.lease,
            self.revise_source,
            self.round,
            self.root_cause,
        ]
    }
}

/// The rows that would fail the build. At most `MAX_EXAMPLES_PER_CAUSE` are stored for each cause.
#[derive(Debug, Default, Serialize)]
pub struct FailingRows {
    #[serde(rename = "failingRowCounts")]
    pub counts: BTreeMap<RowFailureKind, usize>,
    #[serde(rename = "failingRows")]
    pub examples: Vec<RowFailure>,
}

impl FailingRows {
    pub(super) fn add(&mut self, failure: RowFailure) {
        let count = self.counts.entry(failure.kind).or_default();
        *count += 1;
        if *count <= MAX_EXAMPLES_PER_CAUSE {
            self.examples.push(failure);
        }
    }

    pub fn count_rows(&self) -> usize {
        self.counts.values().sum()
    }

    pub(super) fn list_examples(
        &self,
        cause: RowFailureKind,
    ) -> impl Iterator<Item = &RowFailure> + Clone {
        self.examples.iter().filter(move |failure| failure.kind == cause)
    }
}
