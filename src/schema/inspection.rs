//! Resolves the logical tables in the database, and validates them.

use std::sync::Arc;

use anyhow::Result;

use super::mapped_schema::{MappedSchema, SchemaSettings};
use super::snowflake::SnowflakeGenerator;
use super::{mapping, validation};
use crate::db::{Pool, QueryExecutor, run_with_retries};

impl MappedSchema {
    /// Resolves and validates the schema, without writing. Mismatches are stored in `findings`, and
    /// are not errors; see [`Self::require`].
    pub async fn inspect(db: &Pool, settings: &SchemaSettings) -> Result<Self> {
        run_with_retries(|| async {
            let connection = &mut db.get_connection().await?;
            let mut findings = Vec::new();
            let definitions = connection.run(mapping::read_definitions(&settings.profile)).await?;
            let tables =
                mapping::resolve_tables(connection, &settings.profile, &definitions, &mut findings)
                    .await?;
            let snowflakes = Arc::new(SnowflakeGenerator::new(settings.snowflake_node));
            let platform = Self {
                settings: settings.clone(),
                findings: vec![],
                id_generator: snowflakes,
                tables,
                definitions,
            };
            validation::validate_schema(connection, &platform, &mut findings).await?;
            findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
            Ok(Self { findings, ..platform })
        })
        .await
    }

    /// Whether a table's columns or indexes have changed since the inspection.
    pub async fn has_schema_changed(&self, db: &Pool) -> Result<bool> {
        Ok(db.run(mapping::read_definitions(self.profile())).await? != self.definitions)
    }

    /// Inspects the database again. The snowflake sequence continues, so that no id is repeated.
    pub async fn reinspect(&self, db: &Pool) -> Result<Self> {
        Ok(Self {
            id_generator: self.id_generator.clone(),
            ..Self::inspect(db, &self.settings).await?
        })
    }
}
