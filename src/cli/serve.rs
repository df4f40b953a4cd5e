//! The `serve` command, which serves the XXL handler, the API and the probes on one port.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use prometheus_client::registry::Registry;
use secrecy::SecretString;
use tokio::runtime::{Builder, Handle};
use tokio::task::block_in_place;
use xxl::{AccessToken, Executor};

use super::output::Output;
use super::runtime::run_on_runtime;
use super::settings::AppSettings;
use crate::commands::compare::shadow::Shadow;
use crate::commands::output_file::DATA_FILE_PREFIXES;
use crate::db::{Pool, PoolSettings};
use crate::server::api;
use crate::server::api::Api;
use crate::server::handler::BuildHandler;
use crate::server::probes;
use crate::storage::context::ContextCache;
use crate::worker::KickDispatcher;

const KICK_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const API_CONNECTIONS: usize = 8;
const PROBE_CONNECTIONS: usize = 2;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct ServeArgs {
    /// The bearer token of the platform API under /api/ [default: the API is disabled]
    #[arg(long, env, hide_env_values = true)]
    api_token: Option<SecretString>,

    #[command(flatten)]
    pub executor: xxl::ExecutorSettings,
}

impl ServeArgs {
    /// Validates the settings before any connection is opened.
    pub fn validate(&self) -> Result<()> {
        AccessToken::parse("API_TOKEN", self.api_token.as_ref())?;
        Ok(self.executor.validate()?)
    }
}

/// Replaces the `xxl` crate's default AppName with this application's.
pub fn set_default_app_name(command: clap::Command) -> clap::Command {
    command.mut_args(|argument| {
        if argument.get_id() == "app_name" {
            argument.default_value("selection-executor")
        } else {
            argument
        }
    })
}

/// Opens the shadow mode's state in `data_directory`, after making its files private.
pub fn open_shadow(data_directory: &Path) -> Result<Shadow> {
    xxl::restrict_data_directory(data_directory, &DATA_FILE_PREFIXES);
    Shadow::open(data_directory, xxl::create_data_directory)
}

/// Serves HTTP on a single-threaded runtime, and runs the builds on the current runtime.
pub fn run_server(args: &ServeArgs, settings: &AppSettings, job: BuildHandler) -> Result<Output> {
    let server = serve_http(args, settings, job, Handle::current());
    block_in_place(|| run_on_runtime(Builder::new_current_thread(), server))
}

async fn serve_http(
    args: &ServeArgs,
    settings: &AppSettings,
    job: BuildHandler,
    build_runtime: Handle,
) -> Result<Output> {
    let token = AccessToken::parse("API_TOKEN", args.api_token.as_ref())?;
    let worker = job.worker.clone();
    let handler = job.clone().into_xxl_handler().with_runtime(build_runtime.clone());
    xxl::restrict_data_directory(&args.executor.data_directory, &DATA_FILE_PREFIXES);
    let executor = Executor::bind(&args.executor, [handler]).await?;
    // A connection is bound to the runtime that opened it, so the API and the probes cannot use the
    // worker's pool.
    let create_context_with_pool = |max_connections| {
        let pool = PoolSettings {
            max_connections,
            min_idle_connections: 1,
            ..worker.services.db.settings().clone()
        };
        settings.create_context(Pool::new(pool), worker.services.platform.clone())
    };

    let mut registry = Registry::default();
    executor.register_metrics(&mut registry);
    worker.metrics.register(&mut registry);
    job.shadow.iter().for_each(|shadow| shadow.register_metrics(&mut registry));
    let kicker = Arc::new(KickDispatcher::new(worker.clone(), build_runtime));
    let api = Api {
        token,
        services: ContextCache::new(create_context_with_pool(API_CONNECTIONS)?),
        kicker: kicker.clone(),
        is_shadow: job.shadow.is_some(),
    };
    let probes = probes::build_router(
        create_context_with_pool(PROBE_CONNECTIONS)?,
        executor.health(),
        registry,
    );

    tracing::info!(address = %executor.local_addr()?, version = env!("CARGO_PKG_VERSION"), "listening");
    let executor_shutdown = xxl::listen_for_termination()?;
    let kick_shutdown = xxl::listen_for_termination()?;
    tokio::join!(executor.serve(probes.merge(api::build_router(api)), executor_shutdown), async {
        kick_shutdown.await;
        // If the database is stalled, a task cannot be released, and another worker takes it over
        // when its lease expires.
        let _ = tokio::time::timeout(KICK_SHUTDOWN_TIMEOUT, kicker.shut_down()).await;
    });
    worker.close().await;
    Ok(Output::new(&serde_json::json!({"stopped": true}), "Stopped."))
}
