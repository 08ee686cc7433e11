//! IncrementalAlterConfigs (key 44) changes some overrides of a topic, a group or a broker.

use klamm_engine::AdminError;
use klamm_metadata::ConfigChange;
use klamm_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use klamm_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use klamm_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::Api;
use super::configs::{self, Alteration, NULL_VALUE};
use crate::context::Context;

pub(super) const API: Api =
    api!(IncrementalAlterConfigs, IncrementalAlterConfigsRequest, 0..=1, handle);

async fn handle(
    cx: &Context,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let asked = request.resources.into_iter().map(|resource| Alteration {
        kind: resource.resource_type,
        name: resource.resource_name,
        changes: resource.configs.into_iter().map(change).collect(),
    });
    let results = configs::alter(cx, asked.collect(), false, request.validate_only).await;
    let answers = results.into_iter().map(|altered| {
        AlterConfigsResourceResponse::default()
            .with_resource_type(altered.kind)
            .with_resource_name(altered.name)
            .with_error_code(altered.code)
            .with_error_message(altered.message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(answers.collect())
}

fn change(config: AlterableConfig) -> Result<(String, ConfigChange), AdminError> {
    let value = config.value.map(|value| value.to_string()).ok_or(NULL_VALUE);
    let change = match config.config_operation {
        0 => ConfigChange::Set(value?),
        1 => ConfigChange::Delete,
        2 => ConfigChange::Append(value?),
        3 => ConfigChange::Subtract(value?),
        _ => {
            return Err(AdminError::Malformed(
                "The operation is not SET, DELETE, APPEND or SUBTRACT.",
            ));
        }
    };
    Ok((config.name.to_string(), change))
}
