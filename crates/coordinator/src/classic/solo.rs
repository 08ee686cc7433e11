//! Exclusive and failover subscriptions, in which one consumer gets everything.
//!
//! The assignment is the leader's to make. So the longest-standing member leads, and is told of no
//! other: whatever its assignor, it takes all the partitions.

use klamm_metadata::settings::SubscriptionType;

use super::Classic;
use crate::GroupError;

/// Version 0, no topics and no data. Java throws on an assignment of no bytes at all.
pub(super) const NO_PARTITIONS: &[u8] = &[0, 0, 0, 0, 0, 0, 255, 255, 255, 255];

impl Classic {
    /// Connect's workers and other such members are no subscribers.
    pub(super) fn is_solo(&self) -> bool {
        self.kind.is_solo() && &*self.protocol_type == crate::CONSUMERS_PROTOCOL
    }

    /// Refuses a newcomer to an exclusive subscription that has a consumer.
    pub(crate) fn check_exclusive(
        &self,
        id: &str,
        instance: Option<&str>,
    ) -> Result<(), GroupError> {
        let is_known = self.members.get(id).is_some()
            || instance.is_some_and(|instance| self.members.holder_of(instance).is_some());
        let is_exclusive = self.kind == SubscriptionType::Exclusive && self.is_solo();
        if is_exclusive && !is_known && !self.members.is_empty() {
            Err(GroupError::Taken)
        } else {
            Ok(())
        }
    }
}
