//! A session in which tens of thousands of rows would fail the build.

use serde_json::{Value, json};

use super::build_sequence_table;
use crate::support::{TestContext, assert_contains};

const NO_STATION_COUNT: usize = 20_000;
const COLLISION_COUNT: usize = 99;

#[tokio::test]
async fn failing_rows_are_counted_by_cause_and_listed_in_full_only_in_a_file() {
    let world = TestContext::new().await;
    // The first row is assigned station 7, so the next `COLLISION_COUNT` rows collide with it.
    let row_count = 1 + COLLISION_COUNT + NO_STATION_COUNT;
    world
        .execute_sql(format!(
            "INSERT INTO fi_monthly_income_difference (id, partner_org_id, project_company_id,
               share_month, station_id, partner_bill_id, payment_status, update_time)
             SELECT n + 1, 1, 101, '2026-01', IF(n <= {COLLISION_COUNT}, 7, NULL), n + 1, 20, NOW() FROM {}",
            build_sequence_table(row_count as i64 / 100)
        ))
        .await;
    let id = world.create_new_session(&[101]).await;
    let file = tempfile::NamedTempFile::new().unwrap();

    let diagnosed =
        world.run_cli(&format!("diagnose {id} --json --out {}", file.path().display())).await;
    let diagnosis = diagnosed.parse_json();
    assert_eq!(
        diagnosis["failingRowCounts"],
        json!({"NO_STATION": NO_STATION_COUNT, "COLLISION": COLLISION_COUNT})
    );
    assert_eq!(diagnosis["failingRows"].as_array().unwrap().len(), 2 * 20);
    let listed = std::fs::read_to_string(file.path()).unwrap();
    let listed = listed
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["diffId"].to_string());
    assert!(listed.map(|id| id.trim_matches('"').parse::<usize>().unwrap()).eq(2..=row_count));

    let dry_run = world.run_cli(r#"run {"dryRun":true}"#).await;
    assert_contains(&dry_run.stderr, &format!("and {} more", NO_STATION_COUNT - 20));
    let failed = world.run_cli("run").await;
    assert_contains(&failed.stdout, "failed=1");
    for output in [diagnosed, dry_run, failed] {
        assert!(output.stdout.len() + output.stderr.len() < 20_000, "{output:?}");
    }
}
