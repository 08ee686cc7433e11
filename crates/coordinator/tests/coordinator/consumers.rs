//! The consumer protocol of KIP-848.

use std::collections::BTreeSet;

use klamm_coordinator::GroupError::*;
use klamm_coordinator::*;
use klamm_metadata::Command;

use crate::world::*;

/// What a client remembers.
#[derive(Clone)]
struct Member {
    beat: Heartbeat,
    owned: Partitions,
}

impl Member {
    fn new(id: &str, topics: &[&str]) -> Self {
        let beat = Heartbeat {
            member: id.into(),
            rebalance_timeout: Some(secs(60)),
            topics: Some(topics.iter().map(|&topic| topic.into()).collect()),
            ..Heartbeat::default()
        };
        Self { beat, owned: Partitions::new() }
    }

    fn with(mut self, change: impl FnOnce(&mut Heartbeat)) -> Self {
        change(&mut self.beat);
        self
    }

    fn try_beat(&mut self, world: &mut World) -> Result<(), GroupError> {
        let beat = Heartbeat { owned: Some(self.owned.clone()), ..self.beat.clone() };
        let reply = world.step(|it, step| it.consumer_heartbeat(step, GROUP, &beat))?;
        self.beat.epoch = reply.epoch;
        self.owned = reply.assignment.unwrap_or_default();
        Ok(())
    }

    fn beat(&mut self, world: &mut World) {
        self.try_beat(world).unwrap();
    }

    fn leave(&self, world: &mut World, epoch: i32) {
        self.clone().with(|beat| beat.epoch = epoch).beat(world);
    }

    fn indexes(&self, topic: &str) -> Vec<i32> {
        self.owned.iter().filter(|it| it.topic == topic_id(topic)).map(|it| it.index).collect()
    }

    fn caller(&self) -> Caller<'_> {
        Caller { member: &self.beat.member, instance: None, generation: self.beat.epoch }
    }
}

fn world() -> World {
    let mut world = World::new();
    world.create_topic("orders", 6);
    world
}

fn assert_disjoint(members: &[Member]) {
    let all: Vec<_> = members.iter().flat_map(|member| &member.owned).collect();
    assert_eq!(all.iter().collect::<BTreeSet<_>>().len(), all.len(), "a partition has two owners");
}

fn settle(world: &mut World, members: &mut [Member]) {
    for _ in 0..5 {
        for place in 0..members.len() {
            members[place].beat(world);
            assert_disjoint(members);
        }
        world.advance(secs(1));
    }
    assert_eq!(world.state(), Some(State::Stable));
}

#[test]
fn a_partition_moves_only_after_its_owner_has_let_go() {
    let mut world = world();
    let [mut old, mut new] = ["old", "new"].map(|id| Member::new(id, &["orders"]));
    old.beat(&mut world);
    world.advance(secs(1));
    new.beat(&mut world);
    old.beat(&mut world);
    world.crash_and_recover();
    new.beat(&mut world);
    assert_eq!((old.owned.len(), new.owned.len()), (3, 0));

    old.beat(&mut world);
    new.beat(&mut world);
    assert_eq!((new.owned.len(), world.state()), (3, Some(State::Stable)));
}

#[test]
fn a_member_that_never_lets_go_is_removed_after_its_rebalance_timeout() {
    let mut world = world();
    let mut members = ["stuck", "new"].map(|id| Member::new(id, &["orders"]));
    members[0].beat(&mut world);
    world.advance(secs(1));
    for _ in 0..6 {
        members[1].beat(&mut world);
        members[0].clone().beat(&mut world);
        world.advance(secs(10));
    }
    assert_eq!(members[0].try_beat(&mut world), Err(UnknownMember));
    members[1].beat(&mut world);
    assert_eq!(members[1].owned.len(), 6);
}

