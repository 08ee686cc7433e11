//! UpdateFeatures (key 57) raises or lowers feature levels, all of them or none.

use klamm_engine::AdminError;
use klamm_metadata::{Command, FeatureChange, Operation, Refusal};
use klamm_protocol::messages::update_features_request::FeatureUpdateKey;
use klamm_protocol::messages::update_features_response::UpdatableFeatureResult;
use klamm_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};
use klamm_security::Resource;

use super::Api;
use super::items::distinct;
use crate::context::Context;

pub(super) const API: Api = api!(UpdateFeatures, UpdateFeaturesRequest, 0..=2, handle);

const LAST_WITH_EACH_RESULT: i16 = 1;

async fn handle(cx: &Context, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let updates = distinct(request.feature_updates, |update| update.feature.clone());
    let changes: Result<_, _> = updates.iter().map(change).collect();
    let allowed = cx.authorize(Operation::Alter, Resource::Cluster).map_err(AdminError::from);
    let command = vec![allowed.and(changes).map(Command::ChangeFeatures)];
    let result = cx.administer(command, request.validate_only).await.remove(0);
    let (code, message) = cx.admin_result(&result);
    let listed = updates.into_iter().filter(|_| code == 0 && cx.version <= LAST_WITH_EACH_RESULT);
    let results = listed.map(|update| {
        UpdatableFeatureResult::default().with_feature(update.feature).with_error_message(None)
    });
    UpdateFeaturesResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_results(results.collect())
}

fn change(update: &FeatureUpdateKey) -> Result<FeatureChange, AdminError> {
    let is_downgrade = match update.upgrade_type {
        1 => update.allow_downgrade,
        // No downgrade loses anything, so a safe one and an unsafe one are alike.
        2 | 3 => true,
        other => {
            return Err(
                Refusal::InvalidFeatureLevel(format!("There is no upgrade type {other}.")).into()
            );
        }
    };
    Ok(FeatureChange {
        name: update.feature.to_string(),
        level: update.max_version_level,
        is_downgrade,
    })
}
