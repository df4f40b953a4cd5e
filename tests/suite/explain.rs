//! `explain` through the command line, the handler's parameter and the API.

use std::collections::{BTreeMap, BTreeSet};

use selection_executor::commands::session::CreateSessionRequest;
use selection_executor::domain::ids::SessionId;
use serde_json::{Value, json};

use crate::api::conforms;
use crate::support::{
    CommandOutput, Dialect, MASTER_DATA_TOKEN, MockAdmin, MockMasterDataService, ServeProcess,
    TestContext, assert_contains, to_custom_schema_id,
};

const LEDGER: &str = "fi_monthly_income_difference";
const STATIONS: i64 = 40;
/// The sample's partner id for a station is its platform id plus this.
const PARTNER_STATION: i64 = 700_000_000;

async fn get(server: &ServeProcess, id: SessionId, query: &str) -> (u16, Value) {
    let path = format!("/api/sessions/{id}/explanation?{query}");
    let (status, answer) = server.call_api("GET", &path, &Value::Null).await;
    let pointer = format!("/paths/~1api~1sessions~1{{id}}~1explanation/get/responses/{status}");
    conforms(include_str!("../../docs/api.openapi.json"), &pointer, &answer).unwrap();
    (status, answer)
}

/// Each row as its id, whether it is in the work set, and its reason.
fn reasons(answer: &Value) -> Vec<String> {
    let describe = |row: &Value| {
        format!("{} {} {}", row["diffId"], row["inWorkSet"], row["reason"].as_str().unwrap())
    };
    answer["rows"].as_array().unwrap_or_else(|| panic!("{answer}")).iter().map(describe).collect()
}

async fn ask(world: &TestContext, id: SessionId, question: &str) -> Value {
    world.run_cli(&format!("explain {id} {question} --json")).await.parse_json()
}

#[track_caller]
fn assert_row(answer: &Value, reason: &str, evidence: &str) {
    assert_eq!(answer["rows"][0]["reason"], reason, "{answer}");
    assert_contains(answer["rows"][0]["evidence"].as_str().unwrap(), evidence);
}

async fn lock(world: &TestContext, row: i64, station: i64, status: &str) {
    let values = format!("({row}, {station}, '2026-01', 77, '{status}')");
    let columns = "(diff_id, station_id, bill_yearmonth, payment_order_id, lock_status)";
    world
        .execute_sql(format!(
            "INSERT INTO fi_resident_income_payment_lock {columns} VALUES {values}"
        ))
        .await;
}

/// The sample, with at least one of each irregularity that a small one may lack.
async fn irregular_sample() -> TestContext {
    let world = TestContext::with_sample([0, STATIONS as u32, 0]).await;
    let of_station = |id| format!("partner_station_id = {}", PARTNER_STATION + id);
    let ledger =
        |id, changes: &str| format!("UPDATE {LEDGER} SET {changes} WHERE {};", of_station(id));
    let changes = [
        format!("UPDATE {LEDGER} SET partner_bill_id = NULL WHERE id MOD 31 = 0;"),
        format!("UPDATE {LEDGER} SET project_company_id = 220 WHERE id MOD 37 = 0;"),
        format!("UPDATE {LEDGER} SET project_company_id = 216 WHERE partner_station_id < {PARTNER_STATION} + 7;"),
        ledger(1, "station_id = 1, partner_account_id = 91"),
        ledger(2, "station_id = 2, partner_account_id = 92"),
        "INSERT INTO md_station_link VALUES (2, 'ACCOUNT', 92, 2), (2, 'ACCOUNT', 92, 5002);".into(),
        ledger(3, "small_bill_id = NULL"),
        ledger(4, "station_id = NULL, partner_account_id = NULL"),
        format!(
            "INSERT IGNORE INTO md_station_link SELECT 2, 'BILL', partner_bill_id, 4 FROM {LEDGER}
             WHERE {} AND partner_bill_id IS NOT NULL;",
            of_station(4)
        ),
        "INSERT INTO fi_resident_income_payment_lock (diff_id, station_id, bill_yearmonth, lock_status)
         VALUES (0, 5, '2026-08', 'ACTIVE'), (0, 5, '2026-09', 'RESERVED');".into(),
        format!(
            "INSERT INTO {LEDGER} (id, partner_org_id, project_company_id, share_month, station_id,
               partner_station_id, partner_bill_id, partner_account_id, payment_status, update_time)
             SELECT id + 100000, 2, project_company_id, share_month, 6006, partner_station_id, 9,
               partner_account_id, 20, update_time FROM {LEDGER} WHERE {}",
            of_station(6)
        ),
    ];
    world.execute_sql(changes.concat()).await;
    world
}

