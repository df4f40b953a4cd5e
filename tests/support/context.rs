use std::sync::{Arc, Mutex};

use selection_executor::builder::RunLog;
use selection_executor::commands::demo::sample_data;
use selection_executor::commands::demo::sample_data::SampleData;
use selection_executor::commands::session;
use selection_executor::commands::session::{
    AdjustScopeRequest, CreateSessionRequest, SessionChange,
};
use selection_executor::db::Pool;
use selection_executor::domain::ids::{CompanyId, OperatorId, OrderId, SessionId};
use selection_executor::schema::migration::migrate_schema;
use selection_executor::schema::profile::Profile;
use selection_executor::schema::{MappedSchema, SchemaSettings};
use selection_executor::server::handler::BuildHandler;
use selection_executor::storage::context::AppContext;
use selection_executor::storage::master_data::MasterDataTables;
use selection_executor::worker::{
    RunContext, RunSummary, StopReason, StopSignal, Worker, WorkerSettings,
};
use tempfile::NamedTempFile;
use tokio::process::Command;
use tokio::task::JoinHandle;

use super::{CommandOutput, TestDatabase, build_command};

/// A migrated database, and a worker in this process.
pub struct TestContext {
    database: TestDatabase,
    pub services: AppContext,
    profile: NamedTempFile,
    /// For a custom schema: first a database with views of its sessions, tasks and work sets under
    /// their logical names and codes, then its other databases.
    extra_databases: Vec<TestDatabase>,
    log: Arc<Mutex<String>>,
}

pub fn build_worker_settings() -> WorkerSettings {
    WorkerSettings {
        concurrent_builds: 4,
        writer_count: 4,
        max_rows_per_second: None,
        only_partners: None,
    }
}

fn parse_schema_settings(profile: &str) -> SchemaSettings {
    SchemaSettings { profile: Profile::parse(profile).unwrap().into(), ..Default::default() }
}

async fn create_app_context(db: Pool, profile: &str) -> AppContext {
    let platform =
        Arc::new(MappedSchema::inspect(&db, &parse_schema_settings(profile)).await.unwrap());
    let master_data = Arc::new(MasterDataTables { db: db.clone(), platform: platform.clone() });
    AppContext { db, platform, master_data, is_partner_only_enabled: false }
}

impl std::ops::Deref for TestContext {
    type Target = TestDatabase;

    fn deref(&self) -> &TestDatabase {
        &self.database
    }
}

pub struct RunHandle {
    stop: StopSignal,
    summary: JoinHandle<RunSummary>,
}

impl RunHandle {
    pub async fn join(self) -> RunSummary {
        self.summary.await.unwrap()
    }

    pub async fn stop(self, reason: StopReason) -> RunSummary {
        self.stop.request(reason);
        self.join().await
    }
}

impl TestContext {
    /// Creates a database with the sample's partners, companies, grants and orders, and an empty
    /// ledger.
    pub async fn new() -> Self {
        Self::with_sample([0; 3]).await
    }

    pub async fn with_sample(stations: [u32; 3]) -> Self {
        Self::from_database(
            TestDatabase::create().await,
            SampleData { station_counts: stations, seed: 7 },
        )
        .await
    }

    pub async fn from_database(database: TestDatabase, sample: SampleData) -> Self {
        let world = Self::from_unmigrated_database(database, "", Vec::new()).await;
        sample.load(&world.services.db).await.unwrap();
        world
    }

    pub(super) async fn from_unmigrated_database(
        database: TestDatabase,
        profile: &str,
        extra_databases: Vec<TestDatabase>,
    ) -> Self {
        let db = database.create_pool(30, 40);
        let file = NamedTempFile::new().unwrap();
        migrate_schema(&db, &parse_schema_settings(profile)).await.unwrap();
        std::fs::write(&file, profile).unwrap();
        let services = create_app_context(db, profile).await;
        Self { database, services, profile: file, extra_databases, log: Arc::default() }
    }

    /// Inspects the tables again with `profile`, as a restarted executor would.
    pub async fn restart_with_profile(&mut self, profile: &str) {
        std::fs::write(&self.profile, profile).unwrap();
        self.services = create_app_context(self.services.db.clone(), profile).await;
    }

    /// Creates the context of a second executor that uses `profile`.
    pub async fn create_context_with_profile(&self, profile: &str) -> AppContext {
        create_app_context(self.services.db.clone(), profile).await
    }

    /// Creates the context of a second executor that uses `db` for all queries except master data.
    pub fn create_context_with_pool(&self, db: Pool) -> AppContext {
        AppContext { db, ..self.services.clone() }
    }

    /// Returns the value for `PLATFORM_PROFILE`. On the default schema the file is empty.
    pub fn profile_path(&self) -> &str {
        self.profile.path().to_str().unwrap()
    }

    pub fn read_profile(&self) -> String {
        std::fs::read_to_string(&self.profile).unwrap()
    }

