//! What a broker knows about its part in a link, for status and metrics. It outlasts changes of the link.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use klamm_links::Bookmark;
use klamm_metadata::{Link, Namespace};
use klamm_protocol::batch::Origin;
use klamm_protocol::{Offset, PartitionId};
use parking_lot::Mutex;

use super::groups::Groups;
use crate::now_ms;

/// An idle fetch comes back well within this.
const FRESH_MS: i64 = 2_000;
const LOG_PAUSE_MS: u64 = 10_000;
const MAX_TEXT_BYTES: usize = 600;
const MAX_WARNINGS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Boards(Mutex<HashMap<u64, Arc<Board>>>);

pub(super) struct Board {
    /// For the log.
    name: String,
    pub(super) began_ms: i64,
    pub(super) partitions: Mutex<HashMap<PartitionId, Progress>>,
    pub(super) notes: Mutex<Notes>,
    pub(super) groups: Mutex<Groups>,
    /// Those that the source's registry has been seen to have.
    pub(super) subjects: Mutex<BTreeSet<Arc<str>>>,
    pub(super) copied_bytes: AtomicU64,
    pub(super) missed_records: AtomicU64,
}

/// A part of the work that can fail by itself.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Concern {
    Source,
    Topics,
    Groups,
    Schemas,
}

/// With the name of the topic or the group.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Warning {
    Missed(Arc<str>),
    Cut(Arc<str>),
    Settings(Arc<str>),
    Cutover(Arc<str>),
    Group(String),
    Displaced,
    IdleGroups,
    Bookmarks,
}

#[derive(Default)]
pub(super) struct Notes {
    pub(super) errors: BTreeMap<Concern, String>,
    /// The steward's, by the name here.
    pub(super) topic_errors: BTreeMap<String, String>,
    pub(super) warnings: BTreeMap<Warning, String>,
    pub(super) last_error: Option<(i64, String)>,
    logged_ms: i64,
}

#[derive(Default)]
pub(super) struct Progress {
    /// `None` until the source has answered.
    pub(super) extent: Option<Extent>,
    pub(super) mark: Option<Mark>,
    pub(super) error: Option<String>,
    /// When the copy was last known to be complete, or its newest timestamp if that is later.
    as_of_ms: Option<i64>,
    /// While it is complete: when its lane last heard from the source, which names only what changed.
    heard_ms: Option<Arc<AtomicI64>>,
}

/// The source's offsets, and the next of them to be copied.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub(super) start: Offset,
    pub(super) position: Offset,
    pub(super) end: Offset,
}

/// What may be committed on the source once the log here has committed up to `appended`.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Mark {
    pub(super) source_topic: Arc<str>,
    pub(super) origin: Option<Origin>,
    pub(super) bookmark: Bookmark,
    pub(super) appended: Offset,
}

impl Boards {
    pub(super) fn of(&self, namespace: &Namespace, link: &Link) -> Arc<Board> {
        let new = || {
            let (partitions, notes, groups, copied_bytes, missed_records) = Default::default();
            let (name, began_ms) = (format!("{namespace}/{}", link.name), now_ms());
            Arc::new(Board {
                name,
                began_ms,
                partitions,
                notes,
                groups,
                subjects: Mutex::default(),
                copied_bytes,
                missed_records,
            })
        };
        Arc::clone(self.0.lock().entry(link.id).or_insert_with(new))
    }

    pub(super) fn remove(&self, id: u64) {
        self.0.lock().remove(&id);
    }
}

impl Board {
    /// Forgets what was wrong under the link's old options. What still is shows again.
    pub(super) fn begin(&self) {
        let mut notes = self.notes.lock();
        (notes.errors, notes.topic_errors) = Default::default();
        notes.warnings.retain(|kind, _| {
            matches!(kind, Warning::Missed(_) | Warning::Cut(_) | Warning::Settings(_))
        });
        drop(notes);
        for progress in self.partitions.lock().values_mut() {
            (progress.error, progress.mark) = (None, None);
        }
    }

    /// `None` says that all is well again.
    pub(super) fn fail(&self, concern: Concern, error: Option<String>) {
        let mut notes = self.notes.lock();
        match error.map(bounded) {
            Some(error) => {
                let is_new =
                    notes.errors.insert(concern, error.clone()).is_none_or(|it| it != error);
                self.remember(&mut notes, error, is_new);
            }
            None => drop(notes.errors.remove(&concern)),
        }
    }

    pub(super) fn fail_topics(&self, errors: BTreeMap<String, String>) {
        let mut notes = self.notes.lock();
        let before = std::mem::take(&mut notes.topic_errors);
        for (topic, error) in errors {
            let error = bounded(error);
            self.remember(&mut notes, error.clone(), before.get(&topic) != Some(&error));
            notes.topic_errors.insert(topic, error);
        }
    }

    /// The partition is no longer fetched. With no `error` that is only for a moment.
    pub(super) fn interrupt(&self, id: PartitionId, error: Option<String>) {
        let (mut partitions, error) = (self.partitions.lock(), error.map(bounded));
        let progress = partitions.entry(id).or_default();
        progress.let_go();
        let is_new = progress.error != error;
        progress.error = error.clone().or(progress.error.take());
        drop(partitions);
        error.into_iter().for_each(|error| self.remember(&mut self.notes.lock(), error, is_new));
    }

    pub(super) fn warn(&self, kind: Warning, text: Option<String>) {
        let warnings = &mut self.notes.lock().warnings;
        match text.map(bounded) {
            Some(_) if warnings.len() >= MAX_WARNINGS && !warnings.contains_key(&kind) => {}
            Some(text) if warnings.get(&kind) != Some(&text) => {
                if !matches!(kind, Warning::Cutover(_)) {
                    tracing::warn!(link = self.name, "{}", text.escape_debug());
                }
                warnings.insert(kind, text);
            }
            Some(_) => {}
            None => drop(warnings.remove(&kind)),
        }
    }

    fn remember(&self, notes: &mut Notes, error: String, is_new: bool) {
        // A lost connection fails many partitions, again and again, in words that vary.
        if is_new && now_ms().abs_diff(notes.logged_ms) >= LOG_PAUSE_MS {
            notes.logged_ms = now_ms();
            tracing::warn!(link = self.name, "{}", error.escape_debug());
        }
        notes.last_error = Some((now_ms(), error));
    }
}

/// A source can put any text into an error.
fn bounded(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}

impl Progress {
    /// Call it before `heard_ms` is set for this answer.
    pub(super) fn advance(
        &mut self,
        extent: Extent,
        newest_ms: Option<i64>,
        heard_ms: &Arc<AtomicI64>,
    ) {
        self.let_go();
        self.as_of_ms = self.as_of_ms.max(newest_ms.map(|newest| newest.min(now_ms())));
        self.heard_ms = (extent.position == extent.end).then(|| Arc::clone(heard_ms));
        (self.extent, self.error) = (Some(extent), None);
    }

    fn let_go(&mut self) {
        self.as_of_ms = self.as_of_ms.max(self.heard_ms.take().map(|heard| heard.load(Relaxed)));
    }

    pub(super) fn lag_ms(&self, now_ms: i64, began_ms: i64) -> u64 {
        let heard_ms = self.heard_ms.as_ref().map(|heard| heard.load(Relaxed));
        match heard_ms.filter(|&heard_ms| now_ms - heard_ms < FRESH_MS) {
            Some(_) => 0,
            None => {
                (now_ms - self.as_of_ms.max(heard_ms).unwrap_or(began_ms)).max(0).unsigned_abs()
            }
        }
    }
}
