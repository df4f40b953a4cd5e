//! `serve` as a process, between a stand-in admin and a real database.

use nix::sys::signal::Signal;
use selection_executor::domain::ids::SessionId;
use serde_json::json;

use crate::support::{
    API_TOKEN, CommandOutput, Dialect, MASTER_DATA_TOKEN, MockAdmin, MockMasterDataService, Proxy,
    ServeProcess, TOKEN, TestContext, WriteBarrier, assert_contains, wait_until,
};

struct Scene {
    world: TestContext,
    admin: MockAdmin,
    server: ServeProcess,
    id: SessionId,
    gate: WriteBarrier,
}

/// Run 1 is stuck in an insert.
async fn building(trigger: serde_json::Value) -> Scene {
    let (world, admin) = (TestContext::new().await, MockAdmin::start(Dialect::V2_2).await);
    world.insert_ledger_row(1, "").await;
    let (id, gate) = (
        world.create_new_session(&[101]).await,
        world.block_writes("INSERT ON selection_session_item", "TRUE").await,
    );
    let server = ServeProcess::start(&world.url, &admin, &[]).await;
    server.console.trigger_with_overrides(1, "", trigger).await;
    world.wait_for_blocked_write().await;
    Scene { world, admin, server, id, gate }
}

#[tokio::test]
async fn kill_timeout_and_cover_end_the_sql_before_the_result() {
    for (how, code, task) in [("kill", 500, "0 0"), ("timeout", 502, "3 1"), ("cover", 500, "0 0")]
    {
        let Scene { world, admin, server, id, gate: _gate } =
            building(json!({"executorTimeout": if how == "timeout" { 4 } else { 0 }})).await;
        server.console.wait_for_log_text(1, "attempt 1 builds NEW work set").await;
        match how {
            "kill" => server.console.kill_job().await,
            "cover" => {
                server
                    .console
                    .trigger_with_overrides(
                        2,
                        "{taskCode:'x'}",
                        json!({"executorBlockStrategy": "COVER_EARLY"}),
                    )
                    .await
            }
            _ => {}
        }
        let result = admin.wait_for_result(1).await;
        assert_eq!((result.0, world.count_blocked_writes().await), (code, 0));
        assert!(result.1.starts_with("mode=scan selected=1 success=0"), "{result:?}");
        assert_eq!(world.query_task(id, "task_status, retry_count").await, task);
    }
}

#[tokio::test]
async fn sigterm_hands_back_runs_and_kicks_and_deregisters() {
    let Scene { world, admin, mut server, id, gate } = building(json!({})).await;
    let kicked = world.create_new_session(&[101, 102]).await;
    server
        .call_api(
            "POST",
            "/api/kick",
            &json!({"taskCode": world.query_task(kicked, "task_code").await}),
        )
        .await;
    world.wait_for_session(kicked, "status", "BUILDING").await;
    admin.list_registered_addresses().await;
    assert!(server.process.signal_and_wait(Signal::SIGTERM).await.success());
    assert_contains(&admin.state().results[&1].1, "shutdown");
    assert!(admin.state().registry.is_empty());
    for id in [id, kicked] {
        assert_eq!(world.query_task(id, "task_status, retry_count, claim_token").await, "0 0 NULL");
    }
    drop(gate);
    assert_eq!(world.run_scan().await.success, 2);
}

#[tokio::test]
async fn after_sigkill_every_accepted_run_gets_its_callback_and_keeps_its_log() {
    let Scene { admin, mut server, world: _world, gate: _gate, .. } = building(json!({})).await;
    server.console.trigger_job(2, "{taskCode:'queued'}").await;
    admin.state().is_down = true;
    server.console.trigger_with_overrides(3, "{oops", json!({"jobId": 2})).await;
    server.console.wait_for_log_text(3, "result: failure").await;
    server.console.trigger_with_overrides(4, "{oops", json!({"jobId": 2})).await;
    server.kill_and_restart().await;
    admin.state().is_down = false;
    for log_id in [1, 2] {
        assert_eq!(
            admin.wait_for_result(log_id).await,
            (500, "The executor was restarted before this run finished.".into())
        );
    }
    assert_contains(
        admin.wait_for_result(3).await.1,
        "nothing was run: the parameter is truncated",
    );
    assert_eq!(admin.wait_for_result(4).await.0, 500);
    assert_contains(server.console.read_log(1).await, "attempt 1 builds");
}

