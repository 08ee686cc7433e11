//! ListClients, Klamm's own API, tells who is connected to a broker.
//!
//! It is not advertised: Kafka's tools would list it as unknown, and a listener that poses as some
//! release must offer that release's APIs alone. The reply is one bytes field of JSON.

use serde::{Deserialize, Serialize};

use crate::own_message::{fields, json_bytes, version_0};

#[derive(Clone, Debug, Default)]
pub struct ListClientsRequest {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ListClientsResponse {
    pub connections: Vec<ClientConnection>,
    /// Why there is no list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientConnection {
    pub host: String,
    pub listener: String,
    /// Both are empty before the login.
    pub namespace: String,
    pub user: String,
    pub client_id: String,
    /// Clients name themselves from Kafka 2.4 on (KIP-511). Both are empty for the others.
    pub software_name: String,
    pub software_version: String,
    /// Each API key and version that the connection has used, in order.
    pub versions: Vec<(i16, i16)>,
}

json_bytes!(ListClientsResponse);
fields!(ListClientsRequest:);
// "KL", far above Kafka's keys and those of its vendors.
version_0!(0x4b4c, ListClientsRequest, ListClientsResponse);
