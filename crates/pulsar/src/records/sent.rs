//! What a producer sends: one message, or a batch of them.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use klamm_engine::Draft;
use klamm_protocol::Compression;
use klamm_protocol::batch::{
    BatchBuilder, DELIVER_AT_HEADER, Header, ORDERING_KEY_HEADER, Publisher,
};

use super::PUBLISH_TIME_HEADER;
use crate::refusal::Refusal;
use crate::wire::{self, Property, SentMetadata, SingleMetadata, WireError};

/// In the order of Pulsar's numbers for them. Its zlib is stored as gzip.
const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Lz4,
    Compression::Gzip,
    Compression::Zstd,
    Compression::Snappy,
];
/// A smaller payload is copied, or it would keep the whole buffer that it arrived in.
const MIN_SHARED_BYTES: usize = 4 << 10;
/// About what a record takes beside its payload.
const RECORD_BYTES: usize = 16;

pub(crate) struct Sent {
    pub(crate) command: wire::Send,
    /// On the wire.
    pub(crate) size: usize,
    metadata: SentMetadata,
    payload: Bytes,
}

/// One message, whether it came alone or in a batch.
struct Message<'a> {
    sequence_id: u64,
    /// With whether it is in base64.
    key: Option<(&'a [u8], bool)>,
    value: Option<&'a [u8]>,
    properties: &'a [Property],
    ordering_key: Option<&'a [u8]>,
    event_ms: i64,
}

impl Sent {
    pub(crate) fn read(command: wire::Send, rest: Bytes) -> Result<Self, WireError> {
        let (size, (metadata, mut payload)) = (rest.len(), wire::read_message(rest)?);
        if payload.len() < MIN_SHARED_BYTES {
            payload = Bytes::copy_from_slice(&payload);
        }
        Ok(Self { command, size, metadata, payload })
    }

    pub(crate) fn count(&self) -> u32 {
        self.metadata.batch_count.unwrap_or(1)
    }

    /// About how large its records are.
    pub(crate) fn plain_bytes(&self) -> usize {
        let is_packed = self.metadata.codec != 0;
        let payload =
            if is_packed { self.metadata.plain_bytes as usize } else { self.payload.len() };
        payload + RECORD_BYTES
    }

    /// Whether it may share a batch with the one before it.
    pub(crate) fn follows(&self, before: &Self) -> bool {
        self.metadata.codec == before.metadata.codec && before.highest() < self.command.sequence_id
    }

    /// The command's ids count, and not those of its messages: batches by key interleave theirs.
    pub(crate) fn highest(&self) -> u64 {
        self.command.sequence_id.max(self.command.highest_sequence_id)
    }

    pub(crate) fn property_count(&self) -> usize {
        self.metadata.properties.len()
    }

    fn codec(&self) -> Result<Compression, Refusal> {
        let (command, metadata) = (&self.command, &self.metadata);
        Err(Refusal::NotServed(
            match usize::try_from(metadata.codec).ok().and_then(|it| CODECS.get(it)) {
                _ if command.transaction.is_some() => "Pulsar's transactions",
                _ if metadata.chunks > 1 => "chunked messages; raise max.message.bytes",
                _ if metadata.encryption_keys.is_some() => "end-to-end encryption",
                _ if metadata.replicate_to.is_some() => "choosing the clusters that get a message",
                _ if metadata.marker.is_some() => "the markers of Pulsar's own replication",
                Some(codec) => return Ok(*codec),
                None => "this compression codec",
            },
        ))
    }

