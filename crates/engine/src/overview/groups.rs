//! Groups of every kind, wherever they are coordinated.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::join_all;
use klamm_coordinator::{
    Committed, Coordinator, GroupError, Listing, Position, State, Steering, SteeringError, Text,
};
use klamm_metadata::settings::SubscriptionType;
use klamm_metadata::{GroupName, Image, Namespace, OFFSETS_TOPIC};
use klamm_protocol::{Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::{Answer, Question};
use crate::coordinators::Turn;
use crate::groups::{Groups, OUTSIDER};
use crate::{Among, Engine, OffsetToCommit, TopicKey, now_ms};

#[derive(Serialize, Deserialize)]
pub struct GroupOverview {
    pub name: Text,
    /// `classic`, `consumer` or `share`.
    pub protocol: String,
    pub kind: SubscriptionType,
    pub state: String,
    pub members: Vec<Participant>,
    pub positions: Vec<(PartitionId, Position)>,
}

#[derive(Serialize, Deserialize)]
pub struct Participant {
    pub id: Text,
    pub client_id: Text,
    pub host: Text,
}

impl GroupOverview {
    fn of(coordinator: &Coordinator, image: &Image, namespace: &Namespace, it: Listing) -> Self {
        let member = |id, client_id, host| Participant { id, client_id, host };
        let (mut members, mut kind) = (Vec::new(), None);
        if let Ok(group) = coordinator.describe(&it.id) {
            let all = group.members.into_iter();
            members
                .extend(all.map(|it| member(it.id, it.profile.client_id, it.profile.client_host)));
        } else if let Ok(group) = coordinator.describe_consumers(&it.id) {
            let all = group.members.into_iter().map(|it| (it.id, it.subscription.profile));
            members.extend(all.map(|(id, it)| member(id, it.client_id, it.client_host)));
        } else if let Ok(group) = coordinator.describe_share(&it.id) {
            let all = group.members.into_iter();
            members.extend(all.map(|(id, it, _)| member(id, it.client_id, it.client_host)));
            kind = group.kind;
        }
        let mut positions = coordinator.positions(&it.id);
        positions.retain(|(id, _)| image.topic_by_id_in(namespace, id.topic).is_some());
        Self {
            kind: kind.unwrap_or_else(|| coordinator.subscription_type(&it.id)),
            protocol: it.kind.into(),
            state: it.state.name().into(),
            members,
            positions: positions.into_iter().filter_map(|(id, at)| Some((id, at?))).collect(),
            name: it.id,
        }
    }

    fn is_share(&self) -> bool {
        self.protocol == "share"
    }
}

impl Engine {
    /// By name, and whether every coordinator has answered.
    pub async fn group_overviews(
        self: &Arc<Self>,
        namespace: &Namespace,
    ) -> (Vec<GroupOverview>, bool) {
        let image = self.image();
        let shards =
            image.topic(namespace, OFFSETS_TOPIC).into_iter().flat_map(|it| it.partitions());
        let mut leaders: BTreeSet<_> = shards.map(|(_, it)| it.leader).collect();
        let (mut all, mut is_whole) = (Vec::new(), !leaders.remove(&None));
        let ask = |leader| self.inquire(leader, Question::Groups(namespace.clone()));
        for answer in join_all(leaders.into_iter().flatten().map(ask).collect::<Vec<_>>()).await {
            match answer {
                Some(Answer::Groups(Some(some))) => all.extend(some),
                _ => is_whole = false,
            }
        }
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        self.add_attendees(Among::Namespace(namespace.clone()), &mut all).await;
        (all, is_whole)
    }

    pub async fn group_overview(
        self: &Arc<Self>,
        group: &GroupName,
    ) -> Result<GroupOverview, SteeringError> {
        // Asking for the coordinator would make the topic.
        self.image().topic(&group.namespace, OFFSETS_TOPIC).ok_or(SteeringError::Missing)?;
        let coordinator = self.group_coordinator(&group.namespace, &group.name).await?;
        let answer = self.inquire(coordinator, Question::Group(group.clone())).await;
        let Some(Answer::Groups(Some(mut found))) = answer else {
            return Err(SteeringError::Unavailable);
        };
        self.add_attendees(Among::Group(group.clone()), &mut found).await;
        found.pop().ok_or(SteeringError::Missing)
    }

    /// Moves a group of any kind within one topic. Kafka's consumers must have left it.
    pub async fn move_group(
        self: &Arc<Self>,
        group: &GroupName,
        starts: Vec<(PartitionId, Offset)>,
    ) -> Result<(), SteeringError> {
        if self.group_overview(group).await?.is_share() {
            return self.steer(group, Steering::Seek(starts)).await;
        }
        let coordinator = self.group_coordinator(&group.namespace, &group.name).await?;
        match self.inquire(coordinator, Question::Commit(group.clone(), starts)).await {
            Some(Answer::Committed(result)) => result,
            _ => Err(SteeringError::Unavailable),
        }
    }

    /// Pulsar's consumers, one for each name on a connection.
    async fn add_attendees(self: &Arc<Self>, among: Among, groups: &mut [GroupOverview]) {
        let mut present = HashMap::<_, BTreeSet<_>>::new();
        for it in self.attendance(among).await {
            present.entry(it.group).or_default().insert((it.name, it.address));
        }
        for group in groups {
            for (name, address) in present.remove(&group.name).into_iter().flatten() {
                let (id, host) = (format!("{name}@{address}").into(), format!("/{}", address.ip()));
                group.members.push(Participant { id, client_id: name, host: host.into() });
                group.state = State::Stable.name().into();
            }
        }
    }

    pub(super) async fn overviews_here(
        self: &Arc<Self>,
        namespace: &Namespace,
    ) -> Option<Vec<GroupOverview>> {
        let image = self.image();
        let describe = |Groups { coordinator, .. }: &Groups| {
            coordinator
                .list()
                .map(|it| GroupOverview::of(coordinator, &image, namespace, it))
                .collect()
        };
        self.gather(namespace, describe).await.ok()
    }

    pub(super) async fn overview_here(
        self: &Arc<Self>,
        group: &GroupName,
    ) -> Option<Vec<GroupOverview>> {
        let GroupName { namespace, name } = group;
        let describe = |turn: Turn<Groups>| {
            let coordinator = &turn.machine.coordinator;
            let found = coordinator.listing(name).into_iter();
            found.map(|it| GroupOverview::of(coordinator, turn.image, namespace, it)).collect()
        };
        self.with_group(namespace, name, describe).await.ok()
    }

    pub(super) async fn commit_here(
        self: &Arc<Self>,
        GroupName { namespace, name }: &GroupName,
        starts: Vec<(PartitionId, Offset)>,
    ) -> Result<(), SteeringError> {
        let to_commit = |(id, start): (PartitionId, Offset)| OffsetToCommit {
            topic: TopicKey::Id(Some(id.topic)),
            partition: id.index,
            committed: Committed {
                offset: start.get(),
                leader_epoch: None,
                metadata: None,
                committed_at_ms: now_ms(),
                expires_at_ms: None,
            },
        };
        let offsets = starts.into_iter().map(to_commit).collect();
        let results = self.commit_offsets(namespace, name, OUTSIDER, offsets).await;
        results.into_iter().collect::<Result<(), _>>().map_err(|error| match error {
            GroupError::UnknownMember => {
                SteeringError::Refused("The group has consumers. Stop them first.".into())
            }
            other => other.into(),
        })
    }
}
