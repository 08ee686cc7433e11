//! The classic group protocol, in which the members join, and one of them assigns the work.
//!
//! Metadata and assignments are opaque: Connect, Streams and each client library have their own.

mod describe;
mod join;
mod logged;
mod members;
mod rebalance;
mod seats;
mod session;
mod solo;
mod sync;

use std::time::{Duration, Instant};

use klamm_metadata::settings::{GroupSettings, SubscriptionType};

pub use describe::{Description, MemberDescription};
pub use join::Join;
use members::Members;
pub use members::{Profile, Protocol};
pub use rebalance::{Joined, JoinedMember};
pub(crate) use seats::Seat;
pub use sync::{Assigned, Sync};

use crate::deadlines::Deadlines;
use crate::{GroupError, Now, State, Step, Text};

/// About what an id that was handed out takes until it is used.
const PENDING_MEMBER_BYTES: usize = 512;

/// Who a request says that it comes from.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub member: &'a str,
    pub instance: Option<&'a str>,
    pub generation: i32,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Empty,
    /// Joins are being collected.
    Preparing {
        deadline: Instant,
        delay: Option<InitialDelay>,
    },
    /// The leader's assignment is awaited.
    Completing,
    Stable,
}

/// A group that was empty waits for more members, and waits again for as long as they keep coming.
#[derive(Clone, Copy, Debug)]
struct InitialDelay {
    remaining: Duration,
    has_newcomer: bool,
}

#[derive(Debug)]
pub(crate) struct Classic {
    id: Text,
    phase: Phase,
    changed_at_ms: i64,
    generation: i32,
    protocol_type: Text,
    protocol: Option<Text>,
    leader: Option<Text>,
    members: Members,
    /// Ids that were handed out and have not joined yet (KIP-394).
    pending: Deadlines,
    /// When members that have not asked for their assignment are evicted.
    sync_deadline: Option<Instant>,
    is_logged: bool,
    /// As of the last join.
    pub(crate) kind: SubscriptionType,
    /// Whether this generation's leader was told of no other member.
    is_led_alone: bool,
}

impl Classic {
    pub(crate) fn new(id: Text) -> Self {
        Self {
            id,
            phase: Phase::Empty,
            changed_at_ms: 0,
            generation: 0,
            protocol_type: Text::default(),
            protocol: None,
            leader: None,
            members: Members::default(),
            pending: Deadlines::default(),
            sync_deadline: None,
            is_logged: false,
            kind: SubscriptionType::Any,
            is_led_alone: false,
        }
    }

    pub(crate) fn state(&self) -> State {
        match self.phase {
            Phase::Empty => State::Empty,
            Phase::Preparing { .. } => State::PreparingRebalance,
            Phase::Completing => State::CompletingRebalance,
            Phase::Stable => State::Stable,
        }
    }

    pub(crate) fn generation(&self) -> i32 {
        self.generation
    }

    pub(crate) fn protocol_type(&self) -> &Text {
        &self.protocol_type
    }

    /// Whether it has no member, and expects none.
    pub(crate) fn is_idle(&self) -> bool {
        self.state() == State::Empty && self.pending.len() == 0
    }

    pub(crate) fn is_logged(&self) -> bool {
        self.is_logged
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.protocol_type.len()
            + self.members.size_bytes()
            + self.pending.len() * PENDING_MEMBER_BYTES
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let join = match self.phase {
            Phase::Preparing { deadline, .. } => Some(deadline),
            _ => None,
        };
        [join, self.sync_deadline, self.pending.earliest(), self.members.sessions.earliest()]
            .into_iter()
            .flatten()
            .min()
    }

    pub(crate) fn tick(&mut self, step: &mut Step, settings: &GroupSettings) {
        self.expire_sessions(step, settings);
        self.expire_sync(step, settings);
        self.expire_join(step, settings);
    }

    fn enter(&mut self, phase: Phase, now: Now) {
        self.phase = phase;
        self.changed_at_ms = now.unix_ms;
    }

    fn is_leader(&self, member: &str) -> bool {
        self.leader.as_deref() == Some(member)
    }

    /// The caller's id, if it is a member of this generation.
    fn check_caller(&self, caller: Caller) -> Result<Text, GroupError> {
        let id = self.members.identify(caller.member, caller.instance)?;
        if caller.generation == self.generation {
            Ok(id)
        } else {
            Err(GroupError::IllegalGeneration)
        }
    }
}
