//! A share group's records in `__consumer_offsets`. Kafka keeps its cursors elsewhere, so these have
//! key types of Klamm's own, which lag monitors skip. After the group's name, keys and values are
//! in postcard's encoding.

use klamm_protocol::PartitionId;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ShareMember;
use super::cursors::Head;
use crate::fields::{Reader, put_text};
use crate::queue::Runs;
use crate::{Encoded, MalformedRecord, Text};

pub(crate) const FIRST_KEY: i16 = 1000;
const EPOCH_KEY: i16 = FIRST_KEY;
const MEMBER_KEY: i16 = FIRST_KEY + 1;
const HEAD_KEY: i16 = FIRST_KEY + 2;
const CHUNK_KEY: i16 = FIRST_KEY + 3;
const VERSION: i16 = 0;

/// Each has a key of its own. `None`, or an empty chunk, deletes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShareRecord {
    Epoch(Option<i32>),
    Member(Text, Option<ShareMember>),
    Head(PartitionId, Option<Head>),
    Chunk(PartitionId, i64, Runs),
}

impl ShareRecord {
    pub(crate) fn encode(&self, group: &str) -> Encoded {
        match self {
            Self::Epoch(epoch) => encode(EPOCH_KEY, group, (), epoch.as_ref()),
            Self::Member(id, member) => encode(MEMBER_KEY, group, id, member.as_ref()),
            Self::Head(partition, head) => encode(HEAD_KEY, group, partition, head.as_ref()),
            Self::Chunk(partition, number, runs) => encode(
                CHUNK_KEY,
                group,
                (partition, number),
                Some(runs).filter(|it| !it.is_empty()),
            ),
        }
    }

    /// Also returns the group. `key` is what follows the kind.
    pub(crate) fn decode(
        kind: i16,
        mut key: Reader,
        value: Option<&[u8]>,
    ) -> Result<(Text, Self), MalformedRecord> {
        let group = key.text();
        let record = match kind {
            EPOCH_KEY => Self::Epoch(decode(value)?),
            MEMBER_KEY => Self::Member(parse(key)?, decode(value)?),
            HEAD_KEY => Self::Head(parse(key)?, decode(value)?),
            CHUNK_KEY => {
                let (partition, number) = parse(key)?;
                let runs: Runs = decode(value)?.unwrap_or_default();
                if !runs.is_well_formed() {
                    return Err(MalformedRecord::Garbled);
                }
                Self::Chunk(partition, number, runs)
            }
            other => return Err(MalformedRecord::Newer(other)),
        };
        Ok((group?, record))
    }
}

fn encode(
    kind: i16,
    group: &str,
    subject: impl Serialize,
    value: Option<impl Serialize>,
) -> Encoded {
    fn after(start: Vec<u8>, value: impl Serialize) -> Vec<u8> {
        postcard::to_extend(&value, start).expect("encoding into memory does not fail")
    }
    let mut key = kind.to_be_bytes().to_vec();
    put_text(&mut key, group);
    let value = value.map(|value| after(VERSION.to_be_bytes().to_vec(), value));
    Encoded { key: after(key, subject), value, header: None }
}

fn decode<T: DeserializeOwned>(value: Option<&[u8]>) -> Result<Option<T>, MalformedRecord> {
    let read = |mut value: Reader| value.version(VERSION).and_then(|()| parse(value));
    value.map(Reader).map(read).transpose()
}

fn parse<T: DeserializeOwned>(rest: Reader) -> Result<T, MalformedRecord> {
    postcard::from_bytes(rest.0).or(Err(MalformedRecord::Garbled))
}
