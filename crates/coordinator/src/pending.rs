//! Where each open transaction has offsets, so that its marker finds them.

use std::collections::{BTreeSet, HashMap};

use klamm_protocol::ProducerId;

use crate::{Commit, Text};

/// About what a place takes, beside its text.
const PLACE_BYTES: usize = 128;

/// A group, and a topic and partition.
type Place = (Text, (Text, i32));

/// A marker for an earlier epoch of a producer, which must not end the transaction of its `current` one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StaleMarker {
    pub current: i16,
}

/// A place stays until the marker, even if its offset or its group goes first.
#[derive(Debug, Default)]
pub(crate) struct OpenTransactions {
    by_producer: HashMap<ProducerId, (i16, BTreeSet<Place>)>,
    size_bytes: usize,
}

impl OpenTransactions {
    pub(crate) fn add(&mut self, (producer, epoch): (ProducerId, i16), group: &Text, at: &Commit) {
        let (newest, places) = self.by_producer.entry(producer).or_default();
        *newest = epoch.max(*newest);
        let place = (group.clone(), (at.topic.clone(), at.partition));
        let size = size_bytes(&place);
        if places.insert(place) {
            self.size_bytes += size;
        }
    }

    pub(crate) fn check(&self, producer: ProducerId, epoch: i16) -> Result<(), StaleMarker> {
        match self.by_producer.get(&producer) {
            Some(&(current, _)) if epoch < current => Err(StaleMarker { current }),
            _ => Ok(()),
        }
    }

    pub(crate) fn end(&mut self, producer: ProducerId) -> BTreeSet<Place> {
        let (_, places) = self.by_producer.remove(&producer).unwrap_or_default();
        self.size_bytes -= places.iter().map(size_bytes).sum::<usize>();
        places
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}

fn size_bytes((group, (topic, _)): &Place) -> usize {
    PLACE_BYTES + group.len() + topic.len()
}
