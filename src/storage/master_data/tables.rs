//! Reads master data from the platform's tables or views, or from the `md_` tables that `migrate`
//! creates.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use async_trait::async_trait;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::lookup_results::LookupResults;
use super::partner::PartnerRecord;
use super::source::{MasterData, RequestContext};
use crate::db::{FromCell, NULL, Pool, Query, Sql, ToSql};
use crate::domain::cycle::{CycleSubject, FactSelection, SubjectFacts};
use crate::domain::ids::{CompanyId, Id, OperatorId, PartnerId, SmallAccountId, StationId};
use crate::domain::item::Locator;
use crate::domain::scope::CompanyScope;
use crate::domain::script::{ColumnSet, ScriptRecord};
use crate::schema::catalog::ACCOUNT_FIELDS;
use crate::schema::catalog::TableId::{
    Accounts, CycleRules, Grants, LatestBills, Partners, ProjectAccounts, SmallAccounts,
    StationLinks, Stations,
};
use crate::schema::profile::Fill;
use crate::schema::profile::codes::{ACCOUNT, BILL, CodeSet};
use crate::schema::{MappedSchema, MappedTable, sql, statement};
use crate::storage::accounts::Account;
use crate::storage::{KeySet, RecordReader, server};

pub struct MasterDataTables {
    pub db: Pool,
    pub platform: Arc<MappedSchema>,
}

/// Rows indexed by key. Identical duplicates are allowed, because a view may repeat a row. A key
/// with different rows maps to `None`, and its lookup fails.
struct RowsByKey<'a, K, V> {
    table: &'a MappedTable,
    rows: FxHashMap<K, Option<V>>,
}

impl<'a, K: Eq + Hash + std::fmt::Debug, V: PartialEq + Clone> RowsByKey<'a, K, V> {
    fn new(table: &'a MappedTable, entries: Vec<(K, V)>) -> Self {
        let mut rows = FxHashMap::default();
        for (key, value) in entries {
            match rows.entry(key) {
                Entry::Vacant(entry) => _ = entry.insert(Some(value)),
                Entry::Occupied(mut entry) => _ = entry.get_mut().take_if(|first| *first != value),
            }
        }
        Self { table, rows }
    }

    fn get(&self, key: Option<K>) -> Result<Option<V>> {
        match key.and_then(|key| self.rows.get_key_value(&key)) {
            Some((key, None)) => bail!(
                "{} has different rows for {key:?}, expected one: add a `where` for this table to the profile",
                self.table.name
            ),
            entry => Ok(entry.and_then(|(_, value)| value.clone())),
        }
    }
}

impl RequestContext {
    fn render_source(self, table: &MappedTable) -> Sql {
        table.render_source(self.partner, self.base_month)
    }

    /// Selects `columns` of the rows whose `key_column` is in `keys`. The result may include other
    /// rows in the same key range.
    fn select_records<'a, K: Id + FromCell + Send + 'a>(
        self,
        tag: &str,
        table: &MappedTable,
        key_column: &str,
        keys: impl Iterator<Item = K>,
        columns: Option<&ColumnSet>,
    ) -> Query<'a, Vec<(K, ScriptRecord)>> {
        let Some(columns) = columns else { return Query::from_value(Vec::new()) };
        let reader = Arc::new(RecordReader::for_table(table, columns, columns));
        let source = self.render_source(table);
        KeySet::from_iter(keys).query_by_range_or_list(|key_condition| {
            let select = statement!(
                tag,
                table,
                "SELECT :key, :columns FROM :source WHERE :condition AND {rows}",
                key = table.get_column_sql(key_column),
                columns = reader.select_list,
                source,
                condition = table.expand_template(
                    &format!("{{{key_column}}} :key_condition"),
                    &[("key_condition", &key_condition)]
                )
            );
            let reader = reader.clone();
            select.fetch_all(move |row| Ok((row.read()?, reader.read(row))))
        })
    }
}

impl MasterDataTables {
    /// Selects the links of the `locator_type` locators in `keys`. The result may include other
    /// links in the same key range.
    fn select_links<'a>(
        &self,
        context: RequestContext,
        locator_type: &str,
        keys: KeySet,
    ) -> Query<'a, Vec<(i64, StationId)>> {
        let table = &self.platform[StationLinks];
        keys.query_by_range_or_list(|key_condition| {
            let select = statement!(
                "master.links",
                table,
                "SELECT {locator_id}, {station_id} FROM :source
                 WHERE {partner_org_id} = :partner AND {locator_type} IN (:types) AND {locator_id} :key_condition
                   AND {station_id} IS NOT NULL AND {rows}",
                source = context.render_source(table),
                partner = context.partner,
                types = table.list_codes("locator_type", &[locator_type]),
                key_condition
            );
            select.fetch_all(|row| Ok((row.read()?, row.read()?)))
        })
    }
}

