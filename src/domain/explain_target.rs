//! The station or ledger row that an `explain` request refers to.

use std::fmt;

use super::ids::{DiffId, StationId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExplainTarget {
    /// All ledger rows of a station, identified by the platform's or the partner's station id.
    Station(StationId),
    Row(DiffId),
}

#[derive(Debug, thiserror::Error)]
#[error("stationId and diffId are mutually exclusive")]
pub struct AmbiguousExplainTarget;

impl ExplainTarget {
    /// Returns `None` if neither id is set.
    pub fn from_ids(
        station_id: Option<StationId>,
        diff_id: Option<DiffId>,
    ) -> Result<Option<Self>, AmbiguousExplainTarget> {
        match (station_id, diff_id) {
            (Some(_), Some(_)) => Err(AmbiguousExplainTarget),
            _ => Ok(station_id.map(Self::Station).or(diff_id.map(Self::Row))),
        }
    }
}

impl fmt::Display for ExplainTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Station(id) => write!(f, "station {id}"),
            Self::Row(id) => write!(f, "ledger row {id}"),
        }
    }
}
