//! Persists accepted runs, their logs and their results across a crash.
//!
//! The process reads and updates runs in memory. A caller that needs durability waits for a
//! [`CommitId`], with a timeout. If the disk is full or stalled, runs continue in memory, the
//! `journal_degraded` gauge is 1, and `writer` saves the changes once the disk recovers. This also
//! applies at startup: a store that cannot be opened yet is opened and read later.

mod folder;
mod lines;
mod record;
mod runs;
mod store;
mod writer;

pub use self::record::RunRecord;
pub use self::runs::{CommitId, Journal, RecoveredRuns, UndeliveredRun};
pub use self::store::MAX_RECENT_RUNS;
pub use self::writer::open_journal;
