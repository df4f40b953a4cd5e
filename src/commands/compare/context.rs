//! What every part of one session's comparison works with.

use super::columns::{ComparedColumn, ShownFills};
use super::history::BuildHistory;
use crate::domain::config::RoundConfig;
use crate::domain::round::Round;
use crate::domain::session::{Order, Session};
use crate::schema::Column;
use crate::schema::catalog::TableId;
use crate::storage::context::AppContext;

#[derive(Clone, Copy)]
pub struct SessionContext<'a> {
    pub services: &'a AppContext,
    pub session: &'a Session,
    /// The order that a REVISE session revises, as it is now.
    pub order: Option<&'a Order>,
    pub round: &'a Round,
    pub config: &'a RoundConfig,
    pub history: &'a BuildHistory,
    pub shown_fills: ShownFills,
}

impl<'a> SessionContext<'a> {
    pub fn create_column(
        &self,
        table: TableId,
        name: &'a str,
        column: &'a Column,
    ) -> ComparedColumn<'a> {
        ComparedColumn::new(&self.services.platform, table, name, column, self.shown_fills)
    }
}
