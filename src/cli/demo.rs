//! `demo`: the real executor on loopback, with this process playing the admin's part.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::routing::post;
use axum::{Json, Router};
use clap::{Command, CommandFactory, FromArgMatches};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use xxl::Executor;

use super::output::Output;
use super::settings::AppSettings;
use super::stderr;
use crate::builder::RunLog;
use crate::commands::compare::{Report, compare};
use crate::commands::demo::sample_data;
use crate::commands::demo::sample_data::SampleData;
use crate::commands::session;
use crate::db::{Pool, Sql, Statement};
use crate::schema::migration::migrate_schema;
use crate::schema::{Severity, introspection};
use crate::server::handler;
use crate::server::handler::BuildHandler;
use crate::worker::{RunContext, StopSignal, Worker};

pub async fn run_demo(settings: &AppSettings, db: &Pool, stations: u32) -> Result<Output> {
    let platform = settings.load_schema_settings()?;
    ensure!(
        platform.profile.tables.is_empty(),
        "the demo makes tables of its own: unset PLATFORM_PROFILE"
    );
    require_empty(db).await?;
    migrate_schema(db, &platform).await?;
    stderr::write_line(format!("Writing a sample ledger of {stations} stations and 12 months..."));
    SampleData { station_counts: [stations, (stations / 100).max(5), stations / 100], seed: 1 }
        .load(db)
        .await?;
    let services = &settings.create_validated_context(db, Severity::BlocksRequests).await?;
    let session =
        session::create_session(services, &sample_data::build_request(1)).await?.session.session_id;
    stderr::write_line(format!(
        "Accepted session {session}. Triggering the executor over the XXL-Job protocol...\n"
    ));

    let (admin, results) = stand_in_admin().await?;
    let (folder, token) = (tempfile::tempdir()?, uuid::Uuid::new_v4().to_string());
    let worker = settings.create_worker(services.clone());
    let settings = executor_settings(&admin, &token, &folder.path().to_string_lossy())?;
    let executor =
        Executor::bind(&settings, [BuildHandler::new(worker.clone()).into_xxl_handler()]).await?;
    let (address, done) = (format!("http://{}", executor.local_addr()?), CancellationToken::new());
    let ((), result) = tokio::join!(executor.serve(Router::new(), done.cancelled()), async {
        let _done = done.drop_guard_ref();
        trigger_and_watch(&address, &token, results).await
    });
    let result = result?;
    ensure!(result["handleCode"] == 200, "the run failed: {}", result["handleMsg"]);
    stderr::write_line("");
    let view = session::show_session(services, session).await?;
    let report = compare_sample_session(&worker).await?;
    let mut json = json!(view);
    json["comparison"] = json!(report);
    Ok(Output::new(&json, format!("{view}\n\n{}", describe_comparison(&report)?)))
}

/// Builds a small session in place of Java, corrects one of its ledger rows, and compares it.
async fn compare_sample_session(worker: &Arc<Worker>) -> Result<Report> {
    let services = &worker.services;
    let session = session::create_session(services, &sample_data::build_request(2)).await?.session;
    let caller =
        RunContext { name: "demo".into(), log: RunLog::new(|_| ()), stop: StopSignal::default() };
    worker.run_kicked_task(&session.task_code.context("the session has no task")?, &caller).await?;
    sample_data::raise_payable_amount(&services.db, session.session_id).await?;
    let mut comparison = compare(services, session.session_id, &mut ()).await?;
    comparison.built_by_us = false;
    Report::new(services, vec![comparison], Vec::new()).await
}

/// Leaves out the lists of missing evidence, which only matter for a real history.
fn describe_comparison(report: &Report) -> Result<String> {
    let comparison = &report.sessions[0];
    let conclusion = report.format_proven_part().with_context(|| format!("{report}"))?;
    Ok(format!(
        "Before you switch over, `compare` plans the sessions that your Java job built once more, \
         and checks every item.\nThe demo has no Java job, so it built a small session in its \
         place, and then raised one resident's rent by 5.00 in the ledger:\n\n{}\n{}\n{conclusion}.",
        comparison.format_line(),
        comparison.reconciliation
    ))
}

async fn require_empty(db: &Pool) -> Result<()> {
    for table in db.run(introspection::read_table_definitions(None, None)).await?.keys() {
        let select = Sql::from_trusted(format!(
            "SELECT EXISTS (SELECT 1 FROM {})",
            Sql::quote_identifier(table)
        ));
        let has_rows: bool =
            db.run(Statement::new("demo", select).fetch_one(|row| row.read())).await?;
        ensure!(!has_rows, "the demo needs an empty database, but table {table} has rows");
    }
    Ok(())
}

/// Takes registrations and passes on the results that it is sent.
async fn stand_in_admin() -> Result<(String, mpsc::UnboundedReceiver<Value>)> {
    let (results_in, results) = mpsc::unbounded_channel();
    let take = async move |Json(body): Json<Value>| {
        body.as_array()
            .into_iter()
            .flatten()
            .for_each(|result| drop(results_in.send(result.clone())));
        Json(json!({"code": 200}))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(
        axum::serve(listener, Router::new().route("/api/{call}", post(take))).into_future(),
    );
    Ok((url, results))
}

/// The environment is left out, because it may describe a real deployment.
fn executor_settings(admin: &str, token: &str, folder: &str) -> Result<xxl::ExecutorSettings> {
    let command: Command = xxl::ExecutorSettings::command().mut_args(|arg| arg.env(None));
    let flags = [
        ["--xxl-job-admin-addresses", admin],
        ["--xxl-job-accesstoken", token],
        ["--xxl-job-executor-logpath", folder],
        ["--xxl-job-executor-port", "0"],
        ["--bind-ip", "127.0.0.1"],
    ];
    let matches = command.no_binary_name(true).try_get_matches_from(flags.as_flattened())?;
    Ok(xxl::ExecutorSettings::from_arg_matches(&matches)?)
}

/// Polls the run's log as the console does, until the result has arrived and the log has ended.
async fn trigger_and_watch(
    address: &str,
    token: &str,
    mut results: mpsc::UnboundedReceiver<Value>,
) -> Result<Value> {
    let client = xxl::create_http_client_builder([]).timeout(Duration::from_secs(3)).build()?;
    let call = async |name: &str, body: Value| {
        let request =
            client.post(format!("{address}/{name}")).header("xxl-job-access-token", token);
        let reply: Value = request.json(&body).send().await?.json().await?;
        ensure!(reply["code"] == 200, "the executor refused {name}: {}", reply["msg"]);
        Ok(reply)
    };
    let now = chrono::Utc::now().timestamp_millis();
    let trigger = json!({
        "jobId": 1, "logId": 1, "logDateTime": now, "glueType": "BEAN",
        "executorHandler": handler::HANDLER, "executorParams": handler::JOBS[0].param,
    });
    call("run", trigger).await?;
    let mut line = 1;
    loop {
        let page = &call("log", json!({"logId": 1, "fromLineNum": line})).await?["content"];
        page["logContent"].as_str().unwrap_or_default().lines().for_each(stderr::write_line);
        line = page["toLineNum"].as_i64().context("the log has no toLineNum")? + 1;
        if page["isEnd"] == true {
            return results.recv().await.context("no result arrived");
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
