use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{TOKEN, wait_until};
use crate::{TestExecutor, advance_clock};

async fn connect_to_executor(executor: &TestExecutor) -> TcpStream {
    TcpStream::connect(executor.console.address.trim_start_matches("http://")).await.unwrap()
}

#[tokio::test]
async fn full_queue_rejects_triggers_and_completes_accepted_runs() {
    let executor = TestExecutor::new().await;
    executor.start_blocked_run(1).await;
    for log_id in 2..=101 {
        executor.console.trigger_job(log_id, "queued").await;
    }
    let response = executor.console.try_trigger(102, "queued", json!({})).await.unwrap();
    assert_eq!(response["msg"], "the executor's queue is full");
    executor.handler.release.add_permits(1);
    executor.admin.wait_for_result(101).await;
    assert_eq!(executor.admin.state().results.len(), 101);
}

#[tokio::test]
async fn oversized_and_deeply_nested_requests_are_rejected() {
    let executor = TestExecutor::new().await;
    let nested = format!(r#"{{"jobId":1,"x":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    for (body, reason) in [(" ".repeat(1024 * 1024 + 1), "1 MiB"), (nested, "recursion limit")] {
        let response = executor.console.try_send_call("kill", body).await.unwrap();
        assert!(response["msg"].as_str().unwrap().contains(reason), "{response}");
    }
}

#[tokio::test]
async fn slow_clients_time_out_without_blocking_other_clients() {
    let executor = TestExecutor::new().await;
    let (mut slow_head_stream, mut slow_body_stream) =
        (connect_to_executor(&executor).await, connect_to_executor(&executor).await);
    slow_head_stream.write_all(b"POST /beat HTTP/1.1\r\n").await.unwrap();
    let head = format!("POST /run HTTP/1.1\r\nxxl-job-access-token: {TOKEN}\r\ncontent-length: 9");
    slow_body_stream.write_all(format!("{head}\r\n\r\n{{").as_bytes()).await.unwrap();
    assert_eq!(executor.console.send_beat().await.unwrap()["code"], 200);
    advance_clock(10).await;

    let mut response = String::new();
    slow_body_stream.read_to_string(&mut response).await.unwrap();
    assert!(response.contains("more than 10 s"), "{response}");
    assert_eq!(slow_head_stream.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn connections_beyond_the_limit_are_closed() {
    // Each connection uses two file descriptors, because both of its ends are in this process.
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit.min(4096), hard_limit).unwrap();
    let executor = TestExecutor::new().await;
    let beat = format!("POST /beat HTTP/1.1\r\nxxl-job-access-token: {TOKEN}\r\n\r\n");
    let mut open_streams = Vec::new();
    for _ in 0..512 {
        let mut stream = connect_to_executor(&executor).await;
        stream.write_all(beat.as_bytes()).await.unwrap();
        assert!(stream.read(&mut [0; 512]).await.unwrap() > 0);
        open_streams.push(stream);
    }
    assert_eq!(executor.console.send_beat().await, None);
    drop(open_streams);
    wait_until("a connection is accepted", async || executor.console.send_beat().await).await;
}
