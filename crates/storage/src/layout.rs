//! Where each file lies. No name holds any text of a user's.

use std::path::{Path, PathBuf};

use klamm_protocol::{Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

pub(crate) struct Layout {
    root: PathBuf,
}

/// How often a log had been cut when something was written. Offsets come again after a cut, but
/// never on the same branch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Branch(pub(crate) u32);

impl Branch {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Names a segment. Each compaction writes a new revision beside the old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentName {
    pub(crate) partition: PartitionId,
    pub(crate) base: Offset,
    pub(crate) revision: u32,
    pub(crate) branch: Branch,
}

/// The two files of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Data,
    Index,
}

impl Part {
    pub(crate) const BOTH: [Self; 2] = [Self::Data, Self::Index];

    fn extension(self) -> &'static str {
        match self {
            Self::Data => "log",
            Self::Index => "index",
        }
    }
}

impl SegmentName {
    /// A segment as appends make it.
    pub(crate) fn original(partition: PartitionId, base: Offset, branch: Branch) -> Self {
        Self { partition, base, revision: 0, branch }
    }

    /// `None` for a file that is not ours.
    pub(crate) fn parse(topic: TopicId, file_name: &str) -> Option<(Self, Part)> {
        let (stem, extension) = file_name.rsplit_once('.')?;
        let part = Part::BOTH.into_iter().find(|part| part.extension() == extension)?;
        let mut numbers = stem.split('-');
        let name = Self {
            partition: PartitionId { topic, index: numbers.next()?.parse().ok()? },
            base: Offset::new(numbers.next()?.parse().ok()?)?,
            revision: numbers.next()?.parse().ok()?,
            branch: Branch(numbers.next().unwrap_or("0").parse().ok()?),
        };
        (name.file_name(part) == file_name).then_some((name, part))
    }

    fn file_name(self, part: Part) -> String {
        let Self { partition, base, revision, branch: Branch(cuts) } = self;
        let branch = if cuts > 0 { format!("-{cuts}") } else { String::new() };
        format!("{}-{base:020}-{revision}{branch}.{}", partition.index, part.extension())
    }
}

impl Layout {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn manifest(&self) -> PathBuf {
        self.root.join("manifest")
    }

    pub(crate) fn reserve(&self) -> PathBuf {
        self.root.join("reserve")
    }

    pub(crate) fn times(&self, slot: usize) -> PathBuf {
        self.root.join(format!("times-{slot}"))
    }

    pub(crate) fn journal_dir(&self) -> PathBuf {
        self.root.join("journal")
    }

    pub(crate) fn journal(&self, slot: u32) -> PathBuf {
        self.journal_dir().join(slot.to_string())
    }

    pub(crate) fn topics_dir(&self) -> PathBuf {
        self.root.join("topics")
    }

    pub(crate) fn topic_dir(&self, topic: TopicId) -> PathBuf {
        self.topics_dir().join(topic.to_string())
    }

    /// Where a repair keeps a damaged file.
    pub(crate) fn damaged(&self, name: SegmentName) -> PathBuf {
        let folder = self.root.join("damaged").join(name.partition.topic.to_string());
        folder.join(name.file_name(Part::Data))
    }

    pub(crate) fn segment(&self, name: SegmentName, part: Part) -> PathBuf {
        self.topic_dir(name.partition.topic).join(name.file_name(part))
    }
}
