//! Reads, claims and updates single tasks. Other jobs share the table, so every statement filters
//! by the executor's task type.

use std::time::Duration;

use anyhow::Result;
use secrecy::{ExposeSecret, SecretString};

use super::select_into::{parse_id, read_non_empty, select_into};
use super::sessions;
use super::types::{FenceStatus, LockMode};
use crate::db::{NOW, NULL, Query, Row, Sql, ToSql};
use crate::domain::identity::{TASK_TYPE, TaskData, format_business_key};
use crate::domain::ids::{SessionId, TaskId};
use crate::domain::outcome::NextTaskState;
use crate::domain::session::Session;
use crate::domain::task::TaskStatus::{Cancelled, Failed, Pending, Running};
use crate::domain::task::{ClaimTerms, DEFAULT_MAX_RETRY_COUNT, Task};
use crate::schema::catalog::TableId::{Sessions, Tasks};
use crate::schema::{ColumnValues, MappedSchema, sql, statement, values};

/// The stale timeout of a task that a Java worker runs. That worker stores no claim token and never
/// renews the task.
const JAVA_TIMEOUT_SECONDS: u32 = 600;

/// The upper limit of `LEASE_SECONDS`.
const MAX_LEASE_MINUTES: i64 = 60;
/// A stored timestamp that is further ahead of the database clock is assumed to be in another time
/// zone.
pub const MAX_CLOCK_SKEW_MINUTES: i64 = 10;

/// The fencing token for writes to one task's row.
#[derive(Clone, Debug)]
pub struct Claim {
    pub task: TaskId,
    pub attempt: i64,
    pub token: SecretString,
    /// The task's `request_version` at the time of the claim.
    pub request_version: i64,
}

impl Claim {
    /// Reconstructs the claim on a running `task` whose claim token is `token`.
    pub fn from_task(task: &Task, token: &SecretString) -> Self {
        let Task { id, attempt, request_version, .. } = *task;
        Self { task: id, attempt, token: token.clone(), request_version }
    }
}

pub fn generate_claim_token() -> SecretString {
    uuid::Uuid::new_v4().to_string().into()
}

/// Reads tasks. The lease duration determines when a running task is stale.
#[derive(Clone, Copy)]
pub struct TaskReader<'a> {
    pub platform: &'a MappedSchema,
    pub lease_duration: Duration,
}

