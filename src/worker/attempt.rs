//! One attempt at one task: claim it, lease its session, build, and keep both alive meanwhile.

use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::Result;
use futures_util::FutureExt;

use super::claim::{ClaimedTask, LeasedSession, TaskClaimer};
use super::metrics::SkipReason;
use super::outcome::{EndedAttempt, record_attempt_outcome};
use super::run_context::RunContext;
use super::state::Worker;
use super::stop::StopReason;
use super::summary::RunMode;
use crate::builder::{BuildResult, RoundBuilder, RunLog};
use crate::db::{DbError, Query, QueryExecutor, RetryPolicy};
use crate::domain::outcome::{AttemptOutcome, KILLED_DELAY_SECONDS, SESSION_BUSY_DELAY_SECONDS};
use crate::domain::round::Eligibility;
use crate::domain::task::Task;
use crate::storage::FenceStatus;
use crate::storage::context::AppContext;
use crate::storage::sessions::{self, Lease};
use crate::storage::tasks::{self, Claim};

pub struct TaskAttempt<'a> {
    worker: &'a Worker,
    claimant: TaskClaimer<'a>,
    caller: &'a RunContext,
    log: RunLog,
    lease: OnceLock<Lease>,
}

impl<'a> TaskAttempt<'a> {
    pub fn new(
        worker: &'a Worker,
        services: &'a AppContext,
        selected: &'a Task,
        mode: RunMode,
        caller: &'a RunContext,
    ) -> Self {
        let host = gethostname::gethostname();
        // Short enough for a column of 64 characters.
        let worker_id = format!(
            "{:.44}:{}:{:08x}",
            host.to_string_lossy(),
            std::process::id(),
            fastrand::u32(..)
        );
        let claimant = TaskClaimer {
            services,
            selected_task: selected,
            is_manual: mode == RunMode::Manual,
            origin: format!("{mode}, {}", caller.name),
            worker_id,
            token: tasks::generate_claim_token(),
        };
        Self {
            worker,
            claimant,
            caller,
            log: caller.log.with_prefix(selected.format_label()),
            lease: OnceLock::new(),
        }
    }

    pub async fn run(&self) -> AttemptOutcome {
        let (services, started, is_first_try) =
            (self.claimant.services, Instant::now(), AtomicBool::new(true));
        let claim = || self.claimant.claim_task(is_first_try.swap(false, Ordering::Relaxed));
        let claimed = tokio::select! {
            claimed = self.patiently(started, claim) => claimed,
            reason = self.caller.stop.wait_for_request() => {
                // The claim may have been committed just as it was abandoned.
                services.db.wait_for_cleanup().await;
                Ok(self.claimant.find_own_claim().await.ok().flatten().ok_or(format!("the run was {reason}")))
            }
        };
        let claimed = match claimed {
            Ok(Ok(claimed)) => claimed,
            Ok(Err(why)) => return AttemptOutcome::NotClaimed(why),
            Err(error) => {
                if DbError::is_lock_wait(&error) {
                    self.worker.metrics.count_skipped_task(SkipReason::Locked);
                }
                return AttemptOutcome::Unrecorded(format!("cannot claim it: {error:#}"));
            }
        };
        if claimed.terms.is_takeover {
            self.worker.metrics.takeovers.inc();
            self.log.write_line("took over from a worker that stopped renewing it");
        }
        let mut is_database_away = false;
        let outcome = tokio::select! {
            biased;
            reason = self.caller.stop.wait_for_request() => stopped(reason),
            built = AssertUnwindSafe(self.build(&claimed, started)).catch_unwind() => match built {
                Ok(Ok(outcome)) => outcome,
                Ok(Err(error)) => {
                    is_database_away = error.downcast_ref().is_some_and(DbError::is_outage);
                    AttemptOutcome::Failed(format!("{error:#}"))
                }
                Err(panic) => AttemptOutcome::Failed(format!("the build panicked: {}", panic_text(&*panic))),
            },
            lost = self.heartbeat(&claimed.claim) => AttemptOutcome::Failed(lost),
        };
        if !outcome.is_success() {
            services.db.wait_for_cleanup().await;
        }
        let ClaimedTask { task, claim, .. } = &claimed;
        let ended = EndedAttempt {
            task,
            claim,
            worker: &self.claimant.worker_id,
            lease: self.lease.get(),
            outcome: &outcome,
        };
        let settling = || record_attempt_outcome(services, &ended, &self.caller.stop);
        let settled = match is_database_away {
            // The build has already waited a whole lease for it, so the claim is stale anyway.
            true => settling().await,
            false => self.patiently(Instant::now(), settling).await,
        };
        settled.unwrap_or_else(|error| {
            AttemptOutcome::Unrecorded(format!(
                "{}. That could not be recorded, so a later scan will take the task over: {error:#}",
                outcome.reason()
            ))
        })
    }

