//! Where a `merge` link goes on.
//!
//! The log has the position after its last append. The link's commit on the source adds two things:
//! how far it has since passed over other origins' records, and a position for a replica that was
//! filled only after that append had been deleted.

use klamm_client::{Commit, Metadata, Topic};
use klamm_protocol::batch::Origin;
use klamm_protocol::{Offset, TopicId};

/// A topic that is made again is another origin, whose offsets start afresh.
pub fn origin_of(source: &Metadata, link: u64, topic: &Topic) -> Origin {
    match (topic.id, &source.cluster_id) {
        (Some(id), _) => Origin::named(id.uuid().as_bytes()),
        (None, Some(cluster)) => Origin::named(format!("{cluster}/{}", topic.name).as_bytes()),
        (None, None) => Origin::named(format!("{link}/{}", topic.name).as_bytes()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bookmark {
    /// The source's next offset.
    pub position: Offset,
    /// The position that the log had at that time.
    pub stored: Option<Offset>,
}

impl Bookmark {
    /// For the commit. It names both topics, so that it counts for neither's successor.
    pub fn metadata(self, here: TopicId, origin: Origin) -> String {
        format!("{here} {} {}", origin.id(), Offset::or_minus_one(self.stored))
    }

    pub fn read(commit: &Commit, here: TopicId, origin: Origin) -> Option<Self> {
        let stored = commit.metadata.strip_prefix(&format!("{here} {} ", origin.id()))?;
        Some(Self {
            position: Offset::new(commit.offset)?,
            stored: Offset::new(stored.parse().ok()?),
        })
    }

    /// `stored` is the log's position now, and `has_deleted` whether its oldest records are gone.
    pub fn resume(last: Option<Self>, stored: Option<Offset>, has_deleted: bool) -> Offset {
        match (last, stored) {
            (Some(last), _) if last.stored == stored => last.position,
            (Some(last), None) if has_deleted => last.position,
            // The log has gone further, or has lost its tail.
            _ => stored.unwrap_or_default(),
        }
    }
}
