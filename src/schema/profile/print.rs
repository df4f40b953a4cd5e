//! The only TOML writer. `profile show` uses it to print a [`Profile`], and `profile draft` to
//! print the same typed entries with annotations.

use std::fmt;

use itertools::Itertools;
use strum::VariantArray;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Key, Table, Value};

use super::codes::{Code, CodeSet};
use super::{
    ColumnMapping, ExportColumn, ExportSource, Fill, IdSource, Profile, ProfileEntry, TableProfile,
};
use crate::domain::digests::{DigestKind, DigestSpec};
use crate::schema::catalog::TableId;

/// The placeholder for a value that a draft could not infer.
pub const QUESTION_MARK: &str = "?";
const COMMENT_WIDTH: usize = 100;

/// The path of an entry, such as `tables.md_station.columns.station_id`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EntryKey(pub Vec<String>);

impl EntryKey {
    pub fn new(path: &[&str]) -> Self {
        Self(path.iter().map(ToString::to_string).collect())
    }

    pub fn in_table(table: TableId, path: &[&str]) -> Self {
        Self::new(&[&["tables", table.into()], path].concat())
    }

    pub fn for_code(set: CodeSet, name: &str) -> Self {
        Self::new(&["codes", &set.to_string(), name])
    }

    pub fn for_digest(kind: DigestKind) -> Self {
        Self::new(&["digests", &kind.to_string()])
    }

    /// Splits the path into the section's header and the dotted key within that section.
    fn split_at_section(&self) -> (&[String], &[String]) {
        let header_length = if self.0[0] == "tables" { 2 } else { 1 };
        self.0.split_at(header_length.min(self.0.len() - 1))
    }
}

impl fmt::Display for EntryKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().map(Key::new).format(".").fmt(f)
    }
}

#[derive(Clone, Debug)]
pub enum EntryValue {
    Text(String),
    Mapping(ColumnMapping),
    Fill(Fill),
    Digest(DigestSpec),
    Codes(Vec<Code>),
    TextList(Vec<String>),
    ExportColumns(Vec<ExportColumn>),
    /// A value from a user's file, which is printed as it was written.
    Verbatim(Value),
}

impl EntryValue {
    pub fn from_text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub fn to_toml(&self) -> Value {
        match self {
            Self::Text(text) | Self::Mapping(ColumnMapping::Named(text)) => text.into(),
            Self::Mapping(ColumnMapping::Sql(sql)) => build_inline_table("sql", sql),
            Self::Mapping(ColumnMapping::Absent) => false.into(),
            Self::Fill(fill) => convert_fill(fill),
            Self::Digest(DigestSpec { algorithm: None, template }) => template.into(),
            Self::Digest(DigestSpec { algorithm: Some(algorithm), template }) => {
                build_inline_table(&algorithm.to_string(), template)
            }
            Self::Codes(codes) => {
                let values = codes.iter().map(|code| convert_scalar(&code.text, code.is_number));
                values.exactly_one().unwrap_or_else(Iterator::collect)
            }
            Self::TextList(texts) => texts.iter().collect(),
            Self::ExportColumns(columns) => convert_export_columns(columns),
            Self::Verbatim(value) => value.clone().decorated("", ""),
        }
    }
}

fn build_inline_table(key: &str, value: impl Into<Value>) -> Value {
    InlineTable::from_iter([(key, value.into())]).into()
}

/// A number that a TOML integer cannot represent digit for digit is written as a string, which the
/// server converts. Examples are the ZEROFILL value `007` and a `u64` above `i64::MAX`.
fn convert_scalar(text: &str, is_number: bool) -> Value {
    match text.parse::<i64>() {
        Ok(number) if is_number && number.to_string() == text => number.into(),
        _ => text.into(),
    }
}

fn convert_fill(fill: &Fill) -> Value {
    match fill {
        Fill::Copy { row, bill } if row == bill => build_inline_table("copy", row),
        Fill::Copy { row, bill } => {
            build_inline_table("copy", InlineTable::from_iter([("ledger", row), ("bill", bill)]))
        }
        Fill::Session(name) => build_inline_table("session", name),
        Fill::Value { text, is_number } => {
            build_inline_table("value", convert_scalar(text, *is_number))
        }
        Fill::Sql(sql) => build_inline_table("sql", sql),
        Fill::Counter => build_inline_table("counter", true),
        Fill::Script => build_inline_table("script", true),
        Fill::Default => false.into(),
    }
}

