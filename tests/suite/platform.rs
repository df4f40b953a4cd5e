//! Non-default schemas: the executor either supports them or reports the profile entry that it
//! needs.

mod column_types;
mod custom_schema;
mod differences;
mod fills;
mod profile_file;
mod runtime_validation;
mod table_features;
mod variations;

use selection_executor::schema::Severity;

use crate::support::{TestContext, assert_contains, assert_no_advice_to_alter};

const LEDGER: &str = "fi_monthly_income_difference";
const LOCKS: &str = "fi_resident_income_payment_lock";
const ITEMS: &str = "selection_session_item";
const CREATE_COMMAND: &str =
    "session create --operator 1 --partner 1 --companies 101,102 --from 2026-01 --to 2026-12";

/// Creates a database with the payable ledger rows 1 to 3, each on the station with the same id.
async fn create_three_row_ledger() -> TestContext {
    let world = TestContext::new().await;
    for id in 1..=3 {
        world.insert_ledger_row(id, "").await;
    }
    world
}

/// Asserts that the command `line` fails, that its error and the output of `doctor` contain all of
/// `fragments`, and that neither command writes to the database.
async fn assert_rejected(world: &TestContext, line: &str, fragments: &[&str]) {
    let before = world.read_checksums().await;
    let (rejected, doctor) = tokio::join!(world.run_cli(line), world.run_cli("doctor"));
    assert_ne!(rejected.code, 0, "{line}: {rejected:?}");
    // A finding that disables only session requests need not fail `doctor`, because builds still
    // work.
    assert!(doctor.code != 0 || line.starts_with("session "), "{doctor:?}");
    for output in [rejected.stderr, doctor.stdout] {
        fragments.iter().for_each(|fragment| assert_contains(&output, fragment));
        assert_no_advice_to_alter(output);
    }
    assert_eq!(world.read_checksums().await, before);
}

/// Restarts with `profile`, and asserts that schema validation has no findings.
async fn apply_valid_profile(world: &mut TestContext, profile: &str) {
    world.restart_with_profile(profile).await;
    world.services.platform.require_no_findings(Severity::Warning).unwrap();
}

/// Builds and cancels a session for company 101, and returns `columns` of its items.
async fn build_items(world: &TestContext, columns: &str) -> Vec<String> {
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    world.cancel_session(id).await;
    world.query_items(id, columns).await
}

/// Builds and cancels a session for company 101, and asserts the values of its items.
async fn assert_built_items<const N: usize>(world: &TestContext, expected: &[(&str, [&str; N])]) {
    let id = world.build_session(world.create_new_session(&[101]).await).await;
    world.cancel_session(id).await;
    world.assert_items(id, expected).await;
}

/// Asserts that a new session for company 101 fails to build, and returns its `failure_reason`.
async fn get_build_failure(world: &TestContext) -> String {
    let id = world.create_new_session(&[101]).await;
    world.run_compensation(id).await;
    assert_eq!(world.query_session(id, "status").await, "BUILD_FAILED");
    let reason = world.query_session(id, "failure_reason").await;
    world.cancel_session(id).await;
    reason
}
