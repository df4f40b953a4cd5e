//! Lists the newest sessions, one per line.

use std::fmt;

use anyhow::Result;
use chrono::NaiveDateTime;
use itertools::Itertools;
use serde::Serialize;

use super::text_table::format_table;
use crate::db::run_with_retries;
use crate::domain::ids::{OperatorId, PartnerId, SessionId};
use crate::domain::session::{Session, SessionStatus};
use crate::storage::context::AppContext;
use crate::storage::{server, sessions};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionList {
    sessions: Vec<SessionListEntry>,
    /// The decoding error of each row that could not be listed.
    unreadable: Vec<String>,
    /// The database's UTC offset, which applies to every timestamp in the list.
    time_zone: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct SessionListEntry {
    session_id: SessionId,
    mode: String,
    status: SessionStatus,
    operator_id: OperatorId,
    partner_org_id: PartnerId,
    start_month: String,
    end_month: String,
    processed_count: i64,
    failure_reason: Option<String>,
    create_time: Option<NaiveDateTime>,
}

pub async fn list_sessions(
    AppContext { db, platform, .. }: &AppContext,
    only_stuck: bool,
    limit: u32,
) -> Result<SessionList> {
    let read_sessions = || {
        db.run(sessions::list_sessions(platform, only_stuck, limit).and(server::read_server_info()))
    };
    let (rows, server) = run_with_retries(read_sessions).await?;
    let rows = rows
        .into_iter()
        .map(|row| row.map(SessionListEntry::from).map_err(|error| format!("{error:#}")));
    let (sessions, unreadable) = rows.partition_result();
    Ok(SessionList { sessions, unreadable, time_zone: server.zone.to_string() })
}

impl From<Session> for SessionListEntry {
    fn from(session: Session) -> Self {
        let (start_month, end_month) = session.format_months();
        Self {
            session_id: session.id,
            mode: session.mode.to_string(),
            status: session.status,
            operator_id: session.operator,
            partner_org_id: session.partner,
            start_month,
            end_month,
            processed_count: session.processed_count,
            failure_reason: session.failure_reason,
            create_time: session.created_at,
        }
    }
}

impl fmt::Display for SessionList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let created_heading = format!("Created (UTC{})", self.time_zone);
        let headings = [
            "Session",
            "Mode",
            "Status",
            "Operator",
            "Partner",
            "Months",
            "Processed",
            &created_heading,
            "Failure",
        ];
        let rows = self.sessions.iter().map(|session| {
            [
                session.session_id.to_string(),
                session.mode.clone(),
                session.status.to_string(),
                session.operator_id.to_string(),
                session.partner_org_id.to_string(),
                format!("{}..{}", session.start_month, session.end_month),
                session.processed_count.to_string(),
                session
                    .create_time
                    .map(|time| time.format("%F %T").to_string())
                    .unwrap_or_default(),
                session.failure_reason.clone().unwrap_or_default(),
            ]
        });
        f.write_str(&format_table(&headings, rows))?;
        self.unreadable.iter().try_for_each(|error| write!(f, "\n{error}"))
    }
}
