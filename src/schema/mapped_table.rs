//! A logical table mapped to its physical definition. Methods take logical names and return
//! physical ones.

use std::sync::Arc;

use itertools::Itertools;

use super::column::{Column, ColumnType};
use super::introspection::TableDefinition;
use crate::db::{NULL, Sql, SqlValue, ToSql};
use crate::domain::month::{Month, MonthFormat};
use crate::schema::catalog::{ColumnSpec, TableId, ValueEncoding};
use crate::schema::profile::codes::{Code, CodeSet};
use crate::schema::profile::{Fill, IdSource, Profile, ProfileEntry, TableProfile};

/// The limit applies regardless of the column's capacity, because the platform's pages display
/// messages in full.
const MAX_MESSAGE_CHARACTERS: usize = 1000;

#[derive(Debug)]
pub struct MappedTable {
    pub id: TableId,
    /// The physical name, for messages.
    pub name: String,
    pub(super) profile: Arc<Profile>,
    pub(super) table_profile: TableProfile,
    /// The source of a FROM clause: the quoted table name, or a derived table.
    pub(super) from_clause: Sql,
    /// The physical definition, or `None` if the table does not exist. For a `select` it has only
    /// columns.
    pub(super) definition: Option<TableDefinition>,
    /// Each logical column, with its physical column if that exists.
    pub(super) columns: Vec<(ColumnSpec, Option<Column>)>,
}

impl MappedTable {
    pub fn exists(&self) -> bool {
        self.definition.is_some()
    }

    fn get_column_entry(&self, logical_name: &str) -> &(ColumnSpec, Option<Column>) {
        let entry = self.columns.iter().find(|(spec, _)| spec.name == logical_name);
        entry.unwrap_or_else(|| panic!("the catalog has no {}.{logical_name}", self.id))
    }

    pub fn get_column(&self, logical_name: &str) -> Option<&Column> {
        self.get_column_entry(logical_name).1.as_ref()
    }

    /// Lists the logical columns that have a physical column.
    pub fn list_mapped_columns(&self) -> impl Iterator<Item = (&ColumnSpec, &Column)> {
        self.columns.iter().filter_map(|(spec, column)| Some((spec, column.as_ref()?)))
    }

    /// Finds a column by its physical name, or else by its logical name.
    pub fn find_physical_column(&self, name: &str) -> Option<&Column> {
        let find_by_logical_name =
            || self.list_mapped_columns().find(|(spec, _)| spec.name == name).map(|entry| entry.1);
        self.definition.as_ref()?.find_column(name).or_else(find_by_logical_name)
    }

    /// Lists the physical columns that no logical column is mapped to.
    pub fn list_unmapped_columns(&self) -> impl Iterator<Item = &Column> {
        let is_mapped =
            |name: &str| self.list_mapped_columns().any(|(_, column)| column.name == name);
        self.definition
            .iter()
            .flat_map(|live| &live.columns)
            .filter(move |column| !is_mapped(&column.name))
    }

    /// Lists the profile's `fill` entries that name an unmapped column, each with that column.
    pub fn list_fills(&self) -> impl Iterator<Item = (&Column, &ProfileEntry<Fill>)> {
        self.table_profile.fill.iter().filter_map(|(name, fill)| {
            Some((
                self.list_unmapped_columns()
                    .find(|column| column.name.eq_ignore_ascii_case(name))?,
                fill,
            ))
        })
    }

    /// Finds the `fill` entry of the unmapped `column`.
    pub fn find_fill(&self, column: &Column) -> Option<&ProfileEntry<Fill>> {
        self.list_fills().find(|(filled, _)| filled.name == column.name).map(|(_, fill)| fill)
    }

    /// Returns the SQL that reads the column `logical_name`, or NULL if the column is absent.
    pub fn get_column_sql(&self, logical_name: &str) -> Sql {
        self.get_column(logical_name).map_or(NULL, |column| column.sql.clone())
    }

    /// Builds the predicate for non-deleted rows, from the `deleted` column and the profile's
    /// `where`.
    pub fn build_row_predicate(&self) -> Sql {
        let deleted = self.list_mapped_columns().find(|(spec, _)| spec.name == "deleted");
        let not_deleted = deleted
            .map(|(_, column)| format!("{} = {}", column.sql, column.parse_value("0").to_sql()));
        let filter = self
            .table_profile
            .filter
            .as_ref()
            .map(|entry| parenthesize_sql(&entry.value).to_string());
        let conditions = not_deleted
            .into_iter()
            .chain(filter)
            .reduce(|left, right| format!("({left} AND {right})"));
        Sql::from_trusted(conditions.unwrap_or("TRUE".into()))
    }

    /// Whether the profile's `where` references the physical `column`.
    pub fn is_referenced_by_filter(&self, column: &Column) -> bool {
        self.filter_contains_word(&column.name)
    }

    pub(super) fn filter_contains_word(&self, expected: &str) -> bool {
        let filter = self.table_profile.filter.as_ref().map_or("", |entry| &entry.value);
        let mut words =
            filter.split(|character: char| !character.is_alphanumeric() && character != '_');
        words.any(|word| word.eq_ignore_ascii_case(expected))
    }

