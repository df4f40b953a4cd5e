//! The HTTP client of the master-data service in `docs/master-data.openapi.json`. Each response
//! repeats the requested keys with their values, so that an incomplete response is detectable.

use std::convert::identity;
use std::hash::Hash;

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::lookup_results::LookupResults;
use super::partner::PartnerRecord;
use super::response::{Node, decode_account, decode_facts, decode_partner};
use super::source::{MasterData, RequestContext};
use crate::domain::cycle::{CycleSubject, FactSelection, SubjectFacts};
use crate::domain::ids::{
    CompanyId, OperatorId, PartnerAccountId, PartnerBillId, PartnerId, SmallAccountId, StationId,
};
use crate::domain::item::Locator;
use crate::domain::month::Month;
use crate::domain::script::ColumnSet;
use crate::storage::accounts::Account;

const MAX_KEYS_PER_REQUEST: usize = 5000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LookupRequest<K> {
    pub partner_org_id: PartnerId,
    pub base_month: Month,
    pub keys: Vec<K>,
}

#[derive(Serialize, Deserialize)]
pub struct LookupResponse<K, V> {
    pub answers: Vec<LookupEntry<K, V>>,
}

#[derive(Serialize, Deserialize)]
pub struct LookupEntry<K, V> {
    pub key: K,
    /// The property may be omitted only on routes whose value is nullable.
    pub value: V,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PartnerLocator {
    pub partner_org_id: PartnerId,
    #[serde(flatten)]
    pub locator: Locator,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GrantKey {
    pub operator_id: OperatorId,
    pub partner_org_id: PartnerId,
    pub project_company_id: CompanyId,
}

/// A lookup key that can be decoded from a response.
trait Key: Copy + Eq + Hash + Serialize {
    /// Whether the `value` property for this key type may be null or omitted.
    const HAS_OPTIONAL_VALUE: bool = false;

    fn from_node(key: Node<'_>) -> Result<Self>;
}

impl Key for PartnerId {
    const HAS_OPTIONAL_VALUE: bool = true;

    fn from_node(key: Node<'_>) -> Result<Self> {
        key.read_integer().map(Self)
    }
}

impl Key for CompanyId {
    const HAS_OPTIONAL_VALUE: bool = true;

    fn from_node(key: Node<'_>) -> Result<Self> {
        key.read_integer().map(Self)
    }
}

impl Key for PartnerLocator {
    fn from_node(key: Node<'_>) -> Result<Self> {
        let id = key.require_property("id")?.read_integer()?;
        let locator_type = key.require_property("type")?;
        let locator = match locator_type.get_json().as_str() {
            Some("ACCOUNT") => Locator::Account(PartnerAccountId(id)),
            Some("BILL") => Locator::Bill(PartnerBillId(id)),
            _ => bail!(locator_type.create_error("must be ACCOUNT or BILL")),
        };
        Ok(Self { partner_org_id: Key::from_node(key.require_property("partnerOrgId")?)?, locator })
    }
}

impl Key for CycleSubject {
    fn from_node(key: Node<'_>) -> Result<Self> {
        let read_id = |name| {
            let id = key.get_property(name)?;
            (!id.is_null()).then(|| id.read_integer()).transpose()
        };
        Ok(Self {
            station_id: read_id("stationId")?.map(StationId),
            small_account_id: read_id("smallAccountId")?.map(SmallAccountId),
        })
    }
}

impl Key for GrantKey {
    fn from_node(key: Node<'_>) -> Result<Self> {
        Ok(Self {
            operator_id: OperatorId(key.require_property("operatorId")?.read_integer()?),
            partner_org_id: Key::from_node(key.require_property("partnerOrgId")?)?,
            project_company_id: Key::from_node(key.require_property("projectCompanyId")?)?,
        })
    }
}

/// Error context that identifies a failure of the master-data service, with the requested route.
#[derive(Debug, thiserror::Error)]
#[error("master data, {0}")]
pub struct MasterDataServiceError(String);

/// Sends requests to the service. The entry point supplies the implementation.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Posts the JSON `body` to `route`, and returns the response body.
    async fn post_json(&self, route: &str, body: Vec<u8>) -> Result<Vec<u8>>;
}

pub struct MasterDataClient {
    transport: Box<dyn Transport>,
}

impl MasterDataClient {
    pub fn new(transport: impl Transport + 'static) -> Self {
        Self { transport: Box::new(transport) }
    }

    /// Requests the value of each element of `requested`. `to_key` converts an element to its JSON
    /// key.
    async fn request_values<Q: Copy + Eq + Hash, K: Key, V: Clone>(
        &self,
        route: &str,
        context: RequestContext,
        requested: &[Q],
        to_key: impl Fn(Q) -> K,
        decode_value: impl Fn(K, Node<'_>) -> Result<V>,
    ) -> Result<LookupResults<Q, V>> {
        let mut values = Vec::with_capacity(requested.len());
        for chunk in requested.chunks(MAX_KEYS_PER_REQUEST) {
            let request = LookupRequest {
                partner_org_id: context.partner,
                base_month: context.base_month,
                keys: chunk.iter().copied().map(&to_key).collect(),
            };
            let response = self.transport.post_json(route, serde_json::to_vec(&request)?).await;
            let decoded = response
                .and_then(|response| decode_response(&response, &request.keys, &decode_value))
                .with_context(|| MasterDataServiceError(route.into()))?;
            values.extend(chunk.iter().copied().zip(decoded));
        }
        Ok(values.into_iter().collect())
    }
}

/// Fails if the response envelope of a Spring service reports a failure.
fn check_envelope(root: Node<'_>) -> Result<()> {
    let code = root.get_property("code")?.get_json();
    let code =
        (!code.is_null()).then(|| code.as_str().map_or_else(|| code.to_string(), str::to_owned));
    // The common Spring templates use code 0 or 200 for success. The envelope's message is not
    // included in the error, because it may contain sensitive data.
    let is_success =
        |code: &str| code == "200" || (!code.is_empty() && code.bytes().all(|digit| digit == b'0'));
    let success = root.get_property("success")?;
    let has_failed = !success.is_null() && !success.read_bool()?;
    if has_failed || code.as_deref().is_some_and(|code| !is_success(code)) {
        bail!(
            "the response envelope reports a failure, code {:.40}",
            code.unwrap_or_default().escape_debug().to_string()
        );
    }
    Ok(())
}

/// Decodes the value of each of `keys`, in the same order.
fn decode_response<K: Key, V: Clone>(
    response: &[u8],
    keys: &[K],
    decode_value: impl Fn(K, Node<'_>) -> Result<V>,
) -> Result<Vec<V>> {
    let json: Value = serde_json::from_slice(response).map_err(|error| {
        anyhow!(
            "malformed response: $ is not JSON at line {} column {}",
            error.line(),
            error.column()
        )
    })?;
    let root = Node::new(&json);
    check_envelope(root)?;
    let data = root.get_property("data")?;
    let container = if data.is_null() { root } else { data };
    let list =
        if data.get_json().is_array() { data } else { container.require_property("answers")? };

    let mut values: FxHashMap<K, Option<V>> = keys.iter().map(|key| (*key, None)).collect();
    list.map_elements(|entry| {
        let key_node = entry.require_property("key")?;
        let key = K::from_node(key_node)?;
        let Some(slot) = values.get_mut(&key) else {
            // A key that was not requested is ignored, unless it has -1 where the request had null.
            let properties = key_node.get_json().as_object().into_iter().flatten();
            for (name, _) in properties.filter(|(_, value)| **value == -1) {
                key_node.get_property(name)?.read_optional_integer()?;
            }
            return Ok(());
        };
        ensure!(slot.is_none(), key_node.create_error("is a duplicate key"));
        let value = if K::HAS_OPTIONAL_VALUE {
            entry.get_property("value")
        } else {
            entry.require_property("value")
        };
        *slot = Some(decode_value(key, value?)?);
        Ok(())
    })?;
    let results: LookupResults<K, V> =
        values.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    keys.iter().map(|key| results.get(key).cloned()).collect()
}

#[async_trait]
impl MasterData for MasterDataClient {
    async fn get_partner(
        &self,
        context: RequestContext,
        extra_columns: &ColumnSet,
    ) -> Result<Option<PartnerRecord>> {
        let decode = |partner, value: Node<'_>| {
            (!value.is_null()).then(|| decode_partner(value, partner, extra_columns)).transpose()
        };
        let results =
            self.request_values("partners", context, &[context.partner], identity, decode).await?;
        results.get(&context.partner).cloned()
    }

    async fn get_station_links(
        &self,
        context: RequestContext,
        locators: &[Locator],
    ) -> Result<LookupResults<Locator, Vec<StationId>>> {
        let to_key = |locator| PartnerLocator { partner_org_id: context.partner, locator };
        let decode = |_, value: Node<'_>| {
            value.map_elements(|station| {
                let id = station.read_optional_integer()?.map(StationId);
                id.ok_or_else(|| station.create_error("must not be null"))
            })
        };
        self.request_values("station-links", context, locators, to_key, decode).await
    }

    async fn get_cycle_facts(
        &self,
        context: RequestContext,
        subjects: &[CycleSubject],
        selection: &FactSelection,
    ) -> Result<LookupResults<CycleSubject, SubjectFacts>> {
        let decode = |subject, value: Node<'_>| decode_facts(value, subject, selection);
        self.request_values("cycle-facts", context, subjects, identity, decode).await
    }

    async fn get_project_accounts(
        &self,
        context: RequestContext,
        companies: &[CompanyId],
    ) -> Result<LookupResults<CompanyId, Option<Account>>> {
        let decode =
            |_, value: Node<'_>| (!value.is_null()).then(|| decode_account(value)).transpose();
        self.request_values("project-accounts", context, companies, identity, decode).await
    }

    async fn get_grants(
        &self,
        operator: OperatorId,
        partner: PartnerId,
        companies: &[CompanyId],
    ) -> Result<LookupResults<CompanyId, bool>> {
        let to_key = |company| GrantKey {
            operator_id: operator,
            partner_org_id: partner,
            project_company_id: company,
        };
        let context = RequestContext::for_current_month(partner);
        self.request_values("grants", context, companies, to_key, |_, value| value.read_bool())
            .await
    }
}
