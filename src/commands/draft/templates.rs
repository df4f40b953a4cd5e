//! The templates that Java programmers commonly write for a digest or a key.

use itertools::{Itertools, iproduct};

use crate::domain::digests::DigestKind;

const SEPARATORS: [&str; 11] = [":", "|", "_", "-", "#", ",", "", "&", "/", ";", "::"];
/// `String.join`, JSON, `List.toString`, and joins with other separators. `@` is the list's name.
const LIST_FORMATS: [&str; 6] = ["{@}", "[{@}]", "[{@:, }]", "{@:|}", "{@:_}", "{@:-}"];
const VERSION_FORMATS: [&str; 3] = ["{stateVersion}", "v{stateVersion}", "V{stateVersion}"];
const ADJUSTMENT_WORDS: [&str; 4] = ["", "ADJUST", "SCOPE_ADJUST", "PROJECT_SCOPE"];
const MAX_OPTIONAL_PARTS: usize = 2;

/// Lists every template to try for a hashed value.
pub fn list_hashed_templates(kind: DigestKind) -> Vec<String> {
    match kind {
        DigestKind::TaskCode => list_task_templates(""),
        DigestKind::AdjustmentCode => {
            iproduct!(list_task_templates(""), SEPARATORS, ADJUSTMENT_WORDS, VERSION_FORMATS)
                .map(|(code, separator, word, version)| {
                    [&code, word, version].iter().filter(|part| !part.is_empty()).join(separator)
                })
                .chain(list_task_templates("{stateVersion}"))
                .collect()
        }
        DigestKind::ScopeHash => list_scope_templates().chain(list_labelled_templates()).collect(),
        DigestKind::ActiveScopeKey => join_parts("{scopeHash}", "{operator} {partner} {mode}"),
        DigestKind::ActiveReviseKey => join_parts("{order}", "REVISE {operator} {partner}"),
    }
}

/// Lists all `required` parts with some `optional` ones, in every order. Spaces separate the parts.
fn permute_parts<'a>(required: &'a str, optional: &'a str) -> Vec<Vec<&'a str>> {
    let subsets = optional.split_whitespace().powerset();
    let permutations = subsets.filter(|subset| subset.len() <= MAX_OPTIONAL_PARTS).map(|subset| {
        let parts = required.split_whitespace().chain(subset).collect_vec();
        parts.clone().into_iter().permutations(parts.len())
    });
    permutations.flatten().collect()
}

fn join_parts(required: &str, optional: &str) -> Vec<String> {
    let templates = iproduct!(permute_parts(required, optional), SEPARATORS);
    templates.map(|(parts, separator)| parts.join(separator)).unique().collect()
}

fn list_task_templates(extra_field: &str) -> Vec<String> {
    let by_key = join_parts(&format!("{{businessKey}} {extra_field}"), "{taskType} {sessionId}");
    let mut by_id = join_parts(&format!("{{sessionId}} {extra_field}"), "{taskType} SESSION_BUILD");
    // This text equals `{businessKey}`, so it would only duplicate a match.
    by_id.retain(|template| !template.contains("SESSION_BUILD:{sessionId}"));
    [by_key, by_id].concat()
}

fn list_scope_templates() -> impl Iterator<Item = String> {
    const REQUIRED: &str = "{partner} months companies";
    // Longer templates have too many permutations, so only their likely orders are tried.
    let suffixes = [vec!["statuses"], vec!["statuses", "v5"]];
    let long =
        iproduct!(permute_parts("", "{operator} {mode}"), permute_parts(REQUIRED, ""), suffixes);
    let mut permutations = permute_parts(REQUIRED, "statuses {operator} {mode} v5");
    permutations.extend(long.map(|(prefix, middle, suffix)| [prefix, middle, suffix].concat()));
    iproduct!(permutations, SEPARATORS, LIST_FORMATS).map(|(parts, separator, list_format)| {
        let render_part = |part: &&str| match *part {
            "months" => format!("{{startMonth}}{separator}{{endMonth}}"),
            "companies" | "statuses" => list_format.replace('@', part),
            other => other.into(),
        };
        parts.iter().map(render_part).join(separator)
    })
}

/// Lists scopes as JSON objects and query strings, with the usual names of a request's fields.
fn list_labelled_templates() -> impl Iterator<Item = String> {
    let partners = ["partnerOrgId", "partnerId", "partner"];
    let months = ["Month", "ShareMonth", "YearMonth", ""];
    let companies = ["projectCompanyIdList", "projectCompanyIds", "companyIds", "companies"];
    iproduct!(partners, months, companies).flat_map(|(partner, month, companies)| {
        let fields = [
            (partner.into(), "{partner}", "{partner}"),
            (format!("start{month}"), "\"{startMonth}\"", "{startMonth}"),
            (format!("end{month}"), "\"{endMonth}\"", "{endMonth}"),
            (companies.into(), "[{companies}]", "{companies}"),
        ];
        fields.into_iter().permutations(4).flat_map(|fields: Vec<(String, _, _)>| {
            let mut members = fields.iter().map(|(name, json, _)| format!("\"{name}\":{json}"));
            let pairs = fields.iter().map(|(name, _, text)| format!("{name}={text}")).collect_vec();
            [format!("{{{}}}", members.join(",")), pairs.join("&"), pairs.join("|")]
        })
    })
}

/// Infers the templates of a plain-text `key`. Each alphanumeric run that is the value of one of
/// `fields` becomes that field's name, and the remaining text is literal.
pub fn infer_plain_templates(key: &str, fields: &[(&str, String)]) -> Vec<String> {
    let runs = key.chars().chunk_by(char::is_ascii_alphanumeric);
    let alternatives = runs.into_iter().map(|(_, characters)| {
        let run: String = characters.collect();
        let names = fields.iter().filter(|(_, value)| *value == run).map(|(name, _)| *name);
        names.pad_using(1, |_| &run).map(String::from).collect_vec()
    });
    alternatives.multi_cartesian_product().map(|parts| parts.concat()).collect()
}
