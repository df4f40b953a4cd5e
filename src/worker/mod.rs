//! Chooses tasks and sees each through one attempt.
//!
//! A scan, a manual run and a kick differ only in how they choose (`selection`). `attempt` takes a
//! task (`claim`) and builds it, `settle` records the outcome, and a [`RunSummary`] adds the outcomes
//! up.

mod attempt;
mod claim;
mod kick;
mod metrics;
mod outcome;
mod recount;
mod run;
mod run_context;
mod selection;
mod state;
mod stop;
mod summary;
mod task_filter;

pub use self::kick::KickDispatcher;
pub use self::outcome::{TaskSession, read_task_session};
pub use self::run_context::RunContext;
pub use self::state::{Worker, WorkerSettings};
pub use self::stop::{StopReason, StopSignal};
pub use self::summary::{RunMode, RunSummary};
pub use self::task_filter::find_skip_reason;
