//! Makes a backup's topics, fills them at their old offsets, and opens them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_backup::{Answer, Blueprint, GroupOffsets, Kept, Placed};
use klamm_metadata::{BackupChange, Command, Image, Layout, NewTopic, Phase};
use klamm_protocol::batch::{Mirrored, gap_until};
use klamm_protocol::{Offset, PartitionId, TopicId};
use klamm_security::Session;
use tokio::time::timeout;

use super::BackupError;
use super::cut::name_of;
use crate::cluster::peers::{Call, Reply};
use crate::groups::{Followed, Following};
use crate::summary::summarize;
use crate::{Engine, Partition, PartitionError, now_ms};

const COMMIT_PATIENCE: Duration = Duration::from_secs(10);

fn placed(image: &Image, backup: u64, wanted: &Blueprint) -> Placed {
    let Some(topic) = image.topic(wanted.name.namespace(), wanted.name.as_str()) else {
        return image.colliding_topic(&wanted.name).map_or(Placed::Missing, |_| Placed::Taken);
    };
    let own = topic
        .mirror
        .as_ref()
        .filter(|it| (it.link, it.source_id) == (backup, Some(wanted.source_id)));
    match own.map(|mirror| mirror.phase) {
        None => Placed::Taken,
        Some(Phase::Copying | Phase::Draining) => Placed::Filling(topic.id),
        Some(Phase::Sealing { .. }) => Placed::Sealed(topic.id),
        Some(Phase::Open) => Placed::Open,
    }
}

impl Engine {
    pub(super) async fn change_for_restore(
        &self,
        session: &Session,
        changes: Vec<BackupChange>,
    ) -> Result<(), BackupError> {
        let (image, commands): (_, Vec<_>) =
            (self.image(), changes.into_iter().map(Command::ForBackup).collect());
        let summaries: Vec<_> = commands.iter().map(|it| summarize(&image, it)).collect();
        for (outcome, summary) in self.quorum.submit_all(commands).await.into_iter().zip(summaries)
        {
            outcome?;
            self.note_change(session, &summary);
        }
        Ok(())
    }

    pub(super) async fn place_topics(
        &self,
        session: &Session,
        backup: u64,
        topics: Vec<Blueprint>,
        creates: bool,
    ) -> Result<Answer, BackupError> {
        self.quorum.catch_up().await?;
        let image = self.image();
        let brokers = image.brokers().filter(|broker| broker.is_active()).count();
        let create = |Blueprint { name, source_id, partitions, copies, overrides }| {
            let layout =
                Layout::Spread { partitions, replication_factor: copies.min(brokers) as i16 };
            let topic = NewTopic { id: TopicId::random(), name, layout, overrides };
            BackupChange::Create { backup, topic, source_id, now_ms: now_ms() }
        };
        let missing = topics.iter().filter(|it| placed(&image, backup, it) == Placed::Missing);
        if creates {
            self.change_for_restore(session, missing.cloned().map(create).collect()).await?;
        }
        let image = self.image();
        Ok(Answer::Placed(topics.iter().map(|it| placed(&image, backup, it)).collect(), brokers))
    }

    pub(super) async fn restore_offsets(
        self: &Arc<Self>,
        GroupOffsets { group, is_share, offsets }: GroupOffsets,
    ) -> Result<Answer, BackupError> {
        let follow = |Kept { partition, offset, metadata }| Followed {
            partition,
            offset,
            metadata,
            previous: None,
        };
        let offsets = offsets.into_iter().map(follow).collect();
        let away = || BackupError::NotYet(format!("group {:?} has no coordinator", group.name));
        let coordinator = self.group_coordinator(&group.namespace, &group.name).await;
        let call = Call::Restore { group: group.clone(), is_share, offsets };
        match self.ask(coordinator.map_err(|_| away())?, call).await {
            Some(Reply::Followed(Some(Following::Done))) => Ok(Answer::Done),
            Some(Reply::Followed(Some(Following::Moved))) => {
                Ok(Answer::LeftAlone("it has members".into()))
            }
            Some(Reply::Followed(Some(Following::Refused(why)))) => Ok(Answer::LeftAlone(why)),
            _ => Err(away()),
        }
    }

