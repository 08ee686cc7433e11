//! A copy of the applied image in sled, from which a start goes on instead of replaying the log.
//!
//! sled's `flush` does not survive a power cut, so the copy may be old, damaged or gone. It is used
//! only if it proves to be whole and ours, and no failure here matters to anything else.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use klamm_metadata::{Image, Namespace, Record, SchemaId, Topic};
use klamm_protocol::crc32c;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use crate::format;
use crate::state_machine::{Applied, StateMachine};
use crate::stored::{Member, Progress};

const NAME: &str = "cache";
/// A copy of any other version is rebuilt, so this needs no finalizing.
const VERSION: u32 = 1;
/// Every other key holds a 256th of the namespaces, topics or schemas. A key for each topic would
/// cost sled kilobytes of memory a topic, and make it slower to read than the snapshot.
const SUMMARY_KEY: &[u8] = b"summary";
const SLED_CACHE_BYTES: u64 = 256 << 10;
/// Lets a burst of changes end before they are copied.
const DELAY: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Summary {
    format: u32,
    owner: Member,
    progress: Progress,
    cluster: Vec<Record>,
    fingerprints: Fingerprints,
}

/// By key. They show a value that is missing or stale.
type Fingerprints = BTreeMap<Key, u64>;

/// Namespaces sort first, since their topics inherit from them.
type Key = [u8; 2];

fn namespace_key(namespace: &Namespace) -> Key {
    [0, crc32c(&[namespace.as_str().as_bytes()]) as u8]
}

fn key(topic: &Topic) -> Key {
    [1, topic.id.uuid().as_bytes()[0]]
}

fn schema_key(namespace: &Namespace, id: SchemaId) -> Key {
    [2, namespace_key(namespace)[1].wrapping_add(id.0 as u8)]
}

