//! Takes a task's claim and its session's lease.
//!
//! Usually one transaction takes both. After any trouble they are taken one after the other, so that
//! a session which cannot be had is recorded as the task's failure.

use anyhow::Result;
use secrecy::SecretString;

use super::outcome::{TaskSession, read_task_session};
use crate::db::{Query, QueryExecutor};
use crate::domain::checkpoint::Position;
use crate::domain::outcome::RecordedOutcome;
use crate::domain::round::{Eligibility, Round};
use crate::domain::session::Session;
use crate::domain::stored_enum::StoredEnum::Known;
use crate::domain::task::{ClaimTerms, Task};
use crate::storage::context::AppContext;
use crate::storage::sessions::{self, Lease};
use crate::storage::tasks::{self, Claim};
use crate::storage::{LockMode, attempts};

pub struct TaskClaimer<'a> {
    pub services: &'a AppContext,
    /// As it was when selected.
    pub selected_task: &'a Task,
    pub is_manual: bool,
    /// Who asked for the run, for the history of attempts.
    pub origin: String,
    /// Unique to one attempt, so that a lease under this name is certainly its own.
    pub worker_id: String,
    pub token: SecretString,
}

pub struct ClaimedTask {
    pub task: Task,
    pub claim: Claim,
    pub terms: ClaimTerms,
    /// The Java worker that this attempt or an earlier one took the task over from.
    pub java_worker: Option<String>,
    pub furthest_failed_position: Option<Position>,
    /// The session as it was at the claim, if that is known.
    pub session_at_claim: Option<TaskSession>,
    /// If it came with the claim.
    lease: Option<Lease>,
}

/// A session that is ours to build, as it was when the lease was taken.
pub struct LeasedSession {
    pub round: Round,
    pub session: Session,
    pub lease: Lease,
}

