//! Places in a partition, and the requests that turn them into offsets.

use std::collections::BTreeMap;

use jiff::{Span, SpanRelativeTo, Timestamp};
use klamm_client::{ClientError, Cluster, Connection, Topic, check};
use klamm_protocol::messages::ListOffsetsRequest;
use klamm_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use klamm_protocol::{NodeId, OldListOffsetsRequest, OldOffsetsAsk};

/// An offset for each of some partitions of one topic.
pub(crate) type Offsets = BTreeMap<i32, i64>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Start,
    /// The oldest record that is stored, which a time to live may hide from all but share groups.
    Stored,
    End,
    /// The first record at or after this many milliseconds since 1970, or else the end.
    Time(i64),
}

impl Place {
    /// Where `--from-beginning` and `--since` have a reader start.
    pub(crate) fn of_start(from_beginning: bool, since: Option<i64>) -> Self {
        since.map_or(if from_beginning { Self::Start } else { Self::End }, Self::Time)
    }

    /// A share group may still be owed delayed records from before the start.
    pub(crate) fn for_group(self, is_share: bool) -> Self {
        if is_share && matches!(self, Self::Start) { Self::Stored } else { self }
    }
}

pub(crate) fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Reads an instant with its zone, milliseconds since 1970, or a span before now.
pub(crate) fn parse_time(text: &str) -> Result<i64, String> {
    let ago = || {
        let span = text.parse::<Span>().ok()?.abs();
        let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Some(now_ms().saturating_sub(duration.as_millis().try_into().ok()?))
    };
    let instant = || text.parse::<Timestamp>().ok().map(|instant| instant.as_millisecond());
    let milliseconds = text.parse::<u64>().ok().and_then(|ms| ms.try_into().ok());
    // Negative times have other meanings on the wire.
    milliseconds.or_else(instant).or_else(ago).map(|ms| ms.max(0)).ok_or_else(|| {
        "write a time with its zone (2030-01-31T09:00:00Z), a span before now (90m, 2d) \
         or milliseconds since 1970"
            .to_owned()
    })
}

/// The partitions that were asked for, or all of them if none was.
pub(crate) fn select_partitions(topic: &Topic, asked: &[i32]) -> anyhow::Result<Vec<i32>> {
    let mut indexes = topic.indexes();
    if let Some(missing) = asked.iter().find(|index| indexes.binary_search(index).is_err()) {
        let last = indexes.len() - 1;
        anyhow::bail!("topic {:?} has no partition {missing}, only 0 to {last}", topic.name);
    }
    indexes.retain(|index| asked.is_empty() || asked.contains(index));
    Ok(indexes)
}

pub(crate) fn by_leader(
    topic: &Topic,
    partitions: &[i32],
) -> Result<BTreeMap<NodeId, Vec<i32>>, ClientError> {
    let mut led = BTreeMap::<_, Vec<_>>::new();
    for &index in partitions {
        led.entry(topic.leader(index)?).or_default().push(index);
    }
    Ok(led)
}

pub(crate) async fn locate(
    cluster: &Cluster,
    topic: &str,
    partitions: &[i32],
    place: Place,
) -> Result<Offsets, ClientError> {
    let ask =
        |timestamp| cluster.retry(move || list_offsets(cluster, topic, partitions, timestamp));
    match place {
        Place::Start => ask(-2).await,
        Place::Stored => ask(-4).await,
        Place::End => ask(-1).await,
        Place::Time(timestamp) => {
            // The end comes first, so that a record written in between is not passed over.
            let mut offsets = ask(-1).await?;
            offsets.extend(ask(timestamp).await?.into_iter().filter(|&(_, offset)| offset >= 0));
            Ok(offsets)
        }
    }
}

/// The offsets at `place` of the partitions that have a leader now, for reports that must not hang
/// on the very outage that they are run to examine.
pub(crate) async fn locate_available(
    cluster: &Cluster,
    topic: &Topic,
    place: Place,
) -> Result<Offsets, ClientError> {
    let led: Vec<_> = topic.indexes().into_iter().filter(|&i| topic.leader(i).is_ok()).collect();
    locate(cluster, &topic.name, &led, place).await
}

