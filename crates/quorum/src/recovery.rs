//! Reads the metadata directory at a start.

use klamm_protocol::NodeId;

use crate::StartError;
use crate::cache::Cache;
use crate::format::Folder;
use crate::log_file::{self, Change, LogFile};
use crate::log_store::LogStore;
use crate::log_writer::LogWriter;
use crate::snapshot::{self, Snapshot};
use crate::state_machine::{Applied, StateMachine};
use crate::stored::{Member, Progress};

pub(crate) struct Recovered {
    pub(crate) me: Member,
    pub(crate) log: LogStore,
    pub(crate) writer: LogWriter,
    pub(crate) machine: StateMachine,
    pub(crate) cache: Cache,
    pub(crate) snapshot_bytes: usize,
}

pub(crate) fn recover(folder: Folder, node: NodeId) -> Result<Recovered, StartError> {
    let missing = |name| StartError::Missing { path: folder.path.join(name) };
    let snapshot = Snapshot::read(&folder)?;
    let (file, changes) = match folder.read(log_file::NAME)? {
        Some(bytes) => LogFile::recover(&folder, &bytes)?,
        None if snapshot.is_some() => return Err(missing(log_file::NAME)),
        None => (LogFile::create(&folder, node).map_err(StartError::io(&folder.path))?, Vec::new()),
    };
    let me = file.owner();
    if me.node != node {
        return Err(StartError::OtherNode { path: folder.path, owner: me.node });
    }
    let (log, writer) = LogStore::new(file, changes);
    let fits_log = |progress: &Progress| progress.last.is_some_and(|last| log.reaches(last));
    match &snapshot {
        None if log.purged().is_some() => return Err(missing(snapshot::NAME)),
        Some(snapshot) if !fits_log(&snapshot.progress) => match snapshot.progress.last {
            // A crash came between storing the leader's snapshot and dropping the log that it replaces.
            Some(last)
                if snapshot.is_received && log.purged().is_none_or(|it| it.index < last.index) =>
            {
                log.write(vec![Change::Truncate(0), Change::Purge(last)], None);
            }
            _ => {
                let what = "the log does not go on from this snapshot";
                return Err(StartError::damaged(&folder.path.join(snapshot::NAME), 0, what));
            }
        },
        _ => {}
    }

    let mut cache = Cache::new(&folder.path, me);
    let snapshot_index = snapshot.as_ref().and_then(|snapshot| snapshot.progress.index());
    let cached = cache.load(|progress| fits_log(progress) && progress.index() >= snapshot_index);
    let applied = match (cached, &snapshot) {
        (Some(applied), _) => applied,
        (None, Some(snapshot)) => snapshot.decode(&folder)?,
        (None, None) => Applied::default(),
    };
    let snapshot_bytes = snapshot.map_or(0, |snapshot| snapshot.plain_bytes);
    let machine = StateMachine::new(folder, applied, snapshot_index);
    Ok(Recovered { me, log, writer, machine, cache, snapshot_bytes })
}
