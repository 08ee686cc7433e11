//! What a cluster says about itself, with the wire's sentinels turned into options.

use std::collections::BTreeMap;

use klamm_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use klamm_protocol::messages::{BrokerId, MetadataResponse, TopicName};
use klamm_protocol::{ErrorCode, LeaderEpoch, NodeId, StrBytes, TopicId};

use crate::{ClientError, check};

#[derive(Clone, Debug)]
pub struct Metadata {
    /// Brokers before Kafka 0.10.1 tell none.
    pub cluster_id: Option<String>,
    /// In order of id.
    pub brokers: Vec<Broker>,
    pub controller: Option<NodeId>,
    /// In order of name.
    pub topics: Vec<Topic>,
}

#[derive(Clone, Debug)]
pub struct Broker {
    pub id: NodeId,
    pub address: String,
    pub rack: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    /// Brokers before Kafka 2.8 have no ids.
    pub id: Option<TopicId>,
    pub is_internal: bool,
    /// In order of index.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub index: i32,
    pub leader: Option<NodeId>,
    pub leader_epoch: Option<LeaderEpoch>,
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
}

impl Topic {
    pub fn wire_name(&self) -> TopicName {
        TopicName(self.name.clone().into())
    }

    pub fn indexes(&self) -> Vec<i32> {
        self.partitions.iter().map(|partition| partition.index).collect()
    }

    pub fn partition(&self, index: i32) -> Option<&Partition> {
        let place = self.partitions.binary_search_by_key(&index, |partition| partition.index);
        place.ok().map(|place| &self.partitions[place])
    }

    /// Some of its partitions, by their leaders.
    pub fn by_leader(&self, indexes: &[i32]) -> Result<BTreeMap<NodeId, Vec<i32>>, ClientError> {
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for &index in indexes {
            led.entry(self.leader(index)?).or_default().push(index);
        }
        Ok(led)
    }

    /// Having no leader is a retriable error.
    pub fn leader(&self, index: i32) -> Result<NodeId, ClientError> {
        self.partition(index).and_then(|partition| partition.leader).ok_or_else(|| {
            ClientError::refused(
                format_args!("{}-{index}", self.name),
                ErrorCode::LeaderNotAvailable,
            )
        })
    }
}

impl Metadata {
    pub fn topic(&self, name: &str) -> Option<&Topic> {
        let place = self.topics.binary_search_by_key(&name, |topic| &topic.name);
        place.ok().map(|place| &self.topics[place])
    }

    pub(crate) fn from_wire(response: MetadataResponse) -> Result<Self, ClientError> {
        check("metadata", response.error_code, None)?;
        let mut brokers: Vec<_> = response.brokers.iter().filter_map(broker).collect();
        brokers.sort_by_key(|broker| broker.id);
        let mut topics = response.topics.into_iter().map(topic).collect::<Result<Vec<_>, _>>()?;
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        let cluster_id = response.cluster_id.as_ref().map(StrBytes::to_string);
        Ok(Self { cluster_id, brokers, controller: NodeId::new(*response.controller_id), topics })
    }
}

impl Broker {
    /// `HOST:PORT`, with an IPv6 address in brackets.
    pub fn address_of(host: &str, port: i32) -> String {
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

fn broker(wire: &MetadataResponseBroker) -> Option<Broker> {
    Some(Broker {
        id: NodeId::new(*wire.node_id)?,
        address: Broker::address_of(&wire.host, wire.port),
        rack: wire.rack.as_ref().map(StrBytes::to_string),
    })
}

fn topic(wire: MetadataResponseTopic) -> Result<Topic, ClientError> {
    let name = wire.name.unwrap_or_default().to_string();
    if wire.error_code == ErrorCode::UnknownTopicOrPartition.code() {
        return Err(ClientError::NoSuchTopic(name));
    }
    check(format_args!("topic {name:?}"), wire.error_code, None)?;
    let mut partitions: Vec<_> = wire.partitions.iter().map(partition).collect();
    partitions.sort_by_key(|partition| partition.index);
    Ok(Topic { name, id: TopicId::new(wire.topic_id), is_internal: wire.is_internal, partitions })
}

fn partition(wire: &MetadataResponsePartition) -> Partition {
    let nodes = |ids: &[BrokerId]| ids.iter().filter_map(|id| NodeId::new(**id)).collect();
    Partition {
        index: wire.partition_index,
        leader: NodeId::new(*wire.leader_id),
        leader_epoch: LeaderEpoch::new(wire.leader_epoch),
        replicas: nodes(&wire.replica_nodes),
        in_sync: nodes(&wire.isr_nodes),
    }
}
