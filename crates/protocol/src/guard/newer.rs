//! The versions that are newer than kafka-protocol.
//!
//! Each adds or drops a few fields of the newest version that it has. So their bytes are translated
//! to and from that version, in which the added fields travel as tagged ones. These functions read
//! and write them there.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;

use super::shape::{Field, Kind};
use super::{DecodeError, Side, Walk, shape_of};

/// A struct's first added field has this tag, its second the next.
const FIRST_TAG: u32 = 10_000;

type Tags = BTreeMap<i32, Bytes>;

fn added(tags: &Tags, place: i32) -> &[u8] {
    tags.get(&(FIRST_TAG as i32 + place)).map_or(&[], |bytes| bytes)
}

fn only(value: Vec<u8>) -> Tags {
    [(FIRST_TAG as i32, value.into())].into()
}

/// What takes the place of a topic's name in OffsetCommit 10, OffsetFetch 10 and TxnOffsetCommit 6.
pub fn topic_id(tags: &Tags) -> Uuid {
    Uuid::from_slice(added(tags, 0)).unwrap_or_default()
}

/// The message beside an error of DeleteGroups 3.
pub fn with_error_message(message: &str) -> Tags {
    let mut bytes = Vec::new();
    put_varint(&mut bytes, message.len() + 1);
    bytes.extend(message.as_bytes());
    only(bytes)
}

/// Whether a ShareFetch 2 wants no more than its `max_records` (KIP-1206). `None` is no known mode.
pub fn has_record_limit(tags: &Tags) -> Option<bool> {
    match added(tags, 0) {
        [] | [0] => Some(false),
        mode => (mode == [1]).then_some(true),
    }
}

/// For such a request.
pub fn with_record_limit() -> Tags {
    only(vec![1])
}

/// Whether a ShareFetch 2 says that it renews locks (KIP-1222).
pub fn fetch_renews(tags: &Tags) -> bool {
    added(tags, 1).first().is_some_and(|&flag| flag != 0)
}

/// The same for a ShareAcknowledge 2.
pub fn acknowledge_renews(tags: &Tags) -> bool {
    added(tags, 0).first().is_some_and(|&flag| flag != 0)
}

/// For the reply to a ShareAcknowledge 2.
pub fn with_lock_timeout(timeout_ms: i32) -> Tags {
    only(timeout_ms.to_be_bytes().into())
}

/// For a partition of DescribeShareGroupOffsets 1.
pub fn with_lag(lag: i64) -> Tags {
    only(lag.to_be_bytes().into())
}

/// The cluster and the node that an ApiVersions 5 means to reach (KIP-1242).
pub fn addressee(tags: &Tags) -> (Option<&[u8]>, Option<i32>) {
    let mut cluster = Walk::flexible(added(tags, 0), 0);
    let cluster = cluster.varint().is_ok_and(|length| length > 0).then_some(cluster.rest);
    let node = added(tags, 1).first_chunk().map(|bytes| i32::from_be_bytes(*bytes));
    (cluster, node.filter(|&node| node != -1))
}

/// Both versions are flexible, and the guard has passed `body`.
pub(crate) fn translate(
    body: &[u8],
    key: i16,
    side: Side,
    from: i16,
    to: i16,
) -> Result<Vec<u8>, DecodeError> {
    let mut translation = Translation { walk: Walk::flexible(body, from), to, out: Vec::new() };
    translation.fields(shape_of(key, from)?.fields(side))?;
    Ok(translation.out)
}

struct Translation<'a> {
    walk: Walk<'a>,
    to: i16,
    out: Vec<u8>,
}

impl<'a> Translation<'a> {
    fn fields(&mut self, fields: &[Field]) -> Result<(), DecodeError> {
        let (from, to) = (self.walk.version, self.to);
        let (mut tags, mut gaps) = (BTreeMap::new(), Vec::new());
        for field in fields.iter().filter(|field| field.tag.is_none()) {
            match (field.exists_in(from), field.exists_in(to)) {
                (true, true) => self.value(&field.kind)?,
                (true, false) if from > to => {
                    tags.insert(FIRST_TAG + tags.len() as u32, self.take(&field.kind)?);
                }
                (true, false) => _ = self.take(&field.kind)?,
                (false, true) => gaps.push((self.out.len(), &field.kind)),
                (false, false) => {}
            }
        }
        for _ in 0..self.walk.varint()? {
            let (tag, size) = (self.walk.varint()?, self.walk.varint()? as usize);
            let value = self.take(&Kind::Fixed(size))?;
            // No request in these versions has a tag of its own.
            if from < to {
                tags.insert(tag, value);
            }
        }
        for (place, (at, kind)) in gaps.into_iter().enumerate().rev() {
            let given = if from < to { tags.remove(&(FIRST_TAG + place as u32)) } else { None };
            let value = match (given, kind) {
                (Some(value), _) => value,
                (None, Kind::Fixed(width)) => &[0; 16][..*width],
                // Null in a reply, and empty in a request.
                (None, _) => &[u8::from(from > to)],
            };
            self.out.splice(at..at, value.iter().copied());
        }
        put_varint(&mut self.out, tags.len());
        for (tag, value) in tags {
            put_varint(&mut self.out, tag as usize);
            put_varint(&mut self.out, value.len());
            self.out.extend_from_slice(value);
        }
        Ok(())
    }

    fn value(&mut self, kind: &Kind) -> Result<(), DecodeError> {
        if let Kind::Array(Kind::Struct(fields)) = kind {
            let declared = self.walk.varint()?;
            put_varint(&mut self.out, declared as usize);
            return (1..declared).try_for_each(|_| self.fields(fields));
        }
        let value = self.take(kind)?;
        self.out.extend_from_slice(value);
        Ok(())
    }

    fn take(&mut self, kind: &Kind) -> Result<&'a [u8], DecodeError> {
        let before = self.walk.rest;
        self.walk.value(kind)?;
        Ok(&before[..before.len() - self.walk.rest.len()])
    }
}

/// An unsigned one, as flexible versions have them.
pub fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
