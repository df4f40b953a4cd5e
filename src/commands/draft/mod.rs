//! Drafts a profile from the database. It only reads, and states an entry only if names, comments,
//! keys or sampled rows establish it. Every other entry is a question with its candidates.
//!
//! 1. `tables` finds the platform's tables by the `terms` in their names and comments.
//! 2. `sampling` reads rows into the `sample`, and `columns` maps the columns by their terms and by
//!    the `evidence` in the `joins`. The two alternate, since a mapped id leads to further rows.
//! 3. `formats`, `digests`, `codes`, `filters` and `fills` each add their entries.
//! 4. `answers` merges the entries of an earlier draft.

mod answers;
mod codes;
mod columns;
mod digests;
mod evidence;
mod fills;
mod filters;
mod formats;
mod joins;
mod legend;
mod sample;
mod sampling;
mod tables;
mod templates;
mod terms;

use std::fmt;

use anyhow::Result;
use itertools::Itertools;

pub use self::answers::Answers;
use self::joins::Joins;
use self::sampling::SampleReader;
use self::tables::TableFinder;
use crate::db::Pool;
use crate::schema::catalog::TableId;
use crate::schema::profile::print::{
    AnnotatedProfile, EntryBody, EntryKey, EntryValue, format_comment,
};
use crate::schema::profile::{ExportColumn, ExportSource};

/// Sessions lead to items, and items to their source rows.
const SAMPLING_ROUNDS: usize = 2;
const EXAMPLE_EXPORT_COLUMNS: [&str; 4] =
    ["station_id", "bill_yearmonth", "current_payment_amount", "final_item_status"];

pub struct DraftOptions {
    pub answers: Answers,
    /// If a service provides master data, the `md_` tables are left out.
    pub has_master_data_service: bool,
}

/// Prints as a profile.
pub struct Draft {
    profile: AnnotatedProfile,
    /// The comment from which `--answered` learns which lines the user has deleted.
    key_record: String,
    work_set_count: usize,
    item_count: usize,
}

impl Draft {
    pub async fn read_from_database(db: &Pool, options: &DraftOptions) -> Result<Self> {
        let answers = &options.answers;
        let mut profile = AnnotatedProfile::default();
        let mut reader = SampleReader::new(db);
        let finder = TableFinder::read_schema(db, options).await?;
        let mut sample = finder.find_tables(&reader, &mut profile).await?;
        for _ in 0..SAMPLING_ROUNDS {
            columns::map_columns(&mut sample, answers);
            reader.read_related_rows(&mut sample).await?;
        }
        columns::map_columns(&mut sample, answers);
        columns::unmap_disputed_columns(&mut sample, answers);
        reader.read_codes(&mut sample).await?;

        let joins = Joins::new(&sample);
        let session_months = formats::draft_month_formats(&sample, &mut profile);
        digests::draft_digests(&joins, session_months, &mut profile);
        codes::draft_codes(&sample, &finder.definitions, answers, &mut profile);
        for table in sample.values() {
            if table.is_unreadable {
                let note = "This account may not read the table, so its rows gave no evidence.";
                profile.add_entry(table.build_key(&["name"]), EntryBody::Note, note);
            }
            let marks = filters::draft_filter(&joins, table, &mut profile);
            formats::draft_id_source(table, &mut profile);
            let candidates = columns::draft_columns(&joins, table, answers, &mut profile);
            if table.id.is_written() {
                let context = fills::FillContext { joins: &joins, table, answers };
                context.draft_fills(&marks, &candidates, &mut profile);
            }
        }
        answers.merge_into(&mut profile);
        let items = joins.get_pairs(TableId::Items, TableId::Sessions);
        Ok(Self {
            key_record: answers.format_key_record(&profile),
            profile,
            work_set_count: items.iter().unique_by(|(_, session)| session.get_text("id")).count(),
            item_count: items.len(),
        })
    }

    pub fn count_questions(&self) -> usize {
        let entries = self.profile.entries.iter();
        entries.filter(|entry| matches!(entry.body, EntryBody::Question { .. })).count()
    }

    fn format_header(&self) -> String {
        let basis = match self.work_set_count {
            0 => {
                "No stored work set was found, so this draft has little evidence from rows.".into()
            }
            count => format!(
                "Drafted from {} of {}.",
                format_count(self.item_count, "sampled item"),
                format_count(count, "stored work set")
            ),
        };
        let questions = match self.count_questions() {
            0 => "It has no questions.".into(),
            count => format!(
                "It has {}. Replace each quoted question mark with its answer, or delete the line. \
                 Then run `profile draft --answered FILE`, which drafts what depends on the answers.",
                format_count(count, "question")
            ),
        };
        format_comment(&format!(
            "{basis} {questions} Whatever has no entry is as in the default schema. `doctor` and \
             `compare` check the result."
        ))
    }

    /// Formats a commented `[export]` with the items' `fill` columns, unless the user has one.
    fn format_export_example(&self) -> String {
        let keys = self.profile.entries.iter().map(|entry| &entry.key.0);
        if keys.clone().any(|path| path[0] == "export") {
            return String::new();
        }
        let fill_path = EntryKey::in_table(TableId::Items, &["fill"]).0;
        let fill_names = keys.filter_map(|path| path.strip_prefix(&fill_path[..])?.first());
        let names = EXAMPLE_EXPORT_COLUMNS.into_iter().chain(fill_names.map(String::as_str));
        let columns = names
            .map(|name| ExportColumn { source: ExportSource::Column(name.into()), title: None });
        let mut example = AnnotatedProfile::default();
        let value = EntryValue::ExportColumns(columns.collect());
        example.add_value(EntryKey::new(&["export", "columns"]), value, "");
        let explanation = format_comment(
            "Uncomment this section to choose the columns of `session export`. A fill column may \
             hold personal data: its values appear in exports, logs and reports only if it is \
             listed here.",
        );
        let text = example.to_string();
        let lines = text.lines().map(|line| format!("# {}\n", line.replace(char::is_control, " ")));
        format!("\n{explanation}{}", lines.format(""))
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.format_header(), self.profile)?;
        write!(f, "{}\n{}", self.format_export_example(), self.key_record)
    }
}

/// Formats a count with its noun, such as "1 row" or "7 rows".
fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
