//! Kafka's own layout of the records in `__consumer_offsets`, which lag monitors read.
//!
//! Values are written in version 3, which every monitor knows. It has no room for the topic id
//! that tells a deleted topic's offsets from its successor's, so that goes in a record header.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, TryGetError};
use klamm_protocol::batch::Header;
use klamm_protocol::{LeaderEpoch, TopicId};
use uuid::Uuid;

use crate::{Committed, GroupRecord, MemberRecord, Profile, Record, Text};

const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
const VALUE_VERSION: i16 = 3;
/// The only version with an expiry time, which OffsetCommit up to v4 can set.
const EXPIRING_OFFSET_VERSION: i16 = 1;
const TOPIC_ID_HEADER: &[u8] = b"klamm-topic-id";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MalformedRecord {
    #[error("the record is cut short or garbled")]
    Garbled,
    #[error("the record has type or version {0}, which only a newer Klamm can read")]
    Newer(i16),
}

impl From<TryGetError> for MalformedRecord {
    fn from(_: TryGetError) -> Self {
        Self::Garbled
    }
}

#[derive(Clone, Debug)]
pub struct Encoded {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
    topic_id: Option<[u8; 16]>,
}

impl Encoded {
    pub fn header(&self) -> Option<Header<'_>> {
        self.topic_id.as_ref().map(|id| (TOPIC_ID_HEADER, Some(&id[..])))
    }
}

impl Record {
    pub fn encode(&self) -> Encoded {
        let mut key = Vec::new();
        match self {
            Self::Offset { group, topic, partition, value } => {
                key.put_i16(OFFSET_KEY);
                put_text(&mut key, group);
                put_text(&mut key, topic);
                key.put_i32(*partition);
                let topic_id = value.as_ref().map(|(id, _)| id.uuid().into_bytes());
                Encoded {
                    key,
                    value: value.as_ref().map(|(_, offset)| encode_offset(offset)),
                    topic_id,
                }
            }
            Self::Group { group, value } => {
                key.put_i16(GROUP_KEY);
                put_text(&mut key, group);
                Encoded { key, value: value.as_ref().map(encode_group), topic_id: None }
            }
        }
    }

    pub fn decode<'a>(
        key: &[u8],
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'a>>,
    ) -> Result<Self, MalformedRecord> {
        let mut key = Reader(key);
        match key.0.try_get_i16()? {
            OFFSET_KEY => Ok(Self::Offset {
                group: key.text()?,
                topic: key.text()?,
                partition: key.0.try_get_i32()?,
                value: match value {
                    Some(value) => Some((topic_id(headers)?, decode_offset(Reader(value))?)),
                    None => None,
                },
            }),
            GROUP_KEY => {
                let value = value.map(|value| decode_group(Reader(value))).transpose()?;
                Ok(Self::Group { group: key.text()?, value })
            }
            other => Err(MalformedRecord::Newer(other)),
        }
    }
}

fn topic_id<'a>(headers: impl IntoIterator<Item = Header<'a>>) -> Result<TopicId, MalformedRecord> {
    let bytes =
        headers.into_iter().find(|(name, _)| *name == TOPIC_ID_HEADER).and_then(|(_, id)| id);
    bytes
        .and_then(|bytes| TopicId::new(Uuid::from_slice(bytes).ok()?))
        .ok_or(MalformedRecord::Garbled)
}

fn encode_offset(committed: &Committed) -> Vec<u8> {
    let mut out = Vec::new();
    let expires = committed.expires_at_ms.is_some();
    out.put_i16(if expires { EXPIRING_OFFSET_VERSION } else { VALUE_VERSION });
    out.put_i64(committed.offset);
    if !expires {
        out.put_i32(LeaderEpoch::or_minus_one(committed.leader_epoch));
    }
    put_text(&mut out, committed.metadata());
    out.put_i64(committed.committed_at_ms);
    if let Some(expires_at_ms) = committed.expires_at_ms {
        out.put_i64(expires_at_ms);
    }
    out
}

