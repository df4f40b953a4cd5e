//! Whether a value that we would write is the one that a column holds. The server pads numbers,
//! rounds times and reformats JSON, so the same value can come back as other text.

use chrono::{NaiveDate, NaiveDateTime, TimeDelta};
use serde_json::Value as Json;

use crate::db::SqlValue;
use crate::schema::ColumnType;

/// The quick test, which settles nearly every value without allocating.
pub fn is_identical(ours: &SqlValue<'_>, stored: Option<&[u8]>) -> bool {
    let Some(stored) = stored else { return *ours == SqlValue::Null };
    let text = || str::from_utf8(stored).unwrap_or_default();
    match ours {
        SqlValue::Null => false,
        SqlValue::Signed(number) => text().parse() == Ok(*number),
        SqlValue::Unsigned(number) => text().parse() == Ok(*number),
        SqlValue::Decimal(ours) | SqlValue::Text(ours) => ours.as_bytes() == stored,
        SqlValue::Bytes(ours) => **ours == *stored,
    }
}

pub fn is_equivalent(kind: &ColumnType, ours: &str, stored: &str) -> bool {
    match kind {
        _ if ours == stored => true,
        ColumnType::Integer { .. } | ColumnType::Decimal { .. } => {
            without_padding(ours) == without_padding(stored)
        }
        ColumnType::Time { precision } => time(ours)
            .zip(time(stored))
            .is_some_and(|(ours, stored)| (ours - stored).abs() < get_time_resolution(*precision)),
        ColumnType::Json => is_same_json(ours, stored),
        ColumnType::Text { .. } => ours.starts_with(['{', '[']) && is_same_json(ours, stored),
        ColumnType::Binary => false,
    }
}

/// `precision` is the number of digits after the second.
pub fn get_time_resolution(precision: u32) -> TimeDelta {
    TimeDelta::microseconds(10_i64.pow(6 - precision.min(6)))
}

fn without_padding(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

pub fn time(text: &str) -> Option<NaiveDateTime> {
    let midnight = || text.parse::<NaiveDate>().ok().map(NaiveDateTime::from);
    NaiveDateTime::parse_from_str(text, "%F %T%.f").ok().or_else(midnight)
}

fn is_same_json(ours: &str, stored: &str) -> bool {
    let parse = |text| serde_json::from_str::<Json>(text).ok();
    parse(ours).is_some_and(|ours| Some(ours) == parse(stored))
}

/// A value for people to read.
pub fn text_of(value: &SqlValue<'_>) -> Option<String> {
    Some(match value {
        SqlValue::Null => return None,
        SqlValue::Signed(number) => number.to_string(),
        SqlValue::Unsigned(number) => number.to_string(),
        SqlValue::Decimal(text) | SqlValue::Text(text) => text.to_string(),
        SqlValue::Bytes(bytes) => hex::encode(bytes),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_reformatting_is_forgiven() {
        let (amount, seconds) =
            (ColumnType::Decimal { scale: Some(4) }, ColumnType::Time { precision: 0 });
        assert!(
            is_equivalent(&amount, "100.50", "100.5000")
                && is_equivalent(&amount, "100", "100.0000")
        );
        assert!(
            !is_equivalent(&amount, "100.50", "100.5001") && !is_equivalent(&amount, "10", "100")
        );
        assert!(is_equivalent(&seconds, "2026-07-01 08:00:00.600", "2026-07-01 08:00:01"));
        assert!(!is_equivalent(&seconds, "2026-07-01 08:00:00", "2026-07-01 08:00:01"));
        assert!(is_equivalent(&ColumnType::Json, r#"{"b":1,"a":null}"#, r#"{"a": null, "b": 1}"#));
        assert!(!is_equivalent(&ColumnType::Json, r#"{"a":1}"#, r#"{"a": "1"}"#));
        assert!(!is_equivalent(&ColumnType::Text { capacity: None }, "payable", "PAYABLE"));
    }
}
