//! Whether a column's type accepts a value, as a server in strict mode decides it.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use rust_decimal::{Decimal, RoundingStrategy};

use super::column::{Column, ColumnType};
use crate::db::SqlValue;

/// The reason why a column rejects a value. No variant contains the value, which may be personal
/// data.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueMismatch {
    #[error("the value is NULL")]
    Null,
    #[error("the value is not a number")]
    NotANumber,
    #[error("the value is out of range")]
    OutOfRange,
    #[error("the value has {0} characters")]
    TooManyCharacters(usize),
    #[error("the value has {0} bytes")]
    TooManyBytes(usize),
    #[error("the value has a character that the character set {0} does not support")]
    UnsupportedCharacter(String),
    #[error("the value is not one of the listed members")]
    UnknownMember,
    #[error("the value is not valid JSON")]
    InvalidJson,
}

/// A column's type, parsed once for many values.
pub struct ValueConstraint<'a> {
    accepts_null: bool,
    rule: TypeRule<'a>,
}

enum TypeRule<'a> {
    Integer(RangeInclusive<i128>),
    Decimal {
        integer_digits: u32,
        scale: u32,
        is_unsigned: bool,
    },
    Text {
        max_characters: u64,
        max_bytes: u64,
        character_set: &'a str,
    },
    /// The members are in lower case, like [`Column::declared_type`].
    Enum(Vec<String>),
    Set(Vec<String>),
    Binary {
        max_bytes: usize,
    },
    Json,
    /// Dates, times and floating-point numbers.
    Unchecked,
}

impl<'a> ValueConstraint<'a> {
    pub fn new(column: &'a Column) -> Self {
        // Depending on `explicit_defaults_for_timestamp`, a TIMESTAMP stores the time for a NULL.
        let accepts_null = column.is_nullable || column.declared_type.starts_with("timestamp");
        Self { accepts_null, rule: parse_type(column) }
    }

    /// Returns the column's character set, if [`Self::check_value`] needs its character widths.
    pub fn get_restricted_character_set(&self) -> Option<&'a str> {
        match self.rule {
            TypeRule::Text { character_set, .. } if character_set != "utf8mb4" => {
                Some(character_set)
            }
            _ => None,
        }
    }

    /// Validates `value`. `get_width` returns the byte length of a non-ASCII character in the
    /// restricted character set, or `None` if the character is unsupported.
    pub fn check_value(
        &self,
        value: &SqlValue<'_>,
        get_width: impl Fn(char) -> Option<usize>,
    ) -> Result<(), ValueMismatch> {
        let text: Cow<'_, str> = match (value, &self.rule) {
            (SqlValue::Null, _) => return self.accepts_null.ok_or(ValueMismatch::Null),
            (SqlValue::Signed(number), TypeRule::Integer(range)) => {
                return range.contains(&(*number).into()).ok_or(ValueMismatch::OutOfRange);
            }
            (SqlValue::Bytes(bytes), TypeRule::Binary { max_bytes }) => {
                return (bytes.len() <= *max_bytes).ok_or(ValueMismatch::TooManyBytes(bytes.len()));
            }
            (SqlValue::Bytes(bytes), rule) => match (str::from_utf8(bytes), rule) {
                (Ok(text), _) => text.into(),
                (_, TypeRule::Text { character_set, .. }) if character_set.starts_with("utf8") => {
                    return Err(ValueMismatch::UnsupportedCharacter((*character_set).into()));
                }
                _ => return Ok(()),
            },
            (SqlValue::Signed(number), _) => number.to_string().into(),
            (SqlValue::Unsigned(number), _) => number.to_string().into(),
            (SqlValue::Decimal(text) | SqlValue::Text(text), _) => text.as_ref().into(),
        };
        self.check_text(&text, get_width)
    }

    fn check_text(
        &self,
        text: &str,
        get_width: impl Fn(char) -> Option<usize>,
    ) -> Result<(), ValueMismatch> {
        // The server silently truncates trailing spaces that exceed the capacity.
        let trimmed = text.trim_end_matches(' ');
        match &self.rule {
            TypeRule::Integer(range) => {
                let number = round_number(text, 0)?;
                let is_valid = number.is_some_and(|number| range.contains(&number.as_i128()));
                is_valid.ok_or(ValueMismatch::OutOfRange)
            }
            TypeRule::Decimal { integer_digits, scale, is_unsigned } => {
                let is_valid = match round_number(text, *scale)? {
                    Some(number) if *is_unsigned && number < Decimal::ZERO => false,
                    Some(number) => {
                        number.as_i128().unsigned_abs().checked_ilog10() < Some(*integer_digits)
                    }
                    None => *integer_digits > Decimal::MAX_SCALE,
                };
                is_valid.ok_or(ValueMismatch::OutOfRange)
            }
            TypeRule::Text { max_characters, max_bytes, character_set } => {
                let byte_count = if self.get_restricted_character_set().is_some() {
                    let widths = trimmed.chars().map(|character| {
                        if character.is_ascii() { Some(1) } else { get_width(character) }
                    });
                    let unsupported =
                        || ValueMismatch::UnsupportedCharacter((*character_set).into());
                    widths.sum::<Option<usize>>().ok_or_else(unsupported)?
                } else {
                    trimmed.len()
                };
                let character_count = trimmed.chars().count();
                (character_count as u64 <= *max_characters)
                    .ok_or(ValueMismatch::TooManyCharacters(character_count))?;
                (byte_count as u64 <= *max_bytes).ok_or(ValueMismatch::TooManyBytes(byte_count))
            }
            TypeRule::Enum(members) => {
                let is_index =
                    trimmed.parse().is_ok_and(|index| (1..=members.len()).contains(&index));
                (is_index || members.contains(&trimmed.to_lowercase()))
                    .ok_or(ValueMismatch::UnknownMember)
            }
            TypeRule::Set(members) => {
                let mut parts = trimmed.split_terminator(',');
                let is_valid = trimmed.parse::<u64>().is_ok()
                    || parts.all(|part| members.contains(&part.to_lowercase()));
                is_valid.ok_or(ValueMismatch::UnknownMember)
            }
            TypeRule::Binary { max_bytes } => {
                (text.len() <= *max_bytes).ok_or(ValueMismatch::TooManyBytes(text.len()))
            }
            TypeRule::Json => {
                let parsed = serde_json::from_str::<serde::de::IgnoredAny>(text);
                parsed.is_ok().ok_or(ValueMismatch::InvalidJson)
            }
            TypeRule::Unchecked => Ok(()),
        }
    }
}