#[test]
fn uniform_moves_no_more_than_it_must() {
    let mut world = world();
    world.create_topic("refunds", 30);
    let mut members = Vec::new();
    for count in 1..=9 {
        let before = members.clone();
        members.push(Member::new(&format!("m{count}"), &["orders", "refunds"]));
        settle(&mut world, &mut members);

        assert!(
            members
                .iter()
                .all(|it| (36 / count..=36usize.div_ceil(count)).contains(&it.owned.len()))
        );
        assert!(before.iter().zip(&members).all(|(was, is)| is.owned.is_subset(&was.owned)));
    }
}

#[test]
fn range_gives_the_same_numbers_of_each_topic_and_a_static_member_its_own_again() {
    let mut world = world();
    world.create_topic("refunds", 6);
    let fixed = |id: &str, instance: &str| {
        Member::new(id, &["orders", "refunds"]).with(|beat| {
            (beat.instance, beat.assignor) = (Some(instance.into()), Some("range".into()));
        })
    };
    let mut members = [fixed("z", "a"), fixed("y", "b"), fixed("x", "c"), fixed("w", "d")];
    settle(&mut world, &mut members);
    for topic in ["orders", "refunds"] {
        assert_eq!(
            members.each_ref().map(|it| it.indexes(topic)),
            [&[0, 1][..], &[2, 3], &[4], &[5]]
        );
    }

    let mut restarted = fixed("again", "b");
    assert_eq!(restarted.try_beat(&mut world), Err(UnreleasedInstance));
    members[1].leave(&mut world, -2);
    world.crash_and_recover();
    restarted.beat(&mut world);
    assert_eq!(
        (&restarted.owned, restarted.beat.epoch),
        (&members[1].owned, members[1].beat.epoch)
    );
    assert_eq!(members[1].try_beat(&mut world), Err(FencedInstance));
}

#[test]
fn a_pattern_follows_topics_as_they_come_grow_and_go() {
    let mut world = world();
    let pattern = Some(r"\Qeu.\E[a-z]+".into());
    let mut members = [Member::new("m", &[]).with(|beat| beat.pattern = pattern)];
    let mut owned_after = |change: &dyn Fn(&mut World)| {
        change(&mut world);
        settle(&mut world, &mut members);
        members[0].owned.len()
    };
    assert_eq!(owned_after(&|world| world.create_topic("eu.west1", 1)), 0);
    assert_eq!(owned_after(&|world| world.create_topic("eu.east", 2)), 2);
    let grow = Command::AddPartitions { topic: topic_id("eu.east"), total: 5, assignments: None };
    assert_eq!(
        owned_after(&|world| (world.administer(grow.clone()), world.crash_and_recover()).1),
        5
    );
    assert_eq!(
        owned_after(&|world| world.administer(Command::DeleteTopic(topic_id("eu.east")))),
        0
    );

    for source in ["a)|(b", r"(?i)\p{Any}", r"(?iu)[\0-z]", "(?x)( ?u)a", "(a{999}){999}"] {
        let mut sly = Member::new("sly", &[]).with(|beat| beat.pattern = Some(source.into()));
        assert!(matches!(sly.try_beat(&mut world), Err(InvalidPattern(_))), "{source}");
    }
}

#[test]
fn a_pattern_may_list_a_hundred_long_names() {
    let names: Vec<_> =
        (0..100).map(|n| format!("{n}-orders-of-the-western-region-{n:07}")).collect();
    let pattern = Pattern::new(&format!("(?i)({})", names.join("|"))).unwrap();
    assert!(pattern.matches(&names[77].to_uppercase()) && !pattern.matches(&names[77][1..]));
}

#[test]
fn with_twice_the_memory_taken_a_new_topic_is_not_assigned() {
    let mut world = world();
    let mut members = [Member::new("m", &["later"])];
    settle(&mut world, &mut members);
    world.create_topic("later", 3);

    let beat = members[0].beat.clone();
    let reply = world.step(|it, step| {
        step.has_reserve = false;
        it.consumer_heartbeat(step, GROUP, &Heartbeat { owned: Some(Partitions::new()), ..beat })
    });
    assert_eq!(reply.unwrap().assignment, Some(Partitions::new()));
    settle(&mut world, &mut members);
    assert_eq!(members[0].owned.len(), 3);
}

