//! Expands SQL templates, translating logical names to physical names.
//!
//! | Placeholder | Expansion |
//! |---|---|
//! | `{table}` | The physical table |
//! | `{rows}` | The predicate for non-deleted rows, including the profile's `where` |
//! | `{index(a, b)}` | `FORCE INDEX` for an index that begins with those columns, if one exists |
//! | `{logical_name}` | The physical column, or NULL if it is absent |
//! | `:name` | The quoted value of the argument `name` |
//!
//! An argument that is compared with a column, as in `{id} IN (:ids)`, is written in that column's
//! type. MySQL would otherwise compare a text id with a number as doubles.

use super::column::Column;
use super::mapped_table::MappedTable;
use crate::db::{Sql, ToSql};

impl MappedTable {
    /// Expands `template` with `arguments`. Prefer [`sql!`] and [`statement!`], which check the
    /// template's names at compile time.
    pub fn expand_template(&self, mut template: &str, arguments: &[(&str, &dyn ToSql)]) -> Sql {
        let mut output = String::with_capacity(2 * template.len());
        // The string column that the next argument is compared with, if any.
        let mut compared_column: Option<&Column> = None;
        let mut is_in_range = false;
        loop {
            let (literal, rest) =
                template.split_at(template.find(['{', ':']).unwrap_or(template.len()));
            match compared_column {
                Some(column) if column.is_enum() => write_quoting_operand(literal, &mut output),
                _ => output.push_str(literal),
            }
            compared_column =
                compared_column.filter(|_| continues_comparison(literal, is_in_range));
            is_in_range = literal.contains("BETWEEN");
            if let Some(rest) = rest.strip_prefix('{') {
                let (placeholder, remainder) =
                    rest.split_once('}').expect("the template has an unclosed brace");
                self.expand_placeholder(placeholder).write_sql(&mut output);
                let column = self
                    .is_logical_column(placeholder)
                    .then(|| self.get_column(placeholder))
                    .flatten();
                compared_column = column.filter(|column| column.is_string());
                template = remainder;
            } else if let Some(rest) = rest.strip_prefix(':') {
                template = rest.trim_start_matches(|character: char| {
                    character.is_ascii_alphanumeric() || character == '_'
                });
                let name = &rest[..rest.len() - template.len()];
                match arguments.iter().find(|argument| argument.0 == name) {
                    Some((_, value)) if compared_column.is_some() => {
                        value.write_sql_as_string(&mut output)
                    }
                    Some((_, value)) => value.write_sql(&mut output),
                    None if name.is_empty() => output.push(':'),
                    None => panic!("the template argument :{name} is missing"),
                }
            } else {
                return Sql::from_trusted(output);
            }
        }
    }

    /// Converts `id`, an expression from another table, to the type of `column_name`, so that the
    /// comparison is exact and uses the index.
    pub fn convert_id(&self, column_name: &str, id: &Sql) -> Sql {
        let number = format!("CAST({id} AS SIGNED)");
        // CONCAT of a number is coerced to the column's collation, whereas CAST AS CHAR would cause
        // a collation conflict.
        let is_string = self.get_column(column_name).is_some_and(Column::is_string);
        Sql::from_trusted(if is_string { format!("CONCAT({number})") } else { number })
    }

    fn expand_placeholder(&self, placeholder: &str) -> Sql {
        match (placeholder, placeholder.strip_prefix("index(")) {
            ("table", _) => self.from_clause.clone(),
            ("rows", _) => self.build_row_predicate(),
            (_, Some(list)) => {
                let columns: Vec<&str> = list.trim_end_matches(')').split(", ").collect();
                let build_hint = |index| {
                    Sql::from_trusted(format!("FORCE INDEX ({})", Sql::quote_identifier(index)))
                };
                self.find_index(&columns).map(build_hint).unwrap_or_default()
            }
            (column, None) => self.get_column_sql(column),
        }
    }
}

/// Whether `literal`, which follows a column or one of its operands, leads to another operand.
fn continues_comparison(literal: &str, is_in_range: bool) -> bool {
    let mut words =
        literal.split(|character: char| character.is_whitespace() || "=<>!(,".contains(character));
    words
        .all(|word| matches!(word, "" | "NOT" | "IN" | "BETWEEN") || (is_in_range && word == "AND"))
}

/// Writes `literal`, and quotes the number in a leading comparison such as `<> 0`.
fn write_quoting_operand(literal: &str, output: &mut String) {
    let operand = literal.trim_start_matches([' ', '=', '<', '>']);
    let rest = operand.trim_start_matches(|character: char| character.is_ascii_digit());
    output.push_str(&literal[..literal.len() - operand.len()]);
    if rest.len() < operand.len() {
        operand[..operand.len() - rest.len()].write_sql(output);
    }
    output.push_str(rest);
}

/// `sql!(table, "template", name = value, variable)` expands an SQL fragment for `table`.
macro_rules! sql {
    (@argument $name:ident) => { $name };
    (@argument $name:ident $value:expr) => { $value };
    ($table:expr, $template:literal $(, $name:ident $(= $value:expr)?)* $(,)?) => {{
        const _: () = $crate::schema::template_check::check_template($template, &[$(stringify!($name)),*]);
        $table.expand_template($template, &[$((
            stringify!($name),
            &$crate::schema::sql!(@argument $name $($value)?) as &dyn $crate::db::ToSql,
        )),*])
    }};
}

/// `statement!("tag", table, "template", ...)` expands a template like [`sql!`], into a
/// `Statement`.
macro_rules! statement {
    ($tag:expr, $($sql:tt)*) => {{
        let sql = $crate::schema::sql!($($sql)*);
        $crate::db::Statement::new($tag, sql)
    }};
}

/// `values![column = value, ...]` lists the values to write, by logical column name.
macro_rules! values {
    ($($name:ident = $value:expr),* $(,)?) => {{
        $(const _: () = $crate::schema::template_check::check_column_name(stringify!($name));)*
        vec![$((stringify!($name), $crate::db::ToSql::to_sql(&$value))),*]
    }};
}

pub(crate) use {sql, statement, values};
