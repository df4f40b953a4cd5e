//! Compares stored work sets with what we would build, and writes nothing.
//!
//! It plans each session with the build's own planner and column lists, so what it proves is what a
//! build would write.
//!
//! | Step | Modules |
//! |---|---|
//! | Choose sessions | `chooser` |
//! | Pair rows | `session` runs `items`, `accounts` and `publication`; `columns` and `values` compare a pair |
//! | Explain a mismatch | `mismatches` reads the facts (`history`, `lock_index`, `stored_values`, `scripted_blocks`), and the pure `classify` decides |
//! | Add up | `comparison`, with the pure `reconciliation` and `verdict`; `evidence` and `lock_evidence` |
//! | Report | `report` and `text`; `likely_causes` names profile entries, and `hook_examples` hooks |

mod accounts;
mod chooser;
mod classify;
mod columns;
mod comparison;
mod context;
mod difference;
mod evidence;
mod history;
mod hook_examples;
mod items;
mod likely_causes;
mod lock_evidence;
mod lock_index;
mod mismatches;
mod publication;
mod reconciliation;
mod recorder;
mod report;
mod scripted_blocks;
mod session;
pub mod shadow;
mod stored_values;
mod text;
mod values;
mod verdict;
mod volatility;

pub use self::chooser::SessionChooser;
pub use self::columns::ShownFills;
pub use self::comparison::Comparison;
pub use self::difference::{ColumnDifference, Difference, RowClass, Subject};
pub use self::recorder::Observer;
pub use self::report::Report;
pub use self::session::{compare, compare_session, find_unreadable};
pub use self::verdict::Verdict;
