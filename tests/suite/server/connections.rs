//! Connection limits, half-open connections and an unresponsive database server.

use selection_executor::domain::ids::SessionId;

use super::{create_small_sessions, run_scan};
use crate::support::{
    Dialect, MockAdmin, Proxy, ServeProcess, TestContext, assert_contains, wait_until,
};

/// With this lease no statement timeout expires during a test, so only the watchdog can detect a
/// dead connection.
const LONG_LEASE: [(&str, &str); 1] = [("LEASE_SECONDS", "3600")];

async fn create_limited_account(world: &TestContext, max_connections: u32) -> String {
    let url = world.create_account("few", "ALL").await;
    world
        .execute_sql(format!(
            "ALTER USER {} WITH MAX_USER_CONNECTIONS {max_connections}",
            world.get_user_name()
        ))
        .await;
    url
}

/// Creates four due sessions, and returns each with the digest of a fault-free build.
async fn create_due_sessions(world: &TestContext) -> Vec<(SessionId, String)> {
    let mut due_sessions = Vec::new();
    for (partner, revise) in [(1, false), (1, true), (2, false), (2, true)] {
        let request = TestContext::build_request(
            &Vec::from_iter(partner * 100 + 1..=partner * 100 + 20),
            revise,
        );
        let expected = world.compute_reference_digest(&request).await;
        due_sessions.push((world.create_session(&request).await, expected));
    }
    due_sessions
}

#[tokio::test]
async fn heartbeats_continue_while_four_builds_share_ten_connections() {
    let world = TestContext::with_sample([200, 200, 0]).await;
    let admin = MockAdmin::start(Dialect::V2_3).await;
    let due_sessions = create_due_sessions(&world).await;
    let url = create_limited_account(&world, 10).await;
    let server =
        ServeProcess::start(&url, &admin, &[("LEASE_SECONDS", "6"), ("BUILD_WRITERS", "4")]).await;
    let barrier = world.block_writes("INSERT ON selection_session_item", "TRUE").await;

    server.console.trigger_job(1, "").await;
    // Blocked batches now occupy every connection that is available to builds.
    world.wait_for_blocked_write().await;
    let since = world.query_row("SELECT NOW() + INTERVAL 2 SECOND").await;
    let unrenewed = format!(
        "SELECT COUNT(*) FROM selection_session WHERE status = 'BUILDING' AND build_heartbeat_time < '{since}'"
    );
    world.wait_for_row(unrenewed, "0").await;
    assert_eq!(
        world.query_number("SELECT COUNT(*) FROM fi_async_task WHERE task_status = 3").await,
        0
    );
    drop(barrier);

    assert_contains(admin.wait_for_result(1).await.1, "selected=4 success=4");
    for (id, expected) in due_sessions {
        assert_eq!(world.compute_digest(id).await, expected);
        assert_eq!(world.query_task(id, "running_attempt").await, "1");
    }
}

#[tokio::test]
async fn four_builds_succeed_with_a_limit_of_two_connections() {
    let world = TestContext::with_sample([150, 30, 0]).await;
    let due_sessions = create_due_sessions(&world).await;
    let url = create_limited_account(&world, 2).await;
    let output = run_scan(&url, &[]).await;
    assert!(output.stdout.contains("selected=4 success=4"), "{output:?}");
    for (id, expected) in due_sessions {
        assert_eq!(world.compute_digest(id).await, expected);
    }
}

