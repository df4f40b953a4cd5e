//! Checks that the database server is compatible with the executor.

use anyhow::{Result, bail};
use chrono::FixedOffset;

use crate::commands::check::{CheckResult, CheckStatus};
use crate::db::config::ConnectionConfig;
use crate::db::{Pool, run_with_retries};
use crate::schema::{MappedSchema, Severity};
use crate::storage::server::{self, ServerInfo, TIME_ZONE_HINT};
use crate::storage::tasks::MAX_CLOCK_SKEW_MINUTES;

/// Fails if the server is incompatible, or if a schema finding has at least `blocking_severity`.
pub async fn require_usable(
    db: &Pool,
    platform: &MappedSchema,
    blocking_severity: Severity,
) -> Result<()> {
    let server = run_with_retries(|| db.run(server::read_server_info())).await?;
    let mut checks = vec![check_version(&server)];
    if blocking_severity < Severity::BlocksPlanning {
        checks.push(check_binary_log(&server));
    }
    if let Some(check) = checks.iter().find(|check| check.is_failed()) {
        bail!("the database is not usable:\n  {}", check.detail);
    }
    platform.require_no_findings(blocking_severity)
}

/// These servers implement the MySQL protocol, but not the locking and transaction semantics that
/// the fences require.
const UNSUPPORTED_SERVERS: [&str; 3] = ["TiDB", "OceanBase", "Percona XtraDB Cluster"];

pub(super) fn check_version(
    ServerInfo { version, version_comment, database, host, .. }: &ServerInfo,
) -> CheckResult {
    let description = format!("{version} {version_comment}").to_lowercase();
    if let Some(name) =
        UNSUPPORTED_SERVERS.iter().find(|name| description.contains(&name.to_lowercase()))
    {
        let detail = format!(
            "the server is {name} ({version}), which is not supported: expected MySQL or MariaDB"
        );
        return CheckResult::new("server", CheckStatus::Failed, detail);
    }
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    let min_version = if version.contains("MariaDB") { [10, 11, 0] } else { [5, 7, 9] };
    if *numbers >= min_version[..] {
        CheckResult::new(
            "server",
            CheckStatus::Ok,
            format!("{version}, database {database} on {host}"),
        )
    } else {
        let detail = format!(
            "the server version is {version}, expected at least MySQL 5.7 or MariaDB 10.11"
        );
        CheckResult::new("server", CheckStatus::Failed, detail)
    }
}

pub(super) fn check_binary_log(server: &ServerInfo) -> CheckResult {
    let result = match server.binlog_format.as_deref() {
        Some("STATEMENT") => Err(
            "binlog_format is STATEMENT, under which READ COMMITTED cannot write: set it to ROW",
        ),
        format => Ok(format.unwrap_or("off")),
    };
    CheckResult::from_result("binary log", result)
}

/// Clock skew is only a warning: leases use the database's clock, so skew affects only log
/// timestamps.
pub(super) fn check_clock(server: &ServerInfo) -> CheckResult {
    match (server.unix_time - chrono::Utc::now().timestamp()).abs() {
        ..=5 => CheckResult::new(
            "clock",
            CheckStatus::Ok,
            "the local and server clocks differ by at most 5 s",
        ),
        seconds => CheckResult::new(
            "clock",
            CheckStatus::Warning,
            format!("the local and server clocks are {seconds} s apart"),
        ),
    }
}

/// `skew_minutes` is the newest task's creation time minus the connection's current time.
pub(super) fn check_time_zone(
    server: &ServerInfo,
    connection_config: &ConnectionConfig,
    skew_minutes: Option<i64>,
) -> CheckResult {
    let connection_zone = server.zone;
    let declared = connection_config
        .get_declared_offset_minutes()
        .and_then(|minutes| FixedOffset::east_opt(minutes as i32 * 60));
    let (status, detail) = match (
        skew_minutes,
        declared.zip(connection_config.declared_zone.as_ref()),
        server.default_zone,
    ) {
        (Some(minutes @ MAX_CLOCK_SKEW_MINUTES..), ..) => (
            CheckStatus::Failed,
            format!(
                "the newest task was created {minutes} minutes in the future in the connection's \
                 time zone, UTC{connection_zone}: {TIME_ZONE_HINT}"
            ),
        ),
        (_, Some((declared, name)), _) if declared != connection_zone => (
            CheckStatus::Warning,
            format!(
                "the URL's serverTimezone {name} is UTC{declared}, but the connection is in \
                 UTC{connection_zone}. As in Java, serverTimezone does not set it. If the \
                 platform stores its times in UTC{declared}, {TIME_ZONE_HINT}"
            ),
        ),
        (.., Some(default)) if default != connection_zone => (
            CheckStatus::Ok,
            format!(
                "UTC{connection_zone} from DATABASE_URL, which must be the platform's zone; the \
                 server's default is UTC{default}"
            ),
        ),
        _ => (CheckStatus::Ok, format!("UTC{connection_zone}, the server's default")),
    };
    CheckResult::new("time zone", status, detail)
}
