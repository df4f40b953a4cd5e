//! Takes one round from its stored checkpoint to READY.

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;

use super::planner::{self, PlannerState};
use super::progress::ProgressReporter;
use super::publisher;
use super::publisher::PublishInput;
use super::recovery::{self, ClassifiedItems, RecoveredRound};
use super::run_log::RunLog;
use super::verification::StaleWorkSet;
use super::writer::{BatchWriter, WriterConfig};
use crate::db::{DbError, QueryExecutor, RetryPolicy};
use crate::domain::checkpoint::{Checkpoint, Position};
use crate::domain::round::Round;
use crate::domain::session::Session;
use crate::domain::totals::WorkSetTotals;
use crate::storage::context::AppContext;
use crate::storage::master_data::MasterDataServiceError;
use crate::storage::sessions::{self, Lease};
use crate::storage::tasks::Claim;
use crate::storage::{FenceLost, LockMode};

/// How often one attempt builds the round again after publishing has found it stale.
const MAX_REBUILDS: u32 = 2;

pub struct RoundBuilder<'a> {
    pub services: &'a AppContext,
    pub writer_config: &'a WriterConfig,
    pub round: &'a Round,
    pub claim: &'a Claim,
    pub lease: &'a Lease,
    /// Earlier attempts have failed. The first batch that this one commits resets their count.
    pub has_failed_before: bool,
    /// The furthest position at which an earlier attempt failed.
    pub furthest_failed_position: Option<Position>,
    /// A Java worker had the task, and may still write to the work set.
    pub follows_java_worker: bool,
    pub log: &'a RunLog,
}

/// A published work set.
#[derive(Debug)]
pub struct BuildResult {
    /// Those that this round wrote.
    pub item_count: i64,
    /// Of the whole work set.
    pub totals: WorkSetTotals,
    /// Why it cannot be submitted, for the log.
    pub submit_block: Option<String>,
}

