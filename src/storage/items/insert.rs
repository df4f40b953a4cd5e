//! Inserts each candidate's item once, with its final values. No statement ignores an error or a
//! duplicate key.
//!
//! The inserted values are those that the rules evaluated, so an item never mixes two versions of
//! its ledger row.

use anyhow::Result;
use itertools::Itertools;

use super::id_range::{IdRange, NumberedItem};
use super::layout::{ItemColumn, SqlFragment};
use super::stored::require_visible;
use crate::db::{
    DbError, PacketLimit, PreparedStatement, QueryExecutor, Sql, SqlValue, Statement, ToSql,
};
use crate::domain::ids::{ItemId, SessionId};
use crate::domain::item::Item;
use crate::schema::catalog::TableId::Items;
use crate::schema::{ColumnDefault, ColumnType, MappedSchema, sql};
use crate::storage::work_set::{WorkSetTransaction, WorkSetWrite};

/// The number of rows in the prepared statement. The server iterates over all values several times,
/// which is fast only while they fit in the CPU cache: with 512 rows it takes a fifth of the build
/// time on MySQL.
const PREPARED_ROWS: usize = 128;
/// A smaller batch uses text statements, for which parsing costs less than the extra round trips of
/// a prepared statement.
const MIN_ROWS_TO_PREPARE: usize = 1024;
/// The subject of an error message about an INSERT of items.
pub(super) const ERROR_CONTEXT: &str = "a batch of items";

/// The INSERT statements for one round's candidates.
pub struct CandidateInsert<'a> {
    platform: &'a MappedSchema,
    session: SessionId,
    /// The SQL between `INSERT` and the row list.
    insert_target: Sql,
    /// The fragments of one row after its id, including the commas.
    row: Vec<SqlFragment<'a>>,
    prepared: PreparedStatement,
}

impl<'a> CandidateInsert<'a> {
    pub fn new(
        platform: &'a MappedSchema,
        session: SessionId,
        mut columns: Vec<ItemColumn<'a>>,
    ) -> Self {
        columns.retain(|item_column| !item_column.column.is_generated);
        // Omits constant NULLs where the default is NULL, because the server spends time on each
        // value.
        columns.retain(|item_column| {
            !matches!(
                (&item_column.fragments[..], &item_column.column.default),
                ([SqlFragment::Fixed(SqlValue::Null)], ColumnDefault::Null)
            )
        });
        let names = columns
            .iter()
            .map(|item_column| Sql::quote_identifier(&item_column.column.name))
            .collect_vec();
        let insert_target = sql!(platform[Items], "INTO {table} ({id}, :names) VALUES", names);
        let prepend_comma = |item_column: ItemColumn<'a>| {
            [SqlFragment::Sql(Sql::from_trusted(","))].into_iter().chain(item_column.fragments)
        };
        let row = columns.into_iter().flat_map(prepend_comma).collect_vec();

