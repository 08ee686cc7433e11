//! Klamm's own API for `klamm backup` and `klamm restore`.

use bytes::Bytes;
use klamm_protocol::Request;
use klamm_protocol::backup::{BackupRequest, BackupResponse};

use super::{Api, Reply};
use crate::codes::backup_code;

pub(super) const API: Api = Api {
    is_own: true,
    ..Api::new(BackupRequest::KEY, 0..=0, |mut cx, frame| {
        Box::pin(async move {
            let BackupRequest { ask, batches } = cx.decode::<BackupRequest>(frame)?;
            let response = match cx.engine().serve_backup(cx.session(), &ask, batches).await {
                Ok((answer, batches)) => BackupResponse { error_code: 0, answer, batches },
                Err(error) => BackupResponse {
                    error_code: cx.code(backup_code(&error)),
                    answer: error.to_string().into(),
                    batches: Bytes::new(),
                },
            };
            cx.encode::<BackupRequest>(&response).map(Reply::Now)
        })
    })
};
