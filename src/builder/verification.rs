//! Verifies, in the publishing transaction, that a work set is complete and its order unchanged.

use anyhow::{Context, Result, ensure};

use crate::db::Query;
use crate::domain::round::{Revision, Round};
use crate::schema::MappedSchema;
use crate::storage::items::{self, ItemInventory};
use crate::storage::orders;

/// The stored items are not those of a fresh build, so the round must be built again.
#[derive(Debug, thiserror::Error)]
pub enum StaleWorkSet {
    #[error("the session has {stored} items, but the round accounts for {expected}")]
    ItemCount { stored: i64, expected: i64 },
    #[error("the {retained} retained items are no longer the order's {bills} bills in scope")]
    RetainedBills { retained: i64, bills: i64 },
    #[error("the partner's configuration changed during the build")]
    Configuration,
}

/// The inner error is the verdict, which the caller reports once the fences have held.
pub(super) fn verify_work_set<'a>(
    platform: &'a MappedSchema,
    round: &'a Round,
    expected_item_count: i64,
) -> Query<'a, Result<ItemInventory>> {
    let revision = match &round.revision {
        Some(revision) => verify_revision(platform, round, revision),
        None => Query::from_value(Ok(())),
    };
    revision.and(items::count_items(platform, round.session)).map(move |(revision, inventory)| {
        revision?;
        let stored = inventory.item_count;
        ensure!(
            stored == expected_item_count,
            StaleWorkSet::ItemCount { stored, expected: expected_item_count }
        );
        Ok(inventory)
    })
}

fn verify_revision<'a>(
    platform: &'a MappedSchema,
    round: &Round,
    revision: &'a Revision,
) -> Query<'a, Result<()>> {
    let companies = &round.added.companies;
    let bills = orders::checksum_bills(platform, revision, companies);
    let retained = items::checksum_retained_bills(
        platform,
        round.session,
        round.is_adjustment.then_some(companies),
    );
    orders::find_order(platform, revision.order).and(bills.and(retained)).map(
        |(order, (bills, retained))| {
            let order = order
                .with_context(|| format!("payment order {} does not exist", revision.order))?;
            revision.require_current(&order)?;
            ensure!(
                bills == retained,
                StaleWorkSet::RetainedBills {
                    retained: retained.bill_count,
                    bills: bills.bill_count
                }
            );
            Ok(())
        },
    )
}
