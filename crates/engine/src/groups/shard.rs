//! One partition of `__consumer_offsets` and its state machine.
//!
//! Requests step the machine under a lock that is never held across the disk, so heartbeats go on
//! while a sync stalls. A driver task writes whatever they have queued in one append, and ticks. It
//! exists only while there is something to write or to wait for.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use klamm_coordinator::{Coordinator, GroupError, Now, Record, Reply, Step, Ticket};
use klamm_metadata::Image;
use klamm_protocol::{PartitionId, TopicId};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use crate::{Engine, now_ms};

/// A log that could not be read or written is left alone for this long.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Requests are turned away while this many records wait for a stalled disk.
const MAX_UNWRITTEN: usize = 500_000;

pub(super) struct Shard {
    id: PartitionId,
    /// Held while loading. It has the time of the last failure.
    loading: tokio::sync::Mutex<Option<Instant>>,
    loaded: Mutex<Option<Loaded>>,
    /// Tells the driver that there is something to write, or an earlier deadline.
    wakeup: Notify,
}

/// Dropping it fails every request that waits on it.
struct Loaded {
    coordinator: Coordinator,
    /// The newest deletion of a topic that the coordinator knows of.
    last_deletion: Option<TopicId>,
    unwritten: Vec<Record>,
    /// Count the records since loading.
    queued: u64,
    committed: watch::Sender<u64>,
    waiting: HashMap<Ticket, oneshot::Sender<Held<Reply>>>,
    tickets: u64,
    driver: Driver,
    share: MemoryShare,
}

#[derive(Clone, Copy)]
enum Driver {
    Absent,
    Busy,
    AsleepUntil(Instant),
}

enum Job {
    Write { records: Vec<Record>, queued: u64 },
    SleepUntil(Instant),
}

/// One shard's part of the memory that all hold.
struct MemoryShare {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl MemoryShare {
    fn resize(&mut self, bytes: usize) {
        // Atomic addition wraps, so this shrinks the total too.
        self.total.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// An answer that rests on records which may not be committed yet.
pub(super) struct Held<T> {
    answer: T,
    queued: u64,
    committed: watch::Receiver<u64>,
}

impl<T> Held<T> {
    pub(super) async fn committed(mut self) -> Result<T, GroupError> {
        let queued = self.queued;
        let is_committed = self.committed.wait_for(|committed| *committed >= queued).await.is_ok();
        if is_committed { Ok(self.answer) } else { Err(GroupError::Unavailable) }
    }

    /// For an answer that promises nothing about the log.
    pub(super) fn at_once(self) -> T {
        self.answer
    }
}

impl<T> Held<Option<T>> {
    pub(super) fn transpose(self) -> Option<Held<T>> {
        let Self { answer, queued, committed } = self;
        Some(Held { answer: answer?, queued, committed })
    }
}

/// What a request has to work with.
pub(super) struct Turn<'a> {
    pub(super) coordinator: &'a mut Coordinator,
    pub(super) step: &'a mut Step,
    /// The coordinator has seen every deletion in this image.
    pub(super) image: &'a Image,
    pub(super) is_backed_up: bool,
    waiting: &'a mut HashMap<Ticket, oneshot::Sender<Held<Reply>>>,
    tickets: &'a mut u64,
}

impl Turn<'_> {
    /// A ticket, and where its reply will arrive.
    pub(super) fn ticket(&mut self) -> (Ticket, oneshot::Receiver<Held<Reply>>) {
        let (sender, receiver) = oneshot::channel();
        *self.tickets += 1;
        self.waiting.insert(Ticket(*self.tickets), sender);
        (Ticket(*self.tickets), receiver)
    }
}

fn new_step(engine: &Engine) -> Step {
    let has_room =
        engine.groups.memory_bytes.load(Relaxed) < engine.settings.groups.max_memory_bytes;
    Step::new(Now { instant: Instant::now(), unix_ms: now_ms() }, has_room)
}

impl Loaded {
    fn step<T>(&mut self, engine: &Engine, work: impl FnOnce(Turn) -> T) -> Held<T> {
        let (image, mut step) = (engine.image(), new_step(engine));
        if self.last_deletion != image.last_deletion() {
            self.last_deletion = image.last_deletion();
            self.coordinator.forget_deleted_topics(&mut step, |id| image.topic_by_id(id).is_some());
        }
        let answer = work(Turn {
            coordinator: &mut self.coordinator,
            step: &mut step,
            image: &image,
            is_backed_up: self.unwritten.len() >= MAX_UNWRITTEN,
            waiting: &mut self.waiting,
            tickets: &mut self.tickets,
        });
        self.absorb(step);
        self.hold(answer)
    }

