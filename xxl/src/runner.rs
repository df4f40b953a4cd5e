//! Executes one accepted trigger, and produces an outcome even if the handler panics or hangs.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::handler::{Handler, Run};
use crate::journal::CommitId;
use crate::outcome::RunOutcome;
use crate::stop::StopReason;
use crate::wire::Trigger;

/// The time that a handler has to return after a stop request. The job's next run waits during this
/// period.
const STOP_GRACE_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct AcceptedRun {
    pub run: Run,
    pub handler: Arc<Handler>,
    /// The timeout is measured from the start of the run, not from its acceptance.
    pub timeout: Option<Duration>,
    /// The journal commit that records this run. The handler waits for it, so that a restart can
    /// report the run as interrupted.
    pub commit: CommitId,
}

impl AcceptedRun {
    pub fn is_equivalent_to(&self, handler: &Arc<Handler>, trigger: &Trigger) -> bool {
        Arc::ptr_eq(&self.handler, handler)
            && self.run.param() == trigger.param()
            && self.run.shard == trigger.shard()
    }

    pub async fn execute(&self) -> RunOutcome {
        let Self { run, timeout: time_limit, .. } = self;
        run.journal.wait_until_saved(self.commit).await;
        if let Some(&reason) = run.stop_reason.get() {
            return build_not_started_outcome(reason);
        }
        let handler = self.handler.clone();
        let argument = run.clone();
        let span = tracing::info_span!("run", log.id = run.log_id());
        let future = async move { (handler.run)(argument).await }.instrument(span);
        let runtime = self.handler.runtime.clone().unwrap_or_else(Handle::current);
        let mut task = AbortOnDropHandle::new(runtime.spawn(future));
        let expiry = async {
            match time_limit {
                Some(duration) => sleep(*duration).await,
                None => pending().await,
            }
        };
        let join_result = tokio::select! {
            biased;
            join_result = &mut task => Some(join_result),
            () = expiry => { run.request_stop(StopReason::TimedOut); None }
            _ = run.wait_for_stop() => None,
        };
        let join_result = match join_result {
            Some(join_result) => Ok(join_result),
            None => timeout(STOP_GRACE_PERIOD, &mut task).await,
        };
        let outcome = match join_result {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(panic)) => RunOutcome::failure(format!("the handler panicked: {panic}")),
            Err(_) => RunOutcome::failure(
                "the handler did not return within 10 s of the stop request and was aborted",
            ),
        };
        match run.stop_reason.get().copied() {
            Some(reason) => RunOutcome::from_stop_reason(
                reason,
                &format!("{}\nThe run was {reason}.", outcome.message),
            ),
            None => outcome,
        }
    }
}

pub fn build_not_started_outcome(reason: StopReason) -> RunOutcome {
    RunOutcome::from_stop_reason(reason, &format!("The run was {reason} before it started."))
}
