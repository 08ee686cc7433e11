//! Who the subscribers are. Only their partitions' leaders know, and are asked when somebody wants to.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::join_all;
use klamm_coordinator::Text;
use klamm_metadata::settings::PULSAR_LISTENER;
use klamm_metadata::{GroupName, Namespace};
use klamm_protocol::PartitionId;
use serde::{Deserialize, Serialize};

use crate::Engine;
use crate::cluster::peers::{Call, Reply};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Among {
    Group(GroupName),
    Namespace(Namespace),
}

/// A subscriber of a durable subscription.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attendee {
    pub group: Text,
    pub partition: PartitionId,
    pub name: Text,
    pub address: SocketAddr,
    /// Otherwise it stands by.
    pub is_active: bool,
    pub in_flight: usize,
}

impl Engine {
    /// Leaves out those of a broker that does not answer.
    pub async fn attendance(self: &Arc<Self>, among: Among) -> Vec<Attendee> {
        let image = self.image();
        let hosts = image.brokers().filter(|it| !it.is_fenced());
        let hosts = hosts.filter(|it| it.endpoint(PULSAR_LISTENER).is_some());
        let asks: Vec<_> =
            hosts.map(|it| self.ask(it.id, Call::Attendance(among.clone()))).collect();
        let found = |reply| match reply {
            Some(Reply::Attendance(some)) => some,
            _ => Vec::new(),
        };
        join_all(asks).await.into_iter().flat_map(found).collect()
    }

    pub(crate) fn attendance_here(&self, among: &Among) -> Vec<Attendee> {
        let asked: Vec<_> = match among {
            Among::Group(group) => self.subscription(group).into_iter().collect(),
            Among::Namespace(namespace) => {
                let all = self.subscriptions.by_group.lock();
                all.values().filter(|it| it.group.namespace == *namespace).cloned().collect()
            }
        };
        let mut all = Vec::new();
        for subscription in asked {
            let state = subscription.state.lock();
            for (&partition, party) in &state.parties {
                let queue = state.feeds.get(&partition).map(|feed| &feed.queue);
                all.extend(party.members.iter().map(|(&taker, member)| Attendee {
                    group: subscription.group.name.clone(),
                    partition,
                    name: member.name.clone(),
                    address: member.address,
                    is_active: party.is_active(taker),
                    in_flight: queue.map_or(0, |queue| queue.locks_of(taker)),
                }));
            }
        }
        all
    }
}
