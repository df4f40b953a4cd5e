//! The tables and columns that the executor uses, by logical name. A profile specifies how a
//! platform differs from this catalog, and `migrations/` creates exactly this schema in an empty
//! database.

mod columns;
mod tables;
mod value_type;

pub use self::columns::{
    ACCOUNT_FIELDS, ADDED_INDEX, COPIED_COLUMNS, ColumnSpec, RENAMED_COPIED_COLUMNS,
    SNAPSHOT_COLUMNS, ValueEncoding, is_column_name, is_same_name,
};
pub use self::tables::{KeySpec, TableId};
pub use self::value_type::ValueType;
