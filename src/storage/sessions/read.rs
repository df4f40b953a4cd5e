//! Reads sessions.

use anyhow::{Context, Result};

use crate::db::{Query, Row, Sql, ToSql};
use crate::domain::ids::{OrderId, SessionId, TaskId};
use crate::domain::packed_values::PackedValues;
use crate::domain::session::SessionStatus::{BuildFailed, Building, Init};
use crate::domain::session::{Session, SessionError, StoredLease};
use crate::schema::catalog::TableId::{Sessions, Tasks};
use crate::schema::profile::codes::CodeSet;
use crate::schema::{MappedSchema, sql, statement};
use crate::storage::select_into::{parse_id, read_non_empty, select_into};
use crate::storage::types::LockMode;

/// The deduplication key of a request. It is unique among active sessions.
pub enum ActiveKey {
    Scope(String),
    Revise(String),
}

impl ActiveKey {
    pub fn is_held_by(&self, session: &Session) -> bool {
        match self {
            Self::Scope(key) => session.scope_key.as_ref() == Some(key),
            Self::Revise(key) => session.revise_key.as_ref() == Some(key),
        }
    }
}

pub(in crate::storage) fn build_live_lease_predicate(platform: &MappedSchema) -> Sql {
    sql!(
        platform[Sessions],
        "({status} = :Building AND COALESCE({build_lease_expire_time} > NOW(), FALSE))",
        Building
    )
}

pub(in crate::storage) fn build_unbuilt_predicate(platform: &MappedSchema) -> Sql {
    sql!(
        platform[Sessions],
        "{status} IN (:Init, :Building, :BuildFailed)",
        Init,
        Building,
        BuildFailed
    )
}

/// Builds a subquery that evaluates the expression `value` on the session `id`.
pub(in crate::storage) fn build_session_subquery(
    platform: &MappedSchema,
    value: Sql,
    id: Sql,
) -> Sql {
    sql!(platform[Sessions], "(SELECT :value FROM {table} WHERE {id} = :id AND {rows})", value, id)
}

/// Selects the sessions that match `clause`, which may end with ORDER BY and LIMIT. A row that
/// cannot be decoded yields an `Err` element, and does not affect the other rows.
pub fn select_sessions<'a>(
    platform: &'a MappedSchema,
    tag: &str,
    clause: Sql,
) -> Query<'a, Vec<Result<Session>>> {
    let table = &platform[Sessions];
    let read_month = |row: &mut Row<'_>, name| {
        let month = table.get_month_format().parse_month(&row.read_text()?);
        anyhow::Ok(month.map_err(|error| SessionError::InvalidMonth(name, error)))
    };
    let sources = platform.list_session_fill_sources().into_iter();
    let fill_sources = Vec::from_iter(sources.map(|(_, column)| &column.sql));
    let (lease_columns, read_lease) = select_into!(table, StoredLease {
        worker: "{build_worker_id}" => read_non_empty,
        version: "{build_lease_version}" => Row::read_or_default,
        expires_at: "{build_lease_expire_time}" => Row::read_time,
        renewed_at: "{build_heartbeat_time}" => Row::read_time,
        is_live: build_live_lease_predicate(platform) => Row::read_or_default,
    });
    let (columns, read_session) = select_into!(table, Session {
        id: "{id}" => parse_id,
        mode: "{mode}" => |row| Ok(row.read_or_default::<String>()?.into()),
        status: "{status}",
        operator: "{operator_id}",
        partner: "{partner_org_id}",
        months: "{start_month}, {end_month}" => |row| {
            let start = read_month(row, "start_month")?;
            let end = read_month(row, "end_month")?;
            Ok(start.and_then(|start| Ok((start, end?))))
        },
        companies_json: "{project_company_scope_json}",
        payment_statuses_json: "{payment_status_scope_json}",
        algorithm_version: "{selection_algorithm_version}",
        scope_hash: "{scope_hash}" => read_non_empty,
        scope_key: "{active_scope_key}" => read_non_empty,
        revise_key: "{active_revise_key}" => read_non_empty,
        order: "{target_payment_order_id}" => |row| Ok(read_optional_id(row)?.map(OrderId)),
        order_version: "{source_data_version}",
        base_info_json: "{base_info_json}",
        active_task: "{active_task_id}" => |row| Ok(read_optional_id(row)?.map(TaskId)),
        state_version: "{state_version}" => Row::read_or_default,
        operation_version: "{current_operation_version}" => Row::read_or_default,
        lease: lease_columns => read_lease,
        config_hash: "{build_config_hash}",
        phase: "{failure_phase}" => |row| {
            Ok(read_non_empty(row)?.map(|code| platform.codes().format_code(CodeSet::Phase, &code).into()))
        },
        cursor: "{last_diff_id}" => Row::read_or_default,
        processed_count: "{processed_count}" => Row::read_or_default,
        inserted_count: "{inserted_count}" => Row::read_or_default,
        total_count: "{build_total_count}" => Row::read_or_default,
        failure_reason: "{failure_reason}" => read_non_empty,
        is_submit_blocked: "{submit_blocked_flag}" => Row::read_or_default,
        submit_block_reason: "{submit_block_reason}" => read_non_empty,
        created_at: "{create_time}" => Row::read_time,
        copied_values: fill_sources => |row| Ok(PackedValues::new(&row.read_remaining())),
    });
    let select = statement!(
        tag,
        table,
        "SELECT :columns FROM {table} WHERE {rows} AND :clause",
        columns,
        clause
    );
    select.fetch_all(move |row| Ok(row.read_entity("session", read_session)))
}

