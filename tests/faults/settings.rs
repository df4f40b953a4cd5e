//! A new connection inherits the server's global settings. None of them may change a result.

use selection_executor::commands::demo::sample_data;
use selection_executor::commands::demo::sample_data::SampleData;
use sqlx::{AssertSqlSafe, Executor, Row};

use crate::cluster::DedicatedServer;
use crate::support::{CommandOutput, TestContext};

/// Global variables with values that could break the executor. Those that the server lacks are
/// skipped.
const NON_DEFAULT_SETTINGS: [(&str, &str); 28] = [
    ("sql_select_limit", "3"),
    ("completion_type", "'RELEASE'"),
    ("autocommit", "0"),
    ("max_execution_time", "1"),
    ("max_statement_time", "0.001"),
    ("max_join_size", "10"),
    ("sql_safe_updates", "1"),
    ("sql_auto_is_null", "1"),
    (
        "sql_mode",
        "'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH,HIGH_NOT_PRECEDENCE,NO_ZERO_DATE,NO_AUTO_VALUE_ON_ZERO'",
    ),
    ("transaction_isolation", "'SERIALIZABLE'"),
    ("tx_isolation", "'SERIALIZABLE'"),
    ("transaction_read_only", "1"),
    ("tx_read_only", "1"),
    ("unique_checks", "0"),
    ("group_concat_max_len", "4"),
    ("max_sort_length", "64"),
    ("div_precision_increment", "0"),
    ("auto_increment_increment", "7"),
    ("auto_increment_offset", "3"),
    ("character_set_server", "'latin1'"),
    ("lc_time_names", "'zh_CN'"),
    ("sql_buffer_result", "1"),
    ("range_optimizer_max_mem_size", "1"),
    ("max_session_mem_used", "100000"),
    ("idle_write_transaction_timeout", "1"),
    ("wait_timeout", "1"),
    ("max_allowed_packet", "1048576"),
    ("init_connect", "'SET NAMES latin1, SESSION sql_select_limit = 2, timestamp = 1000000000'"),
];

/// Builds, adjusts and inspects a session with the binary, between calls to `before` and `after`.
/// Returns the results that must not depend on global settings.
async fn run_session_scenario(
    world: &TestContext,
    url: &str,
    revise: &str,
    before: impl AsyncFn(),
    after: impl AsyncFn(),
) -> Vec<String> {
    let run = async |line: String| {
        let output = CommandOutput::from_command_line(url, &line).await;
        assert_eq!(output.code, 0, "{line}: {output:?}");
        output
    };
    let companies = sample_data::build_request(2)
        .project_company_id_list
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>();
    let initial = companies[..18].join(",");
    let adjusted = companies[2..].join(",");
    before().await;
    let create = "session create --json --operator 1 --partner 2 --from 2026-01 --to 2026-12";
    let id = run(format!("{create} --companies {initial}{revise}")).await.parse_json()["sessionId"]
        .to_string();
    let id = id.trim_matches('"');
    run("run".into()).await;
    run(format!(
        "session adjust-scope {id} --operator 1 --companies {adjusted} --state-version 1 --wait"
    ))
    .await;
    let session = run(format!("session show {id} --json")).await.parse_json();
    let verdict = run(format!("diagnose {id} --json")).await.parse_json()["verdict"].to_string();
    run(format!("session cancel {id}")).await;
    after().await;

    let mut results = vec![world.compute_digest(id.parse().unwrap()).await, verdict];
    results.extend(["status", "processed", "total"].map(|key| session[key].to_string()));
    let accounts = format!(
        "SELECT project_company_id, account_name, enabled FROM selection_session_project_account
         WHERE session_id = {id} ORDER BY 1"
    );
    results.extend(world.query_rows(accounts).await);
    results.push(
        world
            .query_session(id.parse().unwrap(), "base_info_json, create_time > '2020-01-01'")
            .await,
    );
    results
}

#[tokio::test(flavor = "multi_thread")]
async fn no_global_setting_changes_a_work_set_or_aborts_a_statement() {
    let server = DedicatedServer::start(SampleData { station_counts: [0, 250, 0], seed: 1 }).await;
    let world = &server.world;
    let url = &server.account_url;
    // This connection is opened first, so that it does not inherit `NON_DEFAULT_SETTINGS`.
    let admin = tokio::sync::Mutex::new(world.connect().await);
    let variables = admin.lock().await.fetch_all("SHOW GLOBAL VARIABLES").await.unwrap();
    let is_supported =
        |name: &str| variables.iter().any(|variable| variable.get_unchecked::<&str, _>(0) == name);
    let supported: Vec<_> =
        NON_DEFAULT_SETTINGS.into_iter().filter(|(name, _)| is_supported(name)).collect();
    assert!(supported.len() >= 22, "{supported:?}");
    let apply_settings = async |is_enabled: bool| {
        for (name, value) in &supported {
            let set = format!("SET GLOBAL {name} = {}", if is_enabled { value } else { "DEFAULT" });
            admin.lock().await.execute(AssertSqlSafe(set)).await.unwrap();
        }
    };

    for revise in ["", " --revise 2"] {
        let expected = run_session_scenario(world, url, revise, async || (), async || ()).await;
        assert_eq!(
            run_session_scenario(
                world,
                url,
                revise,
                async || apply_settings(true).await,
                async || apply_settings(false).await
            )
            .await,
            expected
        );
    }
}
