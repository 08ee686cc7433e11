//! Notices followers that have fallen behind, and takes leaders' proposals to the controller.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use klamm_metadata::Command;
use klamm_protocol::PartitionId;
use klamm_replication::Role;
use tokio::time::sleep;

use crate::Engine;

const LONGEST_REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// Lets proposals gather, and spaces the repeats of one that has not been answered.
const PROPOSAL_PAUSE: Duration = Duration::from_millis(20);

impl Engine {
    pub(crate) async fn review_followers(self: Arc<Self>) {
        let interval = LONGEST_REVIEW_INTERVAL.min(self.membership.settings.max_lag / 4);
        loop {
            let due = self.membership.reviews.take().await;
            sleep(interval).await;
            let replicas: Vec<_> =
                due.into_iter().filter_map(|id| self.topics.replica(id)).collect();
            let review = move || {
                for replica in replicas {
                    replica.awaits_review.store(false, SeqCst);
                    replica.enter().review();
                }
            };
            self.pool.run(review).await;
        }
    }

    pub(crate) async fn send_proposals(self: Arc<Self>) {
        let open = |id: PartitionId| {
            let replica = self.topics.replica(id)?;
            replica.adopt(&self.image());
            let Role::Leader(leadership) = &*replica.role() else { return None };
            leadership.proposal().cloned()
        };
        loop {
            let due = self.membership.proposals.take().await;
            let proposals: Vec<_> = due.into_iter().filter_map(open).collect();
            if proposals.is_empty() {
                continue;
            }
            if let Some(late) = proposals.iter().find(|it| !it.leaving.is_empty()) {
                let count = proposals.iter().filter(|it| !it.leaving.is_empty()).count();
                let followers = &late.leaving;
                tracing::warn!(partitions = count, ?followers, "followers have fallen out of sync");
            }
            // The answer is the image: whatever is still open in it is sent again.
            proposals.iter().for_each(|it| self.membership.proposals.add(it.partition));
            let _ = self.quorum.submit(Command::ChangeInSync(proposals)).await;
            sleep(PROPOSAL_PAUSE).await;
        }
    }
}
