//! The Tokio runtime of a command, and its signal handling.

use anyhow::Result;
use tokio::runtime::Builder;

use crate::builder::RunLog;
use crate::worker::{RunContext, StopReason, StopSignal};

/// Runs `future` on a new runtime, and then shuts the runtime down.
pub fn run_on_runtime<T>(
    mut builder: Builder,
    future: impl Future<Output = Result<T>>,
) -> Result<T> {
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(future);
    // Dropping the runtime would wait for any thread that is blocked on a stalled disk.
    runtime.shutdown_background();
    result
}

/// Creates the context of a command-line run, which stops and releases its tasks on Ctrl-C or
/// SIGTERM.
pub fn create_terminal_context(log: RunLog) -> Result<RunContext> {
    let stop = StopSignal::default();
    let termination = xxl::listen_for_termination()?;
    let run_context = RunContext { name: "command line".into(), log, stop: stop.clone() };
    tokio::spawn(async move {
        termination.await;
        stop.request(StopReason::Shutdown);
    });
    Ok(run_context)
}
