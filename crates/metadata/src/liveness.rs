//! Which brokers the controller has not heard from. This is not logged: a new controller grants
//! everyone a fresh session.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use klamm_protocol::NodeId;

use crate::{Broker, BrokerState, Command, Image};

const LONGEST_INTERVAL: Duration = Duration::from_millis(100);

pub struct Liveness {
    session: Duration,
    /// By broker and epoch. It counts only the time in which the controller was listening.
    silences: BTreeMap<(NodeId, i64), Duration>,
    checked: Instant,
}

impl Liveness {
    pub fn new(session: Duration, now: Instant) -> Self {
        Self { session, silences: BTreeMap::new(), checked: now }
    }

    /// How often [`Self::check`] should be called.
    pub fn interval(&self) -> Duration {
        LONGEST_INTERVAL.min(self.session / 20)
    }

    pub fn heard(&mut self, broker: NodeId, epoch: i64) {
        self.silences.remove(&(broker, epoch));
    }

    /// Fences those whose session has run out, and again a session later if they are still there.
    /// One whose process `has_ended` by all signs gets a quarter of a session.
    pub fn check(
        &mut self,
        image: &Image,
        now: Instant,
        has_ended: impl Fn(&Broker) -> bool,
    ) -> Vec<Command> {
        // A controller that was held up itself has heartbeats waiting to be read.
        let elapsed = (now - std::mem::replace(&mut self.checked, now)).min(2 * self.interval());
        let (before, mut commands) = (std::mem::take(&mut self.silences), Vec::new());
        for broker in image.brokers().filter(|broker| !broker.is_fenced()) {
            let (id, epoch) = (broker.id, broker.epoch);
            let silence =
                before.get(&(id, epoch)).map_or(Duration::ZERO, |&so_far| so_far + elapsed);
            if silence >= self.session || (silence >= self.session / 4 && has_ended(broker)) {
                commands.push(Command::SetBrokerState { id, epoch, state: BrokerState::Fenced });
            } else {
                self.silences.insert((id, epoch), silence);
            }
        }
        commands
    }
}
