//! Writes a consistent snapshot of a work set to a file.
//!
//! Pages are read in one snapshot transaction while a separate thread writes the previous pages, so
//! memory use is independent of the work set's size. The file is renamed to its final path only
//! when it is complete.

mod columns;
mod csv;
mod file;
mod xlsx;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use rust_decimal::Decimal;
use serde::Serialize;
use tokio::sync::mpsc;

pub use self::columns::{ColumnHeading, ExportCell, ExportColumnError};
use self::columns::{ExportColumns, SqlLookup};
pub use self::csv::CsvFile;
pub use self::file::ExportTarget;
use self::file::{ExportPage, ExportWriter};
use self::xlsx::WarningSheet;
use crate::commands::output_file::OutputFile;
use crate::commands::session;
use crate::commands::session::{ItemTotal, PublicationState, RequestError};
use crate::db::{DbError, QueryExecutor, Transaction};
use crate::domain::ids::{DiffId, SessionId};
use crate::domain::scope::CompanyScope;
use crate::domain::session::{Session, SessionStatus};
use crate::domain::totals::{ItemStatus, format_amount};
use crate::schema::catalog::TableId::Items;
use crate::storage::LockMode;
use crate::storage::context::AppContext;
use crate::storage::items::{self, ItemListing, ItemSlice};

const PAGE_SIZE: usize = 2000;
const PAGE_CHANNEL_CAPACITY: usize = 2;

