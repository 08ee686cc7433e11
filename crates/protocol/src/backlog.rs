//! Klamm's own addition to DescribeShareGroupOffsets 0, in a tagged field that Kafka ignores.
//!
//! A group of the request that has the tag may be of any kind, and each partition of its reply then
//! has a [`Backlog`] under the same tag.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// "KL".
const TAG: i32 = 0x4b4c;

type Tags = BTreeMap<i32, Bytes>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Backlog {
    /// Those that the group has yet to finish with. The next two are among them.
    pub records: u64,
    pub in_flight: u64,
    pub delayed: u64,
    /// Of the first of them, by its timestamp.
    pub age_ms: u64,
    pub trees: OpenTrees,
}

/// The tuple trees whose roots are in one partition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OpenTrees {
    pub count: u64,
    /// By `topic:group`: how many trees wait for it, and for how many records.
    pub stages: BTreeMap<String, (u64, u64)>,
    pub oldest: Vec<OpenTree>,
}

impl OpenTrees {
    pub const OLDEST_SHOWN: usize = 10;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenTree {
    pub offset: i64,
    pub attempt: u16,
    pub age_ms: u64,
    /// How many of its records are pending, by `topic:group`.
    pub waits_for: BTreeMap<String, u64>,
}

impl Backlog {
    pub fn request() -> Tags {
        [(TAG, Bytes::new())].into()
    }

    pub fn is_requested(tags: &Tags) -> bool {
        tags.contains_key(&TAG)
    }

    pub fn to_tags(&self) -> Tags {
        serde_json::to_vec(self).map(|json| (TAG, json.into())).into_iter().collect()
    }

    pub fn from_tags(tags: &Tags) -> Option<Self> {
        serde_json::from_slice(tags.get(&TAG)?).ok()
    }
}
