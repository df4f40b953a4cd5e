use axum::http::StatusCode;
use clap::Parser;
use serde_json::json;
use tempfile::TempDir;
use xxl::{Executor, ExecutorSettings, SettingsError};

use crate::support::{Dialect, MockAdmin, serve_router, wait_until};
use crate::{TestExecutor, build_settings};

#[tokio::test]
async fn every_dialect_supports_registration_callbacks_kill_and_log() {
    for dialect in [Dialect::V2_2, Dialect::V2_3, Dialect::V3_3, Dialect::Head] {
        let executor = TestExecutor::start_with_admins(
            MockAdmin::start(dialect).await,
            &[],
            TempDir::new().unwrap().into(),
            &[],
        )
        .await;
        let TestExecutor { admin, console, .. } = &executor;
        assert_eq!(admin.list_registered_addresses().await, format!("{}/", console.address));
        assert_eq!(console.send_beat().await, Some(json!({"code": 200})));

        console.trigger_job(1, "<data:中文😀>&\nnext").await;
        assert_eq!(
            admin.wait_for_result(1).await,
            (200, "&lt;data:中文😀&gt;&amp;<br>next".into())
        );
        assert!(console.read_log(1).await.contains("<\u{200b}data:中文😀>"));
        console.trigger_job(2, "fail").await;
        assert_eq!(admin.wait_for_result(2).await, (500, "fail".into()));

        executor.start_blocked_run(3).await;
        assert_eq!(console.send_call("idleBeat", json!({"jobId": 1})).await["code"], 500);
        assert_eq!(console.send_call("idleBeat", json!({"jobId": 2})).await["code"], 200);
        console.kill_job().await;
        assert_eq!(
            admin.wait_for_result(3).await,
            (500, "stopped<br>The run was killed from the console.".into())
        );
        assert_eq!(console.send_call("idleBeat", json!({"jobId": 1})).await["code"], 200);
        assert!(executor.stop().await.0.state().registry.is_empty());
    }
}

#[tokio::test]
async fn callbacks_succeed_after_the_admin_version_changes() {
    let executor = TestExecutor::new().await;
    for (log_id, dialect) in [(1, Dialect::V2_2), (2, Dialect::Head), (3, Dialect::V3_3)] {
        executor.admin.state().dialect = dialect;
        executor.console.trigger_job(log_id, "ok").await;
        assert_eq!(executor.admin.wait_for_result(log_id).await.0, 200);
    }
}

#[tokio::test]
async fn glue_jobs_unknown_handlers_and_invalid_tokens_are_rejected() {
    let executor = TestExecutor::new().await;
    for (overrides, reason) in [
        (json!({"glueType": "GLUE_SHELL", "glueSource": "true"}), "BEAN"),
        (json!({"glueType": null}), "BEAN"),
        (json!({"executorHandler": "<b>"}), "no handler \"&lt;b&gt;\""),
        (json!({"executorHandler": "billingJob"}), "an XXL_JOB_EXECUTOR_APPNAME of its own"),
        (json!({"logId": "seven"}), "invalid request body"),
    ] {
        let response = executor.console.try_trigger(1, "", overrides).await.unwrap();
        assert!(
            response["code"] == 500 && response["msg"].as_str().unwrap().contains(reason),
            "{response}"
        );
    }
    for token in [None, Some(""), Some("wrong")] {
        let mut request =
            executor.console.client.post(format!("{}/beat", executor.console.address));
        if let Some(token) = token {
            request = request.header("xxl-job-access-token", token);
        }
        let response = request.send().await.unwrap().text().await.unwrap();
        assert!(
            response.contains("\"code\":500") && response.contains("wrong access token"),
            "{response}"
        );
    }
    assert!(executor.get_events().is_empty());
}