#[tokio::test]
async fn a_stalled_database_delays_no_answer_and_shows_in_the_probes() {
    let (world, admin) = (TestContext::new().await, MockAdmin::start(Dialect::V2_3).await);
    let proxy = Proxy::start(&world.url).await;
    let server = ServeProcess::start(&proxy.url, &admin, &[]).await;
    assert_eq!(server.get_path("/readyz").await.0, 200);
    proxy.set_stalled(true);
    server.console.trigger_job(1, "").await;
    assert_eq!(server.console.send_beat().await, Some(json!({"code": 200})));
    assert_eq!(
        (server.get_path("/healthz").await.0, server.get_path("/readyz").await.0),
        (200, 503)
    );
    assert_contains(server.get_path("/metrics").await.1, "selection_database_up 0");
    proxy.set_stalled(false);
    assert_eq!(admin.wait_for_result(1).await.0, 200);
}

#[tokio::test]
async fn sigterm_does_not_wait_for_a_stalled_database() {
    let (world, admin) = (TestContext::new().await, MockAdmin::start(Dialect::V2_3).await);
    let proxy = Proxy::start(&world.url).await;
    let mut server = ServeProcess::start(&proxy.url, &admin, &[("LEASE_SECONDS", "3600")]).await;
    world.insert_ledger_row(1, "").await;
    let id = world.create_new_session(&[101]).await;
    let _gate = world.block_writes("INSERT ON selection_session_item", "TRUE").await;
    server
        .call_api(
            "POST",
            "/api/kick",
            &json!({"taskCode": world.query_task(id, "task_code").await}),
        )
        .await;
    world.wait_for_blocked_write().await;
    proxy.set_stalled(true);
    server.console.trigger_job(1, "").await;
    let exit = tokio::time::timeout(
        std::time::Duration::from_secs(20),
        server.process.signal_and_wait(Signal::SIGTERM),
    );
    assert!(exit.await.unwrap().success());
    assert_contains(&admin.state().results[&1].1, "shutdown");
}

#[tokio::test]
async fn metrics_tell_what_was_done_and_what_waits_and_the_alerts_use_them() {
    let (world, admin) = (TestContext::new().await, MockAdmin::start(Dialect::V2_3).await);
    world.insert_ledger_row(1, "").await;
    let (taken_over, broken) =
        (world.create_new_session(&[101]).await, world.create_new_session(&[102]).await);
    world.update_task(taken_over, "task_status = 1, update_time = NOW() - INTERVAL 1 HOUR").await;
    world
        .update_task(broken, "task_data = NULL, create_time = NOW() - INTERVAL 1000000 SECOND")
        .await;
    let server = ServeProcess::start(&world.url, &admin, &[("LOG_FORMAT", "json")]).await;
    server.console.trigger_job(1, "").await;
    assert_eq!(admin.wait_for_result(1).await.0, 500);

    let metrics = server.get_path("/metrics").await.1;
    for line in [
        "xxl_runs_total{outcome=\"failure\"} 1",
        "selection_tasks_total{outcome=\"success\"} 1",
        "selection_tasks_total{outcome=\"failed\"} 1",
        "selection_rows_built_total 1",
        "selection_build_seconds_count 1",
        "selection_takeovers_total 1",
        "selection_tasks_out_of_retries 1",
        "selection_oldest_unbuilt_seconds 10000",
    ] {
        assert_contains(&metrics, line);
    }
    world.update_session(broken, "status = 'EXPIRED'").await;
    wait_until("the cached gauges are read again", async || {
        server
            .get_path("/metrics")
            .await
            .1
            .contains("selection_tasks_out_of_retries 0")
            .then_some(())
    })
    .await;
    let alerts = include_str!("../../docs/alerts.yml")
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = alerts.filter(|word| word.starts_with("xxl_") || word.starts_with("selection_"));
    // Only an executor with SHADOW has that one.
    let names: Vec<&str> = names.filter(|name| !name.starts_with("selection_shadow")).collect();
    assert!(names.len() > 5);
    names.iter().for_each(|name| assert_contains(&metrics, name));
    wait_until("the run is logged", async || {
        server.read_process_log().contains("run ended").then_some(())
    })
    .await;
    server
        .read_process_log()
        .lines()
        .for_each(|line| drop(serde_json::from_str::<serde_json::Value>(line).unwrap()));
}

