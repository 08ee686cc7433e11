//! What is read from a file or a URL, and read again once it is old and somebody needs it. It has
//! no task or timer, and a failure keeps what there was.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::SetupError;

const RETRY: Duration = Duration::from_secs(10);

/// Gets what there is, and returns `None` if that is still right. It may block.
type Load<T> = dyn Fn(&T) -> Result<Option<T>, SetupError> + Send + Sync;

pub(crate) struct Reloading<T> {
    current: Arc<Mutex<Arc<T>>>,
    attempt: Arc<tokio::sync::Mutex<Attempt>>,
    load: Arc<Load<T>>,
}

struct Attempt {
    time: Instant,
    failure: Option<SetupError>,
}

impl<T: Send + Sync + 'static> Reloading<T> {
    pub(crate) fn new(
        first: T,
        load: impl Fn(&T) -> Result<Option<T>, SetupError> + Send + Sync + 'static,
    ) -> Self {
        let attempt = Arc::new(Attempt { time: Instant::now(), failure: None }.into());
        Self { current: Arc::new(Arc::new(first).into()), attempt, load: Arc::new(load) }
    }

    /// Only the caller that finds it old waits. The others meanwhile get what there is.
    pub(crate) async fn get(&self, max_age: Duration) -> Arc<T> {
        if let Ok(attempt) = Arc::clone(&self.attempt).try_lock_owned() {
            self.reload(attempt, max_age).await;
        }
        Arc::clone(&self.current.lock())
    }

    /// Also waits for a reading that is under way.
    pub(crate) async fn newest(&self, max_age: Duration) -> Arc<T> {
        self.reload(Arc::clone(&self.attempt).lock_owned().await, max_age).await;
        Arc::clone(&self.current.lock())
    }

    async fn reload(&self, mut attempt: tokio::sync::OwnedMutexGuard<Attempt>, max_age: Duration) {
        let max_age = if attempt.failure.is_some() { max_age.min(RETRY) } else { max_age };
        if attempt.time.elapsed() < max_age {
            return;
        }
        let (current, load) = (Arc::clone(&self.current), Arc::clone(&self.load));
        let reload = move || {
            let old = Arc::clone(&current.lock());
            let loaded = load(&old).map(|new| new.map(|new| *current.lock() = Arc::new(new)));
            let failure = loaded.err();
            if let Some(new) = failure.as_ref().filter(|_| failure != attempt.failure) {
                tracing::warn!("{new}; what was read before stays in use");
            }
            *attempt = Attempt { time: Instant::now(), failure };
        };
        let _ = tokio::task::spawn_blocking(reload).await;
    }
}
