//! Defines the value of each column of a candidate's item.

use super::layout::{
    ItemColumn, RuleValue, ScriptKey, SqlFragment, ValueConverter, ValueSource, get_cycle_override,
};
use crate::db::{NOW, Sql, SqlValue};
use crate::domain::config::{MonthRule, RoundConfig};
use crate::domain::cycle::CycleSnapshot;
use crate::domain::item::Item;
use crate::domain::month::MonthFormat;
use crate::domain::round::Round;
use crate::domain::script::{CYCLE_KEYS, Hook};
use crate::domain::session::Session;
use crate::domain::template;
use crate::domain::template::TemplatePart;
use crate::schema::catalog::TableId::Items;
use crate::schema::catalog::ValueEncoding;
use crate::schema::profile::Fill;
use crate::schema::{Column, ColumnDefault, MappedSchema};
use crate::storage::ledger::list_copied_columns;

type ItemValueGetter = fn(&Item) -> RuleValue<'_>;
type CycleValueGetter = fn(&CycleSnapshot) -> RuleValue<'_>;

/// The columns whose values the rules compute for each item.
const DECIDED_COLUMNS: [(&str, ItemValueGetter); 9] = [
    ("diff_id", |item| RuleValue::Number(item.row.id.0)),
    ("project_company_id", |item| RuleValue::Number(item.row.company.0)),
    ("bill_yearmonth", |item| RuleValue::Month(item.row.month)),
    ("station_id", |item| RuleValue::Number(item.station.0)),
    ("initial_split_type", |item| RuleValue::Number(item.get_initial_split() as i64)),
    ("final_split_type", |item| RuleValue::Number(item.get_status().get_final_split() as i64)),
    ("final_item_status", |item| RuleValue::Text(item.get_status().into())),
    ("hard_block_flag", |item| RuleValue::Number(item.is_blocked().into())),
    ("hard_block_reason", |item| match item.block {
        Some(block) => RuleValue::Name(block.into()),
        None => RuleValue::from_option(item.get_custom_block(), RuleValue::from_scalar),
    }),
];

/// Defines each cycle column with two accessors: one for a round's uniform cycle snapshot, and one
/// for an item's own snapshot.
macro_rules! cycle_columns {
    ($($name:literal: |$cycle:ident| $value:expr,)*) => {
        [$(($name, |$cycle| $value, |item| { let $cycle = &*item.cycle; $value })),*]
    };
}

const CYCLE_COLUMNS: [(&str, CycleValueGetter, ItemValueGetter); 6] = cycle_columns! {
    "resolved_payment_cycle": |cycle| RuleValue::from_option(cycle.resolved_cycle.as_ref(), RuleValue::from_cycle),
    "cycle_factor_json": |cycle| RuleValue::from_option(cycle.factor_json.as_deref(), RuleValue::Text),
    "payable_cutoff_month": |cycle| RuleValue::from_option(cycle.cutoff, RuleValue::Month),
    "cycle_description": |cycle| RuleValue::from_option(cycle.description.as_deref(), RuleValue::Message),
    "cycle_status": |cycle| RuleValue::Name(cycle.get_status()),
    "cycle_not_calculable_reason": |cycle| RuleValue::from_option(cycle.not_calculable, |reason| RuleValue::Name(reason.into())),
};

/// Returns whether the logical column `name` stores part of the item's payment cycle.
pub fn depends_on_cycle(name: &str) -> bool {
    CYCLE_COLUMNS.iter().any(|(key, ..)| *key == name)
}

