//! Tells a waiting reader which of its partitions changed, so that it looks at no other.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// One reader. It knows each of its partitions by a number of its own.
#[derive(Default)]
pub(crate) struct Watcher {
    changed: Mutex<Vec<usize>>,
    wakeup: Notify,
}

/// The readers of one partition. Each is told once, and then has to ask again.
#[derive(Default)]
pub(crate) struct Watchers(Mutex<Vec<(Weak<Watcher>, usize)>>);

impl Watcher {
    pub(crate) fn take_changed(&self) -> Vec<usize> {
        std::mem::take(&mut self.changed.lock())
    }

    /// May return when nothing has changed.
    pub(crate) async fn wait(&self) {
        self.wakeup.notified().await;
    }
}

impl Watchers {
    pub(crate) fn add(&self, watcher: &Arc<Watcher>, number: usize) {
        let mut watchers = self.0.lock();
        // Readers that gave up on a quiet partition are swept out before the list may grow.
        if watchers.len() == watchers.capacity() {
            watchers.retain(|(watcher, _)| watcher.strong_count() > 0);
            let live = watchers.len();
            watchers.reserve_exact(live.max(1));
        }
        watchers.push((Arc::downgrade(watcher), number));
    }

    pub(crate) fn wake(&self) {
        let watchers = std::mem::take(&mut *self.0.lock());
        for (watcher, number) in watchers {
            if let Some(watcher) = watcher.upgrade() {
                watcher.changed.lock().push(number);
                watcher.wakeup.notify_one();
            }
        }
    }
}
