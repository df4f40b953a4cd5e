//! Drafts `where` and `columns.deleted` from deletion marks and other columns that may hide rows.

use std::cmp::Reverse;

use itertools::Itertools;

use super::joins::Joins;
use super::sample::{Cell, SampledTable};
use crate::db::ToSql;
use crate::domain::scope::PAYMENT_STATUSES;
use crate::schema::catalog::TableId::{Items, Ledger};
use crate::schema::profile::ColumnMapping;
use crate::schema::profile::print::{AnnotatedProfile, EntryValue};
use crate::schema::{ColumnDefault, ColumnType, is_soft_delete_column};

/// A name or comment with other terms, such as "may delete", does not establish a mark.
const DELETION_TERMS: &str = "delete flag status time logical";
/// A flag with one of these terms may mark rows as void, or mean something else.
const VALIDITY_TERMS: &str = "valid invalid yn enabled disabled void removed archived cancelled";
/// With fewer joined ledger rows, a flag may be constant among them by chance.
const MIN_JOINED_ROW_COUNT: usize = 50;
/// A longer value is not a flag's, and is never printed.
const MAX_FLAG_LENGTH: usize = 2;
const MARK_EVIDENCE: &str = "It is the deletion mark's value by default, or in all sampled rows.";

pub struct DeletionMark<'a> {
    pub index: usize,
    /// Its value in a row that exists.
    pub live_value: Cell<'a>,
    /// Whether it is the logical column `deleted`, which the executor reads and writes itself.
    pub is_logical_column: bool,
}

/// Returns the marks that are established.
pub fn draft_filter<'a>(
    joins: &Joins,
    table: &'a SampledTable,
    profile: &mut AnnotatedProfile,
) -> Vec<DeletionMark<'a>> {
    let indexes = table.get_index("deleted").into_iter().chain(table.iter_unmapped_columns());
    let (mark_indexes, other_indexes): (Vec<_>, Vec<_>) =
        indexes.partition(|index| is_soft_delete_column(table.get_column(*index)));
    let mut marks = Vec::new();
    // Each column that may hide rows, with the reason.
    let mut possible_filters = Vec::new();
    for index in mark_indexes {
        match find_live_value(table, index) {
            Some(live_value) => {
                marks.push(DeletionMark { index, live_value, is_logical_column: false })
            }
            None => possible_filters.push((index, "may be a deletion mark")),
        }
    }
    let has_duplicates = has_duplicate_keys(table, &marks);
    for index in other_indexes.into_iter().filter(|index| is_flag(table, *index)) {
        let reason = has_duplicates.then_some("may choose among rows with the same key");
        possible_filters
            .extend(reason.or(check_flag(joins, table, index)).map(|reason| (index, reason)));
    }
    if table.id.find_column("deleted").is_some() {
        draft_deleted_column(table, &mut marks, profile);
    }
    let conditions = marks.iter().filter(|mark| !mark.is_logical_column);
    let conditions =
        conditions.map(|mark| build_condition(table, mark.index, mark.live_value)).collect_vec();
    let established = if conditions.is_empty() { "TRUE".into() } else { conditions.join(" AND ") };
    let key = table.build_key(&["where"]);
    if !possible_filters.is_empty() || has_duplicates {
        let mut text = String::from("Which rows does Java read? See the WHERE of its query.");
        if has_duplicates {
            text += " Several rows have the same key, and only one may count.";
        }
        let mut candidates = Vec::new();
        for (index, reason) in possible_filters {
            text += &format!(" {} {reason}.", table.get_column(index).name);
            let extend = |extension| conditions.iter().chain([&extension]).join(" AND ");
            candidates.extend(list_conditions(table, index).into_iter().map(extend));
        }
        candidates.push(established);
        profile.add_question(key, candidates.into_iter().map(EntryValue::Text), text);
    } else if !conditions.is_empty() {
        profile.add_value(key, EntryValue::Text(established), MARK_EVIDENCE);
    }
    marks
}

/// Chooses the mark that is the logical column `deleted`, which must be 0 in a row that exists.
fn draft_deleted_column(
    table: &SampledTable,
    marks: &mut [DeletionMark],
    profile: &mut AnnotatedProfile,
) {
    let key = table.build_key(&["columns", "deleted"]);
    let mapped_index = table.get_index("deleted");
    let build_mapping = |index| EntryValue::from_text(&table.get_column(index).name);
    let absent = EntryValue::Mapping(ColumnMapping::Absent);
    if let Some(mark) = marks.iter_mut().find(|mark| mark.live_value == Some("0")) {
        mark.is_logical_column = true;
        if mapped_index != Some(mark.index) {
            profile.add_value(key, build_mapping(mark.index), "It is the deletion mark.");
        }
    } else if let Some(index) =
        mapped_index.filter(|index| marks.iter().all(|mark| mark.index != *index))
    {
        let text = "Is it 0 in every row that exists? If not, write false, and add a where.";
        profile.add_question(key, [build_mapping(index), absent], text);
    } else {
        profile.add_value(key, absent, "No deletion mark is known to be 0 in rows that exist.");
    }
}

