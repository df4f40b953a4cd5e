//! Reads physical table definitions from `information_schema`.

use std::collections::BTreeMap;

use anyhow::Result;

use super::column::{Column, ColumnDefault, ColumnType, TextCapacity};
use crate::db::{Query, Row, Sql, Statement, ToSql};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableDefinition {
    /// `None` for a view.
    pub engine: Option<String>,
    /// The columns in ordinal order. The `sql` of each is its unqualified name.
    pub columns: Vec<Column>,
    /// The indexes, except invisible (MySQL) and ignored (MariaDB) ones.
    pub indexes: Vec<IndexDefinition>,
    /// The tables that its foreign keys reference, in lower case and without their schemas.
    pub referenced_tables: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexDefinition {
    pub name: String,
    pub is_unique: bool,
    /// The column names in lower case. An expression or prefix key part is an empty string.
    pub columns: Vec<String>,
}

impl TableDefinition {
    pub fn find_column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))
    }
}

/// Reads the definitions of `table_names`, or of all tables if it is `None`. A `schema_name` of
/// `None` is the connection's default schema.
pub fn read_table_definitions<'a>(
    schema_name: Option<&str>,
    table_names: Option<&[&str]>,
) -> Query<'a, BTreeMap<String, TableDefinition>> {
    let schema_name = schema_name.map_or(Sql::from_trusted("DATABASE()"), ToSql::to_sql);
    let table_filter = table_names
        .map(|table_names| format!("AND table_name IN ({})", table_names.to_sql()))
        .unwrap_or_default();
    let build_select = |columns: &str, view: &str, trailing_clauses: &str| {
        let sql = format!(
            "SELECT table_name, {columns} FROM information_schema.{view}
             WHERE table_schema = {schema_name} {table_filter} {trailing_clauses}"
        );
        Statement::new("schema", Sql::from_trusted(sql))
    };
    let tables =
        build_select("engine", "tables", "").fetch_all(|row| Ok((row.read()?, row.read()?)));
    let columns = build_select(
        "column_name, column_type, character_maximum_length, character_octet_length,
         character_set_name, is_nullable = 'YES', column_default, extra, VERSION() LIKE '%MariaDB%',
         column_comment",
        "columns",
        "ORDER BY ordinal_position",
    );
    let key_parts = build_select(
        "index_name, non_unique = 0, IF(sub_part IS NULL, LOWER(column_name), NULL)",
        "statistics",
        "/*!80000 AND is_visible = 'YES' */ /*M! AND ignored = 'NO' */ ORDER BY index_name, seq_in_index",
    );
    let columns = columns.fetch_all(|row| Ok((row.read::<String>()?, read_column(row)?)));
    let key_parts = key_parts.fetch_all(|row| {
        Ok((row.read::<String>()?, row.read::<String>()?, row.read()?, row.read_or_default()?))
    });
    let references = build_select(
        "LOWER(referenced_table_name)",
        "key_column_usage",
        "AND referenced_table_name IS NOT NULL ORDER BY 1, 2",
    );
    let references = references.fetch_all(|row| Ok((row.read::<String>()?, row.read()?)));
    tables.and(columns).and(key_parts.and(references)).map(
        |((engines, columns), (key_parts, references))| {
            let table =
                |(name, engine)| (name, TableDefinition { engine, ..TableDefinition::default() });
            let mut tables: BTreeMap<String, TableDefinition> =
                engines.into_iter().map(table).collect();
            for (table, column) in columns {
                tables.entry(table).or_default().columns.push(column);
            }
            for (table, referenced_table) in references {
                tables.entry(table).or_default().referenced_tables.push(referenced_table);
            }
            for (table, name, is_unique, part) in key_parts {
                let indexes = &mut tables.entry(table).or_default().indexes;
                match indexes.iter_mut().find(|index| index.name == name) {
                    Some(index) => index.columns.push(part),
                    None => indexes.push(IndexDefinition { name, is_unique, columns: vec![part] }),
                }
            }
            tables
        },
    )
}

fn read_column(row: &mut Row<'_>) -> Result<Column> {
    let name: String = row.read()?;
    let declared = row.read::<String>()?.to_lowercase();
    let capacity = match (row.read()?, row.read()?, row.read()?) {
        (Some(characters), Some(bytes), Some(character_set)) => {
            Some(TextCapacity { max_characters: characters, max_bytes: bytes, character_set })
        }
        _ => None,
    };
    let is_nullable = row.read()?;
    let default = row.read()?;
    let extra = row.read_or_default::<String>()?.to_lowercase();
    let kind = ColumnType::from_declaration(&declared, capacity);
    let default = parse_column_default(default, &extra, &kind, row.read()?)
        .unwrap_or(if is_nullable { ColumnDefault::Null } else { ColumnDefault::Missing });
    Ok(Column {
        sql: Sql::quote_identifier(&name),
        name,
        column_type: kind,
        declared_type: declared,
        is_nullable,
        default,
        // The space excludes DEFAULT_GENERATED, which marks an expression default.
        is_generated: extra.contains(" generated"),
        comment: row.read_or_default()?,
    })
}

/// Parses `information_schema.columns.column_default`, which is the value itself in MySQL and an
/// SQL expression in MariaDB.
fn parse_column_default(
    text: Option<String>,
    extra: &str,
    kind: &ColumnType,
    is_mariadb: bool,
) -> Option<ColumnDefault> {
    let text = text.filter(|text| !is_mariadb || text != "NULL");
    let strip_quotes = |opening| text.as_ref()?.strip_prefix(opening)?.strip_suffix('\'');
    let is_current_timestamp = matches!(kind, ColumnType::Time { .. })
        && text.as_ref().is_some_and(|text| text.to_lowercase().starts_with("current_timestamp"));
    Some(
        match (
            strip_quotes("b'").filter(|_| kind.is_number()),
            strip_quotes("'").filter(|_| is_mariadb),
        ) {
            _ if extra.contains("auto_increment") => ColumnDefault::AutoIncrement,
            _ if is_current_timestamp => ColumnDefault::CurrentTimestamp,
            _ if extra.contains("generated") => ColumnDefault::Computed,
            (Some(bits), _) => {
                ColumnDefault::Constant(u64::from_str_radix(bits, 2).ok()?.to_string())
            }
            (_, Some(quoted)) => {
                ColumnDefault::Constant(quoted.replace("''", "'").replace(r"\\", r"\"))
            }
            _ if is_mariadb && text.as_ref()?.parse::<f64>().is_err() => ColumnDefault::Computed,
            _ => ColumnDefault::Constant(text?),
        },
    )
}
