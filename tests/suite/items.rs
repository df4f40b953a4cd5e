//! From ledger rows to items. Each case runs with both sources of master data.

use selection_executor::commands::session::CreateSessionRequest;
use selection_executor::domain::ids::SessionId;
use selection_executor::storage::context::AppContext;
use selection_executor::worker::{Worker, WorkerSettings};

use crate::support::{
    MockMasterDataService, TestContext, assert_contains, build_worker_settings, compute_md5,
};

/// Builds the request from the tables and from the service, which must agree in every column.
async fn build_both_ways(
    world: &TestContext,
    services: &AppContext,
    request: &CreateSessionRequest,
) -> SessionId {
    let service = MockMasterDataService::start(world).await;
    let mut built = Vec::new();
    for services in [services, &service.connect_context(services)] {
        if let Some((earlier, _)) = built.last() {
            world.cancel_session(*earlier).await;
        }
        let id = world.create_session(request).await;
        world.start_run_with_context(services, &TestContext::format_selector(id)).join().await;
        built.push((
            id,
            (
                world.query_session(id, "status, failure_reason, submit_block_reason").await,
                world.compute_digest(id).await,
            ),
        ));
    }
    assert_eq!(built[0].1, built[1].1);
    assert!(service.lock_state().call_count > 0);
    built[1].0
}

async fn built(world: &TestContext, columns: &str) -> Vec<String> {
    let id =
        build_both_ways(world, &world.services, &TestContext::build_request(&[101], false)).await;
    assert_eq!(world.query_session(id, "status, failure_reason").await, "READY NULL");
    world.cancel_session(id).await;
    world.query_items(id, columns).await
}

async fn failure(world: &TestContext) -> String {
    let id =
        build_both_ways(world, &world.services, &TestContext::build_request(&[101], false)).await;
    assert_eq!(world.query_session(id, "status").await, "BUILD_FAILED");
    world.cancel_session(id).await;
    world.query_session(id, "failure_reason").await
}

async fn world_with(rows: &[&str]) -> TestContext {
    let world = TestContext::new().await;
    for (changes, id) in rows.iter().zip(1..) {
        world.insert_ledger_row(id, changes).await;
    }
    world
}

const LOCK: &str = "INSERT INTO fi_resident_income_payment_lock (diff_id, station_id, \
    bill_yearmonth, lock_status) VALUES";

#[tokio::test]
async fn only_rows_that_meet_every_condition_are_candidates() {
    let world = world_with(&[
        "payment_status = 60",
        "payment_status = 70, share_month = '2026-12'",
        "",
        "",
        "",
        "payment_status = 40",
        "share_month = '2025-12'",
        "share_month = '2027-01'",
        "partner_bill_id = NULL",
        "partner_org_id = 2",
        "project_company_id = 102",
    ])
    .await;
    world
        .execute_sql(format!(
            "{LOCK} (3, 3, '2026-01', 'RELEASED'), (4, 4, '2026-01', 'RESERVED'), (5, \
        5, '2026-01', 'ACTIVE')"
        ))
        .await;
    assert_eq!(
        built(&world, "diff_id, final_item_status").await,
        ["1 PAYABLE", "2 PAYABLE", "3 PAYABLE"]
    );
}

