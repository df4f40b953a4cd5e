//! The profile, validated against the live database schema.
//!
//! A [`MappedSchema`] is a snapshot of the mapped schema. Statements get every name, filter, code and
//! month format from its [`MappedTable`]s, so no other module depends on physical names.
//!
//! - `schema` reads the table definitions, and `resolve` maps the logical tables to them.
//! - `check` reports each mismatch between the profile and the database as a [`Finding`].
//! - `inspect` runs both steps, and returns the [`MappedSchema`].
//! - `statement` and `writes` translate SQL from logical names to physical names.

pub mod catalog;
mod column;
mod deletion_mark;
mod finding;
mod inspection;
mod integer_range;
pub mod introspection;
mod mapped_schema;
mod mapped_table;
mod mapping;
pub mod migration;
pub mod profile;
mod scripting;
mod snowflake;
mod statement;
pub(crate) mod template_check;
mod validation;
mod value_constraint;
mod writes;

pub use self::column::{Column, ColumnDefault, ColumnType};
pub use self::deletion_mark::{is_soft_delete_column, is_soft_delete_column_name};
pub use self::finding::{Finding, Severity};
pub use self::mapped_schema::{MappedSchema, SchemaSettings};
pub use self::mapped_table::{MappedTable, parenthesize_sql};
pub use self::scripting::get_current_month;
pub use self::snowflake::{MAX_NODE, SnowflakeGenerator};
pub(crate) use self::statement::{sql, statement, values};
pub use self::value_constraint::ValueConstraint;
pub use self::writes::ColumnValues;
