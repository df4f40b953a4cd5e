//! The outcome of an attempt, and the resulting state of its task.

use super::round::Eligibility;
use super::task::{Task, TaskStatus};

/// The delays after the first, the second and any later consecutive failure.
const RETRY_DELAY_SECONDS: [u32; 3] = [30, 5 * 60, 30 * 60];
pub const SESSION_BUSY_DELAY_SECONDS: u32 = 5;
/// This delay is long enough that the next scan does not restart a build that an operator killed.
pub const KILLED_DELAY_SECONDS: u32 = 600;

/// Each variant contains a human-readable reason.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum AttemptOutcome {
    /// The task was not claimed, or the claim was lost, so nothing is written.
    #[strum(serialize = "UNTOUCHED")]
    NotClaimed(String),
    Succeeded(String),
    Cancelled(String),
    /// A permanent failure, which is not retried.
    Rejected(String),
    /// The task is rescheduled without incrementing `retry_count`.
    Postponed {
        seconds: u32,
        reason: String,
    },
    Failed(String),
    /// A failure that could not be recorded, so the task's row is unchanged.
    Unrecorded(String),
}

/// The `outcome` column of an attempt's record.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "UPPERCASE")]
pub enum RecordedOutcome {
    Succeeded,
    Cancelled,
    Rejected,
    Postponed,
    Failed,
    /// The worker stopped renewing its claim, and another worker took the task over.
    Lost,
}

/// The values written to a task when it leaves RUNNING.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NextTaskState<'a> {
    pub status: TaskStatus,
    pub retry_count: i64,
    pub due_in_seconds: u32,
    pub error: Option<&'a str>,
}

impl AttemptOutcome {
    /// Returns the outcome to record. `eligibility` and `lease_holder` (another live worker) are
    /// read from the session after the attempt, so they take precedence over the worker's outcome.
    #[must_use]
    pub fn reconcile_with_session(
        self,
        eligibility: Eligibility,
        lease_holder: Option<&str>,
    ) -> Self {
        match (self, eligibility, lease_holder) {
            (Self::Succeeded(_), Eligibility::Build(_), _) => Self::Postponed {
                seconds: 0,
                reason: "the database has lost the commit that published the work set".into(),
            },
            (published @ Self::Succeeded(_), ..) => published,
            (_, Eligibility::PastBuilding(status), _) => {
                Self::Succeeded(format!("the session is already {status}"))
            }
            (_, Eligibility::Superseded(active_task_id), _) => Self::Cancelled(format!(
                "the round is superseded: the session's active task is {active_task_id}"
            )),
            (_, Eligibility::Reject(reason), _) => Self::Rejected(reason),
            (_, _, Some(worker)) => Self::Postponed {
                seconds: SESSION_BUSY_DELAY_SECONDS,
                reason: format!("worker {worker} holds the session's lease"),
            },
            (outcome, ..) => outcome,
        }
    }

    /// `task` is the current row, and `claimed_version` its `request_version` at the claim. If a
    /// request was accepted in between, the task is due immediately, and a rejection does not
    /// exhaust its retries.
    pub fn compute_next_state(
        &self,
        task: &Task,
        claimed_version: i64,
    ) -> Option<NextTaskState<'_>> {
        let has_new_request = task.request_version != claimed_version;
        let (status, failures, delay) = match self {
            Self::NotClaimed(_) | Self::Unrecorded(_) => return None,
            Self::Succeeded(_) if has_new_request => (TaskStatus::Pending, task.retry_count, 0),
            Self::Succeeded(_) => (TaskStatus::Success, task.retry_count, 0),
            Self::Cancelled(_) => (TaskStatus::Cancelled, task.retry_count, 0),
            Self::Rejected(_) if has_new_request => (TaskStatus::Failed, 0, 0),
            Self::Rejected(_) => (TaskStatus::Failed, task.max_retry_count, 0),
            Self::Postponed { seconds, .. } => (
                TaskStatus::Pending,
                task.retry_count.min(task.max_retry_count - 1).max(0),
                *seconds,
            ),
            Self::Failed(_) => {
                let delay = RETRY_DELAY_SECONDS[task.retry_count.clamp(0, 2) as usize];
                (TaskStatus::Failed, task.retry_count + 1, delay)
            }
        };
        let is_error = !matches!(self, Self::Succeeded(_) | Self::Postponed { .. });
        Some(NextTaskState {
            status,
            retry_count: failures,
            due_in_seconds: if has_new_request { 0 } else { delay },
            error: is_error.then(|| self.reason()),
        })
    }

    pub fn is_success(&self) -> bool {
        matches!(self, Self::Succeeded(_))
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Rejected(_) | Self::Failed(_) | Self::Unrecorded(_))
    }

    /// Returns the counter of the run summary that this outcome increments.
    pub fn get_summary_category(&self) -> &'static str {
        match self {
            _ if self.is_success() => "success",
            _ if self.is_failure() => "failed",
            _ => "skipped",
        }
    }

    /// Formats the reason, followed by the retry schedule.
    pub fn describe(&self) -> String {
        match self {
            Self::Postponed { seconds, reason } => {
                format!("{reason}; due again in {seconds} s")
            }
            Self::Rejected(reason) => format!("{reason}; no scan will retry the task"),
            _ => self.reason().into(),
        }
    }

    pub fn reason(&self) -> &str {
        let (Self::NotClaimed(reason)
        | Self::Succeeded(reason)
        | Self::Cancelled(reason)
        | Self::Rejected(reason)
        | Self::Postponed { reason, .. }
        | Self::Failed(reason)
        | Self::Unrecorded(reason)) = self;
        reason
    }
}
