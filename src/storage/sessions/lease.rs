//! The session updates of a worker. See "Ownership" in [`crate::storage`].

use std::time::Duration;

use super::publication::{PublicationUpdate, update_session};
use super::read::{build_live_lease_predicate, build_unbuilt_predicate};
use crate::db::{NOW, NULL, Query, Sql};
use crate::domain::checkpoint::{Checkpoint, Position};
use crate::domain::ids::{SessionId, TaskId};
use crate::domain::session::Session;
use crate::domain::session::SessionStatus::{BuildFailed, Building};
use crate::schema::catalog::TableId::Sessions;
use crate::schema::{ColumnValues, MappedSchema, sql, values};
use crate::storage::types::FenceStatus;
use crate::storage::work_set::WorkSetFence;

/// The fencing token for writes to one session's work set, cursor and status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub session: SessionId,
    pub task: TaskId,
    pub worker: String,
    pub version: i64,
}

fn build_renewal_values(platform: &MappedSchema, duration: Duration) -> ColumnValues {
    let expiry =
        sql!(platform[Sessions], "NOW() + INTERVAL :seconds SECOND", seconds = duration.as_secs());
    values![build_heartbeat_time = NOW, build_lease_expire_time = expiry]
}

fn build_failure_values(platform: &MappedSchema, reason: &str) -> ColumnValues {
    let reason = platform[Sessions].encode_message("failure_reason", Some(reason));
    values![status = BuildFailed, failure_reason = reason, build_lease_expire_time = NULL]
}

fn build_active_task_predicate(platform: &MappedSchema, task: TaskId) -> Sql {
    sql!(
        platform[Sessions],
        "(COALESCE(CONCAT({active_task_id}), '') IN ('', '0') OR {active_task_id} = :task)",
        task
    )
}

fn build_lease_predicate(platform: &MappedSchema, lease: &Lease) -> Sql {
    sql!(
        platform[Sessions],
        "{status} = :Building AND {build_worker_id} = :worker AND {build_lease_version} = :version AND :is_active_task",
        Building,
        worker = lease.worker,
        version = lease.version,
        is_active_task = build_active_task_predicate(platform, lease.task)
    )
}

fn build_checkpoint_predicate(
    platform: &MappedSchema,
    lease: &Lease,
    checkpoint: &Checkpoint,
) -> Sql {
    let table = &platform[Sessions];
    sql!(
        table,
        ":is_held AND {failure_phase} = :phase AND {last_diff_id} = :cursor
         AND COALESCE({processed_count}, 0) = :processed AND COALESCE({inserted_count}, 0) = :inserted
         AND {build_config_hash} <=> :config_hash",
        is_held = build_lease_predicate(platform, lease),
        phase = table.encode_code("failure_phase", checkpoint.position.phase.into()),
        cursor = checkpoint.position.cursor,
        processed = checkpoint.processed_count,
        inserted = checkpoint.inserted_count,
        config_hash = checkpoint.config_hash
    )
}

/// Acquires the lease on `session`, which the caller has locked. Returns `None` if another worker
/// has a live lease.
pub fn acquire_lease<'a>(
    platform: &MappedSchema,
    session: &Session,
    task: TaskId,
    worker: &str,
    duration: Duration,
) -> Query<'a, Option<Lease>> {
    let table = &platform[Sessions];
    let Position { phase, cursor } = Position::from_session(session);
    let lease = Lease {
        session: session.id,
        task,
        worker: worker.into(),
        version: session.lease.version + 1,
    };
    let mut changes = values![
        status = Building,
        build_worker_id = worker,
        build_lease_version = lease.version,
        failure_phase = table.encode_code("failure_phase", phase.into()),
        last_diff_id = cursor,
    ];
    changes.extend(build_renewal_values(platform, duration));
    let is_available = sql!(
        table,
        ":is_unbuilt AND (NOT :lease_is_live OR {build_worker_id} = :worker)",
        is_unbuilt = build_unbuilt_predicate(platform),
        lease_is_live = build_live_lease_predicate(platform),
        worker
    );
    update_session("sessions.acquire", platform, session.id, changes, is_available)
        .map(|fence| (fence == FenceStatus::Held).then_some(lease))
}

