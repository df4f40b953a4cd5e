//! A build task, and the conditions for claiming it.

use chrono::NaiveDateTime;
use serde::Serialize;

use super::ids::TaskId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::FromRepr)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
#[repr(i64)]
pub enum TaskStatus {
    Pending = 0,
    Running = 1,
    Success = 2,
    Failed = 3,
    Cancelled = 4,
}

/// The default of `max_retry_count`, the limit on consecutive failures.
pub const DEFAULT_MAX_RETRY_COUNT: i64 = 3;

/// A task's row, without `claim_token`, whose value is never selected.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub id: TaskId,
    #[serde(rename = "taskCode")]
    pub code: String,
    pub business_key: String,
    #[serde(skip)]
    pub data: Option<String>,
    pub status: TaskStatus,
    /// The number of consecutive failures.
    #[serde(rename = "retryCount")]
    pub retry_count: i64,
    #[serde(rename = "maxRetryCount")]
    pub max_retry_count: i64,
    /// The number of the task's latest attempt.
    #[serde(rename = "runningAttempt")]
    pub attempt: i64,
    pub request_version: i64,
    #[serde(rename = "nextExecuteTime")]
    pub due_at: Option<NaiveDateTime>,
    #[serde(rename = "errorMessage")]
    pub error: Option<String>,
    pub age_seconds: i64,
    pub is_due: bool,
    /// Whether the task is RUNNING, but neither its claim nor its session's lease is being renewed.
    pub is_stale: bool,
    #[serde(skip)]
    pub has_claim_token: bool,
    /// The minutes by which the task's timestamps, or its session's lease, exceed the latest value
    /// that the database's clock allows.
    #[serde(skip)]
    pub clock_skew_minutes: Option<i64>,
    /// The session's `selection_algorithm_version`, if this task is its active task.
    #[serde(skip)]
    pub algorithm_version: Option<String>,
}

/// The effect of a claim on a task's `retry_count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClaimTerms {
    pub retry_count: i64,
    pub is_takeover: bool,
    /// Whether the stale attempt used the last retry, so that this claim only records the failure.
    pub is_exhausted: bool,
}

/// The reason why a task cannot be claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClaimError {
    #[error("the task is already {0}")]
    Finished(TaskStatus),
    #[error("the task is claimed by a live worker")]
    Running,
    #[error("the task is not due yet")]
    NotDue,
    #[error("the task has no retries left: max_retry_count is {0}")]
    RetriesExhausted(i64),
}

impl Task {
    pub fn format_label(&self) -> String {
        format!("task {} ({})", self.id, self.business_key.escape_debug())
    }

    pub fn is_same_round(&self, other: &Self) -> bool {
        (&self.code, &self.business_key, &self.data)
            == (&other.code, &other.business_key, &other.data)
    }

    pub fn has_retries_left(&self) -> bool {
        self.retry_count < self.max_retry_count
    }

    /// Computes the terms of a claim. If `is_manual` is true, only the due time and the retry limit
    /// are ignored.
    pub fn compute_claim_terms(&self, is_manual: bool) -> Result<ClaimTerms, ClaimError> {
        let is_takeover = match self.status {
            TaskStatus::Success | TaskStatus::Cancelled => {
                return Err(ClaimError::Finished(self.status));
            }
            TaskStatus::Running if !self.is_stale => return Err(ClaimError::Running),
            TaskStatus::Running => true,
            TaskStatus::Pending | TaskStatus::Failed => false,
        };
        if !is_manual && !self.is_due {
            return Err(ClaimError::NotDue);
        }
        if !is_manual && !is_takeover && !self.has_retries_left() {
            return Err(ClaimError::RetriesExhausted(self.max_retry_count));
        }
        let limit = self.max_retry_count - i64::from(is_manual);
        let failures = (self.retry_count + i64::from(is_takeover)).min(limit).max(0);
        Ok(ClaimTerms {
            retry_count: failures,
            is_takeover,
            is_exhausted: !is_manual && failures >= self.max_retry_count,
        })
    }
}
