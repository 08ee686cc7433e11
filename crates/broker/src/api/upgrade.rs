//! Upgrade, which is Klamm's own, lists the nodes' releases, or moves the cluster to their format.

use klamm_metadata::Operation;
use klamm_protocol::Request;
use klamm_protocol::upgrade::{UpgradeRequest, UpgradeResponse};
use klamm_security::Resource;

use super::{Api, Reply};
use crate::codes::upgrade_code;
use crate::context::Context;

pub(super) const API: Api = Api {
    is_own: true,
    ..Api::new(UpgradeRequest::KEY, 0..=0, |mut cx, frame| {
        Box::pin(async move {
            let request = cx.decode::<UpgradeRequest>(frame)?;
            let response = handle(&cx, request.finalize != 0).await;
            cx.encode::<UpgradeRequest>(&response).map(Reply::Now)
        })
    })
};

async fn handle(cx: &Context, finalize: bool) -> UpgradeResponse {
    let refuse = |error_code, error_message| UpgradeResponse {
        error_code,
        error_message,
        ..Default::default()
    };
    let operation = if finalize { Operation::Alter } else { Operation::Describe };
    if let Some((code, message)) = cx.denial(operation, Resource::Cluster) {
        return refuse(code, message.unwrap_or_default());
    }
    match cx.engine().quorum().upgrade(finalize).await {
        Ok(versions) => {
            if finalize && versions.format > versions.format_before {
                let change = format!("finalized the cluster in format {}", versions.format);
                cx.engine().note_change(cx.session(), &change);
            }
            UpgradeResponse { versions, ..Default::default() }
        }
        Err(error) => refuse(cx.code(upgrade_code(&error)), error.to_string().into()),
    }
}
