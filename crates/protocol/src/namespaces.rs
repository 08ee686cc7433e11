//! EnterNamespace, Klamm's own API, moves a connection to another namespace. Like ListClients it is
//! not advertised.

use kafka_protocol::protocol::StrBytes;

use crate::own_message::{fields, version_0};

#[derive(Clone, Debug, Default)]
pub struct EnterNamespaceRequest {
    /// Empty moves nothing and asks for the list.
    pub namespace: StrBytes,
}

#[derive(Clone, Debug, Default)]
pub struct EnterNamespaceResponse {
    pub error_code: i16,
    pub error_message: StrBytes,
    /// Where the connection is now.
    pub namespace: StrBytes,
    /// Those that it may enter, if it asked.
    pub namespaces: Vec<StrBytes>,
}

fields!(EnterNamespaceRequest: namespace);
fields!(EnterNamespaceResponse: error_code, error_message, namespace, namespaces);
version_0!(0x4b4e, EnterNamespaceRequest, EnterNamespaceResponse);
