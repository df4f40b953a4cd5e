//! Collects the evidence about one session, and builds its diagnosis.

use anyhow::{Result, anyhow, bail, ensure};

use super::advice;
use super::evidence::{CompensationChecks, FailingRows, SessionEvidence};
use super::last_failure::LastFailure;
use super::report::{Diagnosis, SessionState};
use crate::builder;
use crate::commands::check::{CheckResult, CheckStatus};
use crate::commands::compare::compare;
use crate::commands::session::{
    check_grants, find_current_task, is_adjusting, require_rejected_order, require_session,
};
use crate::db::{Query, QueryExecutor, Transaction};
use crate::domain::identity::{TaskData, split_business_key};
use crate::domain::ids::{SessionId, TaskId};
use crate::domain::round;
use crate::domain::round::{Eligibility, Round};
use crate::domain::session::{Order, Session, SessionStatus};
use crate::domain::station_month_index::RowFailure;
use crate::domain::task::Task;
use crate::schema::MappedSchema;
use crate::storage::context::AppContext;
use crate::storage::items::{self, ItemCounts};
use crate::storage::sessions::{self, ActiveKey};
use crate::storage::{LockMode, attempts, ledger, orders, server, tasks};
use crate::worker::{find_skip_reason, read_task_session};

/// Diagnoses the session of `task`, identified by its business key or, failing that, its
/// `task_data`.
pub async fn diagnose_task(services: &AppContext, task: &Task) -> Result<Diagnosis> {
    let id_from_key = split_business_key(&task.business_key).1.parse().ok();
    let session = id_from_key.or(TaskData::from_task(task).ok().map(|data| data.session_id));
    diagnose_session(
        services,
        session.ok_or_else(|| {
            anyhow!("neither business_key nor task_data of the task contains a session id")
        })?,
        |_| Ok(()),
    )
    .await
}

/// Diagnoses session `id`, and calls `report_row` for every row that would fail the build. The
/// diagnosis contains only the first rows of each cause.
pub async fn diagnose_session(
    services: &AppContext,
    id: SessionId,
    mut report_row: impl FnMut(&RowFailure) -> Result<()>,
) -> Result<Diagnosis> {
    let mut evidence = collect_evidence(services, id).await?;
    if let Some(task) =
        evidence.current_task.as_ref().filter(|_| evidence.session.status.is_unbuilt())
        && let Some(reason) = find_skip_reason(services, task).await?
    {
        // Workers skip the task, so it is neither built nor rejected.
        evidence.eligibility = None;
        evidence.checks.round =
            CheckResult::from_result("round", check_round(&evidence.session, Some(task), None));
        evidence.checks.root_cause = CheckResult::new("root cause", CheckStatus::Failed, &reason);
        evidence.skip_reason = Some(reason);
    }
    // The dry run starts after the snapshot has ended, because it may call the master-data service.
    if let SessionEvidence {
        eligibility: Some(Eligibility::Build(round)),
        session,
        failing_rows,
        ..
    } = &mut evidence
        && !session.lease.is_live
    {
        let mut report_result = Ok(());
        let dry_run_result = dry_run_build(services, round, session, |failure| {
            if report_result.is_ok() {
                report_result = report_row(&failure);
            }
            failing_rows.add(failure);
        });
        let dry_run_result = dry_run_result.await.and_then(|()| match failing_rows.count_rows() {
            0 => Ok("master data is available, and the dry run finds no row that would fail the \
                 build"),
            row_count => Err(anyhow!("{row_count} rows would fail the build")),
        });
        report_result?;
        let untestable_cause =
            evidence.last_failure.as_ref().and_then(LastFailure::find_untestable_cause);
        evidence.checks.root_cause = match (dry_run_result, untestable_cause) {
            (Ok(_), Some(cause)) => CheckResult::new(
                "root cause",
                CheckStatus::Warning,
                format!("the last failure comes from {cause}, which a dry run cannot test"),
            ),
            (dry_run_result, _) => CheckResult::from_result("root cause", dry_run_result),
        };
    }
    let is_comparable =
        evidence.session.status == SessionStatus::Ready && !evidence.has_later_algorithm;
    if is_comparable && evidence.item_counts.items == 0 {
        let explanation = explain_empty_work_set(services, &evidence.session).await;
        evidence.empty_work_set_reason =
            Some(explanation.unwrap_or_else(|error| format!("{error:#}")));
    }
    if is_comparable {
        match compare(services, id, &mut ()).await {
            Ok(comparison) => evidence.comparison = Some(comparison),
            Err(error) => {
                evidence.checks.root_cause = CheckResult::new(
                    "root cause",
                    CheckStatus::Warning,
                    format!("the source data cannot be read: {error:#}"),
                )
            }
        }
    }
    let symptoms = advice::find_symptoms(&evidence);
    let mut verdict = advice::choose_advice(&evidence);
    if verdict.action.needs_request() {
        let missing_grant = find_missing_grant(services, &evidence.session).await;
        verdict = advice::amend_if_request_rejected(verdict, &evidence, missing_grant.as_deref());
    }
    let SessionEvidence {
        server,
        session,
        tasks,
        attempts,
        item_counts: census,
        checks,
        failing_rows,
        comparison,
        ..
    } = evidence;
    Ok(Diagnosis {
        session: SessionState::from(session),
        tasks,
        attempts,
        items: census,
        checks: checks.into_list(),
        failing_rows,
        comparison,
        symptoms,
        verdict,
        time_zone: server.zone.to_string(),
    })
}

