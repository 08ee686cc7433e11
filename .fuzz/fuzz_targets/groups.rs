//! The records of `__consumer_offsets`, and the subscriptions and assignments inside them, which
//! hold whatever bytes a member chose.

#![no_main]

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use klamm_coordinator::{GroupRecord, Loader, MemberRecord, Now, Profile, Record, Step};
use klamm_metadata::NodeSettings;
use klamm_metadata::settings::Sources;

#[allow(dead_code, reason = "only the parsers are fuzzed")]
#[path = "../../crates/tools/src/group/consumer_protocol.rs"]
mod consumer_protocol;

static SETTINGS: LazyLock<NodeSettings> =
    LazyLock::new(|| NodeSettings::load(&Sources::default()).unwrap().0);

const TOPIC_ID: (&[u8], Option<&[u8]>) = (b"klamm-topic-id", Some(&[7; 16]));
const OFFSET_KEY: &[u8] = b"\0\x01\0\x01g\0\x01t\0\0\0\0";
const GROUP_KEY: &[u8] = b"\0\x02\0\x01g";
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

fn group_subscribed_with(subscription: &[u8]) -> Record {
    let profile = Profile {
        instance: None,
        client_id: "c".into(),
        client_host: "h".into(),
        rebalance_timeout: 9 * YEAR,
        session_timeout: 9 * YEAR,
    };
    let subscription = subscription.to_vec().into();
    let member = MemberRecord { id: "m".into(), profile, subscription, assignment: [][..].into() };
    let group = GroupRecord {
        protocol_type: "consumer".into(),
        generation: 1,
        protocol: Some("range".into()),
        leader: Some("m".into()),
        changed_at_ms: 0,
        members: vec![member],
    };
    Record::Group { group: "g".into(), value: Some(group) }
}

libfuzzer_sys::fuzz_target!(|input: (&[u8], &[u8], &[u8], &[u8])| {
    let (key, offset, group, subscription) = input;
    drop(consumer_protocol::decode_subscription(subscription));
    if let Some(assignment) = consumer_protocol::decode_assignment(subscription) {
        let encoded = consumer_protocol::encode_assignment(&assignment);
        assert_eq!(consumer_protocol::decode_assignment(&encoded), Some(assignment));
    }

    let mut loader = Loader::default();
    loader.replay(group_subscribed_with(subscription));
    for (key, value) in [(key, None), (OFFSET_KEY, Some(offset)), (GROUP_KEY, Some(group))] {
        let Ok(record) = Record::decode(key, value, [TOPIC_ID]) else { continue };
        let encoded = record.encode();
        Record::decode(&encoded.key, encoded.value.as_deref(), encoded.header()).unwrap();
        loader.replay(record);
    }

    // Expiry is what reads the subscriptions.
    let step_after = |time: Duration| {
        Step::new(Now { instant: Instant::now() + time, unix_ms: time.as_millis() as i64 }, true)
    };
    let mut coordinator = loader.finish(&mut step_after(Duration::ZERO), SETTINGS.groups);
    for years in 1..3 {
        drop(coordinator.describe("g"));
        coordinator.tick(&mut step_after(years * YEAR));
    }
});
