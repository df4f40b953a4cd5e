//! `serve` as a process, in the environments of Compose, Kubernetes and a shell.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::support::{
    ChildProcess, CommandOutput, Dialect, MockAdmin, ServeProcess, TestContext, TestDatabase,
    assert_contains, find_free_port, wait_until,
};

/// A `serve` process that a shell launched, with an unreachable admin.
struct LaunchedExecutor {
    process: ChildProcess,
    port: u16,
    _database: TestDatabase,
}

impl LaunchedExecutor {
    /// Starts `serve` in `directory`. `launcher` is a shell prefix, such as `exec nohup`, to which
    /// the binary's command line is appended.
    async fn start(launcher: &str, directory: &TempDir, settings: &[(&str, &str)]) -> Self {
        let database = TestDatabase::create().await;
        let port = find_free_port();
        assert_eq!(CommandOutput::from_command_line(&database.url, "migrate").await.code, 0);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{launcher} \"$@\""), "sh"]);
        command.args([env!("CARGO_BIN_EXE_selection-executor"), "serve", "--bind-ip=127.0.0.1"]);
        command.arg(format!("--xxl-job-executor-port={port}"));
        command.env_clear().envs(settings.iter().copied()).envs([
            ("DATABASE_URL", database.url.as_str()),
            ("XXL_JOB_ADMIN_ADDRESSES", &format!("http://127.0.0.1:{}", find_free_port())),
            ("XXL_JOB_ACCESSTOKEN", "token"),
        ]);
        command.current_dir(directory.path()).stdin(Stdio::null()).kill_on_drop(true);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let executor = Self { process: ChildProcess(child), port, _database: database };
        executor.wait_for_metric("xxl_open_runs").await;
        executor
    }

    async fn wait_for_metric(&self, line: &str) {
        let client = xxl::create_http_client_builder([]).build().unwrap();
        wait_until(line, async || {
            let response =
                client.get(format!("http://127.0.0.1:{}/metrics", self.port)).send().await;
            response.ok()?.text().await.ok()?.contains(line).then_some(())
        })
        .await;
    }

    async fn post_request(&self, path: &str, body: Value) -> Value {
        let client = xxl::create_http_client_builder([]).build().unwrap();
        let request = client.post(format!("http://127.0.0.1:{}/{path}", self.port));
        let response = request.header("xxl-job-access-token", "token").json(&body).send().await;
        response.unwrap().json().await.unwrap()
    }

    /// Sends `signal`, asserts a successful exit, and returns the process log.
    async fn stop_with_signal(self, signal: Signal) -> String {
        self.process.send_signal(signal);
        let output = self.process.0.wait_with_output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

#[tokio::test]
async fn blank_variables_are_unset_and_a_port_from_kubernetes_is_ignored() {
    let directory = TempDir::new().unwrap();
    let mut settings = vec![("XXL_JOB_EXECUTOR_PORT", "tcp://127.0.0.1:1"), ("LOG_LEVEL", " ")];
    let blank_variables = "XXL_JOB_EXECUTOR_APPNAME XXL_JOB_EXECUTOR_LOGPATH LEASE_SECONDS LOG_FORMAT \
        XXL_JOB_EXECUTOR_LOGRETENTIONDAYS PARTNER_ONLY_PAYMENT_ENABLED MAX_CONCURRENT_BUILDS \
        PLATFORM_PROFILE";
    settings.extend(blank_variables.split(' ').map(|name| (name, "")));
    let log = LaunchedExecutor::start("exec", &directory, &settings)
        .await
        .stop_with_signal(Signal::SIGTERM)
        .await;
    assert_contains(log, "enableServiceLinks: false");
    assert!(directory.path().join("data/runs.sqlite").exists());
}

#[tokio::test]
async fn sighup_starts_a_graceful_shutdown() {
    let directory = TempDir::new().unwrap();
    let executor = LaunchedExecutor::start("exec env --default-signal=HUP", &directory, &[]).await;
    assert_contains(executor.stop_with_signal(Signal::SIGHUP).await, "shutting down");
}

#[tokio::test]
async fn sighup_is_ignored_under_nohup() {
    let directory = TempDir::new().unwrap();
    let executor = LaunchedExecutor::start("exec nohup", &directory, &[]).await;
    executor.process.send_signal(Signal::SIGHUP);
    executor.wait_for_metric("xxl_open_runs").await;
    assert_eq!(executor.post_request("beat", json!({})).await["code"], 200);
}

#[tokio::test]
async fn serve_starts_on_a_full_disk_and_recovers_when_writes_succeed() {
    let directory = TempDir::new().unwrap();
    // With a file size limit of 0 every write fails, as on a full disk.
    let executor =
        LaunchedExecutor::start("trap '' XFSZ; ulimit -S -f 0; exec", &directory, &[]).await;
    executor.wait_for_metric("xxl_journal_degraded 1").await;
    let pid = format!("--pid={}", executor.process.0.id().unwrap());
    assert_eq!(
        CommandOutput::from_command(Command::new("prlimit").args([&pid, "--fsize=unlimited"]))
            .await
            .code,
        0
    );
    executor.wait_for_metric("xxl_journal_degraded 0").await;
    assert_contains(
        executor.stop_with_signal(Signal::SIGTERM).await,
        "runs are kept in memory only",
    );
}

#[tokio::test]
async fn serve_replaces_a_corrupt_store_and_reports_it() {
    let directory = TempDir::new().unwrap();
    LaunchedExecutor::start("exec", &directory, &[]).await.stop_with_signal(Signal::SIGTERM).await;
    fs::write(directory.path().join("data/runs.sqlite"), "not a database").unwrap();
    let executor = LaunchedExecutor::start("exec", &directory, &[("TZ", "CST-8")]).await;
    executor.wait_for_metric("xxl_journal_damaged_files 1").await;
    let page = executor.post_request("log", json!({"logId": 1, "fromLineNum": 1})).await;
    assert_contains(&page["content"]["logContent"], "+08:00 log not found");
    assert_contains(
        executor.stop_with_signal(Signal::SIGTERM).await,
        "was moved to ./data/runs.damaged-",
    );
}

#[tokio::test]
async fn unauthenticated_requests_are_rejected_without_buffering_their_bodies() {
    let directory = TempDir::new().unwrap();
    let executor = LaunchedExecutor::start("exec", &directory, &[("API_TOKEN", "api")]).await;
    let before = executor.process.read_peak_megabytes().unwrap();
    let body = vec![b' '; 1_000_000];
    let send_partial_request = async |index: usize| {
        let (path, expected_error) =
            [("run", "wrong access token"), ("api/kick", "API_TOKEN")][index % 2];
        let mut stream = TcpStream::connect(("127.0.0.1", executor.port)).await.unwrap();
        // The last byte is never sent, so a server that reads the body before authenticating would
        // buffer the rest.
        let head = format!("POST /{path} HTTP/1.1\r\ncontent-length: {}\r\n\r\n", body.len() + 1);
        stream.write_all(head.as_bytes()).await.unwrap();
        stream.write_all(&body).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        assert_contains(response, expected_error);
        stream
    };
    let _still_connected = join_all((0..400).map(send_partial_request)).await;
    let growth_megabytes = executor.process.read_peak_megabytes().unwrap() - before;

    assert!(growth_megabytes < 20, "peak memory grew by {growth_megabytes} MB");
}

fn get_mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o7777
}

