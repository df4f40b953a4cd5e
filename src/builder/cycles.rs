//! Reads the facts that cycles depend on, and caches one result per distinct input.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::resolver::MAX_CACHED;
use crate::domain::config::RoundConfig;
use crate::domain::cycle::{CycleSnapshot, CycleSubject, FactSelection, SubjectFacts};
use crate::domain::item::{Candidate, ResolvedCandidate, StationAssignment, StationMatch};
use crate::domain::round::Round;
use crate::domain::script::{Hook, ScriptRecord};
use crate::storage::context::AppContext;
use crate::storage::master_data::RequestContext;

/// Above this size the cache is cleared before the next batch. It is reached only if a script reads
/// a column that differs for nearly every station.
const MAX_CACHED_BYTES: usize = 24 * 1024 * 1024;

/// An index into `Entries::facts`. Index 0 has no rows.
type FactsIndex = u32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct InputKey {
    linked_facts: FactsIndex,
    item_facts: FactsIndex,
    is_station_resolved: bool,
}

/// Few subjects differ in the columns that are read, so they share facts and snapshots.
#[derive(Default)]
struct Entries {
    subjects: FxHashMap<CycleSubject, FactsIndex>,
    facts: Vec<Arc<SubjectFacts>>,
    fact_indexes: FxHashMap<Arc<SubjectFacts>, FactsIndex>,
    results: FxHashMap<InputKey, Arc<CycleSnapshot>>,
    distinct_results: FxHashSet<Arc<CycleSnapshot>>,
    byte_count: usize,
}

impl Entries {
    fn new() -> Self {
        let mut entries = Self::default();
        entries.intern_facts(&SubjectFacts::default());
        entries
    }

    fn intern_facts(&mut self, facts: &SubjectFacts) -> FactsIndex {
        if let Some(index) = self.fact_indexes.get(facts) {
            return *index;
        }
        let rows = facts.station.iter().chain(&facts.small_account);
        self.byte_count +=
            2 * size_of::<SubjectFacts>() + rows.map(ScriptRecord::get_byte_size).sum::<usize>();
        let index = self.facts.len() as FactsIndex;
        let shared = Arc::new(facts.clone());
        self.facts.push(shared.clone());
        self.fact_indexes.insert(shared, index);
        index
    }

    fn intern_result(&mut self, snapshot: CycleSnapshot) -> Arc<CycleSnapshot> {
        if let Some(shared) = self.distinct_results.get(&snapshot) {
            return shared.clone();
        }
        self.byte_count += 2 * size_of::<CycleSnapshot>() + snapshot.overrides.get_byte_size();
        let shared = Arc::new(snapshot);
        self.distinct_results.insert(shared.clone());
        shared
    }
}

pub(super) struct CycleCache<'a> {
    services: &'a AppContext,
    context: RequestContext,
    config: &'a RoundConfig,
    selection: FactSelection,
    has_hook: bool,
    entries: Entries,
}

fn get_linked_subject(row: &Candidate, found: StationMatch) -> CycleSubject {
    CycleSubject { station_id: found.station(), small_account_id: row.small_account }
}

fn get_item_subject(row: &Candidate, placement: StationAssignment) -> CycleSubject {
    CycleSubject { station_id: Some(placement.station), small_account_id: row.small_account }
}

impl<'a> CycleCache<'a> {
    pub fn new(services: &'a AppContext, round: &Round, config: &'a RoundConfig) -> Self {
        Self {
            services,
            context: round.into(),
            config,
            selection: config.select_facts(),
            has_hook: config.find_hook(Hook::ComputeCycle).is_some(),
            entries: Entries::new(),
        }
    }

    /// Begins a batch. Reads the facts of the linked stations, which the built-in cycles use.
    pub async fn load_linked_facts(&mut self, rows: &[(Candidate, StationMatch)]) -> Result<()> {
        if self.entries.subjects.len() > MAX_CACHED || self.entries.byte_count > MAX_CACHED_BYTES {
            self.entries = Entries::new();
        }
        self.load_facts(rows.iter().map(|(row, found)| get_linked_subject(row, *found))).await
    }

    /// `compute_cycle` gets the facts of the item's `station_id`, which is the ledger's if the item
    /// has a station block.
    pub async fn load_item_facts(
        &mut self,
        placed: &[(ResolvedCandidate, StationAssignment)],
    ) -> Result<()> {
        let mut subjects = Vec::new();
        for (candidate, placement) in placed {
            if self.has_hook && placement.block.is_some() {
                subjects.push(get_item_subject(&candidate.row, *placement));
            }
        }
        self.load_facts(subjects).await
    }

    fn load_facts(
        &mut self,
        subjects: impl IntoIterator<Item = CycleSubject>,
    ) -> impl Future<Output = Result<()>> + Send {
        let mut uncached = Vec::new();
        if !self.selection.is_empty() {
            let known = &self.entries.subjects;
            uncached.extend(subjects.into_iter().filter(|subject| !known.contains_key(subject)));
            uncached.sort_unstable();
            uncached.dedup();
        }
        async move {
            if uncached.is_empty() {
                return Ok(());
            }
            let master_data = &self.services.master_data;
            let found =
                master_data.get_cycle_facts(self.context, &uncached, &self.selection).await?;
            for subject in uncached {
                let index = self.entries.intern_facts(found.get(&subject)?);
                self.entries.subjects.insert(subject, index);
            }
            Ok(())
        }
    }

    pub fn get_cycle(
        &mut self,
        candidate: &ResolvedCandidate,
        placement: StationAssignment,
    ) -> Result<Arc<CycleSnapshot>> {
        let get_index = |subject| self.entries.subjects.get(&subject).copied().unwrap_or(0);
        let linked_facts = get_index(get_linked_subject(&candidate.row, candidate.station_match));
        let is_station_resolved = placement.block.is_none();
        let item_facts = if self.has_hook && !is_station_resolved {
            get_index(get_item_subject(&candidate.row, placement))
        } else {
            linked_facts
        };
        let key = InputKey { linked_facts, item_facts, is_station_resolved };
        if let Some(snapshot) = self.entries.results.get(&key) {
            return Ok(snapshot.clone());
        }
        let facts = &self.entries.facts;
        let built_in_facts = self.config.extract_cycle_facts(&facts[linked_facts as usize])?;
        let snapshot = self.config.compute_cycle(
            built_in_facts,
            &facts[item_facts as usize],
            is_station_resolved,
        )?;
        let snapshot = self.entries.intern_result(snapshot);
        self.entries.results.insert(key, snapshot.clone());
        Ok(snapshot)
    }
}
