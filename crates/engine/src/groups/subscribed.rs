//! Groups as subscribers and Pulsar's administrators reach them, from any broker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use klamm_coordinator::{
    GroupError, Listing, Partitions, ShareDescription, ShareMember, Standing, State, Steering,
    SteeringError,
};
use klamm_metadata::{GroupName, Namespace, OFFSETS_TOPIC};
use klamm_protocol::TopicId;

use super::Groups;
use crate::cluster::peers::{Call, Reply};
use crate::coordinators::Turn;
use crate::{Among, Engine};

impl Engine {
    /// Subscribers whose cursor is moved or dropped are ended.
    pub async fn steer(
        self: &Arc<Self>,
        group: &GroupName,
        steering: Steering,
    ) -> Result<(), SteeringError> {
        let GroupName { namespace, name } = group;
        let is_news = !matches!(steering, Steering::Open(..));
        let unsettled = if is_news { steering.partitions() } else { Vec::new() };
        match self.group_coordinator(namespace, name).await? {
            here if here == self.settings.node_id => self.steer_here(group, &steering).await?,
            other => match self.call_peer(other, Call::Steer(group.clone(), steering)).await {
                Some(Reply::Steered(result)) => result?,
                _ => return Err(SteeringError::Unavailable),
            },
        }
        self.tell_leaders(namespace, name, unsettled.into_iter()).await;
        Ok(())
    }

    pub(crate) async fn steer_here(
        self: &Arc<Self>,
        group: &GroupName,
        steering: &Steering,
    ) -> Result<(), SteeringError> {
        let image = self.image();
        // The topic may be new, and so may the one that holds the namespace's groups.
        if image.topic(&group.namespace, OFFSETS_TOPIC).is_none()
            || steering.partitions().into_iter().any(|id| image.partition(id).is_none())
        {
            self.catch_up_briefly().await;
        }
        let steer =
            |turn: Turn<Groups>| turn.machine.coordinator.steer(turn.step, &group.name, steering);
        self.with_group(&group.namespace, &group.name, steer).await?
    }

    /// Every group that has a position in a topic, by name. `None` if a coordinator does not answer.
    pub async fn standings(
        self: &Arc<Self>,
        namespace: &Namespace,
        topic: TopicId,
    ) -> Option<Vec<Standing>> {
        let image = self.image();
        let shards =
            image.topic(namespace, OFFSETS_TOPIC).into_iter().flat_map(|it| it.partitions());
        let leaders: BTreeSet<_> = shards.map(|(_, it)| it.leader).collect::<Option<_>>()?;
        let ask = |leader| self.ask(leader, Call::Standings(namespace.clone(), topic));
        let mut all = Vec::new();
        for reply in join_all(leaders.into_iter().map(ask).collect::<Vec<_>>()).await {
            let Some(Reply::Standings(Some(some))) = reply else { return None };
            all.extend(some);
        }
        all.sort_unstable_by(|a, b| a.group.cmp(&b.group));
        Some(all)
    }

    pub(crate) async fn standings_here(
        self: &Arc<Self>,
        namespace: &Namespace,
        topic: TopicId,
    ) -> Option<Vec<Standing>> {
        self.gather(namespace, |groups: &Groups| groups.coordinator.standings(topic)).await.ok()
    }

    /// For a change that needs a group without members.
    pub(super) async fn check_no_subscribers(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
    ) -> Result<(), GroupError> {
        let present = self.attendance(Among::Group(GroupName::new(namespace, group))).await;
        present.is_empty().then_some(()).ok_or(GroupError::NotEmpty)
    }

    /// Shows a group's subscribers as members, one for each name on a connection.
    pub(super) async fn add_subscribers(
        self: &Arc<Self>,
        group: GroupName,
        description: &mut ShareDescription,
    ) {
        let (image, mut members) = (self.image(), BTreeMap::<_, (ShareMember, Partitions)>::new());
        for it in self.attendance(Among::Group(group)).await {
            let (member, assigned) =
                members.entry(format!("{}@{}", it.name, it.address)).or_default();
            let topic = image.topic_by_id(it.partition.topic);
            member.topics.extend(topic.map(|topic| topic.name.shared_str().clone()));
            (member.client_id, member.client_host) =
                (it.name, format!("/{}", it.address.ip()).into());
            assigned.extend(it.is_active.then_some(it.partition));
            description.state = State::Stable;
        }
        let members =
            members.into_iter().map(|(id, (member, assigned))| (id.into(), member, assigned));
        description.members.extend(members);
    }

    /// A group that has subscribers is not empty.
    pub(super) async fn mark_attended(
        self: &Arc<Self>,
        namespace: &Namespace,
        all: &mut [Listing],
    ) {
        let may_be = |it: &Listing| it.kind == "share" && it.state == State::Empty;
        if all.iter().any(may_be) {
            let present = self.attendance(Among::Namespace(namespace.clone())).await;
            let attended: BTreeSet<_> = present.into_iter().map(|it| it.group).collect();
            let marked = all.iter_mut().filter(|it| may_be(it) && attended.contains(&it.id));
            marked.for_each(|it| it.state = State::Stable);
        }
    }
}
