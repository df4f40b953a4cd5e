//! Reads the database server's settings, and the privileges of the executor's account.

use anyhow::Result;
use chrono::FixedOffset;

use super::select_into::select_into;
use crate::db::{DbError, IS_READ_ONLY, Pool, Query, Row, Sql, Statement, ToSql};
use crate::schema::catalog::TableId::Tasks;
use crate::schema::{MappedSchema, MappedTable, statement};

pub const TIME_ZONE_HINT: &str =
    "add the zone of the platform's stored times to DATABASE_URL, as in ?timezone=%2B08:00";

#[derive(Debug)]
pub struct ServerInfo {
    pub version: String,
    /// The name of the server distribution.
    pub version_comment: String,
    pub host: String,
    pub database: String,
    /// `None` if binary logging is disabled.
    pub binlog_format: Option<String>,
    pub is_read_only: bool,
    /// The session time zone of the executor's connections, in which stored timestamps are
    /// interpreted.
    pub zone: FixedOffset,
    pub default_zone: Option<FixedOffset>,
    pub unix_time: i64,
}

pub fn read_server_info<'a>() -> Query<'a, ServerInfo> {
    let (columns, read_server) = select_into!(_, ServerInfo {
        version: "VERSION()",
        version_comment: "@@version_comment" => Row::read_or_default,
        host: "CONCAT(@@hostname, ':', @@port)",
        database: "DATABASE()",
        binlog_format: "IF(@@log_bin, @@binlog_format, NULL)",
        is_read_only: Sql::from_trusted(IS_READ_ONLY),
        zone: "TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), NOW())" => |row| {
            let seconds = row.read()?;
            Ok(FixedOffset::east_opt(seconds).ok_or_else(|| {
                DbError::Driver(format!("the UTC offset is {seconds} s, expected less than 24 h"))
            })?)
        },
        default_zone: "TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(),
            CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', @@global.time_zone))" => |row| {
            Ok(row.read::<Option<_>>()?.and_then(FixedOffset::east_opt))
        },
        unix_time: "UNIX_TIMESTAMP()",
    });
    Statement::from_list("server", "SELECT", &columns, ToSql::write_sql).fetch_one(read_server)
}

/// Reads the minutes by which the newest task's `create_time` is later than `NOW()`. The value is
/// positive if the platform writes timestamps in a time zone ahead of the connection's.
pub fn read_clock_skew_minutes<'a>(platform: &MappedSchema) -> Query<'a, Option<i64>> {
    let select = statement!(
        "server.zone",
        platform[Tasks],
        "SELECT TIMESTAMPDIFF(MINUTE, NOW(), {create_time}) FROM {table} ORDER BY {id} DESC LIMIT 1"
    );
    select.fetch_optional(|row| row.read()).map(Option::flatten)
}

/// Tests `privilege` on `table` with EXPLAIN, which checks grants and roles without executing the
/// statement.
pub async fn is_granted(db: &Pool, privilege: &str, table: &MappedTable) -> Result<bool> {
    let statement = match privilege {
        "INSERT" => statement!("grants", table, "EXPLAIN INSERT INTO {table} ({id}) VALUES (0)"),
        "UPDATE" => statement!("grants", table, "EXPLAIN UPDATE {table} SET {id} = 0 WHERE FALSE"),
        "DELETE" => statement!("grants", table, "EXPLAIN DELETE FROM {table} WHERE FALSE"),
        _ => statement!("grants", table, "SELECT 1 FROM {table} LIMIT 0"),
    };
    match db.run(statement.execute()).await {
        Err(error) if DbError::is_access_denied(&error) => Ok(false),
        // The server checks privileges first, so any other server error (such as a column without a
        // default) means that the privilege is granted.
        Err(error) if DbError::get_error_number(&error).is_none() => Err(error),
        _ => Ok(true),
    }
}

pub fn has_rows<'a>(table: &MappedTable) -> Query<'a, bool> {
    if table.has_placeholders() {
        // The table's query depends on a session, so an empty result would be inconclusive.
        return Query::from_value(true);
    }
    statement!("any", table, "SELECT EXISTS (SELECT 1 FROM {table} WHERE {rows})")
        .fetch_one(|row| row.read())
}
