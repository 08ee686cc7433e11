//! Picks the version of an API that both ends speak.

use std::collections::BTreeMap;

use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};
use kafka_protocol::protocol::VersionRange;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoCommonVersion {
    #[error("the broker does not serve {api:?}")]
    Missing { api: ApiKey },
    #[error(
        "the broker serves {api:?} versions {} to {}, and this client needs {} to {}",
        theirs.min, theirs.max, ours.min, ours.max
    )]
    Disjoint { api: ApiKey, ours: VersionRange, theirs: VersionRange },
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
