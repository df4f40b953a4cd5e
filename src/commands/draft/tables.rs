//! Finds the platform's table for each logical table, and drafts its `name`.

use std::cmp::Reverse;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use strum::VariantArray;

use super::DraftOptions;
use super::sample::{CandidateTable, Sample, SampledTable, get_keyword};
use super::sampling::SampleReader;
use super::terms::{Similarity, Terms};
use crate::db::{Pool, run_with_retries};
use crate::schema::catalog::TableId;
use crate::schema::introspection;
use crate::schema::profile::print::{AnnotatedProfile, EntryKey, EntryValue};
use crate::storage::samples;

/// The percentage of logical columns that a table must cover to be stated, and to be a candidate.
const MIN_STATED_COVERAGE: usize = 60;
const MIN_CANDIDATE_COVERAGE: usize = 25;
/// The score by which a stated table must exceed every other one.
const MIN_MARGIN: usize = 15;
/// A table that is this far behind the best is no candidate.
const MAX_GAP: usize = 30;
/// Many tables cover a logical table with fewer columns, so its name must match too.
const MIN_DISTINCTIVE_COLUMN_COUNT: usize = 10;
const BACKUP_TERMS: &str = "bak backup copy old tmp temp his history archive";

pub struct TableFinder<'a> {
    db: &'a Pool,
    options: &'a DraftOptions,
    /// The tables of the connection's schema.
    pub definitions: Vec<CandidateTable>,
}

struct TableCandidate<'a> {
    definition: &'a CandidateTable,
    /// The percentage of logical columns for which it has a similar name or comment.
    coverage: usize,
    score: usize,
}

impl<'a> TableFinder<'a> {
    pub async fn read_schema(db: &'a Pool, options: &'a DraftOptions) -> Result<Self> {
        let read = || {
            db.run(
                introspection::read_table_definitions(None, None)
                    .and(samples::read_table_comments()),
            )
        };
        let (tables, comments) = run_with_retries(read).await?;
        ensure!(
            !tables.is_empty(),
            "the database has no table that this account may see: check DATABASE_URL"
        );
        let definitions = tables.into_iter().map(|(name, live)| {
            let comment = comments.get(&name).map_or("", String::as_str);
            CandidateTable::new(name, live, comment)
        });
        Ok(Self { db, options, definitions: definitions.collect() })
    }

    /// Returns the tables that were found, with their newest rows, and asks for the others.
    pub async fn find_tables(
        &self,
        reader: &SampleReader<'_>,
        profile: &mut AnnotatedProfile,
    ) -> Result<Sample> {
        let answers = &self.options.answers;
        let ids = TableId::VARIANTS.iter().copied().filter(|id| {
            *id != TableId::Attempts
                && !(id.is_master_data() && self.options.has_master_data_service)
                && !answers.has_select(*id)
        });
        let mut sample = Sample::new();
        // The widest goes first, since the item table also covers most of a narrower table.
        for id in ids.sorted_by_key(|id| Reverse(id.list_columns().len())) {
            let key = EntryKey::in_table(id, &["name"]);
            let candidates = self.rank_candidates(id, &sample);
            let same_name =
                self.definitions.iter().find(|table| table.name.eq_ignore_ascii_case(id.into()));
            let best = find_established(id, &candidates).filter(|_| !answers.is_deleted(&key));
            let answer = answers.get_table_name(id);
            let (definition, evidence) = match (&answer, same_name, best) {
                (Some(name), ..) => (self.read_definition(name).await?, String::new()),
                (_, Some(table), _) => (table.clone(), "Only the case of its name differs.".into()),
                (.., Some(TableCandidate { definition, coverage, .. })) => (
                    (*definition).clone(),
                    format!("It has {coverage}% of our columns, and no other table comes close."),
                ),
                _ => {
                    ask_for_table(id, &candidates, profile);
                    continue;
                }
            };
            let mut table = SampledTable::new(id, definition);
            reader.read_newest_rows(&mut table).await?;
            // `migrate` creates empty master-data tables, although the data may be in others.
            let is_placeholder = id.is_master_data()
                && answer.is_none()
                && same_name.is_some()
                && table.iter_rows().next().is_none()
                && candidates.iter().any(|other| other.coverage >= MIN_STATED_COVERAGE);
            if is_placeholder {
                ask_for_table(id, &candidates, profile);
                continue;
            }
            if table.definition.name != id.to_string() {
                profile.add_value(key, EntryValue::from_text(&table.definition.name), evidence);
            }
            sample.insert(id, table);
        }
        Ok(sample)
    }

    async fn read_definition(&self, name: &str) -> Result<CandidateTable> {
        let (schema, table) =
            name.split_once('.').map_or((None, name), |(schema, table)| (Some(schema), table));
        let tables = run_with_retries(|| {
            self.db.run(introspection::read_table_definitions(schema, Some(&[table])))
        })
        .await?;
        let live = tables.into_values().next().with_context(|| {
            format!("an answer names the table {name}, which is missing or not visible")
        })?;
        Ok(CandidateTable::new(name.into(), live, ""))
    }