async fn list_offsets(
    cluster: &Cluster,
    name: &str,
    partitions: &[i32],
    timestamp: i64,
) -> Result<Offsets, ClientError> {
    let topic = cluster.topic(name).await?;
    let mut offsets = Offsets::new();
    for (leader, indexes) in by_leader(&topic, partitions)? {
        let connection = cluster.broker(leader).await?;
        // Version 0 knows a time only to the nearest segment, so it is asked only for the ends.
        let found = if timestamp < 0 && connection.version::<ListOffsetsRequest>().is_err() {
            ask_version_0(&connection, name, &indexes, timestamp).await?
        } else {
            ask(cluster, &connection, &topic, &indexes, timestamp).await?
        };
        for (index, code, offset) in found {
            check(format_args!("{name}-{index}"), code, None)?;
            offsets.extend(offset.map(|offset| (index, offset)));
        }
        if !indexes.iter().all(|index| offsets.contains_key(index)) {
            return Err(connection.bad_reply("it left out a partition's offset"));
        }
    }
    Ok(offsets)
}

/// Each partition with its error code and its offset.
type Answers = Vec<(i32, i16, Option<i64>)>;

async fn ask(
    cluster: &Cluster,
    connection: &Connection,
    topic: &Topic,
    indexes: &[i32],
    timestamp: i64,
) -> Result<Answers, ClientError> {
    let ask = |&index| {
        ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
    };
    let asks = ListOffsetsTopic::default()
        .with_name(topic.wire_name())
        .with_partitions(indexes.iter().map(ask).collect());
    // A broker without isolation levels has no transactions either.
    let is_isolated =
        cluster.options().read_committed && connection.version::<ListOffsetsRequest>()? >= 2;
    let request = ListOffsetsRequest::default()
        .with_isolation_level(is_isolated.into())
        .with_replica_id((-1).into())
        .with_timeout_ms(request_timeout_ms(cluster))
        .with_topics(vec![asks]);
    let found = connection.only(connection.call(&request).await?.topics)?.partitions;
    Ok(found.iter().map(|p| (p.partition_index, p.error_code, Some(p.offset))).collect())
}

async fn ask_version_0(
    connection: &Connection,
    name: &str,
    indexes: &[i32],
    timestamp: i64,
) -> Result<Answers, ClientError> {
    let asks =
        indexes.iter().map(|&partition| OldOffsetsAsk { partition, timestamp, max_offsets: 1 });
    let topics = vec![(name.to_owned().into(), asks.collect())];
    let response = connection.call(&OldListOffsetsRequest { replica_id: -1, topics }).await?;
    let (_, found) = connection.only(response.topics)?;
    Ok(found.iter().map(|p| (p.partition, p.error_code, p.offsets.first().copied())).collect())
}

/// How long a broker may work on a request: a little less than we wait for its answer.
pub(crate) fn request_timeout_ms(cluster: &Cluster) -> i32 {
    (cluster.options().request_timeout.as_millis() * 9 / 10).try_into().unwrap_or(i32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_an_instant_a_span_or_milliseconds() {
        assert_eq!(parse_time("1970-01-01T01:00:01.5+01:00"), Ok(1500));
        assert_eq!(parse_time("1500"), Ok(1500));
        assert_eq!(parse_time("1960-01-01T00:00:00Z"), Ok(0));
        let before = now_ms();
        let two_days_ago = parse_time("2d").unwrap();
        assert!((before..=now_ms()).contains(&(two_days_ago + 2 * 86_400_000)));
    }

    #[test]
    fn a_time_without_a_zone_is_refused_rather_than_guessed() {
        for text in ["2030-01-31T09:00:00", "2030-01-31", "01/02/2030", "-1", ""] {
            assert!(parse_time(text).unwrap_err().contains("zone"), "{text}");
        }
    }
}
