//! Keeps only the newest record of each key.
//!
//! A pass learns the newest offset of each key in the part that no pass has seen, and then rewrites
//! the segments up to there under a new revision. Offsets never change.
//!
//! A pass stays below the last stable offset. Aborted records go at once and replace nothing. A
//! marker goes as a tombstone does, but only in a pass that meets no batch of its transaction.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use klamm_protocol::batch::{BatchHeader, Record};
use klamm_protocol::{Offset, ProducerId};
use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher13;

use super::read::each_record;
use super::transactions::AbortedBatches;
use super::{Log, State};
use crate::error::Result;
use crate::format::HEADER_BYTES;
use crate::layout::Branch;
use crate::segment::{Cursor, Extent, IndexEntry};

/// What one key costs in the map, with the room that a hash table keeps free.
const BYTES_PER_KEY: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Compaction {
    pub min_dirty_ratio: f64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    /// How long a tombstone stays after the first pass that saw it.
    pub tombstone_ms: i64,
    /// Neighbouring segments are merged up to this size.
    pub segment_bytes: u64,
    /// A pass that meets more keys than fit stops there, and the next one goes on.
    pub key_map_bytes: usize,
}

/// What earlier passes did.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Cleaned {
    /// Below this, no key has two records.
    through: Offset,
    /// The last pass ran out of room for keys.
    unfinished: bool,
    /// Where each pass that kept a new tombstone ended, and when; oldest first.
    tombstones: Vec<(Offset, i64)>,
    /// Below this, tombstones and markers may have been dropped.
    purged: Offset,
}

impl Cleaned {
    pub(super) fn forget_from(&mut self, end: Offset) {
        self.purged = self.purged.min(end);
        if self.through > end {
            (self.through, self.unfinished) = (end, false);
            // The first pass that went further saw the tombstones that are left.
            self.tombstones.truncate(self.tombstones.partition_point(|pass| pass.0 < end) + 1);
            self.tombstones.iter_mut().for_each(|pass| pass.0 = pass.0.min(end));
            self.tombstones.retain(|pass| pass.0 > Offset::ZERO);
        }
    }
}

struct Pass<'a> {
    /// A cut ends the pass: the newest record of a key may be gone.
    branch: Branch,
    log_start: Offset,
    extents: Vec<Extent>,
    from: Offset,
    /// Tombstones below this have had their time.
    tombstone_horizon: Offset,
    /// Batches that stay even when emptied, since they carry a producer's sequence.
    producer_batches: HashSet<Offset>,
    aborted: AbortedBatches,
    /// The producers of whose current transaction the rewrite has met a batch.
    in_transaction: HashSet<ProducerId>,
    /// A secret key, so that no client can make two keys collide and erase another's record.
    hasher: SipHasher13,
    newest: HashMap<u128, Offset>,
    /// Where the map ends.
    until: Offset,
    kept_new_tombstone: bool,
    /// The group that was last rewritten lost a record.
    dropped_any: bool,
    stop: &'a AtomicBool,
}

impl Log {
    /// The offset below which compaction here may have dropped tombstones and markers.
    pub fn purged_before(&self) -> Result<Offset> {
        Ok(self.online()?.cleaned.purged)
    }

    pub(super) fn compact(&self, rules: &Compaction, now_ms: i64, stop: &AtomicBool) -> Result<()> {
        let Some(mut pass) = self.online()?.plan(rules, now_ms, stop) else { return Ok(()) };
        let unfinished = !pass.learn_keys((rules.key_map_bytes / BYTES_PER_KEY).max(1))?;
        let extents = std::mem::take(&mut pass.extents);
        let mut rest = &extents[..extents.partition_point(|extent| extent.base() < pass.until)];
        while !rest.is_empty() {
            let mut bytes = 0;
            let fitting = rest.iter().take_while(|extent| {
                bytes += extent.bytes();
                bytes <= rules.segment_bytes
            });
            let (group, later) = rest.split_at(fitting.count().max(1));
            if !self.replace(group, &mut pass)? {
                return Ok(());
            }
            rest = later;
        }

        let mut state = self.online()?;
        if state.branch != pass.branch {
            return Ok(());
        }
        state.transactions.forget_before(pass.until);
        let cleaned = &mut state.cleaned;
        (cleaned.through, cleaned.unfinished) = (pass.until, unfinished);
        cleaned.tombstones.retain(|&(end, _)| end > pass.tombstone_horizon);
        cleaned.tombstones.extend(pass.kept_new_tombstone.then_some((pass.until, now_ms)));
        self.changed(&mut state);
        Ok(())
    }