impl<'a> TaskReader<'a> {
    pub fn find_by_id(self, id: TaskId, lock: LockMode) -> Query<'a, Option<Task>> {
        let clause = sql!(self.platform[Tasks], "{id} = :id :lock", id, lock);
        into_optional_task(self.select_tasks("tasks.find", Sql::default(), clause, Some(id)))
    }

    pub fn find_by_code(self, code: &str) -> Query<'a, Option<Task>> {
        let table = &self.platform[Tasks];
        let clause = sql!(table, "{task_code} = :code", code);
        into_optional_task(self.select_tasks(
            "tasks.find_by_code",
            sql!(table, "{index(task_code)}"),
            clause,
            None,
        ))
    }

    /// Finds the running task `id` if its claim token equals `token`.
    pub fn find_by_token(self, id: TaskId, token: &SecretString) -> Query<'a, Option<Task>> {
        let clause = sql!(
            self.platform[Tasks],
            "{id} = :id AND {task_status} = :Running AND {claim_token} = :token",
            id,
            Running,
            token = token.expose_secret()
        );
        into_optional_task(self.select_tasks("tasks.find_by_token", Sql::default(), clause, None))
    }

    /// Locks and reads the task if `claim` is still valid.
    pub fn lock_if_owner(self, claim: &Claim) -> Query<'a, Option<Task>> {
        let clause = sql!(
            self.platform[Tasks],
            ":is_owned FOR UPDATE",
            is_owned = build_claim_predicate(self.platform, claim)
        );
        into_optional_task(self.select_tasks(
            "tasks.lock",
            Sql::default(),
            clause,
            Some(claim.task),
        ))
    }

    /// Reads the tasks of all rounds of `session`, newest first.
    pub fn list_for_session(self, session: SessionId) -> Query<'a, Vec<Task>> {
        let table = &self.platform[Tasks];
        let clause = sql!(
            table,
            "{business_key} = :key ORDER BY {id} DESC",
            key = format_business_key(session)
        );
        let rows = self.select_tasks(
            "tasks.of_session",
            sql!(table, "{index(business_key)}"),
            clause,
            None,
        );
        rows.try_map(|rows| rows.into_iter().collect())
    }

    /// Selects the tasks that match `clause`. A row that cannot be decoded yields an `Err` element,
    /// and does not affect the other rows.
    pub(super) fn select_tasks(
        self,
        tag: &str,
        index: Sql,
        clause: Sql,
        locked_id: Option<TaskId>,
    ) -> Query<'a, Vec<Result<Task>>> {
        let table = &self.platform[Tasks];
        let (columns, read_task) = select_into!(table, Task {
            id: "{id}" => parse_id,
            code: "{task_code}" => Row::read_or_default,
            business_key: "{business_key}" => Row::read_or_default,
            data: "{task_data}",
            status: "{task_status}",
            retry_count: "{retry_count}" => Row::read_or_default,
            max_retry_count: "{max_retry_count}" => |row| {
                Ok(row.read::<Option<_>>()?.unwrap_or(DEFAULT_MAX_RETRY_COUNT))
            },
            attempt: "{running_attempt}" => Row::read_or_default,
            request_version: "{request_version}" => Row::read_or_default,
            due_at: "{next_execute_time}" => Row::read_time,
            error: "{error_message}" => read_non_empty,
            age_seconds: "TIMESTAMPDIFF(SECOND, {create_time}, NOW())" => Row::read_or_default,
            is_due: "COALESCE({next_execute_time} <= NOW(), TRUE)",
            is_stale: self.build_stale_predicate(),
            has_claim_token: "{claim_token} <> ''" => Row::read_or_default,
            clock_skew_minutes: build_clock_skew_sql(self.platform),
            algorithm_version: build_algorithm_version_sql(self.platform),
        });
        let select = statement!(
            tag,
            table,
            "SELECT :columns FROM {table} :index WHERE :task_type_predicate AND :clause",
            columns,
            index,
            task_type_predicate = build_task_type_predicate(self.platform),
            clause
        );
        let error_context = locked_id.map_or(tag.into(), |id| format!("the row of task {id}"));
        select
            .with_error_context(error_context)
            .fetch_all(move |row| Ok(row.read_entity("task", read_task)))
    }

    pub(super) fn build_stale_predicate(self) -> Sql {
        sql!(
            self.platform[Tasks],
            "({task_status} = :Running
              AND COALESCE({update_time} <= NOW() - INTERVAL
                IF({claim_token} <> '', :lease, :JAVA_TIMEOUT_SECONDS) SECOND, TRUE)
              AND NOT COALESCE(:lease_is_live, FALSE))",
            Running,
            lease = self.lease_duration.as_secs(),
            JAVA_TIMEOUT_SECONDS,
            lease_is_live = build_task_session_subquery(
                self.platform,
                sessions::build_live_lease_predicate(self.platform)
            )
        )
    }
}

