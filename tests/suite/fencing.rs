//! No late write of a replaced worker changes anything. The production statements run on
//! connections whose clock stands still, so no timestamp can tell the two workers apart.

use std::time::Duration;

use selection_executor::builder::{RoundBuilder, RunLog, WriterConfig};
use selection_executor::db::{DbError, Pool, Query, Sql, Statement};
use selection_executor::domain::checkpoint::{Checkpoint, Phase, Position};
use selection_executor::domain::ids::{SessionId, TaskId};
use selection_executor::domain::outcome::NextTaskState;
use selection_executor::domain::round::{Eligibility, Round};
use selection_executor::domain::session::Session;
use selection_executor::domain::task::TaskStatus;
use selection_executor::schema::MappedSchema;
use selection_executor::storage::context::AppContext;
use selection_executor::storage::sessions::{self, Lease, PublicationUpdate};
use selection_executor::storage::tasks::{self, Claim};
use selection_executor::storage::{FenceStatus, LockMode, WorkSetTransaction, WorkSetWrite};
use selection_executor::worker::read_task_session;

use crate::support::{TestContext, assert_contains};

const NOW: &str = "2027-01-02 12:00:00";
const LEASE: Duration = Duration::from_secs(30);

struct Owner {
    claim: Claim,
    lease: Lease,
    round: Round,
    session: Session,
}

/// One connection, whose clock stands at [`NOW`].
struct AtNoon<'a> {
    world: &'a TestContext,
    platform: &'a MappedSchema,
    db: Pool,
}

fn ending_as(status: TaskStatus) -> NextTaskState<'static> {
    NextTaskState { status, retry_count: 0, due_in_seconds: 0, error: None }
}

impl<'a> AtNoon<'a> {
    async fn in_world(world: &'a TestContext) -> Self {
        let noon =
            Self { world, platform: &world.services.platform, db: world.create_pool(3600, 1) };
        let stop_the_clock = Sql::from_trusted(format!("SET timestamp = UNIX_TIMESTAMP('{NOW}')"));
        noon.run(Statement::new("test", stop_the_clock).execute()).await;
        noon
    }

    async fn run<T: Send>(&self, query: Query<'_, T>) -> T {
        self.db.run(query).await.unwrap()
    }

    async fn take(&self, id: SessionId, worker: &str) -> Owner {
        let Self { world, platform, .. } = *self;
        let task = TaskId(world.query_task(id, "id").await.parse().unwrap());
        let task =
            self.run(world.services.task_reader().find_by_id(task, LockMode::None)).await.unwrap();
        let terms = task.compute_claim_terms(true).unwrap();
        let claim = self
            .run(tasks::claim_task(platform, &task, terms, &tasks::generate_claim_token()))
            .await;
        let now = self.run(read_task_session(platform, &task, LockMode::None)).await;
        let (Eligibility::Build(round), Some(session)) = (now.eligibility, now.session) else {
            panic!("nothing to build")
        };
        let lease =
            self.run(sessions::acquire_lease(platform, &session, task.id, worker, LEASE)).await;
        Owner { claim, lease: lease.unwrap(), round: *round, session }
    }

    async fn task_writes(&self, claim: &Claim) -> Vec<FenceStatus> {
        use TaskStatus::{Cancelled, Failed, Pending, Success};
        let platform = self.platform;
        let finish = |status| tasks::finish_if_owner(platform, claim, &ending_as(status));
        let writes = [
            tasks::renew_if_owner(platform, claim),
            tasks::reset_retry_count_if_owner(platform, claim),
            // Every outcome is recorded only after this lock.
            self.world
                .services
                .task_reader()
                .lock_if_owner(claim)
                .map(|task| task.map_or(FenceStatus::Lost, |_| FenceStatus::Held)),
        ];
        self.run(Query::all(
            writes.into_iter().chain([Success, Failed, Cancelled, Pending].map(finish)),
        ))
        .await
    }

    /// Those that match a checkpoint are given the stored one, so only the lease can stop them.
    async fn session_writes(&self, lease: &Lease) -> Vec<FenceStatus> {
        let platform = self.platform;
        let session = self
            .run(sessions::find_session(platform, lease.session, LockMode::None))
            .await
            .unwrap();
        let stored = Checkpoint::from_session(&session);
        let position = Position { phase: Phase::NewCandidate, cursor: 999 };
        let publication = PublicationUpdate::default();
        let mut fences = Vec::new();
        for fence in [
            sessions::advance_if_leased(
                platform,
                lease,
                &stored,
                &Checkpoint { position, ..stored.clone() },
            ),
            sessions::publish_if_leased(platform, lease, &stored, &publication),
        ] {
            let transaction = WorkSetTransaction::new(self.db.begin_transaction().await.unwrap());
            fences.push(
                match transaction.write_and_check_fence(WorkSetWrite::empty(), fence).await {
                    Ok(_) => FenceStatus::Held,
                    Err(error)
                        if matches!(error.downcast_ref(), Some(DbError::ConcurrentChange(_))) =>
                    {
                        FenceStatus::Lost
                    }
                    Err(error) => panic!("{error:#}"),
                },
            );
        }
        let others = [
            sessions::renew_if_leased(platform, lease, LEASE),
            sessions::release_if_leased(platform, lease),
            sessions::fail_if_leased(platform, lease, "late"),
        ];
        [fences, self.run(Query::all(others)).await].concat()
    }
}

