//! Our own form of openraft's types. These are stored formats: see [`klamm_metadata::Record`].

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use klamm_metadata::{ClusterFormat, DirectoryId, Endpoint, Record};
use klamm_protocol::NodeId;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};
use openraft::{EntryPayload, Membership};
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(pub(crate) Types: D = Records, R = (), NodeId = Member, Node = Peer);

/// What Raft knows as a node. The disk is part of it, since the disk holds its promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) node: NodeId,
    pub(crate) directory: DirectoryId,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.node.fmt(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Peer {
    /// Its controller listener.
    pub(crate) endpoint: Option<Endpoint>,
    pub(crate) can_vote: bool,
    /// Its settings name it as a voter, and it has not been one yet.
    pub(crate) aspires: bool,
    /// The release of Klamm that it runs.
    pub(crate) version: String,
    pub(crate) newest_format: ClusterFormat,
}

/// What one log entry does to the image.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Records(pub(crate) Arc<[Record]>);

impl fmt::Display for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} record(s)", self.0.len())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EntryId {
    pub(crate) index: u64,
    pub(crate) term: u64,
    pub(crate) leader: Member,
}

impl From<LogIdOf<Types>> for EntryId {
    fn from(id: LogIdOf<Types>) -> Self {
        Self { index: id.index, term: id.leader_id.term, leader: id.leader_id.node_id }
    }
}

impl From<EntryId> for LogIdOf<Types> {
    fn from(id: EntryId) -> Self {
        Self::new(LeaderId { term: id.term, node_id: id.leader }, id.index)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub(crate) term: u64,
    pub(crate) leader: Member,
    pub(crate) committed: bool,
}

impl From<VoteOf<Types>> for Vote {
    fn from(vote: VoteOf<Types>) -> Self {
        Self {
            term: vote.leader_id.term,
            leader: vote.leader_id.node_id,
            committed: vote.committed,
        }
    }
}

impl From<Vote> for VoteOf<Types> {
    fn from(vote: Vote) -> Self {
        Self {
            leader_id: LeaderId { term: vote.term, node_id: vote.leader },
            committed: vote.committed,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Members {
    /// Two sets while the voters change.
    pub(crate) voters: Vec<BTreeSet<Member>>,
    pub(crate) peers: BTreeMap<Member, Peer>,
}

impl From<&Membership<Member, Peer>> for Members {
    fn from(membership: &Membership<Member, Peer>) -> Self {
        let peers = membership.nodes().map(|(member, peer)| (*member, peer.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), peers }
    }
}

impl From<&Members> for Membership<Member, Peer> {
    fn from(members: &Members) -> Self {
        if members.voters.is_empty() {
            return Self::default();
        }
        Self::new(members.voters.clone(), members.peers.clone())
            .expect("it was a valid membership when it was stored")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) id: EntryId,
    pub(crate) payload: Payload,
}

impl Entry {
    /// The format to which it moves the cluster, if that is later than `newest`.
    pub(crate) fn format_after(&self, newest: ClusterFormat) -> Option<ClusterFormat> {
        let Payload::Records(Records(records)) = &self.payload else { return None };
        records.iter().find_map(|record| match record {
            Record::Format(format) if *format > newest => Some(*format),
            _ => None,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Payload {
    Blank,
    Records(Records),
    Members(Members),
}

impl From<EntryOf<Types>> for Entry {
    fn from(entry: EntryOf<Types>) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(records) => Payload::Records(records),
            EntryPayload::Membership(membership) => Payload::Members((&membership).into()),
        };
        Self { id: entry.log_id.into(), payload }
    }
}

impl From<&Entry> for EntryOf<Types> {
    fn from(entry: &Entry) -> Self {
        let payload = match &entry.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Records(records) => EntryPayload::Normal(records.clone()),
            Payload::Members(members) => EntryPayload::Membership(members.into()),
        };
        Self { log_id: entry.id.into(), payload }
    }
}

/// How far into the log an image reaches, and who the members were there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) last: Option<EntryId>,
    pub(crate) members_since: Option<EntryId>,
    pub(crate) members: Members,
}

impl Progress {
    pub(crate) fn index(&self) -> Option<u64> {
        self.last.map(|id| id.index)
    }

    pub(crate) fn membership(&self) -> StoredMembershipOf<Types> {
        StoredMembershipOf::<Types>::new(self.members_since.map(Into::into), (&self.members).into())
    }

    pub(crate) fn snapshot_meta(&self) -> SnapshotMetaOf<Types> {
        SnapshotMetaOf::<Types> {
            last_log_id: self.last.map(Into::into),
            last_membership: self.membership(),
        }
    }
}
