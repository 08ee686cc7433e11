use klamm_metadata::*;

use crate::{Cluster, spread};

#[test]
fn a_restart_raises_the_epoch_of_exactly_the_partitions_that_the_broker_leads() {
    let mut cluster = Cluster::with_brokers(&[1, 2]);
    cluster.register(1);
    let topic = cluster.create("orders", Layout::Assigned(vec![vec![1], vec![2]])).unwrap();
    let epochs =
        |image: &Image| [0, 1].map(|n| image.leader_epoch(topic.partition(n).unwrap()).get());
    assert_eq!(epochs(&cluster.image), [0, 0]);

    let before = cluster.image.clone();
    cluster.register(1);
    cluster.register(1);

    assert_eq!(epochs(&cluster.image), [2, 0]);
    assert_eq!(cluster.image.topics_changed_since(&before).count(), 0);
}

#[test]
fn dots_and_underscores_collide_until_the_other_topic_is_gone() {
    for (first, second) in [("a.b", "a_b"), ("a_b", "a.b"), ("a.b_c", "a_b.c")] {
        let mut cluster = Cluster::with_brokers(&[1]);
        let topic = cluster.create(first, spread(1)).unwrap();
        assert!(matches!(cluster.create(first, spread(1)), Err(Refusal::TopicExists(_))));
        assert_eq!(cluster.create(second, spread(1)), Err(Refusal::TopicCollides(first.into())));
        cluster.run(Command::DeleteTopic(topic.id)).unwrap();
        cluster.create(second, spread(1)).unwrap();
    }
}

#[test]
fn names_follow_kafkas_rules() {
    for bad in ["", ".", "..", "a b", "ü", "a/b", &"x".repeat(250)] {
        assert!(TopicName::check(bad).is_err(), "{bad:?}");
    }
    assert_eq!(TopicName::check(&"x".repeat(249)).and(TopicName::check("A-z_0.9")), Ok(()));
}

#[test]
fn impossible_layouts_are_refused_before_anything_is_allocated() {
    let mut cluster = Cluster::with_brokers(&[1]);
    let mut refusal = |layout| cluster.create("t", layout).unwrap_err();
    assert!(matches!(
        refusal(spread(i32::MAX)),
        Refusal::TooManyPartitions { limit: MAX_TOPIC_PARTITIONS, .. }
    ));
    assert!(matches!(refusal(spread(0)), Refusal::InvalidPartitions(_)));
    let two_copies = Layout::Spread { partitions: 1, replication_factor: 2 };
    assert!(matches!(refusal(two_copies), Refusal::InvalidReplicationFactor(_)));
    for assignment in [vec![], vec![vec![]], vec![vec![1, 1]], vec![vec![1], vec![7]]] {
        assert!(matches!(refusal(Layout::Assigned(assignment)), Refusal::InvalidAssignment(_)));
    }
}

#[test]
fn deleting_a_topic_makes_room_in_a_full_cluster() {
    let mut cluster = Cluster::with_brokers(&[1]);
    for n in 0..MAX_CLUSTER_PARTITIONS / MAX_TOPIC_PARTITIONS {
        cluster.create(&format!("wide{n}"), spread(MAX_TOPIC_PARTITIONS as i32)).unwrap();
    }
    let refusal = cluster.create("more", spread(1)).unwrap_err();
    assert!(matches!(refusal, Refusal::TooManyPartitions { limit: MAX_CLUSTER_PARTITIONS, .. }));
    cluster.run(Command::DeleteTopic(cluster.topic("wide0").id)).unwrap();
    cluster.create("more", spread(1)).unwrap();
}

#[test]
fn two_images_tell_which_topics_changed_between_them() {
    let mut cluster = Cluster::with_brokers(&[1]);
    let topics: Vec<_> =
        (0..500).map(|n| cluster.create(&format!("t{n}"), spread(1)).unwrap()).collect();
    let before = cluster.image.clone();

    cluster.run(Command::DeleteTopic(topics[7].id)).unwrap();
    cluster
        .run(Command::AddPartitions { topic: topics[9].id, total: 3, assignments: None })
        .unwrap();
    cluster.create("t7", spread(2)).unwrap();

    let counts = |topic: Option<&std::sync::Arc<Topic>>| topic.map(|topic| topic.partition_count());
    let changes = cluster.image.topics_changed_since(&before);
    let mut changes: Vec<_> = changes.map(|(was, is)| (counts(was), counts(is))).collect();
    changes.sort();
    assert_eq!(changes, [(None, Some(2)), (Some(1), None), (Some(1), Some(3))]);
}

#[test]
fn an_image_is_rebuilt_from_its_own_records_and_repeats_no_producer_id() {
    let mut cluster = Cluster::with_brokers(&[1, 2]);
    cluster.run(Command::NameCluster("first".into(), ClusterFormat::FIRST)).unwrap();
    cluster.run(Command::NameCluster("second".into(), ClusterFormat::NEWEST)).unwrap();
    assert_eq!(cluster.image.format(), ClusterFormat::FIRST);
    for format in [ClusterFormat::NEWEST, ClusterFormat::FIRST] {
        cluster.run(Command::Finalize(format)).unwrap();
        assert_eq!(cluster.image.format(), ClusterFormat::NEWEST);
    }
    let kept = cluster.create("a.b", spread(3)).unwrap().id;
    let gone = cluster.create("gone", spread(1)).unwrap().id;
    cluster.run(Command::DeleteTopic(gone)).unwrap();
    let first = cluster.run(Command::AllocateProducerIds).unwrap();

    let mut rebuilt = Cluster { image: Image::default() };
    rebuilt.image.apply(cluster.image.version(), &cluster.image.records().collect::<Vec<_>>());

    assert_eq!(rebuilt.image, cluster.image);
    assert!(rebuilt.image.was_deleted(gone) && !rebuilt.image.was_deleted(kept));
    assert_eq!(rebuilt.image.cluster_id(), "first");
    let second = rebuilt.run(Command::AllocateProducerIds).unwrap();
    let (Outcome::ProducerIds(first), Outcome::ProducerIds(second)) = (first, second) else {
        panic!()
    };
    assert!(!first.is_empty() && first.end <= second.start);
}
