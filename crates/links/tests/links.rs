use std::sync::Arc;

use klamm_client::{Commit, Config, ListedGroup, Metadata};
use klamm_links::*;
use klamm_metadata::settings::{Layers, Sources};
use klamm_metadata::*;
use klamm_protocol::batch::Origin;
use klamm_protocol::{Offset, TopicId};

fn link(mode: LinkMode, topics: &str, renames: &str) -> Link {
    Link {
        id: 1,
        name: "old".into(),
        mode,
        state: LinkState::Running,
        renames: renames.parse().unwrap(),
        source_namespace: None,
        options: LinkOptions {
            topics: topics.into(),
            groups: ".*".into(),
            ..LinkOptions::default()
        },
    }
}

fn source(names: &[&str]) -> Metadata {
    let (leader, leader_epoch, replicas, in_sync) = Default::default();
    let partition = klamm_client::Partition { index: 0, leader, leader_epoch, replicas, in_sync };
    let topic = |name: &&str| klamm_client::Topic {
        name: name.to_string(),
        id: Some(TopicId::random()),
        is_internal: false,
        partitions: vec![partition.clone()],
    };
    Metadata {
        cluster_id: None,
        brokers: Vec::new(),
        controller: None,
        topics: names.iter().map(topic).collect(),
    }
}

fn offset(raw: i64) -> Offset {
    Offset::new(raw).unwrap()
}

