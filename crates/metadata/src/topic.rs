//! A topic, as the image holds it.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::TopicId;
use serde::{Deserialize, Serialize};

use crate::{Mirror, Partition, Phase, TopicName};

/// A change to one partition copies this many, however wide its topic is.
const PAGE: usize = 64;

pub(crate) const ACKED: &str = "klamm.retention.acked";
/// A topic has it among its own settings if and only if it is a memory topic.
pub(crate) const STORAGE: &str = "klamm.storage";

/// The settings that somebody chose for a topic or a broker, by key.
pub type Overrides = BTreeMap<String, String>;

pub(crate) fn size_bytes(overrides: &Overrides) -> usize {
    overrides.iter().map(|(key, value)| key.len() + value.len()).sum()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: TopicName,
    /// The metadata's version when it was made, so it is higher than that of any earlier namesake.
    pub generation: u64,
    pub overrides: Overrides,
    pub mirror: Option<Arc<Mirror>>,
    /// The settings of its namespace and its tenant. The image keeps them up to date.
    #[serde(skip)]
    pub(crate) inherited: Option<Arc<Overrides>>,
    /// All but the last are full.
    pages: Vec<Arc<[Partition]>>,
}

impl Topic {
    pub const PARTITIONED: &str = "klamm.pulsar.partitioned";

    pub(crate) fn new(id: TopicId, name: TopicName, overrides: Overrides) -> Self {
        Self {
            id,
            name,
            generation: 0,
            overrides,
            mirror: None,
            inherited: None,
            pages: Vec::new(),
        }
    }

    /// Whether both have the same settings, their own and those of their namespace and tenant.
    pub fn has_settings_of(&self, other: &Self) -> bool {
        self.overrides == other.overrides && self.inherited == other.inherited
    }

    /// The value that it, its namespace or its tenant has for a key.
    pub(crate) fn chosen(&self, key: &str) -> Option<&str> {
        self.overrides.get(key).or_else(|| self.inherited.as_ref()?.get(key)).map(String::as_str)
    }

    /// Whether committed offsets decide how long it keeps its records, and so must not expire.
    pub fn is_kept_until_acked(&self) -> bool {
        self.chosen(ACKED) == Some("true")
    }

    /// Its phase as a mirror, unless it takes writes.
    pub fn read_only(&self) -> Option<Phase> {
        self.mirror.as_ref().map(|mirror| mirror.phase).filter(|&phase| phase != Phase::Open)
    }

    /// To Pulsar's clients, a topic with one partition has none unless it says so.
    pub fn is_partitioned(&self) -> bool {
        self.width() > 1 || self.chosen(Self::PARTITIONED) == Some("true")
    }

    pub fn is_in_memory(&self) -> bool {
        self.overrides.contains_key(STORAGE)
    }

    pub fn partition(&self, index: i32) -> Option<&Partition> {
        let index = usize::try_from(index).ok()?;
        self.pages.get(index / PAGE)?.get(index % PAGE)
    }

    pub fn partition_count(&self) -> i32 {
        i32::try_from(self.width()).expect("the controller limits a topic's partitions")
    }

    /// Each partition with its index.
    pub fn partitions(&self) -> impl Iterator<Item = (i32, &Partition)> {
        (0..).zip(self.pages.iter().flat_map(|page| page.iter()))
    }

    /// Those that differ from an earlier state of the topic, at the cost of what differs.
    pub fn partitions_changed_since<'a>(
        &'a self,
        earlier: Option<&'a Self>,
    ) -> impl Iterator<Item = (i32, &'a Partition)> {
        let is_shared = move |number: usize, page| {
            earlier.and_then(|it| it.pages.get(number)).is_some_and(|old| Arc::ptr_eq(old, page))
        };
        let pages = self.pages.iter().enumerate().filter(move |&(n, page)| !is_shared(n, page));
        pages
            .flat_map(|(number, page)| ((number * PAGE) as i32..).zip(page.iter()))
            .filter(move |&(index, now)| earlier.and_then(|it| it.partition(index)) != Some(now))
    }

    pub fn replication_factor(&self) -> usize {
        self.partition(0).map_or(0, |partition| partition.target().len())
    }

    pub(crate) fn width(&self) -> usize {
        self.pages.last().map_or(0, |last| (self.pages.len() - 1) * PAGE + last.len())
    }

    pub(crate) fn extend(&mut self, partitions: &[Partition]) {
        let open = self.pages.pop_if(|last| last.len() < PAGE);
        let tail = [open.as_deref().unwrap_or_default(), partitions].concat();
        self.pages.extend(tail.chunks(PAGE).map(Arc::from));
    }

    pub(crate) fn replace(&mut self, index: i32, partition: Partition) {
        let index = index as usize;
        Arc::make_mut(&mut self.pages[index / PAGE])[index % PAGE] = partition;
    }
}
