//! Maps logical columns to physical ones, and drafts the `columns` entries.
//!
//! A column with the logical name is mapped unless the evidence disputes it. Any other needs an
//! equivalent name or comment, or confirming rows, and a better score than every alternative.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;

use super::answers::Answers;
use super::evidence::{Evidence, Hypothesis, iter_copies};
use super::joins::{FOREIGN_KEYS, Joins};
use super::sample::{ColumnMatch, Sample, SampledTable, get_keyword};
use super::terms::{Similarity, Terms};
use crate::schema::catalog::{ColumnSpec, TableId};
use crate::schema::is_soft_delete_column;
use crate::schema::profile::ColumnMapping;
use crate::schema::profile::print::{AnnotatedProfile, EntryBody, EntryValue};

/// The score of an equivalent name, and of confirming rows.
const MIN_SCORE: u8 = 2;
const MAX_CANDIDATES: usize = 6;

#[derive(Clone)]
struct ColumnCandidate {
    logical_name: &'static str,
    index: usize,
    similarity: Similarity,
    /// Says why the names are equivalent, if they are.
    name_evidence: Option<String>,
    evidence: Evidence,
    score: u8,
}

impl ColumnCandidate {
    fn new(hypothesis: Hypothesis) -> Self {
        let Hypothesis { table, spec, index, .. } = hypothesis;
        let name_evidence = explain_equivalence(hypothesis);
        let similarity = match name_evidence {
            Some(_) => Similarity::Equivalent,
            None => table.get_terms(index).compare(&Terms::parse(spec.name), table.id),
        };
        let evidence = if hypothesis.has_compatible_type() {
            hypothesis.evaluate()
        } else {
            Evidence::Refuted("Its type or the format of its values does not fit.".into())
        };
        let name_score = (similarity as u8).saturating_sub(1);
        let score = match evidence {
            Evidence::Confirmed(_) => name_score + MIN_SCORE,
            Evidence::Inconclusive => name_score,
            Evidence::Refuted(_) => 0,
        };
        Self { logical_name: spec.name, index, similarity, name_evidence, evidence, score }
    }
}

fn explain_equivalence(Hypothesis { joins, table, spec, index }: Hypothesis) -> Option<String> {
    let logical_terms = Terms::parse(spec.name);
    let is_equivalent =
        |terms| logical_terms.compare(terms, get_keyword(table.id)) == Similarity::Equivalent;
    let column = table.get_column(index);
    if is_equivalent(&table.get_terms(index).name) {
        return Some("Its name means the same as ours.".into());
    } else if is_equivalent(&table.get_terms(index).comment) {
        return Some(format!("Its comment is \"{}\".", column.comment));
    }
    // Every table has its own id, status and update time, so these names identify nothing.
    if !spec.name.contains('_') || logical_terms.is_framework_column() || column.name == "id" {
        return None;
    }
    let referenced = FOREIGN_KEYS.iter().filter(|key| key.column == spec.name);
    let referenced = referenced.map(|key| (key.target_table, key.target_column));
    let mut equivalents = joins.sample.keys().map(|id| (*id, spec.name)).chain(referenced);
    equivalents.find_map(|(id, logical_name)| {
        let other = joins.sample.get(&id)?;
        let other_name = &other.get_column(other.get_index(logical_name)?).name;
        let text = format!("{} has this name for {logical_name}.", other.definition.name);
        other_name.eq_ignore_ascii_case(&column.name).then_some(text)
    })
}