    fn absorb(&mut self, step: Step) {
        self.queued += step.records.len() as u64;
        self.unwritten.extend(step.records);
        for (ticket, reply) in step.replies {
            if let Some(sender) = self.waiting.remove(&ticket) {
                // The client may have gone.
                let _ = sender.send(self.hold(reply));
            }
        }
        self.share.resize(self.coordinator.size_bytes());
    }

    fn hold<T>(&self, answer: T) -> Held<T> {
        Held { answer, queued: self.queued, committed: self.committed.subscribe() }
    }

    /// With no job, the driver must end.
    fn next_job(&mut self, engine: &Engine) -> Option<Job> {
        self.step(engine, |turn| turn.coordinator.tick(turn.step));
        if !self.unwritten.is_empty() {
            self.driver = Driver::Busy;
            return Some(Job::Write {
                records: std::mem::take(&mut self.unwritten),
                queued: self.queued,
            });
        }
        let deadline = self.coordinator.next_deadline();
        self.driver = deadline.map_or(Driver::Absent, Driver::AsleepUntil);
        deadline.map(Job::SleepUntil)
    }
}

impl Shard {
    pub(super) fn new(id: PartitionId) -> Self {
        Self { id, loading: Default::default(), loaded: Mutex::new(None), wakeup: Notify::new() }
    }

    /// Reads the log, unless that has been done.
    pub(super) async fn load(self: &Arc<Self>, engine: &Arc<Engine>) -> Result<(), GroupError> {
        if self.loaded.lock().is_some() {
            return Ok(());
        }
        let mut failed_at = self.loading.lock().await;
        if self.loaded.lock().is_some() {
            return Ok(());
        }
        if failed_at.is_some_and(|time| time.elapsed() < RETRY_AFTER) {
            return Err(GroupError::Unavailable);
        }
        let loader = engine.read_groups(self.id).await.map_err(|error| {
            tracing::error!(partition = %self.id, "cannot load consumer groups: {error}");
            *failed_at = Some(Instant::now());
            GroupError::Unavailable
        })?;
        let mut step = new_step(engine);
        let mut loaded = Loaded {
            coordinator: loader.finish(&mut step, engine.settings.groups),
            // So the first step looks for the offsets of deleted topics, if there are any.
            last_deletion: None,
            unwritten: Vec::new(),
            queued: 0,
            committed: watch::Sender::new(0),
            waiting: HashMap::new(),
            tickets: 0,
            driver: Driver::Absent,
            share: MemoryShare { total: Arc::clone(&engine.groups.memory_bytes), bytes: 0 },
        };
        loaded.absorb(step);
        *self.loaded.lock() = Some(loaded);
        self.step(engine, |_| ()).map(drop)
    }

    pub(super) fn unload(&self) {
        *self.loaded.lock() = None;
    }

    /// Once this returns, the step's records are written whether or not the caller waits for them.
    pub(super) fn step<T>(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        work: impl FnOnce(Turn) -> T,
    ) -> Result<Held<T>, GroupError> {
        let mut guard = self.loaded.lock();
        let loaded = guard.as_mut().ok_or(GroupError::Unavailable)?;
        let held = loaded.step(engine, work);
        let (must_write, deadline) =
            (!loaded.unwritten.is_empty(), loaded.coordinator.next_deadline());
        match loaded.driver {
            Driver::Absent if must_write || deadline.is_some() => {
                engine.groups.spawn(Arc::clone(self).drive(Arc::clone(engine)));
                loaded.driver = Driver::Busy;
            }
            Driver::AsleepUntil(alarm) if must_write || deadline.is_none_or(|due| due < alarm) => {
                self.wakeup.notify_one();
                loaded.driver = Driver::Busy;
            }
            Driver::Absent | Driver::Busy | Driver::AsleepUntil(_) => {}
        }
        Ok(held)
    }

    async fn drive(self: Arc<Self>, engine: Arc<Engine>) {
        let next_job = || self.loaded.lock().as_mut()?.next_job(&engine);
        while let Some(job) = next_job() {
            match job {
                Job::SleepUntil(deadline) => {
                    let _ = tokio::time::timeout_at(deadline.into(), self.wakeup.notified()).await;
                }
                Job::Write { records, queued } => {
                    if let Err(error) = engine.write_groups(self.id, records).await {
                        tracing::error!(partition = %self.id, "cannot write consumer groups: {error}");
                        // Memory is now ahead of the log, which alone is the truth.
                        *self.loading.lock().await = Some(Instant::now());
                        return self.unload();
                    }
                    if let Some(loaded) = &*self.loaded.lock() {
                        loaded.committed.send_replace(queued);
                    }
                }
            }
        }
    }
}
