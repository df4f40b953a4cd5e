//! The value source of an item column, and the conversion of its values to the platform's column
//! type.

use crate::db::{Sql, SqlValue, ToSql};
use crate::domain::cycle::{Cycle, CycleSnapshot};
use crate::domain::item::Item;
use crate::domain::month::Month;
use crate::domain::script::{CYCLE_KEYS, Scalar};
use crate::schema::catalog::TableId::Items;
use crate::schema::catalog::ValueEncoding;
use crate::schema::{Column, ColumnType, MappedSchema};

/// A value in the rules' representation, before conversion to a column type.
#[derive(Clone, Copy)]
pub(super) enum RuleValue<'a> {
    Null,
    Number(i64),
    Text(&'a str),
    /// Text that is truncated to the column's capacity.
    Message(&'a str),
    /// The logical name of a code in a code set.
    Name(&'static str),
    Month(Month),
    /// Raw bytes that are copied from a ledger column.
    Raw(&'a [u8]),
}

impl<'a> RuleValue<'a> {
    pub fn from_option<T>(value: Option<T>, wrap: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Null, wrap)
    }

    pub fn from_scalar(scalar: &'a Scalar) -> Self {
        match scalar {
            Scalar::Null => Self::Null,
            Scalar::Integer(number) => Self::Number(*number),
            Scalar::Decimal(text) | Scalar::Text(text) => Self::Text(text),
            Scalar::Month(month) => Self::Month(*month),
        }
    }

    pub fn from_cycle(cycle: &'a Cycle) -> Self {
        match cycle {
            Cycle::UnknownCycle(code) => Self::Text(code),
            named => Self::Name(named.into()),
        }
    }
}

/// Converts rule values to the type of one column.
#[derive(Clone)]
pub(super) struct ValueConverter<'a> {
    platform: &'a MappedSchema,
    holds: ValueEncoding,
    /// `None` if the platform's table lacks the column, so that the value is only used in a `fill`
    /// expression.
    column: Option<&'a Column>,
    kind: Option<ColumnType>,
}

impl<'a> ValueConverter<'a> {
    /// `source` is the column that a value is copied from. Its type is used if `column` is `None`.
    pub fn new(
        platform: &'a MappedSchema,
        holds: ValueEncoding,
        column: Option<&'a Column>,
        source: Option<&Column>,
    ) -> Self {
        let months =
            platform[Items].get_column("bill_yearmonth").filter(|_| holds == ValueEncoding::Month);
        let kind = column.or(source).or(months).map(|column| column.column_type.clone());
        Self { platform, holds, column, kind }
    }

    pub fn convert<'v>(&'v self, value: RuleValue<'v>) -> SqlValue<'v> {
        let decode_bytes = |bytes: &'v [u8]| {
            self.kind.as_ref().unwrap_or(&ColumnType::Json).decode_value(Some(bytes))
        };
        match (value, &self.kind) {
            (RuleValue::Null, _) => self.column.map_or(SqlValue::Null, Column::get_null_substitute),
            (RuleValue::Number(number), Some(ColumnType::Integer { is_unsigned: true }))
                if number >= 0 =>
            {
                SqlValue::Unsigned(number.unsigned_abs())
            }
            (RuleValue::Number(number), Some(ColumnType::Text { .. })) => {
                SqlValue::Text(number.to_string().into())
            }
            (RuleValue::Number(number), _) => SqlValue::Signed(number),
            (RuleValue::Message(text), _) => {
                SqlValue::Text(self.column.map_or(text.into(), |column| column.truncate_text(text)))
            }
            (RuleValue::Text(text), _) => decode_bytes(text.as_bytes()),
            (RuleValue::Raw(bytes), _) => decode_bytes(bytes),
            (RuleValue::Month(month), kind) => {
                let text = self.platform[Items].get_month_format().format_month(month);
                match kind {
                    Some(kind) if kind.is_number() => {
                        kind.decode_value(Some(text.as_bytes())).into_owned()
                    }
                    _ => SqlValue::Text(text.into()),
                }
            }
            (RuleValue::Name(name), kind) => {
                let ValueEncoding::Code(set) = self.holds else {
                    return decode_bytes(name.as_bytes());
                };
                match self.platform.codes().encode_name(set, name) {
                    code if code.is_number && kind.is_none() => {
                        SqlValue::Decimal(code.text.as_str().into())
                    }
                    code => decode_bytes(code.text.as_bytes()),
                }
            }
        }
    }

    /// Returns the CAST type for a number inside an expression, or `None` if the type is not
    /// numeric.
    pub fn get_cast_type(&self) -> Option<String> {
        match self.kind.as_ref()? {
            ColumnType::Integer { is_unsigned } => {
                Some(if *is_unsigned { "UNSIGNED" } else { "SIGNED" }.into())
            }
            ColumnType::Decimal { scale } => Some(format!("DECIMAL(65, {})", scale.unwrap_or(10))),
            _ => None,
        }
    }
}

