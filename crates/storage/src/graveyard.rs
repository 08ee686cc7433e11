//! Files that nothing lists any more, and that go once no reply is reading them.

use std::sync::{Arc, Weak};

use klamm_protocol::TopicId;
use parking_lot::Mutex;

use crate::disk::or_gone;
use crate::error::{Context, Result};
use crate::segment::{Extent, Files, Segment};

/// A client that reads its reply more slowly than this loses its connection.
const MAX_PIN_MS: u64 = 60_000;

pub(crate) struct Graveyard {
    files: Arc<Files>,
    graves: Mutex<Vec<Grave>>,
    /// Segments whose files go on past a cut, each with its size and the time it came here.
    overlong: Mutex<Vec<(Weak<Segment>, u64, i64)>>,
    /// Topics whose folder is gone, and which the manifest still lists.
    cleared_topics: Mutex<Vec<TopicId>>,
}

struct Grave {
    segments: Vec<Arc<Segment>>,
    /// A topic whose whole folder goes.
    topic: Option<TopicId>,
    since_ms: i64,
}

impl Graveyard {
    pub(crate) fn new(files: &Arc<Files>) -> Self {
        Self {
            files: Arc::clone(files),
            graves: Mutex::default(),
            overlong: Mutex::default(),
            cleared_topics: Mutex::default(),
        }
    }

    pub(crate) fn bury(&self, segments: Vec<Arc<Segment>>, topic: Option<TopicId>, now_ms: i64) {
        let grave = |segments| Grave { segments, topic, since_ms: now_ms };
        let mut graves = self.graves.lock();
        match topic {
            Some(_) => graves.push(grave(segments)),
            None => graves.extend(segments.into_iter().map(|segment| grave(vec![segment]))),
        }
    }

    /// The bytes past the extent stay for as long as a reply may take: a socket can hold pages of
    /// the file, and a truncation would put zeros in them.
    pub(crate) fn trim_later(&self, extent: &Extent, now_ms: i64) {
        self.overlong.lock().push((Arc::downgrade(&extent.segment), extent.span.size, now_ms));
    }

    /// Shortens the files for whose time of coming `is_due` holds. The next start does what fails.
    pub(crate) fn trim(&self, is_due: impl Fn(i64) -> bool) {
        let due: Vec<_> = self.overlong.lock().extract_if(.., |file| is_due(file.2)).collect();
        for (segment, size, _) in due {
            if let Some(Err(error)) = segment.upgrade().map(|segment| segment.trim(size)) {
                tracing::warn!("{error}");
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.graves.lock().is_empty() && self.cleared_topics.lock().is_empty()
    }

    /// Deletes what is no longer pinned. What cannot be deleted is tried again next time.
    pub(crate) fn clear(&self, now_ms: i64) {
        self.trim(|since_ms| now_ms.abs_diff(since_ms) >= MAX_PIN_MS);
        let is_free = |grave: &mut Grave| {
            now_ms.abs_diff(grave.since_ms) >= MAX_PIN_MS
                || grave.segments.iter().all(|segment| Arc::strong_count(segment) == 1)
        };
        let free: Vec<Grave> = self.graves.lock().extract_if(.., is_free).collect();
        for grave in free {
            if let Err(error) = self.remove(&grave) {
                tracing::warn!("{error}");
                self.graves.lock().push(grave);
            }
        }
    }

    pub(crate) fn cleared_topics(&self) -> Vec<TopicId> {
        self.cleared_topics.lock().clone()
    }

    /// The manifest has dropped the topics that [`Self::cleared_topics`] last returned.
    pub(crate) fn forget(&self, topics: &[TopicId]) {
        self.cleared_topics.lock().drain(..topics.len());
    }

    fn remove(&self, grave: &Grave) -> Result<()> {
        let Some(topic) = grave.topic else {
            return grave.segments.iter().try_for_each(|segment| segment.remove());
        };
        let dir = self.files.layout.topic_dir(topic);
        or_gone(self.files.disk.remove_dir_all(&dir)).context("remove", &dir)?;
        self.files.sync_dir(&self.files.layout.topics_dir())?;
        self.cleared_topics.lock().push(topic);
        Ok(())
    }
}
