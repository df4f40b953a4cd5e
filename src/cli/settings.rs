//! The settings that every command shares. Each is a flag and an environment variable.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use clap::value_parser;
use secrecy::SecretString;
use xxl::{AccessToken, SettingsError};

use super::serve::open_shadow;
use super::tls_error::explain_tls_error;
use super::values::{PartnerIds, parse_id_list};
use crate::commands::doctor;
use crate::db::config::DatabaseSettings;
use crate::db::{AccessMode, Pool, PoolSettings};
use crate::schema::profile::Profile;
use crate::schema::{MAX_NODE, MappedSchema, SchemaSettings, Severity};
use crate::server::handler::BuildHandler;
use crate::server::master_data_transport::create_master_data_client;
use crate::storage::context::AppContext;
use crate::storage::master_data::{MasterData, MasterDataTables};
use crate::worker::{Worker, WorkerSettings};

/// The number of connections that a small build uses concurrently, so that it opens no new ones.
const MIN_IDLE_CONNECTIONS: usize = 3;

#[derive(clap::Args)]
#[command(next_help_heading = "Settings", about = None, long_about = None)]
pub struct AppSettings {
    #[command(flatten)]
    database: DatabaseSettings,

    /// The TOML file that describes the platform's tables, codes and digests [default: the built-in
    /// schema]
    #[arg(long, env, global = true, value_name = "FILE")]
    platform_profile: Option<PathBuf>,

    /// The URL of the master-data service [default: the tables that the profile maps]
    #[arg(long, env, global = true, hide_env_values = true)]
    master_data_url: Option<String>,

    /// The bearer token for the master-data service
    #[arg(long, env, global = true, hide_env_values = true)]
    master_data_token: Option<SecretString>,

    /// Allow rows without a small bill, instead of blocking them [default: false, unless the stored
    /// work sets were built with it enabled]
    #[arg(long, env, global = true, action = clap::ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    partner_only_payment_enabled: Option<bool>,

    /// Read-only mode: a run claims no task, and compares the sessions that have newly become READY
    #[arg(long, env, global = true, action = clap::ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(default_value = "false", num_args = 0..=1, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    pub shadow: bool,

    /// Comma-separated partner ids; other partners' tasks are skipped [default: all]
    #[arg(long, env, global = true, value_parser = parse_partner_ids)]
    only_partners: Option<PartnerIds>,

    /// The maximum number of items written per second, across all builds of this process [default:
    /// no limit]
    #[arg(long, env, global = true)]
    max_rows_per_second: Option<NonZeroU32>,

    /// This process's node id in snowflake ids, 0 to 1023 [default: random]
    #[arg(long, env, global = true, value_parser = value_parser!(u16).range(0..=i64::from(MAX_NODE)))]
    snowflake_node: Option<u16>,

    /// The lease duration: seconds without a heartbeat before a task and its session can be taken
    /// over; must be equal on all executors
    #[arg(long, env, global = true, default_value_t = 30, value_parser = value_parser!(u16).range(2..=3600))]
    lease_seconds: u16,

    /// The maximum number of concurrent builds in this process
    #[arg(long, env, global = true, default_value_t = 4, value_parser = value_parser!(u8).range(1..=64))]
    max_concurrent_builds: u8,

    /// The number of connections that insert concurrently for one session; 1 minimizes database
    /// load
    #[arg(long, env, global = true, default_value_t = 2, value_parser = value_parser!(u8).range(1..=16))]
    build_writers: u8,
}

fn parse_partner_ids(text: &str) -> Result<PartnerIds> {
    let partners = parse_id_list(text)?;
    ensure!(!partners.is_empty(), "expected at least one partner id");
    Ok(partners)
}

impl AppSettings {
    pub fn load_profile(&self) -> Result<Profile, SettingsError> {
        let Some(path) = &self.platform_profile else { return Ok(Profile::default()) };
        let reject =
            |reason: String| SettingsError(format!("PLATFORM_PROFILE {} {reason}", path.display()));
        let text = std::fs::read_to_string(path)
            .map_err(|error| reject(format!("cannot be read: {error}")))?;
        Profile::parse_in_directory(&text, path.parent().unwrap_or(path))
            .map_err(|errors| reject(format!("is invalid:{errors}")))
    }

