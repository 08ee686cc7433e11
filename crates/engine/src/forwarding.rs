//! Appends a batch that this node has made, wherever its partition is led.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::{Offset, PartitionId};
use serde::{Deserialize, Serialize};

use crate::cluster::peers::{Call, Reply};
use crate::{Engine, Formats, Partition, PartitionError};

/// Below a peer's own patience.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum ForwardError {
    #[error("{0}")]
    Refused(String),
    #[error("it may have been written or not: {0}")]
    InDoubt(String),
}

impl Engine {
    /// Returns the batch's first offset, once it is committed.
    pub async fn append_anywhere(
        self: &Arc<Self>,
        id: PartitionId,
        batch: Bytes,
    ) -> Result<Offset, ForwardError> {
        let leader = self.image().partition(id).and_then(|(_, placement)| placement.leader);
        match leader.ok_or_else(|| ForwardError::Refused("the partition has no leader".into()))? {
            leader if leader == self.settings.node_id => self.append_here(id, batch).await,
            leader => match self.call_peer(leader, Call::Append(id, batch.into())).await {
                Some(Reply::Appended(result)) => result,
                _ => Err(ForwardError::InDoubt(format!("broker {leader} does not answer"))),
            },
        }
    }

    /// The batch passes every check that a producer's would.
    pub(crate) async fn append_here(
        self: &Arc<Self>,
        id: PartitionId,
        batch: Bytes,
    ) -> Result<Offset, ForwardError> {
        let partition = self.partition(id).and_then(Partition::with_enough_in_sync);
        let batches = vec![partition.map(|it| (it, batch))];
        let in_doubt = |error: PartitionError| ForwardError::InDoubt(error.to_string());
        let append = async {
            let written = self.produce(batches, Formats::Batch, None).await.remove(0);
            let written = written.map_err(|error| ForwardError::Refused(error.to_string()))?;
            written.committed().await.map(|()| written.base_offset()).map_err(in_doubt)
        };
        let result = tokio::time::timeout(COMMIT_PATIENCE, append).await;
        result.unwrap_or_else(|_| Err(in_doubt(PartitionError::TimedOut)))
    }
}
