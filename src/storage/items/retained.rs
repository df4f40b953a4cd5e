//! Copies the bills of a rejected order to items with `INSERT ... SELECT`.

use anyhow::ensure;
use itertools::Itertools;

use super::insert::ERROR_CONTEXT;
use super::layout::ValueConverter;
use super::stored::require_visible;
use crate::db::{DbError, NOW, NULL, Query, Sql, SqlValue, ToSql};
use crate::domain::ids::DiffId;
use crate::domain::month::MonthFormat;
use crate::domain::packed_values::PackedValues;
use crate::domain::round::{Revision, Round};
use crate::domain::session::Session;
use crate::domain::station_month_index::RetainedBill;
use crate::domain::totals::{ItemStatus, Split};
use crate::schema::catalog::TableId::{Bills, Items};
use crate::schema::catalog::ValueEncoding;
use crate::schema::profile::Fill;
use crate::schema::{Column, ColumnDefault, MappedSchema, sql, statement};
use crate::storage::orders;
use crate::storage::work_set::WorkSetWrite;

/// A column of the platform's item table, and its value for a retained bill.
pub struct RetainedColumn<'a> {
    /// The logical name, or the physical name of a `fill` column.
    pub name: &'a str,
    pub column: &'a Column,
    /// An SQL expression over the bill's row.
    pub value: Sql,
}

/// Builds every inserted column except `id`: the mapped logical columns, followed by the `fill`
/// columns.
pub fn build_retained_columns<'a>(
    platform: &'a MappedSchema,
    session: &Session,
) -> Vec<RetainedColumn<'a>> {
    let table = &platform[Items];
    let bills = &platform[Bills];
    let build_value = |name: &str| {
        let value = build_column_value(platform, session, name);
        table.get_column(name).map_or(value.clone(), |column| apply_default(column, value))
    };
    // Casts to the item column's type, because the bill column's type would affect a `fill`
    // expression.
    let build_typed_value = |name: &str| {
        let holds = Items.find_column(name).map_or(ValueEncoding::Plain, |spec| spec.encoding);
        let is_text = table.get_column(name).and_then(Column::get_max_characters).is_some();
        let number_type =
            ValueConverter::new(platform, holds, table.get_column(name), None).get_cast_type();
        match number_type.or(is_text.then(|| "CHAR".into())) {
            Some(cast_type) => {
                Sql::from_trusted(format!("CAST({} AS {cast_type})", build_value(name)))
            }
            None => build_value(name),
        }
    };
    let logical_columns = table.list_mapped_columns().filter(|(spec, _)| spec.name != "id");
    let logical_columns = logical_columns.map(|(spec, column)| RetainedColumn {
        name: spec.name,
        column,
        value: build_value(spec.name),
    });
    let fill_columns = table.list_fills().filter_map(|(column, fill)| {
        let value = match &fill.value {
            Fill::Copy { bill, .. } => {
                apply_default(column, bills.find_physical_column(bill)?.build_copy_sql())
            }
            Fill::Script => {
                // Matches the bill's column by physical name only, ignoring the mapping of logical
                // names.
                let source = bills.find_physical_column(&column.name);
                let source = source.filter(|source| source.name.eq_ignore_ascii_case(&column.name));
                apply_default(column, source.map_or(NULL, Column::build_copy_sql))
            }
            Fill::Session(_) => apply_default(
                column,
                platform.get_session_fill_value(session, &fill.value).to_sql(),
            ),
            Fill::Sql(sql) => table.render_expression(sql, build_typed_value),
            other => column.evaluate_constant_fill(other)?.to_sql(),
        };
        Some(RetainedColumn { name: &column.name, column, value })
    });
    logical_columns.chain(fill_columns).collect()
}

fn build_column_value(platform: &MappedSchema, session: &Session, name: &str) -> Sql {
    let table = &platform[Items];
    let bills = &platform[Bills];
    let source = Bills.list_copied_names().into_iter().find(|(_, target)| *target == name);
    let copy_sql = source
        .and_then(|(source, _)| bills.get_column(source))
        .map_or(NULL, Column::build_copy_sql);
    match name {
        "session_id" => session.id.to_sql(),
        "source_order_bill_id" => bills.get_column_sql("id"),
        "partner_org_id" if bills.get_column(name).is_none() => session.partner.to_sql(),
        "final_split_type" => build_column_value(platform, session, "initial_split_type"),
        "final_item_status" => sql!(
            bills,
            "IF({split_type} = :Qualified, :Payable, :Unqualified)",
            Qualified = Split::Qualified as i64,
            Payable = <&str>::from(ItemStatus::Payable),
            Unqualified = <&str>::from(ItemStatus::Unqualified)
        ),
        "revise_origin" => "RETAINED_ORIGINAL".to_sql(),
        "included_in_revise" => true.to_sql(),
        "hard_block_flag"
        | "payment_cycle_blocked"
        | "removed_in_revise"
        | "retained_unavailable_flag" => false.to_sql(),
        "id" | "hard_block_reason" | "retained_unavailable_reason" => NULL,
        "create_time" => NOW,
        "cycle_description" => {
            table.get_column(name).map_or(bills.get_column_sql(name), |column| {
                column.build_truncation_sql(bills.get_column_sql(name))
            })
        }
        _ if Items.find_column(name).is_some_and(|spec| spec.encoding == ValueEncoding::Month) => {
            convert_month_format(copy_sql, bills.get_month_format(), table.get_month_format())
        }
        _ => copy_sql,
    }
}

