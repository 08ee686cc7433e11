//! Joining and leaving groups, and what administrators ask about them.

use std::sync::Arc;

use klamm_coordinator::{
    Assigned, Beat, Caller, ConsumerDescription, Description, GroupError, Heartbeat, Join, Joined,
    Listing, Reply, Sync, Ticket,
};
use klamm_metadata::Namespace;

use super::{Groups, explain_refusal};
use crate::Engine;
use crate::coordinators::Turn;

type Each = Vec<Result<(), GroupError>>;

impl Engine {
    /// Waits for the group's next generation.
    pub async fn join_group(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        join: Join,
    ) -> Result<Joined, GroupError> {
        let ask = |turn: Turn<Groups>, ticket| {
            turn.machine.coordinator.join(turn.step, group, join, ticket)
        };
        match self.await_reply(namespace, group, ask).await? {
            Reply::Joined(joined) => Ok(joined),
            Reply::Refused(error) => {
                explain_refusal(namespace, group, &error);
                Err(error)
            }
            Reply::Assigned(_) => unreachable!("a join is not answered as a sync"),
        }
    }

    /// Waits for the leader's assignment.
    pub async fn sync_group(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        sync: Sync<'_>,
    ) -> Result<Assigned, GroupError> {
        let ask = |turn: Turn<Groups>, ticket| {
            turn.machine.coordinator.sync(turn.step, group, sync, ticket)
        };
        match self.await_reply(namespace, group, ask).await? {
            Reply::Assigned(assigned) => Ok(assigned),
            Reply::Refused(error) => Err(error),
            Reply::Joined(_) => unreachable!("a sync is not answered as a join"),
        }
    }

    /// Never waits for a sync.
    pub async fn heartbeat(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        caller: Caller<'_>,
    ) -> Result<(), GroupError> {
        let shard = self.shard_of::<Groups>(namespace, group).await?;
        shard
            .step(self, |turn| turn.machine.coordinator.heartbeat(turn.step, group, caller))?
            .at_once()
    }

    pub async fn leave_group(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        leavers: &[(&str, Option<&str>)],
    ) -> Result<Each, GroupError> {
        self.with_group(namespace, group, |turn| {
            turn.machine.coordinator.leave(turn.step, group, leavers)
        })
        .await?
    }

    pub async fn consumer_heartbeat(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        beat: &Heartbeat,
    ) -> Result<Beat, GroupError> {
        let ask = |turn: Turn<Groups>| {
            turn.machine.coordinator.consumer_heartbeat(turn.step, group, beat)
        };
        let held = self.shard_of(namespace, group).await?.step_unless_backed_up(self, ask)?;
        // A member that learns nothing is not kept waiting by a slow disk.
        let is_news = |reply: &Beat| reply.epoch != beat.epoch || reply.assignment.is_some();
        let says_any = beat.epoch <= 0 || beat.topics.is_some() || beat.pattern.is_some();
        let result = if says_any || held.peek().as_ref().map_or(true, is_news) {
            held.committed().await?
        } else {
            held.at_once()
        };
        result.inspect_err(|error| explain_refusal(namespace, group, error))
    }

    pub async fn describe_consumers(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
    ) -> Result<ConsumerDescription, GroupError> {
        self.with_group(namespace, group, |turn| turn.machine.coordinator.describe_consumers(group))
            .await?
    }

    pub async fn describe_group(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
    ) -> Result<Description, GroupError> {
        self.with_group(namespace, group, |turn| turn.machine.coordinator.describe(group)).await?
    }

    pub async fn delete_group(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
    ) -> Result<(), GroupError> {
        self.check_no_subscribers(namespace, group).await?;
        let delete = |turn: Turn<Groups>| {
            let cursors = turn.machine.coordinator.cursors(group);
            turn.machine.coordinator.delete(turn.step, group).map(|()| cursors)
        };
        let cursors = self.with_group(namespace, group, delete).await??;
        self.tell_leaders(namespace, group, cursors.into_iter().map(|(id, _)| id)).await;
        Ok(())
    }

    /// The namespace's groups that this node coordinates.
    pub async fn list_groups(
        self: &Arc<Self>,
        namespace: &Namespace,
    ) -> Result<Vec<Listing>, GroupError> {
        let list = |groups: &Groups| groups.coordinator.list().collect();
        let mut all = self.gather(namespace, list).await?;
        self.mark_attended(namespace, &mut all).await;
        Ok(all)
    }

    async fn await_reply(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        ask: impl FnOnce(Turn<Groups>, Ticket),
    ) -> Result<Reply, GroupError> {
        let with_ticket = |mut turn: Turn<Groups>| {
            let (ticket, reply) = turn.ticket();
            ask(turn, ticket);
            reply
        };
        let reply = self.with_group(namespace, group, with_ticket).await?;
        Ok(reply.await.map_err(|_unloaded| GroupError::Unavailable)?.committed().await?)
    }
}
