//! The `session` commands.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;

use super::export::{self, ExportArgs};
use super::output::Output;
use super::progress::create_progress_bar;
use super::runtime::create_terminal_context;
use super::stderr;
use super::values::{CompanyIds, parse_id_list, parse_session_id};
use crate::builder::RunLog;
use crate::commands::session;
use crate::commands::session::{AdjustScopeRequest, CreateSessionRequest, SessionChange};
use crate::domain::ids::{CompanyId, OperatorId, OrderId, PartnerId, SessionId};
use crate::domain::session::SessionStatus;
use crate::domain::task::TaskStatus;
use crate::storage::LockMode;
use crate::storage::context::AppContext;
use crate::worker::{RunContext, Worker};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum SessionCommand {
    /// Create a session, or resume the active session with the same scope
    Create {
        /// The operator id; the operator needs a grant for every company
        #[arg(long)]
        operator: OperatorId,
        /// The partner whose ledger rows are selected
        #[arg(long)]
        partner: PartnerId,
        /// Comma-separated project company ids
        #[arg(long, value_parser = parse_id_list::<CompanyId>)]
        companies: CompanyIds,
        /// The first month: 2026-07, 2026-7, 202607 or 2026/07
        #[arg(long)]
        from: String,
        /// The last month
        #[arg(long)]
        to: String,
        /// Revise this rejected payment order
        #[arg(long, value_name = "ORDER")]
        revise: Option<OrderId>,
        /// Build the session in this process, instead of waiting for the next scan
        #[arg(long)]
        wait: bool,
    },
    /// Show a session's status and progress, and exact totals by item status, company and month
    Show {
        #[arg(value_parser = parse_session_id)]
        id: SessionId,
    },
    /// Write the work set to an Excel workbook or a CSV file
    Export(ExportArgs),
    /// List the most recent sessions
    List {
        /// List only sessions whose build has failed, or that have had no worker for a minute
        #[arg(long)]
        stuck: bool,
        /// The maximum number of sessions to list
        #[arg(long, default_value_t = 50)]
        limit: u32,
    },
    /// Change a READY session's companies; passing the published companies abandons an adjustment
    AdjustScope {
        #[arg(value_parser = parse_session_id)]
        id: SessionId,
        /// The id of the operator who created the session
        #[arg(long)]
        operator: OperatorId,
        /// The complete new list of company ids, comma-separated
        #[arg(long, value_parser = parse_id_list::<CompanyId>)]
        companies: CompanyIds,
        /// The session's current stateVersion, from `session show`
        #[arg(long)]
        state_version: i64,
        /// Build the added companies in this process
        #[arg(long)]
        wait: bool,
    },
    /// Cancel a session
    Cancel {
        #[arg(value_parser = parse_session_id)]
        id: SessionId,
    },
}

impl SessionCommand {
    pub fn needs_write_access(&self) -> bool {
        matches!(self, Self::Create { .. } | Self::AdjustScope { .. } | Self::Cancel { .. })
    }
}

pub async fn run_session_command(command: SessionCommand, worker: &Arc<Worker>) -> Result<Output> {
    let services = &worker.services;
    match command {
        SessionCommand::Create { operator, partner, companies, from, to, revise, wait } => {
            let request = CreateSessionRequest {
                operator_id: operator,
                partner_org_id: partner,
                project_company_id_list: companies,
                start_month: from,
                end_month: to,
                revise_payment_order_id: revise,
            };
            let mut created = session::create_session(services, &request).await?;
            let state = report_session_state(worker, &mut created.session, wait).await?;
            let verb = if created.created { "Created" } else { "Continued" };
            Ok(Output::new(
                &created,
                format!("{verb} session {}.\n{state}", created.session.session_id),
            ))
        }
        SessionCommand::AdjustScope { id, operator, companies, state_version, wait } => {
            let request = AdjustScopeRequest {
                operator_id: operator,
                project_company_id_list: companies,
                state_version,
            };
            let mut changed = session::adjust_scope(services, id, &request).await?;
            let state = report_session_state(worker, &mut changed, wait).await?;
            Ok(Output::new(&changed, state))
        }
        SessionCommand::Cancel { id } => {
            let mut changed = session::cancel_session(services, id).await?;
            let state = report_session_state(worker, &mut changed, false).await?;
            Ok(Output::new(&changed, state))
        }
        SessionCommand::Show { id } => {
            Ok(Output::from_result(&session::show_session(services, id).await?))
        }
        SessionCommand::Export(args) => export::run_export(args, services).await,
        SessionCommand::List { stuck, limit } => {
            Ok(Output::from_result(&session::list_sessions(services, stuck, limit).await?))
        }
    }
}

/// Returns the session's state as text. With `wait`, builds the session first and updates
/// `session`.
async fn report_session_state(
    worker: &Arc<Worker>,
    session: &mut SessionChange,
    wait: bool,
) -> Result<String> {
    let SessionChange { session_id: id, status, state_version, task_code } = session;
    let Some(code) = task_code.as_deref().filter(|_| wait) else {
        let next_step = if status.is_unbuilt() { " The next scan will build it." } else { "" };
        return Ok(format!("Session {id} is {status}, stateVersion {state_version}.{next_step}"));
    };
    let services = &worker.services;
    let partner = services
        .db
        .run(session::require_session(&services.platform, *id, LockMode::None))
        .await?
        .partner;
    ensure!(
        worker.handles_partner(partner),
        "session {id} must be built by another executor: its partner {partner} is not in \
         ONLY_PARTNERS"
    );
    let bar = create_progress_bar();
    // Without a terminal the bar is hidden, so the run log's progress lines are printed instead.
    let run_context = create_terminal_context(if bar.is_hidden() {
        RunLog::new(|line| stderr::write_line(line))
    } else {
        RunLog::new(|_| ())
    })?;
    let build_result = tokio::select! {
        build_result = build_or_wait(worker, code, &run_context) => build_result,
        () = update_progress_bar(&bar, services, *id) => Ok(()),
    };
    bar.finish_and_clear();
    build_result?;
    let view = session::show_session(services, *id).await?;
    if view.status != SessionStatus::Ready {
        let reason = view.failure_reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        bail!("session {id} is {}{reason}. See `selection-executor diagnose {id}`", view.status);
    }
    (*status, *state_version) = (view.status.clone(), view.state_version);
    Ok(view.to_string())
}

/// Builds the task `code`, or waits for the executor that has already claimed it.
async fn build_or_wait(worker: &Arc<Worker>, code: &str, run_context: &RunContext) -> Result<()> {
    loop {
        let summary = worker.run_kicked_task(code, run_context).await?;
        let task = worker.services.db.run(worker.services.task_reader().find_by_code(code)).await?;
        let is_open = task
            .is_some_and(|task| matches!(task.status, TaskStatus::Pending | TaskStatus::Running));
        if !is_open || run_context.stop.get_reason().is_some() {
            return Ok(());
        }
        // The attempt failed without recording the failure in the task row; a retry would do the
        // same.
        ensure!(summary.ok, "{}", summary.notes.join("\n"));
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Polls the session row and updates `bar`; never returns. A failed read leaves `bar` unchanged.
async fn update_progress_bar(bar: &ProgressBar, services: &AppContext, id: SessionId) {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        if let Ok(session) =
            services.db.run(session::require_session(&services.platform, id, LockMode::None)).await
        {
            let (processed_count, total_count) = session.get_progress();
            bar.set_length(total_count.unsigned_abs());
            bar.set_position(processed_count.unsigned_abs());
            bar.set_message(
                session.phase.map_or(session.status.to_string(), |phase| phase.to_string()),
            );
        }
    }
}
