//! The connection configuration of one database, parsed from a URL.

use std::time::Duration;

use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError};
use sqlx::{ConnectOptions, MySqlConnection};

use super::database_url::{Credentials, DatabaseUrl};
use super::error::{ConnectionConfigError, DatabaseUrlError};
use super::system_roots::are_system_roots_hidden;
use super::time_zone;
use super::time_zone::{SessionZone, TimeZoneConfig};
use super::tls;

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ACCESS_DENIED: u16 = 1045;
const UNKNOWN_TIME_ZONE: u16 = 1298;

/// Deliberately not `Debug`: the driver's options would print the password.
#[derive(Clone)]
pub struct ConnectionConfig {
    options: MySqlConnectOptions,
    pub connect_timeout: Duration,
    /// The URL's `socketTimeout`, if any.
    pub statement_timeout: Option<Duration>,
    /// The server time zone that the URL declares. It does not set the session time zone.
    pub declared_zone: Option<String>,
    session_zone: Option<SessionZone>,
    pub(super) has_ca: bool,
    access_denied_hint: Option<String>,
    /// Formats the message for a TLS failure. The entry point sets it.
    pub explain_tls_error: fn(&sqlx::Error) -> Option<String>,
}

impl ConnectionConfig {
    /// Parses a `mysql://` or `jdbc:mysql://` URL.
    pub fn parse(url: &str) -> Result<Self, ConnectionConfigError> {
        Self::from_setting("DATABASE_URL", url, Credentials::default())
    }

    pub(super) fn from_setting(
        variable: &'static str,
        url: &str,
        credentials: Credentials<'_>,
    ) -> Result<Self, ConnectionConfigError> {
        if url.trim().is_empty() {
            return Err(ConnectionConfigError::Missing);
        }
        Self::from_url(url.trim(), credentials).map_err(|cause| match cause {
            DatabaseUrlError::Unresolved(defect) => {
                ConnectionConfigError::Unresolved { variable, defect }
            }
            cause => ConnectionConfigError::Invalid { variable, cause },
        })
    }

    fn from_url(url: &str, credentials: Credentials<'_>) -> Result<Self, DatabaseUrlError> {
        let DatabaseUrl { options, mut parameters, access_denied_hint } =
            DatabaseUrl::parse(url, credentials)?;
        let (mut options, has_ca) = tls::configure_tls(options, &mut parameters)?;
        let zones = TimeZoneConfig::from_parameters(&mut parameters)?;
        let connect_timeout = parameters.take_timeout("connectTimeout")?;
        let statement_timeout = parameters.take_timeout("socketTimeout")?;
        if let Some(path) = parameters.take_value("socket") {
            options = options.socket(path);
        }
        parameters.reject_unsupported()?;

        let options = options
            // `None` keeps the server's time zone. The driver's default, UTC, may differ from the
            // zone of the platform's stored times.
            .timezone(zones.session.as_ref().map(|zone| zone.name.clone()))
            .pipes_as_concat(false)
            .no_engine_substitution(false)
            // Each prepared batch insert uses megabytes of server memory.
            .statement_cache_capacity(2)
            .disable_statement_logging();
        Ok(Self {
            options,
            connect_timeout: connect_timeout.unwrap_or(DEFAULT_CONNECT_TIMEOUT),
            statement_timeout,
            declared_zone: zones.declared,
            session_zone: zones.session,
            has_ca,
            access_denied_hint,
            explain_tls_error: |_| None,
        })
    }

    /// Returns the current UTC offset of `declared_zone`, or `None` if it is unset or unknown.
    pub fn get_declared_offset_minutes(&self) -> Option<i64> {
        time_zone::get_current_offset_minutes(self.declared_zone.as_ref()?)
    }

    pub async fn connect(&self) -> sqlx::Result<MySqlConnection> {
        if self.has_ca && !are_system_roots_hidden() {
            let message = "ssl-ca would not be the only trusted CA: the program must call \
                trust_only_the_given_ca when it starts";
            return Err(sqlx::Error::Configuration(message.into()));
        }
        self.options.connect().await
    }

    /// Returns a message with cause and remedy, if a change of settings can fix the connection
    /// `error`.
    pub fn explain_connect_error(&self, error: &sqlx::Error) -> Option<String> {
        let Some(server_error) = error.as_database_error() else {
            return (self.explain_tls_error)(error);
        };
        let server_error = server_error.try_downcast_ref::<MySqlDatabaseError>()?;
        let remedy = match server_error.number() {
            UNKNOWN_TIME_ZONE => self.session_zone.as_ref()?.explain_zone_error(),
            ACCESS_DENIED => self.access_denied_hint.clone()?,
            _ => return None,
        };
        Some(format!(
            "database error {}: {}: {remedy}",
            server_error.number(),
            server_error.message()
        ))
    }
}

/// Builds the driver's options for `url`, for benchmarks that bypass the pool.
pub fn build_connect_options(url: &str) -> Result<MySqlConnectOptions, ConnectionConfigError> {
    ConnectionConfig::parse(url).map(|config| config.options)
}