#[tokio::test]
async fn one_dead_connection_invalidates_all_pooled_connections() {
    let world = TestContext::new().await;
    let admin = MockAdmin::start(Dialect::V2_3).await;
    let proxy = Proxy::start(&world.url).await;
    let server = ServeProcess::start(&proxy.url, &admin, &LONG_LEASE).await;
    // Four builds that block concurrently leave several connections in the pool.
    create_small_sessions(&world, 4).await;
    let barrier = world.block_writes("INSERT ON selection_session_item", "TRUE").await;
    server.console.trigger_job(1, "").await;
    wait_until("four writes are blocked", async || {
        (world.count_blocked_writes().await == 4).then_some(())
    })
    .await;
    drop(barrier);
    assert_eq!(admin.wait_for_result(1).await.0, 200);

    proxy.freeze_connections();
    server.console.trigger_job(2, "").await;
    assert_eq!(admin.wait_for_result(2).await.0, 200);
    assert_eq!(proxy.count_used_frozen_connections(), 1);
    wait_until("/readyz returns 200", async || {
        (server.get_path("/readyz").await.0 == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_build_with_half_open_connections_releases_their_locks_and_resumes() {
    let world = TestContext::with_sample([150, 0, 0]).await;
    let request = selection_executor::commands::demo::sample_data::build_request(1);
    let expected = world.compute_reference_digest(&request).await;
    let id = world.create_session(&request).await;
    let proxy = Proxy::start(&world.url).await;
    let barrier = world.block_writes("UPDATE ON selection_session", "NEW.inserted_count > 0").await;
    let freezing = async {
        world.wait_for_blocked_write().await;
        proxy.freeze_connections();
        // The server now has an open transaction that locks the session, and receives no further
        // statement for it.
        drop(barrier);
    };
    let scanning =
        tokio::time::timeout(std::time::Duration::from_secs(90), run_scan(&proxy.url, &LONG_LEASE));
    let (output, ()) = tokio::join!(scanning, freezing);

    assert_contains(
        output.expect("the scan did not finish within 90 s").stderr,
        "is not executing the statement",
    );
    assert_eq!(world.compute_digest(id).await, expected);
    world.assert_task(id, &[("task_status", "2"), ("running_attempt", "1")]).await;
}

#[tokio::test]
async fn the_watchdog_does_not_kill_a_slow_statement() {
    let world = TestContext::new().await;
    let id = create_small_sessions(&world, 1).await[0];
    let proxy = Proxy::start(&world.url).await;
    // The sleep outlasts the two watchdog probes after which a dead connection is closed.
    world
        .execute_sql(
            "CREATE TRIGGER slow BEFORE INSERT ON selection_session_item FOR EACH ROW DO SLEEP(8)",
        )
        .await;

    let requests = proxy.record_requests(run_scan(&proxy.url, &[])).await;
    let count_requests = |fragment| requests.iter().filter(|sql| sql.contains(fragment)).count();
    assert_eq!(count_requests("items.insert"), 1);
    assert_eq!(count_requests("KILL"), 0);
    assert!(count_requests("watchdog") > 0);
    assert_eq!(world.query_session(id, "status").await, "READY");
}

#[tokio::test]
async fn a_scan_times_out_on_an_unresponsive_server() {
    let world = TestContext::new().await;
    let admin = MockAdmin::start(Dialect::V2_3).await;
    let proxy = Proxy::start(&world.url).await;
    let server =
        ServeProcess::start(&format!("{}&connectTimeout=2000", proxy.url), &admin, &LONG_LEASE)
            .await;
    server.console.trigger_job(1, "").await;
    assert_eq!(admin.wait_for_result(1).await.0, 200);

    proxy.set_stalled(true);
    server.console.trigger_job(2, "").await;
    let (code, message) = admin.wait_for_result(2).await;
    assert_eq!(code, 500);
    assert_contains(message, "no connection to the database");
    proxy.set_stalled(false);
    server.console.trigger_job(3, "").await;
    assert_eq!(admin.wait_for_result(3).await.0, 200);
}

#[tokio::test]
async fn a_build_retries_an_unreachable_database_once_and_a_later_scan_takes_it_over() {
    let world = TestContext::new().await;
    let id = create_small_sessions(&world, 1).await[0];
    let proxy = Proxy::start(&world.url).await;
    let barrier = world.block_writes("INSERT ON selection_session_item", "TRUE").await;
    let disconnecting = async {
        world.wait_for_blocked_write().await;
        proxy.reject_connections();
        drop(barrier);
    };
    let (output, ()) = tokio::join!(run_scan(&proxy.url, &[("LEASE_SECONDS", "4")]), disconnecting);
    assert_contains(&output.stdout, "a later scan will take the task over");
    assert!(
        output.stderr.contains("resuming from") && !output.stderr.contains("trying again"),
        "{output:?}"
    );

    world.expire_lease(id).await;
    assert_contains(run_scan(&world.url, &[]).await.stdout, "success=1");
}
