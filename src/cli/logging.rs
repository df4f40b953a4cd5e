//! The process log, on standard error.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::stderr::QueuedStderr;

#[derive(clap::Args)]
#[command(next_help_heading = "Settings", about = None, long_about = None)]
pub struct LoggingSettings {
    /// The format of the process log
    #[arg(long, env, global = true, default_value = "text", ignore_case = true)]
    log_format: LogFormat,

    /// The log level: error, warn, info or debug
    #[arg(long, env, global = true, default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub fn start_logging(settings: &LoggingSettings) {
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(|| QueuedStderr)
        .with_target(false)
        .with_ansi(false);
    let layer = match settings.log_format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    // Dependencies log only warnings and errors, because their debug output can contain HTTP
    // headers and SQL statements.
    let application_targets =
        ["selection_executor", "xxl"].map(|target| (target, settings.log_level));
    let filter = Targets::new()
        .with_default(Level::WARN.min(settings.log_level))
        .with_targets(application_targets);
    tracing_subscriber::registry().with(layer).with(filter).init();
}
