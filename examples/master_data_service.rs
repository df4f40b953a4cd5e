//! An implementation of `docs/master-data.openapi.json` that reads the `md_` tables. A production
//! service would read its own data sources instead.
//!
//! ```sh
//! MASTER_DATA_TOKEN=secret cargo run --example master_data_service
//! ```

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use itertools::Itertools;
use selection_executor::db::config::ConnectionConfig;
use selection_executor::db::{AccessMode, Pool, PoolSettings};
use selection_executor::domain::cycle::{FactSelection, SubjectFacts};
use selection_executor::domain::script::{ColumnSet, Scalar, ScriptRecord};
use selection_executor::schema::{MappedSchema, SchemaSettings};
use selection_executor::storage::master_data::{
    GrantKey, LookupEntry, LookupRequest, LookupResponse, LookupResults, MasterData,
    MasterDataTables, PartnerLocator, PartnerRecord, RequestContext,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use xxl::AccessToken;

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("DATABASE_URL").context("set DATABASE_URL")?;
    let address = ConnectionConfig::parse(&url).map_err(anyhow::Error::msg)?;
    let lease = Duration::from_secs(30);
    let db = Pool::new(PoolSettings {
        connection_config: address,
        lease_duration: lease,
        access: AccessMode::Read,
        max_connections: 8,
        min_idle_connections: 1,
    });
    let platform = MappedSchema::inspect(&db, &SchemaSettings::default()).await?.into();
    let token = std::env::var("MASTER_DATA_TOKEN").ok().map(Into::into);
    let token = AccessToken::parse("MASTER_DATA_TOKEN", token.as_ref())?
        .context("set MASTER_DATA_TOKEN")?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:8090").await?;
    eprintln!("MASTER_DATA_URL=http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, create_router(MasterDataTables { db, platform }, token)).await?)
}

pub fn create_router(tables: MasterDataTables, token: AccessToken) -> Router {
    let source = Arc::new(ServiceState { tables, token });
    let partners = source.create_route(async |source, context, partners: Vec<_>| {
        let mut entries = Vec::new();
        for partner in partners {
            let context = RequestContext { partner, ..context };
            let record = source.tables.get_partner(context, &ColumnSet::All).await?;
            entries.push(LookupEntry { key: partner, value: record.map(encode_partner) });
        }
        Ok(entries)
    });
    let station_links = source.create_route(async |source, context, keys: Vec<PartnerLocator>| {
        let locators = keys.iter().map(|key| key.locator).collect_vec();
        let results = source.tables.get_station_links(context, &locators).await?;
        build_entries(keys, &results, |key| key.locator)
    });
    let cycle_facts = source.create_route(async |source, context, keys: Vec<_>| {
        let results = source.tables.get_cycle_facts(context, &keys, &FactSelection::ALL).await?;
        let encode = |key| Ok(LookupEntry { value: encode_facts(results.get(&key)?), key });
        keys.into_iter().map(encode).collect()
    });
    let project_accounts = source.create_route(async |source, context, keys: Vec<_>| {
        let results = source.tables.get_project_accounts(context, &keys).await?;
        build_entries(keys, &results, |key| *key)
    });
    let grants = source.create_route(async |source, _, keys: Vec<GrantKey>| {
        let mut entries = Vec::new();
        let keys_by_operator =
            keys.into_iter().into_group_map_by(|key| (key.operator_id, key.partner_org_id));
        for ((operator, partner), keys) in keys_by_operator {
            let companies = keys.iter().map(|key| key.project_company_id).collect_vec();
            let results = source.tables.get_grants(operator, partner, &companies).await?;
            entries.extend(build_entries(keys, &results, |key| key.project_company_id)?);
        }
        Ok(entries)
    });
    Router::new()
        .route("/partners", partners)
        .route("/station-links", station_links)
        .route("/cycle-facts", cycle_facts)
        .route("/project-accounts", project_accounts)
        .route("/grants", grants)
}

/// Encodes each column of `row` as a camel-case property. Nulls are written explicitly, because a
/// script that reads an omitted extra property fails.
fn encode_row(row: &ScriptRecord) -> Value {
    let properties = row.iter().map(|(column, value)| {
        let mut words = column.split('_');
        let mut name = words.next().unwrap_or_default().to_owned();
        for word in words {
            let mut characters = word.chars();
            name.extend(characters.next().map(|first| first.to_ascii_uppercase()));
            name.extend(characters);
        }
        let value = match value {
            // The executor rejects the JSON number -1, because some serializers write it for null.
            Scalar::Integer(-1) => json!("-1"),
            Scalar::Integer(number) => json!(number),
            Scalar::Decimal(digits) => digits.parse().unwrap_or_default(),
            other => json!(other.to_text()),
        };
        (name, value)
    });
    Value::Object(properties.collect())
}

fn encode_partner(record: PartnerRecord) -> Value {
    let mut partner = encode_row(&record.row);
    partner["compositeRules"] = record.composite_rules.iter().map(encode_row).collect();
    partner
}

fn encode_facts(facts: &SubjectFacts) -> Value {
    let station = json!(facts.station.as_ref().map(encode_row));
    let small_account = json!(facts.small_account.as_ref().map(encode_row));
    json!({
        "filingMode": station["filingMode"],
        "rentPayMethod": station["rentPayMethod"],
        "payMethodChangeType": small_account["payMethodChangeType"],
        "latestBillMonth": facts.latest_bill_month,
        // Only rule scripts read `station` and `smallAccount`.
        "station": station,
        "smallAccount": small_account,
    })
}

/// Pairs each of `keys` with its value in `results`.
fn build_entries<K, Q: Eq + Hash + Serialize, V: Clone>(
    keys: Vec<K>,
    results: &LookupResults<Q, V>,
    to_lookup_key: fn(&K) -> Q,
) -> Result<Vec<LookupEntry<K, V>>> {
    keys.into_iter()
        .map(|key| Ok(LookupEntry { value: results.get(&to_lookup_key(&key))?.clone(), key }))
        .collect()
}

struct ServiceState {
    tables: MasterDataTables,
    token: AccessToken,
}

impl ServiceState {
    /// Creates a route that returns each requested key with the value from `look_up`. A failure
    /// must produce an error status, never an empty value.
    fn create_route<K, V, F>(
        self: &Arc<Self>,
        look_up: impl Fn(Arc<Self>, RequestContext, Vec<K>) -> F + Clone + Send + Sync + 'static,
    ) -> MethodRouter
    where
        K: Serialize + DeserializeOwned + Send + 'static,
        V: Serialize + 'static,
        F: Future<Output = Result<Vec<LookupEntry<K, V>>>> + Send,
    {
        let source = self.clone();
        post(move |headers: HeaderMap, Json(request): Json<LookupRequest<K>>| async move {
            let bearer_token = headers
                .get("authorization")
                .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
            if !bearer_token.is_some_and(|bearer_token| source.token.matches(bearer_token)) {
                return Err(StatusCode::UNAUTHORIZED);
            }
            let context =
                RequestContext { partner: request.partner_org_id, base_month: request.base_month };
            let entries = look_up(source, context, request.keys)
                .await
                .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
            Ok(Json(LookupResponse { answers: entries }))
        })
    }
}
