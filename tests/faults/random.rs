//! Three executors build continuously while seeded faults are injected into them, the network, the
//! database and the master-data service.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::http::StatusCode;
use fastrand::Rng;
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tokio::time::{Instant, sleep};

use crate::cluster::Cluster;
use crate::scenarios::{Scenario, ScenarioRunner};
use crate::support::{
    Dialect, MASTER_DATA_TOKEN, MockAdmin, MockMasterDataService, ServeProcess, read_env_number,
};

const STATIONS: [u32; 3] = [300, 300, 100];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    ExecutorKilled,
    ExecutorSuspended,
    ConnectionsClosed,
    ConnectionsHalfOpen,
    CommitResponseDropped,
    InvalidMasterData,
    Failover,
    SwitchOver,
    DatabaseRestart,
}

/// The count of each fault per cycle. Each cycle is a shuffle of these, so even a short run
/// includes every kind.
const FAULT_COUNTS: [(Fault, usize); 9] = [
    (Fault::ExecutorKilled, 12),
    (Fault::ExecutorSuspended, 10),
    (Fault::ConnectionsClosed, 6),
    (Fault::ConnectionsHalfOpen, 1),
    (Fault::CommitResponseDropped, 6),
    (Fault::InvalidMasterData, 6),
    (Fault::Failover, 5),
    (Fault::SwitchOver, 3),
    (Fault::DatabaseRestart, 1),
];

struct FaultInjector<'a> {
    cluster: &'a Cluster,
    service: &'a MockMasterDataService,
    /// Each executor with the time at which it gets `SIGCONT`, if it is suspended.
    executors: Vec<(ServeProcess, Option<Instant>)>,
    random: Rng,
}

