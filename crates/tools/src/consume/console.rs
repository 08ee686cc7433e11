//! The layout of Kafka's console consumer.

use std::time::Duration;

use klamm_protocol::batch::Record;

/// Which fields are printed.
#[derive(Debug)]
pub(crate) struct Console {
    pub timestamp: bool,
    pub partition: bool,
    pub offset: bool,
    pub headers: bool,
    pub key: bool,
    pub value: bool,
    pub separator: String,
    /// How long to wait for a record.
    pub patience: Option<Duration>,
    pub commits: bool,
}

impl Console {
    pub(super) fn line(&self, partition: i32, record: &Record<'_>, null: &[u8]) -> Vec<u8> {
        let headers = || {
            let all = record.headers().map(|(name, it)| [name, b":", it.unwrap_or(null)].concat());
            if all.len() == 0 { b"NO_HEADERS".to_vec() } else { Vec::from_iter(all).join(&b',') }
        };
        let clock = if record.has_append_time { "LogAppendTime" } else { "CreateTime" };
        let fields = [
            self.timestamp.then(|| format!("{clock}:{}", record.timestamp).into_bytes()),
            self.partition.then(|| format!("Partition:{partition}").into_bytes()),
            self.offset.then(|| format!("Offset:{}", record.offset).into_bytes()),
            self.headers.then(headers),
            self.key.then(|| record.key.unwrap_or(null).to_vec()),
            self.value.then(|| record.value.unwrap_or(null).to_vec()),
        ];
        Vec::from_iter(fields.into_iter().flatten()).join(self.separator.as_bytes())
    }
}
