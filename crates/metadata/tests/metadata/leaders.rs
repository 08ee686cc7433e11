//! Who leads, as brokers come and go.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use klamm_metadata::*;
use klamm_protocol::{NodeId, PartitionId};

use crate::Cluster;

fn node(id: i32) -> NodeId {
    NodeId::new(id).unwrap()
}

fn ids(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|id| id.get()).collect()
}

/// Four brokers, and the topic "t" with one partition on the first three.
impl Cluster {
    fn replicated(min_in_sync: u32) -> Self {
        let mut cluster = Self::with_brokers(&[1, 2, 3, 4]);
        cluster.create("t", Layout::Assigned(vec![vec![1, 2, 3]])).unwrap();
        cluster.set("min.insync.replicas", &min_in_sync.to_string());
        cluster
    }

    fn set(&mut self, key: &str, value: &str) {
        let resource = ConfigResource::Topic(self.id().topic);
        let changes = vec![(key.into(), ConfigChange::Set(value.into()))];
        self.run(Command::AlterConfigs { resource, changes, replace: false }).unwrap();
    }

    fn id(&self) -> PartitionId {
        PartitionId { topic: self.topic("t").id, index: 0 }
    }

    fn partition(&self) -> &Partition {
        self.topic("t").partition(0).unwrap()
    }

    /// The leader, those in sync and those eligible.
    fn state(&self) -> (Option<i32>, Vec<i32>, Vec<i32>) {
        let it = self.partition();
        (it.leader.map(NodeId::get), ids(&it.in_sync), ids(&it.eligible))
    }

    fn put(&mut self, id: i32, state: BrokerState) {
        let epoch = self.image.broker(node(id)).unwrap().epoch;
        self.run(Command::SetBrokerState { id: node(id), epoch, state }).unwrap();
    }

    fn fence(&mut self, all: &[i32]) {
        all.iter().for_each(|&id| self.put(id, BrokerState::Fenced));
    }

    fn admission(&self, id: i32) -> Command {
        let joining = vec![(node(id), self.image.broker(node(id)).unwrap().epoch)];
        let (leader_epoch, version) =
            (self.image.leader_epoch(self.partition()), self.partition().version);
        let leaving = Replicas::new();
        Command::ChangeInSync(vec![Proposal {
            partition: self.id(),
            leader_epoch,
            version,
            joining,
            leaving,
        }])
    }

    fn each(&mut self, command: Command) -> Result<(), Refusal> {
        let Ok(Outcome::Each(mut results)) = self.run(command) else { panic!() };
        results.remove(0)
    }

    fn elect(&mut self, election: Election) -> Result<(), Refusal> {
        self.each(Command::Elect { election, partitions: vec![self.id()] })
    }

    fn reassign(&mut self, target: Option<Vec<i32>>) -> Result<(), Refusal> {
        self.each(Command::Reassign { moves: vec![(self.id(), target)], may_resize: true })
    }
}

#[test]
fn only_a_replica_that_missed_no_commit_leads() {
    let mut cluster = Cluster::replicated(2);
    cluster.fence(&[3, 2, 1]);
    assert_eq!(cluster.state(), (None, vec![], vec![2, 1]));

    cluster.register(3);
    assert_eq!(cluster.state().0, None);
    cluster.register(2);
    assert_eq!(cluster.state(), (Some(2), vec![2], vec![1]));
    cluster.run(cluster.admission(3)).unwrap();
    assert_eq!(cluster.state(), (Some(2), vec![2, 3], vec![]));
}

#[test]
fn a_crash_without_syncs_makes_a_replica_the_last_resort() {
    let mut cluster = Cluster::replicated(2);
    cluster.fence(&[3, 2, 1]);
    let unsynced = [cluster.id().topic].into();
    let crashed = Registration { id: node(1), unsynced, ..Default::default() };
    cluster.register_as(crashed.clone());
    assert_eq!(cluster.state(), (None, vec![], vec![2]));

    cluster.register_as(Registration { id: node(2), ..crashed });
    assert_eq!(cluster.state().0, Some(1));
}

#[test]
fn an_emptied_disk_leads_only_on_request_and_only_if_no_other_is_up() {
    let mut cluster = Cluster::replicated(1);
    cluster.fence(&[3, 2, 1]);
    assert_eq!(cluster.elect(Election::Unclean), Err(Refusal::NoReplicaUp));
    let directory = DirectoryId::new(uuid::Uuid::max());
    cluster.register_as(Registration { id: node(1), directory, ..Default::default() });
    cluster.register(3);
    assert_eq!(cluster.state(), (None, vec![], vec![]));

    assert_eq!(cluster.elect(Election::Unclean), Ok(()));
    assert_eq!(cluster.state(), (Some(3), vec![3], vec![]));
}

#[test]
fn allowing_unclean_elections_gives_a_waiting_partition_its_leader() {
    let mut cluster = Cluster::replicated(1);
    cluster.fence(&[3, 2, 1]);
    cluster.register(3);
    cluster.set("unclean.leader.election.enable", "true");
    assert_eq!(cluster.state(), (Some(3), vec![3], vec![]));
}

#[test]
fn a_follower_that_restarted_after_it_caught_up_is_not_let_in() {
    let mut cluster = Cluster::replicated(1);
    cluster.register(3);
    let (late, version) = (cluster.admission(3), cluster.partition().version);
    cluster.register(3);
    cluster.run(late).unwrap();
    assert_eq!((cluster.state().1, cluster.partition().version), (vec![1, 2], version + 1));
}

