//! The partitions that one client follows, for one request or for a session.
//!
//! A partition is either in the queue, because there may be something to tell, or it is watched and
//! costs nothing. So a request's work follows what changed, not how much the client follows.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use klamm_metadata::Operation;
use klamm_protocol::{Compression, Offset};
use klamm_security::Session;
use klamm_storage::Bounds;

use super::reading::Read;
use super::{Abilities, News, PartitionKey, Records, Want};
use crate::watch::Watcher;
use crate::{Engine, LocalTopic, Partition, PartitionError, TopicKey};

#[derive(Default)]
pub(super) struct Reader {
    numbers: HashMap<PartitionKey, usize>,
    entries: HashMap<usize, Entry>,
    next_number: usize,
    /// In the order in which they share the reply's bytes.
    queue: Vec<usize>,
    watcher: Arc<Watcher>,
    weight: usize,
}

struct Entry {
    key: PartitionKey,
    want: Want,
    /// What the last look found, until something changes.
    seen: Option<Result<(Partition, Bounds), PartitionError>>,
    /// The start, the last stable offset and the high watermark that the client knows.
    told: Option<[Offset; 3]>,
    queued: bool,
    watched: bool,
}

impl Reader {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Roughly its memory, counted in partitions.
    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    pub(super) fn update(&mut self, wants: Vec<(PartitionKey, Want)>, forgotten: &[PartitionKey]) {
        for (key, want) in wants {
            let number = *self.numbers.entry(key).or_insert_with_key(|key| {
                self.next_number += 1;
                self.weight += key.weight();
                let (key, told) = (key.clone(), None);
                let entry = Entry { key, want, seen: None, told, queued: false, watched: false };
                self.entries.insert(self.next_number, entry);
                self.next_number
            });
            self.enqueue(number).expect("every number has its entry").want = want;
        }
        for key in forgotten {
            if let Some(number) = self.numbers.remove(key) {
                self.entries.remove(&number);
                self.weight -= key.weight();
            }
        }
        if !forgotten.is_empty() {
            self.queue.retain(|number| self.entries.contains_key(number));
        }
    }

    /// Looks at whatever has changed since the last look.
    pub(super) fn look(
        &mut self,
        engine: &Engine,
        session: &Session,
        abilities: &Abilities,
    ) -> &mut Self {
        for number in self.watcher.take_changed() {
            if let Some(entry) = self.enqueue(number) {
                entry.watched = false;
            }
        }
        let mut last_topic: Option<(TopicKey, Result<LocalTopic<'_>, PartitionError>)> = None;
        for &number in &self.queue {
            let Some(entry) = self.entries.get_mut(&number).filter(|entry| entry.seen.is_none())
            else {
                continue;
            };
            let key = &entry.key.topic;
            last_topic.take_if(|(last_key, _)| last_key != key);
            let find = || match (key, abilities.follower) {
                // A follower copies every namespace.
                (TopicKey::Id(Some(id)), Some(_)) => {
                    engine.topic_in(&engine.image(), *id).ok_or(PartitionError::UnknownTopicId)
                }
                // At every look, so that a session outlives no right.
                _ => engine.authorized_topic(session, Operation::Read, key),
            };
            let (_, topic) = last_topic.get_or_insert_with(|| (key.clone(), find()));
            let partition =
                topic.as_ref().map_err(Clone::clone).and_then(|topic| match abilities.rack {
                    Some(_) => topic.in_sync(entry.key.index),
                    None => topic.partition(entry.key.index),
                });
            // Watching comes before reading the bounds, so that no append falls between the two.
            if let Ok(partition) = &partition
                && !std::mem::replace(&mut entry.watched, true)
            {
                partition.replica.watchers.add(&self.watcher, number);
            }
            entry.seen = Some(
                partition.and_then(|partition| entry.want.check(engine, partition, abilities)),
            );
        }
        self
    }

    pub(super) async fn changed(&self) {
        self.watcher.wait().await;
    }

    pub(super) fn has_error(&self) -> bool {
        self.queued().any(|entry| matches!(entry.seen, Some(Err(_))))
    }

    /// The partitions in the queue. The next look starts afresh with each.
    pub(super) fn take_partitions(&mut self) -> Vec<Partition> {
        let seen =
            self.queue.iter().filter_map(|number| self.entries.get_mut(number)?.seen.take()?.ok());
        seen.map(|(partition, _)| partition).collect()
    }

    /// The partitions that only the disk can answer for.
    pub(super) fn reads(&self, abilities: &Abilities, throttle_rate: u64) -> Vec<Read> {
        self.queued().filter_map(|entry| entry.read(abilities, throttle_rate)).collect()
    }

    /// Turns the queue into a reply. `results` answer [`Self::reads`].
    pub(super) fn report(
        &mut self,
        results: Vec<Result<News, PartitionError>>,
        abilities: &Abilities,
    ) -> Vec<(PartitionKey, Result<News, PartitionError>)> {
        let mut results = results.into_iter();
        let (mut reply, mut served) = (Vec::new(), Vec::new());
        for number in std::mem::take(&mut self.queue) {
            let Some(entry) = self.entries.get_mut(&number) else { continue };
            let read = entry.read(abilities, 0).and_then(|_| results.next());
            let Some(seen) = entry.seen.take() else { continue };
            let result = read.unwrap_or_else(|| seen.map(|(_, bounds)| News::of(bounds)));

            let told = result
                .as_ref()
                .ok()
                .map(|news| [news.bounds.start, news.bounds.stable, news.bounds.committed]);
            let has_records = result.as_ref().is_ok_and(|news| !news.records.is_empty());
            let has_fault = result.as_ref().map_or(true, |news| news.is_urgent);
            let is_behind =
                result.as_ref().is_ok_and(|news| entry.want.offset < Some(news.bounds.end));
            // Those that got records go to the back, or a busy partition would starve the others.
            entry.queued = is_behind || has_fault;
            if entry.queued {
                if has_records { &mut served } else { &mut self.queue }.push(number);
            }
            if std::mem::replace(&mut entry.told, told) != told || has_records || has_fault {
                reply.push((entry.key.clone(), result));
            }
        }
        self.queue.append(&mut served);
        reply
    }

    fn queued(&self) -> impl Iterator<Item = &Entry> {
        self.queue.iter().filter_map(|number| self.entries.get(number))
    }

    fn enqueue(&mut self, number: usize) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(&number)?;
        entry.seen = None;
        if !std::mem::replace(&mut entry.queued, true) {
            self.queue.push(number);
        }
        Some(entry)
    }
}

