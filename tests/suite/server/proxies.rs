//! A protocol-aware proxy, such as ProxySQL, between the executor and its database.

use super::{create_small_sessions, run_scan};
use crate::support::{CommandOutput, Proxy, TestContext, assert_contains, build_command};

#[tokio::test]
async fn a_backend_failure_is_a_connection_error_and_does_not_consume_a_retry() {
    let world = TestContext::new().await;
    let error_numbers = [9001, 9002, 2013, 2006, 2003];
    let sessions = create_small_sessions(&world, error_numbers.len() as i64).await;
    let proxy = Proxy::start(&world.url).await;
    for (id, error_number) in sessions.into_iter().zip(error_numbers) {
        proxy.fail_requests("items.insert", error_number, 1);
        let mut command = build_command(&proxy.url, &["run", &TestContext::format_selector(id)]);
        let output = CommandOutput::from_command(&mut command).await;
        assert_contains(&output.stderr, "no connection to the database: backend failure");
        assert_eq!(world.query_session(id, "status").await, "READY", "{error_number}");
        assert_eq!(world.query_task(id, "running_attempt").await, "1");
    }
}

#[tokio::test]
async fn kill_targets_the_named_lock_holder_instead_of_a_connection_id() {
    let world = TestContext::new().await;
    let id = create_small_sessions(&world, 1).await[0];
    let proxy = Proxy::start(&world.url).await;
    let barrier = world.block_writes("UPDATE ON selection_session", "NEW.inserted_count > 0").await;
    // The backend connection stays open and locks the session, so the build can resume only after a
    // KILL.
    let freezing = async {
        world.wait_for_blocked_write().await;
        proxy.freeze_connections();
        drop(barrier);
    };
    let scanning = proxy.record_requests(run_scan(&proxy.url, &[("LEASE_SECONDS", "3600")]));
    let (requests, ()) = tokio::join!(scanning, freezing);

    let kills = Vec::from_iter(requests.iter().filter_map(|sql| sql.split_once("KILL ")));
    assert!(!kills.is_empty());
    for (_, target) in kills {
        assert!(target.starts_with("IS_USED_LOCK('selection-executor:"), "KILL {target}");
    }
    assert_eq!(world.query_session(id, "status").await, "READY");
}

#[tokio::test]
async fn a_slow_statement_survives_a_proxy_without_a_free_backend_connection() {
    let world = TestContext::new().await;
    let id = create_small_sessions(&world, 1).await[0];
    let proxy = Proxy::start(&world.url).await;
    let barrier = world.block_writes("INSERT ON selection_session_item", "TRUE").await;
    let exhausting = async {
        world.wait_for_blocked_write().await;
        proxy.fail_requests("GET_LOCK", 9001, 3);
        proxy.wait_for_requests("GET_LOCK", 3).await;
        drop(barrier);
    };
    let (output, ()) = tokio::join!(run_scan(&proxy.url, &[("LEASE_SECONDS", "3600")]), exhausting);

    assert!(!output.stderr.contains("is not executing the statement"), "{output:?}");
    assert_eq!(world.query_session(id, "status").await, "READY");
}
