//! The Java baseline, which measures only the time spent waiting for the database.
//!
//! It sends the statements that the Java job's description lists: a count, and for each batch the
//! bound, resolve, insert, normalise and snapshot steps. The job's source is unavailable, so this
//! is an optimistic reconstruction: every step is set-based, both snapshots share one UPDATE,
//! master data and the JVM cost nothing, and collisions and station locks are not marked.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use selection_executor::commands::session;
use selection_executor::db::config::build_connect_options;
use selection_executor::domain::cycle::{CyclePolicy, CycleSubject, FactSelection};
use selection_executor::domain::ids::{PartnerAccountId, PartnerBillId, SessionId, SmallAccountId};
use selection_executor::domain::item::{Locator, StationMatch};
use selection_executor::domain::scope::LedgerSelection;
use selection_executor::domain::script::ColumnSet;
use selection_executor::domain::session::Session;
use selection_executor::storage::LockMode;
use selection_executor::storage::master_data::{RequestContext, parse_partner_config};
use serde_json::json;
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, Row};

use crate::support::TestContext;

const ITEMS: &str = "selection_session_item";
const BATCH_SIZE: i64 = 2500;
const COPIED_COLUMNS: &str = "partner_org_id, project_company_id, partner_station_id, partner_bill_id,
    partner_account_id, small_bill_id, small_account_id, payment_status, pre_rent_check_result,
    supplementary_flag, farmer_rent_different, farmer_account_different, capacity_different, pre_rent,
    paid_amount, current_payment_amount, available_payable_amount";

async fn list_columns_after(world: &TestContext, table: &str, position: u8) -> String {
    let columns = format!(
        "SELECT column_name FROM information_schema.columns WHERE table_schema = DATABASE()
         AND table_name = '{table}' AND ordinal_position > {position} ORDER BY ordinal_position"
    );
    world.query_rows(columns).await.join(", ")
}

pub struct JavaBaseline<'a> {
    world: &'a TestContext,
    connection: MySqlConnection,
    bill_columns: String,
    elapsed: Duration,
}

impl<'a> JavaBaseline<'a> {
    pub async fn new(world: &'a TestContext, url: &str) -> Self {
        let mut connection = build_connect_options(url).unwrap().connect().await.unwrap();
        connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await.unwrap();
        if world.query_row("SELECT VERSION()").await.contains("MariaDB") {
            // With materialization, MariaDB copies the whole lock table for each batch.
            connection.execute("SET optimizer_switch = 'materialization=off'").await.unwrap();
        }
        let bill_columns =
            list_columns_after(world, "fi_resident_income_payment_order_bill", 6).await;
        Self { world, connection, bill_columns, elapsed: Duration::ZERO }
    }

    pub async fn build(&mut self, id: SessionId) -> Duration {
        let services = &self.world.services;
        let session = services
            .db
            .run(session::require_session(&services.platform, id, LockMode::None))
            .await
            .unwrap();
        let task = |status| {
            format!(
                "UPDATE fi_async_task SET task_status = {status} WHERE id = {}",
                session.active_task.unwrap()
            )
        };
        self.execute_timed(task(1)).await;
        self.update_session(
            id,
            "status = 'BUILDING', build_lease_version = build_lease_version + 1",
        )
        .await;
        if session.is_revise() {
            self.insert_retained_items(&session).await;
        }
        self.insert_candidates(&session).await;
        self.update_session(
            id,
            "status = 'READY', active_task_id = NULL, build_lease_expire_time = NULL",
        )
        .await;
        self.execute_timed(task(2)).await;
        std::mem::take(&mut self.elapsed)
    }

    async fn execute_timed(&mut self, statement: String) -> Vec<MySqlRow> {
        let started = Instant::now();
        let rows = self.connection.fetch_all(AssertSqlSafe(statement)).await.unwrap();
        self.elapsed += started.elapsed();
        rows
    }

    async fn update_session(&mut self, id: SessionId, changes: &str) {
        self.execute_timed(format!("UPDATE selection_session SET {changes} WHERE id = {id}")).await;
    }

