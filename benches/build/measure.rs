//! Measurement of elapsed time and peak memory.

use std::time::{Duration, Instant};

use tokio::process::Command;

use crate::support::ChildProcess;

pub struct Measurement {
    pub seconds: f64,
    pub megabytes: u64,
}

/// Runs `command` to completion and measures the process, including its start-up.
pub async fn measure_process(command: &mut Command) -> Measurement {
    let started = Instant::now();
    let mut megabytes = 0;
    let mut process = ChildProcess::spawn_without_output(command);
    loop {
        megabytes = process.read_peak_megabytes().unwrap_or(megabytes);
        if let Ok(status) = tokio::time::timeout(Duration::from_millis(50), process.0.wait()).await
        {
            assert!(status.unwrap().success(), "{command:?}");
            return Measurement { seconds: started.elapsed().as_secs_f64(), megabytes };
        }
    }
}

pub async fn measure_seconds<T>(work: impl Future<Output = T>) -> f64 {
    let started = Instant::now();
    work.await;
    started.elapsed().as_secs_f64()
}

pub fn compute_median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
