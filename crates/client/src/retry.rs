use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::ClientError;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Paces the retries of one operation, and ends them a set time after its first failure.
#[derive(Clone, Debug)]
pub struct Backoff {
    timeout: Duration,
    first_failure: Option<Instant>,
    pause: Duration,
}

impl Backoff {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, first_failure: None, pause: FIRST_PAUSE }
    }

    /// Waits until the next attempt is due, or gives the error back if there is to be none.
    pub async fn after(&mut self, error: ClientError) -> Result<(), ClientError> {
        let failing_for = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if !error.is_retriable() || failing_for >= self.timeout {
            return Err(error);
        }
        sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(())
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.timeout);
    }
}
