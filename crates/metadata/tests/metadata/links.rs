use klamm_metadata::*;
use klamm_protocol::TopicId;

use crate::{Cluster, spread};

const ID: u64 = 7;

fn settings(pairs: &[(&str, &str)]) -> Overrides {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

impl Cluster {
    fn with_link() -> Self {
        let mut cluster = Self::with_brokers(&[1]);
        let link = Link {
            id: ID,
            name: "old".into(),
            mode: LinkMode::Mirror,
            state: LinkState::Running,
            renames: "a,b".parse().unwrap(),
            source_namespace: None,
            options: LinkOptions::default(),
        };
        cluster
            .run(Command::ChangeLink(Namespace::public_default(), LinkChange::Create(link.into())))
            .unwrap();
        cluster
    }

    fn edit(&mut self, edit: LinkEdit) -> Result<Outcome, Refusal> {
        self.run(Command::ChangeLink(Namespace::public_default(), LinkChange::To(ID, edit)))
    }

    fn mirror(&mut self, name: &str) -> Result<TopicId, Refusal> {
        let (id, overrides) =
            (TopicId::random(), settings(&[("retention.ms", "1"), ("segment.ms", "2")]));
        let name = TopicName::new(&Namespace::public_default(), name).unwrap();
        let (source_name, topic) =
            (name.as_str().into(), NewTopic { id, name, layout: spread(2), overrides });
        self.edit(LinkEdit::Create { topic, source_name, source_id: None, now_ms: 0 }).map(|_| id)
    }

    /// The leader epoch, and the first that is the topic's own.
    fn epochs(&self, name: &str) -> (i32, i32) {
        let partition = self.topic(name).partition(1).unwrap();
        (self.image.leader_epoch(partition).get(), partition.own_since.get())
    }
}

#[test]
fn a_promotion_fences_the_link_and_then_opens_the_topic_in_a_new_epoch() {
    let mut cluster = Cluster::with_link();
    let topic = cluster.mirror("t").unwrap();
    let grow = |total| Command::AddPartitions { topic, total, assignments: None };
    assert!(matches!(cluster.run(grow(3)), Err(Refusal::InvalidPartitions(_))));
    assert_eq!(cluster.edit(LinkEdit::Seal { topic, partitions: 2 }), Err(Refusal::Outdated));

    cluster.edit(LinkEdit::Promote(None)).unwrap();
    cluster.edit(LinkEdit::Grow { topic, total: 3 }).unwrap();
    assert_eq!(cluster.edit(LinkEdit::Seal { topic, partitions: 2 }), Err(Refusal::Outdated));
    assert_eq!(cluster.edit(LinkEdit::Open(topic)), Err(Refusal::Outdated));
    assert_eq!(cluster.epochs("t"), (0, 0));

    cluster.edit(LinkEdit::Seal { topic, partitions: 3 }).unwrap();
    assert_eq!(cluster.epochs("t"), (1, 0));
    assert_eq!(cluster.edit(LinkEdit::End), Err(Refusal::Outdated));
    assert!(matches!(cluster.edit(LinkEdit::Delete), Err(Refusal::NotEmpty(_))));

    cluster.edit(LinkEdit::Open(topic)).unwrap();
    assert_eq!(cluster.edit(LinkEdit::Open(topic)), Err(Refusal::Outdated));
    assert_eq!(cluster.edit(LinkEdit::Grow { topic, total: 4 }), Err(Refusal::Outdated));
    cluster.edit(LinkEdit::End).unwrap();
    cluster.edit(LinkEdit::Delete).unwrap();
    cluster.run(grow(4)).unwrap();
    assert_eq!((cluster.epochs("t"), &cluster.topic("t").mirror), ((2, 2), &None));
    assert_eq!(cluster.image.tenancy().links().count(), 0);
}

#[test]
fn a_topic_found_during_a_promotion_is_promoted_too_and_none_is_made_after_a_failover() {
    let mut cluster = Cluster::with_link();
    cluster.edit(LinkEdit::Promote(None)).unwrap();
    cluster.mirror("late").unwrap();
    assert_eq!(cluster.topic("late").read_only(), Some(Phase::Draining));

    cluster.edit(LinkEdit::FailOver(None)).unwrap();
    assert_eq!(cluster.topic("late").read_only(), Some(Phase::Sealing { is_promotion: false }));
    assert_eq!(cluster.mirror("later"), Err(Refusal::Outdated));
    assert!(cluster.edit(LinkEdit::Resume).is_err());
}

#[test]
fn resuming_calls_off_what_waits_but_never_what_is_sealed() {
    let mut cluster = Cluster::with_link();
    let [stopped, _, sealed] =
        ["stopped", "draining", "sealed"].map(|name| cluster.mirror(name).unwrap());
    cluster.edit(LinkEdit::Stop { topic: stopped, fault: "cut".into() }).unwrap();
    cluster.edit(LinkEdit::Promote(None)).unwrap();
    cluster.edit(LinkEdit::Seal { topic: sealed, partitions: 2 }).unwrap();
    assert_eq!(
        cluster.edit(LinkEdit::Seal { topic: stopped, partitions: 2 }),
        Err(Refusal::Outdated)
    );
    cluster.edit(LinkEdit::Resume).unwrap();

    let is_copied = |name| cluster.topic(name).mirror.as_ref().unwrap().is_copied();
    assert_eq!(["stopped", "draining", "sealed"].map(is_copied), [true, true, false]);
    assert_eq!(cluster.topic("draining").read_only(), Some(Phase::Copying));
}

#[test]
fn a_setting_changed_here_stays_until_the_source_changes_that_key() {
    let mut cluster = Cluster::with_link();
    let topic = cluster.mirror("t").unwrap();
    cluster
        .alter(ConfigResource::Topic(topic), "retention.ms", ConfigChange::Set("9".into()))
        .unwrap();
    let mut follow = |pairs| {
        cluster.edit(LinkEdit::Follow { topic, settings: settings(pairs) }).unwrap();
        cluster.topic("t").overrides.clone()
    };
    assert_eq!(follow(&[("retention.ms", "1")]), settings(&[("retention.ms", "9")]));
    assert_eq!(follow(&[("retention.ms", "5")]), settings(&[("retention.ms", "5")]));
}

#[test]
fn a_snapshot_holds_links_and_mirrors() {
    let mut cluster = Cluster::with_link();
    cluster.mirror("t").unwrap();
    let mut rebuilt = Image::default();
    rebuilt.apply(cluster.image.version(), &cluster.image.records().collect::<Vec<_>>());
    assert_eq!(rebuilt, cluster.image);
    assert_eq!(rebuilt.tenancy().links().count(), 1);
}

#[test]
fn a_map_of_names_is_read_as_people_write_it_or_refused_with_the_cause() {
    assert_eq!(" a , b ;\r\nb,a;".parse::<Renames>().unwrap().to_string(), "a,b;b,a");
    for (text, cause) in [
        ("a", "not a pair"),
        ("a,b,c,d", "not a pair"),
        ("a=b", "not a pair"),
        ("a,", "cannot be empty"),
        ("a,b/c", "'/'"),
        ("a,b;a,c", "twice"),
        ("a,x;b,x", "collide"),
        ("a,x.y;b,x_y", "collide"),
        ("a,__consumer_offsets", "internal"),
    ] {
        assert!(text.parse::<Renames>().unwrap_err().contains(cause), "{text}");
    }
}
