//! Claim terms, outcome reconciliation and the next task state.

use selection_executor::domain::ids::TaskId;
use selection_executor::domain::outcome::{AttemptOutcome, NextTaskState, RecordedOutcome};
use selection_executor::domain::round::Eligibility;
use selection_executor::domain::session::SessionStatus;
use selection_executor::domain::task::TaskStatus::{Cancelled, Failed, Pending, Running, Success};
use selection_executor::domain::task::{ClaimError, ClaimTerms, Task, TaskStatus};

use crate::resume_position::create_round;

const REASON: &str = "reason";

/// Creates a due task with a `max_retry_count` of 3 and a `request_version` of 1.
fn create_task(status: TaskStatus, retry_count: i64) -> Task {
    Task {
        id: TaskId(1),
        code: String::new(),
        business_key: String::new(),
        data: None,
        status,
        retry_count,
        max_retry_count: 3,
        attempt: 1,
        request_version: 1,
        due_at: None,
        error: None,
        age_seconds: 0,
        is_due: true,
        is_stale: false,
        has_claim_token: false,
        clock_skew_minutes: None,
        algorithm_version: None,
    }
}

fn create_postponed(seconds: u32) -> AttemptOutcome {
    AttemptOutcome::Postponed { seconds, reason: REASON.into() }
}

#[test]
fn claim_terms_depend_on_status_due_time_and_retry_count() {
    let create_stale = |retry_count| Task { is_stale: true, ..create_task(Running, retry_count) };
    let accept = |retry_count, is_takeover, is_exhausted| {
        Ok(ClaimTerms { retry_count, is_takeover, is_exhausted })
    };
    let reject_both = |error| [Err(error); 2];
    // The expected results are those of a scan and of a manual run.
    for (task, expected) in [
        (create_task(Pending, 0), [accept(0, false, false); 2]),
        (create_task(Failed, 2), [accept(2, false, false); 2]),
        (create_task(Failed, 3), [Err(ClaimError::RetriesExhausted(3)), accept(2, false, false)]),
        (
            Task { is_due: false, ..create_task(Failed, 1) },
            [Err(ClaimError::NotDue), accept(1, false, false)],
        ),
        (create_stale(0), [accept(1, true, false); 2]),
        (create_stale(2), [accept(3, true, true), accept(2, true, false)]),
        (create_stale(9), [accept(3, true, true), accept(2, true, false)]),
        (create_task(Running, 0), reject_both(ClaimError::Running)),
        (create_task(Success, 0), reject_both(ClaimError::Finished(Success))),
        (create_task(Cancelled, 0), reject_both(ClaimError::Finished(Cancelled))),
    ] {
        assert_eq!(
            [false, true].map(|is_manual| task.compute_claim_terms(is_manual)),
            expected,
            "{task:?}"
        );
    }
}

#[test]
fn next_state_depends_on_outcome_retry_count_and_request_version() {
    let succeeded = AttemptOutcome::Succeeded(REASON.into());
    let failed = AttemptOutcome::Failed(REASON.into());
    let rejected = AttemptOutcome::Rejected(REASON.into());
    let create_state = |status, retry_count, due_in_seconds, error| {
        Some(NextTaskState { status, retry_count, due_in_seconds, error })
    };
    let error = Some(REASON);
    // A `claimed_version` of 0 means that a request was accepted during the attempt.
    for (outcome, retry_count, claimed_version, expected) in [
        (&succeeded, 1, 1, create_state(Success, 1, 0, None)),
        (&succeeded, 1, 0, create_state(Pending, 1, 0, None)),
        (&failed, 0, 1, create_state(Failed, 1, 30, error)),
        (&failed, 1, 1, create_state(Failed, 2, 300, error)),
        (&failed, 2, 1, create_state(Failed, 3, 1800, error)),
        (&failed, 7, 1, create_state(Failed, 8, 1800, error)),
        (&failed, 0, 0, create_state(Failed, 1, 0, error)),
        (&rejected, 1, 1, create_state(Failed, 3, 0, error)),
        (&rejected, 1, 0, create_state(Failed, 0, 0, error)),
        (&create_postponed(5), 1, 1, create_state(Pending, 1, 5, None)),
        (&create_postponed(5), 3, 1, create_state(Pending, 2, 5, None)),
        (&create_postponed(5), 1, 0, create_state(Pending, 1, 0, None)),
        (&AttemptOutcome::Cancelled(REASON.into()), 1, 1, create_state(Cancelled, 1, 0, error)),
        (&AttemptOutcome::NotClaimed(REASON.into()), 1, 1, None),
        (&AttemptOutcome::Unrecorded(REASON.into()), 1, 1, None),
    ] {
        let actual =
            outcome.compute_next_state(&create_task(Running, retry_count), claimed_version);
        assert_eq!(actual, expected, "{outcome:?}, {retry_count}, {claimed_version}");
    }
}

#[test]
fn session_state_overrides_the_attempt_outcome() {
    let succeeded = AttemptOutcome::Succeeded(REASON.into());
    let failed = AttemptOutcome::Failed(REASON.into());
    let buildable = Eligibility::Build(create_round().into());
    let ready = Eligibility::PastBuilding(SessionStatus::Ready);
    let superseded = Eligibility::Superseded(TaskId(2));
    for (outcome, eligibility, lease_holder, expected) in [
        (&succeeded, &ready, None, RecordedOutcome::Succeeded),
        (&succeeded, &superseded, Some("other"), RecordedOutcome::Succeeded),
        (&succeeded, &buildable, None, RecordedOutcome::Postponed),
        (&failed, &ready, Some("other"), RecordedOutcome::Succeeded),
        (&failed, &superseded, Some("other"), RecordedOutcome::Cancelled),
        (&failed, &Eligibility::Reject(REASON.into()), Some("other"), RecordedOutcome::Rejected),
        (&failed, &buildable, Some("other"), RecordedOutcome::Postponed),
        (&failed, &buildable, None, RecordedOutcome::Failed),
    ] {
        let actual = outcome.clone().reconcile_with_session(eligibility.clone(), lease_holder);
        assert_eq!(<&str>::from(actual).parse(), Ok(expected), "{outcome:?}, {eligibility:?}");
    }
}
