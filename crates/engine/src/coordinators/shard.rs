//! One partition of an internal topic, and its state machine, for as long as one leader epoch lasts.
//!
//! Requests step the machine under a lock that is never held across the disk, so heartbeats go on
//! while a sync stalls. A driver task writes whatever they have queued in one append, and ticks. It
//! exists only while there is something to write or to wait for.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};

use klamm_coordinator::{Now, Reply, Step, Ticket};
use klamm_metadata::{Image, Namespace};
use klamm_protocol::{LeaderEpoch, PartitionId};
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, oneshot, watch};

use super::{Absent, LoadError, Machine};
use crate::memory_share::MemoryShare;
use crate::{Engine, now_ms};

/// A log that could not be read or written is left alone for this long.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(8);
/// Requests are turned away while this many records wait for a stalled disk.
const MAX_UNWRITTEN: u64 = 500_000;
/// A shard with less than this part of the memory limit may draw on the reserve, so that one
/// namespace cannot shut the others out.
const SMALL_SHARE: usize = 128;

pub(crate) struct Shard<M: Machine> {
    pub(crate) namespace: Namespace,
    pub(crate) id: PartitionId,
    pub(crate) epoch: LeaderEpoch,
    is_retired: AtomicBool,
    /// Set while a task tries to load it.
    is_wanted: AtomicBool,
    /// Held while loading. It has the time of the last failure.
    loading: tokio::sync::Mutex<Option<Instant>>,
    loaded: Mutex<Option<Loaded<M>>>,
    /// Tells the driver that there is something to write, or an earlier deadline.
    wakeup: Notify,
    /// Held by each task that follows up on a record, and so must not outlast its machine.
    follow_ups: Arc<RwLock<()>>,
    /// Told when one of those ends.
    pub(crate) followed_up: Arc<Notify>,
}

/// Dropping it fails every request that waits on it.
struct Loaded<M: Machine> {
    machine: M,
    /// The records of each step.
    unwritten: Vec<Vec<M::Record>>,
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

enum Job<R> {
    Write { steps: Vec<Vec<R>>, queued: u64 },
    SleepUntil(Instant),
}

/// An answer that rests on records which may not be committed yet.
pub(crate) struct Held<T> {
    answer: T,
    queued: u64,
    committed: watch::Receiver<u64>,
}

impl<T> Held<T> {
    pub(crate) async fn committed(mut self) -> Result<T, Absent> {
        let queued = self.queued;
        let is_committed = self.committed.wait_for(|committed| *committed >= queued).await.is_ok();
        if is_committed { Ok(self.answer) } else { Err(Absent::Unavailable) }
    }

    /// For an answer that promises nothing about the log.
    pub(crate) fn at_once(self) -> T {
        self.answer
    }

    pub(crate) fn peek(&self) -> &T {
        &self.answer
    }
}

/// What a request has to work with.
pub(crate) struct Turn<'a, M: Machine> {
    pub(crate) machine: &'a mut M,
    pub(crate) step: &'a mut Step<M::Record>,
    /// The machine has observed it.
    pub(crate) image: &'a Image,
    is_backed_up: bool,
    waiting: &'a mut HashMap<Ticket, oneshot::Sender<Held<Reply>>>,
    tickets: &'a mut u64,
}

impl<M: Machine> Turn<'_, M> {
    /// A ticket, and where its reply will arrive.
    pub(crate) fn ticket(&mut self) -> (Ticket, oneshot::Receiver<Held<Reply>>) {
        let (sender, receiver) = oneshot::channel();
        *self.tickets += 1;
        self.waiting.insert(Ticket(*self.tickets), sender);
        (Ticket(*self.tickets), receiver)
    }
}

