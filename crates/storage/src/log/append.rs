//! The leader's append: gives a batch its offsets and writes it.

use std::io::ErrorKind;

use bytes::Bytes;
use klamm_protocol::batch::{BatchHeader, CheckedBatch, Marker, Origin, Publisher};
use klamm_protocol::{LeaderEpoch, Offset};

use super::{Admission, Lifespan, Log, Period, State};
use crate::error::{AppendError, Result};
use crate::journal::Entry;
use crate::layout::{Part, SegmentName};
use crate::segment::Extent;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Durable after the next round, from when it survives a power cut.
    Sync,
    /// Durable at once. It survives a killed process.
    Os,
}

#[derive(Clone, Copy, Debug)]
pub struct AppendOptions {
    pub leader_epoch: LeaderEpoch,
    pub durability: Durability,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub index_interval_bytes: u64,
    pub admission: Admission,
    pub lifespan: Lifespan,
}

/// Where a batch lies. For a producer's repeat, that is where it was put the first time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    /// The batch is safe once the log has committed this far.
    pub next_offset: Offset,
    pub max_timestamp: i64,
}

/// Batches that go into one segment.
pub(super) struct Run<'a> {
    pub(super) batches: &'a [(BatchHeader, Option<Marker>)],
    /// Comes before `body`, where a header has been made apart from it.
    pub(super) head: Option<[u8; BatchHeader::BYTES]>,
    pub(super) body: Bytes,
    /// When they were appended, as far as that is not now.
    pub(super) times: &'a [Period],
    /// No record is delayed past this, if they have been looked at.
    pub(super) due_ms: Option<i64>,
}

impl Log {
    /// A failed append leaves the log as it was. It waits while too much is waiting for a round.
    pub fn append(
        &self,
        batch: &CheckedBatch,
        options: &AppendOptions,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        self.add(batch, None, options, now_ms)
    }

    /// Ends the producer's transaction, if it has one here, and fences its earlier epochs.
    pub fn append_marker(
        &self,
        marker: Marker,
        options: &AppendOptions,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        self.add(&marker.to_batch(now_ms), Some(marker), options, now_ms)
    }

    /// Whether [`Log::append_marker`] would take the marker from a client.
    pub fn check_marker(&self, marker: &Marker) -> Result<(), AppendError> {
        self.online()?.producers.check_marker(marker)
    }

    /// The offset at its source after the last batch that a link has appended from this origin.
    pub fn position(&self, origin: Origin) -> Result<Option<Offset>> {
        let carried = self.online()?.producers.carried(origin.id());
        Ok(carried.and_then(|number| Offset::new(number.cast_signed())))
    }

    /// The highest sequence id that is remembered of a publisher.
    pub fn last_sequence(&self, publisher: Publisher) -> Result<Option<u64>> {
        Ok(self.online()?.producers.carried(publisher.id()))
    }

    /// Forgets the producers of the batches from before epoch `own_since`, which were another
    /// cluster's and may share an id with one of ours. Nothing is written for it, so a leader calls it
    /// before it appends. That costs time once in each `leader_epoch`.
    pub fn disown_producers(
        &self,
        own_since: LeaderEpoch,
        leader_epoch: LeaderEpoch,
    ) -> Result<()> {
        let mut state = self.online()?;
        if std::mem::replace(&mut state.disowned_in, leader_epoch) != leader_epoch {
            state.producers.forget_epochs_before(own_since);
        }
        Ok(())
    }

