//! Finds the ledger rows of one station.
//!
//! Builds never query by station, so the platform may have no index for it. Without one, the server
//! scans all rows of the partner, in id ranges that are queried concurrently.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::{Either, Itertools};

use crate::db::{Pool, Query, Sql};
use crate::domain::ids::{DiffId, PartnerId, StationId};
use crate::domain::item::Locator;
use crate::schema::catalog::TableId::Ledger;
use crate::schema::{MappedSchema, MappedTable, sql, statement};

/// The number of id ranges. It exceeds `CONNECTION_COUNT`, because ids are rarely distributed
/// evenly.
const RANGE_COUNT: i128 = 12;
const CONNECTION_COUNT: usize = 4;
const SAMPLE_SIZE: i64 = 400;
/// The cost of one row lookup through a secondary index, in rows of a primary key scan.
const LOOKUP_COST: i64 = 5;

/// The identifiers by which a ledger row can refer to one station.
pub struct StationIdentifiers {
    /// The id that the operator entered, which is either the platform's or the partner's station
    /// id.
    pub station: StationId,
    /// The station's stored `partner_station_id` values.
    pub partner_stations: Vec<String>,
    pub locators: Vec<Locator>,
}

/// Finds the rows of `partner` that match any of `identifiers`, regardless of company, month and
/// status.
pub async fn find_station_rows(
    db: &Pool,
    platform: &MappedSchema,
    partner: PartnerId,
    identifiers: &StationIdentifiers,
) -> Result<Vec<DiffId>> {
    let table = &platform[Ledger];
    let conditions = build_conditions(table, identifiers);
    let find_index =
        |column| table.find_index(&["partner_org_id", column]).or(table.find_index(&[column]));
    let by_index = conditions.iter().map(|(column, condition)| {
        let index =
            sql!(table, "FORCE INDEX (:name)", name = Sql::quote_identifier(find_index(column)?));
        Some(select_row_ids(table, partner, &index, condition))
    });
    match by_index.collect::<Option<Vec<_>>>() {
        Some(lookups) => Ok(db.run(Query::all(lookups)).await?.concat()),
        None => {
            let any_condition = conditions.iter().map(|(_, condition)| condition).join(" OR ");
            scan_ranges(db, table, partner, &Sql::from_trusted(any_condition)).await
        }
    }
}

/// Builds one predicate for each type of identifier, paired with the name of its column.
fn build_conditions(
    table: &MappedTable,
    identifiers: &StationIdentifiers,
) -> Vec<(&'static str, Sql)> {
    let (accounts, bills) = identifiers.locators.iter().partition_map(|locator| match *locator {
        Locator::Account(id) => Either::Left(id.to_string()),
        Locator::Bill(id) => Either::Right(id.to_string()),
    });
    let station = identifiers.station.to_string();
    let ids_by_column = [
        ("station_id", vec![station.clone()]),
        ("partner_station_id", [&identifiers.partner_stations[..], &[station]].concat()),
        ("partner_account_id", accounts),
        ("partner_bill_id", bills),
    ];
    let conditions = ids_by_column.into_iter().filter_map(|(name, ids)| {
        let column = table.get_column(name).filter(|_| !ids.is_empty())?;
        let values = ids.iter().map(|id| column.parse_value(id)).collect_vec();
        Some((name, sql!(table, ":column IN (:values)", column = column.sql, values)))
    });
    conditions.collect()
}

fn select_row_ids<'a>(
    table: &MappedTable,
    partner: PartnerId,
    index: &Sql,
    condition: &Sql,
) -> Query<'a, Vec<DiffId>> {
    let select = statement!(
        "ledger.of_station",
        table,
        "SELECT {id} FROM {table} :index WHERE {partner_org_id} = :partner AND :condition AND {rows}",
        index,
        partner,
        condition
    );
    select.fetch_column()
}

async fn scan_ranges(
    db: &Pool,
    table: &MappedTable,
    partner: PartnerId,
    condition: &Sql,
) -> Result<Vec<DiffId>> {
    let bounds = statement!(
        "ledger.bounds",
        table,
        "SELECT MIN({id}), MAX({id}) FROM {table} WHERE {partner_org_id} = :partner",
        partner
    );
    let bounds = bounds.fetch_one(|row| Ok(row.read::<Option<i64>>()?.zip(row.read()?)));
    let Some((lowest, highest)) = db.run(bounds).await? else { return Ok(Vec::new()) };
    let ranges = split_id_range(lowest, highest).collect_vec();

    // Chooses the index from a sample, because the optimizer would use the secondary index even for
    // a partner with half of all rows.
    let samples = ranges.iter().map(|(first, _)| sample_partner_rows(table, partner, *first));
    let samples = db.run(Query::all(samples)).await?;
    let (partner_count, total_count) =
        samples.iter().fold((0, 0), |sum, sample| (sum.0 + sample.0, sum.1 + sample.1));
    let index = if partner_count * LOOKUP_COST > total_count {
        sql!(table, "{index(id)}")
    } else {
        sql!(table, "{index(partner_org_id, id)}")
    };

    let searches = ranges.into_iter().map(|(first, last)| {
        let condition =
            sql!(table, "{id} BETWEEN :first AND :last AND (:condition)", first, last, condition);
        db.run(select_row_ids(table, partner, &index, &condition))
    });
    stream::iter(searches.collect_vec()).buffer_unordered(CONNECTION_COUNT).try_concat().await
}

/// Samples rows from `first` in id order. Returns the number of rows of `partner`, and the sample
/// size.
fn sample_partner_rows<'a>(
    table: &MappedTable,
    partner: PartnerId,
    first: i64,
) -> Query<'a, (i64, i64)> {
    let select = statement!(
        "ledger.sample",
        table,
        "SELECT COUNT(IF(partner = :partner, 1, NULL)), COUNT(*) FROM (
           SELECT {partner_org_id} AS partner FROM {table} {index(id)}
           WHERE {id} >= :first ORDER BY {id} LIMIT :SAMPLE_SIZE) AS sample",
        partner,
        first,
        SAMPLE_SIZE
    );
    select.fetch_one(|row| Ok((row.read()?, row.read()?)))
}

/// Splits `lowest..=highest` into disjoint, inclusive ranges.
fn split_id_range(lowest: i64, highest: i64) -> impl Iterator<Item = (i64, i64)> {
    let lowest = i128::from(lowest);
    let count = i128::from(highest) - lowest + 1;
    let starts = (0..=RANGE_COUNT).map(move |number| lowest + count * number / RANGE_COUNT).dedup();
    starts.tuple_windows().map(|(first, next)| (first as i64, (next - 1) as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_id_range_covers_every_id_once() {
        for (lowest, highest) in [(7, 7), (1, 5), (-3, 1000), (i64::MIN, i64::MAX)] {
            let ranges = split_id_range(lowest, highest).collect_vec();
            assert_eq!((ranges[0].0, ranges[ranges.len() - 1].1), (lowest, highest));
            assert!(ranges.iter().all(|(first, last)| first <= last));
            assert!(ranges.iter().tuple_windows().all(|(one, next)| one.1 + 1 == next.0));
        }
    }
}
