//! What all the runs of a process share.

use std::num::NonZeroU32;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::metrics::WorkerMetrics;
use crate::builder::{RateLimiter, WriterConfig};
use crate::db::{Pool, PoolSettings};
use crate::domain::ids::PartnerId;
use crate::storage::context::{AppContext, ContextCache};

#[derive(Clone, Debug)]
pub struct WorkerSettings {
    pub concurrent_builds: usize,
    /// Connections that insert side by side for one build.
    pub writer_count: usize,
    pub max_rows_per_second: Option<NonZeroU32>,
    /// The partners whose tasks this process takes; `None` for all.
    pub only_partners: Option<Vec<PartnerId>>,
}

pub struct Worker {
    /// As at start-up. Whatever outlives a schema change uses `services_cache`.
    pub services: AppContext,
    pub context_cache: ContextCache,
    pub metrics: WorkerMetrics,
    pub(super) only_partners: Option<Vec<PartnerId>>,
    pub(super) writer_config: WriterConfig,
    /// Connections that no build can take, so that a lease is renewed however few the server gives.
    pub(super) heartbeat_pool: Pool,
    /// A task is claimed only with one of these in hand, so it never waits while claimed.
    pub(super) build_permits: Arc<Semaphore>,
}

impl Worker {
    pub fn new(services: AppContext, settings: WorkerSettings) -> Arc<Self> {
        let WorkerSettings {
            concurrent_builds,
            writer_count: writers,
            max_rows_per_second,
            only_partners,
        } = settings;
        let (metrics, pacer) =
            (WorkerMetrics::default(), Arc::new(RateLimiter::new(max_rows_per_second)));
        let heartbeats = PoolSettings {
            max_connections: concurrent_builds,
            min_idle_connections: 1,
            ..services.db.settings().clone()
        };
        Arc::new(Self {
            context_cache: ContextCache::new(services.clone()),
            services,
            only_partners,
            writer_config: WriterConfig {
                writer_count: writers,
                rate_limiter: pacer,
                rows_built: metrics.rows_built.clone(),
            },
            metrics,
            heartbeat_pool: Pool::new(heartbeats),
            build_permits: Arc::new(Semaphore::new(concurrent_builds)),
        })
    }

    pub fn handles_partner(&self, partner: PartnerId) -> bool {
        self.only_partners.as_ref().is_none_or(|partners| partners.contains(&partner))
    }

    pub async fn close(&self) {
        tokio::join!(self.services.db.close(), self.heartbeat_pool.close());
    }
}
