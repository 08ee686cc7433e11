//! A member of a share group, which accepts each record once it has printed it.
//!
//! It asks one leader at a time, and for no more than it will print: whatever it gave back would
//! have used up one of its deliveries.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::Context;
use klamm_client::{ClientError, Cluster, Connection, Topic, check};
use klamm_protocol::batch::Batch;
use klamm_protocol::messages::share_acknowledge_request::{
    AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch,
};
use klamm_protocol::messages::share_fetch_request::{FetchPartition, FetchTopic};
use klamm_protocol::messages::share_fetch_response::PartitionData;
use klamm_protocol::messages::{
    ApiKey, ShareAcknowledgeRequest, ShareFetchRequest, ShareGroupHeartbeatRequest,
};
use klamm_protocol::{ErrorCode, NodeId, StrBytes, TopicId, VersionRange, newer};

use super::fetcher::{MAX_DECOMPRESSED_BATCH_BYTES, MAX_FETCH_BYTES, MAX_WAIT};
use super::printer::Printer;
use super::{Args, GROUP_INTERVAL};
use crate::group::wire_id;
use crate::output::warn;

const MAX_RECORDS: u64 = 500;
/// The first with a strict limit on records.
const FETCH_VERSION: VersionRange = VersionRange { min: 2, max: 2 };
const ACCEPT: i8 = 1;
const LEAVING: i32 = -1;

pub(super) struct Sharer<'a> {
    args: &'a Args,
    cluster: &'a Cluster,
    group: &'a str,
    printer: Printer<'a>,
    member: StrBytes,
    epoch: i32,
    /// Each with its next epoch. Dropping one releases what it holds.
    sessions: HashMap<NodeId, (Connection, i32)>,
    /// What has been printed and is yet to be accepted, and where.
    owed: Option<(NodeId, AcknowledgeTopic)>,
}

impl<'a> Sharer<'a> {
    pub(super) fn new(args: &'a Args, cluster: &'a Cluster, group: &'a str) -> Self {
        // Member ids are spelled as topic ids are.
        let (member, printer) = (TopicId::random().to_string().into(), Printer::new(args, cluster));
        Self {
            args,
            cluster,
            group,
            printer,
            member,
            epoch: 0,
            sessions: HashMap::new(),
            owed: None,
        }
    }

    pub(super) async fn read(&mut self) -> anyhow::Result<()> {
        let (mut backoff, mut waits) = (self.cluster.backoff(), false);
        loop {
            match self.read_for_a_while(&mut waits).await.map_err(anyhow::Error::downcast) {
                Ok(true) => return Ok(()),
                Ok(false) => backoff.reset(),
                Err(Ok(error)) => {
                    self.sessions.clear();
                    backoff.after(error).await?;
                }
                Err(Err(other)) => return Err(other),
            }
        }
    }

