//! One run in shadow mode.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use strum::VariantArray;
use tokio::sync::Mutex;

use super::record::Record;
use crate::commands::compare;
use crate::commands::compare::Verdict;
use crate::commands::output_file::DirectoryCreator;
use crate::db::run_with_retries;
use crate::domain::identity::TaskData;
use crate::domain::ids::SessionId;
use crate::domain::outcome::AttemptOutcome;
use crate::domain::parameter::HandlerParameter;
use crate::domain::session::{Session, SessionStatus};
use crate::schema::Severity;
use crate::storage::context::AppContext;
use crate::storage::sessions;
use crate::worker::{RunContext, RunMode, RunSummary, Worker};

pub struct Shadow {
    /// Held for a whole scan, so that two scans never compare the same session.
    record: Mutex<Record>,
    create_directory: DirectoryCreator,
    /// A session whose row cannot be read raises the alarm once, not at every scan.
    reported_as_unreadable: Mutex<HashSet<String>>,
    verdicts: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Shadow {
    pub fn open(data_directory: &Path, create_directory: DirectoryCreator) -> Result<Self> {
        Ok(Self {
            record: Mutex::new(Record::open(data_directory)?),
            create_directory,
            reported_as_unreadable: Mutex::default(),
            verdicts: Family::default(),
        })
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        // A series that starts at 0 lets an alert see its first increase.
        for verdict in Verdict::VARIANTS {
            drop(self.verdicts.get_or_create(&[("verdict", verdict.into())]));
        }
        registry.register(
            "selection_shadow_sessions",
            "Compared sessions by verdict",
            self.verdicts.clone(),
        );
    }

    pub async fn run(
        &self,
        worker: &Worker,
        parameter: &HandlerParameter,
        caller: &RunContext,
    ) -> RunSummary {
        let mut summary = RunSummary::new(RunMode::Shadow);
        let comparing = async {
            match parameter.is_manual() {
                true => self.compare_named(worker, parameter, caller, &mut summary).await,
                false => {
                    self.compare_new(worker, parameter.max_task_count, caller, &mut summary).await
                }
            }
        };
        let ended = tokio::select! {
            ended = comparing => ended,
            reason = caller.stop.wait_for_request() => Err(anyhow::anyhow!("the run was {reason}")),
        };
        if let Err(error) = ended {
            summary.add_failure(format!("{error:#}"));
            worker.services.db.wait_for_cleanup().await;
        }
        summary
    }

    /// The sessions of the named tasks, whether or not they have been compared before.
    async fn compare_named(
        &self,
        worker: &Worker,
        parameter: &HandlerParameter,
        caller: &RunContext,
        summary: &mut RunSummary,
    ) -> Result<()> {
        let (tasks, selection) = worker
            .select_tasks(&HandlerParameter { is_dry_run: true, ..parameter.clone() }, caller)
            .await;
        *summary = RunSummary { mode: RunMode::Shadow, ..selection };
        let sessions = tasks
            .iter()
            .map(|task| TaskData::from_task(task).map(|data| data.session_id))
            .unique()
            .collect_vec();
        for session in sessions {
            match session {
                Ok(id) => _ = self.compare(worker, id, caller, summary).await,
                Err(why) => summary.add_failure(why),
            }
        }
        Ok(())
    }

    async fn compare_new(
        &self,
        worker: &Worker,
        limit: usize,
        caller: &RunContext,
        summary: &mut RunSummary,
    ) -> Result<()> {
        let mut record = self.record.lock().await;
        let AppContext { db, platform, is_partner_only_enabled: partner_only, .. } =
            &worker.context_cache.get_current();
        let found = run_with_retries(|| db.run(sessions::list_active_or_recent(platform))).await?;
        let (recent, unreadable): (Vec<_>, Vec<_>) = found.into_iter().partition_result();
        let mut reported = self.reported_as_unreadable.lock().await;
        let unreadable = unreadable.iter().map(|why| format!("{why:#}"));
        unreadable
            .filter(|why| reported.insert(why.clone()))
            .for_each(|why| summary.add_failure(why));
        let profile_hash = platform.profile().compute_hash();
        let is_reconfigured = record.set_configuration(&profile_hash, *partner_only);
        if is_reconfigured || record.began_after.is_none() {
            let newest_id = recent.iter().map(|session| session.id.0).max().unwrap_or(0);
            record.began_after.get_or_insert(newest_id);
            record.save(self.create_directory).await?;
        }
        let is_published = |session: &Session| match session.status {
            SessionStatus::Ready | SessionStatus::Adjusting | SessionStatus::Submitting => true,
            SessionStatus::Completed => Some(session.id.0) > record.began_after,
            _ => false,
        };
        let new = recent.iter().filter(|session| {
            is_published(session) && worker.handles_partner(session.partner) && !record.has(session)
        });
        // Newest first: their sources have had the least time to change.
        for session in new
            .sorted_by_key(|session| std::cmp::Reverse(session.id))
            .dedup_by(|a, b| a.id == b.id)
            .take(limit)
            .collect_vec()
        {
            if self.compare(worker, session.id, caller, summary).await {
                record.add(session);
                record.save(self.create_directory).await?;
            }
        }
        Ok(())
    }

    /// Whether it came to a verdict. If not, the next scan tries again.
    async fn compare(
        &self,
        worker: &Worker,
        id: SessionId,
        caller: &RunContext,
        summary: &mut RunSummary,
    ) -> bool {
        let label = format!("session {id}");
        let comparing = async {
            let services = worker.context_cache.require_current(Severity::BlocksPlanning).await?;
            compare::compare(&services, id, &mut ()).await
        };
        let comparison = match comparing.await {
            Ok(comparison) => comparison,
            Err(error) => {
                summary.add_outcome(
                    &label,
                    &AttemptOutcome::Failed(format!("it could not be compared: {error:#}")),
                );
                return false;
            }
        };
        let (verdict, line) =
            (comparison.verdict, format!("{}: {}", comparison.verdict, comparison.headline()));
        caller.log.write_line(format!("{label}: {line}\n{comparison}").trim_end());
        let outcome = match verdict {
            Verdict::Equal => AttemptOutcome::Succeeded(line),
            Verdict::Different | Verdict::Inconclusive => AttemptOutcome::Failed(line),
            Verdict::Skipped => AttemptOutcome::NotClaimed(line),
        };
        summary.add_outcome(&label, &outcome);
        self.verdicts.get_or_create(&[("verdict", verdict.into())]).inc();
        !comparison.was_interrupted
    }
}
