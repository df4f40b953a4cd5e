//! Pins every name that users' programs or stored rows depend on. Many come from Rust identifiers
//! through serde, strum and clap, so an editor's rename would otherwise change them unnoticed.

use std::collections::BTreeSet;

use selection_executor::commands::demo::sample_data;
use selection_executor::domain::digests::DigestKind;
use selection_executor::domain::outcome::AttemptOutcome;
use selection_executor::domain::session::SessionStatus;
use selection_executor::schema::catalog::TableId;
use selection_executor::schema::profile::codes::CodeSet;
use serde_json::Value;
use strum::VariantArray;

use crate::support::{CommandOutput, Dialect, MockAdmin, ServeProcess, TestContext, build_command};

/// Compares `actual` with that section of `public_names.txt`.
fn assert_pinned(section: &str, actual: BTreeSet<String>) {
    let prefix = format!("{section} ");
    let lines = include_str!("public_names.txt").lines();
    let expected: BTreeSet<String> =
        lines.filter_map(|line| line.strip_prefix(&prefix)).map(String::from).collect();
    let removed = expected.difference(&actual).map(|name| format!("-{prefix}{name}\n"));
    let added = actual.difference(&expected).map(|name| format!("+{prefix}{name}\n"));
    let changes: String = removed.chain(added).collect();
    assert!(
        changes.is_empty(),
        "public_names.txt differs; a removed name breaks users:\n{changes}"
    );
}

fn collect_key_paths(path: &str, value: &Value, paths: &mut BTreeSet<String>) {
    match value {
        Value::Object(object) => {
            for (key, child) in object {
                let child_path = format!("{path}.{key}");
                collect_key_paths(&child_path, child, paths);
                paths.insert(child_path);
            }
        }
        Value::Array(elements) => {
            elements.iter().for_each(|element| collect_key_paths(path, element, paths))
        }
        _ => {}
    }
}

#[tokio::test]
async fn commands_flags_and_variables_keep_their_names() {
    let mut names = BTreeSet::new();
    let mut pending_commands = vec![Vec::<String>::new()];
    while let Some(words) = pending_commands.pop() {
        let help = CommandOutput::from_command(build_command("", &[]).args(&words).arg("--help"))
            .await
            .stdout;
        let subcommands = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .take_while(|line| !line.is_empty());
        for line in subcommands.filter(|line| !line.starts_with("   ")) {
            let name = line.split_whitespace().next().unwrap();
            if name != "help" {
                pending_commands.push([&words[..], &[name.into()]].concat());
            }
        }
        names.insert(format!("selection-executor {}", words.join(" ")).trim_end().into());
        let options =
            help.lines().filter(|line| line.starts_with("      --") || line.starts_with("  -"));
        names.extend(
            options
                .filter_map(|line| line.split_whitespace().find(|word| word.starts_with("--")))
                .map(String::from),
        );
        let variables = help.split("[env:").skip(1);
        names.extend(
            variables.map(|rest| rest.trim_start().split(['=', ']']).next().unwrap().into()),
        );
    }
    assert_pinned("cli", names);
}

#[tokio::test]
async fn json_results_keep_their_keys() {
    let world = TestContext::with_sample([40, 0, 0]).await;
    let revision =
        world.build_session(world.create_revise_session(&[101, 102, 103, 117]).await).await;
    world.execute_sql("UPDATE selection_session_item SET current_payment_amount = 1; DELETE FROM selection_build_attempt").await;
    world.insert_ledger_row(900_000, "station_id = NULL, partner_account_id = NULL").await;
    let failing = world.create_session(&sample_data::build_request(1)).await;
    let directory = tempfile::tempdir().unwrap();
    let mut paths = BTreeSet::new();
    for (name, line) in [
        ("run", "run".into()),
        (
            "create",
            "session create --operator 1 --partner 2 --companies 201 --from 2026-01 --to 2026-02"
                .into(),
        ),
        ("show", format!("session show {revision}")),
        ("list", "session list".into()),
        (
            "export",
            format!("session export {revision} --out {}/items.csv", directory.path().display()),
        ),
        ("diagnose", format!("diagnose {failing}")),
        ("explain", format!("explain {revision} --diff 1")),
        ("compare", format!("compare {revision}")),
        ("doctor", "doctor".into()),
        ("migrate", "migrate".into()),
        ("cancel", format!("session cancel {failing}")),
    ] {
        collect_key_paths(
            name,
            &world.run_cli(&format!("{line} --json")).await.parse_json(),
            &mut paths,
        );
    }
    assert_pinned("json", paths);
}

#[tokio::test]
async fn metrics_keep_their_names_and_labels() {
    let (world, admin) = (TestContext::new().await, MockAdmin::start(Dialect::Head).await);
    let server = ServeProcess::start(&world.url, &admin, &[("SHADOW", "true")]).await;
    let (_, metrics) = server.get_path("/metrics").await;
    let families = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let series = metrics.lines().filter(|line| {
        line.starts_with("selection_") && line.contains('{') && !line.contains("_bucket")
    });
    let series = series.map(|line| line.rsplit_once(' ').unwrap().0);
    assert_pinned("metric", families.chain(series).map(String::from).collect());
}

#[test]
fn stored_codes_and_profile_keys_keep_their_names() {
    let mut names = BTreeSet::new();
    for set in CodeSet::VARIANTS {
        names.extend(set.get_names().iter().map(|name| format!("{set}.{name}")));
    }
    names.extend(TableId::VARIANTS.iter().map(|table| format!("table.{table}")));
    names.extend(DigestKind::VARIANTS.iter().map(|digest| format!("digest.{digest}")));
    let outcomes = [
        AttemptOutcome::Succeeded(String::new()),
        AttemptOutcome::Cancelled(String::new()),
        AttemptOutcome::Rejected(String::new()),
        AttemptOutcome::Failed(String::new()),
        AttemptOutcome::Postponed { seconds: 0, reason: String::new() },
    ];
    names.extend(outcomes.iter().map(|outcome| format!("outcome.{}", <&str>::from(outcome))));
    for status in [
        "INIT",
        "BUILDING",
        "BUILD_FAILED",
        "READY",
        "ADJUSTING",
        "SUBMITTING",
        "COMPLETED",
        "EXPIRED",
        "CANCELLED",
    ] {
        assert!(!matches!(status.parse(), Ok(SessionStatus::Unknown(_))), "{status}");
    }
    assert_pinned("code", names);
}
