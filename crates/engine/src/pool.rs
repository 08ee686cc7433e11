//! Runs work that may wait for the disk, away from the async threads.

use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinError;

/// A job that takes longer is probably waiting for the disk, and stops counting as running.
const STALLED_AFTER: Duration = Duration::from_millis(10);

/// Keeps the threads few while jobs are quick, yet lets no stalled job hold up the others. The
/// runtime's limit on blocking threads bounds how many may stall at once.
pub struct DiskPool {
    running: Semaphore,
}

impl DiskPool {
    pub(crate) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { running: Semaphore::new(2 * cores) }
    }

    /// Once started, the job runs to its end even if the caller stops waiting.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.running.acquire().await;
        let mut job = tokio::task::spawn_blocking(job);
        let quick = tokio::time::timeout(STALLED_AFTER, &mut job).await;
        drop(turn);
        let outcome = match quick {
            Ok(outcome) => outcome,
            Err(_stalled) => job.await,
        };
        match outcome.map_err(JoinError::try_into_panic) {
            Ok(value) => value,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop the caller too.
            Err(Err(_cancelled)) => std::future::pending().await,
        }
    }

    /// Applies `job` to each item that is not already an error, in order and on one thread.
    pub(crate) async fn each<A, T, E>(
        &self,
        items: Vec<Result<A, E>>,
        mut job: impl FnMut(A) -> Result<T, E> + Send + 'static,
    ) -> Vec<Result<T, E>>
    where
        A: Send + 'static,
        T: Send + 'static,
        E: Send + 'static,
    {
        self.run(move || items.into_iter().map(|item| item.and_then(&mut job)).collect()).await
    }
}