fn decode_offset(mut value: Reader) -> Result<Committed, MalformedRecord> {
    let expires = match value.0.try_get_i16()? {
        EXPIRING_OFFSET_VERSION => true,
        VALUE_VERSION => false,
        other => return Err(MalformedRecord::Newer(other)),
    };
    Ok(Committed {
        offset: value.0.try_get_i64()?,
        leader_epoch: if expires { None } else { LeaderEpoch::new(value.0.try_get_i32()?) },
        metadata: value.optional_text()?.filter(|text| !text.is_empty()),
        committed_at_ms: value.0.try_get_i64()?,
        expires_at_ms: expires.then(|| value.0.try_get_i64()).transpose()?,
    })
}

fn encode_group(group: &GroupRecord) -> Vec<u8> {
    let millis = |timeout: Duration| i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX);
    let mut out = Vec::new();
    out.put_i16(VALUE_VERSION);
    put_text(&mut out, &group.protocol_type);
    out.put_i32(group.generation);
    put_optional_text(&mut out, group.protocol.as_deref());
    put_optional_text(&mut out, group.leader.as_deref());
    out.put_i64(group.changed_at_ms);
    put_length(&mut out, group.members.len());
    for MemberRecord { id, profile, subscription, assignment } in &group.members {
        put_text(&mut out, id);
        put_optional_text(&mut out, profile.instance.as_deref());
        put_text(&mut out, &profile.client_id);
        put_text(&mut out, &profile.client_host);
        out.put_i32(millis(profile.rebalance_timeout));
        out.put_i32(millis(profile.session_timeout));
        for bytes in [subscription, assignment] {
            put_length(&mut out, bytes.len());
            out.put_slice(bytes);
        }
    }
    out
}

fn decode_group(mut value: Reader) -> Result<GroupRecord, MalformedRecord> {
    match value.0.try_get_i16()? {
        VALUE_VERSION => Ok(GroupRecord {
            protocol_type: value.text()?,
            generation: value.0.try_get_i32()?,
            protocol: value.optional_text()?,
            leader: value.optional_text()?,
            changed_at_ms: value.0.try_get_i64()?,
            members: (0..value.0.try_get_u32()?)
                .map(|_| decode_member(&mut value))
                .collect::<Result<_, _>>()?,
        }),
        other => Err(MalformedRecord::Newer(other)),
    }
}

fn decode_member(value: &mut Reader) -> Result<MemberRecord, MalformedRecord> {
    Ok(MemberRecord {
        id: value.text()?,
        profile: Profile {
            instance: value.optional_text()?,
            client_id: value.text()?,
            client_host: value.text()?,
            rebalance_timeout: Duration::from_millis(value.0.try_get_u32()?.into()),
            session_timeout: Duration::from_millis(value.0.try_get_u32()?.into()),
        },
        subscription: value.bytes()?,
        assignment: value.bytes()?,
    })
}

/// The topics in a consumer's metadata. Every version of it starts with them.
pub(crate) fn subscribed_topics(metadata: &[u8]) -> Result<Vec<Text>, MalformedRecord> {
    let mut metadata = Reader(metadata);
    let _version = metadata.0.try_get_i16()?;
    (0..metadata.0.try_get_u32()?).map(|_| metadata.text()).collect()
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_i16(i16::try_from(text.len()).expect("the coordinator refuses longer text"));
    out.put_slice(text.as_bytes());
}

fn put_optional_text(out: &mut Vec<u8>, text: Option<&str>) {
    match text {
        Some(text) => put_text(out, text),
        None => out.put_i16(-1),
    }
}

fn put_length(out: &mut Vec<u8>, length: usize) {
    out.put_i32(i32::try_from(length).expect("the coordinator bounds a group"));
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], MalformedRecord> {
        self.0.split_off(..length).ok_or(MalformedRecord::Garbled)
    }

    fn optional_text(&mut self) -> Result<Option<Text>, MalformedRecord> {
        let Ok(length) = usize::try_from(self.0.try_get_i16()?) else { return Ok(None) };
        let text = str::from_utf8(self.take(length)?).map_err(|_| MalformedRecord::Garbled)?;
        Ok(Some(text.into()))
    }

    fn text(&mut self) -> Result<Text, MalformedRecord> {
        self.optional_text()?.ok_or(MalformedRecord::Garbled)
    }

    fn bytes(&mut self) -> Result<Bytes, MalformedRecord> {
        let length = self.0.try_get_u32()? as usize;
        self.take(length).map(Bytes::copy_from_slice)
    }
}