/// Why each of `plain`'s rows would have no item, worked out apart from the executor.
async fn reasons_for_absence(plain: &TestContext, revise: bool) -> Vec<String> {
    let otherwise = if revise { "COVERED" } else { "it must have an item" };
    plain
        .query_rows(format!(
            "SELECT id, CASE WHEN project_company_id > 216 THEN 'COMPANY'
               WHEN share_month NOT BETWEEN '2026-02' AND '2026-11' THEN 'MONTH'
               WHEN payment_status NOT IN (20, 60, 70) THEN 'PAYMENT_STATUS'
               WHEN partner_bill_id IS NULL THEN 'NO_PARTNER_BILL'
               WHEN id IN (SELECT diff_id FROM fi_resident_income_payment_lock WHERE lock_status <> 'RELEASED')
                 THEN 'LOCKED'
               ELSE '{otherwise}' END
             FROM {LEDGER}"
        ))
        .await
}

#[tokio::test]
async fn it_agrees_with_the_build_on_every_ledger_row_on_both_platforms() {
    let plain = irregular_sample().await;
    let (odd, admin) = (plain.copy_to_custom_schema().await, MockAdmin::start(Dialect::V2_2).await);
    let mut seen = BTreeSet::new();
    for (world, their_id) in
        [(&plain, std::convert::identity as fn(i64) -> i64), (&odd, to_custom_schema_id)]
    {
        let server =
            ServeProcess::start(&world.url, &admin, &[("PLATFORM_PROFILE", world.profile_path())])
                .await;
        for revise in [false, true] {
            let (start_month, end_month) = ("2026-02".into(), "2026-11".into());
            let request = CreateSessionRequest {
                start_month,
                end_month,
                ..TestContext::build_request(&Vec::from_iter(201..=216), revise)
            };
            let id = world.build_session(world.create_session(&request).await).await;

            let absent =
                reasons_for_absence(&plain, revise).await.into_iter().map(|row| (row, false));
            let items = world
                .query_items(id, "diff_id, COALESCE(hard_block_reason, final_item_status)")
                .await;
            let mut expected = BTreeMap::new();
            for (row, is_in) in absent.chain(items.into_iter().map(|item| (item, true))) {
                let (diff, reason) = row.split_once(' ').unwrap();
                let diff = their_id(diff.parse().unwrap());
                expected.insert(diff, format!("{diff} {is_in} {reason}"));
            }

            let mut explained = BTreeSet::new();
            for station in 1..=STATIONS {
                let ours = get(&server, id, &format!("stationId={station}")).await.1;
                let theirs =
                    get(&server, id, &format!("stationId={}", PARTNER_STATION + station)).await.1;
                assert_eq!(ours, theirs, "station {station}");
                let first = &ours["rows"][0];
                let alone = get(&server, id, &format!("diffId={}", first["diffId"])).await.1;
                assert_eq!(alone["rows"], json!([first]));
                explained.extend(reasons(&ours));
            }
            assert_eq!(explained, expected.into_values().collect());
            seen.extend(explained.iter().map(|row| row.rsplit(' ').next().unwrap().to_owned()));
        }
    }
    let all = "COMPANY COVERED LOCKED MONTH NO_PARTNER_BILL PARTNER_ACCOUNT_MISSING PAYABLE \
        PAYMENT_STATUS SMALL_MAPPING_MISSING STATION_LOCKED STATION_MAPPING_AMBIGUOUS \
        STATION_MAPPING_MISSING STATION_MONTH_CONFLICT UNQUALIFIED";
    assert_eq!(Vec::from_iter(seen).join(" "), all);
}

