//! Decodes the service's JSON. An error names the path of the property but never its value, which
//! may be an account number.

use std::fmt::{self, Display};

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

use super::partner::PartnerRecord;
use crate::domain::cycle::{CycleSubject, FactSelection, SubjectFacts};
use crate::domain::ids::PartnerId;
use crate::domain::month::Month;
use crate::domain::script::{ColumnSet, Scalar, ScriptRecord};
use crate::storage::accounts::Account;

/// Fastjson never writes a `$ref` to another `$ref`, so a longer chain is treated as a cycle.
const MAX_REFERENCE_CHAIN: usize = 8;
/// JSON numbers are parsed as doubles, which preserve this many decimal digits.
const MAX_EXACT_DIGITS: usize = 15;

/// A JSON value of the response, with its path. An omitted property is treated as null.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    root: &'a Value,
    value: &'a Value,
    parent: Option<(&'a Node<'a>, PathSegment<'a>)>,
}

#[derive(Clone, Copy)]
enum PathSegment<'a> {
    Property(&'a str),
    Index(usize),
}

/// Prints the path, such as `$.data[0].value`.
impl Display for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parent {
            None => f.write_str("$"),
            Some((parent, PathSegment::Property(name))) => {
                write!(f, "{parent}.{:.64}", name.escape_debug().to_string())
            }
            Some((parent, PathSegment::Index(index))) => write!(f, "{parent}[{index}]"),
        }
    }
}

/// Converts a path such as `$.data[0].value` to a JSON pointer.
fn convert_to_pointer(reference: &str) -> Option<String> {
    Some(reference.strip_prefix('$')?.replace(['.', '['], "/").replace(']', ""))
}

impl<'a> Node<'a> {
    pub fn new(root: &'a Value) -> Self {
        Self { root, value: root, parent: None }
    }

    pub fn create_error(&self, reason: impl Display) -> anyhow::Error {
        anyhow!("malformed response: {self} {reason}")
    }

    pub fn get_json(&self) -> &'a Value {
        self.value
    }

    pub fn is_null(&self) -> bool {
        self.value.is_null()
    }

    /// Fastjson writes an object that occurs twice as `{"$ref": path of the first occurrence}`.
    fn create_child<'b>(&'b self, segment: PathSegment<'b>, value: &'b Value) -> Result<Node<'b>> {
        let mut child = Node { root: self.root, value, parent: Some((self, segment)) };
        for _ in 0..MAX_REFERENCE_CHAIN {
            let Some(reference) = child.value.get("$ref") else { return Ok(child) };
            let pointer =
                reference.as_str().and_then(convert_to_pointer).filter(|path| !path.is_empty());
            let Some(target) = pointer.and_then(|pointer| self.root.pointer(&pointer)) else {
                break;
            };
            child.value = target;
        }
        Err(child.create_error("is a $ref that cannot be resolved"))
    }

    fn as_object(&self) -> Result<&'a Map<String, Value>> {
        self.value.as_object().ok_or_else(|| self.create_error("must be an object"))
    }

    pub fn get_property<'b>(&'b self, name: &'b str) -> Result<Node<'b>> {
        self.create_child(
            PathSegment::Property(name),
            self.as_object()?.get(name).unwrap_or(&Value::Null),
        )
    }

    /// Fails if the property `name` is omitted.
    pub fn require_property<'b>(&'b self, name: &'b str) -> Result<Node<'b>> {
        ensure!(
            self.as_object()?.contains_key(name),
            "incomplete response: missing field `{name}` in {self}"
        );
        self.get_property(name)
    }

    pub fn map_elements<T>(&self, mut decode: impl FnMut(Node<'_>) -> Result<T>) -> Result<Vec<T>> {
        let elements =
            self.value.as_array().ok_or_else(|| self.create_error("must be an array"))?;
        let elements = elements.iter().enumerate();
        elements
            .map(|(index, value)| decode(self.create_child(PathSegment::Index(index), value)?))
            .collect()
    }

    pub fn read_bool(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.create_error("must be true or false"))
    }

    pub fn read_integer(&self) -> Result<i64> {
        let number = self.value.as_i64().or_else(|| self.value.as_str()?.trim().parse().ok());
        number.ok_or_else(|| self.create_error("must be a 64-bit integer, or its string"))
    }

    /// Rejects the number -1, which some Spring templates write for null.
    pub fn read_optional_integer(&self) -> Result<Option<i64>> {
        if *self.value == -1 {
            bail!(self.create_error(
                r#"is -1: send null for no value, or the string "-1" for that number"#
            ));
        }
        (!self.is_null()).then(|| self.read_integer()).transpose()
    }

    pub fn read_optional_text(&self) -> Result<Option<String>> {
        match self.value {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.clone())),
            _ => Err(self.create_error("must be a string or null")),
        }
    }

    /// Reads a month. Both null and the empty string are `None`.
    fn read_optional_month(&self) -> Result<Option<Month>> {
        let text = match self.value {
            Value::Null => return Ok(None),
            Value::String(text) if text.is_empty() => return Ok(None),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let month = Month::parse_any_format(&text).map(Some);
        month.ok_or_else(|| self.create_error("must be a month as yyyy-MM, yyyyMM or yyyy-MM-01"))
    }

    /// Preserves the JSON type, so that a script compares the value as the service's own code does.
    fn read_scalar(&self) -> Result<Scalar> {
        Ok(match self.value {
            Value::Null => Scalar::Null,
            Value::Bool(flag) => Scalar::Integer((*flag).into()),
            Value::String(text) => Scalar::Text(text.as_str().into()),
            Value::Number(number) if let Some(integer) = number.as_i64() => {
                Scalar::Integer(integer)
            }
            Value::Number(number) => {
                let digits = number.as_f64().unwrap_or(f64::NAN).to_string();
                let significant = digits.trim_start_matches(['-', '0', '.']).replace('.', "");
                if significant.len() > MAX_EXACT_DIGITS {
                    bail!(
                        self.create_error("has too many digits to be exact: send it as a string")
                    );
                }
                Scalar::Decimal(digits.into())
            }
            nested => Scalar::Text(nested.to_string().into()),
        })
    }

    fn read_code(&self) -> Result<Scalar> {
        match self.value {
            Value::Null | Value::String(_) | Value::Number(_) => self.read_scalar(),
            _ => Err(self.create_error("must be a string, a number or null")),
        }
    }

    fn read_integer_property(&self, name: &str) -> Result<Scalar> {
        Ok(self.get_property(name)?.read_optional_integer()?.into())
    }

    /// Adds the selected properties that `row` lacks, under their names in snake case.
    fn add_extra_columns(&self, row: &mut ScriptRecord, columns: &ColumnSet) -> Result<()> {
        for name in self.as_object()?.keys().filter(|name| *name != "compositeRules") {
            let column = convert_to_snake_case(name);
            if columns.contains(&column) && row.get(&column).is_none() {
                row.set(&column, self.get_property(name)?.read_scalar()?);
            }
        }
        Ok(())
    }
}