    fn for_each(
        &self,
        mut visit: impl FnMut(Message<'_>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let (codec, whole) = (self.codec()?, &self.metadata);
        let plain = codec.inflate_bare(&self.payload, whole.plain_bytes as usize)?;
        let Some(count) = whole.batch_count else {
            return visit(Message {
                sequence_id: whole.sequence_id,
                key: whole
                    .key
                    .as_deref()
                    .filter(|_| !whole.is_key_null)
                    .zip(Some(whole.is_key_base64)),
                value: (!whole.is_value_null).then_some(&plain),
                properties: &whole.properties,
                ordering_key: whole.ordering_key.as_deref(),
                event_ms: whole.event_ms,
            });
        };
        let mut rest = &*plain;
        for index in 0..count {
            let (own, size) = wire::read_head::<SingleMetadata>(rest)?;
            let value;
            (value, rest) = rest[size..]
                .split_at_checked(own.payload_bytes as usize)
                .ok_or(WireError::Short)?;
            visit(Message {
                sequence_id: own
                    .sequence_id
                    .unwrap_or(whole.sequence_id.saturating_add(index.into())),
                key: own.key.as_deref().filter(|_| !own.is_key_null).zip(Some(own.is_key_base64)),
                value: (!own.is_value_null).then_some(value),
                properties: &own.properties,
                ordering_key: own.ordering_key.as_deref(),
                event_ms: own.event_ms,
            })?;
        }
        match count > 0 && rest.is_empty() {
            true => Ok(()),
            false => {
                Err(Refusal::Invalid("A batch does not hold the messages that it declares.".into()))
            }
        }
    }
}

/// One batch of at most `max_bytes` before compression. With a publisher comes the sequence id up to
/// which messages are left out, and `None` means that all are. This may take long.
pub(crate) fn draft(
    run: &[Sent],
    publisher: Option<(Publisher, Option<u64>)>,
    max_bytes: usize,
) -> Result<Option<Draft>, Refusal> {
    if run.iter().map(Sent::plain_bytes).sum::<usize>() > max_bytes {
        return Err(Refusal::TooLarge(max_bytes));
    }
    // By what has arrived, and not by what is declared.
    let mut records =
        BatchBuilder::with_capacity(run.iter().map(|it| it.payload.len() + RECORD_BYTES).sum());
    let known = publisher.and_then(|(_, known)| known);
    let is_new = |sequence_id| known.is_none_or(|known| sequence_id > known);
    for sent in run.iter().filter(|sent| is_new(sent.highest())) {
        sent.for_each(|message| {
            if is_new(sent.command.sequence_id) || is_new(message.sequence_id) {
                message.push_to(&mut records, &sent.metadata)?;
            }
            if records.size() > max_bytes { Err(Refusal::TooLarge(max_bytes)) } else { Ok(()) }
        })?;
    }
    let ends = run.first().zip(run.last()).filter(|_| !records.is_empty());
    let Some((first, last)) = ends else { return Ok(None) };
    let lowest = first.command.sequence_id.max(known.map_or(0, |known| known + 1));
    let publisher = publisher.map(|(publisher, _)| (publisher, lowest, last.highest()));
    Ok(Some(Draft { records, compression: first.codec()?, publisher }))
}

impl Message<'_> {
    fn push_to(&self, records: &mut BatchBuilder, whole: &SentMetadata) -> Result<(), Refusal> {
        let key = match self.key {
            Some((text, true)) => Some(Cow::Owned(
                BASE64_STANDARD
                    .decode(text)
                    .or(Err(Refusal::Invalid("A key is marked as base64, and is not.".into())))?,
            )),
            other => other.map(|(key, _)| Cow::Borrowed(key)),
        };
        let has_event_time = self.event_ms > 0;
        let published = has_event_time.then(|| whole.publish_ms.to_string());
        let due = whole.deliver_at_ms.map(|due_ms| due_ms.max(0).to_string());
        let own = [
            (PUBLISH_TIME_HEADER, published.as_ref().map(String::as_bytes)),
            (DELIVER_AT_HEADER, due.as_ref().map(String::as_bytes)),
            (ORDERING_KEY_HEADER, self.ordering_key),
        ];
        let own = own.into_iter().filter_map(|(name, value)| Some((name.as_bytes(), Some(value?))));
        let properties = self.properties.iter().map(|it| (&it.name[..], Some(&it.value[..])));
        let headers: Vec<Header<'_>> = properties.chain(own).collect();
        let timestamp = if has_event_time { self.event_ms } else { whole.publish_ms };
        records.push(timestamp, key.as_deref(), self.value, &headers);
        Ok(())
    }
}
