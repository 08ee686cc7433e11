//! The metadata directory of a node that need not be running, and the way out of a lost quorum.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use klamm_metadata::{ClusterFormat, Image, Record, fence_all};
use klamm_protocol::NodeId;

use crate::StartError;
use crate::format::Folder;
use crate::log_file::{self, Change, LogFile};
use crate::log_store::Contents;
use crate::snapshot::Snapshot;
use crate::state_machine::Applied;
use crate::stored::{Entry, EntryId, Member, Members, Payload, Records, Vote};

/// Outranks every election that the lost voters held without this node.
const TERMS_SKIPPED: u64 = 1_000_000;
/// They may have given out producer ids that this node has not heard of.
const PRODUCER_IDS_SKIPPED: u32 = 10_000_000;

/// All that a node has in its log, committed or not.
pub struct Stored {
    pub image: Image,
    folder: Folder,
    me: Member,
    members: Members,
    last: Option<EntryId>,
    term: u64,
}

impl Stored {
    /// Changes nothing.
    pub fn read(dir: &Path) -> Result<Self, StartError> {
        let folder = Folder { path: dir.into(), durable: true, newest: ClusterFormat::NEWEST };
        let path = dir.join(log_file::NAME);
        // A running node writes a snapshot before it shortens its log.
        let bytes =
            folder.read(log_file::NAME)?.ok_or(StartError::Missing { path: path.clone() })?;
        let snapshot = Snapshot::read(&folder)?.map(|it| it.decode(&folder)).transpose()?;
        let Applied { progress, image } = snapshot.unwrap_or_default();
        let (log, mut contents) =
            (log_file::parse(&path, &bytes, folder.newest)?, Contents::default());
        log.changes.into_iter().for_each(|change| contents.apply(change));
        if contents.purged.map(|it| it.index) > progress.index() {
            return Err(StartError::Missing { path: dir.join(crate::snapshot::NAME) });
        }
        let (mut image, mut last) = (Arc::unwrap_or_clone(image), progress.last);
        let (after, mut members) = (progress.index(), progress.members);
        for entry in contents.entries.into_values().filter(|it| Some(it.id.index) > after) {
            last = Some(entry.id);
            match entry.payload {
                Payload::Records(records) => image.apply(entry.id.index, records.0.iter()),
                Payload::Members(newer) => members = newer,
                Payload::Blank => {}
            }
        }
        let term = contents.vote.map_or(0, |it| it.term).max(last.map_or(0, |it| it.term));
        Ok(Self { image, folder, me: log.owner, members, last, term })
    }

    pub fn node(&self) -> NodeId {
        self.me.node
    }

    pub fn voters(&self) -> BTreeSet<NodeId> {
        self.members.voters.iter().flatten().map(|member| member.node).collect()
    }

    pub fn can_vote(&self) -> bool {
        self.members.peers.get(&self.me).is_some_and(|peer| peer.can_vote)
    }

    /// The term and the index of its last entry. Of two nodes, the one with the greater pair knows more.
    pub fn position(&self) -> (u64, u64) {
        self.last.map_or((0, 0), |last| (last.term, last.index))
    }

    /// Makes this node the only voter, and fences every broker. The others get their votes back as they
    /// return. The caller keeps the node from running.
    pub fn make_sole_voter(self) -> Result<(), StartError> {
        let Self { image, folder, me, mut members, last, term } = self;
        for voter in std::mem::replace(&mut members.voters, vec![[me].into()]).iter().flatten() {
            members.peers.get_mut(voter).into_iter().for_each(|it| it.aspires = *voter != me);
        }
        let (term, index) = (term + TERMS_SKIPPED, last.map_or(0, |last| last.index + 1));
        let entry = |index, payload| {
            Change::Append(Entry { id: EntryId { index, term, leader: me }, payload })
        };
        let ids = Record::NextProducerId(image.next_producer_id() + PRODUCER_IDS_SKIPPED);
        let records = fence_all(&image).into_iter().chain([ids]).collect();
        let frames = LogFile::frames(&[
            Change::Vote(Vote { term, leader: me, committed: false }),
            entry(index, Payload::Records(Records(records))),
            entry(index + 1, Payload::Members(members)),
        ]);
        let bytes = folder.read(log_file::NAME)?.unwrap_or_default();
        let (mut file, _) = LogFile::recover(&folder, &bytes)?;
        file.make_room(frames.len())
            .and_then(|()| file.append(&frames))
            .map_err(StartError::io(&folder.path))
    }
}