/// Lists the unmapped columns that may be `spec`, best first. A refuted column is listed only if
/// its name is similar.
fn list_candidates(joins: &Joins, table: &SampledTable, spec: ColumnSpec) -> Vec<ColumnCandidate> {
    // Unless the source of `spec` is unknown too, an item's or a bill's column that has the name
    // of an unmapped ledger column is a copy of that column.
    let ledger = joins.sample.get(&TableId::Ledger).filter(|ledger| {
        let mut copies = iter_copies(TableId::Items, spec.name);
        matches!(table.id, TableId::Items | TableId::Bills)
            && copies.all(|copy| {
                copy.source_table != ledger.id || ledger.get_index(copy.source_name).is_some()
            })
    });
    let is_ledger_copy = |index| {
        let source = ledger.and_then(|ledger| ledger.find_column(&table.get_column(index).name));
        ledger
            .is_some_and(|ledger| ledger.iter_unmapped_columns().any(|other| Some(other) == source))
    };
    let is_plausible = |candidate: &ColumnCandidate| {
        let terms = &table.get_terms(candidate.index).name;
        // Some platforms store a session's operator only as its creator.
        let is_excluded = candidate.evidence.is_refuted()
            || is_ledger_copy(candidate.index)
            || (terms.is_framework_column()
                && candidate.similarity == Similarity::None
                && !(spec.name == "operator_id" && terms.contains_any("create")));
        candidate.evidence.is_confirmed()
            || candidate.similarity >= Similarity::Subset
            || !is_excluded
    };
    table
        .iter_unmapped_columns()
        .filter(|index| !is_soft_delete_column(table.get_column(*index)))
        .map(|index| ColumnCandidate::new(Hypothesis { joins, table, spec, index }))
        .filter(is_plausible)
        .sorted_by_key(|item| Reverse((item.score, item.evidence.is_confirmed(), item.similarity)))
        .collect()
}

/// Lists the logical columns that need evidence. `migrate` creates the additions, and `filters`
/// drafts `deleted`.
fn list_unanswered_specs(table: &SampledTable, answers: &Answers) -> Vec<ColumnSpec> {
    let mut specs = table.id.list_columns();
    specs.retain(|spec| {
        !spec.is_addition
            && spec.name != "deleted"
            && answers.get_mapping(table.id, spec.name).is_none()
    });
    specs
}

/// Recomputes all mappings from the rows that have been sampled so far.
pub fn map_columns(sample: &mut Sample, answers: &Answers) {
    for table in sample.values_mut() {
        table.mappings.clear();
        let specs = table.id.list_columns().into_iter();
        let specs = specs.map(|spec| (spec.name, answers.get_mapping(table.id, spec.name)));
        // Answers come last, so that one can take a column that has another logical name.
        for (logical_name, answer) in specs.sorted_by_key(|(_, answer)| answer.is_some()) {
            if let ColumnMapping::Named(name) =
                answer.unwrap_or(ColumnMapping::Named(logical_name.into()))
                && let Some(index) = table.find_column(&name)
            {
                table.mappings.retain(|_, mapping| mapping.index != index);
                table.mappings.insert(logical_name, ColumnMatch { index, evidence: None });
            }
        }
    }
    // Equivalent names go first, because each mapping can confirm or refute others.
    loop {
        let joins = Joins::new(sample);
        let established = sample.values().flat_map(|table| {
            let candidates = list_established(&joins, table, answers);
            candidates.into_iter().map(|candidate| (table.id, candidate))
        });
        let best = established.max_set_by_key(|(_, candidate)| candidate.name_evidence.is_some());
        if best.is_empty() {
            return;
        }
        for (id, candidate) in best {
            let sentences = [candidate.evidence.get_text(), candidate.name_evidence.as_deref()];
            let evidence = Some(sentences.into_iter().flatten().join(" "));
            sample.entry(id).and_modify(|table| {
                let mapping = ColumnMatch { index: candidate.index, evidence };
                table.mappings.insert(candidate.logical_name, mapping);
            });
        }
    }
}

/// Lists the candidates that outscore all others for their logical and their physical column.
fn list_established(
    joins: &Joins,
    table: &SampledTable,
    answers: &Answers,
) -> Vec<ColumnCandidate> {
    let candidates = list_unanswered_specs(table, answers)
        .into_iter()
        .filter(|spec| table.get_index(spec.name).is_none())
        .flat_map(|spec| list_candidates(joins, table, spec))
        .filter(|candidate| candidate.score >= MIN_SCORE)
        .collect_vec();
    let is_best = |own: &&ColumnCandidate| {
        candidates.iter().all(|other| {
            let is_alternative =
                (other.logical_name == own.logical_name) != (other.index == own.index);
            !is_alternative || other.score < own.score
        })
    };
    candidates.iter().filter(is_best).cloned().collect()
}

