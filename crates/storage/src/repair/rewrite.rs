//! Writes a segment from what is sound in others.

use std::collections::HashMap;
use std::sync::Arc;

use klamm_protocol::batch::{Batch, BatchHeader, Marker, Verdict, gap_until};
use klamm_protocol::{Offset, ProducerId};

use super::survey::Survey;
use crate::error::{Context, Result};
use crate::layout::{Part, SegmentName};
use crate::log::LogRecord;
use crate::notes::Gap;
use crate::segment::{Cursor, Extent, Files, IndexEntry};

pub(super) struct Rewrite<'a> {
    record: &'a LogRecord,
    pub(super) extent: Extent,
    pub(super) gaps: Vec<Gap>,
    producer_epochs: HashMap<ProducerId, i16>,
}

impl<'a> Rewrite<'a> {
    /// `surveys` are in order. The segment ends at `end` or, if they have more, later.
    pub(super) fn new(
        files: &Arc<Files>,
        record: &'a LogRecord,
        name: SegmentName,
        surveys: &[Survey],
        end: Offset,
    ) -> Result<Self> {
        let extent = Extent::empty(files, name, 0);
        extent.segment.remove()?;
        let folder = files.layout.topic_dir(name.partition.topic);
        files.disk.create_dir(&folder).context("create", &folder)?;
        let mut this = Self { record, extent, gaps: Vec::new(), producer_epochs: HashMap::new() };
        for survey in surveys {
            let mut lost = survey.damage.iter().map(|it| &it.lost).peekable();
            for run in &survey.runs {
                while let Some(lost) = lost.next_if(|it| it.end <= run.offsets.start) {
                    this.restore_aborts(lost.end)?;
                }
                let mut cursor = Cursor::over(&survey.path, run.bytes.start, run.bytes.end)?;
                while let Some(header) = cursor.header()? {
                    cursor.with_batch(&header, |batch| {
                        Ok(this.add(&header, &batch.bytes()[BatchHeader::BYTES..]))
                    })??;
                    cursor.skip(&header);
                }
            }
        }
        this.restore_aborts(end)?;
        if this.extent.span.end < end {
            let last = Offset::new(end.get() - 1).unwrap_or_default();
            let filler = gap_until(end, record.epoch_at(last));
            this.add(&Batch::first(&filler).expect("it is a batch").header, &[])?;
        }
        if this.extent.bytes() > 0 {
            this.extent.segment.sync(Part::Data)?;
            if let Some(flush) = this.extent.flush_index(true)? {
                this.extent.segment.sync(Part::Index)?;
                flush.complete();
            }
            files.sync_dir(&folder)?;
            files.sync_dir(&files.layout.topics_dir())?;
        }
        Ok(this)
    }

    /// Without its marker, consumers would take the producer's next transaction for aborted too.
    fn restore_aborts(&mut self, before: Offset) -> Result<()> {
        let (record, from) = (self.record, self.extent.span.end);
        for aborted in record.aborted().iter().filter(|it| (from..before).contains(&it.marker)) {
            let (producer, verdict) = (aborted.producer, Verdict::Abort);
            let epoch = self.producer_epochs.get(&producer).copied().unwrap_or_default();
            let batch = Marker { producer, epoch, verdict, coordinator_epoch: 0 }.to_batch(0);
            let mut header = *batch.header();
            (header.base_offset, header.leader_epoch) =
                (aborted.marker, Some(record.epoch_at(aborted.marker)));
            self.add(&header, batch.body())?;
        }
        Ok(())
    }

    fn add(&mut self, header: &BatchHeader, body: &[u8]) -> Result<()> {
        let (name, from, to) = (self.extent.segment.name, self.extent.span.end, header.base_offset);
        self.gaps.extend((from != to).then_some(Gap { branch: name.branch, from, to }));
        self.producer_epochs.extend(header.producer().map(|it| (it.id, it.epoch)));
        self.extent.segment.write([&header.encode(), body], self.extent.span.size)?;
        self.extent.grow(header, IndexEntry::USUAL_INTERVAL_BYTES);
        Ok(())
    }
}
