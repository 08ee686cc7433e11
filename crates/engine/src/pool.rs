//! Runs work that may wait for the disk, away from the async threads.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;
use tokio::task::JoinError;

/// A job that takes longer is probably waiting for the disk, and stops counting as running.
const STALLED_AFTER: Duration = Duration::from_millis(10);

/// Keeps the threads few while jobs are quick, yet lets no stalled job hold up the others. The
/// runtime's limit on blocking threads bounds how many may stall at once.
pub struct DiskPool {
    running: Semaphore,
    cores: usize,
    /// Each job holds a clone until it ends, stalled or not.
    jobs: Arc<()>,
}

impl DiskPool {
    pub(crate) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { running: Semaphore::new(2 * cores), cores, jobs: Arc::default() }
    }

    /// Once started, the job runs to its end even if the caller stops waiting.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.running.acquire().await;
        let counted = Arc::clone(&self.jobs);
        let mut job = tokio::task::spawn_blocking(move || (job(), counted).0);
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

    /// Like [`Self::run`], for a task that has nothing else to do meanwhile. While the pool is
    /// quiet the job stays on this thread and the runtime's other tasks move, which takes two
    /// wake-ups off the request's way. A busy pool might have no thread for them to move to.
    pub async fn run_in_place<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let is_quiet = Arc::strong_count(&self.jobs) <= self.cores;
        if !is_quiet || Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
            return self.run(job).await;
        }
        let _counted = Arc::clone(&self.jobs);
        tokio::task::block_in_place(job)
    }

    /// Waits for the jobs whose callers have gone.
    pub(crate) async fn drained(&self) {
        while Arc::strong_count(&self.jobs) > 1 {
            tokio::time::sleep(Duration::from_millis(1)).await;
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
