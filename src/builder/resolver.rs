//! Adds to each candidate what master data and the lock table say about it, and creates its item.
//!
//! A station comes back every month, so each answer is kept: master data for the whole attempt, and
//! a station's locks for half a minute.

use std::hash::Hash;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::cycles::CycleCache;
use super::decisions::DecisionCache;
use super::stations::StationResolver;
use crate::db::DbError;
use crate::domain::config::RoundConfig;
use crate::domain::ids::StationId;
use crate::domain::item::{Candidate, Item, ResolvedCandidate, StationAssignment, StationMatch};
use crate::domain::round::Round;
use crate::storage::context::AppContext;
use crate::storage::ledger::CandidateReader;
use crate::storage::locks::{self, LiveLock};

/// A cache that outgrows this starts again, which costs only time.
pub(super) const MAX_CACHED: usize = 400_000;
/// How long a station's locks stay cached, so that a long build sees recent locks too. A lock that
/// is taken after the read is caught at submit, like one taken just after the build.
const MAX_LOCK_AGE: Duration = Duration::from_secs(30);

pub struct CandidateResolver<'a> {
    services: &'a AppContext,
    round: &'a Round,
    config: &'a RoundConfig,
    ledger: CandidateReader<'a>,
    stations: StationResolver<'a>,
    cycles: CycleCache<'a>,
    decisions: Option<DecisionCache<'a>>,
    locks: StationLocks,
}

/// A candidate with its platform station.
type Placed = (Candidate, StationMatch);

impl<'a> CandidateResolver<'a> {
    pub fn new(services: &'a AppContext, round: &'a Round, config: &'a RoundConfig) -> Self {
        Self {
            services,
            round,
            config,
            ledger: CandidateReader::new(
                &services.platform,
                &round.added.restrict_to_month(config.target_month),
            ),
            stations: StationResolver::new(services, round),
            cycles: CycleCache::new(services, round, config),
            decisions: DecisionCache::new(&services.platform, round, config),
            locks: StationLocks { known: FxHashMap::default(), since: Instant::now() },
        }
    }

    /// In the order of `rows`. Where locks name no ledger row, those of a locked station and month
    /// are left out: such a lock may be the row's own.
    pub async fn resolve_candidates(
        &mut self,
        rows: Vec<Candidate>,
    ) -> Result<Vec<ResolvedCandidate>> {
        let stations = self.stations.find_stations(&rows, Candidate::list_locators).await?;
        let mut rows = rows.into_iter().zip_eq(stations).collect_vec();
        let services = self.services;
        let (_, has_read_locks) = tokio::try_join!(
            self.cycles.load_linked_facts(&rows),
            self.locks.load(services, &rows)
        )?;
        let locks_name_rows = locks::has_diff_id_column(&services.platform);
        if has_read_locks && !locks_name_rows {
            rows = self.read_again(rows).await?;
        }
        let mut resolved = Vec::with_capacity(rows.len());
        for (row, found) in rows {
            let station_is_locked = self.locks.is_locked_by_another(&row, found)?;
            if locks_name_rows || !station_is_locked {
                resolved.push(ResolvedCandidate {
                    row,
                    station_match: found,
                    is_station_locked: station_is_locked,
                });
            }
        }
        Ok(resolved)
    }

    /// Applies the built-in rules and the item hooks to candidates from the latest [`Self::resolve_candidates`].
    pub async fn create_items(
        &mut self,
        placed: Vec<(ResolvedCandidate, StationAssignment)>,
    ) -> Result<Vec<Item>> {
        self.cycles.load_item_facts(&placed).await?;
        let mut items = Vec::with_capacity(placed.len());
        for (candidate, placement) in placed {
            let row_id = candidate.row.id;
            let item = self.create_item(candidate, placement);
            items.push(item.with_context(|| format!("ledger row {row_id}"))?);
            if self.config.script.is_some() {
                // A slow script must not delay the heartbeat or a kill.
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(items)
    }

    fn create_item(
        &mut self,
        candidate: ResolvedCandidate,
        placement: StationAssignment,
    ) -> Result<Item> {
        let cycle = self.cycles.get_cycle(&candidate, placement)?;
        let is_in_order_scope = is_in_order_scope(self.round, &candidate.row);
        let partner_only = self.config.is_partner_only_enabled;
        let mut item = Item::new(candidate, placement, cycle, partner_only, is_in_order_scope);
        if let Some(decisions) = &mut self.decisions {
            item.apply_decision(decisions.get_decision(&item, is_in_order_scope)?);
        }
        Ok(item)
    }

    /// Paying a row changes its status and releases its lock, so a row that was read before its
    /// lock could look free when it has just been paid. Read after the lock, it cannot.
    async fn read_again(&self, rows: Vec<Placed>) -> Result<Vec<Placed>> {
        let ids = rows.iter().map(|(row, _)| row.id).collect();
        let mut fresh = Vec::with_capacity(rows.len());
        for now in self.services.db.run(self.ledger.read_by_ids(&ids)).await? {
            if let Ok(place) = rows.binary_search_by_key(&now.id, |(row, _)| row.id) {
                let (before, found) = &rows[place];
                let locators =
                    |row: &Candidate| (row.partner_account, row.partner_bill, row.small_account);
                ensure!(
                    locators(before) == locators(&now),
                    DbError::ConcurrentChange("a ledger row's accounts")
                );
                fresh.push((now, *found));
            }
        }
        Ok(fresh)
    }
}

/// Whether the revised order covers the row's company. `None` in a NEW session.
pub(super) fn is_in_order_scope(round: &Round, row: &Candidate) -> Option<bool> {
    round.revision.as_ref().map(|revision| revision.order_scope.contains(row.company))
}

struct StationLocks {
    known: FxHashMap<StationId, Vec<LiveLock>>,
    since: Instant,
}

impl StationLocks {
    /// Whether it had to read any.
    async fn load(&mut self, services: &AppContext, rows: &[Placed]) -> Result<bool> {
        if self.since.elapsed() > MAX_LOCK_AGE {
            self.known.clear();
            self.since = Instant::now();
        }
        let stations = find_uncached_keys(
            &mut self.known,
            rows.iter().filter_map(|(_, found)| found.station()),
        );
        let select =
            locks::find_station_locks(&services.platform, &stations.iter().copied().collect());
        let found = services.db.run(select).await?;
        self.known.extend(stations.iter().map(|station| (*station, Vec::new())));
        for (station, lock) in found {
            let locks = self.known.entry(station).or_default();
            locks.reserve_exact(1);
            locks.push(lock);
        }
        Ok(!stations.is_empty())
    }

    /// A lock that the row itself has gained since it was read does not count.
    fn is_locked_by_another(&self, row: &Candidate, found: StationMatch) -> Result<bool> {
        let Some(station) = found.station() else { return Ok(false) };
        self.known[&station].iter().try_fold(false, |is_locked, lock| match &lock.month {
            Ok(month) => Ok(is_locked || (*month == row.month && lock.diff_id != Some(row.id))),
            Err(why) => Err(anyhow!(
                "a lock on station {station}, which ledger row {} belongs to, has {why}",
                row.id
            )),
        })
    }
}

/// The keys that `cache` lacks, each once.
pub(super) fn find_uncached_keys<K: Ord + Hash, V>(
    cache: &mut FxHashMap<K, V>,
    keys: impl Iterator<Item = K>,
) -> Vec<K> {
    if cache.len() > MAX_CACHED {
        cache.clear();
    }
    keys.filter(|key| !cache.contains_key(key)).sorted_unstable().dedup().collect()
}
