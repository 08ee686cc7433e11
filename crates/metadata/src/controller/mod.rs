//! The controller: a pure function from an image and a command to records.

mod configs;
mod features;
mod topics;

use std::ops::Range;
use std::sync::Arc;

use klamm_protocol::{NodeId, ProducerId, TopicId};

pub use configs::{ConfigChange, ConfigResource};
pub use features::FeatureChange;
pub use topics::{Layout, MAX_CLUSTER_PARTITIONS, MAX_TOPIC_PARTITIONS, NewTopic};

use crate::{Broker, Endpoint, Image, Record, Topic, TopicName};

const PRODUCER_ID_BLOCK: u32 = 1000;

#[derive(Clone, Debug)]
pub enum Command {
    /// Gives a new cluster its id. Does nothing to a cluster that has one.
    NameCluster(String),
    /// Sent once by every start of a broker. Raises the epoch of each partition that it leads.
    RegisterBroker {
        id: NodeId,
        rack: Option<String>,
        endpoints: Vec<Endpoint>,
    },
    CreateTopic(NewTopic),
    DeleteTopic(TopicId),
    /// Grows a topic to `total` partitions. `assignments` places the new ones by hand.
    AddPartitions {
        topic: TopicId,
        total: i32,
        assignments: Option<Vec<Vec<i32>>>,
    },
    /// With `replace`, the keys that `changes` leaves out return to their defaults.
    AlterConfigs {
        resource: ConfigResource,
        changes: Vec<(String, ConfigChange)>,
        replace: bool,
    },
    AllocateProducerIds,
    ChangeFeatures(Vec<FeatureChange>),
}

/// What a command achieved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Created(Arc<Topic>),
    /// Ids that nobody else has been given, or ever will be.
    ProducerIds(Range<ProducerId>),
}

#[derive(Debug)]
#[must_use]
pub struct Decision {
    pub records: Vec<Record>,
    pub outcome: Outcome,
}

impl Decision {
    fn done(records: impl IntoIterator<Item = Record>) -> Self {
        Self { records: records.into_iter().collect(), outcome: Outcome::Done }
    }
}

/// Why a command was not carried out. The text is meant for the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("Topic '{}' already exists.", .0.as_str())]
    TopicExists(TopicName),
    #[error("The name collides with topic '{0}': '.' and '_' count as the same character.")]
    TopicCollides(String),
    #[error("The topic does not exist.")]
    UnknownTopic,
    #[error("{0}")]
    InvalidPartitions(String),
    #[error("{0}")]
    InvalidReplicationFactor(String),
    #[error("{0}")]
    InvalidAssignment(String),
    #[error("{0}")]
    InvalidConfig(String),
    #[error("{0}")]
    InvalidFeatureLevel(String),
    #[error("{0} is not a list, so nothing can be added to it or taken from it.")]
    NotAList(&'static str),
    #[error("{0} cannot be changed while the broker runs: set it in the broker's settings file.")]
    StaticConfig(String),
    #[error("A {holder} can have at most {limit} partitions.")]
    TooManyPartitions { holder: &'static str, limit: usize },
}

pub fn decide(image: &Image, command: Command) -> Result<Decision, Refusal> {
    match command {
        Command::NameCluster(id) => {
            let is_new = image.cluster_id().is_empty();
            Ok(Decision::done(is_new.then(|| Record::ClusterId(id.into()))))
        }
        Command::RegisterBroker { id, rack, endpoints } => {
            let epoch = image.version().cast_signed() + 1;
            let incarnation = image.broker(id).map_or(0, |before| before.incarnation + 1);
            let broker = Broker { id, epoch, incarnation, rack, endpoints };
            Ok(Decision::done([Record::Broker(Arc::new(broker))]))
        }
        Command::CreateTopic(topic) => topics::create(image, topic),
        Command::DeleteTopic(id) => {
            image.topic_by_id(id).ok_or(Refusal::UnknownTopic)?;
            Ok(Decision::done([Record::TopicRemoved(id)]))
        }
        Command::AddPartitions { topic, total, assignments } => {
            topics::add_partitions(image, topic, total, assignments)
        }
        Command::AlterConfigs { resource, changes, replace } => {
            configs::alter(image, resource, changes, replace)
        }
        Command::ChangeFeatures(changes) => features::change(image, changes),
        Command::AllocateProducerIds => {
            let first = image.next_producer_id();
            let end = first + PRODUCER_ID_BLOCK;
            let records = vec![Record::NextProducerId(end)];
            Ok(Decision { records, outcome: Outcome::ProducerIds(first..end) })
        }
    }
}