#[tokio::test]
async fn each_reason_comes_with_its_evidence() {
    let plain = TestContext::new().await;
    let rows = [
        ("", "PAYABLE", "QUARTERLY (configuration version 6): payable through 2026-12"),
        (
            "pre_rent_check_result = 20",
            "UNQUALIFIED",
            "pre_rent_check_result is 20 instead of 10 or 30",
        ),
        ("", "LOCKED", "(ACTIVE, payment order 77)"),
        ("", "STATION_LOCKED", "(RESERVED, payment order 77) through ledger row"),
        ("", "STATION_MAPPING_AMBIGUOUS", "partner account 5 to the stations 5 and 55"),
        (
            "partner_account_id = 66",
            "STATION_MAPPING_MISSING",
            "to partner account 66 or partner bill 6",
        ),
        (
            "partner_account_id = 1",
            "STATION_MONTH_CONFLICT",
            "to station 1, whose month 2026-01 the item of",
        ),
        ("small_account_id = NULL", "SMALL_MAPPING_MISSING", "no small_account_id"),
        (
            "project_company_id = 102",
            "COMPANY",
            "company 102 is not among the session's companies [101]",
        ),
        ("partner_org_id = 2", "COMPANY", "belongs to partner 2"),
        ("share_month = '2025-12'", "MONTH", "2025-12 is outside the session's 2026-01 to 2026-12"),
        (
            "payment_status = 40, partner_bill_id = NULL",
            "PAYMENT_STATUS",
            "is 40, and only 20, 60 and 70",
        ),
        ("partner_bill_id = NULL", "NO_PARTNER_BILL", "no partner_bill_id"),
    ];
    for (id, (changes, ..)) in (1..).zip(rows) {
        plain.insert_ledger_row(id, changes).await;
    }
    lock(&plain, 3, 3, "ACTIVE").await;
    lock(&plain, 999, 4, "RESERVED").await;
    plain.execute_sql("INSERT INTO md_station_link VALUES (1, 'ACCOUNT', 5, 55)").await;
    let odd = plain.copy_to_custom_schema().await;

    for (world, their_id) in
        [(&plain, std::convert::identity as fn(i64) -> i64), (&odd, to_custom_schema_id)]
    {
        let id = world.build_session(world.create_new_session(&[101]).await).await;
        for (row, (_, reason, evidence)) in (1..).zip(rows) {
            assert_row(
                &ask(world, id, &format!("--diff {}", their_id(row))).await,
                reason,
                evidence,
            );
        }
        let text = world.run_cli(&format!("explain SESSION_BUILD:{id} --station 1")).await;
        assert_contains(&text.stdout, "(READY), station 1: 2 ledger rows, 2 in the work set");
        assert_contains(
            &text.stdout,
            &format!("2026-01  ledger row {}  in the work set: PAYABLE", their_id(1)),
        );
        assert_eq!(text.code, 0);
    }
}

#[tokio::test]
async fn the_month_rule_and_a_composite_cycle_show_what_they_were_worked_out_from() {
    let world = TestContext::new().await;
    world
        .execute_sql(
            "UPDATE md_partner SET bill_month_rule = 'LAST_QUARTER_END' WHERE partner_org_id = 2;
             INSERT INTO md_station_link VALUES (2, 'ACCOUNT', 1, 1); INSERT INTO md_station VALUES (1, 1, 2)",
        )
        .await;
    world
        .insert_ledger_row(
            1,
            "partner_org_id = 2, project_company_id = 201, share_month = '2026-12'",
        )
        .await;
    world
        .insert_ledger_row(
            2,
            "partner_org_id = 2, project_company_id = 201, partner_account_id = 1",
        )
        .await;
    let id = world.build_session(world.create_new_session(&[201]).await).await;

    let rule = "LAST_QUARTER_END, which for a session created in 2027-01 allows only 2026-12";
    assert_row(&ask(&world, id, "--diff 2").await, "MONTH_RULE", rule);
    let cycle =
        "resolved to MONTHLY for filing mode 1, rent pay method 2 and pay method change type NULL";
    assert_row(&ask(&world, id, "--diff 1").await, "PAYABLE", cycle);

    world.execute_sql("UPDATE md_partner SET bill_month_rule = 'UNLIMITED'").await;
    let answer = ask(&world, id, "--diff 2").await;
    assert_row(
        &answer,
        "CHANGED_SINCE",
        "month rule has changed from LAST_QUARTER_END to UNLIMITED",
    );
    assert_contains(&answer["notes"], "built under the month rule LAST_QUARTER_END");
}

#[tokio::test]
async fn a_revision_names_its_bills_and_what_covers_a_row() {
    let world = TestContext::new().await;
    world.insert_order_bill(900, "station_id = 1").await;
    world.insert_ledger_row(1, "").await;
    world.insert_ledger_row(2, "").await;
    let id = world.build_session(world.create_revise_session(&[101]).await).await;

    let answer = ask(&world, id, "--station 1").await;
    assert_eq!(reasons(&answer), ["1 false COVERED", "900 true PAYABLE"]);
    assert_row(&answer, "COVERED", "covered by the item retained from order bill 900");
    assert_row(&ask(&world, id, "--diff 900").await, "PAYABLE", "from bill 900 of payment order 1");
    assert_row(&ask(&world, id, "--diff 2").await, "PAYABLE", "not included in the revision");

    world
        .execute_sql("UPDATE selection_session_item SET removed_in_revise = 1 WHERE diff_id = 2")
        .await;
    assert_row(&ask(&world, id, "--diff 2").await, "CHANGED_SINCE", "removed on the platform");
}

