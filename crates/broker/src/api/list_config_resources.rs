//! ListConfigResources (key 74) names what has configs. Version 0 asks only for subscriptions to
//! client metrics, of which there are none.

use klamm_metadata::Operation;
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::list_config_resources_response::ConfigResource;
use klamm_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use klamm_security::Resource;

use super::Api;
use super::configs::{BROKER, GROUP, TOPIC};
use super::items::wire_text;
use crate::context::Context;

pub(super) const API: Api = api!(ListConfigResources, ListConfigResourcesRequest, 0..=1, handle);

const LOGGERS: i8 = 8;
const CLIENT_METRICS: i8 = 16;

async fn handle(cx: &Context, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse {
    let (kinds, response) = (request.resource_types, ListConfigResourcesResponse::default());
    if let Some(code) = cx.refusal(Operation::DescribeConfigs, Resource::Namespace) {
        return response.with_error_code(code);
    }
    if !kinds.iter().all(|kind| [TOPIC, BROKER, LOGGERS, CLIENT_METRICS, GROUP].contains(kind)) {
        return response.with_error_code(cx.code(ErrorCode::UnsupportedVersion));
    }
    let is_wanted = |kind| cx.version > 0 && (kinds.is_empty() || kinds.contains(&kind));
    let resource =
        |kind, name| ConfigResource::default().with_resource_type(kind).with_resource_name(name);
    let (image, mut found) = (cx.engine().image(), Vec::new());
    if is_wanted(GROUP) {
        let groups = image.configured_groups().filter(|group| group.namespace == *cx.namespace());
        found.extend(groups.map(|group| resource(GROUP, wire_text(&group.name))));
    }
    if is_wanted(BROKER) {
        found.extend(image.brokers().map(|broker| resource(BROKER, broker.id.to_string().into())));
    }
    if is_wanted(TOPIC) {
        let topics = image.topics_in(cx.namespace());
        found.extend(topics.map(|topic| resource(TOPIC, wire_text(topic.name.as_str()))));
    }
    response.with_config_resources(found)
}
