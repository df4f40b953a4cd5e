//! Tests of the executor on loopback, with a mock admin and a scripted handler.

mod data_directory;
mod delivery;
mod dialects;
mod limits;
mod logs;
mod queueing;
#[path = "../support/mod.rs"]
mod support;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use clap::Parser;
use prometheus_client::registry::Registry;
use support::{Dialect, MockAdmin, MockConsole, TOKEN};
use tempfile::TempDir;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use xxl::{Executor, ExecutorSettings, Handler, Run, RunOutcome};

/// A handler whose parameter selects its behaviour. It records its start and end events, and a
/// `wait` run finishes when `release` receives a permit.
#[derive(Clone)]
struct ScriptedHandler {
    events: Arc<Mutex<Vec<String>>>,
    release: Arc<Semaphore>,
}

impl ScriptedHandler {
    async fn handle_run(self, run: Run) -> RunOutcome {
        let record_event =
            |event: &str| self.events.lock().unwrap().push(format!("{event} {}", run.log_id()));
        record_event("start");
        run.log("started");
        let outcome = match run.param().split(' ').next().unwrap() {
            "fail" => RunOutcome::failure(run.param()),
            "panic" => panic!("intentional panic"),
            "hang" => std::future::pending().await,
            "wait" => tokio::select! {
                permit = self.release.acquire() => {
                    permit.unwrap().forget();
                    RunOutcome::success("released")
                }
                _ = run.wait_for_stop() => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    RunOutcome::success("stopped")
                }
            },
            "large-log" => {
                (1..=50_000).for_each(|n| run.log(&format!("line {n} of a large log")));
                RunOutcome::success("logged")
            }
            _ => RunOutcome::success(run.param()),
        };
        record_event("end");
        outcome
    }
}

/// Advances the runtime's clock by `seconds`, so that a test need not wait for the executor's
/// timers. No request may be in flight, because it would time out.
async fn advance_clock(seconds: u64) {
    // The first sleep lets the executor start its timers, and the second lets it handle their
    // expiry.
    tokio::time::sleep(Duration::from_millis(50)).await;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
    tokio::time::sleep(Duration::from_millis(50)).await;
}

struct TestExecutor {
    admin: MockAdmin,
    console: MockConsole,
    handler: ScriptedHandler,
    directory: Arc<TempDir>,
    registry: Registry,
    shutdown: CancellationToken,
    server_task: tokio::task::JoinHandle<()>,
}

fn build_settings(admins: &str, directory: &TempDir, extra_flags: &[&str]) -> ExecutorSettings {
    let flags = [
        ["--xxl-job-admin-addresses", admins],
        ["--xxl-job-accesstoken", TOKEN],
        ["--xxl-job-executor-appname", "selection-executor"],
        ["--xxl-job-executor-port", "0"],
        ["--bind-ip", "127.0.0.1"],
        ["--xxl-job-executor-logpath", directory.path().to_str().unwrap()],
    ];
    ExecutorSettings::parse_from(["test"].iter().chain(flags.as_flattened()).chain(extra_flags))
}

impl TestExecutor {
    async fn new() -> Self {
        Self::start_with_admins(
            MockAdmin::start(Dialect::V2_2).await,
            &[],
            TempDir::new().unwrap().into(),
            &[],
        )
        .await
    }

    /// `other_admins` precede `admin` in the address list.
    async fn start_with_admins(
        admin: MockAdmin,
        other_admins: &[&MockAdmin],
        directory: Arc<TempDir>,
        flags: &[&str],
    ) -> Self {
        let urls: Vec<&str> =
            other_admins.iter().copied().chain([&admin]).map(|admin| admin.url.as_str()).collect();
        let handler = ScriptedHandler { events: Arc::default(), release: Semaphore::new(0).into() };
        let settings = build_settings(&urls.join(" , "), &directory, flags);
        // The journal thread of a previous executor releases the directory's lock shortly after
        // shutdown.
        let server = support::wait_until("the directory is unlocked", async || {
            let handler = handler.clone();
            let xxl_handler = Handler::new("script", move |run| handler.clone().handle_run(run));
            Executor::bind(&settings, [xxl_handler.with_tick_merging(|param| param == "tick")])
                .await
                .ok()
        })
        .await;
        let mut registry = Registry::default();
        server.register_metrics(&mut registry);
        let address = format!("http://{}", server.local_addr().unwrap());
        let console = MockConsole::new(address, admin.state().dialect, "script");
        let shutdown = CancellationToken::new();
        let server_task =
            tokio::spawn(server.serve(axum::Router::new(), shutdown.clone().cancelled_owned()));
        Self { admin, console, handler, directory, registry, shutdown, server_task }
    }

    async fn stop(self) -> (MockAdmin, Arc<TempDir>) {
        self.shutdown.cancel();
        self.server_task.await.unwrap();
        (self.admin, self.directory)
    }

    async fn restart(self, flags: &[&str]) -> Self {
        let (admin, directory) = self.stop().await;
        Self::start_with_admins(admin, &[], directory, flags).await
    }

    async fn start_blocked_run(&self, log_id: i64) {
        self.console.trigger_job(log_id, "wait").await;
        self.console.wait_for_log_text(log_id, "started").await;
    }

    fn get_events(&self) -> Vec<String> {
        self.handler.events.lock().unwrap().clone()
    }

    async fn wait_for_metric(&self, line: &str) {
        support::wait_until(line, async || {
            let mut text = String::new();
            prometheus_client::encoding::text::encode(&mut text, &self.registry).unwrap();
            text.contains(line).then_some(())
        })
        .await;
    }

    fn open_store(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.directory.path().join("runs.sqlite")).unwrap()
    }
}
