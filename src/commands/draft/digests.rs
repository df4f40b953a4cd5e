//! Drafts `[digests]` by trying common templates on the stored tasks and sessions.

use std::cmp::Reverse;

use itertools::Itertools;
use strum::VariantArray;

use super::joins::Joins;
use super::sample::{Row, parse_month};
use super::{format_count, templates};
use crate::domain::digests::{DigestKind, DigestSpec, Digests, HashAlgorithm, TASK_CODE_PREFIX};
use crate::domain::identity::{TASK_TYPE, TaskData};
use crate::domain::ids::{OperatorId, OrderId, PartnerId};
use crate::domain::month::MonthFormat;
use crate::domain::scope::{CompanyScope, LedgerSelection};
use crate::domain::session::{DigestInputs, SessionMode};
use crate::schema::catalog::TableId::{Sessions, Tasks};
use crate::schema::profile::print::{AnnotatedProfile, EntryBody, EntryKey, EntryValue};

/// Older rows may predate a change of template.
const EXAMPLE_COUNT: usize = 30;

struct Example<'a> {
    stored_value: &'a str,
    input: DigestInput<'a>,
}

enum DigestInput<'a> {
    Task(TaskData),
    Session { subject: DigestInputs, scope_hash: &'a str },
}

struct SearchResult {
    kind: DigestKind,
    /// The rows with a value of that kind.
    row_count: usize,
    /// Those of them whose inputs are all mapped and readable.
    example_count: usize,
    /// The recipes that reproduce the examples.
    recipes: Vec<DigestSpec>,
}

pub fn draft_digests(joins: &Joins, session_months: MonthFormat, profile: &mut AnnotatedProfile) {
    let defaults = Digests::default();
    let kinds = DigestKind::VARIANTS.iter();
    let results = kinds.map(|kind| search_recipes(joins, *kind, session_months)).collect_vec();
    let has_custom_digests = results.iter().any(|result| {
        result.example_count > 0 && !result.recipes.contains(defaults.get_spec(result.kind))
    });
    let mut unverified = Vec::new();
    for SearchResult { kind, row_count, example_count, mut recipes } in results {
        let key = EntryKey::for_digest(kind);
        let default = defaults.get_spec(kind);
        let values = format_count(example_count, "stored value");
        let keeps_default =
            recipes.contains(default) && (recipes.len() == 1 || !has_custom_digests);
        let reason = match &recipes[..] {
            _ if keeps_default => continue,
            [] if row_count == 0 && !has_custom_digests => {
                unverified.push(kind);
                continue;
            }
            [] if row_count == 0 => "No row has one, and other digests are custom.".into(),
            [] if example_count == 0 => "One of its inputs is unmapped or unreadable.".into(),
            [] => format!("No common template reproduces the {values}."),
            [recipe] => {
                let evidence = format!("It reproduces {values}.");
                profile.add_value(key, EntryValue::Digest(recipe.clone()), evidence);
                continue;
            }
            _ => format!("Each candidate reproduces the {values}."),
        };
        if example_count == 0 {
            recipes.push(default.clone());
        }
        let fields = kind.get_fields().iter().map(|field| format!("{{{field}}}")).join(" ");
        let text = format!("Which template does Java use? {reason} Its fields are {fields}.");
        profile.add_question(key, recipes.into_iter().take(8).map(EntryValue::Digest), text);
    }
    if !unverified.is_empty() {
        let kinds = unverified.iter().join(", ");
        let note = format!("No stored row has these, so the defaults are unverified: {kinds}.");
        profile.add_entry(EntryKey::new(&["digests", "note"]), EntryBody::Note, note);
    }
}

fn search_recipes(joins: &Joins, kind: DigestKind, session_months: MonthFormat) -> SearchResult {
    let rows = list_examples(joins, kind);
    let row_count = rows.len();
    // A session of one company matches any list separator, so a longer list is the better probe.
    let examples = rows.into_iter().flatten().sorted_by_key(|example| match &example.input {
        DigestInput::Session { subject, .. } => subject.selection.companies.ids().len() < 2,
        DigestInput::Task(_) => false,
    });
    let examples = examples.collect_vec();
    let mut recipes = Vec::new();
    if let Some(probe) = examples.first() {
        let mut digests = Digests::default();
        digests.month_format = session_months;
        recipes = list_recipes(kind, &examples);
        recipes.push(digests.get_spec(kind).clone());
        recipes.retain(|recipe| {
            digests.set_spec(kind, recipe.clone());
            let is_reproduced = |example: &&Example| match &example.input {
                DigestInput::Task(data) => digests.compute_task_code(data) == example.stored_value,
                DigestInput::Session { subject, scope_hash } => {
                    digests.compute_session_digest(kind, subject, scope_hash)
                        == example.stored_value
                }
            };
            is_reproduced(&probe)
                && kind.validate_template(&recipe.template).is_ok()
                && examples.iter().filter(is_reproduced).count() * 10 >= examples.len() * 9
        });
    }
    let recipes = recipes.into_iter().unique_by(|recipe| recipe.template.clone()).collect();
    SearchResult { kind, row_count, example_count: examples.len(), recipes }
}

