//! Schema validation for `serve`, `run` and `doctor`. No mapping is inferred: every mismatch
//! becomes a [`Finding`] that names the profile entry which resolves it.

mod contents;
mod copies;
mod inserts;
mod partner_only;
mod slow_fills;
mod structure;
mod types;

use anyhow::Result;

use super::finding::limit_to_table;
use super::{Finding, MappedSchema, MappedTable, Severity};
use crate::db::Connection;

pub(super) async fn validate_schema(
    connection: &mut Connection,
    platform: &MappedSchema,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    if platform.tables.iter().all(|table| !table.exists()) && platform.profile().tables.is_empty() {
        let remedy = "check DATABASE_URL. In an empty database, run `selection-executor migrate`; \
            if the platform uses other table names, see `selection-executor profile draft`";
        findings.push(Finding::new(
            Severity::BlocksReading,
            "the database has none of the expected tables",
            remedy,
        ));
        return Ok(());
    }
    for table in platform.list_used_tables() {
        let first_finding_index = findings.len();
        findings.extend(structure::check_structure(table));
        if table.exists() {
            findings.extend(slow_fills::find_slow_fills(table));
            contents::check_contents(connection, table, findings).await?;
        }
        limit_to_table(table.id, &mut findings[first_finding_index..]);
    }
    partner_only::check_partner_only_switch(connection, platform, findings).await?;
    copies::check_copies(connection, platform, findings).await?;
    findings.extend(structure::check_ignored_columns(platform));
    Ok(())
}

/// Returns the findings for a missing table, column or unique key, except those that `migrate`
/// adds.
pub(super) fn find_missing_objects(table: &MappedTable) -> Vec<Finding> {
    let mut findings = structure::check_required_objects(table);
    findings.retain(|finding| finding.severity >= Severity::BlocksBuilds);
    findings
}
