//! Accepts, queues or rejects each trigger. A job runs one trigger at a time, in arrival order, and
//! different jobs run concurrently. One mutex serializes all decisions.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio_util::task::TaskTracker;

use crate::error::CallError;
use crate::handler::{Handler, Run};
use crate::journal::{
    CommitId, Journal, MAX_RECENT_RUNS, RecoveredRuns, RunRecord, UndeliveredRun,
};
use crate::lock_mutex;
use crate::metrics::ExecutorMetrics;
use crate::outbox::Outbox;
use crate::outcome::RunOutcome;
use crate::runner::{AcceptedRun, build_not_started_outcome};
use crate::stop::StopReason;
use crate::text::truncate_text;
use crate::wire::{RunId, Trigger};

/// A trigger that would exceed either of these two limits is rejected.
const MAX_QUEUED_PER_JOB: usize = 100;
const MAX_OPEN_RUNS: i64 = 1000;
/// The console stops polling a log after about 65 s without a new line.
const MAX_LOG_IDLE_TIME: Duration = Duration::from_secs(20);

pub struct Dispatcher {
    handlers: Vec<Arc<Handler>>,
    state: Mutex<DispatcherState>,
    workers: TaskTracker,
    journal: Arc<Journal>,
    outbox: Arc<Outbox>,
    metrics: ExecutorMetrics,
}

#[derive(Default)]
struct DispatcherState {
    /// The runs of each busy job, by job id. The first run is running, and the others are queued.
    jobs: HashMap<i32, VecDeque<AcceptedRun>>,
    recent_ids: HashSet<RunId>,
    recent_id_order: VecDeque<RunId>,
    is_closed: bool,
}

/// How an accepted trigger enters its job's queue.
enum Admission {
    Append,
    /// `COVER_EARLY`: the job's earlier runs are stopped first.
    Replace,
    /// The trigger succeeds without running, because the queued run `log_id` is equivalent.
    Merge {
        log_id: i64,
    },
}

impl Dispatcher {
    pub fn new(
        handlers: Vec<Arc<Handler>>,
        journal: Arc<Journal>,
        outbox: Arc<Outbox>,
        metrics: ExecutorMetrics,
    ) -> Self {
        Self {
            handlers,
            state: Mutex::default(),
            workers: TaskTracker::new(),
            journal,
            outbox,
            metrics,
        }
    }

    /// Queues a callback for every undelivered run of the previous process. No run is executed
    /// again, because retries are the admin's responsibility.
    pub fn recover_runs(&self, recovered: RecoveredRuns) {
        let mut state = lock_mutex(&self.state);
        // If the store was opened late, this process has already accepted new runs.
        let newer_log_ids: HashSet<i64> = state.recent_ids.iter().map(|id| id.log_id).collect();
        recovered.recent.into_iter().for_each(|id| state.add_recent_id(id));
        for UndeliveredRun { record, is_superseded } in recovered.undelivered {
            if !is_superseded && !newer_log_ids.contains(&record.id.log_id) {
                self.outbox.register_pending_result(&record);
            }
            match record.outcome() {
                Some(_) => self.outbox.enqueue_result(record, CommitId::default()),
                None => self.finish_run(
                    &record,
                    RunOutcome::failure("The executor was restarted before this run finished."),
                ),
            }
        }
    }

    /// Accepts `trigger` and waits until it is persisted, or returns the reason for rejecting it.
    pub async fn accept_trigger(self: &Arc<Self>, trigger: Trigger) -> Result<(), CallError> {
        let commit =
            self.admit_trigger(&trigger).inspect_err(|_| self.metrics.count_run("refused"))?;
        self.journal.wait_until_saved(commit).await;
        Ok(())
    }

    /// Returns the commit that will record the trigger.
    fn admit_trigger(self: &Arc<Self>, trigger: &Trigger) -> Result<CommitId, CallError> {
        let handler = self.find_handler(trigger)?;
        let id = RunId { log_id: trigger.log_id, log_time: trigger.log_date_time };
        let is_tick = (handler.is_tick)(trigger.param());

        let mut state = lock_mutex(&self.state);
        if state.recent_ids.contains(&id) {
            return Ok(self.journal.flush());
        }
        state.check_open()?;
        let admission = self.decide_admission(&state, trigger, handler, is_tick)?;

        state.add_recent_id(id);
        let first_line = format!("accepted {} with parameter: {}", handler.name, trigger.param());
        let (record, commit) = self.journal.add_run(id, &first_line);
        self.outbox.register_pending_result(&record);
        match admission {
            Admission::Merge { log_id } => {
                let message = format!("merged into the waiting run {log_id}");
                self.finish_run(&record, RunOutcome::success(message));
                return Ok(commit);
            }
            Admission::Replace => {
                self.stop_runs(state.jobs.get_mut(&trigger.job_id), StopReason::Covered);
            }
            Admission::Append => {}
        }
        let run = Run {
            param: trigger.param().into(),
            shard: trigger.shard(),
            stop_reason: Arc::default(),
            record,
            journal: self.journal.clone(),
        };
        let time_limit = trigger.timeout();
        let accepted = AcceptedRun { run, handler: handler.clone(), timeout: time_limit, commit };
        self.enqueue_run(&mut state, trigger.job_id, accepted);
        Ok(commit)
    }

