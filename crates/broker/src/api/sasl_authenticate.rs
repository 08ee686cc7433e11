//! SaslAuthenticate (key 36) carries one message of a login. v1 tells how long the session lasts.

use bytes::Bytes;
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::{ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse};

use super::{Api, Reply};
use crate::connection::Hangup;
use crate::context::Context;
use crate::login::Answer;

pub(super) const API: Api = Api {
    is_open: true,
    ..Api::new(ApiKey::SaslAuthenticate as i16, 0..=2, |cx, frame| Box::pin(handle(cx, frame)))
};

async fn handle(mut cx: Context, frame: Bytes) -> Result<Reply, Hangup> {
    let request = cx.decode::<SaslAuthenticateRequest>(frame)?;
    let failure = |error, message: String| {
        let response = SaslAuthenticateResponse::default().with_error_code(cx.code(error));
        cx.encode::<SaslAuthenticateRequest>(&response.with_error_message(Some(message.into())))
    };
    Ok(match cx.peer.answer_sasl(&request.auth_bytes).await {
        Answer::Message(message, lifetime) => {
            // 0 would promise a session without end.
            let millis = lifetime.map_or(0, |it| it.as_millis().clamp(1, i64::MAX as u128) as i64);
            let response = SaslAuthenticateResponse::default()
                .with_auth_bytes(message.into())
                .with_session_lifetime_ms(millis);
            Reply::Now(cx.encode::<SaslAuthenticateRequest>(&response)?)
        }
        Answer::Failed(told, why) => {
            Reply::Last(failure(ErrorCode::SaslAuthenticationFailed, told)?, why.into())
        }
        Answer::OutOfPlace => {
            let message = "SaslAuthenticate request received after successful authentication";
            Reply::Now(failure(ErrorCode::IllegalSaslState, message.into())?)
        }
    })
}
