//! What types, keys and sampled rows show about whether a physical column is a logical one.

use std::hash::Hash;
use std::sync::LazyLock;

use itertools::Itertools;

use super::joins::Joins;
use super::sample::{Cell, SampledTable, parse_month};
use crate::schema::ColumnType;
use crate::schema::catalog::TableId;
use crate::schema::catalog::TableId::{Accounts, Bills, Items, Ledger, ProjectAccounts};
use crate::schema::catalog::{ColumnSpec, ValueEncoding, ValueType};

#[derive(Clone, strum::EnumIs)]
pub enum Evidence {
    /// With a sentence that says what confirms it.
    Confirmed(String),
    Inconclusive,
    Refuted(String),
}

impl Evidence {
    pub fn get_text(&self) -> Option<&str> {
        match self {
            Self::Confirmed(text) | Self::Refuted(text) => Some(text),
            Self::Inconclusive => None,
        }
    }
}

/// How often two columns are equal in joined rows.
#[derive(Clone, Copy)]
pub struct Agreement {
    pub row_count: usize,
    equal_count: usize,
    /// The rows that are equal in a value other than the most frequent one. Two flags that are
    /// nearly always 0 are equal in most rows by chance, but not in these.
    informative_count: usize,
    pub distinct_count: usize,
}

impl Agreement {
    pub fn measure<T: Eq + Hash>(pairs: impl ExactSizeIterator<Item = (T, T)>) -> Self {
        let row_count = pairs.len();
        let counts = pairs.filter(|(left, right)| left == right).counts();
        let equal_count = counts.values().sum();
        let informative_count = equal_count - counts.values().max().unwrap_or(&0);
        Self { row_count, equal_count, informative_count, distinct_count: counts.len() }
    }

    pub fn describe(self, other: &SampledTable, other_index: usize) -> String {
        let name = format!("{}.{}", other.definition.name, other.get_column(other_index).name);
        format!("It equals {name} in {} of {} sampled rows.", self.equal_count, self.row_count)
    }

    pub fn is_exact(self) -> bool {
        self.row_count > 0 && self.equal_count == self.row_count
    }

    /// Whether the equal values vary enough to rule out chance.
    pub fn is_significant(self) -> bool {
        self.distinct_count >= 3 || (self.informative_count >= 3 && self.equal_count >= 20)
    }

    /// Whether there is at most one unequal row for every `ratio` informative ones.
    pub fn is_within_tolerance(self, ratio: usize) -> bool {
        (self.row_count - self.equal_count) * ratio <= self.informative_count
    }
}

/// A column that a build copies from a source table.
pub struct CopiedColumn {
    pub table: TableId,
    pub name: &'static str,
    pub source_table: TableId,
    pub source_name: &'static str,
}

static COPIED_COLUMNS: LazyLock<Vec<CopiedColumn>> = LazyLock::new(|| {
    let list_copies = |source_table: TableId, table, extra_names: &[_]| {
        let names = source_table.list_copied_names().into_iter().chain(extra_names.to_vec());
        names.map(move |(source_name, name)| CopiedColumn {
            table,
            name,
            source_table,
            source_name,
        })
    };
    // The rules decode these two ledger columns, and write the same values to the item.
    let decoded = [("project_company_id", "project_company_id"), ("share_month", "bill_yearmonth")];
    (list_copies(Ledger, Items, &decoded).chain(list_copies(Bills, Items, &[])))
        .chain(list_copies(ProjectAccounts, Accounts, &[]))
        .collect()
});

/// Iterates over the copies that have this logical column as their source or their destination.
pub fn iter_copies(table: TableId, name: &str) -> impl Iterator<Item = &'static CopiedColumn> {
    COPIED_COLUMNS.iter().filter(move |copy| {
        [(copy.table, copy.name), (copy.source_table, copy.source_name)].contains(&(table, name))
    })
}

/// The hypothesis that the column at `index` of `table` is the logical column `spec`.
#[derive(Clone, Copy)]
pub struct Hypothesis<'a> {
    pub joins: &'a Joins<'a>,
    pub table: &'a SampledTable,
    pub spec: ColumnSpec,
    pub index: usize,
}

