//! Builds one round of a session under its lease.
//!
//! `recovery` sorts what is already stored. Then three stages run side by side, a batch apart:
//! `source` reads rows, `planner` adds master data (`resolver`) and decides every item in source
//! order, and `writer` inserts batches on several connections and commits them in order. Last,
//! [`publisher`] makes the work set visible. `run` takes a round through all of that.
//!
//! The planner writes nothing, so `diagnose` and `compare` use it too. Nothing here is
//! spawned, so dropping a build's future stops all of it at once.

mod cycles;
mod decisions;
mod dry_run;
pub mod hook_inputs;
pub mod planner;
mod progress;
pub mod publisher;
mod rate_limiter;
mod reader;
mod recovery;
pub mod resolver;
mod round_builder;
mod run_log;
pub mod stations;
mod value_check;
mod verification;
mod writer;

pub use self::dry_run::dry_run;
pub use self::rate_limiter::RateLimiter;
pub use self::round_builder::{BuildResult, RoundBuilder};
pub use self::run_log::RunLog;
pub use self::writer::WriterConfig;
