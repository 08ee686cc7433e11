//! What each broker knows only of itself: its health, its traffic, its logs and its clients.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use klamm_metadata::Namespace;
use klamm_protocol::clients::ClientConnection;
use klamm_protocol::{NodeId, Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::{Answer, Question, answer_in};
use crate::Engine;
use crate::cluster::peers::Call;

#[derive(Serialize, Deserialize)]
pub struct Pulse {
    pub version: String,
    pub uptime_seconds: u64,
    pub is_healthy: bool,
    pub is_disk_full: bool,
    /// Its disk's total and usable bytes.
    pub disk: Option<(u64, u64)>,
    pub failed_logs: usize,
    /// By namespace.
    pub connections: BTreeMap<String, usize>,
    pub traffic: Traffic,
}

/// All but `stored_bytes` count from a broker's start.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub records_in: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub stored_bytes: u64,
}

/// A partition, as its leader has it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Holding {
    pub start: Offset,
    pub end: Offset,
    pub bytes: u64,
}

/// Connections to one broker that differ at most in the versions that they have used.
#[derive(Serialize, Deserialize)]
pub struct Crowd {
    pub client: ClientConnection,
    pub connections: usize,
}

impl std::ops::AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.records_in += more.records_in;
        self.bytes_in += more.bytes_in;
        self.bytes_out += more.bytes_out;
        self.stored_bytes += more.stored_bytes;
    }
}

/// Each leaves out the brokers that do not answer.
impl Engine {
    pub async fn pulses(self: &Arc<Self>) -> BTreeMap<NodeId, Pulse> {
        let found = |(node, answer)| match answer? {
            Answer::Pulse(pulse) => Some((node, pulse)),
            _ => None,
        };
        self.inquire_of_all(Question::Pulse).await.into_iter().filter_map(found).collect()
    }

    /// By broker, since each starts to count anew when it restarts.
    pub async fn traffic(
        self: &Arc<Self>,
        namespace: &Namespace,
    ) -> BTreeMap<NodeId, HashMap<TopicId, Traffic>> {
        let found = |(node, answer)| match answer? {
            Answer::Traffic(topics) => Some((node, topics.into_iter().collect())),
            _ => None,
        };
        let answers = self.inquire_of_all(Question::Traffic(namespace.clone())).await;
        answers.into_iter().filter_map(found).collect()
    }

    pub async fn holdings(
        self: &Arc<Self>,
        ids: Vec<PartitionId>,
    ) -> HashMap<PartitionId, Holding> {
        let call = |some: &[PartitionId]| Call::Overview(Question::Holdings(some.to_vec()));
        let mut all = HashMap::new();
        for (ids, reply) in self.ask_leaders(ids, |id| *id, call).await {
            if let Some(Answer::Holdings(found)) = answer_in(reply) {
                all.extend(ids.into_iter().zip(found).filter_map(|(id, it)| Some((id, it?))));
            }
        }
        all
    }

    /// Of one namespace, or of all.
    pub async fn crowds(self: &Arc<Self>, namespace: Option<&Namespace>) -> Vec<(NodeId, Crowd)> {
        let mut all = Vec::new();
        for (node, answer) in self.inquire_of_all(Question::Crowds(namespace.cloned())).await {
            if let Some(Answer::Crowds(crowds)) = answer {
                all.extend(crowds.into_iter().map(|crowd| (node, crowd)));
            }
        }
        all
    }

    pub(super) async fn pulse_here(self: &Arc<Self>) -> Pulse {
        let disk = self.describe_data_dir().await.ok().map(|(_, total, usable)| (total, usable));
        let engine = Arc::clone(self);
        let feel = move || {
            let (image, mut traffic) = (engine.image(), Traffic::default());
            image.topics().for_each(|topic| traffic += engine.traffic_of(topic.id));
            let spaces = image.tenancy().spaces();
            let counts =
                spaces.map(|(name, _)| (name.to_string(), engine.clients().count_in(name)));
            Pulse {
                version: env!("CARGO_PKG_VERSION").into(),
                uptime_seconds: engine.started.elapsed().as_secs(),
                is_healthy: engine.is_healthy(),
                is_disk_full: engine.is_disk_full(),
                disk,
                failed_logs: engine.store.offline_logs().len(),
                connections: counts.filter(|(_, count)| *count > 0).collect(),
                traffic,
            }
        };
        self.pool.run(feel).await
    }

    pub(super) fn traffic_here(&self, namespace: &Namespace) -> Vec<(TopicId, Traffic)> {
        self.image().topics_in(namespace).map(|it| (it.id, self.traffic_of(it.id))).collect()
    }

    /// This may wait for the disk.
    pub(super) fn holding_here(&self, id: PartitionId) -> Option<Holding> {
        let partition = self.partition(id).ok()?;
        let (start, bounds) = (partition.floor().ok()?, partition.bounds().ok()?);
        Some(Holding { start, end: bounds.committed, bytes: bounds.bytes })
    }

    pub(super) fn crowds_here(&self, namespace: Option<&Namespace>) -> Vec<Crowd> {
        let mut all = BTreeMap::<_, (BTreeSet<_>, usize)>::new();
        for mut client in self.clients().list() {
            if namespace.is_none_or(|wanted| wanted.as_str() == client.namespace) {
                let used = std::mem::take(&mut client.versions);
                let (versions, connections) = all.entry(client).or_default();
                versions.extend(used);
                *connections += 1;
            }
        }
        let crowd = |(client, (versions, connections)): (_, (BTreeSet<_>, _))| Crowd {
            client: ClientConnection { versions: versions.into_iter().collect(), ..client },
            connections,
        };
        all.into_iter().map(crowd).collect()
    }
}
