//! Share groups (KIP-932): their members, and the cursors that partitions' leaders store here.
//!
//! Every member is assigned every partition of its topics, since it is the leaders that share the
//! records out. So no member's assignment depends on another's, and there is nothing to rebalance.

mod codec;
mod cursors;
mod members;

use std::collections::BTreeMap;
use std::time::Instant;

use klamm_protocol::PartitionId;

pub(crate) use self::codec::FIRST_KEY;
pub use self::codec::ShareRecord;
use self::cursors::Stored;
pub use self::cursors::{Claim, CursorError, Position};
use self::members::Member;
pub use self::members::{ShareDescription, ShareHeartbeat, ShareMember};
use crate::deadlines::Deadlines;
use crate::{Record, State, Step, Surroundings, Text};

#[derive(Debug)]
pub(crate) struct Share {
    id: Text,
    epoch: i32,
    members: BTreeMap<Text, Member>,
    sessions: Deadlines,
    cursors: BTreeMap<PartitionId, Stored>,
    size_bytes: usize,
    is_logged: bool,
}

impl Share {
    pub(crate) fn new(id: Text) -> Self {
        let (members, sessions, cursors) = Default::default();
        Self { id, epoch: 1, members, sessions, cursors, size_bytes: 0, is_logged: false }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(crate) fn state(&self) -> State {
        if self.is_empty() { State::Empty } else { State::Stable }
    }

    pub(crate) fn is_logged(&self) -> bool {
        self.is_logged
    }

    /// Whether the log holds nothing of it.
    pub(crate) fn is_blank(&self) -> bool {
        !self.is_logged && self.members.is_empty() && self.cursors.is_empty()
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.sessions.earliest()
    }

    pub(crate) fn tick(&mut self, step: &mut Step) {
        while let Some(id) = self.sessions.pop_due(step.now.instant) {
            self.evict(step, id);
        }
    }

    /// Deadlines are not logged, so every member gets a fresh one.
    pub(crate) fn resume(&mut self, step: &Step, around: &Surroundings) {
        let due = step.now.instant + around.config(&self.id).share_timing().session_timeout;
        self.members.keys().for_each(|id| self.sessions.set(id, due));
    }

    /// Takes a group that has no members out of the log.
    pub(crate) fn dissolve(&mut self, step: &mut Step) {
        self.drop_cursors(step, |_| true);
        if self.is_logged {
            self.log(step, ShareRecord::Epoch(None));
        }
    }

    /// The only writer of what is stored, for live traffic and loading alike.
    pub(crate) fn apply(&mut self, record: &ShareRecord) {
        match record {
            ShareRecord::Epoch(epoch) => {
                (self.epoch, self.is_logged) = (epoch.unwrap_or(1), epoch.is_some());
            }
            ShareRecord::Member(id, logged) => {
                let before = match logged {
                    Some(logged) => self.members.insert(id.clone(), Member::new(logged.clone())),
                    None => self.members.remove(id),
                };
                self.size_bytes += logged.as_ref().map_or(0, ShareMember::size_bytes);
                self.size_bytes -= before.map_or(0, |member| member.logged.size_bytes());
            }
            ShareRecord::Head(partition, head) => self.apply_head(*partition, *head),
            ShareRecord::Chunk(partition, number, runs) => {
                self.apply_chunk(*partition, *number, runs.clone());
            }
        }
    }

    fn raise_epoch(&mut self, step: &mut Step) {
        self.log(step, ShareRecord::Epoch(Some(self.epoch.checked_add(1).unwrap_or(1))));
    }

    fn log(&mut self, step: &mut Step, record: ShareRecord) {
        self.apply(&record);
        step.records.push(Record::Share { group: self.id.clone(), record });
    }
}
