use crate::support::{TestContext, assert_contains};

#[tokio::test]
async fn retained_items_are_exactly_the_published_bills() {
    let world = TestContext::new().await;
    world
        .insert_order_bill(
            1,
            "cycle_description = '原样', source_config_version = 1, small_bill_id = NULL",
        )
        .await;
    world.insert_order_bill(2, "split_type = 20").await;
    for (id, other) in (3..).zip([
        "data_version = 2",
        "submit_round = 1",
        "deleted = 1",
        "payment_order_id = 2",
        "project_company_id = 102",
    ]) {
        world.insert_order_bill(id, other).await;
    }
    world.insert_ledger_row(1, "current_payment_amount = 1").await;
    let id = world.build_session(world.create_revise_session(&[101]).await).await;

    let own = "source_order_bill_id, initial_split_type, final_split_type, final_item_status, \
        hard_block_flag, revise_origin, included_in_revise";
    assert_eq!(
        world.query_items(id, own).await,
        ["1 10 10 PAYABLE 0 RETAINED_ORIGINAL 1", "2 20 20 UNQUALIFIED 0 RETAINED_ORIGINAL 1"]
    );
    let columns =
        "SELECT column_name FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'fi_resident_income_payment_order_bill' AND ordinal_position > 6";
    let copied = world.query_rows(columns).await.join(", ");
    let bills = world
        .query_rows(format!(
            "SELECT {copied} FROM fi_resident_income_payment_order_bill WHERE id <= 2"
        ))
        .await;
    assert_eq!(world.query_items(id, &copied).await, bills);
}

#[tokio::test]
async fn new_candidates_are_left_out_only_where_the_work_set_surely_covers_them() {
    let world = TestContext::new().await;
    world.insert_order_bill(1, "").await;
    for (id, changes) in (1..).zip([
        "share_month = '2026-02'",
        "station_id = 902, partner_account_id = 1",
        "",
        "station_id = 904, partner_account_id = 3",
        "station_id = 6, partner_account_id = 77",
        "station_id = 906",
        "project_company_id = 116",
    ]) {
        world.insert_ledger_row(id, changes).await;
    }
    let id = world.build_session(world.create_revise_session(&[101, 116]).await).await;
    assert_eq!(
        world
            .query_items(
                id,
                "diff_id, station_id, revise_origin, included_in_revise, hard_block_reason"
            )
            .await,
        [
            "1 1 RETAINED_ORIGINAL 1 NULL",
            "3 3 REVISE_NEW_CANDIDATE 0 NULL",
            "5 6 REVISE_NEW_CANDIDATE 0 STATION_MAPPING_MISSING",
            "6 906 REVISE_NEW_CANDIDATE 0 STATION_MONTH_CONFLICT",
            "7 7 REVISE_NEW_CANDIDATE 1 NULL",
        ]
    );
    assert_eq!(
        world.query_session(id, "processed_count, inserted_count, build_total_count").await,
        "8 5 8"
    );
    assert_contains(
        world.read_log(),
        "left out 3 candidates that the work set already covers, such as ledger rows 1, 2, 4",
    );

    let view =
        selection_executor::commands::session::show_session(&world.services, id).await.unwrap();
    assert_eq!((view.processed, view.total), (5, 5));
    let totals = [view.payable, view.payable_not_included]
        .map(|total| format!("{} {}", total.count, total.amount));
    assert_eq!(totals, ["2 112.33", "1 12.34"]);
}

#[tokio::test]
async fn two_retained_bills_that_collide_fail_the_build() {
    let world = TestContext::new().await;
    world.insert_order_bill(1, "").await;
    world.insert_order_bill(2, "").await;
    let id = world.create_revise_session(&[101]).await;
    for (changes, cause) in [
        ("diff_id = 1", "order bill 2 (ledger row 1) shares its ledger row with order bill 1"),
        (
            "diff_id = 2, station_id = 1",
            "order bill 2 (ledger row 2) shares station 1 and month 2026-01 with order bill 1",
        ),
    ] {
        world.update_row("fi_resident_income_payment_order_bill", 2, changes).await;
        assert_contains(world.run_compensation(id).await, cause);
        assert_eq!(
            world.query_session(id, "status, failure_phase, inserted_count").await,
            "BUILD_FAILED REVISE_RETAINED_SEED 0"
        );
    }
}