/// Lists the column values that are the same for all candidates of `round`.
fn list_round_values<'a>(
    round: &Round,
    config: &'a RoundConfig,
) -> [(&'static str, RuleValue<'a>); 17] {
    let partner = &config.partner;
    let parse_month_or_text = |text| {
        MonthFormat::Dashed.parse_month(text).map_or(RuleValue::Text(text), RuleValue::Month)
    };
    let month_rule = match partner.month_rule {
        MonthRule::Scripted => {
            RuleValue::from_option(partner.month_rule_code.as_deref(), RuleValue::Text)
        }
        named => RuleValue::Name(named.into()),
    };
    [
        ("session_id", RuleValue::Number(round.session.0)),
        ("source_order_bill_id", RuleValue::Null),
        ("partner_org_id", RuleValue::Number(round.added.partner.0)),
        ("bill_month_rule", month_rule),
        ("rule_target_month", RuleValue::from_option(config.target_month, RuleValue::Month)),
        ("partner_config_version", RuleValue::Number(partner.version)),
        (
            "payment_cycle_config_version",
            RuleValue::from_option(partner.cycle_version, RuleValue::Number),
        ),
        ("source_config_version", RuleValue::Number(partner.get_newest_version())),
        ("payment_cycle", RuleValue::from_option(partner.cycle.as_ref(), RuleValue::from_cycle)),
        (
            "cycle_config_source",
            RuleValue::from_option(partner.get_cycle_source(), RuleValue::Name),
        ),
        ("cycle_config_id", RuleValue::from_option(partner.cycle_id, RuleValue::Number)),
        (
            "cycle_effective_month",
            RuleValue::from_option(partner.cycle_effective_month.as_deref(), parse_month_or_text),
        ),
        ("payment_cycle_blocked", RuleValue::Number(0)),
        (
            "revise_origin",
            RuleValue::from_option(round.revision.as_ref(), |_| {
                RuleValue::Text("REVISE_NEW_CANDIDATE")
            }),
        ),
        ("removed_in_revise", RuleValue::Number(0)),
        ("retained_unavailable_flag", RuleValue::Number(0)),
        ("retained_unavailable_reason", RuleValue::Null),
    ]
}

/// Builds every inserted column except `id`: the mapped logical columns, followed by the `fill`
/// columns.
pub fn build_candidate_columns<'a>(
    platform: &'a MappedSchema,
    session: &Session,
    round: &Round,
    config: &RoundConfig,
) -> Vec<ItemColumn<'a>> {
    let table = &platform[Items];
    let copied_columns = list_copied_columns(platform);
    let create_copied_fragment = |name: &str, column: Option<&'a Column>| {
        let index = copied_columns.iter().position(|(key, _)| *key == name)?;
        let converter =
            ValueConverter::new(platform, ValueEncoding::Plain, column, copied_columns[index].1);
        Some(SqlFragment::PerItem(ValueSource::Copied(index), converter))
    };
    let round_values = list_round_values(round, config);
    let uniform_cycle = config.compute_uniform_cycle();
    let script = config.script.as_ref().map(|round| &round.script);
    let can_return = |hook, key: &str| script.is_some_and(|script| script.can_return(hook, key));
    let create_converter = |name: &str| {
        let holds = Items.find_column(name).map_or(ValueEncoding::Plain, |spec| spec.encoding);
        ValueConverter::new(platform, holds, table.get_column(name), None)
    };
    let create_built_in_fragment = |name: &str| {
        let converter = create_converter(name);
        let fixed = |value| SqlFragment::Fixed(converter.convert(value).into_owned());
        let decided =
            |decide| SqlFragment::PerItem(ValueSource::Computed(decide), converter.clone());
        if let Some((_, decide)) = DECIDED_COLUMNS.iter().find(|(key, _)| *key == name) {
            decided(*decide)
        } else if let Some((_, value)) = round_values.iter().find(|(key, _)| *key == name) {
            fixed(*value)
        } else if let Some((_, get_from_cycle, get_from_item)) =
            CYCLE_COLUMNS.iter().find(|(key, ..)| *key == name)
        {
            uniform_cycle
                .as_ref()
                .map_or_else(|| decided(*get_from_item), |cycle| fixed(get_from_cycle(cycle)))
        } else {
            match name {
                "included_in_revise" if round.revision.is_none() => fixed(RuleValue::Null),
                "included_in_revise" => decided(|item| {
                    RuleValue::Number((item.included_in_revise == Some(true)).into())
                }),
                "create_time" => SqlFragment::Sql(NOW),
                "id" => SqlFragment::Sql(table.get_column_sql("id")),
                _ => create_copied_fragment(name, table.get_column(name))
                    .unwrap_or_else(|| panic!("item column {name} has no value source")),
            }
        }
    };
    let create_logical_fragment = |name: &str| {
        let key = match CYCLE_KEYS.iter().position(|key| *key == name) {
            Some(index) if let Some(cycle) = &uniform_cycle => {
                let Some(value) = get_cycle_override(cycle, index) else {
                    return create_built_in_fragment(name);
                };
                return SqlFragment::Fixed(create_converter(name).convert(value).into_owned());
            }
            Some(index) if can_return(Hook::ComputeCycle, name) => ScriptKey::Cycle(index),
            None if name == "included_in_revise" && can_return(Hook::DecideItem, name) => {
                ScriptKey::IncludedInRevise
            }
            _ => return create_built_in_fragment(name),
        };
        SqlFragment::PerItem(
            ValueSource::Scripted(key, create_built_in_fragment(name).into()),
            create_converter(name),
        )
    };
    let logical_columns = table.list_mapped_columns().filter(|(spec, _)| spec.name != "id");
    let logical_columns = logical_columns.map(|(spec, column)| {
        create_column(spec.name, column, vec![create_logical_fragment(spec.name)])
    });
    let fill_columns = table.list_fills().filter_map(|(column, fill)| {
        let pieces = match &fill.value {
            Fill::Script => {
                let mut names = script?.item_fills.iter();
                let index = names.position(|name| name.eq_ignore_ascii_case(&column.name))?;
                let omitted = SqlFragment::Fixed(column.get_null_substitute().into_owned());
                let source = ValueSource::Scripted(ScriptKey::Fill(index), omitted.into());
                vec![SqlFragment::PerItem(
                    source,
                    ValueConverter::new(platform, ValueEncoding::Plain, Some(column), None),
                )]
            }
            Fill::Copy { .. } => vec![create_copied_fragment(&column.name, Some(column))?],
            Fill::Session(_) => {
                vec![SqlFragment::Fixed(
                    match platform.get_session_fill_value(session, &fill.value) {
                        SqlValue::Null => column.get_null_substitute().into_owned(),
                        value => value.into_owned(),
                    },
                )]
            }
            Fill::Sql(sql) => build_expression(
                template::split_template(sql, |name| table.is_logical_column(name)),
                create_logical_fragment,
            ),
            other => vec![SqlFragment::Fixed(column.evaluate_constant_fill(other)?.into_owned())],
        };
        Some(create_column(&column.name, column, pieces))
    });
    logical_columns.chain(fill_columns).collect()
}

