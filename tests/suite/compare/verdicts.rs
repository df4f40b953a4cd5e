//! EQUAL means that the same residents get the same money.

use itertools::Itertools;

use super::*;

const ACTIVE_AS_RELEASED: &str =
    r#"codes.lock_status = { ACTIVE = "UNUSED", RELEASED = ["RELEASED", "ACTIVE"] }"#;

/// Each line of the reconciliation as `class rows amount`.
fn list_causes(session: &Value) -> Vec<String> {
    let causes = session["reconciliation"]["causes"].as_array().unwrap().iter();
    let format_line = |line: &Value| {
        let [class, amount] = ["class", "amount"].map(|key| line[key].as_str().unwrap());
        format!("{class} {} {amount}", line["rows"])
    };
    causes.map(format_line).collect()
}

#[tokio::test]
async fn active_locks_read_as_released_are_unverified_and_with_times_different() {
    let mut world = create_ledger().await;
    insert_lock(&world, 1, 1, "ACTIVE").await;
    let id = build_as_java(&world, world.create_new_session(&[101]).await).await;
    world.restart_with_profile(ACTIVE_AS_RELEASED).await;
    let session = compare_session(&world, id).await;
    assert_classes(&session, "INCONCLUSIVE", [11, 0, 0, 0, 0], json!({}));
    assert_eq!(list_causes(&session), ["unverified 1 12.34"]);
    let text = world.run_cli("compare").await.stdout;
    assert!(text.starts_with("Not proven: 1 row of 1 session"), "{text}");
    assert_contains(text, "columns.update_time under [tables.fi_resident_income_payment_lock]");

    add_lock_times(&world).await;
    assert_classes(&compare_session(&world, id).await, "DIFFERENT", [11, 0, 0, 0, 1], json!({}));
}

#[tokio::test]
async fn a_station_and_month_that_java_pays_twice_is_different() {
    let (world, id) = create_history().await;
    insert_lock(&world, 99, 1, "ACTIVE").await;
    let session = compare_session(&world, id).await;
    assert_eq!(session["verdict"], "INCONCLUSIVE");
    assert_eq!(session["unverified"], 1);

    add_lock_times(&world).await;
    let session = compare_session(&world, id).await;
    assert_eq!(session["verdict"], "DIFFERENT");
    assert_eq!(list_causes(&session), ["different 1 -12.34"]);
    assert_contains(&session["reconciliation"]["causes"][0]["because"], "would pay twice");
    let text = world.run_cli("compare").await.stdout;
    assert!(text.starts_with("Different: "), "{text}");
    assert_contains(text.lines().next().unwrap(), "1 of 1 session (partner 1)");
}

#[tokio::test]
async fn a_lock_that_was_deleted_after_the_build_counts_as_released() {
    let mut world = create_ledger().await;
    world
        .execute_sql(format!("ALTER TABLE {LOCKS} ADD gone INT DEFAULT 0, ADD changed DATETIME(3)"))
        .await;
    let entry = r#"{ where = "gone = 0", columns.update_time = "changed" }"#;
    world.restart_with_profile(&format!("tables.{LOCKS} = {entry}")).await;
    insert_lock(&world, 1, 1, "ACTIVE").await;
    let id = build_as_java(&world, world.create_new_session(&[101]).await).await;
    world.execute_sql(format!("UPDATE {LOCKS} SET gone = 1, changed = NOW(3)")).await;
    assert_classes(&compare_session(&world, id).await, "EQUAL", [11, 1, 0, 0, 0], json!({}));
}

