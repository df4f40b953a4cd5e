//! The values that cross the boundary between the database and a script.

use std::sync::Arc;

use itertools::Itertools;
use rhai::{Array, Dynamic, Map};
use rust_decimal::Decimal;
use serde::Serialize;

use super::usage::ColumnSet;
use crate::domain::month::Month;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Scalar {
    Null,
    Integer(i64),
    /// The number as text, because `1.5` and `1.50` print differently and so are different cache
    /// keys.
    Decimal(Box<str>),
    Text(Box<str>),
    Month(Month),
}

/// The type of a column, as far as a script distinguishes types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalarType {
    Integer,
    /// The scale is unknown for an expression.
    Decimal {
        scale: Option<u32>,
    },
    Text,
    Month,
}

impl ScalarType {
    /// Converts the server's text for a value. An integer beyond `i64` becomes a decimal.
    pub fn decode(self, stored: Option<&[u8]>) -> Scalar {
        let Some(bytes) = stored else { return Scalar::Null };
        let text = String::from_utf8_lossy(bytes);
        match self {
            Self::Integer if let Ok(number) = text.parse() => Scalar::Integer(number),
            Self::Integer | Self::Decimal { .. } => Scalar::Decimal(text.into()),
            Self::Text | Self::Month => Scalar::Text(text.into()),
        }
    }
}

impl Scalar {
    /// `None` for NULL.
    pub fn to_text(&self) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Integer(number) => Some(number.to_string()),
            Self::Decimal(text) | Self::Text(text) => Some(text.to_string()),
            Self::Month(month) => Some(month.to_string()),
        }
    }

    /// Approximate, for limiting caches.
    pub fn get_byte_size(&self) -> usize {
        match self {
            Self::Decimal(text) | Self::Text(text) => size_of::<Self>() + text.len(),
            _ => size_of::<Self>(),
        }
    }

    fn to_dynamic(&self) -> Dynamic {
        match self {
            Self::Null => Dynamic::UNIT,
            Self::Integer(number) => Dynamic::from_int(*number),
            Self::Decimal(digits) if let Ok(number) = Decimal::from_str_exact(digits) => {
                Dynamic::from_decimal(number)
            }
            Self::Decimal(text) | Self::Text(text) => Dynamic::from(text.to_string()),
            Self::Month(month) => Dynamic::from(*month),
        }
    }
}

impl From<Option<i64>> for Scalar {
    fn from(number: Option<i64>) -> Self {
        number.map_or(Self::Null, Self::Integer)
    }
}

/// One row, by column name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct ScriptRecord(Vec<(Arc<str>, Scalar)>);

#[derive(Debug, thiserror::Error)]
#[error("{column} is {value:?}, but must be an integer")]
pub struct NotAnInteger {
    column: String,
    value: String,
}

impl ScriptRecord {
    pub fn get(&self, column: &str) -> Option<&Scalar> {
        self.iter().find(|(name, _)| *name == column).map(|(_, value)| value)
    }

    /// `None` if the column is NULL or absent.
    pub fn get_text(&self, column: &str) -> Option<String> {
        self.get(column)?.to_text()
    }

    /// `None` if the column is NULL or absent.
    pub fn get_integer(&self, column: &str) -> Result<Option<i64>, NotAnInteger> {
        let parse = |value: String| {
            value.parse().map_err(|_| NotAnInteger { column: column.into(), value })
        };
        self.get_text(column).map(parse).transpose()
    }

    pub fn set(&mut self, column: &str, value: Scalar) {
        match self.0.iter_mut().find(|(name, _)| **name == *column) {
            Some((_, previous)) => *previous = value,
            None => self.0.push((column.into(), value)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Scalar)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }

    #[must_use]
    pub fn select_columns(&self, columns: &ColumnSet) -> Self {
        self.0.iter().filter(|(name, _)| columns.contains(name)).cloned().collect()
    }

    /// Approximate, for limiting caches.
    pub fn get_byte_size(&self) -> usize {
        self.0.iter().map(|(_, value)| size_of::<Arc<str>>() + value.get_byte_size()).sum()
    }

    pub(super) fn to_map(&self) -> Map {
        self.iter().map(|(name, value)| (name.into(), value.to_dynamic())).collect()
    }
}

impl<N: Into<Arc<str>>> FromIterator<(N, Scalar)> for ScriptRecord {
    fn from_iter<I: IntoIterator<Item = (N, Scalar)>>(columns: I) -> Self {
        Self(columns.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }
}

/// Compact JSON with sorted keys and exact decimals. `None` if `value` contains a type that JSON
/// cannot represent, such as a function pointer.
pub(super) fn encode_json(value: &Dynamic) -> Option<String> {
    let quote = |text: &str| serde_json::Value::from(text).to_string();
    if let Some(map) = value.read_lock::<Map>() {
        let entries = map
            .iter()
            .map(|(key, value)| encode_json(value).map(|json| format!("{}:{json}", quote(key))));
        Some(format!("{{{}}}", entries.collect::<Option<Vec<_>>>()?.join(",")))
    } else if let Some(array) = value.read_lock::<Array>() {
        let elements = array.iter().map(encode_json).collect::<Option<Vec<_>>>()?;
        Some(format!("[{}]", elements.iter().format(",")))
    } else if let Some(month) = value.read_lock::<Month>() {
        Some(quote(&month.to_string()))
    } else if value.is_unit() {
        Some("null".into())
    } else if value.is_bool() || value.is_int() || value.is_decimal() {
        Some(value.to_string())
    } else {
        (value.is_string() || value.is_char()).then(|| quote(&value.to_string()))
    }
}
