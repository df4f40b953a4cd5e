//! The executor binary against a database server that loses commits, holds locks, stores malformed
//! rows, limits connections or stops responding. Tests that need a dedicated server are in
//! `tests/faults`.

mod connections;
mod failing_rows;
mod failover;
mod held_locks;
mod interleaved_locks;
mod malformed_rows;
mod master_data_responses;
mod metrics;
mod proxies;
mod socket_timeout;

use selection_executor::domain::ids::SessionId;

use crate::support::{CommandOutput, TestContext, build_command, build_number_table};

/// Builds a derived table whose column `n` has the values `0..hundreds * 100`.
fn build_sequence_table(hundreds: i64) -> String {
    let high = build_number_table(0..hundreds);
    let low = build_number_table(0..100);
    format!("(SELECT high.n * 100 + low.n AS n FROM {high} high, {low} low) numbers")
}

/// Runs one scan with the binary, with `settings` as environment variables.
async fn run_scan(url: &str, settings: &[(&str, &str)]) -> CommandOutput {
    CommandOutput::from_command(build_command(url, &["run"]).envs(settings.iter().copied())).await
}

/// Creates a session with one ledger row for each of the first `count` companies.
async fn create_small_sessions(world: &TestContext, count: i64) -> Vec<SessionId> {
    let mut sessions = Vec::new();
    for company in 101..101 + count {
        world.insert_ledger_row(company, &format!("project_company_id = {company}")).await;
        sessions.push(world.create_new_session(&[company]).await);
    }
    sessions
}
