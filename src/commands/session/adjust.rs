//! Changes the company scope of a published session.

use std::fmt::Display;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::json;

use super::common::{
    RequestError, SessionChange, add_task, check_grants, check_profile, commit_request,
    lock_session_and_task, require_session, validate_scope,
};
use super::publication_state::is_adjusting;
use crate::builder::publisher;
use crate::db::{DbError, Query, QueryExecutor, Transaction, run_with_retries};
use crate::domain::digests::DigestKind::{ActiveScopeKey, AdjustmentCode, ScopeHash};
use crate::domain::identity::TaskData;
use crate::domain::ids::{CompanyId, OperatorId, SessionId, deserialize_integer};
use crate::domain::scope::CompanyScope;
use crate::domain::session::{DigestInputs, Session, SessionStatus};
use crate::domain::task::Task;
use crate::schema::MappedSchema;
use crate::storage::context::AppContext;
use crate::storage::sessions::{self, ActiveKey};
use crate::storage::{LockMode, attempts, tasks};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdjustScopeRequest {
    pub operator_id: OperatorId,
    pub project_company_id_list: Vec<CompanyId>,
    #[serde(deserialize_with = "deserialize_integer")]
    pub state_version: i64,
}

/// Publishes a removal of companies immediately, and creates a task if any company is added. A
/// request for the published scope abandons an unfinished adjustment.
pub async fn adjust_scope(
    services: &AppContext,
    id: SessionId,
    request: &AdjustScopeRequest,
) -> Result<SessionChange> {
    let companies = &request.project_company_id_list;
    let operator = request.operator_id;
    let session = run_with_retries(|| {
        services.db.run(require_session(&services.platform, id, LockMode::None))
    })
    .await?;
    if session.operator != operator {
        bail!(RequestError::Forbidden(format!("session {id} belongs to another operator")));
    }
    let published = session.parse_selection().map(|selection| selection.companies).ok();
    // The platform can publish an empty scope, and an adjustment must be able to return to it.
    let is_empty_scope_unchanged =
        companies.is_empty() && published.as_ref().is_some_and(CompanyScope::is_empty);
    let target =
        if is_empty_scope_unchanged { CompanyScope::default() } else { validate_scope(companies)? };
    if let Some(published) = published.filter(|published| *published != target) {
        let mut digests = vec![ScopeHash];
        if session.has_scope_key() {
            digests.push(ActiveScopeKey);
        }
        if !target.without(&published).is_empty() {
            digests.push(AdjustmentCode);
        }
        check_profile(services, &digests).await?;
    }
    check_grants(services, operator, session.partner, &target).await?;
    run_with_retries(|| apply_adjustment(services, id, &target, request.state_version)).await
}

fn build_conflict(id: SessionId, reason: impl Display) -> RequestError {
    RequestError::Conflict(format!("cannot adjust session {id}: {reason}"))
}