    /// Applies the trigger's block strategy and the queue limits, without modifying `state`.
    fn decide_admission(
        &self,
        state: &DispatcherState,
        trigger: &Trigger,
        handler: &Arc<Handler>,
        is_tick: bool,
    ) -> Result<Admission, CallError> {
        if self.outbox.is_full() {
            return Err(CallError::OutboxFull);
        }
        if let Some(runs) = state.jobs.get(&trigger.job_id) {
            match trigger.executor_block_strategy.as_deref() {
                Some("DISCARD_LATER") => return Err(CallError::Discarded),
                Some("COVER_EARLY") => return Ok(Admission::Replace),
                _ => {}
            }
            if is_tick
                && let Some(queued) =
                    runs.iter().skip(1).find(|queued| queued.is_equivalent_to(handler, trigger))
            {
                return Ok(Admission::Merge { log_id: queued.run.log_id() });
            }
            if runs.len() > MAX_QUEUED_PER_JOB {
                return Err(CallError::QueueFull);
            }
        }
        if self.metrics.open_runs.get() >= MAX_OPEN_RUNS {
            return Err(CallError::QueueFull);
        }
        Ok(Admission::Append)
    }

    /// Appends `accepted` to the job's queue, and spawns the job's task if the queue was empty.
    fn enqueue_run(
        self: &Arc<Self>,
        state: &mut DispatcherState,
        job_id: i32,
        accepted: AcceptedRun,
    ) {
        self.metrics.open_runs.inc();
        let runs = state.jobs.entry(job_id).or_default();
        if runs.is_empty() {
            self.workers.spawn(self.clone().execute_job_queue(job_id, accepted.clone()));
        } else {
            accepted.run.log("queued behind earlier runs of this job");
        }
        runs.push_back(accepted);
    }

    fn find_handler(&self, trigger: &Trigger) -> Result<&Arc<Handler>, CallError> {
        let glue_type = trigger.glue_type.as_deref().unwrap_or_default();
        if glue_type != "BEAN" {
            return Err(CallError::GlueType(truncate_text(glue_type, 100).into()));
        }
        let name = trigger.executor_handler.as_deref().unwrap_or_default().trim();
        self.handlers.iter().find(|handler| handler.name == name).ok_or_else(|| {
            let names: Vec<&str> = self.handlers.iter().map(|handler| &*handler.name).collect();
            CallError::UnknownHandler {
                name: truncate_text(name, 100).into(),
                expected: names.join(", "),
            }
        })
    }

    async fn execute_job_queue(self: Arc<Self>, job_id: i32, mut current: AcceptedRun) {
        loop {
            let outcome = current.execute().await;
            // The mutex is locked first, so that the job is idle when the admin receives the
            // result.
            let mut state = lock_mutex(&self.state);
            self.metrics.open_runs.dec();
            self.finish_run(&current.run.record, outcome);
            let runs = state.jobs.entry(job_id).or_default();
            runs.pop_front();
            match runs.front() {
                Some(next) => current = next.clone(),
                None => return drop(state.jobs.remove(&job_id)),
            }
        }
    }

    fn finish_run(&self, record: &Arc<RunRecord>, outcome: RunOutcome) {
        self.metrics.count_run(outcome.get_label());
        let commit = self.journal.finish_run(record, outcome);
        self.outbox.enqueue_result(record.clone(), commit);
    }

    /// Requests the running run to stop, and fails the queued runs immediately.
    fn stop_runs(&self, runs: Option<&mut VecDeque<AcceptedRun>>, reason: StopReason) {
        let Some(runs) = runs else { return };
        runs[0].run.log(&format!("stopping: {reason}"));
        runs[0].run.request_stop(reason);
        for queued in runs.drain(1..) {
            self.metrics.open_runs.dec();
            self.finish_run(&queued.run.record, build_not_started_outcome(reason));
        }
    }

    pub fn kill_job(&self, job_id: i32) {
        self.stop_runs(lock_mutex(&self.state).jobs.get_mut(&job_id), StopReason::Killed);
    }

    pub fn check_open(&self) -> Result<(), CallError> {
        lock_mutex(&self.state).check_open()
    }

    pub fn check_idle(&self, job_id: i32) -> Result<(), CallError> {
        let state = lock_mutex(&self.state);
        state.check_open()?;
        if state.jobs.contains_key(&job_id) { Err(CallError::JobBusy) } else { Ok(()) }
    }

    /// Periodically appends a line to each log that has been idle for `MAX_LOG_IDLE_TIME`.
    pub async fn write_keepalive_lines(&self) {
        loop {
            tokio::time::sleep(MAX_LOG_IDLE_TIME / 4).await;
            for runs in lock_mutex(&self.state).jobs.values() {
                for (queue_index, AcceptedRun { run, .. }) in runs.iter().enumerate() {
                    match queue_index {
                        _ if run.record.get_idle_duration() < MAX_LOG_IDLE_TIME => {}
                        0 => run.log("still running"),
                        _ => run.log(&format!("still queued, with {queue_index} ahead")),
                    }
                }
            }
        }
    }

    /// Rejects new triggers, stops every run, and waits until each run has an outcome.
    pub async fn shut_down(&self) {
        {
            let mut state = lock_mutex(&self.state);
            state.is_closed = true;
            for runs in state.jobs.values_mut() {
                self.stop_runs(Some(runs), StopReason::Shutdown);
            }
        }
        self.workers.close();
        self.workers.wait().await;
    }
}

impl DispatcherState {
    fn check_open(&self) -> Result<(), CallError> {
        if self.is_closed { Err(CallError::ShuttingDown) } else { Ok(()) }
    }

    fn add_recent_id(&mut self, id: RunId) {
        self.recent_ids.insert(id);
        self.recent_id_order.push_back(id);
        if self.recent_id_order.len() > MAX_RECENT_RUNS
            && let Some(oldest) = self.recent_id_order.pop_front()
        {
            self.recent_ids.remove(&oldest);
        }
    }
}
