//! The column values of the transition to READY, and the statement that performs every session
//! update.

use crate::db::{NOW, NULL, Query, Sql, ToSql};
use crate::domain::ids::SessionId;
use crate::domain::scope::CompanyScope;
use crate::domain::script::PublicationDecision;
use crate::domain::session::SessionStatus::Ready;
use crate::schema::catalog::TableId::Sessions;
use crate::schema::{ColumnValues, MappedSchema, sql, statement, values};
use crate::storage::types::FenceStatus;

/// The session changes that a build or a removal-only adjustment publishes.
#[derive(Default)]
pub struct PublicationUpdate {
    pub decision: PublicationDecision,
    /// `None` for a first build, whose scope is already stored.
    pub new_scope: Option<NewScope>,
    /// `None` keeps the stored `base_info_json`.
    pub base_info_json: Option<String>,
}

pub struct NewScope {
    pub companies: CompanyScope,
    pub hash: String,
    pub scope_key: Option<String>,
}

pub(super) struct SessionChanges {
    values: ColumnValues,
    /// The SQL assignments of script fills, each preceded by a comma.
    fills: Sql,
}

impl From<ColumnValues> for SessionChanges {
    fn from(values: ColumnValues) -> Self {
        Self { values, fills: Sql::default() }
    }
}

/// Updates the session `id` if the predicate `guard` is true. The row stays locked until the
/// transaction ends.
pub(super) fn update_session<'a>(
    tag: &str,
    platform: &MappedSchema,
    id: SessionId,
    changes: impl Into<SessionChanges>,
    guard: Sql,
) -> Query<'a, FenceStatus> {
    let SessionChanges { values: mut changes, fills } = changes.into();
    let table = &platform[Sessions];
    changes.extend(values![update_time = NOW]);
    let update = statement!(
        tag,
        table,
        "UPDATE {table} {index(id)} SET :changes:fills WHERE {id} = :id AND {rows} AND :guard",
        changes = table.build_set_clause(&changes),
        fills,
        id,
        guard
    );
    update
        .with_error_context(format!("the row of session {id}"))
        .execute()
        .map(FenceStatus::from_update)
}

pub(super) fn build_increment_sql(platform: &MappedSchema, counter: &str) -> Sql {
    sql!(
        platform[Sessions],
        "COALESCE(:counter, 0) + 1",
        counter = platform[Sessions].get_column_sql(counter)
    )
}

/// Builds the column values that every transition to READY writes.
pub(super) fn build_ready_values(platform: &MappedSchema) -> ColumnValues {
    let table = &platform[Sessions];
    values![
        status = Ready,
        state_version = build_increment_sql(platform, "state_version"),
        active_task_id = NULL,
        build_lease_expire_time = NULL,
        build_config_hash = NULL,
        failure_phase = NULL,
        failure_reason = table.encode_message("failure_reason", None),
        build_total_count = sql!(table, "COALESCE({processed_count}, 0)"),
    ]
}

impl PublicationUpdate {
    pub(super) fn list_changes(&self, platform: &MappedSchema) -> SessionChanges {
        let fills = self.decision.fills.iter().filter_map(|(name, value)| {
            let column = platform[Sessions].find_physical_column(name)?;
            let text = value.to_text();
            let value = text
                .as_deref()
                .map_or(column.get_null_substitute(), |text| column.parse_value(text));
            Some(format!(", {} = {}", column.sql, value.to_sql()))
        });
        SessionChanges {
            values: self.list_values(platform),
            fills: Sql::from_trusted(fills.collect::<String>()),
        }
    }

    fn list_values(&self, platform: &MappedSchema) -> ColumnValues {
        let mut changes = build_ready_values(platform);
        changes.extend(values![
            submit_blocked_flag = self.decision.is_blocked,
            submit_block_reason = platform[Sessions]
                .encode_message("submit_block_reason", self.decision.reason.as_deref()),
        ]);
        if let Some(json) = &self.base_info_json {
            changes.extend(values![base_info_json = json]);
        }
        if let Some(scope) = &self.new_scope {
            changes.extend(values![
                project_company_scope_json = scope.companies.to_json(),
                scope_hash = scope.hash,
                active_scope_key = scope.scope_key,
                current_operation_version =
                    build_increment_sql(platform, "current_operation_version"),
                build_worker_id = NULL,
            ]);
        }
        changes
    }
}