#[tokio::test]
async fn no_secret_reaches_a_log_a_reply_a_metric_or_a_stored_message() {
    const PASSWORD: &str = "db_password_91c3";
    let (world, admin) = (TestContext::new().await, MockAdmin::start(Dialect::V2_3).await);
    world.insert_ledger_row(1, "").await;
    world
        .insert_ledger_row(
            2,
            "project_company_id = 102, station_id = NULL, partner_account_id = 77",
        )
        .await;
    let (built, failing) =
        (world.create_new_session(&[101]).await, world.create_new_session(&[102]).await);
    let account = world.create_account(PASSWORD, "ALL").await;
    world
        .execute_sql(
            "CREATE TABLE tokens (token CHAR(36) PRIMARY KEY);
         CREATE TRIGGER keep AFTER UPDATE ON fi_async_task FOR EACH ROW
           IF NEW.claim_token IS NOT NULL THEN INSERT IGNORE INTO tokens VALUES \
           (NEW.claim_token); END IF",
        )
        .await;
    let service = MockMasterDataService::start(&world).await;
    let settings = [
        ("LOG_LEVEL", "trace"),
        ("MASTER_DATA_URL", &service.url),
        ("MASTER_DATA_TOKEN", MASTER_DATA_TOKEN),
    ];
    let mut server = ServeProcess::start(&account, &admin, &settings).await;

    let (gate, mut seen) =
        (world.block_writes("INSERT ON selection_session_item", "TRUE").await, String::new());
    server.console.trigger_job(1, "").await;
    world.wait_for_blocked_write().await;
    for line in
        ["diagnose 1", "diagnose 1 --json", "session show 1 --json", "doctor", "serve --help"]
    {
        seen += &format!("{:?}", CommandOutput::from_command_line(&account, line).await);
    }
    seen += &format!(
        "{:?}",
        CommandOutput::from_command_line(
            &account.replace(PASSWORD, &format!("{PASSWORD}#")),
            "run"
        )
        .await
    );
    seen += &format!(
        "{:?}",
        CommandOutput::from_command_line(
            &account.replace(PASSWORD, &format!("{PASSWORD}x")),
            "run"
        )
        .await
    );
    drop(gate);
    server
        .console
        .trigger_job(2, &format!("{{businessKey:'SESSION_BUILD:{failing}',dryRun:true}}"))
        .await;
    for log_id in [1, 2] {
        seen.extend([admin.wait_for_result(log_id).await.1, server.console.read_log(log_id).await]);
    }
    seen.extend([
        server.get_path("/metrics").await.1,
        server.call_api("GET", &format!("/api/sessions/{built}"), &json!(null)).await.1.to_string(),
    ]);
    server.process.signal_and_wait(Signal::SIGTERM).await;
    seen += &server.read_process_log();
    for file in std::fs::read_dir(server.directory.path().join("data")).unwrap() {
        seen += &String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap());
    }

    let mut secrets = world.query_rows("SELECT token FROM tokens").await;
    assert_eq!(secrets.len(), 2);
    secrets
        .extend([PASSWORD, TOKEN, API_TOKEN, MASTER_DATA_TOKEN, "9990000000101"].map(String::from));
    let leaks = async || {
        let mut seen = seen.clone();
        for table in ["fi_async_task", "selection_session", "selection_build_attempt"] {
            seen.extend(world.query_rows(format!("SELECT * FROM {table}")).await);
        }
        secrets.iter().filter(|secret| seen.contains(*secret)).cloned().collect::<Vec<_>>()
    };
    assert_contains(&seen, "ledger row 2 has no station_id");
    assert_eq!(leaks().await, [""; 0]);
    world.update_task(built, &format!("error_message = 'planted {}'", secrets[0])).await;
    assert_eq!(leaks().await, [secrets[0].clone()]);
}

#[tokio::test]
async fn idle_scans_and_every_read_path_change_no_table() {
    let (world, admin) =
        (TestContext::with_sample([30, 0, 0]).await, MockAdmin::start(Dialect::V2_3).await);
    world.build_session(world.create_revise_session(&[101, 102]).await).await;
    let waiting = world.create_new_session(&[103]).await;
    world.update_task(waiting, "next_execute_time = NOW() + INTERVAL 1 DAY").await;
    let (before, server) =
        (world.read_checksums().await, ServeProcess::start(&world.url, &admin, &[]).await);
    for (log_id, param, code) in [
        (1, "", 200),
        (2, "{businessKey:'SESSION_BUILD:2',dryRun:true}", 200),
        (3, "{businessKey:2}", 500),
    ] {
        server.console.trigger_job(log_id, param).await;
        assert_eq!(admin.wait_for_result(log_id).await.0, code);
    }
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(server.get_path(path).await.0, 200);
    }
    assert_eq!(server.call_api("GET", "/api/sessions/1", &json!(null)).await.0, 200);
    for line in [
        "run",
        "session show 1",
        "session list",
        "session list --stuck",
        "diagnose 1",
        "diagnose 2",
        "doctor",
        "migrate",
    ] {
        let ran = CommandOutput::from_command_line(&world.url, line).await;
        assert_eq!(ran.code, 0, "{line}: {ran:?}");
    }
    assert_eq!(world.read_checksums().await, before);
}
