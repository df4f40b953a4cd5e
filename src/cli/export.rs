//! The `session export` command.

use anyhow::{Result, bail};
use xxl::SettingsError;

use super::output::Output;
use super::progress::create_progress_bar;
use super::values::{CompanyIds, parse_id_list, parse_session_id};
use crate::commands::export::{ExportColumnError, ExportRequest, ExportTarget, export_session};
use crate::domain::ids::{CompanyId, SessionId};
use crate::storage::context::AppContext;

#[derive(clap::Args)]
pub struct ExportArgs {
    #[arg(value_parser = parse_session_id)]
    id: SessionId,
    /// The output file; its extension, .xlsx or .csv, selects the format
    #[arg(long, value_name = "FILE")]
    out: ExportTarget,
    /// Export only items with these statuses, comma-separated: PAYABLE, UNQUALIFIED, BLOCKED
    #[arg(long, value_delimiter = ',')]
    status: Vec<String>,
    /// Export only items of these project companies, comma-separated
    #[arg(long, value_parser = parse_id_list::<CompanyId>)]
    companies: Option<CompanyIds>,
    /// Also export the candidates that a REVISE session lists but does not include
    #[arg(long)]
    all: bool,
}

pub async fn run_export(args: ExportArgs, services: &AppContext) -> Result<Output> {
    let statuses = args.status.iter().flat_map(|list| list.split(['，', '、']));
    let request = ExportRequest {
        session: args.id,
        target: args.out,
        statuses: statuses.map(|status| status.trim().into()).collect(),
        companies: args.companies.map(FromIterator::from_iter),
        lists_not_included: args.all,
    };
    let bar = create_progress_bar().with_message("Exporting");
    let termination = xxl::listen_for_termination()?;
    let writer_bar = bar.clone();
    let progress = move |written_count, total_count| {
        writer_bar.set_length(total_count);
        writer_bar.set_position(written_count);
    };
    let exported = tokio::select! {
        exported = export_session(services, &request, progress) => Some(exported),
        () = termination => None,
    };
    bar.finish_and_clear();
    match exported {
        Some(Err(error)) if error.is::<ExportColumnError>() => {
            bail!(SettingsError(format!("{error:#}")))
        }
        Some(exported) => Ok(Output::from_result(&exported?)),
        None => bail!("the export was stopped, and {} was not written", request.target),
    }
}
