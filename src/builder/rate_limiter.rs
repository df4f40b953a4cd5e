//! Keeps all the builds of a process under one rate of rows.

use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// A batch is at most this share of a second's rows. Batches take their turns in order of arrival,
/// so a small session waits only for the few that each other build has in line.
const BATCHES_PER_SECOND: usize = 4;

#[derive(Debug, Default)]
pub struct RateLimiter {
    rows_per_second: Option<NonZeroU32>,
    /// When the rows that have been let through so far are paid for.
    booked_until: Mutex<Option<Instant>>,
}

impl RateLimiter {
    pub fn new(rows_per_second: Option<NonZeroU32>) -> Self {
        Self { rows_per_second, ..Self::default() }
    }

    pub fn rows_per_second(&self) -> Option<NonZeroU32> {
        self.rows_per_second
    }

    pub fn get_max_batch_size(&self) -> usize {
        self.rows_per_second
            .map_or(usize::MAX, |rate| (rate.get() as usize).div_ceil(BATCHES_PER_SECOND))
    }

    /// Waits until `rows` more may be written. The caller must hold no transaction meanwhile.
    pub async fn acquire_rows(&self, rows: usize) {
        let Some(rate) = self.rows_per_second else { return };
        let until = {
            let mut booked = self.booked_until.lock().unwrap_or_else(PoisonError::into_inner);
            let start = booked.map_or(Instant::now(), |booked| booked.max(Instant::now()));
            *booked.insert(start + Duration::from_secs(rows as u64) / rate.get())
        };
        sleep_until(until).await;
    }
}
