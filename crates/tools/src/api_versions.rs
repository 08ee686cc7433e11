//! `klamm broker-api-versions`, laid out as Kafka's tool does, which health checks parse.

use std::collections::BTreeMap;

use klamm_client::{Broker, Connection};
use klamm_protocol::messages::{
    ApiKey, InitProducerIdRequest, OffsetCommitRequest, OffsetFetchRequest,
};
use klamm_protocol::{Message, NodeId, VersionRange};
use serde::Serialize;

use crate::connect::Connect;
use crate::output::{Output, printable};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Serialize)]
struct BrokerVersions {
    id: NodeId,
    address: String,
    rack: Option<String>,
    apis: Vec<Api>,
}

#[derive(Serialize)]
struct Api {
    key: i16,
    name: String,
    min_version: i16,
    max_version: i16,
    /// The highest version that this program speaks too.
    usable_version: Option<i16>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let cluster = args.connect.cluster().await?;
    let mut brokers = Vec::new();
    for broker in cluster.retry(|| cluster.metadata(Some(&[]))).await?.brokers {
        brokers.push(describe(&*cluster.broker(broker.id).await?, broker));
    }
    args.output.print(&brokers, |all| all.iter().map(render).collect::<Vec<_>>().join("\n"))
}

fn describe(connection: &Connection, broker: Broker) -> BrokerVersions {
    let offered = connection.peer_versions();
    let apis = offered.iter().map(|(key, range)| {
        let known = ApiKey::try_from(key).ok();
        Api {
            key,
            name: known.map_or("UNKNOWN".to_owned(), |api| format!("{api:?}")),
            min_version: range.min,
            max_version: range.max,
            usable_version: known.and_then(|api| offered.highest_common(api, spoken(api)).ok()),
        }
    });
    BrokerVersions {
        id: broker.id,
        address: broker.address,
        rack: broker.rack,
        apis: apis.collect(),
    }
}

/// `valid_versions` claims one version more of these three than their requests can be written in.
fn spoken(api: ApiKey) -> VersionRange {
    match api {
        ApiKey::InitProducerId => InitProducerIdRequest::VERSIONS,
        ApiKey::OffsetCommit => OffsetCommitRequest::VERSIONS,
        ApiKey::OffsetFetch => OffsetFetchRequest::VERSIONS,
        _ => api.valid_versions(),
    }
}

fn render(broker: &BrokerVersions) -> String {
    let absent = |api| (api as i16, format!("\t{api:?}({}): UNSUPPORTED", api as i16));
    let mut lines: BTreeMap<_, _> = ApiKey::iter().map(absent).collect();
    for Api { key, name, min_version: min, max_version: max, usable_version } in &broker.apis {
        let range = if min == max { min.to_string() } else { format!("{min} to {max}") };
        let usable = match usable_version {
            Some(version) => format!(" [usable: {version}]"),
            None if ApiKey::try_from(*key).is_ok() => " [unusable]".to_owned(),
            None => String::new(),
        };
        lines.insert(*key, format!("\t{name}({key}): {range}{usable}"));
    }
    let BrokerVersions { id, address, rack, .. } = broker;
    // Metadata lists no fenced broker.
    let rack = rack.as_deref().unwrap_or("null");
    let head = printable(&format!("{address} (id: {id} rack: {rack} isFenced: false)"));
    format!("{head} -> (\n{}\n)", lines.into_values().collect::<Vec<_>>().join(",\n"))
}