#[tokio::test]
async fn edits_that_change_the_payable_total_are_inconclusive() {
    let (world, id) = create_history().await;
    let flipped = "final_split_type = 20, final_item_status = 'UNQUALIFIED'";
    set_item(&world, 1, flipped).await;
    let columns = json!({"final_item_status": 1, "final_split_type": 1});
    assert_classes(&compare_session(&world, id).await, "DIFFERENT", [11, 0, 1, 0, 0], columns);

    world.update_session(id, "current_operation_version = 1").await;
    assert_classes(&compare_session(&world, id).await, "INCONCLUSIVE", [11, 1, 0, 0, 0], json!({}));
    world.execute_sql(format!("UPDATE {ITEMS} SET {flipped}")).await;
    let session = compare_session(&world, id).await;
    assert_classes(&session, "INCONCLUSIVE", [0, 12, 0, 0, 0], json!({}));
    assert_eq!(list_causes(&session), ["changedSince 12 148.08"]);
}

#[tokio::test]
async fn a_time_zone_offset_excuses_no_amount() {
    let (world, id) = create_history().await;
    world
        .execute_sql(format!(
            "UPDATE {ITEMS} SET current_payment_amount = current_payment_amount + 100,
               source_update_time = source_update_time - INTERVAL 8 HOUR"
        ))
        .await;
    let session = compare_session(&world, id).await;
    let columns = json!({"current_payment_amount": 12, "source_update_time": 12});
    assert_classes(&session, "DIFFERENT", [0, 0, 12, 0, 0], columns);
    assert_eq!(list_causes(&session), ["different 12 -1200.00"]);
}

