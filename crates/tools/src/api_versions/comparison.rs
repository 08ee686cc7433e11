//! `--release`: a broker's versions beside those of a Kafka release.

use klamm_protocol::{NodeId, Release, api_keys, api_name};
use serde::Serialize;

use super::BrokerVersions;
use crate::output::{printable, table};

/// What an API's version brought that people would miss.
#[rustfmt::skip]
const FEATURES: &[(&str, i16, &str)] = &[
    ("Produce", 0, "message format 0"), ("Produce", 2, "message format 1"),
    ("Produce", 3, "record batches and headers"), ("Produce", 7, "zstd"),
    ("Produce", 8, "errors that name the record"), ("Produce", 10, "leader hints"),
    ("Produce", 12, "transactions of KIP-890"), ("Produce", 13, "topic ids"),
    ("Fetch", 0, "message format 0"), ("Fetch", 2, "message format 1"),
    ("Fetch", 3, "messages over the fetch limit"), ("Fetch", 4, "record batches and headers"),
    ("Fetch", 7, "fetch sessions"), ("Fetch", 9, "leader epochs"), ("Fetch", 10, "zstd"),
    ("Fetch", 11, "reading from followers"), ("Fetch", 13, "topic ids"),
    ("Fetch", 16, "leader hints"),
    ("ListOffsets", 1, "lookup by time"), ("ListOffsets", 7, "lookup of the highest timestamp"),
    ("Metadata", 2, "the cluster's id"), ("Metadata", 4, "asking without creating"),
    ("Metadata", 10, "topic ids"),
    ("OffsetFetch", 2, "all of a group's offsets"), ("OffsetFetch", 8, "many groups at once"),
    ("JoinGroup", 1, "a rebalance timeout"), ("JoinGroup", 5, "static members"),
    ("ListGroups", 4, "groups' states"), ("ApiVersions", 3, "the client's software name"),
    ("SaslHandshake", 0, "SASL"), ("CreateTopics", 0, "creating topics"),
    ("CreateTopics", 4, "the broker's defaults"), ("DeleteTopics", 0, "deleting topics"),
    ("InitProducerId", 0, "idempotence"), ("EndTxn", 0, "transactions"),
    ("DescribeAcls", 0, "ACLs"), ("DescribeConfigs", 0, "reading settings"),
    ("IncrementalAlterConfigs", 0, "changing one setting"), ("DescribeClientQuotas", 0, "quotas"),
    ("ConsumerGroupHeartbeat", 0, "the consumer protocol of KIP-848"),
    ("ShareFetch", 1, "share groups"), ("StreamsGroupHeartbeat", 0, "streams groups"),
];

#[derive(Serialize)]
pub(super) struct Comparison {
    id: NodeId,
    address: String,
    release: String,
    apis: Vec<Api>,
}

#[derive(Serialize)]
struct Api {
    key: i16,
    name: &'static str,
    /// The oldest and the newest version, if there are any.
    broker_versions: Option<[i16; 2]>,
    release_versions: Option<[i16; 2]>,
    /// What a client of the release would use with the broker.
    usable_version: Option<i16>,
    only_in_broker: Extra,
    only_in_release: Extra,
}

#[derive(Serialize)]
struct Extra {
    versions: Vec<i16>,
    features: Vec<&'static str>,
}

pub(super) fn compare(broker: BrokerVersions, release: Release) -> Comparison {
    let apis = api_keys().filter_map(|key| {
        let name = api_name(key)?;
        let offered = broker.apis.iter().find(|api| api.key == key);
        let brokers = offered.map(|api| [api.min_version, api.max_version]);
        let releases = release.versions(key).map(|range| [range.min, range.max]);
        brokers.or(releases).map(|_| Api {
            key,
            name,
            broker_versions: brokers,
            release_versions: releases,
            usable_version: all(releases).rfind(|&version| has(brokers, version)),
            only_in_broker: Extra::new(name, brokers, releases),
            only_in_release: Extra::new(name, releases, brokers),
        })
    });
    let apis = apis.collect();
    Comparison { id: broker.id, address: broker.address, release: release.to_string(), apis }
}

fn all(range: Option<[i16; 2]>) -> impl DoubleEndedIterator<Item = i16> {
    range.into_iter().flat_map(|[min, max]| min..=max)
}

fn has(range: Option<[i16; 2]>, version: i16) -> bool {
    range.is_some_and(|[min, max]| (min..=max).contains(&version))
}

impl Extra {
    fn new(name: &str, range: Option<[i16; 2]>, other: Option<[i16; 2]>) -> Self {
        let versions: Vec<_> = all(range).filter(|&version| !has(other, version)).collect();
        // Later versions keep what earlier ones brought, but for the old message formats.
        let has_feature = |range: Option<[i16; 2]>, version, feature: &str| match range {
            _ if feature.starts_with("message format") => has(range, version),
            range => range.is_some_and(|[_, max]| version <= max),
        };
        let features = FEATURES.iter().filter(|&&(api, version, feature)| {
            api == name
                && has_feature(range, version, feature)
                && !has_feature(other, version, feature)
        });
        Self { versions, features: features.map(|&(.., feature)| feature).collect() }
    }

    /// As runs, such as `0-2,12-13`.
    fn versions(&self) -> String {
        let run = |run: &[i16]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        self.versions.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(",")
    }
}

pub(super) fn render(Comparison { id, address, release, apis }: &Comparison) -> String {
    let section = |heading: String, extra: fn(&Api) -> &Extra| {
        let rows = apis.iter().filter(|api| !extra(api).versions.is_empty()).map(|api| {
            let usable = api.usable_version.map_or("none".into(), |version| version.to_string());
            [api.name.into(), extra(api).versions(), usable, extra(api).features.join(", ")]
        });
        match rows.collect::<Vec<_>>() {
            rows if rows.is_empty() => format!("{heading}\nNothing."),
            rows => {
                format!("{heading}\n{}", table(["API", "VERSIONS", "USABLE", "BRINGING"], rows))
            }
        }
    };
    let ours = format!(
        "Only this broker has these. A client of {release} would gain them by an upgrade, and a \
         broker of {release} would lose them:"
    );
    let theirs = format!(
        "Only Kafka {release} has these. A client of {release} loses them here, and a broker of \
         {release} would gain them:"
    );
    [
        printable(&format!("{address} (id: {id}) beside Kafka {release}")),
        section(ours, |api| &api.only_in_broker),
        section(theirs, |api| &api.only_in_release),
    ]
    .join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_feature_names_a_version_that_some_release_has() {
        for &(name, version, _) in FEATURES {
            let key = api_keys().find(|&key| api_name(key) == Some(name));
            assert!(key.and_then(|key| Release::first_with(key, version)).is_some(), "{name}");
        }
    }
}
