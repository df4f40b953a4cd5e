//! Parses the host, the database name and the credentials of a database URL.

use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::mysql::MySqlConnectOptions;
use url::Url;

use super::error::{DatabaseUrlError, PERCENT_REMEDY};
use super::parameters::UrlParameters;
use super::value_defect::ValueDefect;

/// A user and a password that are configured separately from the URL.
#[derive(Clone, Copy, Default)]
pub struct Credentials<'a> {
    pub user: Option<&'a str>,
    pub password: Option<&'a str>,
}

pub struct DatabaseUrl {
    pub options: MySqlConnectOptions,
    /// The URL's parameters, except `user` and `password`.
    pub parameters: UrlParameters,
    /// The likely cause if the server denies access.
    pub access_denied_hint: Option<String>,
}

impl DatabaseUrl {
    pub fn parse(text: &str, credentials: Credentials<'_>) -> Result<Self, DatabaseUrlError> {
        let text = text.strip_prefix("jdbc:").unwrap_or(text);
        let url = Url::parse(text).ok().filter(is_single_database_url);
        let mut url = url.ok_or_else(|| classify_malformed_url(text))?;
        let mut parameters = UrlParameters::parse(url.query().unwrap_or_default());
        let user_parameter = parameters.take_value("user");
        let password_parameter = parameters.take_raw_value("password");

        let escaped_password = extract_raw_password(text).or(password_parameter.as_deref());
        // A password may contain any text, so it is excluded from the syntax check.
        let without_password =
            escaped_password.map_or(text.into(), |password| text.replacen(password, "", 1));
        if let Some(defect) = ValueDefect::detect(&without_password) {
            return Err(DatabaseUrlError::Unresolved(defect));
        }

        // If the URL and the environment name different users, the credentials in the environment
        // are ignored.
        let url_user = Some(percent_decode_str(url.username()).decode_utf8_lossy().into_owned())
            .filter(|user| !user.is_empty());
        let is_other_user = url_user
            .as_deref()
            .zip(credentials.user)
            .is_some_and(|(url_user, user)| url_user != user);
        let credentials = if is_other_user { Credentials::default() } else { credentials };
        let user = url_user.or(credentials.user.map(String::from)).or(user_parameter);
        let password = match (credentials.password, escaped_password) {
            (Some(password), _) => Some(password.into()),
            (None, Some(escaped)) => Some(
                (percent_decode_str(escaped).decode_utf8())
                    .map_err(|_| DatabaseUrlError::PasswordEncoding)?,
            ),
            (None, None) => None,
        };

        let access_denied_hint = match credentials.password {
            Some(password) => describe_password_defect("SPRING_DATASOURCE_PASSWORD", password),
            None => password.as_deref().and_then(|password| {
                let has_percent = escaped_password.is_some_and(|text| text.contains('%'));
                describe_password_defect("the password in the URL", password)
                    .or_else(|| has_percent.then(|| PERCENT_REMEDY.into()))
            }),
        };

        url.set_query(None);
        url.set_password(None).map_err(|()| DatabaseUrlError::Malformed)?;
        let mut options =
            MySqlConnectOptions::from_url(&url).map_err(|_| DatabaseUrlError::Malformed)?;
        if let Some(user) = user {
            options = options.username(&user);
        }
        if let Some(password) = password.filter(|password| !password.is_empty()) {
            options = options.password(&password);
        }
        Ok(Self { options, parameters, access_denied_hint })
    }
}

/// Describes a probable mistake in `password`. Any text is a valid password, so the caller reports
/// this only after an access-denied error.
fn describe_password_defect(subject: &str, password: &str) -> Option<String> {
    if let Some(defect) = ValueDefect::detect(password) {
        Some(format!("{subject} {defect}"))
    } else if password.ends_with(['\n', '\r']) {
        Some(format!(
            "{subject} ends in a newline, which is sent as part of it: write the secret with \
             `printf %s` or `echo -n`"
        ))
    } else if password.trim() != password {
        Some(format!("{subject} starts or ends with white space, which is sent as part of it"))
    } else {
        None
    }
}

/// Determines why `url`, which has no `jdbc:` prefix, is malformed.
fn classify_malformed_url(url: &str) -> DatabaseUrlError {
    if let Some(defect) = ValueDefect::detect(url) {
        return DatabaseUrlError::Unresolved(defect);
    }
    let wrapper = url.split_once(":mysql://").or_else(|| url.split_once(":mariadb://"));
    match wrapper {
        Some((name, _))
            if name
                .chars()
                .all(|character| character.is_ascii_alphanumeric() || character == '-') =>
        {
            DatabaseUrlError::DriverWrapper(name.into())
        }
        _ => DatabaseUrlError::Malformed,
    }
}

fn is_single_database_url(url: &Url) -> bool {
    matches!(url.scheme(), "mysql" | "mariadb")
        && url.host_str().is_some_and(|host| !host.contains(','))
        && url.path().len() > 1
        && !url.path().contains('@')
        && url.fragment().is_none()
}

/// Extracts the password of the authority verbatim. `Url::password` adds `%` escapes.
fn extract_raw_password(url: &str) -> Option<&str> {
    let authority = url.split_once("://")?.1.split('/').next()?;
    Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
}
