//! A selection session, and the payment order that a REVISE session revises.

use std::collections::BTreeMap;

use chrono::NaiveDateTime;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::checkpoint::Phase;
use super::ids::{OperatorId, OrderId, PartnerId, SessionId, TaskId};
use super::month::{Month, MonthError};
use super::packed_values::PackedValues;
use super::scope::{CompanyScope, LedgerSelection, ScopeError, parse_json_or_default};
use super::stored_enum::StoredEnum;

/// The lifetime of a session after its latest request. Another job expires the session.
pub const LIFETIME_HOURS: u32 = 24;

#[derive(Clone, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum SessionStatus {
    Init,
    Building,
    BuildFailed,
    Ready,
    Adjusting,
    Submitting,
    Completed,
    Expired,
    Cancelled,
    #[strum(default)]
    Unknown(String),
}

impl SessionStatus {
    pub fn is_unbuilt(&self) -> bool {
        matches!(self, Self::Init | Self::Building | Self::BuildFailed)
    }

    /// Whether the session ended without being submitted, possibly during a build.
    pub fn is_abandoned(&self) -> bool {
        matches!(self, Self::Expired | Self::Cancelled)
    }
}

impl Serialize for SessionStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "UPPERCASE")]
pub enum SessionMode {
    New,
    Revise,
}

impl SessionMode {
    pub fn new(is_revise: bool) -> Self {
        if is_revise { Self::Revise } else { Self::New }
    }
}

/// An invalid value in a session's row.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SessionError {
    #[error("{0} {1}")]
    InvalidMonth(&'static str, MonthError),
    #[error("project_company_scope_json is invalid: {0}")]
    InvalidScope(ScopeError),
    #[error("the session has no create_time")]
    MissingCreateTime,
    #[error("base_info_json is not a JSON object")]
    InvalidBaseInfo,
}

/// A session's row. Columns that may be invalid keep their stored values, so that validation errors
/// can name them.
#[derive(Clone, Debug)]
pub struct Session {
    pub id: SessionId,
    pub mode: StoredEnum<SessionMode>,
    pub status: SessionStatus,
    pub operator: OperatorId,
    pub partner: PartnerId,
    /// `start_month` and `end_month`, or the error from parsing them.
    pub months: Result<(Month, Month), SessionError>,
    pub companies_json: Option<String>,
    pub payment_statuses_json: Option<String>,
    pub algorithm_version: Option<String>,
    pub scope_hash: Option<String>,
    pub scope_key: Option<String>,
    pub revise_key: Option<String>,
    /// The order that a REVISE session revises, and the version that it starts from.
    pub order: Option<OrderId>,
    pub order_version: Option<i64>,
    pub base_info_json: Option<String>,
    pub active_task: Option<TaskId>,
    pub state_version: i64,
    /// This version is positive once the session's scope or items have been adjusted.
    pub operation_version: i64,
    pub lease: StoredLease,
    pub config_hash: Option<String>,
    pub phase: Option<StoredEnum<Phase>>,
    pub cursor: i64,
    pub processed_count: i64,
    pub inserted_count: i64,
    pub total_count: i64,
    pub failure_reason: Option<String>,
    pub is_submit_blocked: bool,
    pub submit_block_reason: Option<String>,
    pub created_at: Option<NaiveDateTime>,
    /// The values that the profile copies from the session to its items, accounts and tasks.
    pub copied_values: PackedValues,
}

/// The latest lease on a session, which may have expired.
#[derive(Clone, Debug)]
pub struct StoredLease {
    pub worker: Option<String>,
    pub version: i64,
    pub expires_at: Option<NaiveDateTime>,
    pub renewed_at: Option<NaiveDateTime>,
    /// Whether the lease was unexpired, by the database's clock, when the row was read.
    pub is_live: bool,
}

/// The parsed `base_info_json`. Values are raw JSON, so that the platform's entries are preserved
/// exactly.
pub type BaseInfo = BTreeMap<String, Box<RawValue>>;

impl Session {
    pub fn is_revise(&self) -> bool {
        self.mode == StoredEnum::Known(SessionMode::Revise)
    }

    /// An active NEW session always has an `active_scope_key`. A REVISE session has one on some
    /// platforms.
    pub fn has_scope_key(&self) -> bool {
        !self.is_revise() || self.scope_key.is_some()
    }

