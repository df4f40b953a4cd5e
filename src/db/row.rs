//! One row of a result set. The text protocol encodes every value as text, so an integer is parsed
//! in the same way from a column of any width and signedness.

use std::borrow::Cow;

use anyhow::{Context, Result};
use chrono::NaiveDateTime;
use rust_decimal::Decimal;
use sqlx::mysql::MySqlRow;
use sqlx::{Column as _, Row as _, TypeInfo as _};

/// A cursor over the values of one row, in the order of the statement's select list.
pub struct Row<'a> {
    row: &'a MySqlRow,
    next_index: usize,
}

impl<'a> Row<'a> {
    pub(super) fn new(row: &'a MySqlRow) -> Self {
        Self { row, next_index: 0 }
    }

    pub fn read<T: FromCell>(&mut self) -> Result<T> {
        let column = self.row.column(self.next_index).name();
        Self::decode_cell(column, self.read_bytes().as_deref())
    }

    /// Parses `cell`, which is `None` for NULL. `column` is only used in the error.
    pub fn decode_cell<T: FromCell>(column: &str, cell: Option<&[u8]>) -> Result<T> {
        let text = cell.map(String::from_utf8_lossy);
        T::from_cell(text.as_deref()).with_context(|| {
            let value = text.map_or("NULL".into(), |text| format!("{text:?}"));
            format!("column {column} is {value}, expected {}", T::EXPECTED)
        })
    }

    /// Calls `decode` on a row whose first column is an id. An error names `entity` and that id.
    pub fn read_entity<T>(
        &mut self,
        entity: &str,
        decode: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        decode(self).with_context(|| {
            let id = Self::new(self.row).read_text().unwrap_or_default();
            format!("{entity} {id} is unreadable")
        })
    }

    /// Reads the next value as text, and NULL as the string `NULL`.
    pub fn read_text(&mut self) -> Result<String> {
        Ok(self.read::<Option<_>>()?.unwrap_or_else(|| "NULL".into()))
    }

    /// Calls `decode` on this row, which lets the compiler infer the parameter type of a closure.
    pub fn read_with<T>(&mut self, decode: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        decode(self)
    }

    /// Reads NULL as `T::default()`: 0 for a counter, version, cursor or flag, or the empty string.
    pub fn read_or_default<T: FromCell + Default>(&mut self) -> Result<T> {
        Ok(self.read::<Option<T>>()?.unwrap_or_default())
    }

    /// Reads the next value as raw bytes. A BIT value is converted to its decimal digits.
    pub fn read_bytes(&mut self) -> Option<Cow<'a, [u8]>> {
        let index = self.next_index;
        self.next_index += 1;
        let bytes: &[u8] = self.row.get_unchecked::<Option<_>, _>(index)?;
        if self.row.column(index).type_info().name() != "BIT" {
            return Some(bytes.into());
        }
        let number = bytes.iter().fold(0_u64, |number, byte| number << 8 | u64::from(*byte));
        Some(number.to_string().into_bytes().into())
    }

    /// Reads all remaining values as raw bytes.
    pub fn read_remaining(&mut self) -> Vec<Option<Cow<'a, [u8]>>> {
        (self.next_index..self.row.len()).map(|_| self.read_bytes()).collect()
    }

    /// Reads a timestamp. Returns `None` for NULL and for MySQL's zero date.
    pub fn read_time(&mut self) -> Result<Option<NaiveDateTime>> {
        let text = self.read::<Option<String>>()?;
        Ok(text.and_then(|text| NaiveDateTime::parse_from_str(&text, "%F %T%.f").ok()))
    }
}

/// A type that can be parsed from a column value. `text` is `None` for NULL.
pub trait FromCell: Sized {
    /// Describes the valid values in an error message.
    const EXPECTED: &str = "a signed 64-bit integer";

    fn from_cell(text: Option<&str>) -> Option<Self>;
}

impl<T: FromCell> FromCell for Option<T> {
    const EXPECTED: &str = T::EXPECTED;

    fn from_cell(text: Option<&str>) -> Option<Self> {
        text.map_or(Some(None), |_| T::from_cell(text).map(Some))
    }
}

impl FromCell for bool {
    fn from_cell(text: Option<&str>) -> Option<Self> {
        i64::from_cell(text).map(|number| number != 0)
    }
}

macro_rules! impl_from_cell {
    ($($type:ty $(: $expected:literal)?),*) => {$(
        impl FromCell for $type {
            $(const EXPECTED: &str = $expected;)?

            fn from_cell(text: Option<&str>) -> Option<Self> {
                text?.parse().ok()
            }
        }
    )*};
}
impl_from_cell! {
    i32: "a signed 32-bit integer", i64, u64: "an unsigned 64-bit integer",
    Decimal: "a decimal number", String: "a string"
}
