//! An invented ledger with the irregularities of a real one, for the demo, tests and benchmark.
//!
//! Partner 1 pays quarterly, partner 2 by a composite cycle, and partner 3 up to each station's
//! latest bill. Partner P has the companies P01 to P20 and the rejected payment order P, which
//! covers P01 to P15 and the first half of 2026. Operator 1 has every grant. No build fails.

use std::collections::BTreeMap;

use anyhow::Result;
use fastrand::Rng;

use crate::commands::session::CreateSessionRequest;
use crate::db::{Pool, Sql, Statement};
use crate::domain::ids::{CompanyId, OperatorId, PartnerId, SessionId};

/// Other systems' ids for a station are its platform id plus these.
const PARTNER_STATION: u64 = 700_000_000;
const PARTNER_ACCOUNT: u64 = 20_000_000;
const SMALL_ACCOUNT: u64 = 40_000_000;
const ROWS_PER_STATEMENT: usize = 2000;

const LEDGER: &str = "fi_monthly_income_difference (id, partner_org_id, project_company_id,
    share_month, station_id, partner_station_id, partner_bill_id, partner_account_id, small_bill_id,
    small_account_id, payment_status, pre_rent_check_result, farmer_rent_different,
    farmer_account_different, capacity_different, pre_rent, paid_amount, current_payment_amount,
    available_payable_amount, financial_version, update_time)";
const BILLS: &str = "fi_resident_income_payment_order_bill (payment_order_id, data_version,
    submit_round, split_type, diff_id, partner_org_id, project_company_id, bill_yearmonth,
    station_id, partner_bill_id, partner_account_id, payment_status, pre_rent,
    current_payment_amount, bill_month_rule, payment_cycle, cycle_description, cycle_status)";
const LOCKS: &str =
    "fi_resident_income_payment_lock (diff_id, station_id, bill_yearmonth, lock_status)";

pub struct SampleData {
    /// For each of the three partners. A station has twelve ledger rows, and about ten candidates.
    pub station_counts: [u32; 3],
    pub seed: u64,
}

/// All of a partner's companies and months.
pub fn build_request(partner: i64) -> CreateSessionRequest {
    CreateSessionRequest {
        operator_id: OperatorId(1),
        partner_org_id: PartnerId(partner),
        project_company_id_list: (1..=20).map(|n| CompanyId(partner * 100 + n)).collect(),
        start_month: "2026-01".into(),
        end_month: "2026-12".into(),
        revise_payment_order_id: None,
    }
}

/// Adds 5.00 to the ledger row of the session's first payable item.
pub async fn raise_payable_amount(db: &Pool, session: SessionId) -> Result<()> {
    let update = format!(
        "UPDATE fi_monthly_income_difference
         SET current_payment_amount = current_payment_amount + 5,
           financial_version = financial_version + 1, update_time = NOW()
         WHERE id = (SELECT MIN(diff_id) FROM selection_session_item
           WHERE session_id = {session} AND final_item_status = 'PAYABLE')"
    );
    execute(db, update).await
}

struct SampleStation {
    id: u64,
    partner: u64,
    company: u64,
    /// What the ledger has in `station_id`.
    ledger_id: Option<u64>,
    has_account: bool,
    has_small_bills: bool,
}

impl SampleData {
    /// Fills a migrated, empty database.
    pub async fn load(&self, db: &Pool) -> Result<()> {
        let (random, rows) = (&mut Rng::with_seed(self.seed), &mut SampleRows::default());
        let mut partners: Vec<u64> =
            (1..).zip(self.station_counts).flat_map(|(id, n)| (0..n).map(move |_| id)).collect();
        random.shuffle(&mut partners);
        (1..=3).for_each(|partner| add_partner(rows, partner));
        let mut stations = Vec::new();
        for (id, partner) in (1..).zip(partners) {
            stations.push(add_station(rows, random, id, partner));
            rows.write(db, ROWS_PER_STATEMENT).await?;
        }
        let mut diff = 0;
        for month in 1..=12 {
            for station in &stations {
                add_month(rows, random, &mut diff, station, month);
                rows.write(db, ROWS_PER_STATEMENT).await?;
            }
        }
        rows.write(db, 1).await?;
        let analyse = "ANALYZE TABLE fi_monthly_income_difference, fi_resident_income_payment_lock,
            fi_resident_income_payment_order_bill, md_station_link";
        execute(db, analyse.into()).await
    }
}

fn add_partner(rows: &mut SampleRows, partner: u64) {
    let cycle = ["QUARTERLY", "COMPOSITE", "LATEST_GENERATED_BILL"][partner as usize - 1];
    rows.add(
        "md_partner",
        format!("{partner}, 'UNLIMITED', 5, '{cycle}', {partner}, '2025-01', 6"),
    );
    if cycle == "COMPOSITE" {
        for rule in [
            "1, NULL, NULL, 1, 'LATEST_GENERATED_BILL'",
            "2, 1, 2, NULL, 'MONTHLY'",
            "3, 1, NULL, NULL, 'QUARTERLY'",
            "4, 2, NULL, NULL, 'YEARLY'",
        ] {
            rows.add("md_composite_cycle_rule", format!("{partner}, {rule}"));
        }
    }
    let companies: Vec<u64> = (1..=20).map(|n| partner * 100 + n).collect();
    for company in &companies {
        rows.add("md_operator_grant", format!("1, {partner}, {company}"));
        rows.add(
            "md_project_account",
            format!("{company}, '样例项目公司{company}', '样例银行', '9990000000{company}'"),
        );
    }
    let order = format!("{partner}, {partner}, '{:?}', 'REJECTED', 3, 2", &companies[..15]);
    rows.add("fi_resident_income_payment_order", order);
}

