//! Database errors, classified by how a caller can recover from them.

use std::time::Duration;

use sqlx::mysql::MySqlDatabaseError;

#[derive(Debug, thiserror::Error)]
pub enum DbError {
    /// The server rejected the statement. The connection remains usable.
    #[error("database error {number}: {message}{}", get_error_hint(*number))]
    Rejected { number: u16, message: String, subject: String },
    #[error("lock wait timeout on {0}, which is locked by another transaction")]
    LockWait(String),
    #[error("no connection to the database: {0}")]
    Disconnected(String),
    /// The connection limit of the server or of the account is reached.
    #[error("the database connection limit is reached: {0}")]
    TooManyConnections(String),
    #[error("the database server is read-only, so it is not the primary")]
    ReadOnly,
    #[error("the database did not respond within {} s", .0.as_secs_f64())]
    Timeout(Duration),
    /// The query was not sent.
    #[error(
        "the statement for {subject} has {byte_count} bytes, but the server's \
         max_allowed_packet is {limit}"
    )]
    PacketTooLarge { subject: String, byte_count: usize, limit: usize },
    #[error("the AUTO_INCREMENT range of {column} is exhausted: its largest value is {max_id}")]
    AutoIncrementExhausted { column: String, max_id: u64 },
    /// A concurrent write invalidated an earlier read, so the operation must be retried.
    #[error("{0} changed concurrently")]
    ConcurrentChange(&'static str),
    #[error("{0}")]
    Driver(String),
}

const DUPLICATE_KEY: u16 = 1062;
const DEADLOCK: u16 = 1213;
/// Lock wait timeouts: for a row or metadata lock, and for an AUTO-INC lock.
const LOCK_WAIT_TIMEOUTS: [u16; 2] = [1205, 1467];
/// Server shutdown, three kinds of interruption, and the idle timeout.
const CONNECTION_CLOSED: [u16; 5] = [1053, 1317, 1927, 3169, 4031];
/// Client library errors that a proxy forwards from its own connection to the backend: cannot
/// connect (socket, TCP, unknown host), server gone, and connection lost (two forms). Then ProxySQL's
/// own: no backend within its connect timeout, and a backend that failed to connect.
const BACKEND_UNREACHABLE: [u16; 8] = [2002, 2003, 2005, 2006, 2013, 2055, 9001, 9002];
/// The errors of an INSERT into an exhausted AUTO_INCREMENT range. Each also has other causes.
const AUTO_INCREMENT_FAILURES: [u16; 4] = [167, DUPLICATE_KEY, 1264, 1467];
const TOO_MANY_PREPARED_STATEMENTS: u16 = 1461;
/// An incorrect temporal, numeric or string value. The message quotes it.
const INCORRECT_VALUE: [u16; 2] = [1292, 1366];
/// `max_connections`, `max_user_connections`, and the account's resource limit.
const TOO_MANY_CONNECTIONS: [u16; 3] = [1040, 1203, 1226];
/// The error for `read_only`, and the two errors for `innodb_read_only`.
const READ_ONLY: [u16; 3] = [1290, 1836, 1874];
/// Access denied to a database, a table or a column.
const ACCESS_DENIED: [u16; 3] = [1044, 1142, 1143];
/// A value is NULL, out of range, truncated, malformed (three errors), too long or invalid JSON, or
/// violates a foreign key or a CHECK constraint (MySQL and MariaDB).
const INVALID_VALUE: [u16; 11] = [1048, 1264, 1265, 1292, 1366, 3988, 1406, 3140, 1452, 3819, 4025];

fn get_error_hint(number: u16) -> &'static str {
    match number {
        1665 => " (set binlog_format to ROW or MIXED)",
        _ => "",
    }
}

/// Removes the value from "Incorrect integer value: 'x' for column ...". It may be personal data.
fn redact_value(message: &str) -> String {
    let Some((description, rest)) = message.split_once(": '") else { return message.into() };
    let location = rest.rfind("' for column ").map_or("", |offset| &rest[offset + 1..]);
    format!("{description}{location}")
}

/// Whether an exhausted AUTO_INCREMENT range is one of the possible causes of `error`.
pub(super) fn is_auto_increment_failure(error: &sqlx::Error) -> bool {
    as_server_error(error).is_some_and(|error| AUTO_INCREMENT_FAILURES.contains(&error.number()))
}

fn as_server_error(error: &sqlx::Error) -> Option<&MySqlDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}

impl DbError {
    /// Classifies `error`. `error_context` describes the failed statement.
    pub(super) fn new(error: &sqlx::Error, error_context: &str) -> Self {
        let Some(server_error) = as_server_error(error) else {
            return match error {
                sqlx::Error::Io(cause) => Self::Disconnected(cause.to_string()),
                // A server that closes an idle connection sends an unsolicited error packet, which
                // the driver reports as a protocol error.
                sqlx::Error::Protocol(cause) => Self::Disconnected(cause.clone()),
                other => Self::Driver(format!("database driver: {other}")),
            };
        };
        let number = server_error.number();
        let message = server_error.message().to_owned();
        if TOO_MANY_CONNECTIONS.contains(&number) {
            Self::TooManyConnections(message)
        } else if CONNECTION_CLOSED.contains(&number)
            || BACKEND_UNREACHABLE.contains(&number)
            || server_error.code() == Some("08S01")
        {
            Self::Disconnected(message)
        } else if READ_ONLY.contains(&number) {
            Self::ReadOnly
        } else if LOCK_WAIT_TIMEOUTS.contains(&number) {
            Self::LockWait(error_context.into())
        } else {
            let message =
                if INCORRECT_VALUE.contains(&number) { redact_value(&message) } else { message };
            Self::Rejected { number, message, subject: error_context.into() }
        }
    }

    /// Whether the cause is the server or the network, in which case the pool's other connections
    /// may be broken too.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Disconnected(_) | Self::ReadOnly)
    }

    pub fn is_transient(&self) -> bool {
        self.is_outage()
            || matches!(
                self,
                Self::LockWait(_)
                    | Self::ConcurrentChange(_)
                    | Self::Rejected { number: DEADLOCK, .. }
            )
    }

    pub fn is_read_only(error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(Self::ReadOnly))
    }

    pub fn is_lock_wait(error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(Self::LockWait(_)))
    }

    pub fn is_duplicate_key(error: &anyhow::Error) -> bool {
        Self::get_error_number(error) == Some(DUPLICATE_KEY)
    }

    pub fn is_access_denied(error: &anyhow::Error) -> bool {
        Self::get_error_number(error).is_some_and(|number| ACCESS_DENIED.contains(&number))
    }

    pub fn is_invalid_value(error: &anyhow::Error) -> bool {
        Self::get_error_number(error).is_some_and(|number| INVALID_VALUE.contains(&number))
            || Self::is_packet_too_large(error)
    }

    pub fn is_packet_too_large(error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(Self::PacketTooLarge { .. }))
    }

    /// Whether the server's `max_prepared_stmt_count` is reached.
    pub fn is_prepared_statement_limit(error: &anyhow::Error) -> bool {
        Self::get_error_number(error) == Some(TOO_MANY_PREPARED_STATEMENTS)
    }

    /// Returns the server's error number, if `error` is a rejected statement.
    pub fn get_error_number(error: &anyhow::Error) -> Option<u16> {
        match error.downcast_ref() {
            Some(Self::Rejected { number, .. }) => Some(*number),
            _ => None,
        }
    }
}
