//! AddRaftVoter (key 80) and RemoveRaftVoter (key 81) change who votes in the quorum. A node has told
//! the quorum its own address, so the one in a request is not used.

use klamm_engine::{VoterChange, VoterError};
use klamm_metadata::{DirectoryId, Operation};
use klamm_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};
use klamm_protocol::{ErrorCode, NodeId, StrBytes};
use klamm_security::Resource;
use uuid::Uuid;

use super::Api;
use crate::codes::voter_code;
use crate::context::Context;

pub(super) const ADD: Api = api!(AddRaftVoter, AddRaftVoterRequest, 0..=1, add);
pub(super) const REMOVE: Api = api!(RemoveRaftVoter, RemoveRaftVoterRequest, 0..=0, remove);

async fn add(cx: &Context, request: AddRaftVoterRequest) -> AddRaftVoterResponse {
    let voter = (request.voter_id, request.voter_directory_id);
    let (code, message) = change(cx, request.cluster_id, voter, VoterChange::Add).await;
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

async fn remove(cx: &Context, request: RemoveRaftVoterRequest) -> RemoveRaftVoterResponse {
    let voter = (request.voter_id, request.voter_directory_id);
    let (code, message) = change(cx, request.cluster_id, voter, VoterChange::Remove).await;
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

async fn change(
    cx: &Context,
    cluster: Option<StrBytes>,
    (node, directory): (i32, Uuid),
    change: fn(NodeId, DirectoryId) -> VoterChange,
) -> (i16, Option<StrBytes>) {
    if let Some(denial) = cx.denial(Operation::Alter, Resource::Cluster) {
        return denial;
    }
    let refuse = |code, message: String| (cx.code(code), Some(message.into()));
    let image = cx.engine().image();
    if cluster.is_some_and(|cluster| *cluster != *image.cluster_id()) {
        return refuse(
            ErrorCode::InconsistentClusterId,
            format!("This is cluster {}.", image.cluster_id()),
        );
    }
    let Some(node) = NodeId::new(node).filter(|_| !directory.is_nil()) else {
        return refuse(
            ErrorCode::InvalidRequest,
            "Name the voter's id and its directory id.".into(),
        );
    };
    let change = change(node, DirectoryId::new(directory));
    let verb = if matches!(change, VoterChange::Add(..)) { "added" } else { "removed" };
    let result = cx.engine().quorum().change_voters(change).await;
    if result.is_ok() {
        cx.engine().note_change(cx.session(), &format!("{verb} voter {node}"));
    }
    result
        .err()
        .map_or((0, None), |error: VoterError| refuse(voter_code(&error), error.to_string()))
}
