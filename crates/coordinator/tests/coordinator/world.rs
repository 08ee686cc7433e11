//! A coordinator with a clock, a log and one group, `billing`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use klamm_coordinator::*;
use klamm_metadata::settings::{DeliveryRules, GroupConfig, GroupSettings};
use klamm_metadata::{
    Command, ConfigChange, ConfigResource, GroupName, Image, Layout, Namespace, NewTopic,
    NodeSettings, TopicName, decide,
};
use klamm_protocol::batch::{Marker, Verdict};
use klamm_protocol::{ProducerId, TopicId};
use uuid::Uuid;

pub(crate) const GROUP: &str = "billing";
pub(crate) const OUTSIDER: Caller = Caller { member: "", instance: None, generation: -1 };

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn days(days: u64) -> Duration {
    Duration::from_hours(24 * days)
}

pub(crate) fn topic_id(name: &str) -> TopicId {
    TopicId::new(Uuid::from_u128(name.bytes().fold(1, |id, byte| id * 256 + u128::from(byte))))
        .unwrap()
}

/// What a client remembers.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) join: Join,
    pub(crate) generation: i32,
}

impl Client {
    pub(crate) fn new(name: &str) -> Self {
        let profile = Profile {
            instance: None,
            client_id: name.into(),
            client_host: "/127.0.0.1".into(),
            session_timeout: secs(45),
            rebalance_timeout: secs(60),
        };
        let join = Join {
            member: "".into(),
            profile,
            protocol_type: "consumer".into(),
            protocols: Vec::new(),
            nonce: Uuid::nil(),
            fetches_id_first: false,
            can_skip_assignment: true,
        };
        Self { join, generation: -1 }.offering(&["range"], b"\0\0\0\0\0\x01\0\x06orders")
    }

    pub(crate) fn fixed(name: &str) -> Self {
        let mut client = Self::new(name);
        client.join.profile.instance = Some(name.into());
        client
    }

    pub(crate) fn offering(mut self, names: &[&str], metadata: &[u8]) -> Self {
        let protocol =
            |name: &&str| Protocol { name: (*name).into(), metadata: metadata.to_vec().into() };
        self.join.protocols = names.iter().map(protocol).collect();
        self
    }

    pub(crate) fn caller(&self) -> Caller<'_> {
        Caller {
            member: &self.join.member,
            instance: self.join.profile.instance.as_deref(),
            generation: self.generation,
        }
    }
}

pub(crate) struct World {
    pub(crate) coordinator: Coordinator,
    pub(crate) settings: GroupSettings,
    pub(crate) has_room: bool,
    pub(crate) log: Vec<Record>,
    image: Image,
    pub(crate) replies: HashMap<Ticket, Reply>,
    pub(crate) now: Now,
    tickets: u64,
}

fn around(groups: &GroupSettings, image: &Image) -> Surroundings {
    let mut node = NodeSettings::default();
    node.groups = groups.clone();
    Surroundings {
        node: node.into(),
        namespace: Namespace::public_default(),
        image: image.clone().into(),
    }
}

impl World {
    pub(crate) fn new() -> Self {
        Self::with(|_| {})
    }

    pub(crate) fn with(change: impl FnOnce(&mut GroupSettings)) -> Self {
        let mut settings = NodeSettings::default().groups;
        change(&mut settings);
        let now = Now { instant: Instant::now(), unix_ms: 1_700_000_000_000 };
        let image = Image::default();
        let coordinator =
            Loader::default().finish(&mut Step::new(now, true), around(&settings, &image));
        let mut world = Self {
            image,
            coordinator,
            settings,
            has_room: true,
            log: Vec::new(),
            replies: HashMap::new(),
            now,
            tickets: 0,
        };
        world.administer(Command::RegisterBroker(Default::default()));
        world
    }

    pub(crate) fn administer(&mut self, command: Command) {
        let records = decide(&self.image, command).unwrap().records;
        self.image.apply(self.image.version() + 1, &records);
        self.coordinator.set_image(Arc::new(self.image.clone()));
    }

