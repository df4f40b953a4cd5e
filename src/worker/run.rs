//! One run: the selected tasks, attempted side by side.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::attempt::TaskAttempt;
use super::run_context::RunContext;
use super::state::Worker;
use super::summary::{RunMode, RunSummary};
use crate::domain::outcome::AttemptOutcome;
use crate::domain::parameter::HandlerParameter;
use crate::domain::task::Task;
use crate::schema::Severity;

/// How often a scan that has a build running looks for newly due tasks.
const RESCAN: Duration = Duration::from_millis(500);

impl Worker {
    /// One run of the handler.
    pub async fn run(
        self: &Arc<Self>,
        parameter: &HandlerParameter,
        caller: &RunContext,
    ) -> RunSummary {
        let (tasks, mut summary) = self.select_tasks(parameter, caller).await;
        let rescan_limit = if parameter.is_manual() { 0 } else { parameter.max_task_count };
        let recounts = !parameter.is_manual() && !summary.is_selection_failed;
        let recounting = async {
            tokio::select! {
                recount = self.recount_watched_work_sets(), if recounts => recount,
                _ = caller.stop.wait_for_request(), if recounts => Ok(Vec::new()),
                else => Ok(Vec::new()),
            }
        };
        let (recount, ()) =
            tokio::join!(recounting, self.work_through(tasks, rescan_limit, caller, &mut summary));
        summary.add_recount(recount);
        summary
    }

    /// Attempts one task, if a scan would take it now.
    pub async fn run_kicked_task(
        self: &Arc<Self>,
        task_code: &str,
        caller: &RunContext,
    ) -> Result<RunSummary> {
        let mut summary = RunSummary::new(RunMode::Kick);
        let task = self.select_kicked_task(task_code, &mut summary).await?;
        self.work_through(Vec::from_iter(task), 0, caller, &mut summary).await;
        Ok(summary)
    }

    /// Attempts `tasks` side by side. While any is running, newly due ones are added until there
    /// have been `rescan_limit` in all, so that a small session does not wait for a large one.
    async fn work_through(
        self: &Arc<Self>,
        tasks: Vec<Task>,
        rescan_limit: usize,
        caller: &RunContext,
        summary: &mut RunSummary,
    ) {
        let mut taken: HashSet<_> = tasks.iter().map(|task| task.id).collect();
        let mut waiting = VecDeque::from(tasks);
        let mut running = JoinSet::new();
        while !(waiting.is_empty() && running.is_empty()) {
            let stopped = caller.stop.get_reason();
            if let Some(reason) = stopped {
                for task in waiting.drain(..) {
                    let outcome = AttemptOutcome::NotClaimed(format!("the run was {reason}"));
                    self.report(&task, &outcome, caller);
                    summary.add_task_outcome(&task, &outcome);
                }
            }
            let may_rescan = stopped.is_none() && waiting.is_empty() && taken.len() < rescan_limit;
            tokio::select! {
                Some(ended) = running.join_next() => match ended {
                    Ok((task, outcome)) => summary.add_task_outcome(&task, &outcome),
                    Err(crash) => summary.add_failure(format!("a worker crashed: {crash}")),
                },
                Ok(slot) = self.build_permits.clone().acquire_owned(), if !waiting.is_empty() => {
                    let Some(task) = waiting.pop_front() else { continue };
                    let span = tracing::info_span!("task", task.id = %task.id, key = task.business_key);
                    let attempt = self.clone().attempt(task, summary.mode, caller.clone());
                    running.spawn(attempt.inspect(|_| drop(slot)).instrument(span));
                }
                due = self.due_after(RESCAN, rescan_limit), if may_rescan => {
                    let room = rescan_limit - taken.len();
                    waiting.extend(due.into_iter().filter(|task| taken.insert(task.id)).take(room));
                }
                _ = caller.stop.wait_for_request(), if stopped.is_none() => {}
                else => break,
            }
        }
    }

    /// A failure here, or a task that is passed over, is left to the next scan to report: the
    /// builds in hand matter more.
    async fn due_after(&self, pause: Duration, limit: usize) -> Vec<Task> {
        tokio::time::sleep(pause).await;
        let services = self.context_cache.get_current();
        let due =
            self.select_due_tasks(&services, limit, &mut RunSummary::new(RunMode::Scan)).await;
        due.inspect_err(|error| tracing::warn!("cannot look for more tasks: {error:#}"))
            .unwrap_or_default()
    }

    async fn attempt(
        self: Arc<Self>,
        task: Task,
        mode: RunMode,
        caller: RunContext,
    ) -> (Task, AttemptOutcome) {
        // The task may have waited long for its slot, and a table may have changed meanwhile.
        let outcome = match self.context_cache.require_current(Severity::NeedsMigration).await {
            Ok(services) => TaskAttempt::new(&self, &services, &task, mode, &caller).run().await,
            Err(error) => AttemptOutcome::Unrecorded(format!("it was not claimed: {error:#}")),
        };
        self.report(&task, &outcome, &caller);
        (task, outcome)
    }

    fn report(&self, task: &Task, outcome: &AttemptOutcome, caller: &RunContext) {
        self.metrics.count_task(outcome);
        caller.log.write_line(&format!(
            "{}: {}: {}",
            task.format_label(),
            outcome.get_summary_category(),
            outcome.describe()
        ));
    }
}
