//! The ledger. Every read is a plain one, so no writer of the ledger ever waits for a build.

mod candidate_cursor;
mod records;
mod rows;
mod search;
mod versions;

pub use self::candidate_cursor::{CandidateCursor, CandidatePage};
pub use self::records::{LedgerRow, evaluate_candidate_conditions};
pub use self::rows::{
    CandidateReader, count_rows_by_filter, list_copied_columns, read_newest_locators,
};
pub use self::search::{StationIdentifiers, find_station_rows};
pub use self::versions::{RowVersion, list_partners, read_versions, sample_selected_rows};
