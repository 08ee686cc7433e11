//! The subscriptions and assignments that consumers pass each other through the broker.
//!
//! Any member may put any bytes there, and the guard covers only requests and replies, so they are
//! read here. Every version opens as version 0 does, and that part is all we need.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};

pub(crate) const PROTOCOL_TYPE: &str = "consumer";

/// Partitions by topic.
pub(crate) type Assignment = BTreeMap<String, Vec<i32>>;

pub(crate) fn encode_subscription(topic: &str) -> Bytes {
    encode(1, |out| put_string(out, topic))
}

pub(crate) fn encode_assignment(assignment: &Assignment) -> Bytes {
    encode(assignment.len(), |out| {
        for (topic, partitions) in assignment {
            put_string(out, topic);
            out.put_u32(partitions.len() as u32);
            partitions.iter().for_each(|&index| out.put_i32(index));
        }
    })
}

pub(crate) fn decode_subscription(bytes: &[u8]) -> Option<Vec<String>> {
    get_list(&mut bytes.get(2..)?, get_string)
}

pub(crate) fn decode_assignment(bytes: &[u8]) -> Option<Assignment> {
    let topics = get_list(&mut bytes.get(2..)?, |bytes| {
        Some((get_string(bytes)?, get_list(bytes, |bytes| bytes.try_get_i32().ok())?))
    });
    topics.map(Assignment::from_iter)
}

fn encode(topic_count: usize, put_topics: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    const VERSION: i16 = 0;
    const NO_USER_DATA: i32 = -1;
    let mut out = Vec::new();
    out.put_i16(VERSION);
    out.put_u32(topic_count as u32);
    put_topics(&mut out);
    out.put_i32(NO_USER_DATA);
    out.into()
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

fn get_string(bytes: &mut &[u8]) -> Option<String> {
    let length = usize::from(bytes.try_get_u16().ok()?);
    String::from_utf8(bytes.split_off(..length)?.to_vec()).ok()
}

/// Memory grows with the elements found, never with the count declared.
fn get_list<T>(bytes: &mut &[u8], element: impl Fn(&mut &[u8]) -> Option<T>) -> Option<Vec<T>> {
    (0..bytes.try_get_u32().ok()?).map(|_| element(bytes)).collect()
}

/// Kafka's `range` strategy: each topic is cut into runs, one for each subscriber in order of id.
pub(crate) fn assign_ranges(
    subscriptions: &BTreeMap<String, Vec<String>>,
    partitions: &Assignment,
) -> BTreeMap<String, Assignment> {
    let mut assignments: BTreeMap<_, _> =
        subscriptions.keys().map(|member| (member.clone(), Assignment::new())).collect();
    for (topic, indexes) in partitions {
        let subscribers: Vec<_> =
            subscriptions.iter().filter(|(_, topics)| topics.contains(topic)).collect();
        let mut rest = indexes.as_slice();
        for (place, (member, _)) in subscribers.iter().enumerate() {
            let share;
            (share, rest) = rest.split_at(rest.len().div_ceil(subscribers.len() - place));
            assignments
                .entry(member.to_string())
                .or_default()
                .insert(topic.clone(), share.to_vec());
        }
    }
    assignments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_give_each_partition_to_one_subscriber() {
        let subscriptions = [("a", vec!["t"]), ("b", vec!["t", "u"]), ("c", vec![])]
            .map(|(id, topics)| (id.to_owned(), topics.into_iter().map(String::from).collect()));
        let partitions = Assignment::from([("t".into(), vec![0, 1, 2]), ("u".into(), vec![0])]);

        let assigned = assign_ranges(&subscriptions.into(), &partitions);

        assert_eq!(assigned["a"], [("t".into(), vec![0, 1])].into());
        assert_eq!(assigned["b"], [("t".into(), vec![2]), ("u".into(), vec![0])].into());
        assert_eq!(assigned["c"], Assignment::new());
    }

    #[test]
    fn cut_or_lying_bytes_are_no_assignment() {
        let assignment = Assignment::from([("orders".into(), vec![3, 4])]);
        let bytes = encode_assignment(&assignment);
        assert_eq!(decode_assignment(&bytes), Some(assignment));
        for length in 0..bytes.len() - 4 {
            assert_eq!(decode_assignment(&bytes[..length]), None);
        }
        assert_eq!(decode_assignment(b"\0\0\x7f\xff\xff\xff"), None);
    }
}
