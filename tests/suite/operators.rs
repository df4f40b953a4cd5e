//! What operators and their DBA see of the real binary: a run's result line, paced builds, and
//! master data from a Spring service.

use selection_executor::commands::demo::sample_data;
use selection_executor::domain::ids::SessionId;
use serde_json::{Value, json};

use crate::api::conforms;
use crate::support::{
    CommandOutput, Dialect, MASTER_DATA_TOKEN, MockAdmin, MockMasterDataService, ServeProcess,
    TestContext, assert_contains,
};

#[tokio::test]
async fn the_result_line_has_each_sessions_totals_and_says_if_it_cannot_be_submitted() {
    let (world, admin) = (TestContext::new().await, MockAdmin::start(Dialect::V2_2).await);
    let rows = [
        "",
        "current_payment_amount = 0.66",
        "pre_rent_check_result = 20",
        "project_company_id = 102, small_account_id = NULL",
        "project_company_id = 103",
    ];
    for (id, changes) in (1..).zip(rows) {
        world.insert_ledger_row(id, changes).await;
    }
    world.insert_order_bill(1, "").await;
    world.execute_sql("DELETE FROM md_project_account WHERE project_company_id = 103").await;
    let expected = [
        (
            world.create_new_session(&[101]).await,
            "2 PAYABLE, 1 UNQUALIFIED, 0 BLOCKED; payable total 13.00",
        ),
        (
            world.create_new_session(&[102]).await,
            "0 PAYABLE, 0 UNQUALIFIED, 1 BLOCKED; payable total 0.00; it cannot be submitted: NO_PAYABLE_ITEM",
        ),
        (
            world.create_new_session(&[103]).await,
            "payable total 12.34; it cannot be submitted: PROJECT_ACCOUNT_MISSING: 103",
        ),
        (
            world.create_revise_session(&[101]).await,
            "2 PAYABLE (1 of them not included in the revision), 1 UNQUALIFIED, 0 BLOCKED; payable total 99.99",
        ),
    ];
    let server = ServeProcess::start(&world.url, &admin, &[]).await;
    server.console.trigger_job(1, "").await;
    let (code, result) = admin.wait_for_result(1).await;
    assert_eq!(code, 200, "{result}");
    for (id, totals) in expected {
        let line =
            result.split("task ").find(|line| line.contains(&format!("(SESSION_BUILD:{id})")));
        let line = line.unwrap_or_else(|| panic!("{result}"));
        assert_contains(line, totals);
        assert_eq!(line.contains("cannot be submitted"), totals.contains("cannot be submitted"));
    }

    // After an adjustment, they are those of the whole work set.
    world.adjust_scope(expected[0].0, &[101, 102]).await.unwrap();
    assert_contains(
        world.run_cli("run").await.stdout,
        "2 PAYABLE, 1 UNQUALIFIED, 1 BLOCKED; payable total 13.00",
    );
}

struct Paced {
    world: TestContext,
    admin: MockAdmin,
    server: ServeProcess,
    large: SessionId,
}

/// Run 1 has committed the first of about 3,000 rows, and would need minutes for the rest.
async fn paced(rows_per_second: &str) -> Paced {
    let (world, admin) =
        (TestContext::with_sample([0, 300, 0]).await, MockAdmin::start(Dialect::V2_2).await);
    let large = world.create_session(&sample_data::build_request(2)).await;
    let settings = [("MAX_ROWS_PER_SECOND", rows_per_second), ("LEASE_SECONDS", "4")];
    let server = ServeProcess::start(&world.url, &admin, &settings).await;
    server.console.trigger_job(1, "").await;
    world.wait_for_session(large, "inserted_count > 0", "1").await;
    Paced { world, admin, server, large }
}

#[tokio::test]
async fn a_paced_build_says_so_keeps_its_lease_and_waits_outside_any_transaction() {
    let Paced { world, server, large, admin: _admin } = paced("1").await;
    server
        .console
        .wait_for_log_text(1, "paced: all builds share 1 rows a second (MAX_ROWS_PER_SECOND)")
        .await;
    let first_expiry = world.query_session(large, "build_lease_expire_time").await;

    // Its waits overlap, so there is a moment without a transaction only if none of them has one.
    // The server refreshes this table only after it has not been read for a tenth of a second.
    let open_transactions = "DO SLEEP(0.2); SELECT COUNT(*) FROM information_schema.innodb_trx
        JOIN information_schema.processlist ON id = trx_mysql_thread_id WHERE db = DATABASE()";
    world.wait_for_row(open_transactions, "0").await;

    world.wait_for_session(large, &format!("build_heartbeat_time > '{first_expiry}'"), "1").await;
    let other =
        CommandOutput::from_command(world.build_command(&["run"]).env("LEASE_SECONDS", "4")).await;
    assert_contains(other.stdout, "selected=0");
    assert_eq!(world.query_session(large, "status, build_lease_version").await, "BUILDING 1");
    assert_eq!(world.query_task(large, "running_attempt, retry_count").await, "1 0");

    // Batches wait longer than the server lets a transaction idle, and none was cut off.
    world.wait_for_session(large, "inserted_count > 7", "1").await;
    assert!(!server.console.read_log(1).await.contains("resuming"));
}