    /// Returns the log's end.
    pub(super) async fn restore_batches(
        self: &Arc<Self>,
        backup: u64,
        id: PartitionId,
        (after, bounds): (Offset, Option<(Offset, Offset)>),
        batches: Bytes,
    ) -> Result<Offset, BackupError> {
        let partition = self.partition(id)?.with_enough_in_sync()?;
        let mirror = self.image().topic_by_id(id.topic).and_then(|topic| topic.mirror.clone());
        if partition.read_only != Some(Phase::Copying) || mirror.is_none_or(|it| it.link != backup)
        {
            return Err(BackupError::Refused(
                "the topic is not being restored from this backup".into(),
            ));
        }
        let (engine, filled) = (Arc::clone(self), partition.clone());
        let fill = move || engine.fill(&filled, after, &batches, bounds.map(|(_, end)| end));
        let end = self.pool.run_in_place(fill).await?;
        if let Some((start, _)) = bounds.filter(|&(_, wanted)| end >= wanted) {
            let committed = timeout(COMMIT_PATIENCE, partition.committed(end)).await;
            committed.or(Err(PartitionError::TimedOut))??;
            self.make_durable(partition.clone()).await?;
            let trim = move || {
                let _gate = partition.enter_as_leader()?;
                partition.replica.log.delete_before(start)?;
                partition.replica.wake();
                Ok::<_, PartitionError>(())
            };
            self.pool.run(trim).await?;
        }
        Ok(end)
    }

    /// This waits for the disk.
    fn fill(
        &self,
        partition: &Partition,
        after: Offset,
        batches: &[u8],
        final_end: Option<Offset>,
    ) -> Result<Offset, PartitionError> {
        let (end, epoch) = (partition.bounds()?.end, partition.leader_epoch);
        if end < after {
            return Ok(end);
        }
        let max_bytes = self.settings.max_decompressed_batch_bytes;
        let Mirrored { bytes, records, .. } = Mirrored::new(batches, end, epoch, max_bytes)?;
        // Its last records were deleted, and the next must still get the offset after them.
        let gap =
            final_end.filter(|&it| batches.is_empty() && end < it).map(|it| gap_until(it, epoch));
        let batches = gap.unwrap_or_else(|| bytes.into());
        if batches.is_empty() {
            return Ok(end);
        }
        self.append_for_link(partition, (records, batches.len()), |log, options| {
            match log.bounds()?.end == end {
                true => Ok(log.copy(&batches, &[], options, now_ms())?),
                false => Err(PartitionError::Overtakes),
            }
        })
    }

    /// Aborts the transactions that were open at the backup, and syncs the topic first.
    pub(super) async fn open_restored(
        self: &Arc<Self>,
        session: &Session,
        backup: u64,
        topic: TopicId,
        ends: &[Offset],
    ) -> Result<Answer, BackupError> {
        let seal =
            BackupChange::Advance { backup, topic, to: Phase::Sealing { is_promotion: false } };
        self.quorum.submit(Command::ForBackup(seal)).await?;
        let image = self.image();
        let Some(closed) = image.topic_by_id(topic).filter(|it| it.read_only().is_some()) else {
            return Ok(Answer::Done);
        };
        let all = (0..closed.partition_count()).map(|index| PartitionId { topic, index }).collect();
        let replies = self.ask_leaders(all, |id| *id, |ids| Call::Seal(ids.to_vec())).await;
        let mut sealed = 0;
        for (ids, reply) in replies {
            let Some(Reply::Endings(endings)) = reply else { continue };
            for (id, ending) in ids.into_iter().zip(endings).filter_map(|(id, it)| Some((id, it?)))
            {
                if ends.get(id.index as usize).is_none_or(|&end| ending.committed < end) {
                    let why = "has lost restored records; delete the topic, and restore it again";
                    return Err(BackupError::Refused(format!("{} {why}", name_of(&image, id))));
                }
                sealed += 1;
            }
        }
        if sealed < closed.partition_count() {
            let why = format!("a partition of {} has no leader, or too few replicas", closed.name);
            return Err(BackupError::NotYet(why));
        }
        let open = BackupChange::Advance { backup, topic, to: Phase::Open };
        self.change_for_restore(session, vec![open]).await.map(|()| Answer::Done)
    }
}
