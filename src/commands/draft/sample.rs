//! The tables that have been found, with their sampled rows and their column mappings so far.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;

use super::terms::{Similarity, Terms};
use crate::domain::month::Month;
use crate::schema::catalog::TableId;
use crate::schema::introspection::TableDefinition;
use crate::schema::profile::print::EntryKey;
use crate::schema::{Column, ColumnType};
use crate::storage::samples::{Cells, Sampler};

/// A stored value, or `None` for NULL.
pub type Cell<'a> = Option<&'a str>;

pub type Sample = BTreeMap<TableId, SampledTable>;

#[derive(Clone)]
pub struct CandidateTable {
    /// Qualified by its schema, if that is not the connection's.
    pub name: String,
    pub live: TableDefinition,
    /// The terms of its name and its comment.
    pub terms: Terms,
    /// In the order of `live.columns`.
    pub column_terms: Vec<ColumnTerms>,
}

#[derive(Clone)]
pub struct ColumnTerms {
    pub name: Terms,
    pub comment: Terms,
}

impl CandidateTable {
    pub fn new(name: String, live: TableDefinition, comment: &str) -> Self {
        let column_terms = live.columns.iter().map(|column| ColumnTerms {
            name: Terms::parse(&column.name),
            comment: Terms::parse_comment(&column.comment),
        });
        let column_terms = column_terms.collect();
        Self { terms: Terms::parse(&format!("{name} {comment}")), name, live, column_terms }
    }
}

impl ColumnTerms {
    /// Compares a logical column of `table` with the name and the comment, and returns the better.
    pub fn compare(&self, logical_terms: &Terms, table: TableId) -> Similarity {
        let compare = |terms| logical_terms.compare(terms, get_keyword(table));
        compare(&self.name).max(compare(&self.comment))
    }
}

/// Returns the term that almost any name for this table has.
pub fn get_keyword(table: TableId) -> &'static str {
    match table {
        TableId::Ledger => "diff",
        TableId::Accounts | TableId::SmallAccounts | TableId::ProjectAccounts => "account",
        TableId::LatestBills => "latest",
        _ => <&str>::from(table).rsplit('_').next().unwrap_or_default(),
    }
}

pub struct SampledTable {
    pub id: TableId,
    pub definition: CandidateTable,
    rows: Vec<Cells>,
    /// By logical name.
    pub mappings: BTreeMap<&'static str, ColumnMatch>,
    /// The distinct values of each column that holds codes, by column index.
    pub codes: BTreeMap<usize, BTreeSet<String>>,
    /// Whether the server denied reading its rows.
    pub is_unreadable: bool,
}

pub struct ColumnMatch {
    pub index: usize,
    /// `None` if the column has the logical name, or is the user's answer.
    pub evidence: Option<String>,
}

impl SampledTable {
    pub fn new(id: TableId, definition: CandidateTable) -> Self {
        Self {
            id,
            definition,
            rows: Vec::new(),
            mappings: BTreeMap::new(),
            codes: BTreeMap::new(),
            is_unreadable: false,
        }
    }

    pub fn build_sampler(&self) -> Sampler<'_> {
        Sampler { table_name: &self.definition.name, definition: &self.definition.live }
    }

    pub fn build_key(&self, path: &[&str]) -> EntryKey {
        EntryKey::in_table(self.id, path)
    }

    pub fn get_column(&self, index: usize) -> &Column {
        &self.definition.live.columns[index]
    }

    pub fn get_terms(&self, index: usize) -> &ColumnTerms {
        &self.definition.column_terms[index]
    }

    pub fn get_index(&self, logical_name: &str) -> Option<usize> {
        self.mappings.get(logical_name).map(|mapping| mapping.index)
    }

    pub fn find_column(&self, physical_name: &str) -> Option<usize> {
        let mut columns = self.definition.live.columns.iter();
        columns.position(|column| column.name.eq_ignore_ascii_case(physical_name))
    }

    pub fn iter_columns(&self) -> std::ops::Range<usize> {
        0..self.definition.live.columns.len()
    }

    pub fn iter_unmapped_columns(&self) -> impl Iterator<Item = usize> {
        let is_mapped = |index| self.mappings.values().any(|mapping| mapping.index == index);
        self.iter_columns().filter(move |index| !is_mapped(*index))
    }

    pub fn iter_rows(&self) -> impl Iterator<Item = Row<'_>> + Clone {
        self.rows.iter().map(|cells| Row { table: self, cells })
    }

    /// Iterates over the sampled values of a column, without its NULLs.
    pub fn iter_values(&self, index: usize) -> impl Iterator<Item = &str> + Clone {
        self.iter_rows().filter_map(move |row| row.get_cell(index))
    }

    /// Whether at least 90% of the column's sampled values satisfy `predicate`, or there are none.
    pub fn holds_mostly(&self, index: usize, predicate: impl Fn(&str) -> bool) -> bool {
        let values = self.iter_values(index).take(500);
        values.clone().filter(|value| predicate(value)).count() * 10 >= values.count() * 9
    }

    /// Adds the rows that the sample does not have yet.
    pub fn add_rows(&mut self, mut rows: Vec<Cells>) {
        for row in &mut rows {
            for (cell, column) in row.iter_mut().zip_eq(&self.definition.live.columns) {
                if let Some(text) = cell {
                    text.truncate(trim_fraction(text, column).len());
                }
            }
        }
        let known: HashSet<&Cells> = self.rows.iter().collect();
        rows.retain(|row| !known.contains(row));
        self.rows.extend(rows);
    }
}

/// Makes equal numbers and times equal as text, whatever the scale of their columns.
pub fn trim_fraction<'a>(text: &'a str, column: &Column) -> &'a str {
    if matches!(column.column_type, ColumnType::Decimal { .. } | ColumnType::Time { .. })
        && text.contains('.')
    {
        text.trim_end_matches('0').trim_end_matches('.')
    } else {
        text
    }
}

/// Parses the month that `text` begins with, in any format.
pub fn parse_month(text: &str) -> Option<Month> {
    text.get(..7).unwrap_or(text).parse().ok()
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub table: &'a SampledTable,
    cells: &'a Cells,
}

impl<'a> Row<'a> {
    pub fn get_cell(self, index: usize) -> Cell<'a> {
        self.cells[index].as_deref()
    }

    /// Returns `None` if the value is NULL, or if `logical_name` is not mapped.
    pub fn get_text(self, logical_name: &str) -> Option<&'a str> {
        self.get_cell(self.table.get_index(logical_name)?)
    }

    pub fn get_number(self, logical_name: &str) -> Option<i64> {
        self.get_text(logical_name)?.parse().ok()
    }
}
