//! Places in a partition, and the requests that turn them into offsets.

use jiff::{Span, SpanRelativeTo, Timestamp};
pub(crate) use klamm_client::Offsets;
use klamm_client::{ClientError, Cluster, EARLIEST, LATEST, Topic};

/// The timestamp by which ListOffsets asks for [`Place::Stored`]. Kafka calls it the earliest local.
const EARLIEST_STORED: i64 = -4;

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

pub(crate) async fn locate(
    cluster: &Cluster,
    topic: &str,
    partitions: &[i32],
    place: Place,
) -> Result<Offsets, ClientError> {
    let attempt = |timestamp| async move {
        cluster.offsets(&cluster.topic(topic).await?, partitions, timestamp).await
    };
    let ask = |timestamp| cluster.retry(move || attempt(timestamp));
    match place {
        Place::Start => ask(EARLIEST).await,
        Place::Stored => ask(EARLIEST_STORED).await,
        Place::End => ask(LATEST).await,
        Place::Time(timestamp) => {
            // The end comes first, so that a record written in between is not passed over.
            let mut offsets = ask(LATEST).await?;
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
