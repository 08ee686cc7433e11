//! Serves members that speak the classic protocol in a group that has moved on.
//!
//! Each has a rebalance of its own whenever it has something to give up or to take. It is never
//! the leader, and its generation is its epoch.

use super::embedded::{read_subscription, write_assignment};
use super::{Consumer, Member, Phase};
use crate::{Assigned, Caller, GroupError, Join, Joined, Protocol, Step, Surroundings, Sync, Text};

impl Consumer {
    pub(crate) fn classic_join(
        &mut self,
        step: &mut Step,
        around: &Surroundings,
        join: Join,
    ) -> Result<Joined, GroupError> {
        let shared = join.protocols.iter().find(|protocol| self.all_support(&protocol.name));
        let shared = shared.filter(|_| &*join.protocol_type == crate::CONSUMERS_PROTOCOL);
        let protocol = shared.ok_or(GroupError::InconsistentProtocol)?.name.clone();
        let id = if join.member.is_empty() { join.fresh_id() } else { join.member.clone() };
        let former = match join.profile.instance.as_deref() {
            None if join.member.is_empty() && join.fetches_id_first => {
                return Err(GroupError::MemberIdRequired(id));
            }
            None => self.members.contains_key(&id).then(|| id.clone()),
            Some(instance) if join.member.is_empty() => self.by_instance.get(instance).cloned(),
            instance => Some(self.identify(&id, instance)?),
        };
        let (wanted, owned) = read_subscription(around, join.profile, join.protocols)
            .or(Err(GroupError::InconsistentProtocol))?;
        self.check_room(step, around, former.as_ref().map(|id| &*self.members[id]), &wanted)?;
        if let Some(former) = former.filter(|former| *former != id) {
            self.take_over(step, &former, &id);
        }
        self.update(step, around, &id, Some(wanted), true);
        self.reconcile(step, &id, Some(&owned));
        self.renew_session(step, around, &id);
        self.duties.remove(&id);
        self.expect_duty(step, &id);
        Ok(Joined {
            generation: self.members[&id].progress.epoch,
            protocol_type: crate::CONSUMERS_PROTOCOL.into(),
            protocol,
            leader: Text::default(),
            member: id,
            members: Vec::new(),
            skip_assignment: false,
        })
    }

    pub(crate) fn classic_sync(
        &mut self,
        step: &Step,
        around: &Surroundings,
        sync: &Sync,
    ) -> Result<Assigned, GroupError> {
        let (id, member, protocols) = self.classic_member(sync.caller)?;
        let is_named = |own: &&Protocol| sync.protocol.is_none_or(|named| *named == *own.name);
        let protocol = protocols.iter().find(is_named);
        let protocol =
            protocol.filter(|_| sync.protocol_type.is_none_or(|t| t == crate::CONSUMERS_PROTOCOL));
        let protocol = protocol.ok_or(GroupError::InconsistentProtocol)?.name.clone();
        if member.progress.epoch != self.epoch && member.progress.phase != Phase::Revoking {
            return Err(GroupError::Rebalancing);
        }
        let assigned = member.progress.assigned.keys().copied().collect();
        let assignment = write_assignment(around, protocols, &assigned);
        self.duties.remove(&id);
        self.renew_session(step, around, &id);
        Ok(Assigned { protocol_type: crate::CONSUMERS_PROTOCOL.into(), protocol, assignment })
    }

    pub(crate) fn classic_heartbeat(
        &mut self,
        step: &mut Step,
        around: &Surroundings,
        caller: Caller,
    ) -> Result<(), GroupError> {
        let (id, ..) = self.classic_member(caller)?;
        self.renew_session(step, around, &id);
        self.refresh(step, around, false);
        let member = &self.members[&id];
        let is_at_hand =
            |p| member.progress.assigned.contains_key(p) || self.is_free_for(member, p);
        let must_join = match member.progress.phase {
            _ if member.progress.epoch != self.epoch => true,
            Phase::Stable => false,
            Phase::Revoking => true,
            Phase::Waiting => member.target.iter().all(is_at_hand),
        };
        if must_join {
            self.expect_duty(step, &id);
            return Err(GroupError::Rebalancing);
        }
        Ok(())
    }

    /// Administrators remove members of both kinds this way, and a static one by its instance alone.
    pub(crate) fn classic_leave(
        &mut self,
        step: &mut Step,
        id: &str,
        instance: Option<&str>,
    ) -> Result<(), GroupError> {
        let holder = instance.and_then(|instance| self.by_instance.get(instance));
        let id =
            self.identify(holder.filter(|_| id.is_empty()).map_or(id, |holder| holder), instance)?;
        self.evict(step, &id);
        Ok(())
    }

    fn classic_member(&self, caller: Caller) -> Result<(Text, &Member, &[Protocol]), GroupError> {
        let id = self.identify(caller.member, caller.instance)?;
        let member = &self.members[&id];
        let protocols = member.subscription.classic.as_ref().ok_or(GroupError::UnknownMember)?;
        if caller.generation != member.progress.epoch {
            return Err(GroupError::IllegalGeneration);
        }
        Ok((id, member, protocols))
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        let mut offers =
            self.members.values().filter_map(|member| member.subscription.classic.as_ref());
        offers.all(|offered| offered.iter().any(|own| *own.name == *protocol))
    }
}