async fn apply_adjustment(
    services: &AppContext,
    id: SessionId,
    target: &CompanyScope,
    state_version: i64,
) -> Result<SessionChange> {
    let platform = &*services.platform;
    let mut transaction = services.db.begin_transaction().await?;
    let (session, task) = lock_session_and_task(&mut transaction, services, id).await?;
    ensure!(
        session.state_version == state_version,
        build_conflict(
            id,
            format!("it is at stateVersion {}, not {state_version}", session.state_version)
        )
    );
    let subject = session.build_digest_inputs().map_err(|error| build_conflict(id, error))?;
    let published = &subject.selection.companies;
    let adjusted = subject.with_companies(target.clone());
    if is_adjusting(&session, task.as_ref()) {
        ensure!(
            target == published,
            build_conflict(
                id,
                format!(
                    "it has an unfinished adjustment: wait, or abandon it by adjusting to {published}"
                )
            )
        );
        cancel_adjustment_task(&mut transaction, platform, &session, task).await?;
        transaction =
            publisher::abandon_adjustment(transaction, platform, &session, published).await?;
        return commit_request(transaction, platform, id, None).await;
    }
    ensure!(
        session.status == SessionStatus::Ready,
        build_conflict(id, format!("its status is {}, expected READY", session.status))
    );
    if target == published {
        return commit_request(transaction, platform, id, None).await;
    }
    let key = ActiveKey::Scope(platform.digests().compute_scope_key(&adjusted));
    if session.has_scope_key()
        && let Some(other) = transaction.run(sessions::find_active(platform, &key)).await?
    {
        bail!(build_conflict(
            id,
            format!("the active session {other} already has the scope [{target}]")
        ));
    }
    if target.without(published).is_empty() {
        return match publisher::publish_company_removal(transaction, platform, &session, target)
            .await
        {
            Err(error) if DbError::is_duplicate_key(&error) => {
                bail!(DbError::ConcurrentChange("the active session"))
            }
            removed => commit_request(removed?, platform, id, None).await,
        };
    }
    let code =
        add_adjustment_task(&mut transaction, services, &session, published, &adjusted).await?;
    commit_request(transaction, platform, id, Some(code)).await
}

/// Starts the round that changes the scope from `published` to that of `adjusted`, and returns its
/// task code.
async fn add_adjustment_task(
    transaction: &mut Transaction,
    services: &AppContext,
    session: &Session,
    published: &CompanyScope,
    adjusted: &DigestInputs,
) -> Result<String> {
    let platform = &*services.platform;
    let target = &adjusted.selection.companies;
    // With a non-canonical scope the worker would reject the round permanently, and the session
    // would be unusable until the adjustment is abandoned.
    CompanyScope::from_canonical_json(session.companies_json.as_deref()).map_err(|error| {
        build_conflict(session.id, format!("project_company_scope_json is invalid: {error}"))
    })?;
    transaction.run(sessions::start_adjustment(platform, session)).await?;
    let data = TaskData {
        project_scope_adjustment: Some(true),
        build_project_company_id_list: Some(json!(target.without(published))),
        target_project_company_id_list: Some(json!(target)),
        removed_project_company_id_list: Some(json!(published.without(target))),
        target_scope_hash: Some(platform.digests().compute_scope_hash(adjusted)),
        ..TaskData::for_first_build(session.id, session.state_version + 1)
    };
    add_task(transaction, services, &data).await
}

async fn cancel_adjustment_task(
    transaction: &mut Transaction,
    platform: &MappedSchema,
    session: &Session,
    task: Option<Task>,
) -> Result<()> {
    require_no_java_lease(transaction, platform, session, task.as_ref()).await?;
    if let Some(task) = task {
        let reason = "the adjustment was abandoned";
        let history =
            attempts::close_attempt(platform, task.id, Some(session), "CANCELLED", reason);
        transaction.run(tasks::cancel_task(platform, task.id, reason).then(history)).await?;
    }
    Ok(())
}

/// Fails while a Java worker holds the lease. The Java job does not fence its item writes, so it
/// would insert rows into the READY work set.
async fn require_no_java_lease(
    transaction: &mut Transaction,
    platform: &MappedSchema,
    session: &Session,
    task: Option<&Task>,
) -> Result<()> {
    if !session.lease.is_live {
        return Ok(());
    }
    let history = task
        .map_or(Query::from_value(Vec::new()), |task| attempts::list_for_task(platform, task.id));
    let history = transaction.run(history).await?;
    let holder = session.lease.worker.as_deref().unwrap_or_default();
    if !history.iter().any(|attempt| attempt.worker_id == holder && !attempt.is_by_java()) {
        bail!(RequestError::Conflict(format!(
            "the Java worker {holder:?} holds a live lease on session {}, and would continue to \
             insert items: abandon the adjustment after that build has failed or its lease has \
             expired",
            session.id
        )));
    }
    Ok(())
}
