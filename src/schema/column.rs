//! The definition of a physical column, and the conversion of values to its type.

use std::borrow::Cow;

use crate::db::{NULL, Sql, SqlValue};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    /// The physical name.
    pub name: String,
    /// The SQL that reads the column: its qualified name, or the profile's expression.
    pub sql: Sql,
    pub column_type: ColumnType,
    /// The declared SQL type in lower case, such as `varchar(32)`.
    pub declared_type: String,
    pub is_nullable: bool,
    pub default: ColumnDefault,
    /// Whether it is a generated column, which no statement may write.
    pub is_generated: bool,
    pub comment: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// Any integer type, including BIT.
    Integer {
        is_unsigned: bool,
    },
    /// `scale` is `None` for an expression and for a floating-point type.
    Decimal {
        scale: Option<u32>,
    },
    /// The capacity is `None` for an expression.
    Text {
        capacity: Option<TextCapacity>,
    },
    Json,
    /// A temporal type. `precision` is the number of fractional-second digits.
    Time {
        precision: u32,
    },
    Binary,
}

/// The length limits and the character set of a text column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextCapacity {
    pub max_characters: u64,
    /// The limit in bytes. Only in the TEXT types can it be reached before the limit in characters.
    pub max_bytes: u64,
    pub character_set: String,
}

/// The value that the server stores if an INSERT omits the column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnDefault {
    /// The column has no default, so the INSERT fails.
    Missing,
    Null,
    Constant(String),
    CurrentTimestamp,
    AutoIncrement,
    /// An expression default, or a generated column.
    Computed,
}

impl TextCapacity {
    /// Returns the inclusive ranges of characters that the character set is known to support.
    fn get_character_ranges(&self) -> &'static [(char, char)] {
        match self.character_set.as_str() {
            "utf8mb4" | "utf16" | "utf32" | "gb18030" => &[('\0', char::MAX)],
            "utf8" | "utf8mb3" | "ucs2" => &[('\0', '\u{ffff}')],
            "gbk" => &[('\0', '\u{7f}'), ('\u{4e00}', '\u{9fa5}')],
            _ => &[('\0', '\u{7f}')],
        }
    }
}

impl ColumnType {
    /// Parses `declared_type`, a lower-case type name from `information_schema` or the driver.
    pub fn from_declaration(declared_type: &str, capacity: Option<TextCapacity>) -> Self {
        let (base, rest) = declared_type.split_once(['(', ' ']).unwrap_or((declared_type, ""));
        let numbers: Vec<u32> =
            rest.split([',', ')']).map_while(|part| part.parse().ok()).collect();
        match base {
            "bit" => Self::Integer { is_unsigned: true },
            "boolean" | "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => {
                Self::Integer { is_unsigned: declared_type.contains("unsigned") }
            }
            "decimal" | "float" | "double" => Self::Decimal { scale: numbers.get(1).copied() },
            "json" => Self::Json,
            "date" | "datetime" | "timestamp" | "time" => {
                Self::Time { precision: numbers.first().copied().unwrap_or(0) }
            }
            _ if base.ends_with("blob") || base.ends_with("binary") => Self::Binary,
            _ => Self::Text { capacity },
        }
    }

    /// Decodes `stored`, a value in the text protocol. Text that is invalid for this type is
    /// returned as text, so that the server rejects it.
    pub fn decode_value<'a>(&self, stored: Option<&'a [u8]>) -> SqlValue<'a> {
        let Some(bytes) = stored else { return SqlValue::Null };
        let text = match str::from_utf8(bytes) {
            Ok(text) if *self != Self::Binary => text,
            _ => return SqlValue::Bytes(bytes.into()),
        };
        let number = match self {
            Self::Integer { is_unsigned: true } => text.parse().map(SqlValue::Unsigned).ok(),
            Self::Integer { is_unsigned: false } => text.parse().map(SqlValue::Signed).ok(),
            Self::Decimal { .. } => Some(SqlValue::Decimal(text.into())),
            _ => None,
        };
        number.unwrap_or(SqlValue::Text(text.into()))
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Decimal { .. })
    }
}

impl Column {
    /// Creates the column for an expression or a `select`, for which the server reports only
    /// `type_name`.
    pub fn from_expression(name: &str, sql: Sql, type_name: &str) -> Self {
        let declared = type_name.to_lowercase();
        let kind = ColumnType::from_declaration(&declared, None);
        Self {
            name: name.into(),
            sql,
            column_type: kind,
            declared_type: declared,
            is_nullable: true,
            default: ColumnDefault::Null,
            is_generated: false,
            comment: String::new(),
        }
    }

