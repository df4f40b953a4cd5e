//! Maps each logical table and column to its physical definition, as the profile specifies.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use strum::VariantArray;

use super::column::Column;
use super::finding::{Finding, Severity, limit_to_table};
use super::introspection;
use super::introspection::TableDefinition;
use super::mapped_table::MappedTable;
use crate::db::{Connection, DbError, Query, Sql, Statement};
use crate::schema::catalog::TableId;
use crate::schema::profile::{ColumnMapping, Profile, ProfileEntry};

/// The definitions of the profile's tables, by schema name and table name. `None` is the
/// connection's default schema.
pub(super) type TableDefinitions = BTreeMap<Option<String>, BTreeMap<String, TableDefinition>>;

pub(super) fn read_definitions<'a>(profile: &Profile) -> Query<'a, TableDefinitions> {
    let names = TableId::VARIANTS.iter().map(|id| get_physical_name(profile, *id));
    let queries = names.into_group_map().into_iter().map(|(name, tables)| {
        let key = name.map(String::from);
        introspection::read_table_definitions(name, Some(&tables)).map(|tables| (key, tables))
    });
    Query::all(queries).map(BTreeMap::from_iter)
}

/// Resolves every table, in the order of [`TableId`]. Profile SQL that the server rejects is added
/// to `findings`. Missing tables and columns are reported by the later validation.
pub(super) async fn resolve_tables(
    connection: &mut Connection,
    profile: &Arc<Profile>,
    definitions: &TableDefinitions,
    findings: &mut Vec<Finding>,
) -> Result<Vec<MappedTable>> {
    let mut tables = Vec::new();
    for id in TableId::VARIANTS {
        let (schema_name, name) = get_physical_name(profile, *id);
        let schema_tables = &definitions[&schema_name.map(String::from)];
        // With `lower_case_table_names`, the server lists table names in lower case.
        let live = schema_tables.get(name).or_else(|| schema_tables.get(&name.to_lowercase()));
        let first_finding_index = findings.len();
        let name_parts = || schema_name.into_iter().chain([name]);
        let mut table = MappedTable {
            id: *id,
            name: name_parts().join("."),
            profile: profile.clone(),
            table_profile: profile.get_table(*id).cloned().unwrap_or_default(),
            from_clause: Sql::from_trusted(name_parts().map(Sql::quote_identifier).join(".")),
            definition: live.cloned(),
            columns: id.list_columns().into_iter().map(|spec| (spec, None)).collect(),
        };
        if let Some(select) = table.table_profile.select.clone() {
            table.describe_select(connection, &select, findings).await?;
        }
        table.resolve_named_columns(name);
        table.describe_expressions(connection, findings).await?;
        limit_to_table(*id, &mut findings[first_finding_index..]);
        tables.push(table);
    }
    Ok(tables)
}

/// Returns the physical schema name (`None` for the default schema) and table name of `id`.
fn get_physical_name(profile: &Profile, id: TableId) -> (Option<&str>, &str) {
    let name = profile.get_table(id).and_then(|table| table.name.as_ref());
    let name = name.map_or(id.into(), |entry| entry.value.as_str());
    name.split_once('.').map_or((None, name), |(schema_name, table)| (Some(schema_name), table))
}

/// Unwraps `result`. If the server rejected the SQL of the profile `key` at `line`, adds a finding
/// and returns `None`.
pub(super) fn record_if_rejected<T>(
    result: Result<T>,
    table: TableId,
    key: &str,
    line: usize,
    findings: &mut Vec<Finding>,
) -> Result<Option<T>> {
    match result {
        Err(error) if DbError::get_error_number(&error).is_some() => {
            let description = format!("the server rejects the SQL of {key} under [tables.{table}]");
            findings.push(
                Finding::new(Severity::BlocksReading, description, error.to_string())
                    .with_line(line),
            );
            Ok(None)
        }
        result => result.map(Some),
    }
}

impl MappedTable {
    async fn describe_select(
        &mut self,
        connection: &mut Connection,
        select: &ProfileEntry<String>,
        findings: &mut Vec<Finding>,
    ) -> Result<()> {
        self.name = format!("the select for {}", self.id);
        self.from_clause = self.render_source_for_checks();
        let statement = Statement::new(
            "check",
            Sql::from_trusted(format!("SELECT * FROM {}", self.from_clause)),
        );
        let described = connection.describe_columns(&statement).await;
        let described = record_if_rejected(described, self.id, "select", select.line, findings)?;
        let build_column = |(name, type_name): &(String, String)| {
            Column::from_expression(name, Sql::quote_identifier(name), type_name)
        };
        self.definition = described.map(|columns| TableDefinition {
            columns: columns.iter().map(build_column).collect(),
            ..TableDefinition::default()
        });
        Ok(())
    }

    pub(super) fn find_mapping(&self, logical_name: &str) -> Option<&ProfileEntry<ColumnMapping>> {
        self.table_profile
            .columns
            .iter()
            .find(|(name, _)| *name == logical_name)
            .map(|(_, mapping)| mapping)
    }

    fn resolve_named_columns(&mut self, table: &str) {
        for column in self.definition.iter_mut().flat_map(|live| &mut live.columns) {
            column.sql =
                Sql::from_trusted(format!("{}.{}", Sql::quote_identifier(table), column.sql));
        }
        for index in 0..self.columns.len() {
            let logical_name = self.columns[index].0.name;
            let physical_name = match self.find_mapping(logical_name).map(|entry| &entry.value) {
                None => logical_name,
                Some(ColumnMapping::Named(physical_name)) => physical_name,
                Some(ColumnMapping::Sql(_) | ColumnMapping::Absent) => continue,
            };
            self.columns[index].1 =
                self.definition.as_ref().and_then(|live| live.find_column(physical_name)).cloned();
        }
    }

    async fn describe_expressions(
        &mut self,
        connection: &mut Connection,
        findings: &mut Vec<Finding>,
    ) -> Result<()> {
        for index in (0..self.columns.len()).filter(|_| self.definition.is_some()).collect_vec() {
            let logical_name = self.columns[index].0.name;
            let Some(ProfileEntry { value: ColumnMapping::Sql(text), line }) =
                self.find_mapping(logical_name)
            else {
                continue;
            };
            // In a column's own expression, or in that of an earlier column, its name refers to the
            // physical column.
            let find_column =
                |name: &str| self.get_column(name).or(self.find_physical_column(name));
            let sql = self.render_expression(text, |name| {
                find_column(name).map_or(Sql::quote_identifier(name), |column| column.sql.clone())
            });
            let select = Sql::from_trusted(format!("SELECT {sql} FROM {}", self.from_clause));
            let described = connection.describe_columns(&Statement::new("check", select)).await;
            let described = record_if_rejected(described, self.id, logical_name, *line, findings)?;
            let result_column = described.and_then(|mut columns| columns.pop());
            self.columns[index].1 = result_column
                .map(|(_, type_name)| Column::from_expression(logical_name, sql, &type_name));
        }
        Ok(())
    }
}
