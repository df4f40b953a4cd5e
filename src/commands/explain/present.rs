//! Explains an item's stored status or block reason. The evidence comes from the values stored in
//! the item, and from the current station links and locks, which an item does not store.

use itertools::Itertools;

use super::explanation::ExplainedRow;
use super::facts::StationFacts;
use super::formatting;
use super::formatting::format_nullable;
use super::predictions::Prediction;
use crate::domain::cycle::{Cycle, CycleFactors, NotCalculableReason};
use crate::domain::item::{
    BlockReason, Item, PASSING_RENT_CHECKS, QualificationFailure, QualificationInputs,
};
use crate::domain::script::Hook;
use crate::domain::totals::ItemStatus;
use crate::storage::items::records::{ItemRecord, StoredCycle};
use crate::storage::ledger::LedgerRow;

/// `prediction` is the hooks' current result for the item's ledger row, if that is still a
/// candidate.
pub fn explain_stored_item(
    facts: &StationFacts,
    item: &ItemRecord,
    row: Option<&LedgerRow>,
    prediction: Option<&Prediction>,
) -> ExplainedRow {
    let (predicted, failure) = match prediction {
        Some(Prediction::Item(predicted)) => (Some(predicted), None),
        Some(Prediction::Failure(reason)) => (None, Some(reason)),
        _ => (None, None),
    };
    let is_included = item.stored.contribution.is_some_and(|share| share.is_included);
    let sentences = [
        Some(
            describe_scripted_block(facts, item, predicted)
                .unwrap_or_else(|| describe_status(facts, item)),
        ),
        (!is_included).then(|| "It is shown, but not included in the revision.".into()),
        describe_scripted_cycle(facts, item, predicted).or_else(|| describe_cycle(facts, item)),
        failure.map(|reason| format!("With the current data, it would fail a build: {reason}.")),
        describe_changes_since_build(facts, item, row),
    ];
    ExplainedRow {
        diff_id: item.stored.diff_id,
        month: item.stored.month.into(),
        project_company_id: Some(item.stored.company),
        station_id: Some(item.stored.station),
        partner_station_id: item.partner_station.clone(),
        amount: item.qualification.amount,
        in_work_set: true,
        reason: item.block_reason.clone().unwrap_or_else(|| item.status.clone()),
        evidence: sentences.into_iter().flatten().join(" "),
    }
}

/// Returns `None` if the built-in rules explain the stored block reason.
fn describe_scripted_block(
    facts: &StationFacts,
    item: &ItemRecord,
    predicted: Option<&Item>,
) -> Option<String> {
    let is_scriptable = facts.config.has_scripted_blocks() && item.stored.order_bill.is_none();
    let hook = facts.describe_hook(Hook::DecideItem).filter(|_| is_scriptable)?;
    let Some(predicted) = predicted else {
        let reason = item.block_reason.as_ref()?;
        return Some(format!(
            "Block reasons are decided by {hook}. The hook cannot be re-evaluated to explain \
             {reason}, because the ledger row no longer produces an item."
        ));
    };
    if !predicted.is_block_scripted() {
        return None;
    }
    let built_in = match formatting::format_list(predicted.built_in_blocks.iter().map(<&str>::from))
    {
        empty if empty.is_empty() => "no built-in block reason applies".into(),
        reasons => format!("the built-in rules give {reasons}"),
    };
    Some(if predicted.is_blocked() {
        format!(
            "It is blocked as {} by {hook}; {built_in}.",
            formatting::get_outcome_name(predicted)
        )
    } else {
        format!(
            "It is left unblocked by {hook}; {built_in}. {}",
            describe_qualification(item.qualification)
        )
    })
}

/// Returns `None` if the built-in rules computed the cycle.
fn describe_scripted_cycle(
    facts: &StationFacts,
    item: &ItemRecord,
    predicted: Option<&Item>,
) -> Option<String> {
    let hook =
        facts.describe_hook(Hook::ComputeCycle).filter(|_| item.stored.order_bill.is_none())?;
    if predicted.is_some_and(|predicted| !predicted.cycle.overrides.has_columns()) {
        return None;
    }
    let result = match (&item.cycle.not_calculable_reason, &item.cycle.cutoff) {
        (Some(reason), _) => format!(": not calculable ({reason}), which blocks nothing"),
        (None, Some(cutoff)) => format!(": payable through {cutoff}"),
        (None, None) => String::new(),
    };
    let verb = if predicted.is_some() { "was" } else { "may have been" };
    Some(format!(
        "Its cycle is {}, and {verb} decided by {hook}{result}.",
        format_nullable(item.cycle.configured.as_ref())
    ))
}

