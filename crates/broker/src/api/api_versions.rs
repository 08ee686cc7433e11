//! ApiVersions (key 18) tells a client what it may send.

use std::ops::RangeInclusive;

use bytes::Bytes;
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::api_versions_response::ApiVersion;
use klamm_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{Api, Reply, served_versions};
use crate::connection::Hangup;
use crate::context::Context;

pub(super) const API: Api =
    Api::new(ApiKey::ApiVersions as i16, 0..=4, |cx, frame| Box::pin(async { handle(cx, frame) }));

/// With it came the client's name, and the range in a refusal (KIP-511).
const FIRST_WITH_SOFTWARE: i16 = 3;

fn handle(mut cx: Context, frame: Bytes) -> Result<Reply, Hangup> {
    let mut response = ApiVersionsResponse::default();
    let served = API.versions_in(cx.peer.release);
    if !served.contains(&cx.version) {
        // The body cannot be parsed. Every client reads version 0, and asks again.
        cx.version = 0;
        response.error_code = cx.code(ErrorCode::UnsupportedVersion);
        if served.contains(&FIRST_WITH_SOFTWARE) {
            response.api_keys = vec![offer((API.key, served))];
        }
        return cx.encode::<ApiVersionsRequest>(&response).map(Reply::Now);
    }
    let request = cx.decode::<ApiVersionsRequest>(frame)?;
    if is_valid(&request, cx.version) {
        if cx.version >= FIRST_WITH_SOFTWARE {
            cx.peer.client.runs(&request.client_software_name, &request.client_software_version);
        }
        response.api_keys = served_versions(cx.peer.release).map(offer).collect();
    } else {
        response.error_code = cx.code(ErrorCode::InvalidRequest);
    }
    cx.encode::<ApiVersionsRequest>(&response).map(Reply::Now)
}

/// Kafka 4 offers Produce from version 0 though it serves it from 3, because librdkafka before
/// 2.11.1 does not compress otherwise.
fn offer((key, versions): (i16, RangeInclusive<i16>)) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(key)
        .with_min_version(if key == ApiKey::Produce as i16 { 0 } else { *versions.start() })
        .with_max_version(*versions.end())
}

fn is_valid(request: &ApiVersionsRequest, version: i16) -> bool {
    let is_word = |text: &str| {
        let is_edge = |c: char| c.is_ascii_alphanumeric();
        text.starts_with(is_edge)
            && text.ends_with(is_edge)
            && text.chars().all(|c| is_edge(c) || matches!(c, '-' | '.'))
    };
    version < FIRST_WITH_SOFTWARE
        || is_word(&request.client_software_name) && is_word(&request.client_software_version)
}
