//! Reads tables that no profile maps yet, by their physical names. Every statement reads a bounded
//! index range, so its cost does not depend on the size of the table.

use std::collections::HashMap;

use itertools::Itertools;

use crate::db::{Query, Sql, Statement, ToSql};
use crate::schema::introspection::TableDefinition;
use crate::schema::{Column, ColumnType};

/// A row's values as text, in the order of the selected columns.
pub type Cells = Vec<Option<String>>;

/// The row limit of a search that no index serves, and of a search for distinct values.
const MAX_SCANNED_ROWS: usize = 20_000;
const MAX_DISTINCT_ROWS: usize = 200;

fn build_statement(text: String) -> Statement {
    Statement::new("draft", Sql::from_trusted(text))
}

/// Reads the comment of each table in the connection's schema, by table name.
pub fn read_table_comments<'a>() -> Query<'a, HashMap<String, String>> {
    let text = "SELECT table_name, table_comment FROM information_schema.tables
                WHERE table_schema = DATABASE()";
    let rows =
        build_statement(text.into()).fetch_all(|row| Ok((row.read()?, row.read_or_default()?)));
    rows.map(HashMap::from_iter)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Ascending,
    Descending,
}

impl Direction {
    /// An empty name is an expression or a prefix, after which the index gives no order.
    fn build_order_by(self, index_columns: &[String]) -> String {
        let suffix = if self == Self::Descending { " DESC" } else { "" };
        let names = index_columns.iter().take_while(|name| !name.is_empty());
        let terms = names.map(|name| format!("{}{suffix}", Sql::quote_identifier(name))).join(", ");
        if terms.is_empty() { terms } else { format!("ORDER BY {terms}") }
    }
}

/// Selects the rows whose column at `column_index` has one of `values`.
#[derive(Clone, Copy)]
pub struct RowFilter<'a> {
    pub column_index: usize,
    pub values: &'a [String],
}

#[derive(Clone, Copy)]
pub struct Sampler<'t> {
    /// Qualified by its schema, if that is not the connection's.
    pub table_name: &'t str,
    pub definition: &'t TableDefinition,
}

impl Sampler<'_> {
    /// Reads whole rows from one end of the filter's index, or else of the primary key.
    pub fn read_rows<'a>(
        self,
        filter: Option<RowFilter>,
        direction: Direction,
        limit: usize,
    ) -> Query<'a, Vec<Cells>> {
        // A prefix of a binary value is enough to distinguish it.
        let build_expression = |column: &Column| match column.column_type {
            ColumnType::Binary => format!("HEX(LEFT({}, 64))", column.sql),
            _ => column.sql.to_string(),
        };
        let expressions = self.definition.columns.iter().map(build_expression).join(", ");
        let source = self.build_source(filter, direction, limit);
        read_cells(format!("SELECT {expressions} FROM {source}"), self.definition.columns.len())
    }

    /// Reads the distinct combinations of `column_indexes` among the newest rows. This finds values
    /// that are too rare for a sample of whole rows.
    pub fn read_distinct_values<'a>(
        self,
        filter: Option<RowFilter>,
        column_indexes: &[usize],
    ) -> Query<'a, Vec<Cells>> {
        let columns = &self.definition.columns;
        let names = column_indexes.iter().map(|index| &columns[*index].sql).join(", ");
        let source = self.build_source(filter, Direction::Descending, MAX_SCANNED_ROWS);
        let text = format!(
            "SELECT DISTINCT {names} FROM (SELECT {names} FROM {source}) AS scanned
             LIMIT {MAX_DISTINCT_ROWS}"
        );
        read_cells(text, column_indexes.len())
    }

    /// Builds the part of a statement that follows FROM.
    fn build_source(self, filter: Option<RowFilter>, direction: Direction, limit: usize) -> String {
        let table = self.table_name.splitn(2, '.').map(Sql::quote_identifier).join(".");
        let indexes = &self.definition.indexes;
        let primary_key = indexes.iter().find(|index| index.name == "PRIMARY");
        let primary_key = primary_key.map_or(&[][..], |index| &index.columns);
        let Some(filter) = filter else {
            return format!("{table} {} LIMIT {limit}", direction.build_order_by(primary_key));
        };
        let column = &self.definition.columns[filter.column_index];
        let values =
            filter.values.iter().map(|value| column.parse_value(value)).collect_vec().to_sql();
        let condition = format!("{} IN ({values})", column.sql);
        match indexes.iter().find(|index| index.columns[0].eq_ignore_ascii_case(&column.name)) {
            Some(index) => format!(
                "{table} FORCE INDEX ({}) WHERE {condition} {} LIMIT {limit}",
                Sql::quote_identifier(&index.name),
                direction.build_order_by(&index.columns)
            ),
            // A view lists no index, but the server uses those of its base tables.
            None if self.definition.engine.is_none() => {
                format!("{table} WHERE {condition} LIMIT {limit}")
            }
            None => format!(
                "(SELECT * FROM {table} {} LIMIT {MAX_SCANNED_ROWS}) AS newest
                 WHERE {condition} LIMIT {limit}",
                Direction::Descending.build_order_by(primary_key)
            ),
        }
    }
}

fn read_cells<'a>(text: String, column_count: usize) -> Query<'a, Vec<Cells>> {
    build_statement(text).fetch_all(move |row| (0..column_count).map(|_| row.read()).collect())
}
