//! Derives the symptoms and one recommended action from the evidence. No action edits state
//! manually, because that could invalidate a round's identity, the fencing of old workers, or the
//! cursor.

use std::fmt;

use serde::Serialize;

use super::evidence::SessionEvidence;
use crate::domain::outcome::RecordedOutcome;
use crate::domain::round::Eligibility;
use crate::domain::session::{Session, SessionStatus};
use crate::domain::station_month_index::RowFailureKind;
use crate::domain::stored_enum::StoredEnum::Known;
use crate::domain::task::{Task, TaskStatus};

/// The task age above which an INIT session is reported: twelve scan intervals.
const LONG_INIT_SECONDS: i64 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Symptom {
    AlgorithmVersion,
    StationUnresolved,
    ReviseMismatch,
    CursorStuck,
    BuildFailed,
    TaskRunning,
    SuccessButNotReady,
    LongInit,
    SourcesChanged,
    NoCandidates,
    ProcessedAboveInserted,
}

impl Symptom {
    pub fn describe(self) -> &'static str {
        match self {
            Self::AlgorithmVersion => "this session was started with another algorithm version",
            Self::StationUnresolved => {
                "ledger rows have no platform station, and no other id may be substituted"
            }
            Self::ReviseMismatch => "the retained items do not match the order's published version",
            Self::CursorStuck => {
                "the last attempts ended at the same cursor, so one batch failed each time"
            }
            Self::BuildFailed => "the last attempt to build the session failed",
            Self::TaskRunning => {
                "the task is RUNNING; the lease indicates whether its worker is alive"
            }
            Self::SuccessButNotReady => {
                "the task was closed, which does not imply that a work set was built"
            }
            Self::LongInit => "no worker has started to build the session",
            Self::SourcesChanged => {
                "a rebuild would produce items that differ from the stored work set"
            }
            Self::NoCandidates => "no ledger row was a candidate, which is a valid result",
            Self::ProcessedAboveInserted => {
                "some candidates were already covered and got no item, which is normal"
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Action {
    None,
    Wait,
    Compensate,
    FixCause,
    RequestAgain,
    AbandonAdjustment,
    Recreate,
}

impl Action {
    /// Whether the action requires a create or adjust request, which may be rejected.
    pub(super) fn needs_request(self) -> bool {
        matches!(self, Self::RequestAgain | Self::AbandonAdjustment | Self::Recreate)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    pub action: Action,
    #[serde(rename = "advice")]
    pub text: String,
    /// The parameter for the compensation job. It is set only if compensation is currently safe.
    pub parameter: Option<String>,
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.action, self.text)?;
        self.parameter.iter().try_for_each(|parameter| write!(f, "\n{parameter}"))
    }
}

/// Returns the symptoms, most significant first.
pub(super) fn find_symptoms(evidence: &SessionEvidence) -> Vec<Symptom> {
    let SessionEvidence {
        session,
        current_task: current,
        checks,
        failing_rows,
        item_counts: census,
        ..
    } = evidence;
    let has_task_status = |status| current.as_ref().is_some_and(|task| task.status == status);
    let has_failure = |kind| failing_rows.counts.contains_key(&kind);
    let has_duplicates = census.duplicate_ledger_rows + census.duplicate_station_months > 0;
    let has_waited = current.as_ref().is_none_or(|task| task.age_seconds >= LONG_INIT_SECONDS);
    let present = [
        (Symptom::AlgorithmVersion, checks.algorithm.is_failed()),
        (Symptom::StationUnresolved, has_failure(RowFailureKind::NoStation)),
        (
            Symptom::ReviseMismatch,
            session.is_revise()
                && (checks.revise_source.is_failed()
                    || has_duplicates
                    || has_failure(RowFailureKind::Collision)),
        ),
        (Symptom::CursorStuck, session.status.is_unbuilt() && is_cursor_stuck(evidence)),
        (
            Symptom::BuildFailed,
            session.status == SessionStatus::BuildFailed || has_task_status(TaskStatus::Failed),
        ),
        (Symptom::TaskRunning, has_task_status(TaskStatus::Running)),
        (
            Symptom::SuccessButNotReady,
            has_task_status(TaskStatus::Success) && session.status != SessionStatus::Ready,
        ),
        (
            Symptom::LongInit,
            session.status == SessionStatus::Init
                && has_waited
                && !has_task_status(TaskStatus::Running),
        ),
        (Symptom::SourcesChanged, count_outdated_rows(evidence) > 0),
        (Symptom::NoCandidates, evidence.empty_work_set_reason.is_some()),
        (Symptom::ProcessedAboveInserted, session.processed_count > session.inserted_count),
    ];
    present.into_iter().filter_map(|(symptom, is_present)| is_present.then_some(symptom)).collect()
}

fn count_outdated_rows(evidence: &SessionEvidence) -> usize {
    evidence.comparison.as_ref().map_or(0, |comparison| comparison.count_outdated_rows())
}

fn is_cursor_stuck(
    SessionEvidence { session, current_task: current, attempts, .. }: &SessionEvidence,
) -> bool {
    let ended = attempts.iter().filter(|attempt| {
        Some(attempt.task_id) == current.as_ref().map(|task| task.id) && attempt.end_time.is_some()
    });
    let failed_at_cursor = ended.take(2).filter(|attempt| {
        matches!(attempt.outcome, Some(Known(RecordedOutcome::Failed | RecordedOutcome::Lost)))
            && (&attempt.end_phase, attempt.end_cursor) == (&session.phase, Some(session.cursor))
    });
    failed_at_cursor.count() == 2
}

pub(super) fn choose_advice(evidence: &SessionEvidence) -> Advice {
    let SessionEvidence { session, checks, .. } = evidence;
    let is_invalid = checks.algorithm.is_failed() || checks.revise_source.is_failed();
    match &session.status {
        SessionStatus::Ready if evidence.has_later_algorithm => build_advice(
            Action::None,
            format!("The work set is READY. It was not verified: {}.", checks.algorithm.detail),
        ),
        SessionStatus::Ready if is_invalid => advise_recreation(
            session,
            "The session is READY, but a rebuild would produce a different work set.",
        ),
        SessionStatus::Ready if let row_count @ 1.. = count_outdated_rows(evidence) => {
            build_advice(
                Action::None,
                format!(
                    "The work set is READY, but {row_count} rows no longer match their source data, \
                 so the submit may be rejected. `selection-executor compare {} --out FILE` lists \
                 them. To apply the changes, cancel the session and create it again.",
                    session.id
                ),
            )
        }
        SessionStatus::Ready => match &evidence.empty_work_set_reason {
            Some(reason) => {
                build_advice(Action::None, format!("The work set is READY and empty. {reason}"))
            }
            None => build_advice(Action::None, "The work set is READY."),
        },
        SessionStatus::Unknown(status) => build_advice(
            Action::FixCause,
            format!(
                "The session has the unknown status {status:?}, so no worker builds it. Have the \
                 program that set that status end or release the session, then diagnose again."
            ),
        ),
        status if !status.is_unbuilt() => {
            build_advice(Action::None, format!("The session is {status}, and needs no build."))
        }
        _ if evidence.has_later_algorithm && session.lease.is_live => {
            build_advice(Action::Wait, "A Java worker is building it.")
        }
        _ if evidence.has_later_algorithm => build_advice(
            Action::FixCause,
            format!(
                "{}. Leave the session as it is, and have the Java job build it.",
                checks.algorithm.detail
            ),
        ),
        // This arm precedes the lease check, because a wrong time zone makes an expired lease
        // appear live for hours.
        _ if let Some(reason) = &evidence.skip_reason => {
            build_advice(Action::FixCause, format!("{reason}. Correct that, then diagnose again."))
        }
        _ if is_invalid || checks.payment_statuses.is_failed() => {
            advise_recreation(session, "This session can never be built.")
        }
        _ => advise_unbuilt(evidence),
    }
}

fn advise_unbuilt(evidence: &SessionEvidence) -> Advice {
    let SessionEvidence { session, current_task: current, checks, is_adjusting, .. } = evidence;
    let is_running = |task: &Task| task.status == TaskStatus::Running && !task.is_stale;
    if session.lease.is_live || current.as_ref().is_some_and(is_running) {
        return build_advice(
            Action::Wait,
            "A worker holds the task or its lease. If that worker has crashed, a scan takes over \
             after the lease expires.",
        );
    }
    if let Some(Eligibility::Reject(reason)) = &evidence.eligibility {
        let reason = format!("A retry cannot succeed: {reason}.");
        if !is_adjusting {
            return advise_recreation(session, &reason);
        }
        let text =
            format!("{reason} Abandon the adjustment with {}.", format_abandon_command(session));
        return build_advice(Action::AbandonAdjustment, text);
    }
    if checks.root_cause.is_failed() {
        let cause = &checks.root_cause.detail;
        let mut text = format!("{cause}. Correct that at its source, then diagnose again.");
        if *is_adjusting {
            text +=
                &format!(" Or abandon the adjustment with {}.", format_abandon_command(session));
        }
        return build_advice(Action::FixCause, text);
    }
    let dry_run = match &evidence.last_failure {
        Some(failure) => failure.to_string(),
        None => "The dry run finds no failure.".into(),
    };
    let is_open =
        |task: &&Task| !matches!(task.status, TaskStatus::Success | TaskStatus::Cancelled);
    let Some(task) = current.as_ref().filter(is_open) else {
        let text =
            format!("{dry_run} The session has no open task. Send the same create request again.");
        return build_advice(Action::RequestAgain, text);
    };
    let is_new = task.status == TaskStatus::Pending && task.age_seconds < LONG_INIT_SECONDS;
    let (action, schedule) = match task.compute_claim_terms(false) {
        Ok(_) if is_new => (Action::Wait, "The next scan will claim the task".into()),
        Ok(_) => {
            (Action::Compensate, "The task is due, so check that the scan job is started".into())
        }
        Err(reason) => {
            (Action::Compensate, format!("No scan claims the task now, because {reason}"))
        }
    };
    let text = format!("{dry_run} {schedule}. To build it now, run the compensation job with:");
    Advice { action, text, parameter: Some(format_compensation_parameter(task, &evidence.tasks)) }
}

/// Replaces `advice` if the request that it recommends would be rejected.
pub(super) fn amend_if_request_rejected(
    advice: Advice,
    evidence: &SessionEvidence,
    missing_grant: Option<&str>,
) -> Advice {
    let is_create = advice.action != Action::AbandonAdjustment;
    let order_conflict = evidence.order_conflict.as_deref().filter(|_| is_create);
    let Some(reason) = missing_grant.or(order_conflict) else { return advice };
    let text = format!(
        "The next step is {}, but its request would be rejected now: {reason}. Correct that at \
         its source and diagnose again, or end the session with {}.",
        advice.action,
        format_cancel_command(&evidence.session)
    );
    build_advice(Action::FixCause, text)
}

fn build_advice(action: Action, text: impl Into<String>) -> Advice {
    Advice { action, text: text.into(), parameter: None }
}

fn advise_recreation(session: &Session, reason: &str) -> Advice {
    let cancel = format_cancel_command(session);
    build_advice(Action::Recreate, format!("{reason} Run {cancel} and create the session again."))
}

fn format_cancel_command(session: &Session) -> String {
    format!("`selection-executor session cancel {}`", session.id)
}

fn format_abandon_command(session: &Session) -> String {
    let Session { id, operator, state_version, .. } = session;
    let published =
        session.parse_selection().map(|selection| selection.companies).unwrap_or_default();
    format!(
        "`selection-executor session adjust-scope {id} --operator {operator} \
         --companies={published} --state-version {state_version}`"
    )
}

/// A business key selects the newest runnable round, so it is used only if `task` is that round.
fn format_compensation_parameter(task: &Task, rounds: &[Task]) -> String {
    match rounds.iter().find(|round| round.compute_claim_terms(true).is_ok()) {
        Some(newest) if newest.id == task.id => {
            format!(r#"{{"businessKey":"{}","maxTaskCount":1}}"#, task.business_key)
        }
        _ => format!(r#"{{"taskCode":"{}","maxTaskCount":1}}"#, task.code),
    }
}
