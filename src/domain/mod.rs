//! The business rules: pure functions over typed values, with no clock, database or network.
//!
//! - Request inputs: [`parameter`], [`explain_target`], [`identity`], [`digests`], [`scope`], [`month`].
//! - Validation of a [`task`] against its [`session`]: [`round`]. Resume position: [`checkpoint`].
//! - Conversion of ledger rows to items: [`config`], [`cycle`], [`station_month_index`], [`item`], [`totals`].
//! - Script hooks that override those rules: [`script`].
//! - The task's state after an attempt: [`outcome`].

pub mod checkpoint;
pub mod config;
pub mod cycle;
pub mod digests;
pub mod explain_target;
pub mod identity;
pub mod ids;
pub mod item;
pub mod month;
pub mod outcome;
pub mod packed_values;
pub mod parameter;
pub mod round;
pub mod scope;
pub mod script;
pub mod session;
pub mod station_month_index;
pub mod stored_enum;
pub mod task;
pub mod template;
pub mod totals;
