//! ListGroups (key 16) names the groups that this broker coordinates.

use klamm_coordinator::State;
use klamm_metadata::Operation;
use klamm_protocol::StrBytes;
use klamm_protocol::messages::list_groups_response::ListedGroup;
use klamm_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use klamm_security::Resource;

use super::Api;
use super::items::wire_text;
use crate::context::Context;

pub(super) const API: Api = api!(ListGroups, ListGroupsRequest, 0..=5, handle);

async fn handle(cx: &Context, request: ListGroupsRequest) -> ListGroupsResponse {
    let is_wanted = |state: &State| passes(&request.states_filter, state.name());
    let states: Vec<_> = State::ALL.into_iter().filter(is_wanted).collect();
    let kinds = ["classic", "consumer", "share"]
        .map(|kind| passes(&request.types_filter, kind).then_some(kind));
    let result = cx.engine().list_groups(cx.namespace()).await;
    let response = ListGroupsResponse::default().with_error_code(cx.group_result(&result));
    let rights = cx.rights();
    let sees_all = rights.allows(Operation::Describe, Resource::Namespace);
    let groups = result
        .into_iter()
        .flatten()
        .filter(|group| states.contains(&group.state) && kinds.contains(&Some(group.kind)))
        .filter(|group| sees_all || rights.allows(Operation::Describe, Resource::Group(&group.id)))
        .map(|group| {
            ListedGroup::default()
                .with_group_id(wire_text(&group.id).into())
                .with_protocol_type(wire_text(&group.protocol_type))
                .with_group_state(group.state.name().into())
                .with_group_type(group.kind.into())
        });
    response.with_groups(groups.collect())
}

fn passes(filter: &[StrBytes], value: &str) -> bool {
    filter.is_empty() || filter.iter().any(|wanted| wanted.trim().eq_ignore_ascii_case(value))
}
