//! A few records for a person to look at: those that a `read_committed` consumer would get.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use klamm_protocol::batch::Record;
use klamm_protocol::{Offset, PartitionId};
use klamm_schema::{Budget, Catalog, Envelope, value_subject};
use klamm_storage::Isolation;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Answer, Question, answer_in};
use crate::cluster::peers::Call;
use crate::subscriptions::Page;
use crate::{Engine, Partition, PartitionError};

const PAGE_BYTES: usize = 64 << 10;
/// Once a call has read or found this much, each further partition gets one page and one record.
const MAX_READ_BYTES: usize = 64 << 20;
const MAX_FOUND_BYTES: usize = 8 << 20;
const MAX_HEADERS: usize = 100;
const MAX_CALLS_AT_ONCE: usize = 2;

/// A call may hold all that it reads, so they take turns.
pub(crate) struct Browsers(Arc<Semaphore>);

impl Default for Browsers {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_CALLS_AT_ONCE)))
    }
}

impl Browsers {
    pub(super) async fn turn(&self) -> OwnedSemaphorePermit {
        Arc::clone(&self.0).acquire_owned().await.expect("it is never closed")
    }
}

/// The first or the last few records within some offsets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Window {
    pub offsets: Range<Offset>,
    pub takes_last: bool,
    pub count: usize,
    /// A key or a value is cut to this length, and so are all its headers together.
    pub max_field_bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Excerpt {
    /// In order of offset, and all that there are within `searched`.
    pub records: Vec<Glimpse>,
    pub searched: Range<Offset>,
    /// All that could have been searched.
    pub readable: Range<Offset>,
    pub read_bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Glimpse {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<Field>,
    pub value: Option<Field>,
    pub headers: Vec<(Field, Option<Field>)>,
    pub header_count: usize,
    /// The topic's schema that the value names, with the JSON that it makes of it or why it cannot.
    pub decoded: Option<(i32, Result<Field, String>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Field {
    pub start: Vec<u8>,
    /// Of the whole.
    pub size: usize,
}

struct Browser {
    /// With the subject of the topic's values.
    schemas: Option<(Catalog, String)>,
    compiling: Budget,
    read_bytes: usize,
    found_bytes: usize,
}

impl Engine {
    /// Each partition's excerpt, or why there is none. They are all of one topic.
    pub async fn browse(
        self: &Arc<Self>,
        windows: Vec<(PartitionId, Window)>,
    ) -> BTreeMap<i32, Result<Excerpt, String>> {
        let silent = |(id, _): &(PartitionId, _)| (id.index, Err("No leader answers.".to_owned()));
        let mut all: BTreeMap<_, _> = windows.iter().map(silent).collect();
        let call = |some: &[(PartitionId, Window)]| Call::Overview(Question::Browse(some.to_vec()));
        for (asked, reply) in self.ask_leaders(windows, |(id, _)| *id, call).await {
            if let Some(Answer::Excerpts(found)) = answer_in(reply) {
                all.extend(asked.into_iter().map(|(id, _)| id.index).zip(found));
            }
        }
        all
    }

    /// This waits for the disk.
    pub(super) fn browse_here(
        &self,
        windows: Vec<(PartitionId, Window)>,
    ) -> Vec<Result<Excerpt, String>> {
        let image = self.image();
        let topic = windows.first().and_then(|(id, _)| image.topic_by_id(id.topic));
        let schemas = topic.and_then(|topic| {
            let (catalog, _) = self.catalog(&image, topic.name.namespace()).ok()?;
            Some((catalog, value_subject(topic.name.as_str())))
        });
        let mut browser =
            Browser { schemas, compiling: Budget::default(), read_bytes: 0, found_bytes: 0 };
        let browse = |(id, window)| {
            let found = self.partition(id).and_then(|it| browser.excerpt(&it, &window));
            found.map_err(|error| error.to_string())
        };
        windows.into_iter().map(browse).collect()
    }
}

impl Browser {
    fn excerpt(
        &mut self,
        partition: &Partition,
        window: &Window,
    ) -> Result<Excerpt, PartitionError> {
        let (stable, read_before) = (partition.bounds()?.stable, self.read_bytes);
        let readable = partition.floor()?.min(stable)..stable;
        let end = window.offsets.end.clamp(readable.start, stable);
        let start = window.offsets.start.clamp(readable.start, end);
        let (records, searched) = match window.takes_last {
            true => self.last(partition, window, start..end)?,
            false => self.first(partition, window, start..end)?,
        };
        Ok(Excerpt { records, searched, readable, read_bytes: self.read_bytes - read_before })
    }

    fn first(
        &mut self,
        partition: &Partition,
        window: &Window,
        Range { start, end }: Range<Offset>,
    ) -> Result<(Vec<Glimpse>, Range<Offset>), PartitionError> {
        let (mut found, mut next) = (Vec::new(), start);
        while next < end && (next == start || !self.is_spent()) {
            let page = self.page(partition, next)?;
            for record in page.alive().take_while(|record| record.offset < end) {
                found.push(self.glimpse(&record, window.max_field_bytes));
                if found.len() >= window.count || self.is_spent() {
                    return Ok((found, start..record.offset + 1));
                }
            }
            next = page.span.end.clamp(next + 1, end);
        }
        Ok((found, start..next))
    }

    /// A log is read only forwards, so this takes ever longer strides back over its gaps.
    fn last(
        &mut self,
        partition: &Partition,
        window: &Window,
        Range { start, end }: Range<Offset>,
    ) -> Result<(Vec<Glimpse>, Range<Offset>), PartitionError> {
        let (mut found, mut until, mut widening) = (Vec::new(), end, 1);
        'strides: while until > start && (until == end || !self.is_spent()) {
            let wanted = if self.is_spent() { 1 } else { window.count - found.len() };
            let stride = (wanted as i64).saturating_mul(widening);
            let mut from = Offset::new(until.get() - stride).unwrap_or_default().max(start);
            let (mut pages, mut next) = (Vec::new(), from);
            while next < until {
                // The stride holds more than may be read. Its last record is at least a step back.
                if self.read_bytes > MAX_READ_BYTES && !pages.is_empty() {
                    if until < end {
                        break 'strides;
                    }
                    from = Offset::new(until.get() - 1).unwrap_or_default();
                    (pages, next) = (Vec::new(), from);
                }
                pages.push(self.page(partition, next)?);
                next = pages.last().map_or(until, |page| page.span.end).max(next + 1);
            }
            let records = pages.iter().rev().flat_map(|page| page.alive().rev());
            for record in records.filter(|record| record.offset < until) {
                found.push(self.glimpse(&record, window.max_field_bytes));
                if found.len() >= window.count || self.is_spent() {
                    until = record.offset;
                    break 'strides;
                }
            }
            (until, widening) = (from, widening.saturating_mul(4));
        }
        found.reverse();
        Ok((found, until..end))
    }

    fn is_spent(&self) -> bool {
        self.read_bytes > MAX_READ_BYTES || self.found_bytes > MAX_FOUND_BYTES
    }

    fn page(&mut self, partition: &Partition, from: Offset) -> Result<Page, PartitionError> {
        let page = Page::read(partition, from, PAGE_BYTES, Isolation::Committed, &mut |_| None)?;
        self.read_bytes += page.size_bytes;
        Ok(page)
    }

    fn glimpse(&mut self, record: &Record<'_>, max_bytes: usize) -> Glimpse {
        let decoded = self.schemas.as_ref().zip(Envelope::of(record));
        let decoded = decoded.and_then(|((catalog, subject), envelope)| {
            catalog.decode(subject, &envelope, &mut self.compiling)
        });
        let mut cut = |bytes: &[u8], room: usize| {
            let start = bytes[..bytes.len().min(room)].to_vec();
            self.found_bytes += start.len() + size_of::<Field>();
            Field { start, size: bytes.len() }
        };
        let header_count = record.headers().len();
        let share = max_bytes / header_count.clamp(1, MAX_HEADERS);
        let header =
            |(name, value): (_, Option<_>)| (cut(name, share), value.map(|it| cut(it, share)));
        Glimpse {
            offset: record.offset,
            timestamp: record.timestamp,
            headers: record.headers().take(MAX_HEADERS).map(header).collect(),
            header_count,
            key: record.key.map(|key| cut(key, max_bytes)),
            value: record.value.map(|value| cut(value, max_bytes)),
            decoded: decoded.map(|(id, json)| (id.0, json.map(|it| cut(it.as_bytes(), max_bytes)))),
        }
    }
}