fn describe_status(facts: &StationFacts, item: &ItemRecord) -> String {
    if let (Some(bill), Some(revision)) = (item.stored.order_bill, &facts.round.revision) {
        return format!(
            "It is retained from bill {bill} of payment order {}, as version {} published it in \
             round {}; the ledger does not affect it.",
            revision.order, revision.data_version, revision.submit_round
        );
    }
    let computed_status =
        ItemStatus::from_split(item.qualification.compute_split(), false).to_string();
    match (item.stored.block, &item.block_reason) {
        (Some(block), _) => describe_block(facts, item, block),
        (None, Some(_)) => {
            "This algorithm never assigns that block reason, so another job set it.".into()
        }
        (None, None) if item.status == computed_status => {
            describe_qualification(item.qualification)
        }
        (None, None) => format!(
            "A build would have made it {computed_status}, so it was adjusted afterwards. {}",
            describe_qualification(item.qualification)
        ),
    }
}

fn describe_qualification(inputs: QualificationInputs) -> String {
    let difference = format_nullable(inputs.rent_difference);
    let check = format_nullable(inputs.rent_check);
    let amount = format_nullable(inputs.amount);
    let describe_failure = |failure| match failure {
        QualificationFailure::RentDiffers => {
            format!("farmer_rent_different is {difference} instead of 0")
        }
        QualificationFailure::RentCheck => {
            let passing = PASSING_RENT_CHECKS.iter().join(" or ");
            format!("pre_rent_check_result is {check} instead of {passing}")
        }
        QualificationFailure::NoAmount => {
            format!("current_payment_amount is {amount} instead of above 0")
        }
    };
    match inputs.list_failures().map(describe_failure).collect_vec() {
        empty if empty.is_empty() => format!(
            "It qualifies: farmer_rent_different is {difference}, pre_rent_check_result is {check} \
             and current_payment_amount is {amount}."
        ),
        failures => format!("It does not qualify: {}.", formatting::format_list(failures)),
    }
}

fn describe_block(facts: &StationFacts, item: &ItemRecord, block: BlockReason) -> String {
    let station = item.stored.station;
    let month = item.stored.month;
    let linked = facts.find_first_linked(item.list_locators());
    let current_links = match linked {
        Some((locator, [only])) => {
            format!("{} to station {only}", formatting::format_locator(locator))
        }
        Some((locator, stations)) => {
            format!(
                "{} to the stations {}",
                formatting::format_locator(locator),
                formatting::format_list(stations)
            )
        }
        None => {
            let locators = facts.locator_order.sort_locators(item.list_locators());
            format!(
                "no platform station to {}",
                locators.into_iter().map(formatting::format_locator).join(" or ")
            )
        }
    };
    let describe_change = |state_at_build: &str| {
        format!(
            "When it was built, {state_at_build}. Master data has changed since, and now links \
             {current_links}."
        )
    };
    match (block, linked.map_or(&[][..], |(_, stations)| stations)) {
        (BlockReason::StationMappingMissing, [])
        | (BlockReason::StationMappingAmbiguous, [_, _, ..]) => {
            format!(
                "Master data links {current_links}, so the item keeps the ledger's station_id \
                 {station}."
            )
        }
        (BlockReason::StationMappingMissing, _) => {
            describe_change("it was linked to no platform station")
        }
        (BlockReason::StationMappingAmbiguous, _) => {
            describe_change("it was linked to several platform stations")
        }
        (BlockReason::StationMonthConflict, stations) => {
            let owner = stations
                .iter()
                .find_map(|linked| formatting::format_station_month_item(facts, *linked, month));
            match owner.filter(|owner| owner.stored.diff_id != item.stored.diff_id) {
                Some(owner) => format!(
                    "Master data links {current_links}, whose month {month} {} had already \
                     taken, so this item keeps the ledger's station_id {station}.",
                    formatting::format_item(owner)
                ),
                None => format!(
                    "When it was built, another item had its platform station and month. No item \
                     has them now; master data links {current_links}."
                ),
            }
        }
        (BlockReason::StationLocked, _) => {
            let locks = formatting::find_live_locks(facts, station, month);
            let locks =
                locks.filter(|lock| lock.diff_id != Some(item.stored.diff_id)).collect_vec();
            let rows = locks.iter().map(|lock| {
                lock.diff_id.map_or("no ledger row".into(), |row| format!("ledger row {row}"))
            });
            if locks.is_empty() {
                format!(
                    "When it was built, another ledger row held a lock on station {station} and \
                     month {month}. That lock is no longer live."
                )
            } else {
                format!(
                    "Station {station} and month {month} are held by {} through {}, so paying this \
                     row would pay them twice.",
                    formatting::format_locks(locks.iter().copied()),
                    formatting::format_list(rows.unique())
                )
            }
        }
        (BlockReason::PartnerAccountMissing, _) => {
            "Its ledger row had no partner_account_id.".into()
        }
        (BlockReason::SmallMappingMissing, _) if item.has_small_bill => {
            "Its ledger row had a small_bill_id but no small_account_id.".into()
        }
        (BlockReason::SmallMappingMissing, _) => {
            "Its ledger row had no small_bill_id, and PARTNER_ONLY_PAYMENT_ENABLED was off.".into()
        }
    }
}

