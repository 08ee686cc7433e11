//! What the quorum's leader does unasked, as the cluster's controller, and how it answers the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use klamm_metadata::{Broker, Command, Election, Image, Liveness, misled_partitions, widening};
use klamm_protocol::TopicId;
use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::node::Node;
use crate::stored::{Member, Peer};
use crate::wire::{LeaderCall, Reply};

/// Preferred leaders are put back this many at a time, so that no client loses all at once.
const MAX_ELECTIONS: usize = 5_000;
/// Brokers that start together should be there before internal topics are spread over them.
const WIDEN_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Office {
    pub(crate) since: Instant,
    /// Each node's last heartbeat.
    pub(crate) heard: BTreeMap<Member, (Instant, Peer)>,
    liveness: Liveness,
}

/// Work that is due after an interval, and only if the image has changed.
struct Chore {
    done: Instant,
    version: u64,
}

impl Chore {
    fn is_due(&mut self, interval: Duration, image: &Image) -> bool {
        let is_due = self.done.elapsed() >= interval && self.version != image.version();
        if is_due {
            *self = Self { done: Instant::now(), version: image.version() };
        }
        is_due
    }
}

impl Node {
    pub(crate) async fn hold_office(self: Arc<Self>) {
        let mut metrics = self.raft.metrics();
        loop {
            let Ok(leader) = self.raft.as_leader() else {
                match metrics.changed().await {
                    Ok(()) => continue,
                    Err(_) => return,
                }
            };
            let term = *leader.leader_id();
            let ends = async {
                while self.raft.as_leader().is_ok_and(|now| *now.leader_id() == term)
                    && metrics.changed().await.is_ok()
                {}
            };
            tokio::select! {
                () = ends => {}
                () = self.govern() => {}
            }
            *self.office.lock() = None;
            self.lines.announced.lock().clear();
            if !self.is_running() {
                return;
            }
        }
    }

    async fn govern(self: &Arc<Self>) {
        // Every leader of a new cluster comes to the same name. Kafka spells it as it does a topic id.
        let founder =
            self.members().voter_ids().next().and_then(|it| TopicId::new(it.directory.uuid()));
        let name = self.wanted_cluster_id.clone().or(founder.map(|id| id.to_string()));
        let format = self.members().nodes().map(|(_, peer)| peer.newest_format).min();
        let naming =
            vec![Command::NameCluster(name.unwrap_or_default(), format.unwrap_or_default())];
        while self.propose(naming.clone()).await.is_none_or(|results| results[0].is_err()) {
            sleep(Duration::from_millis(10)).await;
        }
        *self.lines.cluster.lock() = self.stored_cluster_id();
        let since = Instant::now();
        let liveness = Liveness::new(self.settings.session_timeout, since);
        let interval = liveness.interval();
        *self.office.lock() = Some(Office { since, heard: BTreeMap::new(), liveness });
        self.presence.nudge.notify_one();

        let [mut rebalancing, mut widening] = [(); 2].map(|()| Chore { done: since, version: 0 });
        // Nothing here waits for the log, which would hold up the sessions' clock.
        let (mut submitting, mut tending) = (JoinSet::new(), JoinSet::new());
        loop {
            let image = self.machine.image();
            let mut commands = self.expired_sessions(&image);
            if self.settings.rebalance_interval.is_some_and(|it| rebalancing.is_due(it, &image)) {
                let partitions: Vec<_> = misled_partitions(&image).take(MAX_ELECTIONS).collect();
                let election = Election::Preferred;
                commands.extend(
                    (!partitions.is_empty()).then_some(Command::Elect { election, partitions }),
                );
            }
            if widening.is_due(WIDEN_INTERVAL, &image) {
                commands.extend(self.widen_internal_topics(&image));
            }
            while submitting.try_join_next().or_else(|| tending.try_join_next()).is_some() {}
            if !commands.is_empty() {
                let node = Arc::clone(self);
                submitting.spawn(async move { drop(node.propose(commands).await) });
            }
            if tending.is_empty()
                && let Some(change) = self.next_change_of_members()
            {
                let node = Arc::clone(self);
                tending.spawn(async move { node.change_members(change).await });
            }
            let is_own_or_fenced = |it: &Arc<Broker>| it.id == self.me.node || it.is_fenced();
            if self.is_alone() && tending.is_empty() && image.brokers().all(is_own_or_fenced) {
                self.visited.notified().await;
            }
            sleep(interval).await;
        }
    }

