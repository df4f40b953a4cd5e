//! The query parameters of a database URL. Each component removes the parameters that it
//! implements. Any remaining parameter must be known to have no effect, so that no setting is
//! silently ignored.

use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::error::DatabaseUrlError;
use super::jdbc;

pub struct UrlParameters(Vec<UrlParameter>);

struct UrlParameter {
    name: String,
    escaped_value: String,
    /// Whether the parameter may be the suffix of a password with an unescaped `&` or `?`. If so,
    /// its name is redacted.
    may_be_secret: bool,
}

impl UrlParameters {
    pub fn parse(query: &str) -> Self {
        let mut follows_password = false;
        let parse_pair = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let may_be_secret = follows_password || query.contains('@');
            follows_password |= name.eq_ignore_ascii_case("password");
            UrlParameter { name: name.into(), escaped_value: value.into(), may_be_secret }
        };
        Self(query.split('&').filter(|pair| !pair.is_empty()).map(parse_pair).collect())
    }

    /// Removes the parameter `name` and returns its undecoded value. If it is repeated, the last
    /// value is returned.
    pub fn take_raw_value(&mut self, name: &str) -> Option<String> {
        let removed = self.0.extract_if(.., |parameter| parameter.name.eq_ignore_ascii_case(name));
        removed.last().map(|parameter| parameter.escaped_value)
    }

    pub fn take_value(&mut self, name: &str) -> Option<String> {
        self.take_raw_value(name).map(|escaped| decode_value(&escaped))
    }

    pub fn take_flag(&mut self, name: &'static str) -> Result<Option<bool>, DatabaseUrlError> {
        let parse_flag = |value: String| match value.to_lowercase().as_str() {
            "true" | "yes" => Ok(true),
            "false" | "no" => Ok(false),
            _ => Err(DatabaseUrlError::InvalidValue { parameter: name, expected: "true or false" }),
        };
        self.take_value(name).map(parse_flag).transpose()
    }

    /// Removes the timeout parameter `name`. JDBC timeouts are in milliseconds, and 0 means no
    /// timeout.
    pub fn take_timeout(
        &mut self,
        name: &'static str,
    ) -> Result<Option<Duration>, DatabaseUrlError> {
        let millis = self.take_value(name).map_or(Ok(0), |value| value.parse::<u32>());
        let millis = millis.map_err(|_| DatabaseUrlError::InvalidValue {
            parameter: name,
            expected: "milliseconds",
        })?;
        Ok((millis > 0).then(|| Duration::from_millis(millis.into())))
    }

    pub fn reject_unsupported(self) -> Result<(), DatabaseUrlError> {
        for UrlParameter { name, escaped_value, may_be_secret } in self.0 {
            if let Some(remedy) =
                jdbc::find_unsupported_parameter_remedy(&name, &decode_value(&escaped_value))
            {
                return Err(DatabaseUrlError::UnsupportedParameter { parameter: name, remedy });
            }
            if !jdbc::is_known_parameter(&name) {
                return Err(if may_be_secret {
                    DatabaseUrlError::RedactedUnknownParameter
                } else {
                    DatabaseUrlError::UnknownParameter(name)
                });
            }
        }
        Ok(())
    }
}

/// Percent-decodes `value`. A `+` is preserved, as in `timezone=+08:00`.
fn decode_value(value: &str) -> String {
    percent_decode_str(value).decode_utf8_lossy().into_owned()
}
