//! `compare`: stored work sets beside what we would build.

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::Result;
use indicatif::ProgressBar;
use itertools::Itertools;

use super::output::Output;
use super::progress::create_progress_bar;
use super::row_file::{RowFile, SessionDifference};
use super::values::parse_session_id;
use crate::commands::compare::{
    Difference, Observer, Report, SessionChooser, ShownFills, compare_session, find_unreadable,
};
use crate::db::run_with_retries;
use crate::domain::ids::SessionId;
use crate::storage::context::AppContext;
use crate::storage::sessions;

#[derive(clap::Args)]
#[command(
    long_about = None,
    after_help = "Exit status: 0 if the sessions are equal, 1 if one differs, 3 if neither is proven."
)]
pub struct CompareArgs {
    /// The sessions' ids or business keys [default: those that cover the most partners, modes and rules]
    #[arg(value_parser = parse_session_id, value_delimiter = ',')]
    ids: Vec<SessionId>,
    /// Compare this many of the newest sessions
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    newest: Option<u32>,
    /// Write every difference to this file: a .csv, or else one JSON object a line
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Show the values of all fill columns, which may be personal data. Account numbers stay hidden
    #[arg(long)]
    show_values: bool,
}

pub async fn run_compare(arguments: CompareArgs, services: &AppContext) -> Result<Output> {
    let CompareArgs { mut ids, newest, out, show_values } = arguments;
    let mut chooser = None;
    if let Some(count) = newest {
        let read_ids = || services.db.run(sessions::list_newest_ids(&services.platform, count));
        ids.extend(run_with_retries(read_ids).await?);
    } else if ids.is_empty() {
        chooser = Some(SessionChooser::load(services).await?);
    }
    let mut ids = ids.into_iter().unique();
    let shown_fills = if show_values { ShownFills::All } else { ShownFills::Exported };
    let mut observer = TerminalObserver {
        bar: create_progress_bar(),
        file: RowFile::create::<SessionDifference>(out.as_deref())?,
    };
    let mut comparisons = Vec::new();
    let mut unreadable = Vec::new();
    while let Some(id) = ids.next().or_else(|| chooser.as_mut()?.choose_next()) {
        let message = format!("Comparing session {id} ({} done)", comparisons.len());
        if observer.bar.is_hidden() {
            super::stderr::write_line(&message);
        }
        observer.bar.set_message(message);
        if let Some(session) = find_unreadable(services, id).await? {
            unreadable.push(session);
            continue;
        }
        let comparison = compare_session(services, id, shown_fills, &mut observer).await?;
        if let Some(chooser) = &mut chooser {
            chooser.record_result(&comparison);
        }
        comparisons.push(comparison);
    }
    if chooser.is_some() {
        comparisons.sort_by_key(|comparison| Reverse(comparison.session_id));
    }
    observer.bar.finish_and_clear();
    let report = Report::new(services, comparisons, unreadable).await?;
    observer.file.finish()?;
    Ok(Output::from_result(&report).with_exit_status(report.outcome.get_exit_status()))
}

struct TerminalObserver {
    bar: ProgressBar,
    file: RowFile,
}

impl Observer for TerminalObserver {
    fn report_progress(&mut self, processed: i64, total: i64) {
        self.bar.set_length(total.unsigned_abs());
        self.bar.set_position(processed.unsigned_abs());
    }

    fn report_difference(&mut self, session: SessionId, difference: &Difference) -> Result<()> {
        self.file.write_row(&SessionDifference { session_id: session, difference })
    }
}
