//! Who asked for a run, where its lines go, and how it is told to stop.

use super::stop::StopSignal;
use crate::builder::RunLog;

#[derive(Clone)]
pub struct RunContext {
    /// Recorded in the history of attempts.
    pub name: String,
    pub log: RunLog,
    pub stop: StopSignal,
}