#[test]
fn a_stopping_broker_keeps_only_what_nobody_can_take() {
    let mut cluster = Cluster::replicated(1);
    cluster.put(1, BrokerState::Stopping);
    cluster.fence(&[3]);
    cluster.put(2, BrokerState::Stopping);
    assert_eq!(cluster.state(), (Some(2), vec![2], vec![]));

    cluster.register(1);
    assert_eq!(cluster.elect(Election::Preferred), Err(Refusal::PreferredLeaderAway));
    cluster.run(cluster.admission(1)).unwrap();
    assert_eq!(misled_partitions(&cluster.image).collect::<Vec<_>>(), [cluster.id()]);
    assert_eq!((cluster.elect(Election::Preferred), cluster.state().0), (Ok(()), Some(1)));
}

#[test]
fn a_failed_log_hands_over_unless_it_is_the_only_one() {
    let mut cluster = Cluster::replicated(1);
    for (id, leader) in [(1, 2), (2, 3), (3, 3)] {
        cluster.run(Command::Resign { id: node(id), partitions: vec![cluster.id()] }).unwrap();
        assert_eq!(cluster.state().0, Some(leader));
    }
}

#[test]
fn a_damaged_log_is_given_up_even_if_too_few_stay_in_sync() {
    let mut cluster = Cluster::replicated(3);
    cluster.register_as(Registration {
        id: node(1),
        damaged: [cluster.id()].into(),
        ..Default::default()
    });
    assert!(!cluster.partition().relies_on(node(1)));
}

#[test]
fn a_move_ends_once_the_new_replicas_are_in_sync_and_can_be_cancelled_before() {
    let mut cluster = Cluster::replicated(2);
    assert_eq!(cluster.reassign(None), Err(Refusal::NotMoving));
    cluster.reassign(Some(vec![4, 2, 3])).unwrap();
    assert_eq!(ids(&cluster.partition().replicas), [4, 2, 3, 1]);
    cluster.reassign(None).unwrap();
    assert_eq!(ids(&cluster.partition().replicas), [1, 2, 3]);

    cluster.reassign(Some(vec![4, 2, 3])).unwrap();
    cluster.run(cluster.admission(4)).unwrap();
    assert_eq!((ids(&cluster.partition().replicas), cluster.state().0), (vec![4, 2, 3], Some(4)));
}

#[test]
fn a_move_never_drops_the_last_whole_replica() {
    let mut cluster = Cluster::replicated(1);
    cluster.register(2);
    cluster.register(3);
    cluster.reassign(Some(vec![2, 3])).unwrap();
    assert_eq!((cluster.partition().is_moving(), cluster.state().0), (true, Some(1)));
}

#[test]
fn replicas_are_spread_evenly_and_over_all_racks() {
    let mut cluster = Cluster::with_brokers(&[]);
    for id in 0..6 {
        let rack = Some((id / 2).to_string());
        cluster.register_as(Registration { id: node(id), rack, ..Default::default() });
    }
    let topic =
        cluster.create("t", Layout::Spread { partitions: 600, replication_factor: 3 }).unwrap();
    let (mut replicas, mut heirs) = ([0; 6], BTreeMap::<_, u32>::new());
    for (_, partition) in topic.partitions() {
        let (brokers, mut racks) = (ids(&partition.replicas), [false; 3]);
        brokers.iter().for_each(|&id| {
            (racks[id as usize / 2], replicas[id as usize]) = (true, replicas[id as usize] + 1)
        });
        assert_eq!(racks, [true; 3]);
        *heirs.entry((brokers[0], brokers[1])).or_default() += 1;
    }
    assert_eq!(replicas, [300; 6]);
    assert_eq!(heirs.len(), 6 * 4, "a broker's partitions fail over to all in other racks");
}

#[test]
fn a_controller_that_was_held_up_fences_nobody_for_that() {
    let cluster = Cluster::with_brokers(&[1, 2]);
    let mut now = Instant::now();
    let mut liveness = Liveness::new(Duration::from_secs(2), now);
    assert!(liveness.check(&cluster.image, now, |_| false).is_empty());
    now += Duration::from_secs(60);
    assert!(liveness.check(&cluster.image, now, |_| false).is_empty());

    let mut fenced = Vec::new();
    for _ in 0..20 {
        now += liveness.interval();
        liveness.heard(node(1), cluster.image.broker(node(1)).unwrap().epoch);
        fenced.extend(liveness.check(&cluster.image, now, |_| false));
    }
    assert!(matches!(fenced[..], [Command::SetBrokerState { id, .. }] if id == node(2)));
}

#[test]
fn a_closed_port_shortens_the_session_only_of_a_broker_that_is_silent_too() {
    let (cluster, mut now) = (Cluster::with_brokers(&[1, 2]), Instant::now());
    let (mut liveness, mut fenced) = (Liveness::new(Duration::from_secs(2), now), Vec::new());
    for _ in 0..6 {
        now += liveness.interval();
        liveness.heard(node(1), cluster.image.broker(node(1)).unwrap().epoch);
        fenced.extend(liveness.check(&cluster.image, now, |_| true));
    }
    assert!(matches!(fenced[..], [Command::SetBrokerState { id, .. }] if id == node(2)));
}

#[test]
fn when_all_are_fenced_at_once_any_that_was_in_sync_may_lead_with_its_own_disk() {
    let mut cluster = Cluster::replicated(1);
    cluster.image.apply(cluster.image.version() + 1, &fence_all(&cluster.image));
    assert_eq!(cluster.state(), (None, vec![], vec![1, 2, 3]));

    let directory = DirectoryId::new(klamm_protocol::TopicId::random().uuid());
    cluster.register_as(Registration { id: node(1), directory, ..Registration::default() });
    assert_eq!(cluster.state(), (None, vec![], vec![2, 3]));
    cluster.register(2);
    assert_eq!(cluster.state(), (Some(2), vec![2], vec![]));
    assert!(cluster.image.leader_epoch(cluster.partition()).get() > 10_000);
}