/// The number of items that it has built.
async fn build(
    services: &AppContext,
    owner: &Owner,
    claim: &Claim,
    lease: &Lease,
    from: Session,
) -> anyhow::Result<i64> {
    let writing = &WriterConfig {
        writer_count: 4,
        rate_limiter: Default::default(),
        rows_built: Default::default(),
    };
    let (round, log) = (&owner.round, &RunLog::new(|_| ()));
    let build = RoundBuilder {
        services,
        writer_config: writing,
        round,
        claim,
        lease,
        has_failed_before: false,
        furthest_failed_position: None,
        follows_java_worker: false,
        log,
    };
    Ok(build.run(from).await?.item_count)
}

#[tokio::test]
async fn in_a_hundred_takeovers_every_late_write_changes_nothing() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    let (noon, services) = (AtNoon::in_world(&world).await, &world.services);
    for round in 0..100 {
        let id = world.create_new_session(&[101]).await;
        let a = noon.take(id, "a").await;
        world.update_task(id, "update_time = '2026-01-01'").await;
        world.update_session(id, "build_lease_expire_time = '2026-01-01'").await;
        // In turn, all that tells B from A is the lease version, or the token and the worker id.
        if round % 2 == 1 {
            world.update_task(id, "running_attempt = 0").await;
            world.update_session(id, "build_lease_version = 0").await;
        }
        let b = noon.take(id, if round % 2 == 1 { "b" } else { "a" }).await;
        assert_eq!(world.query_task(id, "update_time").await, NOW);

        let before = world.read_checksums().await;
        assert_eq!(noon.task_writes(&a.claim).await, [FenceStatus::Lost; 7]);
        assert_eq!(noon.session_writes(&a.lease).await, [FenceStatus::Lost; 5]);
        assert_eq!(
            noon.run(sessions::fail_if_unleased(noon.platform, id, a.claim.task, "late")).await,
            FenceStatus::Lost
        );
        assert_eq!(
            noon.run(sessions::acquire_lease(noon.platform, &a.session, a.claim.task, "c", LEASE))
                .await,
            None
        );
        // Items and cursor, and then accounts and READY with each of the two fences alone.
        assert_contains(
            build(services, &a, &a.claim, &a.lease, a.session.clone()).await.unwrap_err(),
            "lease was lost",
        );
        let hash = services.load_round_config(&a.round).await.unwrap().hash;
        let at_the_end =
            Session { phase: Some("NEW_CANDIDATE".into()), cursor: 1, ..a.session.clone() };
        let checkpoint = Checkpoint::from_session(&at_the_end).with_signature(&a.round, &hash);
        let at_the_end = Session { config_hash: checkpoint.config_hash, ..at_the_end };
        assert_contains(
            build(services, &a, &b.claim, &a.lease, at_the_end.clone()).await.unwrap_err(),
            "lease was lost",
        );
        assert_contains(
            build(services, &a, &a.claim, &b.lease, at_the_end).await.unwrap_err(),
            "claim was lost",
        );
        services.db.wait_for_cleanup().await;
        assert_eq!(world.read_checksums().await, before);

        assert_eq!(build(services, &b, &b.claim, &b.lease, b.session.clone()).await.unwrap(), 1);
        assert_eq!(
            noon.run(tasks::finish_if_owner(
                noon.platform,
                &b.claim,
                &ending_as(TaskStatus::Success)
            ))
            .await,
            FenceStatus::Held
        );
        assert_eq!(world.query_task(id, "task_status, claim_token").await, "2 NULL");
        assert_eq!(
            noon.session_writes(&b.lease).await,
            [FenceStatus::Lost; 5],
            "READY ends the lease"
        );
        world.cancel_session(id).await;
    }
}

#[tokio::test]
async fn each_condition_of_a_fence_holds_by_itself() {
    let world = TestContext::new().await;
    let (noon, id) = (AtNoon::in_world(&world).await, world.create_new_session(&[101]).await);
    let owner = noon.take(id, "a").await;
    let token = world.query_task(id, "claim_token").await;
    let with_token = |token: &str| Claim { token: token.into(), ..owner.claim.clone() };
    let forged = uuid::Uuid::new_v4().to_string();
    for (stored, claim) in [
        ("", with_token("")),
        ("", with_token(&forged)),
        ("claim_token = NULL", with_token("")),
        ("claim_token = NULL", owner.claim.clone()),
        ("running_attempt = 2", owner.claim.clone()),
        ("task_status = 4", owner.claim.clone()),
        ("task_type = 'ANOTHER_JOB'", owner.claim.clone()),
        ("deleted = 1", owner.claim.clone()),
    ] {
        world.update_task(id, stored).await;
        let before = world.read_checksums().await;
        assert_eq!(noon.task_writes(&claim).await, [FenceStatus::Lost; 7], "{stored}");
        assert_eq!(world.read_checksums().await, before);
        let restored = format!(
            "claim_token = '{token}', running_attempt = 1, task_status = 1, deleted = 0, \
             task_type = 'RESIDENT_INCOME_PAYMENT_SESSION_BUILD'"
        );
        world.update_task(id, &restored).await;
        assert_eq!(
            noon.run(tasks::renew_if_owner(noon.platform, &owner.claim)).await,
            FenceStatus::Held
        );
    }
    for stored in [
        "status = 'EXPIRED'",
        "active_task_id = 9",
        "build_worker_id = 'b'",
        "build_lease_version = 2",
    ] {
        world.update_session(id, stored).await;
        assert_eq!(noon.session_writes(&owner.lease).await, [FenceStatus::Lost; 5], "{stored}");
        world
            .update_session(
                id,
                "status = 'BUILDING', active_task_id = 1, build_worker_id = 'a', \
            build_lease_version = 1",
            )
            .await;
        assert_eq!(
            noon.run(sessions::renew_if_leased(noon.platform, &owner.lease, LEASE)).await,
            FenceStatus::Held
        );
    }
}
