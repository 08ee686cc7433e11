//! openraft's view of the log: the entries since the last snapshot in memory, over the file.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use parking_lot::Mutex;

use crate::blocking;
use crate::log_file::{Change, LogFile};
use crate::stored::{Entry, EntryId, Types, Vote};

#[derive(Default)]
struct Contents {
    vote: Option<Vote>,
    purged: Option<EntryId>,
    entries: BTreeMap<u64, Entry>,
}

impl Contents {
    fn apply(&mut self, change: Change) {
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
    /// Locked only on blocking threads.
    file: Arc<Mutex<LogFile>>,
}

impl LogStore {
    pub(crate) fn new(file: LogFile, changes: Vec<Change>) -> Self {
        let mut contents = Contents::default();
        changes.into_iter().for_each(|change| contents.apply(change));
        Self { contents: Arc::new(Mutex::new(contents)), file: Arc::new(Mutex::new(file)) }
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

    pub(crate) async fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut LogFile) -> T + Send + 'static,
    ) -> T {
        let file = self.file.clone();
        blocking(move || work(&mut file.lock())).await
    }

    async fn write(&self, changes: Vec<Change>) -> io::Result<()> {
        let changes = self.with_file(|file| file.append(&changes).map(|()| changes)).await?;
        let mut contents = self.contents.lock();
        changes.into_iter().for_each(|change| contents.apply(change));
        Ok(())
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
        self.write(vec![Change::Vote((*vote).into())]).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        self.write(entries.into_iter().map(|entry| Change::Append(entry.into())).collect()).await?;
        callback.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(vec![Change::Truncate(last.map_or(0, |id| id.index + 1))]).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.write(vec![Change::Purge(last.into())]).await?;
        let changes = self.contents.lock().changes();
        self.with_file(move |file| file.compact(&changes)).await
    }
}