    /// Renews the lease, and returns the last id of the next batch of `size` rows after `cursor`.
    async fn find_batch_end(
        &mut self,
        id: SessionId,
        rows: &str,
        cursor: i64,
        size: i64,
    ) -> Option<i64> {
        self.update_session(
            id,
            "build_heartbeat_time = NOW(), build_lease_expire_time = NOW() + INTERVAL 10 MINUTE",
        )
        .await;
        let bound = format!(
            "SELECT MAX(id), COUNT(*) FROM (SELECT id FROM {rows} AND id > {cursor} ORDER BY id \
             LIMIT {size}) b"
        );
        self.execute_timed(bound).await[0].get(0)
    }

    async fn insert_retained_items(&mut self, session: &Session) {
        let id = session.id;
        let columns = self.bill_columns.clone();
        let mut cursor = 0;
        let bills = format!(
            "fi_resident_income_payment_order_bill FORCE INDEX (idx_order_version_round)
             WHERE payment_order_id = {} AND data_version = 3 AND submit_round = 2 AND deleted = 0
               AND project_company_id IN ({})",
            session.order.unwrap(),
            session.parse_selection().unwrap().companies
        );
        while let Some(end) = self.find_batch_end(id, &bills, cursor, BATCH_SIZE).await {
            self.execute_timed(format!(
                "SELECT COUNT(*) FROM {ITEMS} WHERE session_id = {id} AND \
                source_order_bill_id BETWEEN {cursor} + 1 AND {end}"
            ))
            .await;
            self.execute_timed(format!(
                "INSERT IGNORE INTO {ITEMS} (session_id, source_order_bill_id, \
                 initial_split_type, final_split_type,
                   final_item_status, revise_origin, included_in_revise, {columns})
                 SELECT {id}, id, split_type, split_type, IF(split_type = 10, 'PAYABLE', 'UNQUALIFIED'),
                   'RETAINED_ORIGINAL', 1, {columns} FROM {bills} AND id > {cursor} AND id <= {end}"
            ))
            .await;
            self.update_session(id, &format!("last_diff_id = {end}")).await;
            cursor = end;
        }
        self.execute_timed(format!(
            "UPDATE {ITEMS} FORCE INDEX (uk_session_diff) SET \
            retained_unavailable_flag = 0 WHERE session_id = {id} AND retained_unavailable_flag \
            = 1"
        ))
        .await;
    }

    async fn insert_candidates(&mut self, session: &Session) {
        let id = session.id;
        let LedgerSelection { partner, start, end, companies } = session.parse_selection().unwrap();
        let rows = format!(
            "fi_monthly_income_difference d FORCE INDEX (idx_selection_build_{}cursor)
             WHERE partner_org_id = {partner} AND share_month BETWEEN '{start}' AND '{end}' AND \
             partner_bill_id IS NOT NULL
               AND payment_status IN (20, 60, 70) AND project_company_id IN ({companies}) AND \
               NOT EXISTS (
                 SELECT 1 FROM fi_resident_income_payment_lock l WHERE l.diff_id = d.id AND \
                 lock_status IN ('RESERVED', 'ACTIVE'))",
            if companies.ids().len() == 1 { "scope_" } else { "" }
        );
        let total: i64 = self.execute_timed(format!("SELECT COUNT(*) FROM {rows}")).await[0].get(0);
        self.update_session(id, &format!("build_total_count = {total}")).await;
        let mut cursor = 0;
        while let Some(end) = self
            .find_batch_end(
                id,
                &rows,
                cursor,
                if cursor == 0 && total > BATCH_SIZE { 1000 } else { BATCH_SIZE },
            )
            .await
        {
            let batch_predicate = format!(
                "session_id = {id} AND diff_id > {cursor} AND diff_id <= {end} AND \
                 source_order_bill_id IS NULL"
            );
            self.execute_timed(format!(
                "SELECT COUNT(*) FROM {ITEMS} FORCE INDEX (uk_session_diff) WHERE {batch_predicate}"
            ))
            .await;
            self.insert_batch(session, format!("{rows} AND id > {cursor} AND id <= {end}")).await;
            let links = self.normalise_stations(session, &batch_predicate).await;
            self.write_cycle_snapshots(session, &batch_predicate, &links).await;
            self.update_session(id, &format!("last_diff_id = {end}")).await;
            cursor = end;
        }
    }

    /// Resolves the stations of `rows`, whose columns are id, station, account and bill. The
    /// master-data lookup is not timed.
    async fn resolve_stations(
        &self,
        session: &Session,
        rows: &[MySqlRow],
    ) -> Vec<(i64, Option<i64>, StationMatch)> {
        let locator = |row: &MySqlRow| match row.get::<Option<i64>, _>(2) {
            Some(account) => Locator::Account(PartnerAccountId(account)),
            None => Locator::Bill(PartnerBillId(row.get(3))),
        };
        let locators: Vec<Locator> = rows.iter().map(locator).collect();
        let master_data = &self.world.services.master_data;
        let request_context = RequestContext::for_current_month(session.partner);
        let station_links =
            master_data.get_station_links(request_context, &locators).await.unwrap();
        let match_station =
            |locator| StationMatch::from_stations(station_links.get(locator).unwrap());
        rows.iter()
            .zip(&locators)
            .map(|(row, locator)| (row.get(0), row.get(1), match_station(locator)))
            .collect()
    }

    async fn insert_batch(&mut self, session: &Session, mut rows: String) {
        let id = session.id;
        let revise = session.is_revise();
        if revise {
            rows += &format!(
                " AND NOT EXISTS (SELECT 1 FROM {ITEMS} e WHERE e.session_id = {id} AND \
                 e.diff_id = d.id)"
            );
        }
        let unresolved = if revise { "" } else { "AND station_id IS NULL" };
        let fetched_rows = self
            .execute_timed(format!(
                "SELECT id, station_id, partner_account_id, partner_bill_id \
            FROM {rows} {unresolved}"
            ))
            .await;
        let cases: String =
            find_changed_stations(&self.resolve_stations(session, &fetched_rows).await)
                .map(|(row, new_station)| format!("WHEN {row} THEN {new_station} "))
                .collect();
        let resolved = format!("CASE id WHEN 0 THEN 0 {cases} END");
        let station = if revise {
            format!("COALESCE({resolved}, station_id)")
        } else {
            format!("COALESCE(station_id, {resolved})")
        };
        let split = "IF(farmer_rent_different = 0 AND pre_rent_check_result IN (10, 30) AND \
            current_payment_amount > 0, 10, 20)";
        let block = "IF(partner_account_id IS NULL, 'PARTNER_ACCOUNT_MISSING', IF(small_bill_id \
            IS NULL OR small_account_id IS NULL, 'SMALL_MAPPING_MISSING', NULL))";
        let origin = if revise {
            "'REVISE_NEW_CANDIDATE', project_company_id % 100 > 15"
        } else {
            "NULL, NULL"
        };
        self.execute_timed(format!(
            "INSERT IGNORE INTO {ITEMS} (session_id, diff_id, bill_yearmonth, station_id, \
             {COPIED_COLUMNS}, source_financial_version,
               source_update_time, bill_month_rule, initial_split_type, final_split_type, \
               final_item_status, hard_block_flag,
               hard_block_reason, revise_origin, included_in_revise)
             SELECT {id}, id, share_month, {station}, {COPIED_COLUMNS}, financial_version, update_time, \
             'UNLIMITED', {split},
               IF({block} IS NULL, {split}, 20), IF({block} IS NULL, IF({split} = 10, 'PAYABLE', \
               'UNQUALIFIED'), 'BLOCKED'),
               {block} IS NOT NULL, {block}, {origin} FROM {rows}"
        ))
        .await;
    }

    async fn normalise_stations(
        &mut self,
        session: &Session,
        batch_predicate: &str,
    ) -> HashMap<i64, StationMatch> {
        let fetched_rows = self
            .execute_timed(format!(
                "SELECT id, station_id, partner_account_id, partner_bill_id \
            FROM {ITEMS} FORCE INDEX (uk_session_diff) WHERE {batch_predicate}"
            ))
            .await;
        let links = self.resolve_stations(session, &fetched_rows).await;
        let changed_stations: Vec<_> = find_changed_stations(&links).collect();
        if !changed_stations.is_empty() {
            self.execute_timed(format!(
                "UPDATE IGNORE JSON_TABLE('{}', '$[*]' COLUMNS (item BIGINT PATH '$[0]', station \
                 BIGINT PATH '$[1]')) v
                 STRAIGHT_JOIN {ITEMS} ON id = item SET station_id = station",
                json!(changed_stations)
            ))
            .await;
        }
        for (link, reason) in
            [(StationMatch::Missing, "MISSING"), (StationMatch::Ambiguous, "AMBIGUOUS")]
        {
            let ids: Vec<String> = links
                .iter()
                .filter(|(.., station_match)| *station_match == link)
                .map(|(item, ..)| item.to_string())
                .collect();
            if !ids.is_empty() {
                self.execute_timed(format!(
                    "UPDATE {ITEMS} SET final_split_type = 20, final_item_status = 'BLOCKED', \
                     hard_block_flag = 1,
                       hard_block_reason = 'STATION_MAPPING_{reason}' WHERE id IN ({})",
                    ids.join(",")
                ))
                .await;
            }
        }
        links.into_iter().map(|(item, _, link)| (item, link)).collect()
    }

    async fn write_cycle_snapshots(
        &mut self,
        session: &Session,
        batch_predicate: &str,
        links: &HashMap<i64, StationMatch>,
    ) {
        let services = &self.world.services;
        let request_context = RequestContext::for_current_month(session.partner);
        let record =
            services.master_data.get_partner(request_context, &ColumnSet::EMPTY).await.unwrap();
        let partner =
            parse_partner_config(session.partner, record, services.platform.codes()).unwrap();
        let policy = CyclePolicy::new(
            partner.cycle.clone(),
            &partner.composite_rules,
            session.get_base_month().unwrap(),
        );
        let config = format!(
            "partner_config_version = 5, payment_cycle_config_version = 6, source_config_version \
             = 6, payment_cycle = '{}',
             cycle_config_source = 'PARTNER_DEFAULT', cycle_config_id = 1, cycle_effective_month \
             = '2025-01'",
            <&str>::from(partner.cycle.unwrap())
        );
        if let Some(cycle) = policy.compute_uniform_snapshot() {
            let resolved = <&str>::from(cycle.resolved_cycle.unwrap());
            let cutoff = cycle.cutoff.unwrap();
            let description = cycle.description.unwrap();
            self.execute_timed(format!(
                "UPDATE {ITEMS} FORCE INDEX (uk_session_diff) SET {config}, \
                 resolved_payment_cycle = '{resolved}',
                   payable_cutoff_month = '{cutoff}', cycle_description = '{description}', \
                   cycle_status = 'CALCULATED' WHERE {batch_predicate}"
            ))
            .await;
            return;
        }
        let rows = self
            .execute_timed(format!(
                "SELECT id, small_account_id FROM {ITEMS} FORCE INDEX \
            (uk_session_diff) WHERE {batch_predicate}"
            ))
            .await;
        let subject = |row: &MySqlRow| CycleSubject {
            station_id: links[&row.get::<i64, _>(0)].station(),
            small_account_id: row.get::<Option<i64>, _>(1).map(SmallAccountId),
        };
        let subjects: Vec<_> = rows.iter().map(subject).collect();
        let facts = services
            .master_data
            .get_cycle_facts(request_context, &subjects, &FactSelection::ALL)
            .await
            .unwrap();
        let values = rows.iter().zip(&subjects).map(|(row, subject)| {
            let cycle =
                policy.compute_snapshot(facts.get(subject).unwrap().to_cycle_facts().unwrap());
            let status = cycle.get_status();
            let resolved = cycle.resolved_cycle.map(<&str>::from);
            let reason = cycle.not_calculable.map(<&str>::from);
            json!([
                row.get::<i64, _>(0),
                resolved,
                cycle.factor_json,
                cycle.cutoff,
                cycle.description,
                status,
                reason
            ])
        });
        let columns: String =
            (1..=6).map(|n| format!(", v{n} VARCHAR(100) PATH '$[{n}]'")).collect();
        self.execute_timed(format!(
            "UPDATE JSON_TABLE('{}', '$[*]' COLUMNS (item BIGINT PATH '$[0]'{columns})) v \
             STRAIGHT_JOIN {ITEMS} ON id = item
             SET {config}, resolved_payment_cycle = v1, cycle_factor_json = v2, \
             payable_cutoff_month = v3,
               cycle_description = v4, cycle_status = v5, cycle_not_calculable_reason = v6",
            json!(values.collect::<Vec<_>>()).to_string().replace('\\', "\\\\")
        ))
        .await;
    }
}

/// Returns the id and resolved station of each row whose stored station differs from the resolved
/// one.
fn find_changed_stations(
    links: &[(i64, Option<i64>, StationMatch)],
) -> impl Iterator<Item = (i64, i64)> {
    links.iter().filter_map(|(row, stored_station, link)| {
        Some((*row, link.station()?.0))
            .filter(|(_, new_station)| Some(*new_station) != *stored_station)
    })
}
