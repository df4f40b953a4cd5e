//! Validates a task against its session, and derives the round that it builds.
//!
//! A round is one task's work: the first build, or one scope adjustment. A first build is modelled
//! as an adjustment from an empty scope, so the builder has one code path for both.

use serde_json::Value;

use super::digests::Digests;
use super::identity::TaskData;
use super::ids::{Id, OrderId, SessionId, TaskId, deserialize_integer};
use super::month::Month;
use super::scope::{CompanyScope, LedgerSelection, PAYMENT_STATUSES, ScopeError};
use super::session::{Order, Session, SessionError, SessionMode, SessionStatus};
use super::stored_enum::StoredEnum;

pub const ALGORITHM_VERSION: &str = "v5";
const ADDED_LIST: &str = "buildProjectCompanyIdList";
const REMOVED_LIST: &str = "removedProjectCompanyIdList";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Round {
    pub session: SessionId,
    /// `None` if the round is only planned, and nothing will be written.
    pub task: Option<TaskId>,
    pub base_month: Month,
    /// The selection that this round writes items for, limited to the companies that it adds.
    pub added: LedgerSelection,
    /// The companies whose items are already published.
    pub published: CompanyScope,
    /// The companies that the session has once this round is published.
    pub target: CompanyScope,
    pub is_adjustment: bool,
    pub revision: Option<Revision>,
}

/// The published version of the order that a REVISE session starts from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    pub order: OrderId,
    pub data_version: i64,
    pub submit_round: i64,
    pub order_scope: CompanyScope,
}

/// The order has been published again since the session was created.
#[derive(Debug, thiserror::Error)]
#[error(
    "payment order {order} is at data_version {current}, but the session revises version \
     {expected}: cancel the session and create it again"
)]
pub struct SupersededOrder {
    order: OrderId,
    current: i64,
    expected: i64,
}

