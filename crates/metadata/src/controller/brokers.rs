//! Brokers come, stop, fall silent and are forgotten.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_protocol::{NodeId, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::leaders::{Edits, Remains};
use super::{Decision, Outcome, Refusal, advertising};
use crate::{Broker, BrokerState, DirectoryId, Endpoint, Image, Overrides, Partition, Record};

/// Lost voters may have held elections that this image lacks. Logs and clients remember their epochs.
const EPOCHS_SKIPPED: u32 = 10_000;

/// What a broker says of itself at each start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Registration {
    pub id: NodeId,
    pub directory: DirectoryId,
    /// Random, so that a repeat is known for one.
    pub process: u64,
    /// The epoch that it succeeds. A registration that was long on its way then displaces nobody.
    pub after: Option<i64>,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    /// [`NodeSettings::election_defaults`](crate::NodeSettings::election_defaults).
    pub defaults: Overrides,
    /// The topics that it keeps in memory, and unless it stopped cleanly those that it does not sync.
    pub unsynced: BTreeSet<TopicId>,
    pub damaged: BTreeSet<PartitionId>,
}

pub(super) fn register(image: &Image, new: Registration) -> Result<Decision, Refusal> {
    let Registration { id, directory, process, after, rack, endpoints, defaults, .. } = new;
    let before = image.broker(id);
    if let Some(same) = before.filter(|before| before.process == process) {
        return Ok(Decision { records: Vec::new(), outcome: Outcome::Registered(same.epoch) });
    }
    if before.map(|before| before.epoch) != after {
        return Err(Refusal::StaleBroker);
    }
    let epoch = image.version().cast_signed().max(after.unwrap_or(0)) + 1;
    let is_replaced = before.is_some_and(|before| before.directory != directory);
    let broker = Broker {
        id,
        epoch,
        state: BrokerState::Active,
        directory,
        rack,
        endpoints: advertising::endpoints(&endpoints, image.broker_overrides().of(Some(id))),
        own_endpoints: endpoints,
        incarnation: before.map_or(0, |before| before.incarnation + 1),
        process,
        replaced_in: if is_replaced { epoch } else { before.map_or(0, |it| it.replaced_in) },
        defaults,
    };
    let records = put(image, broker, |_, at, partition| {
        let remains = match () {
            () if is_replaced => Remains::Nothing,
            () if new.damaged.contains(&at) => Remains::Damaged,
            () if new.unsynced.contains(&at.topic) => Remains::Synced,
            () => Remains::All,
        };
        partition.leave(id, remains);
    });
    Ok(Decision { records, outcome: Outcome::Registered(epoch) })
}

pub(super) fn set_state(
    image: &Image,
    id: NodeId,
    epoch: i64,
    state: BrokerState,
) -> Result<Decision, Refusal> {
    let before = image.broker(id).filter(|it| it.epoch == epoch).ok_or(Refusal::StaleBroker)?;
    if before.state == state || (before.is_fenced() && state == BrokerState::Stopping) {
        return Ok(Decision::done([]));
    }
    let broker = Broker { state, ..Broker::clone(before) };
    Ok(Decision::done(put(image, broker, |image, _, partition| {
        let leaves = match state {
            BrokerState::Active => false,
            BrokerState::Stopping => partition.first_active(image, &partition.in_sync).is_some(),
            BrokerState::Fenced => true,
        };
        if leaves {
            partition.leave(id, Remains::All);
        }
    })))
}

/// For a cluster that has lost its quorum and stands still. Every replica that was in sync stays eligible. If they
/// left one by one, only the last would, and that may be one whose disk is lost.
pub fn fence_all(image: &Image) -> Vec<Record> {
    let fence = |it: &Arc<Broker>| {
        Record::Broker(Arc::new(Broker { state: BrokerState::Fenced, ..Broker::clone(it) }))
    };
    let (records, mut after) = (image.brokers().map(fence).collect::<Vec<_>>(), image.clone());
    after.apply(image.version(), &records);
    let mut edits = Edits::new(&after);
    edits.each(
        after.topics().map(|topic| &**topic),
        |partition| !partition.in_sync.is_empty(),
        |_, it| it.in_sync.clone().into_iter().for_each(|node| it.leave(node, Remains::All)),
    );
    let leaving: Vec<_> = edits.into_records().collect();
    after.apply(image.version(), &leaving);
    let skip = |(index, it): (i32, &Partition)| {
        (index, Partition { elected_epoch: it.elected_epoch + EPOCHS_SKIPPED, ..it.clone() })
    };
    let changes = after.topics().map(|topic| Record::PartitionsChanged {
        topic: topic.id,
        partitions: topic.partitions().map(skip).collect(),
    });
    records.into_iter().chain(changes).collect()
}

/// Whatever comes back under this id counts as a new disk.
pub(super) fn unregister(image: &Image, id: NodeId) -> Result<Decision, Refusal> {
    if !image.broker(id).ok_or(Refusal::UnknownBroker(id))?.is_fenced() {
        return Err(Refusal::BrokerRunning(id));
    }
    let forget = |_: &_, _, partition: &mut Partition| partition.leave(id, Remains::Nothing);
    Ok(Decision::done(with_partitions(image, Record::BrokerRemoved(id), id, forget)))
}

fn put(
    image: &Image,
    broker: Broker,
    edit: impl Fn(&Image, PartitionId, &mut Partition),
) -> Vec<Record> {
    let id = broker.id;
    with_partitions(image, Record::Broker(Arc::new(broker)), id, edit)
}

/// A record about a broker, and what follows from it for each of the broker's partitions.
fn with_partitions(
    image: &Image,
    record: Record,
    id: NodeId,
    edit: impl Fn(&Image, PartitionId, &mut Partition),
) -> Vec<Record> {
    let after = image.after(&record);
    let mut edits = Edits::new(&after);
    edits.each(
        after.topics().map(|topic| &**topic),
        |partition| partition.replicas.contains(&id),
        |at, partition| edit(&after, at, partition),
    );
    [record].into_iter().chain(edits.into_records()).collect()
}
