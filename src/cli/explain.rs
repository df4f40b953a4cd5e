//! The `explain` command.

use anyhow::{Context, Result};

use super::output::Output;
use super::values::parse_session_id;
use crate::commands::explain::explain_rows;
use crate::domain::explain_target::ExplainTarget;
use crate::domain::ids::{DiffId, SessionId, StationId};
use crate::storage::context::AppContext;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("question").required(true))]
pub struct ExplainArgs {
    #[arg(value_parser = parse_session_id)]
    id: SessionId,
    /// Explain every ledger row of this station, given by its platform or partner station id
    #[arg(long, value_name = "N", group = "question")]
    station: Option<StationId>,
    /// Explain the ledger row with this id
    #[arg(long, value_name = "N", group = "question")]
    diff: Option<DiffId>,
}

pub async fn run_explain(args: ExplainArgs, services: &AppContext) -> Result<Output> {
    let target = args.station.map(ExplainTarget::Station).or(args.diff.map(ExplainTarget::Row));
    let target = target.context("expected --station or --diff")?;
    Ok(Output::from_result(&explain_rows(services, args.id, target).await?))
}
