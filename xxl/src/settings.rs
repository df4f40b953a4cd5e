//! The executor's settings. The variable names are those that Spring derives from the Java
//! executor's properties, so an existing deployment's environment works unchanged.

use std::env;
use std::net::IpAddr;
use std::num::ParseIntError;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderValue;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

const DEFAULT_PORT: u16 = 9999;

/// A missing or invalid setting. The message names the setting and never contains a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(pub String);

/// The settings for connecting to the admins.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "XXL-Job admin", about = None, long_about = None)]
pub struct AdminSettings {
    /// Comma-separated admin URLs, context path included
    #[arg(long = "xxl-job-admin-addresses", env = "XXL_JOB_ADMIN_ADDRESSES", value_name = "URLS")]
    pub addresses: Option<String>,

    /// The admin's access token; also read as XXL_JOB_ADMIN_ACCESSTOKEN
    #[arg(long = "xxl-job-accesstoken", env = "XXL_JOB_ACCESSTOKEN", hide_env_values = true)]
    access_token: Option<SecretString>,

    #[arg(long = "xxl-job-admin-accesstoken", env = "XXL_JOB_ADMIN_ACCESSTOKEN", hide = true)]
    admin_access_token: Option<SecretString>,

    /// Accept unauthenticated triggers from any client, for an admin that has no access token
    #[arg(long)]
    no_access_token: bool,

    /// The executor group's AppName; it must differ from those of other services
    #[arg(long = "xxl-job-executor-appname", env = "XXL_JOB_EXECUTOR_APPNAME")]
    #[arg(default_value = "xxl-executor", value_parser = parse_app_name)]
    pub app_name: String,

    /// Appended to the error when an admin rejects the token. It must not contain the token.
    #[arg(skip)]
    pub token_hint: Option<String>,
}

/// The settings of an [`Executor`](crate::Executor).
#[derive(Clone, Debug, clap::Parser)]
#[command(next_help_heading = "Executor", about = None, long_about = None)]
pub struct ExecutorSettings {
    /// The listening port, for the admin's calls and all other routes
    #[arg(long = "xxl-job-executor-port", env = "XXL_JOB_EXECUTOR_PORT")]
    #[arg(value_name = "XXL_JOB_EXECUTOR_PORT", default_value_t = DEFAULT_PORT, value_parser = parse_port)]
    pub port: u16,

    /// The IP or host name to register [default: the local address that reaches the admin]
    #[arg(long = "xxl-job-executor-ip", env = "XXL_JOB_EXECUTOR_IP")]
    pub ip: Option<String>,

    /// The complete URL to register, sent unmodified; overrides the IP setting
    #[arg(long = "xxl-job-executor-address", env = "XXL_JOB_EXECUTOR_ADDRESS")]
    pub address: Option<String>,

    /// The IP address to listen on [default: all interfaces]
    #[arg(long, env = "BIND_IP")]
    pub bind_ip: Option<IpAddr>,

    /// The directory for run logs, accepted runs and undelivered results; one per executor
    #[arg(long = "xxl-job-executor-logpath", env = "XXL_JOB_EXECUTOR_LOGPATH")]
    #[arg(default_value = "./data")]
    pub data_directory: PathBuf,

    /// The retention of runs and their logs in days, at least 1; -1 disables expiry
    #[arg(long = "xxl-job-executor-logretentiondays", env = "XXL_JOB_EXECUTOR_LOGRETENTIONDAYS")]
    #[arg(value_name = "XXL_JOB_EXECUTOR_LOGRETENTIONDAYS", allow_negative_numbers = true)]
    #[arg(default_value_t = 30, value_parser = parse_retention_days)]
    pub retention_days: i32,

    #[command(flatten)]
    pub admins: AdminSettings,
}