    pub(crate) fn create_topic(&mut self, name: &str, partitions: i32) {
        self.administer(Command::CreateTopic(NewTopic {
            id: topic_id(name),
            name: TopicName::new(&Namespace::public_default(), name).unwrap(),
            layout: Layout::Spread { partitions, replication_factor: 1 },
            overrides: Default::default(),
        }));
    }

    pub(crate) fn configure(&mut self, settings: &[(&str, &str)]) {
        let set = |&(key, value): &(&str, &str)| (key.to_owned(), ConfigChange::Set(value.into()));
        self.administer(Command::AlterConfigs {
            resource: ConfigResource::Group(GroupName::new(&Namespace::public_default(), GROUP)),
            changes: settings.iter().map(set).collect(),
            replace: false,
        });
    }

    pub(crate) fn delivery_rules(&self) -> DeliveryRules {
        let group = GroupName::new(&Namespace::public_default(), GROUP);
        GroupConfig::new(&NodeSettings::default(), &self.image, &group).delivery()
    }

    pub(crate) fn step<T>(&mut self, work: impl FnOnce(&mut Coordinator, &mut Step) -> T) -> T {
        let mut step = Step::new(self.now, self.has_room);
        let result = work(&mut self.coordinator, &mut step);
        self.log.extend(step.records);
        for (ticket, reply) in step.replies {
            assert_eq!(self.replies.insert(ticket, reply), None, "answered twice");
        }
        result
    }

    pub(crate) fn advance(&mut self, time: Duration) {
        let end = self.now.instant + time;
        loop {
            let due = self.coordinator.next_deadline().filter(|due| *due <= end);
            let instant = due.unwrap_or(end).max(self.now.instant);
            self.now = Now {
                instant,
                unix_ms: self.now.unix_ms + (instant - self.now.instant).as_millis() as i64,
            };
            if due.is_none() {
                return;
            }
            self.step(Coordinator::tick);
        }
    }

    /// Lets time pass while `client` sends heartbeats.
    pub(crate) fn advance_alive(&mut self, client: &Client, time: Duration) {
        for _ in 0..time.as_secs() / 30 {
            let _ = self.heartbeat(client);
            self.advance(secs(30));
        }
    }

    pub(crate) fn crash_and_recover(&mut self) {
        let mut loader = Loader::default();
        for record in &self.log {
            let decoded = record.encode().map_or(record.clone(), |it| {
                Record::decode(&it.key, it.value.as_deref(), it.header(), record.transaction())
                    .unwrap()
            });
            loader.replay(decoded);
        }
        let around = around(&self.settings, &self.image);
        self.step(|coordinator, step| *coordinator = loader.finish(step, around));
    }

    fn ticket(&mut self) -> Ticket {
        self.tickets += 1;
        Ticket(self.tickets)
    }

    pub(crate) fn join(&mut self, client: &Client) -> Ticket {
        let ticket = self.ticket();
        let join = Join { nonce: Uuid::from_u128(ticket.0.into()), ..client.join.clone() };
        self.step(|coordinator, step| coordinator.join(step, GROUP, join, ticket));
        ticket
    }

    pub(crate) fn joined(&self, client: &mut Client, ticket: Ticket) -> Joined {
        let Some(Reply::Joined(joined)) = self.replies.get(&ticket) else {
            panic!("{:?}", self.replies.get(&ticket))
        };
        (client.join.member, client.generation) = (joined.member.clone(), joined.generation);
        joined.clone()
    }

    /// Joins, and expects the answer at once.
    pub(crate) fn join_now(&mut self, client: &mut Client) -> Joined {
        let ticket = self.join(client);
        self.joined(client, ticket)
    }

    pub(crate) fn refusal(&self, ticket: Ticket) -> GroupError {
        let Some(Reply::Refused(error)) = self.replies.get(&ticket) else {
            panic!("{:?}", self.replies.get(&ticket))
        };
        error.clone()
    }

    pub(crate) fn join_refusal(&mut self, client: &Client) -> GroupError {
        let ticket = self.join(client);
        self.refusal(ticket)
    }