        // A bound parameter costs the server about twice as much as a literal, so only per-item
        // values are bound.
        let placeholders = row.iter().map(|piece| match piece {
            SqlFragment::Sql(sql) => sql.clone(),
            SqlFragment::Fixed(value) => value.to_sql(),
            SqlFragment::PerItem(..) => Sql::from_trusted("?"),
        });
        let rows = vec![format!("(?{})", placeholders.format("")); PREPARED_ROWS].join(",");
        let statement = Statement::new(
            "items.insert",
            Sql::from_trusted(format!("INSERT {insert_target} {rows}")),
        );
        let prepared = statement
            .with_error_context(ERROR_CONTEXT.into())
            .with_auto_increment(platform[Items].get_auto_increment_column())
            .into();
        Self { platform, session, insert_target, row, prepared }
    }

    /// Inserts the full chunks of a large batch. Returns a write for the remaining `items`, which
    /// the caller can execute in the same round trip as the fence.
    pub async fn start_insert(
        &self,
        transaction: &mut WorkSetTransaction,
        items: &[Item],
    ) -> Result<WorkSetWrite<'a>> {
        let is_large = items.len() >= MIN_ROWS_TO_PREPARE;
        let rows = self.assign_ids(transaction, items, is_large).await?;
        let mut rows = rows.as_slice();
        while is_large && let Some((chunk, rest)) = rows.split_at_checked(PREPARED_ROWS) {
            match transaction.write_prepared(&self.prepared, self.list_parameters(chunk)).await {
                // The chunk was not executed. A text statement needs no preparation, and can be
                // split.
                Err(error)
                    if DbError::is_packet_too_large(&error)
                        || DbError::is_prepared_statement_limit(&error) =>
                {
                    break;
                }
                result => result?,
            }
            rows = rest;
        }
        let inserts = rows.chunks(PREPARED_ROWS).map(|rows| {
            WorkSetWrite(self.build_text_statement("INSERT", rows).execute().map(drop))
        });
        let ids = items.iter().map(|item| item.row.id);
        Ok(WorkSetWrite::all(inserts).then(require_visible(self.platform, self.session, ids)))
    }

    /// Fails if a statement that inserts only `item` exceeds `limit`.
    pub fn check_packet_size(&self, item: &Item, limit: PacketLimit) -> Result<(), DbError> {
        let statement = self.build_text_statement("INSERT", &[(None, item)]);
        limit.check_size(statement.text().len(), "one item")
    }

    /// Assigns ids, inserting anchor rows if `is_large`. Returns the items that remain to be
    /// inserted; AUTO_INCREMENT assigns the ids that are `None`.
    async fn assign_ids<'i>(
        &self,
        transaction: &mut WorkSetTransaction,
        items: &'i [Item],
        is_large: bool,
    ) -> Result<Vec<NumberedItem<'i>>> {
        if self.platform[Items].has_snowflake_ids() {
            let ids = self.platform.id_generator.generate_ids(items.len());
            return Ok(ids.map(|id| Some(ItemId(id))).zip_eq(items).collect());
        }
        if is_large
            && let Some(id_range) = transaction.run(IdRange::plan_range(items.len())).await?
        {
            // Only the ids that a single statement skips are reserved, so this statement must not
            // be split.
            let insert = self.build_text_statement(
                &id_range.build_anchor_insert_prefix(),
                &id_range.select_anchor_rows(items),
            );
            let select = id_range.find_anchor_ids(self.platform, self.session, items);
            let query = insert.forbid_splitting().execute().then(select);
            match transaction.write(WorkSetWrite(query)).await {
                Err(error) if DbError::is_packet_too_large(&error) => {}
                anchor_ids => return Ok(id_range.assign_ids_between_anchors(&anchor_ids?, items)),
            }
        }
        Ok(items.iter().map(|item| (None, item)).collect())
    }

    /// Lists the parameter values of `rows`, in the order of the prepared statement's placeholders.
    fn list_parameters<'v>(&'v self, rows: &[NumberedItem<'v>]) -> Vec<SqlValue<'v>> {
        let id_type = self.platform[Items].get_column("id").map(|column| &column.column_type);
        let mut values = Vec::with_capacity(rows.len() * self.row.len() / 2);
        for (id, item) in rows {
            values.push(id.map_or(SqlValue::Null, |ItemId(id)| match id_type {
                Some(ColumnType::Integer { is_unsigned: true }) => {
                    SqlValue::Unsigned(id.unsigned_abs())
                }
                _ => SqlValue::Signed(id),
            }));
            let bound = self.row.iter().filter(|piece| matches!(piece, SqlFragment::PerItem(..)));
            values.extend(bound.filter_map(|piece| piece.get_value(item)));
        }
        values
    }

    fn build_text_statement(&self, insert_prefix: &str, rows: &[NumberedItem<'_>]) -> Statement {
        let prefix = format!("{insert_prefix} {}", self.insert_target);
        let insert = Statement::from_list("items.insert", &prefix, rows, |(id, item), text| {
            text.push('(');
            id.write_sql(text);
            self.row.iter().for_each(|piece| piece.write_sql(item, text));
            text.push(')');
        });
        let auto_increment = self.platform[Items].get_auto_increment_column();
        insert.with_error_context(ERROR_CONTEXT.into()).with_auto_increment(auto_increment)
    }
}