/// Writes one column per line.
fn convert_export_columns(columns: &[ExportColumn]) -> Value {
    let mut array = Array::new();
    for column in columns {
        let source = match &column.source {
            ExportSource::Column(name) => ("column", name),
            ExportSource::Sql(sql) => ("sql", sql),
        };
        let title = column.title.as_ref().map(|title| ("title", title));
        let table = InlineTable::from_iter([source].into_iter().chain(title));
        array.push_formatted(Value::from(table).decorated("\n  ", ""));
    }
    array.set_trailing_comma(true);
    array.set_trailing("\n");
    array.into()
}

#[derive(Clone, Debug)]
pub enum EntryBody {
    Value(EntryValue),
    /// The entry is printed as [`QUESTION_MARK`]. Each candidate is a valid replacement for it.
    Question {
        candidates: Vec<EntryValue>,
    },
    /// Only the comment is printed, as a paragraph at the start of the key's section.
    Note,
}

#[derive(Clone, Debug)]
pub struct AnnotatedEntry {
    pub key: EntryKey,
    pub body: EntryBody,
    /// The evidence for a value, or the text of a question. It may be empty.
    pub comment: String,
}

/// Sections and keys are printed in the order of their first entries. A later entry replaces an
/// earlier one with the same key.
#[derive(Clone, Debug, Default)]
pub struct AnnotatedProfile {
    pub entries: Vec<AnnotatedEntry>,
}

impl AnnotatedProfile {
    pub fn add_value(&mut self, key: EntryKey, value: EntryValue, comment: impl Into<String>) {
        self.add_entry(key, EntryBody::Value(value), comment);
    }

    pub fn add_question(
        &mut self,
        key: EntryKey,
        candidates: impl IntoIterator<Item = EntryValue>,
        comment: impl Into<String>,
    ) {
        let candidates = candidates.into_iter().collect();
        self.add_entry(key, EntryBody::Question { candidates }, comment);
    }

    pub fn add_entry(&mut self, key: EntryKey, body: EntryBody, comment: impl Into<String>) {
        self.entries.push(AnnotatedEntry { key, body, comment: comment.into() });
    }
}

impl fmt::Display for AnnotatedProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut document = DocumentMut::new();
        for entry in &self.entries {
            write_entry(&mut document, entry);
        }
        f.write_str(document.to_string().trim_start())
    }
}

fn write_entry(document: &mut Table, entry: &AnnotatedEntry) {
    let (header, dotted_key) = entry.key.split_at_section();
    let section = header.iter().fold(document, |table, name| ensure_table(table, name));
    let comment = format_comment(&entry.comment);
    let value = match &entry.body {
        EntryBody::Value(value) => value.to_toml().decorated(" ", ""),
        EntryBody::Question { candidates } => {
            Value::from(QUESTION_MARK).decorated(" ", format_candidates(candidates))
        }
        EntryBody::Note => {
            let notes = section.decor().suffix().and_then(|suffix| suffix.as_str());
            let notes = format!("{}\n{comment}", notes.unwrap_or_default());
            section.decor_mut().set_suffix(notes);
            section.set_implicit(false);
            return;
        }
    };
    let (name, parents) = dotted_key.split_last().expect("an entry's path is not empty");
    let parent = parents.iter().fold(section, |table, name| {
        let child = ensure_table(table, name);
        child.set_dotted(true);
        child
    });
    let mut key = Key::new(name);
    key.leaf_decor_mut().set_prefix(comment);
    parent.insert_formatted(&key, Item::Value(value));
}

/// Returns the child table `name`. A new one is implicit: it has no header unless it has values.
fn ensure_table<'a>(parent: &'a mut Table, name: &str) -> &'a mut Table {
    if !parent.contains_table(name) {
        let mut table = Table::new();
        table.set_implicit(true);
        parent.insert(name, Item::Table(table));
    }
    parent[name].as_table_mut().expect("the table was found or inserted above")
}

fn format_candidates(candidates: &[EntryValue]) -> String {
    let texts = candidates.iter().map(|candidate| candidate.to_toml().to_string());
    let list = texts.unique().join("  or  ").replace(char::is_control, " ");
    format!("  # candidates: {}", if list.is_empty() { "none found" } else { &list })
}

/// Wraps `text` into comment lines. Control characters become spaces, so that a column's name or
/// comment cannot end the TOML comment.
pub fn format_comment(text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.replace(char::is_control, " ").split(' ').filter(|word| !word.is_empty()) {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < COMMENT_WIDTH => {
                line.extend([" ", word]);
            }
            _ => lines.push(format!("# {word}")),
        }
    }
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

