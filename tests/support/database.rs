use std::time::Duration;

use selection_executor::db::config::ConnectionConfig;
use selection_executor::db::{AccessMode, Pool, PoolSettings};
use sqlx::mysql::{MySqlConnectOptions, MySqlPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, MySqlPool, Row};

use super::{compute_md5, wait_until};

/// Creates the executor's connection pool for `url`.
pub fn create_pool(url: &str, lease_seconds: u64, max_connections: usize) -> Pool {
    let address = ConnectionConfig::parse(url).unwrap();
    let lease = Duration::from_secs(lease_seconds);
    Pool::new(PoolSettings {
        connection_config: address,
        lease_duration: lease,
        access: AccessMode::Write,
        max_connections,
        min_idle_connections: 1,
    })
}

/// Builds the options for test connections. Like the executor's, they keep the server's time zone.
pub fn build_connect_options(url: &str) -> MySqlConnectOptions {
    url.parse::<MySqlConnectOptions>().unwrap().timezone(None).pipes_as_concat(false)
}

/// A database that belongs to one test. Dropping this value drops the database.
pub struct TestDatabase {
    pub url: String,
    pub name: String,
    pool: MySqlPool,
}

impl TestDatabase {
    pub async fn create() -> Self {
        let server = std::env::var("TEST_DATABASE_URL")
            .expect("run the tests with scripts/test, or set TEST_DATABASE_URL");
        Self::create_on_server(&server).await
    }

    pub async fn create_on_server(server: &str) -> Self {
        Self::create_named(server, format!("selection_test_{}", uuid::Uuid::new_v4().simple()))
            .await
    }

    pub async fn create_named(server: &str, name: String) -> Self {
        let mut connection = build_connect_options(server).connect().await.unwrap();
        connection
            .execute(AssertSqlSafe(format!("CREATE DATABASE {name} CHARACTER SET utf8mb4")))
            .await
            .unwrap();
        let mut url = url::Url::parse(server).unwrap();
        url.set_path(&name);
        let pool = MySqlPoolOptions::new().connect_lazy_with(build_connect_options(url.as_str()));
        Self { url: url.into(), name, pool }
    }

    /// Creates the executor's connection pool for this database.
    pub fn create_pool(&self, lease_seconds: u64, connections: usize) -> Pool {
        create_pool(&self.url, lease_seconds, connections)
    }

    pub fn get_user_name(&self) -> &str {
        to_user_name(&self.name)
    }

    /// Creates an account with `privileges` on this database, and returns its URL. The account is
    /// dropped with the database.
    pub async fn create_account(&self, password: &str, privileges: &str) -> String {
        let user = self.get_user_name();
        let name = &self.name;
        self.execute_sql(format!(
            "CREATE USER {user} IDENTIFIED BY '{password}'; GRANT {privileges} ON \
            {name}.* TO {user}"
        ))
        .await;
        let mut url = url::Url::parse(&self.url).unwrap();
        url.set_username(user).and(url.set_password(Some(password))).unwrap();
        url.into()
    }

    pub async fn connect(&self) -> MySqlConnection {
        self.pool.acquire().await.unwrap().detach()
    }

    pub async fn try_query_rows(&self, sql: &str) -> sqlx::Result<Vec<String>> {
        let rows = self.pool.fetch_all(AssertSqlSafe(sql)).await?;
        let format_row = |row: &sqlx::mysql::MySqlRow| {
            let read_value = |index| row.get_unchecked::<Option<&str>, _>(index).unwrap_or("NULL");
            (0..row.len()).map(read_value).collect::<Vec<_>>().join(" ")
        };
        Ok(rows.iter().map(format_row).collect())
    }

    /// Runs `sql` and returns each row as its values joined by spaces.
    pub async fn query_rows(&self, sql: impl AsRef<str>) -> Vec<String> {
        let sql = sql.as_ref();
        self.try_query_rows(sql).await.unwrap_or_else(|error| panic!("{error} in: {sql}"))
    }

    pub async fn execute_sql(&self, sql: impl AsRef<str>) {
        self.query_rows(sql).await;
    }

    pub async fn query_row(&self, sql: impl AsRef<str>) -> String {
        let mut rows = self.query_rows(&sql).await;
        assert_eq!(rows.len(), 1, "{}", sql.as_ref());
        rows.remove(0)
    }

    pub async fn query_number(&self, sql: impl AsRef<str>) -> i64 {
        self.query_row(sql).await.parse().unwrap()
    }

    /// Asserts that `SELECT ... FROM source` returns one row, with the value that `expected` gives
    /// for each column or expression.
    pub async fn assert_columns(&self, source: impl AsRef<str>, expected: &[(&str, &str)]) {
        let columns: Vec<_> = expected.iter().map(|(column, _)| *column).collect();
        let sql = format!("SELECT {} FROM {}", columns.join(", "), source.as_ref());
        let rows = self.pool.fetch_all(AssertSqlSafe(sql.as_str())).await;
        let rows = rows.unwrap_or_else(|error| panic!("{error} in: {sql}"));
        assert_eq!(rows.len(), 1, "row count of: {sql}");
        assert_eq!(rows[0].len(), expected.len(), "column count of: {sql}");
        let read_value = |index| rows[0].get_unchecked::<Option<&str>, _>(index).unwrap_or("NULL");
        let actual: Vec<_> = columns.into_iter().zip((0_usize..).map(read_value)).collect();
        assert_eq!(actual, expected, "{sql}");
    }