impl RoundBuilder<'_> {
    /// Builds and publishes, starting from `session` as it was when the lease was taken. After a
    /// deadlock, a dropped connection or a failover it resumes from what is stored, exactly as
    /// another worker would.
    pub async fn run(&self, session: Session) -> Result<BuildResult> {
        let db = &self.services.db;
        let (mut known, mut retry) =
            (Some(session), RetryPolicy::with_timeout(db.lease_duration()));
        let progress = ProgressReporter::new(self.log.clone());
        if let Some(rate) = self.writer_config.rate_limiter.rows_per_second() {
            progress.write_note(&format!(
                "paced: all builds share {rate} rows a second (MAX_ROWS_PER_SECOND)"
            ));
        }
        let mut rebuild_count = 0;
        loop {
            let steps_before = progress.get_batch_count();
            let mut error = match self.resume(known.take(), &progress).await {
                Ok(built) => return Ok(built),
                Err(error) => error,
            };
            if progress.get_batch_count() > steps_before {
                retry = RetryPolicy::with_timeout(db.lease_duration());
            }
            let cause = format!("{error:#}");
            if !is_interruption(&error) {
                match self.invalidate_checkpoint().await {
                    Ok(()) if error.is::<StaleWorkSet>() && rebuild_count < MAX_REBUILDS => {
                        rebuild_count += 1;
                        progress.write_note(&format!("not publishing: {cause}"));
                        continue;
                    }
                    Ok(()) => return Err(error),
                    // Nobody may correct the cause while a later attempt would still resume.
                    Err(invalidation_error) => error = invalidation_error,
                }
            }
            retry.wait_after_error(error).await?;
            db.wait_for_cleanup().await;
            progress.write_note(&format!("resuming from the stored cursor after: {cause}"));
        }
    }

    async fn resume(
        &self,
        known: Option<Session>,
        progress: &ProgressReporter,
    ) -> Result<BuildResult> {
        let Self { services, round, claim, lease, .. } = *self;
        let is_retry = known.is_none();
        let session = match known {
            Some(session) => session,
            None => self.reread_session().await?,
        };
        let RecoveredRound { config, items, accounts } =
            recovery::recover_round(services, round, &session).await?;
        let ClassifiedItems {
            planner_state: start,
            unconfirmed_items: unconfirmed,
            removed_items: leaving,
            kept_count,
        } = items;
        progress.report_start(&session, &start.checkpoint, unconfirmed.len());

        // Batches that an earlier attempt had already committed are no progress. Otherwise a build
        // that always fails at the same row would be retried indefinitely.
        let makes_progress = Some(start.checkpoint.position) >= self.furthest_failed_position;
        let reset_failures_of = (self.has_failed_before && makes_progress).then_some(claim);
        let writer = BatchWriter::new(
            services,
            self.writer_config,
            (round, &session, &config),
            (lease, reset_failures_of),
            progress,
        );
        if is_retry {
            writer.serialize_first_batches();
        }
        let stored = Checkpoint::from_session(&session);
        if !unconfirmed.is_empty()
            || stored.position != start.checkpoint.position
            || stored.processed_count != start.checkpoint.processed_count
            || stored.inserted_count != start.checkpoint.inserted_count
        {
            writer.discard_items(unconfirmed, start.checkpoint.clone()).await?;
        }
        let (mut items, mut totals) = (start.checkpoint.inserted_count, start.totals);
        let start = PlannerState {
            max_batch_size: self.writer_config.rate_limiter.get_max_batch_size(),
            ..start
        };
        let (steps, planning) = planner::plan_batches(services, round, &config, start);
        let writing = writer.write_batches(steps).try_for_each(|committed| {
            (items, totals) = committed;
            std::future::ready(Ok(()))
        });
        // The accounts are read while the last batches are written.
        let reading = async {
            Ok((
                planning.await,
                services
                    .master_data
                    .get_project_accounts(round.into(), round.added.companies.ids())
                    .await,
            ))
        };
        let ((left_out, new_accounts), ()) = tokio::try_join!(reading, writing)?;
        ensure!(
            services.load_round_config(round).await?.hash == config.hash,
            StaleWorkSet::Configuration
        );
        progress.report_excluded_candidates(&left_out);

        let finished = PublishInput {
            round,
            session: &session,
            checkpoint: writer.get_stored_checkpoint(),
            totals,
            removed_items: leaving,
            kept_count,
            accounts,
            follows_java_worker: self.follows_java_worker,
            new_accounts: new_accounts?,
        };
        let submit_block = publisher::publish_round(services, claim, lease, finished).await?;
        Ok(BuildResult { item_count: items, totals, submit_block })
    }

    /// Makes the next try build the whole round, since a person's correction may also change the
    /// items behind the cursor.
    async fn invalidate_checkpoint(&self) -> Result<()> {
        let AppContext { db, platform, .. } = self.services;
        db.wait_for_cleanup().await;
        let mut transaction = db.begin_transaction().await?;
        // A worker that has lost the lease has no checkpoint to invalidate.
        let _ = transaction
            .run(sessions::invalidate_checkpoint_if_leased(platform, self.lease))
            .await?;
        transaction.commit().await
    }

    /// Reads under the row's lock, which waits for any commit whose answer we lost.
    async fn reread_session(&self) -> Result<Session> {
        let AppContext { db, platform, .. } = self.services;
        let mut transaction = db.begin_transaction().await?;
        let renewal = sessions::renew_if_leased(platform, self.lease, db.lease_duration());
        let (fence, session) = transaction
            .run(renewal.and(sessions::find_session(platform, self.round.session, LockMode::None)))
            .await?;
        fence.require_held("the session's lease")?;
        transaction.commit().await?;
        session.context("the session is gone")
    }
}

/// Whether the database, the master-data service or a takeover stopped the build, and not its data.
fn is_interruption(error: &anyhow::Error) -> bool {
    error.is::<MasterDataServiceError>()
        || error.is::<FenceLost>()
        || error.downcast_ref::<DbError>().is_some_and(|cause| {
            cause.is_transient()
                || matches!(cause, DbError::Timeout(_) | DbError::TooManyConnections(_))
        })
}
