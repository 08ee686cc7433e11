//! The file that holds the Raft log and the vote, as a series of changes.
//!
//! Space is written with zeros ahead of need, so a full disk shows in [`LogFile::reserve`], where
//! a command can still be refused, and not in an append, whose failure would stop Raft.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use klamm_metadata::{ClusterFormat, DirectoryId};
use klamm_protocol::{NodeId, TopicId};
use serde::{Deserialize, Serialize};

use crate::StartError;
use crate::format::{self, Folder, PREAMBLE_BYTES};
use crate::stored::{Entry, EntryId, Member, Vote};

pub(crate) const NAME: &str = "log";
const MAGIC: &[u8; 8] = b"KLAMMRFT";
/// Of the file's own layout. Its entries say when the cluster moves on to another.
const FORMAT: ClusterFormat = ClusterFormat::FIRST;
/// A sector of its own says how much of the file is known to be synced. Below that mark a bad
/// frame is damage; at or above it, a torn write.
const MARK_AT: usize = 512;
const CHANGES_AT: usize = 1024;
/// Free space that ordinary commands leave for those that must work on a full disk.
pub(crate) const SLACK_BYTES: usize = 128 << 10;
const GROWTH_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    Vote(Vote),
    Append(Entry),
    /// Drops the entries from this index on.
    Truncate(u64),
    /// Drops the entries up to this one, which a snapshot covers.
    Purge(EntryId),
}

pub(crate) struct LogFile {
    folder: Folder,
    owner: Member,
    file: File,
    /// Where the next change goes. Zeros follow it up to `allocated`.
    end: usize,
    allocated: usize,
}

impl LogFile {
    pub(crate) fn create(folder: &Folder, node: NodeId) -> io::Result<Self> {
        folder.create()?;
        let owner = Member { node, directory: DirectoryId::new(TopicId::random().uuid()) };
        let log = Self::write_whole(folder, owner, &[])?;
        folder.sync_names()?;
        Ok(log)
    }

    /// Opens a log whose contents are `bytes`, and cuts off a torn tail.
    pub(crate) fn recover(
        folder: &Folder,
        bytes: &[u8],
    ) -> Result<(Self, Vec<Change>), StartError> {
        let path = folder.path.join(NAME);
        let Parsed { owner, changes, end, synced } = parse(&path, bytes, folder.newest)?;
        let file = File::options().write(true).open(&path).map_err(StartError::io(&path))?;
        let log = Self { folder: folder.clone(), owner, file, end, allocated: bytes.len() };
        let torn_bytes =
            bytes[end..].iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        if torn_bytes > 0 {
            tracing::warn!(file = %path.display(), position = end, "cutting off an unfinished write");
        }
        if torn_bytes > 0 || end > synced {
            log.write_at(&vec![0; torn_bytes], end)
                .and_then(|()| log.sync())
                .map_err(StartError::io(&path))?;
        }
        Ok((log, changes))
    }

    pub(crate) fn owner(&self) -> Member {
        self.owner
    }

    pub(crate) fn used_bytes(&self) -> usize {
        self.end
    }

