//! Logs that copy batches, with gaps, and are cut. What they know of producers, transactions and
//! epochs is compared with a log that never got the batches that were cut.

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use klamm_protocol::batch::{
    BatchBuilder, BatchHeader, CheckedBatch, Marker, ProducerStamp, Rules, Verdict,
};
use klamm_protocol::{Compression, LeaderEpoch, Offset, PartitionId, ProducerId, TopicId};
use klamm_storage::*;

use super::Scenario;
use crate::rig::*;
use crate::sim_disk::SimDisk;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Whole,
    Trimmed,
    Compacted,
}

/// What a log may hold.
#[derive(Clone, Default)]
struct History {
    /// Where the log was last restarted.
    origin: i64,
    batches: Vec<Vec<u8>>,
    /// What lies below the first survives a kill, and below the second a power cut.
    written: i64,
    safe: i64,
    /// The start may not be before the first of these, nor after the second.
    start: (i64, i64),
    /// A cut has needed batches that were deleted or compacted, to know its producers.
    is_blurred: bool,
}

struct Model {
    id: PartitionId,
    kind: Kind,
    durability: Durability,
    history: History,
    /// The histories from before cuts that failed, and so may not have happened.
    undecided: Vec<History>,
    /// The end of the last copy, if that was made under `sync`.
    awaited: Option<i64>,
    cuts: u32,
    epoch: i32,
    /// The highest that the high watermark has been.
    committed: i64,
}

pub(super) struct World {
    rng: fastrand::Rng,
    disk: SimDisk,
    logs: Vec<Model>,
    slices: Vec<(Slice, Vec<u8>)>,
    now_ms: i64,
}

fn header(batch: &[u8]) -> BatchHeader {
    BatchHeader::parse(batch).unwrap()
}

impl History {
    fn end(&self) -> i64 {
        self.batches.last().map_or(self.origin, |last| header(last).next_offset().get())
    }

    fn truncate(&mut self, end: i64) {
        self.batches.retain(|batch| header(batch).next_offset().get() <= end);
        (self.written, self.safe) = (self.written.min(self.end()), self.safe.min(self.end()));
    }

    /// A log that is empty at `at`, where no batch ends, goes on as if it were restarted there.
    fn empty_at(&mut self, at: i64) {
        self.truncate(at);
        if self.end() != at {
            self.is_blurred |= !self.batches.is_empty();
            self.batches.clear();
            self.origin = at;
        }
        (self.written, self.safe, self.start) = (at, at, (at, at));
    }

    fn next_batch(&self, rng: &mut fastrand::Rng, base: i64, epoch: i32) -> Vec<u8> {
        let id = ProducerId::new(rng.i64(0..4)).unwrap();
        let headers = self.batches.iter().rev().map(|batch| header(batch));
        let last = headers.filter_map(|h| Some((h.producer()?, h))).find(|(p, _)| p.id == id);
        let mut stamp = last.map_or(ProducerStamp { id, epoch: 0, base_sequence: 0 }, |(p, h)| {
            ProducerStamp { base_sequence: p.base_sequence + h.last_offset_delta as i32 + 1, ..p }
        });
        stamp.epoch += i16::from(rng.u32(..10) == 0);
        let mut builder = BatchBuilder::default();
        for _ in 0..rng.usize(1..4) {
            let value = rng.u32(..).to_string().repeat(rng.usize(1..12));
            builder.push(rng.i64(0..10_000), Some(&[rng.u8(..6)]), Some(value.as_bytes()), &[]);
        }
        let data = |bytes| CheckedBatch::new(bytes, &Rules::LENIENT).unwrap();
        let batch = match (id.get(), rng.u32(..5)) {
            (0, 0..2) => data(builder.build(Compression::None, None)),
            (0, _) => data(builder.build(Compression::None, Some(stamp))),
            (_, 0..2) => {
                let verdict = rng.choice([Verdict::Abort, Verdict::Commit]).unwrap();
                Marker { producer: id, epoch: stamp.epoch, verdict, coordinator_epoch: epoch }
                    .to_batch(0)
            }
            _ => data(builder.build_transactional(Compression::None, stamp)),
        };
        let batch = placed(&batch, base, epoch);
        if rng.u32(..15) == 0 { emptied(&batch) } else { batch }
    }

