//! Generates the SQL that inserts the executor group and its jobs into an admin's database.

use std::collections::BTreeSet;
use std::str::FromStr;

use xxl::{AdminSettings, SettingsError};

use crate::server::handler::JOBS;

const GROUP_TITLE: &str = "选单执行器";

/// The schema versions of the admin's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdminSchemaVersion {
    /// 2.2.x: the schedule is in `job_cron`.
    JobCron,
    /// 2.3.0 to 3.4.x: `schedule_type` and `schedule_conf`.
    ScheduleConf,
    /// From 3.5.0: each group has its own token, and display names are in `name`.
    GroupToken,
}

impl FromStr for AdminSchemaVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let mut numbers = text.trim_start_matches('v').split(['.', '-']).map(str::parse::<u32>);
        match (numbers.next(), numbers.next()) {
            _ if text == "head" => Ok(Self::GroupToken),
            (Some(Ok(2)), Some(Ok(2))) => Ok(Self::JobCron),
            (Some(Ok(2)), Some(Ok(3..))) | (Some(Ok(3)), Some(Ok(..=4))) => Ok(Self::ScheduleConf),
            (Some(Ok(3..)), Some(Ok(_))) => Ok(Self::GroupToken),
            _ => Err("expected a version from 2.2.0 on, such as 2.2.0 or 3.4.2, or head"),
        }
    }
}

/// Builds idempotent statements that skip existing rows. A job exists if its group has a job with
/// the same handler, and with the same description or cron expression. Each job uses serial
/// execution and round-robin routing, without retries or a timeout.
///
/// If the group exists and has jobs with other handlers, the statements insert nothing and raise an
/// error.
pub fn build_job_sql(
    version: AdminSchemaVersion,
    settings: &AdminSettings,
) -> Result<String, SettingsError> {
    let app_name = quote_string(&settings.app_name);
    let mut group = vec![("app_name", app_name.clone()), ("address_type", "0".into())];
    let mut description_column = "job_desc";
    if version == AdminSchemaVersion::GroupToken {
        let token = settings.parse_token()?.ok_or_else(|| {
            SettingsError(
                "admin 3.5.0 and later require a token for each group: set XXL_JOB_ACCESSTOKEN"
                    .into(),
            )
        })?;
        group.extend([
            ("name", quote_string(GROUP_TITLE)),
            ("access_token", quote_string(token.expose())),
        ]);
        description_column = "name";
    } else {
        group.push(("title", quote_string(GROUP_TITLE)));
    }
    let mut sql =
        String::from("-- Run this in the XXL-Job admin's database.\nSET NAMES utf8mb4;\n");
    sql += &build_shared_group_check(&app_name);
    sql += &build_conditional_insert("xxl_job_group", &group, &format!("app_name = {app_name}"));
    sql += &format!(
        "SET @job_group = (SELECT MIN(id) FROM xxl_job_group WHERE app_name = {app_name});\n"
    );

    for job in &JOBS {
        let mut columns = vec![
            ("job_group", "@job_group".into()),
            (description_column, quote_string(job.description)),
            ("author", app_name.clone()),
            ("executor_handler", quote_string(job.handler)),
            ("executor_param", quote_string(job.param)),
            ("executor_route_strategy", quote_string("ROUND")),
            ("executor_block_strategy", quote_string("SERIAL_EXECUTION")),
            ("executor_timeout", "0".into()),
            ("executor_fail_retry_count", "0".into()),
            ("glue_type", quote_string("BEAN")),
            ("trigger_status", u8::from(job.cron.is_some()).to_string()),
        ];
        columns.extend(
            ["add_time", "update_time", "glue_updatetime"].map(|name| (name, "NOW()".into())),
        );
        let cron_column = if version == AdminSchemaVersion::JobCron {
            // Admin 2.2.x requires a valid cron expression even for a job that is never scheduled.
            columns.push(("job_cron", quote_string(job.cron.unwrap_or("0 0 0 1 1 ? 2099"))));
            "job_cron"
        } else {
            columns.extend([
                ("schedule_type", quote_string(if job.cron.is_some() { "CRON" } else { "NONE" })),
                ("schedule_conf", quote_string(job.cron.unwrap_or_default())),
                ("misfire_strategy", quote_string("DO_NOTHING")),
            ]);
            "schedule_conf"
        };
        let same_cron = job.cron.map(|cron| format!(" OR {cron_column} = {}", quote_string(cron)));
        let exists_predicate = format!(
            "job_group = @job_group\n    AND executor_handler = {}\n    AND \
             ({description_column} = {}{})",
            quote_string(job.handler),
            quote_string(job.description),
            same_cron.unwrap_or_default(),
        );
        sql += &build_conditional_insert("xxl_job_info", &columns, &exists_predicate);
    }
    Ok(sql)
}

/// Builds the statements that set `@foreign_jobs` and fail if it is not 0. Each insert also checks
/// the variable, because some clients continue after an error.
///
/// MySQL has no conditional `SIGNAL` outside stored programs, so the error is raised by setting
/// `sql_mode` to the message. The server's error quotes it up to the first comma or 200 characters.
fn build_shared_group_check(app_name: &str) -> String {
    let handlers: BTreeSet<String> = JOBS.iter().map(|job| quote_string(job.handler)).collect();
    let foreign_job_predicate: String = (handlers.iter())
        .map(|handler| format!("\n    AND NOT TRIM(j.executor_handler) <=> {handler}"))
        .collect();
    format!(
        "
-- The admin sends a group's jobs to any of its executors, so a group cannot be shared with
-- another service. If this one is, the second statement fails on purpose and nothing is added.
SET @foreign_jobs = (
  SELECT COUNT(*) FROM xxl_job_info j JOIN xxl_job_group g ON g.id = j.job_group
  WHERE g.app_name = {app_name}{foreign_job_predicate});
SET SESSION sql_mode = IF(@foreign_jobs = 0, @@SESSION.sql_mode,
  'Nothing was added: this AppName has jobs of another service. Give this executor an \
XXL_JOB_EXECUTOR_APPNAME of its own and run job-sql again');
"
    )
}

fn build_conditional_insert(
    table: &str,
    columns: &[(&str, String)],
    exists_predicate: &str,
) -> String {
    let names: Vec<&str> = columns.iter().map(|(name, _)| *name).collect();
    let names: Vec<String> = names.chunks(4).map(|line| line.join(", ")).collect();
    let values: Vec<String> =
        columns.iter().map(|(name, value)| format!("{value} AS {name}")).collect();
    format!(
        "\nINSERT INTO {table} (\n  {})\nSELECT\n  {}\nFROM DUAL WHERE @foreign_jobs = 0 AND NOT EXISTS (\n  \
         SELECT 1 FROM {table} WHERE {exists_predicate});\n",
        names.join(",\n  "),
        values.join(",\n  "),
    )
}

fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
