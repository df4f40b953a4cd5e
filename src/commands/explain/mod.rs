//! Explains why a ledger row has its status in a work set, or why it is excluded. This module is
//! read-only.
//!
//! `facts` loads the rows and their related data. `present` describes the values stored in a row's
//! item. `absent` reports the condition that excludes a row without an item. `predictions` runs
//! rows through the build's resolver, collision rules and hooks.

mod absent;
mod explanation;
mod facts;
mod formatting;
mod predictions;
mod present;
mod selector;

use anyhow::{Result, bail};

pub use self::explanation::{ExplainedRow, WorkSetExplanation};
use self::facts::StationFacts;
use self::predictions::predict_items;
pub use self::selector::find_selected_sessions;
use crate::commands::session::{PublicationState, RequestError};
use crate::db::run_with_retries;
use crate::domain::explain_target::ExplainTarget;
use crate::domain::ids::SessionId;
use crate::domain::session::Session;
use crate::storage::context::AppContext;

pub async fn explain_rows(
    services: &AppContext,
    id: SessionId,
    question: ExplainTarget,
) -> Result<WorkSetExplanation> {
    run_with_retries(|| async {
        let facts = StationFacts::load(services, id, question).await?;
        if facts.list_rows().is_empty()
            && facts.linked_to_station.as_ref().is_none_or(Vec::is_empty)
        {
            bail!(RequestError::NoMatch(describe_unknown_target(&facts, question)));
        }
        let predictions = predict_items(services, &facts).await?;
        let mut rows = Vec::new();
        for entry in facts.list_rows() {
            rows.push(match (entry.item.filter(|item| facts.is_visible(item)), entry.row) {
                (Some(item), _) => {
                    let prediction = predictions.get(&item.stored.diff_id);
                    present::explain_stored_item(&facts, item, entry.row, prediction)
                }
                (None, Some(row)) => {
                    absent::explain(&facts, row, entry.item, predictions.get(&row.id))
                }
                (None, None) => continue,
            });
        }
        rows.sort_by(|left, right| (&left.month, left.diff_id).cmp(&(&right.month, right.diff_id)));
        let status = facts.session.status.clone();
        let notes = build_notes(&facts);
        Ok(WorkSetExplanation { session_id: id, status, question, notes, rows })
    })
    .await
}

fn describe_unknown_target(facts: &StationFacts, question: ExplainTarget) -> String {
    let session = facts.session.id;
    let partner = facts.session.partner;
    let ExplainTarget::Station(_) = question else {
        return format!(
            "{question} is unknown: it is neither in the ledger nor in the work set of session \
             {session}"
        );
    };
    let links = match facts.linked_to_station {
        Some(_) => "and master data links no account or bill of that partner to it",
        None => {
            "and the master-data service cannot be searched by station, so try the partner's \
             station id or a ledger row's id"
        }
    };
    format!(
        "{question} is unknown: no ledger row of partner {partner} and no item of session \
         {session} has it as the platform's or the partner's station id, {links}"
    )
}

/// Builds the caveats that apply to all rows of the explanation.
fn build_notes(facts: &StationFacts) -> Vec<String> {
    let Session { id, status, partner, .. } = &facts.session;
    let mut notes = Vec::new();
    match facts.stage {
        PublicationState::Unfinished if status.is_unbuilt() => notes.push(format!(
            "The session is {status} and has no finished work set, so these results may still \
             change. `selection-executor diagnose {id}` reports the state of its build."
        )),
        PublicationState::Unfinished => {
            notes.push(format!("The session is {status}, and its build was never finished."));
        }
        PublicationState::Adjusting => notes.push(format!(
            "A scope adjustment is not finished (the session is {status}). This is the work set \
             as it was last published."
        )),
        PublicationState::Published => {}
    }
    let rule = facts.config.partner.get_month_rule_name();
    if let Some(built_rule) =
        facts.built_month_rule.as_ref().filter(|built_rule| **built_rule != rule)
    {
        notes.push(format!(
            "Items were built under the month rule {built_rule}. The partner's rule is now \
             {rule}, and rows without an item are evaluated against that rule."
        ));
    }
    if let Some(locators) =
        facts.linked_to_station.as_ref().filter(|_| facts.list_rows().is_empty())
    {
        notes.push(format!(
            "Master data links {} to this station, but no ledger row of partner {} references \
             any of them or the station.",
            formatting::format_list(
                locators.iter().map(|locator| formatting::format_locator(*locator))
            ),
            partner
        ));
    }
    notes
}