    /// Gives each of `shares` its own client id as its assignment.
    pub(crate) fn sync(&mut self, client: &Client, shares: &[Client]) -> Ticket {
        let ticket = self.ticket();
        let assignments =
            shares.iter().map(|c| (&*c.join.member, c.join.profile.client_id.as_bytes())).collect();
        let sync =
            Sync { caller: client.caller(), protocol_type: None, protocol: None, assignments };
        self.step(|coordinator, step| coordinator.sync(step, GROUP, sync, ticket));
        ticket
    }

    pub(crate) fn assignment(&self, ticket: Ticket) -> &[u8] {
        let Some(Reply::Assigned(assigned)) = self.replies.get(&ticket) else {
            panic!("{:?}", self.replies.get(&ticket))
        };
        &assigned.assignment
    }

    /// Takes new clients through their join. The first one leads.
    pub(crate) fn joined_group<const N: usize>(&mut self, mut clients: [Client; N]) -> [Client; N] {
        let tickets = clients.each_ref().map(|client| self.join(client));
        self.advance(secs(6));
        for (client, ticket) in clients.iter_mut().zip(tickets) {
            self.joined(client, ticket);
        }
        clients
    }

    pub(crate) fn stable_group<const N: usize>(&mut self, clients: [Client; N]) -> [Client; N] {
        let clients = self.joined_group(clients);
        clients.iter().for_each(|client| _ = self.sync(client, &clients));
        clients
    }

    pub(crate) fn pair(&mut self) -> [Client; 2] {
        self.stable_group(["a", "b"].map(Client::new))
    }

    pub(crate) fn heartbeat(&mut self, client: &Client) -> Result<(), GroupError> {
        self.step(|coordinator, step| coordinator.heartbeat(step, GROUP, client.caller()))
    }

    pub(crate) fn leave(&mut self, member: &str, instance: Option<&str>) -> Result<(), GroupError> {
        self.step(|coordinator, step| coordinator.leave(step, GROUP, &[(member, instance)]))?
            .remove(0)
    }

    pub(crate) fn commit(
        &mut self,
        caller: Caller,
        topic: &str,
        offset: i64,
    ) -> Result<(), GroupError> {
        self.commit_with(caller, topic, |committed| committed.offset = offset)
    }

    pub(crate) fn commit_with(
        &mut self,
        caller: Caller,
        topic: &str,
        fill: impl FnOnce(&mut Committed),
    ) -> Result<(), GroupError> {
        self.commit_as(Committer { caller, transaction: None, knows_epochs: true }, topic, fill)
    }

    pub(crate) fn commit_pending(&mut self, producer: i64, topic: &str, offset: i64) {
        let transaction = Some((ProducerId::new(producer).unwrap(), 0));
        let committer = Committer { caller: OUTSIDER, transaction, knows_epochs: true };
        self.commit_as(committer, topic, |committed| committed.offset = offset).unwrap();
    }

    pub(crate) fn end_transaction(&mut self, producer: i64, verdict: Verdict) {
        let producer = ProducerId::new(producer).unwrap();
        let marker = Marker { producer, epoch: 0, verdict, coordinator_epoch: 0 };
        self.step(|coordinator, step| coordinator.end_transaction(step, marker)).unwrap();
    }

    fn commit_as(
        &mut self,
        committer: Committer,
        topic: &str,
        fill: impl FnOnce(&mut Committed),
    ) -> Result<(), GroupError> {
        let mut committed = Committed {
            offset: 0,
            leader_epoch: None,
            metadata: None,
            committed_at_ms: self.now.unix_ms,
            expires_at_ms: None,
        };
        fill(&mut committed);
        let commit =
            Commit { topic: topic.into(), topic_id: topic_id(topic), partition: 0, committed };
        self.step(|coordinator, step| coordinator.commit(step, GROUP, committer, vec![commit]))?
            .remove(0)
    }

    pub(crate) fn offset(&self, topic: &str) -> Option<i64> {
        Some(self.coordinator.offsets(GROUP)?.get(topic, 0)?.offset)
    }

    pub(crate) fn state(&self) -> Option<State> {
        self.coordinator.list().next().map(|group| group.state)
    }

    pub(crate) fn members(&self) -> Vec<String> {
        let members = self.coordinator.describe(GROUP).unwrap().members;
        members.iter().map(|member| member.profile.client_id.to_string()).collect()
    }
}
