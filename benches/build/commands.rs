//! Times every read-only command on the largest session, and on tables with years of history.

use std::time::Duration;

use selection_executor::commands::demo::sample_data::build_request;
use selection_executor::domain::ids::SessionId;

use crate::benchmark::Benchmark;
use crate::measure::{self, Measurement, compute_median, measure_seconds};
use crate::support::{Dialect, MockAdmin, ServeProcess, TestContext, build_number_table};

impl Benchmark {
    pub async fn measure_commands(&self) -> String {
        let id = self.reset_and_create_sessions(&[build_request(1)]).await[0];
        let mut lines = format!("the build takes {:.2} s", self.measure_scan(&[]).await.seconds);
        for line in self.list_session_commands(id).await {
            let Measurement { seconds, megabytes } = self.measure_command(&line).await;
            lines += &format!("\n  {line}: {seconds:.2} s, {megabytes} MB");
        }
        lines
    }

    /// Times the commands on a session of about 600 items, before and after history is added to the
    /// tables.
    pub async fn measure_history(&self) -> String {
        let large_session = self.reset_and_create_sessions(&[build_request(1)]).await[0];
        self.measure_scan(&[]).await;
        let before = self.measure_all_commands().await;
        self.add_history(large_session).await;
        let after = self.measure_all_commands().await;
        let lines = before.iter().zip(after).map(|((line, before), (_, after))| {
            format!(
                "\n  {line}: {:.0} ms, and {:.0} ms with history",
                before * 1000.0,
                after * 1000.0
            )
        });
        format!("{} items{}", self.count_items().await, lines.collect::<String>())
    }

    async fn list_session_commands(&self, id: SessionId) -> Vec<String> {
        let station_query = format!(
            "SELECT station_id FROM selection_session_item WHERE session_id = {id} LIMIT 1"
        );
        vec![
            format!("compare {id}"),
            format!("diagnose {id}"),
            format!("explain {id} --station {}", self.world.query_row(station_query).await),
            format!("session show {id}"),
            format!("session export {id} --out items.csv"),
            format!("session export {id} --out items.xlsx"),
        ]
    }

    async fn measure_command(&self, line: &str) -> Measurement {
        let directory = tempfile::tempdir().unwrap();
        let mut runs = Vec::new();
        for _ in 0..self.repeat_count {
            let mut command = self.world.build_command(&line.split(' ').collect::<Vec<_>>());
            runs.push(measure::measure_process(command.current_dir(&directory)).await);
        }
        let megabytes = runs.iter().map(|run| run.megabytes).max().unwrap();
        Measurement {
            seconds: compute_median(runs.iter().map(|run| run.seconds).collect()),
            megabytes,
        }
    }

    async fn measure_all_commands(&self) -> Vec<(String, f64)> {
        let id = self.create_sessions(&[TestContext::build_request(&[301, 302], false)]).await[0];
        let mut times = vec![("run, building it".into(), self.measure_scan(&[]).await.seconds)];
        let global_commands =
            ["run", "doctor", "profile draft", "session list", "session list --stuck"];
        for line in global_commands
            .map(String::from)
            .into_iter()
            .chain(self.list_session_commands(id).await)
        {
            let seconds = self.measure_command(&line).await.seconds;
            times.push((line, seconds));
        }
        for (label, shadow) in [("an idle scan", "false"), ("an idle shadow run", "true")] {
            let admin = MockAdmin::start(Dialect::V2_2).await;
            let server = ServeProcess::start(&self.world.url, &admin, &[("SHADOW", shadow)]).await;
            let mut runs = vec![];
            for log_id in 1..=9 {
                let run = async {
                    server.console.trigger_job(log_id, "").await;
                    while !admin.state().results.contains_key(&log_id) {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                };
                runs.push(measure_seconds(run).await);
            }
            times.push((label.into(), compute_median(runs)));
            if shadow == "false" {
                times.push(("/metrics".into(), measure_seconds(server.get_path("/metrics")).await));
            }
        }
        times
    }

    /// Adds a million finished tasks, 100,000 finished sessions, and six copies of the work set of
    /// `large_session`.
    async fn add_history(&self, large_session: SessionId) {
        let thousand = build_number_table(0..1000);
        let hundred = build_number_table(0..100);
        let mut statements = vec![
            format!(
                "INSERT INTO fi_async_task (task_code, task_type, business_key, task_status, next_execute_time)
                 SELECT CONCAT(a.n, ':', b.n), 'RESIDENT_INCOME_PAYMENT_SESSION_BUILD', CONCAT('OLD:', a.n, ':', b.n),
                   IF(b.n < 50, 4, 2), '2024-01-01'
                 FROM {thousand} a, {thousand} b"
            ),
            format!(
                "INSERT INTO selection_session (mode, status, operator_id, partner_org_id, start_month, end_month,
                   project_company_scope_json, scope_hash)
                 SELECT mode, 'EXPIRED', operator_id, partner_org_id, start_month, end_month,
                   project_company_scope_json, scope_hash
                 FROM selection_session, {thousand} a, {hundred} b WHERE id = {large_session}"
            ),
        ];
        statements.extend((1..=6).map(|copy| {
            format!(
                "CREATE TEMPORARY TABLE old SELECT * FROM selection_session_item WHERE session_id = {large_session};
                 UPDATE old SET id = 0, session_id = session_id + 1000 * {copy};
                 INSERT INTO selection_session_item SELECT * FROM old; DROP TEMPORARY TABLE old"
            )
        }));
        statements
            .push("ANALYZE TABLE fi_async_task, selection_session, selection_session_item".into());
        for statement in statements {
            self.world.execute_sql(statement).await;
        }
    }
}
