//! The executor's Prometheus metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Clone, Default)]
pub struct ExecutorMetrics {
    runs: Family<[(&'static str, &'static str); 1], Counter>,
    registered: Family<[(&'static str, String); 1], Gauge>,
    pub open_runs: Gauge,
    pub undelivered: Gauge,
    pub journal_degraded: Gauge,
    pub damaged_files: Gauge,
}

impl ExecutorMetrics {
    pub fn count_run(&self, outcome: &'static str) {
        self.runs.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn get_registration_gauge(&self, admin: &str) -> Gauge {
        self.registered.get_or_create_owned(&[("admin", admin.to_owned())])
    }

    pub fn register(&self, registry: &mut Registry) {
        // Each series is initialized to 0, so that an alert can detect its first increase.
        for outcome in ["success", "failure", "timeout", "refused"] {
            drop(self.runs.get_or_create(&[("outcome", outcome)]));
        }
        let Self { runs, registered, open_runs, undelivered, journal_degraded, damaged_files } =
            self.clone();
        let registry = registry.sub_registry_with_prefix("xxl");
        registry.register("runs", "Triggers by outcome", runs);
        registry.register("registered", "1 if the admin accepted the last heartbeat", registered);
        registry.register("open_runs", "Runs that are running or queued", open_runs);
        registry.register("undelivered_results", "Results that no admin has accepted", undelivered);
        registry.register(
            "journal_degraded",
            "1 while the disk is full or stalled and runs are kept in memory only",
            journal_degraded,
        );
        registry.register(
            "journal_damaged_files",
            "Damaged run stores that were renamed and are still in the data directory",
            damaged_files,
        );
    }
}
