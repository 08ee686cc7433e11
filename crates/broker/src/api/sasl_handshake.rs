//! SaslHandshake (key 17) chooses a mechanism. After v0 its messages are bare frames, and after v1
//! they travel in SaslAuthenticate.

use bytes::Bytes;
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::{ApiKey, SaslHandshakeRequest, SaslHandshakeResponse};

use super::{Api, Reply};
use crate::connection::Hangup;
use crate::context::Context;
use crate::login::Opening;

pub(super) const API: Api = Api {
    is_open: true,
    ..Api::new(ApiKey::SaslHandshake as i16, 0..=1, |cx, frame| {
        Box::pin(async { handle(cx, frame) })
    })
};

fn handle(mut cx: Context, frame: Bytes) -> Result<Reply, Hangup> {
    let request = cx.decode::<SaslHandshakeRequest>(frame)?;
    let reply = |error_code, mechanisms| {
        let response = SaslHandshakeResponse::default().with_error_code(error_code);
        cx.encode::<SaslHandshakeRequest>(&response.with_mechanisms(mechanisms))
    };
    let enabled = cx.peer.logins().into_iter().flat_map(|logins| logins.mechanisms());
    let enabled = enabled.map(|mechanism| mechanism.name().into()).collect();
    Ok(match cx.peer.begin_sasl(&request.mechanism, cx.version == 0) {
        Opening::Begun => Reply::Now(reply(0, enabled)?),
        Opening::NotEnabled(why) => {
            Reply::Last(reply(cx.code(ErrorCode::UnsupportedSaslMechanism), enabled)?, why.into())
        }
        Opening::OutOfPlace => Reply::Now(reply(cx.code(ErrorCode::IllegalSaslState), Vec::new())?),
    })
}