    /// Puts one cleaned segment in the place of `group`. False if the pass has to be given up.
    fn replace(&self, group: &[Extent], pass: &mut Pass<'_>) -> Result<bool> {
        let (first, mut draft) = (&group[0], self.draft(&group[0]));
        let output = draft.extent();
        if !pass.rewrite(group, output)? {
            return Ok(false);
        }
        if group.len() == 1 && output.span.size == first.span.size && !pass.dropped_any {
            return Ok(true);
        }
        self.swap(group, draft, pass.branch)
    }
}

impl State {
    fn plan<'a>(
        &mut self,
        rules: &Compaction,
        now_ms: i64,
        stop: &'a AtomicBool,
    ) -> Option<Pass<'a>> {
        let is_overdue = |extent: &Extent| rules.deadline(extent) <= now_ms;
        self.sealed |= self.active().is_some_and(is_overdue);
        let from = self.cleaned.through.max(self.bounds.start);
        let cleanable = &self.extents[..self.cleanable(rules, now_ms)];
        let dirty = &cleanable[cleanable.partition_point(|extent| extent.span.end <= from)..];
        let bytes = |extents: &[Extent]| extents.iter().map(Extent::bytes).sum::<u64>() as f64;
        let expired = self
            .cleaned
            .tombstones
            .iter()
            .take_while(|&&(_, seen_ms)| seen_ms.saturating_add(rules.tombstone_ms) <= now_ms);
        let tombstone_horizon = expired.last().map(|&(end, _)| end);
        self.cleaned.purged = self.cleaned.purged.max(tombstone_horizon.unwrap_or_default());

        let worthwhile = dirty.first().is_some_and(|oldest| {
            self.cleaned.unfinished
                || is_overdue(oldest)
                || bytes(dirty) > rules.min_dirty_ratio * bytes(cleanable)
        });
        (worthwhile || tombstone_horizon.is_some()).then(|| Pass {
            branch: self.branch,
            log_start: self.bounds.start,
            extents: cleanable.to_vec(),
            from,
            tombstone_horizon: tombstone_horizon.unwrap_or_default(),
            producer_batches: self.producers.newest_batches().collect(),
            aborted: AbortedBatches::new(
                self.transactions.aborted_within(Offset::ZERO, self.bounds.stable),
            ),
            in_transaction: HashSet::new(),
            hasher: SipHasher13::new_with_key(uuid::Uuid::new_v4().as_bytes()),
            newest: HashMap::new(),
            until: from,
            kept_new_tombstone: false,
            dropped_any: false,
            stop,
        })
    }

    /// How many segments, from the first, a pass may touch.
    fn cleanable(&self, rules: &Compaction, now_ms: i64) -> usize {
        let closed = &self.extents[..self.extents.len() - usize::from(self.active().is_some())];
        let may_touch = |extent: &&Extent| {
            let is_clean = extent.span.end <= self.cleaned.through;
            extent.span.end <= self.bounds.stable && (is_clean || rules.ripe_at(extent) <= now_ms)
        };
        closed.iter().take_while(may_touch).count()
    }

    /// When a pass may become worthwhile although nothing is appended.
    pub(super) fn next_compaction(&self, rules: &Compaction, now_ms: i64) -> Option<i64> {
        let oldest_dirty = self.extents.iter().find(|e| e.span.end > self.cleaned.through);
        let first_spared = self.extents.get(self.cleanable(rules, now_ms));
        let due = [
            self.cleaned.unfinished.then_some(now_ms).filter(|_| oldest_dirty.is_some()),
            oldest_dirty.map(|extent| rules.deadline(extent).max(rules.ripe_at(extent))),
            first_spared.map(|extent| rules.ripe_at(extent)).filter(|&time| time > now_ms),
            self.cleaned.tombstones.first().map(|pass| pass.1.saturating_add(rules.tombstone_ms)),
        ];
        due.into_iter().flatten().min()
    }
}

impl Compaction {
    fn ripe_at(&self, extent: &Extent) -> i64 {
        if self.min_lag_ms > 0 { extent.newest_ms().saturating_add(self.min_lag_ms) } else { 0 }
    }

    fn deadline(&self, extent: &Extent) -> i64 {
        extent.span.created_ms.saturating_add(self.max_lag_ms)
    }
}

