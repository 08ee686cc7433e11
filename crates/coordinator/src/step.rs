//! What goes into a call besides its arguments, and what comes out besides its result.

use std::time::Instant;

use crate::{Assigned, GroupError, Joined, Record};

/// Sessions follow the steady clock, so that setting the time evicts nobody. Retention has to
/// outlast a restart, and follows the calendar.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub unix_ms: i64,
}

/// Names a request whose answer may come from a later step. Each gets exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Joined(Joined),
    Assigned(Assigned),
    Refused(GroupError),
}

#[derive(Debug)]
#[must_use]
pub struct Step<R = Record> {
    pub now: Now,
    /// False once the node's coordinators together hold all the memory that they may, unless this
    /// one holds little.
    pub has_room: bool,
    /// False once they hold twice the limit. Until then, what exists may still grow a little.
    pub has_reserve: bool,
    pub records: Vec<R>,
    pub replies: Vec<(Ticket, Reply)>,
}

impl<R> Step<R> {
    pub fn new(now: Now, has_room: bool) -> Self {
        Self { now, has_room, has_reserve: true, records: Vec::new(), replies: Vec::new() }
    }

    pub(crate) fn reply(&mut self, ticket: Ticket, reply: Reply) {
        self.replies.push((ticket, reply));
    }

    pub(crate) fn refuse(&mut self, ticket: Option<Ticket>, error: GroupError) {
        self.replies.extend(ticket.map(|ticket| (ticket, Reply::Refused(error))));
    }
}