    /// Builds a command for the executor binary with this database and profile.
    pub fn build_command(&self, args: &[&str]) -> Command {
        let mut command = build_command(&self.url, args);
        if self.profile.as_file().metadata().unwrap().len() > 0 {
            command.env("PLATFORM_PROFILE", self.profile_path());
        }
        command
    }

    /// Runs the binary with `line`, split at spaces, as its arguments.
    pub async fn run_cli(&self, line: &str) -> CommandOutput {
        CommandOutput::from_command(&mut self.build_command(&line.split(' ').collect::<Vec<_>>()))
            .await
    }

    /// Returns the database in which sessions, tasks, items and account snapshots have their
    /// logical names.
    pub fn logical_database(&self) -> &TestDatabase {
        self.extra_databases.first().unwrap_or(&self.database)
    }

    /// Inserts a payable ledger row for company 101, month 2026-01 and the linked station `id`,
    /// then applies the SQL assignments in `changes`.
    pub async fn insert_ledger_row(&self, id: i64, changes: &str) {
        self.execute_sql(format!(
            "INSERT INTO fi_monthly_income_difference SET id = {id}, partner_org_id = 1, \
             project_company_id = 101,
               share_month = '2026-01', station_id = {id}, partner_bill_id = {id}, \
               partner_account_id = {id},
               small_bill_id = {id}, small_account_id = {id}, payment_status = 20, \
               pre_rent_check_result = 10,
               farmer_rent_different = 0, current_payment_amount = 12.34, update_time = \
               '2026-02-03 04:05:06';
             INSERT INTO md_station_link VALUES (1, 'ACCOUNT', {id}, {id})"
        ))
        .await;
        self.update_row("fi_monthly_income_difference", id, changes).await;
    }

    /// Inserts a bill into the published version of order 1, then applies the SQL assignments in
    /// `changes`.
    pub async fn insert_order_bill(&self, id: i64, changes: &str) {
        self.execute_sql(format!(
            "INSERT INTO fi_resident_income_payment_order_bill SET id = {id}, payment_order_id = \
             1, data_version = 3,
               submit_round = 2, split_type = 10, diff_id = {id}, partner_org_id = 1, \
               project_company_id = 101,
               bill_yearmonth = '2026-01', station_id = {id}, payment_status = 20, \
               current_payment_amount = 99.99"
        ))
        .await;
        self.update_row("fi_resident_income_payment_order_bill", id, changes).await;
    }

    pub async fn update_row(&self, table: &str, id: i64, changes: &str) {
        if !changes.is_empty() {
            self.logical_database()
                .execute_sql(format!("UPDATE {table} SET {changes} WHERE id = {id}"))
                .await;
        }
    }

    pub async fn update_session(&self, id: SessionId, changes: &str) {
        self.update_row("selection_session", id.0, changes).await;
    }

    /// Applies the SQL assignments in `changes` to the session's newest task.
    pub async fn update_task(&self, id: SessionId, changes: &str) {
        self.update_row("fi_async_task", self.query_task(id, "id").await.parse().unwrap(), changes)
            .await;
    }

    /// Makes the task's claim stale and expires the session's lease, as after a worker crash.
    pub async fn expire_lease(&self, id: SessionId) {
        self.update_task(id, "update_time = NOW() - INTERVAL 40 SECOND").await;
        self.update_session(id, "build_lease_expire_time = NOW() - INTERVAL 10 SECOND").await;
    }

    pub fn build_request(companies: &[i64], revise: bool) -> CreateSessionRequest {
        let partner = companies[0] / 100;
        CreateSessionRequest {
            project_company_id_list: companies.iter().copied().map(CompanyId).collect(),
            revise_payment_order_id: revise.then_some(OrderId(partner)),
            ..sample_data::build_request(partner)
        }
    }

    /// Creates a session for `request`, with January 2027 as its base month.
    pub async fn create_session(&self, request: &CreateSessionRequest) -> SessionId {
        let id = session::create_session(&self.services, request).await.unwrap().session.session_id;
        self.update_session(id, "create_time = '2027-01-02 10:00:00'").await;
        id
    }

    pub async fn create_new_session(&self, companies: &[i64]) -> SessionId {
        self.create_session(&Self::build_request(companies, false)).await
    }

    pub async fn create_revise_session(&self, companies: &[i64]) -> SessionId {
        self.create_session(&Self::build_request(companies, true)).await
    }

    pub async fn adjust_scope(
        &self,
        id: SessionId,
        companies: &[i64],
    ) -> anyhow::Result<SessionChange> {
        let request = AdjustScopeRequest {
            operator_id: OperatorId(1),
            project_company_id_list: companies.iter().copied().map(CompanyId).collect(),
            state_version: self.query_session(id, "state_version").await.parse().unwrap(),
        };
        session::adjust_scope(&self.services, id, &request).await
    }

    pub async fn cancel_session(&self, id: SessionId) {
        session::cancel_session(&self.services, id).await.unwrap();
    }

    pub fn create_run_context(&self) -> RunContext {
        let log = self.log.clone();
        let log = RunLog::new(move |line| log.lock().unwrap().extend([line, "\n"]));
        RunContext { name: "test".into(), log, stop: StopSignal::default() }
    }

