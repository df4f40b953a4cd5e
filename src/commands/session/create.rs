//! Creates a session, or resumes the active session that has the same scope key or revise key.

use anyhow::{Result, bail};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::common::{
    RequestError, SessionChange, add_task, check_grants, check_profile, commit_request,
    lock_session_and_task, validate_scope,
};
use crate::db::{DbError, QueryExecutor, Transaction, run_with_retries};

use crate::domain::digests::DigestKind::{ActiveReviseKey, ActiveScopeKey, ScopeHash, TaskCode};
use crate::domain::identity::TaskData;
use crate::domain::ids::{CompanyId, OperatorId, OrderId, PartnerId, SessionId};
use crate::domain::month::Month;
use crate::domain::scope::LedgerSelection;
use crate::domain::session::{DigestInputs, Order};
use crate::storage::context::AppContext;
use crate::storage::sessions::{self, ActiveKey};
use crate::storage::{orders, tasks};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CreateSessionRequest {
    pub operator_id: OperatorId,
    pub partner_org_id: PartnerId,
    pub project_company_id_list: Vec<CompanyId>,
    #[serde(deserialize_with = "deserialize_month_text")]
    pub start_month: String,
    #[serde(deserialize_with = "deserialize_month_text")]
    pub end_month: String,
    pub revise_payment_order_id: Option<OrderId>,
}

/// Accepts a string, or an integer such as 202607. A float is rejected, because 2026.10 and 2026.1
/// are the same number.
fn deserialize_month_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) => Ok(text),
        Value::Number(number) if number.is_u64() => Ok(number.to_string()),
        _ => Err(de::Error::custom(r#"expected a month such as "2026-07""#)),
    }
}

#[derive(Debug, Serialize)]
pub struct CreateSessionResult {
    /// `false` if an active session was resumed.
    pub created: bool,
    #[serde(flatten)]
    pub session: SessionChange,
}

pub async fn create_session(
    services: &AppContext,
    request: &CreateSessionRequest,
) -> Result<CreateSessionResult> {
    let operator = request.operator_id;
    let order = request.revise_payment_order_id;
    let subject = DigestInputs { operator, selection: request.parse_selection()?, order };
    check_profile(
        services,
        &[TaskCode, ScopeHash, order.map_or(ActiveScopeKey, |_| ActiveReviseKey)],
    )
    .await?;
    check_grants(services, operator, subject.selection.partner, &subject.selection.companies)
        .await?;
    run_with_retries(|| create_or_resume_session(services, &subject)).await
}

impl CreateSessionRequest {
    fn parse_selection(&self) -> Result<LedgerSelection, RequestError> {
        let parse_month = |label: &str, text: &str| {
            text.parse::<Month>()
                .map_err(|error| RequestError::Invalid(format!("invalid {label} month: {error}")))
        };
        let start = parse_month("start", &self.start_month)?;
        let end = parse_month("end", &self.end_month)?;
        if start > end {
            return Err(RequestError::Invalid(format!(
                "the month range is reversed: {start} is after {end}"
            )));
        }
        let companies = validate_scope(&self.project_company_id_list)?;
        Ok(LedgerSelection { partner: self.partner_org_id, start, end, companies })
    }
}

async fn create_or_resume_session(
    services: &AppContext,
    subject: &DigestInputs,
) -> Result<CreateSessionResult> {
    let platform = &*services.platform;
    let mut transaction = services.db.begin_transaction().await?;
    let (order, key) = match subject.order {
        Some(id) => {
            let order = transaction.run(orders::find_order(platform, id)).await?;
            let order = require_rejected_order(id, order, subject.selection.partner)?;
            (Some(order), ActiveKey::Revise(platform.digests().compute_revise_key(subject)))
        }
        None => (None, ActiveKey::Scope(platform.digests().compute_scope_key(subject))),
    };
    if let Some(active) = transaction.run(sessions::find_active(platform, &key)).await? {
        let code = resume_active_session(&mut transaction, services, active, &key, subject).await?;
        return Ok(CreateSessionResult {
            created: false,
            session: commit_request(transaction, platform, active, code).await?,
        });
    }
    let id = match transaction
        .run(sessions::insert_session(platform, subject, &key, order.as_ref()))
        .await
    {
        // Either a concurrent identical request inserted first, and the retry resumes its session,
        // or the generated id is a duplicate, and the retry generates a new one.
        Err(error) if DbError::is_duplicate_key(&error) => {
            bail!(DbError::ConcurrentChange("the active session"))
        }
        id => id?,
    };
    let code = add_task(&mut transaction, services, &TaskData::for_first_build(id, 0)).await?;
    Ok(CreateSessionResult {
        created: true,
        session: commit_request(transaction, platform, id, Some(code)).await?,
    })
}

/// Returns `order`, the result of looking up `id`, if it is a rejected order of `partner`.
pub fn require_rejected_order(
    id: OrderId,
    order: Option<Order>,
    partner: PartnerId,
) -> Result<Order> {
    match order.filter(|order| order.partner == partner) {
        Some(order) if order.is_rejected => Ok(order),
        Some(Order { status, .. }) => bail!(RequestError::Conflict(format!(
            "payment order {id} is {status}, not REJECTED, so it cannot be revised (order_status \
             under [codes] in the profile defines that status)"
        ))),
        None => bail!(RequestError::NotFound(format!("payment order {id} of partner {partner}"))),
    }
}

/// Extends the expiry of the active session `id`, and returns the code of its latest task.
async fn resume_active_session(
    transaction: &mut Transaction,
    services: &AppContext,
    id: SessionId,
    key: &ActiveKey,
    subject: &DigestInputs,
) -> Result<Option<String>> {
    let platform = &*services.platform;
    let (session, task) = lock_session_and_task(transaction, services, id).await?;
    if !key.is_held_by(&session) {
        bail!(DbError::ConcurrentChange("the active session"));
    }
    if session.operator != subject.operator {
        bail!(RequestError::Conflict(format!(
            "session {id} of another operator is already active for the same scope or payment \
             order"
        )));
    }
    if session.parse_selection().as_ref() != Ok(&subject.selection) {
        bail!(RequestError::Conflict(format!(
            "session {id} is already active for this request, but with another scope: adjust or \
             cancel it"
        )));
    }
    transaction.run(sessions::extend_expiry(platform, &session)).await?;
    match task {
        Some(task) if session.status.is_unbuilt() => {
            transaction.run(tasks::reschedule_task(platform, &task)).await?;
            Ok(Some(task.code))
        }
        // The task is missing. Only a first build's task can be recreated from the session row.
        None if session.status.is_unbuilt() && !session.has_published_round() => {
            add_task(transaction, services, &TaskData::for_first_build(id, session.state_version))
                .await
                .map(Some)
        }
        task => Ok(task.map(|task| task.code)),
    }
}