fn create_column<'a>(
    name: &'a str,
    column: &'a Column,
    pieces: Vec<SqlFragment<'a>>,
) -> ItemColumn<'a> {
    ItemColumn {
        name,
        column,
        is_expression: pieces.len() > 1,
        fragments: apply_timestamp_default(column, pieces),
    }
}

fn create_sql_fragment<'a>(sql: impl Into<String>) -> SqlFragment<'a> {
    SqlFragment::Sql(Sql::from_trusted(sql.into()))
}

fn build_expression<'a>(
    parts: Vec<TemplatePart<'_>>,
    create_fragment: impl Fn(&str) -> SqlFragment<'a>,
) -> Vec<SqlFragment<'a>> {
    let fragments = parts.into_iter().flat_map(|part| match part {
        TemplatePart::Text(sql) => vec![create_sql_fragment(sql)],
        TemplatePart::Field { name, .. } => {
            let value = create_fragment(name);
            match if let SqlFragment::PerItem(_, converter) = &value {
                converter.get_cast_type()
            } else {
                None
            } {
                Some(cast_type) => vec![
                    create_sql_fragment("CAST("),
                    value,
                    create_sql_fragment(format!(" AS {cast_type})")),
                ],
                None => vec![value],
            }
        }
    });
    // The newline terminates a trailing comment in the profile's SQL.
    [create_sql_fragment("(")]
        .into_iter()
        .chain(fragments)
        .chain([create_sql_fragment("\n)")])
        .collect()
}

/// Wraps the value of a NOT NULL column whose default is the current time in `COALESCE(...,
/// NOW())`. The converter substitutes constant defaults.
fn apply_timestamp_default<'a>(
    column: &Column,
    pieces: Vec<SqlFragment<'a>>,
) -> Vec<SqlFragment<'a>> {
    match (&column.default, &pieces[..]) {
        (
            ColumnDefault::CurrentTimestamp,
            [SqlFragment::PerItem(..) | SqlFragment::Fixed(SqlValue::Null)],
        ) if !column.is_nullable => [create_sql_fragment("COALESCE(")]
            .into_iter()
            .chain(pieces)
            .chain([create_sql_fragment(", NOW())")])
            .collect(),
        _ => pieces,
    }
}
