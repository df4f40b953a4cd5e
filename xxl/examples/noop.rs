//! An executor whose only handler, `noop`, does nothing. It measures the overhead of the protocol
//! and the journal.

use clap::{CommandFactory, FromArgMatches};
use xxl::{Executor, ExecutorSettings, Handler, RunOutcome};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let noop = Handler::new("noop", async |_| RunOutcome::success("done"));
    let matches = xxl::ignore_blank_variables(ExecutorSettings::command()).get_matches();
    let executor = Executor::bind(&ExecutorSettings::from_arg_matches(&matches)?, [noop]).await?;
    executor.serve(axum::Router::new(), xxl::listen_for_termination()?).await;
    Ok(())
}
