//! The schema in `tests/custom_schema/`, whose tables, types, codes and digests all differ from the
//! default schema's.
//!
//! Its rows are copied from a default [`TestContext`], so a test inserts its rows once and compares the
//! results on both schemas. The methods of [`TestContext`] for sessions, tasks and items use logical
//! names and default codes on both. Plain SQL uses the physical tables.

use super::{TestContext, TestDatabase};

const FIRST_ID: i64 = 1_874_000_000_000_000_000;
const ID_STEP: i64 = 1 << 22;

/// Converts the id of a ledger row or order bill in the default schema to its id in the custom
/// schema.
pub fn to_custom_schema_id(default_id: i64) -> i64 {
    FIRST_ID + default_id * ID_STEP
}

/// The custom schema before `migrate` has run.
pub struct CustomSchema {
    pub database: TestDatabase,
    /// The separate database that contains the lock table.
    pub lock_database: TestDatabase,
    pub profile: String,
}

fn substitute_id_constants(sql: &str) -> String {
    sql.replace("$FIRST_ID", &FIRST_ID.to_string()).replace("$ID_STEP", &ID_STEP.to_string())
}

impl CustomSchema {
    /// Creates the schema with a copy of the ledger, locks, orders and master data of `source`, and
    /// no sessions.
    pub async fn copy_from(source: &TestContext) -> Self {
        let database = TestDatabase::create().await;
        let treasury = TestDatabase::create().await;
        let substitute_placeholders = |text| {
            substitute_id_constants(text)
                .replace("$TREASURY", &treasury.name)
                .replace("$SOURCE", &source.name)
        };
        database
            .execute_sql(substitute_placeholders(include_str!("../custom_schema/schema.sql")))
            .await;
        database
            .execute_sql(substitute_placeholders(include_str!("../custom_schema/load.sql")))
            .await;
        let profile = substitute_placeholders(include_str!("../custom_schema/profile.toml"));
        Self { database, lock_database: treasury, profile }
    }

    pub async fn migrate(self) -> TestContext {
        let Self { database, lock_database: treasury, profile } = self;
        let views = TestDatabase::create().await;
        let world =
            TestContext::from_unmigrated_database(database, &profile, vec![views, treasury]).await;
        let views = substitute_id_constants(include_str!("../custom_schema/logical_views.sql"))
            .replace("$CUSTOM", &world.name);
        world.logical_database().execute_sql(views).await;
        world
    }
}

impl TestContext {
    /// Copies the current ledger, locks, orders and master data to a migrated custom schema.
    pub async fn copy_to_custom_schema(&self) -> Self {
        CustomSchema::copy_from(self).await.migrate().await
    }

    /// Loads the same sample into the default schema and the custom schema, returned in that order.
    pub async fn create_on_both_schemas(stations: [u32; 3]) -> [Self; 2] {
        let source = Self::with_sample(stations).await;
        let custom = source.copy_to_custom_schema().await;
        [source, custom]
    }
}
