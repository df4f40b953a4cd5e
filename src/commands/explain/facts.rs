//! Loads the ledger rows to explain, with their items, station links and locks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use itertools::Itertools;

use crate::commands::session;
use crate::commands::session::{PublicationState, RequestError};
use crate::domain::config::RoundConfig;
use crate::domain::explain_target::ExplainTarget;
use crate::domain::ids::{DiffId, SessionId, StationId};
use crate::domain::item::{Locator, LocatorOrder, StationMatch};
use crate::domain::round::Round;
use crate::domain::script::Hook;
use crate::domain::session::Session;
use crate::storage::context::AppContext;
use crate::storage::items::records::{self, ItemRecord};
use crate::storage::ledger::{self, LedgerRow, StationIdentifiers};
use crate::storage::lock_records::{self, LockRecord};
use crate::storage::{KeySet, LockMode, orders};

pub struct StationFacts {
    pub session: Session,
    pub stage: PublicationState,
    /// A full build of the published companies, under the current configuration.
    pub round: Round,
    pub config: RoundConfig,
    pub built_month_rule: Option<String>,
    /// The locators that master data links to the requested station. `None` if no station was
    /// requested, or master data has no lookup by station.
    pub linked_to_station: Option<Vec<Locator>>,
    requested_ids: BTreeSet<DiffId>,
    rows: BTreeMap<DiffId, LedgerRow>,
    /// The items of `rows`, and all other items on any station that `rows` could be assigned to.
    pub items: BTreeMap<DiffId, ItemRecord>,
    /// The locks on `rows` and on those stations. A lock that matches both appears twice.
    pub locks: Vec<LockRecord>,
    links: BTreeMap<Locator, Vec<StationId>>,
    pub locator_order: LocatorOrder,
}

/// A ledger row and its item. `row` is `None` for a deleted row, or a retained item without one.
pub struct RowWithItem<'a> {
    pub row: Option<&'a LedgerRow>,
    pub item: Option<&'a ItemRecord>,
}

impl StationFacts {
    pub async fn load(
        services: &AppContext,
        id: SessionId,
        question: ExplainTarget,
    ) -> Result<Self> {
        let mut facts = Self::load_session(services, id).await?;
        match question {
            ExplainTarget::Row(row) => facts.read_rows(services, [row]).await?,
            ExplainTarget::Station(station) => facts.read_station(services, station).await?,
        }
        facts.read_conflicting_records(services).await?;
        Ok(facts)
    }

    async fn load_session(services: &AppContext, id: SessionId) -> Result<Self> {
        let AppContext { db, platform, .. } = services;
        let session = session::require_session(platform, id, LockMode::None);
        let (session, order) =
            db.run(session.and(orders::find_revised_order(platform, id))).await?;
        let order = order.filter(|_| session.is_revise()).transpose()?;
        let round = Round::from_whole_session(&session, order.as_ref()).map_err(|error| {
            RequestError::Conflict(format!("session {id} cannot be explained, because {error}"))
        })?;
        let mut connection = db.clone();
        let (stage, config, example) = tokio::try_join!(
            session::read_publication_state(&mut connection, services, &session),
            services.load_round_config(&round),
            db.run(records::find_any_candidate(platform, &session)),
        )?;
        Ok(Self {
            session,
            stage,
            round,
            config,
            built_month_rule: example.and_then(|item| item.month_rule),
            linked_to_station: None,
            requested_ids: BTreeSet::new(),
            rows: BTreeMap::new(),
            items: BTreeMap::new(),
            locks: Vec::new(),
            links: BTreeMap::new(),
            locator_order: platform.profile().rules.station_locators.clone(),
        })
    }

    /// Reads the rows of `station`. The ledger's `station_id` may be NULL or another system's id,
    /// so rows are also matched by the identifiers in the station's items and master-data links.
    async fn read_station(&mut self, services: &AppContext, station: StationId) -> Result<()> {
        let AppContext { db, platform, master_data, .. } = services;
        let partner = self.session.partner;
        let (items, linked) = tokio::try_join!(
            db.run(records::find_by_stations(
                platform,
                &self.session,
                &KeySet::from_iter([station])
            )),
            master_data.find_locators((&self.round).into(), station),
        )?;
        let accounts = items.iter().filter_map(|item| item.account).map(Locator::Account);
        let partner_stations = items.iter().filter_map(|item| item.partner_station.clone());
        let identifiers = StationIdentifiers {
            station,
            // A NOT NULL column represents a missing id as an empty string or 0.
            partner_stations: partner_stations
                .filter(|id| !matches!(&**id, "" | "0"))
                .unique()
                .collect(),
            locators: accounts.chain(linked.iter().flatten().copied()).unique().collect(),
        };
        let rows = ledger::find_station_rows(db, platform, partner, &identifiers).await?;
        self.linked_to_station = linked;
        self.read_rows(
            services,
            rows.into_iter().chain(items.iter().map(|item| item.stored.diff_id)),
        )
        .await?;

        // If `station` is a partner station id, the matching platform station may have items
        // without that id.
        let station_text = station.to_string();
        let matching_rows =
            self.rows.values().filter(|row| row.partner_station.as_ref() == Some(&station_text));
        let stations = matching_rows.filter_map(|row| self.find_platform_station(row)).collect();
        let items = db.run(records::find_by_stations(platform, &self.session, &stations)).await?;
        self.read_rows(services, items.iter().map(|item| item.stored.diff_id)).await
    }

