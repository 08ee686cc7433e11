//! Finds a moment at which no transaction is committed in part.
//!
//! Every broker holds new commits back and finishes those that it has decided. Then the groups' offsets
//! are read, and after them the logs' ends, so that no group is ahead of what its members have written.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use klamm_backup::{Cut, Extent, GroupOffsets, Kept};
use klamm_coordinator::transactions::Stage;
use klamm_coordinator::{Coordinator, Listing};
use klamm_metadata::{GroupName, Image, Namespace};
use klamm_protocol::batch::Verdict;
use klamm_protocol::{LeaderEpoch, NodeId, Offset, PartitionId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock, RwLockReadGuard};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::BackupError;
use crate::cluster::peers::{Call, Reply};
use crate::groups::Groups;
use crate::{Engine, Partition, PartitionError, now_ms};

/// The longest that a commit waits for a backup.
const MAX_PAUSE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct CommitGate {
    lock: Arc<RwLock<()>>,
    closed: Mutex<Option<(u64, OwnedRwLockWriteGuard<()>)>>,
}

impl CommitGate {
    /// To be held until the decision is logged.
    pub(crate) async fn pass(&self) -> RwLockReadGuard<'_, ()> {
        self.lock.read().await
    }

    /// False unless this cut has kept it closed until now.
    fn open(&self, cut: u64) -> bool {
        self.closed.lock().take_if(|(holder, _)| *holder == cut).is_some()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum CutCall {
    Pause(u64),
    Groups,
    /// Each with its end in the backup before.
    Extents(Vec<(PartitionId, Offset)>),
    Resume(u64),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum CutReply {
    Done,
    Groups(Vec<GroupOffsets>),
    Extents(Vec<(PartitionId, Extent)>),
    Failed(String),
}

/// Who coordinates what. Each partition of an internal topic has its epoch, if it has a leader.
fn coordinators(image: &Image) -> Vec<(PartitionId, Option<LeaderEpoch>)> {
    let internal = image.topics().filter(|topic| topic.name.is_internal());
    let partitions = internal.flat_map(|topic| topic.partitions().map(|it| (topic.id, it)));
    let reign = |(topic, (index, it)): (_, (_, &klamm_metadata::Partition))| {
        (PartitionId { topic, index }, it.leader.map(|_| image.leader_epoch(it)))
    };
    partitions.map(reign).collect()
}

impl Engine {
    pub(super) async fn cut(
        self: &Arc<Self>,
        earlier_ends: HashMap<PartitionId, Offset>,
    ) -> Result<Cut, BackupError> {
        self.quorum.catch_up().await?;
        let (before, id) = (self.image(), fastrand::u64(..));
        let to_all = |call: CutCall| {
            let brokers = before.brokers().filter(|broker| !broker.is_fenced());
            brokers.map(|broker| (broker.id, call.clone())).collect()
        };
        // Commits need not wait while coordinators load and logs catch up.
        self.call_each(to_all(CutCall::Groups)).await?;
        self.call_each(extents_by_leader(&before, &earlier_ends)?).await?;

        let taken_ms = now_ms();
        let found = async {
            self.call_each(to_all(CutCall::Pause(id))).await?;
            let groups = self.call_each(to_all(CutCall::Groups)).await?;
            let extents = extents_by_leader(&self.image(), &earlier_ends)?;
            Ok::<_, BackupError>((groups, self.call_each(extents).await?))
        };
        let found = found.await;
        let resumed = self.call_each(to_all(CutCall::Resume(id))).await;
        let ((groups, extents), _) = (found?, resumed?);

        self.quorum.catch_up().await?;
        let (image, reigns) = (self.image(), coordinators(&before));
        if reigns.iter().any(|it| it.1.is_none()) || reigns != coordinators(&image) {
            return Err(BackupError::NotYet("a coordinator has moved, or has no broker".into()));
        }
        // The newer image has the schemas of the newest records. A partition that is new in it is empty
        // in the backup, and no transaction can have been committed to it.
        let records = image.records().collect();
        let mut cut = Cut { taken_ms, records, extents: Vec::new(), groups: Vec::new() };
        for reply in groups.into_iter().chain(extents) {
            match reply {
                CutReply::Groups(some) => cut.groups.extend(some),
                CutReply::Extents(some) => cut.extents.extend(some),
                CutReply::Done | CutReply::Failed(_) => {}
            }
        }
        Ok(cut)
    }

    async fn call_each(
        self: &Arc<Self>,
        calls: Vec<(NodeId, CutCall)>,
    ) -> Result<Vec<CutReply>, BackupError> {
        let call = async |(node, call): (NodeId, CutCall)| {
            let reply = match node == self.settings.node_id {
                true => Some(Reply::Cut(self.answer_for_cut(call).await)),
                false => self.call_peer(node, Call::Cut(call)).await,
            };
            match reply {
                Some(Reply::Cut(CutReply::Failed(why))) => Err(format!("on broker {node}, {why}")),
                Some(Reply::Cut(reply)) => Ok(reply),
                _ => Err(format!("broker {node} does not answer")),
            }
        };
        let calls: Vec<_> = calls.into_iter().map(call).collect();
        join_all(calls).await.into_iter().collect::<Result<_, _>>().map_err(BackupError::NotYet)
    }

    pub(crate) async fn answer_for_cut(self: &Arc<Self>, call: CutCall) -> CutReply {
        let reply = match call {
            CutCall::Pause(id) => self.pause_commits(id).await.map(|()| CutReply::Done),
            CutCall::Groups => self.groups_here().await.map(CutReply::Groups),
            CutCall::Extents(asked) => self.extents_here(asked).await.map(CutReply::Extents),
            CutCall::Resume(id) if self.commit_gate.open(id) => Ok(CutReply::Done),
            CutCall::Resume(_) => Err(format!("commits could not wait for over {MAX_PAUSE:?}")),
        };
        reply.unwrap_or_else(CutReply::Failed)
    }

    async fn pause_commits(self: &Arc<Self>, id: u64) -> Result<(), String> {
        let deadline = Instant::now() + MAX_PAUSE;
        let pause = async {
            let guard = Arc::clone(&self.commit_gate.lock).write_owned().await;
            *self.commit_gate.closed.lock() = Some((id, guard));
            let engine = Arc::clone(self);
            self.groups.spawn(async move {
                sleep_until(deadline).await;
                engine.commit_gate.open(id);
            });
            let namespaces: Vec<_> = self.image().namespaces().cloned().collect();
            for namespace in &namespaces {
                while self.is_committing(namespace).await? {
                    sleep(POLL).await;
                }
            }
            Ok(())
        };
        timeout_at(deadline, pause).await.unwrap_or(Err("a commit does not end".into()))
    }

    async fn is_committing(self: &Arc<Self>, namespace: &Namespace) -> Result<bool, String> {
        let committing = self.list_transactions(namespace, |_, transaction| {
            matches!(transaction.stage, Stage::Prepare(Verdict::Commit)).then_some(())
        });
        committing.await.map(|all| !all.is_empty()).map_err(|why| why.to_string())
    }

    async fn groups_here(self: &Arc<Self>) -> Result<Vec<GroupOffsets>, String> {
        // This broker then knows of the hold on compaction too, and of all that it coordinates.
        self.quorum.catch_up().await.map_err(|why| why.to_string())?;
        let (namespaces, mut all): (Vec<_>, _) =
            (self.image().namespaces().cloned().collect(), Vec::new());
        for namespace in &namespaces {
            let read = |Groups { coordinator, .. }: &Groups| {
                let groups = coordinator.list().map(|it| offsets_of(coordinator, namespace, it));
                groups.filter(|group| !group.offsets.is_empty()).collect()
            };
            all.extend(self.gather(namespace, read).await.or(Err("a group cannot be read"))?);
        }
        Ok(all)
    }

    async fn extents_here(
        self: &Arc<Self>,
        asked: Vec<(PartitionId, Offset)>,
    ) -> Result<Vec<(PartitionId, Extent)>, String> {
        self.quorum.catch_up().await.map_err(|why| why.to_string())?;
        let failed = |id, why: PartitionError| format!("{}: {why}", name_of(&self.image(), id));
        let settle = async |(id, earlier_end)| {
            let partition = self.partition(id).map_err(|why| failed(id, why))?;
            let bounds = partition.current_bounds().await.map_err(|why| failed(id, why))?;
            Ok::<_, String>((partition, bounds.start, bounds.committed, earlier_end))
        };
        // Together, or each would wait for a sync of its own.
        let settling: Vec<_> = asked.into_iter().map(settle).collect();
        let settled = join_all(settling).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        let describe = |(partition, start, end, earlier_end): (Partition, _, _, _)| {
            let epoch_before = |offset: Offset| match Offset::new(offset.get() - 1) {
                Some(last) => partition.replica.log.epoch_at(last),
                None => Ok(None),
            };
            let settings = &partition.settings;
            let tombstone_ms = settings.cleanup.compact.then_some(settings.delete_retention_ms);
            let (last_epoch, earlier_epoch) = (epoch_before(end)?, epoch_before(earlier_end)?);
            let purged_before = partition.replica.log.purged_before()?;
            let extent =
                Extent { start, end, last_epoch, earlier_epoch, tombstone_ms, purged_before };
            Ok((partition.id(), extent))
        };
        let described = self.pool.run(move || settled.into_iter().map(describe).collect()).await;
        Result::map_err(described, |why: crate::StorageError| why.to_string())
    }
}

pub(super) fn name_of(image: &Image, id: PartitionId) -> String {
    let topic = image.topic_by_id(id.topic).map(|topic| topic.name.to_string());
    format!("partition {} of {}", id.index, topic.unwrap_or_else(|| id.topic.to_string()))
}

/// A memory topic has no records to keep, and what the internal ones hold is kept in another form.
fn extents_by_leader(
    image: &Image,
    earlier_ends: &HashMap<PartitionId, Offset>,
) -> Result<Vec<(NodeId, CutCall)>, BackupError> {
    let mut by_leader = HashMap::<_, Vec<_>>::new();
    for topic in image.topics().filter(|it| !it.name.is_internal() && !it.is_in_memory()) {
        for (index, placement) in topic.partitions() {
            let id = PartitionId { topic: topic.id, index };
            let leaderless =
                || BackupError::NotYet(format!("{} has no leader", name_of(image, id)));
            let asked = by_leader.entry(placement.leader.ok_or_else(leaderless)?).or_default();
            asked.push((id, earlier_ends.get(&id).copied().unwrap_or_default()));
        }
    }
    Ok(by_leader.into_iter().map(|(node, asked)| (node, CutCall::Extents(asked))).collect())
}

fn offsets_of(coordinator: &Coordinator, namespace: &Namespace, listing: Listing) -> GroupOffsets {
    let cursors =
        coordinator.cursors(&listing.id).into_iter().filter_map(|(partition, position)| {
            Some(Kept { partition, offset: position?.start, metadata: String::new() })
        });
    let mut offsets: Vec<_> = cursors.collect();
    let is_share = !offsets.is_empty();
    for (_, topic, partitions) in coordinator.offsets(&listing.id).iter().flat_map(|it| it.topics())
    {
        offsets.extend(partitions.iter().filter_map(|(&index, committed)| {
            let (partition, metadata) = (PartitionId { topic, index }, committed.metadata().into());
            Some(Kept { partition, offset: Offset::new(committed.offset)?, metadata })
        }));
    }
    GroupOffsets {
        group: GroupName { namespace: namespace.clone(), name: listing.id },
        is_share,
        offsets,
    }
}
