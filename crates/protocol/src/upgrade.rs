//! Upgrade, Klamm's own API, tells which release each node runs, and finalizes an upgrade. Like
//! ListClients it is not advertised.

use kafka_protocol::protocol::StrBytes;
use serde::{Deserialize, Serialize};

use crate::NodeId;
use crate::own_message::{fields, json_bytes, version_0};

#[derive(Clone, Debug, Default)]
pub struct UpgradeRequest {
    /// With 0, nothing changes.
    pub finalize: u8,
}

#[derive(Clone, Debug, Default)]
pub struct UpgradeResponse {
    pub error_code: i16,
    pub error_message: StrBytes,
    pub versions: Versions,
}

/// A bytes field of JSON. Nodes of different releases also pass it on, with fields known by position.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Versions {
    pub format: u32,
    /// Lower if this request has finalized an upgrade.
    pub format_before: u32,
    pub nodes: Vec<NodeVersion>,
}

/// Of a node that is down, what it last ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeVersion {
    pub id: NodeId,
    pub version: String,
    pub newest_format: u32,
    pub is_up: bool,
}

json_bytes!(Versions);
fields!(UpgradeRequest: finalize);
fields!(UpgradeResponse: error_code, error_message, versions);
version_0!(0x4b50, UpgradeRequest, UpgradeResponse);
