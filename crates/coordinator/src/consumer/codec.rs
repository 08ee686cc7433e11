//! Kafka's own layout of a group's records in `__consumer_offsets`, all in version 0.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use klamm_protocol::batch::Header;
use klamm_protocol::{PartitionId, TopicId};
use uuid::Uuid;

use super::{ConsumerRecord, Holdings, Phase, Progress, Subscription};
use crate::codec::millis;
use crate::fields::{Reader, put_compact, put_tag, put_text, put_varint};
use crate::{Encoded, MalformedRecord, Profile, Protocol, Text};

const EPOCH_KEY: i16 = 3;
const MEMBER_KEY: i16 = 5;
const TARGET_EPOCH_KEY: i16 = 6;
const TARGET_KEY: i16 = 7;
const PROGRESS_KEY: i16 = 8;
const VERSION: i16 = 0;
/// Kafka's layout has no room for who came first.
const ARRIVAL_HEADER: &[u8] = b"klamm-arrival";

type Result<T> = std::result::Result<T, MalformedRecord>;

impl ConsumerRecord {
    pub(crate) fn encode(&self, group: &str) -> Encoded {
        fn value<T>(value: &Option<T>, put: impl Fn(&mut Vec<u8>, &T)) -> Option<Vec<u8>> {
            let mut out = VERSION.to_be_bytes().to_vec();
            value.as_ref().map(|value| put(&mut out, value)).map(|()| out)
        }
        let (kind, member, value) = match self {
            Self::Epoch(epoch) => (EPOCH_KEY, None, value(epoch, put_epoch)),
            Self::TargetEpoch(epoch) => (TARGET_EPOCH_KEY, None, value(epoch, put_epoch)),
            Self::Member(id, member) => {
                (MEMBER_KEY, Some(id), value(member, |out, m| put_member(out, m)))
            }
            Self::Progress(id, progress) => (PROGRESS_KEY, Some(id), value(progress, put_progress)),
            Self::Target(id, target) => {
                let value = value(target, |out, target| {
                    put_partitions(
                        out,
                        target.iter().map(|&partition| (partition, None)).collect(),
                    );
                    put_tag(out, None);
                });
                (TARGET_KEY, Some(id), value)
            }
        };
        let mut key = kind.to_be_bytes().to_vec();
        put_text(&mut key, group);
        member.into_iter().for_each(|id| put_text(&mut key, id));
        let header = match self {
            Self::Member(_, Some(it)) => Some((ARRIVAL_HEADER, it.arrival.to_be_bytes().to_vec())),
            _ => None,
        };
        Encoded { key, value, header }
    }

    /// Also returns the group. `key` is what follows the kind.
    pub(crate) fn decode<'a>(
        kind: i16,
        mut key: Reader,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'a>>,
    ) -> Result<(Text, Self)> {
        fn read<T>(
            value: Option<&[u8]>,
            read: impl Fn(&mut Reader) -> Result<T>,
        ) -> Result<Option<T>> {
            let read = |mut value: Reader| value.version(VERSION).and_then(|()| read(&mut value));
            value.map(Reader).map(read).transpose()
        }
        let target = |value: &mut Reader| Ok(holdings(value)?.into_keys().collect());
        let group = key.text();
        let record = match kind {
            EPOCH_KEY => Self::Epoch(read(value, epoch)?),
            TARGET_EPOCH_KEY => Self::TargetEpoch(read(value, epoch)?),
            MEMBER_KEY => {
                let mut found = read(value, member)?.map(Box::new);
                if let Some((found, mut header)) =
                    found.as_mut().zip(Reader::header(headers, ARRIVAL_HEADER).ok())
                {
                    found.arrival = header.0.try_get_u64()?;
                }
                Self::Member(key.text()?, found)
            }
            TARGET_KEY => Self::Target(key.text()?, read(value, target)?),
            PROGRESS_KEY => Self::Progress(key.text()?, read(value, progress)?),
            other => return Err(MalformedRecord::Newer(other)),
        };
        Ok((group?, record))
    }
}

fn put_epoch(out: &mut Vec<u8>, (epoch, tagged): &(i32, i64)) {
    out.put_i32(*epoch);
    put_tag(out, Some(&tagged.to_be_bytes()));
}

fn epoch(value: &mut Reader) -> Result<(i32, i64)> {
    Ok((value.0.try_get_i32()?, value.tag()?.map_or(Ok(0), |mut tag| tag.0.try_get_i64())?))
}

