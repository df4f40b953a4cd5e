//! Builds under special conditions.

use std::time::{Duration, Instant};

use selection_executor::commands::demo::sample_data::build_request;
use selection_executor::commands::session::CreateSessionRequest;

use crate::benchmark::Benchmark;
use crate::bulk_copy_baseline::measure_bulk_copy;
use crate::measure::{compute_median, measure_seconds};
use crate::support::{
    ChildProcess, Dialect, MASTER_DATA_TOKEN, MockAdmin, MockMasterDataService, ServeProcess,
    TestContext, build_command,
};

impl Benchmark {
    /// Builds the same rows on the tests' custom schema, which has sparse ids and `fill` columns.
    pub async fn measure_custom_schema(&self) -> String {
        let custom = Self { world: self.world.copy_to_custom_schema().await, ..*self };
        let mut executor_time = vec![];
        let mut bulk_copy_times = vec![];
        let mut megabytes = 0;
        for _ in 0..self.repeat_count {
            let id = custom.reset_and_create_sessions(&[build_request(1)]).await[0];
            let measurement = custom.measure_scan(&[]).await;
            megabytes = megabytes.max(measurement.megabytes);
            executor_time.push(measurement.seconds);
            bulk_copy_times.push(measure_bulk_copy(&custom.world, id).await);
        }
        let executor_time = compute_median(executor_time);
        let bulk_copy_time = compute_median(bulk_copy_times);
        format!(
            "executor {executor_time:.2} s, bulk-copy baseline {bulk_copy_time:.2} s: {:.2}x; peak {megabytes} MB",
            bulk_copy_time / executor_time
        )
    }

    /// Builds 500 sessions of about 100 items, each for four months of one company of partner 3.
    pub async fn measure_small_sessions(&self) -> String {
        let mut requests = Vec::new();
        for (first, last, extra_company_count) in (1..=9).flat_map(|first| {
            [0, 1, 2].map(|extra_company_count| (first, first + 3, extra_company_count))
        }) {
            for company in 301..=320 {
                // Companies without rows make the scopes differ.
                let companies: Vec<i64> =
                    (company..=company).chain(321..321 + extra_company_count).collect();
                let start_month = format!("2026-{first}");
                let end_month = format!("2026-{last}");
                requests.push(CreateSessionRequest {
                    start_month,
                    end_month,
                    ..TestContext::build_request(&companies, false)
                });
            }
        }
        self.world
            .execute_sql("INSERT IGNORE INTO md_operator_grant VALUES (1, 3, 321), (1, 3, 322)")
            .await;
        format!("500 sessions, {}", self.compare_with_baselines(&requests[..500]).await)
    }

    pub async fn measure_http_master_data(&self) -> String {
        let service = MockMasterDataService::start(&self.world).await;
        service.lock_state().latency = Duration::from_millis(20);
        let remote =
            [("MASTER_DATA_URL", service.url.as_str()), ("MASTER_DATA_TOKEN", MASTER_DATA_TOKEN)];
        let mut tables = vec![];
        let mut http = vec![];
        for _ in 0..self.repeat_count {
            tables.push(self.measure_build(build_request(2), &[]).await.seconds);
            http.push(self.measure_build(build_request(2), &remote).await.seconds);
        }
        let tables = compute_median(tables);
        let http = compute_median(http);
        let calls = service.lock_state().call_count as u64 / self.repeat_count;
        format!(
            "composite with 20 ms latency {http:.2} s in {calls} calls, tables {tables:.2} s: {:.2}x",
            http / tables
        )
    }

    /// Measures the time to a large build's first progress, and the build time of a small session
    /// that is created while it runs.
    pub async fn measure_progress_latency(&self) -> String {
        let admin = MockAdmin::start(Dialect::V2_2).await;
        let server = ServeProcess::start(&self.world.url, &admin, &[]).await;
        let idle_megabytes = server.process.read_peak_megabytes().unwrap();
        let id = self.reset_and_create_sessions(&[build_request(1)]).await[0];
        let started = Instant::now();
        server.console.trigger_job(1, "").await;
        self.world.wait_for_session(id, "processed_count > 0", "1").await;
        let first = started.elapsed().as_secs_f64();
        let small = self.world.create_new_session(&[301]).await;
        let accepted = Instant::now();
        self.world.wait_for_session(small, "status", "READY").await;
        let small = accepted.elapsed().as_secs_f64();
        admin.wait_for_result(1).await;
        let result = started.elapsed().as_secs_f64();
        let count = "SELECT COUNT(*) FROM fi_monthly_income_difference d FORCE INDEX \
            (idx_selection_build_cursor)
            WHERE partner_org_id = 1 AND project_company_id BETWEEN 101 AND 120 AND share_month \
            BETWEEN '2026-01' AND '2026-12'
              AND payment_status IN (20, 60, 70) AND partner_bill_id IS NOT NULL AND NOT EXISTS (
              SELECT 1 FROM fi_resident_income_payment_lock WHERE diff_id = d.id AND lock_status \
              IN ('RESERVED', 'ACTIVE'))";
        let count = measure_seconds(self.world.execute_sql(count)).await;
        format!(
            "first progress {first:.2} s (the Java baseline's count alone {count:.2} s), a small session \
             meanwhile {small:.2} s, \
             result {result:.2} s; idle {idle_megabytes} MB"
        )
    }

