//! What `doctor` rejects is never built, and a finding stops only the work that it concerns.

use selection_executor::worker::Worker;

use crate::support::{
    CommandOutput, Dialect, MockAdmin, Proxy, ServeProcess, TestContext, assert_contains,
    build_worker_settings, wait_until,
};

const LEDGER: &str = "fi_monthly_income_difference";

async fn create_world() -> TestContext {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    world.insert_ledger_row(2, "").await;
    world
}

/// The scan fails with `reason`, and changes no row.
async fn assert_left_untouched(world: &TestContext, parameter: &str, reason: &str) {
    let before = world.read_checksums().await;
    let summary = world.start_run(parameter).join().await;
    assert!(!summary.ok, "{summary}");
    assert_contains(summary, reason);
    assert_eq!(world.read_checksums().await, before);
}

#[tokio::test]
async fn a_running_worker_notices_a_new_deletion_mark_and_recovers() {
    let world = create_world().await;
    let worker = Worker::new(world.services.clone(), build_worker_settings());
    let id = world.create_new_session(&[101]).await;
    world.execute_sql(format!("ALTER TABLE {LEDGER} ADD deleted TINYINT NOT NULL DEFAULT 0")).await;
    let summary = world.start_run_on_worker(worker.clone(), "").join().await;
    assert!(!summary.ok, "{summary}");
    assert_contains(summary, "deleted appears to be a soft-delete column");
    assert_eq!(world.query_task(id, "task_status, running_attempt").await, "0 0");

    world.execute_sql(format!("ALTER TABLE {LEDGER} DROP deleted")).await;
    assert_eq!(world.start_run_on_worker(worker, "").join().await.success, 1);
}

#[tokio::test]
async fn serve_builds_no_kicked_task_and_accepts_no_request_after_a_schema_change() {
    let (world, admin) = (create_world().await, MockAdmin::start(Dialect::Head).await);
    let server = ServeProcess::start(&world.url, &admin, &[]).await;
    let id = world.create_new_session(&[101]).await;
    let kick = serde_json::json!({"taskCode": world.query_task(id, "task_code").await});
    world.execute_sql(format!("ALTER TABLE {LEDGER} ADD deleted TINYINT NOT NULL DEFAULT 0")).await;
    server.call_api("POST", "/api/kick", &kick).await;
    wait_until("the kick has ended", async || {
        let has_ended = server.read_process_log().contains("soft-delete column")
            || world.query_task(id, "task_status").await == "2";
        has_ended.then_some(())
    })
    .await;
    assert_eq!(world.query_session(id, "status").await, "INIT");
    let request = serde_json::json!({
        "operatorId": 1, "partnerOrgId": 1, "projectCompanyIdList": [102], "startMonth": "2026-01", "endMonth": "2026-02",
    });
    assert_eq!(server.call_api("POST", "/api/sessions", &request).await.0, 409);

    world.execute_sql(format!("ALTER TABLE {LEDGER} DROP deleted")).await;
    server.call_api("POST", "/api/kick", &kick).await;
    world.wait_for_session(id, "status", "READY").await;
    assert_eq!(server.call_api("POST", "/api/sessions", &request).await.0, 200);
}

#[tokio::test]
async fn a_task_written_in_a_later_time_zone_fails_the_scan() {
    let world = create_world().await;
    let id = world.create_new_session(&[101]).await;
    world
        .update_task(
            id,
            "create_time = NOW() + INTERVAL 8 HOUR, next_execute_time = NOW() + INTERVAL 8 HOUR",
        )
        .await;
    assert_left_untouched(&world, "", "about 8 h ahead of this connection's clock").await;
    assert_left_untouched(&world, &TestContext::format_selector(id), "?timezone=%2B08:00").await;
}

