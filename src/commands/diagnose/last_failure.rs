//! The last failure of a session's current task, and whether a dry run can test its cause.

use std::fmt;

use crate::domain::outcome::RecordedOutcome;
use crate::domain::stored_enum::StoredEnum::Known;
use crate::domain::task::Task;
use crate::storage::attempts::AttemptRecord;

/// MySQL error numbers of failures that occur only on a write, each with its cause.
const UNTESTABLE_CAUSES: [(&[u16], &str); 6] = [
    (&[1442, 1644], "a trigger"),
    (&[3819, 4025], "a CHECK constraint"),
    (&[1216, 1217, 1451, 1452], "a foreign key"),
    (&[1062], "a unique key"),
    (&[1044, 1142, 1143], "a missing privilege"),
    (&[1292], "the conversion of a value"),
];

pub(super) struct LastFailure {
    message: String,
}

impl LastFailure {
    /// Finds the last failure of `task`. `attempts` must be ordered newest first. An attempt's
    /// `detail` takes precedence, because `task.error` may be truncated.
    pub fn find(task: &Task, attempts: &[AttemptRecord]) -> Option<Self> {
        let failed_attempt = attempts.iter().find(|attempt| {
            attempt.task_id == task.id
                && matches!(
                    attempt.outcome,
                    Some(Known(RecordedOutcome::Failed | RecordedOutcome::Rejected))
                )
        });
        let message = failed_attempt.and_then(|attempt| attempt.detail.clone());
        Some(Self { message: message.or(task.error.clone())? })
    }

    pub fn find_untestable_cause(&self) -> Option<&'static str> {
        let is_reported = |number| self.message.contains(&format!("database error {number}"));
        let entry = UNTESTABLE_CAUSES.iter().find(|(numbers, _)| numbers.iter().any(is_reported));
        entry.map(|(_, cause)| *cause)
    }
}

/// Formats the failure for a verdict whose dry run has passed.
impl fmt::Display for LastFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The last failure was \"{}\". ", self.message)?;
        match self.find_untestable_cause() {
            Some(cause) => write!(
                f,
                "It comes from {cause}, which a dry run cannot test: correct that first, or the \
                 build fails in the same way."
            ),
            None => f.write_str(
                "The dry run does not reproduce it. It writes nothing, so it cannot test triggers, \
                 constraints, locks or the profile's `where`: if one of those is the cause, correct it first.",
            ),
        }
    }
}
