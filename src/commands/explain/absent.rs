//! Explains why a ledger row has no item, by the first build step that excludes it.
//!
//! A build does not record excluded rows, so each row is evaluated in its current state.

use itertools::Itertools;

use super::explanation::ExplainedRow;
use super::facts::StationFacts;
use super::formatting;
use super::formatting::format_nullable;
use super::predictions::Prediction;
use crate::commands::session::PublicationState;
use crate::domain::item::Item;
use crate::domain::scope::{LedgerSelection, PAYMENT_STATUSES};
use crate::domain::script::Hook;
use crate::storage::items::records::ItemRecord;
use crate::storage::ledger::LedgerRow;
use crate::storage::lock_records::LockRecord;

/// The reasons that a row has no item, in evaluation order.
#[derive(Clone, Copy, Debug, strum::Display)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
enum AbsenceReason {
    Company,
    Month,
    MonthRule,
    PaymentStatus,
    NoPartnerBill,
    Locked,
    Covered,
    /// No condition excludes the row, and the session's first build is unfinished.
    NotBuilt,
    ChangedSince,
}

/// `hidden_item` is the row's item, if it has one that is not visible in the work set. `prediction`
/// is `None` if the row is not a candidate or is excluded by a lock.
pub fn explain(
    facts: &StationFacts,
    row: &LedgerRow,
    hidden_item: Option<&ItemRecord>,
    prediction: Option<&Prediction>,
) -> ExplainedRow {
    let (reason, evidence) = find_unmet_condition(facts, row)
        .unwrap_or_else(|| explain_candidate(facts, row, hidden_item, prediction));
    ExplainedRow {
        diff_id: row.id,
        month: row.month.clone().map_or_else(|stored| stored, String::from),
        project_company_id: row.company,
        station_id: facts.find_platform_station(row).or(row.station),
        partner_station_id: row.partner_station.clone(),
        amount: row.amount,
        in_work_set: false,
        reason: reason.to_string(),
        evidence,
    }
}

fn explain_candidate(
    facts: &StationFacts,
    row: &LedgerRow,
    hidden_item: Option<&ItemRecord>,
    prediction: Option<&Prediction>,
) -> (AbsenceReason, String) {
    let outcome = match prediction {
        None => return explain_lock(facts, row),
        Some(Prediction::Covered { station, month }) => {
            let owner = station
                .and_then(|station| formatting::format_station_month_item(facts, station, *month));
            let evidence = format!(
                "Station {} and month {month} are already covered by {}, and a revision includes \
                 each only once.",
                format_nullable(*station),
                owner.map_or("another item".into(), formatting::format_item)
            );
            return (AbsenceReason::Covered, evidence);
        }
        Some(Prediction::Item(item)) => {
            format!(
                "With the current data, a build would make it {}.",
                describe_outcome(facts, item)
            )
        }
        Some(Prediction::Failure(reason)) => {
            format!("With the current data, it would fail a build: {reason}.")
        }
    };
    match (facts.stage, hidden_item) {
        (_, Some(_)) => (
            AbsenceReason::ChangedSince,
            "It was built, and its item has since been removed on the platform.".into(),
        ),
        (PublicationState::Unfinished, None) => (
            AbsenceReason::NotBuilt,
            format!("It is a candidate, but the build has not reached it. {outcome}"),
        ),
        (_, None) => {
            (AbsenceReason::ChangedSince, format!("{} {outcome}", describe_changes(facts, row)))
        }
    }
}

fn describe_outcome(facts: &StationFacts, item: &Item) -> String {
    let outcome = formatting::get_outcome_name(item);
    match facts.describe_hook(Hook::DecideItem).filter(|_| item.is_block_scripted()) {
        Some(hook) => format!("{outcome}, as {hook} decides"),
        None => outcome,
    }
}

