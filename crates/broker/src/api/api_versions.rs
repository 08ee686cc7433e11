//! ApiVersions (key 18) tells a client what it may send.

use bytes::Bytes;
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::api_versions_response::ApiVersion;
use klamm_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{APIS, Api, Reply};
use crate::connection::Hangup;
use crate::context::Context;

pub(super) const API: Api =
    Api::new(ApiKey::ApiVersions, 0..=4, |cx, frame| Box::pin(async { handle(cx, frame) }));

fn handle(mut cx: Context, frame: Bytes) -> Result<Reply, Hangup> {
    let mut response = ApiVersionsResponse::default();
    if !API.versions.contains(&cx.version) {
        // The body cannot be parsed. Every client reads version 0, and asks again (KIP-511).
        cx.version = 0;
        response.error_code = cx.code(ErrorCode::UnsupportedVersion);
        response.api_keys = vec![range(&API)];
    } else if is_valid(&cx.decode::<ApiVersionsRequest>(frame)?, cx.version) {
        response.api_keys = APIS.iter().map(range).collect();
    } else {
        response.error_code = cx.code(ErrorCode::InvalidRequest);
    }
    cx.encode::<ApiVersionsRequest>(&response).map(Reply::Now)
}

fn range(api: &Api) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(api.key as i16)
        .with_min_version(api.advertised_from)
        .with_max_version(*api.versions.end())
}

fn is_valid(request: &ApiVersionsRequest, version: i16) -> bool {
    let is_word = |text: &str| {
        let is_edge = |c: char| c.is_ascii_alphanumeric();
        text.starts_with(is_edge)
            && text.ends_with(is_edge)
            && text.chars().all(|c| is_edge(c) || matches!(c, '-' | '.'))
    };
    version < 3
        || is_word(&request.client_software_name) && is_word(&request.client_software_version)
}
