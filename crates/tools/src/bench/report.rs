use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::output::table;

#[derive(Serialize)]
pub(super) struct Report {
    records: u64,
    /// Of the records' values.
    bytes: u64,
    seconds: f64,
    records_per_second: f64,
    megabytes_per_second: f64,
    latency_ms: Option<Latency>,
}

#[derive(Serialize)]
struct Latency {
    mean: f64,
    p50: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Report {
    pub(super) fn new(records: u64, bytes: u64, elapsed: Duration) -> Self {
        let seconds = elapsed.as_secs_f64();
        Self {
            records,
            bytes,
            seconds,
            records_per_second: records as f64 / seconds,
            megabytes_per_second: bytes as f64 / 1e6 / seconds,
            latency_ms: None,
        }
    }

    pub(super) fn with_latencies(self, micros: &Histogram<u64>) -> Self {
        let at = |quantile| micros.value_at_quantile(quantile) as f64 / 1e3;
        let mean = micros.mean() / 1e3;
        let latency = Latency { mean, p50: at(0.5), p99: at(0.99), p999: at(0.999), max: at(1.0) };
        Self { latency_ms: Some(latency), ..self }
    }

    pub(super) fn render(&self) -> String {
        let row = [
            self.records.to_string(),
            format!("{:.2}", self.seconds),
            format!("{:.0}", self.records_per_second),
            format!("{:.1}", self.megabytes_per_second),
        ];
        let mut text = table(["RECORDS", "SECONDS", "RECORDS/S", "MB/S"], [row]);
        if let Some(Latency { mean, p50, p99, p999, max }) = self.latency_ms {
            let row = [mean, p50, p99, p999, max].map(|ms| format!("{ms:.2}"));
            text += "\n\n";
            text += &table(["MEAN-MS", "P50-MS", "P99-MS", "P99.9-MS", "MAX-MS"], [row]);
        }
        text
    }
}