fn find_unmet_condition(facts: &StationFacts, row: &LedgerRow) -> Option<(AbsenceReason, String)> {
    let LedgerSelection { partner, start, end, companies } = &facts.round.added;
    let conditions = &row.conditions;
    Some(match &row.month {
        _ if row.partner != *partner => (
            AbsenceReason::Company,
            format!(
                "It belongs to partner {}, but the session belongs to partner {partner}.",
                row.partner
            ),
        ),
        _ if !conditions.company => (
            AbsenceReason::Company,
            format!(
                "Its company {} is not among the session's companies [{}].",
                format_nullable(row.company),
                companies
            ),
        ),
        Err(stored) => (
            AbsenceReason::Month,
            format!(
                "Its month {stored:?} cannot be parsed: correct it, or month_format in the \
                 profile."
            ),
        ),
        Ok(month) if !conditions.month => (
            AbsenceReason::Month,
            format!("Its month {month} is outside the session's {start} to {end}."),
        ),
        Ok(month) if !conditions.month_rule => (
            AbsenceReason::MonthRule,
            format!(
                "Partner {partner}'s month rule is {}, which for a session created in {} allows only {}, not {month}.{}",
                facts.config.partner.get_month_rule_name(),
                facts.round.base_month,
                format_nullable(facts.config.target_month),
                (facts.describe_hook(Hook::ComputeTargetMonth))
                    .filter(|_| facts.config.is_target_month_scripted)
                    .map(|hook| format!(" That was decided by {hook}."))
                    .unwrap_or_default()
            ),
        ),
        _ if !conditions.status => (
            AbsenceReason::PaymentStatus,
            format!(
                "Its payment_status is {}, and only {} are selected.",
                format_nullable(row.payment_status.as_ref()),
                formatting::format_list(PAYMENT_STATUSES)
            ),
        ),
        _ if !conditions.bill => {
            (AbsenceReason::NoPartnerBill, "It has no partner_bill_id.".into())
        }
        _ => return None,
    })
}

/// Describes the lock that excludes `row`. If locks have no ledger row id, the lock on the row's
/// station and month applies.
fn explain_lock(facts: &StationFacts, row: &LedgerRow) -> (AbsenceReason, String) {
    let row_locks = formatting::format_live_row_locks(facts, row.id);
    if !row_locks.is_empty() {
        return (AbsenceReason::Locked, format!("It is held by {row_locks}."));
    }
    if let (Some(station), Ok(month)) = (facts.find_platform_station(row), &row.month)
        && let locks = formatting::format_locks(formatting::find_live_locks(facts, station, *month))
        && !locks.is_empty()
    {
        return (
            AbsenceReason::Locked,
            format!("Station {station} and month {month} are held by {locks}."),
        );
    }
    (
        AbsenceReason::ChangedSince,
        "The row or its locks changed while it was being explained: run the command again.".into(),
    )
}

/// Lists the likely changes since the build. Locks have no timestamps, so a released lock is only a
/// possible cause.
fn describe_changes(facts: &StationFacts, row: &LedgerRow) -> String {
    let rule = facts.config.partner.get_month_rule_name();
    let is_lock_on_row = |lock: &&LockRecord| match lock.diff_id {
        Some(owner) => owner == row.id,
        None => {
            (lock.station, lock.month) == (facts.find_platform_station(row), row.month.clone().ok())
        }
    };
    let released = formatting::format_locks(
        facts.locks.iter().filter(|lock| !lock.is_live).filter(is_lock_on_row),
    );
    let timestamps = row.updated_at.zip(facts.session.lease.renewed_at);
    let causes = [
        timestamps.filter(|(updated_at, built_at)| updated_at >= built_at).map(|(updated_at, built_at)| {
            format!("the row was last written at {updated_at}, and the work set built at {built_at} \
                 (both in the database's time zone)")
        }),
        (!released.is_empty()).then(|| format!("{released} may have been live during the build")),
        (facts.built_month_rule.as_ref().filter(|built_rule| **built_rule != rule))
            .map(|built_rule| format!("the partner's month rule has changed from {built_rule} to {rule}")),
    ];
    let causes = causes.into_iter().flatten().join("; ");
    if causes.is_empty() {
        "It is a candidate now but has no item, so the row, a lock or master data has changed \
         since the build; nothing records which."
            .into()
    } else {
        format!("It is a candidate now but has no item: {causes}.")
    }
}
