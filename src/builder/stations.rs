//! Finds the platform station that master data links to a row's partner account or partner bill.

use anyhow::Result;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::resolver::find_uncached_keys;
use crate::domain::checkpoint::StoredItem;
use crate::domain::ids::{DiffId, SessionId, StationId};
use crate::domain::item::{Locator, LocatorOrder, LocatorType, StationMatch};
use crate::domain::month::Month;
use crate::domain::round::Round;
use crate::domain::totals::ItemStatus;
use crate::storage::context::AppContext;
use crate::storage::items;
use crate::storage::master_data::RequestContext;

const STORED_ITEMS_PER_LOOKUP: usize = 8192;

pub struct StationResolver<'a> {
    services: &'a AppContext,
    session: SessionId,
    context: RequestContext,
    /// An account recurs every month. A bill does not, so its links are dropped after each batch.
    account_links: FxHashMap<Locator, StationMatch>,
    has_checked_locator_types: bool,
}

/// A stored candidate item whose block reason a script may have replaced.
#[derive(Clone, Copy)]
pub struct BlockedItem {
    diff: DiffId,
    pub station: StationId,
    pub month: Month,
}

impl BlockedItem {
    /// `None` for a retained or unblocked item: a script cannot remove a station block.
    pub fn from_stored(item: &StoredItem) -> Option<Self> {
        let status = item.contribution.map(|share| share.status);
        let is_unblocked = item.block.is_none()
            && matches!(status, Some(ItemStatus::Payable | ItemStatus::Unqualified));
        let blocked = Self { diff: item.diff_id, station: item.station, month: item.month };
        (item.order_bill.is_none() && !is_unblocked).then_some(blocked)
    }
}

impl<'a> StationResolver<'a> {
    pub fn new(services: &'a AppContext, round: &Round) -> Self {
        Self {
            services,
            session: round.session,
            context: round.into(),
            account_links: FxHashMap::default(),
            has_checked_locator_types: false,
        }
    }

    /// One result for each of `rows`, from the first of its locators that has any link.
    pub async fn find_stations<Row: Sync, Locators: Iterator<Item = Locator>>(
        &mut self,
        rows: &[Row],
        list_locators: fn(&Row) -> Locators,
    ) -> Result<Vec<StationMatch>> {
        let master_data = &self.services.master_data;
        let mut stations = vec![StationMatch::Missing; rows.len()];
        let mut bill_links = FxHashMap::default();
        for locator_type in &self.services.platform.profile().rules.station_locators.0 {
            let unlinked = stations.iter().positions(|found| *found == StationMatch::Missing);
            let unlinked = unlinked.collect_vec();
            let get_locator = |index: &usize| {
                LocatorOrder::find_locator(*locator_type, list_locators(&rows[*index]))
            };
            let cache = match locator_type {
                LocatorType::Account => &mut self.account_links,
                LocatorType::Bill => &mut bill_links,
            };
            let uncached = find_uncached_keys(cache, unlinked.iter().filter_map(get_locator));
            let links = master_data.get_station_links(self.context, &uncached).await?;
            for locator in uncached {
                cache.insert(locator, StationMatch::from_stations(links.get(&locator)?));
            }
            for index in unlinked {
                stations[index] =
                    get_locator(&index).map_or(StationMatch::Missing, |locator| cache[&locator]);
            }
            // This check cannot use a key, so it runs at most once per attempt.
            if !self.has_checked_locator_types && stations.contains(&StationMatch::Missing) {
                master_data.check_locator_types(self.context).await?;
                self.has_checked_locator_types = true;
            }
        }
        Ok(stations)
    }

    /// Whether each of `items` is on the platform station that master data links it to.
    pub async fn check_resolution(&mut self, items: &[BlockedItem]) -> Result<Vec<bool>> {
        let AppContext { db, platform, .. } = self.services;
        let mut results = Vec::with_capacity(items.len());
        for chunk in items.chunks(STORED_ITEMS_PER_LOOKUP) {
            let ids = chunk.iter().map(|item| item.diff).collect();
            let mut by_row = db.run(items::read_locators(platform, self.session, &ids)).await?;
            let locators = chunk.iter().map(|item| by_row.remove(&item.diff).unwrap_or_default());
            let locators = locators.collect_vec();
            let stations =
                self.find_stations(&locators, |pair| (*pair).into_iter().flatten()).await?;
            let pairs = chunk.iter().zip_eq(stations);
            results.extend(pairs.map(|(item, found)| found.station() == Some(item.station)));
        }
        Ok(results)
    }
}