fn into_optional_task(rows: Query<'_, Vec<Result<Task>>>) -> Query<'_, Option<Task>> {
    rows.try_map(|mut rows| rows.pop().transpose())
}

pub(super) fn build_task_type_predicate(platform: &MappedSchema) -> Sql {
    sql!(platform[Tasks], "{task_type} = :TASK_TYPE AND {rows}", TASK_TYPE)
}

/// Builds a subquery that evaluates the expression `value` on the session in the task's business
/// key.
pub(super) fn build_task_session_subquery(platform: &MappedSchema, value: Sql) -> Sql {
    let id = sql!(platform[Tasks], "SUBSTRING_INDEX({business_key}, ':', -1)");
    sessions::build_session_subquery(platform, value, platform[Sessions].convert_id("id", &id))
}

/// Builds an expression for the minutes by which the task's creation time or its session's lease
/// expiry is in the future. It is NULL within the tolerated clock skew.
pub(super) fn build_clock_skew_sql(platform: &MappedSchema) -> Sql {
    let lease_skew = sql!(
        platform[Sessions],
        "IF(:is_live AND {build_lease_expire_time} > NOW() + INTERVAL :minutes MINUTE,
           TIMESTAMPDIFF(MINUTE, NOW(), {build_lease_expire_time}), NULL)",
        is_live = sessions::build_live_lease_predicate(platform),
        minutes = MAX_LEASE_MINUTES + MAX_CLOCK_SKEW_MINUTES
    );
    sql!(
        platform[Tasks],
        "IF(COALESCE({create_time}, {update_time}) > NOW() + INTERVAL :MAX_CLOCK_SKEW_MINUTES MINUTE,
           TIMESTAMPDIFF(MINUTE, NOW(), COALESCE({create_time}, {update_time})), :lease_skew)",
        MAX_CLOCK_SKEW_MINUTES,
        lease_skew = build_task_session_subquery(platform, lease_skew)
    )
}

fn build_algorithm_version_sql(platform: &MappedSchema) -> Sql {
    let version = sql!(
        platform[Sessions],
        "IF(:is_unbuilt AND COALESCE(CAST({active_task_id} AS SIGNED), 0) IN (0, :task),
           {selection_algorithm_version}, NULL)",
        is_unbuilt = sessions::build_unbuilt_predicate(platform),
        task = sql!(platform[Tasks], "CAST({id} AS SIGNED)")
    );
    build_task_session_subquery(platform, version)
}

fn build_claim_predicate(platform: &MappedSchema, claim: &Claim) -> Sql {
    sql!(
        platform[Tasks],
        "{id} = :id AND {task_status} = :Running AND {running_attempt} = :attempt AND {claim_token} = :token",
        id = claim.task,
        Running,
        attempt = claim.attempt,
        token = claim.token.expose_secret()
    )
}

fn update_task<'a>(
    tag: &str,
    platform: &MappedSchema,
    id: TaskId,
    changes: &ColumnValues,
    guard: Sql,
) -> Query<'a, FenceStatus> {
    let table = &platform[Tasks];
    let update = statement!(
        tag,
        table,
        "UPDATE {table} {index(id)} SET :changes WHERE {id} = :id AND :task_type_predicate AND :guard",
        changes = table.build_set_clause(changes),
        id,
        task_type_predicate = build_task_type_predicate(platform),
        guard
    );
    update
        .with_error_context(format!("the row of task {id}"))
        .execute()
        .map(FenceStatus::from_update)
}

/// Claims `task`, which the caller has locked. A future due time is set to `NOW()`, so that a scan
/// selects the task if a manual run crashes.
pub fn claim_task<'a>(
    platform: &MappedSchema,
    task: &Task,
    terms: ClaimTerms,
    token: &SecretString,
) -> Query<'a, Claim> {
    let table = &platform[Tasks];
    let claim = Claim { attempt: task.attempt + 1, ..Claim::from_task(task, token) };
    let changes = values![
        task_status = Running,
        running_attempt = claim.attempt,
        claim_token = token.expose_secret(),
        retry_count = terms.retry_count,
        next_execute_time = sql!(
            table,
            "IF({next_execute_time} <= NOW() AND YEAR({next_execute_time}) > 0, {next_execute_time}, NOW())"
        ),
        update_time = NOW,
    ];
    let is_unchanged = sql!(
        table,
        "{task_status} = :status AND COALESCE({running_attempt}, 0) = :attempt",
        status = task.status,
        attempt = task.attempt
    );
    let update = update_task("tasks.claim", platform, task.id, &changes, is_unchanged);
    update.try_map(|fence| fence.require_held("the task's lock").map(|()| claim))
}

/// Renews `claim`. In a transaction the update also locks the row, so the claim stays valid until
/// the commit.
pub fn renew_if_owner<'a>(platform: &MappedSchema, claim: &Claim) -> Query<'a, FenceStatus> {
    update_task(
        "tasks.renew",
        platform,
        claim.task,
        &values![update_time = NOW],
        build_claim_predicate(platform, claim),
    )
}

