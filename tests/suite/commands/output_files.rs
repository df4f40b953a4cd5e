//! `--out` of every command that has it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::path::Path;

use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{CommandOutput, TestContext, assert_contains};

/// Each command, and the first heading of its CSV file.
const COMMANDS: [(&str, &str); 3] =
    [("session export", "diff_id"), ("compare", "sessionId"), ("diagnose", "diffId")];
const OLDER_CONTENT: &str = "older content";

async fn create_world_with_ready_session() -> TestContext {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    world.build_session(world.create_new_session(&[101]).await).await;
    world
}

async fn run_with_output(world: &TestContext, command: &str, path: &Path) -> CommandOutput {
    world.run_cli(&format!("{command} 1 --out {}", path.display())).await
}

fn write_older_file(path: &Path) {
    fs::write(path, OLDER_CONTENT).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o644)).unwrap();
}

#[track_caller]
fn assert_is_private_output(path: &Path, heading: &str) {
    assert_contains(fs::read_to_string(path).unwrap(), heading);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{path:?}");
}

#[tokio::test]
async fn a_new_or_replaced_file_is_private() {
    let world = create_world_with_ready_session().await;
    for (command, heading) in COMMANDS {
        let directory = TempDir::new().unwrap();
        let [new_path, existing_path] = ["a.csv", "b.csv"].map(|name| directory.path().join(name));
        write_older_file(&existing_path);
        for path in [new_path, existing_path] {
            assert_eq!(run_with_output(&world, command, &path).await.code, 0);
            assert_is_private_output(&path, heading);
        }
        assert_eq!(directory.path().read_dir().unwrap().count(), 2);
    }
}

#[tokio::test]
async fn a_failing_command_leaves_the_older_file_unchanged() {
    let world = TestContext::new().await;
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("a.csv");
    write_older_file(&path);
    for (command, _) in COMMANDS {
        let output = run_with_output(&world, command, &path).await;
        assert_contains(output.stderr, "session 1 does not exist");
        assert_eq!(fs::read_to_string(&path).unwrap(), OLDER_CONTENT, "{command}");
        assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    }
}

#[tokio::test]
async fn a_symbolic_link_is_kept_and_its_target_is_written() {
    let world = create_world_with_ready_session().await;
    for (command, heading) in COMMANDS {
        let directory = TempDir::new().unwrap();
        let link_path = directory.path().join("latest.csv");
        symlink("target", &link_path).unwrap();
        // The target is missing in the first iteration, and exists in the second.
        for _ in 0..2 {
            assert_eq!(run_with_output(&world, command, &link_path).await.code, 0);
            assert!(link_path.is_symlink(), "{command}");
            assert_is_private_output(&directory.path().join("target"), heading);
            write_older_file(&link_path);
        }
    }
}

#[tokio::test]
async fn a_fifo_is_kept_and_its_reader_gets_the_rows() {
    let world = create_world_with_ready_session().await;
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("fifo.csv");
    assert_eq!(CommandOutput::from_command(Command::new("mkfifo").arg(&path)).await.code, 0);
    for (command, heading) in COMMANDS {
        let mut reader = Command::new("cat");
        reader.arg(&path).kill_on_drop(true);
        let write_rows = async {
            assert_eq!(run_with_output(&world, command, &path).await.code, 0);
            assert!(path.metadata().unwrap().file_type().is_fifo(), "{command}");
        };
        let (reader_output, ()) =
            tokio::join!(CommandOutput::from_command(&mut reader), write_rows);
        assert_contains(reader_output.stdout, heading);
    }
}

#[tokio::test]
async fn dev_stdout_gets_the_rows_before_the_report_in_a_pipe_and_in_a_file() {
    let world = create_world_with_ready_session().await;
    world.execute_sql("UPDATE selection_session_item SET current_payment_amount = 1").await;
    let arguments = ["compare", "1", "--json", "--out", "/dev/stdout"];
    let piped = CommandOutput::from_command(&mut world.build_command(&arguments)).await.stdout;
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("stdout");
    world.build_command(&arguments).stdout(File::create(&path).unwrap()).status().await.unwrap();

    for text in [piped, fs::read_to_string(&path).unwrap()] {
        let lines: Vec<serde_json::Value> =
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(lines.len(), 2, "{text}");
        assert_eq!(lines[0]["sessionId"], 1);
        assert_eq!(lines[1]["ok"], false);
    }
}
