//! The result of a run.

use std::sync::Arc;

use crate::stop::StopReason;

/// The result code and message that the admin stores. Any code except 200 raises the job's alarm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunOutcome {
    pub(crate) code: u16,
    pub(crate) message: Arc<str>,
}

impl RunOutcome {
    pub fn success(message: impl AsRef<str>) -> Self {
        Self::new(200, message.as_ref())
    }

    pub fn failure(message: impl AsRef<str>) -> Self {
        Self::new(500, message.as_ref())
    }

    pub(crate) fn from_stop_reason(reason: StopReason, message: &str) -> Self {
        Self::new(if reason == StopReason::TimedOut { 502 } else { 500 }, message)
    }

    pub(crate) fn new(code: u16, message: &str) -> Self {
        Self { code, message: crate::text::truncate_text(message, 16_000).into() }
    }

    pub(crate) fn get_label(&self) -> &'static str {
        match self.code {
            200 => "success",
            502 => "timeout",
            _ => "failure",
        }
    }
}