#[test]
fn a_pattern_is_a_list_of_whole_names_or_expressions() {
    let selection =
        Selection::new(&link(LinkMode::Mirror, "orders, x{1,2} ,[a,b]z,_.*", "")).unwrap();
    let names = ["orders", "orders2", "xx", "xxx", "bz", "_schemas", "__consumer_offsets"];
    assert_eq!(
        names.map(|it| selection.takes_name(it)),
        [true, false, true, false, true, true, false]
    );
    for (pattern, cause) in [
        ("*", "write .*"),
        (" ", "needs a pattern"),
        ("(", "unclosed"),
        (&"a".repeat(4_001), "4000"),
    ] {
        let refusal = Selection::new(&link(LinkMode::Mirror, pattern, "")).err().unwrap();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn only_a_merge_leaves_out_the_state_of_streams() {
    let names = [
        "app-store-changelog",
        "app-x-repartition",
        "app-KTABLE-FK-JOIN-SUBSCRIPTION-RESPONSE-0000000014-topic",
        "__own",
    ];
    for (mode, is_taken) in [(LinkMode::Mirror, true), (LinkMode::Merge, false)] {
        let selection = Selection::new(&link(mode, ".*", "")).unwrap();
        assert_eq!(names.map(|it| selection.takes_name(it)), [is_taken; 4]);
    }
}

#[test]
fn the_groups_of_links_and_of_workers_do_not_follow() {
    let link = link(LinkMode::Mirror, ".*", "");
    let takes = |name: &str, kind: &str| {
        let group =
            ListedGroup { name: name.into(), state: String::new(), protocol_type: kind.into() };
        Selection::new(&link).unwrap().takes_group(&group)
    };
    assert!(takes("billing", "consumer") && takes("billing", "") && takes("queue", "share"));
    assert!(!takes("workers", "connect") && !takes(&own_group(&link), ""));
}

#[test]
fn a_renamed_topic_keeps_its_name_against_one_that_appears_later() {
    let (image, namespace) = (Image::default(), Namespace::public_default());
    for renames in ["a,m", "z,m"] {
        let (link, source) = (link(LinkMode::Mirror, ".*", renames), source(&["a", "m", "z"]));
        let selection = Selection::new(&link).unwrap();
        let refusal = Plan::check_renames(&image, &namespace, &link, &selection, &source);
        assert!(refusal.unwrap_err().contains("collide"));

        let Plan { steps, displaced } = Plan::new(&image, &namespace, &link, &selection, &source);
        assert!(matches!(steps["m"], Step::Create(_, theirs) if theirs.name == renames[..1]));
        assert_eq!(displaced, ["m"]);
    }
}

#[test]
fn a_mirror_stops_when_its_source_has_another_id_and_waits_while_it_has_none() {
    let (mut image, namespace) = (Image::default(), Namespace::public_default());
    let (link, first) = (link(LinkMode::Mirror, "t", ""), source(&["t"]));
    let layout = Layout::Spread { partitions: 1, replication_factor: 1 };
    let name = TopicName::new(&namespace, "t").unwrap();
    let topic = NewTopic { id: TopicId::random(), name, layout, overrides: Overrides::new() };
    let create = LinkEdit::Create {
        topic,
        source_name: Arc::from("t"),
        source_id: first.topics[0].id,
        now_ms: 0,
    };
    let changes = [LinkChange::Create(link.clone().into()), LinkChange::To(link.id, create)];
    let commands = changes.map(|change| Command::ChangeLink(namespace.clone(), change));
    for command in [Command::RegisterBroker(Registration::default())].into_iter().chain(commands) {
        image.apply(image.version() + 1, &decide(&image, command).unwrap().records);
    }

    let selection = Selection::new(&link).unwrap();
    let step = |source| {
        Plan::new(&image, &namespace, &link, &selection, source).steps.remove("t").unwrap()
    };
    let (second, none) = (source(&["t"]), source(&[]));
    assert!(matches!(
        (step(&first), step(&second), step(&none)),
        (Step::Keep(..), Step::Stop(..), Step::Wait(_))
    ));
}

fn follow(here: &str, source: &[(&str, &str, bool)]) -> (Vec<String>, Vec<String>) {
    let mut sources = Sources::default();
    sources.add_properties("file", here.as_bytes()).unwrap();
    let (node, image) = (NodeSettings::load(&sources).unwrap().0, Image::default());
    let config = |&(name, value, is_own): &(&str, &str, _)| Config {
        is_default: false,
        name: name.into(),
        value: Some(value.into()),
        is_own,
    };
    let settings = followed_settings(
        &source.iter().map(config).collect::<Vec<_>>(),
        Layers::new(&node, &image),
    );
    (
        settings.overrides.iter().map(|(key, value)| format!("{key}={value}")).collect(),
        settings.left_out,
    )
}

#[test]
fn a_sources_defaults_follow_only_where_ours_would_keep_something_else() {
    let source = [
        ("retention.ms", "604800000", false),
        ("cleanup.policy", "delete", false),
        ("min.insync.replicas", "2", false),
        ("segment.ms", "5", true),
        ("flush.messages", "1", true),
        ("message.format.version", "2.8", true),
    ];
    let (kept, left_out) = follow("", &source);
    assert_eq!(
        (kept, left_out),
        (vec!["segment.ms=5".into()], vec!["message.format.version=2.8".into()])
    );
    assert_eq!(
        follow("log.retention.hours=1", &source).0,
        ["retention.ms=604800000", "segment.ms=5"]
    );
}

#[test]
fn a_time_to_live_that_a_table_only_inherits_does_not_become_its_own() {
    let with =
        |policy| follow("", &[("cleanup.policy", policy, true), ("klamm.ttl.ms", "5", false)]).0;
    assert_eq!(with("compact"), ["cleanup.policy=compact"]);
    assert_eq!(with("delete"), ["cleanup.policy=delete", "klamm.ttl.ms=5"]);
}

#[test]
fn a_merge_trusts_its_commit_only_as_far_as_its_log_bears_it_out() {
    let last = Some(Bookmark { position: offset(90), stored: Some(offset(50)) });
    let resume = |last, stored: Option<i64>, has_deleted| {
        Bookmark::resume(last, stored.map(offset), has_deleted).get()
    };
    assert_eq!(resume(last, Some(50), false), 90);
    assert_eq!(resume(last, Some(95), false), 95);
    assert_eq!(resume(last, Some(40), false), 40);
    assert_eq!(resume(last, None, false), 0);
    assert_eq!(resume(last, None, true), 90);
    assert_eq!(resume(None, Some(50), true), 50);
}

#[test]
fn a_commit_counts_only_for_the_two_topics_that_it_was_made_for() {
    let (here, origin) = (TopicId::random(), Origin::named(b"a"));
    let bookmark = Bookmark { position: offset(9), stored: None };
    let commit = Commit {
        topic: "t".into(),
        index: 0,
        offset: 9,
        metadata: bookmark.metadata(here, origin),
    };
    assert_eq!(Bookmark::read(&commit, here, origin), Some(bookmark));
    assert_eq!(Bookmark::read(&commit, TopicId::random(), origin), None);
    assert_eq!(Bookmark::read(&commit, here, Origin::named(b"b")), None);
}

#[test]
fn a_group_follows_a_rewind_at_the_source_unless_it_has_been_read_here() {
    let follows = |target, here, previous| {
        should_follow(offset(target), Some(offset(here)), Some(offset(previous)))
    };
    assert!(follows(20, 10, 10) && follows(5, 10, 10) && follows(20, 15, 10));
    assert!(!follows(12, 15, 10));
}