#[test]
fn an_older_epoch_may_commit_only_what_the_member_has_had_ever_since() {
    let mut world = world();
    world.create_topic("refunds", 1);
    let mut members = [Member::new("m", &["orders"])];
    settle(&mut world, &mut members);
    let earlier = members[0].clone();
    members[0].beat.topics = Some(["orders".into(), "refunds".into()].into());
    settle(&mut world, &mut members);
    world.crash_and_recover();

    assert_eq!(world.commit(earlier.caller(), "orders", 1), Ok(()));
    assert_eq!(world.commit(earlier.caller(), "refunds", 1), Err(StaleEpoch));
    assert_eq!(world.commit(members[0].caller(), "refunds", 1), Ok(()));
    assert_eq!(world.commit(OUTSIDER, "orders", 1), Err(UnknownMember));
}

#[test]
fn offsets_last_for_their_retention_after_the_last_member_and_the_group_goes_with_them() {
    let mut world = world();
    let mut member = Member::new("m", &["orders"]);
    member.beat(&mut world);
    world.commit(member.caller(), "orders", 1).unwrap();
    world.now.unix_ms += days(30).as_millis() as i64;
    member.leave(&mut world, -1);
    world.crash_and_recover();

    world.advance(days(6));
    assert_eq!(world.offset("orders"), Some(1));
    world.advance(days(2));
    world.crash_and_recover();
    assert_eq!((world.state(), world.coordinator.size_bytes()), (None, 0));
}

#[test]
fn whatever_happens_no_partition_has_two_owners_and_the_loads_end_up_even() {
    const TOPICS: [&str; 3] = ["orders", "refunds", "audit"];
    for seed in 0..150 {
        let (mut rng, mut world) = (fastrand::Rng::with_seed(seed), world());
        world.create_topic("refunds", 9);
        world.create_topic("audit", 2);
        let mut members: Vec<Member> = Vec::new();
        for turn in 0..120 {
            let topics: Vec<_> = TOPICS.into_iter().filter(|_| rng.u32(..3) > 0).collect();
            let who = rng.usize(..members.len().max(1));
            match rng.u32(..20) {
                _ if members.is_empty() => members.push(Member::new(&turn.to_string(), &topics)),
                0..2 => members.push(Member::new(&turn.to_string(), &topics)),
                2 if members[who].beat.epoch > 0 => members.remove(who).leave(&mut world, -1),
                3 => members[who].beat.topics = Member::new("", &topics).beat.topics,
                4 => world.crash_and_recover(),
                // The reply is lost.
                5 => members[who].clone().beat(&mut world),
                6 => world.advance(secs(1)),
                _ => {
                    if members[who].try_beat(&mut world) == Err(FencedEpoch) {
                        (members[who].beat.epoch, members[who].owned) = (0, Partitions::new());
                    }
                }
            }
            assert_disjoint(&members);
        }
        members.push(Member::new("last", &TOPICS));
        members.iter_mut().for_each(|it| (it.beat.epoch, it.owned) = (0, Partitions::new()));
        settle(&mut world, &mut members);

        assert_eq!(members.iter().map(|it| it.owned.len()).sum::<usize>(), 17, "seed {seed}");
        for (giver, topic) in members.iter().flat_map(|it| TOPICS.map(|topic| (it, topic))) {
            let wants = |it: &&Member| it.beat.topics.as_ref().unwrap().contains(topic);
            let lightest = members.iter().filter(wants).map(|it| it.owned.len()).min().unwrap();
            let is_fair = wants(&giver) && giver.owned.len() <= lightest + 1;
            assert!(giver.indexes(topic).is_empty() || is_fair, "seed {seed}");
        }
    }
}
