//! The interface of a master-data source.

use anyhow::Result;
use async_trait::async_trait;

use super::lookup_results::LookupResults;
use super::partner::PartnerRecord;
use crate::domain::cycle::{CycleSubject, FactSelection, SubjectFacts};
use crate::domain::ids::{CompanyId, OperatorId, PartnerId, StationId};
use crate::domain::item::Locator;
use crate::domain::month::Month;
use crate::domain::round::Round;
use crate::domain::script::ColumnSet;
use crate::schema::get_current_month;
use crate::storage::accounts::Account;

/// The partner and base month of the session that a request is for. A source may use them to select
/// the effective configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestContext {
    pub partner: PartnerId,
    pub base_month: Month,
}

impl RequestContext {
    /// Creates the context of a request that is not for a stored session.
    pub fn for_current_month(partner: PartnerId) -> Self {
        Self { partner, base_month: get_current_month() }
    }
}

impl From<&Round> for RequestContext {
    fn from(round: &Round) -> Self {
        Self { partner: round.added.partner, base_month: round.base_month }
    }
}

/// A source returns an explicit value for a key without data. A missing key is an error, and is
/// never treated as "no data". No method may be called inside a transaction.
#[async_trait]
pub trait MasterData: Send + Sync {
    /// Fails if this source is unconfigured or empty. The error names the setting to change.
    async fn require_data(&self) -> Result<()> {
        Ok(())
    }

    /// Reads the partner's row and its composite rules, each with the logical columns and
    /// `extra_columns`.
    async fn get_partner(
        &self,
        context: RequestContext,
        extra_columns: &ColumnSet,
    ) -> Result<Option<PartnerRecord>>;

    async fn get_station_links(
        &self,
        context: RequestContext,
        locators: &[Locator],
    ) -> Result<LookupResults<Locator, Vec<StationId>>>;

    /// Fails if the partner has a link with an unknown locator type, which a lookup would report as
    /// a missing link.
    async fn check_locator_types(&self, _: RequestContext) -> Result<()> {
        Ok(())
    }

    /// Finds the partner's accounts and bills that are linked to a station. Returns `None` if this
    /// source supports only the locator-to-station lookup, which is sufficient for builds.
    async fn find_locators(&self, _: RequestContext, _: StationId) -> Result<Option<Vec<Locator>>> {
        Ok(None)
    }

    async fn get_cycle_facts(
        &self,
        context: RequestContext,
        subjects: &[CycleSubject],
        selection: &FactSelection,
    ) -> Result<LookupResults<CycleSubject, SubjectFacts>>;

    async fn get_project_accounts(
        &self,
        context: RequestContext,
        companies: &[CompanyId],
    ) -> Result<LookupResults<CompanyId, Option<Account>>>;

    async fn get_grants(
        &self,
        operator: OperatorId,
        partner: PartnerId,
        companies: &[CompanyId],
    ) -> Result<LookupResults<CompanyId, bool>>;
}