#[tokio::test]
async fn a_finished_session_that_we_would_reject_is_different() {
    let world = create_ledger().await;
    world.insert_order_bill(1, "").await;
    let id = build_as_java(&world, world.create_revise_session(&[101]).await).await;
    world.update_session(id, r#"base_info_json = '{"sourceSubmitRound":"second"}'"#).await;
    let session = compare_session(&world, id).await;
    assert_eq!(session["verdict"], "DIFFERENT");
    assert_contains(&session["reason"], "sourceSubmitRound");
}

#[tokio::test]
async fn a_submit_round_in_quotes_is_built_and_compared() {
    let world = create_ledger().await;
    world.insert_order_bill(1, "").await;
    let id = world.create_revise_session(&[101]).await;
    world.update_session(id, r#"base_info_json = '{"sourceSubmitRound":"2"}'"#).await;
    assert_contains(world.run_cli("run").await.stdout, "success=1");
    assert_classes(&compare_session(&world, id).await, "EQUAL", [12, 0, 0, 0, 0], json!({}));
}

#[tokio::test]
async fn a_finished_session_whose_row_is_unreadable_is_different() {
    let (world, id) = create_history().await;
    build_as_java(&world, world.create_new_session(&[101, 102]).await).await;
    world.execute_sql("ALTER TABLE selection_session MODIFY operator_id BIGINT NULL").await;
    world.update_session(id, "operator_id = NULL").await;
    let output = world.run_cli("compare").await;
    assert_eq!(output.code, 1);
    assert_contains(output.stdout, &format!("DIFFERENT    session {id} is unreadable"));
}

#[tokio::test]
async fn a_row_that_fails_our_build_is_different_even_if_it_has_changed() {
    let (world, id) = create_history().await;
    world
        .update_row(LEDGER, 1, "station_id = NULL, partner_account_id = 99, update_time = NOW()")
        .await;
    let session = compare_session(&world, id).await;
    assert_eq!(session["verdict"], "DIFFERENT");
    assert_eq!(session["failingRows"], 1);
}

#[tokio::test]
async fn a_row_that_became_payable_during_the_build_has_changed_since() {
    let (world, id) = create_history().await;
    world.update_task(id, "create_time = '2027-01-02 10:00:20'").await;
    world.update_session(id, "build_heartbeat_time = '2027-01-02 10:00:30'").await;
    world.insert_ledger_row(13, "update_time = '2027-01-02 10:00:25'").await;
    assert_classes(&compare_session(&world, id).await, "EQUAL", [12, 1, 0, 0, 0], json!({}));
    world.insert_ledger_row(14, "update_time = '2027-01-02 10:00:19'").await;
    assert_classes(&compare_session(&world, id).await, "DIFFERENT", [12, 1, 0, 0, 1], json!({}));
}

#[tokio::test]
async fn each_company_is_dated_by_the_round_that_built_it() {
    let (world, id) = create_history().await;
    world.update_task(id, "create_time = '2027-01-02 10:00:00'").await;
    world.adjust_scope(id, &[101, 102]).await.unwrap();
    build_as_java(&world, id).await;
    world.update_task(id, "create_time = '2027-01-02 12:00:00'").await;
    world.insert_ledger_row(13, "update_time = '2027-01-02 11:00:00'").await;
    assert_classes(&compare_session(&world, id).await, "EQUAL", [12, 1, 0, 0, 0], json!({}));
    world
        .insert_ledger_row(14, "project_company_id = 102, update_time = '2027-01-02 11:00:00'")
        .await;
    assert_classes(&compare_session(&world, id).await, "DIFFERENT", [12, 1, 0, 0, 1], json!({}));
}

#[tokio::test]
async fn a_changed_ledger_row_excuses_no_missing_bill() {
    let mut world = create_ledger().await;
    world.insert_order_bill(1, "source_financial_version = 0").await;
    let id = build_as_java(&world, world.create_revise_session(&[101]).await).await;
    world.update_row(LEDGER, 1, PAID).await;
    world
        .restart_with_profile("tables.fi_resident_income_payment_order_bill.where = 'id > 1'")
        .await;
    assert_classes(&compare_session(&world, id).await, "DIFFERENT", [11, 0, 0, 1, 0], json!({}));
}

#[tokio::test]
async fn a_fill_that_only_mentions_a_uuid_is_compared_and_a_random_one_is_listed() {
    let mut world = create_ledger().await;
    world
        .execute_sql(format!("ALTER TABLE {ITEMS} ADD reference_json TEXT, ADD token CHAR(36)"))
        .await;
    world
        .restart_with_profile(&format!(
            r#"[tables.{ITEMS}.fill]
            reference_json = {{ sql = "JSON_OBJECT('uuid', {{diff_id}})" }}
            token = {{ sql = "UUID()" }}"#
        ))
        .await;
    let id = build_as_java(&world, world.create_new_session(&[101]).await).await;
    set_item(&world, 1, r#"reference_json = '{"uuid": 2}'"#).await;
    let columns = json!({"reference_json": 1});
    assert_classes(&compare_session(&world, id).await, "DIFFERENT", [11, 0, 1, 0, 0], columns);
    let report = world.run_cli("compare --json").await.parse_json();
    assert_eq!(report["notCompared"], json!([format!("{ITEMS}.token")]));
}

#[tokio::test]
async fn the_company_list_in_the_base_info_is_compared() {
    let (world, id) = create_history().await;
    world.adjust_scope(id, &[101, 102]).await.unwrap();
    build_as_java(&world, id).await;
    let base_info = r#"{"projectCompanyIdList":[101],"contact":"Zhang Wei"}"#;
    world.update_session(id, &format!("base_info_json = '{base_info}'")).await;
    let session = compare_session(&world, id).await;
    assert_classes(&session, "DIFFERENT", [12, 0, 1, 0, 0], json!({"base_info_json": 1}));
    assert!(!session.to_string().contains("Zhang Wei"), "{session}");
}

#[tokio::test]
async fn a_column_that_decides_a_payment_cannot_be_ignored() {
    let (mut world, _) = create_history().await;
    set_item(&world, 1, "current_payment_amount = 99").await;
    world.restart_with_profile("\ncompare.ignore = ['current_payment_amount']").await;
    let output = world.run_cli("compare").await;
    assert_eq!(output.code, 1);
    assert_contains(
        output.stderr,
        "line 2 of the profile: [compare] ignore cannot list current_payment",
    );
}

#[tokio::test]
async fn the_difference_of_the_totals_is_divided_by_cause() {
    let (world, id) = create_history().await;
    add_lock_times(&world).await;
    world.update_row(LEDGER, 1, PAID).await;
    world.update_row(LEDGER, 2, "current_payment_amount = 20, update_time = NOW()").await;
    insert_lock(&world, 3, 3, "RESERVED").await;
    world.execute_sql(format!("UPDATE {LOCKS} SET update_time = NOW()")).await;
    set_item(&world, 4, "current_payment_amount = 12.33").await;
    world.insert_ledger_row(13, "current_payment_amount = 100").await;
    let session = compare_session(&world, id).await;
    let expected =
        ["different 1 0.01", "onlyOurs 1 100.00", "changedSince 2 -4.68", "changedSince 1 -12.34"];
    assert_eq!(list_causes(&session), expected);
    assert_eq!(session["reconciliation"]["difference"], "82.99");
    assert_eq!(session["reconciliation"]["unaccounted"], "0.00");
    assert_contains(world.run_cli("compare").await.stdout, "differs from the stored one by +82.99");
}

#[tokio::test]
async fn a_history_that_was_mostly_submitted_and_paid_is_equal_given_dated_locks() {
    let world = TestContext::with_sample([150, 60, 30]).await;
    add_lock_times(&world).await;
    world.insert_ledger_row(900_001, "").await;
    world.insert_ledger_row(900_002, "partner_account_id = 900001").await;
    let list_companies = |first: i64, last: i64| (first..=last).collect_vec();
    let submitted = world.create_new_session(&list_companies(101, 110)).await;
    let paid = world.create_new_session(&list_companies(111, 120)).await;
    let revised = world.create_revise_session(&list_companies(201, 220)).await;
    let open = world.create_new_session(&list_companies(301, 320)).await;
    for id in [submitted, paid, revised, open] {
        build_as_java(&world, id).await;
    }
    for (id, lock_status) in [(submitted, "RESERVED"), (paid, "RELEASED"), (revised, "ACTIVE")] {
        let payable_items = format!(
            "FROM {ITEMS} WHERE session_id = {id} AND final_item_status = 'PAYABLE'
               AND NOT included_in_revise <=> 0"
        );
        world
            .execute_sql(format!(
                "INSERT INTO {LOCKS} (diff_id, station_id, bill_yearmonth, lock_status, update_time)
                 SELECT diff_id, station_id, bill_yearmonth, '{lock_status}', NOW() {payable_items};
                 UPDATE {LEDGER} SET payment_status = 40, update_time = NOW()
                 WHERE {id} = {paid} AND id IN (SELECT diff_id {payable_items})"
            ))
            .await;
        world.update_session(id, "status = 'COMPLETED'").await;
    }
    let resubmitted =
        format!("data_version = 4, project_company_scope_json = '{:?}'", list_companies(201, 220));
    world.update_row("fi_resident_income_payment_order", 2, &resubmitted).await;

    let output = world.run_cli("compare --json").await;
    let report = output.parse_json();
    assert_eq!(output.code, 0, "{report:#}");
    for session in report["sessions"].as_array().unwrap() {
        assert_eq!(session["verdict"], "EQUAL");
        assert_eq!(session["changedSince"] == 0, session["sessionId"] == open.0, "{session:#}");
    }
}

#[tokio::test]
async fn a_cancelled_session_with_only_an_account_snapshot_is_skipped() {
    let world = create_ledger().await;
    let id = world.create_new_session(&[101]).await;
    let columns = "(session_id, project_company_id, account_no)";
    world
        .execute_sql(format!(
            "INSERT INTO selection_session_project_account {columns} VALUES ({id}, 101, '1')"
        ))
        .await;
    world.cancel_session(id).await;
    let session = compare_session(&world, id).await;
    assert_eq!(session["verdict"], "SKIPPED");
    assert_contains(&session["reason"], "before its work set was published");
}
