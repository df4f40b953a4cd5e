//! Station locks are found alike, and at a like cost, however many released ones lie around them.

use selection_executor::db::{Query, QueryExecutor, Sql, Statement};
use selection_executor::domain::ids::StationId;
use selection_executor::storage::locks;

use crate::support::{TestContext, build_number_table};

const STATIONS: i64 = 400;
/// Station ids lie as far apart as those that an application assigns.
const SPACING: i64 = 1 << 40;
const LOCKS: &str = "fi_resident_income_payment_lock";
const INSERT: &str = "INSERT INTO fi_resident_income_payment_lock
    (diff_id, station_id, bill_yearmonth, lock_status)";

fn counter(name: &str) -> Query<'static, u64> {
    let show = Sql::from_trusted(format!("SHOW SESSION STATUS LIKE '{name}'"));
    Statement::new("test", show).fetch_one(|row| row.read::<String>().and_then(|_| row.read()))
}

/// The live locks as "holder station month", and how many rows the server took from the table.
async fn look_up(world: &TestContext) -> (Vec<String>, u64) {
    let stations = (1..=STATIONS).map(|station| StationId(station * SPACING)).collect();
    let mut connection = world.create_pool(30, 1).get_connection().await.unwrap();
    let found =
        connection.run(locks::find_station_locks(&world.services.platform, &stations)).await;
    let describe = |(station, lock): (_, locks::LiveLock)| {
        format!("{} {station} {}", lock.diff_id.unwrap(), lock.month.unwrap())
    };
    let mut live: Vec<_> = found.unwrap().into_iter().map(describe).collect();
    live.sort();
    let reads = counter("Handler_read_rnd_next").and(counter("Handler_read_next"));
    let (scanned, stepped) = connection.run(reads).await.unwrap();
    (live, scanned + stepped)
}

#[tokio::test]
async fn years_of_released_locks_change_neither_the_answer_nor_the_rows_read() {
    let (world, mut random) = (TestContext::new().await, fastrand::Rng::with_seed(5));
    assert_eq!(look_up(&world).await.0, [""; 0]);

    let (mut locks, mut expected) = (vec![], vec![]);
    for holder in 1..=200 {
        // Some are on stations in between, which nobody asks for.
        let station = random.i64(1..=STATIONS) * SPACING + i64::from(random.u8(..5) == 0);
        let month = format!("2026-0{}", random.u8(1..=3));
        let status = random.choice(["RESERVED", "ACTIVE", "RELEASED"]).unwrap();
        locks.push(format!("({holder}, {station}, '{month}', '{status}')"));
        if status != "RELEASED" && station % SPACING == 0 {
            expected.push(format!("{holder} {station} {month}"));
        }
    }
    expected.sort();
    world.execute_sql(format!("{INSERT} VALUES {}", locks.join(","))).await;
    assert_eq!(look_up(&world).await.0, expected);

    let (stations, months) = (build_number_table(1..=STATIONS), build_number_table(1..=60));
    world
        .execute_sql(format!(
            "{INSERT} SELECT 0, s.n * {SPACING},
               DATE_FORMAT('2026-01-01' - INTERVAL m.n MONTH, '%Y-%m'), 'RELEASED'
             FROM {stations} s, {months} m"
        ))
        .await;
    // The platform's table need not have the collation of ours.
    for text in ["utf8mb4", "utf8mb4 COLLATE utf8mb4_unicode_ci", "utf8mb3"] {
        world.execute_sql(format!("ALTER TABLE {LOCKS} CONVERT TO CHARACTER SET {text}")).await;
        world.execute_sql(format!("ANALYZE TABLE {LOCKS}")).await;
        let (live, rows_read) = look_up(&world).await;
        assert_eq!(live, expected);
        assert!(rows_read < STATIONS as u64, "{rows_read} locks read in {text}");
    }
}
