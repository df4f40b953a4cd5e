//! A database with sample data, and the comparison of builds on it with both baselines.

use std::time::Duration;

use itertools::Itertools;
use selection_executor::commands::demo::sample_data::{SampleData, build_request};
use selection_executor::commands::session::CreateSessionRequest;
use selection_executor::domain::ids::SessionId;
use selection_executor::schema::catalog::TableId::Items;

use crate::bulk_copy_baseline::measure_bulk_copy;
use crate::java_baseline::JavaBaseline;
use crate::measure::{self, Measurement, compute_median};
use crate::support::{TestContext, TestDatabase, read_env_number};

pub struct Benchmark {
    pub world: TestContext,
    pub stations: u32,
    pub repeat_count: u64,
}

impl Benchmark {
    pub async fn load(stations: u32, one_partner: bool) -> Self {
        let other_station_counts = if one_partner { [0, 0] } else { [stations, stations / 50] };
        let sample = SampleData {
            station_counts: [stations, other_station_counts[0], other_station_counts[1]],
            seed: read_env_number("SEED", 11),
        };
        Self {
            world: TestContext::from_database(TestDatabase::create().await, sample).await,
            stations,
            repeat_count: read_env_number("REPEAT", 3),
        }
    }

    /// Measures one scan by a new process, including its start-up.
    pub async fn measure_scan(&self, settings: &[(&str, &str)]) -> Measurement {
        measure::measure_process(
            self.world.build_command(&["run", "{maxTaskCount:500}"]).envs(settings.iter().copied()),
        )
        .await
    }

    /// Deletes all items, then creates a session for each of `requests`.
    pub async fn reset_and_create_sessions(
        &self,
        requests: &[CreateSessionRequest],
    ) -> Vec<SessionId> {
        self.world
            .execute_sql(format!("TRUNCATE {}", self.world.services.platform[Items].name))
            .await;
        self.create_sessions(requests).await
    }

    pub async fn create_sessions(&self, requests: &[CreateSessionRequest]) -> Vec<SessionId> {
        let reset = "UPDATE selection_session SET active_scope_key = NULL, active_revise_key = NULL
            WHERE active_scope_key IS NOT NULL OR active_revise_key IS NOT NULL";
        self.world.logical_database().execute_sql(reset).await;
        let mut ids = Vec::new();
        for request in requests {
            ids.push(self.world.create_session(request).await);
        }
        ids
    }

    pub async fn measure_build(
        &self,
        request: CreateSessionRequest,
        settings: &[(&str, &str)],
    ) -> Measurement {
        self.reset_and_create_sessions(&[request]).await;
        self.measure_scan(settings).await
    }

    pub async fn count_items(&self) -> i64 {
        self.world
            .logical_database()
            .query_number("SELECT COUNT(*) FROM selection_session_item")
            .await
    }

    async fn count_session_items(&self, sessions: &[SessionId]) -> i64 {
        let sessions = sessions.iter().join(",");
        let count =
            format!("SELECT COUNT(*) FROM selection_session_item WHERE session_id IN ({sessions})");
        self.world.query_number(count).await
    }

    /// Times the builds of `requests` by the executor and by the baselines. The item table is first
    /// filled with at least three large work sets, because it is never empty in production.
    pub async fn compare_with_baselines(&self, requests: &[CreateSessionRequest]) -> String {
        while self.count_items().await < 30 * i64::from(self.stations) {
            self.create_sessions(&[build_request(1)]).await;
            self.measure_scan(&[]).await;
        }
        let mut executor_time = vec![];
        let mut java_time = vec![];
        let mut bulk_copy_times = vec![];
        let mut items = 0;
        let mut megabytes = 0;
        for _ in 0..self.repeat_count {
            let mut java_baseline = JavaBaseline::new(&self.world, &self.world.url).await;
            let mut elapsed = Duration::ZERO;
            let ids = self.create_sessions(requests).await;
            for id in &ids {
                elapsed += java_baseline.build(*id).await;
            }
            java_time.push(elapsed.as_secs_f64());
            let java_item_count = self.count_session_items(&ids).await;

            let ids = self.create_sessions(requests).await;
            let measurement = self.measure_scan(&[]).await;
            executor_time.push(measurement.seconds);
            (items, megabytes) =
                (self.count_session_items(&ids).await, megabytes.max(measurement.megabytes));
            assert!(
                (items - java_item_count).abs() <= items / 100,
                "the Java baseline built {java_item_count} items, but the executor built {items}"
            );
            if let [id] = ids[..] {
                bulk_copy_times.push(measure_bulk_copy(&self.world, id).await);
            }
        }
        let executor_time = compute_median(executor_time);
        let java_time = compute_median(java_time);
        let bulk_copy_time = if bulk_copy_times.is_empty() {
            String::new()
        } else {
            format!(", bulk-copy baseline {:.2} s", compute_median(bulk_copy_times))
        };
        format!(
            "{items} items, executor {executor_time:.2} s, Java baseline {java_time:.2} s{bulk_copy_time}: {:.2}x; peak \
             {megabytes} MB",
            java_time / executor_time
        )
    }
}
