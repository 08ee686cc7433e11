//! The threads that run Kafka's connections. Unlike tokio's, they may wait for the disk.
//!
//! Handing an append to another thread costs more than the append. So the thread that finds a socket
//! readable serves it to the end, and a watchdog calls another only if it stalls. For that, a running
//! thread must own nothing but its task: all share one queue, and take turns at watching the sockets.
//! Timers, and what a task spawns, belong to the node's runtime.

use std::cell::Cell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use async_task::Runnable;
use futures_util::FutureExt;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle, Runtime};

/// A task that has waited this long is worth waking another thread for.
const PATIENCE: Duration = Duration::from_micros(200);
/// How long a busy task keeps its thread, and a busy crew leaves the sockets unwatched.
const TURN: Duration = Duration::from_millis(1);
/// A turn that takes longer no longer counts against the cores. The watchdog looks as often.
const STALLED_AFTER: Duration = Duration::from_millis(5);
const RETIRE_AFTER: Duration = Duration::from_secs(10);
const MAX_THREADS: usize = 256;

thread_local! {
    static CURRENT: Cell<Option<Turn>> = const { Cell::new(None) };
}

/// What the task on this thread can know of its crew.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    began: Instant,
    /// Another thread is stalled, so the disk may well hold this one up too.
    pub(crate) is_beside_a_stall: bool,
}

/// Its threads end once it is dropped.
pub(crate) struct Crew(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    call: Condvar,
    alarm: Condvar,
    /// Runs no task. It is `None` only while it is dropped.
    sockets: Option<Runtime>,
    node: Handle,
    cores: usize,
}

#[derive(Default)]
struct State {
    ready: VecDeque<(Runnable, Instant)>,
    /// When each began its turn.
    running: Vec<(ThreadId, Instant)>,
    has_lookout: bool,
    lookout_waker: Option<Waker>,
    threads: usize,
    /// A thread has been called, and has yet to come.
    is_help_coming: bool,
    /// A turn has begun since the watchdog last looked. Otherwise it may be asleep.
    is_lively: bool,
    is_watched: bool,
    is_stopped: bool,
}

pub(crate) fn current_turn() -> Option<Turn> {
    CURRENT.get()
}

/// Lets other tasks run, if this one has had its turn. A loop that may never wait has to call it.
pub async fn breathe() {
    match current_turn() {
        Some(turn) if turn.began.elapsed() > TURN => tokio::task::yield_now().await,
        Some(_) => {}
        None => tokio::task::coop::consume_budget().await,
    }
}

impl Crew {
    pub(crate) fn new(cores: usize) -> io::Result<Self> {
        let sockets = Some(Builder::new_current_thread().enable_io().build()?);
        let (state, call, alarm) = Default::default();
        let shared =
            Arc::new(Shared { state, call, alarm, sockets, node: Handle::current(), cores });
        let watched = Arc::clone(&shared);
        thread::Builder::new().name("watchdog".into()).spawn(move || watched.watch())?;
        Ok(Self(shared))
    }

