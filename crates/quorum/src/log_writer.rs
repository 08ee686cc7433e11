//! Writes the log's changes in order, beside Raft, so that a slow disk holds up no heartbeat.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::blocking;
use crate::log_file::{Change, LogFile};

const FULL_DISK_PAUSE: Duration = Duration::from_millis(250);

pub(crate) type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(crate) enum Write {
    Append(Vec<Change>, Option<Done>),
    /// All that the file has to hold.
    Compact(Vec<Change>),
}

pub(crate) struct SharedFile {
    /// Locked only on blocking threads.
    pub(crate) file: Mutex<LogFile>,
    /// Since the last attempt at a snapshot.
    pub(crate) grown_bytes: AtomicUsize,
    /// Ends the wait for space.
    pub(crate) is_stopping: AtomicBool,
}

pub(crate) struct LogWriter {
    pub(crate) shared: Arc<SharedFile>,
    pub(crate) queue: mpsc::UnboundedReceiver<Write>,
}

impl LogWriter {
    /// After a failure nothing more is written, since the kernel may have dropped the pages.
    pub(crate) async fn run(mut self) {
        let (mut writes, mut failure) = (Vec::new(), None);
        while self.queue.recv_many(&mut writes, usize::MAX).await > 0 {
            let (shared, writes) = (Arc::clone(&self.shared), std::mem::take(&mut writes));
            failure = blocking(move || shared.carry_out(writes, failure)).await;
        }
    }
}

impl SharedFile {
    fn carry_out(&self, writes: Vec<Write>, mut failure: Option<String>) -> Option<String> {
        let (mut changes, mut waiting) = (Vec::new(), Vec::new());
        let mut attempt = |work: &dyn Fn() -> io::Result<()>| {
            if failure.is_none()
                && let Err(error) = work()
            {
                tracing::error!(%error, "the metadata log takes no more changes until a restart");
                failure = Some(error.to_string());
            }
        };
        for write in writes {
            match write {
                Write::Append(more, done) => {
                    changes.extend(more);
                    waiting.extend(done);
                }
                Write::Compact(whole) => {
                    attempt(&|| {
                        self.append(&changes).and_then(|()| self.file.lock().compact(&whole))
                    });
                    changes.clear();
                }
            }
        }
        attempt(&|| self.append(&changes));
        for done in waiting {
            done(failure.clone().map_or(Ok(()), |cause| Err(io::Error::other(cause))));
        }
        failure
    }

    /// Only a leader can refuse an entry. Anyone else has to wait for space.
    fn append(&self, changes: &[Change]) -> io::Result<()> {
        let frames = LogFile::frames(changes);
        if frames.is_empty() {
            return Ok(());
        }
        let make_room = || self.file.lock().make_room(frames.len());
        if let Err(error) = make_room() {
            tracing::error!(%error, "the metadata log cannot grow; waiting for space");
            while make_room().is_err() && !self.is_stopping.load(Relaxed) {
                std::thread::sleep(FULL_DISK_PAUSE);
            }
        }
        self.grown_bytes.fetch_add(frames.len(), Relaxed);
        self.file.lock().append(&frames)
    }
}
