//! Database servers that belong to one test. Two of them behind a proxy simulate a primary and its
//! replica.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;
use selection_executor::commands::demo::sample_data::SampleData;
use sqlx::ConnectOptions;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::support::{
    ChildProcess, DatabaseSnapshot, Proxy, TestContext, TestDatabase, build_connect_options,
    find_free_port, wait_until,
};

pub struct DedicatedServer {
    /// This field is declared first, so that it is dropped while the server is still running.
    pub world: TestContext,
    /// The URL of an account that lacks the privilege to write to a read-only server.
    pub account_url: String,
    process_and_command: Mutex<(ChildProcess, Command)>,
    _directory: tempfile::TempDir,
}

impl DedicatedServer {
    /// Starts a server and loads `sample`. Servers with the same `sample` differ only in their
    /// ports.
    pub async fn start(sample: SampleData) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let port = find_free_port();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/database"));
        command.arg(directory.path()).arg(port.to_string());
        command.args(["--innodb-buffer-pool-size=128M", "--performance-schema=OFF"]);
        let process = ChildProcess::spawn_without_output(&mut command);
        let url = format!("mysql://root@127.0.0.1:{port}/selection");
        wait_until_listening(&url).await;
        let database =
            TestDatabase::create_named(&url, "selection_test_on_a_dedicated_server".into()).await;
        let account_url = database.create_account("own", "SELECT, INSERT, UPDATE, DELETE").await;
        let world = TestContext::from_database(database, sample).await;
        Self {
            world,
            account_url,
            process_and_command: Mutex::new((process, command)),
            _directory: directory,
        }
    }

    pub async fn kill_and_restart(&self) {
        let (process, command) = &mut *self.process_and_command.lock().await;
        process.signal_and_wait(Signal::SIGKILL).await;
        *process = ChildProcess::spawn_without_output(command);
        wait_until_listening(&self.world.url).await;
    }

    pub async fn set_read_only(&self, read_only: bool) {
        self.world.execute_sql(format!("SET GLOBAL read_only = {}", u8::from(read_only))).await;
    }
}

async fn wait_until_listening(url: &str) {
    let options = build_connect_options(url);
    wait_until("the database accepts connections", async || options.connect().await.ok()).await;
}

/// A primary and a replica. The replica receives the primary's rows only on promotion, so a test
/// controls exactly which commits it lacks.
pub struct Cluster {
    servers: [DedicatedServer; 2],
    promotion_count: AtomicUsize,
    /// The cluster's endpoint. Its URL uses the unprivileged account.
    pub proxy: Proxy,
}

impl Cluster {
    pub async fn start(stations: [u32; 3], seed: u64) -> Self {
        let start = || DedicatedServer::start(SampleData { station_counts: stations, seed });
        let (primary, replica) = tokio::join!(start(), start());
        replica.set_read_only(true).await;
        let proxy = Proxy::start(&primary.account_url).await;
        Self { servers: [primary, replica], promotion_count: AtomicUsize::new(0), proxy }
    }

    /// Builds the proxy's URL for `root`, which can write even to a read-only server.
    pub fn build_root_url(&self) -> String {
        let mut url = url::Url::parse(&self.proxy.url).unwrap();
        url.set_username("root").and(url.set_password(None)).unwrap();
        url.into()
    }

    pub fn get_primary(&self) -> &DedicatedServer {
        &self.servers[self.promotion_count.load(Ordering::Relaxed) % 2]
    }

    pub fn get_replica(&self) -> &DedicatedServer {
        &self.servers[(self.promotion_count.load(Ordering::Relaxed) + 1) % 2]
    }

    /// Makes the primary read-only without closing its connections, and routes new connections to
    /// the promoted replica.
    pub async fn switch_over(&self) {
        self.get_primary().set_read_only(true).await;
        self.promote_replica(DatabaseSnapshot::capture(&self.get_primary().world).await).await;
    }

    /// Disconnects the primary and promotes the replica, which lacks the commits of the last `lag`.
    pub async fn fail_over(&self, lag: Duration) {
        let snapshot = DatabaseSnapshot::capture(&self.get_primary().world).await;
        tokio::time::sleep(lag).await;
        self.proxy.reject_connections();
        self.get_primary().set_read_only(true).await;
        self.promote_replica(snapshot).await;
    }

    async fn promote_replica(&self, snapshot: DatabaseSnapshot) {
        let replica = self.get_replica();
        snapshot.restore_on_replica(&replica.world).await;
        replica.set_read_only(false).await;
        self.promotion_count.fetch_add(1, Ordering::Relaxed);
        self.proxy.route_to(&replica.world.url);
    }
}