#[async_trait]
impl MasterData for MasterDataTables {
    async fn require_data(&self) -> Result<()> {
        let table = &self.platform[Partners];
        ensure!(
            self.db.run(server::has_rows(table)).await?,
            "{} has no partner rows: map the md_ tables to the platform's own in the profile, or set MASTER_DATA_URL",
            table.name
        );
        Ok(())
    }

    async fn get_partner(
        &self,
        context: RequestContext,
        extra_columns: &ColumnSet,
    ) -> Result<Option<PartnerRecord>> {
        let partner = context.partner;
        let select = |tag: &str, table: &MappedTable, order: Sql| {
            let reader = RecordReader::for_table(table, &ColumnSet::All, extra_columns);
            let select = statement!(
                tag,
                table,
                "SELECT :columns FROM :source WHERE {partner_org_id} = :partner AND {rows} :order",
                columns = reader.select_list,
                source = context.render_source(table),
                partner,
                order
            );
            select.fetch_all(move |row| Ok(reader.read(row)))
        };
        let table = &self.platform[Partners];
        let rows = select("master.partner", table, Sql::default());
        let rule_table = &self.platform[CycleRules];
        let rules =
            select("master.cycle_rules", rule_table, sql!(rule_table, "ORDER BY {priority}"));
        let (rows, composite_rules) = self.db.run_in_snapshot(rows.and(rules)).await?;
        let rows = rows.into_iter().map(|row| (partner, row)).collect();
        Ok(RowsByKey::new(table, rows).get(Some(partner))?.map(|row| PartnerRecord {
            cycle_effective_month: row
                .get_text("cycle_effective_month")
                .map(|text| table.get_month_format().normalize_month(text)),
            row,
            composite_rules,
        }))
    }

    async fn check_locator_types(&self, context: RequestContext) -> Result<()> {
        let table = &self.platform[StationLinks];
        let partner = context.partner;
        let select = statement!(
            "master.link_types",
            table,
            "SELECT {locator_type} FROM :source
             WHERE {partner_org_id} = :partner AND {locator_type} NOT IN (:types) AND {rows} LIMIT 1",
            source = context.render_source(table),
            partner,
            types = table.list_codes("locator_type", &[ACCOUNT, BILL])
        );
        if let Some(code) = self.db.run(select.fetch_optional(|row| row.read::<String>())).await? {
            let name = self.platform.codes().require_name(CodeSet::LocatorType, &code);
            name.map_err(|error| anyhow!("a station link of partner {partner}: {error}"))?;
        }
        Ok(())
    }

    async fn get_station_links(
        &self,
        context: RequestContext,
        locators: &[Locator],
    ) -> Result<LookupResults<Locator, Vec<StationId>>> {
        let (accounts, bills): (Vec<_>, Vec<_>) =
            locators.iter().partition_map(|locator| match *locator {
                Locator::Account(id) => itertools::Either::Left(id),
                Locator::Bill(id) => itertools::Either::Right(id),
            });
        let accounts = self.select_links(context, ACCOUNT, KeySet::from_iter(accounts));
        let query = accounts.and(self.select_links(context, BILL, KeySet::from_iter(bills)));
        let (accounts, bills) = self.db.run(query).await?;
        let [accounts, bills] = [accounts, bills]
            .map(|links| links.into_iter().into_group_map_with_hasher(rustc_hash::FxBuildHasher));
        let stations = |locator: &Locator| match locator {
            Locator::Account(id) => accounts.get(&id.0),
            Locator::Bill(id) => bills.get(&id.0),
        };
        Ok(locators
            .iter()
            .map(|locator| (*locator, stations(locator).cloned().unwrap_or_default()))
            .collect())
    }

    async fn find_locators(
        &self,
        context: RequestContext,
        station: StationId,
    ) -> Result<Option<Vec<Locator>>> {
        let table = &self.platform[StationLinks];
        let select_locators = |locator_type: &str| {
            statement!(
                "master.locators",
                table,
                "SELECT {locator_id} FROM :source
                 WHERE {partner_org_id} = :partner AND {locator_type} IN (:types)
                   AND {station_id} = :station AND {rows}",
                source = context.render_source(table),
                partner = context.partner,
                types = table.list_codes("locator_type", &[locator_type]),
                station
            )
        };
        let accounts = select_locators(ACCOUNT).fetch_all(|row| row.read().map(Locator::Account));
        let bills = select_locators(BILL).fetch_all(|row| row.read().map(Locator::Bill));
        Ok(Some(self.db.run(Query::all([accounts, bills])).await?.concat()))
    }