/// Creates `data` in `parent` with `mode`, and world-readable files in it.
fn create_readable_directory(parent: &TempDir, mode: u32, file_names: &[&str]) {
    let directory = parent.path().join("data");
    fs::create_dir(&directory).unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(mode)).unwrap();
    for name in file_names {
        fs::write(directory.join(name), "{}").unwrap();
        fs::set_permissions(directory.join(name), Permissions::from_mode(0o644)).unwrap();
    }
}

#[track_caller]
fn assert_is_private(directory: &Path, expected_file_count: usize) {
    assert_eq!(get_mode(directory), 0o700);
    let paths = Vec::from_iter(directory.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    assert_eq!(paths.len(), expected_file_count, "{paths:?}");
    for path in paths {
        assert_eq!(get_mode(&path), 0o600, "{path:?}");
    }
}

#[tokio::test]
async fn a_new_data_directory_is_private() {
    let parent = TempDir::new().unwrap();
    let _executor = LaunchedExecutor::start("umask 0; exec", &parent, &[]).await;
    // The files are `lock`, `runs.sqlite` and its `-wal` and `-shm` files.
    assert_is_private(&parent.path().join("data"), 4);
}

#[tokio::test]
async fn an_existing_data_directory_and_its_corrupt_files_are_made_private() {
    let parent = TempDir::new().unwrap();
    let file_names = [
        "lock",
        "runs.sqlite",
        "runs.damaged-1.sqlite-wal",
        "shadow.json",
        "shadow.damaged-1.json",
    ];
    create_readable_directory(&parent, 0o755, &file_names);
    let _executor = LaunchedExecutor::start("umask 0; exec", &parent, &[]).await;
    // `runs.sqlite` is corrupt, so it is renamed, and the new one adds `-wal` and `-shm` files.
    assert_is_private(&parent.path().join("data"), file_names.len() + 3);
}

#[tokio::test]
async fn a_shared_data_directory_keeps_its_mode_and_only_executor_files_are_private() {
    for (mode, foreign_files) in [(0o755, &["application.log"][..]), (0o1777, &[])] {
        let parent = TempDir::new().unwrap();
        create_readable_directory(&parent, mode, &[foreign_files, &["lock"]].concat());
        let _executor = LaunchedExecutor::start("umask 0; exec", &parent, &[]).await;
        let directory = parent.path().join("data");
        assert_eq!(get_mode(&directory), mode);
        for name in foreign_files {
            assert_eq!(get_mode(&directory.join(name)), 0o644);
        }
        for name in ["lock", "runs.sqlite", "runs.sqlite-wal"] {
            assert_eq!(get_mode(&directory.join(name)), 0o600, "{name}");
        }
    }
}

#[tokio::test]
async fn a_shadow_run_keeps_a_new_or_existing_data_directory_private() {
    let world = TestContext::new().await;
    world.build_session(world.create_new_session(&[101]).await).await;
    for directory_exists in [false, true] {
        let parent = TempDir::new().unwrap();
        if directory_exists {
            create_readable_directory(&parent, 0o755, &["shadow.json"]);
        }
        let output = CommandOutput::from_command(
            world.build_command(&["run", "--shadow"]).current_dir(&parent),
        )
        .await;
        assert_eq!(output.code, 0, "{output:?}");
        assert_is_private(&parent.path().join("data"), 1);
    }
}

#[tokio::test]
async fn a_local_executor_address_with_a_different_port_logs_a_warning() {
    let world = TestContext::new().await;
    let admin = MockAdmin::start(Dialect::V2_2).await;
    // 192.0.2.1 is reserved for documentation. The address is only registered, never called.
    for (address, expects_warning) in
        [("http://127.0.0.1:1/", true), ("http://localhost/", true), ("http://192.0.2.1:1/", false)]
    {
        let settings = [("XXL_JOB_EXECUTOR_ADDRESS", address)];
        let mut server = ServeProcess::start(&world.url, &admin, &settings).await;
        let expected = if expects_warning { "names this machine" } else { "registered" };
        wait_until(expected, async || server.read_process_log().contains(expected).then_some(()))
            .await;
        server.process.signal_and_wait(Signal::SIGTERM).await;
        assert_eq!(
            server.read_process_log().contains("the executor listens on port"),
            expects_warning
        );
    }
}