    pub async fn measure_adjustment(&self) -> String {
        let id = self
            .reset_and_create_sessions(&[TestContext::build_request(
                &(101..=119).collect::<Vec<_>>(),
                false,
            )])
            .await[0];
        self.measure_scan(&[]).await;
        let removed_count = format!(
            "SELECT COUNT(*) FROM selection_session_item WHERE session_id = {id} AND \
             project_company_id <= 107"
        );
        let removed_count = self.world.query_number(removed_count).await;
        self.world.adjust_scope(id, &(108..=120).collect::<Vec<_>>()).await.unwrap();
        // Publishing begins when the last batch is committed.
        let watch = async {
            self.world.wait_for_session(id, "last_diff_id <=> build_max_diff_id", "1").await;
            measure_seconds(self.world.wait_for_session(id, "status", "READY")).await
        };
        let (full_build, publish) = tokio::join!(self.measure_scan(&[]), watch);
        format!(
            "one company added and {removed_count} items removed in {:.2} s, of which the publish \
             {publish:.2} s",
            full_build.seconds
        )
    }

    pub async fn measure_resume(&self) -> String {
        let full_build = self.measure_build(build_request(1), &[]).await.seconds;
        let id = self.reset_and_create_sessions(&[build_request(1)]).await[0];
        let mut process =
            ChildProcess::spawn_without_output(&mut build_command(&self.world.url, &["run"]));
        self.world
            .wait_for_session(id, &format!("processed_count > {}", self.stations * 5), "1")
            .await;
        process.signal_and_wait(nix::sys::signal::Signal::SIGKILL).await;
        self.world.expire_lease(id).await;
        format!(
            "the second half {:.2} s, a whole build {full_build:.2} s",
            self.measure_scan(&[]).await.seconds
        )
    }

    pub async fn measure_locked_rows(&self) -> String {
        let locks = "SELECT id, partner_bill_id DIV 100, share_month, 9, 'ACTIVE'
            FROM fi_monthly_income_difference WHERE partner_org_id = 1 AND CRC32(id) % 10 > 0";
        format!("nine rows in ten locked, {}", self.measure_with_locks(locks).await)
    }

    /// Builds with 36 released locks per station, one for each month of three years.
    pub async fn measure_lock_history(&self) -> String {
        let locks = "WITH RECURSIVE n (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM n WHERE n < 35)
            SELECT -36 * station_id - n, station_id,
              DATE_FORMAT('2023-01-01' + INTERVAL n MONTH, '%Y-%m'), 9, 'RELEASED'
            FROM md_station, n";
        format!("36 released locks for each station, {}", self.measure_with_locks(locks).await)
    }

    /// Measures the fixed-cycle build while the rows of the query `locks` are stored as locks of
    /// order 9.
    async fn measure_with_locks(&self, locks: &str) -> String {
        const LOCKS: &str = "fi_resident_income_payment_lock";
        let insert = format!(
            "INSERT INTO {LOCKS} (diff_id, station_id, bill_yearmonth, payment_order_id, lock_status)
             {locks}; ANALYZE TABLE {LOCKS}"
        );
        self.world.execute_sql(insert).await;
        let result = self.compare_with_baselines(&[build_request(1)]).await;
        self.world.execute_sql(format!("DELETE FROM {LOCKS} WHERE payment_order_id = 9")).await;
        result
    }

    /// Builds at `stations` and at ten times that size, with a composite cycle, which needs the
    /// most memory.
    pub async fn measure_scaling(&self) -> String {
        let mut measurement = Vec::new();
        for stations in [self.stations, self.stations * 10] {
            let bench = Self::load(stations, true).await;
            bench
                .world
                .execute_sql(
                    "UPDATE md_partner SET payment_cycle = 'COMPOSITE'; UPDATE \
                md_composite_cycle_rule SET partner_org_id = 1",
                )
                .await;
            measurement.push((
                bench.measure_build(build_request(1), &[]).await,
                bench.count_items().await,
            ));
        }
        let results = measurement.iter().map(|(build, items)| {
            format!("{items} items in {:.1} s and {} MB", build.seconds, build.megabytes)
        });
        format!(
            "{}: {:.1}x",
            results.collect::<Vec<_>>().join(", "),
            measurement[1].0.seconds / measurement[0].0.seconds
        )
    }
}
