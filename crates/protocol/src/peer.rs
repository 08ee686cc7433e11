//! Klamm's own API for what one broker asks of another. Like ListClients it is not advertised. Each
//! message is one bytes field, which only the engine understands.

use crate::own_message::{fields, version_0};

#[derive(Clone, Debug, Default)]
pub struct PeerRequest {
    pub payload: Vec<u8>,
}

/// Empty if the request was not understood.
#[derive(Clone, Debug, Default)]
pub struct PeerResponse {
    pub payload: Vec<u8>,
}

fields!(PeerRequest: payload);
fields!(PeerResponse: payload);
version_0!(0x4b4d, PeerRequest, PeerResponse);
