//! The messages of the API for backups, in postcard's encoding: add a variant at the end, and change
//! none.

use klamm_metadata::{GroupName, Overrides, Record, TopicName};
use klamm_protocol::{LeaderEpoch, NodeId, Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Ask {
    /// Keeps compaction and retention by acknowledgement back for some minutes, or ends that.
    Hold {
        backup: u64,
        step: HoldStep,
    },
    /// With the end of each partition in the backup before.
    Cut(Vec<(PartitionId, Offset)>),
    Leaders(Vec<PartitionId>),
    /// Of one leader, which serves the first few.
    Read(Vec<Want>),

    /// A cluster that `is_in_use` gets no users, ACLs or quotas back in the namespaces that it has.
    Adopt {
        records: Vec<Record>,
        is_in_use: bool,
    },
    /// Unless it `creates`, it only says what is in the way.
    Place {
        backup: u64,
        topics: Vec<Blueprint>,
        creates: bool,
    },
    Follow(GroupOffsets),
    /// Of the leader. It does nothing unless the log has reached `after`, and answers with the log's
    /// end. With `bounds`, the log gets that start and end, and the answer waits for its replicas.
    Append {
        backup: u64,
        partition: PartitionId,
        after: Offset,
        bounds: Option<(Offset, Offset)>,
    },
    /// With the end that each partition must have reached.
    Open {
        backup: u64,
        topic: TopicId,
        ends: Vec<Offset>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum HoldStep {
    End,
    Begin,
    /// It is refused if the hold has lapsed.
    Renew,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    Cut(Cut),
    /// `None` for a partition that no longer exists.
    Leaders(Vec<Option<Option<NodeId>>>),
    /// Their batches come beside it, in this order.
    Read(Vec<Got>),
    /// With how many brokers are up.
    Placed(Vec<Placed>, usize),
    /// Why a group has been left as it is.
    LeftAlone(String),
    End(Offset),
}

/// A cluster at one moment, in which no transaction is committed in part.
#[derive(Serialize, Deserialize)]
pub struct Cut {
    pub taken_ms: i64,
    pub records: Vec<Record>,
    pub extents: Vec<(PartitionId, Extent)>,
    pub groups: Vec<GroupOffsets>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    pub start: Offset,
    pub end: Offset,
    /// That of the last record. With its offset, it tells a record from any that replaces it.
    pub last_epoch: Option<LeaderEpoch>,
    /// The same for the end in the backup before.
    pub earlier_epoch: Option<LeaderEpoch>,
    /// For a compacted topic, how long a tombstone is sure to stay.
    pub tombstone_ms: Option<i64>,
    /// Below this, the leader has dropped tombstones.
    pub purged_before: Offset,
}

/// A stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupOffsets {
    pub group: GroupName,
    pub is_share: bool,
    pub offsets: Vec<Kept>,
}

/// A stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    pub partition: PartitionId,
    pub offset: Offset,
    pub metadata: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Want {
    pub partition: PartitionId,
    pub from: Offset,
    pub until: Offset,
}

/// A run of whole batches.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Got {
    pub partition: PartitionId,
    /// The log's, which retention may have moved since the cut.
    pub start: Offset,
    /// Where to go on.
    pub next: Offset,
    pub bytes: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Blueprint {
    pub name: TopicName,
    pub source_id: TopicId,
    pub partitions: i32,
    pub copies: usize,
    pub overrides: Overrides,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placed {
    Missing,
    /// Another topic has its name.
    Taken,
    Filling(TopicId),
    /// Its records are all there, and it is yet to be opened.
    Sealed(TopicId),
    Open,
}
