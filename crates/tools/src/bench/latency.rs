//! Times records from the producer to a waiting consumer.

use std::ops::ControlFlow;
use std::thread;
use std::time::{Duration, Instant};

use klamm_client::Cluster;
use klamm_protocol::batch::Record;
use tokio::sync::mpsc;

use super::{Load, Report, prepare};
use crate::consume::Fetcher;
use crate::offsets::now_ms;
use crate::output::progress;
use crate::produce::{Producer, latencies};

pub(super) async fn run(
    cluster: &Cluster,
    load: Load,
    records: u64,
    rate: Option<u32>,
) -> anyhow::Result<Report> {
    let values = load.values().await?;
    let (topic, mut ends) = prepare(cluster, &load.topic).await?;
    ends.retain(|&index, _| index == 0);
    let mut producer = Producer::new(cluster, topic.clone(), vec![0], load.settings).await?;
    let mut fetcher = Fetcher::new(cluster, topic, ends, None);
    // A key has this, which tells our records from anyone else's, and the time at which it was due.
    let (mark, started) = (fastrand::u64(..).to_be_bytes(), Instant::now());
    let (due, mut dues) = mpsc::unbounded_channel();
    let after_each = match rate {
        Some(rate) => {
            thread::spawn(move || pace(rate, records, &due));
            None
        }
        None => Some(due),
    };
    let call_next = || after_each.iter().for_each(|due| _ = due.send(Instant::now()));

    let departures = async {
        for number in 0..records {
            let due = dues.recv().await.expect("each record becomes due") - started;
            let key = [mark, (due.as_micros() as u64).to_be_bytes()];
            producer.push(&values.record(number, now_ms(), Some(key.as_flattened()))).await?;
            if dues.is_empty() {
                producer.send_wave().await?;
            }
        }
        anyhow::Ok(producer.finish().await?)
    };
    let arrivals = async {
        let (mut all, progress) = (latencies(), progress(Some(records)));
        call_next();
        while all.len() < records {
            let note = |_, record: &Record<'_>| {
                if let Some(due) = record.key.and_then(|key| key.strip_prefix(&mark)) {
                    let due = Duration::from_micros(u64::from_be_bytes(due.try_into()?));
                    all.record(started.elapsed().saturating_sub(due).as_micros() as u64)?;
                    call_next();
                }
                Ok(ControlFlow::Continue(()))
            };
            let _never_breaks = fetcher.poll(note).await?;
            progress.set_position(all.len());
        }
        anyhow::Ok(all)
    };
    let (all, ()) = tokio::try_join!(arrivals, departures)?;
    Ok(Report::new(records, values.bytes_of(records), started.elapsed()).with_latencies(&all))
}

/// It never waits for the broker, so a stall counts against every record that falls due in it. The
/// runtime's timers would be too coarse.
fn pace(rate: u32, records: u64, due: &mpsc::UnboundedSender<Instant>) {
    let started = Instant::now();
    for number in 0..records {
        let at = Duration::from_secs(number) / rate;
        thread::sleep(at.saturating_sub(started.elapsed()));
        if due.send(Instant::now()).is_err() {
            return;
        }
    }
}