    pub fn start_run_with_context(&self, services: &AppContext, parameter: &str) -> RunHandle {
        self.start_run_on_worker(Worker::new(services.clone(), build_worker_settings()), parameter)
    }

    pub fn start_run_on_worker(&self, worker: Arc<Worker>, parameter: &str) -> RunHandle {
        let caller = self.create_run_context();
        let parameter = parameter.to_owned();
        let stop = caller.stop.clone();
        let run = async move { BuildHandler::new(worker).run(&parameter, &caller).await.unwrap() };
        RunHandle { stop, summary: tokio::spawn(run) }
    }

    pub fn start_run(&self, parameter: &str) -> RunHandle {
        self.start_run_with_context(&self.services, parameter)
    }

    pub async fn run_scan(&self) -> RunSummary {
        self.start_run("").join().await
    }

    pub fn format_selector(id: SessionId) -> String {
        format!(r#"{{"businessKey":"SESSION_BUILD:{id}","maxTaskCount":1}}"#)
    }

    pub async fn run_compensation(&self, id: SessionId) -> RunSummary {
        self.start_run(&Self::format_selector(id)).join().await
    }

    pub async fn build_session(&self, id: SessionId) -> SessionId {
        let summary = self.run_compensation(id).await;
        assert_eq!(self.query_session(id, "status").await, "READY", "{summary}");
        id
    }

    /// Builds `request` without faults and returns the digest. The session is then cancelled, so
    /// that the same request can create a new one.
    pub async fn compute_reference_digest(&self, request: &CreateSessionRequest) -> String {
        let id = self.build_session(self.create_session(request).await).await;
        self.cancel_session(id).await;
        self.compute_digest(id).await
    }

    pub fn read_log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub async fn query_session(&self, id: SessionId, columns: &str) -> String {
        self.logical_database()
            .query_row(format!("SELECT {columns} FROM selection_session WHERE id = {id}"))
            .await
    }

    /// Asserts the value of each column or expression in the session's row.
    pub async fn assert_session(&self, id: SessionId, expected: &[(&str, &str)]) {
        let source = format!("selection_session WHERE id = {id}");
        self.logical_database().assert_columns(source, expected).await;
    }

    /// Asserts the value of each column or expression in the row of the session's newest task.
    pub async fn assert_task(&self, id: SessionId, expected: &[(&str, &str)]) {
        let source = format!(
            "fi_async_task WHERE business_key = 'SESSION_BUILD:{id}' ORDER BY id DESC LIMIT 1"
        );
        self.logical_database().assert_columns(source, expected).await;
    }

    pub async fn wait_for_session(&self, id: SessionId, columns: &str, expected: &str) {
        self.logical_database()
            .wait_for_row(
                format!("SELECT {columns} FROM selection_session WHERE id = {id}"),
                expected,
            )
            .await;
    }

    /// Returns `columns` of the session's newest task, joined by spaces.
    pub async fn query_task(&self, id: SessionId, columns: &str) -> String {
        self.logical_database()
            .query_row(format!(
                "SELECT {columns} FROM fi_async_task WHERE business_key = \
            'SESSION_BUILD:{id}' ORDER BY id DESC LIMIT 1"
            ))
            .await
    }

    pub async fn query_items(&self, id: SessionId, columns: &str) -> Vec<String> {
        self.logical_database().query_rows(format!(
            "SELECT {columns} FROM selection_session_item WHERE session_id = {id} ORDER BY diff_id"
        ))
        .await
    }

    /// Asserts the values of each column or expression in the session's items, ordered by
    /// `diff_id`.
    pub async fn assert_items<const N: usize>(
        &self,
        id: SessionId,
        expected: &[(&str, [&str; N])],
    ) {
        for (column, values) in expected {
            assert_eq!(self.query_items(id, column).await, values, "{column}");
        }
    }

    pub async fn try_compute_digest(&self, id: SessionId) -> sqlx::Result<String> {
        let columns = "SELECT column_name FROM information_schema.columns
            WHERE table_schema = DATABASE() AND table_name = 'selection_session_item'
              AND column_name NOT IN ('id', 'session_id', 'create_time') ORDER BY column_name";
        let values: Vec<String> = self
            .logical_database()
            .try_query_rows(columns)
            .await?
            .iter()
            .map(|name| format!("QUOTE({name})"))
            .collect();
        let digest = format!(
            "SELECT COUNT(*), SUM(CAST(CONV(LEFT(SHA2(CONCAT({}), 256), 15), 16, 10) AS UNSIGNED))
             FROM selection_session_item WHERE session_id = {id}",
            values.join(", ")
        );
        Ok(self.logical_database().try_query_rows(&digest).await?.remove(0))
    }

    /// Returns the item count and a hash of all item columns except `id`, `session_id` and
    /// `create_time`.
    pub async fn compute_digest(&self, id: SessionId) -> String {
        self.try_compute_digest(id).await.unwrap()
    }
}
