//! `klamm broker-api-versions`, laid out as Kafka's tool does, which health checks parse.

mod comparison;

use std::collections::BTreeMap;

use klamm_client::{Broker, ClientError, Connection};
use klamm_protocol::messages::{
    ApiKey, InitProducerIdRequest, OffsetCommitRequest, OffsetFetchRequest,
};
use klamm_protocol::{Message, NodeId, Release, VersionRange, api_keys, api_name, spoken_versions};
use serde::Serialize;

use crate::connect::Connect;
use crate::output::{Output, printable};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Say what a client or a broker of this Kafka release, such as 2.8, would gain or lose
    #[arg(long)]
    release: Option<Release>,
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
    name: &'static str,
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
    let Some(release) = args.release else {
        return args.output.print(&brokers, |all| each(all, render, "\n"));
    };
    let compared: Vec<_> = brokers.into_iter().map(|b| comparison::compare(b, release)).collect();
    args.output.print(&compared, |all| each(all, comparison::render, "\n\n"))
}

fn each<T>(all: &[T], render: fn(&T) -> String, between: &str) -> String {
    all.iter().map(render).collect::<Vec<_>>().join(between)
}

fn describe(connection: &Connection, broker: Broker) -> BrokerVersions {
    let offered = connection.peer_versions();
    let apis = offered.iter().map(|(key, range)| {
        let known = ApiKey::try_from(key).ok();
        Api {
            key,
            name: api_name(key).unwrap_or("UNKNOWN"),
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

fn spoken(api: ApiKey) -> VersionRange {
    let kept = match api {
        ApiKey::ListOffsets => VersionRange { min: 0, ..api.valid_versions() },
        // `valid_versions` claims one version more of these three than they can be written in.
        ApiKey::InitProducerId => InitProducerIdRequest::VERSIONS,
        ApiKey::OffsetCommit => OffsetCommitRequest::VERSIONS,
        ApiKey::OffsetFetch => OffsetFetchRequest::VERSIONS,
        _ => api.valid_versions(),
    };
    spoken_versions(api as i16, kept)
}

fn render(broker: &BrokerVersions) -> String {
    let absent = |key| Some((key, format!("\t{}({key}): UNSUPPORTED", api_name(key)?)));
    let mut lines: BTreeMap<_, _> = api_keys().filter_map(absent).collect();
    for Api { key, name, min_version: min, max_version: max, usable_version } in &broker.apis {
        let range = if min == max { min.to_string() } else { format!("{min} to {max}") };
        let usable = match usable_version {
            Some(version) => format!(" [usable: {version}]"),
            None if api_name(*key).is_some() => " [unusable]".to_owned(),
            None => String::new(),
        };
        lines.insert(*key, format!("\t{name}({key}): {range}{usable}"));
    }
    let BrokerVersions { id, address, rack, .. } = broker;
    let head = head(address, *id, rack.as_deref());
    format!("{head} -> (\n{}\n)", lines.into_values().collect::<Vec<_>>().join(",\n"))
}

fn head(address: &str, id: NodeId, rack: Option<&str>) -> String {
    // Metadata lists no fenced broker.
    printable(&format!("{address} (id: {id} rack: {} isFenced: false)", rack.unwrap_or("null")))
}

pub(crate) fn of_broker(broker: Broker, connection: Result<&Connection, &ClientError>) -> String {
    match connection {
        Ok(connection) => render(&describe(connection, broker)),
        Err(error) => {
            let head = head(&broker.address, broker.id, broker.rack.as_deref());
            format!("{head} -> ERROR: {}", printable(&error.to_string()))
        }
    }
}
