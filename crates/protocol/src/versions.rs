//! Picks the version of an API that both ends speak.

use std::collections::BTreeMap;

use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};
use kafka_protocol::protocol::VersionRange;

use crate::{Release, removed};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoCommonVersion {
    #[error("the broker does not serve {api:?}{}", came_with(*api, 0))]
    Missing { api: ApiKey },
    #[error(
        "the broker serves {api:?} versions {} to {}, and this client needs {} to {}{}",
        theirs.min, theirs.max, ours.min, ours.max,
        if theirs.max < ours.min { came_with(*api, ours.min) } else { String::new() }
    )]
    Disjoint { api: ApiKey, ours: VersionRange, theirs: VersionRange },
}

fn came_with(api: ApiKey, version: i16) -> String {
    let release = Release::first_with(api as i16, version).filter(|&first| first > Release::OLDEST);
    release.map(|release| format!(", which came with Kafka {release}")).unwrap_or_default()
}

/// The versions that can be encoded and decoded here, given those that kafka-protocol has.
pub fn spoken_versions(key: i16, kept: VersionRange) -> VersionRange {
    VersionRange { min: if removed::is_translated(key) { 0 } else { kept.min }, ..kept }
}

/// What a broker said that it serves.
#[derive(Clone, Debug, Default)]
pub struct PeerVersions(BTreeMap<i16, VersionRange>);

impl PeerVersions {
    pub fn new(response: &ApiVersionsResponse) -> Self {
        let ranges = response
            .api_keys
            .iter()
            .map(|api| (api.api_key, VersionRange { min: api.min_version, max: api.max_version }));
        Self(ranges.collect())
    }

    /// Each API key with its range, in order of key.
    pub fn iter(&self) -> impl Iterator<Item = (i16, VersionRange)> {
        self.0.iter().map(|(&key, &range)| (key, range))
    }

    pub fn highest_common(&self, api: ApiKey, ours: VersionRange) -> Result<i16, NoCommonVersion> {
        let theirs = *self.0.get(&(api as i16)).ok_or(NoCommonVersion::Missing { api })?;
        let common = ours.intersect(&theirs);
        if common.is_empty() {
            return Err(NoCommonVersion::Disjoint { api, ours, theirs });
        }
        Ok(common.max)
    }
}