/// In a NOT NULL column, the empty string and 0 also mean `None`.
fn read_optional_id(row: &mut Row<'_>) -> Result<Option<i64>> {
    let id = read_non_empty(row)?
        .map(|id| id.parse().with_context(|| format!("id is {id:?}, expected a 64-bit integer")));
    Ok(id.transpose()?.filter(|id| *id != 0))
}

/// Finds the session `id`. The inner `Result` is an error if its row cannot be decoded.
pub fn try_find_session(
    platform: &MappedSchema,
    id: SessionId,
    lock: LockMode,
) -> Query<'_, Option<Result<Session>>> {
    let query = select_sessions(
        platform,
        "sessions.find",
        sql!(platform[Sessions], "{id} = :id :lock", id, lock),
    );
    query.with_error_context(&format!("the row of session {id}")).map(|mut sessions| sessions.pop())
}

pub fn find_session(
    platform: &MappedSchema,
    id: SessionId,
    lock: LockMode,
) -> Query<'_, Option<Session>> {
    try_find_session(platform, id, lock).try_map(Option::transpose)
}

/// Finds the session that has `key`, including a soft-deleted one.
pub fn find_active<'a>(platform: &MappedSchema, key: &ActiveKey) -> Query<'a, Option<SessionId>> {
    let (column, key) = match key {
        ActiveKey::Scope(key) => (platform[Sessions].get_column_sql("active_scope_key"), key),
        ActiveKey::Revise(key) => (platform[Sessions].get_column_sql("active_revise_key"), key),
    };
    let select = statement!(
        "sessions.find_active",
        platform[Sessions],
        "SELECT {id} FROM {table} WHERE :column = :key",
        column,
        key
    );
    select.fetch_optional(|row| row.read())
}

/// Finds the session whose `active_task_id` is `task`. This is a table scan, so it is used only if
/// the task's row does not identify its session.
pub fn find_by_active_task<'a>(
    platform: &MappedSchema,
    task: TaskId,
) -> Query<'a, Option<SessionId>> {
    let select = statement!(
        "sessions.waiting_for",
        platform[Sessions],
        "SELECT {id} FROM {table} WHERE {active_task_id} = :task AND {rows}",
        task
    );
    select.fetch_optional(|row| row.read())
}