#[tokio::test]
async fn what_has_changed_since_the_build_is_said_to_have_changed() {
    let world = TestContext::new().await;
    for (row, changes) in (1..).zip(["", "", "payment_status = 40", "partner_account_id = 44"]) {
        world.insert_ledger_row(row, changes).await;
    }
    lock(&world, 2, 2, "ACTIVE").await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    world.update_row(LEDGER, 1, "financial_version = 1, current_payment_amount = 5").await;
    world
        .update_row(LEDGER, 3, "payment_status = 20, update_time = NOW() + INTERVAL 1 SECOND")
        .await;
    world.execute_sql("UPDATE fi_resident_income_payment_lock SET lock_status = 'RELEASED'").await;
    world.execute_sql("INSERT INTO md_station_link VALUES (1, 'ACCOUNT', 44, 4)").await;

    for (row, reason, evidence) in [
        (1, "PAYABLE", "from version 0 to 1, with payment status 20 and amount 5.00"),
        (2, "CHANGED_SINCE", "(RELEASED, payment order 77) may have been live during the build"),
        (3, "CHANGED_SINCE", "the row was last written at"),
        (3, "CHANGED_SINCE", "a build would make it PAYABLE"),
        (
            4,
            "STATION_MAPPING_MISSING",
            "has changed since, and now links partner account 44 to station 4",
        ),
    ] {
        assert_row(&ask(&world, id, &format!("--diff {row}")).await, reason, evidence);
    }
}

#[tokio::test]
async fn a_session_without_a_finished_work_set_says_so() {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    world
        .insert_ledger_row(
            2,
            "project_company_id = 102, station_id = NULL, partner_account_id = 22",
        )
        .await;
    let (unbuilt, adjusting) =
        (world.create_new_session(&[101, 102]).await, world.create_new_session(&[101]).await);

    let answer = ask(&world, unbuilt, "--station 1").await;
    assert_row(&answer, "NOT_BUILT", "a build would make it PAYABLE");
    assert_contains(&answer["notes"], "INIT and has no finished work set");
    assert_row(&ask(&world, unbuilt, "--diff 2").await, "NOT_BUILT", "it would fail a build");
    world.cancel_session(unbuilt).await;
    let answer = ask(&world, unbuilt, "--station 1").await;
    assert_eq!(reasons(&answer), ["1 false NOT_BUILT"]);
    assert_contains(&answer["notes"], "CANCELLED, and its build was never finished");

    world.adjust_scope(world.build_session(adjusting).await, &[101, 102]).await.unwrap();
    assert_eq!(reasons(&ask(&world, adjusting, "--diff 1").await), ["1 true PAYABLE"]);
    let answer = ask(&world, adjusting, "--diff 2").await;
    assert_eq!(reasons(&answer), ["2 false COMPANY"]);
    assert_contains(&answer["notes"], "A scope adjustment is not finished");
}

#[tokio::test]
async fn a_lock_that_names_no_ledger_row_leaves_out_its_station_and_month() {
    let mut world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    lock(&world, 999, 1, "ACTIVE").await;
    world.execute_sql("ALTER TABLE fi_resident_income_payment_lock DROP COLUMN diff_id").await;
    world
        .restart_with_profile("tables.fi_resident_income_payment_lock.columns.diff_id = false")
        .await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    let evidence = "Station 1 and month 2026-01 are held by lock 1 (ACTIVE, payment order 77)";
    assert_row(&ask(&world, id, "--station 1").await, "LOCKED", evidence);
}

