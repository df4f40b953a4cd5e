//! The JSON and text representations of an explanation.

use std::fmt;

use itertools::Itertools;
use rust_decimal::Decimal;
use serde::Serialize;

use crate::domain::explain_target::ExplainTarget;
use crate::domain::ids::{CompanyId, DiffId, SessionId, StationId};
use crate::domain::session::SessionStatus;
use crate::domain::totals::format_amount;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkSetExplanation {
    pub session_id: SessionId,
    pub status: SessionStatus,
    #[serde(skip)]
    pub question: ExplainTarget,
    /// Caveats that apply to all rows.
    pub notes: Vec<String>,
    /// The rows, sorted by month and then by id.
    pub rows: Vec<ExplainedRow>,
}

/// One ledger row. The values come from its item if `in_work_set`, and otherwise from the ledger.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExplainedRow {
    pub diff_id: DiffId,
    pub month: String,
    pub project_company_id: Option<CompanyId>,
    pub station_id: Option<StationId>,
    pub partner_station_id: Option<String>,
    pub amount: Option<Decimal>,
    pub in_work_set: bool,
    pub reason: String,
    pub evidence: String,
}

impl WorkSetExplanation {
    pub fn format_headline(&self) -> String {
        let Self { session_id, status, question, rows, .. } = self;
        let present_count = rows.iter().filter(|row| row.in_work_set).count();
        let row_count_text = match rows.len() {
            1 => "1 ledger row".into(),
            count => format!("{count} ledger rows"),
        };
        format!(
            "Session {session_id} ({status}), {question}: {row_count_text}, {present_count} in \
             the work set"
        )
    }
}

impl fmt::Display for WorkSetExplanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format_headline())?;
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))?;
        self.rows.iter().try_for_each(|row| write!(f, "\n\n{row}"))
    }
}

impl fmt::Display for ExplainedRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { diff_id, month, reason, evidence, .. } = self;
        let membership = if self.in_work_set { "in the work set" } else { "not in the work set" };
        write!(f, "{}  ledger row {diff_id}  {membership}: {reason}\n  ", month.escape_debug())?;
        let details = [
            self.project_company_id.map(|id| format!("company {id}")),
            self.station_id.map(|id| format!("station {id}")),
            self.partner_station_id
                .as_ref()
                .map(|id| format!("partner's station {}", id.escape_debug())),
            self.amount.map(|amount| format!("amount {}", format_amount(amount))),
        ];
        write!(f, "{}\n  {evidence}", details.iter().flatten().join(", "))
    }
}