fn new_step<M: Machine>(engine: &Engine, own_bytes: usize) -> Step<M::Record> {
    let (held, (_, limit)) =
        (M::shards(engine).memory_bytes.load(Relaxed), M::settings(&engine.settings));
    let now = Now { instant: Instant::now(), unix_ms: now_ms() };
    let has_reserve = held / 2 < limit;
    let has_room = held < limit || has_reserve && own_bytes < limit / SMALL_SHARE;
    Step { has_reserve, ..Step::new(now, has_room) }
}

impl<M: Machine> Loaded<M> {
    fn step<T>(&mut self, engine: &Engine, work: impl FnOnce(Turn<M>) -> T) -> Held<T> {
        let (image, mut step) = (engine.image(), new_step::<M>(engine, self.share.bytes()));
        self.machine.observe(&mut step, &image);
        let answer = work(Turn {
            machine: &mut self.machine,
            step: &mut step,
            image: &image,
            is_backed_up: self.queued - *self.committed.borrow() >= MAX_UNWRITTEN,
            waiting: &mut self.waiting,
            tickets: &mut self.tickets,
        });
        self.absorb(step);
        self.hold(answer)
    }

    fn absorb(&mut self, step: Step<M::Record>) {
        self.queued += step.records.len() as u64;
        self.unwritten.extend(Some(step.records).filter(|records| !records.is_empty()));
        for (ticket, reply) in step.replies {
            if let Some(sender) = self.waiting.remove(&ticket) {
                // The client may have gone.
                let _ = sender.send(self.hold(reply));
            }
        }
        self.share.resize(self.machine.size_bytes());
    }

    fn hold<T>(&self, answer: T) -> Held<T> {
        Held { answer, queued: self.queued, committed: self.committed.subscribe() }
    }

    /// With no job, the driver must end.
    fn next_job(&mut self, engine: &Engine) -> Option<Job<M::Record>> {
        self.step(engine, |turn| turn.machine.tick(turn.step, turn.image));
        if !self.unwritten.is_empty() {
            self.driver = Driver::Busy;
            return Some(Job::Write {
                steps: std::mem::take(&mut self.unwritten),
                queued: self.queued,
            });
        }
        let deadline = self.machine.next_deadline();
        self.driver = deadline.map_or(Driver::Absent, Driver::AsleepUntil);
        deadline.map(Job::SleepUntil)
    }
}

impl<M: Machine> Shard<M> {
    pub(super) fn new(namespace: Namespace, id: PartitionId, epoch: LeaderEpoch) -> Self {
        let (is_retired, is_wanted, loading, loaded, wakeup, follow_ups, followed_up) =
            Default::default();
        Self {
            namespace,
            id,
            epoch,
            is_retired,
            is_wanted,
            loading,
            loaded,
            wakeup,
            follow_ups,
            followed_up,
        }
    }

