//! The sandbox: Rhai's standard library without side effects, resource limits, and the month type.

use std::cmp::Ordering;

use rhai::packages::{Package, StandardPackage};
use rhai::{Dynamic, Engine, EvalAltResult, Map};

use super::value::encode_json;
use crate::domain::month::Month;

type OrderingTest = fn(Ordering) -> bool;
type CallResult<T> = Result<T, Box<EvalAltResult>>;

pub(super) const MAX_CALL_DEPTH: usize = 16;
const MAX_EXPRESSION_DEPTH: usize = 64;
const MAX_VARIABLES: usize = 256;

/// The limits of one call. Each size is the total within one value, nested values included.
#[derive(Clone, Copy)]
pub(super) struct ScriptLimits {
    pub operations: u64,
    pub string_bytes: usize,
    pub array_elements: usize,
    pub map_entries: usize,
}

/// For the hooks that may run once per item.
pub(super) const ITEM_LIMITS: ScriptLimits = ScriptLimits {
    operations: 100_000,
    string_bytes: 64 * 1024,
    array_elements: 2_000,
    map_entries: 10_000,
};

/// `decide_publication` runs once, and its input grows with the number of companies.
pub(super) const PUBLICATION_LIMITS: ScriptLimits = ScriptLimits {
    operations: 1_000_000,
    string_bytes: 1024 * 1024,
    array_elements: 10_000,
    map_entries: 100_000,
};

/// A raw engine discards the output of `print` and `debug`. The clock and modules are excluded by
/// the crate's features.
pub(super) fn create_engine(library: &StandardPackage, limits: ScriptLimits) -> Engine {
    let mut engine = Engine::new_raw();
    library.register_into_engine(&mut engine);
    engine
        .set_max_operations(limits.operations)
        .set_max_string_size(limits.string_bytes)
        .set_max_array_size(limits.array_elements)
        .set_max_map_size(limits.map_entries)
        .set_max_call_levels(MAX_CALL_DEPTH)
        .set_max_expr_depths(MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_DEPTH)
        .set_max_variables(MAX_VARIABLES)
        .set_fail_on_invalid_map_property(true)
        .disable_symbol("eval")
        .register_fn("sleep", |_: i64| -> CallResult<()> { Err("sleep is not available".into()) })
        // The library's version prints a month as its Rust type name.
        .register_fn("to_json", |map: Map| -> CallResult<String> {
            encode_json(&map.into()).ok_or_else(|| "the map cannot be represented as JSON".into())
        });
    register_month(&mut engine);
    engine
}

fn register_month(engine: &mut Engine) {
    engine
        .register_type_with_name::<Month>("month")
        .register_get("year", |month: &mut Month| i64::from(month.to_index() / 12))
        .register_get("month", |month: &mut Month| i64::from(month.to_index() % 12 + 1))
        .register_fn("+", add_months)
        .register_fn("+", |count: i64, month: Month| add_months(month, count))
        .register_fn("-", |month: Month, count: i64| add_months(month, count.saturating_neg()))
        .register_fn("-", |left: Month, right: Month| {
            i64::from(left.to_index()) - i64::from(right.to_index())
        })
        .register_fn("to_string", |month: &mut Month| month.to_string())
        .register_fn("to_debug", |month: &mut Month| month.to_string())
        .register_fn("parse_month", parse_month);
    let comparisons: [(&str, OrderingTest); 6] = [
        ("==", Ordering::is_eq),
        ("!=", Ordering::is_ne),
        ("<", Ordering::is_lt),
        ("<=", Ordering::is_le),
        (">", Ordering::is_gt),
        (">=", Ordering::is_ge),
    ];
    for (operator, is_true) in comparisons {
        // Without the overloads for text, Rhai would evaluate `month < "2026-07"` to false.
        engine
            .register_fn(operator, move |left: Month, right: Month| is_true(left.cmp(&right)))
            .register_fn(operator, move |left: Month, right: &str| -> CallResult<bool> {
                Ok(is_true(left.cmp(&parse_month(right.into())?)))
            })
            .register_fn(operator, move |left: &str, right: Month| -> CallResult<bool> {
                Ok(is_true(parse_month(left.into())?.cmp(&right)))
            });
    }
}

fn add_months(month: Month, count: i64) -> CallResult<Month> {
    let message = || format!("{month} plus {count} months is outside the years 1000 to 9999");
    month.add_months(count).ok_or_else(|| message().into())
}

/// Accepts a month, its text in any format, or a `yyyyMM` integer.
pub(super) fn convert_to_month(value: &Dynamic) -> Option<Month> {
    if value.is_string() || value.is_int() {
        Month::parse_any_format(&value.to_string())
    } else {
        value.read_lock::<Month>().map(|month| *month)
    }
}

fn parse_month(value: Dynamic) -> CallResult<Month> {
    convert_to_month(&value).ok_or_else(|| format!("{value:?} is not a month").into())
}
