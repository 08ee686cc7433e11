//! Share groups, as their members, their partitions' leaders and administrators reach the coordinator.

use std::collections::HashSet;
use std::sync::Arc;

use klamm_coordinator::queue::Cursor;
use klamm_coordinator::{
    Beat, Claim, Coordinator, CursorError, GroupError, Position, ShareDescription, ShareHeartbeat,
};
use klamm_metadata::{GroupName, Namespace};
use klamm_protocol::{Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::Groups;
use crate::Engine;
use crate::cluster::peers::{Call, Reply};
use crate::coordinators::Turn;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CursorAsk {
    pub(crate) partition: PartitionId,
    pub(crate) claim: Claim,
    pub(crate) act: CursorAct,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum CursorAct {
    Claim,
    /// Only ends an earlier leader's claim.
    Fence,
    Store(Cursor),
}

/// One for each ask. `None` if the coordinator is away.
pub(crate) type CursorAnswers = Option<Vec<Result<Option<Cursor>, CursorError>>>;

impl Engine {
    pub async fn share_heartbeat(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        beat: &ShareHeartbeat,
    ) -> Result<Beat, GroupError> {
        let ask =
            |turn: Turn<Groups>| turn.machine.coordinator.share_heartbeat(turn.step, group, beat);
        let held = self.shard_of(namespace, group).await?.step_unless_backed_up(self, ask)?;
        // A member that learns nothing is not kept waiting by a slow disk.
        let is_news = |reply: &Beat| reply.epoch != beat.epoch || reply.assignment.is_some();
        let result = if beat.epoch <= 0 || held.peek().as_ref().map_or(true, is_news) {
            held.committed().await?
        } else {
            held.at_once()
        };
        result.inspect_err(|error| super::explain_refusal(namespace, group, error))
    }

    pub async fn describe_share(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
    ) -> Result<ShareDescription, GroupError> {
        let describe = |turn: Turn<Groups>| turn.machine.coordinator.describe_share(group);
        let mut description = self.with_group(namespace, group, describe).await??;
        self.add_subscribers(GroupName::new(namespace, group), &mut description).await;
        Ok(description)
    }

    /// A share group's, or `of_any_kind` another's. `None` is a start that is yet to be chosen.
    pub async fn positions(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        of_any_kind: bool,
    ) -> Result<Vec<(PartitionId, Option<Position>)>, GroupError> {
        self.quorum.resolve_doubt().await;
        let read = if of_any_kind { Coordinator::positions } else { Coordinator::cursors };
        self.with_group(namespace, group, |turn| read(&turn.machine.coordinator, group)).await
    }

    /// Moves the cursors of a share group that has no members, and creates it if need be.
    pub async fn seek_share(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        mut starts: Vec<(PartitionId, Option<Offset>)>,
    ) -> Result<(), GroupError> {
        self.check_no_subscribers(namespace, group).await?;
        let seek = |turn: Turn<Groups>| {
            // Within the step, so no cursor can slip in behind its topic's deletion.
            starts.retain(|(id, _)| turn.image.partition(*id).is_some());
            turn.machine.coordinator.seek(turn.step, group, &starts)
        };
        self.with_group(namespace, group, seek).await??;
        self.tell_leaders(namespace, group, starts.into_iter().map(|(id, _)| id)).await;
        Ok(())
    }

    /// Returns the topics that had cursors.
    pub async fn delete_cursors(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        topics: &HashSet<TopicId>,
    ) -> Result<HashSet<TopicId>, GroupError> {
        self.check_no_subscribers(namespace, group).await?;
        let delete = |turn: Turn<Groups>| {
            turn.machine.coordinator.delete_cursors(turn.step, group, |id| topics.contains(&id))
        };
        let deleted = self.with_group(namespace, group, delete).await??;
        self.tell_leaders(namespace, group, deleted.iter().copied()).await;
        Ok(deleted.into_iter().map(|id| id.topic).collect())
    }

    /// Has leaders drop their copies of cursors. One that misses this is fenced at its next write.
    pub(super) async fn tell_leaders(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        partitions: impl Iterator<Item = PartitionId>,
    ) {
        let group = GroupName::new(namespace, group);
        let call = |some: &[PartitionId]| Call::Forget(group.clone(), some.to_vec());
        self.ask_leaders(partitions.collect(), |id| *id, call).await;
    }

    pub(crate) async fn ask_cursors(
        self: &Arc<Self>,
        group: &GroupName,
        asks: &[CursorAsk],
    ) -> CursorAnswers {
        let coordinator = self.group_coordinator(&group.namespace, &group.name).await.ok()?;
        if coordinator == self.settings.node_id {
            return self.answer_cursors(group, asks.to_vec()).await;
        }
        match self.call_peer(coordinator, Call::Cursors(group.clone(), asks.to_vec())).await? {
            Reply::Cursors(answers) => answers.filter(|answers| answers.len() == asks.len()),
            _ => None,
        }
    }

    pub(crate) async fn answer_cursors(
        self: &Arc<Self>,
        group: &GroupName,
        asks: Vec<CursorAsk>,
    ) -> CursorAnswers {
        let answer_all = |turn: Turn<Groups>| {
            let (coordinator, name) = (&mut turn.machine.coordinator, &*group.name);
            let answer = |CursorAsk { partition, claim, act }| match act {
                CursorAct::Claim => coordinator.claim_cursor(turn.step, name, partition, claim),
                CursorAct::Fence => {
                    coordinator.fence_cursor(turn.step, name, partition, claim).map(|()| None)
                }
                CursorAct::Store(update) => coordinator
                    .store_cursor(turn.step, name, (partition, claim), update)
                    .map(|()| None),
            };
            asks.into_iter().map(answer).collect()
        };
        self.with_group(&group.namespace, &group.name, answer_all).await.ok()
    }
}
