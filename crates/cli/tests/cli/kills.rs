//! kill -9 of the real binary under load: every acknowledged record, commit and producer sequence
//! is there afterwards, and no offset that a consumer saw holds anything else.
//! `KLAMM_KILLS=200 cargo test -p klamm-cli kills` goes on for longer.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use klamm_client::{ClientError, Connection};
use klamm_protocol::batch::{BatchBuilder, ProducerStamp};
use klamm_protocol::messages::InitProducerIdRequest;
use klamm_protocol::{Compression, ProducerId};
use rustix::process::Signal;

use crate::calls::*;
use crate::process::{Running, serve};

const TOPIC: &str = "orders";
const PARTITIONS: i32 = 4;
const RECORDS_PER_BATCH: i64 = 3;
const IN_FLIGHT: i64 = 5;

/// What belongs at an offset. Partition 0 gets batches large enough to skip the journal.
fn value(partition: i32, offset: i64) -> Vec<u8> {
    let repeats =
        if partition == 0 && offset % 30 == 0 { 100_000 } else { 1 + offset as usize % 40 };
    format!("{partition}:{offset:04};").repeat(repeats).into_bytes()
}

/// The only writer of its partition, so a record's sequence is its offset.
struct Writer {
    partition: i32,
    id: ProducerId,
    acknowledged: i64,
    sent: i64,
}

impl Writer {
    fn batch(&self, number: i64) -> Bytes {
        let (mut builder, first) = (BatchBuilder::default(), number * RECORDS_PER_BATCH);
        for offset in first..first + RECORDS_PER_BATCH {
            builder.push(klamm_engine::now_ms(), None, Some(&value(self.partition, offset)), &[]);
        }
        builder.build(
            Compression::None,
            Some(ProducerStamp { id: self.id, epoch: 0, base_sequence: first as i32 }),
        )
    }

    /// Starts with the last five batches again, acknowledged or not, which must keep their offsets.
    async fn write(&mut self, to: &Connection) -> Result<(), ClientError> {
        let mut waiting = VecDeque::new();
        for number in (self.sent - IN_FLIGHT).max(0).. {
            let request = produce_request(TOPIC, self.partition, self.batch(number));
            self.sent = self.sent.max(number + 1);
            waiting.push_back((number, to.send(9, &request, Duration::ZERO).await?));
            if waiting.len() as i64 == IN_FLIGHT {
                let (number, reply) = waiting.pop_front().unwrap();
                assert_eq!(base_offset(&reply.reply().await?), number * RECORDS_PER_BATCH);
                self.acknowledged = self.acknowledged.max(number + 1);
            }
        }
        Ok(())
    }
}

/// Reads on from `position`, checking each record, until a fetch comes back empty.
async fn read(
    from: &Connection,
    partition: i32,
    position: &mut i64,
    wait_ms: i32,
) -> Result<(), ClientError> {
    loop {
        let records = fetch(from, TOPIC, partition, *position, wait_ms).await?;
        if records.is_empty() {
            return Ok(());
        }
        for (offset, found) in records {
            assert!(
                offset == *position && found == value(partition, offset),
                "{partition}:{offset}"
            );
            *position += 1;
        }
    }
}

async fn survives_kills(settings: &[&str]) {
    let kills = std::env::var("KLAMM_KILLS").map_or(8, |count| count.parse().unwrap());
    let (data, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
    // Segments roll, and the offsets topic is compacted, while the kills fall.
    let settings = [settings, &["log.cleaner.backoff.ms=20", "log.roll.ms=100"]].concat();
    let mut broker = Running::start(&mut serve(data.path(), &settings));
    let admin = connect(&broker.address).await;
    create_topic(&admin, TOPIC, PARTITIONS, &[("segment.bytes", "2000000")]).await;
    let mut writers = Vec::new();
    for partition in 0..PARTITIONS {
        let reply = admin
            .call(&InitProducerIdRequest::default().with_transactional_id(None))
            .await
            .unwrap();
        writers.push(Writer {
            partition,
            id: ProducerId::new(*reply.producer_id).unwrap(),
            acknowledged: 0,
            sent: 0,
        });
    }
    assert_eq!(committed(&admin, "billing").await, None);
    let (mut seen, mut commits) = (0, 0);

    for _ in 0..kills {
        let mut tasks = Vec::new();
        for mut writer in writers.drain(..) {
            let to = connect(&broker.address).await;
            tasks.push(tokio::spawn(
                async move { (writer.write(&to).await.unwrap_err(), writer).1 },
            ));
        }
        let (reading, committing) =
            (connect(&broker.address).await, connect(&broker.address).await);
        let (progress, mut has_progressed) = tokio::sync::watch::channel(());
        let commit_on = async {
            while commit(&committing, "billing", TOPIC, commits + 1).await.is_ok() {
                commits += 1;
                progress.send_replace(());
            }
        };
        let kill = async {
            has_progressed.changed().await.unwrap();
            tokio::time::sleep(Duration::from_millis(rng.u64(..300))).await;
            broker.end(Signal::KILL).1
        };
        let (log, (), _) = tokio::join!(kill, commit_on, read(&reading, 1, &mut seen, 10_000));
        assert!(log.iter().all(|event| event["level"] != "ERROR"), "{log:?}");
        for task in tasks {
            writers.push(task.await.unwrap());
        }

        broker = Running::start(&mut serve(data.path(), &settings));
        let checking = connect(&broker.address).await;
        let stored = committed(&checking, "billing").await.unwrap();
        assert!((commits..=commits + 1).contains(&stored), "{stored} after {commits} commits");
        for writer in &writers {
            let promised = (writer.acknowledged * RECORDS_PER_BATCH)
                .max(if writer.partition == 1 { seen } else { 0 });
            let mut end = (promised - 100).max(0);
            read(&checking, writer.partition, &mut end, 0).await.unwrap();
            assert!(
                (promised..=writer.sent * RECORDS_PER_BATCH).contains(&end),
                "{end} < {promised}"
            );
        }
    }

    let checking = connect(&broker.address).await;
    for writer in &writers {
        let mut end = 0;
        read(&checking, writer.partition, &mut end, 0).await.unwrap();
        assert!(writer.acknowledged > 0 && end >= writer.acknowledged * RECORDS_PER_BATCH);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn under_sync() {
    survives_kills(&[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn under_os() {
    survives_kills(&["klamm.durability=os"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_the_portable_calls() {
    survives_kills(&["klamm.io.portable=true"]).await;
}
