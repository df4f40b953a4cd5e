//! What this process has done, for Prometheus.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::domain::outcome::AttemptOutcome;

/// Why a due task could not even be claimed. Its row shows nothing of that, so only a metric can.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub(super) enum SkipReason {
    Unreadable,
    /// It needs a digest whose template does not fit the platform's rows.
    Digest,
    /// Its session has a later algorithm version than ours.
    Algorithm,
    /// Its times were written in another zone than ours.
    Clock,
    Locked,
}

#[derive(Clone)]
pub struct WorkerMetrics {
    left_alone: Family<[(&'static str, &'static str); 1], Counter>,
    tasks: Family<[(&'static str, &'static str); 1], Counter>,
    pub(super) rows_built: Counter,
    pub(super) build_seconds: Histogram,
    pub(super) takeovers: Counter,
}

impl Default for WorkerMetrics {
    fn default() -> Self {
        let (left_alone, tasks, rows_built, takeovers) = Default::default();
        let build_seconds = Histogram::new(exponential_buckets(0.05, 2.0, 16));
        Self { left_alone, tasks, rows_built, build_seconds, takeovers }
    }
}

impl WorkerMetrics {
    pub(super) fn count_task(&self, outcome: &AttemptOutcome) {
        self.tasks.get_or_create(&[("outcome", outcome.get_summary_category())]).inc();
    }

    pub(super) fn count_skipped_task(&self, cause: SkipReason) {
        self.left_alone.get_or_create(&[("cause", cause.into())]).inc();
    }

    pub fn register(&self, registry: &mut Registry) {
        // A series that starts at 0 lets an alert see its first increase.
        for outcome in ["success", "failed", "skipped"] {
            drop(self.tasks.get_or_create(&[("outcome", outcome)]));
        }
        for cause in SkipReason::VARIANTS {
            drop(self.left_alone.get_or_create(&[("cause", cause.into())]));
        }
        let Self { left_alone, tasks, rows_built, build_seconds, takeovers } = self.clone();
        registry.register("selection_tasks", "Selected tasks by outcome", tasks);
        registry.register(
            "selection_tasks_left_alone",
            "Times that a due task could not be claimed, by cause",
            left_alone,
        );
        registry.register("selection_rows_built", "Items committed", rows_built);
        registry.register(
            "selection_build_seconds",
            "Time of attempts that reached READY",
            build_seconds,
        );
        registry.register("selection_takeovers", "Tasks taken over from a dead worker", takeovers);
    }
}