#[tokio::test]
async fn a_paced_build_lets_a_small_session_by_is_killed_at_once_and_resumes_to_the_same_items() {
    let Paced { world, admin, server, large } = paced("8").await;
    for id in 100_001..=100_005 {
        world.insert_ledger_row(id, "").await;
    }
    let small = world.create_new_session(&[101]).await;
    world.wait_for_session(small, "status, inserted_count", "READY 5").await;
    assert_eq!(world.query_session(large, "status").await, "BUILDING");

    server.console.kill_job().await;
    let (code, result) = admin.wait_for_result(1).await;
    assert_eq!(code, 500);
    assert_contains(result, "selected=2 success=1 failed=0 skipped=1");
    assert_eq!(world.query_task(large, "task_status, retry_count").await, "0 0");
    let stored = world.query_items(large, "diff_id").await.len();
    assert_eq!(world.query_session(large, "inserted_count").await, stored.to_string());

    let resumed = world.compute_digest(world.build_session(large).await).await;
    world.cancel_session(large).await;
    assert_eq!(resumed, world.compute_reference_digest(&sample_data::build_request(2)).await);
}

/// From the right answer to the one that is sent.
type Rewrite = fn(Value) -> Value;

/// As Jackson writes it with `NON_NULL`, and with its `ToStringSerializer` for every number.
fn as_jackson(value: Value) -> Value {
    match value {
        Value::Number(number) => number.to_string().into(),
        Value::Array(list) => list.into_iter().map(as_jackson).collect(),
        Value::Object(properties) => {
            let present = properties.into_iter().filter(|(_, value)| !value.is_null());
            present.map(|(name, value)| (name, as_jackson(value))).collect()
        }
        other => other,
    }
}

async fn through(
    service: &MockMasterDataService,
    world: &TestContext,
    arguments: &[&str],
) -> CommandOutput {
    let settings =
        [("MASTER_DATA_URL", service.url.as_str()), ("MASTER_DATA_TOKEN", MASTER_DATA_TOKEN)];
    CommandOutput::from_command(world.build_command(arguments).envs(settings)).await
}

/// Has a station without links or facts, a 19-digit one, and a company without an account.
async fn world_with_gaps() -> TestContext {
    let world = TestContext::with_sample([0, 40, 0]).await;
    world
        .execute_sql(
            "UPDATE fi_monthly_income_difference SET station_id = 1 WHERE partner_station_id = 700000001;
             DELETE FROM md_station_link WHERE station_id = 1;
             UPDATE md_station_link SET station_id = 1874000000000000001 WHERE station_id = 2;
             DELETE FROM md_project_account WHERE project_company_id = 220",
        )
        .await;
    world
}

#[tokio::test]
async fn answers_as_spring_gives_them_build_the_same_work_set() {
    let world = world_with_gaps().await;
    let (expected, service) = (
        world.compute_reference_digest(&sample_data::build_request(2)).await,
        MockMasterDataService::start(&world).await,
    );
    let wrappers: [Rewrite; 4] = [
        |answer| json!({"code": 200, "msg": "操作成功", "data": answer}),
        |answer| json!({"code": 0, "data": answer["answers"]}),
        |answer| json!({"code": "00000", "success": true, "message": null, "data": answer}),
        |answer| answer,
    ];
    let companies = Vec::from_iter((201..=220).map(|id| id.to_string())).join(",");
    let create = format!(
        "session create --operator 1 --partner 2 --companies {companies} --from 2026-01 --to 2026-12 --json"
    );
    for wrap in wrappers {
        service.lock_state().modify_response = Some(Box::new(move |route, answer| {
            let pointer = format!("/paths/{}/post/responses/200", route.replace('/', "~1"));
            let answer = wrap(as_jackson(answer));
            conforms(include_str!("../../docs/master-data.openapi.json"), &pointer, &answer)
                .unwrap();
            Ok(answer.to_string())
        }));
        let created = through(&service, &world, &Vec::from_iter(create.split(' '))).await;
        let id = SessionId(
            created.parse_json()["sessionId"].as_i64().unwrap_or_else(|| panic!("{created:?}")),
        );
        world.update_session(id, "create_time = '2027-01-02 10:00:00'").await;
        assert_contains(
            through(&service, &world, &["run"]).await.stdout,
            "PROJECT_ACCOUNT_MISSING: 220",
        );
        assert_eq!(world.compute_digest(id).await, expected);
        world.cancel_session(id).await;
    }
}

#[tokio::test]
async fn a_wrapped_failure_or_a_key_without_an_answer_is_never_read_as_no_link() {
    let world = world_with_gaps().await;
    let (id, service) = (
        world.create_session(&sample_data::build_request(2)).await,
        MockMasterDataService::start(&world).await,
    );
    let cases: [(Rewrite, &str); 7] = [
        (
            |answer| json!({"code": 500, "msg": "账号 6222000011", "data": answer}),
            "a failure, code 500",
        ),
        (|answer| json!({"code": "A0401", "data": answer}), "a failure, code A0401"),
        (|answer| json!({"code": 200, "success": false, "data": answer}), "a failure"),
        (|_| json!({"code": 200, "msg": "ok"}), "incomplete response"),
        (|_| json!({"code": 200, "data": []}), "incomplete response: no value for key"),
        (
            |answer| json!({"code": 200, "data": answer["answers"].as_array().unwrap()[1..]}),
            "incomplete response: no value for key",
        ),
        (
            |answer| json!({"code": 200, "data": [{"key": answer["answers"][0]["key"]}]}),
            "incomplete response: missing field `value`",
        ),
    ];
    for (damage, cause) in cases {
        service.lock_state().modify_response = Some(Box::new(move |route, answer| {
            Ok(if route == "/station-links" { damage(as_jackson(answer)) } else { answer }
                .to_string())
        }));
        let failed = through(&service, &world, &["run", &TestContext::format_selector(id)]).await;
        assert_contains(&failed.stdout, "master data, station-links: ");
        assert_contains(&failed.stdout, cause);
        assert!(!format!("{failed:?}").contains("6222000011"));
        assert_eq!(
            (failed.code, world.query_session(id, "status, inserted_count").await),
            (1, "BUILD_FAILED 0".into())
        );
    }
}
