//! The `/metrics` page.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use klamm_engine::{Bounds, Engine, Lag, Meters, TopicStats};
use klamm_metadata::TopicName;
use klamm_protocol::api_name;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::sync::Mutex;

use crate::Node;
use crate::exposition::Page;

const SECONDS: [f64; 14] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];
/// The exporter queues every sample of a histogram until it is told to sort them into buckets.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Metrics {
    recorder: Meters,
    handle: PrometheusHandle,
    /// Scrapes take turns, so that many at once cost no more than one.
    turn: Mutex<()>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let builder = PrometheusBuilder::new().set_buckets(&SECONDS).expect("there are buckets");
        let recorder = builder.build_recorder();
        Self { handle: recorder.handle(), recorder: Arc::new(recorder), turn: Mutex::default() }
    }

    pub(crate) fn recorder(&self) -> Meters {
        Arc::clone(&self.recorder)
    }

    pub(crate) fn keep_up(&self) -> impl Future<Output = ()> + use<> {
        let handle = self.handle.clone();
        async move {
            loop {
                tokio::time::sleep(UPKEEP_INTERVAL).await;
                let handle = handle.clone();
                let _ = tokio::task::spawn_blocking(move || handle.run_upkeep()).await;
            }
        }
    }
}

pub(crate) async fn page(State(node): State<Arc<Node>>) -> impl IntoResponse {
    let _turn = node.metrics.turn.lock().await;
    let handle = node.metrics.handle.clone();
    let text = match node.engine.get() {
        None => handle.render(),
        Some(engine) => {
            let (lags, rendering) = (engine.group_lags().await, Arc::clone(engine));
            engine.pool().run(move || render(Page(handle.render()), &rendering, &lags)).await
        }
    };
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

fn render(mut page: Page, engine: &Engine, lags: &[Lag]) -> String {
    let (image, topics) = (engine.image(), engine.topic_stats());
    let offline = topics.iter().flat_map(|topic| &topic.logs).filter(|log| log.1.is_none()).count();
    page.gauge("klamm_build_info", "The running version.")
        .sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    page.gauge("klamm_topics", "Topics in the cluster.").sample(&[], topics.len());
    page.gauge("klamm_partitions", "Partitions in the cluster.")
        .sample(&[], image.partition_count());
    page.gauge(
        "klamm_offline_partitions",
        "Partitions whose log is damaged, or whose sync failed.",
    )
    .sample(&[], offline);
    page.gauge("klamm_disk_full", "1 while producers are refused for lack of space.")
        .sample(&[], u8::from(engine.is_disk_full()));
    page.gauge("klamm_memory_topic_bytes", "Bytes of batches in all memory topics' partitions.")
        .sample(&[], engine.memory_topic_bytes());

    let mut by_topic = |name, help, value: fn(&TopicStats) -> u64| {
        let mut family = page.counter(name, help);
        topics.iter().for_each(|topic| family.sample(&topic_labels(&topic.name), value(topic)));
    };
    by_topic("klamm_topic_received_records_total", "Records produced.", |topic| topic.records_in);
    by_topic("klamm_topic_received_bytes_total", "Bytes produced, as stored.", |topic| {
        topic.bytes_in
    });
    by_topic("klamm_topic_sent_bytes_total", "Bytes fetched.", |topic| topic.bytes_out);
    by_topic(
        "klamm_topic_expired_records_total",
        "Offsets that this leader has deleted for klamm.ttl.ms.",
        |topic| topic.records_expired,
    );

    let mut by_log = |name, help, value: fn(Bounds) -> u64| {
        let mut family = page.gauge(name, help);
        for topic in &topics {
            let [namespace, name] = topic_labels(&topic.name);
            for (index, bounds) in topic.logs.iter().filter_map(|&(index, log)| Some((index, log?)))
            {
                family.sample(&[namespace, name, ("partition", &index.to_string())], value(bounds));
            }
        }
    };
    by_log("klamm_log_size_bytes", "Bytes of batches in the partition.", |log| log.bytes);
    by_log("klamm_log_start_offset", "The partition's first offset.", |log| {
        log.start.get().cast_unsigned()
    });
    by_log(
        "klamm_log_last_stable_offset",
        "Where the oldest open transaction begins, if any.",
        |log| log.stable.get().cast_unsigned(),
    );
    by_log("klamm_log_end_offset", "The partition's high watermark.", |log| {
        log.committed.get().cast_unsigned()
    });

    let mut by_group = |name, help, value: fn(&Lag) -> f64| {
        let mut family = page.gauge(name, help);
        for lag in lags {
            let [namespace, topic] = topic_labels(&lag.topic);
            let partition = ("partition", &*lag.partition.to_string());
            family.sample(&[namespace, ("group", &lag.group.name), topic, partition], value(lag));
        }
    };
    by_group(
        "klamm_group_lag_records",
        "Offsets up to the high watermark that the group has not committed or acknowledged.",
        |lag| lag.distance.records as f64,
    );
    by_group(
        "klamm_group_lag_seconds",
        "Age of the first record past the group's commit, by its timestamp.",
        |lag| lag.distance.age.as_secs_f64(),
    );
    render_clients(&mut page, engine);
    crate::cluster::render(&mut page, engine);
    crate::links::render(&mut page, engine);
    crate::namespaces::render(&mut page, engine);
    crate::subscriptions::render(&mut page, engine);
    page.0
}

fn render_clients(page: &mut Page, engine: &Engine) {
    let connections = engine.clients().list();
    let (mut by_software, mut by_api) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
    for connection in &connections {
        let software = [
            ("listener", &*connection.listener),
            ("software_name", &connection.software_name),
            ("software_version", &connection.software_version),
        ];
        *by_software.entry(software).or_default() += 1;
        connection
            .versions
            .iter()
            .for_each(|&used| *by_api.entry((software, used)).or_default() += 1);
    }
    let mut family = page.gauge("klamm_client_connections", "Open connections, by software.");
    by_software.iter().for_each(|(labels, count)| family.sample(labels, count));
    let help = "Open connections that have used a version of an API.";
    let mut family = page.gauge("klamm_client_api_connections", help);
    for ((software, (key, version)), count) in by_api {
        let api = [("api", api_name(key).unwrap_or_default()), ("version", &version.to_string())];
        family.sample(&[&software[..], &api].concat(), count);
    }
}

fn topic_labels(topic: &TopicName) -> [(&str, &str); 2] {
    [("namespace", topic.namespace().as_str()), ("topic", topic.as_str())]
}
