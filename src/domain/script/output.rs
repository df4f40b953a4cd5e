//! Validates the map that a hook returns, and converts its values to the types of their columns.

use std::collections::BTreeMap;

use itertools::Itertools;
use rhai::{Dynamic, Map};
use rust_decimal::Decimal;

use super::compile::{Hook, Script, ScriptError};
use super::engine::convert_to_month;
use super::value::{Scalar, ScalarType, encode_json};
use crate::domain::month::{Month, MonthFormat};

/// Several batches of up to 8,192 items are in memory at once, each item with its results.
const MAX_ITEM_RESULT_BYTES: usize = 8 * 1024;

/// The columns of the table that a hook's result is written to.
#[derive(Clone, Debug, Default)]
pub struct OutputSchema {
    pub month_format: MonthFormat,
    /// The types, keyed by logical column name.
    pub column_types: BTreeMap<&'static str, ScalarType>,
    /// The types, keyed by the column name in the profile.
    pub fill_types: BTreeMap<String, ScalarType>,
}

/// The values that a hook returned, as their columns store them. `None` is an omitted key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Overrides {
    pub(super) columns: Box<[Option<Scalar>]>,
    pub(super) fills: Box<[Option<Scalar>]>,
}

impl Overrides {
    /// `index` is that of the key in [`CYCLE_KEYS`](super::CYCLE_KEYS).
    pub fn get_column(&self, index: usize) -> Option<&Scalar> {
        self.columns.get(index)?.as_ref()
    }

    /// `index` is that of the column in [`Script::item_fills`].
    pub fn get_fill(&self, index: usize) -> Option<&Scalar> {
        self.fills.get(index)?.as_ref()
    }

    pub fn has_columns(&self) -> bool {
        self.columns.iter().any(Option::is_some)
    }

    /// Approximate, for limiting caches.
    pub fn get_byte_size(&self) -> usize {
        let values = self.columns.iter().chain(&self.fills);
        values.map(|value| value.as_ref().unwrap_or(&Scalar::Null).get_byte_size()).sum()
    }
}

/// The result of one call.
pub(super) struct HookOutput<'a> {
    script: &'a Script,
    hook: Hook,
    schema: &'a OutputSchema,
    fill_names: &'a [String],
    values: Map,
}

impl Script {
    /// Calls `hook`, and rejects any returned key other than the hook's own and its script fills.
    pub(super) fn evaluate<'a>(
        &'a self,
        hook: Hook,
        input: Map,
        schema: &'a OutputSchema,
    ) -> Result<HookOutput<'a>, ScriptError> {
        let fill_names = match hook {
            Hook::ComputeTargetMonth => &[][..],
            Hook::ComputeCycle | Hook::DecideItem => &self.item_fills,
            Hook::DecidePublication => &self.session_fills,
        };
        let values = self.call_hook(hook, input)?;
        let keys = hook.get_result_keys();
        let allowed = || keys.iter().copied().chain(fill_names.iter().map(String::as_str));
        for key in values.keys() {
            let message = if !allowed().contains(key.as_str()) {
                format!(
                    "the hook returned the unknown key `{key}`; expected one of {}",
                    allowed().join(", ")
                )
            } else if !self.can_return(hook, key) {
                // The INSERT has a constant for every column that the script does not name.
                format!(
                    "the hook returned the key `{key}`, which must appear literally in the script"
                )
            } else {
                continue;
            };
            return Err(self.create_result_error(hook, key, message));
        }
        Ok(HookOutput { script: self, hook, schema, fill_names, values })
    }
}

