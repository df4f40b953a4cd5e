//! Tests the values that a round would write against the types of their columns, without writing.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::planner::BatchWrite;
use crate::db::{PacketLimit, Pool, Sql, SqlValue, ToSql};
use crate::domain::config::RoundConfig;
use crate::domain::ids::CompanyId;
use crate::domain::item::Item;
use crate::domain::round::Round;
use crate::domain::script::ScriptRecord;
use crate::domain::session::Session;
use crate::domain::station_month_index::{RetainedBill, RowFailure, RowFailureKind};
use crate::schema::catalog::TableId::{Accounts, Items};
use crate::schema::profile::Fill;
use crate::schema::{Column, MappedTable, ValueConstraint};
use crate::storage::accounts::{self, Account};
use crate::storage::context::AppContext;
use crate::storage::expressions;
use crate::storage::items::{self, CandidateInsert, ItemColumn};

/// The first mismatch of each row that has one, by the row's index.
type Mismatches = BTreeMap<usize, String>;

pub(super) struct ValueChecker<'a> {
    services: &'a AppContext,
    round: &'a Round,
    session: &'a Session,
    config: &'a RoundConfig,
    packet_limit: PacketLimit,
    /// The bytes of a character in a character set, or `None` if the set lacks it.
    character_widths: FxHashMap<(&'a str, char), Option<usize>>,
}

impl<'a> ValueChecker<'a> {
    pub async fn new(
        services: &'a AppContext,
        round: &'a Round,
        session: &'a Session,
        config: &'a RoundConfig,
    ) -> Result<Self> {
        let packet_limit = services.db.get_connection().await?.get_packet_limit();
        let character_widths = FxHashMap::default();
        Ok(Self { services, round, session, config, packet_limit, character_widths })
    }

    /// One fault for each item of `write` that the item table would reject.
    pub async fn find_faults(&mut self, write: &BatchWrite) -> Result<Vec<RowFailure>> {
        match write {
            BatchWrite::Candidates(items) => self.check_candidates(items).await,
            BatchWrite::Retained(bills) => self.check_retained_bills(bills).await,
            BatchWrite::ClearFlags(_) => Ok(Vec::new()),
        }
    }

    /// Fails if the account table would reject the snapshot of `account`.
    /// Returns the snapshot's values, by our names and the names of its fills.
    pub async fn check_account(
        &mut self,
        company: CompanyId,
        account: &Account,
    ) -> Result<ScriptRecord> {
        let AppContext { db, platform, .. } = self.services;
        let table = &platform[Accounts];
        let (values, get_copied) =
            accounts::build_snapshot_values(platform, self.session, company, account);
        let row = table.list_insert_values(&values, get_copied).into_iter();
        let (columns, sql): (Vec<_>, Vec<_>) =
            row.filter_map(|(name, column, sql)| Some(((name, column), sql?))).unzip();
        let mut mismatches = Mismatches::new();
        let mut snapshot = ScriptRecord::default();
        for ((name, column), bytes) in columns.into_iter().zip_eq(evaluate_in_order(db, sql).await?)
        {
            snapshot.set(name, column.get_scalar_type().decode(bytes.as_deref()));
            let value = Some(column.column_type.decode_value(bytes.as_deref()));
            self.check_column(table, column, &[value], &mut mismatches).await?;
        }
        match mismatches.pop_first() {
            Some((_, mismatch)) => {
                bail!("{} {company} {mismatch}", accounts::SNAPSHOT_ERROR_PREFIX)
            }
            None => Ok(snapshot),
        }
    }

    async fn check_candidates(&mut self, items: &[Item]) -> Result<Vec<RowFailure>> {
        let AppContext { db, platform, .. } = self.services;
        let table = &platform[Items];
        let columns =
            items::build_candidate_columns(platform, self.session, self.round, self.config);
        let mut mismatches = Mismatches::new();
        for written in columns.iter().filter(|written| !reads_generated_id(table, written)) {
            let evaluated;
            let values = if written.is_expression {
                let sql = items.iter().map(|item| written.build_sql(item)).collect();
                evaluated = evaluate_in_order(db, sql).await?;
                let values = evaluated.iter().map(Option::as_deref);
                values
                    .map(|bytes| Some(written.column.column_type.decode_value(bytes)))
                    .collect_vec()
            } else {
                items.iter().map(|item| written.get_value(item)).collect_vec()
            };
            self.check_column(table, written.column, &values, &mut mismatches).await?;
        }
        let insert = CandidateInsert::new(platform, self.session.id, columns);
        for (index, item) in items.iter().enumerate() {
            if let Err(error) = insert.check_packet_size(item, self.packet_limit) {
                mismatches.entry(index).or_insert(format!("cannot be sent: {error}"));
            }
        }
        let faults = mismatches.into_iter().map(|(index, mismatch)| {
            let diff = items[index].row.id;
            let message = format!("ledger row {diff} {mismatch}");
            RowFailure { diff, kind: RowFailureKind::InvalidValue, message }
        });
        Ok(faults.collect())
    }

