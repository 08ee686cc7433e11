//! What the commands that read and change settings have in common.

use std::sync::Arc;

use klamm_client::{ClientError, Cluster, Connection};
use klamm_protocol::NodeId;
pub(crate) use klamm_protocol::config_resource::{BROKER, GROUP, TOPIC};
use klamm_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};

const SET: i8 = 0;
const DELETE: i8 = 1;

/// A key without a value goes back to what it inherits.
pub(crate) fn alteration<K: Into<String>>(
    kind: i8,
    name: &str,
    changes: impl IntoIterator<Item = (K, Option<String>)>,
) -> AlterConfigsResource {
    let config = |(key, value): (K, Option<String>)| {
        AlterableConfig::default()
            .with_config_operation(if value.is_some() { SET } else { DELETE })
            .with_name(key.into().into())
            .with_value(value.map(Into::into))
    };
    AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.to_owned().into())
        .with_configs(changes.into_iter().map(config).collect())
}

/// A broker answers for its own settings, and any broker for all others.
pub(crate) async fn keeper(
    cluster: &Cluster,
    broker: Option<NodeId>,
) -> Result<Arc<Connection>, ClientError> {
    let Some(id) = broker else { return cluster.any().await };
    if cluster.metadata(Some(&[])).await?.brokers.iter().all(|broker| broker.id != id) {
        return Err(ClientError::BadRequest(format!("there is no broker {id} that is up")));
    }
    cluster.broker(id).await
}
