use klamm_metadata::NodeSettings;
use klamm_metadata::settings::{Scope, Setting, Sources};

use crate::load;

const KAFKA_SINGLE_NODE: &str = "\
process.roles=broker,controller
node.id=3
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL
num.network.threads=3
num.io.threads=8
log.dirs=/srv/bücher
num.recovery.threads.per.data.dir=2
replica.fetch.min.bytes=1
share.coordinator.state.topic.min.isr=1
transaction.state.log.replication.factor=1
log.retention.hours=168
";

#[test]
fn a_file_written_for_kafka_loads_without_a_warning_however_it_was_saved() {
    let windows =
        format!("\u{feff}{}", KAFKA_SINGLE_NODE.replace('\n', "  \r\n\r\n").replace('=', " = "));
    for text in [KAFKA_SINGLE_NODE, &windows] {
        let (node, warnings) = load(text).unwrap();
        assert_eq!(warnings, [""; 0]);
        assert_eq!((node.node_id.get(), node.data_dir.to_str()), (3, Some("/srv/bücher")));
        let [listener] = &node.listeners[..] else { panic!("{:?}", node.listeners) };
        assert_eq!(listener.bind.to_string(), "0.0.0.0:9092");
        assert_eq!(listener.endpoint(9092, || unreachable!()).host, "localhost");
    }
}

#[test]
fn an_override_beats_the_environment_which_beats_the_file() {
    let mut sources = Sources::default();
    sources.add_properties("f", b"node.id=1\nnum.partitions=1\nbroker.rack=a").unwrap();
    let variables = [
        "KAFKA_NODE_ID=2",
        "KAFKA_NUM_PARTITIONS=2",
        "KAFKA_HEAP_OPTS=-Xmx1g",
        "KAFKA_A__B___C=",
        "PATH=/bin",
    ];
    sources.add_environment(
        variables.map(|v| v.split_once('=').map(|(k, v)| (k.into(), v.into())).unwrap()),
    );
    sources.set("node.id", "3", "--override");

    let (node, warnings) = NodeSettings::load(&sources).unwrap();
    assert_eq!(
        (node.node_id.get(), node.default_partitions, node.rack.as_deref()),
        (3, 2, Some("a"))
    );
    assert_eq!(warnings, ["a_b-c (set in the variable KAFKA_A__B___C): unknown setting"]);
}

#[test]
fn an_unknown_key_is_told_its_nearest_neighbour() {
    for (typed, meant) in [
        ("num.partitons", "num.partitions"),
        ("LOG.DIRS", "log.dirs"),
        ("segment.ms", "log.roll.ms"),
        ("controller.quorum.voter", "controller.quorum.voters"),
        ("inter.broker.listner.name", "inter.broker.listener.name"),
        ("transaction.max.timeuot.ms", "transaction.max.timeout.ms"),
    ] {
        let (_, warnings) = load(&format!("# mine\n{typed}=1")).unwrap();
        let expected = format!(
            "{typed} (set in server.properties, line 2): unknown setting; did you mean {meant}?"
        );
        assert_eq!(warnings, [expected]);
    }
}

#[test]
fn what_cannot_be_honoured_stops_the_start_with_one_line() {
    for (line, advice) in [
        ("num.partitions=many", "from 1 to"),
        ("klamm.durability=fsync", "one of sync, os"),
        ("listeners=localhost:9092", "NAME://host:port"),
        ("listeners=PLAINTEXT://:1,plaintext://:2", "twice"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:9092", "cannot connect"),
        ("advertised.listeners=OUTSIDE://example.org:9092", "listeners must have"),
        ("authorizer.class.name=Any", "loads no classes"),
        ("controller.quorum.voters=1@a:1,2@b:1", "needs a listener"),
        ("controller.quorum.voters=1@a:1,b:1", "not id@host:port"),
        ("controller.quorum.voters=1@a:1,1@b:1", "repeats"),
        ("process.roles=broker", "needs controller.quorum.voters"),
        ("inter.broker.listener.name=INSIDE", "none for brokers"),
        ("replica.selector.class=Mine", "RackAware"),
        ("log.dirs=/a,/b", "one directory"),
        ("klamm.http.listener=9644", "host:port"),
    ] {
        let error = load(line).unwrap_err();
        let key = line.split_once('=').unwrap().0;
        assert!(
            error.starts_with(&format!("{key} (set in server.properties, line 1): ")),
            "{error}"
        );
        assert!(error.contains(advice) && !error.contains('\n'), "{error}");
    }
}

#[test]
fn a_listener_never_advertises_an_address_that_nobody_can_reach() {
    for (bind, host) in
        [("", "machine"), ("0.0.0.0", "machine"), ("[::]", "machine"), ("[::1]", "::1")]
    {
        let (node, _) = load(&format!("listeners=PLAINTEXT://{bind}:0")).unwrap();
        let endpoint = node.listeners[0].endpoint(4711, || "machine".into());
        assert_eq!((endpoint.host.as_str(), endpoint.port), (host, 4711));
    }
}

#[test]
fn every_default_is_a_valid_value() {
    let line = |setting: &Setting| Some(format!("{}={}\n", setting.name, setting.default?));
    let (_, warnings) =
        load(&Setting::all(Scope::Broker).filter_map(line).collect::<String>()).unwrap();
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn a_file_may_end_in_a_latin_1_letter() {
    let mut sources = Sources::default();
    sources.add_properties("file", b"node.id=4\n# caf\xe9").unwrap();
    assert_eq!(NodeSettings::load(&sources).unwrap().0.node_id.get(), 4);
}

#[test]
fn a_listeners_own_release_outranks_the_brokers() {
    let (node, warnings) = load(
        "listeners=ONE://:1,Two://:2,THREE://:3
         listener.security.protocol.map=ONE:PLAINTEXT,TWO:PLAINTEXT,THREE:PLAINTEXT
         klamm.protocol.release=2.8.2
         listener.name.TWO.klamm.protocol.release=0.10.0
         listener.name.three.klamm.protocol.release=",
    )
    .unwrap();
    let releases: Vec<_> = node.listeners.iter().map(|listener| listener.release).collect();
    assert_eq!(releases, ["2.8".parse().ok(), "0.10.0".parse().ok(), None]);
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn an_unknown_release_or_listener_stops_the_start() {
    for (line, cause) in [
        ("klamm.protocol.release=0.9", "not a Kafka release from 0.10.0 to 4.4"),
        ("listener.name.plaintext.klamm.protocol.release=old", "not a Kafka release"),
        ("listener.name.other.klamm.protocol.release=2.8", "none for clients called other"),
    ] {
        let error = load(line).unwrap_err();
        let key = line.split_once('=').unwrap().0;
        assert!(error.contains(key) && error.contains(cause), "{error}");
    }
}
