//! Asks leaders for their partitions' offsets.

use std::collections::BTreeMap;

use klamm_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use klamm_protocol::messages::{ListOffsetsRequest, TopicName};
use klamm_protocol::{OldListOffsetsRequest, OldOffsetsAsk};

use crate::{ClientError, Cluster, Connection, Topic, check};

/// In place of a time, these ask for a partition's two ends.
pub const EARLIEST: i64 = -2;
pub const LATEST: i64 = -1;

/// An offset for each of some partitions of one topic.
pub type Offsets = BTreeMap<i32, i64>;

/// Each partition with its error code and its offset.
type Answers = Vec<(i32, i16, Option<i64>)>;

impl Cluster {
    /// The first offset at or after a time, which is -1 if there is none.
    pub async fn offsets(
        &self,
        topic: &Topic,
        indexes: &[i32],
        timestamp: i64,
    ) -> Result<Offsets, ClientError> {
        let (mut offsets, is_isolated) = (Offsets::new(), self.options().read_committed);
        for (leader, indexes) in topic.by_leader(indexes)? {
            let connection = self.broker(leader).await?;
            offsets
                .extend(connection.offsets(&topic.name, &indexes, timestamp, is_isolated).await?);
        }
        Ok(offsets)
    }
}

impl Connection {
    /// As [`Cluster::offsets`], for partitions that this broker leads.
    pub async fn offsets(
        &self,
        topic: &str,
        indexes: &[i32],
        timestamp: i64,
        read_committed: bool,
    ) -> Result<Offsets, ClientError> {
        // Version 0 knows a time only to the nearest segment, so it is asked only for the ends.
        let found = if timestamp < 0 && self.version::<ListOffsetsRequest>().is_err() {
            self.ask_version_0(topic, indexes, timestamp).await?
        } else {
            self.ask_offsets(topic, indexes, timestamp, read_committed).await?
        };
        let mut offsets = Offsets::new();
        for (index, code, offset) in found {
            check(format_args!("{topic}-{index}"), code, None)?;
            offsets.extend(offset.map(|offset| (index, offset)));
        }
        if !indexes.iter().all(|index| offsets.contains_key(index)) {
            return Err(self.bad_reply("it left out a partition's offset"));
        }
        Ok(offsets)
    }

    async fn ask_offsets(
        &self,
        topic: &str,
        indexes: &[i32],
        timestamp: i64,
        read_committed: bool,
    ) -> Result<Answers, ClientError> {
        let ask = |&index| {
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
        };
        let asks = ListOffsetsTopic::default()
            .with_name(TopicName(topic.to_owned().into()))
            .with_partitions(indexes.iter().map(ask).collect());
        // A broker without isolation levels has no transactions either.
        let is_isolated = read_committed && self.version::<ListOffsetsRequest>()? >= 2;
        let patience_ms = (self.request_timeout.as_millis() * 9 / 10).try_into();
        let request = ListOffsetsRequest::default()
            .with_isolation_level(is_isolated.into())
            .with_replica_id((-1).into())
            .with_timeout_ms(patience_ms.unwrap_or(i32::MAX))
            .with_topics(vec![asks]);
        let found = self.only(self.call(&request).await?.topics)?.partitions;
        Ok(found.iter().map(|p| (p.partition_index, p.error_code, Some(p.offset))).collect())
    }

    async fn ask_version_0(
        &self,
        topic: &str,
        indexes: &[i32],
        timestamp: i64,
    ) -> Result<Answers, ClientError> {
        let asks =
            indexes.iter().map(|&partition| OldOffsetsAsk { partition, timestamp, max_offsets: 1 });
        let topics = vec![(topic.to_owned().into(), asks.collect())];
        let response = self.call(&OldListOffsetsRequest { replica_id: -1, topics }).await?;
        let (_, found) = self.only(response.topics)?;
        Ok(found.iter().map(|p| (p.partition, p.error_code, p.offsets.first().copied())).collect())
    }
}