fn add_station(rows: &mut SampleRows, random: &mut Rng, id: u64, partner: u64) -> SampleStation {
    let (ledger_id, links, has_account) = match random.u32(..1000) {
        0..40 => (None, vec![id], true),
        40..100 => (Some(PARTNER_STATION + id), vec![id], true),
        100..106 => (Some(id), vec![], true),
        106..109 => (Some(id), vec![id, 100_000_000 + id], true),
        109..113 => (Some(id), vec![], false),
        _ => (Some(id), vec![id], true),
    };
    for station in links {
        rows.add(
            "md_station_link",
            format!("{partner}, 'ACCOUNT', {}, {station}", PARTNER_ACCOUNT + id),
        );
    }
    let has_small_bills = random.u8(..100) >= 3;
    rows.add("md_station", format!("{id}, {}, {}", random.u8(1..=3), random.u8(1..=3)));
    if has_small_bills {
        let change = nullable(Some(random.u8(..4)).filter(|kind| *kind > 0));
        rows.add("md_small_account", format!("{}, {change}", SMALL_ACCOUNT + id));
        rows.add(
            "md_latest_bill",
            format!("{}, {id}, '2026-{}'", SMALL_ACCOUNT + id, random.u8(10..=12)),
        );
    }
    let company = partner * 100 + random.u64(1..=20);
    SampleStation { id, partner, company, ledger_id, has_account, has_small_bills }
}

fn add_month(
    rows: &mut SampleRows,
    random: &mut Rng,
    diff: &mut u64,
    station: &SampleStation,
    month: u64,
) {
    let SampleStation { id, partner, company, .. } = *station;
    let (bill, name) = (id * 100 + month, format!("'2026-{month:02}'"));
    let account = nullable(station.has_account.then_some(PARTNER_ACCOUNT + id));
    let [small_bill, small_account] =
        [bill, SMALL_ACCOUNT + id].map(|id| nullable(station.has_small_bills.then_some(id)));
    let amount = format!("{}.{:02}", random.u32(..3000), random.u8(..100));
    // Now and then a second row for the same month, under yet another kind of station id.
    let second = (station.has_account && random.u32(..500) == 0).then_some(Some(600_000_000 + id));
    for ledger_id in std::iter::once(station.ledger_id).chain(second) {
        *diff += random.u64(1..=4);
        let status = [20, 20, 20, 20, 20, 20, 60, 70, 40][random.usize(..9)];
        let (check, differs) = (
            [10, 10, 10, 10, 10, 10, 10, 30, 30, 20][random.usize(..10)],
            u8::from(random.u8(..25) == 0),
        );
        let current = if random.u8(..50) == 0 { "0" } else { &amount };
        rows.add(
            LEDGER,
            format!(
                "{diff}, {partner}, {company}, {name}, {}, {}, {bill}, {account}, {small_bill},
                 {small_account}, {status}, {check}, {differs}, 0, 0, {amount}, 0, {current},
                 {amount}, {}, '2026-{month:02}-28 08:00:00'",
                nullable(ledger_id),
                PARTNER_STATION + id,
                random.u8(..9),
            ),
        );
    }
    if !station.has_account {
        rows.add("md_station_link", format!("{partner}, 'BILL', {bill}, {id}"));
    }
    if random.u8(..20) == 0 {
        let through = if random.u8(..20) == 0 { 0 } else { *diff };
        let status = ["RESERVED", "ACTIVE", "RELEASED"][random.usize(..3)];
        rows.add(LOCKS, format!("{through}, {id}, {name}, '{status}'"));
    }
    if month <= 6 && company % 100 <= 15 && random.u8(..5) > 0 {
        let split = if random.u8(..10) == 0 { 20 } else { 10 };
        rows.add(
            BILLS,
            format!(
                "{partner}, 3, 2, {split}, {diff}, {partner}, {company}, {name}, {id}, {bill},
                 {account}, 20, {amount}, {amount}, 'UNLIMITED', 'MONTHLY',
                 'MONTHLY, payable through 2026-06', 'CALCULATED'"
            ),
        );
    }
}

async fn execute(db: &Pool, sql: String) -> Result<()> {
    db.run(Statement::new("sample", Sql::from_trusted(sql)).execute()).await.map(drop)
}

fn nullable(value: Option<impl ToString>) -> String {
    value.map_or("NULL".into(), |value| value.to_string())
}

/// Rows waiting to be inserted, by table.
#[derive(Default)]
struct SampleRows(BTreeMap<&'static str, Vec<String>>);

impl SampleRows {
    fn add(&mut self, table: &'static str, values: String) {
        self.0.entry(table).or_default().push(values);
    }

    async fn write(&mut self, db: &Pool, at_least: usize) -> Result<()> {
        for (table, rows) in self.0.iter_mut().filter(|(_, rows)| rows.len() >= at_least) {
            let insert =
                format!("INSERT INTO {table} VALUES ({})", std::mem::take(rows).join("),("));
            execute(db, insert).await?;
        }
        Ok(())
    }
}
