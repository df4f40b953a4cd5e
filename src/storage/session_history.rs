//! What `compare` reads about past sessions and their tasks.

use std::collections::{BTreeMap, BTreeSet};

use chrono::NaiveDateTime;
use itertools::Itertools;

use crate::db::{Query, Sql};
use crate::domain::identity::{TaskData, parse_business_key};
use crate::domain::ids::{PartnerId, SessionId};
use crate::domain::packed_values::PackedValues;
use crate::domain::round::ALGORITHM_VERSION;
use crate::domain::session::SessionStatus;
use crate::domain::session::SessionStatus::{Completed, Submitting};
use crate::domain::task::TaskStatus::Cancelled;
use crate::schema::catalog::TableId::{Attempts, Sessions, Tasks};
use crate::schema::{Column, MappedSchema, sql, statement};

/// A first build or a scope adjustment.
pub struct StoredRound {
    pub data: TaskData,
    pub created_at: Option<NaiveDateTime>,
}

/// The tasks with these codes, except cancelled ones and those with unreadable `task_data`.
pub fn find_rounds<'a>(platform: &MappedSchema, codes: &[String]) -> Query<'a, Vec<StoredRound>> {
    if codes.is_empty() {
        return Query::from_value(Vec::new());
    }
    let select = statement!(
        "tasks.rounds",
        platform[Tasks],
        "SELECT {task_data}, {create_time} FROM {table}
         WHERE {task_code} IN (:codes) AND {task_status} <> :Cancelled",
        codes = codes.iter().map(String::as_str).unique().collect_vec(),
        Cancelled
    );
    select.fold(Vec::new(), |rounds, row| {
        if let Ok(data) = serde_json::from_str(&row.read_or_default::<String>()?) {
            rounds.push(StoredRound { data, created_at: row.read_time()? });
        }
        Ok(())
    })
}

/// The part of a session's row that can be read even if the rest cannot.
#[derive(Clone, Debug)]
pub struct SessionSummary {
    pub id: SessionId,
    pub status: SessionStatus,
    pub partner: Option<PartnerId>,
    pub is_revise: bool,
    pub is_adjusted: bool,
    pub has_our_algorithm: bool,
    pub created_at: Option<NaiveDateTime>,
}

/// Newest first.
pub fn list_summaries<'a>(platform: &MappedSchema, limit: u32) -> Query<'a, Vec<SessionSummary>> {
    select_summaries(
        platform,
        sql!(platform[Sessions], "TRUE ORDER BY {id} DESC LIMIT :limit", limit),
    )
}

pub fn find_summary<'a>(
    platform: &MappedSchema,
    id: SessionId,
) -> Query<'a, Option<SessionSummary>> {
    select_summaries(platform, sql!(platform[Sessions], "{id} = :id", id))
        .map(|mut summaries| summaries.pop())
}

fn select_summaries<'a>(platform: &MappedSchema, filter: Sql) -> Query<'a, Vec<SessionSummary>> {
    let select = statement!(
        "sessions.summaries",
        platform[Sessions],
        "SELECT {id}, {status}, {partner_org_id}, {mode}, {current_operation_version},
           {selection_algorithm_version}, {create_time}
         FROM {table} WHERE {rows} AND :filter",
        filter
    );
    select.fetch_all(|row| {
        Ok(SessionSummary {
            id: row.read()?,
            status: row.read().unwrap_or(SessionStatus::Unknown("NULL".into())),
            partner: row.read().ok(),
            is_revise: row.read_or_default::<String>()? == "REVISE",
            is_adjusted: row.read::<i64>().is_ok_and(|version| version > 0),
            has_our_algorithm: row.read_or_default::<String>()? == ALGORITHM_VERSION,
            created_at: row.read_time()?,
        })
    })
}

/// The values of further columns of the session's row.
pub fn read_columns<'a>(
    platform: &MappedSchema,
    id: SessionId,
    columns: &[&Column],
) -> Query<'a, PackedValues> {
    if columns.is_empty() {
        return Query::from_value(PackedValues::default());
    }
    let select = statement!(
        "sessions.columns",
        platform[Sessions],
        "SELECT :columns FROM {table} WHERE {id} = :id",
        columns = columns.iter().map(|column| &column.sql).collect_vec(),
        id
    );
    select.fetch_one(|row| Ok(PackedValues::new(&row.read_remaining())))
}

/// The sessions of this executor's `limit` newest successful attempts.
pub fn list_built_by_us<'a>(platform: &MappedSchema, limit: u32) -> Query<'a, BTreeSet<SessionId>> {
    if !platform[Attempts].exists() {
        return Query::from_value(BTreeSet::new());
    }
    let attempts = sql!(
        platform[Attempts],
        "SELECT {task_id} AS built_task_id FROM {table} WHERE {outcome} = 'SUCCEEDED'
         ORDER BY {id} DESC LIMIT :limit",
        limit
    );
    let select = statement!(
        "tasks.built_by_us",
        platform[Tasks],
        "SELECT {business_key} FROM (:attempts) AS built JOIN {table} ON {id} = built.built_task_id",
        attempts
    );
    select
        .fetch_column::<Option<String>>()
        .map(|keys| keys.iter().flatten().filter_map(|key| parse_business_key(key)).collect())
}

/// For each partner with a submitted session, when the newest of those last changed; `None` if the
/// session table has no `update_time`. Scans the table.
pub fn find_last_submissions<'a>(
    platform: &MappedSchema,
) -> Query<'a, BTreeMap<Option<PartnerId>, Option<NaiveDateTime>>> {
    let select = statement!(
        "sessions.last_submissions",
        platform[Sessions],
        "SELECT {partner_org_id}, MAX({update_time}) FROM {table}
         WHERE {status} IN (:Submitting, :Completed) GROUP BY {partner_org_id}",
        Submitting,
        Completed
    );
    select.fetch_all(|row| Ok((row.read().ok(), row.read_time()?))).map(BTreeMap::from_iter)
}