    pub fn load_schema_settings(&self) -> Result<SchemaSettings> {
        Ok(SchemaSettings {
            profile: self.load_profile()?.into(),
            has_master_data_service: self.parse_master_data_service()?.is_some(),
            snowflake_node: self.snowflake_node,
            is_partner_only_unset: self.partner_only_payment_enabled.is_none(),
        })
    }

    /// Creates the connection pool for a command and the builds that it runs.
    pub fn create_pool(&self, access: AccessMode) -> Result<Pool> {
        // In addition to its writers, a build uses one connection for commits and four for reads.
        let connections_per_build = usize::from(self.build_writers) + 5;
        let mut address = self
            .database
            .build_connection_config()
            .map_err(|error| SettingsError(error.to_string()))?;
        address.explain_tls_error = explain_tls_error;
        Ok(Pool::new(PoolSettings {
            connection_config: address,
            lease_duration: Duration::from_secs(self.lease_seconds.into()),
            access,
            max_connections: usize::from(self.max_concurrent_builds) * connections_per_build + 4,
            min_idle_connections: MIN_IDLE_CONNECTIONS,
        }))
    }

    /// Validates the profile against the database, and fails with every finding whose severity is
    /// at least `blocking_severity`.
    pub async fn create_validated_context(
        &self,
        db: &Pool,
        blocking_severity: Severity,
    ) -> Result<AppContext> {
        let platform = MappedSchema::inspect(db, &self.load_schema_settings()?).await?;
        let validation = doctor::require_usable(db, &platform, blocking_severity).await;
        // A finding with a line number is a profile error, so it is reported as a `SettingsError`.
        let is_in_profile = platform
            .findings
            .iter()
            .any(|finding| finding.severity >= blocking_severity && finding.line.is_some());
        validation.map_err(|error| {
            if is_in_profile { SettingsError(error.to_string()).into() } else { error }
        })?;
        self.create_context(db.clone(), platform.into())
    }

    pub fn create_context(&self, db: Pool, platform: Arc<MappedSchema>) -> Result<AppContext> {
        let master_data: Arc<dyn MasterData> = match self.parse_master_data_service()? {
            Some((url, token)) => Arc::new(create_master_data_client(url, token)?),
            None => Arc::new(MasterDataTables { db: db.clone(), platform: platform.clone() }),
        };
        Ok(AppContext {
            db,
            platform,
            master_data,
            is_partner_only_enabled: self.partner_only_payment_enabled.unwrap_or(false),
        })
    }

    pub fn create_handler(
        &self,
        services: AppContext,
        data_directory: &Path,
    ) -> Result<BuildHandler> {
        let shadow = self.shadow.then(|| open_shadow(data_directory)).transpose()?;
        Ok(BuildHandler { worker: self.create_worker(services), shadow: shadow.map(Arc::new) })
    }

    pub fn create_worker(&self, services: AppContext) -> Arc<Worker> {
        let settings = WorkerSettings {
            concurrent_builds: self.max_concurrent_builds.into(),
            writer_count: self.build_writers.into(),
            max_rows_per_second: self.max_rows_per_second,
            only_partners: self.only_partners.clone(),
        };
        Worker::new(services, settings)
    }

    pub fn parse_master_data_service(
        &self,
    ) -> Result<Option<(url::Url, Option<AccessToken>)>, SettingsError> {
        let token = AccessToken::parse("MASTER_DATA_TOKEN", self.master_data_token.as_ref())?;
        let Some(text) = self.master_data_url.as_ref().filter(|url| !url.trim().is_empty()) else {
            return Ok(None);
        };
        let message = "MASTER_DATA_URL must be an http or https URL without credentials or query";
        xxl::parse_http_url(text)
            .map(|url| Some((url, token)))
            .ok_or_else(|| SettingsError(message.into()))
    }
}
