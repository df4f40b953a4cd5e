//! The reasons for stopping a run.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    Killed,
    Covered,
    TimedOut,
    Shutdown,
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Killed => "killed from the console",
            Self::Covered => "replaced by a later trigger (COVER_EARLY)",
            Self::TimedOut => "stopped by the job's timeout",
            Self::Shutdown => "interrupted by the executor's shutdown",
        })
    }
}
