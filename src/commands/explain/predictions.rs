//! Predicts the build result for the requested rows, with the build's resolver, rules and hooks.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;

use super::facts::StationFacts;
use crate::builder::resolver::CandidateResolver;
use crate::builder::stations::{BlockedItem, StationResolver};
use crate::domain::checkpoint::StoredItemState;
use crate::domain::ids::{DiffId, StationId};
use crate::domain::item::{BlockReason, Item, ResolvedCandidate, StationAssignment, StationMatch};
use crate::domain::month::Month;
use crate::domain::script::ScriptError;
use crate::domain::station_month_index::StationMonthIndex;
use crate::storage::context::AppContext;
use crate::storage::ledger::CandidateReader;
use crate::storage::{KeySet, locks};

pub enum Prediction {
    /// The REVISE work set already covers the row's station and month.
    Covered {
        station: Option<StationId>,
        month: Month,
    },
    Item(Item),
    Failure(String),
}

/// Returns one prediction per unlocked candidate without an item. If a script is configured, rows
/// with an item are included, because an item does not record a hook's result.
pub async fn predict_items(
    services: &AppContext,
    facts: &StationFacts,
) -> Result<BTreeMap<DiffId, Prediction>> {
    let AppContext { db, platform, .. } = services;
    let mut entries = facts.list_rows();
    if facts.config.script.is_none() {
        entries.retain(|entry| !entry.item.is_some_and(|item| facts.is_visible(item)));
    }
    let ids: KeySet = entries.iter().filter_map(|entry| entry.row).map(|row| row.id).collect();
    let selection = facts.round.added.restrict_to_month(facts.config.target_month);
    let candidates = CandidateReader::new(platform, &selection).read_by_ids(&ids);
    let (mut candidates, locked) =
        db.run(candidates.and(locks::find_locked_rows(platform, &ids))).await?;
    candidates
        .retain(|row| ids.contains(row.id) && locked.iter().all(|(locked, _)| *locked != row.id));

    let mut blocked_items = Vec::new();
    if facts.config.has_scripted_blocks() {
        blocked_items
            .extend(facts.items.values().filter_map(|item| BlockedItem::from_stored(&item.stored)));
    }
    let resolutions =
        StationResolver::new(services, &facts.round).check_resolution(&blocked_items).await?;

    let mut resolver = CandidateResolver::new(services, &facts.round, &facts.config);
    let mut predictions = BTreeMap::new();
    for candidate in resolver.resolve_candidates(candidates).await? {
        let row_id = candidate.row.id;
        let stored = facts.items.get(&row_id);
        let stored = stored.filter(|item| facts.is_visible(item)).map(|item| &item.stored);
        let assignment = match stored {
            Some(item) if item.order_bill.is_some() => continue,
            Some(item) => Ok(Some(restore_assignment(&candidate, item.station))),
            None => {
                // Each candidate is checked against the stored items only, not against other
                // candidates.
                let mut station_months = StationMonthIndex::default();
                for item in facts.items.values().filter(|item| item.stored.diff_id != row_id) {
                    station_months.add_stored_item(&item.stored, StoredItemState::Confirmed);
                }
                for (item, is_resolved) in blocked_items.iter().zip_eq(&resolutions) {
                    station_months.set_resolved(item.station, item.month, *is_resolved);
                }
                station_months.assign_station(
                    &candidate.row,
                    candidate.station_match,
                    facts.round.revision.is_some(),
                )
            }
        };
        let prediction = match assignment {
            Err(failure) => Prediction::Failure(failure.message),
            Ok(None) => Prediction::Covered {
                station: candidate.station_match.station().or(candidate.row.station),
                month: candidate.row.month,
            },
            Ok(Some(assignment)) => {
                match resolver.create_items(vec![(candidate, assignment)]).await {
                    Ok(mut items) => Prediction::Item(items.remove(0)),
                    Err(error) => Prediction::Failure(error.downcast::<ScriptError>()?.to_string()),
                }
            }
        };
        predictions.insert(row_id, prediction);
    }
    Ok(predictions)
}

/// Reconstructs the station assignment that gave `candidate` its stored `station`.
fn restore_assignment(candidate: &ResolvedCandidate, station: StationId) -> StationAssignment {
    let block = match candidate.station_match {
        StationMatch::One(linked) if linked == station => None,
        StationMatch::One(_) => Some(BlockReason::StationMonthConflict),
        StationMatch::Missing => Some(BlockReason::StationMappingMissing),
        StationMatch::Ambiguous => Some(BlockReason::StationMappingAmbiguous),
    };
    StationAssignment { station, block }
}