fn convert_to_snake_case(name: &str) -> String {
    let mut column = String::new();
    let mut follows_lowercase = false;
    for character in name.chars() {
        if follows_lowercase && character.is_ascii_uppercase() {
            column.push('_');
        }
        follows_lowercase = character.is_ascii_lowercase() || character.is_ascii_digit();
        column.push(character.to_ascii_lowercase());
    }
    column
}

pub(super) fn decode_partner(
    value: Node<'_>,
    partner: PartnerId,
    extra_columns: &ColumnSet,
) -> Result<PartnerRecord> {
    let effective_month = value.get_property("cycleEffectiveMonth")?;
    let cycle_effective_month = effective_month.read_optional_month()?.map(String::from);
    let mut row = ScriptRecord::from_iter([
        ("partner_org_id", Scalar::Integer(partner.0)),
        ("bill_month_rule", value.get_property("billMonthRule")?.read_code()?),
        ("config_version", value.read_integer_property("configVersion")?),
        ("payment_cycle", value.get_property("paymentCycle")?.read_code()?),
        ("cycle_config_id", value.read_integer_property("cycleConfigId")?),
        ("cycle_effective_month", effective_month.read_scalar()?),
        ("cycle_config_version", value.read_integer_property("cycleConfigVersion")?),
    ]);
    value.add_extra_columns(&mut row, extra_columns)?;

    let mut position = 0;
    let decode_rule = |rule: Node<'_>| {
        position += 1;
        let priority = rule.get_property("priority")?.read_integer().unwrap_or(position);
        let mut row = ScriptRecord::from_iter([
            ("partner_org_id", Scalar::Integer(partner.0)),
            ("priority", Scalar::Integer(priority)),
            ("filing_mode", rule.read_integer_property("filingMode")?),
            ("rent_pay_method", rule.read_integer_property("rentPayMethod")?),
            ("pay_method_change_type", rule.read_integer_property("payMethodChangeType")?),
            ("payment_cycle", rule.require_property("paymentCycle")?.read_code()?),
        ]);
        rule.add_extra_columns(&mut row, extra_columns)?;
        Ok(row)
    };
    let rules = value.get_property("compositeRules")?;
    let composite_rules =
        if rules.is_null() { Vec::new() } else { rules.map_elements(decode_rule)? };
    Ok(PartnerRecord { row, cycle_effective_month, composite_rules })
}

pub(super) fn decode_facts(
    value: Node<'_>,
    subject: CycleSubject,
    selection: &FactSelection,
) -> Result<SubjectFacts> {
    let station = ScriptRecord::from_iter([
        ("station_id", subject.station_id.map(|id| id.0).into()),
        ("filing_mode", value.read_integer_property("filingMode")?),
        ("rent_pay_method", value.read_integer_property("rentPayMethod")?),
    ]);
    let small_account = ScriptRecord::from_iter([
        ("small_account_id", subject.small_account_id.map(|id| id.0).into()),
        ("pay_method_change_type", value.read_integer_property("payMethodChangeType")?),
    ]);
    let latest_bill_month = value.get_property("latestBillMonth")?.read_optional_month()?;
    Ok(SubjectFacts {
        station: complete_row(station, value.get_property("station")?, selection.station.as_ref())?,
        small_account: complete_row(
            small_account,
            value.get_property("smallAccount")?,
            selection.small_account.as_ref(),
        )?,
        latest_bill_month: latest_bill_month.filter(|_| selection.has_latest_bill),
    })
}

/// Adds the `columns` of `extra` to `row`, which contains its key followed by its cycle factors.
/// Returns `None` if all factors and `extra` are null.
fn complete_row(
    mut row: ScriptRecord,
    extra: Node<'_>,
    columns: Option<&ColumnSet>,
) -> Result<Option<ScriptRecord>> {
    let Some(columns) = columns else { return Ok(None) };
    if !extra.is_null() {
        extra.add_extra_columns(&mut row, columns)?;
    } else if row.iter().skip(1).all(|(_, factor)| *factor == Scalar::Null) {
        return Ok(None);
    }
    Ok(Some(row.select_columns(columns)))
}

pub(super) fn decode_account(value: Node<'_>) -> Result<Account> {
    Ok(Account {
        account_name: value.get_property("accountName")?.read_optional_text()?,
        bank_name: value.get_property("bankName")?.read_optional_text()?,
        account_no: value.get_property("accountNo")?.read_optional_text()?,
        ..Account::default()
    })
}
