//! The profile: how a platform's tables, codes and digests differ from the logical schema.
//!
//! This module parses and prints the file without accessing the database. [`crate::schema`]
//! validates the result against the live schema.

pub mod codes;
mod document;
mod parse;
pub mod print;
mod rules;

use std::collections::BTreeMap;
use std::fmt;

use self::codes::CodeMapping;
pub use self::rules::{BASE_MONTH_PLACEHOLDER, PARTNER_PLACEHOLDER, RuleSettings};
use super::catalog::TableId;
use crate::domain::digests::{Digests, HashAlgorithm};
use crate::domain::month::MonthFormat;
use crate::domain::script::Hook;

/// The default describes the tables in `migrations/`.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub month_format: Option<ProfileEntry<MonthFormat>>,
    pub tables: BTreeMap<TableId, TableProfile>,
    pub codes: CodeMapping,
    pub digests: Digests,
    pub rules: RuleSettings,
    /// Item and account columns whose differences `compare` reports without counting them.
    pub ignored_by_compare: Vec<ProfileEntry<String>>,
    /// `[export] columns`, in order. If the list is empty, an export has only the logical columns.
    pub export_columns: Vec<ProfileEntry<ExportColumn>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportColumn {
    pub source: ExportSource,
    pub title: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExportSource {
    /// A logical column or a `fill` column of the item table.
    Column(String),
    /// A SQL expression in which `{logical_name}` refers to that column of the item.
    Sql(String),
}

/// A value with its line number in the profile, which a validation finding reports.
#[derive(Clone, Debug)]
pub struct ProfileEntry<T> {
    pub value: T,
    pub line: usize,
}

#[derive(Clone, Debug, Default)]
pub struct TableProfile {
    pub name: Option<ProfileEntry<String>>,
    /// The `where` entry: a predicate over physical columns that selects the visible rows.
    pub filter: Option<ProfileEntry<String>>,
    pub select: Option<ProfileEntry<String>>,
    pub month_format: Option<ProfileEntry<MonthFormat>>,
    pub ids: IdSource,
    /// The column mappings, keyed by logical name.
    pub columns: Vec<(&'static str, ProfileEntry<ColumnMapping>)>,
    /// The fills, keyed by physical name.
    pub fill: Vec<(String, ProfileEntry<Fill>)>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum IdSource {
    #[default]
    AutoIncrement,
    Snowflake,
}

/// The physical source of a logical column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnMapping {
    Named(String),
    Sql(String),
    Absent,
}

/// The value to write to a physical column that has no logical column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fill {
    /// A column of the source row. `row` is in the ledger, or for an account in master data.
    Copy {
        row: String,
        bill: String,
    },
    /// A column of the session.
    Session(String),
    /// A literal from the profile, which the server converts to the column's type.
    Value {
        text: String,
        is_number: bool,
    },
    Sql(String),
    /// An optimistic-lock counter. The executor inserts 0, and increments it on each update.
    Counter,
    /// A hook of the rule script returns the value.
    Script,
    /// The column explicitly keeps its default value.
    Default,
}

impl Fill {
    /// Returns the profile keys of the fill types that `table` supports.
    pub fn get_supported_keys(table: TableId) -> &'static [&'static str] {
        match table {
            TableId::Items => &["copy", "session", "value", "sql", "counter", "script"],
            TableId::Accounts => &["copy", "session", "value", "sql", "counter"],
            TableId::Sessions => &["value", "sql", "counter", "script"],
            TableId::Tasks => &["session", "value", "sql", "counter"],
            _ => &["value", "sql", "counter"],
        }
    }
}

/// All errors in a profile, each with its line number.
#[derive(Debug, thiserror::Error)]
pub struct ProfileErrors(pub Vec<ProfileEntry<String>>);

impl fmt::Display for ProfileErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|error| write!(f, "\n  line {}: {}", error.line, error.value))
    }
}

impl Profile {
    pub fn get_table(&self, id: TableId) -> Option<&TableProfile> {
        self.tables.get(&id)
    }

    pub fn get_month_format(&self, id: TableId) -> MonthFormat {
        let table_format = self.get_table(id).and_then(|table| table.month_format.as_ref());
        table_format.or(self.month_format.as_ref()).map(|entry| entry.value).unwrap_or_default()
    }

    pub fn has_hook(&self, hook: Hook) -> bool {
        self.rules.script.as_ref().is_some_and(|script| script.has_hook(hook))
    }

    /// Computes a digest of the whole profile and its script. A result that was computed under a
    /// different digest is stale.
    pub fn compute_hash(&self) -> String {
        let script_text = self.rules.script.as_ref().map_or("", |script| &script.text);
        HashAlgorithm::Md5.compute_hex_digest(&format!("{self}{script_text}"))
    }

    /// Whether `[export]` lists that `fill` column of the item table. A `fill` column may hold
    /// personal data, so the values of an unlisted one appear in no export, log, report or draft.
    pub fn exports_column(&self, column_name: &str) -> bool {
        self.export_columns.iter().any(|entry| {
            matches!(&entry.value.source, ExportSource::Column(name) if name.eq_ignore_ascii_case(column_name))
        })
    }
}