    /// Adds `ids` to `requested_ids`, and reads those rows with their items and links.
    async fn read_rows(
        &mut self,
        services: &AppContext,
        ids: impl IntoIterator<Item = DiffId>,
    ) -> Result<()> {
        let AppContext { db, platform, master_data, .. } = services;
        let ids: KeySet = ids.into_iter().filter(|id| self.requested_ids.insert(*id)).collect();
        let rows = ledger::evaluate_candidate_conditions(
            platform,
            &ids,
            &self.round.added,
            self.config.target_month,
        );
        let (rows, items) =
            db.run(rows.and(records::find_by_ledger_rows(platform, &self.session, &ids))).await?;

        let partner = self.session.partner;
        let row_locators =
            rows.iter().filter(|row| row.partner == partner).flat_map(LedgerRow::list_locators);
        let locators = row_locators
            .chain(items.iter().flat_map(ItemRecord::list_locators))
            .unique()
            .collect_vec();
        let links = master_data.get_station_links((&self.round).into(), &locators).await?;
        for locator in locators {
            let stations = links.get(&locator)?.iter().copied().sorted().dedup();
            self.links.insert(locator, stations.collect());
        }
        self.rows.extend(rows.into_iter().map(|row| (row.id, row)));
        self.items.extend(items.into_iter().map(|item| (item.stored.diff_id, item)));
        Ok(())
    }

    /// Reads the items and the locks that the rows could collide with.
    async fn read_conflicting_records(&mut self, services: &AppContext) -> Result<()> {
        let AppContext { db, platform, .. } = services;
        let stations: KeySet = (self.links.values().flatten().copied())
            .chain(self.rows.values().filter_map(|row| row.station))
            .chain(self.items.values().map(|item| item.stored.station))
            .collect();
        let locks = lock_records::find_by_ledger_rows(
            platform,
            &self.requested_ids.iter().copied().collect(),
        )
        .and(lock_records::find_by_stations(platform, &stations));
        let items = records::find_by_stations(platform, &self.session, &stations);
        let ((row_locks, station_locks), items) = db.run(locks.and(items)).await?;
        self.locks = row_locks.into_iter().chain(station_locks).collect();
        self.items.extend(items.into_iter().map(|item| (item.stored.diff_id, item)));
        Ok(())
    }

    /// Lists each requested row that exists in the ledger or has a visible item.
    pub fn list_rows(&self) -> Vec<RowWithItem<'_>> {
        let entries = self
            .requested_ids
            .iter()
            .map(|id| RowWithItem { row: self.rows.get(id), item: self.items.get(id) });
        entries
            .filter(|entry| {
                entry.row.is_some() || entry.item.is_some_and(|item| self.is_visible(item))
            })
            .collect()
    }

    /// Formats `hook` as in "the script's decide_item (rules.rhai)". Returns `None` unless the
    /// script defines `hook`.
    pub fn describe_hook(&self, hook: Hook) -> Option<String> {
        let script = &self.config.find_hook(hook)?.script;
        Some(format!("the script's {hook} ({})", script.file_name))
    }

    /// Whether `item` is visible in the session's published work set.
    pub fn is_visible(&self, item: &ItemRecord) -> bool {
        item.stored.contribution.is_some() && self.round.target.contains(item.stored.company)
    }

    /// Returns the first of `locators`, in the profile's order, that is linked to any station, and
    /// its stations.
    pub fn find_first_linked(
        &self,
        locators: impl Iterator<Item = Locator>,
    ) -> Option<(Locator, &[StationId])> {
        self.locator_order.sort_locators(locators).into_iter().find_map(|locator| {
            let stations = self.links.get(&locator).filter(|stations| !stations.is_empty())?;
            Some((locator, stations.as_slice()))
        })
    }

    pub fn find_platform_station(&self, row: &LedgerRow) -> Option<StationId> {
        StationMatch::from_stations(self.find_first_linked(row.list_locators())?.1).station()
    }
}