impl FaultInjector<'_> {
    async fn inject_faults(&mut self, fault_count: usize) -> BTreeMap<Fault, usize> {
        let mut pending_faults = Vec::new();
        let mut injected_counts = BTreeMap::new();
        for _ in 0..fault_count {
            if pending_faults.is_empty() {
                pending_faults.extend(
                    FAULT_COUNTS
                        .into_iter()
                        .flat_map(|(fault, count)| std::iter::repeat_n(fault, count)),
                );
                self.random.shuffle(&mut pending_faults);
            }
            sleep(self.choose_duration(50..600)).await;
            self.recover_executors(Instant::now()).await;
            let fault = pending_faults.pop().unwrap();
            self.inject_fault(fault).await;
            *injected_counts.entry(fault).or_default() += 1;
        }
        self.cluster.proxy.has_dropped_commit_response();
        self.service.lock_state().modify_response = None;
        injected_counts
    }

    async fn inject_fault(&mut self, fault: Fault) {
        let cluster = self.cluster;
        let executor_index = self.random.usize(..self.executors.len());
        match fault {
            Fault::ExecutorKilled => self.executors[executor_index].0.kill_and_restart().await,
            Fault::ExecutorSuspended => {
                let resume_at = Instant::now() + self.choose_duration(100..6000);
                let (executor, suspended_until) = &mut self.executors[executor_index];
                executor.process.send_signal(Signal::SIGSTOP);
                suspended_until.get_or_insert(resume_at);
            }
            Fault::ConnectionsClosed => cluster.proxy.close_connections(),
            Fault::ConnectionsHalfOpen => cluster.proxy.freeze_connections(),
            Fault::CommitResponseDropped => {
                cluster.proxy.drop_commit_response_after(self.random.usize(..5))
            }
            Fault::InvalidMasterData => {
                let responses = [Err(StatusCode::BAD_GATEWAY), Ok(r#"{"answers":[]}"#.to_owned())];
                let mut faulty_responses = std::iter::repeat_n(
                    self.random.choice(responses).unwrap(),
                    self.random.usize(1..5),
                );
                self.service.lock_state().modify_response = Some(Box::new(move |_, response| {
                    faulty_responses.next().unwrap_or(Ok(response.to_string()))
                }));
            }
            Fault::Failover | Fault::SwitchOver => {
                // Deletes the items of cancelled sessions, as the platform would, to keep the
                // snapshot small.
                let delete_cancelled_items = "DELETE item FROM selection_session_item item
                    JOIN selection_session ON selection_session.id = session_id WHERE status = 'CANCELLED'";
                let delete_cancelled_items = format!(
                    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {delete_cancelled_items}"
                );
                let _ = cluster.get_primary().world.try_query_rows(&delete_cancelled_items).await;
                if fault == Fault::Failover {
                    cluster.fail_over(self.choose_duration(0..800)).await;
                } else {
                    cluster.switch_over().await;
                }
            }
            Fault::DatabaseRestart => cluster.get_primary().kill_and_restart().await,
        }
    }

    /// Resumes the suspended executors that are due at `now`, and restarts those that have exited.
    /// An executor exits if it starts while the database is unreachable.
    async fn recover_executors(&mut self, now: Instant) {
        for (executor, suspended_until) in &mut self.executors {
            if executor.process.0.try_wait().unwrap().is_some() {
                executor.kill_and_restart().await;
            } else if suspended_until.take_if(|until| *until < now).is_some() {
                executor.process.send_signal(Signal::SIGCONT);
            }
        }
    }

    fn choose_duration(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.random.u64(range))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_ready_work_set_equals_that_of_a_fault_free_build() {
    let fault_count = read_env_number("FAULTS", 50) as usize;
    let seed = read_env_number("SEED", 1);
    let cluster = Cluster::start(STATIONS, seed).await;
    let admin = MockAdmin::start(Dialect::V2_2).await;
    let mut scenarios = Vec::new();
    for (partner, revise) in [(1, false), (2, false), (1, true), (2, true), (3, false)] {
        scenarios.push(Scenario::prepare(&cluster.get_primary().world, partner, revise).await);
    }
    // Master data never changes, so the service may stay with the first server.
    let service = MockMasterDataService::start(&cluster.get_primary().world).await;
    let settings = [
        ("LEASE_SECONDS", "2"),
        ("MASTER_DATA_URL", &service.url),
        ("MASTER_DATA_TOKEN", MASTER_DATA_TOKEN),
    ];
    let executors =
        join_all((0..3).map(|_| ServeProcess::start(&cluster.proxy.url, &admin, &settings))).await;
    let runner = ScenarioRunner::new(
        &cluster,
        executors.iter().map(|executor| executor.console.clone()).collect(),
    );
    let executors = executors.into_iter().map(|executor| (executor, None)).collect();
    let mut injector = FaultInjector {
        cluster: &cluster,
        service: &service,
        executors,
        random: Rng::with_seed(seed),
    };

    let fault_injection = async {
        println!("{:?}", injector.inject_faults(fault_count).await);
        runner.is_stopping.store(true, Relaxed);
        for _ in 0..120 {
            injector.recover_executors(Instant::now() + Duration::from_secs(60)).await;
            sleep(Duration::from_secs(1)).await;
        }
    };
    let cron = async {
        loop {
            tokio::join!(runner.trigger_job(1, ""), sleep(Duration::from_millis(150)));
        }
    };
    let scenario_runs = async {
        join_all(scenarios.iter().map(|scenario| runner.run_scenario(scenario))).await;
        let open_tasks = "SELECT COUNT(*) FROM fi_async_task WHERE task_status IN (0, 1) OR claim_token IS NOT NULL";
        cluster.get_primary().world.wait_for_row(open_tasks, "0").await;
    };
    tokio::select! {
        () = scenario_runs => {}
        () = fault_injection => panic!("some sessions were unfinished 120 s after the last fault"),
        () = cron => {}
    }

    let checked_work_sets = runner.checked_work_sets.lock().unwrap().len();
    let attempts = cluster
        .get_primary()
        .world
        .query_rows("SELECT outcome, COUNT(*) FROM selection_build_attempt GROUP BY 1")
        .await;
    println!(
        "{checked_work_sets} work sets checked, {:?} compensations, attempts: {attempts:?}",
        runner.compensation_count
    );
    assert!(checked_work_sets >= 2 * scenarios.len());
    assert!(
        attempts.iter().any(|count| count.starts_with("LOST")),
        "expected an attempt with a LOST outcome"
    );
}
