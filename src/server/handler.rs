//! The XXL-Job handler: from a parameter's text to a summary.

use std::sync::Arc;

use xxl::{Handler, Run, RunOutcome};

use crate::builder::RunLog;
use crate::commands::compare::shadow::Shadow;
use crate::commands::{diagnose, explain};
use crate::domain::explain_target::ExplainTarget;
use crate::domain::outcome::AttemptOutcome;
use crate::domain::parameter::HandlerParameter;
use crate::schema::Severity;
use crate::worker::{RunContext, RunMode, RunSummary, StopReason, StopSignal, Worker};

pub const HANDLER: &str = "residentIncomePaymentSelectionSessionBuildAsyncTask";

/// A row that `job-sql` inserts into the admin's `xxl_job_info` table.
pub struct JobDefinition {
    pub description: &'static str,
    pub handler: &'static str,
    pub param: &'static str,
    /// `None` for a job that is only triggered manually.
    pub cron: Option<&'static str>,
}

/// Compensation has a job of its own, so that it never queues behind a scan. Its stored parameter
/// is a blank to fill in, which is refused if it is run as it is.
pub const JOBS: [JobDefinition; 2] = [
    JobDefinition {
        description: "S01-居民收益付款选单 session 构建异步任务",
        handler: HANDLER,
        param: r#"{"maxTaskCount":100}"#,
        cron: Some("5/5 * * * * ?"),
    },
    JobDefinition {
        description: "S01-居民收益付款选单 session 人工补偿",
        handler: HANDLER,
        param: r#"{"businessKey":"","maxTaskCount":1}"#,
        cron: None,
    },
];

#[derive(Clone)]
pub struct BuildHandler {
    pub worker: Arc<Worker>,
    /// If set, a run compares sessions instead of building them.
    pub shadow: Option<Arc<Shadow>>,
}

impl BuildHandler {
    pub fn new(worker: Arc<Worker>) -> Self {
        Self { worker, shadow: None }
    }

    pub fn into_xxl_handler(self) -> Handler {
        let is_scan = |text: &str| {
            HandlerParameter::parse(text)
                .is_ok_and(|parameter| !parameter.is_manual() && !parameter.is_dry_run)
        };
        Handler::new(HANDLER, move |run| self.clone().handle(run)).with_tick_merging(is_scan)
    }

    async fn handle(self, trigger: Run) -> RunOutcome {
        let console = trigger.clone();
        let log = RunLog::new(move |line| console.log(line));
        let name = format!("XXL run {}", trigger.log_id());
        let caller = RunContext { name, log, stop: StopSignal::default() };
        let result = tokio::select! {
            biased;
            never = forward_stop_request(&trigger, &caller.stop) => never,
            result = self.run(trigger.param(), &caller) => result,
        };
        let summary = match result {
            Ok(summary) => summary,
            Err(why) => return RunOutcome::failure(why),
        };
        // An idle scan every 5 s would drown the process log.
        if summary.selected > 0 || !summary.ok {
            tracing::info!(summary = ?summary.to_string(), "run ended");
        }
        match summary.ok {
            true => RunOutcome::success(summary.to_string()),
            false => RunOutcome::failure(summary.to_string()),
        }
    }

    /// The error is a refused parameter, with which no task was touched.
    pub async fn run(&self, parameter: &str, caller: &RunContext) -> Result<RunSummary, String> {
        let parameter =
            HandlerParameter::parse(parameter).map_err(|why| format!("nothing was run: {why}"))?;
        caller.log.write_line(&format!("effective parameter: {parameter}"));
        let mut summary = match parameter.explain_target {
            Some(question) => answer(&self.worker, &parameter, question, caller).await,
            None if parameter.is_dry_run => dry_run(&self.worker, &parameter, caller).await,
            None if let Some(shadow) = &self.shadow => {
                shadow.run(&self.worker, &parameter, caller).await
            }
            None => self.worker.run(&parameter, caller).await,
        };
        summary.ok &= caller.stop.get_reason().is_none();
        Ok(summary)
    }
}

/// Passes the executor's stop request for `run` on to the worker's `stop`. It never returns.
async fn forward_stop_request(run: &Run, stop: &StopSignal) -> ! {
    stop.request(match run.wait_for_stop().await {
        xxl::StopReason::Killed => StopReason::Killed,
        xxl::StopReason::Covered => StopReason::Covered,
        xxl::StopReason::TimedOut => StopReason::TimedOut,
        xxl::StopReason::Shutdown => StopReason::Shutdown,
    });
    std::future::pending().await
}

async fn dry_run(worker: &Worker, parameter: &HandlerParameter, caller: &RunContext) -> RunSummary {
    let (tasks, mut summary) = worker.select_tasks(parameter, caller).await;
    let services = worker.context_cache.get_current();
    for task in &tasks {
        let diagnosis = tokio::select! {
            biased;
            reason = caller.stop.wait_for_request() => Err(anyhow::anyhow!("the run was {reason}")),
            diagnosis = diagnose::diagnose_task(&services, task) => diagnosis,
        };
        let outcome = match diagnosis {
            Ok(diagnosis) => {
                caller
                    .log
                    .write_line(&format!("diagnosis of {}:\n{diagnosis}", task.format_label()));
                AttemptOutcome::NotClaimed(format!("dry run; {}", diagnosis.verdict))
            }
            Err(error) => AttemptOutcome::Unrecorded(format!("dry run: {error:#}")),
        };
        summary.add_task_outcome(task, &outcome);
    }
    worker.services.db.wait_for_cleanup().await;
    summary
}

/// Explains in the run's log. No task is run, so each session that is answered counts as skipped.
async fn answer(
    worker: &Worker,
    parameter: &HandlerParameter,
    question: ExplainTarget,
    caller: &RunContext,
) -> RunSummary {
    let mut summary = RunSummary::new(RunMode::Manual);
    let answering = async {
        let services = &match worker.context_cache.require_current(Severity::BlocksPlanning).await {
            Ok(services) => services,
            Err(error) => return summary.add_failure(format!("{error:#}")),
        };
        let sessions = explain::find_selected_sessions(services, parameter).await;
        if sessions.len() > parameter.max_task_count {
            summary.add_note(format!(
                "maxTaskCount cut off {} matches",
                sessions.len() - parameter.max_task_count
            ));
        }
        for session in sessions.into_iter().take(parameter.max_task_count) {
            match async { explain::explain_rows(services, session?, question).await }.await {
                Ok(explanation) => {
                    caller.log.write_line(&explanation.to_string());
                    summary.selected += 1;
                    summary.skipped += 1;
                    summary.add_note(format!(
                        "{}; the run's log has the reasons",
                        explanation.format_headline()
                    ));
                }
                Err(error) => summary.add_failure(format!("{error:#}")),
            }
        }
    };
    tokio::select! {
        () = answering => {}
        reason = caller.stop.wait_for_request() => summary.add_failure(format!("the run was {reason}")),
    }
    worker.services.db.wait_for_cleanup().await;
    summary
}
