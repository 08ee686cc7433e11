//! The layout of the messages that Kafka 4 has no definition of.

use super::shape::Kind::{Array, Bytes, Fixed, Struct, Text};
use super::shape::{ANY, ApiShape, field};
use crate::backup::BackupRequest;
use crate::clients::ListClientsRequest;
use crate::namespaces::EnterNamespaceRequest;
use crate::peer::PeerRequest;
use crate::upgrade::UpgradeRequest;
use crate::{OldListOffsetsRequest, Request};

const OLD_LIST_OFFSETS: ApiShape = ApiShape {
    key: OldListOffsetsRequest::KEY,
    flexible_from: ANY,
    request: &[
        field(0, 0, Fixed(4)),
        field(0, 0, Array(&Struct(&[field(0, 0, Text), field(0, 0, Array(&Fixed(16)))]))),
    ],
    response: &[field(
        0,
        0,
        Array(&Struct(&[
            field(0, 0, Text),
            field(0, 0, Array(&Struct(&[field(0, 0, Fixed(6)), field(0, 0, Array(&Fixed(8)))]))),
        ])),
    )],
};

const LIST_CLIENTS: ApiShape = ApiShape {
    key: ListClientsRequest::KEY,
    flexible_from: ANY,
    request: &[],
    response: &[field(0, ANY, Bytes)],
};

const PEER: ApiShape = ApiShape {
    key: PeerRequest::KEY,
    flexible_from: ANY,
    request: &[field(0, ANY, Bytes)],
    response: &[field(0, ANY, Bytes)],
};

const BACKUP: ApiShape = ApiShape {
    key: BackupRequest::KEY,
    flexible_from: ANY,
    request: &[field(0, ANY, Bytes), field(0, ANY, Bytes)],
    response: &[field(0, ANY, Fixed(2)), field(0, ANY, Bytes), field(0, ANY, Bytes)],
};

const ENTER_NAMESPACE: ApiShape = ApiShape {
    key: EnterNamespaceRequest::KEY,
    flexible_from: ANY,
    request: &[field(0, ANY, Text)],
    response: &[
        field(0, ANY, Fixed(2)),
        field(0, ANY, Text),
        field(0, ANY, Text),
        field(0, ANY, Array(&Text)),
    ],
};

const UPGRADE: ApiShape = ApiShape {
    key: UpgradeRequest::KEY,
    flexible_from: ANY,
    request: &[field(0, ANY, Fixed(1))],
    response: &[field(0, ANY, Fixed(2)), field(0, ANY, Text), field(0, ANY, Bytes)],
};

pub(super) fn find(key: i16, version: i16) -> Option<&'static ApiShape> {
    match (key, version) {
        (OldListOffsetsRequest::KEY, 0) => Some(&OLD_LIST_OFFSETS),
        (ListClientsRequest::KEY, _) => Some(&LIST_CLIENTS),
        (BackupRequest::KEY, _) => Some(&BACKUP),
        (PeerRequest::KEY, _) => Some(&PEER),
        (EnterNamespaceRequest::KEY, _) => Some(&ENTER_NAMESPACE),
        (UpgradeRequest::KEY, _) => Some(&UPGRADE),
        _ => None,
    }
}