    /// Has the crew watch the socket, in place of the node's runtime.
    pub(crate) fn adopt(&self, tcp: TcpStream) -> io::Result<TcpStream> {
        let (tcp, _inside) = (tcp.into_std()?, self.0.sockets().enter());
        TcpStream::from_std(tcp)
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let shared = Arc::clone(&self.0);
        // A panic has been printed, and ends only its task.
        let task = AssertUnwindSafe(task).catch_unwind().map(drop);
        let (first_turn, task) = async_task::spawn(task, move |turn| shared.schedule(turn));
        task.detach();
        first_turn.schedule();
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_stopped = true;
        state.lookout_waker.take().into_iter().for_each(Waker::wake);
        self.0.call.notify_all();
        self.0.alarm.notify_all();
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.sockets.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl State {
    fn stalled(&self, now: Instant) -> usize {
        // The oldest come first.
        self.running.iter().take_while(|(_, began)| now - *began >= STALLED_AFTER).count()
    }
}

impl Shared {
    fn sockets(&self) -> &Runtime {
        self.sockets.as_ref().expect("it is not being dropped")
    }

    fn schedule(self: &Arc<Self>, task: Runnable) {
        let mut state = self.state.lock();
        state.ready.push_back((task, Instant::now()));
        // What a task wakes is best run next on the same thread, which has it in its cache.
        if current_turn().is_some_and(|turn| turn.began.elapsed() < PATIENCE) {
            return;
        }
        match state.lookout_waker.take() {
            Some(waker) => MutexGuard::unlocked(&mut state, || waker.wake()),
            None if state.threads == 0 => self.call_help(&mut state),
            None => {}
        }
    }

    fn call_help(self: &Arc<Self>, state: &mut State) {
        if let Some(waker) = state.lookout_waker.take() {
            return waker.wake();
        }
        if state.is_help_coming || state.has_lookout {
            return;
        }
        state.is_help_coming = self.call.notify_one();
        if !state.is_help_coming && state.threads < MAX_THREADS {
            let shared = Arc::clone(self);
            // After a failure, the watchdog tries again.
            let hired = thread::Builder::new().name("crew".into()).spawn(move || shared.work());
            state.is_help_coming = hired.is_ok();
            state.threads += usize::from(hired.is_ok());
            self.rouse_watchdog(state);
        }
    }

    fn work(self: Arc<Self>) {
        let (_inside, me) = (self.node.enter(), thread::current().id());
        let (mut state, mut looked) = (self.state.lock(), Instant::now());
        state.is_help_coming = false;
        while !state.is_stopped {
            let now = Instant::now();
            let stalled = state.stalled(now);
            let has_core = state.running.len() - stalled < self.cores;
            if !state.has_lookout && has_core && (state.ready.is_empty() || now - looked > TURN) {
                self.look_out(&mut state);
                looked = Instant::now();
            } else if let Some((task, _)) = state.ready.pop_front_if(|_| has_core) {
                state.running.push((me, now));
                self.rouse_watchdog(&mut state);
                let is_overdue =
                    state.ready.front().is_some_and(|(_, since)| now - *since > PATIENCE);
                if is_overdue && state.running.len() - stalled < self.cores {
                    self.call_help(&mut state);
                }
                CURRENT.set(Some(Turn { began: now, is_beside_a_stall: stalled > 0 }));
                MutexGuard::unlocked(&mut state, || task.run());
                CURRENT.set(None);
                state.running.retain(|(thread, _)| *thread != me);
            } else if !self.call.wait_for(&mut state, RETIRE_AFTER).timed_out() {
                state.is_help_coming = false;
            } else if state.has_lookout {
                break;
            }
        }
        state.threads -= 1;
    }

    /// Wakes the tasks whose sockets are ready, and waits for one if no task is.
    fn look_out(&self, state: &mut MutexGuard<'_, State>) {
        let some_task = poll_fn(|task| {
            let mut state = self.state.lock();
            let waits = state.ready.is_empty() && !state.is_stopped;
            state.lookout_waker = waits.then(|| task.waker().clone());
            if waits { Poll::Pending } else { Poll::Ready(()) }
        });
        let has_time = state.ready.is_empty();
        state.has_lookout = true;
        MutexGuard::unlocked(state, || match has_time {
            true => self.sockets().block_on(some_task),
            // A runtime looks at its sockets before it returns to a task that has yielded.
            false => self.sockets().block_on(tokio::task::yield_now()),
        });
        state.has_lookout = false;
    }

    fn rouse_watchdog(&self, state: &mut State) {
        state.is_lively = true;
        if !std::mem::replace(&mut state.is_watched, true) {
            self.alarm.notify_one();
        }
    }

    fn watch(self: Arc<Self>) {
        let mut state = self.state.lock();
        while !state.is_stopped {
            let now = Instant::now();
            let stalled = state.stalled(now);
            let is_overdue = state.ready.front().is_some_and(|(_, since)| now - *since > PATIENCE);
            if (is_overdue || stalled > 0 && !state.has_lookout)
                && state.running.len() - stalled < self.cores
            {
                self.call_help(&mut state);
            }
            let is_busy = !state.running.is_empty() || !state.ready.is_empty();
            state.is_watched = std::mem::take(&mut state.is_lively) || is_busy;
            match state.is_watched {
                true => drop(self.alarm.wait_for(&mut state, STALLED_AFTER)),
                false => self.alarm.wait(&mut state),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::sync::{RwLock, mpsc};

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;
    use tokio::sync::oneshot;

    use super::*;

    /// The other end of a connection on which the crew echoes.
    async fn echoed(crew: &Crew) -> TcpStream {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut served = crew.adopt(listener.accept().await.unwrap().0).unwrap();
        crew.spawn(async move {
            while let Ok(byte) = served.read_u8().await {
                served.write_u8(byte).await.unwrap();
            }
        });
        client
    }

    async fn assert_echoes(client: &mut TcpStream) {
        for byte in 0..20 {
            client.write_u8(byte).await.unwrap();
            let echo = tokio::time::timeout(Duration::from_secs(30), client.read_u8()).await;
            assert_eq!(echo.unwrap().unwrap(), byte);
        }
    }

    #[tokio::test]
    async fn stalled_tasks_hold_up_neither_a_socket_nor_a_task_that_they_have_woken() {
        let (crew, disk) = (Crew::new(1).unwrap(), Arc::new(RwLock::new(())));
        let mut client = echoed(&crew).await;
        let (release, is_released) = mpsc::channel::<()>();
        let (held, is_held) = oneshot::channel();
        let holder = Arc::clone(&disk);
        thread::spawn(move || {
            let _stall = holder.write().unwrap();
            held.send(()).unwrap();
            let _ = is_released.recv();
        });
        is_held.await.unwrap();

        for _ in 0..5 {
            let ((wake, woken), (tell, told)) = (oneshot::channel(), oneshot::channel());
            crew.spawn(woken.map(|_| tell.send(()).unwrap()));
            let disk = Arc::clone(&disk);
            crew.spawn(async move {
                wake.send(()).unwrap();
                drop(disk.read());
            });
            tokio::time::timeout(Duration::from_secs(30), told).await.unwrap().unwrap();
            assert_echoes(&mut client).await;
        }
        drop(release);
    }

    #[tokio::test]
    async fn tasks_that_never_wait_or_that_panic_hold_up_no_socket() {
        let (crew, is_done) = (Crew::new(1).unwrap(), Arc::new(AtomicBool::new(false)));
        let mut client = echoed(&crew).await;
        for is_done in [Arc::clone(&is_done), Arc::clone(&is_done)] {
            crew.spawn(async { panic!("on purpose") });
            crew.spawn(async move {
                while !is_done.load(SeqCst) {
                    breathe().await;
                }
            });
        }
        assert_echoes(&mut client).await;
        is_done.store(true, SeqCst);
    }
}
