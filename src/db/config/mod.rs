//! Database connection configuration. No message contains the URL, because it may contain a
//! password.
//!
//! - `settings` declares the variables, and `location` parses host, database and credentials.
//! - `parameters` parses the query string, and `jdbc` lists the parameters of the Java driver.
//! - `tls` and `zone` convert their parameters to driver options, and explain connection errors.

mod connection_config;
mod database_url;
mod error;
mod jdbc;
mod parameters;
mod settings;
mod system_roots;
mod time_zone;
mod tls;
mod value_defect;

pub use self::connection_config::{ConnectionConfig, build_connect_options};
pub use self::settings::{DatabaseSettings, restrict_trust_to_configured_ca};
pub use self::value_defect::ValueDefect;
