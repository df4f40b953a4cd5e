//! The attempt history of each task, which every executor can read. It is written only while the
//! task's row is locked, so a task has at most one open attempt.

use chrono::NaiveDateTime;
use serde::Serialize;

use super::select_into::select_into;
use crate::db::{NOW, NULL, Query, Row};
use crate::domain::checkpoint::Phase;
use crate::domain::identity::format_business_key;
use crate::domain::ids::{SessionId, TaskId};
use crate::domain::outcome::{AttemptOutcome, RecordedOutcome};
use crate::domain::session::Session;
use crate::domain::stored_enum::StoredEnum;
use crate::domain::stored_enum::StoredEnum::Known;
use crate::schema::catalog::TableId::{Attempts, Tasks};
use crate::schema::{MappedSchema, sql, statement, values};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AttemptRecord {
    pub task_id: TaskId,
    pub attempt: i64,
    pub worker_id: String,
    pub origin: String,
    pub start_time: Option<NaiveDateTime>,
    pub end_time: Option<NaiveDateTime>,
    pub outcome: Option<StoredEnum<RecordedOutcome>>,
    pub detail: Option<String>,
    pub end_phase: Option<StoredEnum<Phase>>,
    pub end_cursor: Option<i64>,
}

/// The `origin` of a Java worker's attempt. The executor records that attempt when it takes over
/// the task.
pub const JAVA_ORIGIN: &str = "Java";

impl AttemptRecord {
    pub fn is_by_java(&self) -> bool {
        self.origin == JAVA_ORIGIN
    }
}

pub fn insert_attempt<'a>(
    platform: &MappedSchema,
    task: TaskId,
    attempt: i64,
    worker: &str,
    origin: &str,
) -> Query<'a, ()> {
    let table = &platform[Attempts];
    let row = values![
        task_id = task,
        attempt = attempt,
        worker_id = worker,
        origin = table.encode_message("origin", Some(origin)),
        start_time = NOW,
    ];
    platform.insert_row("attempts.open", table, row, |_| NULL).map(drop)
}

/// Closes the open attempt of `task`, and records the phase and cursor of `session`.
pub fn close_attempt<'a>(
    platform: &MappedSchema,
    task: TaskId,
    session: Option<&Session>,
    outcome: &str,
    detail: &str,
) -> Query<'a, ()> {
    let table = &platform[Attempts];
    let phase = session.and_then(|session| session.phase.as_ref());
    let changes = values![
        end_time = NOW,
        outcome = outcome,
        detail = table.encode_message("detail", Some(detail)),
        end_phase = table.encode_message("end_phase", phase.map(ToString::to_string).as_deref()),
        end_cursor = session.map(|session| session.cursor),
    ];
    let update = statement!(
        "attempts.close",
        table,
        "UPDATE {table} {index(task_id)} SET :changes WHERE {task_id} = :task AND {end_time} IS NULL",
        changes = table.build_set_clause(&changes),
        task
    );
    update.execute().map(drop)
}

/// Returns the outcome that `worker` recorded for `task`, if it is a success, failure or rejection.
pub fn find_recorded_outcome<'a>(
    platform: &MappedSchema,
    task: TaskId,
    worker: &'a str,
) -> Query<'a, Option<AttemptOutcome>> {
    list_for_task(platform, task).map(move |attempts| {
        let worker_attempt = attempts.into_iter().find(|attempt| attempt.worker_id == worker)?;
        match (worker_attempt.outcome?, worker_attempt.detail?) {
            (Known(RecordedOutcome::Succeeded), reason) => Some(AttemptOutcome::Succeeded(reason)),
            (Known(RecordedOutcome::Failed), reason) => Some(AttemptOutcome::Failed(reason)),
            (Known(RecordedOutcome::Rejected), reason) => Some(AttemptOutcome::Rejected(reason)),
            _ => None,
        }
    })
}

/// Reads the 50 newest attempts of `task`, newest first. The list is empty until `migrate` has
/// created the table.
pub fn list_for_task<'a>(platform: &MappedSchema, task: TaskId) -> Query<'a, Vec<AttemptRecord>> {
    if !platform[Attempts].exists() {
        return Query::from_value(Vec::new());
    }
    let table = &platform[Attempts];
    let (columns, read_attempt) = select_into!(table, AttemptRecord {
        task_id: "{task_id}",
        attempt: "{attempt}",
        worker_id: "{worker_id}",
        origin: "{origin}",
        start_time: "{start_time}" => Row::read_time,
        end_time: "{end_time}" => Row::read_time,
        outcome: "{outcome}" => |row| Ok(row.read::<Option<String>>()?.map(Into::into)),
        detail: "{detail}",
        end_phase: "{end_phase}" => |row| Ok(row.read::<Option<String>>()?.map(Into::into)),
        end_cursor: "{end_cursor}",
    });
    let select = statement!(
        "attempts.of_task",
        table,
        "SELECT :columns FROM {table} {index(task_id)}
         WHERE {task_id} = :task ORDER BY {id} DESC LIMIT 50",
        columns,
        task
    );
    select.fetch_all(read_attempt)
}

/// Returns whether an executor attempt has succeeded for any task of `session`.
pub fn has_built<'a>(platform: &MappedSchema, session: SessionId) -> Query<'a, bool> {
    if !platform[Attempts].exists() {
        return Query::from_value(false);
    }
    let tasks = sql!(
        platform[Tasks],
        "SELECT CAST({id} AS SIGNED) FROM {table} {index(business_key)} WHERE {business_key} = :key",
        key = format_business_key(session)
    );
    let select = statement!(
        "attempts.has_built",
        platform[Attempts],
        "SELECT EXISTS (SELECT 1 FROM {table} WHERE {task_id} IN (:tasks) AND {outcome} = 'SUCCEEDED')",
        tasks
    );
    select.fetch_one(|row| row.read())
}
