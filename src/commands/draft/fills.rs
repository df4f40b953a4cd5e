//! Drafts `fill`: what Java writes into the unmapped columns of a table that we insert into.
//!
//! Any such column may hold personal data, whatever its name, and even if it never varies. So a
//! stored value is printed only if `[export]` lists its column.

use std::collections::BTreeSet;

use chrono::NaiveDateTime;
use itertools::Itertools;

use super::answers::Answers;
use super::evidence::Agreement;
use super::filters::DeletionMark;
use super::format_count;
use super::joins::{Joins, is_unedited};
use super::sample::{Cell, Row, SampledTable, trim_fraction};
use crate::schema::ColumnDefault::{AutoIncrement, Computed, CurrentTimestamp};
use crate::schema::catalog::TableId;
use crate::schema::catalog::TableId::*;
use crate::schema::profile::Fill;
use crate::schema::profile::print::{AnnotatedProfile, EntryBody, EntryValue, QUESTION_MARK};
use crate::schema::{Column, ColumnDefault, ColumnType};

/// A time within this many seconds of its row's creation is taken from the clock.
const CLOCK_TOLERANCE_SECONDS: i64 = 600;
const MAX_SOURCE_CANDIDATES: usize = 4;
/// Marks the part of a candidate that the user must supply.
const PLACEHOLDER: &str = "...";

pub struct FillContext<'a> {
    pub joins: &'a Joins<'a>,
    pub table: &'a SampledTable,
    pub answers: &'a Answers,
}

/// A column of another table from which an unmapped column may be copied.
struct CopySource {
    fill: Fill,
    evidence: String,
    has_same_name: bool,
    is_established: bool,
}

fn get_default(column: &Column) -> Option<Cell<'_>> {
    match &column.default {
        ColumnDefault::Null => Some(None),
        ColumnDefault::Constant(text) => Some(Some(trim_fraction(text, column))),
        _ => None,
    }
}

fn build_constant(column: &Column, text: &str) -> Fill {
    Fill::Value { text: text.into(), is_number: column.column_type.is_number() }
}

impl<'a> FillContext<'a> {
    /// `candidate_indexes` are the columns that may yet be mapped by an answer, and so get no entry.
    pub fn draft_fills(
        &self,
        marks: &[DeletionMark],
        candidate_indexes: &BTreeSet<usize>,
        profile: &mut AnnotatedProfile,
    ) {
        let rows = self.list_inserted_rows();
        let mut deferred_names = Vec::new();
        for index in self.table.iter_unmapped_columns() {
            let column = self.table.get_column(index);
            let key = self.table.build_key(&["fill", &column.name]);
            let is_automatic = column.is_generated
                || matches!(column.default, CurrentTimestamp | Computed | AutoIncrement);
            if is_automatic || self.answers.get_value(&key).is_some() {
                continue;
            } else if candidate_indexes.contains(&index) {
                deferred_names.push(&column.name);
            } else if let Some(mark) = marks.iter().find(|mark| mark.index == index) {
                let needs_value = !mark.is_logical_column
                    && get_default(column).is_none_or(|default| default != mark.live_value);
                if let Some(value) = mark.live_value.filter(|_| needs_value) {
                    let fill = EntryValue::Fill(build_constant(column, value));
                    profile.add_value(key, fill, "It is the deletion mark of a row that exists.");
                }
            } else {
                let sources = self.list_sources(index);
                if let Some((fill, evidence)) = self.establish_fill(index, &rows, &sources) {
                    profile.add_value(key, EntryValue::Fill(fill), evidence);
                } else {
                    let (fills, text) = self.build_question(index, &rows, sources);
                    profile.add_question(key, fills.into_iter().map(EntryValue::Fill), text);
                }
            }
        }
        if !deferred_names.is_empty() {
            let note = format!(
                "These columns are candidates below: {}. `profile draft --answered` drafts the fill \
                 of each one that no answer names.",
                deferred_names.iter().join(", ")
            );
            profile.add_entry(self.table.build_key(&["fill"]), EntryBody::Note, note);
        }
    }

