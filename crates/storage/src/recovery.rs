//! Opens a store: reads the manifest, replays the journal into the segments, checks each log's
//! tail, and syncs what it keeps.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use klamm_protocol::{PartitionId, TopicId};
use parking_lot::{Mutex, RwLock};

use crate::checkpoint::CheckpointQueue;
use crate::disk::Disk;
use crate::error::{Context, Result, StorageError};
use crate::graveyard::Graveyard;
use crate::journal::{Journal, Replayed};
use crate::layout::{Layout, Part, SegmentName};
use crate::log::{Log, LogRecord};
use crate::manifest::{Frame, Manifest};
use crate::notes::Notes;
use crate::offline::OfflineLogs;
use crate::reserve::Reserve;
use crate::round::RoundQueue;
use crate::segment::{Files, Segment, StoredIndex};
use crate::store::{Catalog, Shared, Store, StoreOptions};
use crate::times::Times;

type Records = HashMap<PartitionId, (LogRecord, Notes)>;

impl Store {
    /// Opens the store in the existing folder `root`, or makes one there. Topics that `was_deleted`
    /// names are removed. A damaged log is opened offline, and the others are served.
    pub fn open(
        disk: Arc<dyn Disk>,
        root: PathBuf,
        options: StoreOptions,
        was_deleted: impl Fn(TopicId) -> bool,
        now_ms: i64,
    ) -> Result<Self> {
        let files = Files::new(disk, Layout::new(root), options.max_open_files.max(1));
        let reserve = Reserve::new(Arc::clone(&files), options.reserve_bytes);
        reserve.insist(|| create_if_new(&files))?;
        let (manifest, stored) = Manifest::open(&files, options.manifest_slack_bytes)?;
        let (times, mut noted_times) = Times::open(&files)?;
        let shared = Arc::new(Shared {
            options,
            times,
            ring_sizes: Default::default(),
            reserve,
            manifest: Mutex::new(manifest),
            offline: OfflineLogs::default(),
            files: Arc::clone(&files),
            producer_expiry_ms: options.producer_expiry_ms.into(),
            rounds: RoundQueue::default(),
            checkpoints: CheckpointQueue::new(options.checkpoint_bytes),
        });
        let mut records: Records =
            stored.logs.into_iter().map(|(id, record)| (id, (record, Notes::default()))).collect();
        for (id, mut notes) in stored.notes {
            let (record, own_notes) = records.entry(id).or_default();
            notes.keep_beyond(record.branch, record.end);
            record.vouched = record.vouched.min(notes.ceiling(record.branch));
            *own_notes = notes;
        }

        // Deleted topics go first, since the replay may need their space.
        let graveyard = Graveyard::new(&files);
        let listed = records.keys().chain(stored.reserved.keys()).map(|id| id.topic);
        let topics = topics_on_disk(&files)?.into_iter().chain(listed);
        for topic in topics.collect::<HashSet<_>>().into_iter().filter(|&t| was_deleted(t)) {
            graveyard.bury(Vec::new(), Some(topic), now_ms);
        }
        graveyard.clear(now_ms);
        records.retain(|id, _| !was_deleted(id.topic));

        let mut replay =
            Replay { shared: &shared, records, segments: HashMap::new(), failed: HashMap::new() };
        let journal =
            Journal::replay(&files, options.journal_file_bytes, stored.journal_start, |entry| {
                if was_deleted(entry.partition.topic) { Ok(()) } else { replay.apply(&entry) }
            })?;
        let Replay { mut records, mut failed, .. } = replay;

        let mut found = segments_on_disk(&files, &was_deleted)?;
        for &id in records.keys() {
            found.entry(id).or_default();
        }
        let mut catalog = Catalog::default();
        for (id, reserved) in stored.reserved.into_iter().filter(|it| !was_deleted(it.0.topic)) {
            catalog.insert(Log::in_memory(id, &shared, reserved));
        }
        let mut damaged = Frame::default();
        for (id, names) in found {
            let (record, notes) = records.remove(&id).unwrap_or_default();
            let times = noted_times.remove(&id).unwrap_or_default();
            let recovered = match failed.remove(&id) {
                Some(cause) => Err(cause),
                None => Log::recover(id, &shared, &record, &notes, &times, names.clone(), now_ms),
            };
            catalog.insert(match recovered {
                Ok(log) => log,
                Err(cause @ StorageError::Damaged { .. }) => {
                    tracing::error!(partition = %id, "offline: {cause}");
                    let branch = notes.forks.last().map_or(record.branch, |fork| fork.branch);
                    // The next start must come to the same verdict, and a repaired file must get
                    // its replay.
                    let needs_journal =
                        record.vouched > record.end.min(notes.ceiling(record.branch));
                    shared.offline.add(id, needs_journal);
                    damaged.logs.extend(needs_journal.then_some((id, record)));
                    Log::offline(id, &shared, cause, branch, names)
                }
                Err(error) => return Err(error),
            });
        }

        let store = Self {
            shared,
            catalog: RwLock::new(catalog),
            journal: Mutex::new(journal),
            checkpointing: Mutex::default(),
            graveyard,
        };
        store.checkpoint_with(damaged, now_ms)?;
        store.shared.times.clear()?;
        Ok(store)
    }
}

