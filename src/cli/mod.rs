//! The command-line interface. Results go to standard output, logs and progress to standard error.

mod args;
mod compare;
mod demo;
mod explain;
mod export;
mod job_sql;
mod logging;
mod output;
mod profile;
mod progress;
mod row_file;
mod runtime;
mod serve;
mod session;
mod setting_syntax;
mod settings;
mod stderr;
mod tls_error;
mod values;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{CommandFactory, FromArgMatches};
use serde_json::json;
use tokio::runtime::Builder;
use xxl::SettingsError;

use self::args::{CliArgs, Command, DatabaseCommand};
use self::output::Output;
use self::row_file::RowFile;
use self::runtime::{create_terminal_context, run_on_runtime};
use self::setting_syntax::{SyntaxReport, add_token_hint};
use self::settings::AppSettings;
use crate::builder::RunLog;
use crate::commands::{diagnose, doctor};
use crate::db::{AccessMode, Pool};
use crate::domain::parameter::HandlerParameter;
use crate::domain::station_month_index::RowFailure;
use crate::schema::migration::migrate_schema;
use crate::schema::{MappedSchema, Severity};

pub fn main() -> ExitCode {
    let command = xxl::ignore_blank_variables(CliArgs::command());
    let syntax_report = SyntaxReport::check_settings(command.clone());
    if let Err(error) = syntax_report.require_no_errors() {
        stderr::start_writer();
        return report_error(&error.into(), syntax_report.is_json_output);
    }
    let matches = command.get_matches();
    // SAFETY: no other thread has been started yet.
    if let Some(roots) = unsafe { crate::db::config::restrict_trust_to_configured_ca(&matches) } {
        xxl::set_root_certificates(roots);
    }
    let args = CliArgs::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    stderr::start_writer();
    logging::start_logging(&args.logging);
    syntax_report.log_warnings();
    let as_json = args.json;
    match run_on_runtime(Builder::new_multi_thread(), run_command(args)) {
        Ok(output) => {
            stderr::flush_stderr();
            output.print(as_json)
        }
        Err(error) => report_error(&error, as_json),
    }
}

fn report_error(error: &anyhow::Error, as_json: bool) -> ExitCode {
    stderr::write_line(format!("error: {error:#}"));
    stderr::flush_stderr();
    if as_json {
        let _ = Output::new(&json!({"error": format!("{error:#}")}), "").print(true);
    }
    ExitCode::from(if error.is::<SettingsError>() { 2 } else { 1 })
}

async fn run_command(CliArgs { command, settings, .. }: CliArgs) -> Result<Output> {
    match command {
        Command::OnDatabase(command) => {
            let db = settings.create_pool(get_required_access(&command, &settings)?)?;
            let output = run_database_command(command, &settings, &db).await;
            db.close().await;
            output
        }
        Command::Profile(command) => profile::run_profile_command(command, &settings).await,
        Command::JobSql { admin_version, admin } => {
            let sql = job_sql::build_job_sql(admin_version, &admin)?;
            Ok(Output::new(&json!({"sql": sql}), sql.trim_end()))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut CliArgs::command(),
                env!("CARGO_PKG_NAME"),
                &mut script,
            );
            let script = String::from_utf8(script)?;
            Ok(Output::new(&json!({"script": script}), script.trim_end()))
        }
    }
}

fn get_required_access(command: &DatabaseCommand, settings: &AppSettings) -> Result<AccessMode> {
    let needs_write_access = match command {
        DatabaseCommand::Migrate | DatabaseCommand::Demo { .. } => true,
        DatabaseCommand::Serve(_) => !settings.shadow,
        DatabaseCommand::Run { param, .. } => {
            let parameter = HandlerParameter::parse(param.as_deref().unwrap_or_default());
            !settings.shadow && parameter.is_ok_and(|parameter| !parameter.is_read_only())
        }
        DatabaseCommand::Session(command) => command.needs_write_access(),
        DatabaseCommand::Compare(_)
        | DatabaseCommand::Diagnose { .. }
        | DatabaseCommand::Explain(_)
        | DatabaseCommand::Doctor(_) => false,
    };
    ensure!(
        !(needs_write_access && settings.shadow),
        "SHADOW is on, but this command writes to the database: unset SHADOW to run it"
    );
    Ok(if needs_write_access { AccessMode::Write } else { AccessMode::Read })
}

async fn run_database_command(
    command: DatabaseCommand,
    settings: &AppSettings,
    db: &Pool,
) -> Result<Output> {
    let get_blocking_severity = |needs_write_access| {
        if needs_write_access { Severity::NeedsMigration } else { Severity::BlocksPlanning }
    };
    let blocking_severity = match &command {
        DatabaseCommand::Session(command) if !command.needs_write_access() => {
            Severity::BlocksReading
        }
        _ => get_blocking_severity(db.settings().access == AccessMode::Write),
    };
    let services = settings.create_validated_context(db, blocking_severity);
    match command {
        DatabaseCommand::Migrate => {
            let added = migrate_schema(db, &settings.load_schema_settings()?).await?;
            let lines: String =
                added.iter().map(|object_name| format!("Added {object_name}\n")).collect();
            Ok(Output::new(&json!({"added": added}), format!("{lines}The schema is up to date.")))
        }
        DatabaseCommand::Serve(mut serve) => {
            add_token_hint(&mut serve.executor.admins);
            serve.validate()?;
            serve::run_server(
                &serve,
                settings,
                settings.create_handler(services.await?, &serve.executor.data_directory)?,
            )
        }
        DatabaseCommand::Run { param, data_directory } => {
            let job = settings.create_handler(services.await?, &data_directory)?;
            let run_context =
                create_terminal_context(RunLog::new(|line| stderr::write_line(line)))?;
            let summary = job.run(&param.unwrap_or_default(), &run_context).await;
            job.worker.close().await;
            let summary = summary.map_err(anyhow::Error::msg)?;
            Ok(Output::from_result(&summary).with_success(summary.ok))
        }
        DatabaseCommand::Session(command) => {
            let worker = settings.create_worker(services.await?);
            let output = session::run_session_command(command, &worker).await;
            worker.close().await;
            output
        }
        DatabaseCommand::Diagnose { id, out } => {
            let services = services.await?;
            let mut file = RowFile::create::<RowFailure>(out.as_deref())?;
            let diagnosis =
                diagnose::diagnose_session(&services, id, |failure| file.write_row(failure))
                    .await?;
            file.finish().map(|()| Output::from_result(&diagnosis))
        }
        DatabaseCommand::Explain(args) => explain::run_explain(args, &services.await?).await,
        DatabaseCommand::Compare(command) => compare::run_compare(command, &services.await?).await,
        DatabaseCommand::Doctor(mut admins) => {
            add_token_hint(&mut admins);
            let platform = MappedSchema::inspect(db, &settings.load_schema_settings()?).await;
            let services =
                platform.and_then(|platform| settings.create_context(db.clone(), platform.into()));
            let report = doctor::check_installation(
                services,
                get_blocking_severity(!settings.shadow),
                &admins,
            )
            .await;
            Ok(Output::from_result(&report).with_success(report.ok))
        }
        DatabaseCommand::Demo { stations } => demo::run_demo(settings, db, stations).await,
    }
}