#[tokio::test]
async fn a_lease_that_ends_implausibly_late_fails_the_scan() {
    let world = create_world().await;
    let id = world.create_new_session(&[101]).await;
    world
        .update_session(
            id,
            "status = 'BUILDING', build_lease_expire_time = NOW() + INTERVAL 490 MINUTE",
        )
        .await;
    for status in [0, 1] {
        world.update_task(id, &format!("task_status = {status}")).await;
        assert_left_untouched(&world, "", "?timezone=%2B08:00").await;
    }
}

#[tokio::test]
async fn the_partner_only_switch_must_be_set_if_stored_work_sets_show_it_on() {
    let world = create_world().await;
    world.update_row(LEDGER, 2, "small_bill_id = NULL, small_account_id = NULL").await;
    let run_with = async |value: &str| {
        CommandOutput::from_command(
            world.build_command(&["run"]).env("PARTNER_ONLY_PAYMENT_ENABLED", value),
        )
        .await
    };
    let first = world.create_new_session(&[101]).await;
    assert_contains(run_with("true").await.stderr, "PARTNER_ONLY_PAYMENT_ENABLED=true");

    let second = world.create_new_session(&[101, 102]).await;
    let rejected = world.run_cli("run").await;
    assert_eq!(rejected.code, 1, "{rejected:?}");
    assert_contains(rejected.stderr, "set PARTNER_ONLY_PAYMENT_ENABLED");
    assert_eq!(world.query_session(second, "status").await, "INIT");
    assert_eq!(world.run_cli(&format!("session show {first}")).await.code, 0);

    assert_contains(run_with("false").await.stderr, "PARTNER_ONLY_PAYMENT_ENABLED=false");
    assert_eq!(world.query_items(second, "final_item_status").await, ["PAYABLE", "BLOCKED"]);
}

#[tokio::test]
async fn an_unknown_month_rule_fails_only_that_partners_builds() {
    let world = create_world().await;
    let affected = world.create_new_session(&[201]).await;
    let healthy = world.create_new_session(&[101]).await;
    world
        .execute_sql("UPDATE md_partner SET bill_month_rule = 'FORTNIGHT' WHERE partner_org_id = 2")
        .await;
    let summary = world.run_cli("run --json").await.parse_json();
    assert_eq!((&summary["success"], &summary["failed"]), (&1.into(), &1.into()), "{summary}");
    assert_eq!(world.query_session(healthy, "status").await, "READY");
    assert_contains(
        world.query_session(affected, "failure_reason").await,
        r#"partner 2: unmapped bill_month_rule "FORTNIGHT""#,
    );
    world.execute_sql("UPDATE md_composite_cycle_rule SET payment_cycle = 'BIENNIAL'").await;
    let doctor = world.run_cli("doctor").await;
    assert_eq!(doctor.code, 0, "{doctor:?}");
    assert_contains(&doctor.stdout, "FORTNIGHT");
    assert_contains(&doctor.stdout, "BIENNIAL");
}

#[tokio::test]
async fn a_finding_about_the_ledger_does_not_stop_reading_stored_work_sets() {
    let world = create_world().await;
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    world.execute_sql(format!("ALTER TABLE {LEDGER} ADD deleted TINYINT")).await;
    for line in [&format!("session show {id}"), "session list"] {
        assert_eq!(world.run_cli(line).await.code, 0, "{line}");
    }
    assert_contains(
        world.run_cli(&format!("explain {id} --diff 1")).await.stderr,
        "soft-delete column",
    );
}

#[tokio::test]
async fn only_requests_need_the_grant_table() {
    let world = create_world().await;
    let id = world.create_new_session(&[101]).await;
    world.execute_sql("DROP TABLE md_operator_grant").await;
    for line in ["run", &format!("explain {id} --diff 1"), &format!("diagnose {id}")] {
        assert_eq!(world.run_cli(line).await.code, 0, "{line}");
    }
    let create =
        "session create --operator 1 --partner 1 --companies 102 --from 2026-01 --to 2026-02";
    assert_contains(world.run_cli(create).await.stderr, "table md_operator_grant is missing");
}

