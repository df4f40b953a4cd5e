//! Times the executor binary against the Java baseline and the bulk-copy baseline. Run with
//! `scripts/bench [CASE...]`.
//!
//! `STATIONS` (30000) sets the size, `SEED` (11) the data, and `REPEAT` (3) the runs per median.

mod benchmark;
mod builds;
mod bulk_copy_baseline;
mod commands;
mod java_baseline;
mod measure;
mod network;
mod script;
#[path = "../../tests/support/mod.rs"]
mod support;

use benchmark::Benchmark;
use selection_executor::commands::demo::sample_data::build_request;
use selection_executor::commands::session::CreateSessionRequest;
use selection_executor::domain::ids::OrderId;
use support::{TestContext, read_env_number};

const CASES: [&str; 21] = [
    "fixed",
    "composite",
    "revise",
    "one-company",
    "one-month",
    "sparse",
    "many-small",
    "locked",
    "lock-history",
    "ordinary",
    "quiet",
    "http",
    "console",
    "adjust",
    "resume",
    "distant",
    "odd",
    "script",
    "commands",
    "history",
    "tenfold",
];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let selected_cases: Vec<String> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let bench = Benchmark::load(read_env_number("STATIONS", 30_000) as u32, false).await;
    println!(
        "{}",
        bench
            .world
            .query_row("SELECT VERSION(), IF(@@log_bin, 'with', 'without'), 'binary log'")
            .await
    );
    let month = |month: &str| CreateSessionRequest {
        start_month: month.into(),
        end_month: month.into(),
        ..TestContext::build_request(&[101, 102], false)
    };
    for case in
        if selected_cases.is_empty() { CASES.map(String::from).into() } else { selected_cases }
    {
        let result = match case.as_str() {
            "fixed" => bench.compare_with_baselines(&[build_request(1)]).await,
            "composite" => bench.compare_with_baselines(&[build_request(2)]).await,
            "revise" => {
                bench
                    .compare_with_baselines(&[CreateSessionRequest {
                        revise_payment_order_id: Some(OrderId(1)),
                        ..build_request(1)
                    }])
                    .await
            }
            "one-company" => {
                bench.compare_with_baselines(&[TestContext::build_request(&[101], false)]).await
            }
            "one-month" => bench.compare_with_baselines(&[month("2026-12")]).await,
            "sparse" => bench.compare_with_baselines(&[build_request(3)]).await,
            "many-small" => bench.measure_small_sessions().await,
            "http" => bench.measure_http_master_data().await,
            "console" => bench.measure_progress_latency().await,
            "adjust" => bench.measure_adjustment().await,
            "resume" => bench.measure_resume().await,
            "locked" => bench.measure_locked_rows().await,
            "lock-history" => bench.measure_lock_history().await,
            "ordinary" => bench.measure_kick_latency().await,
            "quiet" => bench.measure_kick_after_idle().await,
            "distant" => bench.measure_network_latency().await,
            "odd" => bench.measure_custom_schema().await,
            "script" => bench.measure_script().await,
            "commands" => bench.measure_commands().await,
            "history" => bench.measure_history().await,
            "tenfold" => bench.measure_scaling().await,
            other => panic!("unknown case {other}; expected one of {CASES:?}"),
        };
        println!("{case}: {result}");
    }
}
