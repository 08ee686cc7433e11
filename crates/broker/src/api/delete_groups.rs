//! DeleteGroups (key 42) removes empty groups with their offsets.

use klamm_metadata::Operation;
use klamm_protocol::messages::delete_groups_response::DeletableGroupResult;
use klamm_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse, GroupId};
use klamm_protocol::newer;
use klamm_security::Resource;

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
    let (code, message) = match cx.denial(Operation::Delete, Resource::Group(&id)) {
        Some(denial) => denial,
        None => {
            let result = cx.engine().delete_group(cx.namespace(), &id).await;
            if result.is_ok() {
                cx.note_change(format_args!("deleted group {:?}", id.as_str()));
            }
            (cx.group_result(&result), result.err().map(|error| error.to_string().into()))
        }
    };
    let message = message.filter(|_| cx.version >= FIRST_WITH_MESSAGES);
    DeletableGroupResult::default()
        .with_group_id(id)
        .with_unknown_tagged_fields(
            message.map(|it| newer::with_error_message(&it)).unwrap_or_default(),
        )
        .with_error_code(code)
}
