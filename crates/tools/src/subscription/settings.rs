//! A subscription's settings, which are its group's.

use std::collections::BTreeMap;

use klamm_client::{ClientError, Cluster, check};
use klamm_protocol::messages::describe_configs_request::DescribeConfigsResource;
use klamm_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use serde::Serialize;

use crate::configs::{GROUP, alteration};
use crate::group::describe::Membership;

pub(super) const TYPE_KEY: &str = "klamm.subscription.type";
const DYNAMIC_GROUP_CONFIG: i8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// One consumer; a second is refused
    Exclusive,
    /// One consumer; others stand by
    Failover,
    /// Each record goes to one of many consumers
    Shared,
    /// As shared, with each key at one consumer at a time
    #[value(name = "key_shared", alias = "key-shared")]
    KeyShared,
    /// An ordinary consumer group, whose members divide the partitions
    #[value(skip)]
    Partitioned,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Exclusive => "exclusive",
            Self::Failover => "failover",
            Self::Shared => "shared",
            Self::KeyShared => "key_shared",
            Self::Partitioned => "partitioned",
        }
    }

    pub(crate) fn is_per_record(self) -> bool {
        matches!(self, Self::Shared | Self::KeyShared)
    }
}

#[derive(Default)]
pub(super) struct Settings {
    /// Its own or its namespace's.
    pub kind: Option<Kind>,
    pub own: BTreeMap<String, String>,
}

impl Settings {
    /// The type to show. A share group's assignor names the one that Pulsar's consumers last asked for.
    pub(super) fn shown_kind(&self, group: &Membership) -> Kind {
        let asked =
            clap::ValueEnum::from_str(&group.assignor, false).ok().filter(|_| group.is_share);
        asked.unwrap_or_else(|| self.kind_of(group.is_share))
    }

    /// The type of a group that exists, to Kafka's consumers. One that has none set is what they have
    /// made it.
    pub(super) fn kind_of(&self, is_share: bool) -> Kind {
        let plain = if is_share { Kind::Shared } else { Kind::Partitioned };
        self.kind.filter(|kind| kind.is_per_record() == is_share).unwrap_or(plain)
    }
}

pub(super) async fn fetch(cluster: &Cluster, group: &str) -> Result<Settings, ClientError> {
    Ok(fetch_all(cluster, &[group]).await?.pop().unwrap_or_default())
}

/// In the order asked.
pub(super) async fn fetch_all(
    cluster: &Cluster,
    groups: &[&str],
) -> Result<Vec<Settings>, ClientError> {
    let resource = |group: &&str| {
        DescribeConfigsResource::default()
            .with_resource_type(GROUP)
            .with_resource_name(group.to_string().into())
            .with_configuration_keys(None)
    };
    let mut all = Vec::new();
    for some in groups.chunks(1000) {
        let request =
            DescribeConfigsRequest::default().with_resources(some.iter().map(resource).collect());
        for result in
            cluster.retry(|| async { cluster.any().await?.call(&request).await }).await?.results
        {
            let subject = format!("subscription {:?}", result.resource_name.as_str());
            check(subject, result.error_code, result.error_message.as_ref())?;
            let values = result.configs.iter().filter_map(|it| Some((it, it.value.as_deref()?)));
            let mut settings = Settings::default();
            for (config, value) in values {
                if config.name == *TYPE_KEY {
                    settings.kind = clap::ValueEnum::from_str(value, false).ok();
                }
                if config.config_source == DYNAMIC_GROUP_CONFIG {
                    settings.own.insert(config.name.to_string(), value.to_owned());
                }
            }
            all.push(settings);
        }
    }
    Ok(all)
}

/// A key without a value goes back to what the group inherits.
pub(super) async fn change(
    cluster: &Cluster,
    group: &str,
    changes: impl IntoIterator<Item = (String, Option<String>)>,
) -> Result<(), ClientError> {
    let resource = alteration(GROUP, group, changes);
    if resource.configs.is_empty() {
        return Ok(());
    }
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let attempt = || async {
        // It has seen the change once it answers, and it is the one that goes by the type.
        let connection = cluster.coordinator(group).await?;
        let result = connection.only(connection.call(&request).await?.responses)?;
        let subject = format!("cannot set up subscription {group:?}");
        check(subject, result.error_code, result.error_message.as_ref())
    };
    cluster.retry(attempt).await
}
