//! Steps shared by all requests: validation, locking, task insertion and commit.

use anyhow::{Result, anyhow, bail};
use serde::Serialize;

use crate::db::{DbError, Query, QueryExecutor, Transaction, run_with_retries};
use crate::domain::digests::DigestKind;
use crate::domain::identity::TaskData;
use crate::domain::ids::{CompanyId, OperatorId, PartnerId, SessionId};
use crate::domain::scope::CompanyScope;
use crate::domain::session::{Session, SessionStatus};
use crate::domain::task::Task;
use crate::schema::catalog::TableId::{Sessions, Tasks};
use crate::schema::{MappedSchema, Severity};
use crate::storage::context::AppContext;
use crate::storage::{LockMode, sessions, tasks};

/// The limit ensures that three company id lists fit in the `task_data` column.
const MAX_COMPANIES: usize = 1000;

/// The reason for rejecting a request. A rejected request writes nothing.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0} does not exist")]
    NotFound(String),
    /// A search had no match. The message lists the sources that were searched.
    #[error("{0}")]
    NoMatch(String),
    #[error("{0}")]
    Conflict(String),
}

/// The state of a session after a request.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionChange {
    pub session_id: SessionId,
    pub status: SessionStatus,
    pub state_version: i64,
    /// The code of the task to kick, if a build is required.
    pub task_code: Option<String>,
}

pub(super) fn validate_scope(companies: &[CompanyId]) -> Result<CompanyScope, RequestError> {
    let scope: CompanyScope = companies.iter().copied().collect();
    let reason = match scope.ids() {
        [] => "the company scope is empty: expected at least one company id".into(),
        [lowest, ..] if lowest.0 <= 0 => format!("company id {lowest} is not positive"),
        ids if ids.len() > MAX_COMPANIES => {
            format!("the scope has {} companies; the limit is 1,000", ids.len())
        }
        _ => return Ok(scope),
    };
    Err(RequestError::Invalid(reason))
}

pub async fn check_grants(
    services: &AppContext,
    operator: OperatorId,
    partner: PartnerId,
    scope: &CompanyScope,
) -> Result<()> {
    let grants =
        run_with_retries(|| services.master_data.get_grants(operator, partner, scope.ids()))
            .await?;
    let mut denied = Vec::new();
    for company in scope.ids() {
        if !*grants.get(company)? {
            denied.push(*company);
        }
    }
    if !denied.is_empty() {
        let denied = CompanyScope::from_iter(denied);
        bail!(RequestError::Forbidden(format!(
            "operator {operator} has no grant for partner {partner}'s companies {denied}"
        )));
    }
    Ok(())
}

/// Rejects a request if the profile's format for one of `digests` differs from the platform's
/// stored rows, or if the task or session to insert is incompatible with its table.
pub(super) async fn check_profile(services: &AppContext, digests: &[DigestKind]) -> Result<()> {
    let inserts_task = digests
        .iter()
        .any(|kind| matches!(kind, DigestKind::TaskCode | DigestKind::AdjustmentCode));
    let reject =
        |error| RequestError::Conflict(format!("this request type is disabled, because {error}"));
    services
        .platform
        .require_no_findings(if inserts_task {
            Severity::BlocksRequests
        } else {
            Severity::BlocksReading
        })
        .map_err(reject)?;
    Ok(run_with_retries(|| services.read_digest_examples())
        .await?
        .require_valid_digests(digests)
        .map_err(reject)?)
}

pub fn require_session(
    platform: &MappedSchema,
    id: SessionId,
    lock: LockMode,
) -> Query<'_, Session> {
    let build_error = move || RequestError::NotFound(format!("session {id}"));
    sessions::find_session(platform, id, lock)
        .try_map(move |session| Ok(session.ok_or_else(build_error)?))
}

/// Finds the task of the session's latest round: `active_task` if set, otherwise the newest task,
/// because a first build's task is not always bound to the session.
pub fn find_current_task<'a>(
    services: &'a AppContext,
    session: &Session,
) -> Query<'a, Option<Task>> {
    match session.active_task {
        Some(id) => services.task_reader().find_by_id(id, LockMode::None),
        None => services
            .task_reader()
            .list_for_session(session.id)
            .map(|tasks| tasks.into_iter().next()),
    }
}

/// Locks the current task of session `id`, and then the session row.
pub(super) async fn lock_session_and_task(
    transaction: &mut Transaction,
    services: &AppContext,
    id: SessionId,
) -> Result<(Session, Option<Task>)> {
    let unlocked_session =
        transaction.run(require_session(&services.platform, id, LockMode::None)).await?;
    let task = transaction.run(find_current_task(services, &unlocked_session)).await?;
    let task = task.map_or(Query::from_value(None), |task| {
        services.task_reader().find_by_id(task.id, LockMode::ForUpdate)
    });
    let (task, session) = transaction
        .run(task.and(require_session(&services.platform, id, LockMode::ForUpdate)))
        .await?;
    if session.active_task.is_some() && session.active_task != unlocked_session.active_task {
        bail!(DbError::ConcurrentChange("the session's round"));
    }
    Ok((session, task))
}

/// Inserts the task for a session's next round, and returns its code. The caller must have locked
/// or inserted the session row in `transaction`.
pub(super) async fn add_task(
    transaction: &mut Transaction,
    services: &AppContext,
    data: &TaskData,
) -> Result<String> {
    let platform = &*services.platform;
    let code = platform.digests().compute_task_code(data);
    let session = sessions::find_session(platform, data.session_id, LockMode::None);
    let (session, is_code_taken) =
        transaction.run(session.and(tasks::is_code_taken(platform, &code))).await?;
    let session = session
        .ok_or_else(|| anyhow!("the new session {}", Sessions.describe_filter_violation()))?;
    if is_code_taken {
        let id = session.id;
        bail!(RequestError::Conflict(format!(
            "the task of session {id} has been deleted: cancel the session and create it again"
        )));
    }
    let task = match transaction.run(tasks::insert_task(platform, &session, &code, data)).await {
        Err(error) if DbError::is_duplicate_key(&error) => {
            bail!(DbError::ConcurrentChange("a generated id"))
        }
        task => task?,
    };
    let stored = transaction.run(
        sessions::bind_task(platform, &session, task)
            .then(services.task_reader().find_by_id(task, LockMode::None)),
    );
    stored
        .await?
        .map(|_| code)
        .ok_or_else(|| anyhow!("the new task {}", Tasks.describe_filter_violation()))
}

/// Commits a request that changed the session.
pub(super) async fn commit_request(
    mut transaction: Transaction,
    platform: &MappedSchema,
    id: SessionId,
    task_code: Option<String>,
) -> Result<SessionChange> {
    let Session { status, state_version, .. } =
        transaction.run(require_session(platform, id, LockMode::None)).await?;
    // The commit is not retried: if it was applied, a retry would fail with a conflict.
    transaction.commit().await.map_err(|error| {
        anyhow!(
            "the request may or may not have been applied, so check the state of session {id}: \
             {error:#}"
        )
    })?;
    Ok(SessionChange { session_id: id, status, state_version, task_code })
}
