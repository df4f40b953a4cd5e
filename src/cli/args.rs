//! Command-line definitions and help texts.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use xxl::AdminSettings;

use super::compare::CompareArgs;
use super::explain::ExplainArgs;
use super::job_sql::AdminSchemaVersion;
use super::logging::LoggingSettings;
use super::profile::ProfileCommand;
use super::serve::{ServeArgs, set_default_app_name};
use super::session::SessionCommand;
use super::settings::AppSettings;
use super::values::parse_session_id;
use crate::domain::ids::SessionId;

const EXAMPLES: &str = r#"Examples:
  export DATABASE_URL=mysql://user:password@db:3306/financial
  selection-executor migrate
  selection-executor serve --xxl-job-admin-addresses http://admin:8080/xxl-job-admin
  selection-executor diagnose 123456
  selection-executor run '{"businessKey":"SESSION_BUILD:123456"}'

Exit status: 0 success, 1 the command failed or was rejected, 2 invalid usage or settings."#;

const RUN_EXAMPLES: &str = r#"Examples:
  selection-executor run
  selection-executor run '{"businessKey":"SESSION_BUILD:123456","maxTaskCount":1}'
  selection-executor run '{"taskCodes":["RIPSB:0a1b...","RIPSB:2c3d..."],"dryRun":true}'"#;

const SESSION_EXAMPLES: &str = r"Examples:
  selection-executor session create --operator 1 --partner 1 --companies 101,102 \
    --from 2026-01 --to 2026-12 --wait
  selection-executor session adjust-scope 7 --operator 1 --companies 102,103 --state-version 1 --wait
  selection-executor session export 7 --out payable.xlsx --status PAYABLE
  selection-executor session list --stuck";

/// Builds the work sets of payment selection sessions, as an XXL-Job executor
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, max_term_width = 110)]
#[command(mut_subcommands = set_default_app_name)]
pub struct CliArgs {
    #[command(subcommand)]
    pub command: Command,

    /// Print the result as one JSON object
    #[arg(long, global = true)]
    pub json: bool,

    #[command(flatten)]
    pub settings: AppSettings,

    #[command(flatten)]
    pub logging: LoggingSettings,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    OnDatabase(DatabaseCommand),

    /// Draft a platform profile from the database, or print the effective profile
    #[command(subcommand)]
    Profile(ProfileCommand),

    /// Print the SQL that inserts the executor group and its two jobs into an XXL-Job admin's
    /// database
    #[command(
        after_help = "Example:\n  selection-executor job-sql --admin-version 2.2.0 | mysql xxl_job"
    )]
    JobSql {
        /// The admin's version, such as 2.2.0 or 3.4.2, or head
        #[arg(long)]
        admin_version: AdminSchemaVersion,
        #[command(flatten)]
        admin: AdminSettings,
    },

    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(selection-executor completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum DatabaseCommand {
    /// Create or upgrade the tables; no other command changes the schema of a database in use
    Migrate,

    /// Run the executor
    Serve(Box<ServeArgs>),

    /// Run the handler once, without an admin
    #[command(after_help = RUN_EXAMPLES)]
    Run {
        /// The handler's parameter [default: a scan]
        param: Option<String>,
        /// The data directory, which records the sessions already compared under SHADOW
        #[arg(
            long = "xxl-job-executor-logpath",
            env = "XXL_JOB_EXECUTOR_LOGPATH",
            value_name = "DIRECTORY",
            default_value = "./data"
        )]
        data_directory: PathBuf,
    },

    /// Create, show, export, adjust or cancel sessions
    #[command(subcommand, after_help = SESSION_EXAMPLES)]
    Session(SessionCommand),

    /// Report the cause of a session's state and the recommended action (read-only)
    Diagnose {
        /// The session's id or business key
        #[arg(value_parser = parse_session_id)]
        id: SessionId,
        /// Write every row that would fail the build to this file: CSV if the extension is .csv,
        /// otherwise JSON Lines
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },

    /// Explain why ledger rows are in a work set, with their status, or why they are excluded
    /// (read-only)
    #[command(after_help = "Example:\n  selection-executor explain 123456 --station 4711")]
    Explain(ExplainArgs),

    /// Compare stored work sets with what this executor would build (read-only)
    Compare(CompareArgs),

    /// Check the database, its schema, master data and the admins (read-only)
    Doctor(AdminSettings),

    /// Fill an empty database with sample data, and show the job from trigger to READY
    Demo {
        /// The number of sample stations; each produces about ten candidates
        #[arg(long, default_value_t = 30_000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
        stations: u32,
    },
}
