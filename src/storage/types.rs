//! Parameter and result types of storage queries, and the SQL conversions of domain types.

use crate::db::{ExecuteResult, FromCell, Sql, ToSql};
use crate::domain::ids::{
    CompanyId, DiffId, ItemId, OperatorId, OrderBillId, OrderId, PartnerAccountId, PartnerBillId,
    PartnerId, SessionId, SmallAccountId, StationId, TaskId,
};
use crate::domain::scope::CompanyScope;
use crate::domain::session::SessionStatus;
use crate::domain::task::TaskStatus;

/// Whether a fenced update matched its row, which means that the writer is still the owner.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FenceStatus {
    Held,
    Lost,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} was lost")]
pub struct FenceLost(&'static str);

impl FenceStatus {
    /// The driver reports matched rows, so a renewal that changes no value is still `Held`.
    pub(super) fn from_update(update: ExecuteResult) -> Self {
        if update.row_count == 0 { Self::Lost } else { Self::Held }
    }

    pub fn require_held(self, resource: &'static str) -> anyhow::Result<()> {
        anyhow::ensure!(self == Self::Held, FenceLost(resource));
        Ok(())
    }
}

/// Whether a read also locks its row until the transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    None,
    ForUpdate,
}

impl ToSql for LockMode {
    fn write_sql(&self, out: &mut String) {
        Sql::from_trusted(if *self == Self::ForUpdate { "FOR UPDATE" } else { "" }).write_sql(out);
    }
}

macro_rules! impl_id_conversions {
    ($($id:ident),*) => {$(
        impl ToSql for $id {
            fn write_sql(&self, out: &mut String) {
                self.0.write_sql(out);
            }
        }

        impl FromCell for $id {
            fn from_cell(text: Option<&str>) -> Option<Self> {
                i64::from_cell(text).map(Self)
            }
        }
    )*};
}

impl_id_conversions! {
    CompanyId, DiffId, ItemId, OperatorId, OrderBillId, OrderId, PartnerAccountId, PartnerBillId,
    PartnerId, SessionId, SmallAccountId, StationId, TaskId
}

impl ToSql for CompanyScope {
    fn write_sql(&self, out: &mut String) {
        self.ids().write_sql(out);
    }
}

impl ToSql for TaskStatus {
    fn write_sql(&self, out: &mut String) {
        (*self as i64).write_sql(out);
    }
}

impl FromCell for TaskStatus {
    const EXPECTED: &str = "a task status code";

    fn from_cell(text: Option<&str>) -> Option<Self> {
        Self::from_repr(i64::from_cell(text)?)
    }
}

impl ToSql for SessionStatus {
    fn write_sql(&self, out: &mut String) {
        self.to_string().write_sql(out);
    }
}

impl FromCell for SessionStatus {
    fn from_cell(text: Option<&str>) -> Option<Self> {
        text.unwrap_or("NULL").parse().ok()
    }
}
