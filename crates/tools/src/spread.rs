//! Waits for a change to reach every broker.

use std::time::{Duration, Instant};

use klamm_client::{ClientError, Cluster};
use klamm_protocol::NodeId;

const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

/// Gives every broker a moment to learn of a change, so that the next command sees it whichever
/// broker it asks. The change is made already, so a broker that cannot say is no failure.
pub(crate) async fn await_spread<F: Future<Output = Result<bool, ClientError>>>(
    cluster: &Cluster,
    shows_change: impl Fn(NodeId) -> F,
) {
    let started = Instant::now();
    let Ok(metadata) = cluster.metadata(Some(&[])).await else { return };
    for broker in metadata.brokers {
        while started.elapsed() < PATIENCE && matches!(shows_change(broker.id).await, Ok(false)) {
            tokio::time::sleep(POLL).await;
        }
    }
}
