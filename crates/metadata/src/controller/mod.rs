//! The controller: a pure function from an image and a command to records.

mod access;
mod advertising;
mod backups;
mod brokers;
mod configs;
mod features;
mod leaders;
mod links;
mod moves;
mod placement;
mod schemas;
mod storage;
mod tenants;
mod topics;

use std::ops::Range;
use std::sync::Arc;

use klamm_protocol::{NodeId, PartitionId, ProducerId, TopicId};
use serde::{Deserialize, Serialize};

pub use access::AccessChange;
pub use backups::BackupChange;
pub use brokers::{Registration, fence_all};
pub use configs::{ConfigChange, ConfigResource};
pub use features::FeatureChange;
pub use leaders::{Election, Proposal, misled_partitions};
pub use links::{LinkChange, LinkEdit};
pub use moves::{Reassignment, widening};
pub use schemas::SchemaChange;
pub use tenants::TenancyChange;
pub use topics::{Layout, MAX_CLUSTER_PARTITIONS, MAX_TOPIC_PARTITIONS, NewTopic};

use crate::{
    Acl, BrokerState, ClusterFormat, Credentials, Image, InvalidNamespace, Namespace, Record,
    Topic, TopicName, User,
};

const PRODUCER_ID_BLOCK: u32 = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Gives a new cluster its id and its format. Does nothing to a cluster that has an id.
    NameCluster(String, ClusterFormat),
    /// Sent once by every start of a broker. It leaves every in-sync set, and whatever it
    /// goes on leading gets a new epoch.
    RegisterBroker(Registration),
    SetBrokerState {
        id: NodeId,
        epoch: i64,
        state: BrokerState,
    },
    UnregisterBroker(NodeId),
    ChangeInSync(Vec<Proposal>),
    /// A broker's logs of these partitions have failed.
    Resign {
        id: NodeId,
        partitions: Vec<PartitionId>,
    },
    Elect {
        election: Election,
        partitions: Vec<PartitionId>,
    },
    Reassign {
        moves: Vec<Reassignment>,
        may_resize: bool,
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
    ChangeTenancy(TenancyChange),
    ChangeAccess(Namespace, AccessChange),
    /// Stores a cluster's first users. Does nothing the second time.
    SeedUsers(Vec<(User, Credentials)>),
    ChangeLink(Namespace, LinkChange),
    ChangeSchemas(Namespace, SchemaChange),
    ForBackup(BackupChange),
    /// Raises the format. The quorum's leader has first made sure that every node has it.
    Finalize(ClusterFormat),
}

/// What a command achieved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Created(Arc<Topic>),
    /// Ids that nobody else has been given, or ever will be.
    ProducerIds(Range<ProducerId>),
    /// With the broker's epoch.
    Registered(i64),
    /// A result for each partition that the command names.
    Each(Vec<Result<(), Refusal>>),
    DeletedAcls(Vec<Acl>),
    /// All was as the command wants it.
    Unchanged,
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
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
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
    NotAList(String),
    #[error("{0} cannot be changed while the broker runs: set it in the broker's settings file.")]
    StaticConfig(String),
    #[error("A {holder} can have at most {limit} partitions.")]
    TooManyPartitions { holder: String, limit: usize },
    #[error("The topic has no such partition.")]
    UnknownPartition,
    #[error("The broker has registered again since.")]
    StaleBroker,
    #[error("There is no broker {0}.")]
    UnknownBroker(NodeId),
    #[error("Broker {0} is running: stop it first.")]
    BrokerRunning(NodeId),
    #[error("The partition already has such a leader.")]
    ElectionNotNeeded,
    #[error("The preferred leader is down or not in sync.")]
    PreferredLeaderAway,
    #[error("None of the partition's replicas is up.")]
    NoReplicaUp,
    #[error("The partition is not being reassigned.")]
    NotMoving,
    #[error(transparent)]
    InvalidName(#[from] InvalidNamespace),
    #[error("The tenant does not exist.")]
    UnknownTenant,
    #[error("The namespace does not exist.")]
    UnknownNamespace,
    #[error("{0} already exists.")]
    Exists(String),
    /// What would be lost, which only `force` allows.
    #[error("{0}")]
    NotEmpty(String),
    #[error("The tenant public and its namespace public/default cannot be deleted.")]
    Permanent,
    #[error("There can be at most {limit} {what}.")]
    TooMany { what: String, limit: usize },
    /// An ACL, a quota or an administrator that makes no sense.
    #[error("{0}")]
    InvalidEntry(String),
    #[error("{0}")]
    UnacceptableCredential(String),
    #[error("The user has no such credential.")]
    UnknownCredential,
    #[error("The link does not exist.")]
    UnknownLink,
    #[error("What was to be changed has changed meanwhile.")]
    Outdated,
}

/// Refuses to add to `present` of something once they are `limit`.
fn check_count(present: usize, limit: usize, what: &str) -> Result<(), Refusal> {
    if present < limit { Ok(()) } else { Err(Refusal::TooMany { what: what.into(), limit }) }
}

pub fn decide(image: &Image, command: Command) -> Result<Decision, Refusal> {
    match command {
        Command::NameCluster(id, format) if image.cluster_id().is_empty() => {
            Ok(Decision::done([Record::ClusterId(id.into()), Record::Format(format)]))
        }
        Command::NameCluster(..) => Ok(Decision::done([])),
        Command::Finalize(format) => {
            Ok(Decision::done((format > image.format()).then_some(Record::Format(format))))
        }
        Command::RegisterBroker(registration) => brokers::register(image, registration),
        Command::SetBrokerState { id, epoch, state } => brokers::set_state(image, id, epoch, state),
        Command::UnregisterBroker(id) => brokers::unregister(image, id),
        Command::ChangeInSync(proposals) => Ok(leaders::change_in_sync(image, proposals)),
        Command::Resign { id, partitions } => Ok(leaders::resign(image, id, partitions)),
        Command::Elect { election, partitions } => Ok(leaders::elect(image, election, partitions)),
        Command::Reassign { moves, may_resize } => Ok(moves::reassign(image, moves, may_resize)),
        Command::CreateTopic(topic) => topics::create(image, topic),
        Command::DeleteTopic(id) => {
            image.topic_by_id(id).ok_or(Refusal::UnknownTopic)?;
            Ok(Decision::done([Record::TopicRemoved(id)]))
        }
        Command::AddPartitions { topic, total, assignments } => {
            if image.topic_by_id(topic).is_some_and(|it| it.read_only().is_some()) {
                let reason = "The topic is a mirror, and has the partitions of its source.";
                return Err(Refusal::InvalidPartitions(reason.into()));
            }
            topics::add_partitions(image, topic, total, assignments)
        }
        Command::AlterConfigs { resource, changes, replace } => {
            configs::alter(image, resource, changes, replace)
        }
        Command::ChangeFeatures(changes) => features::change(image, changes),
        Command::ChangeTenancy(change) => tenants::change(image, change),
        Command::ChangeAccess(namespace, change) => access::change(image, namespace, change),
        Command::ChangeLink(namespace, change) => links::change(image, namespace, change),
        Command::ChangeSchemas(namespace, change) => schemas::change(image, namespace, change),
        Command::ForBackup(change) => backups::change(image, change),
        Command::SeedUsers(users) => Ok(access::seed(image, users)),
        Command::AllocateProducerIds => {
            let first = image.next_producer_id();
            let end = first + PRODUCER_ID_BLOCK;
            let records = vec![Record::NextProducerId(end)];
            Ok(Decision { records, outcome: Outcome::ProducerIds(first..end) })
        }
    }
}
