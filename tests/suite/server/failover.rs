//! The database loses commits that it has acknowledged. The claim and the lease survive, and in the
//! worst case no connection closes, so the worker can detect the loss only from the checkpoint.

use std::collections::HashSet;

use selection_executor::domain::ids::SessionId;

use super::run_scan;
use crate::support::{DatabaseSnapshot, Proxy, TestContext, assert_contains};

fn list_companies(numbers: std::ops::RangeInclusive<i64>) -> Vec<i64> {
    numbers.map(|number| 100 + number).collect()
}

/// Returns the committed state of the session and its task, without the values that differ between
/// attempts.
async fn read_build_state(world: &TestContext, id: SessionId) -> String {
    let items = format!("(SELECT COUNT(*) FROM selection_session_item WHERE session_id = {id})");
    let session =
        world.query_session(id, &format!("status, failure_phase, last_diff_id, {items}")).await;
    format!("{session} {}", world.query_task(id, "task_status").await)
}

/// Scans until the task succeeds. Each commit that reaches a new state is reverted before the
/// worker receives its response. Whenever the session is READY, even in a reverted commit, its
/// digest must equal `expected`. Returns the reverted states.
async fn build_losing_each_commit_once(
    world: &TestContext,
    id: SessionId,
    expected: &str,
) -> Vec<String> {
    let proxy = Proxy::start(&world.url).await;
    let mut commits = proxy.hold_commits();
    let mut seen_states = HashSet::from([read_build_state(world, id).await]);
    let mut lost_states = Vec::new();
    while world.query_task(id, "task_status").await != "2" {
        let mut replica = DatabaseSnapshot::capture(world).await;
        let losing = async {
            while let Some(_held) = commits.recv().await {
                let state = read_build_state(world, id).await;
                if state.starts_with("READY") {
                    assert_eq!(
                        world.compute_digest(id).await,
                        expected,
                        "after the loss of {lost_states:?}"
                    );
                }
                if seen_states.insert(state.clone()) {
                    replica.restore_to(world).await;
                    lost_states.push(state);
                } else {
                    replica = DatabaseSnapshot::capture(world).await;
                }
            }
        };
        // The long lease prevents heartbeat commits during the scan.
        let output = tokio::select! {
            output = run_scan(&proxy.url, &[("LEASE_SECONDS", "3600")]) => output,
            () = losing => unreachable!("the proxy outlives the scan"),
        };
        assert!(output.stdout.contains("selected=1"), "{output:?}");
        // Makes the task due and its claim stale, so that the next scan selects it.
        let stale_claim = "update_time = NOW() - INTERVAL 2 HOUR, next_execute_time = NOW()";
        world.update_task(id, &format!("{stale_claim}, retry_count = 0")).await;
        world.update_session(id, "build_lease_expire_time = NULL").await;
    }
    assert_eq!(world.query_session(id, "status").await, "READY");
    lost_states
}

fn count_states(states: &[String], fragment: &str) -> usize {
    states.iter().filter(|state| state.contains(fragment)).count()
}

#[tokio::test]
async fn a_first_build_survives_the_loss_of_each_of_its_commits() {
    let world = TestContext::with_sample([150, 0, 0]).await;
    let request = TestContext::build_request(&list_companies(1..=20), false);
    let expected = world.compute_reference_digest(&request).await;
    let id = world.create_session(&request).await;

    let lost_states = build_losing_each_commit_once(&world, id, &expected).await;
    assert!(
        count_states(&lost_states, "BUILDING NEW_CANDIDATE") >= 3
            && count_states(&lost_states, "READY") >= 2,
        "{lost_states:?}"
    );
    assert_eq!(
        world.query_session(id, "inserted_count").await,
        world.query_items(id, "id").await.len().to_string()
    );
}

#[tokio::test]
async fn a_revise_build_and_its_adjustment_survive_the_loss_of_each_of_their_commits() {
    let world = TestContext::with_sample([60, 0, 0]).await;
    let initial = list_companies(1..=10);
    let adjusted = list_companies(6..=20);
    let expected = [
        world.compute_reference_digest(&TestContext::build_request(&initial, true)).await,
        world.compute_reference_digest(&TestContext::build_request(&adjusted, true)).await,
    ];
    let id = world.create_revise_session(&initial).await;

    let lost_states = build_losing_each_commit_once(&world, id, &expected[0]).await;
    assert!(
        count_states(&lost_states, "RETAINED_SEED") >= 2
            && count_states(&lost_states, "NEW_CANDIDATE") >= 1,
        "{lost_states:?}"
    );

    world.adjust_scope(id, &adjusted).await.unwrap();
    build_losing_each_commit_once(&world, id, &expected[1]).await;
    let enabled = format!(
        "SELECT COUNT(*) FROM selection_session_project_account WHERE session_id = {id} AND enabled"
    );
    assert_eq!(world.query_number(enabled).await, 15);
}

#[tokio::test]
async fn unconfirmed_items_restored_by_a_failover_are_discarded_again() {
    let world = TestContext::with_sample([30, 0, 0]).await;
    let request = TestContext::build_request(&list_companies(1..=20), false);
    let id = world.build_session(world.create_session(&request).await).await;
    let expected = world.compute_digest(id).await;
    // Simulates the items that the Java job leaves beyond its cursor. They collide with no other
    // item, so no unique key detects them.
    world
        .execute_sql(
            "UPDATE selection_session_item SET diff_id = diff_id + 1000000, station_id = -id",
        )
        .await;
    let unbuilt =
        "status = 'BUILD_FAILED', last_diff_id = 0, processed_count = 0, inserted_count = 0";
    world.update_session(id, unbuilt).await;
    world.update_task(id, "task_status = 0").await;

    let lost_states = build_losing_each_commit_once(&world, id, &expected).await;
    assert_eq!(count_states(&lost_states, "BUILDING NEW_CANDIDATE 0 0 1"), 1, "{lost_states:?}");
}

#[tokio::test]
async fn a_build_resumes_in_the_same_attempt_on_a_replica_with_only_the_first_batch() {
    let world = TestContext::with_sample([300, 0, 0]).await;
    let request = TestContext::build_request(&list_companies(1..=20), false);
    let expected = world.compute_reference_digest(&request).await;
    let item_count = expected.split(' ').next().unwrap();
    for closes_connections in [false, true] {
        let id = world.create_session(&request).await;
        let proxy = Proxy::start(&world.url).await;
        let mut commits = proxy.hold_commits();
        let failing_over = async {
            let mut replica = None::<DatabaseSnapshot>;
            while let Some(_held) = commits.recv().await {
                let inserted = world.query_session(id, "inserted_count").await;
                if inserted == item_count {
                    if closes_connections {
                        proxy.reject_connections();
                    }
                    replica.unwrap().restore_to(&world).await;
                    proxy.route_to(&world.url);
                    break;
                } else if inserted != "0" && replica.is_none() {
                    replica = Some(DatabaseSnapshot::capture(&world).await);
                }
            }
            drop(commits);
        };
        let (output, ()) =
            tokio::join!(run_scan(&proxy.url, &[("LEASE_SECONDS", "3600")]), failing_over);

        assert_eq!(world.compute_digest(id).await, expected);
        assert_contains(&output.stderr, "resuming from the stored cursor");
        world
            .assert_task(
                id,
                &[("task_status", "2"), ("running_attempt", "1"), ("retry_count", "0")],
            )
            .await;
        world.cancel_session(id).await;
    }
}
