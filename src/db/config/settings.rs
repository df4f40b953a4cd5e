//! The database settings: `DATABASE_URL`, and the `SPRING_DATASOURCE_*` variables.

use clap::{ArgMatches, FromArgMatches};
use rustls::pki_types::CertificateDer;
use secrecy::{ExposeSecret, SecretString};

use super::connection_config::ConnectionConfig;
use super::database_url::Credentials;
use super::error::ConnectionConfigError;
use super::system_roots::take_system_roots;

#[derive(clap::Args)]
#[command(next_help_heading = "Settings", about = None, long_about = None)]
pub struct DatabaseSettings {
    /// mysql://user:password@host:3306/database, or a JDBC URL
    #[arg(long, env, global = true, hide_env_values = true)]
    database_url: Option<SecretString>,

    /// Used if DATABASE_URL is not set
    #[arg(long, env, global = true, hide_env_values = true)]
    spring_datasource_url: Option<SecretString>,

    /// The database user, if the URL has none before its host
    #[arg(long, env, global = true)]
    spring_datasource_username: Option<String>,

    /// The database user's password, which needs no escaping
    #[arg(long, env, global = true, hide_env_values = true)]
    spring_datasource_password: Option<SecretString>,
}

impl DatabaseSettings {
    pub fn build_connection_config(&self) -> Result<ConnectionConfig, ConnectionConfigError> {
        let credentials = Credentials {
            user: self.spring_datasource_username.as_deref().map(str::trim),
            password: expose_non_blank(self.spring_datasource_password.as_ref()),
        };
        match (
            expose_non_blank(self.database_url.as_ref()),
            expose_non_blank(self.spring_datasource_url.as_ref()),
        ) {
            (None, Some(url)) => {
                ConnectionConfig::from_setting("SPRING_DATASOURCE_URL", url, credentials)
            }
            (url, _) => {
                ConnectionConfig::from_setting("DATABASE_URL", url.unwrap_or_default(), credentials)
            }
        }
    }
}

fn expose_non_blank(setting: Option<&SecretString>) -> Option<&str> {
    setting.map(ExposeSecret::expose_secret).filter(|text| !text.trim().is_empty())
}

/// If the database URL has `ssl-ca`, makes it the only CA that the driver trusts. The driver always
/// adds `ssl-ca` to the system root certificates, so this function prevents it from loading them.
/// It then returns them, for HTTP clients.
///
/// # Safety
///
/// This function modifies the process environment, so no other thread may be running.
pub unsafe fn restrict_trust_to_configured_ca(
    matches: &ArgMatches,
) -> Option<Vec<CertificateDer<'static>>> {
    let settings = DatabaseSettings::from_arg_matches(matches);
    // An invalid setting is reported later, by the command that uses it.
    let has_ca = settings.ok()?.build_connection_config().ok()?.has_ca;
    // SAFETY: the caller guarantees that this is the only thread.
    has_ca.then(|| unsafe { take_system_roots() })
}