    /// Sits out a locked row or a change of primary for one lease, and says what it is waiting for.
    /// That is as long as a frozen worker can keep a row locked.
    async fn patiently<T, F: Future<Output = Result<T>>>(
        &self,
        since: Instant,
        unit: impl Fn() -> F,
    ) -> Result<T> {
        let retry = match self.caller.stop.get_reason() {
            Some(_) => RetryPolicy::with_short_timeout(),
            None => RetryPolicy::with_timeout(
                self.worker.services.db.lease_duration().saturating_sub(since.elapsed()),
            ),
        };
        retry.run(|cause| self.log.write_line(&format!("trying again after: {cause}")), unit).await
    }

    async fn build(&self, claimed: &ClaimedTask, started: Instant) -> Result<AttemptOutcome> {
        if claimed.terms.is_exhausted {
            return Ok(AttemptOutcome::Rejected(
                "its worker died, and that was the last try".into(),
            ));
        }
        let Some(LeasedSession { round, session, lease }) =
            self.patiently(started, || self.claimant.lease_session(claimed)).await?
        else {
            // Settling reads the session again, and puts the real reason in place of this one.
            let why = match claimed.session_at_claim.as_ref().map(|found| &found.eligibility) {
                Some(Eligibility::Reject(why)) => why.clone(),
                _ => "the session was busy a moment ago".into(),
            };
            return Ok(AttemptOutcome::Postponed {
                seconds: SESSION_BUSY_DELAY_SECONDS,
                reason: why,
            });
        };
        self.log.write_line(&format!(
            "attempt {} builds {} {} of partner {}, {} to {}, companies: {}, PARTNER_ONLY_PAYMENT_ENABLED={}",
            claimed.claim.attempt,
            session.mode,
            if round.is_adjustment { "scope adjustment" } else { "work set" },
            round.added.partner,
            round.added.start,
            round.added.end,
            round.added.companies.ids().len(),
            self.claimant.services.is_partner_only_enabled,
        ));
        let build = RoundBuilder {
            services: self.claimant.services,
            writer_config: &self.worker.writer_config,
            round: &round,
            claim: &claimed.claim,
            lease: self.lease.get_or_init(|| lease),
            has_failed_before: claimed.terms.retry_count > 0,
            furthest_failed_position: claimed.furthest_failed_position,
            follows_java_worker: claimed.java_worker.is_some(),
            log: &self.log,
        };
        let BuildResult { item_count: items, totals, submit_block } = build.run(session).await?;
        let seconds = started.elapsed().as_secs_f64();
        self.worker.metrics.build_seconds.observe(seconds);
        let blocked =
            submit_block.map(|why| format!("; it cannot be submitted: {why}")).unwrap_or_default();
        let takeover = claimed.java_worker.as_ref().map(|worker| {
            format!("; taken over from the Java worker {worker:?}, so scans recount it for an hour")
        });
        let takeover = takeover.unwrap_or_default();
        Ok(AttemptOutcome::Succeeded(format!(
            "READY, {items} items built in {seconds:.2} s: {totals}{blocked}{takeover}"
        )))
    }

    /// Renews claim and lease until one is lost. An error is only logged: the fences, not the
    /// heartbeat, keep a worker that has been replaced from writing.
    async fn heartbeat(&self, claim: &Claim) -> String {
        let (db, platform) = (&self.worker.heartbeat_pool, &*self.claimant.services.platform);
        let renew = || async {
            let mut transaction = db.begin_transaction().await?;
            let lease = self
                .lease
                .get()
                .map(|lease| sessions::renew_if_leased(platform, lease, db.lease_duration()));
            let renewals = tasks::renew_if_owner(platform, claim)
                .and(lease.unwrap_or(Query::from_value(FenceStatus::Held)));
            match transaction.run(renewals).await? {
                (FenceStatus::Lost, _) => Ok(Some("the task's claim was lost")),
                (_, FenceStatus::Lost) => Ok(Some("the session's lease was lost")),
                _ => transaction.commit().await.map(|()| None),
            }
        };
        // Opens its connection before the build takes all that the server allows.
        let _ = tokio::time::timeout(db.lease_duration() / 4, db.get_connection()).await;
        loop {
            tokio::time::sleep(db.lease_duration() / 4).await;
            // A renewal that hangs must leave time for one on a fresh connection.
            let renewing = tokio::time::timeout(
                db.lease_duration() / 2,
                RetryPolicy::with_short_timeout().run(|_| (), renew),
            );
            match renewing.await.map_err(Into::into).flatten() {
                Ok(Some(lost)) => return lost.into(),
                Ok(None) => {}
                Err(error) if DbError::is_lock_wait(&error) => {
                    self.log.write_line(&format!("cannot renew the lease: {error}"))
                }
                Err(error) => tracing::warn!("cannot renew the claim and the lease: {error:#}"),
            }
        }
    }
}

fn stopped(reason: StopReason) -> AttemptOutcome {
    let why = reason.to_string();
    match reason {
        StopReason::Killed => {
            AttemptOutcome::Postponed { seconds: KILLED_DELAY_SECONDS, reason: why }
        }
        StopReason::Covered | StopReason::Shutdown => {
            AttemptOutcome::Postponed { seconds: 0, reason: why }
        }
        StopReason::TimedOut => AttemptOutcome::Failed(why),
    }
}

fn panic_text(panic: &(dyn std::any::Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
