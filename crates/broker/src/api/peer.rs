//! Klamm's own API for what one broker asks of another.

use klamm_protocol::Request;
use klamm_protocol::peer::{PeerRequest, PeerResponse};

use super::{Api, Reply};

pub(super) const API: Api = Api {
    is_own: true,
    ..Api::new(PeerRequest::KEY, 0..=0, |mut cx, frame| {
        Box::pin(async move {
            if !cx.peer.is_between_brokers() {
                return Err(super::not_served(cx.key, cx.version));
            }
            cx.peer.replicates.store(true, std::sync::atomic::Ordering::Relaxed);
            let request = cx.decode::<PeerRequest>(frame)?;
            let payload = cx.engine().answer_peer(&request.payload).await.unwrap_or_default();
            cx.encode::<PeerRequest>(&PeerResponse { payload }).map(Reply::Now)
        })
    })
};