#[tokio::test]
async fn an_item_copies_its_row_exactly_and_freezes_the_configuration() {
    let world =
        world_with(&["partner_station_id = 11, partner_bill_id = 12, small_bill_id = 13, \
        small_account_id = 14,
        payment_status = 60, pre_rent_check_result = 30, supplementary_flag = 1, \
        farmer_account_different = 2,
        capacity_different = 3, pre_rent = 9999999999999999.99, paid_amount = -0.01, \
        available_payable_amount = 0.10,
        financial_version = 9223372036854775807"])
        .await;
    let row = built(&world, "*").await.remove(0);
    assert_contains(
        row,
        " NULL 1 1 101 2026-01 1 11 12 1 13 14 60 30 1 0 2 3 9999999999999999.99 -0.01 12.34 0.10 \
         9223372036854775807 2026-02-03 04:05:06 UNLIMITED NULL 5 6 6 QUARTERLY QUARTERLY \
         PARTNER_DEFAULT 1 \
         2025-01 NULL 2026-12 QUARTERLY, payable through 2026-12 CALCULATED NULL 0 10 10 PAYABLE \
         0 NULL NULL NULL 0 0 NULL ",
    );
}

#[tokio::test]
async fn the_split_needs_all_three_tests_and_null_fails_each() {
    let failing = [
        "farmer_rent_different = 1",
        "farmer_rent_different = NULL",
        "pre_rent_check_result = 20",
        "pre_rent_check_result = NULL",
        "current_payment_amount = 0",
        "current_payment_amount = -0.01",
        "current_payment_amount = NULL",
    ];
    let world = world_with(&[&["current_payment_amount = 0.01"], &failing[..]].concat()).await;
    let items = built(&world, "initial_split_type, final_split_type, final_item_status").await;
    assert_eq!(items, [&["10 10 PAYABLE"], &["20 20 UNQUALIFIED"; 7][..]].concat());
}

#[tokio::test]
async fn each_block_applies_in_its_order() {
    let world = world_with(&[
        "station_id = NULL",
        "station_id = 902, partner_account_id = 1",
        "station_id = 903, partner_account_id = 77, small_bill_id = NULL",
        "station_id = 904",
        "partner_account_id = NULL",
        "partner_account_id = NULL, small_bill_id = NULL",
        "small_bill_id = NULL",
        "small_account_id = NULL",
        "station_id = 909, partner_account_id = 78",
        "",
    ])
    .await;
    world
        .execute_sql(
            "INSERT INTO md_station_link VALUES (1, 'ACCOUNT', 4, 44), (1, 'BILL', 4, 4), (1, \
        'BILL', 5, 5), (1, 'BILL', 6, 6), (1, 'BILL', 9, 9), (1, 'BILL', 10, 99), (2, 'ACCOUNT', \
        77, 3)",
        )
        .await;
    world
        .execute_sql(format!(
            "{LOCK} (0, 5, '2026-01', 'ACTIVE'), (0, 903, '2026-01', 'ACTIVE'), (0, 1, \
        '2026-02', 'ACTIVE'), (0, 10, '2026-01', 'RELEASED')"
        ))
        .await;
    assert_eq!(
        built(
            &world,
            "station_id, initial_split_type, final_split_type, final_item_status, \
            hard_block_flag, hard_block_reason"
        )
        .await,
        [
            "1 10 10 PAYABLE 0 NULL",
            "902 10 20 BLOCKED 1 STATION_MONTH_CONFLICT",
            "903 10 20 BLOCKED 1 STATION_MAPPING_MISSING",
            "904 10 20 BLOCKED 1 STATION_MAPPING_AMBIGUOUS",
            "5 10 20 BLOCKED 1 STATION_LOCKED",
            "6 10 20 BLOCKED 1 PARTNER_ACCOUNT_MISSING",
            "7 10 20 BLOCKED 1 SMALL_MAPPING_MISSING",
            "8 10 20 BLOCKED 1 SMALL_MAPPING_MISSING",
            "9 10 10 PAYABLE 0 NULL",
            "10 10 10 PAYABLE 0 NULL",
        ]
    );
}

#[tokio::test]
async fn the_partner_only_switch_frees_only_rows_without_a_small_bill() {
    let world =
        world_with(&["small_bill_id = NULL, small_account_id = NULL", "small_account_id = NULL"])
            .await;
    let services = AppContext { is_partner_only_enabled: true, ..world.services.clone() };
    let id = build_both_ways(&world, &services, &TestContext::build_request(&[101], false)).await;
    assert_eq!(world.query_items(id, "hard_block_reason").await, ["NULL", "SMALL_MAPPING_MISSING"]);
}

#[tokio::test]
async fn a_row_that_can_get_no_station_fails_the_build_by_name() {
    let world = world_with(&["", "station_id = 902, partner_account_id = 1", ""]).await;
    world
        .execute_sql(
            "INSERT INTO md_station_link VALUES (1, 'ACCOUNT', 78, 5), (1, 'ACCOUNT', 78, 6)",
        )
        .await;
    for (changes, cause) in [
        (
            "station_id = NULL, partner_account_id = 77",
            "ledger row 3 has no station_id, and master data links its partner_account_id 77 and \
             partner_bill_id 3 to no platform station",
        ),
        ("station_id = NULL, partner_account_id = 78", "to several platform stations"),
        (
            "station_id = NULL, partner_account_id = 1",
            "ledger row 3 shares station 1 and month 2026-01 with ledger row 1",
        ),
        (
            "station_id = 1, partner_account_id = 77",
            "ledger row 3 shares station 1 and month 2026-01 with ledger row 1",
        ),
        (
            "station_id = 902, partner_account_id = 1",
            "with ledger row 1, and its own station_id 902 with ledger row 2",
        ),
        ("share_month = '2026-1'", "ledger row 3 is unreadable"),
    ] {
        world.update_row("fi_monthly_income_difference", 3, changes).await;
        assert_contains(failure(&world).await, cause);
    }
}

#[tokio::test]
async fn the_month_rule_narrows_the_sessions_months() {
    let world = TestContext::new().await;
    for (id, month) in (1..).zip(["2025-12", "2026-06", "2026-09", "2026-10", "2026-11"]) {
        world.insert_ledger_row(id, &format!("share_month = '{month}'")).await;
    }
    for (rule, start, expected) in [
        ("CURRENT_MONTH", "2025-01", &["2026-11 2026-11"][..]),
        ("LAST_MONTH", "2025-01", &["2026-10 2026-10"]),
        ("LAST_QUARTER_END", "2025-01", &["2026-09 2026-09"]),
        ("LAST_HALF_YEAR_END", "2025-01", &["2026-06 2026-06"]),
        ("LAST_YEAR_END", "2025-01", &["2025-12 2025-12"]),
        ("LAST_YEAR_END", "2026-01", &[]),
        ("UNLIMITED", "2026-10", &["2026-10 NULL", "2026-11 NULL"]),
    ] {
        world.execute_sql(format!("UPDATE md_partner SET bill_month_rule = '{rule}'")).await;
        let id = world
            .create_session(&CreateSessionRequest {
                start_month: start.into(),
                ..TestContext::build_request(&[101], false)
            })
            .await;
        world.update_session(id, "create_time = '2026-11-30 23:59:59'").await;
        world.cancel_session(world.build_session(id).await).await;
        assert_eq!(
            world.query_items(id, "bill_yearmonth, rule_target_month").await,
            expected,
            "{rule}"
        );
    }
    for (change, cause) in [
        (
            "UPDATE md_partner SET bill_month_rule = 'SOMETIMES'",
            "unmapped bill_month_rule \"SOMETIMES\"",
        ),
        ("UPDATE md_partner SET bill_month_rule = NULL", "partner 1 has no bill month rule"),
        ("DELETE FROM md_partner WHERE partner_org_id = 1", "partner 1 has no bill month rule"),
    ] {
        world.execute_sql(change).await;
        assert_contains(failure(&world).await, cause);
    }
}

const CYCLE: &str = "resolved_payment_cycle, payable_cutoff_month, cycle_status, \
    cycle_not_calculable_reason, payment_cycle_blocked";

#[tokio::test]
async fn a_known_cycle_that_cannot_be_calculated_says_why_and_blocks_nothing() {
    let mut world = world_with(&[""]).await;
    world.execute_sql("UPDATE md_partner SET payment_cycle = 'WEEKLY'").await;
    assert_contains(failure(&world).await, "unmapped payment_cycle \"WEEKLY\"");

    world.execute_sql("UPDATE md_partner SET payment_cycle = NULL").await;
    world.restart_with_profile(r#"codes.payment_cycle.UNKNOWN_CYCLE = "每周'); -- \\?""#).await;
    for (cycle, expected) in [
        ("NULL", "NULL NULL 5 PAYABLE NULL NULL NOT_CALCULABLE NO_CYCLE_CONFIG 0"),
        (
            r"'每周''); -- \\?'",
            r"每周'); -- \? PARTNER_DEFAULT 5 PAYABLE NULL NULL NOT_CALCULABLE UNKNOWN_CYCLE 0",
        ),
        (
            "'LATEST_GENERATED_BILL'",
            "LATEST_GENERATED_BILL PARTNER_DEFAULT 5 PAYABLE LATEST_GENERATED_BILL NULL \
             NOT_CALCULABLE NO_GENERATED_BILL 0",
        ),
    ] {
        world
            .execute_sql(format!(
                "UPDATE md_partner SET payment_cycle = {cycle}, cycle_config_version = NULL"
            ))
            .await;
        let columns = format!(
            "payment_cycle, cycle_config_source, source_config_version, final_item_status, {CYCLE}"
        );
        assert_eq!(built(&world, &columns).await, [expected]);
    }
}

#[tokio::test]
async fn a_composite_cycle_takes_the_first_rule_that_its_platform_station_matches() {
    let world = world_with(&["station_id = 901", "", "", "", "partner_account_id = 77"]).await;
    world
        .execute_sql(
            "UPDATE md_partner SET payment_cycle = 'COMPOSITE';
         INSERT INTO md_composite_cycle_rule VALUES (1, 3, 1, NULL, NULL, 'HALF_YEARLY'),
           (1, 1, NULL, NULL, 2, 'LATEST_GENERATED_BILL'), (1, 2, 1, 1, NULL, 'MONTHLY');
         INSERT INTO md_station VALUES (1, 1, 1), (2, 1, 1), (3, 1, 2), (4, 2, NULL), (5, 1, 1);
         INSERT INTO md_small_account VALUES (1, 2);
         INSERT INTO md_latest_bill VALUES (1, 1, '2026-08'), (1, 901, '2026-09')",
        )
        .await;
    let factors =
        |a, b, c| format!(r#"{{"filingMode":{a},"rentPayMethod":{b},"payMethodChangeType":{c}}}"#);
    assert_eq!(
        built(&world, &format!("{CYCLE}, cycle_factor_json")).await,
        [
            format!("LATEST_GENERATED_BILL 2026-08 CALCULATED NULL 0 {}", factors("1", "1", "2")),
            format!("MONTHLY 2026-12 CALCULATED NULL 0 {}", factors("1", "1", "null")),
            format!("HALF_YEARLY 2026-12 CALCULATED NULL 0 {}", factors("1", "2", "null")),
            format!("NULL NULL NOT_CALCULABLE NO_MATCHING_RULE 0 {}", factors("2", "null", "null")),
            format!(
                "NULL NULL NOT_CALCULABLE NO_MATCHING_RULE 0 {}",
                factors("null", "null", "null")
            ),
        ]
    );
}

#[tokio::test]
async fn publishing_snapshots_accounts_and_says_what_blocks_submitting() {
    let world = world_with(&[""]).await;
    world.execute_sql("DELETE FROM md_project_account WHERE project_company_id = 103").await;
    for (companies, expected) in [
        (&[101, 102][..], "0 NULL"),
        (&[102], "1 NO_PAYABLE_ITEM"),
        (&[101, 103], "1 PROJECT_ACCOUNT_MISSING: 103"),
    ] {
        let id =
            build_both_ways(&world, &world.services, &TestContext::build_request(companies, false))
                .await;
        assert_eq!(
            world.query_session(id, "submit_blocked_flag, submit_block_reason").await,
            expected
        );
    }
    let snapshots = "SELECT project_company_id, bank_name, account_no, enabled FROM \
        selection_session_project_account WHERE session_id = 6";
    assert_eq!(
        world.query_rows(snapshots).await,
        ["101 样例银行 9990000000101 1", "103 NULL NULL 1"]
    );
}

#[tokio::test]
async fn an_empty_scope_selects_nothing() {
    let world = world_with(&[""]).await;
    for scope in ["'[]'", "NULL"] {
        let id = world.create_new_session(&[101]).await;
        world
            .update_session(
                id,
                &format!(
                    "project_company_scope_json = {scope}, scope_hash = '{}'",
                    compute_md5("1|2026-01|2026-12|")
                ),
            )
            .await;
        world.cancel_session(world.build_session(id).await).await;
        assert!(world.query_items(id, "id").await.is_empty());
    }
}

#[tokio::test]
async fn a_large_work_set_is_the_same_however_it_is_batched_and_asked_for() {
    let world = TestContext::with_sample([0, 2100, 0]).await;
    let request = selection_executor::commands::demo::sample_data::build_request(2);
    let whole = build_both_ways(&world, &world.services, &request).await;
    world.cancel_session(whole).await;
    let candidates = "SELECT COUNT(*) FROM fi_monthly_income_difference WHERE payment_status IN \
        (20, 60, 70)
        AND id NOT IN (SELECT diff_id FROM fi_resident_income_payment_lock WHERE lock_status <> \
        'RELEASED')";
    let candidates = world.query_number(candidates).await;
    assert!(candidates > 20_000, "enough to be walked instead of listed");
    assert_eq!(
        world.query_session(whole, "processed_count, inserted_count, build_total_count").await,
        format!("{candidates} {candidates} {candidates}")
    );

    let (alone, halves) = (
        Worker::new(
            world.services.clone(),
            WorkerSettings { writer_count: 1, ..build_worker_settings() },
        ),
        world.create_new_session(&[201, 202, 203]).await,
    );
    world.start_run_on_worker(alone.clone(), "").join().await;
    world.adjust_scope(halves, &(201..=220).collect::<Vec<_>>()).await.unwrap();
    world.start_run_on_worker(alone.clone(), "").join().await;
    assert_eq!(world.compute_digest(halves).await, world.compute_digest(whole).await);
}
