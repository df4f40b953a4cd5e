//! Compares one session.

use anyhow::Result;

use super::columns::{ShownFills, validate_ignored_columns};
use super::comparison::Comparison;
use super::context::SessionContext;
use super::history::BuildHistory;
use super::lock_evidence::LockEvidence;
use super::recorder::{Observer, Recorder};
use super::report::UnreadableSession;
use super::verdict::Verdict;
use super::{accounts, items, likely_causes, publication};
use crate::commands::session::{PublicationState, read_publication_state, require_session};
use crate::db::{DbError, QueryExecutor, run_with_retries};
use crate::domain::ids::SessionId;
use crate::domain::round::{Round, check_algorithm};
use crate::domain::session::{Order, Session, SessionStatus};
use crate::storage::context::AppContext;
use crate::storage::master_data::MasterDataServiceError;
use crate::storage::{self, LockMode, orders, session_history, sessions};

/// [`compare_session`] for a result that may reach a log.
pub async fn compare(
    services: &AppContext,
    id: SessionId,
    observer: &mut dyn Observer,
) -> Result<Comparison> {
    compare_session(services, id, ShownFills::Exported, observer).await
}

/// An error means that the comparison could not be made, and says nothing about the session.
pub async fn compare_session(
    services: &AppContext,
    id: SessionId,
    shown_fills: ShownFills,
    observer: &mut dyn Observer,
) -> Result<Comparison> {
    let AppContext { db, platform, .. } = services;
    validate_ignored_columns(platform)?;
    let StoredSession { session, order, history, skip_reason } =
        run_with_retries(|| read_session(services, id)).await?;
    if let Some(reason) = skip_reason {
        return Ok(Comparison::skipped(&session, reason));
    }
    let mut comparison = Comparison::new(&session);
    comparison.adjusted |= history.has_scope_adjustment();
    comparison.built_by_us = history.is_built_by_us;
    let mut recorder = Recorder { comparison, observer, has_observer_failed: false };
    let comparing = async {
        let order = order.transpose()?;
        let order = order.as_ref();
        let round = &Round::from_whole_session(&session, order).map_err(anyhow::Error::msg)?;
        let config = &services.load_round_config(round).await?;
        let session = &session;
        let history = &history;
        let context =
            SessionContext { services, session, order, round, config, history, shown_fills };
        compare_work_set(context, &mut recorder).await
    };
    if let Err(error) = comparing.await {
        if recorder.has_observer_failed
            || error.is::<DbError>()
            || error.is::<MasterDataServiceError>()
        {
            return Err(error);
        }
        recorder.comparison.reason = Some(format!("our build would fail: {error:#}"));
    }
    // The items were read page by page, so they are of one work set only if it has not changed.
    let current = db.run(require_session(platform, id, LockMode::None)).await?;
    if current.state_version != session.state_version
        || current.operation_version != session.operation_version
    {
        let mut skipped =
            Comparison::skipped(&current, "it changed while it was being compared".into());
        skipped.was_interrupted = true;
        return Ok(skipped);
    }
    recorder.comparison.conclude();
    Ok(recorder.comparison)
}

/// `Some` if the session exists and its own row cannot be read.
pub async fn find_unreadable(
    services: &AppContext,
    id: SessionId,
) -> Result<Option<UnreadableSession>> {
    let AppContext { db, platform, .. } = services;
    let read = || {
        let session = sessions::try_find_session(platform, id, LockMode::None);
        db.run(session.and(session_history::find_summary(platform, id)))
    };
    let (Some(Err(error)), Some(summary)) = run_with_retries(read).await? else { return Ok(None) };
    let is_finished = matches!(
        summary.status,
        SessionStatus::Ready
            | SessionStatus::Adjusting
            | SessionStatus::Submitting
            | SessionStatus::Completed
    );
    let verdict = if is_finished && summary.has_our_algorithm {
        Verdict::Different
    } else {
        Verdict::Skipped
    };
    Ok(Some(UnreadableSession { error: format!("{error:#}"), verdict }))
}

async fn compare_work_set(context: SessionContext<'_>, recorder: &mut Recorder<'_>) -> Result<()> {
    items::compare_items(context, recorder).await?;
    accounts::compare_snapshots(context, recorder).await?;
    publication::compare_publication(context, recorder).await?;
    let comparison = &mut recorder.comparison;
    if comparison.has_equal_java_candidate() && comparison.count_unexplained_rows() == 0 {
        comparison.evidence.locks = LockEvidence::read(context).await?;
    }
    comparison.likely_causes = likely_causes::find_likely_causes(context, comparison);
    Ok(())
}

struct StoredSession {
    session: Session,
    /// The error is that of an order whose row cannot be read.
    order: Option<Result<Order>>,
    history: BuildHistory,
    skip_reason: Option<String>,
}

async fn read_session(services: &AppContext, id: SessionId) -> Result<StoredSession> {
    let platform = &*services.platform;
    let mut snapshot = services.db.begin_snapshot().await?;
    let reads = require_session(platform, id, LockMode::None)
        .and(orders::find_revised_order(platform, id))
        .and(storage::items::has_items(platform, id));
    let ((session, order), has_items) = snapshot.run(reads).await?;
    let history = snapshot.run(BuildHistory::read(platform, &session)).await?;
    let stage = read_publication_state(&mut snapshot, services, &session).await?;
    snapshot.commit().await?;
    let skip_reason = find_skip_reason(&session, stage, has_items);
    Ok(StoredSession { session, order, history, skip_reason })
}

fn find_skip_reason(session: &Session, stage: PublicationState, has_items: bool) -> Option<String> {
    let status = &session.status;
    let has_ended = status.is_abandoned() || *status == SessionStatus::Completed;
    Some(match status {
        SessionStatus::Unknown(status) => format!("it has the unknown status {status:?}"),
        _ if status.is_unbuilt() => format!("it is {status}, and has no finished work set"),
        _ if stage != PublicationState::Published => {
            format!("it was {status} before its work set was published")
        }
        _ if has_ended && !has_items && session.inserted_count > 0 => {
            format!("it is {status}, and its items have been removed")
        }
        _ if check_algorithm(session).is_err() => format!(
            "it was built by algorithm {}, which is not ours",
            session.algorithm_version.as_deref().unwrap_or("NULL")
        ),
        _ => return None,
    })
}