#[tokio::test]
async fn a_fault_among_the_first_candidates_is_stored_under_their_phase() {
    let world = TestContext::new().await;
    world.insert_order_bill(1, "").await;
    world
        .insert_ledger_row(2, "station_id = NULL, partner_account_id = NULL, partner_bill_id = 99")
        .await;
    let id = world.create_revise_session(&[101]).await;
    assert_contains(world.run_compensation(id).await, "ledger row 2 has no station_id");
    assert_eq!(
        world.query_session(id, "status, failure_phase, inserted_count").await,
        "BUILD_FAILED REVISE_NEW_CANDIDATE 1"
    );
}

#[tokio::test]
async fn each_broken_invariant_is_rejected_for_good_and_writes_nothing() {
    let world = TestContext::new().await;
    world.insert_order_bill(1, "").await;
    for (damage, cause) in [
        ("active_revise_key = NULL", "no active_revise_key"),
        ("target_payment_order_id = NULL", "no positive target_payment_order_id"),
        ("target_payment_order_id = 0", "no positive target_payment_order_id"),
        ("source_data_version = 0", "no positive source_data_version"),
        ("base_info_json = '{}'", "no positive base_info_json.sourceSubmitRound"),
        (
            r#"base_info_json = '{"sourceSubmitRound":-2}'"#,
            "no positive base_info_json.sourceSubmitRound",
        ),
        ("base_info_json = '{'", "base_info_json is not a JSON object"),
        ("target_payment_order_id = 9", "payment order 9 does not exist"),
        ("target_payment_order_id = 2", "payment order 2 belongs to another partner"),
        ("mode = 'OTHER'", "unknown mode"),
    ] {
        let id = world.create_revise_session(&[101]).await;
        world.update_session(id, damage).await;
        assert_contains(world.run_scan().await, cause);
        assert_eq!(world.query_task(id, "task_status, retry_count").await, "3 3");
        assert_eq!(world.query_session(id, "status, build_lease_version").await, "BUILD_FAILED 0");
        world.cancel_session(id).await;
    }
    assert_eq!(world.query_number("SELECT COUNT(*) FROM selection_session_item").await, 0);
}

#[tokio::test]
async fn the_invariants_are_checked_under_the_lock() {
    let world = TestContext::new().await;
    world.insert_order_bill(1, "").await;
    let id = world.create_revise_session(&[101]).await;
    let mut platform = world.connect().await;
    let change = "BEGIN; UPDATE selection_session SET source_data_version = 0";
    sqlx::raw_sql(change).execute(&mut platform).await.unwrap();
    let running = world.start_run("");
    let waiting = "SELECT COUNT(*) FROM information_schema.processlist
        WHERE db = DATABASE() AND info LIKE '%sessions.find%FOR UPDATE%' AND id <> CONNECTION_ID()";
    world.wait_for_row(waiting, "1").await;
    sqlx::raw_sql("COMMIT").execute(&mut platform).await.unwrap();
    assert_contains(running.join().await, "no positive source_data_version");
    assert_eq!(world.query_session(id, "build_lease_version, inserted_count").await, "0 0");
}

#[tokio::test]
async fn a_build_keeps_no_unavailable_flag_of_an_older_algorithm() {
    let world = TestContext::new().await;
    world.insert_order_bill(1, "").await;
    let id = world.build_session(world.create_revise_session(&[101]).await).await;
    world
        .execute_sql(
            "UPDATE selection_session_item SET retained_unavailable_flag = 1, \
        retained_unavailable_reason = 'OLD'",
        )
        .await;
    world
        .update_session(
            id,
            "status = 'BUILD_FAILED', failure_phase = 'REVISE_RETAINED_SEED', last_diff_id = 1",
        )
        .await;
    world.update_task(id, "task_status = 3").await;
    world.build_session(id).await;
    assert_eq!(
        world.query_items(id, "retained_unavailable_flag, retained_unavailable_reason").await,
        ["0 NULL"]
    );
}
