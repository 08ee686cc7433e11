//! Checks every stored batch against the manifest, and writes logs again without what is damaged.
//!
//! A repair overwrites nothing. It writes new segments, keeps the damaged ones in `damaged/`, and puts
//! the new ones in charge with one frame of the manifest. Offsets never change.

mod rewrite;
mod survey;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use klamm_protocol::{Offset, PartitionId};

use self::rewrite::Rewrite;
use self::survey::Survey;
use crate::disk::{Disk, OsDisk, OsDiskOptions};
use crate::error::{Context, Result, StorageError};
use crate::format::HEADER_BYTES;
use crate::layout::{Layout, Part, SegmentName};
use crate::log::LogRecord;
use crate::manifest::{Frame, Manifest};
use crate::notes::Notes;
use crate::segment::Files;
use crate::store::{Store, StoreOptions};

#[derive(Clone, Debug)]
pub struct Damage {
    pub path: PathBuf,
    pub position: u64,
    pub cause: String,
    /// The offsets whose records cannot be read. There may be none.
    pub lost: Range<Offset>,
}

/// A log that has damage.
pub struct Finding {
    pub partition: PartitionId,
    /// The damaged ones among those that the manifest lists, each with its end.
    segments: Vec<(SegmentName, Offset, Survey)>,
    /// What was written after its last checkpoint.
    tail: Vec<(SegmentName, Survey)>,
    start: Offset,
}

impl Finding {
    pub fn damage(&self) -> impl Iterator<Item = Damage> {
        let surveys = self.segments.iter().map(|it| &it.2).chain(self.tail.iter().map(|it| &it.1));
        let live = |offset: Offset| offset.max(self.start);
        surveys
            .flat_map(|survey| &survey.damage)
            .map(move |it| Damage { lost: live(it.lost.start)..live(it.lost.end), ..it.clone() })
    }
}

/// The logs of a folder, with no store around them.
pub struct Workshop {
    files: Arc<Files>,
    stored: Frame,
}

impl Workshop {
    /// Changes nothing, so a broker may be running.
    pub fn open(root: &Path) -> Result<Self> {
        let files = Files::new(disk(root)?, Layout::new(root.into()), 16);
        Ok(Self { stored: Manifest::read(&files)?, files })
    }

    /// Does first what a start would, which a repair needs. The caller keeps brokers out.
    pub fn open_to_repair(root: &Path, now_ms: i64) -> Result<Self> {
        let options =
            StoreOptions { producer_expiry_ms: i64::MAX, reserve_bytes: 0, ..Default::default() };
        Store::open(disk(root)?, root.into(), options, |_| false, now_ms)?.close(now_ms)?;
        Self::open(root)
    }

    /// Each log with its size, in order.
    pub fn logs(&self) -> Vec<(PartitionId, u64)> {
        let size = |(id, record): (&PartitionId, &LogRecord)| {
            (*id, record.spans(*id).map(|(_, span)| span.size).sum())
        };
        let mut all: Vec<_> = self.stored.logs.iter().map(size).collect();
        all.sort_unstable();
        all
    }

    /// Reads all of a log. `progress` hears of each segment's bytes.
    pub fn examine(&self, id: PartitionId, progress: impl Fn(u64)) -> Result<Option<Finding>> {
        let Some(record) = self.stored.logs.get(&id) else { return Ok(None) };
        let ceiling =
            self.stored.notes.get(&id).map_or(Offset::MAX, |it| it.ceiling(record.branch));
        let mut finding =
            Finding { partition: id, segments: vec![], tail: vec![], start: record.start };
        for (name, span) in record.spans(id).filter(|(_, span)| span.end <= ceiling) {
            let survey = self.survey(name, HEADER_BYTES..span.size, name.base..span.end)?;
            finding
                .segments
                .extend((!survey.damage.is_empty()).then_some((name, span.end, survey)));
            progress(span.size);
        }
        if !finding.segments.is_empty() {
            // A running broker may have deleted or compacted them meanwhile.
            let now = Manifest::read(&self.files)?.logs.remove(&id).unwrap_or_default();
            finding
                .segments
                .retain(|(name, end, _)| now.spans(id).any(|it| it.0 == *name && it.1.end >= *end));
        }
        if ceiling == Offset::MAX && (record.vouched > record.end || !finding.segments.is_empty()) {
            finding.tail = self.survey_tail(id, record)?;
        }
        Ok(Some(finding).filter(|it| it.damage().next().is_some()))
    }

    /// A file that has been set aside still counts, if no other replica has replaced it.
    fn survey(
        &self,
        name: SegmentName,
        bytes: Range<u64>,
        offsets: Range<Offset>,
    ) -> Result<Survey> {
        let (path, aside) =
            (self.files.layout.segment(name, Part::Data), self.files.layout.damaged(name));
        let is_aside = !path.exists() && aside.exists();
        Survey::of(if is_aside { &aside } else { &path }, bytes, offsets)
    }

