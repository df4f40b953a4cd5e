//! Health, readiness and metrics. They need no token, so they tell nothing confidential.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use futures_util::TryFutureExt;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;
use tokio::time::timeout;
use xxl::Health;

use crate::db::{DbError, Query};
use crate::schema::catalog::TableId::Tasks;
use crate::storage::context::AppContext;
use crate::storage::server;

const DEADLINE: Duration = Duration::from_secs(2);
/// Anyone may scrape, so scrapes within this time share one look at the database.
const SAMPLE_LIFETIME: Duration = Duration::from_secs(2);

struct ProbeState {
    services: AppContext,
    sampled_at: Mutex<Option<Instant>>,
    health: Health,
    registry: Registry,
    database_up: Gauge,
    read_only: Gauge,
    oldest_unbuilt: Gauge,
    out_of_retries: Gauge,
}

/// Adds the queue's gauges to `registry`. They describe the shared tables, so every executor
/// reports the same values.
pub fn build_router(services: AppContext, health: Health, mut registry: Registry) -> Router {
    let mut gauge = |name: &str, help: &str| {
        let gauge = Gauge::default();
        registry.register(format!("selection_{name}"), help, gauge.clone());
        gauge
    };
    let database_up = gauge("database_up", "1 if the database answers and is not read-only");
    let read_only = gauge("database_read_only", "1 if it answers, but is read-only");
    let oldest_unbuilt =
        gauge("oldest_unbuilt_seconds", "Age of the oldest round that is not built");
    let out_of_retries = gauge("tasks_out_of_retries", "Failed tasks that no scan will try again");
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(Arc::new(ProbeState {
            services,
            sampled_at: Mutex::default(),
            health,
            registry,
            database_up,
            read_only,
            oldest_unbuilt,
            out_of_retries,
        }))
}

async fn readiness(State(probes): State<Arc<ProbeState>>) -> (StatusCode, &'static str) {
    if !probes.health.accepts_triggers() {
        return (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n");
    }
    match probes.ask(|| server::has_rows(&probes.services.platform[Tasks])).await {
        Ok(_) => (StatusCode::OK, "ready\n"),
        Err(error) if DbError::is_read_only(&error) => {
            (StatusCode::SERVICE_UNAVAILABLE, "the database is read-only\n")
        }
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the database does not answer\n"),
    }
}

async fn metrics(State(probes): State<Arc<ProbeState>>) -> Result<impl IntoResponse, StatusCode> {
    probes.refresh_gauges().await;
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &probes.registry)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

impl ProbeState {
    /// A connection that fails may only be stale, and the pool then opens a fresh one.
    async fn ask<'a, T: Send + 'a>(&self, query: impl Fn() -> Query<'a, T>) -> Result<T> {
        let run = || self.services.db.run(query());
        timeout(DEADLINE, run().or_else(|_| run())).await?
    }

    async fn refresh_gauges(&self) {
        let mut sampled_at = self.sampled_at.lock().await;
        if sampled_at.is_some_and(|at| at.elapsed() < SAMPLE_LIFETIME) {
            return;
        }
        let backlog = self.ask(|| self.services.task_reader().read_backlog()).await;
        self.database_up.set(backlog.is_ok().into());
        self.read_only.set(backlog.as_ref().is_err_and(DbError::is_read_only).into());
        if let Ok(backlog) = backlog {
            self.oldest_unbuilt.set(backlog.oldest_unbuilt_seconds);
            self.out_of_retries.set(backlog.out_of_retries_count);
        }
        *sampled_at = Some(Instant::now());
    }
}
