//! Simulated clients that repeatedly create, adjust and cancel a session, and verify each work set.
//!
//! A failover can undo any request and reuse a session's id. A client is therefore stateless, and
//! derives its next request from the primary's rows.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use selection_executor::domain::ids::SessionId;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;
use crate::support::{API_TOKEN, MockConsole, TestContext};

pub struct Scenario {
    partner: i64,
    revise: bool,
    /// The initial and the adjusted scope. `expected` holds the work set of a fault-free build of
    /// each.
    scopes: [Vec<i64>; 2],
    expected: [String; 2],
}

impl Scenario {
    pub async fn prepare(world: &TestContext, partner: i64, revise: bool) -> Self {
        let scopes = [1..14, 7..21]
            .map(|numbers| Vec::from_iter(numbers.map(|number| partner * 100 + number)));
        let id = world.create_session(&TestContext::build_request(&scopes[0], revise)).await;
        // `create_time` determines the payment cycles, and the scenario's sessions are created at
        // the current time.
        world.update_session(id, "create_time = NOW()").await;
        let initial = describe_work_set(world, world.build_session(id).await).await.unwrap();
        world.adjust_scope(id, &scopes[1]).await.unwrap();
        let adjusted = describe_work_set(world, world.build_session(id).await).await.unwrap();
        world.cancel_session(id).await;
        Self { partner, revise, scopes, expected: [initial, adjusted] }
    }
}

/// Returns the item digest, the account snapshots and the session's counts as one string.
async fn describe_work_set(world: &TestContext, id: SessionId) -> sqlx::Result<String> {
    let accounts_and_counts = format!(
        "SELECT project_company_id, account_no, enabled FROM selection_session_project_account
           WHERE session_id = {id} ORDER BY 1;
         SELECT processed_count, inserted_count, build_total_count, submit_blocked_flag, scope_hash
           FROM selection_session WHERE id = {id}"
    );
    Ok(format!(
        "{}, {}",
        world.try_compute_digest(id).await?,
        world.try_query_rows(&accounts_and_counts).await?.join(", ")
    ))
}

pub struct ScenarioRunner<'a> {
    cluster: &'a Cluster,
    consoles: Vec<MockConsole>,
    next_log_id: AtomicI64,
    /// Set after the last fault. Clients then finish their sessions and create no new ones.
    pub is_stopping: AtomicBool,
    /// The session and version of each READY work set that was verified.
    pub checked_work_sets: Mutex<HashSet<String>>,
    pub compensation_count: AtomicUsize,
}

impl<'a> ScenarioRunner<'a> {
    pub fn new(cluster: &'a Cluster, consoles: Vec<MockConsole>) -> Self {
        let (next_log_id, is_stopping, checked_work_sets, compensation_count) = Default::default();
        Self { cluster, consoles, next_log_id, is_stopping, checked_work_sets, compensation_count }
    }

    fn choose_console(&self) -> (i64, &MockConsole) {
        let log_id = self.next_log_id.fetch_add(1, Relaxed);
        (log_id, &self.consoles[fastrand::usize(..self.consoles.len())])
    }

    pub async fn trigger_job(&self, job: i32, param: &str) {
        let (log_id, console) = self.choose_console();
        // The timeout keeps a suspended executor from delaying other triggers, as in the real
        // admin.
        let _ = timeout(
            Duration::from_millis(300),
            console.try_trigger(log_id, param, json!({"jobId": job})),
        )
        .await;
    }

    /// Sends an API request and ignores the response. The next step reads its effect from the
    /// database.
    async fn send_request(&self, method: reqwest::Method, path: &str, body: Value) {
        let (_, console) = self.choose_console();
        let request =
            console.client.request(method, format!("{}/api/sessions{path}", console.address));
        let _ =
            request.bearer_auth(API_TOKEN).timeout(Duration::from_secs(1)).json(&body).send().await;
    }

    pub async fn run_scenario(&self, scenario: &Scenario) {
        // A step fails while the database restarts, and is then retried.
        while self.run_step(scenario).await.unwrap_or(true) {
            sleep(Duration::from_millis(150)).await;
        }
    }

    /// Runs the next step of `scenario`, and returns whether more steps remain.
    async fn run_step(&self, scenario: &Scenario) -> sqlx::Result<bool> {
        let world = &self.cluster.get_primary().world;
        let Scenario { partner, revise, scopes, expected } = scenario;
        let oldest_session_query = format!(
            "SELECT id, status, state_version, current_operation_version, build_worker_id, update_time
             FROM selection_session
             WHERE partner_org_id = {partner} AND (mode = 'REVISE') = {revise} AND status <> 'CANCELLED'
             ORDER BY id LIMIT 1"
        );
        let Some(session) = world.try_query_rows(&oldest_session_query).await?.pop() else {
            if self.is_stopping.load(Relaxed) {
                return Ok(false);
            }
            let create = json!({
                "operatorId": 1, "partnerOrgId": partner, "projectCompanyIdList": scopes[0],
                "startMonth": "2026-01", "endMonth": "2026-12", "revisePaymentOrderId": revise.then_some(partner),
            });
            self.send_request(reqwest::Method::POST, "", create).await;
            return Ok(true);
        };
        let [id, status, version, adjustments, ..] = Vec::from_iter(session.split(' '))[..] else {
            unreachable!()
        };
        if status != "READY" {
            return self.retry_failed_tasks(world, id.parse().unwrap()).await.map(|()| true);
        }
        let round = usize::from(adjustments != "0");
        let actual = describe_work_set(world, id.parse().unwrap()).await?;
        if world.try_query_rows(&oldest_session_query).await? != [session.as_str()] {
            return Ok(true);
        }
        assert_eq!(actual, expected[round], "session {session}");
        self.checked_work_sets.lock().unwrap().insert(session.clone());
        if round == 0 {
            let version: i64 = version.parse().unwrap();
            let adjust = json!({"operatorId": 1, "projectCompanyIdList": scopes[1], "stateVersion": version});
            self.send_request(reqwest::Method::PUT, &format!("/{id}/scope"), adjust).await;
        } else {
            self.send_request(reqwest::Method::DELETE, &format!("/{id}"), json!({})).await;
        }
        Ok(true)
    }

    /// Makes the session's failed tasks due immediately, and triggers a compensation for those with
    /// no retries left.
    async fn retry_failed_tasks(&self, world: &TestContext, id: SessionId) -> sqlx::Result<()> {
        let failed = format!(
            "SELECT id, retry_count >= max_retry_count FROM fi_async_task
             WHERE business_key = 'SESSION_BUILD:{id}' AND task_status = 3"
        );
        for task in world.try_query_rows(&failed).await? {
            let (task, is_exhausted) = task.split_once(' ').unwrap();
            let make_due = format!(
                "UPDATE fi_async_task SET next_execute_time = NOW() WHERE id = {task} AND task_status = 3"
            );
            world.try_query_rows(&make_due).await?;
            if is_exhausted == "1" {
                self.compensation_count.fetch_add(1, Relaxed);
                self.trigger_job(2, &TestContext::format_selector(id)).await;
            }
        }
        Ok(())
    }
}
