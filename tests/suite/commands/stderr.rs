//! A standard error that cannot be written changes no result.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use tokio::time::timeout;

use crate::support::{ChildProcess, TestContext};

const EXIT_TIMEOUT: Duration = Duration::from_secs(60);
const CREATE_AND_WAIT: &str =
    "session create --operator 1 --partner 1 --companies 102 --from 2026-01 --to 2026-12 --wait";

async fn run_with_stderr(world: &TestContext, line: &str, stderr: &OwnedFd) -> Option<i32> {
    let mut command = world.build_command(&Vec::from_iter(line.split(' ')));
    command.stdout(Stdio::null()).stderr(stderr.try_clone().unwrap());
    let mut process = ChildProcess(command.spawn().unwrap());
    let status = timeout(EXIT_TIMEOUT, process.0.wait()).await.expect("the command exits");
    status.unwrap().code()
}

async fn assert_commands_are_unaffected(stderr: OwnedFd) {
    let world = TestContext::new().await;
    world.insert_ledger_row(1, "").await;
    let id = world.create_new_session(&[101]).await;

    assert_eq!(run_with_stderr(&world, "run", &stderr).await, Some(0));
    assert_eq!(world.query_session(id, "status").await, "READY");
    assert_eq!(world.query_task(id, "retry_count").await, "0");
    for (line, exit_code) in [(CREATE_AND_WAIT, 0), ("compare 1", 0), ("session show 404", 1)] {
        assert_eq!(run_with_stderr(&world, line, &stderr).await, Some(exit_code), "{line}");
    }
}

#[tokio::test]
async fn a_closed_pipe_fails_no_build() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_commands_are_unaffected(writer.into()).await;
}

#[tokio::test]
async fn a_full_device_fails_no_build() {
    assert_commands_are_unaffected(File::create("/dev/full").unwrap().into()).await;
}

#[tokio::test]
async fn an_unread_stream_blocks_no_build() {
    let (_reader, mut writer) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    let error = std::iter::repeat_with(|| writer.write(&[0; 1024])).find_map(Result::err);
    assert_eq!(error.unwrap().kind(), ErrorKind::WouldBlock);
    writer.set_nonblocking(false).unwrap();
    assert_commands_are_unaffected(writer.into()).await;
}
