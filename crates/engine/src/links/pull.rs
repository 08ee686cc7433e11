//! One partition that is being copied.

use std::sync::Arc;

use klamm_client::ClientError;
use klamm_links::Bookmark;
use klamm_protocol::batch::{BatchError, Origin};
use klamm_protocol::{ErrorCode, LeaderEpoch, Offset, PartitionId, TopicId};
use klamm_storage::{AppendError, StorageError};

use super::board::Mark;
use crate::{Engine, Partition, PartitionError};

pub(super) struct Pull {
    pub(super) id: PartitionId,
    /// It may append in this epoch only.
    pub(super) epoch: LeaderEpoch,
    /// Tells it from an earlier pull of the partition.
    pub(super) ticket: u64,
    pub(super) source: SourcePartition,
    pub(super) kind: Kind,
    /// The source's next offset to copy.
    pub(super) position: Offset,
    pub(super) source_start: Offset,
    pub(super) source_end: Option<Offset>,
    /// The end of the log here after its last append.
    pub(super) appended: Offset,
    /// The size of its next message, where an old broker has cut that off.
    pub(super) needs_bytes: i32,
    pub(super) has_succeeded: bool,
}

#[derive(Clone)]
pub(super) struct SourcePartition {
    pub(super) topic: Arc<str>,
    pub(super) topic_id: Option<TopicId>,
    pub(super) leader_epoch: Option<LeaderEpoch>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Mirror(Trust),
    /// `last_epoch` is that of the source's last batch, by which the source tells of a cut.
    Merge {
        origin: Origin,
        stored: Option<Offset>,
        last_epoch: Option<LeaderEpoch>,
    },
}

/// Whether the source still has what the mirror has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    /// It fetches its own last batch, to compare.
    Comparing,
    /// The source has not committed that batch. Only a fetch past it tells whether a new leader is
    /// about to, or does not have it.
    Probing,
    Verified,
}

/// Why a partition is no longer fetched.
#[derive(Clone)]
pub(super) enum Trouble {
    /// It is shown only if it comes again and again.
    Passing(String),
    Failure(String),
    /// The source no longer has what the mirror has.
    Diverged(String),
}

impl Pull {
    pub(super) fn partition(&self, engine: &Engine) -> Result<Partition, PartitionError> {
        engine.partition(self.id)?.at_epoch(Some(self.epoch))
    }

    pub(super) fn fetch_offset(&self) -> Offset {
        let back = matches!(self.kind, Kind::Mirror(Trust::Comparing));
        Offset::new(self.position.get() - i64::from(back)).unwrap_or_default()
    }

    pub(super) fn forget_epoch(&mut self) {
        if let Kind::Merge { last_epoch, .. } = &mut self.kind {
            *last_epoch = None;
        }
    }

    /// As the source's tools name it.
    pub(super) fn name(&self) -> String {
        format!("{}-{}", self.source.topic, self.id.index)
    }

    pub(super) fn mark(&self) -> Mark {
        let (origin, stored) = match self.kind {
            Kind::Mirror(_) => (None, None),
            Kind::Merge { origin, stored, .. } => (Some(origin), stored),
        };
        let (source_topic, position) = (Arc::clone(&self.source.topic), self.position);
        Mark {
            source_topic,
            origin,
            bookmark: Bookmark { position, stored },
            appended: self.appended,
        }
    }

    pub(super) fn unreadable(&self, error: BatchError) -> Trouble {
        Trouble::Failure(format!(
            "cannot read the source's {} at {}: {error}",
            self.name(),
            self.position
        ))
    }

    pub(super) fn refused(&self, error: ClientError) -> Trouble {
        let topic = &self.source.topic;
        match error.code() {
            Some(ErrorCode::TopicAuthorizationFailed) => {
                Trouble::Failure(format!("the source's user may not read topic {topic}"))
            }
            Some(ErrorCode::UnknownTopicOrPartition | ErrorCode::UnknownTopicId) => {
                Trouble::Passing(format!("the source has no partition {}", self.name()))
            }
            Some(code) if code.is_retriable() => Trouble::Passing(format!("the source's {error}")),
            Some(_) => Trouble::Failure(format!("the source's {error}")),
            None => Trouble::Failure(error.to_string()),
        }
    }
}

impl From<PartitionError> for Trouble {
    fn from(error: PartitionError) -> Self {
        use PartitionError::{FencedEpoch, NotLeader, Unknown, UnknownEpoch};
        let text = format!("cannot append here: {error}");
        match error {
            FencedEpoch | NotLeader | Unknown | UnknownEpoch => Self::Passing(text),
            _ => Self::Failure(text),
        }
    }
}

impl From<AppendError> for Trouble {
    fn from(error: AppendError) -> Self {
        PartitionError::from(error).into()
    }
}

impl From<StorageError> for Trouble {
    fn from(error: StorageError) -> Self {
        PartitionError::from(error).into()
    }
}
