//! Reads a session's status, progress and totals.

use std::fmt;

use anyhow::Result;

use serde::Serialize;

use super::common::require_session;
use super::text_table::format_table;
use super::totals::{self, CompanyTotals, ItemTotal, MonthTotals, StatusBreakdown};
use crate::db::{QueryExecutor, run_with_retries};
use crate::domain::ids::{OperatorId, OrderId, PartnerId, SessionId};
use crate::domain::scope::CompanyScope;
use crate::domain::session::SessionStatus;
use crate::domain::totals::format_amount;
use crate::storage::LockMode;
use crate::storage::context::AppContext;
use crate::storage::items::{self, StatusGroup};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionView {
    pub session_id: SessionId,
    pub mode: String,
    pub status: SessionStatus,
    pub state_version: i64,
    pub operator_id: OperatorId,
    pub partner_org_id: PartnerId,
    pub start_month: String,
    pub end_month: String,
    pub project_company_id_list: CompanyScope,
    pub revise_payment_order_id: Option<OrderId>,
    pub processed: i64,
    pub total: i64,
    pub phase: Option<String>,
    pub failure_reason: Option<String>,
    pub submit_blocked: bool,
    pub submit_block_reason: Option<String>,
    pub payable: ItemTotal,
    /// Payable new candidates that a REVISE session lists but does not include.
    pub payable_not_included: ItemTotal,
    pub items: Vec<StatusGroup>,
    pub by_company: Vec<CompanyTotals>,
    pub by_month: Vec<MonthTotals>,
}

/// Reads the scope and the items in one snapshot, so that they are consistent even while an
/// adjustment is being published.
pub async fn show_session(services: &AppContext, id: SessionId) -> Result<SessionView> {
    let (session, scope, slices) = run_with_retries(|| async {
        let platform = &*services.platform;
        let mut snapshot = services.db.begin_snapshot().await?;
        let session = snapshot.run(require_session(platform, id, LockMode::None)).await?;
        // An invalid scope is treated as empty; `failure_reason` reports the error.
        let scope = CompanyScope::from_json(session.companies_json.as_deref()).unwrap_or_default();
        let slices = snapshot.commit_with(items::read_slices(platform, &session, &scope)).await?;
        Ok((session, scope, slices))
    })
    .await?;

    let breakdown = StatusBreakdown::from_slices(&Vec::from_iter(&slices));
    let visible_count = breakdown.all.count;
    let (processed, total) =
        if session.is_revise() { (visible_count, visible_count) } else { session.get_progress() };
    let by_company = totals::sum_by_company(&slices, &scope);
    let (start_month, end_month) = session.format_months();
    Ok(SessionView {
        session_id: id,
        mode: session.mode.to_string(),
        status: session.status,
        state_version: session.state_version,
        operator_id: session.operator,
        partner_org_id: session.partner,
        start_month,
        end_month,
        project_company_id_list: scope,
        revise_payment_order_id: session.order,
        processed,
        total,
        phase: session.phase.map(|phase| phase.to_string()),
        failure_reason: session.failure_reason,
        submit_blocked: session.is_submit_blocked,
        submit_block_reason: session.submit_block_reason,
        payable: breakdown.payable,
        payable_not_included: breakdown.payable_not_included,
        items: totals::sum_by_status(&slices),
        by_company,
        by_month: totals::sum_by_month(&slices),
    })
}

impl fmt::Display for SessionView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            session_id,
            mode,
            status,
            state_version,
            processed,
            total,
            operator_id,
            partner_org_id,
            start_month,
            end_month,
            ..
        } = self;
        writeln!(f, "Session {session_id} ({mode}) is {status}, stateVersion {state_version}")?;
        writeln!(f, "Progress of its latest build: {processed}/{total}")?;
        writeln!(
            f,
            "Operator {operator_id}, partner {partner_org_id}, {start_month} to {end_month}"
        )?;
        writeln!(f, "Companies {}", self.project_company_id_list)?;
        for (label, text) in [
            ("Phase", &self.phase),
            ("Last failure:", &self.failure_reason),
            ("Cannot be submitted:", &self.submit_block_reason),
        ] {
            text.iter().try_for_each(|text| writeln!(f, "{label} {text}"))?;
        }
        if !self.items.is_empty() {
            let companies =
                self.by_company.iter().map(|row| (row.project_company_id.to_string(), &row.totals));
            totals::write_table(f, "Company", companies.collect())?;
            let months = self.by_month.iter().map(|row| (row.month.clone(), &row.totals));
            totals::write_table(f, "Month", months.collect())?;
        }
        let mut rows = Vec::new();
        for StatusGroup { status, block_reason, included, count, amount } in &self.items {
            let reason =
                block_reason.as_ref().map(|reason| format!(" {reason}")).unwrap_or_default();
            let marker = if *included { "" } else { " *" };
            rows.push([
                format!("{status}{reason}{marker}"),
                count.to_string(),
                format_amount(*amount),
            ]);
        }
        let ItemTotal { count, amount } = self.payable;
        rows.push(["Payable total".into(), count.to_string(), format_amount(amount)]);
        write!(f, "\n{}", format_table(&["Status", "Items", "Amount"], rows))?;
        if self.items.iter().any(|group| !group.included) {
            f.write_str("\n* not included in the revision")?;
        }
        Ok(())
    }
}