    /// Whether the session's row indicates that a round was published. An account snapshot is no
    /// evidence, because a platform may store one when it creates the session.
    ///
    /// Publishing, accepting an adjustment and cancelling each increment `state_version`.
    pub fn has_published_round(&self) -> bool {
        if self.operation_version > 0 {
            true
        } else if self.status.is_unbuilt() {
            self.state_version >= 2
        } else if self.status.is_abandoned() {
            let was_started = self.lease.version > 0 || self.processed_count > 0;
            let was_finished =
                was_started && self.phase.is_none() && self.processed_count >= self.total_count;
            self.state_version >= 3 || (self.state_version >= 1 && was_finished)
        } else {
            true
        }
    }

    /// Returns the published selection or, during a first build, the selection being built.
    pub fn parse_selection(&self) -> Result<LedgerSelection, SessionError> {
        let (start, end) = self.months.clone()?;
        let companies = CompanyScope::from_json(self.companies_json.as_deref())
            .map_err(SessionError::InvalidScope)?;
        Ok(LedgerSelection { partner: self.partner, start, end, companies })
    }

    /// Formats `start_month` and `end_month` for display, or returns `?` for both if one is
    /// invalid.
    pub fn format_months(&self) -> (String, String) {
        self.months
            .clone()
            .map_or(("?".into(), "?".into()), |(start, end)| (start.into(), end.into()))
    }

    pub fn build_digest_inputs(&self) -> Result<DigestInputs, SessionError> {
        let order = self.order.filter(|_| self.is_revise());
        Ok(DigestInputs { operator: self.operator, selection: self.parse_selection()?, order })
    }

    /// Returns the month of `create_time`, which month rules and cycles are relative to.
    pub fn get_base_month(&self) -> Result<Month, SessionError> {
        self.created_at.and_then(Month::from_datetime).ok_or(SessionError::MissingCreateTime)
    }

    /// Returns the holder of a live lease, unless it is `worker`.
    pub fn find_other_lease_holder(&self, worker: &str) -> Option<&str> {
        let holder = self.lease.worker.as_deref().unwrap_or("unnamed");
        (self.lease.is_live && holder != worker).then_some(holder)
    }

    /// Returns the number of processed source rows, and the estimated total.
    pub fn get_progress(&self) -> (i64, i64) {
        (self.processed_count, self.total_count.max(self.processed_count).max(self.inserted_count))
    }

    pub fn parse_base_info(&self) -> Result<BaseInfo, SessionError> {
        parse_json_or_default(self.base_info_json.as_deref())
            .map_err(|_| SessionError::InvalidBaseInfo)
    }
}

/// All inputs of a session's scope hash and active keys.
#[derive(Clone, Debug)]
pub struct DigestInputs {
    pub operator: OperatorId,
    pub selection: LedgerSelection,
    /// The revised order, which only a REVISE session has.
    pub order: Option<OrderId>,
}

impl DigestInputs {
    pub fn get_mode(&self) -> SessionMode {
        SessionMode::new(self.order.is_some())
    }

    #[must_use]
    pub fn with_companies(&self, companies: CompanyScope) -> Self {
        Self { selection: self.selection.with_companies(companies), ..*self }
    }
}

/// A payment order.
#[derive(Clone, Debug)]
pub struct Order {
    pub id: OrderId,
    pub partner: PartnerId,
    pub companies_json: Option<String>,
    /// The status as the platform's raw code.
    pub status: String,
    pub is_rejected: bool,
    pub data_version: i64,
    pub submit_round: i64,
}

/// A reason why a published work set cannot be submitted.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum SubmitBlock {
    NoPayableItem,
    ProjectAccountMissing(CompanyScope),
}

impl SubmitBlock {
    /// Lists every reason that applies. The list is empty if the work set can be submitted.
    pub fn list_applicable(without_account: CompanyScope, has_payable: bool) -> Vec<Self> {
        let mut blocks = Vec::new();
        if !has_payable {
            blocks.push(Self::NoPayableItem);
        }
        if !without_account.is_empty() {
            blocks.push(Self::ProjectAccountMissing(without_account));
        }
        blocks
    }

    /// Joins `blocks` into one string. `encode_name` maps a logical name to the platform's code.
    pub fn describe(
        blocks: &[Self],
        encode_name: impl Fn(&'static str) -> String,
    ) -> Option<String> {
        let describe = |block: &Self| match block {
            Self::NoPayableItem => encode_name(block.into()),
            Self::ProjectAccountMissing(scope) => format!("{}: {scope}", encode_name(block.into())),
        };
        blocks.iter().map(describe).reduce(|first, second| format!("{first}; {second}"))
    }
}
