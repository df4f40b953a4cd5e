//! A large selection whose ledger ids are interleaved with the locks of unselected rows.

use super::build_sequence_table;
use crate::support::TestContext;

#[tokio::test]
async fn locked_rows_are_excluded_despite_many_locks_on_unselected_rows() {
    let world = TestContext::new().await;
    world
        .execute_sql(format!(
            "INSERT INTO fi_monthly_income_difference (id, partner_org_id, project_company_id,
               share_month, station_id, partner_bill_id, payment_status, update_time)
             SELECT (n + 1) * 1000, 1, 101, '2026-01', n + 1, n + 1, 20, NOW() FROM {};
             INSERT INTO fi_resident_income_payment_lock (diff_id, station_id, bill_yearmonth, lock_status)
             SELECT n + 1001, 0, '2026-01', 'ACTIVE' FROM {}
             UNION ALL SELECT 5000, 5, '2026-01', 'ACTIVE'
             UNION ALL SELECT 20100000, 20100, '2026-01', 'RESERVED'",
            build_sequence_table(201),
            build_sequence_table(9)
        ))
        .await;
    world.build_session(world.create_new_session(&[101]).await).await;
    let expected = [("COUNT(*)", "20098"), ("SUM(diff_id IN (5000, 20100000))", "0")];
    world.assert_columns("selection_session_item", &expected).await;
}
