//! DeleteGroups (key 42) removes empty groups with their offsets.

use klamm_protocol::messages::delete_groups_response::DeletableGroupResult;
use klamm_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse, GroupId};

use super::Api;
use super::items::{distinct, each_concurrently};
use crate::context::Context;

pub(super) const API: Api = api!(DeleteGroups, DeleteGroupsRequest, 0..=2, handle);

async fn handle(cx: &Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let ids = distinct(request.groups_names, Clone::clone);
    DeleteGroupsResponse::default().with_results(each_concurrently(ids, |id| delete(cx, id)).await)
}

async fn delete(cx: &Context, id: GroupId) -> DeletableGroupResult {
    let result = cx.engine().delete_group(cx.namespace(), &id).await;
    DeletableGroupResult::default().with_group_id(id).with_error_code(cx.group_result(&result))
}
