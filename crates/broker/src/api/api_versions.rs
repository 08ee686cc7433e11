//! ApiVersions (key 18) tells a client what it may send.

use std::ops::RangeInclusive;

use bytes::Bytes;
use klamm_metadata::Feature;
use klamm_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use klamm_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use klamm_protocol::{ErrorCode, newer};

use super::{Api, Reply, served_versions};
use crate::connection::Hangup;
use crate::context::Context;

pub(super) const API: Api = Api {
    is_open: true,
    ..Api::new(ApiKey::ApiVersions as i16, 0..=5, |cx, frame| Box::pin(async { handle(cx, frame) }))
};

/// With it came the client's name, and the range in a refusal (KIP-511).
const FIRST_WITH_SOFTWARE: i16 = 3;
/// Before it, clients fail on a feature that can be at level 0.
const FIRST_WITH_LEVEL_0: i16 = 4;
const FIRST_WITH_ADDRESSEE: i16 = 5;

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
    match check(&cx, &request) {
        Ok(()) => {
            response.api_keys = served_versions(cx.peer.release).map(offer).collect();
            if cx.version >= FIRST_WITH_SOFTWARE {
                cx.peer
                    .client
                    .runs(&request.client_software_name, &request.client_software_version);
                add_features(&cx, &mut response);
            }
        }
        Err(error) => response.error_code = cx.code(error),
    }
    cx.encode::<ApiVersionsRequest>(&response).map(Reply::Now)
}

fn add_features(cx: &Context, response: &mut ApiVersionsResponse) {
    // A client takes these levels for a promise of Kafka 4's versions.
    if cx.peer.release.is_some_and(|release| !release.serves(ApiKey::EndTxn as i16, 5)) {
        return;
    }
    let image = cx.engine().image();
    response.finalized_features_epoch = image.version().cast_signed();
    for feature in Feature::ALL {
        let ((min, max), level) = (feature.levels().into_inner(), image.feature(feature));
        let supported = SupportedFeatureKey::default()
            .with_name(feature.name().into())
            .with_min_version(min)
            .with_max_version(max);
        response
            .supported_features
            .extend((min > 0 || cx.version >= FIRST_WITH_LEVEL_0).then_some(supported));
        let finalized = FinalizedFeatureKey::default()
            .with_name(feature.name().into())
            .with_min_version_level(level)
            .with_max_version_level(level);
        response.finalized_features.extend((level > 0).then_some(finalized));
    }
}

fn check(cx: &Context, request: &ApiVersionsRequest) -> Result<(), ErrorCode> {
    if !is_valid(request, cx.version) {
        return Err(ErrorCode::InvalidRequest);
    }
    let is_ours = |cluster: &[u8], node| {
        cluster == cx.engine().image().cluster_id().as_bytes()
            && node == cx.engine().settings().node_id.get()
    };
    match newer::addressee(&request.unknown_tagged_fields) {
        _ if cx.version < FIRST_WITH_ADDRESSEE => Ok(()),
        (None, None) => Ok(()),
        (Some(cluster), Some(node)) if is_ours(cluster, node) => Ok(()),
        (Some(_), Some(_)) => Err(ErrorCode::RebootstrapRequired),
        _ => Err(ErrorCode::InvalidRequest),
    }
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
