//! Cancels a session.

use anyhow::{Result, bail};

use super::common::{RequestError, SessionChange, commit_request, lock_session_and_task};
use crate::db::{QueryExecutor, run_with_retries};
use crate::domain::ids::SessionId;
use crate::domain::session::SessionStatus;
use crate::domain::task::TaskStatus;
use crate::storage::context::AppContext;
use crate::storage::{sessions, tasks};

/// Cancels session `id` and its task. A RUNNING task is closed by its worker, after the worker's
/// next fence check fails.
pub async fn cancel_session(services: &AppContext, id: SessionId) -> Result<SessionChange> {
    run_with_retries(|| async {
        let platform = &*services.platform;
        let mut transaction = services.db.begin_transaction().await?;
        let (session, task) = lock_session_and_task(&mut transaction, services, id).await?;
        if !session.status.is_unbuilt() && session.status != SessionStatus::Ready {
            bail!(RequestError::Conflict(format!(
                "session {id} is {} and cannot be cancelled",
                session.status
            )));
        }
        if let Some(task) = task.filter(|task| task.status != TaskStatus::Running) {
            transaction
                .run(tasks::cancel_task(platform, task.id, "the session was cancelled"))
                .await?;
        }
        transaction.run(sessions::cancel_session(platform, &session)).await?;
        commit_request(transaction, platform, id, None).await
    })
    .await
}