    fn admits(&self, log: &Log, kind: Kind, may_lose_unsynced: bool) -> Result<(), String> {
        let bounds = log.bounds().map_err(|error| error.to_string())?;
        let (start, end) = (bounds.start.get(), bounds.end.get());
        let promised = if may_lose_unsynced { self.safe } else { self.written };
        if !(promised..=self.end()).contains(&end)
            || !(self.start.0..=self.start.1).contains(&start)
        {
            return Err(format!("{bounds:?}, not {:?} to {promised}..={}", self.start, self.end()));
        }
        let within =
            |batch: &&Vec<u8>| (start + 1..=end).contains(&header(batch).next_offset().get());
        let expected: Vec<_> = self.batches.iter().filter(within).cloned().collect();
        let found = all_batches(log);
        let identity = |batch: &Vec<u8>| {
            let header = header(batch);
            (header.base_offset, header.leader_epoch, header.base_timestamp, header.producer())
        };
        let is_same = match kind {
            Kind::Compacted => {
                found.iter().all(|f| expected.iter().any(|e| identity(e) == identity(f)))
            }
            _ => found == expected,
        };
        is_same.then_some(()).ok_or(format!("other batches in {bounds:?}"))
    }
}

impl Model {
    fn compare_knowledge(&self, log: &Log) {
        let (rig, bounds) = (Rig::new(), log.bounds().unwrap());
        let twin = rig.store.log(self.id).unwrap();
        let restart = Cut::RestartAt(offset(self.history.origin));
        rig.store.cut(&[(Arc::clone(&twin), restart)], 0).remove(0).unwrap();
        let options = AppendOptions { durability: Durability::Os, ..APPEND };
        twin.copy(&self.history.batches.concat().into(), &[], &options, 0).unwrap();
        twin.limit_commits(bounds.committed);
        twin.delete_before(bounds.start).unwrap();
        assert_eq!(bounds.end, twin.bounds().unwrap().end);
        assert_eq!(log.last_epoch().unwrap(), twin.last_epoch().unwrap());
        if self.history.is_blurred {
            return;
        }
        let producers = |log: &Log| {
            let mut producers = log.producers().unwrap();
            producers.sort_by_key(|producer| producer.id);
            producers
        };
        assert_eq!(producers(log), producers(&twin));
        assert_eq!(bounds.stable, twin.bounds().unwrap().stable);
        if self.kind != Kind::Whole || bounds.start == bounds.end {
            return;
        }
        assert_eq!(bounds.bytes, twin.bounds().unwrap().bytes);
        assert_eq!(
            log.with_max_timestamp(offset(0)).unwrap(),
            twin.with_max_timestamp(offset(0)).unwrap()
        );
        for epoch in (0..=self.epoch).filter_map(LeaderEpoch::new) {
            assert_eq!(log.end_of_epoch(epoch).unwrap(), twin.end_of_epoch(epoch).unwrap());
        }
        for at in (bounds.start.get()..bounds.stable.get()).map(offset) {
            let aborted = |log: &Log| log.read(at, 1, true, Isolation::Committed).unwrap().aborted;
            assert_eq!(aborted(log), aborted(&twin), "at {at}");
        }
    }

    /// Follows a cut that left the log with `bounds`, or else offline.
    fn follow(&mut self, cut: Cut, before: Option<Bounds>) {
        let history = &mut self.history;
        match (cut, before) {
            (Cut::RestartAt(at), _) => {
                *history = History::default();
                history.empty_at(at.get());
            }
            (Cut::From(at), Some(Bounds { start, committed, end, .. })) if at < end => {
                history.truncate(at.get());
                history.is_blurred |= self.kind != Kind::Whole && history.end() < committed.get();
                if at <= start || history.end() <= start.get() {
                    history.empty_at(at.min(start).get());
                }
            }
            (Cut::From(_), _) => return,
        }
        (self.awaited, self.cuts, self.epoch) = (None, self.cuts + 1, self.epoch + 1);
        self.committed = self.committed.max(history.start.0).min(history.end());
    }
}

