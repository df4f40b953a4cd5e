//! The environment that `scripts/test`, `scripts/demo` and `scripts/bench` give to Cargo.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{CommandOutput, assert_contains};

const PRODUCTION_VALUE: &str = "production-value";

/// The variables in the help of `serve`, except those that only format the log.
async fn list_executor_variables() -> Vec<String> {
    let help = CommandOutput::from_command_line("", "serve --help").await.stdout;
    let names = help.split("[env:").skip(1).filter_map(|rest| rest.trim().split(['=', ']']).next());
    let mut names: Vec<String> =
        names.filter(|name| !name.starts_with("LOG_")).map(String::from).collect();
    assert!(names.iter().any(|name| name == "SPRING_DATASOURCE_URL"), "{help}");
    names.push("DATABASE_URL".into());
    names
}

/// Runs `script` with every executor variable exported and with a mock `cargo`, and returns the
/// environment of the last `cargo` call.
async fn capture_environment(script: &str, test_database_url: &str) -> BTreeMap<String, String> {
    let directory = TempDir::new().unwrap();
    let cargo_path = directory.path().join("cargo");
    // `cp` writes the executable: a descriptor that another test's fork inherits causes ETXTBSY.
    let source_path = directory.path().join("mock");
    fs::write(&source_path, "#!/bin/sh\nenv >\"$0.env\"\n").unwrap();
    fs::set_permissions(&source_path, Permissions::from_mode(0o755)).unwrap();
    assert_eq!(
        CommandOutput::from_command(Command::new("cp").arg(source_path).arg(&cargo_path))
            .await
            .code,
        0
    );

    let mut command = Command::new(format!("{}/scripts/{script}", env!("CARGO_MANIFEST_DIR")));
    command.envs(list_executor_variables().await.iter().map(|name| (name, PRODUCTION_VALUE)));
    command.env("TEST_DATABASE_URL", test_database_url);
    command.env("DB_OPTIONS", "--innodb-buffer-pool-size=32M");
    let search_path = format!("{}:{}", directory.path().display(), std::env::var("PATH").unwrap());
    let output = CommandOutput::from_command(command.env("PATH", search_path)).await;
    assert_eq!(output.code, 0, "{output:?}");

    let environment = fs::read_to_string(cargo_path.with_extension("env")).unwrap();
    let pairs = environment.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

#[track_caller]
fn assert_no_production_setting(environment: &BTreeMap<String, String>) {
    let inherited = environment.iter().filter(|(_, value)| *value == PRODUCTION_VALUE);
    let names = Vec::from_iter(inherited.map(|(name, _)| name));
    assert!(names.is_empty(), "scripts/with-database must unset {names:?}");
}

#[tokio::test]
async fn every_script_uses_test_database_url_and_no_exported_setting() {
    const URL: &str = "mysql://127.0.0.1:1/test";
    for script in ["test", "demo", "bench"] {
        let environment = capture_environment(script, URL).await;
        assert_no_production_setting(&environment);
        assert_eq!(environment["DATABASE_URL"], URL);
        assert_eq!(environment["TEST_DATABASE_URL"], URL);
    }
}

#[tokio::test]
async fn without_test_database_url_a_script_starts_a_throwaway_server() {
    let environment = capture_environment("demo", "").await;
    assert_no_production_setting(&environment);
    assert_contains(&environment["DATABASE_URL"], "mysql://root@127.0.0.1:");
    assert_eq!(environment["TEST_DATABASE_URL"], environment["DATABASE_URL"]);
}
