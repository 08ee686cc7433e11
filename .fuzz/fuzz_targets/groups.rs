//! The coordinators' records, and the subscriptions and assignments inside them, which hold
//! whatever bytes a member chose.

#![no_main]

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use klamm_coordinator::transactions::TransactionRecord;
use klamm_coordinator::{
    GroupRecord, Heartbeat, Loader, MemberRecord, Now, Pattern, Profile, Record, Step, Surroundings,
};
use klamm_metadata::{Namespace, NodeSettings};

#[allow(dead_code, reason = "only the parsers are fuzzed")]
#[path = "../../crates/tools/src/group/consumer_protocol.rs"]
mod consumer_protocol;

static AROUND: LazyLock<Surroundings> = LazyLock::new(|| Surroundings {
    node: NodeSettings::default().into(),
    namespace: Namespace::public_default(),
    image: Default::default(),
});

const TOPIC_ID: (&[u8], Option<&[u8]>) = (b"klamm-topic-id", Some(&[7; 16]));
const OFFSET_KEY: &[u8] = b"\0\x01\0\x01g\0\x01t\0\0\0\0";
const GROUP_KEY: &[u8] = b"\0\x02\0\x01g";
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

fn group_subscribed_with(subscription: &[u8], assignment: &[u8]) -> Record {
    let profile = Profile {
        instance: None,
        client_id: "c".into(),
        client_host: "h".into(),
        rebalance_timeout: 9 * YEAR,
        session_timeout: 9 * YEAR,
    };
    let [subscription, assignment] = [subscription, assignment].map(|bytes| bytes.to_vec().into());
    let member = MemberRecord { id: "m".into(), profile, subscription, assignment };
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

    drop(TransactionRecord::decode(
        b"\0\0\0\0",
        Some(group),
        [(&b"klamm-lineage"[..], Some(offset))],
    ));
    drop(Pattern::new(&String::from_utf8_lossy(key)));

    let mut loader = Loader::default();
    loader.replay(group_subscribed_with(subscription, offset));
    let member_keys = [3, 5, 6, 7, 8].map(|kind| [0, kind, 0, 1, b'c', 0, 1, b'm']);
    let members = member_keys.iter().map(|key| (&key[..], Some(group)));
    for (key, value) in
        members.chain([(key, None), (OFFSET_KEY, Some(offset)), (GROUP_KEY, Some(group))])
    {
        let Ok(record) = Record::decode(key, value, [TOPIC_ID], None) else { continue };
        let encoded = record.encode().unwrap();
        Record::decode(&encoded.key, encoded.value.as_deref(), encoded.header(), None).unwrap();
        loader.replay(record);
    }

    // Expiry and a move to the consumer protocol are what read the subscriptions.
    let step_after = |time: Duration| {
        Step::new(Now { instant: Instant::now() + time, unix_ms: time.as_millis() as i64 }, true)
    };
    let mut coordinator = loader.finish(&mut step_after(Duration::ZERO), AROUND.clone());
    let join = Heartbeat {
        member: "new".into(),
        rebalance_timeout: Some(YEAR),
        topics: Some([].into()),
        owned: Some([].into()),
        ..Heartbeat::default()
    };
    if key.len() % 2 == 0 {
        drop(coordinator.consumer_heartbeat(&mut step_after(Duration::ZERO), "g", &join));
    }
    for years in 1..3 {
        drop(coordinator.describe("g"));
        coordinator.tick(&mut step_after(years * YEAR));
    }
});