pub struct ExportRequest {
    pub session: SessionId,
    pub target: ExportTarget,
    /// The item statuses to export; empty means all.
    pub statuses: Vec<String>,
    /// The companies to export; `None` means all of the session's companies.
    pub companies: Option<CompanyScope>,
    /// Whether to also export the candidates that a REVISE session does not include.
    pub lists_not_included: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExportResult {
    pub session_id: SessionId,
    pub status: SessionStatus,
    pub state_version: i64,
    pub file: PathBuf,
    pub rows: i64,
    /// The sum of `current_payment_amount` over the exported items of all statuses.
    pub amount: Decimal,
    /// The candidates that match the filters but that a REVISE session does not include.
    pub not_included: NotIncludedTotal,
    /// Set if the session is cancelled or expired.
    pub warning: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct NotIncludedTotal {
    #[serde(flatten)]
    pub total: ItemTotal,
    /// Whether these candidates were exported, and therefore count in `rows` and `amount`.
    pub exported: bool,
}

/// Fails with an [`ExportColumnError`] if an entry of `[export] columns` is invalid for the
/// database.
pub async fn check_columns(services: &AppContext) -> Result<()> {
    ExportColumns::resolve_profile(&services.db, &services.platform).await.map(drop)
}

/// Exports the work set, and calls `report_progress` with the written and total row counts.
/// Dropping the future discards the incomplete file.
pub async fn export_session(
    services: &AppContext,
    request: &ExportRequest,
    report_progress: impl Fn(u64, u64) + Send + 'static,
) -> Result<ExportResult> {
    let platform = &*services.platform;
    let path = request.target.path.clone();
    let output = tokio::task::spawn_blocking(move || OutputFile::create(&path)).await??;
    let mut columns = ExportColumns::resolve_profile(&services.db, platform).await?;
    let mut snapshot = services.db.begin_snapshot().await?;
    let session =
        snapshot.run(session::require_session(platform, request.session, LockMode::None)).await?;
    if session::read_publication_state(&mut snapshot, services, &session).await?
        == PublicationState::Unfinished
    {
        bail!(RequestError::Conflict(format!(
            "session {} is {} and has no finished work set",
            session.id, session.status
        )));
    }
    let companies = select_companies(&session, request.companies.as_ref())?;
    let slices = snapshot.run(items::read_slices(platform, &session, &companies)).await?;
    let statuses = resolve_statuses(&slices, &request.statuses)?;
    let matching_slices =
        slices.iter().filter(|slice| statuses.is_empty() || statuses.contains(&slice.group.status));
    let not_included = NotIncludedTotal {
        total: ItemTotal::from_slices(
            matching_slices.clone().filter(|slice| !slice.group.included),
        ),
        exported: request.lists_not_included,
    };
    let total = ItemTotal::from_slices(
        matching_slices.filter(|slice| slice.group.included || request.lists_not_included),
    );
    let expected_count = total.count.unsigned_abs();

    columns.apply_defaults(&platform[Items], session.is_revise());
    if session.is_revise() && request.lists_not_included {
        columns.require_inclusion_flag(&platform[Items]);
    }
    let listing = ItemListing {
        platform,
        session: &session,
        companies: &companies,
        statuses: &statuses,
        has_excluded_candidates: request.lists_not_included,
        columns: columns.build_select_list(),
    };
    let lookups = columns.lookups.clone();
    let warning = session.status.is_abandoned().then(|| {
        format!(
            "Session {} is {}: it cannot be submitted, so it pays none of these items.",
            session.id, session.status
        )
    });
    let notice =
        warning.clone().map(|text| WarningSheet { sheet_name: session.status.to_string(), text });
    let writer = ExportWriter {
        file: output.clone_handle()?,
        format: request.target.format,
        columns,
        notice,
    };
    let (page_sender, pages) = mpsc::channel(PAGE_CHANNEL_CAPACITY);
    let writer_task = tokio::task::spawn_blocking(move || {
        writer.write_pages(pages, |rows| report_progress(rows, expected_count))
    });
    send_pages(services, snapshot, &listing, &lookups, page_sender).await?;
    let written_count =
        writer_task.await?.with_context(|| format!("cannot write {}", request.target))?;
    ensure!(
        written_count == expected_count,
        "read {written_count} items, expected {expected_count}: two items share a ledger row"
    );
    output.commit()?;
    Ok(ExportResult {
        session_id: session.id,
        status: session.status,
        state_version: session.state_version,
        file: request.target.path.clone(),
        rows: total.count,
        amount: total.amount,
        not_included,
        warning,
    })
}

fn select_companies(
    session: &Session,
    requested: Option<&CompanyScope>,
) -> Result<CompanyScope, RequestError> {
    let published = session
        .parse_selection()
        .map_err(|error| RequestError::Conflict(error.to_string()))?
        .companies;
    let Some(requested) = requested else { return Ok(published) };
    match requested.without(&published) {
        _ if requested.is_empty() => Err(RequestError::Invalid(
            "the list of companies is empty: expected at least one company id".into(),
        )),
        out_of_scope if out_of_scope.is_empty() => Ok(requested.clone()),
        out_of_scope => Err(RequestError::Invalid(format!(
            "session {} does not contain the companies {out_of_scope}; expected a subset of \
             {published}",
            session.id
        ))),
    }
}

/// Rejects an unknown status, because an empty file would wrongly suggest that no item has that
/// status.
fn resolve_statuses(
    slices: &[ItemSlice],
    requested: &[String],
) -> Result<Vec<String>, RequestError> {
    let built_in =
        [ItemStatus::Payable, ItemStatus::Unqualified, ItemStatus::Blocked].map(<&str>::from);
    let stored = slices.iter().map(|slice| slice.group.status.as_str());
    let known = built_in.into_iter().chain(stored).unique().collect_vec();
    let resolve_status =
        |status: &String| match known.iter().find(|name| name.eq_ignore_ascii_case(status)) {
            Some(name) => Ok(name.to_string()),
            None => Err(RequestError::Invalid(format!(
                "unknown item status {status:?}; expected one of {}",
                known.join(", ")
            ))),
        };
    requested.iter().map(resolve_status).collect()
}

/// Reads all pages into `pages`. Returns `Ok` early if the writer has failed and closed the
/// channel.
async fn send_pages(
    services: &AppContext,
    mut snapshot: Transaction,
    listing: &ItemListing<'_>,
    lookups: &[SqlLookup],
    pages: mpsc::Sender<ExportPage>,
) -> Result<()> {
    let mut after_id = DiffId(i64::MIN);
    loop {
        // The server closes a connection that is idle for one lease duration, which ends the
        // snapshot. An empty page query keeps it alive while the channel is full.
        let permit = loop {
            match tokio::time::timeout(services.db.lease_duration() / 4, pages.reserve()).await {
                Ok(Ok(permit)) => break permit,
                Ok(Err(_)) => return Ok(()),
                Err(_) => drop(snapshot.run(listing.read_page(after_id, 0)).await?),
            }
        };
        let page = read_page(&mut snapshot, listing, lookups, after_id).await?;
        let last_of_full_page = page.get(PAGE_SIZE - 1).map(|(id, _)| *id);
        permit.send(page);
        match last_of_full_page {
            Some(last) => after_id = last,
            None => return snapshot.commit().await,
        }
    }
}

/// Reads the page after `after_id`. A lookup can fail on particular rows, for example when its
/// subquery returns two rows. The server's error does not identify the lookup, so each lookup is
/// then run separately on the same page.
async fn read_page(
    snapshot: &mut Transaction,
    listing: &ItemListing<'_>,
    lookups: &[SqlLookup],
    after_id: DiffId,
) -> Result<ExportPage> {
    let page = snapshot.run(listing.read_page(after_id, PAGE_SIZE)).await;
    if page.as_ref().is_err_and(|error| DbError::get_error_number(error).is_some()) {
        for lookup in lookups {
            let lookup_listing =
                ItemListing { columns: vec![lookup.sql.clone()], ..listing.clone() };
            let lookup_page = snapshot.run(lookup_listing.read_page(after_id, PAGE_SIZE)).await;
            lookup_page.map_err(|error| lookup.annotate_error(error))?;
        }
    }
    page
}

impl fmt::Display for ExportResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { session_id, state_version, rows, amount, .. } = self;
        write!(
            f,
            "Wrote {rows} items of session {session_id} (stateVersion {state_version}) to {}. \
             Their amounts sum to {}; `session show` has the payable total.",
            self.file.display(),
            format_amount(*amount)
        )?;
        let NotIncludedTotal { total, exported } = self.not_included;
        if total.count > 0 {
            let summary = format!(
                "{} candidates for {} that the revision does not include",
                total.count,
                format_amount(total.amount)
            );
            if exported {
                write!(f, "\nAmong them are {summary}.")?;
            } else {
                write!(f, "\nOmitted {summary}; --all adds them.")?;
            }
        }
        self.warning.iter().try_for_each(|warning| write!(f, "\n{warning}"))
    }
}
