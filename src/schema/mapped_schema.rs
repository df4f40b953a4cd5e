//! The mapped schema: every logical table with its physical definition, and the validation
//! findings.

use std::ops::Index;
use std::sync::Arc;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::column::Column;
use super::finding::{Finding, Severity};
use super::mapped_table::MappedTable;
use super::mapping::TableDefinitions;
use super::snowflake::SnowflakeGenerator;
use super::statement::{statement, values};
use super::writes::ColumnValues;
use crate::db::{Query, Sql, SqlValue};
use crate::domain::digests::Digests;
use crate::domain::session::Session;
use crate::schema::catalog::TableId;
use crate::schema::profile::codes::CodeMapping;
use crate::schema::profile::{Fill, Profile};

/// The settings that affect schema mapping and validation.
#[derive(Clone, Debug, Default)]
pub struct SchemaSettings {
    pub profile: Arc<Profile>,
    /// Whether master data comes from an HTTP service, in which case its tables need not exist.
    pub has_master_data_service: bool,
    pub snowflake_node: Option<u16>,
    /// Whether `PARTNER_ONLY_PAYMENT_ENABLED` is unset, in which case the stored work sets must be
    /// consistent with its default.
    pub is_partner_only_unset: bool,
}

#[derive(Debug)]
pub struct MappedSchema {
    pub settings: SchemaSettings,
    /// The findings, in descending order of severity.
    pub findings: Vec<Finding>,
    pub id_generator: Arc<SnowflakeGenerator>,
    pub(super) tables: Vec<MappedTable>,
    pub(super) definitions: TableDefinitions,
}

impl Index<TableId> for MappedSchema {
    type Output = MappedTable;

    fn index(&self, id: TableId) -> &MappedTable {
        &self.tables[id as usize]
    }
}

impl MappedSchema {
    /// Fails with every finding whose severity is at least `min_severity`.
    pub fn require_no_findings(&self, min_severity: Severity) -> Result<()> {
        let blocking_findings =
            self.findings.iter().filter(|finding| finding.severity >= min_severity).join("\n  ");
        ensure!(blocking_findings.is_empty(), "the database is not usable:\n  {blocking_findings}");
        Ok(())
    }

    /// Lists the tables that this process uses.
    pub fn list_used_tables(&self) -> impl Iterator<Item = &MappedTable> {
        let has_service = self.settings.has_master_data_service;
        self.tables.iter().filter(move |table| !(has_service && table.id.is_master_data()))
    }

    pub fn profile(&self) -> &Profile {
        &self.settings.profile
    }

    pub fn codes(&self) -> &CodeMapping {
        &self.profile().codes
    }

    pub fn digests(&self) -> &Digests {
        &self.profile().digests
    }

    /// Lists the session columns that `session` fills read, in the order of their values in a
    /// [`Session`].
    pub fn list_session_fill_sources(&self) -> Vec<(&str, &Column)> {
        let fills = self.tables.iter().flat_map(MappedTable::list_fills);
        let names = fills.filter_map(|(_, fill)| match &fill.value {
            Fill::Session(name) => Some(name.as_str()),
            _ => None,
        });
        let sessions = &self[TableId::Sessions];
        names
            .unique()
            .filter_map(|name| Some((name, sessions.find_physical_column(name)?)))
            .collect()
    }

    /// Returns the value of the `session` fill `fill`, or NULL for any other fill.
    pub fn get_session_fill_value<'a>(&self, session: &'a Session, fill: &Fill) -> SqlValue<'a> {
        let is_source = |(name, _): &(&str, _)| matches!(fill, Fill::Session(source_name) if source_name == name);
        let source = self.list_session_fill_sources().into_iter().find_position(is_source);
        source.map_or(SqlValue::Null, |(index, (_, column))| {
            column.column_type.decode_value(session.copied_values.get(index))
        })
    }

    /// Inserts `row` and returns its id. `get_copied_value` returns the value of a `copy` or
    /// `session` fill.
    pub fn insert_row<'a>(
        &self,
        tag: &str,
        table: &MappedTable,
        mut row: ColumnValues,
        get_copied_value: impl Fn(&Fill) -> Sql,
    ) -> Query<'a, i64> {
        let snowflake_id =
            table.has_snowflake_ids().then(|| self.id_generator.generate_ids(1).next()).flatten();
        row.extend(snowflake_id.iter().flat_map(|id| values![id = id]));
        let insert = statement!(
            tag,
            table,
            "INSERT INTO {table} :row",
            row = table.build_insert_clause(&row, get_copied_value)
        );
        let insert = insert.with_auto_increment(table.get_auto_increment_column());
        insert
            .execute()
            .try_map(move |result| Ok(snowflake_id.map_or(result.insert_id.try_into(), Ok)?))
    }
}
