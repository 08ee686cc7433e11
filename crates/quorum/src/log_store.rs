//! openraft's view of the log: the entries since the last snapshot in memory, over the file.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use klamm_metadata::Record;
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::log_file::{Change, LogFile};
use crate::log_writer::{Done, LogWriter, SharedFile, Write};
use crate::stored::{Entry, EntryId, Member, Payload, Progress, Types, Vote};

#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) vote: Option<Vote>,
    pub(crate) purged: Option<EntryId>,
    pub(crate) entries: BTreeMap<u64, Entry>,
}

impl Contents {
    pub(crate) fn apply(&mut self, change: Change) {
        match change {
            Change::Vote(vote) => self.vote = Some(vote),
            Change::Append(entry) => drop(self.entries.insert(entry.id.index, entry)),
            Change::Truncate(from) => drop(self.entries.split_off(&from)),
            Change::Purge(last) => {
                self.entries = self.entries.split_off(&(last.index + 1));
                self.purged = Some(last);
            }
        }
    }

    fn changes(&self) -> Vec<Change> {
        let entries = self.entries.values().cloned().map(Change::Append);
        let state = [self.vote.map(Change::Vote), self.purged.map(Change::Purge)];
        state.into_iter().flatten().chain(entries).collect()
    }
}

#[derive(Clone)]
pub(crate) struct LogStore {
    contents: Arc<Mutex<Contents>>,
    pub(crate) shared: Arc<SharedFile>,
    queue: mpsc::UnboundedSender<Write>,
}

impl LogStore {
    /// Nothing reaches the file until the writer runs.
    pub(crate) fn new(file: LogFile, changes: Vec<Change>) -> (Self, LogWriter) {
        let mut contents = Contents::default();
        changes.into_iter().for_each(|change| contents.apply(change));
        let (grown_bytes, is_stopping) = (file.used_bytes().into(), false.into());
        let shared = Arc::new(SharedFile { file: Mutex::new(file), grown_bytes, is_stopping });
        let (queue, writes) = mpsc::unbounded_channel();
        let writer = LogWriter { shared: Arc::clone(&shared), queue: writes };
        (Self { contents: Arc::new(Mutex::new(contents)), shared, queue }, writer)
    }

    /// The name that an entry gives the cluster, if one still does.
    pub(crate) fn cluster_id(&self) -> Option<String> {
        self.contents.lock().entries.values().find_map(|entry| match &entry.payload {
            Payload::Records(records) => match records.0.first()? {
                Record::ClusterId(id) => Some(id.to_string()),
                _ => None,
            },
            _ => None,
        })
    }

    /// The quorum's member, if it has just one.
    pub(crate) fn only_member(&self, applied: &Progress) -> Option<Member> {
        let contents = self.contents.lock();
        let logged = contents.entries.values().rev().find_map(|entry| match &entry.payload {
            Payload::Members(members) => Some(members),
            _ => None,
        });
        let peers = &logged.unwrap_or(&applied.members).peers;
        peers.keys().next().copied().filter(|_| peers.len() == 1)
    }

    pub(crate) fn vote(&self) -> Option<Vote> {
        self.contents.lock().vote
    }

    pub(crate) fn purged(&self) -> Option<EntryId> {
        self.contents.lock().purged
    }

    pub(crate) fn last(&self) -> Option<EntryId> {
        let contents = self.contents.lock();
        contents.entries.values().next_back().map(|entry| entry.id).or(contents.purged)
    }

    /// Whether the log goes on from this very entry.
    pub(crate) fn reaches(&self, id: EntryId) -> bool {
        let contents = self.contents.lock();
        contents.purged == Some(id)
            || contents.entries.get(&id.index).is_some_and(|entry| entry.id == id)
    }

    /// The changes show at once, and `done` hears when they and all before them are synced.
    pub(crate) fn write(&self, changes: Vec<Change>, done: Option<Done>) {
        let mut contents = self.contents.lock();
        changes.iter().cloned().for_each(|change| contents.apply(change));
        // The writer outlasts Raft.
        let _ = self.queue.send(Write::Append(changes, done));
    }

    pub(crate) async fn flush(&self) -> io::Result<()> {
        let (done, outcome) = oneshot::channel();
        self.write(Vec::new(), Some(Box::new(|result| drop(done.send(result)))));
        outcome.await.map_err(io::Error::other)?
    }

    pub(crate) fn stop_waiting_for_space(&self) {
        self.shared.is_stopping.store(true, Relaxed);
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.contents.lock().entries.range(range).map(|(_, entry)| entry.into()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.vote().map(Into::into))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (purged, last) = (self.purged(), self.last());
        Ok(LogState {
            last_purged_log_id: purged.map(Into::into),
            last_log_id: last.map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(vec![Change::Vote((*vote).into())], None);
        self.flush().await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        let changes = entries.into_iter().map(|entry| Change::Append(entry.into())).collect();
        self.write(changes, Some(Box::new(|result| callback.io_completed(result))));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(vec![Change::Truncate(last.map_or(0, |id| id.index + 1))], None);
        Ok(())
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.write(vec![Change::Purge(last.into())], None);
        let _ = self.queue.send(Write::Compact(self.contents.lock().changes()));
        Ok(())
    }
}