#[tokio::test]
async fn configured_address_is_registered_unmodified() {
    for (flags, expected) in [
        (["--xxl-job-executor-address", "http://Proxy.example:80/x"], "http://Proxy.example:80/x"),
        (["--xxl-job-executor-ip", "2001:db8::7"], "http://[2001:db8::7]:"),
    ] {
        let executor = TestExecutor::start_with_admins(
            MockAdmin::start(Dialect::V2_3).await,
            &[],
            TempDir::new().unwrap().into(),
            &flags,
        )
        .await;
        let port = executor.console.address.rsplit(':').next().unwrap();
        let expected =
            if expected.ends_with(':') { format!("{expected}{port}/") } else { expected.into() };
        assert_eq!(executor.admin.list_registered_addresses().await, expected);
    }
}

#[tokio::test]
async fn bind_fails_on_invalid_address_occupied_port_or_locked_directory() {
    let executor = TestExecutor::new().await;
    let directory = TempDir::new().unwrap();
    let other = MockAdmin::start(Dialect::V2_2).await;
    let get_bind_error = async |settings| Executor::bind(&settings, []).await.err().unwrap();

    for flags in [
        ["--xxl-job-executor-ip", "0.0.0.0"],
        ["--xxl-job-executor-ip", "http://127.0.0.1"],
        ["--xxl-job-executor-ip", "127.0.0.1/8"],
        ["--xxl-job-executor-address", "http://[::]:9999/"],
        ["--xxl-job-executor-address", "http://127.0.0.1:9999/\r"],
        ["--xxl-job-executor-address", "127.0.0.1:9999"],
    ] {
        assert!(
            get_bind_error(build_settings(&other.url, &directory, &flags))
                .await
                .is::<SettingsError>(),
            "{flags:?}"
        );
    }
    let mut busy = build_settings(&other.url, &directory, &[]);
    busy.port = executor.console.address.rsplit(':').next().unwrap().parse().unwrap();
    assert!(get_bind_error(busy).await.to_string().contains("cannot listen on port"));
    let shared = get_bind_error(build_settings(&other.url, &executor.directory, &[])).await;
    assert!(format!("{shared:#}").contains("locked by another executor"));
    assert!(other.state().registry.is_empty());
}

#[tokio::test]
async fn invalid_token_or_path_is_reported_and_recovery_requires_no_restart() {
    let admin = MockAdmin::start(Dialect::V2_3).await;
    let directory = TempDir::new().unwrap();
    let probe_error = async |url: &str| {
        let admins =
            xxl::AdminClient::from_settings(&build_settings(url, &directory, &[]).admins).unwrap();
        admins[0].probe().await.unwrap_err().to_string()
    };
    assert!(
        probe_error(admin.url.trim_end_matches("/xxl-job-admin")).await.contains("context path")
    );
    let valid_token = std::mem::replace(&mut admin.state().token, "another".into());
    assert!(probe_error(&admin.url).await.contains("XXL_JOB_ACCESSTOKEN"));

    let executor = TestExecutor::start_with_admins(admin, &[], directory.into(), &[]).await;
    executor.console.trigger_job(1, "ok").await;
    executor.wait_for_metric("xxl_undelivered_results 1").await;
    executor.wait_for_metric("/xxl-job-admin\"} 0").await;
    executor.admin.state().token = valid_token;
    wait_until("the executor registers", async || {
        Some(()).filter(|()| !executor.admin.state().registry.is_empty())
    })
    .await;
    assert_eq!(executor.admin.wait_for_result(1).await.0, 200);
}

#[tokio::test]
async fn http_403_error_mentions_the_gateway_instead_of_the_context_path() {
    let gateway = serve_router(axum::Router::new().fallback(async || StatusCode::FORBIDDEN)).await;
    let settings = build_settings(&gateway, &TempDir::new().unwrap(), &[]);
    let probe_error = xxl::AdminClient::from_settings(&settings.admins).unwrap()[0]
        .probe()
        .await
        .unwrap_err()
        .to_string();
    assert!(
        probe_error.contains("gateway") && !probe_error.contains("context path"),
        "{probe_error}"
    );
}

#[test]
fn kubernetes_injected_port_falls_back_to_the_default() {
    let settings =
        ExecutorSettings::parse_from(["test", "--xxl-job-executor-port", "tcp://127.0.0.1:80"]);
    assert_eq!(settings.port, 9999);
}
