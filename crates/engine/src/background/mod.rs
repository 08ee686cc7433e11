//! The work that nobody asks for: rounds, checkpoints, retention, compaction, and following the
//! metadata. Each kind has its own thread, so that a long one delays no other.

mod upkeep;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use klamm_metadata::Image;
use klamm_protocol::TopicId;
use parking_lot::Mutex;
use tokio::sync::watch;

use self::upkeep::{Kind, Upkeep};
use crate::{Engine, now_ms};

/// With less traffic than calls for one sooner, checkpoints are this far apart.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);
/// The wait after a failed checkpoint, and while a reply keeps a deleted file alive.
const CHECKPOINT_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Background {
    pub(crate) upkeep: Upkeep,
    threads: Mutex<Vec<JoinHandle<()>>>,
    follower: Mutex<Option<tokio::task::JoinHandle<()>>>,
}

impl Engine {
    /// False once background work has died, after which the node should be restarted.
    pub fn is_healthy(&self) -> bool {
        let Background { threads, follower, .. } = &self.background;
        !threads.lock().iter().any(JoinHandle::is_finished)
            && follower.lock().as_ref().is_some_and(|task| !task.is_finished())
    }

    /// Whether producers are being refused for lack of space. This may wait for the disk.
    pub fn is_disk_full(&self) -> bool {
        self.store.is_disk_full(now_ms())
    }

    pub(crate) fn start_background(self: &Arc<Self>) -> io::Result<()> {
        let mut images = self.quorum.watch();
        let image = Arc::clone(&images.borrow_and_update());
        for topic in self.store.topics() {
            if image.topic_by_id(topic).is_none() {
                tracing::warn!(%topic, "keeping the logs of a topic that the metadata does not know");
            }
        }
        let follower = tokio::spawn(Arc::clone(self).follow(images, image));
        *self.background.follower.lock() = Some(follower);
        self.background.upkeep.review(self.store.topics());

        let jobs: [(_, fn(&Self)); _] = [
            ("rounds", Self::run_rounds),
            ("checkpoints", Self::run_checkpoints),
            ("retention", |engine| engine.run_upkeep(Kind::Retention)),
            ("compaction", |engine| engine.run_upkeep(Kind::Compaction)),
        ];
        for (name, job) in jobs {
            let engine = Arc::clone(self);
            let thread = thread::Builder::new().name(name.into()).spawn(move || job(&engine))?;
            self.background.threads.lock().push(thread);
        }
        Ok(())
    }

    pub(crate) async fn stop_background(&self) {
        let follower = self.background.follower.lock().take();
        if let Some(task) = follower {
            task.abort();
            let _ = task.await;
        }
        self.store.stop();
        self.background.upkeep.stop();
        let threads = std::mem::take(&mut *self.background.threads.lock());
        // A thread that panicked has already said so.
        self.pool.run(|| threads.into_iter().for_each(|thread| drop(thread.join()))).await;
    }

    fn run_rounds(&self) {
        let seconds =
            self.timer("klamm_sync_duration_seconds", "Time to make all waiting appends durable.");
        while self.store.wait_for_round() {
            let began = Instant::now();
            self.store
                .run_round(|id| self.topics.replica(id).iter().for_each(|replica| replica.wake()));
            seconds.record(began.elapsed());
        }
    }

    fn run_checkpoints(&self) {
        let seconds = self.timer(
            "klamm_checkpoint_duration_seconds",
            "Time to sync and record the logs that changed.",
        );
        let mut tidied = Instant::now();
        let pause =
            || if self.store.has_garbage() { CHECKPOINT_RETRY } else { CHECKPOINT_INTERVAL };
        while self.store.wait_for_checkpoint(pause()) {
            let began = Instant::now();
            if let Err(error) = self.store.checkpoint(now_ms()) {
                tracing::error!("a checkpoint failed, and will be tried again: {error}");
                thread::sleep(CHECKPOINT_RETRY);
            }
            seconds.record(began.elapsed());
            if tidied.elapsed() >= CHECKPOINT_INTERVAL {
                tidied = Instant::now();
                self.store.close_idle_files();
                self.sessions.drop_idle();
            }
        }
    }

    fn timer(&self, name: &'static str, help: &'static str) -> metrics::Histogram {
        metrics::with_local_recorder(&*self.meters, || {
            metrics::describe_histogram!(name, help);
            metrics::histogram!(name)
        })
    }

    async fn follow(
        self: Arc<Self>,
        mut images: watch::Receiver<Arc<Image>>,
        mut last: Arc<Image>,
    ) {
        while images.changed().await.is_ok() {
            let image = Arc::clone(&images.borrow_and_update());
            let mut deleted = Vec::new();
            for change in image.topics_changed_since(&last) {
                match change {
                    (Some(topic), None) => deleted.push(topic.id),
                    (Some(_), Some(topic)) => self.background.upkeep.review([topic.id]),
                    (None, _) => {}
                }
            }
            // A topic may have been made, written and deleted between two of the images seen here.
            if image.version() > last.version() + 1 {
                deleted.extend(self.store.topics().into_iter().filter(|&id| image.was_deleted(id)));
            }
            if !Arc::ptr_eq(image.broker_overrides(), last.broker_overrides()) {
                self.store.set_producer_expiry(self.live_settings().producer_id_expiration_ms);
                self.background.upkeep.review(self.store.topics());
                self.background.upkeep.reconsider_pauses();
            }
            if !deleted.is_empty() {
                self.review_groups();
                let engine = Arc::clone(&self);
                self.pool
                    .run(move || deleted.into_iter().for_each(|id| engine.drop_topic(id)))
                    .await;
            }
            last = image;
        }
    }

    fn drop_topic(&self, id: TopicId) {
        self.store.delete_topic(id, now_ms());
        self.topics.remove(id).iter().for_each(|replica| replica.wake());
    }
}