    /// It ends at the first flaw in what was never synced, which is a torn write.
    fn survey_tail(
        &self,
        id: PartitionId,
        record: &LogRecord,
    ) -> Result<Vec<(SegmentName, Survey)>> {
        let folder = self.files.layout.topic_dir(id.topic);
        let names = self.files.disk.list(&folder).unwrap_or_default();
        let names = names.iter().filter_map(|it| SegmentName::parse(id.topic, it)).map(|it| it.0);
        let is_new = |it: &SegmentName| {
            it.base >= record.end && *it == SegmentName::original(id, it.base, record.branch)
        };
        let new =
            names.filter(is_new).collect::<BTreeSet<_>>().into_iter().map(|it| (it, HEADER_BYTES));
        let files: Vec<_> =
            record.active(id).map(|(it, span)| (it, span.size)).into_iter().chain(new).collect();

        let (mut tail, mut reached) = (Vec::new(), record.end);
        for (place, &(name, position)) in files.iter().enumerate() {
            let end = files.get(place + 1).map_or(Offset::MAX, |(next, _)| next.base);
            let mut survey = self.survey(name, position..u64::MAX, reached..end)?;
            if reached < name.base {
                let (path, cause) = (survey.path.clone(), "the file before it is missing".into());
                survey
                    .damage
                    .insert(0, Damage { path, position: 0, cause, lost: reached..name.base });
            }
            let torn =
                survey.damage.iter().map(|it| it.lost.start).find(|&at| at >= record.vouched);
            survey.runs.retain(|run| torn.is_none_or(|torn| run.offsets.end <= torn));
            survey.damage.retain(|it| it.lost.start < record.vouched);
            for unbounded in survey.damage.iter_mut().filter(|it| it.lost.end == Offset::MAX) {
                unbounded.lost.end = record.vouched;
            }
            let ends = survey.runs.iter().map(|it| it.offsets.end);
            reached =
                ends.chain(survey.damage.iter().map(|it| it.lost.end)).fold(reached, Offset::max);
            tail.push((name, survey));
            if torn.is_some() {
                break;
            }
        }
        if reached < record.vouched {
            let name = SegmentName::original(id, reached, record.branch);
            let path = self.files.layout.segment(name, Part::Data);
            let cause = "the file is missing or empty, or the one before it ends early".into();
            let damage = vec![Damage {
                path: path.clone(),
                position: 0,
                cause,
                lost: reached..record.vouched,
            }];
            tail.push((name, Survey { path, runs: Vec::new(), damage }));
        }
        Ok(tail)
    }

    /// Has the next start find the log damaged, so that it is copied from another replica.
    pub fn set_aside(&self, finding: &Finding) -> Result<()> {
        for (name, ..) in &finding.segments {
            self.keep(*name)?;
            let path = self.files.layout.segment(*name, Part::Data);
            crate::disk::or_gone(self.files.disk.remove(&path)).context("remove", &path)?;
            self.files.sync_dir(&self.files.layout.topic_dir(name.partition.topic))?;
        }
        Ok(())
    }

    /// Gives up the records that the finding calls lost.
    pub fn repair(&self, finding: Finding) -> Result<()> {
        let id = finding.partition;
        if self.stored.notes.get(&id).is_some_and(|notes| !notes.forks.is_empty()) {
            let cause = "its log was being cut back, and can only be copied from another replica";
            return Err(StorageError::damaged(self.files.layout.topic_dir(id.topic), 0, cause));
        }
        let (old, mut new) = (&self.stored.logs[&id], self.stored.logs[&id].clone());
        for (name, end, survey) in finding.segments {
            self.keep(name)?;
            let name = SegmentName { revision: name.revision + 1, ..name };
            new.replace(&Rewrite::new(&self.files, old, name, &[survey], end)?.extent);
        }
        for (name, _) in finding.tail.iter().filter(|(_, survey)| !survey.damage.is_empty()) {
            self.keep(*name)?;
        }
        // The start reads this segment as it does any tail, and so learns its producers.
        let surveys: Vec<_> = finding.tail.into_iter().map(|(_, survey)| survey).collect();
        let name = SegmentName::original(id, old.end, old.branch.next());
        let tail = Rewrite::new(&self.files, old, name, &surveys, old.vouched)?;
        new.branch_off(id, tail.extent.span.end);

        let (mut manifest, _) = Manifest::open(&self.files, u64::MAX / 2)?;
        let notes = HashMap::from([(id, Notes { gaps: tail.gaps, ..Notes::default() })]);
        let (logs, journal_start) = (HashMap::from([(id, new)]), manifest.journal_start);
        manifest.commit(&Frame { journal_start, logs, notes, ..Frame::default() })
    }

    fn keep(&self, name: SegmentName) -> Result<()> {
        let (path, aside) =
            (self.files.layout.segment(name, Part::Data), self.files.layout.damaged(name));
        let folder = aside.parent().expect("it lies in a folder");
        if !path.exists() || aside.exists() {
            return Ok(());
        }
        fs::create_dir_all(folder)
            .and_then(|()| fs::hard_link(&path, &aside))
            .context("keep", &aside)?;
        folder.ancestors().take(3).try_for_each(|it| self.files.sync_dir(it))
    }
}

fn disk(root: &Path) -> Result<Arc<dyn Disk>> {
    let options = OsDiskOptions { portable: false, skip_syncs: false };
    Ok(Arc::new(OsDisk::new(root, options).context("open", root)?))
}