impl Hypothesis<'_> {
    /// Whether the column's type and sampled values can be of the catalog's type.
    pub fn has_compatible_type(self) -> bool {
        let column = self.table.get_column(self.index);
        let holds = |predicate: fn(&str) -> bool| self.table.holds_mostly(self.index, predicate);
        let is_declared =
            |types: &[&str]| types.iter().any(|name| column.declared_type.starts_with(name));
        let is_month = |value: &str| {
            parse_month(value).is_some()
                && matches!(value.get(7..), None | Some("" | "-01" | "-01 00:00:00"))
        };
        let has_values = self.table.iter_values(self.index).next().is_some();
        let is_integer = matches!(column.column_type, ColumnType::Integer { .. });
        let is_text = matches!(column.column_type, ColumnType::Text { .. });
        let is_numeric =
            is_integer || (is_text && has_values && holds(|value| value.parse::<i64>().is_ok()));
        let holds_json = holds(|value| value.starts_with(['{', '[']));
        let is_plain_text = is_text && !(has_values && (holds_json || holds(is_month)));
        match (self.spec.encoding, self.spec.value_type) {
            (ValueEncoding::Month, _) if has_values => holds(is_month),
            (ValueEncoding::Month, _) => {
                is_declared(&["int", "mediumint"])
                    || column.declared_type == "date"
                    || column.get_max_characters().is_some_and(|length| (6..=20).contains(&length))
            }
            (ValueEncoding::Code(_), _) => {
                is_plain_text || (is_integer && !is_declared(&["bit", "bigint"]))
            }
            (_, ValueType::Id) => is_numeric && !is_declared(&["bit", "tinyint", "smallint"]),
            (_, ValueType::OrderedId | ValueType::Integer) => is_numeric,
            (_, ValueType::Amount) => matches!(column.column_type, ColumnType::Decimal { .. }),
            (_, ValueType::Time) => matches!(column.column_type, ColumnType::Time { .. }),
            _ if self.spec.name.ends_with("_json") || self.spec.name == "task_data" => {
                (is_text || column.column_type == ColumnType::Json) && holds_json
            }
            (_, ValueType::Text) => is_plain_text,
        }
    }

    pub fn evaluate(self) -> Evidence {
        iter_copies(self.table.id, self.spec.name)
            .find_map(|copy| self.check_copy(copy))
            .or_else(|| self.check_code_names())
            .or_else(|| self.check_unique_keys())
            .unwrap_or(Evidence::Inconclusive)
    }

    /// Compares the column with the other side of `copy`, if that is mapped.
    fn check_copy(self, copy: &CopiedColumn) -> Option<Evidence> {
        let is_source = self.table.id == copy.source_table;
        let (other_id, other_name) =
            if is_source { (copy.table, copy.name) } else { (copy.source_table, copy.source_name) };
        let other = self.joins.sample.get(&other_id)?;
        let other_index = other.get_index(other_name)?;
        let pairs = self.joins.get_pairs(copy.table, copy.source_table);
        let cells = pairs.iter().map(|(row, source)| {
            let (own_row, other_row) = if is_source { (source, row) } else { (row, source) };
            (own_row.get_cell(self.index), other_row.get_cell(other_index))
        });
        // Two tables may store the same month in different formats.
        let agreement = if self.spec.encoding == ValueEncoding::Month {
            let parse = |cell: Cell| cell.and_then(parse_month);
            Agreement::measure(cells.map(|(own, other)| (parse(own), parse(other))))
        } else {
            Agreement::measure(cells)
        };
        let text = agreement.describe(other, other_index);
        if agreement.is_significant() && agreement.is_within_tolerance(200) {
            return Some(Evidence::Confirmed(text));
        }
        // An account has no version, so a different value may be a later change.
        let is_refuted = copy.table == Items
            && agreement.row_count - agreement.equal_count >= 3
            && !agreement.is_within_tolerance(4);
        is_refuted.then_some(Evidence::Refuted(text))
    }

    /// A platform may have codes of its own, so other values refute nothing.
    fn check_code_names(self) -> Option<Evidence> {
        let ValueEncoding::Code(set) = self.spec.encoding else { return None };
        let name =
            self.table.iter_values(self.index).find(|value| set.get_names().contains(value))?;
        Some(Evidence::Confirmed(format!("It holds the {set} {name}.")))
    }

    /// Checks whether the column is the primary key, or the last unmapped part of a unique key.
    fn check_unique_keys(self) -> Option<Evidence> {
        let table = self.table;
        let keys =
            table.id.list_keys().into_iter().filter(|key| key.is_unique && key.columns.len() > 1);
        let keys = keys.map(|key| key.columns).chain([&["id"][..]]);
        let get_index = |name: &&str| {
            if *name == self.spec.name { Some(self.index) } else { table.get_index(name) }
        };
        let expected_keys = keys
            .filter(|names| names.contains(&self.spec.name))
            .map(|names| names.iter().map(get_index).sorted().collect_vec())
            .collect_vec();
        let index = table.definition.live.indexes.iter().find(|index| {
            let parts = index.columns.iter().map(|name| table.find_column(name));
            let parts = parts.filter(|part| {
                part.is_none_or(|part| !table.get_terms(part).name.is_framework_column())
            });
            index.is_unique
                && (self.spec.name != "id" || index.name == "PRIMARY")
                && expected_keys.contains(&parts.sorted().collect())
        })?;
        Some(Evidence::Confirmed(format!("It completes the unique key {}.", index.name)))
    }
}
