//! Warns about a `fill` whose SQL reads another table. The server runs that subquery for every row
//! that is written, and in an INSERT it may lock the rows that it reads.

use sqlparser::dialect::MySqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::schema::catalog::TableId;
use crate::schema::profile::Fill;
use crate::schema::{Finding, MappedTable, Severity};

pub(super) fn find_slow_fills(table: &MappedTable) -> impl Iterator<Item = Finding> {
    let slow_fills = table
        .list_fills()
        .filter(|(_, fill)| matches!(&fill.value, Fill::Sql(sql) if has_table_reference(sql)));
    slow_fills.map(|(column, fill)| {
        let description = format!(
            "fill.{} of {} reads another table for every row, which is slow and may wait for locks",
            column.name, table.name
        );
        let remedy = match table.id {
            TableId::Items | TableId::Sessions => {
                "add the value to a master-data select, and return it from a rule script with \
                 { script = true } (docs/scripts.md)"
            }
            TableId::Accounts => {
                "add the value to the select of md_project_account, and use { copy = ... }"
            }
            _ => "use { session = ... } or { value = ... } if either can provide the value",
        };
        Finding::new(Severity::Warning, description, remedy).with_line(fill.line)
    })
}

/// Whether `sql` has a SELECT with a FROM clause. The FROM of `TRIM` or `EXTRACT` is inside
/// parentheses of its own, and `DUAL` and `JSON_TABLE` are not stored tables.
fn has_table_reference(sql: &str) -> bool {
    // The server reports a syntax error, in another finding.
    let tokens = Tokenizer::new(&MySqlDialect {}, sql).tokenize().unwrap_or_default();
    let tokens = tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_)));
    let tokens: Vec<String> = tokens.map(|token| token.to_string().to_uppercase()).collect();
    // For each open parenthesis, whether a SELECT has begun directly inside it.
    let mut is_in_select = vec![false];
    for (index, token) in tokens.iter().enumerate() {
        match (token.as_str(), is_in_select.last_mut()) {
            ("(", _) => is_in_select.push(false),
            (")", _) => _ = is_in_select.pop(),
            ("SELECT", Some(has_begun)) => *has_begun = true,
            ("FROM", Some(true)) => {
                let source = tokens.get(index + 1).map(String::as_str);
                if !matches!(source, Some("DUAL" | "JSON_TABLE" | "(")) {
                    return true;
                }
            }
            _ => {}
        }
    }
    false
}
