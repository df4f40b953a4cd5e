//! Chooses the sessions to compare when the caller names none.
//!
//! It first covers each partner, each mode, and for each partner the base months that distinguish
//! the month rules and cycles. A session that yields no evidence is replaced by the next best.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::comparison::Comparison;
use super::evidence::{CALENDAR_CYCLES, is_cycle_distinguished};
use super::verdict::Verdict;
use crate::db::run_with_retries;
use crate::domain::ids::{PartnerId, SessionId};
use crate::domain::month::Month;
use crate::domain::session::SessionStatus;
use crate::storage::context::AppContext;
use crate::storage::session_history::{self, SessionSummary};

const MAX_LISTED_SESSIONS: u32 = 10_000;
/// Once everything is covered, further sessions are compared up to this count.
const MIN_CHOSEN_SESSIONS: usize = 20;
const MAX_CHOSEN_SESSIONS: usize = 100;
/// After this many sessions without evidence, a partner's older ones are unlikely to have any.
const MAX_FAILURES_PER_PARTNER: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Feature {
    Partner(PartnerId),
    Mode {
        is_revise: bool,
    },
    Adjusted,
    /// A base month at which the period of this many months differs from the other periods.
    Period(PartnerId, u32),
}

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// Its sources are the least likely to have changed.
    Open,
    Abandoned,
    Submitted,
    /// Built by this executor, unbuilt, or of another algorithm.
    NoEvidence,
}

struct Candidate {
    id: SessionId,
    partner: Option<PartnerId>,
    priority: Priority,
    features: Vec<Feature>,
}

impl Candidate {
    fn new(summary: &SessionSummary, is_built_by_us: bool) -> Self {
        let priority = match &summary.status {
            _ if is_built_by_us || !summary.has_our_algorithm => Priority::NoEvidence,
            SessionStatus::Ready | SessionStatus::Adjusting => Priority::Open,
            SessionStatus::Submitting | SessionStatus::Completed => Priority::Submitted,
            status if status.is_abandoned() => Priority::Abandoned,
            _ => Priority::NoEvidence,
        };
        let mut features = Vec::new();
        if let Some(partner) = summary.partner
            && let Some(base_month) = summary.created_at.and_then(Month::from_datetime)
            && priority != Priority::NoEvidence
        {
            features.push(Feature::Partner(partner));
            features.push(Feature::Mode { is_revise: summary.is_revise });
            if summary.is_adjusted {
                features.push(Feature::Adjusted);
            }
            for (cycle, period) in CALENDAR_CYCLES {
                if is_cycle_distinguished(
                    &cycle,
                    base_month.get_previous_period_end(period),
                    base_month,
                ) {
                    features.push(Feature::Period(partner, period as u32));
                }
            }
        }
        Self { id: summary.id, partner: summary.partner, priority, features }
    }
}

pub struct SessionChooser {
    remaining: Vec<Candidate>,
    chosen: Vec<Candidate>,
    covered: BTreeSet<Feature>,
    failure_counts: BTreeMap<Option<PartnerId>, usize>,
}

impl SessionChooser {
    pub async fn load(AppContext { db, platform, .. }: &AppContext) -> Result<Self> {
        let read = || {
            let summaries = session_history::list_summaries(platform, MAX_LISTED_SESSIONS);
            db.run(
                summaries.and(session_history::list_built_by_us(platform, 2 * MAX_LISTED_SESSIONS)),
            )
        };
        let (summaries, built_by_us) = run_with_retries(read).await?;
        Ok(Self {
            remaining: (summaries.iter())
                .map(|summary| Candidate::new(summary, built_by_us.contains(&summary.id)))
                .collect(),
            chosen: Vec::new(),
            covered: BTreeSet::new(),
            failure_counts: BTreeMap::new(),
        })
    }

    pub fn choose_next(&mut self) -> Option<SessionId> {
        if self.chosen.len() >= MAX_CHOSEN_SESSIONS {
            return None;
        }
        let ranked = self.remaining.iter().enumerate().map(|(index, candidate)| {
            let gain = self.count_new_features(candidate);
            (gain == 0, candidate.priority, Reverse(gain), Reverse(candidate.id), index)
        });
        let (covers_nothing, .., index) = ranked.min()?;
        if covers_nothing && self.chosen.len() >= MIN_CHOSEN_SESSIONS {
            return None;
        }
        Some(self.chosen.push_mut(self.remaining.swap_remove(index)).id)
    }

    /// Takes the result of the session that [`Self::choose_next`] returned last.
    pub fn record_result(&mut self, comparison: &Comparison) {
        let Some(candidate) = self.chosen.last() else { return };
        if comparison.verdict == Verdict::Different || comparison.has_equal_java_candidate() {
            self.covered.extend(&candidate.features);
        } else {
            *self.failure_counts.entry(candidate.partner).or_default() += 1;
        }
    }

    fn count_new_features(&self, candidate: &Candidate) -> usize {
        if self.failure_counts.get(&candidate.partner) >= Some(&MAX_FAILURES_PER_PARTNER) {
            return 0;
        }
        candidate.features.iter().filter(|feature| !self.covered.contains(feature)).count()
    }
}
