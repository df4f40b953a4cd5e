//! A set of project companies, and the selection that it is part of.

use std::fmt;

use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ids::{CompanyId, PartnerId};
use super::month::Month;

/// The payment statuses that make a ledger row a candidate.
pub const PAYMENT_STATUSES: [i64; 3] = [20, 60, 70];

/// A set of company ids, in ascending order and without duplicates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CompanyScope(Vec<CompanyId>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScopeError {
    #[error("expected a JSON list of integers")]
    NotIntegerList,
    #[error("expected a list of positive ids, ascending and without duplicates")]
    NotCanonical,
}

impl CompanyScope {
    /// Parses a stored list in any order. A missing list is empty, and selects no rows.
    pub fn from_json(json: Option<&str>) -> Result<Self, ScopeError> {
        parse_ids(json).map(Self::from_iter)
    }

    /// Parses a list that an adjustment requires in canonical form, and so does not normalize it.
    pub fn from_canonical_json(json: Option<&str>) -> Result<Self, ScopeError> {
        let ids = parse_ids(json)?;
        if ids.is_sorted_by(|left, right| left < right) && ids.iter().all(|id| id.0 > 0) {
            return Ok(Self(ids));
        }
        Err(ScopeError::NotCanonical)
    }

    pub fn ids(&self) -> &[CompanyId] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, company: CompanyId) -> bool {
        self.0.binary_search(&company).is_ok()
    }

    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        Self(self.0.iter().copied().filter(|company| !other.contains(*company)).collect())
    }

    pub fn to_json(&self) -> String {
        format!("[{self}]")
    }
}

/// Accepts JSON strings too, which is how a platform with text ids stores them.
fn parse_ids(json: Option<&str>) -> Result<Vec<CompanyId>, ScopeError> {
    parse_json_or_default(json).map_err(|_| ScopeError::NotIntegerList)
}

/// SQL NULL, blank text and JSON `null` all parse to the default value.
pub(super) fn parse_json_or_default<T: DeserializeOwned + Default>(
    json: Option<&str>,
) -> serde_json::Result<T> {
    let json = json.filter(|json| !json.trim().is_empty()).unwrap_or("null");
    serde_json::from_str(json).map(Option::unwrap_or_default)
}

impl FromIterator<CompanyId> for CompanyScope {
    fn from_iter<I: IntoIterator<Item = CompanyId>>(companies: I) -> Self {
        Self(companies.into_iter().sorted_unstable().dedup().collect())
    }
}

/// Formats the ids as a comma-separated list.
impl fmt::Display for CompanyScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().join(","))
    }
}

/// The partner, month range and companies that select ledger rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerSelection {
    pub partner: PartnerId,
    pub start: Month,
    pub end: Month,
    pub companies: CompanyScope,
}

impl LedgerSelection {
    #[must_use]
    pub fn with_companies(&self, companies: CompanyScope) -> Self {
        Self { companies, ..*self }
    }

    /// Intersects the month range with `target_month`, the only month that the partner's rule
    /// allows.
    #[must_use]
    pub fn restrict_to_month(&self, target_month: Option<Month>) -> Self {
        let (start, end) = target_month
            .map_or((self.start, self.end), |month| (self.start.max(month), self.end.min(month)));
        Self { start, end, ..self.clone() }
    }
}