/// Returns `None` if the platform's items store no cycle.
fn describe_cycle(facts: &StationFacts, item: &ItemRecord) -> Option<String> {
    let StoredCycle {
        configured,
        resolved,
        config_version,
        factor_json,
        cutoff,
        not_calculable_reason: not_calculable,
    } = &item.cycle;
    let Some(configured) = configured else {
        let has_no_config =
            not_calculable.as_deref() == Some(NotCalculableReason::NoCycleConfig.into());
        return has_no_config.then(|| {
            "The partner had no payment cycle (NO_CYCLE_CONFIG), which blocks nothing.".into()
        });
    };
    let mut sentence = format!("Its cycle is {configured}");
    sentence
        .extend(config_version.iter().map(|version| format!(" (configuration version {version})")));
    if let Some(resolved) = resolved.as_ref().filter(|resolved| *resolved != configured) {
        sentence += &format!(", resolved to {resolved}");
    }
    // A retained bill may have the factors of a script or of the Java job, under other names.
    let factor_json = factor_json.as_deref().filter(|json| json.contains("filingMode"));
    if let Some(Ok(factors)) = factor_json.map(serde_json::from_str::<CycleFactors>) {
        let [filing, rent, change] =
            [factors.filing_mode, factors.rent_pay_method, factors.pay_method_change_type]
                .map(format_nullable);
        sentence += &format!(
            " for filing mode {filing}, rent pay method {rent} and pay method change type {change}"
        );
    }
    let uses_latest_bill =
        resolved.as_deref().unwrap_or(configured) == <&str>::from(Cycle::LatestGeneratedBill);
    sentence += &match (not_calculable, cutoff) {
        (Some(reason), _) => format!(": not calculable ({reason}), which blocks nothing."),
        (None, Some(cutoff)) if item.stored.order_bill.is_some() => {
            format!(": payable through {cutoff}.")
        }
        (None, Some(cutoff)) if uses_latest_bill => {
            format!(": payable through {cutoff}, the latest bill of its small account and station.")
        }
        (None, Some(cutoff)) => format!(
            ": payable through {cutoff}, the end of the last such period before the session's \
             month {}.",
            facts.round.base_month
        ),
        (None, None) => ".".into(),
    };
    Some(sentence)
}

/// Describes the ledger and lock changes since the build that could fail a submit. Returns `None`
/// for a retained item, which is independent of the ledger.
fn describe_changes_since_build(
    facts: &StationFacts,
    item: &ItemRecord,
    row: Option<&LedgerRow>,
) -> Option<String> {
    if item.stored.order_bill.is_some() {
        return None;
    }
    let Some(row) = row else { return Some("Its ledger row has been deleted since.".into()) };
    let versions = item.ledger_version.as_ref().zip(row.version.as_ref());
    let version_change = versions.filter(|(built_version, current_version)| built_version != current_version).map(|(built_version, current_version)| {
        format!(
            "its ledger row has changed from version {built_version} to {current_version}, with \
             payment status {} and amount {}",
            format_nullable(row.payment_status.as_ref()),
            format_nullable(row.amount)
        )
    });
    let locks = formatting::format_live_row_locks(facts, row.id);
    let locked = (!locks.is_empty()).then(|| format!("its ledger row has been locked by {locks}"));
    let changes = version_change.into_iter().chain(locked).collect_vec();
    (!changes.is_empty()).then(|| format!("Since the build, {}.", changes.join(", and ")))
}
