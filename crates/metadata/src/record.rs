//! The changes that the metadata log holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::{NodeId, ProducerId, TopicId};
use serde::{Deserialize, Serialize};

use crate::{
    Acl, Broker, ClusterFormat, Credentials, Feature, GroupName, Link, Mirror, Namespace,
    Overrides, Partition, QuotaEntity, Quotas, RegistryEdit, Tenant, Topic, User,
};

/// One change to the image.
///
/// This is a stored format, in which variants and fields are known by position: add a variant at
/// the end, and never change one, nor a type that it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    ClusterId(Arc<str>),
    Broker(Arc<Broker>),
    /// All the dynamic settings of one broker, or with no node the cluster's defaults.
    BrokerOverrides {
        node: Option<NodeId>,
        overrides: Overrides,
    },
    /// Every id below this one has been given to some broker.
    NextProducerId(ProducerId),
    Topic(Arc<Topic>),
    TopicOverrides {
        topic: TopicId,
        overrides: Overrides,
    },
    PartitionsAdded {
        topic: TopicId,
        partitions: Vec<Partition>,
    },
    TopicRemoved(TopicId),
    GroupOverrides {
        group: GroupName,
        overrides: Overrides,
    },
    Feature {
        feature: Feature,
        level: i16,
    },
    PartitionsChanged {
        topic: TopicId,
        partitions: Vec<(i32, Partition)>,
    },
    BrokerRemoved(NodeId),
    Tenant(Arc<Tenant>),
    TenantRemoved(Arc<str>),
    Namespace {
        namespace: Namespace,
        id: u64,
        overrides: Overrides,
    },
    /// Follows the removal of its topics, and takes all else that it holds along.
    NamespaceRemoved(Namespace),
    Acl {
        namespace: Namespace,
        acl: Acl,
        is_present: bool,
    },
    /// With no credentials the user is gone.
    User {
        user: User,
        credentials: Credentials,
    },
    UsersSeeded,
    ClientQuotas {
        namespace: Namespace,
        entity: QuotaEntity,
        quotas: Quotas,
    },
    Link {
        namespace: Namespace,
        link: Arc<Link>,
    },
    LinkRemoved {
        namespace: Namespace,
        name: Arc<str>,
    },
    Mirror {
        topic: TopicId,
        mirror: Option<Arc<Mirror>>,
    },
    /// With no revision the registry keeps the one that it has.
    Registry {
        namespace: Namespace,
        revision: Option<u64>,
        edits: Vec<RegistryEdit>,
    },
    /// By backup: until when it holds compaction and retention by acknowledgement back.
    BackupHolds(BTreeMap<u64, i64>),
    /// Comes before anything that is stored in this format.
    Format(ClusterFormat),
}