impl HookOutput<'_> {
    pub fn create_error(&self, key: &str, message: String) -> ScriptError {
        self.script.create_result_error(self.hook, key, message)
    }

    /// The value of `key` after `convert`, which returns `None` unless it is of the `expected` type.
    pub fn get<T>(
        &self,
        key: &str,
        expected: &str,
        convert: impl FnOnce(&Dynamic) -> Option<T>,
    ) -> Result<Option<T>, ScriptError> {
        let Some(value) = self.values.get(key) else { return Ok(None) };
        convert(value).map(Some).ok_or_else(|| {
            // The value itself may be personal data.
            let actual = self.script.get_type_name(value);
            self.create_error(key, format!("`{key}` must be {expected}, but has the type {actual}"))
        })
    }

    /// As [`Self::get`], for a key that also takes `()`.
    pub fn get_nullable<T>(
        &self,
        key: &str,
        expected: &str,
        convert: impl FnOnce(&Dynamic) -> Option<T>,
    ) -> Result<Option<Option<T>>, ScriptError> {
        self.get(
            key,
            expected,
            |value| if value.is_unit() { Some(None) } else { convert(value).map(Some) },
        )
    }

    pub fn get_month(&self, key: &str) -> Result<Option<Option<Month>>, ScriptError> {
        self.get_nullable(key, "a month, or text that parse_month accepts", convert_to_month)
    }

    /// Converts the value of `key` for the column with that logical name.
    pub fn get_column(&self, key: &str) -> Result<Option<Scalar>, ScriptError> {
        self.get_scalar(key, self.schema.column_types.get(key).copied(), MonthFormat::Dashed)
    }

    pub fn get_fills(&self) -> Result<Box<[Option<Scalar>]>, ScriptError> {
        let get_fill = |name: &String| {
            let column_type = self.schema.fill_types.get(name).copied();
            self.get_scalar(name, column_type, self.schema.month_format)
        };
        self.fill_names.iter().map(get_fill).collect()
    }

    pub fn get_overrides(&self, column_keys: &[&str]) -> Result<Overrides, ScriptError> {
        let columns = column_keys.iter().map(|key| self.get_column(key)).try_collect()?;
        let overrides = Overrides { columns, fills: self.get_fills()? };
        let byte_count = overrides.get_byte_size();
        if byte_count > MAX_ITEM_RESULT_BYTES {
            let keys =
                column_keys.iter().copied().chain(self.fill_names.iter().map(String::as_str));
            let sizes = overrides.columns.iter().chain(&overrides.fills);
            let sizes = sizes.map(|value| value.as_ref().map(Scalar::get_byte_size));
            let (_, key) = sizes.zip(keys).max().unwrap_or_default();
            let message = format!(
                "the result has {byte_count} bytes, and the limit is {MAX_ITEM_RESULT_BYTES}; the \
                 largest value is `{key}`"
            );
            return Err(self.create_error(key, message));
        }
        Ok(overrides)
    }

    /// `column_type` is `None` if the platform lacks the column. `month_format` applies to a month
    /// that is written to a column of another type.
    pub fn get_scalar(
        &self,
        key: &str,
        column_type: Option<ScalarType>,
        month_format: MonthFormat,
    ) -> Result<Option<Scalar>, ScriptError> {
        let to_scalar = |value: &Dynamic| convert_to_scalar(value, month_format);
        let to_text = |value: &Dynamic| to_scalar(value)?.to_text();
        // The server would round a number without an error.
        let to_number = |value: &Dynamic, scale: Option<u32>| {
            let number = Decimal::from_str_exact(&to_text(value)?).ok()?.normalize();
            scale.is_none_or(|scale| number.scale() <= scale).then(|| number.to_string())
        };
        let storable = "a number, a boolean, text, a month, an array or a map";
        let scalar = match column_type {
            None => self.get_nullable(key, storable, to_scalar),
            Some(ScalarType::Text) => {
                self.get_nullable(key, storable, |value| Some(Scalar::Text(to_text(value)?.into())))
            }
            Some(ScalarType::Integer) => self.get_nullable(key, "an integer", |value| {
                Some(ScalarType::Integer.decode(Some(to_number(value, Some(0))?.as_bytes())))
            }),
            Some(ScalarType::Decimal { scale }) => {
                let expected = scale.map_or("a number".into(), |scale| {
                    format!("a number with at most {scale} decimal places")
                });
                self.get_nullable(key, &expected, |value| {
                    Some(Scalar::Decimal(to_number(value, scale)?.into()))
                })
            }
            Some(ScalarType::Month) => {
                let to_stored =
                    |month| Scalar::Text(self.schema.month_format.format_month(month).into());
                Ok(self.get_month(key)?.map(|month| month.map(to_stored)))
            }
        };
        Ok(scalar?.map(|scalar| scalar.unwrap_or(Scalar::Null)))
    }
}

fn convert_to_scalar(value: &Dynamic, month_format: MonthFormat) -> Option<Scalar> {
    Some(if let Ok(number) = value.as_int().or(value.as_bool().map(i64::from)) {
        Scalar::Integer(number)
    } else if value.is_decimal() {
        Scalar::Decimal(value.to_string().into())
    } else if value.is_string() || value.is_char() {
        Scalar::Text(value.to_string().into())
    } else if let Some(month) = value.read_lock::<Month>() {
        Scalar::Text(month_format.format_month(*month).into())
    } else {
        Scalar::Text(encode_json(value)?.into())
    })
}

/// Accepts a boolean, or the integer that it is stored as.
pub(super) fn convert_to_flag(value: &Dynamic) -> Option<bool> {
    match value.as_int() {
        Ok(number @ (0 | 1)) => Some(number == 1),
        _ => value.as_bool().ok(),
    }
}