    async fn get_cycle_facts(
        &self,
        context: RequestContext,
        subjects: &[CycleSubject],
        selection: &FactSelection,
    ) -> Result<LookupResults<CycleSubject, SubjectFacts>> {
        let [stations, accounts, bills] =
            [Stations, SmallAccounts, LatestBills].map(|id| &self.platform[id]);
        let list_accounts = || subjects.iter().filter_map(|subject| subject.small_account_id);
        let station_rows = context.select_records(
            "master.stations",
            stations,
            "station_id",
            subjects.iter().filter_map(|subject| subject.station_id),
            selection.station.as_ref(),
        );
        let account_rows = context.select_records(
            "master.small_accounts",
            accounts,
            "small_account_id",
            list_accounts(),
            selection.small_account.as_ref(),
        );
        let latest = KeySet::from_iter(list_accounts().filter(|_| selection.has_latest_bill)).query_by_range_or_list(|key_condition| {
            let select = statement!(
                "master.latest_bills",
                bills,
                "SELECT {small_account_id}, {station_id}, {bill_yearmonth} FROM :source
                 WHERE {small_account_id} :key_condition AND {station_id} IS NOT NULL AND {bill_yearmonth} IS NOT NULL AND {rows}",
                source = context.render_source(bills), key_condition
            );
            select.fetch_all(|row| Ok(((row.read()?, row.read()?), bills.get_month_format().parse_month(&row.read::<String>()?))))
        });
        let ((station_rows, account_rows), latest) =
            self.db.run(station_rows.and(account_rows).and(latest)).await?;
        let station_rows = RowsByKey::new(stations, station_rows);
        let account_rows = RowsByKey::new(accounts, account_rows);
        let latest = RowsByKey::<(SmallAccountId, StationId), _>::new(bills, latest);

        let get_facts = |subject: &CycleSubject| {
            let CycleSubject { station_id, small_account_id } = *subject;
            let month = latest.get(small_account_id.zip(station_id))?.transpose();
            let facts = SubjectFacts {
                station: station_rows.get(station_id)?,
                small_account: account_rows.get(small_account_id)?,
                latest_bill_month: month
                    .map_err(|reason| anyhow!("{}, for {subject:?}: {reason}", bills.name))?,
            };
            Ok((*subject, facts))
        };
        subjects.iter().map(get_facts).collect()
    }

    async fn get_project_accounts(
        &self,
        context: RequestContext,
        companies: &[CompanyId],
    ) -> Result<LookupResults<CompanyId, Option<Account>>> {
        let table = &self.platform[ProjectAccounts];
        let copied =
            self.platform[Accounts].list_fills().filter_map(|(_, fill)| match &fill.value {
                Fill::Copy { row, .. } => Some((row.clone(), table.find_physical_column(row))),
                _ => None,
            });
        let (names, fill_sources): (Vec<_>, Vec<_>) = copied.unzip();
        let columns = ACCOUNT_FIELDS
            .map(|name| table.get_column(name))
            .into_iter()
            .chain(fill_sources)
            .collect_vec();
        let select = statement!(
            "master.accounts",
            table,
            "SELECT {project_company_id}, :columns
             FROM :source WHERE {project_company_id} IN (:companies) AND {rows}",
            source = context.render_source(table),
            columns = columns
                .iter()
                .map(|column| column.map_or(NULL, |column| column.sql.clone()))
                .collect_vec(),
            companies
        );
        let query = select.fetch_all(|row| {
            let company = row.read()?;
            let cells = row.read_remaining();
            let text =
                |index: usize| Some(String::from_utf8_lossy(cells[index].as_ref()?).into_owned());
            let stored = |index: usize| {
                columns[index].map_or(NULL, |column| {
                    column.column_type.decode_value(cells[index].as_deref()).to_sql()
                })
            };
            let [account_name, bank_name, account_no] = std::array::from_fn(text);
            let stored_fields = Some(std::array::from_fn(stored));
            let further = names.iter().cloned().zip((ACCOUNT_FIELDS.len()..).map(stored)).collect();
            Ok((
                company,
                Account {
                    account_name,
                    bank_name,
                    account_no,
                    stored_fields,
                    copied_columns: further,
                },
            ))
        });
        let accounts = RowsByKey::new(table, self.db.run(query).await?);
        companies.iter().map(|company| Ok((*company, accounts.get(Some(*company))?))).collect()
    }

    async fn get_grants(
        &self,
        operator: OperatorId,
        partner: PartnerId,
        companies: &[CompanyId],
    ) -> Result<LookupResults<CompanyId, bool>> {
        let table = &self.platform[Grants];
        let select = statement!(
            "master.grants",
            table,
            "SELECT {project_company_id} FROM :source WHERE {operator_id} = :operator
               AND {partner_org_id} = :partner AND {project_company_id} IN (:companies) AND {rows}",
            source = RequestContext::for_current_month(partner).render_source(table),
            operator,
            partner,
            companies
        );
        let granted = CompanyScope::from_iter(self.db.run(select.fetch_column()).await?);
        Ok(companies.iter().map(|company| (*company, granted.contains(*company))).collect())
    }
}
