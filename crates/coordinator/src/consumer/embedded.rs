//! The subscriptions and assignments that classic consumers pass each other as opaque bytes.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes};
use klamm_protocol::PartitionId;

use super::{Partitions, Subscription};
use crate::fields::{Reader, put_length, put_text};
use crate::{MalformedRecord, Profile, Protocol, Surroundings, Text};

const NEWEST_VERSION: i16 = 3;

/// The topics in a consumer's metadata. Every version of it starts with them.
pub(crate) fn subscribed_topics(metadata: &[u8]) -> Result<BTreeSet<Text>, MalformedRecord> {
    topics(&mut Reader(metadata)).map(|(_, topics)| topics)
}

fn topics(metadata: &mut Reader) -> Result<(i16, BTreeSet<Text>), MalformedRecord> {
    let version = metadata.0.try_get_i16()?;
    Ok((
        version,
        (0..metadata.0.try_get_u32()?).map(|_| metadata.text()).collect::<Result<_, _>>()?,
    ))
}

/// What a classic member asks for, and the partitions that it says it owns.
pub(super) fn read_subscription(
    around: &Surroundings,
    profile: Profile,
    protocols: Vec<Protocol>,
) -> Result<(Subscription, Partitions), MalformedRecord> {
    let mut metadata = Reader(&protocols.first().ok_or(MalformedRecord::Garbled)?.metadata);
    let (version, topics) = topics(&mut metadata)?;
    let _user_data = metadata.bytes()?;
    let owned = if version >= 1 { partitions(around, &mut metadata)? } else { Partitions::new() };
    let mut rack = None;
    if version >= 3 {
        let _generation = metadata.0.try_get_i32()?;
        rack = metadata.optional_text()?;
    }
    let classic = Some(protocols);
    Ok((
        Subscription { profile, rack, topics, pattern: None, assignor: None, classic, arrival: 0 },
        owned,
    ))
}

/// An error too if it has data of an assignor's own, which the coordinator could not carry on.
pub(super) fn read_assignment(
    around: &Surroundings,
    bytes: &[u8],
) -> Result<Partitions, MalformedRecord> {
    if bytes.is_empty() {
        return Ok(Partitions::new());
    }
    let mut assignment = Reader(bytes);
    let _version = assignment.0.try_get_i16()?;
    let assigned = partitions(around, &mut assignment)?;
    if assignment.bytes()?.is_empty() { Ok(assigned) } else { Err(MalformedRecord::Garbled) }
}

/// In the version of the member's own metadata.
pub(super) fn write_assignment(
    around: &Surroundings,
    protocols: &[Protocol],
    assigned: &Partitions,
) -> Bytes {
    let version = protocols.first().and_then(|first| (&first.metadata[..]).try_get_i16().ok());
    let mut out = version.unwrap_or(0).clamp(0, NEWEST_VERSION).to_be_bytes().to_vec();
    let topics = around.by_topic(assigned.iter().copied());
    put_length(&mut out, topics.len());
    for (topic, partitions) in topics {
        put_text(&mut out, topic.name.as_str());
        put_length(&mut out, partitions.len());
        partitions.into_iter().for_each(|index| out.put_i32(index));
    }
    out.put_i32(-1);
    out.into()
}

/// Leaves out those that do not exist.
fn partitions(around: &Surroundings, fields: &mut Reader) -> Result<Partitions, MalformedRecord> {
    let mut found = Partitions::new();
    for _ in 0..fields.0.try_get_u32()? {
        let topic = around.image.topic(&around.namespace, &fields.text()?);
        for _ in 0..fields.0.try_get_u32()? {
            let index = fields.0.try_get_i32()?;
            let topic = topic.filter(|topic| topic.partition(index).is_some());
            found.extend(topic.map(|topic| PartitionId { topic: topic.id, index }));
        }
    }
    Ok(found)
}