async fn collect_evidence(services: &AppContext, id: SessionId) -> Result<SessionEvidence> {
    let AppContext { db, platform, .. } = services;
    let mut snapshot = db.begin_snapshot().await?.with_timeout(db.get_long_statement_timeout());
    let (session, server) = snapshot
        .run(require_session(platform, id, LockMode::None).and(server::read_server_info()))
        .await?;
    let (current, mut tasks) = snapshot
        .run(find_current_task(services, &session).and(services.task_reader().list_for_session(id)))
        .await?;
    if let Some(current) = &current
        && tasks.iter().all(|task| task.id != current.id)
    {
        tasks.push(current.clone());
    }
    let histories = Query::all(tasks.iter().map(|task| attempts::list_for_task(platform, task.id)));
    let (histories, census) =
        snapshot.run(histories.and(items::count_items_by_status(platform, id))).await?;
    let is_adjusting = is_adjusting(&session, current.as_ref());
    let order = snapshot.run(orders::find_revised_order(platform, id)).await?.transpose();
    let later_algorithm =
        session.algorithm_version.as_deref().filter(|version| round::is_later_algorithm(version));
    let eligibility = match &current {
        _ if later_algorithm.is_some() => None,
        Some(task) => {
            Some(snapshot.run(read_task_session(platform, task, LockMode::None)).await?.eligibility)
        }
        None if !session.status.is_unbuilt() => None,
        None if is_adjusting => Some(Eligibility::Reject("the adjustment has no task".into())),
        None => Some(predict_eligibility(&mut snapshot, platform, &session).await?),
    };
    let status = &session.status;
    let checks = CompensationChecks {
        environment: CheckResult::new(
            "environment",
            CheckStatus::Ok,
            format!(
                "database {} on {}; verify that this is the intended database",
                server.database, server.host
            ),
        ),
        algorithm: match later_algorithm {
            Some(version) => CheckResult::new(
                "algorithm",
                CheckStatus::Failed,
                format!(
                    "selection_algorithm_version is {version:?}, and this executor builds only {}",
                    round::ALGORITHM_VERSION
                ),
            ),
            None => CheckResult::from_result(
                "algorithm",
                round::check_algorithm(&session).map(|()| round::ALGORITHM_VERSION),
            ),
        },
        payment_statuses: CheckResult::from_result(
            "payment statuses",
            round::check_payment_statuses(&session).map(|()| "[20,60,70]"),
        ),
        session_status: CheckResult::from_result(
            "session status",
            match status {
                SessionStatus::Ready => Ok("READY needs no build".into()),
                _ if status.is_unbuilt() => Ok(format!("{status} can be built")),
                _ => Err(format!("{status} is never built again")),
            },
        ),
        lease: if session.lease.is_live {
            CheckResult::new("lease", CheckStatus::Failed, "a worker holds a live lease")
        } else {
            CheckResult::new("lease", CheckStatus::Ok, "no worker holds a live lease")
        },
        revise_source: CheckResult::from_result(
            "REVISE source",
            check_revise_source(&mut snapshot, platform, &session, &census).await,
        ),
        round: CheckResult::from_result(
            "round",
            check_round(&session, current.as_ref(), eligibility.as_ref()),
        ),
        root_cause: CheckResult::new(
            "root cause",
            CheckStatus::Ok,
            "not tested: there is no build to start",
        ),
    };
    snapshot.commit().await?;
    let attempts = histories.concat();
    Ok(SessionEvidence {
        has_later_algorithm: later_algorithm.is_some(),
        skip_reason: None,
        last_failure: current.as_ref().and_then(|task| LastFailure::find(task, &attempts)),
        order_conflict: order.ok().and_then(|order| describe_order_conflict(&session, order)),
        server,
        session,
        tasks,
        current_task: current,
        eligibility,
        is_adjusting,
        attempts,
        item_counts: census,
        checks,
        failing_rows: FailingRows::default(),
        comparison: None,
        empty_work_set_reason: None,
    })
}