impl Pass<'_> {
    /// False if the keys did not all fit.
    fn learn_keys(&mut self, max_keys: usize) -> Result<bool> {
        for extent in self.extents.iter().filter(|extent| extent.span.end > self.from) {
            let position = extent.seek(|entry| entry.offset <= self.from)?.position();
            let mut cursor = extent.segment.cursor(position, extent.span.size, Cursor::SCANNING)?;
            while let Some(header) = cursor.find(|header, _| header.last_offset() >= self.from)? {
                let mut first_left_out = None;
                let counts = !header.is_control() && !self.aborted.contains(&header);
                each_record(&mut cursor, &header, |record| {
                    if self.newest.len() >= max_keys {
                        first_left_out.get_or_insert(record.offset);
                    } else if let Some(key) =
                        record.key.filter(|_| counts && record.offset >= self.from)
                    {
                        self.newest.insert(self.hasher.hash(key).as_u128(), record.offset);
                    }
                })?;
                self.until = first_left_out.unwrap_or(header.next_offset());
                if first_left_out.is_some() || self.stop.load(Relaxed) {
                    return Ok(false);
                }
                cursor.skip(&header);
            }
        }
        Ok(true)
    }

    /// Writes what stays of `group` to `output`. False if it was told to stop.
    fn rewrite(&mut self, group: &[Extent], output: &mut Extent) -> Result<bool> {
        let group_end = group.last().map(|extent| extent.span.end);
        let (mut buffer, mut written) = (Vec::new(), HEADER_BYTES);
        self.dropped_any = false;
        for extent in group {
            output.span.appended_ms = extent.span.appended_ms;
            let mut cursor = extent.scan()?;
            while let Some(header) = cursor.header()? {
                // No checksum covers a base offset. A wrong one must not decide what is dropped.
                let ends_file = cursor.position() + header.size as u64 == extent.span.size;
                // A log that was restarted in the middle of a batch holds all of that batch.
                let opens_log = cursor.position() == HEADER_BYTES
                    && extent.base() <= self.log_start
                    && header.next_offset() > extent.base();
                if (header.base_offset < output.span.end && !opens_log)
                    || ends_file != (header.next_offset() >= extent.span.end)
                    || header.next_offset() > extent.span.end
                {
                    return Err(cursor.damaged("the batch's offsets are out of order"));
                }
                let before = buffer.len();
                // Consumers advance by batch headers, so the last one stays even when empty.
                let is_last = Some(header.next_offset()) == group_end;
                let is_needed = is_last || self.producer_batches.contains(&header.base_offset);
                let whole = self.keeps_whole(&header, is_needed);
                let thinned = cursor.with_batch(&header, |batch| {
                    let keeps = |record: &Record<'_>| whole.unwrap_or_else(|| self.keeps(record));
                    batch.retain(usize::MAX, &mut buffer, keeps)
                })?;
                self.dropped_any |= thinned.record_count < header.record_count;
                if thinned.record_count > 0 || is_needed {
                    output.grow(&thinned, IndexEntry::USUAL_INTERVAL_BYTES);
                } else {
                    buffer.truncate(before);
                }
                if is_last || buffer.len() >= Cursor::SCANNING {
                    output.segment.write([&buffer], written)?;
                    written = output.span.size;
                    buffer.clear();
                }
                if self.stop.load(Relaxed) {
                    return Ok(false);
                }
                cursor.skip(&header);
            }
        }
        Ok(true)
    }

    /// `None` if each record is to be judged by its key.
    fn keeps_whole(&mut self, header: &BatchHeader, is_needed: bool) -> Option<bool> {
        let producer = header.producer().filter(|_| header.is_transactional())?.id;
        if !header.is_control() {
            self.in_transaction.insert(producer);
            return self.aborted.contains(header).then_some(false);
        }
        let (has_batches, at) = (self.in_transaction.remove(&producer), header.base_offset);
        self.kept_new_tombstone |= (self.from..self.until).contains(&at);
        Some(has_batches || is_needed || at >= self.tombstone_horizon)
    }

    fn keeps(&mut self, record: &Record<'_>) -> bool {
        if record.offset >= self.until {
            return true;
        }
        // A record without a key dates from before the topic was compacted. Kafka drops it too.
        let Some(key) = record.key else { return false };
        if self.newest.get(&self.hasher.hash(key).as_u128()).is_some_and(|&n| n > record.offset) {
            return false;
        }
        if record.value.is_some() {
            return true;
        }
        self.kept_new_tombstone |= record.offset >= self.from;
        record.offset >= self.tombstone_horizon
    }
}