#[tokio::test]
async fn a_session_of_a_later_algorithm_is_left_for_java() {
    let world = create_world().await;
    let id = world.create_new_session(&[101]).await;
    world.update_session(id, "selection_algorithm_version = 'v6'").await;
    assert_left_untouched(&world, "", r#"selection_algorithm_version is "v6""#).await;
    assert_left_untouched(
        &world,
        &TestContext::format_selector(id),
        "selected=1 success=0 failed=1",
    )
    .await;
}

#[tokio::test]
async fn tasks_are_left_untouched_once_most_new_codes_do_not_fit_the_template() {
    let world = create_world().await;
    for company in 101..=108 {
        world.create_new_session(&[company]).await;
    }
    world.run_scan().await;
    for company in 111..=114 {
        world.create_new_session(&[company]).await;
    }
    world
        .execute_sql(
            "UPDATE fi_async_task SET task_code = CONCAT('RIPSB:', id) WHERE task_status = 0",
        )
        .await;
    assert_left_untouched(&world, "", "set task_code under [digests]").await;
}

#[tokio::test]
async fn a_manual_run_builds_a_task_that_allows_no_retries() {
    let world = create_world().await;
    let id = world.create_new_session(&[101]).await;
    world.update_task(id, "max_retry_count = 0").await;
    world.build_session(id).await;
    assert_eq!(world.query_task(id, "task_status, retry_count").await, "2 0");
}

#[tokio::test]
async fn doctor_rejects_other_database_products_by_name() {
    let world = create_world().await;
    let proxy = Proxy::start(&world.url).await;
    for (values, name) in [
        ("'8.0.11-TiDB-v7', ''", "TiDB"),
        ("'5.7.25-OceanBase', ''", "OceanBase"),
        ("'','Percona XtraDB Cluster'", "Percona XtraDB Cluster"),
    ] {
        proxy.replace_sql("VERSION(),@@version_comment", values);
        let doctor = CommandOutput::from_command_line(&proxy.url, "doctor").await;
        assert_eq!(doctor.code, 1, "{doctor:?}");
        assert_contains(doctor.stdout, &format!("the server is {name}"));
    }
}

#[tokio::test]
async fn a_where_about_another_column_does_not_hide_a_deletion_mark() {
    let mut world = create_world().await;
    world.execute_sql(format!("ALTER TABLE {LEDGER} ADD deleted TINYINT NOT NULL DEFAULT 0")).await;
    for (filter, expected_code) in
        [("partner_org_id > 0", 1), ("partner_org_id > 0 AND TRUE", 0), ("deleted = 0", 0)]
    {
        world.restart_with_profile(&format!("tables.{LEDGER}.where = '{filter}'")).await;
        assert_eq!(world.run_cli("run").await.code, expected_code, "{filter}");
    }
}

#[tokio::test]
async fn an_unknown_code_of_the_only_partner_that_has_one_does_not_stop_the_others() {
    let world = create_world().await;
    let id = world.create_new_session(&[101]).await;
    world
        .execute_sql(
            "UPDATE md_partner SET payment_cycle = IF(partner_org_id = 2, 'WEEKLY', NULL);
             INSERT INTO md_station_link VALUES (2, 'METER', 9, 9)",
        )
        .await;
    assert_eq!(world.run_cli("run").await.code, 0);
    assert_eq!(world.query_session(id, "status").await, "READY");
}

#[tokio::test]
async fn an_empty_text_active_task_id_means_that_no_task_is_bound() {
    let mut world = create_world().await;
    let id = world.create_new_session(&[101]).await;
    world
        .execute_sql(
            "ALTER TABLE selection_session MODIFY active_task_id VARCHAR(20) NOT NULL DEFAULT ''",
        )
        .await;
    world.update_session(id, "active_task_id = ''").await;
    world.restart_with_profile("").await;
    world.build_session(id).await;
    assert_eq!(world.query_task(id, "task_status").await, "2");
}
