//! Retries an operation after a transient error. A commit whose response was lost may have
//! succeeded, so the operation must be idempotent.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::error::DbError;

/// The retry limit that applies regardless of `timeout`. The delays total about 2 s.
const MAX_FAST_RETRIES: u32 = 4;
/// The period in which an outage is retried regardless of `timeout`. Against an unresponsive server
/// each attempt takes a full statement timeout, so after this period only the first failure is
/// retried: it may be due to a stale connection.
const FAST_RETRY_PERIOD: Duration = Duration::from_secs(5);
const MAX_DELAY: Duration = Duration::from_secs(1);

pub struct RetryPolicy {
    failure_count: u32,
    started_at: Instant,
    timeout: Duration,
}

impl RetryPolicy {
    /// Creates a policy for interactive requests, and for operations that the next scan repeats. It
    /// does not retry a lock wait timeout.
    pub fn with_short_timeout() -> Self {
        Self::with_timeout(Duration::ZERO)
    }

    /// Creates a policy that also retries lock wait timeouts and outages until `timeout` has
    /// elapsed.
    pub fn with_timeout(timeout: Duration) -> Self {
        Self { failure_count: 0, started_at: Instant::now(), timeout }
    }

    /// Sleeps for the backoff delay if `error` is retryable, and otherwise returns `error`.
    pub async fn wait_after_error(&mut self, error: anyhow::Error) -> Result<()> {
        let has_retries_left = self.failure_count < MAX_FAST_RETRIES;
        let is_within_timeout = self.started_at.elapsed() < self.timeout;
        let should_retry = match error.downcast_ref::<DbError>() {
            Some(DbError::LockWait(_)) => is_within_timeout,
            Some(cause) if cause.is_outage() => {
                let allows_fast_retry =
                    self.failure_count == 0 || self.started_at.elapsed() < FAST_RETRY_PERIOD;
                (has_retries_left && allows_fast_retry) || is_within_timeout
            }
            Some(cause) => cause.is_transient() && has_retries_left,
            None => false,
        };
        if !should_retry {
            return Err(error);
        }
        tracing::debug!("retrying after error: {error:#}");
        let delay = Duration::from_millis(40 << (2 * self.failure_count.min(3))).min(MAX_DELAY);
        tokio::time::sleep(delay.mul_f64(1.0 + fastrand::f64() / 2.0)).await;
        self.failure_count += 1;
        Ok(())
    }

    /// Runs `operation` until it succeeds or its error is not retryable. Calls `on_retry` with the
    /// error message before each retry.
    pub async fn run<T, F: Future<Output = Result<T>>>(
        mut self,
        on_retry: impl Fn(&str),
        operation: impl Fn() -> F,
    ) -> Result<T> {
        loop {
            match operation().await {
                Ok(value) => return Ok(value),
                Err(error) => {
                    let cause = format!("{error:#}");
                    self.wait_after_error(error).await?;
                    on_retry(&cause);
                }
            }
        }
    }
}

/// Runs `operation` with the [`RetryPolicy::with_short_timeout`] policy.
pub async fn run_with_retries<T, F: Future<Output = Result<T>>>(
    operation: impl Fn() -> F,
) -> Result<T> {
    RetryPolicy::with_short_timeout().run(|_| (), operation).await
}
