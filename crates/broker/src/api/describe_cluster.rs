//! DescribeCluster (key 60) lists the brokers.

use klamm_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use klamm_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use klamm_protocol::{ErrorCode, StrBytes};

use super::{Api, operations};
use crate::context::Context;

pub(super) const API: Api = api!(DescribeCluster, DescribeClusterRequest, 0..=2, handle);

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

async fn handle(cx: &Context, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    let refusal = match request.endpoint_type {
        BROKERS => None,
        CONTROLLERS => Some((
            ErrorCode::MismatchedEndpointType,
            "This is a broker's endpoint, not a controller's.",
        )),
        _ => Some((ErrorCode::UnsupportedEndpointType, "The endpoint type is unknown.")),
    };
    if let Some((error, message)) = refusal {
        return response.with_error_code(cx.code(error)).with_error_message(Some(message.into()));
    }

    let image = cx.engine().image();
    let listed =
        image.brokers().filter(|broker| request.include_fenced_brokers || !broker.is_fenced());
    let brokers = listed.filter_map(|it| Some((it, it.endpoint(&cx.peer.listener)?))).map(
        |(broker, endpoint)| {
            DescribeClusterBroker::default()
                .with_broker_id(broker.id.get().into())
                .with_host(endpoint.host.clone().into())
                .with_is_fenced(broker.is_fenced())
                .with_port(endpoint.port.into())
                .with_rack(broker.rack.clone().map(StrBytes::from))
        },
    );
    let asked = request.include_cluster_authorized_operations;
    response
        .with_cluster_id(image.cluster_id().to_owned().into())
        .with_controller_id(cx.engine().settings().node_id.get().into())
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(operations::on_cluster(cx, asked))
}