impl Profile {
    /// Lists the entries that parse back to this profile. Default digests are included.
    fn list_entries(&self) -> Vec<(EntryKey, EntryValue)> {
        let month_format = self.month_format.as_ref().map(|entry| entry.value).unwrap_or_default();
        let mut entries =
            vec![(EntryKey::new(&["month_format"]), EntryValue::from_text(month_format))];
        for kind in DigestKind::VARIANTS {
            let recipe = self.digests.get_spec(*kind).clone();
            entries.push((EntryKey::for_digest(*kind), EntryValue::Digest(recipe)));
        }
        for set in CodeSet::VARIANTS {
            for (name, codes) in self.codes.get_entries(*set) {
                if !matches!(&codes[..], [code] if code.text == *name) {
                    let value = EntryValue::Codes(codes.clone());
                    entries.push((EntryKey::for_code(*set, name), value));
                }
            }
        }
        if let Some(script) = &self.rules.script {
            entries.push((
                EntryKey::new(&["rules", "script"]),
                EntryValue::from_text(&script.file_name),
            ));
        }
        if self.rules.station_locators != Default::default() {
            let types = self.rules.station_locators.0.iter().map(ToString::to_string).collect();
            entries
                .push((EntryKey::new(&["rules", "station_locators"]), EntryValue::TextList(types)));
        }
        if !self.ignored_by_compare.is_empty() {
            let names = EntryValue::TextList(clone_values(&self.ignored_by_compare));
            entries.push((EntryKey::new(&["compare", "ignore"]), names));
        }
        if !self.export_columns.is_empty() {
            let columns = EntryValue::ExportColumns(clone_values(&self.export_columns));
            entries.push((EntryKey::new(&["export", "columns"]), columns));
        }
        for (id, table) in &self.tables {
            entries.extend(table.list_entries(*id));
        }
        entries
    }
}

fn clone_values<T: Clone>(entries: &[ProfileEntry<T>]) -> Vec<T> {
    entries.iter().map(|entry| entry.value.clone()).collect()
}

impl TableProfile {
    fn list_entries(&self, id: TableId) -> Vec<(EntryKey, EntryValue)> {
        let mut entries = Vec::new();
        let mut add = |path: &[&str], value| entries.push((EntryKey::in_table(id, path), value));
        for (key, entry) in
            [("name", &self.name), ("where", &self.filter), ("select", &self.select)]
        {
            if let Some(entry) = entry {
                add(&[key], EntryValue::from_text(&entry.value));
            }
        }
        if let Some(entry) = &self.month_format {
            add(&["month_format"], EntryValue::from_text(entry.value));
        }
        if self.ids != IdSource::default() {
            add(&["ids"], EntryValue::from_text(self.ids));
        }
        for (logical_name, entry) in &self.columns {
            add(&["columns", logical_name], EntryValue::Mapping(entry.value.clone()));
        }
        for (physical_name, entry) in &self.fill {
            add(&["fill", physical_name], EntryValue::Fill(entry.value.clone()));
        }
        entries
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut profile = AnnotatedProfile::default();
        for (key, value) in self.list_entries() {
            profile.add_value(key, value, "");
        }
        profile.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printed_profile_parses_to_the_same_text() {
        let text = r#"
            codes.lock_status = { RESERVED = "010", RELEASED = [30, 40] }
            compare.ignore = ["remark"]
            export.columns = [{ column = "station_id" }, { title = "T", sql = "{diff_id}" }]
            [tables.selection_session_item]
            ids = "snowflake"
            columns.capacity_different = false
            fill = { "a.b" = { copy = { ledger = "x", bill = "y" } }, n = { counter = true } }
        "#;
        let printed = Profile::parse(text).unwrap().to_string();
        for line in [
            r#"lock_status.RESERVED = "010""#,
            "lock_status.RELEASED = [30, 40]",
            r#"  { sql = "{diff_id}", title = "T" },"#,
            r#"fill."a.b" = { copy = { ledger = "x", bill = "y" } }"#,
        ] {
            assert!(printed.lines().contains(&line), "{line} is not in:\n{printed}");
        }
        assert_eq!(Profile::parse(&printed).unwrap().to_string(), printed);
    }

    #[test]
    fn annotations_are_printed_as_comments() {
        let mut profile = AnnotatedProfile::default();
        let key = |path| EntryKey::in_table(TableId::Stations, path);
        profile.add_value(key(&["name"]), EntryValue::from_text("station"), "a\n[codes]");
        let zerofill = EntryValue::Codes(vec![Code { text: "01".into(), is_number: true }]);
        let candidates = [zerofill, EntryValue::Mapping(ColumnMapping::Absent)];
        profile.add_question(key(&["columns", "filing_mode"]), candidates, "Which column?");
        profile.add_entry(key(&["where"]), EntryBody::Note, "A note.");
        let expected = r#"[tables.md_station]
# A note.

# a [codes]
name = "station"
# Which column?
columns.filing_mode = "?"  # candidates: "01"  or  false
"#;
        assert_eq!(profile.to_string(), expected);
    }
}