/// Parses `text` and rounds it to `scale` digits. Returns `None` if the number overflows a
/// [`Decimal`].
fn round_number(text: &str, scale: u32) -> Result<Option<Decimal>, ValueMismatch> {
    let text = text.trim();
    match text.parse().or_else(|_| Decimal::from_scientific(text)) {
        Ok(number) => {
            Ok(Some(number.round_dp_with_strategy(scale, RoundingStrategy::MidpointAwayFromZero)))
        }
        Err(_) if text.parse::<f64>().is_ok_and(f64::is_finite) => Ok(None),
        Err(_) => Err(ValueMismatch::NotANumber),
    }
}

fn parse_type(column: &Column) -> TypeRule<'_> {
    if let Some(range) = column.get_integer_range() {
        return TypeRule::Integer(range);
    }
    let (name, rest) = column.declared_type.split_once('(').unwrap_or((&column.declared_type, ""));
    let arguments = rest.rsplit_once(')').map_or("", |(arguments, _)| arguments);
    let numbers: Vec<u32> = arguments.split(',').map_while(|part| part.parse().ok()).collect();
    let parse_members = || {
        let list = arguments.strip_prefix('\'').and_then(|list| list.strip_suffix('\''));
        let members = list.unwrap_or_default().split("','");
        members.map(|member| member.replace("''", "'").replace(r"\\", r"\")).collect()
    };
    match (name, &numbers[..], &column.column_type) {
        ("bit", [bit_count], _) => TypeRule::Integer(0..=(1 << bit_count) - 1),
        ("decimal", [precision, scale], _) => TypeRule::Decimal {
            integer_digits: precision - scale,
            scale: *scale,
            is_unsigned: rest.contains("unsigned"),
        },
        ("enum", ..) => TypeRule::Enum(parse_members()),
        ("set", ..) => TypeRule::Set(parse_members()),
        ("binary" | "varbinary", [length], _) => TypeRule::Binary { max_bytes: *length as usize },
        ("tinyblob", ..) => TypeRule::Binary { max_bytes: (1 << 8) - 1 },
        ("blob", ..) => TypeRule::Binary { max_bytes: (1 << 16) - 1 },
        ("mediumblob", ..) => TypeRule::Binary { max_bytes: (1 << 24) - 1 },
        ("json", ..) => TypeRule::Json,
        (.., ColumnType::Text { capacity: Some(capacity) }) => TypeRule::Text {
            max_characters: capacity.max_characters,
            max_bytes: capacity.max_bytes,
            character_set: &capacity.character_set,
        },
        _ => TypeRule::Unchecked,
    }
}