/// The source of a per-item value.
#[derive(Clone)]
pub(super) enum ValueSource<'a> {
    Copied(usize),
    Computed(fn(&Item) -> RuleValue<'_>),
    /// A hook's result. The boxed fragment is the fallback if the hook omitted the key.
    Scripted(ScriptKey, Box<SqlFragment<'a>>),
}

/// Identifies a value in the results of `compute_cycle` and `decide_item`.
#[derive(Clone, Copy)]
pub(super) enum ScriptKey {
    /// The index of the key in `CYCLE_KEYS`.
    Cycle(usize),
    /// The index of the column in the script's item fills.
    Fill(usize),
    IncludedInRevise,
}

impl ScriptKey {
    /// If both hooks return a fill, `decide_item` takes precedence.
    fn get_value(self, item: &Item) -> Option<RuleValue<'_>> {
        let decision = item.decision.as_deref();
        match self {
            Self::Cycle(index) => get_cycle_override(&item.cycle, index),
            Self::Fill(index) => (decision.and_then(|decision| decision.fills.get_fill(index)))
                .or_else(|| item.cycle.overrides.get_fill(index))
                .map(RuleValue::from_scalar),
            Self::IncludedInRevise => {
                decision?.included_in_revise.as_ref().map(RuleValue::from_scalar)
            }
        }
    }
}

/// Returns the value that `compute_cycle` returned for `CYCLE_KEYS[index]`.
pub(super) fn get_cycle_override(cycle: &CycleSnapshot, index: usize) -> Option<RuleValue<'_>> {
    Some(match cycle.overrides.get_column(index)? {
        Scalar::Text(text) if CYCLE_KEYS[index] == "cycle_description" => RuleValue::Message(text),
        scalar => RuleValue::from_scalar(scalar),
    })
}

#[derive(Clone)]
pub(super) enum SqlFragment<'a> {
    Sql(Sql),
    /// A value that is constant for all items of the round.
    Fixed(SqlValue<'static>),
    PerItem(ValueSource<'a>, ValueConverter<'a>),
}

impl SqlFragment<'_> {
    /// Returns the value for `item`, or `None` for an SQL fragment, which the server evaluates.
    pub fn get_value<'v>(&'v self, item: &'v Item) -> Option<SqlValue<'v>> {
        match self {
            Self::Sql(_) => None,
            Self::Fixed(value) => Some(value.as_borrowed()),
            Self::PerItem(ValueSource::Computed(decide), converter) => {
                Some(converter.convert(decide(item)))
            }
            Self::PerItem(ValueSource::Scripted(key, built_in), converter) => key
                .get_value(item)
                .map(|value| converter.convert(value))
                .or_else(|| built_in.get_value(item)),
            Self::PerItem(ValueSource::Copied(index), converter) => Some(converter.convert(
                RuleValue::from_option(item.row.copied_values.get(*index), RuleValue::Raw),
            )),
        }
    }

    pub fn write_sql(&self, item: &Item, out: &mut String) {
        match self {
            Self::Sql(sql) => sql.write_sql(out),
            Self::Fixed(value) => value.write_sql(out),
            Self::PerItem(..) => self.get_value(item).write_sql(out),
        }
    }
}

/// A column of the platform's item table, and the value that a round writes to it for a candidate.
pub struct ItemColumn<'a> {
    /// The logical name, or the physical name of a `fill` column.
    pub name: &'a str,
    pub column: &'a Column,
    /// Whether the server must evaluate [`Self::build_sql`] to get the value.
    pub is_expression: bool,
    /// A single value, or the interleaved SQL text and values of an expression.
    pub(super) fragments: Vec<SqlFragment<'a>>,
}

impl ItemColumn<'_> {
    /// Returns the value for `item`, or `None` if it is the server's current time. Requires that
    /// `is_expression` is false.
    pub fn get_value<'v>(&'v self, item: &'v Item) -> Option<SqlValue<'v>> {
        match &self.fragments[..] {
            [fragment] => fragment.get_value(item),
            fragments => fragments
                .iter()
                .find_map(|piece| piece.get_value(item))
                .filter(|value| *value != SqlValue::Null),
        }
    }

    /// Builds the SQL for the value of this column for `item`.
    pub fn build_sql(&self, item: &Item) -> Sql {
        let mut text = String::new();
        self.fragments.iter().for_each(|piece| piece.write_sql(item, &mut text));
        Sql::from_trusted(text)
    }
}
