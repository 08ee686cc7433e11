//! What is asked of the coordinator about share groups.

use klamm_metadata::Feature;
use klamm_protocol::{Offset, PartitionId, TopicId};

use super::{Coordinator, check_member_group_id};
use crate::membership::Membership;
use crate::queue::Cursor;
use crate::share::Share;
use crate::{
    Beat, Claim, CursorError, GroupError, Offsets, Position, ShareDescription, ShareHeartbeat,
    Step, Surroundings,
};

impl Coordinator {
    pub fn share_heartbeat(
        &mut self,
        step: &mut Step,
        group: &str,
        beat: &ShareHeartbeat,
    ) -> Result<Beat, GroupError> {
        self.check_share_groups()?;
        if group.trim().is_empty() {
            return Err(GroupError::Malformed("The group id is empty."));
        }
        beat.check()?;
        if beat.is_joining() {
            self.ensure_share(group)?;
        }
        self.with_share(step, group, |share, step, around| share.heartbeat(step, around, beat))?
    }

    pub fn describe_share(&self, group: &str) -> Result<ShareDescription, GroupError> {
        self.check_share_groups()?;
        check_member_group_id(group)?;
        match self.members(group)? {
            Membership::Share(share) => Ok(share.describe(&self.around)),
            _ => Err(GroupError::NotShare),
        }
    }

    /// How far a group of any kind has come in each partition, by its cursors or its offsets.
    pub fn positions(&self, group: &str) -> Vec<(PartitionId, Option<Position>)> {
        let mut all = self.cursors(group);
        for (_, topic, partitions) in self.offsets(group).into_iter().flat_map(Offsets::topics) {
            all.extend(partitions.iter().map(|(&index, committed)| {
                let position =
                    Offset::new(committed.offset).map(|start| Position { start, done: 0 });
                (PartitionId { topic, index }, position)
            }));
        }
        all
    }

    /// The positions of a share group. `None` is a partition whose start is yet to be chosen.
    pub fn cursors(&self, group: &str) -> Vec<(PartitionId, Option<Position>)> {
        match self.members(group) {
            Ok(Membership::Share(share)) => share.positions().collect(),
            _ => Vec::new(),
        }
    }

    /// Gives a partition's leader the cursor, unless its start is yet to be chosen.
    pub fn claim_cursor(
        &mut self,
        step: &mut Step,
        group: &str,
        partition: PartitionId,
        claim: Claim,
    ) -> Result<Option<Cursor>, CursorError> {
        let claimed = self.with_share(step, group, |it, step, _| it.claim(step, partition, claim));
        claimed.unwrap_or(Err(CursorError::Unassigned))
    }

    /// Makes sure that no earlier leader writes the cursor again.
    pub fn fence_cursor(
        &mut self,
        step: &mut Step,
        group: &str,
        partition: PartitionId,
        claim: Claim,
    ) -> Result<(), CursorError> {
        self.with_share(step, group, |it, step, _| it.fence(step, partition, claim))
            .unwrap_or(Ok(()))
    }

    pub fn store_cursor(
        &mut self,
        step: &mut Step,
        group: &str,
        (partition, claim): (PartitionId, Claim),
        update: Cursor,
    ) -> Result<(), CursorError> {
        self.with_share(step, group, |share, step, _| share.store(step, partition, claim, update))
            .unwrap_or(Err(CursorError::Fenced))
    }

    /// Moves the cursors of a group that has no members, and creates it if need be.
    pub fn seek(
        &mut self,
        step: &mut Step,
        group: &str,
        starts: &[(PartitionId, Option<Offset>)],
    ) -> Result<(), GroupError> {
        self.check_share_groups()?;
        check_member_group_id(group)?;
        // Subscribers make share groups of every type.
        if !matches!(self.members(group), Ok(Membership::Share(_))) {
            self.ensure_share(group)?;
        }
        self.with_share(step, group, |share, step, around| match share.is_empty() {
            true => share.seek(step, &around.image, starts),
            false => Err(GroupError::NotEmpty),
        })?
    }

    /// Returns the partitions that had a cursor.
    pub fn delete_cursors(
        &mut self,
        step: &mut Step,
        group: &str,
        is_doomed: impl Fn(TopicId) -> bool,
    ) -> Result<Vec<PartitionId>, GroupError> {
        self.check_share_groups()?;
        check_member_group_id(group)?;
        self.with_share(step, group, |share, step, _| match share.is_empty() {
            true => Ok(share.drop_cursors(step, is_doomed)),
            false => Err(GroupError::NotEmpty),
        })?
    }

    pub(super) fn check_share_groups(&self) -> Result<(), GroupError> {
        match self.around.image.feature(Feature::Share) {
            0 => Err(GroupError::ProtocolOff(Feature::Share)),
            _ => Ok(()),
        }
    }

    fn ensure_share(&mut self, id: &str) -> Result<(), GroupError> {
        let kind = self.around.config(&id.into()).subscription_type();
        if kind.is_solo() {
            return Err(GroupError::WrongConsumer(kind));
        }
        self.add_share(id);
        Ok(())
    }

    /// The next change removes the group again if it leaves it vacant.
    pub(super) fn add_share(&mut self, id: &str) {
        if !self.groups.contains_key(id) {
            self.ensure(id);
            let group = self.groups.get_mut(id).expect("it has just been added");
            group.members = Membership::Share(Box::new(Share::new(group.id.clone())));
        }
    }

    pub(super) fn with_share<T>(
        &mut self,
        step: &mut Step,
        id: &str,
        work: impl FnOnce(&mut Share, &mut Step, &Surroundings) -> T,
    ) -> Result<T, GroupError> {
        let result = self.change(step, id, |group, step, around| match &mut group.members {
            Membership::Share(share) => Ok(work(share, step, around)),
            _ => Err(GroupError::NotShare),
        });
        result.unwrap_or(Err(GroupError::GroupNotFound))
    }
}
