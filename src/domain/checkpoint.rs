//! A round's stored progress, and the classification of stored items when a build resumes.

use serde::Serialize;
use serde_json::json;

use super::digests::HashAlgorithm;
use super::ids::{CompanyId, DiffId, ItemId, OrderBillId, StationId};
use super::item::BlockReason;
use super::month::Month;
use super::round::Round;
use super::session::Session;
use super::stored_enum::StoredEnum;
use super::totals::TotalsContribution;

/// The build phase that the cursor belongs to. The variants are in execution order.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Phase {
    ReviseRetainedSeed,
    ReviseUnavailableDetect,
    ReviseNewCandidate,
    NewCandidate,
}

impl Phase {
    pub fn reads_ledger(self) -> bool {
        self >= Self::ReviseNewCandidate
    }

    pub fn describe_cursor(self) -> &'static str {
        match self {
            Self::ReviseRetainedSeed => "the last order bill that was retained",
            Self::ReviseUnavailableDetect => "unused: this phase only clears old flags",
            Self::ReviseNewCandidate | Self::NewCandidate => {
                "the last ledger row that was processed"
            }
        }
    }
}

/// A build position. `phase` determines which table's id `cursor` contains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub phase: Phase,
    pub cursor: i64,
}

impl Position {
    /// Returns the stored position, or the start if the stored phase is invalid for the session's
    /// mode.
    pub fn from_session(session: &Session) -> Self {
        match session.phase {
            Some(StoredEnum::Known(phase))
                if (phase == Phase::NewCandidate) != session.is_revise() =>
            {
                Self { phase, cursor: session.cursor }
            }
            _ => Self::from_round_start(session.is_revise()),
        }
    }

    pub fn from_round_start(is_revise: bool) -> Self {
        Self {
            phase: if is_revise { Phase::ReviseRetainedSeed } else { Phase::NewCandidate },
            cursor: 0,
        }
    }

    pub fn classify_item(self, item: &StoredItem, round: &Round) -> StoredItemState {
        let is_in_target = round.target.contains(item.company);
        if round.published.contains(item.company) {
            return if is_in_target { StoredItemState::Kept } else { StoredItemState::Removed };
        }
        let is_processed = match item.order_bill {
            Some(bill) => self.phase != Phase::ReviseRetainedSeed || bill.0 <= self.cursor,
            None => self.phase.reads_ledger() && item.diff_id.0 <= self.cursor,
        };
        let is_confirmed = is_processed && !item.is_deleted && is_in_target;
        if is_confirmed { StoredItemState::Confirmed } else { StoredItemState::Unconfirmed }
    }
}

/// An item that is already in the database.
#[derive(Debug)]
pub struct StoredItem {
    pub id: ItemId,
    pub order_bill: Option<OrderBillId>,
    pub diff_id: DiffId,
    pub company: CompanyId,
    pub station: StationId,
    pub month: Month,
    pub block: Option<BlockReason>,
    pub is_flagged_unavailable: bool,
    /// Whether the profile's `where` predicate excludes the row.
    pub is_deleted: bool,
    /// `None` if the platform has marked the item as deleted or removed, which hides it.
    pub contribution: Option<TotalsContribution>,
}

/// The state of a stored item relative to the current round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredItemState {
    /// An earlier round published the item, and this round does not modify it.
    Kept,
    /// An earlier round published the item, and this round deletes it at publication.
    Removed,
    /// This round wrote the item, and its source id is at most the cursor.
    Confirmed,
    /// The item is after the cursor, where the Java job leaves rows without snapshots, or belongs
    /// to an unpublished round. It is deleted before the first batch is written.
    Unconfirmed,
}

/// A round's progress. Each batch stores a checkpoint with its items, provided that the session
/// still contains the previous checkpoint. That condition detects lost commits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub position: Position,
    /// The number of source rows processed in all phases.
    pub processed_count: i64,
    pub inserted_count: i64,
    /// While planning, the hash of the round's configuration. As stored, the result of
    /// [`Checkpoint::with_signature`]; `None` after a failure that requires a rebuild.
    pub config_hash: Option<String>,
    pub estimate: ProgressEstimate,
}

/// An estimate of the remaining work, used only to display progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProgressEstimate {
    /// The number of remaining source rows, including those that are not candidates.
    pub remaining_count: i64,
    pub last_row: Option<DiffId>,
}

impl Checkpoint {
    pub fn from_session(session: &Session) -> Self {
        Self {
            position: Position::from_session(session),
            processed_count: session.processed_count,
            inserted_count: session.inserted_count,
            config_hash: session.config_hash.clone(),
            estimate: ProgressEstimate {
                remaining_count: session.total_count - session.processed_count,
                last_row: None,
            },
        }
    }

    /// Returns the checkpoint to store. Its hash covers `round`, `config_hash` and the position and
    /// counts, so a phase or cursor that another program stored never matches.
    #[must_use]
    pub fn with_signature(self, round: &Round, config_hash: &str) -> Self {
        let revision = round.revision.as_ref().map(|revision| {
            json!([
                revision.order,
                revision.data_version,
                revision.submit_round,
                revision.order_scope
            ])
        });
        let selection = &round.added;
        let inputs = json!([
            config_hash,
            [round.base_month, selection.start, selection.end],
            [&selection.companies, &round.target],
            revision,
            self.position.phase,
            [self.position.cursor, self.processed_count, self.inserted_count],
        ]);
        Self {
            config_hash: Some(HashAlgorithm::Md5.compute_hex_digest(&inputs.to_string())),
            ..self
        }
    }

    /// Whether `round` stored this checkpoint under `config_hash`, so that a worker may resume here.
    pub fn is_signed_by(&self, round: &Round, config_hash: &str) -> bool {
        *self == self.clone().with_signature(round, config_hash)
    }

    pub fn estimate_total_count(&self) -> i64 {
        self.processed_count + self.estimate.remaining_count.max(0)
    }
}