pub fn reset_retry_count_if_owner<'a>(
    platform: &MappedSchema,
    claim: &Claim,
) -> Query<'a, FenceStatus> {
    let changes = values![retry_count = 0, update_time = NOW];
    update_task(
        "tasks.forget_failures",
        platform,
        claim.task,
        &changes,
        build_claim_predicate(platform, claim),
    )
}

/// Changes the task from RUNNING to the state `next`, which ends `claim`.
pub fn finish_if_owner<'a>(
    platform: &MappedSchema,
    claim: &Claim,
    next: &NextTaskState<'_>,
) -> Query<'a, FenceStatus> {
    let table = &platform[Tasks];
    let changes = values![
        task_status = next.status,
        claim_token = NULL,
        retry_count = next.retry_count,
        next_execute_time =
            sql!(table, "NOW() + INTERVAL :seconds SECOND", seconds = next.due_in_seconds),
        error_message = table.encode_message("error_message", next.error),
        update_time = NOW,
    ];
    update_task(
        "tasks.finish",
        platform,
        claim.task,
        &changes,
        build_claim_predicate(platform, claim),
    )
}

/// Returns whether any task, including a soft-deleted one, has the task code `code`.
pub fn is_code_taken<'a>(platform: &MappedSchema, code: &str) -> Query<'a, bool> {
    let select = statement!(
        "tasks.code",
        platform[Tasks],
        "SELECT EXISTS (SELECT 1 FROM {table} WHERE {task_code} = :code)",
        code
    );
    select.fetch_one(|row| row.read())
}

pub fn insert_task<'a>(
    platform: &MappedSchema,
    session: &Session,
    code: &str,
    data: &TaskData,
) -> Query<'a, TaskId> {
    let table = &platform[Tasks];
    let row = values![
        task_code = code,
        task_type = TASK_TYPE,
        business_key = format_business_key(data.session_id),
        task_data = serde_json::to_string(data).expect("TaskData has only string keys"),
        task_status = Pending,
        retry_count = 0,
        max_retry_count = DEFAULT_MAX_RETRY_COUNT,
        next_execute_time = NOW,
        running_attempt = 0,
        claim_token = NULL,
        request_version = 0,
        error_message = table.encode_message("error_message", None),
        deleted = 0,
        create_time = NOW,
        update_time = NOW,
    ];
    let evaluate_fill = |fill: &_| platform.get_session_fill_value(session, fill).to_sql();
    platform.insert_row("tasks.insert", table, row, evaluate_fill).map(TaskId)
}

/// Makes `task`, which the caller has locked, due now and resets its retry count. A running task
/// keeps its claim and its `update_time`, which is the owner's heartbeat.
pub fn reschedule_task<'a>(platform: &MappedSchema, task: &Task) -> Query<'a, ()> {
    let table = &platform[Tasks];
    let mut changes = values![
        request_version = task.request_version + 1,
        retry_count = 0,
        next_execute_time = NOW
    ];
    changes.extend(match task.status {
        Running => values![update_time = table.get_column_sql("update_time")],
        _ => values![task_status = Pending, update_time = NOW],
    });
    update_task("tasks.request_again", platform, task.id, &changes, true.to_sql()).map(drop)
}

/// Cancels the task `id` if it is unfinished, which invalidates its claim.
pub fn cancel_task<'a>(platform: &MappedSchema, id: TaskId, reason: &str) -> Query<'a, ()> {
    let table = &platform[Tasks];
    let changes = values![
        task_status = Cancelled,
        claim_token = NULL,
        error_message = table.encode_message("error_message", Some(reason)),
        update_time = NOW,
    ];
    let is_unfinished =
        sql!(table, "{task_status} IN (:Pending, :Running, :Failed)", Pending, Running, Failed);
    update_task("tasks.cancel", platform, id, &changes, is_unfinished).map(drop)
}
