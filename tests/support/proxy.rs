//! A TCP proxy between an executor and its database, which injects network faults and can change
//! its target server.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::wait_until;

/// The offset of a packet's command byte, which follows the 4-byte header.
const COMMAND_OFFSET: usize = 4;
const COM_QUERY: u8 = 3;

#[derive(Default)]
struct ProxyState {
    /// The `host:port` to which new connections are forwarded. With `None` they are closed
    /// immediately.
    target: Option<String>,
    /// Each connection observes the two tokens that were current when it was accepted.
    close_token: CancellationToken,
    freeze_token: CancellationToken,
    used_while_frozen: usize,
    stalled: bool,
    /// The number of commits to forward before one commit's response is dropped.
    commits_before_drop: Option<usize>,
    held_commits: Option<mpsc::UnboundedSender<HeldCommit>>,
    recorded: Option<Vec<String>>,
    backend_failure: Option<BackendFailure>,
    /// A fragment of SQL, and the text that the server receives instead.
    replacement: Option<(&'static str, String)>,
}

struct BackendFailure {
    sql_fragment: &'static str,
    error_number: u16,
    remaining_count: usize,
}

/// A committed transaction whose response is delayed until this value is dropped.
pub struct HeldCommit(oneshot::Sender<()>);

#[derive(Clone)]
pub struct Proxy {
    pub url: String,
    state: Arc<Mutex<ProxyState>>,
}

impl Proxy {
    pub async fn start(database_url: &str) -> Self {
        let mut url = url::Url::parse(database_url).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        // TLS is disabled so that the proxy can parse the statements.
        url.set_query(Some("ssl-mode=disabled"));
        let proxy = Self { url: url.into(), state: Arc::default() };
        proxy.route_to(database_url);
        let shared = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let state = shared.lock_state();
                if let Some(target) = state.target.clone() {
                    let relay =
                        shared.clone().relay_connection(client, target, state.freeze_token.clone());
                    tokio::spawn(state.close_token.clone().run_until_cancelled_owned(relay));
                }
            }
        });
        proxy
    }

    /// Routes new connections to the server of `database_url`. Open connections are unaffected.
    pub fn route_to(&self, database_url: &str) {
        let url = url::Url::parse(database_url).unwrap();
        let target = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(3306));
        self.lock_state().target = Some(target);
    }

    /// Closes every connection, and rejects new ones until [`Self::route_to`] is called.
    pub fn reject_connections(&self) {
        self.lock_state().target = None;
        self.close_connections();
    }

    pub fn close_connections(&self) {
        std::mem::take(&mut self.lock_state().close_token).cancel();
    }

    /// Makes the currently open connections permanently half-open: both sockets stay open, but no
    /// data is forwarded. New connections are unaffected.
    pub fn freeze_connections(&self) {
        std::mem::take(&mut self.lock_state().freeze_token).cancel();
    }

    /// Counts the connections on which the client sent a statement after they were frozen.
    pub fn count_used_frozen_connections(&self) -> usize {
        self.lock_state().used_while_frozen
    }

    /// While `stalled` is true, delays every response, including those on new connections.
    pub fn set_stalled(&self, stalled: bool) {
        self.lock_state().stalled = stalled;
    }

    /// Forwards `commits` commits, then closes the connection instead of forwarding the next
    /// commit's response. Read-only transactions are ignored, here and in [`Self::hold_commits`].
    pub fn drop_commit_response_after(&self, commits: usize) {
        self.lock_state().commits_before_drop = Some(commits);
    }

    /// Returns whether the commit response was dropped, and cancels the pending fault otherwise.
    pub fn has_dropped_commit_response(&self) -> bool {
        self.lock_state().commits_before_drop.take().is_none()
    }

    /// Delays the response to each commit and sends a [`HeldCommit`] for it, until the receiver is
    /// dropped.
    pub fn hold_commits(&self) -> mpsc::UnboundedReceiver<HeldCommit> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.lock_state().held_commits = Some(sender);
        receiver
    }

    /// Fails the next `count` requests that contain `sql_fragment` with `error_number`, as ProxySQL
    /// does when no backend is available.
    pub fn fail_requests(&self, sql_fragment: &'static str, error_number: u16, count: usize) {
        self.lock_state().backend_failure =
            Some(BackendFailure { sql_fragment, error_number, remaining_count: count });
    }

    /// Returns the error packet for `sql`, if [`Self::fail_requests`] applies to it.
    fn take_error_packet(&self, sql: &str) -> Option<Vec<u8>> {
        let mut state = self.lock_state();
        let failure =
            state.backend_failure.as_mut().filter(|failure| sql.contains(failure.sql_fragment))?;
        failure.remaining_count = failure.remaining_count.checked_sub(1)?;
        let payload =
            [&[0xff][..], &failure.error_number.to_le_bytes(), b"#HY000backend failure"].concat();
        Some([vec![payload.len() as u8, 0, 0, 1], payload].concat())
    }

    /// Replaces `fragment` in each later request. The packet keeps its length, so `replacement`
    /// must not be longer.
    pub fn replace_sql(&self, fragment: &'static str, replacement: &str) {
        self.lock_state().replacement =
            Some((fragment, format!("{replacement:0$}", fragment.len())));
    }

    /// Returns the SQL of each request that arrives while `work` runs.
    pub async fn record_requests(&self, work: impl Future) -> Vec<String> {
        self.lock_state().recorded = Some(Vec::new());
        work.await;
        self.lock_state().recorded.take().unwrap()
    }

    /// Waits until `count` more requests that contain `sql_fragment` have arrived.
    pub async fn wait_for_requests(&self, sql_fragment: &str, count: usize) {
        let has_arrived = async || {
            let state = self.lock_state();
            let requests = state.recorded.iter().flatten();
            (requests.filter(|sql| sql.contains(sql_fragment)).count() >= count).then_some(())
        };
        self.record_requests(wait_until(sql_fragment, has_arrived)).await;
    }

    fn lock_state(&self) -> MutexGuard<'_, ProxyState> {
        self.state.lock().unwrap()
    }

    async fn relay_connection(
        self,
        mut client: TcpStream,
        target: String,
        frozen: CancellationToken,
    ) -> std::io::Result<()> {
        let mut server = TcpStream::connect(target).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        if let Some(result) =
            frozen.run_until_cancelled(self.forward_packets(&mut client, &mut server)).await
        {
            return result;
        }
        let mut start = [0; 8];
        if client.read(&mut start).await.is_ok() && start[COMMAND_OFFSET] == COM_QUERY {
            self.lock_state().used_while_frozen += 1;
        }
        std::future::pending().await
    }

    async fn forward_packets(
        &self,
        client: &mut TcpStream,
        server: &mut TcpStream,
    ) -> std::io::Result<()> {
        let mut request_buffer = vec![0; 65536];
        let mut response_buffer = vec![0; 65536];
        let mut is_read_only = false;
        let mut is_committing = false;
        loop {
            tokio::select! {
                read = client.read(&mut request_buffer) => {
                    let request = &mut request_buffer[..read?];
                    if let Some((fragment, replacement)) = &self.lock_state().replacement
                        && let Some(start) = request.windows(fragment.len()).position(|bytes| bytes == fragment.as_bytes())
                    {
                        request[start..start + fragment.len()].copy_from_slice(replacement.as_bytes());
                    }
                    if request.is_empty() {
                        return Ok(());
                    }
                    if request.get(COMMAND_OFFSET) == Some(&COM_QUERY) {
                        let sql = String::from_utf8_lossy(&request[COMMAND_OFFSET + 1..]);
                        if sql.contains("START TRANSACTION") {
                            is_read_only = sql.contains("READ ONLY");
                        }
                        self.lock_state().recorded.iter_mut().for_each(|requests| requests.push(sql.to_string()));
                        if let Some(packet) = self.take_error_packet(&sql) {
                            client.write_all(&packet).await?;
                            continue;
                        }
                    }
                    is_committing = request.ends_with(b"COMMIT") && !is_read_only;
                    server.write_all(request).await?;
                }
                read = server.read(&mut response_buffer) => {
                    let response = &response_buffer[..read?];
                    while self.lock_state().stalled {
                        tokio::time::sleep(Duration::from_millis(20)).await;
                    }
                    let is_commit = is_committing && is_transaction_end(response);
                    if response.is_empty() || (is_commit && !self.should_forward_commit_response().await) {
                        return Ok(());
                    }
                    client.write_all(response).await?;
                }
            }
        }
    }

    async fn should_forward_commit_response(&self) -> bool {
        let (held, released) = oneshot::channel();
        let is_lost = {
            let mut state = self.lock_state();
            let remaining_count = state.commits_before_drop;
            state.commits_before_drop = remaining_count.and_then(|commits| commits.checked_sub(1));
            // Without a receiver, `held` is dropped immediately, which releases the response.
            let held = HeldCommit(held);
            let _ = state.held_commits.as_ref().map(move |sender| sender.send(held));
            remaining_count == Some(0)
        };
        let _ = released.await;
        !is_lost
    }
}

/// Returns whether `response` ends in an OK packet whose status flags show no open transaction and
/// no further result. A commit is batched with other statements, whose results may precede it.
fn is_transaction_end(response: &[u8]) -> bool {
    const IN_TRANSACTION_OR_MORE_RESULTS: u8 = 0b1001;
    matches!(response, [.., 7, 0, 0, _, 0, 0, 0, status, _, _, _] if status & IN_TRANSACTION_OR_MORE_RESULTS == 0)
}
