//! Reads and writes the items of work sets.
//!
//! `candidate_columns` and `retained` define the value of each item column, for a ledger row and
//! for an order bill respectively. A build inserts those values, and `compare` validates stored
//! items against them.

mod candidate_columns;
mod id_range;
mod insert;
mod inventory;
mod layout;
mod listing;
mod locators;
pub mod records;
mod retained;
mod stored;
mod totals;

pub use self::candidate_columns::{build_candidate_columns, depends_on_cycle};
pub use self::insert::CandidateInsert;
pub use self::inventory::{
    ItemInventory, checksum_retained_bills, count_items, count_items_by_company, find_ids_above,
};
pub use self::layout::ItemColumn;
pub use self::listing::{ItemListing, build_expression_check};
pub use self::locators::read_locators;
pub use self::retained::{
    RetainedColumn, build_retained_columns, insert_retained, read_retained_values,
};
pub use self::stored::{
    ComparedItem, build_inclusion_predicate, clear_unavailable_flags, delete_items, for_each_item,
    has_items, read_compared_items, read_compared_page, read_first_page,
};
pub use self::totals::{ItemCounts, ItemSlice, StatusGroup, count_items_by_status, read_slices};