fn convert_month_format(month: Sql, from: MonthFormat, to: MonthFormat) -> Sql {
    let compact = match from {
        _ if from == to => return month,
        MonthFormat::Compact => month.to_string(),
        MonthFormat::Dashed | MonthFormat::Date => format!("REPLACE(LEFT({month}, 7), '-', '')"),
    };
    Sql::from_trusted(match to {
        MonthFormat::Compact => compact,
        MonthFormat::Dashed => format!("INSERT({compact}, 5, 0, '-')"),
        MonthFormat::Date => format!("CONCAT(INSERT({compact}, 5, 0, '-'), '-01')"),
    })
}

/// Substitutes the default of a NOT NULL `column` if `value` evaluates to NULL.
fn apply_default(column: &Column, value: Sql) -> Sql {
    let default = match column.get_null_substitute() {
        SqlValue::Null
            if column.default == ColumnDefault::CurrentTimestamp && !column.is_nullable =>
        {
            NOW
        }
        SqlValue::Null => return value,
        default => default.to_sql(),
    };
    Sql::from_trusted(format!("COALESCE({value}, {default})"))
}

/// Reads the values that [`insert_retained`] would write for each of `bills`, with its `diff_id`.
pub fn read_retained_values<'a>(
    platform: &MappedSchema,
    (round, revision): (&Round, &Revision),
    columns: &[RetainedColumn<'_>],
    bills: &[RetainedBill],
) -> Query<'a, Vec<(DiffId, PackedValues)>> {
    let select = statement!(
        "bills.as_items",
        platform[Bills],
        "SELECT {diff_id}, :values FROM :bills AND {id} BETWEEN :first AND :last ORDER BY {id}",
        values = columns.iter().map(|item_column| &item_column.value).collect_vec(),
        bills = orders::build_bill_source(platform, revision, Some(&round.added.companies)),
        first = bills.first().map(|bill| bill.id),
        last = bills.last().map(|bill| bill.id)
    );
    select.fetch_all(|row| Ok((row.read()?, PackedValues::new(&row.read_remaining()))))
}

/// Copies `bills` to items with their published values. `bills` must be consecutive bills of the
/// order, in id order.
pub fn insert_retained<'a>(
    platform: &MappedSchema,
    round: &Round,
    revision: &Revision,
    columns: &[RetainedColumn<'_>],
    bills: &[RetainedBill],
) -> WorkSetWrite<'a> {
    let table = &platform[Items];
    let columns =
        columns.iter().filter(|item_column| !item_column.column.is_generated).collect_vec();
    let names = columns
        .iter()
        .map(|item_column| Sql::quote_identifier(&item_column.column.name))
        .collect_vec();
    let build_insert = |id: &'static str, bills: &[RetainedBill]| {
        let insert = statement!(
            "items.retain",
            platform[Bills],
            "INSERT INTO :into SELECT :id, :values FROM :bills AND {id} BETWEEN :first AND :last ORDER BY {id}",
            into = sql!(table, "{table} ({id}, :names)", names),
            id = Sql::from_trusted(id),
            values = columns
                .iter()
                .map(|item_column| item_column.column.convert_for_write(item_column.value.clone()))
                .collect_vec(),
            bills = orders::build_bill_source(platform, revision, Some(&round.added.companies)),
            first = bills.first().map(|bill| bill.id),
            last = bills.last().map(|bill| bill.id)
        );
        let expected_count = bills.len() as u64;
        let insert = insert.with_auto_increment(table.get_auto_increment_column());
        insert.with_error_context(ERROR_CONTEXT.into()).execute().try_map(move |result| {
            ensure!(
                result.row_count == expected_count,
                DbError::ConcurrentChange("the order's bills")
            );
            Ok(())
        })
    };
    let copies = if table.has_snowflake_ids() {
        // For each range of consecutive generated ids, the server increments `@item_id` from the
        // range's start.
        let ids = platform.id_generator.generate_ids(bills.len()).collect_vec();
        let mut remaining_bills = bills;
        let insert_id_range = |id_range: &[i64]| {
            let start = statement!(
                "items.retain",
                table,
                "SET @item_id = :before",
                before = id_range[0] - 1
            );
            start.execute().then(build_insert(
                "(@item_id := @item_id + 1)",
                remaining_bills.split_off(..id_range.len()).unwrap_or_default(),
            ))
        };
        Query::all(ids.chunk_by(|id, next| id + 1 == *next).map(insert_id_range)).map(drop)
    } else {
        build_insert("NULL", bills)
    };
    WorkSetWrite(copies).then(require_visible(
        platform,
        round.session,
        bills.iter().map(|bill| bill.diff_id),
    ))
}
