//! Keeps the traffic of followers that catch up to a rate (KIP-73).

use std::time::{Duration, Instant};

/// What has not been used of the rate can be made up for only this long.
const CREDIT: Duration = Duration::from_secs(1);
/// No rate is too low for a change of the rate to be noticed.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// A batch goes whole or not at all, so the balance may fall below zero.
#[derive(Debug, Default)]
pub struct Throttle {
    balance_bytes: f64,
    updated: Option<Instant>,
}

impl Throttle {
    /// The bytes that may go now, or else how long to wait.
    pub fn allowance(&mut self, bytes_per_second: u64, now: Instant) -> Result<usize, Duration> {
        let rate = bytes_per_second as f64;
        let elapsed = self.updated.replace(now).map_or(CREDIT, |then| now - then);
        self.balance_bytes =
            (self.balance_bytes + rate * elapsed.as_secs_f64()).min(rate * CREDIT.as_secs_f64());
        if self.balance_bytes > 0.0 {
            return Ok(self.balance_bytes.ceil() as usize);
        }
        Err(Duration::from_secs_f64((-self.balance_bytes / rate).min(LONGEST_WAIT.as_secs_f64())))
    }

    pub fn spend(&mut self, bytes: usize) {
        self.balance_bytes -= bytes as f64;
    }

    pub fn refund(&mut self, bytes: usize) {
        self.balance_bytes += bytes as f64;
    }
}
