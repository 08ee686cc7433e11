//! Reads and writes a coordinator's records in its partition.

use std::sync::Arc;

use bytes::Bytes;
use klamm_coordinator::{Loader, MalformedRecord, Record};
use klamm_protocol::batch::{Batch, BatchBuilder, BatchError};
use klamm_protocol::{Compression, Offset, PartitionId};

use crate::{Engine, PartitionError, now_ms};

const READ_BYTES: usize = 1 << 20;
/// Half of the smallest segment, and of what consumers of the topic fetch by default.
const BATCH_BYTES: usize = 512 << 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum LoadError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("at offset {0}, {1}")]
    Record(Offset, MalformedRecord),
}

impl Engine {
    pub(super) async fn read_groups(&self, id: PartitionId) -> Result<Loader, LoadError> {
        let partition = self.partition(id)?;
        let bounds = partition.caught_up().await?;
        let (mut loader, mut next) = (Loader::default(), bounds.start);
        while next < bounds.committed {
            let bytes = self.read_own(&partition, next, READ_BYTES).await?;
            if bytes.is_empty() {
                break;
            }
            (loader, next) = self.pool.run(move || replay(loader, &bytes)).await?;
        }
        Ok(loader)
    }

    /// Returns once the records are committed.
    pub(super) async fn write_groups(
        self: &Arc<Self>,
        id: PartitionId,
        records: Vec<Record>,
    ) -> Result<(), PartitionError> {
        records.iter().for_each(announce);
        let mut records = records.iter().peekable();
        let mut last = None;
        while records.peek().is_some() {
            last = Some(self.append_own(self.partition(id)?, next_batch(&mut records)).await?);
        }
        match last {
            Some(written) => written.committed().await,
            None => Ok(()),
        }
    }
}

/// Rebalances are what an operator looks for first when consumers stall.
fn announce(record: &Record) {
    match record {
        Record::Group { group, value: Some(state) } => {
            let (generation, members) = (state.generation, state.members.len());
            tracing::info!(?group, generation, members, "a group's membership has settled");
        }
        Record::Group { group, value: None } => tracing::info!(?group, "removing a group"),
        Record::Offset { .. } => {}
    }
}

/// Also returns the offset to read next.
fn replay(mut loader: Loader, bytes: &[u8]) -> Result<(Loader, Offset), LoadError> {
    let mut next = Offset::ZERO;
    for batch in Batch::split(bytes) {
        let batch = batch?;
        batch.verify_checksum()?;
        next = batch.header.next_offset();
        if batch.header.is_control() {
            continue;
        }
        for record in batch.records(usize::MAX)?.iter() {
            let record = record?;
            let decoded =
                Record::decode(record.key.unwrap_or_default(), record.value, record.headers());
            loader.replay(decoded.map_err(|error| LoadError::Record(record.offset, error))?);
        }
    }
    Ok((loader, next))
}

fn next_batch<'a>(records: &mut impl Iterator<Item = &'a Record>) -> Bytes {
    let (mut batch, now_ms) = (BatchBuilder::default(), now_ms());
    while batch.size() < BATCH_BYTES
        && let Some(record) = records.next().map(Record::encode)
    {
        batch.push(now_ms, Some(&record.key), record.value.as_deref(), record.header().as_slice());
    }
    batch.build(Compression::None, None)
}