/// Lists up to `limit` sessions, newest first. `only_stuck` selects those whose build failed, and
/// those that are unbuilt, unleased and unchanged for one minute.
pub fn list_sessions(
    platform: &MappedSchema,
    only_stuck: bool,
    limit: u32,
) -> Query<'_, Vec<Result<Session>>> {
    let table = &platform[Sessions];
    let is_stuck = sql!(
        table,
        "({status} = :BuildFailed OR (:is_unbuilt AND NOT :lease_is_live
           AND COALESCE({update_time}, {create_time}) < NOW() - INTERVAL 1 MINUTE))",
        BuildFailed,
        is_unbuilt = build_unbuilt_predicate(platform),
        lease_is_live = build_live_lease_predicate(platform)
    );
    let predicate = if only_stuck { is_stuck } else { true.to_sql() };
    select_sessions(
        platform,
        "sessions.list",
        sql!(table, ":predicate ORDER BY {id} DESC LIMIT :limit", predicate, limit),
    )
}

pub fn list_newest_ids<'a>(platform: &MappedSchema, limit: u32) -> Query<'a, Vec<SessionId>> {
    statement!(
        "sessions.newest_ids",
        platform[Sessions],
        "SELECT {id} FROM {table} WHERE {rows} ORDER BY {id} DESC LIMIT :limit",
        limit
    )
    .fetch_column()
}

/// Reads the newest sessions, and the newest with each type of active key, for digest validation.
pub fn list_digest_examples(platform: &MappedSchema) -> Query<'_, Vec<Session>> {
    select_newest_and_active(platform, 20, 20)
        .map(|sessions| sessions.into_iter().flatten().collect())
}

/// Reads the sessions that have an active key, and the newest sessions. The result may contain
/// duplicates.
pub fn list_active_or_recent(platform: &MappedSchema) -> Query<'_, Vec<Result<Session>>> {
    select_newest_and_active(platform, 200, 5000)
}

fn select_newest_and_active(
    platform: &MappedSchema,
    newest_limit: usize,
    active_limit: usize,
) -> Query<'_, Vec<Result<Session>>> {
    let table = &platform[Sessions];
    let clauses = [
        sql!(table, "TRUE ORDER BY {id} DESC LIMIT :newest_limit", newest_limit),
        // `ORDER BY id + 0` stops the optimizer from scanning the primary key.
        sql!(
            table,
            "{active_scope_key} IS NOT NULL ORDER BY {id} + 0 DESC LIMIT :active_limit",
            active_limit
        ),
        sql!(
            table,
            "{active_revise_key} IS NOT NULL ORDER BY {id} + 0 DESC LIMIT :active_limit",
            active_limit
        ),
    ];
    let selects = clauses.map(|clause| select_sessions(platform, "sessions.newest", clause));
    Query::all(selects).map(|lists| lists.into_iter().flatten().collect())
}

/// Reads the age in seconds of the oldest unbuilt round of the `window` newest sessions.
pub(in crate::storage) fn read_longest_wait_seconds<'a>(
    platform: &MappedSchema,
    window: usize,
) -> Query<'a, i64> {
    let task =
        platform[Tasks].convert_id("id", &platform[Sessions].get_column_sql("active_task_id"));
    let select = statement!(
        "sessions.longest_wait",
        platform[Sessions],
        "SELECT TIMESTAMPDIFF(SECOND, MIN(since), NOW()) FROM (
           SELECT IF(:is_unbuilt AND {rows}, COALESCE(:task_created, {create_time}), NULL) AS since
           FROM {table} ORDER BY {id} DESC LIMIT :window) AS newest",
        is_unbuilt = build_unbuilt_predicate(platform),
        window,
        task_created =
            sql!(platform[Tasks], "(SELECT {create_time} FROM {table} WHERE {id} = :task)", task)
    );
    select.fetch_one(|row| row.read_or_default())
}
