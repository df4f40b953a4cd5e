//! Declares a select list together with its row decoder, so that the two cannot diverge.

use anyhow::Result;

use crate::db::Row;
use crate::domain::ids::Id;
use crate::domain::month::Month;
use crate::schema::MappedTable;

/// Returns the select list for a struct, and a closure that decodes one row into that struct.
///
/// ```text
/// let (columns, read_task) = select_into!(table, Task {
///     status: "{task_status}",
///     due_at: "{next_execute_time}" => Row::time,
///     is_stale: stale_predicate,
/// });
/// ```
///
/// The source of a field is a literal template over `table`, which [`sql!`](crate::schema::sql)
/// validates at compile time, or any `ToSql` expression. With `_` as the table, a literal is plain
/// SQL. The decoder after `=>` defaults to `Row::read`, and must consume exactly the columns of its
/// source. Fields are decoded by position, in the order of their declaration.
macro_rules! select_into {
    (@source _ $text:literal) => { $crate::db::Sql::from_trusted($text) };
    (@source $table:tt $text:literal) => { $crate::schema::sql!($table, $text) };
    (@source $table:tt $sql:expr) => { $crate::db::ToSql::to_sql(&$sql) };
    (@read $row:ident) => { $row.read() };
    (@read $row:ident $decoder:expr) => { $row.read_with($decoder) };
    ($table:tt, $name:ident { $($field:ident: $source:expr $(=> $decoder:expr)?),* $(,)? }) => {(
        vec![$(select_into!(@source $table $source)),*],
        move |row: &mut $crate::db::Row<'_>| {
            anyhow::Ok($name { $($field: select_into!(@read row $($decoder)?)?),* })
        },
    )};
}

pub(super) use select_into;

/// Returns a decoder for a month column of `table`.
pub(super) fn create_month_decoder(
    table: &MappedTable,
) -> impl Fn(&mut Row<'_>) -> Result<Month> + Copy + use<> {
    let format = table.get_month_format();
    move |row| Ok(format.parse_month(&row.read::<String>()?)?)
}

/// Reads an id with `FromStr`, which accepts surrounding whitespace in a string column.
pub(super) fn parse_id<T: Id>(row: &mut Row<'_>) -> Result<T> {
    let text = row.read::<String>()?;
    text.parse().map_err(|_| anyhow::anyhow!("id is {text:?}, expected a 64-bit integer"))
}

/// Reads a string column, in which both NULL and the empty string mean `None`.
pub(super) fn read_non_empty(row: &mut Row<'_>) -> Result<Option<String>> {
    Ok(row.read::<Option<String>>()?.filter(|text| !text.is_empty()))
}
