//! The time zone parameters of a database URL.
//!
//! `timezone` sets the session time zone. JDBC's `serverTimezone`, also named `connectionTimeZone`,
//! only controls value conversion in the Java driver. As in that driver, it sets the session time
//! zone only with `forceConnectionTimeZoneToSession=true`.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::error::DatabaseUrlError;
use super::parameters::UrlParameters;

pub struct TimeZoneConfig {
    pub session: Option<SessionZone>,
    pub declared: Option<String>,
}

/// The session time zone of every connection.
#[derive(Clone)]
pub struct SessionZone {
    /// The value for `SET time_zone`.
    pub name: String,
    /// The URL parameter that specified the zone.
    parameter: &'static str,
}

impl TimeZoneConfig {
    pub fn from_parameters(parameters: &mut UrlParameters) -> Result<Self, DatabaseUrlError> {
        let mut take = |parameter| parameters.take_value(parameter).map(|name| (parameter, name));
        let session_zone =
            take("timezone").map(|(parameter, name)| SessionZone::new(parameter, &name));
        let jdbc_zone = take("connectionTimeZone").or(take("serverTimezone"));
        // LOCAL, the default, is the JVM's time zone. SERVER is the server's time zone.
        let jdbc_zone = jdbc_zone.filter(|(_, name)| !name.eq_ignore_ascii_case("LOCAL"));
        let is_forced = parameters.take_flag("forceConnectionTimeZoneToSession")? == Some(true);
        match jdbc_zone {
            Some((_, name)) if name.eq_ignore_ascii_case("SERVER") => {
                Ok(Self { session: session_zone, declared: None })
            }
            Some((parameter, name)) if is_forced => {
                let forced_zone = SessionZone::new(parameter, &name);
                if session_zone.is_some_and(|zone| zone.name != forced_zone.name) {
                    return Err(DatabaseUrlError::Conflict("timezone", parameter));
                }
                Ok(Self { session: Some(forced_zone), declared: None })
            }
            None if is_forced && session_zone.is_none() => Err(DatabaseUrlError::MissingForcedZone),
            jdbc_zone => {
                Ok(Self { session: session_zone, declared: jdbc_zone.map(|(_, name)| name) })
            }
        }
    }
}

impl SessionZone {
    /// Converts `name` to an offset if it is a fixed one, because a server without time zone tables
    /// rejects `GMT+8` and `UTC`.
    fn new(parameter: &'static str, name: &str) -> Self {
        Self {
            name: parse_offset_minutes(name).map_or_else(|| name.into(), format_offset),
            parameter,
        }
    }

    /// Returns the remedy for the server's unknown-time-zone error.
    pub fn explain_zone_error(&self) -> String {
        let format_parameter =
            |minutes| format!("{}={}", self.parameter, format_offset(minutes).replace('+', "%2B"));
        match get_current_offset_minutes(&self.name) {
            Some(minutes) if parse_offset_minutes(&self.name).is_none() => format!(
                "the zone is not in the server's time zone tables, so write {} in the URL or, if it \
                 has daylight saving time, load the tables with mysql_tzinfo_to_sql",
                format_parameter(minutes)
            ),
            _ => format!(
                "write the zone's UTC offset in the URL, as in {}",
                format_parameter(8 * 60)
            ),
        }
    }
}

pub fn get_current_offset_minutes(name: &str) -> Option<i64> {
    parse_offset_minutes(name).or_else(|| {
        // CTT is Java's alias for Asia/Shanghai, common in Chinese configurations.
        let zone = TimeZone::get(if name == "CTT" { "Asia/Shanghai" } else { name }).ok()?;
        Some(i64::from(zone.to_offset(Timestamp::now()).seconds()) / 60)
    })
}

/// Parses Java's offset formats: `UTC`, `Z`, `+08:00`, `GMT+8`, `UTC+0800`.
fn parse_offset_minutes(name: &str) -> Option<i64> {
    let name = name.to_uppercase();
    if matches!(name.as_str(), "UTC" | "GMT" | "Z") {
        return Some(0);
    }
    let offset = name.strip_prefix("GMT").or(name.strip_prefix("UTC")).unwrap_or(&name);
    let (sign, digits) = match offset.split_at_checked(1)? {
        ("+", digits) => (1, digits),
        ("-", digits) => (-1, digits),
        _ => return None,
    };
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() > 2 => digits.split_at_checked(digits.len() - 2)?,
        None => (digits, "0"),
    };
    let hours = hours.parse::<u8>().ok()?;
    let minutes = minutes.parse::<u8>().ok()?;
    (minutes < 60).then(|| sign * (i64::from(hours) * 60 + i64::from(minutes)))
}

fn format_offset(minutes: i64) -> String {
    let sign = if minutes < 0 { '-' } else { '+' };
    format!("{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60)
}
