//! Sorts the items that a session already has, before a worker adds to them.

use anyhow::Result;

use super::planner::PlannerState;
use super::stations::{BlockedItem, StationResolver};
use crate::domain::checkpoint::{
    Checkpoint, Position, ProgressEstimate, StoredItem, StoredItemState,
};
use crate::domain::config::RoundConfig;
use crate::domain::ids::ItemId;
use crate::domain::round::Round;
use crate::domain::session::Session;
use crate::storage::accounts::{self, AccountRows};
use crate::storage::context::AppContext;
use crate::storage::items;

pub struct RecoveredRound {
    pub config: RoundConfig,
    pub items: ClassifiedItems,
    pub accounts: AccountRows,
}

pub struct ClassifiedItems {
    pub planner_state: PlannerState,
    /// To delete before anything is written.
    pub unconfirmed_items: Vec<ItemId>,
    /// To delete when the round is published.
    pub removed_items: Vec<ItemId>,
    /// The items of earlier rounds that stay, without those that are marked as deleted.
    pub kept_count: i64,
}

/// Resumes at the stored checkpoint only if this round stored it under the current configuration,
/// and the items behind its cursor are all there. Otherwise the round starts again.
pub async fn recover_round(
    services: &AppContext,
    round: &Round,
    session: &Session,
) -> Result<RecoveredRound> {
    let AppContext { db, platform, .. } = services;
    let read_first_page = || items::read_first_page(platform, session);
    let stored = read_first_page().and(accounts::read_rows(platform, session.id));
    let (config, (mut first_page, accounts)) =
        tokio::try_join!(services.load_round_config(round), db.run(stored))?;

    let checkpoint = Checkpoint::from_session(session);
    if checkpoint.is_signed_by(round, &config.hash) {
        let mut items =
            sort_items(services, round, session, &config, checkpoint.position, first_page).await?;
        let resumed = &mut items.planner_state.checkpoint;
        if resumed.inserted_count == checkpoint.inserted_count {
            resumed.processed_count = checkpoint.processed_count;
            resumed.estimate = ProgressEstimate { last_row: None, ..checkpoint.estimate };
            return Ok(RecoveredRound { config, items, accounts });
        }
        first_page = db.run(read_first_page()).await?;
    }
    let position = Position::from_round_start(round.revision.is_some());
    let items = sort_items(services, round, session, &config, position, first_page).await?;
    Ok(RecoveredRound { config, items, accounts })
}

async fn sort_items(
    services: &AppContext,
    round: &Round,
    session: &Session,
    config: &RoundConfig,
    position: Position,
    first_page: Vec<StoredItem>,
) -> Result<ClassifiedItems> {
    let mut sorted = ClassifiedItems {
        planner_state: PlannerState::from_empty_work_set(round, config),
        unconfirmed_items: Vec::new(),
        removed_items: Vec::new(),
        kept_count: 0,
    };
    sorted.planner_state.checkpoint.position = position;
    let has_scripted_blocks = round.revision.is_some() && config.has_scripted_blocks();
    let mut blocked_items = Vec::new();
    items::for_each_item(
        &mut services.db.clone(),
        &services.platform,
        session,
        first_page,
        |item| {
            let standing = position.classify_item(&item, round);
            match standing {
                StoredItemState::Unconfirmed => return sorted.unconfirmed_items.push(item.id),
                StoredItemState::Removed => sorted.removed_items.push(item.id),
                StoredItemState::Kept => sorted.kept_count += i64::from(!item.is_deleted),
                StoredItemState::Confirmed => {
                    sorted.planner_state.checkpoint.inserted_count += 1;
                    sorted
                        .planner_state
                        .flagged_items
                        .extend(item.is_flagged_unavailable.then_some(item.id));
                }
            }
            if let Some(share) = item.contribution.filter(|_| standing != StoredItemState::Removed)
            {
                sorted.planner_state.totals.add(share);
            }
            sorted.planner_state.station_months.add_stored_item(&item, standing);
            if has_scripted_blocks {
                blocked_items.extend(BlockedItem::from_stored(&item));
            }
        },
    )
    .await?;
    // REVISE leaves a row out only if the item on its station and month is resolved, which a
    // script's block reason does not show.
    let resolutions =
        StationResolver::new(services, round).check_resolution(&blocked_items).await?;
    for (item, is_resolved) in blocked_items.iter().zip(resolutions) {
        sorted.planner_state.station_months.set_resolved(item.station, item.month, is_resolved);
    }
    Ok(sorted)
}
