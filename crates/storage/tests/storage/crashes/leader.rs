//! Logs that are appended to, and have no followers.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use klamm_protocol::batch::{CheckedBatch, ProducerStamp};
use klamm_protocol::{Compression, PartitionId, ProducerId, TopicId};
use klamm_storage::*;

use super::Scenario;
use crate::rig::*;
use crate::sim_disk::SimDisk;

struct Model {
    id: PartitionId,
    compacted: bool,
    ttl_ms: Option<i64>,
    durability: Durability,
    /// Everything appended; a record's index is its offset.
    rows: Vec<Row>,
    batches: Vec<(CheckedBatch, Appended)>,
    /// So many of the last rows were refused, but could not be taken back.
    in_doubt: usize,
    /// The end of the last append, if that was made under `sync`.
    awaited: Option<usize>,
    /// Records below this were promised to survive a power cut.
    safe: usize,
    /// The start may not be before the first of these, nor after the second.
    start: (usize, usize),
}

pub(super) struct World {
    rng: fastrand::Rng,
    logs: Vec<Model>,
    deleted: HashSet<TopicId>,
    next_topic: u128,
    now_ms: i64,
}

impl World {
    fn create_topic(&mut self, partitions: i32) {
        self.next_topic += 1;
        for index in 0..partitions {
            self.logs.push(Model {
                id: partition(self.next_topic, index),
                compacted: self.rng.u32(..3) == 0,
                ttl_ms: self.rng.bool().then_some(3_000),
                durability: if self.rng.u32(..4) == 0 { Durability::Os } else { Durability::Sync },
                rows: vec![],
                batches: vec![],
                in_doubt: 0,
                awaited: None,
                safe: 0,
                start: (0, 0),
            });
        }
    }

    fn append(&mut self, store: &Store, which: usize) {
        let (rng, model) = (&mut self.rng, &mut self.logs[which]);
        if rng.u32(..30) == 0 {
            model.durability = rng.choice([Durability::Os, Durability::Sync]).unwrap();
        }
        let rows: Vec<Row> = (0..rng.usize(1..5))
            .map(|_| Row {
                timestamp: self.now_ms,
                key: format!("k{}", rng.u32(..8)),
                value: (rng.u32(..6) > 0).then(|| rng.u32(..).to_string().repeat(rng.usize(1..12))),
            })
            .collect();
        let base_sequence = model.rows.len() as i32;
        let stamp = ProducerStamp { id: ProducerId::ZERO, epoch: 0, base_sequence };
        let codec = if rng.u32(..8) == 0 { Compression::Snappy } else { Compression::None };
        let batch = batch(&rows, codec, Some(stamp));
        let options = AppendOptions {
            durability: model.durability,
            segment_bytes: 1_200,
            admission: if rng.u32(..10) == 0 { Admission::Own } else { Admission::Client },
            lifespan: Lifespan { ttl_ms: model.ttl_ms, ..Lifespan::UNLIMITED },
            ..APPEND
        };
        let log = alone(store, model.id);
        let before = log.bounds();
        match log.append(&batch, &options, self.now_ms) {
            Ok(appended) => {
                assert_eq!(appended.base_offset.get() as usize, model.rows.len());
                model.rows.extend(rows);
                model.batches.push((batch, appended));
                model.awaited = (model.durability == Durability::Sync).then_some(model.rows.len());
            }
            Err(AppendError::Storage(_)) => {
                if let (Ok(Bounds { end, .. }), Err(_offline)) = (before, log.bounds()) {
                    let (next_offset, max_timestamp) = (end + rows.len() as u32, self.now_ms);
                    let appended = Appended { base_offset: end, next_offset, max_timestamp };
                    model.batches.push((batch, appended));
                    model.in_doubt = rows.len();
                    model.rows.extend(rows);
                }
            }
            Err(refusal) => panic!("{refusal}"),
        }
    }

    fn append_anywhere(&mut self, store: &Store) {
        let which = self.rng.usize(..self.logs.len().min(4));
        self.append(store, which);
    }

    fn note_commits(&mut self, store: &Store) {
        for model in &mut self.logs {
            let committed = alone(store, model.id).bounds().map_or(0, |b| b.committed.get());
            model.safe =
                model.safe.max(model.awaited.filter(|&end| end as i64 <= committed).unwrap_or(0));
        }
    }
}

