//! Times any executor from trigger to callback, with a mock admin on loopback:
//!
//! ```sh
//! cargo bench --bench roundtrip -- COMMAND [ARGUMENT...]
//! ```
//!
//! The command gets the executor's settings in its environment and must serve a handler `noop`.
//! Each of 32 jobs sends its next trigger when the last one's result has arrived.

#[path = "../../tests/support/mod.rs"]
mod support;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use support::{ChildProcess, Dialect, MockConsole, TOKEN, find_free_port, serve_router};
use tokio::sync::oneshot;

const JOB_COUNT: i64 = 32;
const RUNS_PER_JOB: i64 = 625;

type PendingResults = Arc<Mutex<HashMap<i64, oneshot::Sender<bool>>>>;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let command_line: Vec<String> =
        std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let (program, arguments) =
        command_line.split_first().expect("missing argument: the executor's command");
    let pending_results = PendingResults::default();
    let directory = tempfile::tempdir().unwrap();
    let port = find_free_port();
    let address = format!("http://127.0.0.1:{port}/");
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).env("XXL_JOB_EXECUTOR_LOGPATH", directory.path()).envs([
        ("XXL_JOB_ADMIN_ADDRESSES", start_mock_admin(pending_results.clone()).await),
        ("XXL_JOB_ACCESSTOKEN", TOKEN.into()),
        ("XXL_JOB_EXECUTOR_ADDRESS", address.clone()),
        ("XXL_JOB_EXECUTOR_PORT", port.to_string()),
        ("BIND_IP", "127.0.0.1".into()),
    ]);
    let console = MockConsole::new(address, Dialect::V2_2, "noop");
    let started = Instant::now();
    let executor = ChildProcess::spawn_without_output(&mut command);
    while console.send_beat().await.is_none() {
        assert!(
            started.elapsed() < Duration::from_secs(30),
            "the executor did not respond within 30 s"
        );
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    println!("start-up: {} ms", started.elapsed().as_millis());

    for (round, name) in (0..).zip(["warming up", "warm"]) {
        let started = Instant::now();
        let jobs = (0..JOB_COUNT).map(|job| {
            tokio::spawn(run_job(console.clone(), pending_results.clone(), round * JOB_COUNT + job))
        });
        let mut times = futures_util::future::try_join_all(jobs).await.unwrap().concat();
        let rate = times.len() as f64 / started.elapsed().as_secs_f64();
        times.sort();
        println!(
            "{name}: {rate:.0} runs/s, p50 {:.2?}, p99 {:.2?}",
            times[times.len() / 2],
            times[times.len() * 99 / 100]
        );
    }
    println!("peak memory: {} MB", executor.read_peak_megabytes().unwrap());
}

async fn start_mock_admin(pending_results: PendingResults) -> String {
    let handle_callback = async move |Json(body): Json<Value>| {
        for item in body.as_array().into_iter().flatten() {
            if let Some(waiter) =
                pending_results.lock().unwrap().remove(&item["logId"].as_i64().unwrap())
            {
                let _ =
                    waiter.send(item["handleCode"] == 200 || item["executeResult"]["code"] == 200);
            }
        }
        Json(json!({"code": 200}))
    };
    serve_router(Router::new().route("/api/{call}", post(handle_callback))).await
}

async fn run_job(
    console: MockConsole,
    pending_results: PendingResults,
    series: i64,
) -> Vec<Duration> {
    let mut times = Vec::new();
    for log_id in series * RUNS_PER_JOB..(series + 1) * RUNS_PER_JOB {
        let sent = Instant::now();
        let (waiter, result) = oneshot::channel();
        pending_results.lock().unwrap().insert(log_id, waiter);
        console.trigger_with_overrides(log_id, "", json!({"jobId": series % JOB_COUNT + 1})).await;
        assert!(
            tokio::time::timeout(Duration::from_secs(10), result).await.unwrap().unwrap(),
            "run {log_id} failed"
        );
        times.push(sent.elapsed());
    }
    times
}
