use std::fs::File;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use selection_executor::server::handler::HANDLER;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{MockAdmin, MockConsole, TOKEN, wait_until};

pub const API_TOKEN: &str = "api_token_5d20e8";

/// Builds a command for the executor binary, with `DATABASE_URL` as its only environment variable.
pub fn build_command(database_url: &str, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_selection-executor"));
    command.args(args).env_clear().env("DATABASE_URL", database_url).kill_on_drop(true);
    command
}

/// Finds a free port below the ephemeral range, so that it stays free while its process restarts.
pub fn find_free_port() -> u16 {
    static NEXT_OFFSET: AtomicU16 = AtomicU16::new(0);
    let first_port = 10_000 + (std::process::id() % 90) as u16 * 100;
    let mut ports =
        std::iter::repeat_with(|| first_port + NEXT_OFFSET.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

#[derive(Debug)]
pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub async fn from_command(command: &mut Command) -> Self {
        let output = command.output().await.unwrap();
        let decode = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap(),
            stdout: decode(output.stdout),
            stderr: decode(output.stderr),
        }
    }

    /// Runs the binary with `line`, split at spaces, as its arguments.
    pub async fn from_command_line(database_url: &str, line: &str) -> Self {
        Self::from_command(&mut build_command(database_url, &line.split(' ').collect::<Vec<_>>()))
            .await
    }

    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

/// A child process that is killed when this value is dropped.
pub struct ChildProcess(pub Child);

impl ChildProcess {
    pub fn spawn_without_output(command: &mut Command) -> Self {
        Self(
            command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap(),
        )
    }

    pub fn send_signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().unwrap() as i32), signal).unwrap();
    }

    pub fn read_peak_megabytes(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()?)).ok()?;
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(kilobytes.trim_end_matches("kB").trim().parse::<u64>().ok()? / 1024)
    }

    pub async fn signal_and_wait(&mut self, signal: Signal) -> ExitStatus {
        self.send_signal(signal);
        self.0.wait().await.unwrap()
    }
}

/// A `serve` process whose port and working directory stay the same across restarts.
pub struct ServeProcess {
    pub process: ChildProcess,
    pub console: MockConsole,
    pub directory: TempDir,
    command: Command,
}

impl ServeProcess {
    pub async fn start(database_url: &str, admin: &MockAdmin, settings: &[(&str, &str)]) -> Self {
        let directory = TempDir::new().unwrap();
        let port = find_free_port().to_string();
        let mut command = build_command(database_url, &["serve"]);
        let log = File::create(directory.path().join("process.log")).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log).current_dir(directory.path());
        command.envs([
            ("XXL_JOB_ADMIN_ADDRESSES", admin.url.as_str()),
            ("XXL_JOB_ACCESSTOKEN", TOKEN),
            ("XXL_JOB_EXECUTOR_PORT", &port),
            ("BIND_IP", "127.0.0.1"),
            ("API_TOKEN", API_TOKEN),
        ]);
        let process = ChildProcess(command.envs(settings.iter().copied()).spawn().unwrap());
        let console =
            MockConsole::new(format!("http://127.0.0.1:{port}"), admin.state().dialect, HANDLER);
        let server = Self { process, console, directory, command };
        server.wait_until_listening().await;
        server
    }

    pub async fn wait_until_listening(&self) {
        wait_until("the executor responds to /beat", async || self.console.send_beat().await).await;
    }

    /// Kills the process if it is running, and restarts it. This does not wait until it listens.
    pub async fn kill_and_restart(&mut self) {
        let _ = self.process.0.kill().await;
        self.process = ChildProcess(self.command.spawn().unwrap());
    }

    pub fn read_process_log(&self) -> String {
        std::fs::read_to_string(self.directory.path().join("process.log")).unwrap()
    }

    pub async fn get_path(&self, path: &str) -> (u16, String) {
        let response = self
            .console
            .client
            .get(format!("{}{path}", self.console.address))
            .send()
            .await
            .unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn call_api(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let request = self
            .console
            .client
            .request(method.parse().unwrap(), format!("{}{path}", self.console.address));
        let response = request
            .bearer_auth(API_TOKEN)
            .timeout(std::time::Duration::from_secs(60))
            .json(body)
            .send()
            .await
            .unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }
}
