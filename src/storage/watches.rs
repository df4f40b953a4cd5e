//! Records the work sets that were taken over from a Java worker, whose item writes are not fenced.
//!
//! A watch is stored in the attempt table with `task_id` 0, so that every executor can find it
//! through that table's index, also after a restart.

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::items::ItemInventory;
use crate::db::{NOW, NULL, Query, Sql};
use crate::domain::ids::{ItemId, SessionId};
use crate::domain::round::Round;
use crate::domain::session::Session;
use crate::schema::catalog::TableId::Attempts;
use crate::schema::{MappedSchema, statement, values};

/// The state of a work set at publication. Its JSON form is stored, and must stay compatible.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkSetWatch {
    pub session_id: SessionId,
    pub state_version: i64,
    pub operation_version: i64,
    pub item_count: i64,
    pub max_item_id: ItemId,
}

impl WorkSetWatch {
    /// `session` is the session's row before `round` is published.
    pub fn new(round: &Round, session: &Session, inventory: ItemInventory) -> Self {
        Self {
            session_id: session.id,
            state_version: session.state_version + 1,
            operation_version: session.operation_version + i64::from(round.is_adjustment),
            item_count: inventory.item_count,
            max_item_id: inventory.max_id.unwrap_or(ItemId(0)),
        }
    }
}

/// Inserts `watch`, which expires after one hour.
pub fn insert_watch<'a>(platform: &MappedSchema, watch: &WorkSetWatch) -> Query<'a, ()> {
    let row = values![
        task_id = 0,
        attempt = 0,
        worker_id = "",
        origin = "takeover from Java",
        start_time = NOW,
        end_time = Sql::from_trusted("NOW() + INTERVAL 1 HOUR"),
        outcome = "WATCHED",
        detail = serde_json::json!(watch).to_string(),
    ];
    platform.insert_row("watches.insert", &platform[Attempts], row, |_| NULL).map(drop)
}

/// Reads the unexpired watches, oldest first. A session has one for each round that was published
/// in the last hour.
pub fn list_active<'a>(platform: &MappedSchema) -> Query<'a, Vec<WorkSetWatch>> {
    let select = statement!(
        "watches.list",
        platform[Attempts],
        "SELECT {detail} FROM {table} {index(task_id)} WHERE {task_id} = 0 AND {end_time} > NOW()
         ORDER BY {id} + 0"
    );
    select.fetch_all(|row| {
        serde_json::from_str(&row.read::<String>()?)
            .context("selection_build_attempt.detail of a row with task_id 0 is invalid, expected a watch as JSON")
    })
}