    pub fn has_foreign_key_to(&self, parent: &Self) -> bool {
        let name = parent.name.rsplit('.').next().unwrap_or_default().to_lowercase();
        self.definition.as_ref().is_some_and(|live| live.referenced_tables.contains(&name))
    }

    pub fn has_filter(&self) -> bool {
        self.table_profile.filter.is_some()
    }

    pub fn has_snowflake_ids(&self) -> bool {
        self.table_profile.ids == IdSource::Snowflake
    }

    /// Returns the name of an index that begins with `logical_names`. If several do, it prefers the
    /// primary key, and then the longest.
    pub fn find_index(&self, logical_names: &[&str]) -> Option<&str> {
        let expected_columns: Option<Vec<String>> = logical_names
            .iter()
            .map(|name| Some(self.get_column(name)?.name.to_lowercase()))
            .collect();
        let expected_columns = expected_columns?;
        let indexes = &self.definition.as_ref()?.indexes;
        let primary = indexes.iter().find(|index| index.name == "PRIMARY");
        // InnoDB appends the primary key columns to every secondary index.
        let matching_indexes = indexes.iter().filter(|index| {
            let columns = index.columns.iter().chain(primary.iter().flat_map(|key| &key.columns));
            columns.take(expected_columns.len()).eq(&expected_columns)
        });
        let best =
            matching_indexes.max_by_key(|index| (index.name == "PRIMARY", index.columns.len()));
        best.map(|index| index.name.as_str())
    }

    pub fn get_month_format(&self) -> MonthFormat {
        self.profile.get_month_format(self.id)
    }

    /// Encodes `month` for the column `logical_name`.
    pub fn encode_month(&self, logical_name: &str, month: Month) -> SqlValue<'static> {
        let text = self.get_month_format().format_month(month);
        match self.get_column(logical_name) {
            Some(column) if column.column_type.is_number() => {
                column.parse_value(&text).into_owned()
            }
            Some(_) => SqlValue::Text(text.into()),
            None => self.get_month_column_type().decode_value(Some(text.as_bytes())).into_owned(),
        }
    }

    fn get_month_column_type(&self) -> ColumnType {
        let month =
            self.list_mapped_columns().find(|(spec, _)| spec.encoding == ValueEncoding::Month);
        month.map_or(ColumnType::Text { capacity: None }, |(_, column)| column.column_type.clone())
    }

    /// Encodes the code `name` as its stored value in the column `logical_name`.
    pub fn encode_code(&self, logical_name: &str, name: &str) -> SqlValue<'_> {
        self.encode_stored_code(
            logical_name,
            self.profile.codes.encode_name(self.get_code_set(logical_name), name),
        )
    }

    /// Lists every stored code that maps to one of `names` and is valid for the column
    /// `logical_name`. A numeric column would coerce non-numeric text to 0.
    pub fn list_codes(&self, logical_name: &str, names: &[&str]) -> Vec<SqlValue<'_>> {
        let set = self.get_code_set(logical_name);
        let is_number =
            self.get_column(logical_name).is_some_and(|column| column.column_type.is_number());
        let codes = names.iter().flat_map(|name| self.profile.codes.get_codes(set, name));
        let storable = codes.filter(|code| !is_number || code.text.parse::<i64>().is_ok());
        storable.map(|code| self.encode_stored_code(logical_name, code)).collect_vec()
    }

    fn encode_stored_code<'a>(&self, logical_name: &str, code: &'a Code) -> SqlValue<'a> {
        match self.get_column(logical_name) {
            Some(column) => column.parse_value(&code.text),
            None if code.is_number => SqlValue::Decimal(code.text.as_str().into()),
            None => SqlValue::Text(code.text.as_str().into()),
        }
    }

    fn get_code_set(&self, logical_name: &str) -> CodeSet {
        match self.get_column_entry(logical_name).0.encoding {
            ValueEncoding::Code(set) => set,
            _ => panic!("{}.{logical_name} is not a code column", self.id),
        }
    }

    /// Truncates `message` to the column `logical_name`. `None` becomes an empty string if the
    /// column is NOT NULL.
    pub fn encode_message<'a>(&self, logical_name: &str, message: Option<&'a str>) -> SqlValue<'a> {
        let message = message.map(|text| {
            text.char_indices().nth(MAX_MESSAGE_CHARACTERS).map_or(text, |(end, _)| &text[..end])
        });
        match (self.get_column(logical_name), message) {
            (Some(column), Some(message)) => SqlValue::Text(column.truncate_text(message)),
            (None, Some(message)) => SqlValue::Text(message.into()),
            (Some(column), None) if !column.is_nullable => SqlValue::Text("".into()),
            (_, None) => SqlValue::Null,
        }
    }
}

/// Parenthesizes `sql` from the profile. The line break terminates a trailing `--` or `#` comment.
pub fn parenthesize_sql(sql: &str) -> Sql {
    Sql::from_trusted(format!("({sql}{})", if sql.contains(['-', '#']) { "\n" } else { "" }))
}
