//! Drafts `[codes]`. A code is stated only if its own text, or its label in a column's comment, is
//! equivalent to one of our names. Nothing is inferred from the rows that hold it.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use strum::VariantArray;

use super::answers::Answers;
use super::format_count;
use super::legend::parse_legend;
use super::sample::{CandidateTable, Sample, SampledTable};
use super::terms::{Similarity, Terms};
use crate::schema::Column;
use crate::schema::catalog::{TableId, ValueEncoding};
use crate::schema::profile::codes::{Code, CodeSet, RELEASED};
use crate::schema::profile::print::{AnnotatedProfile, EntryBody, EntryKey, EntryValue};

/// The `payment_cycle` name for codes that mean nothing. It has no code of its own.
const UNKNOWN_CYCLE: &str = "UNKNOWN_CYCLE";
const MAX_CODE_LENGTH: usize = 64;
/// An account, phone or identity number has at least this many digits.
const MIN_PERSONAL_NUMBER_DIGITS: usize = 7;

/// Lists the mapped columns of `table` that hold codes, by set and column index.
pub fn list_code_columns(table: &SampledTable) -> Vec<(CodeSet, usize)> {
    let columns = table.id.list_columns().into_iter().filter_map(|spec| {
        let set = match spec.encoding {
            ValueEncoding::Code(set) => set,
            _ if spec.name == "submit_block_reason" => CodeSet::SubmitBlockReason,
            _ => return None,
        };
        Some((set, table.get_index(spec.name)?))
    });
    columns.unique_by(|(_, index)| *index).collect()
}

pub fn draft_codes(
    sample: &Sample,
    definitions: &[CandidateTable],
    answers: &Answers,
    profile: &mut AnnotatedProfile,
) {
    let sets = CodeSet::VARIANTS.iter();
    let sets = sets.map(|set| ObservedCodes::collect(*set, sample, definitions)).collect_vec();
    let has_custom_codes = sets.iter().any(ObservedCodes::has_custom_codes);
    let selects = TableId::VARIANTS.iter().filter(|id| answers.has_select(**id));
    let selected = selects.flat_map(|id| id.list_columns()).map(|spec| spec.encoding).collect_vec();
    for observed in &sets {
        // A build rejects an unnamed code of a closed set, but silently writes our name for an
        // open one. The rows of a `select` are not sampled.
        let is_open = !observed.set.is_closed() && observed.set != CodeSet::Phase;
        let needs_check = if observed.is_mapped {
            is_open
        } else {
            selected.contains(&ValueEncoding::Code(observed.set))
        };
        if observed.has_custom_codes() || (has_custom_codes && needs_check) {
            observed.draft_entries(profile);
        }
    }
    if has_custom_codes {
        let note = "Java's enums may have codes that no sampled row or comment shows: add them. \
            A name without an entry is assumed to be stored as it is.";
        profile.add_entry(EntryKey::new(&["codes", "note"]), EntryBody::Note, note);
    }
}

/// What the rows and comments show of one set.
struct ObservedCodes {
    set: CodeSet,
    /// Whether any column that holds the set is mapped.
    is_mapped: bool,
    is_numeric: bool,
    /// The longest comment of a column that holds the set.
    comment: String,
    has_legend: bool,
    /// Each stored or listed code, with its labels.
    codes: BTreeMap<String, BTreeSet<String>>,
    /// The number of stored values that are free text, which is never printed.
    redacted_count: usize,
}

/// Whether a stored value is a code. A reason may instead be a sentence about a resident, whereas
/// a status or a rule may be a Chinese word.
fn is_code(set: CodeSet, value: &str) -> bool {
    let is_reason =
        matches!(set, CodeSet::BlockReason | CodeSet::SubmitBlockReason | CodeSet::CycleReason);
    let is_word =
        value.chars().all(|character| character.is_alphanumeric() || "_-".contains(character));
    let is_constant = value.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    is_word
        && (is_constant || !is_reason)
        && value.len() <= MAX_CODE_LENGTH
        && value.matches(char::is_numeric).count() < MIN_PERSONAL_NUMBER_DIGITS
}

/// Pads a code from a comment as the server pads the values of a ZEROFILL column.
fn pad_code(code: &str, column: &Column) -> String {
    let width = column.declared_type.split(['(', ')']).nth(1).and_then(|width| width.parse().ok());
    let width = width.filter(|_| column.declared_type.contains("zerofill")).unwrap_or(0);
    format!("{code:0>width$}")
}

impl ObservedCodes {
    fn collect(set: CodeSet, sample: &Sample, definitions: &[CandidateTable]) -> Self {
        let mut columns = Vec::new();
        let mut values = BTreeSet::new();
        for table in sample.values() {
            for (_, index) in list_code_columns(table).into_iter().filter(|column| column.0 == set)
            {
                columns.push(table.get_column(index));
                let rare_values = table.codes.get(&index).into_iter().flatten().map(String::as_str);
                values.extend(table.iter_values(index).chain(rare_values));
            }
        }
        let is_numeric = columns.iter().any(|column| column.column_type.is_number());
        // Work sets copy these codes from configuration tables, whose comments often list them.
        if let (CodeSet::BillMonthRule | CodeSet::PaymentCycle, Some(first)) =
            (set, columns.first())
        {
            let others = definitions.iter().filter_map(|table| table.live.find_column(&first.name));
            columns.extend(
                others.filter(|other| other.column_type.is_number() == is_numeric).collect_vec(),
            );
        }
        if set == CodeSet::SubmitBlockReason {
            // A session lists its reasons in one text, each with its details after a colon.
            let reasons = values.iter().flat_map(|value| value.split("; "));
            values = reasons.filter_map(|reason| reason.split(':').next()).collect();
        }
        values.remove("");
        let has_digits = is_numeric || values.iter().any(|value| value.parse::<i64>().is_ok());
        let mut codes: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (code, label) in
            columns.iter().flat_map(|column| parse_legend(&column.comment, has_digits))
        {
            codes.entry(pad_code(code, columns[0])).or_default().insert(label.into());
        }
        let has_legend = !codes.is_empty();
        let mut redacted_count = 0;
        for value in values {
            if is_code(set, value) {
                codes.entry(value.into()).or_default();
            } else if !codes.contains_key(value) {
                redacted_count += 1;
            }
        }
        let comments = columns.iter().map(|column| column.comment.clone());
        let comment = comments.max_by_key(String::len).unwrap_or_default();
        let is_mapped = !columns.is_empty();
        Self { set, is_mapped, is_numeric, comment, has_legend, codes, redacted_count }
    }

