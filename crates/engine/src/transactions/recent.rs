//! Tells whether a producer's marker has come to a partition since some moment.
//!
//! That is how a request that was long on its way is kept out of the producer's next transaction: a
//! commit of offsets that was confirmed before the marker, or a second copy of the marker itself.

use std::collections::HashMap;

use klamm_protocol::{PartitionId, ProducerId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Up to twice this many are remembered. A moment before all of them counts as too early.
const GENERATION: usize = 16_384;

/// A moment in the life of one broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Stamp {
    broker_epoch: i64,
    markers: u64,
}

type Key = (PartitionId, ProducerId);

pub(crate) struct RecentMarkers(Mutex<Memory>);

#[derive(Default)]
struct Memory {
    now: Stamp,
    /// The newer one first, each with the count at which it began.
    generations: [(u64, HashMap<Key, u64>); 2],
}

impl Memory {
    fn is_quiet(&self, key: Key, since: Stamp) -> bool {
        let [(_, newer), (oldest, older)] = &self.generations;
        let last = newer.get(&key).or(older.get(&key)).unwrap_or(oldest);
        since.broker_epoch == self.now.broker_epoch && since.markers >= *last
    }
}

impl RecentMarkers {
    pub(crate) fn new(broker_epoch: i64) -> Self {
        Self(Mutex::new(Memory { now: Stamp { broker_epoch, markers: 0 }, ..Memory::default() }))
    }

    pub(crate) fn now(&self) -> Stamp {
        self.0.lock().now
    }

    pub(crate) fn is_quiet(
        &self,
        partition: PartitionId,
        producer: ProducerId,
        since: Stamp,
    ) -> bool {
        self.0.lock().is_quiet((partition, producer), since)
    }

    /// Notes a marker, unless another has come since. Call it where appends take turns.
    pub(crate) fn admit(&self, partition: PartitionId, producer: ProducerId, since: Stamp) -> bool {
        let memory = &mut *self.0.lock();
        if !memory.is_quiet((partition, producer), since) {
            return false;
        }
        if memory.generations[0].1.len() == GENERATION {
            memory.generations[1] = (memory.now.markers, HashMap::new());
            memory.generations.swap(0, 1);
        }
        memory.now.markers += 1;
        memory.generations[0].1.insert((partition, producer), memory.now.markers);
        true
    }
}

#[cfg(test)]
mod tests {
    use klamm_protocol::TopicId;

    use super::*;

    #[test]
    fn a_late_copy_of_a_marker_is_refused_however_long_it_took() {
        let (recent, topic) = (RecentMarkers::new(7), TopicId::random());
        let admit =
            |index, since| recent.admit(PartitionId { topic, index }, ProducerId::ZERO, since);
        let first = recent.now();
        assert!(admit(0, first) && admit(1, first));
        for index in 2..3 * GENERATION as i32 {
            assert!(!admit(0, first));
            assert!(admit(index, recent.now()));
        }
        assert!(!admit(0, RecentMarkers::new(8).now()));
        assert!(admit(0, recent.now()));
    }
}
