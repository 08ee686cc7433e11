//! AlterConfigs (key 33) replaces all the overrides of a topic, a group or a broker.

use klamm_metadata::ConfigChange;
use klamm_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use klamm_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::Api;
use super::configs::{self, Alteration, NULL_VALUE};
use crate::context::Context;

pub(super) const API: Api = api!(AlterConfigs, AlterConfigsRequest, 0..=2, handle);

async fn handle(cx: &Context, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let asked = request.resources.into_iter().map(|resource| {
        let changes = resource.configs.into_iter().map(|config| {
            Ok((
                config.name.to_string(),
                ConfigChange::Set(config.value.ok_or(NULL_VALUE)?.to_string()),
            ))
        });
        Alteration {
            kind: resource.resource_type,
            name: resource.resource_name,
            changes: changes.collect(),
        }
    });
    let results = configs::alter(cx, asked.collect(), true, request.validate_only).await;
    let answers = results.into_iter().map(|altered| {
        AlterConfigsResourceResponse::default()
            .with_resource_type(altered.kind)
            .with_resource_name(altered.name)
            .with_error_code(altered.code)
            .with_error_message(altered.message)
    });
    AlterConfigsResponse::default().with_responses(answers.collect())
}
