//! `socketTimeout` is the statement timeout, whether it is shorter or longer than the default.

use super::{create_small_sessions, run_scan};
use crate::support::{Proxy, TestContext, assert_contains};

/// Builds one item whose INSERT takes `insert_seconds`, and returns the scan's result.
async fn scan_with_slow_insert(insert_seconds: u32, socket_timeout_millis: u32) -> String {
    let world = TestContext::new().await;
    create_small_sessions(&world, 1).await;
    world
        .execute_sql(format!(
            "CREATE TRIGGER slow BEFORE INSERT ON selection_session_item FOR EACH ROW
             DO SLEEP({insert_seconds})"
        ))
        .await;
    let url =
        format!("{}&socketTimeout={socket_timeout_millis}", Proxy::start(&world.url).await.url);
    // With this lease the default statement timeout is 20 s.
    run_scan(&url, &[("LEASE_SECONDS", "10")]).await.stdout
}

#[tokio::test]
async fn a_socket_timeout_above_the_default_lets_a_slow_statement_finish() {
    assert_contains(scan_with_slow_insert(21, 120_000).await, "success=1");
}

#[tokio::test]
async fn a_socket_timeout_below_the_default_aborts_a_slow_statement() {
    assert_contains(scan_with_slow_insert(15, 3500).await, "did not respond within 3.5 s");
}