    async fn check_retained_bills(&mut self, bills: &[RetainedBill]) -> Result<Vec<RowFailure>> {
        let AppContext { db, platform, .. } = self.services;
        let revision = self.round.revision.as_ref().context("only a REVISE round retains bills")?;
        let columns = items::build_retained_columns(platform, self.session);
        let select = items::read_retained_values(platform, (self.round, revision), &columns, bills);
        let rows = db.run(select).await?;
        let mut mismatches = Mismatches::new();
        for (index, written) in columns.iter().enumerate() {
            let values = rows
                .iter()
                .map(|(_, row)| Some(written.column.column_type.decode_value(row.get(index))));
            let values = values.collect_vec();
            self.check_column(&platform[Items], written.column, &values, &mut mismatches).await?;
        }
        let bill_ids: FxHashMap<_, _> = bills.iter().map(|bill| (bill.diff_id, bill.id)).collect();
        let faults = mismatches.into_iter().filter_map(|(index, mismatch)| {
            let diff = rows[index].0;
            let bill = bill_ids.get(&diff)?;
            let message = format!("order bill {bill} (ledger row {diff}) {mismatch}");
            Some(RowFailure { diff, kind: RowFailureKind::InvalidValue, message })
        });
        Ok(faults.collect())
    }

    /// `values` has an entry for each row, which is `None` where the server supplies the value.
    async fn check_column(
        &mut self,
        table: &MappedTable,
        column: &'a Column,
        values: &[Option<SqlValue<'_>>],
        mismatches: &mut Mismatches,
    ) -> Result<()> {
        let constraint = ValueConstraint::new(column);
        let character_set = constraint.get_restricted_character_set();
        if let Some(character_set) = character_set {
            self.load_character_widths(character_set, values).await?;
        }
        let get_width = |character| *self.character_widths.get(&(character_set?, character))?;
        for (index, value) in values.iter().enumerate() {
            if let Some(value) = value
                && let Err(mismatch) = constraint.check_value(value, get_width)
            {
                let Column { name, declared_type: declared, .. } = column;
                let message =
                    format!("does not fit {}.{name}, of type {declared}: {mismatch}", table.name);
                mismatches.entry(index).or_insert(message);
            }
        }
        Ok(())
    }

    /// Has the server convert each new character, since only it knows the set's repertoire.
    async fn load_character_widths(
        &mut self,
        character_set: &'a str,
        values: &[Option<SqlValue<'_>>],
    ) -> Result<()> {
        let texts = values.iter().flatten().filter_map(|value| match value {
            SqlValue::Text(text) => Some(text.as_ref()),
            SqlValue::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        });
        let characters = texts.flat_map(str::chars).filter(|character| {
            !character.is_ascii()
                && !self.character_widths.contains_key(&(character_set, *character))
        });
        let characters = characters.unique().collect_vec();
        let conversions = characters.iter().map(|character| {
            let literal = character.to_string().to_sql();
            let name = Sql::quote_identifier(character_set);
            Sql::from_trusted(format!(
                "LENGTH(NULLIF(HEX(CONVERT({literal} USING {name})), HEX(CONVERT('?' USING {name})))) DIV 2"
            ))
        });
        let widths = evaluate_in_order(&self.services.db, conversions.collect()).await?;
        for (character, width) in characters.into_iter().zip_eq(widths) {
            let width = width.and_then(|digits| str::from_utf8(&digits).ok()?.parse().ok());
            self.character_widths.insert((character_set, character), width);
        }
        Ok(())
    }
}

async fn evaluate_in_order(db: &Pool, sql: Vec<Sql>) -> Result<Vec<Option<Vec<u8>>>> {
    let values =
        db.run(expressions::evaluate_expressions(FxHashSet::from_iter(sql.clone()))).await?;
    Ok(sql.iter().map(|expression| values[expression].clone()).collect())
}

/// Whether the column is a `fill` whose SQL names `{id}`, which only an INSERT can evaluate.
fn reads_generated_id(table: &MappedTable, written: &ItemColumn<'_>) -> bool {
    table.list_fills().any(|(column, fill)| {
        column.name == written.column.name
            && matches!(&fill.value, Fill::Sql(sql) if table.find_template_columns(sql).contains(&"id"))
    })
}