    fn add(
        &self,
        batch: &CheckedBatch,
        marker: Option<Marker>,
        options: &AppendOptions,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        let mut header = *batch.header();
        let (size, segment_bytes) = (header.size, options.segment_bytes);
        let is_essential = options.admission == Admission::Own || marker.is_some();
        if size as u64 > segment_bytes && !is_essential && options.admission != Admission::Link {
            return Err(AppendError::LargerThanSegment { size, segment_bytes });
        }
        if let Some(limit) = options.lifespan.ring_bytes.filter(|&limit| size as u64 > limit) {
            let (size, setting) = (size as u64, "klamm.memory.bytes");
            return Err(AppendError::LargerThanMemory { size, setting, limit });
        }
        if options.durability == Durability::Sync {
            self.shared.rounds.wait_for_room();
        }
        let mut state = self.online()?;
        let forget_before_ms = self.shared.forget_producers_before(now_ms);
        match (options.admission, marker) {
            (Admission::Own | Admission::Link, _) => {}
            (_, Some(marker)) => state.producers.check_marker(&marker)?,
            (admission, None) => {
                if let Some(original) =
                    state.producers.check(&header, admission, forget_before_ms)?
                {
                    return Ok(original);
                }
            }
        }
        if !self.fit_into_ring(&mut state, size, options.lifespan) && !is_essential {
            return Err(AppendError::MemoryFull);
        }
        header.base_offset = state.bounds.end;
        header.leader_epoch = Some(options.leader_epoch);
        let batches = &[(header, marker)];
        let is_mortal = options.lifespan.ttl_ms.or(batch.timing().ttl_ms).is_some();
        let times = &[Period::at(now_ms, is_mortal)];
        let (head, body) = (Some(header.encode()), batch.body().clone());
        let run =
            Run { batches, head, body, times, due_ms: batch.timing().deliver_at_ms.or(Some(0)) };
        self.extend(&mut state, run, is_essential, options, now_ms)?;
        Ok(Appended::of(&header))
    }

    /// Writes the run with one call, and takes it in.
    pub(super) fn extend(
        &self,
        state: &mut State,
        run: Run<'_>,
        is_essential: bool,
        options: &AppendOptions,
        now_ms: i64,
    ) -> Result<()> {
        let is_in_memory = self.is_in_memory();
        if let Some((last, _)) = run.batches.last().filter(|_| is_in_memory) {
            self.reserve_offsets(state, last.next_offset())?;
        }
        let mut write = || self.write(state, &run, options, now_ms);
        let reserve = &self.shared.reserve;
        let written = if is_essential || is_in_memory {
            reserve.insist(write)
        } else {
            reserve.admit(now_ms).and_then(|()| write())
        };
        let (segment_base, position) = written.map_err(|error| reserve.refusal(error))?;

        let (from, size) = (state.bounds.end, run.bytes());
        let is_durable = is_in_memory || options.durability == Durability::Os;
        for (header, marker) in run.batches {
            // What is committed as soon as it is written would drop its undo at once.
            if !is_durable || header.next_offset() > state.commit_limit {
                state.producers.prepare_undo(header);
            }
            state.take_in(header, *marker, run.due_ms, options.index_interval_bytes, now_ms);
        }
        let (branch, end) = (state.branch, state.bounds.end);
        if is_in_memory {
            state.timeline.extend(end, run.times, now_ms, |_| {});
            state.bounds.durable = end;
            self.changed(state);
            return Ok(());
        }
        let note = |period| self.shared.times.note(self.id, branch, period);
        state.timeline.extend(end, run.times, now_ms, note);
        match options.durability {
            Durability::Os => state.bounds.durable = end,
            Durability::Sync => {
                let first = state.waiting.is_empty().then_some(self.id);
                let Run { head, body, .. } = run;
                state.waiting.push(Entry { branch, segment_base, position, from, end, head, body });
                self.shared.rounds.add(first, size);
            }
        }
        self.changed(state);
        self.shared.checkpoints.count(size as u64);
        Ok(())
    }