impl TaskClaimer<'_> {
    /// The claim, or why the task is not to be claimed.
    pub async fn claim_task(&self, is_first_try: bool) -> Result<Result<ClaimedTask, String>> {
        let (platform, id) = (&*self.services.platform, self.selected_task.id);
        // A task that is RUNNING may have a frozen worker, which keeps the session locked.
        let with_lease = is_first_try
            && self
                .selected_task
                .compute_claim_terms(self.is_manual)
                .is_ok_and(|terms| !terms.is_takeover);
        let session = read_task_session(
            platform,
            self.selected_task,
            if with_lease { LockMode::ForUpdate } else { LockMode::None },
        );
        let mut transaction = self.services.db.begin_transaction().await?;
        let (Some(task), found) = transaction
            .run(self.services.task_reader().find_by_id(id, LockMode::ForUpdate).and(session))
            .await?
        else {
            return Ok(Err("it has been deleted".into()));
        };
        let terms = match task.compute_claim_terms(self.is_manual) {
            Ok(terms) => terms,
            Err(why) => {
                transaction.commit().await?;
                return Ok(self.find_own_claim().await?.ok_or(why.to_string()));
            }
        };
        let earlier_attempts = if task.attempt > 0 {
            transaction.run(attempts::list_for_task(platform, id)).await?
        } else {
            Vec::new()
        };
        let mut java_worker = find_java_worker(&earlier_attempts);
        let mut history = Query::from_value(());
        if terms.is_takeover {
            // Java stores no token, and leaves ours in place when it takes a task over from us.
            let is_ours = task.has_claim_token
                && earlier_attempts.iter().any(|attempt| attempt.attempt == task.attempt);
            if !is_ours {
                let holder =
                    found.session.as_ref().and_then(|session| session.lease.worker.as_deref());
                let holder = java_worker.insert(holder.unwrap_or("unnamed").into());
                history = attempts::insert_attempt(
                    platform,
                    id,
                    task.attempt,
                    holder,
                    attempts::JAVA_ORIGIN,
                );
            }
            let session = found.session.as_ref();
            history = history.then(attempts::close_attempt(
                platform,
                id,
                session,
                RecordedOutcome::Lost.into(),
                "its worker stopped renewing it",
            ));
        }
        let history = history.then(attempts::insert_attempt(
            platform,
            id,
            task.attempt + 1,
            &self.worker_id,
            &self.origin,
        ));
        let session_at_claim = task.is_same_round(self.selected_task).then_some(found);
        let lease =
            self.acquire(session_at_claim.as_ref().filter(|_| with_lease && !terms.is_exhausted));
        let claiming =
            history.then(tasks::claim_task(platform, &task, terms, &self.token)).and(lease);
        let (claim, lease) = transaction.commit_with(claiming).await?;
        Ok(Ok(ClaimedTask {
            task,
            claim,
            terms,
            java_worker,
            furthest_failed_position: find_furthest_failure(&earlier_attempts),
            session_at_claim,
            lease,
        }))
    }

    /// The claim from a commit whose answer was lost, if that commit went through.
    pub async fn find_own_claim(&self) -> Result<Option<ClaimedTask>> {
        let AppContext { db, platform, .. } = self.services;
        let task = self.services.task_reader().find_by_token(self.selected_task.id, &self.token);
        let (task, history) =
            db.run(task.and(attempts::list_for_task(platform, self.selected_task.id))).await?;
        Ok(task.map(|task| {
            let terms = ClaimTerms {
                retry_count: task.retry_count,
                is_exhausted: !self.is_manual && !task.has_retries_left(),
                is_takeover: false,
            };
            ClaimedTask {
                claim: Claim::from_task(&task, &self.token),
                task,
                terms,
                java_worker: find_java_worker(&history),
                furthest_failed_position: find_furthest_failure(&history),
                session_at_claim: None,
                lease: None,
            }
        }))
    }

    /// `None` if the session does not want this build, or another worker holds it.
    pub async fn lease_session(&self, claimed: &ClaimedTask) -> Result<Option<LeasedSession>> {
        if let Some(found) = &claimed.session_at_claim
            && (claimed.lease.is_some() || self.wanted(found).is_none())
        {
            return Ok(self.leased(found, claimed.lease.clone()));
        }
        // The checks run again under the session's lock, where they stay true until the lease is
        // taken.
        let (platform, mut transaction) =
            (&*self.services.platform, self.services.db.begin_transaction().await?);
        let renewal = tasks::renew_if_owner(platform, &claimed.claim);
        let (fence, found) = transaction
            .run(renewal.and(read_task_session(platform, &claimed.task, LockMode::ForUpdate)))
            .await?;
        fence.require_held("the task's claim")?;
        let lease = transaction.commit_with(self.acquire(Some(&found))).await?;
        Ok(self.leased(&found, lease))
    }

    /// What there is to build, if the session wants it and is free.
    fn wanted<'l>(&self, found: &'l TaskSession) -> Option<(&'l Round, &'l Session)> {
        let Eligibility::Build(round) = &found.eligibility else { return None };
        let session = found
            .session
            .as_ref()
            .filter(|_| found.find_other_lease_holder(&self.worker_id).is_none())?;
        Some((round, session))
    }

    /// `locked` is the session as the caller has read it under its lock.
    fn acquire(&self, locked: Option<&TaskSession>) -> Query<'static, Option<Lease>> {
        let AppContext { db, platform, .. } = self.services;
        locked.and_then(|found| self.wanted(found)).map_or(
            Query::from_value(None),
            |(_, session)| {
                sessions::acquire_lease(
                    platform,
                    session,
                    self.selected_task.id,
                    &self.worker_id,
                    db.lease_duration(),
                )
            },
        )
    }

    fn leased(&self, found: &TaskSession, lease: Option<Lease>) -> Option<LeasedSession> {
        let (round, session) = self.wanted(found)?;
        Some(LeasedSession { round: round.clone(), session: session.clone(), lease: lease? })
    }
}

fn find_java_worker(history: &[attempts::AttemptRecord]) -> Option<String> {
    history.iter().find(|attempt| attempt.is_by_java()).map(|attempt| attempt.worker_id.clone())
}

fn find_furthest_failure(history: &[attempts::AttemptRecord]) -> Option<Position> {
    let failures =
        history.iter().filter(|attempt| attempt.outcome == Some(Known(RecordedOutcome::Failed)));
    let positions = failures.filter_map(|attempt| {
        Some(Position {
            phase: attempt.end_phase.as_ref()?.to_known()?,
            cursor: attempt.end_cursor?,
        })
    });
    positions.max()
}