    /// Lists each sampled row with its session. Edited sessions count only if there are no others.
    fn list_inserted_rows(&self) -> Vec<(Row<'a>, Row<'a>)> {
        let mut rows = match self.table.id {
            Sessions => self.table.iter_rows().map(|row| (row, row)).collect(),
            id => self.joins.get_pairs(id, Sessions).to_vec(),
        };
        if rows.iter().any(|(_, session)| is_unedited(*session)) {
            rows.retain(|(_, session)| is_unedited(*session));
        }
        rows
    }

    fn establish_fill(
        &self,
        index: usize,
        rows: &[(Row, Row)],
        sources: &[CopySource],
    ) -> Option<(Fill, String)> {
        let column = self.table.get_column(index);
        let terms = self.table.get_terms(index);
        let sampled_rows = format_count(rows.len(), "sampled row");
        let constant = rows.iter().map(|(row, _)| row.get_cell(index)).all_equal_value().ok();
        if self.may_be_counter(index) {
            let evidence = format!("Its comment is \"{}\".", column.comment);
            return terms.comment.contains_any("optimistic").then_some((Fill::Counter, evidence));
        } else if constant.is_some() && constant == get_default(column) {
            // A source that has held only this value so far may still be copied.
            let may_be_copy = !terms.name.is_framework_column()
                && sources.iter().any(|source| source.has_same_name);
            let evidence = format!("It holds its default in {sampled_rows}.");
            return (!may_be_copy).then_some((Fill::Default, evidence));
        } else if self.is_insert_time(index, rows) {
            let evidence = format!("It is the time of its row's creation in {sampled_rows}.");
            return Some((Fill::Sql("NOW()".into()), evidence));
        }
        let established = sources.iter().filter(|source| source.is_established);
        let same_name = established.clone().find(|source| source.has_same_name);
        let source = same_name.or(established.exactly_one().ok())?;
        Some((source.fill.clone(), source.evidence.clone()))
    }

    fn get_printable_constant<'r>(&self, index: usize, rows: &[(Row<'r>, Row<'r>)]) -> Cell<'r> {
        let is_exported = self.table.id == Items
            && self.answers.exports_column(&self.table.get_column(index).name);
        let value = rows.iter().map(|(row, _)| row.get_cell(index)).all_equal_value().ok()??;
        (is_exported && value.trim() != QUESTION_MARK).then_some(value)
    }

    /// Whether it is an integer that is named or described as an optimistic-lock version.
    fn may_be_counter(&self, index: usize) -> bool {
        let terms = self.table.get_terms(index);
        let has_counter_name = terms.name.contains_any("version revision")
            && terms.name.contains_only("version revision optimistic opt lock row no");
        matches!(self.table.get_column(index).column_type, ColumnType::Integer { .. })
            && (has_counter_name || terms.comment.contains_any("optimistic"))
    }

    fn is_insert_time(&self, index: usize, rows: &[(Row, Row)]) -> bool {
        let parse_time = |cell: Cell| NaiveDateTime::parse_from_str(cell?, "%F %T%.f").ok();
        let is_near_creation = |(row, session): &(Row, Row)| {
            let creation = row.get_text("create_time").or(session.get_text("build_heartbeat_time"));
            parse_time(row.get_cell(index)).zip(parse_time(creation)).is_some_and(
                |(time, creation)| (time - creation).num_seconds().abs() <= CLOCK_TOLERANCE_SECONDS,
            )
        };
        self.table.get_terms(index).name.contains_only("create update time")
            && !rows.is_empty()
            && rows.iter().all(is_near_creation)
    }

    fn measure_agreement(&self, index: usize, source: TableId, source_index: usize) -> Agreement {
        let pairs = self.joins.get_pairs(self.table.id, source).iter();
        Agreement::measure(
            pairs.map(|(row, source)| (row.get_cell(index), source.get_cell(source_index))),
        )
    }

