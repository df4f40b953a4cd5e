//! Builds with simulated network latency between the executor and the database.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use selection_executor::commands::demo::sample_data::build_request;
use serde_json::json;

use crate::benchmark::Benchmark;
use crate::java_baseline::JavaBaseline;
use crate::measure::compute_median;
use crate::support::{Dialect, MockAdmin, ServeProcess, TestContext};

/// These two companies of partner 3 have about 600 items.
const TYPICAL_COMPANIES: [i64; 2] = [301, 302];
/// At this latency a build's time is almost entirely network wait, so it gives the number of
/// sequential round trips.
const HIGH_LATENCY_MILLIS: u64 = 50;

impl Benchmark {
    /// Measures the time from a kick to READY on a running `serve`, for a fixed and a per-station
    /// cycle.
    pub async fn measure_kick_latency(&self) -> String {
        let mut lines = String::new();
        for cycle in ["QUARTERLY", "LATEST_GENERATED_BILL"] {
            self.world
                .execute_sql(format!(
                    "UPDATE md_partner SET payment_cycle = '{cycle}' WHERE partner_org_id = 3"
                ))
                .await;
            let mut loopback_millis = 0.0;
            for millis in [0, 2, 10, HIGH_LATENCY_MILLIS] {
                let url = start_latency_proxy(&self.world.url, millis);
                let admin = MockAdmin::start(Dialect::V2_2).await;
                let server = ServeProcess::start(&url, &admin, &[]).await;
                let mut java_baseline = JavaBaseline::new(&self.world, &url).await;
                let mut executor_time = vec![];
                let mut java_time = vec![];
                for _ in 0..if millis == HIGH_LATENCY_MILLIS { 3 } else { 5 * self.repeat_count } {
                    let id = self
                        .create_sessions(&[TestContext::build_request(&TYPICAL_COMPANIES, false)])
                        .await[0];
                    java_time.push(java_baseline.build(id).await.as_secs_f64() * 1000.0);
                    executor_time.push(self.measure_kick(&server).await);
                }
                let executor_time = compute_median(executor_time);
                let java_time = compute_median(java_time);
                loopback_millis = if millis == 0 { executor_time } else { loopback_millis };
                lines += &match millis {
                    HIGH_LATENCY_MILLIS => format!(
                        "\n  {cycle}: {:.0} sequential round trips",
                        (executor_time - loopback_millis) / millis as f64
                    ),
                    _ => format!(
                        "\n  {cycle} at {millis} ms: executor {executor_time:.0} ms, Java baseline {java_time:.0} ms: {:.2}x",
                        java_time / executor_time
                    ),
                };
            }
        }
        let newest = "SELECT inserted_count FROM selection_session ORDER BY id DESC LIMIT 1";
        format!("{} items{lines}", self.world.query_row(newest).await)
    }

    /// Measures the time from a kick to READY at 2 ms latency, after the executor was idle for a
    /// minute.
    pub async fn measure_kick_after_idle(&self) -> String {
        let url = start_latency_proxy(&self.world.url, 2);
        let admin = MockAdmin::start(Dialect::V2_2).await;
        let server = ServeProcess::start(&url, &admin, &[]).await;
        let mut warm = vec![];
        let mut cold = vec![];
        for _ in 0..self.repeat_count {
            for _ in 0..5 {
                warm.push(self.measure_kick(&server).await);
            }
            tokio::time::sleep(Duration::from_secs(60)).await;
            cold.push(self.measure_kick(&server).await);
        }
        let warm = compute_median(warm);
        let cold = compute_median(cold);
        format!("{cold:.0} ms after an idle minute, {warm:.0} ms warm: {:.2}x", cold / warm)
    }

    /// Measures the largest build at 2 ms latency.
    pub async fn measure_network_latency(&self) -> String {
        let url = start_latency_proxy(&self.world.url, 2);
        let mut loopback_time = vec![];
        let mut delayed_time = vec![];
        for _ in 0..self.repeat_count {
            loopback_time.push(self.measure_build(build_request(1), &[]).await.seconds);
            delayed_time.push(
                self.measure_build(build_request(1), &[("DATABASE_URL", &url)]).await.seconds,
            );
        }
        let loopback_time = compute_median(loopback_time);
        let delayed_time = compute_median(delayed_time);
        format!(
            "{delayed_time:.2} s at 2 ms, {loopback_time:.2} s on loopback: {:.2}x",
            delayed_time / loopback_time
        )
    }

    /// Returns the milliseconds from the kick until another client reads the status READY.
    async fn measure_kick(&self, server: &ServeProcess) -> f64 {
        let id =
            self.create_sessions(&[TestContext::build_request(&TYPICAL_COMPANIES, false)]).await[0];
        let body = json!({"taskCode": self.world.query_task(id, "task_code").await});
        let started = Instant::now();
        server.call_api("POST", "/api/kick", &body).await;
        while self.world.query_session(id, "status").await != "READY" {
            assert!(started.elapsed() < Duration::from_secs(30), "{}", server.read_process_log());
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let millis = started.elapsed().as_secs_f64() * 1000.0;
        self.world.wait_for_row(format!("SELECT task_status FROM fi_async_task WHERE business_key = 'SESSION_BUILD:{id}'"), "2").await;
        millis
    }
}

/// Starts a proxy that adds `round_trip_millis` to every round trip, and returns its URL. It uses
/// threads, because tokio's timers have a resolution of 1 ms.
fn start_latency_proxy(url: &str, round_trip_millis: u64) -> String {
    let mut url = url::Url::parse(url).unwrap();
    if round_trip_millis > 0 {
        let target = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(3306));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let delay = Duration::from_millis(round_trip_millis) / 2;
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(&target).unwrap();
                forward_with_delay(client.try_clone().unwrap(), server.try_clone().unwrap(), delay);
                forward_with_delay(server, client, delay);
            }
        });
    }
    url.into()
}

fn forward_with_delay(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    to.set_nodelay(true).unwrap();
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in receiver {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&bytes);
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