/// Predicts the eligibility of the task that a repeated create request would insert for a session
/// without a task.
async fn predict_eligibility(
    snapshot: &mut Transaction,
    platform: &MappedSchema,
    session: &Session,
) -> Result<Eligibility> {
    let data = TaskData::for_first_build(session.id, session.state_version);
    let code = platform.digests().compute_task_code(&data);
    let reads =
        tasks::is_code_taken(platform, &code).and(orders::find_revised_order(platform, session.id));
    let (is_code_taken, order) = snapshot.run(reads).await?;
    if is_code_taken {
        return Ok(Eligibility::Reject(format!(
            "its task is marked as deleted, and still holds the task_code {code}"
        )));
    }
    // The new task would get an unused id, represented here by 0, and become the active task.
    let task = TaskId(0);
    let session = Session { active_task: Some(task), ..session.clone() };
    Ok(round::check_eligibility(
        task,
        &data,
        &session,
        order.transpose()?.as_ref(),
        platform.digests(),
    ))
}

fn describe_order_conflict(session: &Session, order: Option<Order>) -> Option<String> {
    let id = session.order.filter(|_| session.is_revise())?;
    require_rejected_order(id, order, session.partner).err().map(|error| error.to_string())
}

async fn find_missing_grant(services: &AppContext, session: &Session) -> Option<String> {
    let scope = session.parse_selection().ok()?.companies;
    let result = check_grants(services, session.operator, session.partner, &scope).await;
    result.err().map(|error| format!("{error:#}"))
}

async fn check_revise_source(
    snapshot: &mut Transaction,
    platform: &MappedSchema,
    session: &Session,
    census: &ItemCounts,
) -> Result<String> {
    let is_ready = session.status == SessionStatus::Ready;
    if !is_ready && !session.status.is_unbuilt() {
        return Ok("not checked: the session is neither READY nor buildable".into());
    }
    let order =
        snapshot.run(orders::find_revised_order(platform, session.id)).await?.transpose()?;
    let Some(revision) =
        round::validate_revision(session, order.as_ref()).map_err(anyhow::Error::msg)?
    else {
        return Ok("a NEW session has no source order".into());
    };
    let scope = session.parse_selection().map_err(anyhow::Error::msg)?.companies;
    let bill_count =
        snapshot.run(orders::count_bills(platform, &revision, Some(&scope), 0)).await?;
    let detail = format!(
        "order {}, version {}, round {} has {bill_count} bills in scope, and {} are retained",
        revision.order, revision.data_version, revision.submit_round, census.retained
    );
    ensure!(!is_ready || bill_count == census.retained, detail);
    Ok(detail)
}

fn check_round(
    session: &Session,
    current: Option<&Task>,
    eligibility: Option<&Eligibility>,
) -> Result<String> {
    match (current, eligibility) {
        _ if !session.status.is_unbuilt() => Ok("no round is open".into()),
        (Some(task), Some(Eligibility::Reject(reason))) => {
            bail!("task {} would be rejected: {reason}", task.id)
        }
        (Some(task), _) => Ok(format!("task {} is the current round", task.id)),
        (None, _) => bail!("the session has no task"),
    }
}

/// Runs every step of the build except the writes, and calls `visit` for each failing row.
async fn dry_run_build(
    services: &AppContext,
    round: &Round,
    session: &Session,
    visit: impl FnMut(RowFailure),
) -> Result<()> {
    let AppContext { db, platform, master_data, .. } = services;
    services.require_buildable()?;
    master_data.require_data().await?;
    builder::dry_run(services, round, session, visit).await?;
    if round.is_adjustment && session.has_scope_key() {
        let adjusted = session
            .build_digest_inputs()
            .map_err(anyhow::Error::msg)?
            .with_companies(round.target.clone());
        let key = ActiveKey::Scope(platform.digests().compute_scope_key(&adjusted));
        if let Some(other) = db.run(sessions::find_active(platform, &key)).await? {
            bail!("the active session {other} has the target scope: cancel it first");
        }
    }
    Ok(())
}

async fn explain_empty_work_set(services: &AppContext, session: &Session) -> Result<String> {
    let AppContext { db, platform, .. } = services;
    let order = db.run(orders::find_revised_order(platform, session.id)).await?.transpose()?;
    let round = Round::from_whole_session(session, order.as_ref()).map_err(anyhow::Error::msg)?;
    let target = services.load_round_config(&round).await?.target_month;
    let [in_scope_count, selected_count, unlocked_count] = db
        .run(ledger::count_rows_by_filter(platform, &round.added.restrict_to_month(target)))
        .await?;
    Ok(format!(
        "Its companies have {in_scope_count} ledger rows now. {selected_count} of them have a \
         selected month{} and a payable status, and {unlocked_count} of those have a partner bill \
         and no lock.",
        target
            .map(|month| format!(" (the partner's rule allows only {month})"))
            .unwrap_or_default()
    ))
}