impl AdminSettings {
    /// Parses the access token, which is optional and has two variable names.
    pub fn parse_token(&self) -> Result<Option<AccessToken>, SettingsError> {
        let token = AccessToken::parse("XXL_JOB_ACCESSTOKEN", self.access_token.as_ref())?;
        let admin_token =
            AccessToken::parse("XXL_JOB_ADMIN_ACCESSTOKEN", self.admin_access_token.as_ref())?;
        match (token, admin_token) {
            (Some(token), Some(admin_token)) if !token.matches(admin_token.expose().as_bytes()) => Err(
                SettingsError("XXL_JOB_ACCESSTOKEN and XXL_JOB_ADMIN_ACCESSTOKEN differ; expected equal values".into()),
            ),
            (token, admin_token) => Ok(token.or(admin_token)),
        }
    }

    /// Returns the access token. A missing token is an error unless `--no-access-token` is set.
    pub(crate) fn require_token(&self) -> Result<Option<AccessToken>, SettingsError> {
        match (self.parse_token()?, self.no_access_token) {
            (None, false) => Err(SettingsError(
                "set XXL_JOB_ACCESSTOKEN to the admin's token, or pass --no-access-token if it has none"
                    .into(),
            )),
            (Some(_), true) => {
                Err(SettingsError("--no-access-token and XXL_JOB_ACCESSTOKEN are mutually exclusive".into()))
            }
            (token, _) => Ok(token),
        }
    }

    pub(crate) fn parse_urls(&self) -> Result<Vec<Url>, SettingsError> {
        let entries =
            self.addresses.iter().flat_map(|list| list.split([',', '，', ';', ' ', '\n']));
        let urls: Option<Vec<Url>> =
            entries.map(str::trim).filter(|text| !text.is_empty()).map(parse_http_url).collect();
        urls.filter(|urls| !urls.is_empty()).ok_or_else(|| {
            SettingsError(
                "set XXL_JOB_ADMIN_ADDRESSES to comma-separated URLs without credentials, \
                 such as http://admin:8080/xxl-job-admin"
                    .into(),
            )
        })
    }
}

impl ExecutorSettings {
    /// Validates the settings as [`crate::Executor::bind`] does, without binding the port or
    /// locking the data directory.
    pub fn validate(&self) -> Result<(), SettingsError> {
        self.admins.parse_urls()?;
        self.get_configured_address(self.port)?;
        self.admins.require_token().map(drop)
    }

    /// Returns the retention period of runs, or `None` if they never expire.
    pub(crate) fn get_retention(&self) -> Option<Duration> {
        u64::try_from(self.retention_days).ok().map(|days| Duration::from_hours(days * 24))
    }

    /// Returns the address to register, or `None` if it must be derived from the route to an admin.
    pub(crate) fn get_configured_address(
        &self,
        port: u16,
    ) -> Result<Option<String>, SettingsError> {
        let get_non_blank =
            |setting: &Option<String>| setting.clone().filter(|text| !text.trim().is_empty());
        if let Some(address) = get_non_blank(&self.address) {
            let is_routable = |url: Url| !matches!(url.host_str(), Some("0.0.0.0" | "[::]"));
            // The admin joins addresses with commas, and stores each in a 255-character column.
            let is_storable =
                address.len() < 256 && !address.contains(|c: char| c == ',' || c.is_whitespace());
            if is_storable && parse_http_url(&address).is_some_and(is_routable) {
                return Ok(Some(address));
            }
            return Err(SettingsError(
                "XXL_JOB_EXECUTOR_ADDRESS must be one URL that the admin can call, such as \
                 http://10.0.0.5:9999/: no wildcard, credentials or spaces, and at most 255 \
                 characters"
                    .into(),
            ));
        }
        let bind_host = self.bind_ip.filter(|ip| !ip.is_unspecified()).map(|ip| ip.to_string());
        let Some(host) = get_non_blank(&self.ip).or(bind_host) else { return Ok(None) };
        let host = host.trim().trim_matches(['[', ']']);
        let is_host_name = host.len() < 240
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        if host.parse::<IpAddr>().map_or(is_host_name, |ip| !ip.is_unspecified()) {
            return Ok(Some(format_address(host, port)));
        }
        Err(SettingsError(
            "XXL_JOB_EXECUTOR_IP must be a bare IP address or host name, and not a wildcard".into(),
        ))
    }
}