impl World {
    fn copy(&mut self, store: &Store, which: usize, max_batches: usize) {
        let (rng, model) = (&mut self.rng, &mut self.logs[which]);
        let log = store.log(model.id).unwrap();
        let Ok(before) = log.bounds() else { return };
        if rng.u32(..30) == 0 {
            model.durability = rng.choice([Durability::Os, Durability::Sync]).unwrap();
        }
        model.epoch += i32::from(rng.u32(..10) == 0);
        let (history, mut run) = (&mut model.history, Vec::new());
        for _ in 0..rng.usize(1..=max_batches) {
            let end = history.end();
            let base = match rng.u32(..8) {
                0 => end + rng.i64(1..9),
                1..4 if history.batches.is_empty() => (end - 1).max(0),
                _ => end,
            };
            let batch = history.next_batch(rng, base, model.epoch);
            if header(&batch).next_offset().get() > end {
                run.extend_from_slice(&batch);
                history.batches.push(batch);
            }
        }
        let options =
            AppendOptions { durability: model.durability, segment_bytes: 1_500, ..APPEND };
        let copied = log.copy(&run.into(), &[], &options, self.now_ms);
        assert!(matches!(copied, Ok(()) | Err(AppendError::Storage(_))), "{copied:?}");
        let Ok(Bounds { end, .. }) = log.bounds() else { return };
        assert!(copied.is_err() || end.get() == history.end());
        history.truncate(end.get());
        history.written = end.get();
        if end > before.end {
            model.awaited = (model.durability == Durability::Sync).then_some(end.get());
        }
    }

    fn cut(&mut self, store: &Store, which: std::ops::Range<usize>) {
        let (rng, models) = (&mut self.rng, &mut self.logs[which]);
        let logs = models.iter().map(|model| store.log(model.id).unwrap());
        let before: Vec<_> = logs.clone().map(|log| log.bounds().ok()).collect();
        let cuts = logs.zip(&before).map(|(log, bounds)| {
            let cut = match (bounds, rng.u32(..20)) {
                (None, _) | (_, 0) => Cut::RestartAt(offset(rng.i64(-20..40).max(0))),
                (Some(b), 1..5) => Cut::From(offset(rng.i64(0..=b.end.get()))),
                (Some(b), _) => Cut::From(offset(rng.i64(b.committed.get()..=b.end.get() + 1))),
            };
            (log, cut)
        });
        let cuts: Vec<_> = cuts.collect();
        let outcomes = store.cut(&cuts, self.now_ms);
        for (((model, (log, cut)), before), outcome) in
            models.iter_mut().zip(cuts).zip(before).zip(outcomes)
        {
            let after = log.bounds();
            assert_eq!(store.offline_logs().contains(&model.id), after.is_err());
            match (outcome, &after) {
                (Ok(()), _) => model.undecided.clear(),
                (Err(_), Ok(_)) => continue,
                (Err(_), Err(_)) => model.undecided.push(model.history.clone()),
            }
            let (cuts, old) = (model.cuts, model.history.clone());
            model.follow(cut, before);
            // Compaction may have taken the batches before the cut.
            if model.kind == Kind::Compacted
                && model.cuts > cuts
                && let Cut::From(at) = cut
            {
                model.settle_compacted(old, at, before.unwrap(), after.as_ref().ok());
            }
            // A sync that is failing may have lost bytes, and not yet have said so.
            if after.is_ok() && model.cuts > cuts && self.disk.sim().failed_syncs == 0 {
                let dies_in = self.disk.sim().dies_in.take();
                model.history.admits(&log, model.kind, false).unwrap();
                model.compare_knowledge(&log);
                self.disk.sim().dies_in = dies_in;
            }
        }
    }

