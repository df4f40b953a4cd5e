//! The old primary becomes read-only and keeps its connections, while new connections reach the new
//! primary.

use selection_executor::commands::demo::sample_data;
use serde_json::json;

use crate::cluster::Cluster;
use crate::support::{
    CommandOutput, Dialect, MockAdmin, ServeProcess, assert_contains, wait_until,
};

/// With this lease no connection reaches its maximum age, and no task is taken over.
const LONG_LEASE: [(&str, &str); 1] = [("LEASE_SECONDS", "3600")];

/// An executor, with the admin that triggers it.
struct ExecutorWithAdmin {
    server: ServeProcess,
    admin: MockAdmin,
}

impl ExecutorWithAdmin {
    /// Starts an executor and sends requests, so that each of its pools has an open connection.
    async fn start(url: &str) -> Self {
        let admin = MockAdmin::start(Dialect::V2_3).await;
        let executor = Self { server: ServeProcess::start(url, &admin, &LONG_LEASE).await, admin };
        assert_eq!(executor.run_scan().await.0, 200);
        assert_eq!(executor.server.get_path("/readyz").await.0, 200);
        assert_eq!(executor.server.call_api("GET", "/api/sessions/999", &json!({})).await.0, 404);
        executor
    }

    async fn run_scan(&self) -> (i64, String) {
        let log_id = self.admin.state().results.len() as i64 + 1;
        self.server.console.trigger_job(log_id, "").await;
        self.admin.wait_for_result(log_id).await
    }

    async fn wait_for_response(&self, path: &str, status: u16, text: &str) {
        wait_until(text, async || {
            let response = self.server.get_path(path).await;
            (response.0 == status && response.1.contains(text)).then_some(())
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_demoted_primary_is_detected_and_the_executor_reconnects() {
    let cluster = Cluster::start([150, 0, 0], 1).await;
    for url in [cluster.proxy.url.clone(), cluster.build_root_url()] {
        assert_writes_fail_without_a_primary(&cluster, &url).await;
        assert_first_scan_reads_the_new_primary(&cluster, &url).await;
        assert_build_resumes_on_the_new_primary(&cluster, &url).await;
    }
}

async fn assert_writes_fail_without_a_primary(cluster: &Cluster, url: &str) {
    let executor = ExecutorWithAdmin::start(url).await;
    let demoted = cluster.get_primary();
    let id = demoted.world.create_new_session(&[101]).await;
    demoted.world.update_task(id, "next_execute_time = NOW() + INTERVAL 1 HOUR").await;
    demoted.set_read_only(true).await;
    let before = demoted.world.read_checksums().await;

    let (code, message) = executor.run_scan().await;
    assert_eq!(code, 500, "{message}");
    assert_contains(message, "read-only");
    executor.wait_for_response("/readyz", 503, "read-only").await;
    executor.wait_for_response("/metrics", 200, "selection_database_read_only 1").await;
    let (status, error) =
        executor.server.call_api("DELETE", &format!("/api/sessions/{id}"), &json!({})).await;
    assert_eq!(status, 503, "{error}");
    for subcommand in ["diagnose", "session show"] {
        let output = CommandOutput::from_command_line(url, &format!("{subcommand} {id}")).await;
        assert_eq!(output.code, 0, "{output:?}");
    }
    assert_eq!(demoted.world.read_checksums().await, before);

    cluster.switch_over().await;
    executor.wait_for_response("/readyz", 200, "ready").await;
    executor.wait_for_response("/metrics", 200, "selection_database_read_only 0").await;
    assert_eq!(
        executor.server.call_api("DELETE", &format!("/api/sessions/{id}"), &json!({})).await.0,
        200
    );
}

async fn assert_first_scan_reads_the_new_primary(cluster: &Cluster, url: &str) {
    let executor = ExecutorWithAdmin::start(url).await;
    cluster.switch_over().await;
    let world = &cluster.get_primary().world;
    let id = world.create_new_session(&[102]).await;

    assert_contains(executor.run_scan().await.1, "selected=1 success=1");
    // A client that polls the progress must not receive the old primary's rows.
    let (_, session) =
        executor.server.call_api("GET", &format!("/api/sessions/{id}"), &json!({})).await;
    assert_eq!(session["status"], "READY", "{session}");
    world.cancel_session(id).await;
}

async fn assert_build_resumes_on_the_new_primary(cluster: &Cluster, url: &str) {
    let executor = ExecutorWithAdmin::start(url).await;
    let old_primary = &cluster.get_primary().world;
    let expected = old_primary.compute_reference_digest(&sample_data::build_request(1)).await;
    let id = old_primary.create_session(&sample_data::build_request(1)).await;
    let mut commits = cluster.proxy.hold_commits();
    let switch_over_task = async {
        while let Some(_held) = commits.recv().await {
            if old_primary.query_session(id, "inserted_count").await != "0" {
                cluster.switch_over().await;
                break;
            }
        }
        drop(commits);
    };
    let ((code, message), ()) = tokio::join!(executor.run_scan(), switch_over_task);

    let new_primary = &cluster.get_primary().world;
    assert_eq!((code, new_primary.compute_digest(id).await), (200, expected), "{message}");
    new_primary.assert_task(id, &[("task_status", "2"), ("running_attempt", "1")]).await;
    assert_eq!(old_primary.query_session(id, "status").await, "BUILDING");
    new_primary.cancel_session(id).await;
}