pub(crate) fn format_address(host: &str, port: u16) -> String {
    match host.parse::<IpAddr>() {
        Ok(IpAddr::V6(ip)) => format!("http://[{ip}]:{port}/"),
        _ => format!("http://{host}:{port}/"),
    }
}

/// Parses `text` as an HTTP or HTTPS URL without credentials, query or fragment, so that it is safe
/// to log and to append a path to.
pub fn parse_http_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let is_bare =
        url.username().is_empty() && [url.password(), url.query(), url.fragment()] == [None; 3];
    (matches!(url.scheme(), "http" | "https") && is_bare).then_some(url)
}

/// Makes `command` and its subcommands treat a blank environment variable as unset, because Compose
/// files and Helm charts pass an empty value for an omitted setting.
pub fn ignore_blank_variables(command: clap::Command) -> clap::Command {
    let is_blank = |name| env::var(name).is_ok_and(|value| value.trim().is_empty());
    command
        .mut_args(|arg| {
            if arg.get_env().map(ToOwned::to_owned).is_some_and(is_blank) {
                arg.env(None)
            } else {
                arg
            }
        })
        .mut_subcommands(ignore_blank_variables)
}

/// Kubernetes sets `XXL_JOB_EXECUTOR_PORT=tcp://10.0.0.7:9999` in every pod of a namespace that has
/// a Service named xxl-job-executor. That Service may belong to another application, so its port is
/// ignored.
fn is_injected_port(text: &str) -> bool {
    text.starts_with("tcp://")
}

fn parse_port(text: &str) -> Result<u16, ParseIntError> {
    if is_injected_port(text) { Ok(DEFAULT_PORT) } else { text.trim().parse() }
}

/// This warning is separate from `parse_port`, which runs before logging is initialized.
pub(crate) fn warn_about_injected_port(port: u16) {
    if env::var("XXL_JOB_EXECUTOR_PORT").is_ok_and(|text| is_injected_port(&text)) {
        tracing::warn!(
            "XXL_JOB_EXECUTOR_PORT is a tcp:// address, which Kubernetes injects for a Service \
             named xxl-job-executor. It is ignored and the port is {port}: set the variable to a \
             number, or enableServiceLinks: false in the pod"
        );
    }
}

fn parse_retention_days(text: &str) -> Result<i32, &'static str> {
    let days = text.trim().parse().ok().filter(|days| matches!(days, -1 | 1..=65_535));
    days.ok_or("expected 1 to 65535 days, or -1 to disable expiry")
}

fn parse_app_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_valid =
        (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic());
    is_valid.then(|| name.to_owned()).ok_or("expected 1 to 64 ASCII characters without spaces")
}

/// A shared secret that is a valid HTTP header value. It is compared in constant time, and its
/// `Debug` output is redacted.
#[derive(Clone, Debug)]
pub struct AccessToken(SecretString);

impl AccessToken {
    /// Parses `value` of the setting `name`. A blank value yields `None`.
    pub fn parse(name: &str, value: Option<&SecretString>) -> Result<Option<Self>, SettingsError> {
        let text = value.map_or("", |value| value.expose_secret().trim());
        if !text.is_ascii() || HeaderValue::from_str(text).is_err() {
            return Err(SettingsError(format!("{name} must be printable ASCII")));
        }
        Ok((!text.is_empty()).then(|| Self(text.into())))
    }

    pub fn matches(&self, candidate: &[u8]) -> bool {
        self.expose().as_bytes().ct_eq(candidate).into()
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}