    fn limit(&mut self, store: &Store, which: usize) {
        let model = &mut self.logs[which];
        let log = store.log(model.id).unwrap();
        let Ok(before) = log.bounds() else { return };
        let ends = model.history.batches.iter().rev().take(6).map(|b| header(b).next_offset());
        let limit = self.rng.choice(ends.chain([Offset::ZERO]).collect::<Vec<_>>()).unwrap();
        log.limit_commits(limit);
        let committed = log.bounds().unwrap().committed;
        assert_eq!(committed, before.committed.max(before.durable.min(limit)));
    }

    /// A slice gives what it gave at first, or nothing.
    fn read(&mut self, log: &Log) {
        // A failed sync changes what a file holds, with no cut to blame.
        if self.disk.sim().failed_syncs > 0 {
            return;
        }
        for (slice, first) in &self.slices {
            let mut bytes = Vec::new();
            assert!(slice.clone().read_into(&mut bytes, usize::MAX).is_err() || bytes == *first);
        }
        self.slices.retain(|_| self.rng.u32(..4) > 0);
        let from = log.bounds().map_or(Offset::ZERO, |bounds| bounds.committed);
        let slice = log.read(from, 900, true, Isolation::Replica).ok().and_then(|p| p.slice);
        let mut bytes = Vec::new();
        let slice = slice.filter(|slice| slice.clone().read_into(&mut bytes, usize::MAX).is_ok());
        self.slices.extend(slice.map(|slice| (slice, bytes)));
    }

    fn observe(&mut self, store: &Store) {
        for model in &mut self.logs {
            let Ok(bounds) = store.log(model.id).unwrap().bounds() else { continue };
            let history = &mut model.history;
            history.safe = history
                .safe
                .max(model.awaited.filter(|&end| end <= bounds.durable.get()).unwrap_or(0));
            history.start.1 = bounds.start.get();
            assert!(bounds.committed.get() >= model.committed, "the high watermark went back");
            model.committed = bounds.committed.get();
        }
    }
}

impl Model {
    /// Under compaction a cut ends where the last batch that is left does, which may be earlier.
    fn settle_compacted(
        &mut self,
        old: History,
        at: Offset,
        before: Bounds,
        after: Option<&Bounds>,
    ) {
        let latest = self.history.end();
        let ends = old.batches.iter().map(|batch| header(batch).next_offset().get());
        let ends = ends.chain([at.min(before.start).get()]).filter(|&end| end < latest);
        for end in ends.filter(|&end| end >= before.start.get()) {
            let mut shorter = History { is_blurred: true, ..old.clone() };
            if end == before.start.get() {
                shorter.empty_at(end)
            } else {
                shorter.truncate(end)
            }
            match after {
                Some(after) if after.end.get() == end => {
                    assert!(end < before.committed.get(), "uncommitted batches were compacted");
                    (self.history, self.committed) = (shorter, self.committed.min(end));
                }
                Some(_) => {}
                None => self.undecided.push(shorter),
            }
        }
    }
}