impl Entry {
    fn read(&self, abilities: &Abilities, throttle_rate: u64) -> Option<Read> {
        let (partition, bounds) = self.seen.as_ref()?.as_ref().ok()?;
        let Want { offset, max_bytes, last_fetched_epoch, start, .. } = self.want;
        let Abilities { isolation, reads_gaps, follower, .. } = *abilities;
        let offset = offset.filter(|&offset| {
            offset < bounds.readable(isolation)
                || last_fetched_epoch.is_some()
                || follower.is_some()
        })?;
        let (partition, told) = (partition.clone(), self.told.map(|[.., committed]| committed));
        Some(Read {
            partition,
            offset,
            max_bytes,
            last_fetched_epoch,
            isolation,
            reads_gaps,
            follower,
            start,
            told,
            throttle_rate,
        })
    }
}

impl Want {
    fn check(
        &self,
        engine: &Engine,
        partition: Partition,
        abilities: &Abilities,
    ) -> Result<(Partition, Bounds), PartitionError> {
        if abilities.conversion.is_some() && !partition.settings.converts_to_old_formats {
            return Err(PartitionError::NoConversion);
        }
        if !abilities.reads_zstd && partition.settings.compression == Some(Compression::Zstd) {
            return Err(PartitionError::NeedsZstd);
        }
        let partition = partition.at_epoch(self.leader_epoch)?;
        let bounds = partition.bounds()?;
        let offset = self.offset.ok_or(PartitionError::OutOfRange)?;
        if abilities.follower.is_some() {
            return Ok((partition, bounds));
        }
        if let Some(rack) = &abilities.rack {
            let image = engine.image();
            let is_near =
                |node| image.broker(node).is_some_and(|it| it.rack.as_deref() == Some(rack));
            match partition
                .as_leader(|leadership| leadership.holders(offset).find(|&it| is_near(it)))
            {
                Ok(Some(node)) if !is_near(engine.settings.node_id) => {
                    return Err(PartitionError::Nearer(node, bounds));
                }
                Ok(_) => {}
                // Only the leader can say that an offset is out of range.
                Err(error) => bounds.check(offset).or(Err(error))?,
            }
        }
        let is_forgiven = match offset < bounds.start {
            true => partition.has_floor(),
            // A client that is past the end and names its epoch is told where to go back to.
            false => self.last_fetched_epoch.is_some(),
        };
        if !is_forgiven {
            bounds.check(offset)?;
        }
        Ok((partition, bounds))
    }
}

impl PartitionKey {
    fn weight(&self) -> usize {
        match &self.topic {
            TopicKey::Name(name) => 1 + name.len() / 256,
            TopicKey::Id(_) => 1,
        }
    }
}

impl News {
    pub(super) fn of(bounds: Bounds) -> Self {
        Self {
            bounds,
            records: Records::InMemory(Bytes::new()),
            aborted: Vec::new(),
            times: Vec::new(),
            diverging: None,
            is_urgent: false,
        }
    }
}

impl Records {
    pub fn len(&self) -> usize {
        match self {
            Self::InMemory(bytes) => bytes.len(),
            Self::OnDisk(slice) => slice.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
