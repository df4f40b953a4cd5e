//! The server's limits on the size of a packet and on the number of prepared statements.

use selection_executor::commands::demo::sample_data::SampleData;
use selection_executor::domain::ids::SessionId;

use crate::cluster::DedicatedServer;
use crate::support::{TestContext, assert_contains, build_number_table};

const MAX_ALLOWED_PACKET: usize = 1 << 20;
/// This many rows give a small batch, which is sent as text, and a large one, which is prepared.
const ROW_COUNT: usize = 1536;
const COPIED_FILL: &str = "[tables.selection_session_item]\nfill.remark = { copy = 'remark' }";

async fn start_server_with_ledger() -> DedicatedServer {
    let server = DedicatedServer::start(SampleData { station_counts: [0; 3], seed: 1 }).await;
    let high = build_number_table(0..16);
    let low = build_number_table(1..=96);
    server
        .world
        .execute_sql(format!(
            "ALTER TABLE fi_monthly_income_difference ADD remark MEDIUMTEXT;
             ALTER TABLE fi_resident_income_payment_order_bill ADD remark MEDIUMTEXT;
             ALTER TABLE selection_session_item ADD remark MEDIUMTEXT;
             INSERT INTO fi_monthly_income_difference (id, partner_org_id, project_company_id,
               share_month, station_id, partner_bill_id, payment_status, update_time)
             SELECT n, 1, 101 + (n > 800), '2026-01', n, n, 20, NOW()
             FROM (SELECT 96 * high.n + low.n AS n FROM {high} high, {low} low) AS ids"
        ))
        .await;
    server
}

/// Builds and compares a session with the binary, and then cancels it.
async fn build_and_compare(world: &TestContext, companies: &[i64]) -> SessionId {
    let id = world.create_new_session(companies).await;
    for line in ["run".into(), format!("compare {id}")] {
        let output = world.run_cli(&line).await;
        assert_eq!(output.code, 0, "{line}: {output:?}");
    }
    world.cancel_session(id).await;
    id
}

async fn count_items(world: &TestContext, id: SessionId, condition: &str) -> usize {
    world.query_items(id, condition).await.iter().filter(|matches| *matches == "1").count()
}

async fn set_remarks(world: &TestContext, expression: &str) {
    world
        .execute_sql(format!("UPDATE fi_monthly_income_difference SET remark = {expression}"))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_stay_within_max_allowed_packet_and_an_oversized_row_is_reported() {
    let mut server = start_server_with_ledger().await;
    let world = &mut server.world;
    // The test's own connections keep the limit with which they were opened.
    let mut unlimited_connection = world.connect().await;
    world.execute_sql(format!("SET GLOBAL max_allowed_packet = {MAX_ALLOWED_PACKET}")).await;

    // Each statement fits `max_allowed_packet`, but their concatenation does not.
    world.restart_with_profile(COPIED_FILL).await;
    set_remarks(world, "REPEAT('''', 1024)").await;
    let id = build_and_compare(world, &[101]).await;
    assert_eq!(count_items(world, id, "remark = REPEAT('''', 1024)").await, 800);

    // A text statement, a prepared execution of 128 rows and a batch of 500 expressions each exceed
    // `max_allowed_packet`.
    let constant = "x".repeat(9000);
    let expression_fill = format!(
        "[tables.selection_session_item]\nfill.remark.sql = \"CONCAT({{diff_id}}, '{constant}')\""
    );
    set_remarks(world, "CONCAT(id, REPEAT('x', 9000))").await;
    for profile in [COPIED_FILL, &expression_fill] {
        world.restart_with_profile(profile).await;
        let id = build_and_compare(world, &[101, 102]).await;
        let is_complete = "remark = CONCAT(diff_id, REPEAT('x', 9000))";
        assert_eq!(count_items(world, id, is_complete).await, ROW_COUNT);
    }

    world.restart_with_profile(COPIED_FILL).await;
    set_remarks(world, "NULL").await;
    let enlarge =
        "UPDATE fi_monthly_income_difference SET remark = REPEAT('x', 1100000) WHERE id = 257";
    sqlx::Executor::execute(&mut unlimited_connection, enlarge).await.unwrap();
    let id = world.create_new_session(&[101, 102]).await;
    let output = world.run_cli("run").await;
    assert_contains(&output.stdout, "ledger row 257 does not fit");
    assert_contains(&output.stdout, &format!("max_allowed_packet is {MAX_ALLOWED_PACKET}"));
    let diagnosis = world.run_cli(&format!("diagnose {id}")).await.stdout;
    assert_contains(&diagnosis, "ledger row 257 cannot be sent");
    assert_contains(&diagnosis, "Verdict FIX_CAUSE");
}

#[tokio::test(flavor = "multi_thread")]
async fn checks_and_builds_need_no_prepared_statement() {
    let mut server = start_server_with_ledger().await;
    let world = &mut server.world;
    world
        .restart_with_profile(
            r#"tables.selection_session_item.fill.remark.sql = "CONCAT('row ', {diff_id})"
            tables.fi_monthly_income_difference.columns.paid_amount.sql = "{id} * 1.25 -- yuan"
            tables.md_partner.select = "SELECT * FROM md_partner""#,
        )
        .await;
    let expected = world.compute_digest(build_and_compare(world, &[101, 102]).await).await;

    world.execute_sql("SET GLOBAL max_prepared_stmt_count = 0").await;
    let id = build_and_compare(world, &[101, 102]).await;
    assert_eq!(world.compute_digest(id).await, expected);
    assert_eq!(count_items(world, id, "remark = CONCAT('row ', diff_id)").await, ROW_COUNT);
}
