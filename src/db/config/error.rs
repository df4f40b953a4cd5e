//! Errors in the database settings. No message contains the URL or its password.

use super::value_defect::ValueDefect;
use rustls::pki_types::pem;

const URL_FORMAT: &str = "expected mysql://user:password@host:3306/database or \
    jdbc:mysql://host:3306/database, with one host, and with any # / ? & % in the password written \
    as %23 %2F %3F %26 %25; SPRING_DATASOURCE_PASSWORD needs no escaping";
pub const PERCENT_REMEDY: &str = "a % in a URL's password starts an escape, so write a literal % \
    as %25, or set the unescaped password in SPRING_DATASOURCE_PASSWORD";

#[derive(Debug, thiserror::Error)]
pub enum ConnectionConfigError {
    #[error(
        "DATABASE_URL is not set: set it to mysql://user:password@host:3306/database, or set \
         SPRING_DATASOURCE_URL"
    )]
    Missing,
    #[error("{variable} {defect}")]
    Unresolved { variable: &'static str, defect: ValueDefect },
    #[error("{variable} is invalid: {cause}")]
    Invalid { variable: &'static str, cause: DatabaseUrlError },
}

#[derive(Debug, thiserror::Error)]
pub enum DatabaseUrlError {
    #[error("{URL_FORMAT}")]
    Malformed,
    #[error(transparent)]
    Unresolved(ValueDefect),
    #[error("the prefix jdbc:{0}: selects a Java driver wrapper: remove \"{0}:\"")]
    DriverWrapper(String),
    #[error("the decoded password is not UTF-8: {PERCENT_REMEDY}")]
    PasswordEncoding,
    #[error("expected {expected} for {parameter}")]
    InvalidValue { parameter: &'static str, expected: &'static str },
    #[error("the parameter {parameter:?} is not supported: {remedy}")]
    UnsupportedParameter { parameter: String, remedy: &'static str },
    #[error("unknown parameter {0:?}: correct or remove it")]
    UnknownParameter(String),
    #[error("unknown parameter, redacted because it may be part of the password; {URL_FORMAT}")]
    RedactedUnknownParameter,
    #[error("{0} conflicts with {1}: remove one")]
    Conflict(&'static str, &'static str),
    #[error("expected both ssl-cert and ssl-key, or neither")]
    IncompleteClientIdentity,
    #[error("expected a PEM certificate in {parameter}={path}: {cause}")]
    InvalidCertificate { parameter: &'static str, path: String, cause: pem::Error },
    #[error("expected a PEM private key in ssl-key={path}: {cause}")]
    InvalidPrivateKey { path: String, cause: pem::Error },
    #[error(
        "forceConnectionTimeZoneToSession=true requires an explicit time zone, such as \
         connectionTimeZone=%2B08:00"
    )]
    MissingForcedZone,
}
