//! The TLS configuration of database connections, from MySQL and JDBC URL parameters.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use super::error::DatabaseUrlError;
use super::parameters::UrlParameters;

/// Ordered from the weakest mode to the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TlsMode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

/// Removes the TLS parameters and applies them to `options`. Also returns whether a CA file is set.
pub fn configure_tls(
    mut options: MySqlConnectOptions,
    parameters: &mut UrlParameters,
) -> Result<(MySqlConnectOptions, bool), DatabaseUrlError> {
    let ca_path =
        parameters.take_value("ssl-ca").or_else(|| parameters.take_value("serverSslCert"));
    let client_identity =
        match (parameters.take_value("ssl-cert"), parameters.take_value("ssl-key")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(DatabaseUrlError::IncompleteClientIdentity),
        };
    let verify_certificate = parameters.take_flag("verifyServerCertificate")?;
    let mut mode = take_mode(parameters, verify_certificate)?;
    let has_ca = ca_path.is_some();
    if mode == TlsMode::Disabled && (has_ca || client_identity.is_some()) {
        let parameter = if has_ca { "ssl-ca" } else { "ssl-cert" };
        return Err(DatabaseUrlError::Conflict(parameter, "ssl-mode=disabled or useSSL=false"));
    }
    if let Some(path) = ca_path {
        if verify_certificate == Some(false) {
            return Err(DatabaseUrlError::Conflict("ssl-ca", "verifyServerCertificate=false"));
        }
        check_certificates("ssl-ca", &path)?;
        // In a weaker mode the driver would ignore the CA.
        mode = mode.max(TlsMode::VerifyCa);
        options = options.ssl_ca(path);
    }
    if let Some((certificate, key)) = client_identity {
        check_certificates("ssl-cert", &certificate)?;
        if let Err(cause) = PrivateKeyDer::from_pem_file(&key) {
            return Err(DatabaseUrlError::InvalidPrivateKey { path: key, cause });
        }
        options = options.ssl_client_cert(certificate).ssl_client_key(key);
    }
    if let Some(name) = parameters.take_value("tls-sni-servername") {
        options = options.tls_sni_servername(&name);
    }
    let driver_mode = match mode {
        TlsMode::Disabled => MySqlSslMode::Disabled,
        TlsMode::Preferred => MySqlSslMode::Preferred,
        TlsMode::Required => MySqlSslMode::Required,
        TlsMode::VerifyCa => MySqlSslMode::VerifyCa,
        TlsMode::VerifyIdentity => MySqlSslMode::VerifyIdentity,
    };
    Ok((options.ssl_mode(driver_mode), has_ca))
}

/// Removes the mode parameters. As in Connector/J 8, an explicit mode overrides the three legacy
/// flags, and `useSSL=true` alone only prefers TLS. Unlike in Connector/J, a flag that requires a
/// stricter mode is an error.
fn take_mode(
    parameters: &mut UrlParameters,
    verify_certificate: Option<bool>,
) -> Result<TlsMode, DatabaseUrlError> {
    let explicit_mode = match (
        take_explicit_mode(parameters, "ssl-mode")?,
        take_explicit_mode(parameters, "sslMode")?,
    ) {
        (Some(mysql_mode), Some(jdbc_mode)) if mysql_mode != jdbc_mode => {
            return Err(DatabaseUrlError::Conflict("ssl-mode", "a different sslMode"));
        }
        (mysql_mode, jdbc_mode) => mysql_mode.or(jdbc_mode),
    };
    let disabled_mode =
        (parameters.take_flag("useSSL")? == Some(false)).then_some(TlsMode::Disabled);
    let requirement = match (verify_certificate, parameters.take_flag("requireSSL")?) {
        (Some(true), _) => Some((TlsMode::VerifyCa, "verifyServerCertificate=true")),
        (_, Some(true)) => Some((TlsMode::Required, "requireSSL=true")),
        _ => None,
    };
    match (explicit_mode.or(disabled_mode), requirement) {
        (Some(mode), Some((min_mode, flag))) if mode < min_mode => Err(DatabaseUrlError::Conflict(
            flag,
            if explicit_mode.is_some() { "a weaker mode" } else { "useSSL=false" },
        )),
        (Some(mode), _) | (None, Some((mode, _))) => Ok(mode),
        (None, None) => Ok(TlsMode::Preferred),
    }
}

/// Removes and parses the mode parameter `name`. `disable`, `trust` and `verify-full` are the
/// values of MariaDB Connector/J.
fn take_explicit_mode(
    parameters: &mut UrlParameters,
    name: &'static str,
) -> Result<Option<TlsMode>, DatabaseUrlError> {
    let parse_mode = |value: String| match value.to_lowercase().replace('-', "_").as_str() {
        "disabled" | "disable" => Ok(TlsMode::Disabled),
        "preferred" => Ok(TlsMode::Preferred),
        "required" | "trust" => Ok(TlsMode::Required),
        "verify_ca" => Ok(TlsMode::VerifyCa),
        "verify_identity" | "verify_full" => Ok(TlsMode::VerifyIdentity),
        _ => Err(DatabaseUrlError::InvalidValue {
            parameter: name,
            expected: "disabled, preferred, required, verify_ca or verify_identity",
        }),
    };
    parameters.take_value(name).map(parse_mode).transpose()
}

fn check_certificates(parameter: &'static str, path: &str) -> Result<(), DatabaseUrlError> {
    CertificateDer::from_pem_file(path).map(drop).map_err(|cause| {
        DatabaseUrlError::InvalidCertificate { parameter, path: path.into(), cause }
    })
}
