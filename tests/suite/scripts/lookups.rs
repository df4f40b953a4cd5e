//! A master-data `select` is looked up by key, and not evaluated whole.

use selection_executor::db::{Sql, Statement};
use selection_executor::domain::cycle::{CycleSubject, FactSelection};
use selection_executor::domain::ids::{
    PartnerAccountId, PartnerBillId, PartnerId, SmallAccountId, StationId,
};
use selection_executor::domain::item::Locator;
use selection_executor::storage::master_data::{MasterData, MasterDataTables, RequestContext};

use crate::support::{TestContext, build_number_table};

const ROW_COUNT: i64 = 10_000;

const PROFILE: &str = r#"
[tables.md_station]
select = """
SELECT s.id AS station_id, 1 AS filing_mode, t.id AS rent_pay_method
FROM site s LEFT JOIN site t ON t.id = (
  SELECT id FROM site WHERE parent_id = s.id AND org_id = {partner} AND period <= {baseMonth} ORDER BY id LIMIT 1)"""

[tables.md_station_link]
select = """
SELECT a.org_id AS partner_org_id, 'ACCOUNT' AS locator_type, a.id AS locator_id, b.id AS station_id
FROM site a JOIN site b ON b.id = a.parent_id
UNION ALL SELECT org_id, 'BILL', id, parent_id FROM site"""

[tables.md_latest_bill]
select = """
SELECT parent_id AS small_account_id, id AS station_id, MAX(period) AS bill_yearmonth
FROM site GROUP BY parent_id, id"""
"#;

#[tokio::test]
async fn selects_with_joins_unions_and_groups_read_only_the_requested_keys() {
    let mut world = TestContext::new().await;
    let digits = build_number_table(0..100);
    world
        .execute_sql(format!(
            "CREATE TABLE site (id BIGINT PRIMARY KEY, parent_id BIGINT, org_id BIGINT, period CHAR(7), KEY (parent_id));
             INSERT INTO site SELECT 100 * a.n + b.n, 100 * a.n + b.n, 1, '2026-05' FROM {digits} a, {digits} b;
             ANALYZE TABLE site"
        ))
        .await;
    world.restart_with_profile(PROFILE).await;
    // One connection, so that its session counters cover every lookup.
    let tables = MasterDataTables {
        db: world.create_pool(30, 1),
        platform: world.services.platform.clone(),
    };
    let count_read_rows = async || {
        let status =
            Statement::new("test", Sql::from_trusted("SHOW SESSION STATUS LIKE 'Handler_read%'"));
        let counters = status.fetch_all(|row| row.read::<String>().and(row.read::<i64>()));
        tables.db.run(counters).await.unwrap().into_iter().sum::<i64>()
    };
    let context = RequestContext { partner: PartnerId(1), base_month: "2026-06".parse().unwrap() };
    // MySQL 5.7 pushes no condition into a derived table, so only a join is looked up by key there.
    let has_pushdown = !world.query_row("SELECT VERSION()").await.starts_with("5.7");
    let selection = FactSelection { has_latest_bill: has_pushdown, ..FactSelection::ALL };

    // Sparse keys are sent as a list, and dense ones as a range.
    for step in [100, 1] {
        let ids = Vec::from_iter((0..50).map(|index| 17 + step * index));
        let subjects = Vec::from_iter(ids.iter().map(|id| CycleSubject {
            station_id: Some(StationId(*id)),
            small_account_id: Some(SmallAccountId(*id)),
        }));
        let before = count_read_rows().await;
        let facts = tables.get_cycle_facts(context, &subjects, &selection).await.unwrap();
        let facts = facts.get(&subjects[0]).unwrap().to_cycle_facts().unwrap();
        assert_eq!(facts.factors.rent_pay_method, Some(17));
        if has_pushdown {
            assert_eq!(facts.latest_bill_month, "2026-05".parse().ok());
            let locators = Vec::from_iter(ids.iter().flat_map(|id| {
                [Locator::Account(PartnerAccountId(*id)), Locator::Bill(PartnerBillId(*id))]
            }));
            let links = tables.get_station_links(context, &locators).await.unwrap();
            assert_eq!(links.get(&locators[1]).unwrap(), &[StationId(17)]);
        }
        let read_row_count = count_read_rows().await - before;
        assert!((50..ROW_COUNT / 4).contains(&read_row_count), "{read_row_count} rows were read");
    }
}
