use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use selection_executor::domain::cycle::{CycleSubject, FactSelection, SubjectFacts};
use selection_executor::domain::ids::{CompanyId, OperatorId, PartnerId, StationId};
use selection_executor::domain::item::Locator;
use selection_executor::domain::script::ColumnSet;
use selection_executor::storage::context::AppContext;
use selection_executor::storage::master_data::{
    Account, LookupResults, MasterData, PartnerRecord, RequestContext,
};

/// Returns a context that calls `hook` with the method's name before each master-data lookup.
/// `hook` can fail, panic or block the build at a known point outside any transaction.
pub fn intercept_master_data<F>(
    services: &AppContext,
    hook: impl Fn(&'static str) -> F + Send + Sync + 'static,
) -> AppContext
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let intercepted = InterceptedMasterData(
        services.master_data.clone(),
        Box::new(move |method| hook(method).boxed()),
    );
    AppContext { master_data: Arc::new(intercepted), ..services.clone() }
}

type MasterDataInterceptor =
    Box<dyn Fn(&'static str) -> BoxFuture<'static, Result<()>> + Send + Sync>;

struct InterceptedMasterData(Arc<dyn MasterData>, MasterDataInterceptor);

#[async_trait]
impl MasterData for InterceptedMasterData {
    async fn get_partner(
        &self,
        context: RequestContext,
        extra_columns: &ColumnSet,
    ) -> Result<Option<PartnerRecord>> {
        self.1("partner").await?;
        self.0.get_partner(context, extra_columns).await
    }

    async fn get_station_links(
        &self,
        context: RequestContext,
        locators: &[Locator],
    ) -> Result<LookupResults<Locator, Vec<StationId>>> {
        self.1("station_links").await?;
        self.0.get_station_links(context, locators).await
    }

    async fn check_locator_types(&self, context: RequestContext) -> Result<()> {
        self.0.check_locator_types(context).await
    }

    async fn get_cycle_facts(
        &self,
        context: RequestContext,
        subjects: &[CycleSubject],
        selection: &FactSelection,
    ) -> Result<LookupResults<CycleSubject, SubjectFacts>> {
        self.1("cycle_facts").await?;
        self.0.get_cycle_facts(context, subjects, selection).await
    }

    async fn get_project_accounts(
        &self,
        context: RequestContext,
        companies: &[CompanyId],
    ) -> Result<LookupResults<CompanyId, Option<Account>>> {
        self.1("project_accounts").await?;
        self.0.get_project_accounts(context, companies).await
    }

    async fn get_grants(
        &self,
        operator: OperatorId,
        partner: PartnerId,
        companies: &[CompanyId],
    ) -> Result<LookupResults<CompanyId, bool>> {
        self.0.get_grants(operator, partner, companies).await
    }
}
