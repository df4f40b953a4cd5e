//! A draft as the command prints it, and its comparison with the correct profile.

use std::collections::BTreeMap;

use itertools::Itertools;
use selection_executor::schema::profile::Profile;
use tempfile::NamedTempFile;
use toml_edit::{DocumentMut, TableLike, Value};

use crate::support::{CommandOutput, build_command};

const QUESTION: &str = r#""?""#;

/// A profile's values as TOML, by their paths, such as `tables.md_station.columns.station_id`.
pub type Entries = BTreeMap<String, String>;

pub struct DraftOutput {
    pub text: String,
    pub entries: Entries,
}

pub fn parse_entries(profile: &str) -> Entries {
    let mut entries = Entries::new();
    collect_entries(profile.parse::<DocumentMut>().unwrap().as_table(), &[], &mut entries);
    entries
}

fn collect_entries(table: &dyn TableLike, parent_path: &[&str], entries: &mut Entries) {
    for (name, item) in table.iter() {
        let path = [parent_path, &[name]].concat();
        let is_entry = matches!(path[..], ["digests", _] | [_, _, _, _]);
        if let Some(children) = item.as_table_like().filter(|_| !is_entry) {
            collect_entries(children, &path, entries);
        } else {
            entries.insert(path.join("."), format_value(&item.clone().into_value().unwrap()));
        }
    }
}

/// Formats equal values equally, whatever their quotes and spaces were.
fn format_value(value: &Value) -> String {
    match value {
        Value::String(text) => Value::from(text.value()).to_string(),
        Value::Array(array) => format!("[{}]", array.iter().map(format_value).join(", ")),
        Value::InlineTable(table) => {
            let mut pairs =
                table.iter().map(|(key, value)| format!("{key} = {}", format_value(value)));
            format!("{{ {} }}", pairs.join(", "))
        }
        other => other.clone().decorated("", "").to_string(),
    }
}

impl DraftOutput {
    pub async fn run(database_url: &str) -> Self {
        Self::run_with_options(database_url, &[]).await
    }

    pub async fn run_with_answers(database_url: &str, answers: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, answers).unwrap();
        Self::run_with_options(database_url, &["--answered", file.path().to_str().unwrap()]).await
    }

    /// Also asserts that only the questions keep the draft from being a valid profile, and that
    /// each candidate is valid TOML.
    pub async fn run_with_options(database_url: &str, options: &[&str]) -> Self {
        let args = [&["profile", "draft", "--json"], options].concat();
        let output = CommandOutput::from_command(&mut build_command(database_url, &args)).await;
        assert_eq!(output.code, 0, "{output:?}");
        let text = output.parse_json()["profile"].as_str().unwrap().to_owned();
        let draft = Self { entries: parse_entries(&text), text };

        let errors = Profile::parse(&draft.text).err().map_or(Vec::new(), |errors| errors.0);
        for error in &errors {
            let line = draft.text.lines().nth(error.line - 1).unwrap();
            let (_, candidates) = line.split_once(r#"= "?"  # candidates: "#).expect(&error.value);
            for candidate in candidates.split("  or  ").filter(|text| *text != "none found") {
                assert!(candidate.parse::<Value>().is_ok(), "{candidate} is not TOML: {line}");
            }
        }
        assert_eq!(errors.len(), draft.list_questions().len());
        assert_eq!(output.parse_json()["questions"], errors.len());
        draft
    }

    pub fn list_questions(&self) -> Vec<&str> {
        let questions = self.entries.iter().filter(|(_, value)| *value == QUESTION);
        questions.map(|(key, _)| key.as_str()).collect()
    }

    #[track_caller]
    pub fn get_value(&self, key: &str) -> &str {
        self.entries.get(key).unwrap_or_else(|| panic!("no {key} in:\n{}", self.text))
    }

    #[track_caller]
    pub fn get_candidates(&self, key: &str) -> &str {
        let line = self.iter_lines().find(|(line_key, _)| line_key == key);
        let candidates = line.and_then(|(_, line)| line.split_once("# candidates: "));
        candidates.unwrap_or_else(|| panic!("{key} is no question in:\n{}", self.text)).1
    }

    /// Iterates over the lines, each with the path of the key that it sets.
    fn iter_lines(&self) -> impl Iterator<Item = (String, &str)> {
        let mut section = String::new();
        self.text.lines().map(move |line| {
            if let Some(header) = line.strip_prefix('[') {
                section = header.replace(']', ".");
            }
            (format!("{section}{}", line.split(" = ").next().unwrap()), line)
        })
    }

    /// Lists the stated entries that contradict the `expected` profile.
    pub fn list_false_entries(&self, expected: &Entries) -> Vec<String> {
        let is_false = |(key, value): &(&String, &String)| {
            *value != QUESTION && find_answer(key, expected).as_ref() != Some(value)
        };
        self.entries
            .iter()
            .filter(is_false)
            .map(|(key, value)| format!("{key} = {value}"))
            .collect()
    }

    /// Lists the keys of the `expected` profile that are neither stated nor asked.
    pub fn list_omissions<'a>(&self, expected: &'a Entries) -> Vec<&'a str> {
        expected.keys().map(String::as_str).filter(|key| !self.entries.contains_key(*key)).collect()
    }

    /// Returns the text with each question answered from `expected`, or deleted if it has no answer.
    pub fn answer_questions(&self, expected: &Entries) -> String {
        let answer_line = |(key, line): (String, &str)| {
            let Some((dotted_key, _)) = line.split_once(r#" = "?""#) else {
                return format!("{line}\n");
            };
            let select = key
                .strip_suffix(".name")
                .and_then(|table| expected.get(&format!("{table}.select")));
            match (select, find_answer(&key, expected)) {
                (Some(select), _) => format!("select = {select}\n"),
                (None, Some(value)) => format!("{dotted_key} = {value}\n"),
                (None, None) => String::new(),
            }
        };
        self.iter_lines().map(answer_line).collect()
    }

    pub fn delete_lines(&self, keys: &[&str]) -> String {
        let lines = self.iter_lines().filter(|(key, _)| !keys.contains(&key.as_str()));
        lines.map(|(_, line)| line).join("\n")
    }
}

/// Returns the value in `expected`, or else the value that is equivalent to having no entry.
fn find_answer(key: &str, expected: &Entries) -> Option<String> {
    expected.get(key).cloned().or_else(|| match key.split('.').collect_vec()[..] {
        [_, "fi_resident_income_payment_lock", _, "update_time"] => None,
        ["codes", _, name] | ["tables", _, "columns", name] => Some(format!("\"{name}\"")),
        _ => None,
    })
}