    /// Lists the columns that have the same name, or that equal this one in almost every row.
    fn list_sources(&self, index: usize) -> Vec<CopySource> {
        let column = self.table.get_column(index);
        let source_ids: &[TableId] = match self.table.id {
            Items => &[Sessions, Ledger],
            Accounts => &[Sessions, ProjectAccounts],
            Tasks => &[Sessions],
            _ => &[],
        };
        let mut sources = Vec::new();
        for source in source_ids.iter().filter_map(|id| self.joins.sample.get(id)) {
            for source_index in source.iter_columns() {
                let name = source.get_column(source_index).name.clone();
                let has_same_name = name.eq_ignore_ascii_case(&column.name);
                let agreement = self.measure_agreement(index, source.id, source_index);
                // Many rows share one session or account, so only distinct values count there.
                let is_significant = match source.id {
                    Ledger => agreement.is_significant(),
                    _ => agreement.distinct_count >= 3,
                };
                // Times that one transaction writes are equal without being copies.
                let is_coincidence =
                    source.id == Sessions && matches!(column.column_type, ColumnType::Time { .. });
                if is_coincidence
                    || !(has_same_name || (is_significant && agreement.is_within_tolerance(4)))
                {
                    continue;
                }
                let fill = match source.id {
                    Sessions => Fill::Session(name),
                    Ledger => Fill::Copy { bill: self.find_bill_source(index, &name), row: name },
                    _ => Fill::Copy { bill: name.clone(), row: name },
                };
                // A work set inherits its session's tenant and creator. A task need not: all jobs
                // share the code that inserts tasks.
                let is_inherited = has_same_name && source.id == Sessions && self.table.id != Tasks;
                let is_established = agreement.is_exact()
                    && (is_significant || is_inherited)
                    && !matches!(&fill, Fill::Copy { bill, .. } if bill == PLACEHOLDER);
                let evidence = agreement.describe(source, source_index);
                sources.push(CopySource { fill, evidence, has_same_name, is_established });
            }
        }
        sources
    }

    /// Finds the order bill's column that retained items copy, or returns [`PLACEHOLDER`].
    fn find_bill_source(&self, index: usize, ledger_name: &str) -> String {
        let Some(bills) = self.joins.sample.get(&Bills) else { return PLACEHOLDER.into() };
        let measure = |bill_index| self.measure_agreement(index, Bills, bill_index);
        let names = [ledger_name, &self.table.get_column(index).name];
        let mut same_names = names.into_iter().filter_map(|name| bills.find_column(name));
        let by_name =
            same_names.find(|other| measure(*other).row_count == 0 || measure(*other).is_exact());
        let is_copy = |agreement: Agreement| agreement.is_exact() && agreement.is_significant();
        let by_rows = bills.iter_columns().filter(|other| is_copy(measure(*other)));
        let found = by_name.or_else(|| by_rows.exactly_one().ok());
        found.map_or(PLACEHOLDER, |found| &bills.get_column(found).name).into()
    }

    fn build_question(
        &self,
        index: usize,
        rows: &[(Row, Row)],
        sources: Vec<CopySource>,
    ) -> (Vec<Fill>, String) {
        let column = self.table.get_column(index);
        let Column { name, declared_type: declared, comment, .. } = column;
        let mut text = format!("What does Java's INSERT write into {name} ({declared})?");
        if !comment.is_empty() {
            text += &format!(" Its comment is \"{comment}\".");
        }
        let mut fills = Vec::new();
        if self.may_be_counter(index) {
            fills.push(Fill::Counter);
            text += " It is a counter if Java's entity marks it with @Version.";
        }
        for source in sources.into_iter().take(MAX_SOURCE_CANDIDATES) {
            fills.push(source.fill);
            text += &format!(" {}", source.evidence);
        }
        let distinct_count = rows.iter().map(|(row, _)| row.get_cell(index)).unique().count();
        let values = format_count(distinct_count, "distinct value");
        text += &format!(" It has {values} in {}.", format_count(rows.len(), "sampled row"));
        if matches!(column.column_type, ColumnType::Time { .. }) {
            fills.push(Fill::Sql("NOW()".into()));
        } else if let Some(value) = self.get_printable_constant(index, rows) {
            fills.push(build_constant(column, value));
        } else if distinct_count <= 1 {
            fills.push(build_constant(column, PLACEHOLDER));
            text += " Stored values may be personal data, so they are not printed.";
        }
        fills.push(Fill::Sql(PLACEHOLDER.into()));
        if get_default(column).is_some() {
            fills.push(Fill::Default);
        }
        (fills, text)
    }
}
