//! The SQL text type, and the quoting of values and identifiers.

use std::borrow::Cow;
use std::fmt::{self, Write};

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::mysql::MySqlTypeInfo;
use sqlx::{Encode, MySql, Type};

pub const NOW: Sql = Sql(Cow::Borrowed("NOW()"));
pub const NULL: Sql = Sql(Cow::Borrowed("NULL"));

/// Trusted SQL text: a source literal, SQL from the profile, or a quoted value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sql(Cow<'static, str>);

impl Sql {
    /// The caller must ensure that `text` contains no unquoted data.
    pub fn from_trusted(text: impl Into<Cow<'static, str>>) -> Self {
        Self(text.into())
    }

    /// Quotes `name` as a table, column or index identifier.
    pub fn quote_identifier(name: &str) -> Self {
        Self::from_trusted(format!("`{}`", name.replace('`', "``")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Sql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A value that can be serialized as SQL text.
pub trait ToSql {
    fn write_sql(&self, output: &mut String);

    /// Writes the value for a comparison with a string column: an integer, or a list of them, is
    /// quoted.
    fn write_sql_as_string(&self, output: &mut String) {
        let sql = self.to_sql();
        let values: Vec<&str> = sql.as_str().split(", ").collect();
        if values.iter().all(|value| value.parse::<i128>().is_ok()) {
            values.write_sql(output);
        } else {
            sql.write_sql(output);
        }
    }

    fn to_sql(&self) -> Sql {
        let mut text = String::new();
        self.write_sql(&mut text);
        Sql::from_trusted(text)
    }
}

impl ToSql for Sql {
    fn write_sql(&self, output: &mut String) {
        output.push_str(&self.0);
    }
}

/// Escaping these three characters is sufficient, because every connection uses utf8mb4 and an
/// `sql_mode` without `NO_BACKSLASH_ESCAPES`.
impl ToSql for str {
    fn write_sql(&self, output: &mut String) {
        output.push('\'');
        for character in self.chars() {
            match character {
                '\'' => output.push_str("''"),
                '\\' => output.push_str(r"\\"),
                '\0' => output.push_str(r"\0"),
                other => output.push(other),
            }
        }
        output.push('\'');
    }
}

impl ToSql for String {
    fn write_sql(&self, output: &mut String) {
        self.as_str().write_sql(output);
    }
}

macro_rules! impl_to_sql_for_integers {
    ($($type:ty),*) => {$(
        impl ToSql for $type {
            fn write_sql(&self, output: &mut String) {
                write!(output, "{self}").expect("writing to a String cannot fail");
            }
        }
    )*};
}
impl_to_sql_for_integers!(i32, i64, u32, u64, usize);

impl ToSql for bool {
    fn write_sql(&self, output: &mut String) {
        output.push(if *self { '1' } else { '0' });
    }
}

impl<T: ToSql + ?Sized> ToSql for &T {
    fn write_sql(&self, output: &mut String) {
        T::write_sql(self, output);
    }

    fn write_sql_as_string(&self, output: &mut String) {
        T::write_sql_as_string(self, output);
    }
}

impl<T: ToSql> ToSql for Option<T> {
    fn write_sql(&self, output: &mut String) {
        match self {
            Some(value) => value.write_sql(output),
            None => NULL.write_sql(output),
        }
    }
}

/// Writes the elements comma-separated. An empty slice is written as `NULL`, so that `IN (...)`
/// stays valid and matches no row.
impl<T: ToSql> ToSql for [T] {
    fn write_sql(&self, output: &mut String) {
        self.first().write_sql(output);
        for value in self.iter().skip(1) {
            output.push_str(", ");
            value.write_sql(output);
        }
    }
}

impl<T: ToSql> ToSql for Vec<T> {
    fn write_sql(&self, output: &mut String) {
        self.as_slice().write_sql(output);
    }
}

/// A dynamically typed SQL value, for columns whose type is known only at run time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SqlValue<'a> {
    Null,
    Signed(i64),
    Unsigned(u64),
    /// Decimal digits, with an optional sign and decimal point.
    Decimal(Cow<'a, str>),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

impl SqlValue<'_> {
    pub fn as_borrowed(&self) -> SqlValue<'_> {
        match self {
            Self::Decimal(digits) => SqlValue::Decimal(Cow::Borrowed(digits)),
            Self::Text(text) => SqlValue::Text(Cow::Borrowed(text)),
            other => other.clone(),
        }
    }

    pub fn into_owned(self) -> SqlValue<'static> {
        match self {
            Self::Null => SqlValue::Null,
            Self::Signed(number) => SqlValue::Signed(number),
            Self::Unsigned(number) => SqlValue::Unsigned(number),
            Self::Decimal(digits) => SqlValue::Decimal(digits.into_owned().into()),
            Self::Text(text) => SqlValue::Text(text.into_owned().into()),
            Self::Bytes(bytes) => SqlValue::Bytes(bytes.into_owned().into()),
        }
    }
}

impl ToSql for SqlValue<'_> {
    fn write_sql(&self, output: &mut String) {
        let is_number = |text: &str| {
            let digits = text.strip_prefix('-').unwrap_or(text).replacen('.', "", 1);
            !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
        };
        match self {
            Self::Null => NULL.write_sql(output),
            Self::Signed(number) => number.write_sql(output),
            Self::Unsigned(number) => number.write_sql(output),
            Self::Decimal(digits) if is_number(digits) => output.push_str(digits),
            Self::Decimal(text) | Self::Text(text) => text.as_ref().write_sql(output),
            Self::Bytes(bytes) => output.extend(["X'", &hex::encode(bytes), "'"]),
        }
    }
}

impl Type<MySql> for SqlValue<'_> {
    fn type_info() -> MySqlTypeInfo {
        <str as Type<MySql>>::type_info()
    }
}

/// Encodes a prepared-statement parameter. A decimal is sent as text, which the server converts
/// exactly.
impl Encode<'_, MySql> for SqlValue<'_> {
    fn encode_by_ref(&self, buffer: &mut Vec<u8>) -> Result<IsNull, BoxDynError> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Signed(number) => Encode::<MySql>::encode(number, buffer),
            Self::Unsigned(number) => Encode::<MySql>::encode(number, buffer),
            Self::Decimal(text) | Self::Text(text) => Encode::<MySql>::encode(&**text, buffer),
            Self::Bytes(bytes) => Encode::<MySql>::encode(&**bytes, buffer),
        }
    }

    fn produces(&self) -> Option<MySqlTypeInfo> {
        match self {
            Self::Signed(_) => Some(<i64 as Type<MySql>>::type_info()),
            Self::Unsigned(_) => Some(<u64 as Type<MySql>>::type_info()),
            Self::Bytes(_) => Some(<[u8] as Type<MySql>>::type_info()),
            Self::Null | Self::Decimal(_) | Self::Text(_) => None,
        }
    }
}
