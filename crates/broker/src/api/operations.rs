//! The operations that a client may perform on something, as Kafka's bit field (KIP-430).

use klamm_metadata::{Operation, ResourceKind};
use klamm_security::{Operations, Resource};

use crate::context::Context;

const NOT_ASKED: i32 = i32::MIN;

const TOPIC: Operations = Operations::of(ResourceKind::Topic.operations());
const GROUP: Operations = Operations::of(ResourceKind::Group.operations());
const CLUSTER: Operations = Operations::of(ResourceKind::Cluster.operations());

pub(super) fn on_topic(cx: &Context, asked: bool, name: &str) -> i32 {
    if asked { cx.rights().operations(Resource::Topic(name)).bits_among(TOPIC) } else { NOT_ASKED }
}

pub(super) fn on_group(cx: &Context, asked: bool, id: &str) -> i32 {
    if asked { cx.rights().operations(Resource::Group(id)).bits_among(GROUP) } else { NOT_ASKED }
}

pub(super) fn on_cluster(cx: &Context, asked: bool) -> i32 {
    match asked.then(|| cx.rights().operations(Resource::Namespace)) {
        None => NOT_ASKED,
        Some(allowed) if allowed.contains(Operation::Describe) => allowed.bits_among(CLUSTER),
        Some(_) => 0,
    }
}