/// One step of work. The world is unlocked while the store syncs, so that appends can come between.
fn step(world: &Mutex<World>, store: &Store) {
    let mut w = world.lock().unwrap();
    w.now_ms += w.rng.i64(0..100);
    let (now_ms, count) = (w.now_ms, w.logs.len());
    let which = w.rng.usize(..count.min(4));
    let log = alone(store, w.logs[which].id);
    let start_of = |log: &Log| log.bounds().map(|bounds| bounds.start.get() as usize);
    match w.rng.u32(..100) {
        0..50 => w.append_anywhere(store),
        50..53 => (0..count).for_each(|which| w.append(store, which)),
        53..80 => {
            drop(w);
            store.run_round(|_| {});
            world.lock().unwrap().note_commits(store);
        }
        80..86 => {
            if w.rng.u32(..4) == 0 {
                store.scrub_journal();
            }
            let before: Vec<_> = w.logs.iter().map(|m| store.log(m.id).unwrap().bounds()).collect();
            drop(w);
            if store.checkpoint(now_ms).is_ok() {
                for (model, before) in world.lock().unwrap().logs.iter_mut().zip(before) {
                    if let (Ok(before), Ok(_)) = (before, alone(store, model.id).bounds()) {
                        model.safe = model.safe.max(before.end.get() as usize);
                        model.start.0 = before.start.get() as usize;
                    }
                }
            }
        }
        86..88 => {
            let end = w.logs[which].rows.len() as i64;
            if let Ok(start) = log.delete_before(offset(w.rng.i64(0..=end))) {
                w.logs[which].start.1 = start.get() as usize;
            }
            drop(w);
            let _ = log.shed();
        }
        88..99 => {
            let compaction = Compaction {
                segment_bytes: 2_000,
                key_map_bytes: w.rng.choice([200, 1 << 20]).unwrap(),
                max_lag_ms: w.rng.choice([500, i64::MAX]).unwrap(),
                ..COMPACTION
            };
            let upkeep = match w.logs[which].compacted {
                true => Upkeep { compaction: Some(compaction), ..Upkeep::default() },
                false => Upkeep {
                    retention: Retention { ms: Some(4_000), bytes: Some(5_000) },
                    compaction: None,
                },
            };
            let ttl_ms = w.logs[which].ttl_ms;
            drop(w);
            let _ = ttl_ms.map(|ttl_ms| log.expire(ttl_ms, now_ms));
            let _ = log.keep_up(&upkeep, now_ms, &AtomicBool::new(false));
            if let Ok(start) = start_of(&log) {
                world.lock().unwrap().logs[which].start.1 = start;
            }
        }
        _ => {
            let topic = w.logs[which].id.topic;
            w.logs.retain(|model| model.id.topic != topic);
            w.deleted.insert(topic);
            w.create_topic(2);
            store.delete_topic(topic, now_ms);
        }
    }
}

/// Compares a recovered log with its model, and then makes the model follow it.
fn check(model: &mut Model, log: &Log, may_lose_unsynced: bool, now_ms: i64) {
    let bounds = log.bounds().unwrap_or_else(|error| panic!("{} is offline: {error}", model.id));
    let (start, end) = (bounds.start.get() as usize, bounds.end.get() as usize);
    let accepted = model.rows.len() - std::mem::take(&mut model.in_doubt);
    let promised = if may_lose_unsynced { model.safe } else { accepted };
    assert!((promised..=model.rows.len()).contains(&end), "{end} is not in {promised}..");
    assert!((model.start.0..=model.start.1).contains(&start), "{start}: {:?}", model.start);
    assert_eq!(bounds.committed, bounds.end);
    model.rows.truncate(end);
    model.batches.retain(|(_, appended)| appended.next_offset <= bounds.end);
    (model.safe, model.start, model.awaited) = (end, (start, start), None);

    let read = read_all(log);
    let expected: Vec<_> = (0..).zip(model.rows.iter().cloned()).skip(start).collect();
    for (at, row) in &expected {
        let (appended_ms, age_ms) = (log.appended_ms(offset(*at), now_ms), now_ms - row.timestamp);
        let early_ms = row.timestamp - appended_ms.unwrap();
        assert!(early_ms <= (age_ms / 64).max(10), "{at} would expire {early_ms} ms early");
    }
    if model.compacted {
        assert!(read.iter().all(|(offset, row)| model.rows[*offset as usize] == *row));
        assert!(read.is_sorted_by(|a, b| a.0 < b.0));
        let table = |rows: Vec<(i64, Row)>| {
            let mut newest: BTreeMap<_, _> =
                rows.into_iter().map(|(n, r)| (r.key, (n, r.value))).collect();
            newest.retain(|_, (_, value)| value.is_some());
            newest
        };
        assert_eq!(table(read), table(expected));
    } else {
        assert_eq!(read, expected);
    }
    for (batch, appended) in model.batches.iter().rev().take(5) {
        assert_eq!(
            log.append(batch, &APPEND, 0).unwrap(),
            *appended,
            "a repeat was not recognised"
        );
    }
}

impl Scenario for World {
    fn new(seed: u64, _: &SimDisk) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        let mut world =
            Self { rng, logs: vec![], deleted: HashSet::new(), next_topic: 0, now_ms: 0 };
        // Wide worlds reach the sync of the whole disk.
        for partitions in [1, 2, if seed.is_multiple_of(4) { 45 } else { 1 }] {
            world.create_topic(partitions);
        }
        world
    }

    fn deleted(&self) -> HashSet<TopicId> {
        self.deleted.clone()
    }

    fn now_ms(&self) -> i64 {
        self.now_ms
    }

    fn check(&mut self, store: &Store, may_lose_unsynced: bool) -> usize {
        assert!(store.topics().iter().all(|topic| !self.deleted.contains(topic)));
        for model in &mut self.logs {
            check(model, &alone(store, model.id), may_lose_unsynced, self.now_ms);
        }
        self.logs.iter().map(|model| model.rows.len()).sum()
    }

    fn step(world: &Mutex<Self>, store: &Store) {
        step(world, store);
    }

    fn meanwhile(&mut self, store: &Store, _syncing: &Path) {
        if self.rng.u32(..3) == 0 {
            self.append_anywhere(store);
        }
    }
}
