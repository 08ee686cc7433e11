//! The work that nobody asks for. Rounds, checkpoints, retention and compaction each have a thread,
//! so that a long one delays no other. The rest are tasks.

mod deadlines;
mod trimming;
mod upkeep;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) use self::trimming::Trimmed;
use self::upkeep::{Kind, Upkeep};
use crate::cluster::{Pending, Roles};
use crate::{Engine, now_ms};

/// With less traffic than calls for one sooner, checkpoints are this far apart.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);
/// The wait after a failed checkpoint, and while a reply keeps a deleted file alive.
const CHECKPOINT_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Background {
    pub(crate) upkeep: Upkeep,
    to_trim: Pending,
    threads: Mutex<Vec<JoinHandle<()>>>,
    tasks: Mutex<Vec<tokio::task::JoinHandle<()>>>,
}

impl Engine {
    /// False once background work has died, after which the node should be restarted.
    pub fn is_healthy(&self) -> bool {
        let Background { threads, tasks, .. } = &self.background;
        !threads.lock().iter().any(JoinHandle::is_finished)
            && !tasks.lock().iter().any(tokio::task::JoinHandle::is_finished)
            && (self.quorum.is_running() || self.quorum.is_in_touch())
    }

    /// Whether producers are being refused for lack of space. This may wait for the disk.
    pub fn is_disk_full(&self) -> bool {
        self.store.is_disk_full(now_ms())
    }

    pub(crate) async fn start_background(self: &Arc<Self>) -> io::Result<()> {
        let image = self.image();
        for topic in self.store.topics() {
            if image.topic_by_id(topic).is_none() {
                tracing::warn!(%topic, "keeping the logs of a topic that the metadata does not know");
            }
        }
        let roles = Roles::take(Arc::clone(self)).await;
        let mut tasks = vec![tokio::spawn(roles.follow())];
        if self.settings.is_broker {
            tasks.push(tokio::spawn(Arc::clone(self).keep_registered()));
            tasks.push(tokio::spawn(Arc::clone(self).review_followers()));
            tasks.push(tokio::spawn(Arc::clone(self).send_proposals()));
            tasks.push(tokio::spawn(Arc::clone(self).keep_trimming()));
            tasks.push(tokio::spawn(self.start_disk_quotas().await));
            tasks.push(tokio::spawn(Arc::clone(self).run_links()));
        }
        *self.background.tasks.lock() = tasks;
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
        let tasks = std::mem::take(&mut *self.background.tasks.lock());
        for task in tasks {
            task.abort();
            let _ = task.await;
        }
        self.store.stop();
        self.background.upkeep.stop();
        let threads = std::mem::take(&mut *self.background.threads.lock());
        // A thread that panicked has already said so.
        self.pool.run(|| threads.into_iter().for_each(|thread| drop(thread.join()))).await;
        self.pool.drained().await;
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
}