/// Removes each mapping that the rows refute, or for which an unmapped column is as plausible.
pub fn unmap_disputed_columns(sample: &mut Sample, answers: &Answers) {
    let joins = &Joins::new(sample);
    let mut disputed = Vec::new();
    for table in sample.values() {
        for spec in list_unanswered_specs(table, answers) {
            let Some(mapping) = table.mappings.get(spec.name) else { continue };
            let evidence = Hypothesis { joins, table, spec, index: mapping.index }.evaluate();
            // A refuted copy is asked at its source, where an expression can correct it.
            let is_refuted =
                evidence.is_refuted() && (mapping.evidence.is_some() || !table.id.is_written());
            let has_alternative = !evidence.is_confirmed()
                && list_candidates(joins, table, spec).iter().any(|other| other.score >= MIN_SCORE);
            if is_refuted || has_alternative {
                disputed.push((table.id, spec.name));
            }
        }
    }
    for (id, logical_name) in disputed {
        sample.entry(id).and_modify(|table| _ = table.mappings.remove(logical_name));
    }
}

/// Returns the indexes of the columns that are candidates in a question.
pub fn draft_columns(
    joins: &Joins,
    table: &SampledTable,
    answers: &Answers,
    profile: &mut AnnotatedProfile,
) -> BTreeSet<usize> {
    let mut candidate_indexes = BTreeSet::new();
    for spec in list_unanswered_specs(table, answers) {
        let key = table.build_key(&["columns", spec.name]);
        if let Some(ColumnMatch { index, evidence }) = table.mappings.get(spec.name) {
            if let Some(evidence) = evidence {
                profile.add_value(key, build_mapping(table, *index), evidence);
            }
            continue;
        }
        let mut candidates = list_candidates(joins, table, spec);
        candidates.truncate(MAX_CANDIDATES);
        if candidates.is_empty() && spec.may_be_missing {
            let note = format!("No column can be the optional {}.", spec.name);
            profile.add_entry(key, EntryBody::Note, note);
        } else if candidates.is_empty() && can_be_absent(joins, table, spec) {
            let evidence = "No remaining column has a compatible type and values.";
            profile.add_value(key, EntryValue::Mapping(ColumnMapping::Absent), evidence);
        } else {
            let (values, text) = build_question(table, spec, &candidates);
            profile.add_question(key, values, text);
            candidate_indexes.extend(candidates.iter().map(|candidate| candidate.index));
        }
    }
    candidate_indexes
}

fn build_mapping(table: &SampledTable, index: usize) -> EntryValue {
    EntryValue::Mapping(ColumnMapping::Named(table.get_column(index).name.clone()))
}

/// A column cannot be stated as absent if it may be in another master-data table, or if work sets
/// have a copy of it: Java then gets the value elsewhere, unless the copy is always NULL.
fn can_be_absent(joins: &Joins, table: &SampledTable, spec: ColumnSpec) -> bool {
    let mut copies = iter_copies(table.id, spec.name);
    let has_stored_copy = copies.any(|copy| {
        let pairs = joins.get_pairs(copy.table, table.id);
        let is_mapped = joins.sample.get(&copy.table).and_then(|other| other.get_index(copy.name));
        is_mapped.is_some()
            && (pairs.is_empty() || pairs.iter().any(|(row, _)| row.get_text(copy.name).is_some()))
    });
    spec.required_by.is_none() && !table.id.is_master_data() && !has_stored_copy
}

fn build_question(
    table: &SampledTable,
    spec: ColumnSpec,
    candidates: &[ColumnCandidate],
) -> (Vec<EntryValue>, String) {
    let mut values = Vec::new();
    let mut text = format!("Which column is our {}? See Java's entity for this table.", spec.name);
    for candidate in candidates {
        values.push(build_mapping(table, candidate.index));
        let column = table.get_column(candidate.index);
        if !column.comment.is_empty() {
            text += &format!(" {} has the comment \"{}\".", column.name, column.comment);
        }
        if let Some(evidence) = candidate.evidence.get_text() {
            text += &format!(" {}: {evidence}", column.name);
        }
    }
    if spec.required_by.is_none() {
        values.push(EntryValue::Mapping(ColumnMapping::Absent));
        text += " Write false if there is none.";
    }
    if !table.id.is_written() {
        values.push(EntryValue::Mapping(ColumnMapping::Sql("...".into())));
    }
    (values, text)
}
