//! A crash-safe [XXL-Job](https://www.xuxueli.com/xxl-job/) executor that supports every admin
//! version from 2.2.0, without a version setting.
//!
//! ```no_run
//! use clap::Parser;
//! use xxl::{Executor, Handler, RunOutcome, Run, ExecutorSettings};
//!
//! async fn greet(run: Run) -> RunOutcome {
//!     run.log(&format!("hello, {}", run.param()));
//!     tokio::select! {
//!         () = tokio::time::sleep(std::time::Duration::from_secs(5)) => RunOutcome::success("greeted"),
//!         _ = run.wait_for_stop() => RunOutcome::failure("stopped before greeting"),
//!     }
//! }
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     let executor = Executor::bind(&ExecutorSettings::parse(), [Handler::new("greet", greet)]).await?;
//!     executor.serve(axum::Router::new(), xxl::listen_for_termination()?).await;
//!     Ok(())
//! }
//! ```
//!
//! A trigger passes through the modules in this order:
//!
//! - `server` limits connections, and `routes` handles the admin's five calls (`wire`, `text`).
//! - `dispatch` starts, queues or rejects the trigger; `runner` calls its [`Handler`].
//! - `journal` persists the run, its log and its result.
//! - `outbox` sends the result to an [`AdminClient`]; `registration` sends the heartbeats.

#![deny(clippy::print_stderr, clippy::print_stdout)]

mod admin;
mod client;
mod data_directory;
mod dispatch;
mod error;
mod executor;
mod handler;
mod journal;
mod metrics;
mod outbox;
mod outcome;
mod registration;
mod routes;
mod runner;
mod server;
mod settings;
mod stop;
mod termination;
mod text;
mod tls;
mod wire;

pub use admin::AdminClient;
pub use client::{create_http_client_builder, describe_http_error, read_response_body};
pub use data_directory::{create_data_directory, restrict_data_directory};
pub use error::BodyError;
pub use executor::{Executor, Health};
pub use handler::{Handler, Run};
pub use outcome::RunOutcome;
pub use server::read_body;
pub use settings::{
    AccessToken, AdminSettings, ExecutorSettings, SettingsError, ignore_blank_variables,
    parse_http_url,
};
pub use stop::StopReason;
pub use termination::listen_for_termination;
pub use tls::{TlsFailure, set_root_certificates};

/// Locks `mutex` and ignores poisoning. Callers never hold the guard across an `.await` or a call
/// into a handler.
fn lock_mutex<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
