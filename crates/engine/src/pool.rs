//! Runs work that may wait for the disk, away from the async threads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;
use tokio::task::JoinError;

use crate::crew::current_turn;

/// A job that takes longer is probably waiting for the disk, and stops counting as running.
const STALLED_AFTER: Duration = Duration::from_millis(10);

/// Keeps the threads few while jobs are quick, yet lets no stalled job hold up the others. The
/// runtime's limit on blocking threads bounds how many may stall at once.
pub struct DiskPool {
    running: Semaphore,
    cores: usize,
    /// Each job holds a clone until it ends, stalled or not.
    jobs: Arc<()>,
    tempo: Mutex<Tempo>,
}

/// Jobs that are each too short for a stall would still hold up the crew if all were slow. So once
/// more than one in four is, all go to the pool for a while.
#[derive(Default)]
struct Tempo {
    slowness: u32,
    avoid_until: Option<Instant>,
}

impl Tempo {
    const SLOW: Duration = Duration::from_millis(1);
    const AVOID_FOR: Duration = Duration::from_millis(100);

    fn is_quick(&mut self) -> bool {
        self.avoid_until.take_if(|until| *until <= Instant::now());
        self.avoid_until.is_none()
    }

    fn note(&mut self, took: Duration) {
        self.slowness =
            if took > Self::SLOW { self.slowness + 3 } else { self.slowness.saturating_sub(1) };
        if self.slowness > 9 {
            (self.slowness, self.avoid_until) = (9, Some(Instant::now() + Self::AVOID_FOR));
        }
    }
}

impl DiskPool {
    pub(crate) fn new(cores: usize) -> Self {
        Self {
            running: Semaphore::new(2 * cores),
            cores,
            jobs: Arc::default(),
            tempo: Mutex::default(),
        }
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

    /// Like [`Self::run`], for a job that is likely to find its pages cached, of a task that has
    /// nothing else to do meanwhile. While the disk is quick the job stays on this thread, which takes
    /// two wake-ups off the request's way.
    pub(crate) async fn run_in_place<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        match current_turn() {
            Some(turn) if !turn.is_beside_a_stall && self.tempo.lock().is_quick() => {
                let began = Instant::now();
                let outcome = job();
                self.tempo.lock().note(began.elapsed());
                outcome
            }
            // The runtime's other tasks move to another thread, which a busy pool might not have.
            None if Arc::strong_count(&self.jobs) <= self.cores
                && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread =>
            {
                let _counted = Arc::clone(&self.jobs);
                tokio::task::block_in_place(job)
            }
            _ => self.run(job).await,
        }
    }

    /// In place if the job's pages were written a moment ago, and else in the pool.
    pub async fn run_near<T: Send + 'static>(
        &self,
        is_recent: bool,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if is_recent { self.run_in_place(job).await } else { self.run(job).await }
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
