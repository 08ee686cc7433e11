//! Klamm's own API for `klamm backup` and `klamm restore`. Like ListClients it is not advertised. The
//! crate `klamm-backup` has the meaning of its messages.

use bytes::Bytes;

use crate::own_message::{fields, version_0};

#[derive(Clone, Debug, Default)]
pub struct BackupRequest {
    pub ask: Bytes,
    pub batches: Bytes,
}

#[derive(Clone, Debug, Default)]
pub struct BackupResponse {
    pub error_code: i16,
    /// With an error, its text.
    pub answer: Bytes,
    pub batches: Bytes,
}

fields!(BackupRequest: ask, batches);
fields!(BackupResponse: error_code, answer, batches);
version_0!(0x4b4f, BackupRequest, BackupResponse);
