//! Reads selected columns of a work set's visible items, with keyset pagination.

use super::stored::{build_inclusion_predicate, build_visibility_predicate};
use crate::db::{Query, Row, Sql, Statement, ToSql};
use crate::domain::ids::DiffId;
use crate::domain::packed_values::PackedValues;
use crate::domain::scope::CompanyScope;
use crate::domain::session::Session;
use crate::schema::catalog::TableId::Items;
use crate::schema::{MappedSchema, MappedTable, sql, statement};

#[derive(Clone)]
pub struct ItemListing<'a> {
    pub platform: &'a MappedSchema,
    pub session: &'a Session,
    pub companies: &'a CompanyScope,
    /// The item statuses to list. An empty slice selects all statuses.
    pub statuses: &'a [String],
    /// Whether to also list the candidates that a REVISE session does not include.
    pub has_excluded_candidates: bool,
    pub columns: Vec<Sql>,
}

impl ItemListing<'_> {
    /// Reads up to `size` items whose `diff_id` is greater than `after`, in that order, each with
    /// its `diff_id`.
    pub fn read_page<'q>(
        &self,
        after: DiffId,
        size: usize,
    ) -> Query<'q, Vec<(DiffId, PackedValues)>> {
        let table = &self.platform[Items];
        let has_status = match self.statuses {
            [] => true.to_sql(),
            statuses => sql!(table, "{final_item_status} IN (:statuses)", statuses),
        };
        let inclusion_predicate = if self.has_excluded_candidates {
            true.to_sql()
        } else {
            build_inclusion_predicate(self.platform, self.session)
        };
        let select = statement!(
            "items.list",
            table,
            "SELECT {diff_id}, :columns FROM {table} {index(session_id, diff_id)}
             WHERE {session_id} = :session AND {diff_id} > :after AND :is_visible
               AND {project_company_id} IN (:companies) AND :has_status AND :inclusion_predicate
             ORDER BY {diff_id} LIMIT :size",
            columns = self.columns,
            session = self.session.id,
            after,
            is_visible = build_visibility_predicate(self.platform),
            companies = self.companies,
            has_status,
            inclusion_predicate,
            size
        );
        select.fetch_all(|row| {
            Ok((
                row.read_entity("the item of ledger row", Row::read)?,
                PackedValues::new(&row.read_remaining()),
            ))
        })
    }
}

/// Builds a statement whose result metadata has the type of `expression`. Its WHERE clause makes
/// the server reject an aggregate or window function, whose value would depend on the page.
pub fn build_expression_check(table: &MappedTable, expression: &Sql) -> Statement {
    statement!(
        "check",
        table,
        "SELECT :expression AS lookup_value FROM {table} WHERE :expression IS NULL",
        expression
    )
}