    /// From one heartbeat to the next. True once it has printed all that it is to.
    async fn read_for_a_while(&mut self, waits: &mut bool) -> anyhow::Result<bool> {
        let (began, topic) = (Instant::now(), self.cluster.topic(&self.args.topic).await?);
        self.heartbeat(&topic).await?;
        let leaders = topic.by_leader(&topic.indexes())?;
        self.sessions.retain(|leader, _| leaders.contains_key(leader));
        while began.elapsed() < GROUP_INTERVAL {
            let (before, wait) =
                (self.printer.printed, MAX_WAIT * u32::from(*waits) / leaders.len() as u32);
            for (&leader, partitions) in &leaders {
                let left =
                    self.args.max_messages.map_or(MAX_RECORDS, |most| most - self.printer.printed);
                if left == 0 {
                    return Ok(true);
                }
                self.take(&topic, (leader, partitions), left.min(MAX_RECORDS), wait).await?;
            }
            let has_none = self.printer.printed == before;
            if std::mem::replace(waits, has_none) && has_none && self.args.until_end {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn heartbeat(&mut self, topic: &Topic) -> Result<(), ClientError> {
        let request =
            self.beat(self.epoch).with_subscribed_topic_names(Some(vec![topic.wire_name()]));
        let reply = self.cluster.coordinator(self.group).await?.call(&request).await?;
        let outcome = check(
            format_args!("subscription {:?}", self.group),
            reply.error_code,
            reply.error_message.as_ref(),
        );
        match outcome.as_ref().err().and_then(ClientError::code) {
            // It joins again with the next one, and may fetch meanwhile.
            Some(ErrorCode::UnknownMemberId | ErrorCode::FencedMemberEpoch) => self.epoch = 0,
            _ => self.epoch = outcome.map(|()| reply.member_epoch)?,
        }
        Ok(())
    }

    fn beat(&self, epoch: i32) -> ShareGroupHeartbeatRequest {
        let request = ShareGroupHeartbeatRequest::default().with_group_id(wire_id(self.group));
        request.with_member_id(self.member.clone()).with_member_epoch(epoch)
    }

    async fn take(
        &mut self,
        topic: &Topic,
        (leader, partitions): (NodeId, &[i32]),
        most: u64,
        wait: Duration,
    ) -> anyhow::Result<()> {
        let id = topic.id.context("the broker is too old for share groups")?.uuid();
        if !self.sessions.contains_key(&leader) {
            self.sessions.insert(leader, (self.cluster.dedicated(leader).await?, 0));
        }
        let (connection, epoch) = self.sessions.get_mut(&leader).expect("it has just been opened");
        let asks =
            partitions.iter().map(|&index| FetchPartition::default().with_partition_index(index));
        let request = ShareFetchRequest::default()
            .with_group_id(Some(wire_id(self.group)))
            .with_member_id(Some(self.member.clone()))
            .with_share_session_epoch(next(epoch))
            .with_max_wait_ms(wait.as_millis() as i32)
            .with_max_bytes(MAX_FETCH_BYTES)
            .with_max_records(most as i32)
            .with_batch_size(most as i32)
            .with_topics(vec![
                FetchTopic::default().with_topic_id(id).with_partitions(asks.collect()),
            ])
            .with_unknown_tagged_fields(newer::with_record_limit());
        let version =
            connection.peer_versions().highest_common(ApiKey::ShareFetch, FETCH_VERSION)?;
        let reply = connection.send(version, &request, wait).await?.reply().await?;
        check(&topic.name, reply.error_code, reply.error_message.as_ref())?;

        let (mut accepted, mut trouble) = (BTreeMap::new(), Ok(()));
        for data in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            let subject = format!("{}-{}", topic.name, data.partition_index);
            trouble = trouble.and(check(&subject, data.error_code, data.error_message.as_ref()));
            self.print(data).with_context(|| format!("cannot print {subject}"))?;
            for span in &data.acquired_records {
                let run = AcknowledgementBatch::default().with_first_offset(span.first_offset);
                let run =
                    run.with_last_offset(span.last_offset).with_acknowledge_types(vec![ACCEPT]);
                accepted.entry(data.partition_index).or_insert_with(Vec::new).push(run);
            }
        }
        self.printer.flush()?;
        if !accepted.is_empty() {
            let partitions = accepted.into_iter().map(|(index, runs)| {
                AcknowledgePartition::default()
                    .with_partition_index(index)
                    .with_acknowledgement_batches(runs)
            });
            let owed =
                AcknowledgeTopic::default().with_topic_id(id).with_partitions(partitions.collect());
            self.owed = Some((leader, owed));
            self.accept().await?;
        }
        Ok(trouble?)
    }

    /// A batch may hold other members' records too.
    fn print(&mut self, data: &PartitionData) -> anyhow::Result<()> {
        let mut spans = data.acquired_records.iter().peekable();
        for batch in Batch::split(data.records.as_deref().unwrap_or_default()) {
            let batch = batch?;
            batch.verify_checksum()?;
            for record in batch.records(MAX_DECOMPRESSED_BATCH_BYTES)?.iter() {
                let record = record?;
                while spans.next_if(|span| span.last_offset < record.offset.get()).is_some() {}
                if spans.peek().is_some_and(|span| span.first_offset <= record.offset.get())
                    && !batch.header.is_control()
                {
                    let _ = self.printer.print(data.partition_index, &record)?;
                }
            }
        }
        Ok(())
    }

    async fn accept(&mut self) -> Result<(), ClientError> {
        let Some((leader, owed)) = self.owed.clone() else { return Ok(()) };
        let Some((connection, epoch)) = self.sessions.get_mut(&leader) else { return Ok(()) };
        let request = ShareAcknowledgeRequest::default()
            .with_group_id(Some(wire_id(self.group)))
            .with_member_id(Some(self.member.clone()))
            .with_share_session_epoch(next(epoch))
            .with_topics(vec![owed]);
        let reply = connection.call(&request).await;
        self.owed = None;
        let reply = reply?;
        check(&self.args.topic, reply.error_code, reply.error_message.as_ref())?;
        for data in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            if let Err(error) =
                check(&self.args.topic, data.error_code, data.error_message.as_ref())
            {
                warn(format_args!("some records may be delivered again: {error}"));
            }
        }
        Ok(())
    }

    /// An acceptance that a signal has interrupted is sent again, as the session's last word.
    pub(super) async fn leave(&mut self) {
        self.sessions.values_mut().for_each(|(_, epoch)| *epoch = LEAVING);
        // If these fail, the end of the locks and of the membership have the same effect.
        let _ = self.accept().await;
        if let Ok(coordinator) = self.cluster.coordinator(self.group).await {
            let _ = coordinator.call(&self.beat(LEAVING)).await;
        }
    }
}

fn next(epoch: &mut i32) -> i32 {
    std::mem::replace(epoch, epoch.checked_add(1).unwrap_or(1))
}
