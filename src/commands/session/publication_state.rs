//! Determines whether a session has a published work set. `session.status` alone is ambiguous.

use anyhow::Result;

use super::common::find_current_task;
use crate::db::QueryExecutor;
use crate::domain::identity::TaskData;
use crate::domain::session::Session;
use crate::domain::task::Task;
use crate::storage::context::AppContext;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublicationState {
    /// No round has been published, so the stored items may be incomplete.
    Unfinished,
    /// A work set is published, and a scope adjustment is unfinished.
    Adjusting,
    Published,
}

pub async fn read_publication_state(
    connection: &mut impl QueryExecutor,
    services: &AppContext,
    session: &Session,
) -> Result<PublicationState> {
    if session.status.is_unbuilt() {
        let task = connection.run(find_current_task(services, session)).await?;
        let is_adjusting = is_adjusting(session, task.as_ref());
        return Ok(if is_adjusting {
            PublicationState::Adjusting
        } else {
            PublicationState::Unfinished
        });
    }
    Ok(if session.has_published_round() {
        PublicationState::Published
    } else {
        PublicationState::Unfinished
    })
}

/// Whether `session` is unbuilt but has a published work set. The data of its current `task` takes
/// precedence over the session row.
pub fn is_adjusting(session: &Session, task: Option<&Task>) -> bool {
    let data = task.and_then(|task| TaskData::from_task(task).ok());
    session.status.is_unbuilt()
        && data.map_or(session.has_published_round(), |data| data.is_adjustment())
}
