//! Kafka's own layout of the records in `__consumer_offsets`, which lag monitors read.
//!
//! Values are written in version 3, which every monitor knows. It has no room for the topic id
//! that tells a deleted topic's offsets from its successor's, so that goes in a record header.

use std::time::Duration;

use bytes::{Buf, BufMut};
use klamm_protocol::batch::Header;
use klamm_protocol::{LeaderEpoch, ProducerId, TopicId};
use uuid::Uuid;

use crate::fields::{Reader, put_length, put_optional_text, put_text};
use crate::{
    Commit, Committed, ConsumerRecord, Encoded, GroupRecord, MalformedRecord, MemberRecord,
    Profile, Record, ShareRecord, share,
};

const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
const VALUE_VERSION: i16 = 3;
/// The only version with an expiry time, which OffsetCommit up to v4 can set.
const EXPIRING_OFFSET_VERSION: i16 = 1;
const TOPIC_ID_HEADER: &[u8] = b"klamm-topic-id";

impl Record {
    /// `None` for a marker.
    pub fn encode(&self) -> Option<Encoded> {
        let offset = |group: &str, topic: &str, partition, value: Option<(&TopicId, _)>| {
            let mut key = OFFSET_KEY.to_be_bytes().to_vec();
            put_text(&mut key, group);
            put_text(&mut key, topic);
            key.put_i32(partition);
            let header = value.map(|(id, _)| (TOPIC_ID_HEADER, id.uuid().as_bytes().to_vec()));
            Encoded { key, value: value.map(|(_, committed)| encode_offset(committed)), header }
        };
        Some(match self {
            Self::Offset { group, topic, partition, value } => {
                offset(group, topic, *partition, value.as_ref().map(|(id, value)| (id, value)))
            }
            Self::PendingOffset { group, commit, .. } => {
                let Commit { topic, topic_id, partition, committed } = commit;
                offset(group, topic, *partition, Some((topic_id, committed)))
            }
            Self::Marker(_) => return None,
            Self::Group { group, value } => {
                let mut key = GROUP_KEY.to_be_bytes().to_vec();
                put_text(&mut key, group);
                Encoded { key, value: value.as_ref().map(encode_group), header: None }
            }
            Self::Consumer { group, record } => record.encode(group),
            Self::Share { group, record } => record.encode(group),
        })
    }

    /// `transaction` is that of the record's batch.
    pub fn decode<'a>(
        key: &[u8],
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'a>>,
        transaction: Option<(ProducerId, i16)>,
    ) -> Result<Self, MalformedRecord> {
        let mut key = Reader(key);
        match key.0.try_get_i16()? {
            OFFSET_KEY => {
                let (group, topic, partition) = (key.text()?, key.text()?, key.0.try_get_i32()?);
                let value = match value {
                    Some(value) => Some((topic_id(headers)?, decode_offset(Reader(value))?)),
                    None => None,
                };
                Ok(match (transaction, value) {
                    (Some(transaction), Some((topic_id, committed))) => {
                        let commit = Commit { topic, topic_id, partition, committed };
                        Self::PendingOffset { transaction, group, commit }
                    }
                    (_, value) => Self::Offset { group, topic, partition, value },
                })
            }
            GROUP_KEY => {
                let value = value.map(|value| decode_group(Reader(value))).transpose()?;
                Ok(Self::Group { group: key.text()?, value })
            }
            kind @ share::FIRST_KEY.. => {
                let (group, record) = ShareRecord::decode(kind, key, value)?;
                Ok(Self::Share { group, record })
            }
            kind => {
                let (group, record) = ConsumerRecord::decode(kind, key, value, headers)?;
                Ok(Self::Consumer { group, record })
            }
        }
    }
}

fn topic_id<'a>(headers: impl IntoIterator<Item = Header<'a>>) -> Result<TopicId, MalformedRecord> {
    let id = Uuid::from_u128(Reader::header(headers, TOPIC_ID_HEADER)?.0.try_get_u128()?);
    TopicId::new(id).ok_or(MalformedRecord::Garbled)
}

pub(crate) fn millis(timeout: Duration) -> i32 {
    i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX)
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
