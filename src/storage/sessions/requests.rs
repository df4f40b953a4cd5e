//! The session updates of user requests. The caller has locked and validated the session's row.

use super::publication::{
    PublicationUpdate, SessionChanges, build_increment_sql, build_ready_values, update_session,
};
use super::read::ActiveKey;
use crate::db::{NOW, NULL, Query, Sql};
use crate::domain::ids::{SessionId, TaskId};
use crate::domain::round::ALGORITHM_VERSION;
use crate::domain::scope::PAYMENT_STATUSES;
use crate::domain::session::SessionStatus::{Cancelled, Init};
use crate::domain::session::{DigestInputs, LIFETIME_HOURS, Order, Session};
use crate::schema::catalog::TableId::Sessions;
use crate::schema::{ColumnValues, MappedSchema, sql, values};
use crate::storage::types::FenceStatus;
use crate::storage::work_set::WorkSetFence;

/// Builds the column values of a session whose round has not started.
fn build_initial_values(platform: &MappedSchema) -> ColumnValues {
    values![
        status = Init,
        failure_phase = NULL,
        failure_reason = platform[Sessions].encode_message("failure_reason", None),
        last_diff_id = 0,
        processed_count = 0,
        inserted_count = 0,
        build_total_count = 0,
        build_max_diff_id = NULL,
    ]
}

fn build_expiry_values() -> ColumnValues {
    values![
        heartbeat_time = NOW,
        expire_time = Sql::from_trusted(format!("NOW() + INTERVAL {LIFETIME_HOURS} HOUR"))
    ]
}

pub fn insert_session<'a>(
    platform: &MappedSchema,
    subject: &DigestInputs,
    key: &ActiveKey,
    revised_order: Option<&Order>,
) -> Query<'a, SessionId> {
    let table = &platform[Sessions];
    let selection = &subject.selection;
    let (scope_key, revise_key) = match key {
        ActiveKey::Scope(key) => (Some(key), None),
        ActiveKey::Revise(key) => (None, Some(key)),
    };
    let mut base_info = serde_json::json!({"projectCompanyIdList": selection.companies});
    if let Some(order) = revised_order {
        base_info["sourceSubmitRound"] = order.submit_round.into();
    }
    let mut row = values![
        mode = <&str>::from(subject.get_mode()),
        operator_id = subject.operator,
        partner_org_id = selection.partner,
        start_month = table.encode_month("start_month", selection.start),
        end_month = table.encode_month("end_month", selection.end),
        project_company_scope_json = selection.companies.to_json(),
        payment_status_scope_json = serde_json::json!(PAYMENT_STATUSES).to_string(),
        selection_algorithm_version = ALGORITHM_VERSION,
        scope_hash = platform.digests().compute_scope_hash(subject),
        active_scope_key = scope_key,
        active_revise_key = revise_key,
        target_payment_order_id = subject.order,
        source_data_version = revised_order.map(|order| order.data_version),
        base_info_json = base_info.to_string(),
        active_task_id = NULL,
        state_version = 0,
        current_operation_version = 0,
        build_worker_id = NULL,
        build_lease_version = 0,
        build_lease_expire_time = NULL,
        build_heartbeat_time = NULL,
        build_config_hash = NULL,
        submit_blocked_flag = false,
        submit_block_reason = table.encode_message("submit_block_reason", None),
        create_time = NOW,
        update_time = NOW,
    ];
    row.extend(build_initial_values(platform).into_iter().chain(build_expiry_values()));
    platform.insert_row("sessions.insert", table, row, |_| NULL).map(SessionId)
}

/// Updates the session if its status and versions still equal those of `expected`.
fn update_if_unchanged<'a>(
    tag: &str,
    platform: &MappedSchema,
    expected: &Session,
    changes: impl Into<SessionChanges>,
) -> Query<'a, FenceStatus> {
    let is_unchanged = sql!(
        platform[Sessions],
        "{status} = :status AND COALESCE({state_version}, 0) = :version
         AND COALESCE({current_operation_version}, 0) = :operation_version",
        status = expected.status,
        version = expected.state_version,
        operation_version = expected.operation_version
    );
    update_session(tag, platform, expected.id, changes, is_unchanged)
}

fn update_locked_session<'a>(
    tag: &str,
    platform: &MappedSchema,
    expected: &Session,
    changes: ColumnValues,
) -> Query<'a, ()> {
    update_if_unchanged(tag, platform, expected, changes)
        .try_map(|fence| fence.require_held("the session's lock"))
}

pub fn bind_task<'a>(platform: &MappedSchema, session: &Session, task: TaskId) -> Query<'a, ()> {
    update_locked_session("sessions.bind_task", platform, session, values![active_task_id = task])
}

pub fn extend_expiry<'a>(platform: &MappedSchema, session: &Session) -> Query<'a, ()> {
    update_locked_session("sessions.keep_alive", platform, session, build_expiry_values())
}

pub fn start_adjustment<'a>(platform: &MappedSchema, session: &Session) -> Query<'a, ()> {
    let mut changes = build_initial_values(platform);
    changes.extend(values![state_version = build_increment_sql(platform, "state_version")]);
    update_locked_session("sessions.start_adjustment", platform, session, changes)
}

pub fn publish_removal<'a>(
    platform: &MappedSchema,
    session: &Session,
    publication: &PublicationUpdate,
) -> WorkSetFence<'a> {
    WorkSetFence(update_if_unchanged(
        "sessions.publish_removal",
        platform,
        session,
        publication.list_changes(platform),
    ))
}

pub fn touch_if_unedited<'a>(platform: &MappedSchema, session: &Session) -> WorkSetFence<'a> {
    WorkSetFence(update_if_unchanged(
        "sessions.touch",
        platform,
        session,
        values![status = session.status],
    ))
}

/// Restores READY and the published `item_count`, because the adjustment reset the counters.
pub fn abandon_adjustment<'a>(
    platform: &MappedSchema,
    session: &Session,
    item_count: usize,
) -> WorkSetFence<'a> {
    let mut changes =
        values![processed_count = item_count, inserted_count = item_count, build_worker_id = NULL];
    changes.extend(build_ready_values(platform));
    WorkSetFence(update_if_unchanged("sessions.abandon_adjustment", platform, session, changes))
}

pub fn cancel_session<'a>(platform: &MappedSchema, session: &Session) -> Query<'a, ()> {
    let changes = values![
        status = Cancelled,
        state_version = build_increment_sql(platform, "state_version"),
        active_scope_key = NULL,
        active_revise_key = NULL,
        active_task_id = NULL,
        build_lease_expire_time = NULL,
    ];
    update_locked_session("sessions.cancel", platform, session, changes)
}
