//! The JSON and text representations of a diagnosis.

use std::fmt;

use chrono::NaiveDateTime;
use serde::Serialize;

use super::advice::{Advice, Symptom};
use super::evidence::FailingRows;
use crate::commands::check::CheckResult;
use crate::commands::compare::Comparison;
use crate::domain::checkpoint::{Phase, Position};
use crate::domain::ids::{SessionId, TaskId};
use crate::domain::session::{Session, SessionStatus};
use crate::domain::stored_enum::StoredEnum;
use crate::domain::task::Task;
use crate::storage::attempts::AttemptRecord;
use crate::storage::items::ItemCounts;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub session: SessionState,
    pub tasks: Vec<Task>,
    pub attempts: Vec<AttemptRecord>,
    pub items: ItemCounts,
    pub checks: Vec<CheckResult>,
    #[serde(flatten)]
    pub failing_rows: FailingRows,
    pub comparison: Option<Comparison>,
    pub symptoms: Vec<Symptom>,
    pub verdict: Advice,
    /// The database's UTC offset, which applies to every timestamp in the diagnosis.
    pub time_zone: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionState {
    session_id: SessionId,
    mode: String,
    status: SessionStatus,
    state_version: i64,
    active_task_id: Option<TaskId>,
    lease_is_live: bool,
    lease_worker: Option<String>,
    lease_version: i64,
    lease_expire_time: Option<NaiveDateTime>,
    phase: Option<StoredEnum<Phase>>,
    cursor: i64,
    cursor_means: Option<&'static str>,
    processed: i64,
    inserted: i64,
    total: i64,
    failure_reason: Option<String>,
}

impl From<Session> for SessionState {
    fn from(session: Session) -> Self {
        let cursor_means = Position::from_session(&session).phase.describe_cursor();
        Self {
            session_id: session.id,
            mode: session.mode.to_string(),
            status: session.status,
            state_version: session.state_version,
            active_task_id: session.active_task,
            lease_is_live: session.lease.is_live,
            lease_worker: session.lease.worker,
            lease_version: session.lease.version,
            lease_expire_time: session.lease.expires_at,
            cursor_means: session.phase.as_ref().map(|_| cursor_means),
            phase: session.phase,
            cursor: session.cursor,
            processed: session.processed_count,
            inserted: session.inserted_count,
            total: session.total_count,
            failure_reason: session.failure_reason,
        }
    }
}

fn format_optional(value: Option<impl fmt::Display>) -> String {
    value.map_or("none".into(), |value| value.to_string())
}

impl fmt::Display for SessionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            session_id,
            mode,
            status,
            state_version,
            cursor,
            processed,
            inserted,
            total,
            ..
        } = self;
        let active_task = format_optional(self.active_task_id);
        writeln!(
            f,
            "Session {session_id} ({mode}) is {status}, stateVersion {state_version}, active \
             task {active_task}"
        )?;
        writeln!(
            f,
            "  lease: {}, version {}, last worker {}, expiry {}",
            if self.lease_is_live { "live" } else { "not live" },
            self.lease_version,
            format_optional(self.lease_worker.as_ref()),
            format_optional(self.lease_expire_time)
        )?;
        if let Some((phase, meaning)) = self.phase.as_ref().zip(self.cursor_means) {
            writeln!(f, "  phase: {phase}, cursor {cursor} ({meaning})")?;
        }
        writeln!(f, "  progress: {processed} of {total} processed, {inserted} inserted")?;
        self.failure_reason.iter().try_for_each(|reason| writeln!(f, "  last failure: {reason}"))
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ItemCounts { items, retained, payable, unqualified, blocked, .. } = self.items;
        let duplicate_count =
            self.items.duplicate_ledger_rows + self.items.duplicate_station_months;
        writeln!(
            f,
            "{}  items: {items} ({payable} payable, {unqualified} unqualified, {blocked} \
             blocked), {retained} retained, {duplicate_count} duplicates",
            self.session
        )?;
        for task in &self.tasks {
            let Task {
                id,
                code,
                status,
                retry_count: failures,
                max_retry_count: max_failures,
                due_at,
                ..
            } = task;
            writeln!(
                f,
                "Task {id} {code} is {status}, {failures} of {max_failures} retries used, due \
                 {}",
                format_optional(*due_at)
            )?;
            task.error.iter().try_for_each(|reason| writeln!(f, "  error: {reason}"))?;
            for AttemptRecord { attempt, start_time, worker_id, origin, outcome, detail, .. } in
                self.attempts.iter().filter(|attempt| attempt.task_id == *id)
            {
                let outcome = outcome.as_ref().map_or("OPEN".into(), ToString::to_string);
                let detail = detail.as_deref().unwrap_or_default();
                writeln!(
                    f,
                    "  attempt {attempt} at {} by {worker_id} ({origin}): {outcome} {detail}",
                    format_optional(*start_time)
                )?;
            }
        }
        writeln!(f, "Timestamps use the database's clock, in UTC{}.\nChecks", self.time_zone)?;
        self.checks.iter().try_for_each(|check| writeln!(f, "  {check}"))?;
        for (cause, count) in &self.failing_rows.counts {
            writeln!(f, "Rows that would fail: {count} with {cause}")?;
            let examples = self.failing_rows.list_examples(*cause);
            examples.clone().try_for_each(|failure| writeln!(f, "  {failure}"))?;
            if let omitted_count @ 1.. = count - examples.count() {
                writeln!(f, "  and {omitted_count} more, which `diagnose --out FILE` lists")?;
            }
        }
        if let Some(comparison) = &self.comparison {
            write!(
                f,
                "Compared with the current source data: {}\n{comparison}",
                comparison.headline()
            )?;
        }
        self.symptoms
            .iter()
            .try_for_each(|symptom| writeln!(f, "Symptom {symptom}: {}", symptom.describe()))?;
        write!(f, "Verdict {}", self.verdict)
    }
}
