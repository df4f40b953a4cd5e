//! `/metrics` is unauthenticated, so the database load that scrapes cause must be bounded.

use futures_util::future::join_all;
use sqlx::{AssertSqlSafe, Executor, Row};

use super::{build_sequence_table, create_small_sessions};
use crate::support::{Dialect, MockAdmin, Proxy, ServeProcess, TestContext, assert_contains};

/// Adds `hundreds * 100` finished sessions and as many finished tasks.
async fn add_history(world: &TestContext, hundreds: i64) {
    let rows = build_sequence_table(hundreds);
    world
        .execute_sql(format!(
            "INSERT INTO selection_session (mode, status, operator_id, partner_org_id, start_month, end_month, scope_hash)
               SELECT 'NEW', 'COMPLETED', 1, 1, '2026-01', '2026-12', '' FROM {rows};
             INSERT INTO fi_async_task (task_code, task_type, business_key, task_status)
               SELECT UUID(), (SELECT MIN(task_type) FROM fi_async_task), 'SESSION_BUILD:0', 2 FROM {rows};
             ANALYZE TABLE selection_session, fi_async_task"
        ))
        .await;
}

/// Counts the rows that the server reads to execute `statements`.
async fn count_rows_read(world: &TestContext, statements: &[String]) -> i64 {
    let mut connection = world.connect().await;
    let mut counts = Vec::new();
    for sql in ["DO 0".to_owned(), statements.join(";")] {
        connection.execute(AssertSqlSafe(sql)).await.unwrap();
        let counters =
            connection.fetch_all("SHOW SESSION STATUS LIKE 'Handler_read%'").await.unwrap();
        let values = counters
            .iter()
            .map(|counter| counter.get_unchecked::<&str, _>(1).parse::<i64>().unwrap());
        counts.push(values.sum::<i64>());
    }
    counts[1] - counts[0]
}

#[tokio::test]
async fn the_database_load_of_scrapes_is_independent_of_history_and_scrape_rate() {
    let world = TestContext::new().await;
    let admin = MockAdmin::start(Dialect::V2_3).await;
    let pending_session = create_small_sessions(&world, 1).await[0];
    world.update_task(pending_session, "create_time = NOW() - INTERVAL 5000000 SECOND").await;
    add_history(&world, 20).await;
    let proxy = Proxy::start(&world.url).await;
    let mut server = None;

    let started = std::time::Instant::now();
    let requests = proxy
        .record_requests(async {
            let server = &*server.insert(ServeProcess::start(&proxy.url, &admin, &[]).await);
            for _ in 0..10 {
                join_all((0..20).map(|_| server.get_path("/metrics"))).await;
            }
        })
        .await;
    let samples: Vec<String> =
        requests.iter().filter(|sql| sql.contains("queue.backlog")).cloned().collect();
    let max_sample_count = started.elapsed().as_secs() as usize + 1;
    assert!((1..=max_sample_count).contains(&samples.len()), "{}", samples.len());
    // The pending session was inserted before all history rows, and must still be found.
    assert_contains(
        server.unwrap().get_path("/metrics").await.1,
        "selection_oldest_unbuilt_seconds 5000",
    );

    let before = count_rows_read(&world, &samples[..1]).await;
    add_history(&world, 100).await;
    let after = count_rows_read(&world, &samples[..1]).await;
    assert!(before > 0 && after <= before + 50, "{before} rows, and then {after}");
}
