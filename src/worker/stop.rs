//! The signal that stops a run, and its reason.

use std::sync::Arc;

use tokio::sync::SetOnce;

/// `Display` gives the predicate of "the run was ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum StopReason {
    #[strum(to_string = "killed from the console")]
    Killed,
    #[strum(to_string = "replaced by a later trigger (COVER_EARLY)")]
    Covered,
    #[strum(to_string = "stopped by the job's timeout")]
    TimedOut,
    #[strum(to_string = "interrupted by the executor's shutdown")]
    Shutdown,
}

/// A stop signal that is shared by its clones. Only the first request sets the reason.
#[derive(Clone, Debug, Default)]
pub struct StopSignal(Arc<SetOnce<StopReason>>);

impl StopSignal {
    pub fn request(&self, reason: StopReason) {
        let _ = self.0.set(reason);
    }

    pub fn get_reason(&self) -> Option<StopReason> {
        self.0.get().copied()
    }

    pub async fn wait_for_request(&self) -> StopReason {
        *self.0.wait().await
    }
}