struct Replay<'a> {
    shared: &'a Shared,
    records: Records,
    segments: HashMap<SegmentName, Arc<Segment>>,
    failed: HashMap<PartitionId, StorageError>,
}

impl Replay<'_> {
    /// Writes the batch again even if the segment seems to hold it: after a failed sync, the page
    /// cache may hold what the disk does not.
    fn apply(&mut self, entry: &Replayed<'_>) -> Result<()> {
        let (record, notes) = self.records.entry(entry.partition).or_default();
        if entry.branch < record.branch {
            return Ok(());
        }
        let ceiling = notes.ceiling(entry.branch);
        record.vouched = record.vouched.max(entry.end.min(ceiling));
        let is_news = (entry.branch, entry.end) > (record.branch, record.end);
        // A segment that was cut whole may be gone.
        let batch = entry.batch.filter(|(name, ..)| is_news && name.base < ceiling);
        let Some((name, position, batch)) = batch else { return Ok(()) };
        let files = &self.shared.files;
        let segment = self.segments.entry(name);
        let segment = segment.or_insert_with(|| Segment::new(files, name, StoredIndex::default()));
        let cause = match self.shared.reserve.insist(|| segment.write([batch], position)) {
            Err(cause @ StorageError::Damaged { .. }) => cause,
            Err(error) if error.io_kind() == Some(std::io::ErrorKind::NotFound) => {
                StorageError::damaged(segment.path(Part::Data), 0, "the file is missing")
            }
            outcome => return outcome,
        };
        self.failed.entry(entry.partition).or_insert(cause);
        Ok(())
    }
}

fn create_if_new(files: &Files) -> Result<()> {
    let (disk, layout) = (&files.disk, &files.layout);
    let names = disk.list(layout.root()).context("list", layout.root())?;
    if names.iter().any(|name| layout.root().join(name) == layout.manifest()) {
        return Ok(());
    }
    for dir in [layout.topics_dir(), layout.journal_dir()] {
        disk.create_dir(&dir).context("create", &dir)?;
    }
    if !topics_on_disk(files)?.is_empty() {
        let cause = "the file is missing, though there are logs beside it";
        return Err(StorageError::damaged(layout.manifest(), 0, cause));
    }
    // Whoever finds the manifest must find the folders too.
    files.sync_dir(layout.root())?;
    Manifest::create(files)
}

fn topics_on_disk(files: &Files) -> Result<Vec<TopicId>> {
    let dir = files.layout.topics_dir();
    let names = files.disk.list(&dir).context("list", &dir)?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
}

/// The segments that have a data file. An index without one is removed.
fn segments_on_disk(
    files: &Arc<Files>,
    was_deleted: impl Fn(TopicId) -> bool,
) -> Result<BTreeMap<PartitionId, BTreeSet<SegmentName>>> {
    let mut found: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for topic in topics_on_disk(files)?.into_iter().filter(|&topic| !was_deleted(topic)) {
        let dir = files.layout.topic_dir(topic);
        let names = files.disk.list(&dir).context("list", &dir)?;
        let (data, indexes): (Vec<_>, Vec<_>) = names
            .iter()
            .filter_map(|name| SegmentName::parse(topic, name))
            .partition(|&(_, part)| part == Part::Data);
        for (name, _) in data {
            found.entry(name.partition).or_default().insert(name);
        }
        for (name, _) in indexes {
            if !found.get(&name.partition).is_some_and(|names| names.contains(&name)) {
                Segment::new(files, name, StoredIndex::default()).remove()?;
            }
        }
    }
    Ok(found)
}
