//! Kafka's own layout of the records in `__transaction_state`, in version 0. What that has no room
//! for goes in a record header.

use bytes::{Buf, BufMut};
use klamm_protocol::ProducerId;
use klamm_protocol::batch::Header;

use super::{Identity, Stage, Transaction, TransactionRecord};
use crate::fields::{Reader, put_length, put_text};
use crate::{Encoded, MalformedRecord};

const VERSION: i16 = 0;
/// The former producer id and epoch, and the successor's id.
const LINEAGE_HEADER: &[u8] = b"klamm-lineage";

impl TransactionRecord {
    pub fn encode(&self) -> Encoded {
        let mut key = VERSION.to_be_bytes().to_vec();
        put_text(&mut key, &self.id);
        let header = self.value.as_ref().map(|transaction| {
            let mut out = Vec::new();
            out.put_i64(ProducerId::or_minus_one(transaction.former.map(|f| f.producer)));
            out.put_i16(transaction.former.map_or(-1, |former| former.epoch));
            out.put_i64(ProducerId::or_minus_one(transaction.successor));
            (LINEAGE_HEADER, out)
        });
        Encoded { key, value: self.value.as_ref().map(encode), header }
    }

    pub fn decode<'a>(
        key: &[u8],
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'a>>,
    ) -> Result<Self, MalformedRecord> {
        let mut key = Reader(key);
        key.version(VERSION)?;
        let value =
            value.map(|value| decode(Reader(value), Reader::header(headers, LINEAGE_HEADER)?));
        Ok(Self { id: key.text()?, value: value.transpose()? })
    }
}

fn encode(transaction: &Transaction) -> Vec<u8> {
    let mut out = VERSION.to_be_bytes().to_vec();
    out.put_i64(transaction.identity.producer.get());
    out.put_i16(transaction.identity.epoch);
    out.put_i32(transaction.timeout_ms);
    out.put_u8(Stage::ALL.iter().take_while(|&&stage| stage != transaction.stage).count() as u8);
    put_length(&mut out, transaction.participants.len());
    for (topic, partitions) in &transaction.participants {
        put_text(&mut out, topic);
        put_length(&mut out, partitions.len());
        partitions.iter().for_each(|&index| out.put_i32(index));
    }
    out.put_i64(transaction.updated_ms);
    out.put_i64(transaction.started_ms.unwrap_or(-1));
    out
}

fn decode(mut value: Reader, mut lineage: Reader) -> Result<Transaction, MalformedRecord> {
    let topic = |value: &mut Reader| {
        let name = value.text()?;
        let partitions = (0..value.0.try_get_u32()?).map(|_| value.0.try_get_i32());
        Ok::<_, MalformedRecord>((name, partitions.collect::<Result<_, _>>()?))
    };
    value.version(VERSION)?;
    Ok(Transaction {
        identity: identity(&mut value)?.ok_or(MalformedRecord::Garbled)?,
        former: identity(&mut lineage)?,
        successor: ProducerId::new(lineage.0.try_get_i64()?),
        timeout_ms: value.0.try_get_i32()?,
        stage: *Stage::ALL
            .get(usize::from(value.0.try_get_u8()?))
            .ok_or(MalformedRecord::Garbled)?,
        participants: (0..value.0.try_get_u32()?)
            .map(|_| topic(&mut value))
            .collect::<Result<_, _>>()?,
        updated_ms: value.0.try_get_i64()?,
        started_ms: Some(value.0.try_get_i64()?).filter(|&ms| ms >= 0),
    })
}

fn identity(fields: &mut Reader) -> Result<Option<Identity>, MalformedRecord> {
    let (producer, epoch) = (ProducerId::new(fields.0.try_get_i64()?), fields.0.try_get_i16()?);
    Ok(producer.map(|producer| Identity { producer, epoch }))
}
