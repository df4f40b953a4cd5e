//! Records how an attempt ended: task, session and history in one transaction.

use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;

use super::stop::StopSignal;
use crate::db::{DbError, Query, QueryExecutor};
use crate::domain::outcome::AttemptOutcome;
use crate::domain::round::{Eligibility, check_eligibility};
use crate::domain::session::Session;
use crate::domain::task::Task;
use crate::schema::MappedSchema;
use crate::storage::context::AppContext;
use crate::storage::sessions::{self, Lease};
use crate::storage::tasks::{self, Claim};
use crate::storage::{LockMode, attempts, orders};

/// A run that has been stopped has 10 s to wind up, so it waits no longer for a locked session.
const WAIT_ONCE_STOPPED: Duration = Duration::from_secs(3);
/// Fits any column. The run's log and the task's history have the real message.
const STAND_IN_MESSAGE: &str = "see log";

/// A task's session as it is now, and what that means for the task.
pub struct TaskSession {
    /// `None` if the task names none that exists and can be read, or cannot be believed.
    pub session: Option<Session>,
    pub eligibility: Eligibility,
}

impl TaskSession {
    pub fn find_other_lease_holder(&self, worker: &str) -> Option<&str> {
        self.session.as_ref()?.find_other_lease_holder(worker)
    }
}

pub fn read_task_session<'a>(
    platform: &'a MappedSchema,
    task: &Task,
    lock: LockMode,
) -> Query<'a, TaskSession> {
    let rejected = |why| TaskSession { session: None, eligibility: Eligibility::Reject(why) };
    let (task, data) = match platform.digests().verify_task_identity(task) {
        Ok(data) => (task.id, data),
        Err(error) => return Query::from_value(rejected(error.to_string())),
    };
    let found = sessions::try_find_session(platform, data.session_id, lock)
        .and(orders::find_revised_order(platform, data.session_id));
    found.map(move |found| match found {
        (None, _) => rejected(format!("session {} does not exist", data.session_id)),
        (Some(Err(error)), _) | (_, Some(Err(error))) => rejected(format!("{error:#}")),
        (Some(Ok(session)), order) => {
            let order = order.and_then(Result::ok);
            let eligibility =
                check_eligibility(task, &data, &session, order.as_ref(), platform.digests());
            TaskSession { session: Some(session), eligibility }
        }
    })
}

/// An attempt that has ended.
pub struct EndedAttempt<'a> {
    pub task: &'a Task,
    pub claim: &'a Claim,
    pub worker: &'a str,
    pub lease: Option<&'a Lease>,
    /// As its worker saw it.
    pub outcome: &'a AttemptOutcome,
}

/// How much of an outcome is written. What stands in the way is left out, so that the task always
/// leaves RUNNING.
#[derive(Clone, Copy)]
struct RecordingOptions {
    /// Without its lock the session is not written, and its lease is left to run out.
    session_lock: LockMode,
    /// Messages are cut to fit their columns as those were when this process started.
    with_message: bool,
}

/// Returns the outcome that was recorded.
pub async fn record_attempt_outcome(
    services: &AppContext,
    ended: &EndedAttempt<'_>,
    stop: &StopSignal,
) -> Result<AttemptOutcome> {
    let mut extent = RecordingOptions { session_lock: LockMode::ForUpdate, with_message: true };
    loop {
        let waits_for_session = extent.session_lock == LockMode::ForUpdate;
        let out_of_time = stop.wait_for_request().then(|_| tokio::time::sleep(WAIT_ONCE_STOPPED));
        tokio::select! {
            recorded = record(services, ended, extent) => match recorded {
                Err(error) if DbError::is_lock_wait(&error) && waits_for_session => {
                    extent.session_lock = LockMode::None;
                }
                Err(error) if DbError::is_invalid_value(&error) && extent.with_message => {
                    extent.with_message = false;
                }
                recorded => return recorded,
            },
            () = out_of_time, if waits_for_session => extent.session_lock = LockMode::None,
        }
        services.db.wait_for_cleanup().await;
    }
}

async fn record(
    services: &AppContext,
    ended: &EndedAttempt<'_>,
    extent: RecordingOptions,
) -> Result<AttemptOutcome> {
    let RecordingOptions { session_lock, with_message } = extent;
    let (platform, &EndedAttempt { task, claim, worker, .. }) = (&*services.platform, ended);
    let mut transaction = services.db.begin_transaction().await?;
    let (row, now) = transaction
        .run(services.task_reader().lock_if_owner(claim).and(read_task_session(
            platform,
            task,
            session_lock,
        )))
        .await?;
    let Some(row) = row else {
        // The claim is gone: it was lost, or an earlier try has already committed this outcome.
        // The history tells which.
        let recorded = transaction
            .commit_with(attempts::find_recorded_outcome(platform, task.id, worker))
            .await?;
        return Ok(recorded.unwrap_or(AttemptOutcome::NotClaimed("its claim was lost".into())));
    };
    let outcome = ended
        .outcome
        .clone()
        .reconcile_with_session(now.eligibility.clone(), now.find_other_lease_holder(worker));
    let Some(mut next) = outcome.compute_next_state(&row, claim.request_version) else {
        return Ok(outcome);
    };
    let why = if with_message { outcome.reason() } else { STAND_IN_MESSAGE };
    next.error = next.error.and(Some(why));

    // An attempt that was stopped while taking the lease may hold it without knowing.
    let lease = ended.lease.cloned().or_else(|| {
        let session = now.session.as_ref()?;
        Some(Lease {
            session: session.id,
            task: task.id,
            worker: worker.into(),
            version: session.lease.version,
        })
    });
    // Where one of these fences is lost, the session belongs to another worker and is left to it.
    let mut writes = Vec::new();
    match &outcome {
        _ if session_lock == LockMode::None => {}
        AttemptOutcome::Postponed { .. } => {
            writes.extend(lease.map(|lease| sessions::release_if_leased(platform, &lease)))
        }
        AttemptOutcome::Failed(_) | AttemptOutcome::Rejected(_) => {
            let session = match &now.session {
                Some(session) => Some(session.id),
                None => transaction.run(sessions::find_by_active_task(platform, task.id)).await?,
            };
            writes.extend(lease.map(|lease| sessions::fail_if_leased(platform, &lease, why)));
            writes.extend(
                session.map(|session| sessions::fail_if_unleased(platform, session, task.id, why)),
            );
        }
        _ => {}
    }
    writes.push(tasks::finish_if_owner(platform, claim, &next));
    let history = attempts::close_attempt(
        platform,
        task.id,
        now.session.as_ref(),
        (&outcome).into(),
        outcome.reason(),
    );
    transaction.commit_with(Query::all(writes).then(history)).await?;
    Ok(outcome)
}
