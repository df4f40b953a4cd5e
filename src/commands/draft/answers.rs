//! An earlier draft that the user has edited. Its entries are kept, and its deleted lines are not
//! drafted again.

use std::collections::BTreeSet;
use std::str::FromStr;

use itertools::Itertools;
use toml_edit::{DocumentMut, TableLike, TomlError, Value};

use crate::domain::digests::HashAlgorithm;
use crate::schema::catalog::TableId;
use crate::schema::profile::ColumnMapping;
use crate::schema::profile::print::{
    AnnotatedEntry, AnnotatedProfile, EntryBody, EntryKey, EntryValue, QUESTION_MARK,
};

/// Starts each comment line that lists the hashes of the drafted keys. A key that is listed there
/// and missing from the file was deleted, whereas any other missing key has not been drafted yet.
const KEY_RECORD_PREFIX: &str = "# drafted-keys:";
const KEY_HASH_LENGTH: usize = 8;
const KEY_HASHES_PER_LINE: usize = 9;
/// The order of sections, and of the keys within a table's section.
const KEY_ORDER: &str = "rules digests codes compare export explain tables \
    name select where month_format ids columns fill";

#[derive(Default)]
pub struct Answers {
    entries: Vec<AnnotatedEntry>,
    deleted_key_hashes: BTreeSet<String>,
}

impl FromStr for Answers {
    type Err = TomlError;

    fn from_str(text: &str) -> Result<Self, TomlError> {
        let document: DocumentMut = text.parse()?;
        let records = text.lines().filter_map(|line| line.strip_prefix(KEY_RECORD_PREFIX));
        let deleted_key_hashes = records.flat_map(str::split_whitespace).map_into().collect();
        let mut answers = Self { entries: Vec::new(), deleted_key_hashes };
        answers.collect_entries(document.as_table(), &[]);
        Ok(answers)
    }
}

fn hash_key(key: &EntryKey) -> String {
    HashAlgorithm::Md5.compute_hex_digest(&key.to_string())[..KEY_HASH_LENGTH].into()
}

/// Removes the spaces and backticks of a name that was copied from DDL.
fn normalize_name(name: &str) -> String {
    name.trim().replace('`', "")
}

impl Answers {
    fn collect_entries(&mut self, table: &dyn TableLike, parent_path: &[&str]) {
        for (name, item) in table.iter() {
            let path = [parent_path, &[name]].concat();
            let is_group = matches!(
                path[..],
                [_] | ["codes" | "tables", _] | ["tables", _, "columns" | "fill"]
            );
            if let Some(children) = item.as_table_like().filter(|_| is_group) {
                self.collect_entries(children, &path);
                continue;
            }
            let key = EntryKey::new(&path);
            self.deleted_key_hashes.remove(&hash_key(&key));
            let Ok(value) = item.clone().into_value() else { continue };
            if value.as_str().map(str::trim) == Some(QUESTION_MARK) {
                continue;
            }
            // Only the comment lines directly above the entry belong to it.
            let prefix = table.key(name).and_then(|key| key.leaf_decor().prefix()?.as_str());
            let lines = prefix.unwrap_or_default().trim_end_matches([' ', '\t']).lines().rev();
            let lines = lines.map_while(|line| line.trim().strip_prefix('#')).collect_vec();
            let comment = lines.iter().rev().join(" ");
            let body = EntryBody::Value(EntryValue::Verbatim(value));
            self.entries.push(AnnotatedEntry { key, body, comment });
        }
    }

    pub(super) fn get_value(&self, key: &EntryKey) -> Option<Value> {
        self.entries.iter().find_map(|entry| match &entry.body {
            EntryBody::Value(value) if entry.key == *key => Some(value.to_toml()),
            _ => None,
        })
    }

    pub(super) fn is_deleted(&self, key: &EntryKey) -> bool {
        self.deleted_key_hashes.contains(&hash_key(key))
    }

    pub(super) fn has_select(&self, table: TableId) -> bool {
        self.get_value(&EntryKey::in_table(table, &["select"])).is_some()
    }

    pub(super) fn get_table_name(&self, table: TableId) -> Option<String> {
        self.get_value(&EntryKey::in_table(table, &["name"]))?.as_str().map(normalize_name)
    }

    /// Returns `Absent` for any answer that names no column. A deleted line leaves the logical name.
    pub(super) fn get_mapping(&self, table: TableId, logical_name: &str) -> Option<ColumnMapping> {
        let key = EntryKey::in_table(table, &["columns", logical_name]);
        if self.is_deleted(&key) {
            return Some(ColumnMapping::Named(logical_name.into()));
        }
        let name = self.get_value(&key)?.as_str().map(normalize_name);
        Some(name.map_or(ColumnMapping::Absent, ColumnMapping::Named))
    }

    /// Whether `[export]` lists this column of the item table, which allows printing its values.
    pub(super) fn exports_column(&self, physical_name: &str) -> bool {
        let columns = self.get_value(&EntryKey::new(&["export", "columns"]));
        let columns = columns.iter().filter_map(Value::as_array).flatten();
        let mut names =
            columns.filter_map(|entry| entry.as_inline_table()?.get("column")?.as_str());
        names.any(|name| normalize_name(name).eq_ignore_ascii_case(physical_name))
    }

    /// Replaces drafted entries with the user's, drops the deleted ones, and sorts the result.
    pub(super) fn merge_into(&self, profile: &mut AnnotatedProfile) {
        profile.entries.retain(|entry| {
            let is_decided = self.is_deleted(&entry.key) || self.get_value(&entry.key).is_some();
            !is_decided || matches!(entry.body, EntryBody::Note)
        });
        profile.entries.splice(..0, self.entries.iter().cloned());
        let find_rank = |name: &String| KEY_ORDER.split(' ').position(|known| known == name);
        profile.entries.sort_by_cached_key(|entry| {
            let path = &entry.key.0;
            let table = path.get(1).and_then(|name| name.parse::<TableId>().ok());
            (find_rank(&path[0]), table, path.get(2).and_then(find_rank))
        });
    }

    /// Formats the hashes of the keys in `profile`, and of those deleted from earlier drafts.
    pub(super) fn format_key_record(&self, profile: &AnnotatedProfile) -> String {
        let entries = profile.entries.iter().filter(|entry| !matches!(entry.body, EntryBody::Note));
        let mut hashes = self.deleted_key_hashes.clone();
        hashes.extend(entries.map(|entry| hash_key(&entry.key)));
        if hashes.is_empty() {
            return String::new();
        }
        let chunks = hashes.iter().chunks(KEY_HASHES_PER_LINE);
        let lines =
            chunks.into_iter().map(|line| format!("{KEY_RECORD_PREFIX} {}", line.format(" ")));
        format!(
            "# `profile draft --answered` reads these hashes to detect the lines that you deleted.\n{}\n",
            lines.format("\n")
        )
    }
}
