//! The statements, one module per table, in our names (see [`crate::schema`] for the notation).
//! Most functions only make a [`Query`](crate::db::Query), so the caller decides which statements
//! share a round trip and where a transaction starts and ends.
//!
//! # Ownership
//!
//! Three fences decide who may write. All are conditions in the `WHERE` of the write
//! itself, and all times are the database's.
//!
//! - A [`tasks::Claim`] (attempt number and random token) protects the task's row and its history.
//!   Every claim stores a new token, so a late write matches nothing even if someone resets the
//!   attempt number.
//! - A [`sessions::Lease`] (worker id and lease version) protects the session's cursor and status.
//!   It protects items and account snapshots too: only a [`WorkSetTransaction`] can write those,
//!   and it commits only after it has updated the session under the lease.
//! - The checkpoint that a batch follows protects the work set's completeness. The same update
//!   matches it, because a replica that is promoted without the last commits still has the claim
//!   and the lease, but not that checkpoint.
//!
//! Expiry only permits a takeover; it is the takeover that ends the old owner's rights. Whoever
//! locks both rows locks the task first.

pub mod accounts;
pub mod attempts;
pub mod context;
pub mod expressions;
pub mod items;
mod key_set;
pub mod ledger;
pub mod lock_history;
pub mod lock_records;
pub mod locks;
pub mod master_data;
pub mod orders;
pub mod queue;
mod record_reader;
pub mod samples;
mod select_into;
pub mod server;
pub mod session_history;
pub mod sessions;
pub mod tasks;
mod types;
pub mod watches;
mod work_set;

pub use self::key_set::KeySet;
pub use self::record_reader::RecordReader;
pub use self::types::{FenceLost, FenceStatus, LockMode};
pub use self::work_set::{WorkSetTransaction, WorkSetWrite};