    /// Writes after the last batch, in a new segment if need be. Returns the segment and position.
    fn write(
        &self,
        state: &mut State,
        run: &Run<'_>,
        options: &AppendOptions,
        now_ms: i64,
    ) -> Result<(Offset, u64)> {
        // This may be a second try, after one that could not be taken back.
        if let Some(cause) = state.offline.as_deref() {
            return Err(cause.clone());
        }
        let (head, body) = (run.head.as_slice().as_flattened(), &run.body[..]);
        if let Some(active) = state.roomy(run.bytes(), options, now_ms) {
            let (segment, size, mut gait) = (&active.segment, active.span.size, state.gait);
            let padding = match self.is_in_memory() || self.shared.reserve.is_full() {
                true => &[],
                false => gait.padding(size, run.bytes(), self.shared.options.stride_bytes, now_ms),
            };
            let Err(error) = segment.write([head, body, padding], size) else {
                let base = active.base();
                state.gait = gait;
                return Ok((base, size));
            };
            // A write can fail after a whole batch: in a later one, or in the padding. Were a power
            // cut to bring that back, it would take the offsets of those that are written next.
            if segment.file_size().is_ok_and(|found| found > size)
                && let Err(stuck) = segment.truncate(size).and_then(|()| segment.sync(Part::Data))
            {
                self.take_offline(state, stuck);
            }
            return Err(error);
        }

        state.sealed = true;
        let files = &self.shared.files;
        let name = SegmentName::original(self.id, state.bounds.end, state.branch);
        let fresh = self.new_extent(name, now_ms);
        let place = (fresh.base(), fresh.span.size);
        if let Err(error) = fresh.segment.write([head, body], fresh.span.size) {
            let removed = fresh.segment.remove();
            let sync = || files.sync_dir(&files.layout.topic_dir(self.id.topic));
            // With no padding, only a run of several can have left a whole batch.
            if run.batches.len() > 1
                && let Err(stuck) = removed.and_then(|()| sync())
                && stuck.io_kind() != Some(ErrorKind::NotFound)
            {
                self.take_offline(state, stuck);
            }
            return Err(error);
        }
        state.push(fresh);
        Ok(place)
    }
}

impl Run<'_> {
    fn bytes(&self) -> usize {
        self.head.map_or(0, |head| head.len()) + self.body.len()
    }
}

impl State {
    /// The active segment, if it is young enough and has room for `size` more bytes.
    pub(super) fn roomy(
        &self,
        size: usize,
        options: &AppendOptions,
        now_ms: i64,
    ) -> Option<&Extent> {
        self.active().filter(|active| {
            active.bytes() + size as u64 <= self.segment_bytes(options)
                && now_ms.saturating_sub(active.span.created_ms) <= self.segment_ms(options, now_ms)
        })
    }

    pub(super) fn push(&mut self, fresh: Extent) {
        // Most logs never have a second segment, and there may be a hundred thousand of them.
        if self.extents.is_empty() {
            self.extents.reserve_exact(1);
        }
        self.extents.push(fresh);
        self.sealed = false;
    }

    /// Accounts for the batch at the end of the last segment, in live traffic and recovery alike.
    pub(super) fn take_in(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
        due_ms: Option<i64>,
        index_interval_bytes: u64,
        now_ms: i64,
    ) {
        let last = self.extents.last_mut().expect("the batch was written to a segment");
        last.grow(header, index_interval_bytes);
        last.span.appended_ms = now_ms;
        last.span.due_ms = last.span.due_ms.zip(due_ms).map(|(known, new)| known.max(new));
        self.bounds.end = header.next_offset();
        self.bounds.bytes += header.size as u64;
        self.epochs.observe(header, self.bounds.start);
        let at = header.base_offset;
        if let Some(marker) = marker {
            if let Some(first) = self.producers.observe_marker(header, &marker, now_ms) {
                self.transactions.end(marker.producer, first, at, marker.verdict);
            }
        } else if self.producers.observe(header, now_ms) {
            self.transactions.begin(at);
        }
    }
}

impl Appended {
    pub(super) fn of(header: &BatchHeader) -> Self {
        Self {
            base_offset: header.base_offset,
            next_offset: header.next_offset(),
            max_timestamp: header.max_timestamp,
        }
    }
}