    fn iter_names(&self) -> impl Iterator<Item = &'static str> {
        let names = self.set.get_names().iter().copied();
        names.filter(|name| (self.set, *name) != (CodeSet::PaymentCycle, UNKNOWN_CYCLE))
    }

    fn has_custom_codes(&self) -> bool {
        let is_name = |code: &String| self.set.get_names().contains(&code.as_str());
        // An order has many statuses, and only one of them has a name.
        if self.set == CodeSet::OrderStatus && self.codes.keys().any(is_name) {
            return false;
        }
        self.is_numeric || self.redacted_count > 0 || !self.codes.keys().all(is_name)
    }

    /// Finds the one name that the code, or each of its labels, is equivalent to.
    fn find_name(&self, code: &str) -> Option<&'static str> {
        if let Some(name) = self.set.get_names().iter().find(|name| **name == code) {
            return Some(name);
        }
        let implied_terms = match self.set {
            CodeSet::PaymentCycle => "payment cycle",
            CodeSet::OrderStatus => "audit",
            _ => "",
        };
        let labels = self.codes[code].iter().map(String::as_str).filter(|label| !label.is_empty());
        let texts = labels.pad_using(1, |_| code);
        let mut names = texts.map(|text| {
            // A lock that is in force is active, whereas the glossary has "effective".
            let terms = Terms::parse(&text.replace("生效", "active"));
            let is_equivalent = |name: &&str| {
                Terms::parse(name).compare(&terms, implied_terms) == Similarity::Equivalent
            };
            // Digits are no terms, but "3 months" does not mean "month".
            let has_digits = text.contains(|character: char| character.is_ascii_digit());
            self.iter_names().filter(is_equivalent).exactly_one().ok().filter(|_| !has_digits)
        });
        names.all_equal_value().ok()?
    }

    fn build_value(&self, codes: &[&str]) -> EntryValue {
        let build_code = |text: &&str| Code { text: (*text).into(), is_number: self.is_numeric };
        EntryValue::Codes(codes.iter().map(build_code).collect())
    }

    fn draft_entries(&self, profile: &mut AnnotatedProfile) {
        let set = self.set;
        let mut codes_by_name =
            self.codes.keys().map(String::as_str).into_group_map_by(|code| self.find_name(code));
        let unnamed = codes_by_name.remove(&None).unwrap_or_default();
        let mut has_question = false;
        for name in self.iter_names() {
            let key = EntryKey::for_code(set, name);
            let codes = codes_by_name.remove(&Some(name)).unwrap_or_default();
            // A lock often has several final statuses, and one that is taken for live blocks payments.
            let may_have_more_codes = name == RELEASED && !unnamed.is_empty();
            match codes[..] {
                // The comment lists the whole set, and has no code for this name.
                [] if self.has_legend && set.is_closed() && unnamed.is_empty() => {}
                [code] if code == name && !may_have_more_codes => {}
                [code] if !may_have_more_codes => {
                    let evidence = match self.codes[code].last().filter(|label| !label.is_empty()) {
                        Some(label) => format!("A column's comment labels {code} \"{label}\"."),
                        None => "The code means the same as our name.".into(),
                    };
                    profile.add_value(key, self.build_value(&codes), evidence);
                }
                _ => {
                    let all_codes = [&codes[..], &unnamed].concat();
                    let list = (!codes.is_empty()).then(|| self.build_value(&all_codes));
                    let unchanged = (!self.is_numeric).then_some(&name);
                    let singles =
                        all_codes.iter().chain(unchanged).map(|code| self.build_value(&[code]));
                    let text = self.format_question(name, !has_question);
                    profile.add_question(key, list.into_iter().chain(singles), text);
                    has_question = true;
                }
            }
        }
        if !has_question && !unnamed.is_empty() && set != CodeSet::OrderStatus {
            let note = format!("{set} also has {}, with no known name.", unnamed.join(", "));
            profile.add_entry(EntryKey::new(&["codes", "note"]), EntryBody::Note, note);
        }
    }

    /// Only the first question of a set has the explanation.
    fn format_question(&self, name: &str, is_first: bool) -> String {
        let mut text = format!("Which code means {name}?");
        if !is_first {
            return text;
        }
        text += " See Java's enum. Write a list if several do, or delete the line if none does.";
        if !self.comment.is_empty() {
            text += &format!(" The column's comment is \"{}\".", self.comment);
        }
        if self.redacted_count > 0 {
            let values = format_count(self.redacted_count, "stored value");
            text += &format!(" Not printed, as free text: {values}.");
        }
        text
    }
}
