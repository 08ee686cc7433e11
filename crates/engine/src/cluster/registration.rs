//! A broker's standing with the controller, from its start to its stop.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use klamm_metadata::settings::Durability;
use klamm_metadata::{
    BrokerState, Command, Endpoint, Image, NodeSettings, Outcome, Refusal, Registration, Topic,
    TopicSettings,
};
use klamm_protocol::PartitionId;
use klamm_quorum::{Quorum, SubmitError};
use klamm_storage::Store;
use tokio::time::{sleep, timeout};

use crate::Engine;
use crate::data_dir::DataDir;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How often a broker that has peers looks for logs that have failed.
const FAILURE_CHECK: Duration = Duration::from_secs(1);
/// The quorum may be stopping too.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(3);
/// Lets clients be told of the new leaders, in place of losing their connections.
const HANDOVER_LINGER: Duration = Duration::from_millis(300);

/// Returns the broker's new epoch.
pub(crate) async fn register(
    quorum: &Quorum,
    settings: &NodeSettings,
    endpoints: Vec<Endpoint>,
    store: &Store,
    data_dir: &DataDir,
) -> Result<i64, SubmitError> {
    let (id, process) = (settings.node_id, fastrand::u64(..));
    loop {
        let image = quorum.image();
        let after = image.broker(id).map(|before| before.epoch);
        let was_clean = after.is_some_and(|epoch| data_dir.stopped_cleanly_in(epoch));
        let is_unsynced = |topic: &&Arc<Topic>| {
            (!was_clean || topic.is_in_memory())
                && topic.partitions().any(|(_, it)| it.replicas.len() > 1 && it.relies_on(id))
                && TopicSettings::resolve(settings, &image, topic).durability == Durability::Os
        };
        let registration = Registration {
            id,
            directory: quorum.directory(),
            process,
            after,
            rack: settings.rack.clone(),
            endpoints: endpoints.clone(),
            defaults: settings.election_defaults(),
            unsynced: image.topics().filter(is_unsynced).map(|topic| topic.id).collect(),
            damaged: store.offline_logs().into_iter().collect(),
        };
        match quorum.submit(Command::RegisterBroker(registration)).await {
            Ok(Outcome::Registered(epoch))
                if quorum.image().broker(id).is_some_and(|it| it.epoch == epoch) =>
            {
                quorum.vouch_for_broker(epoch);
                return Ok(epoch);
            }
            Ok(_) | Err(SubmitError::Unavailable | SubmitError::Refused(Refusal::StaleBroker))
                if quorum.is_running() =>
            {
                sleep(RETRY_PAUSE).await
            }
            outcome => return Err(outcome.err().unwrap_or(SubmitError::Stopped)),
        }
    }
}

impl Engine {
    /// Ends if the registration is lost, after which the node should be restarted.
    pub(crate) async fn keep_registered(self: Arc<Self>) {
        let (id, mut images) = (self.settings.node_id, self.quorum.watch());
        let mut resigned = HashSet::new();
        loop {
            let image = Arc::clone(&images.borrow_and_update());
            let Some(own) = image.broker(id).filter(|it| it.epoch == self.membership.broker_epoch)
            else {
                return tracing::error!(
                    "this broker was unregistered or replaced; restart it to join again"
                );
            };
            // Having seen its fence, the broker has seen all that it lost with it.
            if own.is_fenced() && !self.membership.is_leaving.load(SeqCst) {
                tracing::warn!("this broker has been fenced, and asks to be let back in");
                let _ = self.set_state(BrokerState::Active).await;
            }
            let partitions = self.failed_logs(&image, &resigned);
            let resignation = Command::Resign { id, partitions: partitions.clone() };
            if !partitions.is_empty() {
                // A fetch that still names them would get them straight back in.
                sleep(self.membership.settings.fetch_wait).await;
                if self.quorum.submit(resignation).await.is_ok() {
                    resigned.extend(partitions);
                }
            }
            let check = if image.brokers().len() > 1 || own.is_fenced() {
                FAILURE_CHECK
            } else {
                Duration::MAX
            };
            let _ = timeout(check, images.changed()).await;
        }
    }

    /// Those that the controller has not been told of, or relies on although it has others.
    fn failed_logs(&self, image: &Image, resigned: &HashSet<PartitionId>) -> Vec<PartitionId> {
        let (node, mut failed) = (self.settings.node_id, self.store.offline_logs());
        failed.retain(|id| {
            image.partition(*id).is_some_and(|(_, it)| {
                let trusted = || it.in_sync.iter().chain(&it.eligible);
                trusted().any(|&other| other == node)
                    && (trusted().count() > 1 || !resigned.contains(id))
            })
        });
        failed
    }

    /// Gives this broker's partitions to others. Call it while the listeners still answer.
    pub async fn hand_over(&self) {
        let image = self.image();
        let has_heirs = image.brokers().any(|it| it.id != self.settings.node_id && !it.is_fenced());
        if !(self.settings.is_broker && self.membership.settings.hands_over && has_heirs) {
            return;
        }
        self.membership.is_leaving.store(true, SeqCst);
        let leave = async {
            while self.set_state(BrokerState::Stopping).await == Err(SubmitError::Unavailable)
                && self.quorum.is_in_touch()
            {
                sleep(RETRY_PAUSE).await;
            }
            sleep(HANDOVER_LINGER).await;
            self.set_state(BrokerState::Fenced).await
        };
        match timeout(HANDOVER_PATIENCE, leave).await {
            Ok(Ok(_)) => tracing::info!("handed this broker's partitions over"),
            _ => tracing::warn!("stopping without the controller's consent"),
        }
    }

    async fn set_state(&self, state: BrokerState) -> Result<Outcome, SubmitError> {
        let (id, epoch) = (self.settings.node_id, self.membership.broker_epoch);
        self.quorum.submit(Command::SetBrokerState { id, epoch, state }).await
    }
}