fn put_member(out: &mut Vec<u8>, member: &Subscription) {
    let text =
        |out: &mut Vec<u8>, text: Option<&Text>| put_compact(out, text.map(|t| t.as_bytes()));
    let Profile { instance, client_id, client_host, .. } = &member.profile;
    for field in [instance.as_ref(), member.rack.as_ref(), Some(client_id), Some(client_host)] {
        text(out, field);
    }
    put_varint(out, member.topics.len() + 1);
    member.topics.iter().for_each(|topic| text(out, Some(topic)));
    put_compact(out, Some(member.pattern.as_deref().unwrap_or_default()));
    out.put_i32(millis(member.profile.rebalance_timeout));
    text(out, member.assignor.as_ref());
    let classic = member.classic.as_ref().map(|protocols| {
        // The first byte says that the struct is not null.
        let mut out = vec![1];
        out.put_i32(millis(member.profile.session_timeout));
        put_varint(&mut out, protocols.len() + 1);
        for Protocol { name, metadata } in protocols {
            text(&mut out, Some(name));
            put_compact(&mut out, Some(metadata));
            put_tag(&mut out, None);
        }
        put_tag(&mut out, None);
        out
    });
    // Kafka spells a null out here.
    put_tag(out, Some(classic.as_deref().unwrap_or(&[0])));
}

fn member(value: &mut Reader) -> Result<Subscription> {
    let timeout =
        |value: &mut Reader| value.0.try_get_u32().map(|ms| Duration::from_millis(ms.into()));
    let (instance, rack) = (value.compact_optional_text()?, value.compact_optional_text()?);
    let (client_id, client_host) = (value.compact_text()?, value.compact_text()?);
    let topics = value.compact_array(Reader::compact_text)?;
    let pattern = value.compact_optional_text()?.filter(|pattern| !pattern.is_empty());
    let (rebalance_timeout, assignor) = (timeout(value)?, value.compact_optional_text()?);
    let (mut session_timeout, mut classic) = (Duration::ZERO, None);
    if let Some(mut tag) = value.tag()?
        && tag.0.try_get_u8()? != 0
    {
        session_timeout = timeout(&mut tag)?;
        classic = Some(tag.compact_array(|fields| {
            let name = fields.compact_text()?;
            let metadata = Bytes::copy_from_slice(fields.compact_bytes()?.unwrap_or_default());
            fields.tag().map(|_| Protocol { name, metadata })
        })?);
    }
    let profile = Profile { instance, client_id, client_host, session_timeout, rebalance_timeout };
    Ok(Subscription { profile, rack, topics, pattern, assignor, classic, arrival: 0 })
}

fn put_progress(out: &mut Vec<u8>, progress: &Progress) {
    out.put_i32(progress.epoch);
    out.put_i32(progress.previous_epoch);
    out.put_u8(progress.phase as u8);
    for held in [&progress.assigned, &progress.revoking] {
        put_partitions(
            out,
            held.iter().map(|(&partition, &since)| (partition, Some(since))).collect(),
        );
    }
    put_tag(out, None);
}

fn progress(value: &mut Reader) -> Result<Progress> {
    let phases = [Phase::Stable, Phase::Revoking, Phase::Waiting];
    Ok(Progress {
        epoch: value.0.try_get_i32()?,
        previous_epoch: value.0.try_get_i32()?,
        phase: *phases.get(usize::from(value.0.try_get_u8()?)).ok_or(MalformedRecord::Garbled)?,
        assigned: holdings(value)?,
        revoking: holdings(value)?,
    })
}

fn put_partitions(out: &mut Vec<u8>, sorted: Vec<(PartitionId, Option<i32>)>) {
    let topics = || sorted.chunk_by(|a, b| a.0.topic == b.0.topic);
    put_varint(out, topics().count() + 1);
    for topic in topics() {
        out.put_slice(topic[0].0.topic.uuid().as_bytes());
        put_varint(out, topic.len() + 1);
        topic.iter().for_each(|(partition, _)| out.put_i32(partition.index));
        let mut epochs = Vec::new();
        put_varint(&mut epochs, topic.len() + 1);
        topic.iter().filter_map(|(_, since)| *since).for_each(|since| epochs.put_i32(since));
        put_tag(out, topic[0].1.map(|_| &epochs[..]));
    }
}

fn holdings(value: &mut Reader) -> Result<Holdings> {
    let numbers = |fields: &mut Reader| -> Result<Vec<i32>> {
        fields.compact_array(|fields| Ok(fields.0.try_get_i32()?))
    };
    let topics: Vec<Vec<_>> = value.compact_array(|fields| {
        let topic = TopicId::new(Uuid::from_u128(fields.0.try_get_u128()?));
        let topic = topic.ok_or(MalformedRecord::Garbled)?;
        let partitions = numbers(fields)?.into_iter().map(|index| PartitionId { topic, index });
        let epochs = fields.tag()?.map(|mut tag| numbers(&mut tag)).transpose()?;
        Ok(partitions.zip(epochs.into_iter().flatten().chain(std::iter::repeat(0))).collect())
    })?;
    Ok(topics.into_iter().flatten().collect())
}