    pub async fn wait_for_row(&self, sql: impl AsRef<str>, expected: &str) {
        let sql = sql.as_ref();
        wait_until(&format!("{sql} is {expected}"), async || {
            (self.query_rows(sql).await == [expected]).then_some(())
        })
        .await;
    }

    /// Lists every column and index, so that a test can detect a created or altered table.
    pub async fn read_layout(&self) -> Vec<String> {
        let columns = "SELECT table_name, column_name, column_type, is_nullable, column_default
            FROM information_schema.columns WHERE table_schema = DATABASE()";
        let indexes = "SELECT table_name, index_name, column_name
            FROM information_schema.statistics WHERE table_schema = DATABASE()";
        let mut layout = [self.query_rows(columns).await, self.query_rows(indexes).await].concat();
        layout.sort();
        layout
    }

    /// Computes a checksum per table, so that a test can detect a changed row.
    pub async fn read_checksums(&self) -> Vec<String> {
        // MySQL 5.7's checksum of a JSON value changes from one call to the next.
        let json_tables = "SELECT DISTINCT table_name FROM information_schema.columns
            WHERE table_schema = DATABASE() AND data_type = 'json'";
        let mut tables = self.query_rows("SHOW TABLES").await;
        let json_tables = self.query_rows(json_tables).await;
        tables.retain(|table| !json_tables.contains(table));
        let mut checksums =
            self.query_rows(format!("CHECKSUM TABLE `{}`", tables.join("`, `"))).await;
        for table in json_tables {
            let rows = self.query_rows(format!("SELECT * FROM `{table}`")).await;
            checksums.push(format!("{table} {}", compute_md5(&rows.join("\n"))));
        }
        checksums
    }

    /// Blocks each write that matches `event` (such as `INSERT ON t`) and `condition` inside its
    /// statement, until the returned barrier is dropped.
    pub async fn block_writes(&self, event: &str, condition: &str) -> WriteBarrier {
        let name = format!("barrier_{}", uuid::Uuid::new_v4().simple());
        let mut lock_holder = self.connect().await;
        lock_holder.execute(AssertSqlSafe(format!("DO GET_LOCK('{name}', 0)"))).await.unwrap();
        self.execute_sql(format!(
            "CREATE TRIGGER {name} BEFORE {event} FOR EACH ROW
             IF {condition} THEN DO GET_LOCK('{name}', 300); DO RELEASE_LOCK('{name}'); END IF"
        ))
        .await;
        WriteBarrier(lock_holder)
    }

    pub async fn count_blocked_writes(&self) -> i64 {
        self.query_number(
            "SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() \
            AND state = 'User lock'",
        )
        .await
    }

    pub async fn wait_for_blocked_write(&self) {
        wait_until("a write is blocked at the barrier", async || {
            (self.count_blocked_writes().await > 0).then_some(())
        })
        .await;
    }
}

/// Builds a derived table with `numbers` in its column `n`, in SQL that all supported servers
/// accept.
pub fn build_number_table(numbers: impl IntoIterator<Item = i64>) -> String {
    let selects: Vec<_> = numbers.into_iter().map(|n| format!("SELECT {n} AS n")).collect();
    format!("({})", selects.join(" UNION ALL "))
}

/// Truncates `database` to 32 characters, which is MySQL's limit for a user name.
fn to_user_name(database: &str) -> &str {
    &database[..32]
}

/// Holds the named lock that blocked writes wait for, and releases it when dropped.
pub struct WriteBarrier(MySqlConnection);

impl Drop for TestDatabase {
    fn drop(&mut self) {
        let url = self.url.clone();
        let name = self.name.clone();
        // This call blocks the test's runtime, whose connections may have open transactions. The
        // cleanup therefore runs on another thread and kills those connections first.
        let clean_up = async move {
            let mut connection = build_connect_options(&url).connect().await?;
            let other_connections = "SELECT CAST(id AS SIGNED) FROM information_schema.processlist
                WHERE db = DATABASE() AND id <> CONNECTION_ID()";
            for id in
                sqlx::query_scalar::<_, i64>(other_connections).fetch_all(&mut connection).await?
            {
                let _ = connection.execute(AssertSqlSafe(format!("KILL {id}"))).await;
            }
            connection
                .execute(AssertSqlSafe(format!(
                    "DROP DATABASE {name}; DROP USER IF EXISTS {}",
                    to_user_name(&name)
                )))
                .await
        };
        let create_runtime =
            || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let _ = std::thread::spawn(move || create_runtime().block_on(clean_up)).join();
    }
}