impl Scenario for World {
    fn new(seed: u64, disk: &SimDisk) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        // Wide worlds reach the sync of the whole disk.
        let logs = (0..if seed.is_multiple_of(8) { 40 } else { 3 }).map(|index| Model {
            id: partition(index as u128 % 2, index),
            kind: rng.choice([Kind::Whole, Kind::Whole, Kind::Trimmed, Kind::Compacted]).unwrap(),
            durability: if rng.u32(..3) == 0 { Durability::Os } else { Durability::Sync },
            history: History::default(),
            undecided: Vec::new(),
            awaited: None,
            cuts: 0,
            epoch: 0,
            committed: 0,
        });
        Self { logs: logs.collect(), rng, disk: disk.clone(), slices: Vec::new(), now_ms: 0 }
    }

    fn deleted(&self) -> HashSet<TopicId> {
        HashSet::new()
    }

    fn now_ms(&self) -> i64 {
        self.now_ms
    }

    fn check(&mut self, store: &Store, may_lose_unsynced: bool) -> usize {
        assert_eq!(store.offline_logs(), []);
        self.slices.clear();
        for model in &mut self.logs {
            let log = store.log(model.id).unwrap();
            let verdict = |history: &History| history.admits(&log, model.kind, may_lose_unsynced);
            let undecided = std::mem::take(&mut model.undecided);
            let is_open = !undecided.is_empty();
            if let Err(fault) = verdict(&model.history) {
                let other = undecided.into_iter().find(|history| verdict(history).is_ok());
                model.history = other.unwrap_or_else(|| panic!("{}: {fault}", model.id));
            }
            let Bounds { start, committed, durable, end, .. } = log.bounds().unwrap();
            assert_eq!(durable, end);
            assert!(is_open || committed.get() <= model.committed, "a start committed records");
            let history = &mut model.history;
            history.truncate(end.get());
            (history.written, history.safe) = (end.get(), end.get());
            history.start = (start.get(), start.get());
            // Two histories can leave the same batches and differ in what came before them.
            history.is_blurred |= is_open && model.kind != Kind::Whole;
            (model.awaited, model.committed) = (None, committed.get());
            model.compare_knowledge(&log);
        }
        self.logs.iter().map(|model| (model.history.end() - model.history.start.0) as usize).sum()
    }

    fn step(world: &Mutex<Self>, store: &Store) {
        let mut w = world.lock().unwrap();
        w.now_ms += if w.rng.u32(..50) == 0 { 60_000 } else { w.rng.i64(0..100) };
        let (now_ms, count, which) = (w.now_ms, w.logs.len(), w.rng.usize(..3));
        let log = store.log(w.logs[which].id).unwrap();
        match (w.rng.u32(..100), w.logs[which].kind) {
            (0..38, _) => w.copy(store, which, 4),
            (38..40, _) => (0..count).for_each(|which| w.copy(store, which, 2)),
            (40..52, _) => w.limit(store, which),
            (52..57, _) => w.cut(store, which..which + 1),
            (57, _) => w.cut(store, 0..count),
            (58..62, _) => w.read(&log),
            (62..68, _) => {
                let look = |m: &Model| (m.cuts, store.log(m.id).unwrap().bounds());
                let before: Vec<_> = w.logs.iter().map(look).collect();
                drop(w);
                let is_recorded = store.checkpoint(now_ms).is_ok();
                w = world.lock().unwrap();
                for (model, (cuts, before)) in w.logs.iter_mut().zip(before).filter(|_| is_recorded)
                {
                    if let (Ok(before), Ok(_)) = (before, look(model).1)
                        && cuts == model.cuts
                    {
                        model.history.safe = model.history.safe.max(before.end.get());
                        model.history.start.0 = before.start.get();
                    }
                }
            }
            (68..72, Kind::Trimmed) => {
                let end = w.logs[which].history.end();
                let _ = log.delete_before(offset(w.rng.i64(0..=end)));
                w.observe(store);
                drop(w);
                let _ = log.shed();
                w = world.lock().unwrap();
            }
            (68..78, Kind::Compacted) => {
                let compaction = Compaction { segment_bytes: 2_500, ..COMPACTION };
                let upkeep = Upkeep { compaction: Some(compaction), ..Upkeep::default() };
                drop(w);
                let outcome = log.keep_up(&upkeep, now_ms, &AtomicBool::new(false));
                assert!(!matches!(outcome, Err(StorageError::Damaged { .. })), "{outcome:?}");
                w = world.lock().unwrap();
            }
            _ => {
                drop(w);
                store.run_round(|_| {});
                w = world.lock().unwrap();
                for model in &w.logs {
                    let bounds = store.log(model.id).unwrap().bounds();
                    assert!(bounds.is_err() || bounds.is_ok_and(|b| b.durable <= b.end));
                }
            }
        }
        w.observe(store);
    }

    fn meanwhile(&mut self, store: &Store, syncing: &Path) {
        // The other thread would wait for the manifest.
        if syncing.file_stem().is_some_and(|name| name == "manifest") {
            return;
        }
        let which = self.rng.usize(..3);
        if self.rng.u32(..8) == 0 {
            self.cut(store, which..which + 1);
        }
        if self.rng.u32(..3) == 0 {
            self.copy(store, which, 1);
        }
        self.observe(store);
    }
}