    /// Unloads it for good.
    pub(super) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
        self.unload();
        self.wakeup.notify_one();
        self.followed_up.notify_waiters();
    }

    fn absence(&self) -> Absent {
        if self.is_retired.load(Relaxed) { Absent::Elsewhere } else { Absent::Unavailable }
    }

    /// Trouble with the cluster passes, and has its own lines in the log.
    fn complain(&self, action: &str, error: &LoadError) {
        if !error.is_passing() {
            tracing::error!(partition = %self.id, "cannot {action} {}: {error}", M::TOPIC);
        }
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.loaded.lock().is_some()
    }

    /// Loads it in the background, however many tries that takes.
    pub(crate) fn keep_loading(self: &Arc<Self>, engine: &Arc<Engine>) {
        if self.is_loaded() || self.is_retired.load(Relaxed) || self.is_wanted.swap(true, SeqCst) {
            return;
        }
        let (shard, own) = (Arc::clone(self), Arc::clone(engine));
        M::shards(engine).spawn(async move {
            let mut pause = RETRY_AFTER;
            while !shard.is_retired.load(Relaxed) && shard.load(&own).await.is_err() {
                tokio::time::sleep(pause).await;
                pause = SLOWEST_RETRY.min(2 * pause);
            }
            shard.is_wanted.store(false, SeqCst);
            // It may have been unloaded again while it still counted as wanted.
            shard.keep_loading(&own);
        });
    }

    /// Runs a task that a committed record calls for. It must end soon after an unloading.
    pub(crate) fn follow_up(
        &self,
        engine: &Engine,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        // A request may begin to load a shard as it is retired.
        let Ok(running) = Arc::clone(&self.follow_ups).try_read_owned() else { return };
        let followed_up = Arc::clone(&self.followed_up);
        M::shards(engine).spawn(async move {
            task.await;
            drop(running);
            followed_up.notify_waiters();
        });
    }

    /// Reads the log, unless that has been done.
    pub(crate) async fn load(self: &Arc<Self>, engine: &Arc<Engine>) -> Result<(), Absent> {
        if self.is_loaded() {
            return Ok(());
        }
        let mut failed_at = self.loading.lock().await;
        if self.is_loaded() {
            return Ok(());
        }
        if failed_at.is_some_and(|time| time.elapsed() < RETRY_AFTER) {
            return Err(Absent::Unavailable);
        }
        drop(self.follow_ups.write().await);
        let loader = engine.read_log(self).await.map_err(|error| {
            self.complain("load", &error);
            *failed_at = (!error.is_passing()).then(Instant::now);
            self.absence()
        })?;
        let mut step = new_step::<M>(engine, 0);
        let mut loaded = Loaded {
            machine: M::finish(loader, &mut step, engine, &self.namespace),
            unwritten: Vec::new(),
            queued: 0,
            committed: watch::Sender::new(0),
            waiting: HashMap::new(),
            tickets: 0,
            driver: Driver::Absent,
            share: MemoryShare::of(&M::shards(engine).memory_bytes),
        };
        loaded.absorb(step);
        let mut place = self.loaded.lock();
        *place = Some(loaded).filter(|_| !self.is_retired.load(Relaxed));
        drop(place);
        self.step(engine, |_| ()).map(drop)
    }

    pub(crate) fn unload(&self) {
        *self.loaded.lock() = None;
    }

    /// Like [`Self::step`], for work that a client can ask for again.
    pub(crate) fn step_unless_backed_up<T>(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        work: impl FnOnce(Turn<M>) -> T,
    ) -> Result<Held<T>, Absent> {
        let Held { answer, queued, committed } =
            self.step(engine, |turn| (!turn.is_backed_up).then(|| work(turn)))?;
        Ok(Held { answer: answer.ok_or(Absent::Unavailable)?, queued, committed })
    }

    /// Once this returns, the step's records are written whether or not the caller waits for them.
    pub(crate) fn step<T>(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        work: impl FnOnce(Turn<M>) -> T,
    ) -> Result<Held<T>, Absent> {
        let mut guard = self.loaded.lock();
        let loaded = guard.as_mut().ok_or_else(|| self.absence())?;
        let held = loaded.step(engine, work);
        let (must_write, deadline) = (!loaded.unwritten.is_empty(), loaded.machine.next_deadline());
        match loaded.driver {
            Driver::Absent if must_write || deadline.is_some() => {
                M::shards(engine).spawn(Arc::clone(self).drive(Arc::clone(engine)));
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
                Job::Write { steps, queued } => {
                    if let Err(error) = engine.write_log(&self, &steps).await {
                        let error = LoadError::from(error);
                        self.complain("write", &error);
                        // Memory is now ahead of the log, which alone is the truth.
                        *self.loading.lock().await = Some(Instant::now());
                        self.unload();
                        if M::STAYS_LOADED {
                            self.keep_loading(&engine);
                        }
                        return;
                    }
                    steps
                        .into_iter()
                        .flatten()
                        .for_each(|record| M::committed(&self, &engine, record));
                    if let Some(loaded) = &*self.loaded.lock() {
                        loaded.committed.send_replace(queued);
                    }
                }
            }
        }
    }
}
