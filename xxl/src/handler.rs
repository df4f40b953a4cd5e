//! The API for implementing a job: a [`Handler`] receives a [`Run`] and returns an [`RunOutcome`].

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::SetOnce;

use crate::journal::{Journal, RunRecord};
use crate::outcome::RunOutcome;
use crate::stop::StopReason;

/// A job implementation. Its name is the "JobHandler" value in the admin's console.
pub struct Handler {
    pub(crate) name: String,
    pub(crate) run: Box<dyn Fn(Run) -> BoxFuture<'static, RunOutcome> + Send + Sync>,
    pub(crate) is_tick: fn(&str) -> bool,
    pub(crate) runtime: Option<Handle>,
}

impl Handler {
    pub fn new<F>(name: &str, run: impl Fn(Run) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = RunOutcome> + Send + 'static,
    {
        let run = Box::new(move |trigger| run(trigger).boxed());
        Self { name: name.into(), run, is_tick: |_| false, runtime: None }
    }

    /// Enables merging for triggers whose parameter satisfies `is_tick`. Use it when one run
    /// replaces many, as in a queue scan. Such a trigger succeeds immediately if an identical
    /// trigger is queued, so cron triggers that arrive during a long run neither fill the queue nor
    /// raise an alarm.
    #[must_use]
    pub fn with_tick_merging(self, is_tick: fn(&str) -> bool) -> Self {
        Self { is_tick, ..self }
    }

    /// Runs the handler on `runtime` instead of the executor's runtime, so that the handler cannot
    /// delay responses to the admin.
    #[must_use]
    pub fn with_runtime(self, runtime: Handle) -> Self {
        Self { runtime: Some(runtime), ..self }
    }
}

/// One accepted trigger.
#[derive(Clone)]
pub struct Run {
    pub(crate) param: Arc<str>,
    pub(crate) shard: (i32, i32),
    pub(crate) stop_reason: Arc<SetOnce<StopReason>>,
    pub(crate) record: Arc<RunRecord>,
    pub(crate) journal: Arc<Journal>,
}

impl Run {
    /// Returns the job's parameter, or an empty string if it has none.
    pub fn param(&self) -> &str {
        &self.param
    }

    /// Returns the admin's `logId` for this run.
    pub fn log_id(&self) -> i64 {
        self.record.id.log_id
    }

    /// Returns the zero-based shard index and the shard count: `(0, 1)` unless the job is a
    /// broadcast.
    pub fn shard(&self) -> (i32, i32) {
        self.shard
    }

    /// Appends `text` to the log that the console displays. It never blocks on disk I/O.
    pub fn log(&self, text: &str) {
        self.journal.append(&self.record, text);
    }

    /// Resolves when the run is requested to stop. The handler's future is dropped 10 s later.
    pub async fn wait_for_stop(&self) -> StopReason {
        *self.stop_reason.wait().await
    }

    /// Only the first request sets the reason.
    pub(crate) fn request_stop(&self, reason: StopReason) {
        let _ = self.stop_reason.set(reason);
    }
}