pub fn renew_if_leased<'a>(
    platform: &MappedSchema,
    lease: &Lease,
    duration: Duration,
) -> Query<'a, FenceStatus> {
    update_session(
        "sessions.renew",
        platform,
        lease.session,
        build_renewal_values(platform, duration),
        build_lease_predicate(platform, lease),
    )
}

/// Advances the stored checkpoint to `to` if it still equals `from`.
pub fn advance_if_leased<'a>(
    platform: &MappedSchema,
    lease: &Lease,
    from: &Checkpoint,
    to: &Checkpoint,
) -> WorkSetFence<'a> {
    let changes = values![
        failure_phase = platform[Sessions].encode_code("failure_phase", to.position.phase.into()),
        last_diff_id = to.position.cursor,
        processed_count = to.processed_count,
        inserted_count = to.inserted_count,
        build_total_count = to.estimate_total_count(),
        build_max_diff_id = to.estimate.last_row,
        build_config_hash = to.config_hash,
    ];
    WorkSetFence(update_session(
        "sessions.advance",
        platform,
        lease.session,
        changes,
        build_checkpoint_predicate(platform, lease, from),
    ))
}

/// Sets the session to READY if the stored checkpoint still equals `checkpoint`.
pub fn publish_if_leased<'a>(
    platform: &MappedSchema,
    lease: &Lease,
    checkpoint: &Checkpoint,
    publication: &PublicationUpdate,
) -> WorkSetFence<'a> {
    let guard = build_checkpoint_predicate(platform, lease, checkpoint);
    WorkSetFence(update_session(
        "sessions.publish",
        platform,
        lease.session,
        publication.list_changes(platform),
        guard,
    ))
}

/// Clears `build_config_hash`, so that no worker resumes from the checkpoint. The cursor is kept
/// for diagnosis.
pub fn invalidate_checkpoint_if_leased<'a>(
    platform: &MappedSchema,
    lease: &Lease,
) -> Query<'a, FenceStatus> {
    let changes = values![build_config_hash = NULL];
    update_session(
        "sessions.invalidate_checkpoint",
        platform,
        lease.session,
        changes,
        build_lease_predicate(platform, lease),
    )
}

pub fn release_if_leased<'a>(platform: &MappedSchema, lease: &Lease) -> Query<'a, FenceStatus> {
    let changes = values![build_lease_expire_time = Sql::from_trusted("NOW() - INTERVAL 1 SECOND")];
    update_session(
        "sessions.release",
        platform,
        lease.session,
        changes,
        build_lease_predicate(platform, lease),
    )
}

pub fn fail_if_leased<'a>(
    platform: &MappedSchema,
    lease: &Lease,
    reason: &str,
) -> Query<'a, FenceStatus> {
    update_session(
        "sessions.fail",
        platform,
        lease.session,
        build_failure_values(platform, reason),
        build_lease_predicate(platform, lease),
    )
}

/// Sets an unleased session to BUILD_FAILED, so that the platform's UI stops polling it. Used when
/// `task` fails before it acquires the lease.
pub fn fail_if_unleased<'a>(
    platform: &MappedSchema,
    id: SessionId,
    task: TaskId,
    reason: &str,
) -> Query<'a, FenceStatus> {
    let is_waiting = sql!(
        platform[Sessions],
        ":is_unbuilt AND NOT :lease_is_live AND :is_active_task",
        is_unbuilt = build_unbuilt_predicate(platform),
        lease_is_live = build_live_lease_predicate(platform),
        is_active_task = build_active_task_predicate(platform, task)
    );
    update_session(
        "sessions.fail",
        platform,
        id,
        build_failure_values(platform, reason),
        is_waiting,
    )
}