#[tokio::test]
async fn a_station_is_found_by_its_links_its_items_or_an_index_and_is_otherwise_unknown() {
    let world = TestContext::new().await;
    let elsewhere = "station_id = NULL, project_company_id = 102";
    world.insert_ledger_row(1, "station_id = NULL").await;
    world.insert_ledger_row(2, &format!("{elsewhere}, partner_account_id = 1")).await;
    world.insert_ledger_row(3, &format!("{elsewhere}, partner_station_id = 33")).await;
    let (id, service) = (
        world.build_session(world.create_new_session(&[101]).await).await,
        MockMasterDataService::start(&world).await,
    );
    let remotely = async |station: &str| {
        let mut command =
            world.build_command(&["explain", &id.to_string(), "--station", station, "--json"]);
        command.envs([
            ("MASTER_DATA_URL", service.url.as_str()),
            ("MASTER_DATA_TOKEN", MASTER_DATA_TOKEN),
        ]);
        CommandOutput::from_command(&mut command).await.parse_json()
    };

    let (first, third) = (["1 true PAYABLE", "2 false COMPANY"], ["3 false COMPANY"]);
    assert_eq!(reasons(&remotely("1").await), first);
    assert_eq!(reasons(&remotely("33").await), third);
    assert_contains(&remotely("3").await["error"], "cannot be searched by station");
    assert_eq!(reasons(&ask(&world, id, "--station 3").await), third);
    let linked_only = ask(&world, id, "--station 2").await;
    assert_eq!(linked_only["rows"], json!([]));
    assert_contains(&linked_only["notes"], "links partner account 2 to this station");

    for question in ["--station 404", "--diff 404"] {
        let unknown = world.run_cli(&format!("explain {id} {question}")).await;
        assert_eq!(unknown.code, 1);
        assert_contains(unknown.stderr, "404 is unknown");
    }
    for wrong in ["", " --station 1 --diff 1", " --station x"] {
        assert_eq!(world.run_cli(&format!("explain {id}{wrong}")).await.code, 2);
    }

    let keys = "ADD KEY (station_id), ADD KEY (partner_org_id, partner_station_id), ADD KEY (partner_account_id)";
    world.execute_sql(format!("ALTER TABLE {LEDGER} {keys}")).await;
    assert_eq!(reasons(&ask(&world, id, "--station 1").await), first);
    assert_eq!(reasons(&ask(&world, id, "--station 33").await), third);
}

#[tokio::test]
async fn the_console_gets_the_same_answer_in_the_runs_log_and_nothing_is_written() {
    const STATION: i64 = 1_874_000_000_000_000_001;
    let (world, admin) = (TestContext::new().await, MockAdmin::start(Dialect::V2_2).await);
    world.insert_ledger_row(STATION, "").await;
    let id = world.create_new_session(&[101]).await;
    let (key, code) =
        (format!("businessKey:'SESSION_BUILD:{id}'"), world.query_task(id, "task_code").await);
    let expected = world.run_cli(&format!("explain {id} --station {STATION}")).await.stdout;
    let (server, before) =
        (ServeProcess::start(&world.url, &admin, &[]).await, world.read_checksums().await);

    let runs = [
        (format!("{{{key},stationId:{STATION}}}"), 200, "1 ledger row, 0 in the work set"),
        (
            format!("{{taskCode:'{code}',station_id:' {STATION} '}}"),
            200,
            "selected=1 success=0 failed=0 skipped=1",
        ),
        (
            format!("{{{key},diffId:{STATION}}}"),
            200,
            "ledger row 1874000000000000001: 1 ledger row",
        ),
        (format!("{{{key},stationId:5}}"), 500, "station 5 is unknown"),
        ("{businessKey:'SESSION_BUILD:404',stationId:5}".into(), 500, "session 404 does not exist"),
        ("{taskCode:'RIPSB:0',stationId:5}".into(), 500, "matched no task"),
        ("{stationId:5}".into(), 500, "requires a task selector"),
        (format!("{{{key},stationId:''}}"), 500, "stationId must be a 64-bit integer"),
        (format!("{{{key},stationId:1.5}}"), 500, "stationId must be a 64-bit integer"),
        (format!("{{{key},stationId:5,diffId:5}}"), 500, "mutually exclusive"),
    ];
    for (log_id, (parameter, code, result)) in (1..).zip(&runs) {
        server.console.trigger_job(log_id, parameter).await;
        let ended = admin.wait_for_result(log_id).await;
        assert_eq!(ended.0, *code, "{parameter}: {ended:?}");
        assert_contains(ended.1, result);
    }
    server.console.wait_for_log_text(1, "in the work set: NOT_BUILT").await;

    let shadow = CommandOutput::from_command(
        world.build_command(&["run", &runs[0].0]).env("SHADOW", "true"),
    )
    .await;
    assert_contains(shadow.stderr, expected.trim_end());
    assert_eq!((shadow.code, world.read_checksums().await), (0, before));

    for (session, query, status) in [
        (id, "stationId=5", 404),
        (id, "", 400),
        (id, "stationId=x", 400),
        (id, "stationId=5&diffId=5", 400),
        (SessionId(404), "diffId=5", 404),
    ] {
        assert_eq!(get(&server, session, query).await.0, status, "{query}");
    }
    world.update_session(id, "selection_algorithm_version = 'v4'").await;
    assert_eq!(get(&server, id, "diffId=5").await.0, 409);
}