fn fingerprint(frame: &[u8]) -> u64 {
    // A frame starts with its length and checksum.
    frame.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

pub(crate) struct Cache {
    path: PathBuf,
    owner: Member,
    /// Open only while there are changes, since an open sled holds memory.
    database: Option<sled::Db>,
    /// What sled holds. With `None` it must be emptied first.
    stored: Option<(Arc<Image>, Fingerprints)>,
}

impl Cache {
    pub(crate) fn new(folder: &Path, owner: Member) -> Self {
        Self { path: folder.join(NAME), owner, database: None, stored: None }
    }

    /// The copy, if there is a sound one that `is_usable` accepts.
    pub(crate) fn load(&mut self, is_usable: impl FnOnce(&Progress) -> bool) -> Option<Applied> {
        if !self.path.exists() {
            return None;
        }
        let read = std::panic::AssertUnwindSafe(|| self.read());
        let copy = std::panic::catch_unwind(read).ok().flatten();
        let copy = copy.filter(|applied| is_usable(&applied.progress));
        if copy.is_none() {
            tracing::info!("rebuilding the metadata cache from the log");
            // At once: a copy that is ahead of the log would seem to fit when the log had grown.
            self.discard();
        }
        copy
    }

    fn read(&mut self) -> Option<Applied> {
        let database = self.open().ok()?;
        let (summary, _): (Summary, _) = format::decode(&database.get(SUMMARY_KEY).ok()??)?;
        if summary.format != VERSION || summary.owner != self.owner {
            return None;
        }
        let version = summary.progress.index()?;
        let mut image = Image::default();
        image.apply(version, &summary.cluster);
        for (key, expected) in &summary.fingerprints {
            let frame = database.get(key).ok()?.filter(|frame| fingerprint(frame) == *expected)?;
            image.apply(version, &format::decode::<Vec<Record>>(&frame)?.0);
        }
        let image = Arc::new(image);
        self.stored = Some((image.clone(), summary.fingerprints));
        Some(Applied { progress: summary.progress, image })
    }

    fn open(&mut self) -> sled::Result<sled::Db> {
        if let Some(database) = &self.database {
            return Ok(database.clone());
        }
        let config = sled::Config::new()
            .path(&self.path)
            .cache_capacity(SLED_CACHE_BYTES)
            .flush_every_ms(None);
        Ok(self.database.insert(config.open()?).clone())
    }

    fn discard(&mut self) {
        (self.database, self.stored) = (None, None);
        // What cannot be removed fails its checks again at the next start.
        let _ = std::fs::remove_dir_all(&self.path);
    }

    /// Writes what changed since the last time.
    fn store(&mut self, applied: &Applied) -> sled::Result<()> {
        let (before, mut fingerprints) = self.stored.take().unwrap_or_else(|| {
            self.discard();
            Default::default()
        });
        let changed =
            applied.image.topics_changed_since(&before).filter_map(|(was, is)| was.or(is));
        let tenancy = applied.image.tenancy();
        let spaces = tenancy.changed_since(before.tenancy()).map(namespace_key);
        let mut values: BTreeMap<Key, Vec<Record>> =
            changed.map(|topic| key(topic)).chain(spaces).map(|key| (key, Vec::new())).collect();
        for namespace in tenancy.changed_since(before.tenancy()) {
            let [was, is] = [before.tenancy(), tenancy]
                .map(|it| it.space(namespace).map(|it| it.registry.clone()).unwrap_or_default());
            let changed = is.schemas_changed_since(&was);
            values.extend(changed.map(|id| (schema_key(namespace, id), Vec::new())));
        }
        for (namespace, space) in tenancy.spaces() {
            if space.registry.schemas().len() > 0 {
                for (key, records) in values.range_mut([2, 0]..) {
                    let is_here = |id| schema_key(namespace, id) == *key;
                    records.extend(space.schema_records(namespace, is_here));
                }
            }
            if let Some(records) = values.get_mut(&namespace_key(namespace)) {
                records.extend(space.records(namespace));
            }
        }
        for topic in applied.image.topics() {
            if let Some(records) = values.get_mut(&key(topic)) {
                records.push(Record::Topic(topic.clone()));
            }
        }
        let mut batch = sled::Batch::default();
        for (key, records) in values {
            let frame = format::frame(&records);
            fingerprints.insert(key, fingerprint(&frame));
            batch.insert(&key, frame);
        }
        let summary = Summary {
            format: VERSION,
            owner: self.owner,
            progress: applied.progress.clone(),
            cluster: applied.image.cluster_records().collect(),
            fingerprints,
        };
        batch.insert(SUMMARY_KEY, format::frame(&summary));
        let database = self.open()?;
        database.apply_batch(batch)?;
        database.flush()?;
        self.stored = Some((applied.image.clone(), summary.fingerprints));
        Ok(())
    }

    /// Brings the copy up to date, and closes sled if it already was. `None` if sled panicked.
    async fn refresh(mut self, applied: Arc<Applied>) -> Option<Self> {
        let work = move || {
            let version = applied.image.version();
            if self.stored.as_ref().is_some_and(|(image, _)| image.version() == version) {
                self.database = None;
            } else if let Err(error) = self.store(&applied) {
                tracing::debug!(%error, "cannot write the metadata cache");
                self.discard();
            }
            self
        };
        spawn_blocking(work).await.ok()
    }

    /// Follows the image until `stop` fires or is dropped. It has no timer while nothing changes.
    pub(crate) async fn follow(
        mut self,
        machine: StateMachine,
        mut stop: oneshot::Receiver<()>,
    ) -> Option<()> {
        let mut changes = machine.watch();
        changes.mark_changed();
        loop {
            let is_open = self.database.is_some();
            let due = async {
                if !is_open {
                    let _ = changes.changed().await;
                }
                tokio::time::sleep(DELAY).await;
            };
            tokio::select! {
                () = due => changes.mark_unchanged(),
                _ = &mut stop => break,
            }
            self = self.refresh(machine.applied()).await?;
        }
        let cache = self.refresh(machine.applied()).await?;
        spawn_blocking(move || drop(cache)).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use klamm_metadata::{
        Command, DirectoryId, Layout, NewTopic, TenancyChange, TopicName, decide,
    };
    use klamm_protocol::{NodeId, TopicId};
    use openraft::impls::leader_id_adv::LeaderId;

    use super::*;

    const ME: Member =
        Member { node: NodeId::ZERO, directory: DirectoryId::new(uuid::Uuid::max()) };

    fn run(applied: &mut Applied, command: Command) {
        let index = applied.image.version() + 1;
        let records = decide(&applied.image, command).unwrap().records;
        Arc::make_mut(&mut applied.image).apply(index, &records);
        applied.progress.last =
            Some(openraft::LogId::new(LeaderId { term: 1, node_id: ME }, index).into());
    }

    /// From outside, a cache that is never believed looks just like one that works.
    #[test]
    fn what_was_stored_bit_by_bit_is_loaded_whole() {
        let dir = tempfile::tempdir().unwrap();
        let mut cache = Cache::new(dir.path(), ME);
        let mut applied = Applied::default();
        run(&mut applied, Command::RegisterBroker(Default::default()));
        for round in 0..3 {
            for n in 0..300 {
                let namespace = Namespace::new("public", &format!("{round}.{n}")).unwrap();
                let name = TopicName::new(&namespace, "t").unwrap();
                let overrides = [("retention.ms".into(), n.to_string())].into();
                let creation = TenancyChange::CreateNamespace { namespace, overrides };
                run(&mut applied, Command::ChangeTenancy(creation));
                let layout = Layout::Spread { partitions: 2, replication_factor: 1 };
                let new =
                    NewTopic { id: TopicId::random(), name, layout, overrides: Default::default() };
                run(&mut applied, Command::CreateTopic(new));
            }
            let doomed = applied.image.topics().next().unwrap().id;
            run(&mut applied, Command::DeleteTopic(doomed));
            let namespace = Namespace::new("public", &format!("0.{round}")).unwrap();
            let deletion = TenancyChange::DeleteNamespace { namespace, force: true };
            run(&mut applied, Command::ChangeTenancy(deletion));
            cache.store(&applied).unwrap();
            assert!(cache.load(|_| true).unwrap().image == applied.image);
        }

        let stale = format::frame(&Vec::<Record>::new());
        cache.open().unwrap().insert(key(applied.image.topics().next().unwrap()), stale).unwrap();
        assert!(cache.load(|_| true).is_none());
    }
}