/// Lists the sampled values that are short enough for a flag's, the most frequent first.
fn list_flag_values(table: &SampledTable, index: usize) -> Vec<Cell<'_>> {
    let counts = table.iter_rows().map(|row| row.get_cell(index)).counts().into_iter();
    let values = counts.sorted_by_key(|(value, count)| (Reverse(*count), *value));
    let values = values.map(|(value, _)| value);
    values.filter(|value| value.is_none_or(|value| value.len() <= MAX_FLAG_LENGTH)).collect()
}

fn find_live_value(table: &SampledTable, index: usize) -> Option<Cell<'_>> {
    let terms = table.get_terms(index);
    [&terms.name, &terms.comment]
        .into_iter()
        .find(|terms| terms.contains_any("delete") && terms.contains_only(DELETION_TERMS))?;
    let column = table.get_column(index);
    let stored = list_flag_values(table, index);
    let live_value = match &column.default {
        ColumnDefault::Constant(text) => Some(text.as_str()),
        ColumnDefault::Null if matches!(column.column_type, ColumnType::Time { .. }) => {
            return Some(None);
        }
        _ if stored == [Some("0")] => Some("0"),
        _ => return None,
    };
    // Rows from before the mark was added may hold NULL. Only Java's query says if they exist.
    let is_most_frequent = stored.first().is_none_or(|value| *value == live_value);
    (is_most_frequent && !stored.contains(&None)).then_some(live_value)
}

fn build_condition(table: &SampledTable, index: usize, value: Cell) -> String {
    let column = table.get_column(index);
    let is_bare = column.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let name = if is_bare { &column.name } else { column.sql.as_str() };
    match value {
        Some(value) => format!("{name} = {}", column.parse_value(value).to_sql()),
        None => format!("{name} IS NULL"),
    }
}

fn list_conditions(table: &SampledTable, index: usize) -> Vec<String> {
    let values = list_flag_values(table, index);
    let build = |value| build_condition(table, index, value);
    let mut conditions = values.iter().copied().take(3).map(build).collect_vec();
    if let Some(value) = values.iter().find(|value| value.is_some())
        && values.contains(&None)
    {
        conditions.push(format!("({} OR {})", build(*value), build(None)));
    }
    conditions
}

fn is_flag(table: &SampledTable, index: usize) -> bool {
    let column = table.get_column(index);
    let is_small_integer = matches!(column.column_type, ColumnType::Integer { .. })
        && !column.declared_type.starts_with("bigint");
    (is_small_integer || column.get_max_characters() == Some(1))
        && table.iter_values(index).unique().count() <= 2
}

/// Returns why a flag that is no deletion mark may hide rows: it has a similar name or effect.
fn check_flag(joins: &Joins, table: &SampledTable, index: usize) -> Option<&'static str> {
    let joined_rows = joins.get_pairs(Items, table.id);
    let joined_value = joined_rows.iter().map(|(_, row)| row.get_cell(index)).all_equal_value();
    let mut payable_rows = table.iter_rows().filter(|row| {
        row.get_number("payment_status").is_some_and(|status| PAYMENT_STATUSES.contains(&status))
    });
    if table.id == Ledger
        && joined_rows.len() >= MIN_JOINED_ROW_COUNT
        && joined_value
            .as_ref()
            .is_ok_and(|value| payable_rows.any(|row| row.get_cell(index) != *value))
    {
        return Some("varies among payable rows, but not among those in work sets");
    }
    let may_mark_void = table.get_terms(index).name.contains_any(VALIDITY_TERMS)
        && !table.id.is_written()
        && (joined_rows.is_empty() || joined_value.is_ok());
    may_mark_void.then_some("may mark rows as void, by its name")
}

/// Master data must have one row per key. Only duplicates of a link or a grant are harmless.
fn has_duplicate_keys(table: &SampledTable, marks: &[DeletionMark]) -> bool {
    let key = table.id.get_master_data_key().filter(|key| key.len() <= 2);
    let keys = table
        .iter_rows()
        .filter(|row| marks.iter().all(|mark| row.get_cell(mark.index) == mark.live_value))
        .filter_map(|row| key?.iter().map(|name| row.get_text(name)).collect::<Option<Vec<_>>>());
    keys.duplicates().next().is_some()
}
