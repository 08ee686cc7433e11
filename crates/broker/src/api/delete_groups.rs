//! DeleteGroups (key 42) removes empty groups with their offsets.

use klamm_protocol::messages::delete_groups_response::DeletableGroupResult;
use klamm_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse, GroupId};
use klamm_protocol::newer;

use super::Api;
use super::items::{distinct, each_concurrently};
use crate::context::Context;

pub(super) const API: Api = api!(DeleteGroups, DeleteGroupsRequest, 0..=3, handle);

const FIRST_WITH_MESSAGES: i16 = 3;

async fn handle(cx: &Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let ids = distinct(request.groups_names, Clone::clone);
    DeleteGroupsResponse::default().with_results(each_concurrently(ids, |id| delete(cx, id)).await)
}

async fn delete(cx: &Context, id: GroupId) -> DeletableGroupResult {
    let result = cx.engine().delete_group(cx.namespace(), &id).await;
    let error = result.as_ref().err().filter(|_| cx.version >= FIRST_WITH_MESSAGES);
    let message = error.map(|error| newer::with_error_message(&error.to_string()));
    DeletableGroupResult::default()
        .with_group_id(id)
        .with_unknown_tagged_fields(message.unwrap_or_default())
        .with_error_code(cx.group_result(&result))
}