    fn expired_sessions(&self, image: &Image) -> Vec<Command> {
        let has_quorum =
            self.quorum_silence().is_some_and(|it| it < self.settings.election_timeout);
        let mut office = self.office.lock();
        let Some(Office { liveness, .. }) = &mut *office else { return Vec::new() };
        if !has_quorum {
            // It is probably the controller that has been cut off.
            *liveness = Liveness::new(self.settings.session_timeout, Instant::now());
        }
        self.presence.broker_epoch.lock().inspect(|&epoch| liveness.heard(self.me.node, epoch));
        let has_ended = |broker: &Broker| {
            let address = self.address_of(Member { node: broker.id, directory: broker.directory });
            address.is_some_and(|address| self.lines.is_refused(&address))
        };
        let commands = liveness.check(image, Instant::now(), has_ended);
        for command in &commands {
            if let Command::SetBrokerState { id, .. } = command {
                tracing::warn!(broker = %id, "fencing a broker that has stopped sending heartbeats");
            }
        }
        commands
    }

    fn widen_internal_topics(&self, image: &Image) -> Vec<Command> {
        let each = |namespace| {
            let widen =
                move |(name, wanted)| widening(image, image.topic(namespace, name)?, wanted);
            self.settings.internal_replicas.into_iter().filter_map(widen)
        };
        image.namespaces().flat_map(each).collect()
    }

    /// How long ago most voters last confirmed that this node leads.
    fn quorum_silence(&self) -> Option<Duration> {
        let leader = self.raft.as_leader().ok()?;
        if self.members().voter_ids().eq([self.me]) {
            return Some(Duration::ZERO);
        }
        leader.last_quorum_acked().map(|time| time.elapsed())
    }

    pub(crate) async fn answer_as_leader(&self, call: LeaderCall) -> Reply {
        let answer = async {
            self.office.lock().as_ref()?;
            Some(match call {
                LeaderCall::Heartbeat { member, peer, broker_epoch } => {
                    self.hear(member, peer, broker_epoch)?
                }
                LeaderCall::Submit(commands) => {
                    let results = self.propose(commands).await?;
                    Reply::Results(results, self.machine.image().version())
                }
                LeaderCall::Describe => Reply::Status(self.status()),
                LeaderCall::ChangeVoters(change) => {
                    Reply::VotersChanged(self.change_voters(change).await)
                }
                LeaderCall::Upgrade { finalize } => Reply::Versions(self.upgrade(finalize).await),
            })
        };
        answer.await.unwrap_or_else(|| {
            let other = self.leader().filter(|&leader| leader != self.me);
            Reply::NotLeader(other.and_then(|leader| self.address_of(leader)))
        })
    }

    fn hear(&self, member: Member, peer: Peer, broker_epoch: Option<i64>) -> Option<Reply> {
        let format = self.machine.image().format();
        if peer.newest_format < format {
            return Some(Reply::TooOld(format));
        }
        let (session, members) = (self.settings.session_timeout, self.members());
        let silence = self.quorum_silence();
        let mut office = self.office.lock();
        let office = office.as_mut()?;
        let is_alive = |other: &Member| {
            let last_sign = office.heard.get(other).map_or(office.since, |(time, _)| *time);
            *other == self.me || last_sign.elapsed() < session
        };
        let known = members.nodes().map(|(other, _)| other).chain(office.heard.keys());
        let mut rivals = known.filter(|other| other.node == member.node && **other != member);
        let holds_id = office.heard.get(&member).is_some_and(|(time, _)| time.elapsed() < session);
        // A member that has no successor yet keeps its id against any newcomer.
        let is_sole_member =
            members.nodes().map(|(it, _)| *it).filter(|it| it.node == member.node).eq([member]);
        if !holds_id && !is_sole_member && member != self.me && rivals.any(is_alive) {
            return Some(Reply::IdInUse);
        }
        self.lines.announced.lock().insert(member, peer.clone());
        office.heard.insert(member, (Instant::now(), peer));
        broker_epoch.inspect(|&epoch| office.liveness.heard(member.node, epoch));
        self.visited.notify_one();
        let lease = (session + 2 * self.settings.election_timeout).checked_sub(silence?)?;
        let session = session.saturating_sub(silence?);
        Some(Reply::Welcome { version: self.machine.image().version(), lease, session })
    }
}