    /// Makes sure that `bytes` more can be appended and leave `keep_bytes` free. It tries to leave
    /// the whole slack.
    pub(crate) fn reserve(&mut self, bytes: usize, keep_bytes: usize) -> io::Result<()> {
        let wanted = self.end + bytes + SLACK_BYTES;
        if self.allocated >= wanted {
            return Ok(());
        }
        let growth = wanted + GROWTH_BYTES - self.allocated;
        match self.write_at(&vec![0; growth], self.allocated) {
            Ok(()) => self.allocated += growth,
            Err(_) if self.allocated >= self.end + bytes + keep_bytes => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Like [`Self::reserve`], for what has to be written in any case.
    pub(crate) fn make_room(&mut self, bytes: usize) -> io::Result<()> {
        if self.end + bytes <= self.allocated { Ok(()) } else { self.reserve(bytes, 0) }
    }

    pub(crate) fn frames(changes: &[Change]) -> Vec<u8> {
        changes.iter().flat_map(format::frame).collect()
    }

    /// Returns once the frames are synced.
    pub(crate) fn append(&mut self, frames: &[u8]) -> io::Result<()> {
        self.write_at(frames, self.end)?;
        self.end += frames.len();
        self.allocated = self.allocated.max(self.end);
        self.sync()
    }

    /// Replaces the file with one that holds only `changes`, if there is room for one.
    pub(crate) fn compact(&mut self, changes: &[Change]) -> io::Result<()> {
        match Self::write_whole(&self.folder, self.owner, changes) {
            Ok(shorter) => {
                *self = shorter;
                self.folder.sync_names()
            }
            Err(error) => {
                tracing::warn!(%error, "cannot shorten the metadata log; keeping it as it is");
                Ok(())
            }
        }
    }

    fn write_whole(folder: &Folder, owner: Member, changes: &[Change]) -> io::Result<Self> {
        let frames = Self::frames(changes);
        let end = CHANGES_AT + frames.len();
        let mut bytes = [format::preamble(MAGIC, FORMAT), format::frame(&owner)].concat();
        bytes.resize(MARK_AT, 0);
        bytes.extend(format::frame(&end));
        bytes.resize(CHANGES_AT, 0);
        bytes.extend(frames);
        bytes.resize(end + SLACK_BYTES + GROWTH_BYTES, 0);
        let file = folder.replace(NAME, &bytes)?;
        Ok(Self { folder: folder.clone(), owner, file, end, allocated: bytes.len() })
    }

    /// The mark follows the sync and needs none of its own: an older mark is still true.
    fn sync(&self) -> io::Result<()> {
        self.folder.sync_data(&self.file)?;
        self.write_at(&format::frame(&self.end), MARK_AT)
    }

    fn write_at(&self, bytes: &[u8], position: usize) -> io::Result<()> {
        self.file.write_all_at(bytes, position as u64)
    }
}

pub(crate) struct Parsed {
    pub(crate) owner: Member,
    pub(crate) changes: Vec<Change>,
    end: usize,
    synced: usize,
}

pub(crate) fn parse(
    path: &Path,
    bytes: &[u8],
    newest: ClusterFormat,
) -> Result<Parsed, StartError> {
    format::read_preamble(path, bytes, MAGIC, FORMAT)?;
    let (owner, _) = format::decode(&bytes[PREAMBLE_BYTES..]).ok_or_else(|| {
        StartError::damaged(path, PREAMBLE_BYTES, "its header fails its checksum")
    })?;
    if bytes.len() < CHANGES_AT {
        return Err(StartError::damaged(path, bytes.len(), "it ends inside its header"));
    }
    let synced = format::decode(&bytes[MARK_AT..]).map_or(0, |(synced, _)| synced);
    let (changes, end) = read_changes(path, bytes, newest)?;
    if end < synced {
        return Err(StartError::damaged(path, end, "a synced entry fails its checksum"));
    }
    Ok(Parsed { owner, changes, end, synced })
}

fn read_changes(
    path: &Path,
    bytes: &[u8],
    newest: ClusterFormat,
) -> Result<(Vec<Change>, usize), StartError> {
    let (mut changes, mut end) = (Vec::new(), CHANGES_AT);
    // The entry that moves to a later format, unless a new leader has taken it back.
    let mut finalizing: Option<(u64, ClusterFormat)> = None;
    while let Some((payload, size)) = format::unframe(&bytes[end..]) {
        let Ok(change) = postcard::from_bytes(payload) else { break };
        match &change {
            Change::Append(entry) if finalizing.is_none() => {
                finalizing = entry.format_after(newest).map(|format| (entry.id.index, format));
            }
            Change::Truncate(from) => finalizing = finalizing.filter(|(index, _)| index < from),
            _ => {}
        }
        changes.push(change);
        end += size;
    }
    if let Some((_, found)) = finalizing {
        return Err(StartError::NewerFormat { path: path.to_owned(), found });
    }
    if format::unframe(&bytes[end..]).is_some() {
        let what = "an entry is of a kind that this Klamm does not know";
        return Err(StartError::damaged(path, end, what));
    }
    Ok((changes, end))
}

#[cfg(test)]
mod tests {
    use klamm_metadata::Record;

    use super::*;
    use crate::stored::{Payload, Records};

    #[test]
    fn only_a_move_to_a_newer_format_that_stands_keeps_an_older_release_out() {
        let leader = Member { node: NodeId::ZERO, directory: DirectoryId::default() };
        let payload = Payload::Records(Records([Record::Format(ClusterFormat::NEWEST)].into()));
        let entry = Entry { id: EntryId { index: 7, term: 1, leader }, payload };
        let (header, finalizing) = (vec![0; CHANGES_AT], format::frame(&Change::Append(entry)));
        let read = |frames: &[&[u8]]| {
            let bytes = [&header[..], &frames.concat()].concat();
            let changes = read_changes(Path::new("log"), &bytes, ClusterFormat::FIRST);
            changes.map_or_else(|error| error.to_string(), |_| "fine".into())
        };
        let ([after, from], unknown) =
            ([8, 7].map(|index| format::frame(&Change::Truncate(index))), format::frame(&99));

        assert_eq!(read(&[&finalizing, &from]), "fine");
        assert!(read(&[&finalizing, &after]).starts_with("log has format"));
        assert!(read(&[&finalizing, &unknown]).starts_with("log has format"));
        assert!(read(&[&unknown]).starts_with("log is damaged"));
    }
}
