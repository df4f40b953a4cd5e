//! Starts a task without waiting for the next scan. The task's row is the truth, so a kick may be
//! lost or repeated without harm.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::run_context::RunContext;
use super::state::Worker;
use super::stop::{StopReason, StopSignal};
use crate::builder::RunLog;

/// A further kick is dropped, and its task left to the scan.
const MAX_KICKS: usize = 64;

pub struct KickDispatcher {
    worker: Arc<Worker>,
    runtime: Handle,
    room: Arc<Semaphore>,
    kicks: TaskTracker,
    stop: StopSignal,
}

impl KickDispatcher {
    pub fn new(worker: Arc<Worker>, runtime: Handle) -> Self {
        let room = Arc::new(Semaphore::new(MAX_KICKS));
        Self { worker, runtime, room, kicks: TaskTracker::new(), stop: StopSignal::default() }
    }

    /// Returns at once.
    pub fn kick_task(&self, task_code: String) {
        let Ok(place) = self.room.clone().try_acquire_owned() else {
            return tracing::debug!("dropped a kick: {MAX_KICKS} are under way");
        };
        let log = RunLog::new(|line| tracing::info!("{line}"));
        let caller = RunContext { name: "API".into(), log, stop: self.stop.clone() };
        let worker = self.worker.clone();
        let work = async move {
            match worker.run_kicked_task(&task_code, &caller).await {
                Ok(summary) if summary.selected == 0 && !summary.ok => tracing::warn!("{summary}"),
                Ok(_) => {}
                Err(error) => tracing::warn!("a kick is left to the scan: {error:#}"),
            }
            drop(place);
        };
        self.kicks.spawn_on(work, &self.runtime);
    }

    /// Hands back the tasks that kicks are building, and waits until that is done.
    pub async fn shut_down(&self) {
        self.stop.request(StopReason::Shutdown);
        self.kicks.close();
        self.kicks.wait().await;
    }
}
