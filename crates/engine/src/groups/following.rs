//! Gives a group the offsets that a link has read at its source.

use std::collections::HashMap;
use std::sync::Arc;

use klamm_coordinator::{Caller, Commit, Committed, Committer, Coordinator, GroupError};
use klamm_links::should_follow;
use klamm_metadata::{GroupName, Image};
use klamm_protocol::{Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::Groups;
use crate::coordinators::Turn;
use crate::{Engine, now_ms};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Followed {
    pub(crate) partition: PartitionId,
    pub(crate) offset: Offset,
    pub(crate) metadata: String,
    /// What the link last gave it.
    pub(crate) previous: Option<Offset>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Following {
    Done,
    /// The group has members here.
    Moved,
    /// Asking again would not help.
    Refused(String),
}

/// Commits for a group that has no members, as an administrator does.
pub(crate) const OUTSIDER: Committer<'_> = Committer {
    caller: Caller { member: "", instance: None, generation: -1 },
    transaction: None,
    knows_epochs: true,
};

impl Engine {
    /// `None` if this broker cannot act as the group's coordinator now.
    pub(crate) async fn follow_here(
        self: &Arc<Self>,
        group: &GroupName,
        is_share: bool,
        mut offsets: Vec<Followed>,
    ) -> Option<Following> {
        let GroupName { namespace, name } = group;
        let follow = |turn: Turn<Groups>| {
            let coordinator = &mut turn.machine.coordinator;
            keep_wanted(coordinator, turn.image, name, &mut offsets);
            if offsets.is_empty() {
                return Ok(());
            } else if is_share {
                let starts: Vec<_> =
                    offsets.iter().map(|it| (it.partition, Some(it.offset))).collect();
                return coordinator.seek(turn.step, name, &starts);
            }
            let commits = offsets.iter().filter_map(|it| it.to_commit(turn.image)).collect();
            coordinator.commit(turn.step, name, OUTSIDER, commits)?.into_iter().collect()
        };
        match self.with_group(namespace, name, follow).await.ok()? {
            Ok(()) => {}
            Err(GroupError::NotEmpty | GroupError::UnknownMember) => return Some(Following::Moved),
            Err(error) => return Some(Following::Refused(error.to_string())),
        }
        if is_share {
            self.tell_leaders(namespace, name, offsets.into_iter().map(|it| it.partition)).await;
        }
        Some(Following::Done)
    }
}

fn keep_wanted(coordinator: &Coordinator, image: &Image, group: &str, offsets: &mut Vec<Followed>) {
    let positions = coordinator.positions(group).into_iter();
    let here: HashMap<_, _> = positions.filter_map(|(id, it)| Some((id, it?.start))).collect();
    offsets.retain(|it| {
        image.partition(it.partition).is_some_and(|(topic, _)| topic.read_only().is_some())
            && should_follow(it.offset, here.get(&it.partition).copied(), it.previous)
    });
}

impl Followed {
    fn to_commit(&self, image: &Image) -> Option<Commit> {
        let topic = image.topic_by_id(self.partition.topic)?;
        Some(Commit {
            topic: Arc::clone(topic.name.shared_str()),
            topic_id: topic.id,
            partition: self.partition.index,
            committed: Committed {
                offset: self.offset.get(),
                // The source's epochs mean nothing here, and a consumer would check its offset by them.
                leader_epoch: None,
                metadata: (!self.metadata.is_empty()).then(|| self.metadata.as_str().into()),
                committed_at_ms: now_ms(),
                expires_at_ms: None,
            },
        })
    }
}