/// A failed validation of a round. It is permanent: a retry would fail in the same way.
#[derive(Debug, thiserror::Error)]
pub enum RoundError {
    #[error(transparent)]
    Session(#[from] SessionError),
    #[error(transparent)]
    SupersededOrder(#[from] SupersededOrder),
    #[error(
        "selection_algorithm_version is {0}; expected {ALGORITHM_VERSION}: cancel the session and \
         create it again"
    )]
    WrongAlgorithm(String),
    #[error("payment_status_scope_json is {0}; expected exactly [20,60,70]")]
    WrongPaymentStatuses(String),
    #[error("the session has the unknown mode {0:?}; expected NEW or REVISE")]
    UnknownMode(String),
    #[error("the REVISE session has no active_revise_key")]
    MissingReviseKey,
    #[error("the REVISE session has no positive {0}")]
    NotPositive(&'static str),
    #[error("payment order {0} does not exist")]
    MissingOrder(OrderId),
    #[error("payment order {0} belongs to another partner than the session")]
    PartnerMismatch(OrderId),
    #[error("project_company_scope_json of payment order {0} is invalid: {1}")]
    InvalidOrderScope(OrderId, ScopeError),
    #[error("the session's active_task_id is NULL; expected the id of the adjustment's task")]
    MissingActiveTask,
    #[error("{0} is missing from task_data")]
    MissingList(&'static str),
    #[error("{0} is invalid: {1}")]
    InvalidList(&'static str, ScopeError),
    #[error("{ADDED_LIST} and {REMOVED_LIST} overlap")]
    OverlappingLists,
    #[error("{key} is [{actual}], but the two scopes differ by [{expected}]")]
    ListMismatch { key: &'static str, actual: CompanyScope, expected: CompanyScope },
    #[error("targetScopeHash is not the digest of targetProjectCompanyIdList")]
    ScopeHashMismatch,
}

impl Revision {
    pub fn require_current(&self, order: &Order) -> Result<(), SupersededOrder> {
        if order.data_version == self.data_version {
            return Ok(());
        }
        Err(SupersededOrder {
            order: order.id,
            current: order.data_version,
            expected: self.data_version,
        })
    }
}

/// Whether the session's current state requires the build that a task describes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Eligibility {
    Build(Box<Round>),
    /// The session has a later status than building.
    PastBuilding(SessionStatus),
    /// The session's `active_task_id` is this other task.
    Superseded(TaskId),
    /// Validation failed permanently, for this reason.
    Reject(String),
}

pub fn check_eligibility(
    task: TaskId,
    data: &TaskData,
    session: &Session,
    order: Option<&Order>,
    digests: &Digests,
) -> Eligibility {
    match (&session.status, session.active_task) {
        (SessionStatus::Unknown(status), _) => {
            Eligibility::Reject(format!("the session has the unknown status {status:?}"))
        }
        (status, _) if !status.is_unbuilt() => Eligibility::PastBuilding(status.clone()),
        (_, Some(active)) if active != task => Eligibility::Superseded(active),
        _ => match validate_round(task, data, session, order, digests) {
            Ok(round) => Eligibility::Build(round.into()),
            Err(error) => Eligibility::Reject(error.to_string()),
        },
    }
}

fn validate_round(
    task: TaskId,
    data: &TaskData,
    session: &Session,
    order: Option<&Order>,
    digests: &Digests,
) -> Result<Round, RoundError> {
    let full_round = Round { task: Some(task), ..Round::from_whole_session(session, order)? };
    if session.is_revise() && session.revise_key.as_deref().is_none_or(|key| key.trim().is_empty())
    {
        return Err(RoundError::MissingReviseKey);
    }
    if let Some((revision, order)) = full_round.revision.as_ref().zip(order) {
        revision.require_current(order)?;
    }
    if !data.is_adjustment() {
        return Ok(full_round);
    }
    let published = full_round.target.clone();
    let target = validate_target_scope(data, session, digests)?;
    let added = full_round.added.with_companies(target.without(&published));
    Ok(Round { added, published, target, is_adjustment: true, ..full_round })
}

impl Round {
    /// Creates a round that builds all of the session's companies from an empty work set,
    /// regardless of the session's status.
    pub fn from_whole_session(
        session: &Session,
        order: Option<&Order>,
    ) -> Result<Self, RoundError> {
        check_algorithm(session)?;
        check_payment_statuses(session)?;
        let revision = validate_revision(session, order)?;
        let selection = session.parse_selection()?;
        Ok(Self {
            session: session.id,
            task: None,
            base_month: session.get_base_month()?,
            published: CompanyScope::default(),
            target: selection.companies.clone(),
            added: selection,
            is_adjustment: false,
            revision,
        })
    }
}

/// Whether `version` is later than [`ALGORITHM_VERSION`], such as `v6` or `v5.1`.
pub fn is_later_algorithm(version: &str) -> bool {
    let parse_numbers = |version: &str| -> Vec<u32> {
        let parts = version.split(|character: char| !character.is_ascii_digit());
        parts.filter_map(|part| part.parse().ok()).collect()
    };
    parse_numbers(version) > parse_numbers(ALGORITHM_VERSION)
}

pub fn check_algorithm(session: &Session) -> Result<(), RoundError> {
    match session.algorithm_version.as_deref() {
        Some(ALGORITHM_VERSION) => Ok(()),
        other => Err(RoundError::WrongAlgorithm(other.unwrap_or("NULL").into())),
    }
}

/// Requires the same integers in the same order: `20.0` and `"20"` do not equal `20`.
pub fn check_payment_statuses(session: &Session) -> Result<(), RoundError> {
    let stored = session.payment_statuses_json.as_deref().unwrap_or("NULL");
    match serde_json::from_str::<Vec<i64>>(stored) {
        Ok(statuses) if statuses == PAYMENT_STATUSES => Ok(()),
        _ => Err(RoundError::WrongPaymentStatuses(stored.into())),
    }
}

/// Checks the invariants of a REVISE session. A NEW session has no revision.
pub fn validate_revision(
    session: &Session,
    order: Option<&Order>,
) -> Result<Option<Revision>, RoundError> {
    match &session.mode {
        StoredEnum::Known(SessionMode::New) => return Ok(None),
        StoredEnum::Known(SessionMode::Revise) => {}
        StoredEnum::Unknown(mode) => return Err(RoundError::UnknownMode(mode.clone())),
    }
    let require_positive = |field, value: Option<i64>| {
        value.filter(|value| *value > 0).ok_or(RoundError::NotPositive(field))
    };
    let id = OrderId(require_positive("target_payment_order_id", session.order.map(Id::to_i64))?);
    let data_version = require_positive("source_data_version", session.order_version)?;
    let submit_round = require_positive(
        "base_info_json.sourceSubmitRound",
        session
            .parse_base_info()?
            .get("sourceSubmitRound")
            .and_then(|json| deserialize_integer(&**json).ok()),
    )?;
    let order = order.ok_or(RoundError::MissingOrder(id))?;
    if order.partner != session.partner {
        return Err(RoundError::PartnerMismatch(id));
    }
    let order_scope = CompanyScope::from_json(order.companies_json.as_deref())
        .map_err(|error| RoundError::InvalidOrderScope(id, error))?;
    Ok(Some(Revision { order: id, data_version, submit_round, order_scope }))
}

/// Returns the adjustment's target scope, if the added and removed companies in `data` are the
/// difference between that scope and the session's.
fn validate_target_scope(
    data: &TaskData,
    session: &Session,
    digests: &Digests,
) -> Result<CompanyScope, RoundError> {
    session.active_task.ok_or(RoundError::MissingActiveTask)?;
    let parse_list = |key, list: &Option<Value>| {
        let json = list.as_ref().ok_or(RoundError::MissingList(key))?.to_string();
        CompanyScope::from_canonical_json(Some(&json))
            .map_err(|error| RoundError::InvalidList(key, error))
    };
    let current = CompanyScope::from_canonical_json(session.companies_json.as_deref())
        .map_err(SessionError::InvalidScope)?;
    let target = parse_list("targetProjectCompanyIdList", &data.target_project_company_id_list)?;
    let added = parse_list(ADDED_LIST, &data.build_project_company_id_list)?;
    let removed = parse_list(REMOVED_LIST, &data.removed_project_company_id_list)?;
    if added.without(&removed) != added {
        return Err(RoundError::OverlappingLists);
    }
    for (key, actual, expected) in [
        (ADDED_LIST, added, target.without(&current)),
        (REMOVED_LIST, removed, current.without(&target)),
    ] {
        if actual != expected {
            return Err(RoundError::ListMismatch { key, actual, expected });
        }
    }
    let hash =
        digests.compute_scope_hash(&session.build_digest_inputs()?.with_companies(target.clone()));
    if data.target_scope_hash != Some(hash) {
        return Err(RoundError::ScopeHashMismatch);
    }
    session.parse_base_info()?;
    Ok(target)
}
