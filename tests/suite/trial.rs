//! The two steps before the executor takes all tasks: `SHADOW`, and `ONLY_PARTNERS`.

use std::path::Path;

use serde_json::json;

use crate::support::{
    CommandOutput, Dialect, MockAdmin, ServeProcess, TestContext, assert_contains,
    build_number_table,
};

async fn run(
    server: &ServeProcess,
    admin: &MockAdmin,
    log_id: i64,
    parameter: &str,
) -> (i64, String) {
    server.console.trigger_job(log_id, parameter).await;
    admin.wait_for_result(log_id).await
}

#[tokio::test]
async fn a_shadow_compares_each_new_work_set_once_and_writes_nothing() {
    let (world, admin) =
        (TestContext::with_sample([40, 0, 0]).await, MockAdmin::start(Dialect::V2_2).await);
    let first = world.build_session(world.create_new_session(&[101, 102, 103]).await).await;
    let second = world.create_new_session(&[104, 105, 106]).await;
    let before = world.read_checksums().await;
    let reader = world.create_account("reader", "SELECT").await;
    let mut server = ServeProcess::start(&reader, &admin, &[("SHADOW", "true")]).await;

    let (code, message) = run(&server, &admin, 1, "").await;
    assert_eq!(code, 200, "{message}");
    assert_contains(&message, "mode=shadow selected=1 success=1");
    assert_contains(&message, &format!("session {first}: EQUAL"));
    assert_contains(run(&server, &admin, 2, "").await.1, "selected=0");
    let kick = json!({"taskCode": world.query_task(second, "task_code").await});
    for (method, path) in [
        ("POST", "/api/kick"),
        ("POST", "/api/sessions"),
        ("DELETE", "/api/sessions/1"),
        ("PUT", "/api/sessions/1/scope"),
    ] {
        let (status, body) = server.call_api(method, path, &kick).await;
        assert_eq!(status, 409);
        assert_contains(body, "SHADOW");
    }
    assert_eq!(server.call_api("GET", "/api/sessions/1", &json!({})).await.0, 200);
    assert_eq!(server.get_path("/readyz").await.0, 200);
    assert_eq!(world.read_checksums().await, before);

    // Meanwhile the other job builds one work set wrongly, and adjusts the other.
    let _ = server.process.0.kill().await;
    world.build_session(second).await;
    world
        .execute_sql(format!(
            "UPDATE selection_session_item SET pre_rent = 0.01 WHERE session_id = {second} LIMIT 1"
        ))
        .await;
    server.kill_and_restart().await;
    server.wait_until_listening().await;
    let (code, message) = run(&server, &admin, 3, "").await;
    assert_eq!(code, 500);
    assert_contains(&message, "selected=1 success=0 failed=1");
    assert_contains(server.console.read_log(3).await, "pre_rent: 1 row");
    assert_eq!(run(&server, &admin, 4, "").await.0, 200, "the alarm fires once");

    world.adjust_scope(first, &[101, 107, 108]).await.unwrap();
    assert_contains(run(&server, &admin, 5, "").await.1, "selected=0");
    world.build_session(first).await;
    assert_contains(run(&server, &admin, 6, "").await.1, "selected=1 success=1");
    assert_contains(
        run(&server, &admin, 7, &TestContext::format_selector(second)).await.1,
        "DIFFERENT",
    );
    let metrics = server.get_path("/metrics").await.1;
    assert_contains(&metrics, r#"selection_shadow_sessions_total{verdict="DIFFERENT"} 2"#);
    assert_contains(&metrics, r#"selection_shadow_sessions_total{verdict="EQUAL"} 1"#);
}

#[tokio::test]
async fn shadow_commands_write_nothing_and_survive_a_damaged_record() {
    let (world, folder) =
        (TestContext::with_sample([20, 0, 0]).await, tempfile::tempdir().unwrap());
    world.build_session(world.create_new_session(&[101, 102, 103]).await).await;
    let shadow = async |args: &[&str]| {
        CommandOutput::from_command(
            world
                .build_command(args)
                .env("SHADOW", "true")
                .env("XXL_JOB_EXECUTOR_LOGPATH", folder.path()),
        )
        .await
    };
    for writing in [&["migrate"][..], &["session", "cancel", "1"]] {
        assert_contains(shadow(writing).await.stderr, "SHADOW is on");
    }
    assert_contains(shadow(&["run"]).await.stdout, "selected=1");
    assert_contains(shadow(&["run"]).await.stdout, "selected=0");
    std::fs::write(folder.path().join("shadow.json"), "{\"comp").unwrap();
    assert_contains(shadow(&["run"]).await.stdout, "selected=1");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 2, "the damaged file is kept");
    std::fs::write(folder.path().join("shadow.json"), r#"{"format":2}"#).unwrap();
    assert_contains(shadow(&["run"]).await.stderr, "from a later release");
}

async fn run_shadow(
    world: &TestContext,
    data_directory: &Path,
    partner_only: bool,
) -> CommandOutput {
    let mut command = world.build_command(&["run"]);
    command.env("SHADOW", "true").env("XXL_JOB_EXECUTOR_LOGPATH", data_directory);
    CommandOutput::from_command(
        command.env("PARTNER_ONLY_PAYMENT_ENABLED", partner_only.to_string()),
    )
    .await
}

#[tokio::test]
async fn a_shadow_compares_again_after_the_profile_or_the_switch_has_changed() {
    let mut world = TestContext::new().await;
    let directory = tempfile::tempdir().unwrap();
    world.insert_ledger_row(1, "").await;
    world.build_session(world.create_new_session(&[101]).await).await;
    assert_contains(
        run_shadow(&world, directory.path(), false).await.stdout,
        "selected=1 success=1",
    );
    assert_contains(run_shadow(&world, directory.path(), false).await.stdout, "selected=0");
    assert_contains(
        run_shadow(&world, directory.path(), true).await.stdout,
        "selected=1 success=1",
    );
    world.restart_with_profile("codes.cycle_status.CALCULATED = 'DONE'").await;
    assert_contains(run_shadow(&world, directory.path(), true).await.stdout, "success=0 failed=1");
    assert_contains(run_shadow(&world, directory.path(), true).await.stdout, "selected=0");
}

#[tokio::test]
async fn a_shadow_run_fails_on_an_inconclusive_session() {
    let world = TestContext::new().await;
    let directory = tempfile::tempdir().unwrap();
    world.insert_ledger_row(1, "").await;
    world.build_session(world.create_new_session(&[101]).await).await;
    world.update_row("fi_monthly_income_difference", 1, "financial_version = 9").await;
    let output = run_shadow(&world, directory.path(), false).await;
    assert_eq!(output.code, 1);
    assert_contains(output.stdout, "session 1 failed: INCONCLUSIVE");
}

#[tokio::test]
async fn a_shadow_record_without_a_configuration_keeps_its_sessions() {
    let mut world = TestContext::new().await;
    let directory = tempfile::tempdir().unwrap();
    world.insert_ledger_row(1, "").await;
    let completed = world.build_session(world.create_new_session(&[102]).await).await;
    world.update_session(completed, "status = 'COMPLETED', active_scope_key = NULL").await;
    world.build_session(world.create_new_session(&[101]).await).await;
    let record =
        r#"{"format":1,"beganAfter":1,"compared":{"2":"fb01c9449ba63900374a2bb8cf1a8b8e"}}"#;
    std::fs::write(directory.path().join("shadow.json"), record).unwrap();
    assert_contains(run_shadow(&world, directory.path(), false).await.stdout, "selected=0");
    world.restart_with_profile("compare.ignore = ['cycle_description']").await;
    let output = run_shadow(&world, directory.path(), false).await;
    assert_contains(&output.stdout, "selected=1 success=1");
    assert_contains(&output.stdout, "session 2: EQUAL");
}

#[tokio::test]
async fn other_partners_tasks_are_left_untouched_however_many_are_ahead() {
    let (world, admin) =
        (TestContext::with_sample([20, 20, 0]).await, MockAdmin::start(Dialect::V2_2).await);
    let other = world.create_new_session(&[201]).await;
    world
        .execute_sql(format!(
            "INSERT INTO fi_async_task (task_code, task_type, business_key, task_data, next_execute_time)
             SELECT CONCAT('ahead', n), task_type, business_key, NULL, '2020-01-01'
             FROM fi_async_task, {} AS copies",
            build_number_table(0..150)
        ))
        .await;
    let theirs =
        format!("SELECT * FROM fi_async_task WHERE business_key = 'SESSION_BUILD:{other}'");
    let before = world.query_rows(&theirs).await;
    let code = world.query_row("SELECT task_code FROM fi_async_task WHERE id = 1").await;
    let mut server = ServeProcess::start(&world.url, &admin, &[("ONLY_PARTNERS", " 1， 3 ")]).await;

    for (log_id, company) in [(1, 101), (3, 102)] {
        let ours = world.create_new_session(&[company]).await;
        assert_eq!(server.call_api("POST", "/api/kick", &json!({"taskCode": code})).await.0, 202);
        assert_contains(run(&server, &admin, log_id, "").await.1, "selected=1 success=1 failed=0");
        assert_eq!(world.query_session(ours, "status").await, "READY");
        let manual = run(&server, &admin, log_id + 1, &format!("{{taskCode:'{code}'}}")).await.1;
        assert_contains(manual, "its partner 2 is not in ONLY_PARTNERS (1,3)");
        server.kill_and_restart().await;
        server.wait_until_listening().await;
    }
    assert_eq!(world.query_rows(&theirs).await, before);
    assert_eq!(world.query_session(other, "status").await, "INIT");
}

#[tokio::test]
async fn another_partners_task_takes_no_place_in_a_manual_run() {
    let world = TestContext::with_sample([20, 20, 0]).await;
    let (ours, other) =
        (world.create_new_session(&[101]).await, world.create_new_session(&[201]).await);
    let both =
        format!("{{businessKeys:['SESSION_BUILD:{ours}','SESSION_BUILD:{other}'],maxTaskCount:1}}");
    CommandOutput::from_command(world.build_command(&["run", &both]).env("ONLY_PARTNERS", "1"))
        .await;
    assert_eq!(
        [world.query_session(ours, "status").await, world.query_session(other, "status").await],
        ["READY", "INIT"]
    );
}
