//! An enum that is read from a text column, which may contain any other value too.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

/// Preserves an unknown value, so that its row stays readable and an error can name the value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoredEnum<T> {
    Known(T),
    Unknown(String),
}

impl<T: Copy> StoredEnum<T> {
    pub fn to_known(&self) -> Option<T> {
        if let Self::Known(value) = self { Some(*value) } else { None }
    }
}

impl<T: FromStr, S: AsRef<str>> From<S> for StoredEnum<T> {
    fn from(text: S) -> Self {
        text.as_ref().parse().map_or_else(|_| Self::Unknown(text.as_ref().into()), Self::Known)
    }
}

impl<T: fmt::Display> fmt::Display for StoredEnum<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(value) => value.fmt(f),
            Self::Unknown(text) => text.fmt(f),
        }
    }
}

impl<T: fmt::Display> Serialize for StoredEnum<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