    pub fn parse_value<'a>(&self, text: &'a str) -> SqlValue<'a> {
        self.column_type.decode_value(Some(text.as_bytes()))
    }

    /// Whether a number must be quoted for this column. MySQL compares text with a number as
    /// doubles, and interprets a number as an ENUM index.
    pub fn is_string(&self) -> bool {
        matches!(self.column_type, ColumnType::Text { .. } | ColumnType::Binary)
    }

    pub fn is_enum(&self) -> bool {
        self.declared_type.starts_with("enum") || self.declared_type.starts_with("set")
    }

    pub fn is_floating_point(&self) -> bool {
        self.declared_type.starts_with("float") || self.declared_type.starts_with("double")
    }

    /// Builds an expression with which `INSERT ... SELECT` copies the column's value, and not the
    /// bytes of a BIT or the index of an ENUM.
    pub fn build_copy_sql(&self) -> Sql {
        if self.declared_type.starts_with("bit") {
            Sql::from_trusted(format!("({} + 0)", self.sql))
        } else if self.is_enum() {
            Sql::from_trusted(format!("CONCAT({})", self.sql))
        } else {
            self.sql.clone()
        }
    }

    /// Converts `value` so that an ENUM column interprets it as a label, and not as an index.
    pub fn convert_for_write(&self, value: Sql) -> Sql {
        if self.is_enum() && value != NULL {
            Sql::from_trusted(format!("CONCAT({value})"))
        } else {
            value
        }
    }

    /// Returns the maximum length in characters, if this is a text column of known capacity.
    pub fn get_max_characters(&self) -> Option<u64> {
        match &self.column_type {
            ColumnType::Text { capacity: Some(capacity) } => Some(capacity.max_characters),
            _ => None,
        }
    }

    /// Returns the value to write instead of NULL: the constant default of a NOT NULL column, and
    /// otherwise NULL.
    pub fn get_null_substitute(&self) -> SqlValue<'_> {
        match &self.default {
            ColumnDefault::Constant(text) if !self.is_nullable => self.parse_value(text),
            _ => SqlValue::Null,
        }
    }

    /// Builds the SQL equivalent of [`Self::truncate_text`], for a `text` expression that the server
    /// evaluates.
    pub fn build_truncation_sql(&self, text: Sql) -> Sql {
        let ColumnType::Text { capacity: Some(capacity) } = &self.column_type else { return text };
        let character_set = &capacity.character_set;
        let ranges = capacity.get_character_ranges().iter().map(|(first, last)| {
            format!(r"\\x{{{:x}}}-\\x{{{:x}}}", u32::from(*first), u32::from(*last))
        });
        let ranges: String = ranges.collect();
        // MySQL converts an unsupported character to `?`, where MariaDB raises an error.
        let text = format!(
            "CONVERT(/*M! IF(CHARSET({text}) <> '{character_set}',
               REGEXP_REPLACE(CONVERT({text} USING utf8mb4), '[^{ranges}]', '?'), */ {text} /*M! ) */
             USING {character_set})"
        );
        // TEXT types limit bytes, so the limit in characters assumes the widest character.
        let max_characters = if self.declared_type.ends_with("text") {
            capacity.max_bytes / 4
        } else {
            capacity.max_characters
        };
        Sql::from_trusted(format!("LEFT({text}, {max_characters})"))
    }

    /// Truncates `message` to the column's capacity, and replaces each unsupported character with
    /// `?`.
    pub fn truncate_text<'a>(&self, message: &'a str) -> Cow<'a, str> {
        let ColumnType::Text { capacity: Some(capacity) } = &self.column_type else {
            return message.into();
        };
        let ranges = capacity.get_character_ranges();
        // These character sets can need more bytes than UTF-8, up to 4 for one character.
        let is_wide = matches!(&*capacity.character_set, "utf16" | "gb18030");
        let max_characters = if is_wide { capacity.max_bytes / 4 } else { capacity.max_characters };
        let mut truncated = String::new();
        for character in message.chars().take(max_characters as usize) {
            let is_supported =
                ranges.iter().any(|(first, last)| (*first..=*last).contains(&character));
            let character = if is_supported { character } else { '?' };
            if (truncated.len() + character.len_utf8()) as u64 > capacity.max_bytes {
                break;
            }
            truncated.push(character);
        }
        truncated.into()
    }
}