    /// Ranks the tables that are not assigned to another logical table, best first.
    fn rank_candidates(&self, id: TableId, sample: &Sample) -> Vec<TableCandidate<'_>> {
        let answers = &self.options.answers;
        let answered = TableId::VARIANTS.iter().filter_map(|other| answers.get_table_name(*other));
        let found = sample.values().map(|table| table.definition.name.clone());
        let assigned_names = found.chain(answered).collect_vec();
        let specs = id.list_columns().into_iter();
        let specs =
            specs.filter(|spec| spec.name != "id" && !spec.is_addition && !spec.may_be_missing);
        let logical_terms = specs.map(|spec| Terms::parse(spec.name)).collect_vec();
        let mut candidates = Vec::new();
        for definition in &self.definitions {
            let name = &definition.name;
            if name.to_lowercase().parse::<TableId>().is_ok() || assigned_names.contains(name) {
                continue;
            }
            let weights =
                logical_terms.iter().map(|terms| match find_similarity(definition, terms, id) {
                    Similarity::Equivalent => 100,
                    Similarity::Subset => 60,
                    Similarity::Partial => 15,
                    Similarity::None => 0,
                });
            let coverage = weights.sum::<usize>() / logical_terms.len();
            let has_keyword = definition.terms.contains_any(get_keyword(id));
            let bonus = usize::from(has_keyword) + usize::from(has_unique_keys(definition, id));
            if coverage >= MIN_CANDIDATE_COVERAGE || (has_keyword && coverage > 0) {
                let score = coverage + MIN_MARGIN * bonus;
                candidates.push(TableCandidate { definition, coverage, score });
            }
        }
        candidates.sort_by_key(|candidate| Reverse(candidate.score));
        candidates
    }
}

fn find_similarity(definition: &CandidateTable, logical_terms: &Terms, id: TableId) -> Similarity {
    let similarities = definition.column_terms.iter().map(|terms| terms.compare(logical_terms, id));
    similarities.max().unwrap_or(Similarity::None)
}

/// Whether the table has the logical table's unique keys other than `id`, and there is one. The
/// columns of a master-data key must match by name; otherwise only the number of keys is compared.
fn has_unique_keys(definition: &CandidateTable, id: TableId) -> bool {
    let mut indexes = definition.live.indexes.iter().filter(|index| index.is_unique);
    let Some(key) = id.get_master_data_key() else {
        let expected =
            id.list_keys().iter().filter(|key| key.is_unique && key.columns != ["id"]).count();
        return expected > 0 && indexes.filter(|index| index.name != "PRIMARY").count() >= expected;
    };
    indexes.any(|index| {
        let columns = definition.live.columns.iter().zip_eq(&definition.column_terms);
        let parts = columns.filter(|(column, terms)| {
            index.columns.contains(&column.name.to_lowercase()) && !terms.name.is_framework_column()
        });
        let parts = parts.map(|(_, terms)| terms).collect_vec();
        let is_part = |name: &&str| {
            parts.iter().any(|part| part.compare(&Terms::parse(name), id) == Similarity::Equivalent)
        };
        parts.len() == key.len() && key.iter().all(is_part)
    })
}

/// Returns the best candidate, if the evidence is enough to state it.
fn find_established<'c, 'a>(
    id: TableId,
    candidates: &'c [TableCandidate<'a>],
) -> Option<&'c TableCandidate<'a>> {
    let (best, others) = candidates.split_first()?;
    let is_backup = |other: &TableCandidate| {
        let suffix = other.definition.name.strip_prefix(&best.definition.name).map(Terms::parse);
        suffix.is_some_and(|terms| terms == Terms::default() || terms.contains_any(BACKUP_TERMS))
    };
    let has_margin =
        others.iter().all(|other| other.score + MIN_MARGIN <= best.score || is_backup(other));
    // Master-data tables have so few columns that a partial match is usually another table.
    let is_distinctive = if id.is_master_data() {
        let mut required = id.list_columns().into_iter().filter(|spec| spec.required_by.is_some());
        has_unique_keys(best.definition, id)
            && required.all(|spec| {
                find_similarity(best.definition, &Terms::parse(spec.name), id)
                    == Similarity::Equivalent
            })
    } else {
        best.definition.terms.contains_any(get_keyword(id))
            || id.list_columns().len() >= MIN_DISTINCTIVE_COLUMN_COUNT
    };
    (best.coverage >= MIN_STATED_COVERAGE && has_margin && is_distinctive).then_some(best)
}

fn ask_for_table(id: TableId, candidates: &[TableCandidate], profile: &mut AnnotatedProfile) {
    let close = candidates.iter().filter(|other| other.score + MAX_GAP > candidates[0].score);
    let names = close.take(4).map(|candidate| EntryValue::from_text(&candidate.definition.name));
    let required = id
        .list_columns()
        .into_iter()
        .filter(|spec| spec.required_by.is_some() && !spec.is_addition);
    let mut text = format!(
        "Which table has {}? Write \"schema.table\" if it is in another schema.",
        required.map(|spec| spec.name).take(8).join(", ")
    );
    if id.is_master_data() {
        text += " If no single table has them, replace this line with select = \"SELECT ...\". \
            Delete it if you use MASTER_DATA_URL, or will fill the default table.";
    }
    profile.add_question(EntryKey::in_table(id, &["name"]), names, text);
}
