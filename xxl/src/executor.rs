//! Starts the executor's components, and stops them in an order that loses no result.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use futures_util::future::join_all;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::{OnceCell, oneshot};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::admin::AdminClient;
use crate::dispatch::Dispatcher;
use crate::handler::Handler;
use crate::journal::{self, RecoveredRuns};
use crate::metrics::ExecutorMetrics;
use crate::outbox::Outbox;
use crate::registration::Registration;
use crate::routes::{self, RouteState};
use crate::server;
use crate::settings::{ExecutorSettings, warn_about_injected_port};

/// The timeout for delivering results at shutdown. With 10 s for runs to stop, 3 s to deregister
/// and 1 s for the last commit, shutdown takes less than 20 s.
const FINAL_DELIVERY_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Executor {
    listener: TcpListener,
    route_state: RouteState,
    outbox: Arc<Outbox>,
    registration: Registration,
    /// `Some` if the store could not be read at startup. It receives the previous process's runs.
    late_recovery: Option<oneshot::Receiver<RecoveredRuns>>,
}

impl Executor {
    /// Validates `settings`, binds the port and opens the data directory. It does not contact any
    /// admin.
    pub async fn bind(
        settings: &ExecutorSettings,
        handlers: impl IntoIterator<Item = Handler>,
    ) -> Result<Self> {
        let admins =
            AdminClient::from_settings(&settings.admins)?.into_iter().map(Arc::new).collect();
        warn_about_injected_port(settings.port);
        let listener = (server::bind_listener(settings.bind_ip, settings.port).await)
            .with_context(|| format!("cannot listen on port {}", settings.port))?;
        let port = listener.local_addr()?.port();
        let address = OnceCell::new_with(settings.get_configured_address(port)?);

        let metrics = ExecutorMetrics::default();
        let directory = &settings.data_directory;
        let (journal, mut recovery) =
            journal::open_journal(directory, settings.get_retention(), &metrics).with_context(
                || format!("cannot use XXL_JOB_EXECUTOR_LOGPATH {}", directory.display()),
            )?;
        let outbox = Arc::new(Outbox::new(journal.clone(), metrics.undelivered.clone()));
        let handlers = handlers.into_iter().map(Arc::new).collect();
        let dispatcher =
            Dispatcher::new(handlers, journal.clone(), outbox.clone(), metrics.clone());
        let late_recovery = match recovery.try_recv() {
            Ok(recovered) => {
                dispatcher.recover_runs(recovered);
                None
            }
            Err(_) => Some(recovery),
        };

        let route_state = RouteState {
            token: settings.admins.require_token()?,
            app_name: settings.admins.app_name.clone(),
            dispatcher: Arc::new(dispatcher),
            journal,
        };
        let registration = Registration { address, port, admins, metrics };
        Ok(Self { listener, route_state, outbox, registration, late_recovery })
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Adds the `xxl_` metrics to `registry`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.registration.metrics.register(registry);
    }

    pub fn health(&self) -> Health {
        Health(self.route_state.dispatcher.clone())
    }

    /// Serves the admin's calls and the application's `routes` until `shutdown` resolves. It then
    /// rejects triggers, stops the runs, delivers their results and deregisters, all within 20 s.
    /// The port stays open during shutdown, so that the admin receives an error instead of a
    /// timeout.
    ///
    /// Throughput is highest on a single-threaded runtime, where more runs share each fsync. Run a
    /// CPU-bound handler on [another runtime](Handler::running_on).
    pub async fn serve(self, routes: Router, shutdown: impl Future<Output = ()>) {
        let Self { listener, route_state, outbox, registration, late_recovery } = self;
        let dispatcher = route_state.dispatcher.clone();
        let journal = route_state.journal.clone();
        let admins = &registration.admins;
        let deregistration = CancellationToken::new();
        // These loops are spawned as tasks, because otherwise every I/O event of a request would
        // wake the caller's thread.
        let deliver = |admin: &Arc<AdminClient>| outbox.clone().deliver_results(admin.clone());
        let mut background_tasks: JoinSet<()> = admins.iter().map(deliver).collect();
        background_tasks.spawn(journal.clone().schedule_commits());
        let recover_late = async {
            if let Some(recovery) = late_recovery
                && let Ok(recovered) = recovery.await
            {
                dispatcher.recover_runs(recovered);
            }
        };
        let service_loops = async {
            tokio::join!(
                server::serve_connections(
                    listener,
                    routes.merge(routes::build_router(route_state))
                ),
                background_tasks.join_all(),
                dispatcher.write_keepalive_lines(),
                recover_late,
                registration.warn_about_port_mismatch(),
            )
        };
        let graceful_shutdown = async {
            shutdown.await;
            tracing::info!("shutting down");
            dispatcher.shut_down().await;
            if tokio::time::timeout(FINAL_DELIVERY_TIMEOUT, outbox.wait_until_empty())
                .await
                .is_err()
            {
                tracing::warn!(
                    "result delivery timed out at shutdown; undelivered results are sent after the next start"
                );
            }
            deregistration.cancel();
        };
        let heartbeats = join_all(
            admins.iter().map(|admin| registration.maintain_registration(admin, &deregistration)),
        );
        tokio::select! {
            _ = service_loops => {}
            _ = async { tokio::join!(graceful_shutdown, heartbeats) } => {}
        }
        journal.close().await;
    }
}

/// Reports to an application's readiness probe whether the executor accepts triggers.
#[derive(Clone)]
pub struct Health(Arc<Dispatcher>);

impl Health {
    pub fn accepts_triggers(&self) -> bool {
        self.0.check_open().is_ok()
    }
}
