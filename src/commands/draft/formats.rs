//! Drafts `month_format` and `ids`.

use std::cmp::Reverse;

use itertools::Itertools;
use strum::VariantArray;

use super::format_count;
use super::sample::{Sample, SampledTable};
use crate::domain::month::MonthFormat;
use crate::schema::catalog::{TableId, ValueEncoding};
use crate::schema::profile::IdSource;
use crate::schema::profile::print::{AnnotatedProfile, EntryKey, EntryValue};
use crate::schema::{ColumnDefault, ColumnType};

/// A snowflake id has its milliseconds above bit 22, so any from after 2011 is at least this.
const MIN_SNOWFLAKE_ID: u64 = 1 << 57;

/// Lists the distinct formats of the table's month columns. `None` is an unknown format.
fn detect_month_formats(table: &SampledTable) -> Vec<Option<MonthFormat>> {
    // `cycle_effective_month` is only copied, so a platform may keep any format in it.
    let specs = table.id.list_columns().into_iter();
    let specs = specs.filter(|spec| {
        spec.encoding == ValueEncoding::Month && spec.name != "cycle_effective_month"
    });
    let formats = specs.filter_map(|spec| {
        let index = table.get_index(spec.name)?;
        let column = table.get_column(index);
        if table.iter_values(index).next().is_some() {
            let mut formats = MonthFormat::VARIANTS.iter().copied();
            Some(formats.find(|format| {
                table.holds_mostly(index, |value| format.parse_month(value).is_ok())
            }))
        } else if matches!(column.column_type, ColumnType::Time { .. }) {
            Some(Some(MonthFormat::Date))
        } else {
            let is_compact =
                column.column_type.is_number() || column.get_max_characters() == Some(6);
            is_compact.then_some(Some(MonthFormat::Compact))
        }
    });
    formats.dedup().collect()
}

/// Drafts the most frequent format and each table's exception. Returns the sessions' format.
pub fn draft_month_formats(sample: &Sample, profile: &mut AnnotatedProfile) -> MonthFormat {
    let detected = sample.values().map(|table| (table, detect_month_formats(table))).collect_vec();
    let count_tables =
        |format| detected.iter().filter(|(_, formats)| *formats == [Some(format)]).count();
    let formats = MonthFormat::VARIANTS.iter().copied();
    let common = formats.clone().min_by_key(|format| Reverse(count_tables(*format)));
    let common = common.unwrap_or_default();
    if common != MonthFormat::default() {
        let tables = format_count(count_tables(common), "table");
        let evidence = format!("The month columns of {tables} have this format.");
        let key = EntryKey::new(&["month_format"]);
        profile.add_value(key, EntryValue::from_text(common), evidence);
    }
    let mut session_format = common;
    for (table, table_formats) in &detected {
        let key = table.build_key(&["month_format"]);
        match table_formats[..] {
            [Some(format)] if format != common => {
                let evidence = "This table's month columns have another format.";
                profile.add_value(key, EntryValue::from_text(format), evidence);
                if table.id == TableId::Sessions {
                    session_format = format;
                }
            }
            [] | [Some(_)] => {}
            _ => profile.add_question(
                key,
                formats.clone().map(EntryValue::from_text),
                "This table's months are not all in one known format. Which one does Java write? \
                 In a table that is only read, { sql = \"...\" } can convert a column.",
            ),
        }
    }
    session_format
}

pub fn draft_id_source(table: &SampledTable, profile: &mut AnnotatedProfile) {
    let Some(index) = table.get_index("id").filter(|_| table.id.is_written()) else { return };
    if table.get_column(index).default == ColumnDefault::AutoIncrement {
        return;
    }
    let key = table.build_key(&["ids"]);
    let snowflake = EntryValue::from_text(IdSource::Snowflake);
    let is_snowflake = |id: &str| id.parse().is_ok_and(|id: u64| id >= MIN_SNOWFLAKE_ID);
    let row_count = table.iter_values(index).count();
    if row_count > 0 && table.iter_values(index).all(is_snowflake) {
        let rows = format_count(row_count, "sampled row");
        let evidence =
            format!("The id is not AUTO_INCREMENT, and has a snowflake's size in {rows}.");
        profile.add_value(key, snowflake, evidence);
    } else {
        let text = "The id is not AUTO_INCREMENT, and the stored ids are not known to be snowflake \
            ids. Can Java's ids never collide with snowflake ids? See its entity's id type.";
        profile.add_question(key, [snowflake], text);
    }
}
