//! Evaluates SQL expressions that reference no table on the database server.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::db::{Query, Sql, Statement, ToSql};

/// Far below the server's limit on the number of columns in a result set.
const EXPRESSIONS_PER_STATEMENT: usize = 500;

/// Maps each of `expressions` to its value, which is `None` for NULL.
pub fn evaluate_expressions<'a>(
    expressions: FxHashSet<Sql>,
) -> Query<'a, FxHashMap<Sql, Option<Vec<u8>>>> {
    let expressions = Vec::from_iter(expressions);
    let selects = expressions.chunks(EXPRESSIONS_PER_STATEMENT).map(|chunk| {
        let select = Statement::from_list("evaluate", "SELECT", chunk, |expression, text| {
            expression.write_sql(text);
        });
        // The result has one row, or several if `max_allowed_packet` splits the select list.
        select.fold(Vec::new(), |values, row| {
            values.extend(row.read_remaining().into_iter().map(|value| value.map(Vec::from)));
            Ok(())
        })
    });
    Query::all(selects.collect_vec()).map(|values| {
        expressions.into_iter().zip_eq(values.into_iter().flatten().collect_vec()).collect()
    })
}