/// Lists the recipes to try, by the format of the first example's stored value.
fn list_recipes(kind: DigestKind, examples: &[Example]) -> Vec<DigestSpec> {
    let Example { stored_value, input } = &examples[0];
    let digest = stored_value.trim_start_matches(TASK_CODE_PREFIX);
    let algorithm = HashAlgorithm::VARIANTS.iter().copied().find(|algorithm| {
        algorithm.compute_hex_digest("").len() == digest.len()
            && digest.bytes().all(|byte| byte.is_ascii_hexdigit())
    });
    let mut recipes = Vec::new();
    if algorithm.is_some() {
        let hashed = templates::list_hashed_templates(kind).into_iter();
        recipes.extend(hashed.map(|template| DigestSpec { algorithm, template }));
    }
    let DigestInput::Session { subject, scope_hash } = input else { return recipes };
    let mut fields = vec![
        ("{operator}", subject.operator.to_string()),
        ("{partner}", subject.selection.partner.to_string()),
    ];
    fields.extend(subject.order.map(|order| ("{order}", order.to_string())));
    if kind == DigestKind::ActiveScopeKey {
        fields.extend([
            ("{scopeHash}", (*scope_hash).into()),
            ("{mode}", subject.get_mode().to_string()),
        ]);
    }
    // In the keys of a single operator, literal text may be that operator's name or phone number.
    let has_several_operators = examples.iter().any(|example| {
        matches!(&example.input, DigestInput::Session { subject: other, .. } if other.operator != subject.operator)
    });
    for template in templates::infer_plain_templates(stored_value, &fields) {
        let names = fields.iter().map(|(name, _)| *name).chain([subject.get_mode().into()]);
        let literal_text = names.fold(template.clone(), |text, name| text.replace(name, ""));
        if has_several_operators || !literal_text.contains(char::is_alphanumeric) {
            recipes.push(DigestSpec { algorithm: None, template });
        }
    }
    recipes
}

/// Lists the newest rows with a value of that kind. A row is `None` if an input is missing.
fn list_examples<'a>(joins: &Joins<'a>, kind: DigestKind) -> Vec<Option<Example<'a>>> {
    let (table, logical_name) = match kind {
        DigestKind::TaskCode | DigestKind::AdjustmentCode => (Tasks, "task_code"),
        DigestKind::ScopeHash => (Sessions, "scope_hash"),
        DigestKind::ActiveScopeKey => (Sessions, "active_scope_key"),
        DigestKind::ActiveReviseKey => (Sessions, "active_revise_key"),
    };
    let rows = joins.iter_rows(table).sorted_by_key(|row| Reverse(row.get_number("id")));
    let examples = rows.filter_map(|row| {
        let stored_value = row.get_text(logical_name)?;
        let input = if table == Sessions {
            let scope_hash = row.get_text("scope_hash").unwrap_or_default();
            parse_subject(row).map(|subject| DigestInput::Session { subject, scope_hash })
        } else {
            let data = row.get_text("task_data").and_then(|json| serde_json::from_str(json).ok());
            let data_kind = data.as_ref().map_or(DigestKind::TaskCode, Digests::get_code_kind);
            if row.get_text("task_type") != Some(TASK_TYPE) || data_kind != kind {
                return None;
            }
            data.map(DigestInput::Task)
        };
        Some(input.map(|input| Example { stored_value, input }))
    });
    examples.take(EXAMPLE_COUNT).collect()
}

fn parse_subject(session: Row) -> Option<DigestInputs> {
    let companies = session.get_cell(session.table.get_index("project_company_scope_json")?);
    let selection = LedgerSelection {
        partner: PartnerId(session.get_number("partner_org_id")?),
        start: parse_month(session.get_text("start_month")?)?,
        end: parse_month(session.get_text("end_month")?)?,
        companies: CompanyScope::from_json(companies).ok()?,
    };
    let order = match session.get_text("mode")?.parse() {
        Ok(SessionMode::Revise) => Some(OrderId(session.get_number("target_payment_order_id")?)),
        _ => None,
    };
    Some(DigestInputs {
        operator: OperatorId(session.get_number("operator_id")?),
        selection,
        order,
    })
}
