//! Reports a finding if `PARTNER_ONLY_PAYMENT_ENABLED` is unset and the stored work sets are
//! inconsistent with its default.

use anyhow::Result;

use crate::db::{Connection, QueryExecutor};
use crate::domain::totals::ItemStatus;
use crate::schema::catalog::TableId::Items;
use crate::schema::{Finding, MappedSchema, Severity, sql, statement};

const SAMPLE_ROWS: usize = 5000;

pub(super) async fn check_partner_only_switch(
    connection: &mut Connection,
    platform: &MappedSchema,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    let table = &platform[Items];
    let is_readable = findings.iter().all(|finding| finding.severity < Severity::BlocksReading);
    let records_small_bills =
        table.get_column("small_bill_id").is_some_and(|column| column.is_nullable);
    if !(platform.settings.is_partner_only_unset && is_readable && records_small_bills) {
        return Ok(());
    }
    // The switch unblocks a row only if the row has a partner bill.
    let has_partner_bill = match table.get_column("partner_bill_id") {
        Some(_) => sql!(table, "{partner_bill_id} IS NOT NULL"),
        None => sql!(table, "TRUE"),
    };
    // With the switch disabled, every candidate without a small bill is blocked.
    let select = statement!(
        "check.partner_only",
        table,
        "SELECT session_id FROM (
           SELECT {session_id} AS session_id, {small_bill_id} IS NULL AND {source_order_bill_id} IS NULL
             AND {final_item_status} IN (:statuses) AND :has_partner_bill AND {rows} AS is_evidence
           FROM {table} {index(id)} ORDER BY {id} DESC LIMIT :SAMPLE_ROWS) AS newest
         WHERE is_evidence LIMIT 1",
        statuses = [ItemStatus::Payable, ItemStatus::Unqualified].map(<&str>::from).to_vec(),
        has_partner_bill,
        SAMPLE_ROWS
    );
    if let Some(session) = connection.run(select.fetch_optional(|row| row.read::<String>())).await?
    {
        let description = format!(
            "session {session} has unblocked items without a small bill, so the platform's \
             partner-only switch was enabled"
        );
        findings.push(Finding::new(
            Severity::BlocksBuilds,
            description,
            "set PARTNER_ONLY_PAYMENT_ENABLED to true or false",
        ));
    }
    Ok(())
}
